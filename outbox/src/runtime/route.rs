//! Route: the task that watches the database, moves new messages into lanes, and tells workers when theirs are due.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{claim::Worker, shared::Shared, throttle::Throttle};
use crate::Error;

/// After any sign of work the relay looks again this soon, then half as often each time, down to the poll interval.
/// That finds the commits which no notification announced.
const FIRST_LOOK: Duration = Duration::from_millis(2);
/// An idle router takes its lock while a local producer is still committing, which saves two round trips of latency.
const LINGER: Duration = Duration::from_millis(3);
/// Under steady traffic the router lets messages gather, since a route costs much the same for one as for fifty.
const GATHER_EACH: Duration = Duration::from_micros(250);
const GATHER_MOST: Duration = Duration::from_millis(10);
/// The first batch is small, so that the workers' pace is known by the second.
const FIRST_BATCH: usize = 128;
/// A claim may have to open a connection.
const LEAST_TO_CATCH_UP: Duration = Duration::from_millis(20);

struct Router {
    shared: Arc<Shared>,
    pause: Duration,
    looked: Instant,
    throttle: Throttle,
    has_routed: bool,
    /// Names that have been warned about.
    untaken: HashSet<String>,
}

#[derive(Clone, Copy)]
enum Step {
    /// After waiting this long, at most, for an announced commit.
    Route(Duration),
    Look,
    /// Until a wake-up, the next look, or something known to fall due after this long.
    Wait(Duration),
}

pub async fn run(shared: Arc<Shared>) {
    let mut router = Router {
        shared: shared.clone(),
        pause: FIRST_LOOK,
        looked: Instant::now(),
        throttle: Throttle::default(),
        has_routed: false,
        untaken: HashSet::new(),
    };
    let (mut step, mut failures) = (Step::Look, 0);
    while !shared.stop.is_cancelled() {
        let outcome = match step {
            Step::Wait(due) => {
                step = router.wait(due).await;
                continue;
            }
            // However much there is to route, retries fall due too.
            Step::Route(linger) if router.looked.elapsed() < shared.config.poll_interval => router.route(linger).await,
            Step::Route(_) | Step::Look => router.look().await,
        };
        *shared.outage.lock() = outcome.as_ref().err().cloned();
        if let Ok(next) = outcome {
            (step, failures) = (next, 0);
        } else {
            (step, failures) = (Step::Look, failures + 1);
            shared.stop.run_until_cancelled(sleep(shared.pause_after(failures))).await;
        }
    }
}

impl Router {
    fn workers(&self) -> Vec<Arc<Worker>> {
        let workers = self.shared.workers();
        workers.iter().for_each(|worker| worker.start(&self.shared));
        workers
    }

    async fn look(&mut self) -> Result<Step, Error> {
        let (shared, mut workers) = (&self.shared, self.workers());
        workers.retain(|worker| worker.duty().active);
        let names: Vec<_> = workers.iter().map(|worker| worker.name.clone()).collect();
        let outlook = shared.attempt("look", shared.session.look(&names, shared.config.poll_interval)).await?;
        self.looked = Instant::now();
        shared.refresh();
        for (worker, _) in workers.iter().zip(&outlook.lanes).filter(|(_, due)| **due == Some(Duration::ZERO)) {
            worker.lanes_due();
        }
        let later = outlook.lanes.into_iter().flatten().filter(|due| !due.is_zero());
        Ok(match later.chain(outlook.route).min() {
            Some(Duration::ZERO) => self.route(Duration::ZERO).await?,
            due => Step::Wait(due.unwrap_or(Duration::MAX)),
        })
    }

    async fn route(&mut self, linger: Duration) -> Result<Step, Error> {
        let shared = &self.shared;
        let offers: Vec<_> = self.workers().iter().filter_map(|worker| worker.offer()).collect();
        let limit = self.throttle.limit(shared.config.settings("").batch_size);
        let (limit, sent) = (if self.has_routed { limit } else { limit.min(FIRST_BATCH) }, Instant::now());
        let outcome = shared.attempt("route", shared.session.route(limit, &offers, linger)).await;
        self.throttle.record(outcome.is_ok() && shared.is_timely(sent));
        let Some(routed) = outcome? else {
            // Another relay is routing, and what it leaves is found by looking.
            self.pause = self.pause.clamp(2 * FIRST_LOOK, 25 * FIRST_LOOK);
            return Ok(Step::Wait(Duration::MAX));
        };
        // A producer can invent any number of names.
        for event in routed.untaken.into_iter().take(1000_usize.saturating_sub(self.untaken.len())) {
            if self.untaken.insert(event.clone()) {
                tracing::warn!(name: "outbox.waiting", event, "outbox.waiting: nobody takes this event; it waits for a handler or, if it has a topic, a publisher");
            }
        }
        let (workers, mut claims) = (self.workers(), routed.claims);
        for worker in &workers {
            let ours = claims.extract_if(.., |claim| claim.lane.id.subscriber == worker.name).collect();
            worker.accept(shared, ours, sent);
            if routed.unclaimed.contains(&worker.name) {
                worker.lanes_due();
            }
        }
        (self.pause, self.has_routed) = (2 * FIRST_LOOK, self.has_routed || routed.count > 0);
        if routed.more {
            // Lanes leased as they are routed cost half as much, so give fast workers a moment to make room.
            let caught_up = async {
                while workers.iter().any(|worker| worker.is_catching_up(shared.session.has_one_writer())) {
                    shared.caught_up.notified().await;
                }
            };
            shared.stop.run_until_cancelled(timeout(LEAST_TO_CATCH_UP.max(2 * sent.elapsed()), caught_up)).await;
        } else if routed.count >= 4 {
            shared.stop.run_until_cancelled(sleep((GATHER_EACH * routed.count as u32).min(GATHER_MOST))).await;
        } else {
            return Ok(Step::Wait(Duration::MAX));
        }
        Ok(Step::Route(Duration::ZERO))
    }

    async fn wait(&mut self, due: Duration) -> Step {
        let (wakeup, pause) = (self.shared.session.wakeup(), self.pause.min(self.shared.config.poll_interval));
        tokio::select! {
            biased;
            () = wakeup.now.notified() => Step::Route(Duration::ZERO),
            () = wakeup.announced.notified() => Step::Route(LINGER),
            () = wakeup.soon.notified(), if pause > FIRST_LOOK => {
                self.pause = FIRST_LOOK;
                Step::Wait(due)
            }
            () = sleep(pause.min(due)) => {
                self.pause = pause * 2;
                Step::Look
            }
            () = self.shared.stop.cancelled() => Step::Look,
        }
    }
}
