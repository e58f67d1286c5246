//! The task that watches the database, moves new messages into lanes, and tells workers when theirs are due.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    batch_limit::BatchLimit,
    crew::{Crew, MOST_LANES},
    health::{Activity, HealthBoard},
    lifecycle::Lifecycle,
    operations::{Operation, Operations},
};
use crate::{
    Error, ErrorKind,
    store::{CENTURY, Priority, RouteRequest, Routed, Routing, Wakeup},
};

/// After any sign of work the relay polls again this soon, then half as often each time, down to the poll interval.
/// That finds the commits which no notification announced.
const FIRST_POLL: Duration = Duration::from_millis(2);
/// A timer cannot be set much further ahead.
const LONGEST_PAUSE: Duration = Duration::from_secs(CENTURY.as_secs() / 100);
/// A relay that leaves the routing to another looks this long after a message was announced.
const LATE_POLL: Duration = Duration::from_millis(500);
/// Where a small route takes this long, the database is far away, and waiting for a notification costs a round trip. So after
/// a local enqueue the router guesses that the commit comes next, and sends its read just behind that.
const DISTANT: Duration = Duration::from_millis(4);
const BEHIND_A_COMMIT: Duration = Duration::from_millis(1);
/// Under steady traffic the router lets messages gather, since a route costs much the same for one as for fifty.
const GATHER_FROM: usize = 4;
const GATHER_EACH: Duration = Duration::from_micros(250);
const GATHER_MOST: Duration = Duration::from_millis(20);
/// The first batch is small, so that the workers' pace is known by the second.
const FIRST_BATCH: usize = 128;
/// Workers get at least this long to catch up, since a claim may have to open a connection.
const LEAST_TO_CATCH_UP: Duration = Duration::from_millis(20);
/// One huge row can take longer to move than an operation may, so each timeout doubles the next route's time limit.
const MOST_DOUBLINGS: u32 = 4;
/// A producer can invent any number of names.
const MOST_NAMES_TO_WARN_OF: usize = 1000;

pub struct Router {
    pub store: Arc<dyn Routing>,
    pub crew: Crew,
    pub operations: Operations,
    pub lifecycle: Lifecycle,
    pub health: Arc<HealthBoard>,
    pub wakeup: Arc<Wakeup>,
    pub caught_up: Arc<Notify>,
    pub poll_interval: Duration,
    pub batch_size: usize,
}

/// What the router has learned from its last steps.
struct Rhythm {
    /// How long to wait after the next poll.
    pause: Duration,
    next_poll: Instant,
    /// Until then, routes go ahead of a poll.
    must_poll_by: Instant,
    /// The last poll found no lane, and whatever comes next will be announced.
    is_resting: bool,
    is_distant: bool,
    batch_limit: BatchLimit,
    timeouts: u32,
    /// How many routes have found nothing, since a poll last found nothing due.
    empty_routes: u32,
    /// How many messages would make [`MOST_LANES`] lanes, going by the last route.
    most_messages: usize,
    warned_of: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Route,
    /// A route for a message whose announcement said that no other will go unannounced. So no early poll need follow it.
    RouteOnce,
    Poll,
    /// Until a wake-up or the next poll.
    Wait,
}

impl Router {
    pub async fn run(mut self) {
        let mut rhythm = Rhythm {
            pause: FIRST_POLL,
            next_poll: Instant::now(),
            must_poll_by: Instant::now(),
            is_resting: false,
            batch_limit: BatchLimit::default(),
            is_distant: false,
            timeouts: 0,
            empty_routes: 0,
            most_messages: FIRST_BATCH,
            warned_of: HashSet::new(),
        };
        let (mut step, mut failures) = (Step::Poll, 0);
        while !self.lifecycle.stop.is_cancelled() {
            self.follow_roster();
            let outcome = match step {
                Step::Wait => {
                    step = self.wait(&mut rhythm).await;
                    if step != Step::Wait && std::mem::take(&mut rhythm.is_resting) {
                        rhythm.must_poll_by = Instant::now() + self.poll_interval.min(LONGEST_PAUSE);
                        rhythm.next_poll = rhythm.next_poll.min(rhythm.must_poll_by);
                    }
                    continue;
                }
                // However much there is to route, it must poll now and then, since retries fall due too.
                Step::Route | Step::RouteOnce if Instant::now() < rhythm.must_poll_by => {
                    self.route(&mut rhythm, step).await
                }
                Step::Route => {
                    // What was announced may not be visible yet, so early polls follow this one as they would a route.
                    rhythm.pause = 2 * FIRST_POLL;
                    self.poll(&mut rhythm).await
                }
                Step::RouteOnce | Step::Poll => self.poll(&mut rhythm).await,
            };
            self.health.report(Activity::Routing, outcome.as_ref().err());
            failures = if outcome.is_ok() { 0 } else { failures + 1 };
            step = outcome.unwrap_or(Step::Poll);
            if failures > 0 {
                self.lifecycle.stop.run_until_cancelled(sleep(self.operations.pause_after(failures))).await;
            }
        }
    }

    fn follow_roster(&mut self) {
        for worker in self.crew.follow_roster() {
            self.lifecycle.spawn(worker.keep_claiming());
        }
    }

    async fn poll(&mut self, rhythm: &mut Rhythm) -> Result<Step, Error> {
        let workers = self.crew.active();
        let names: Vec<_> = workers.iter().map(|worker| worker.subscriber.name.clone()).collect();
        // Where everything is announced, a poll is only a safety net. One in each lease finds any lease that will run out.
        let is_announced = self.wakeup.announces_everything();
        let horizon =
            if is_announced { self.poll_interval.max(self.operations.timing.lease) } else { self.poll_interval };
        let outlook = self.operations.run(Operation::Poll, self.store.poll_due(&names, horizon)).await?;
        let polled_at = Instant::now();
        rhythm.must_poll_by = polled_at + self.poll_interval.min(LONGEST_PAUSE);
        rhythm.is_resting =
            is_announced && outlook.lanes.iter().all(|lanes| Priority::ALL.iter().all(|&any| lanes[any].is_none()));
        self.follow_roster();
        let mut due_in = outlook.route.unwrap_or(Duration::MAX);
        for (worker, lanes) in workers.iter().zip(outlook.lanes) {
            for priority in Priority::ALL {
                match lanes[priority] {
                    Some(Duration::ZERO) => worker.lanes_due(priority),
                    Some(later) => due_in = due_in.min(later),
                    None => {}
                }
            }
        }
        self.crew.share_lanes();
        let pause = rhythm.pause.min(if rhythm.is_resting { horizon } else { self.poll_interval });
        rhythm.pause = pause * 2;
        rhythm.next_poll = polled_at + pause.min(due_in).min(LONGEST_PAUSE);
        if !due_in.is_zero() {
            rhythm.empty_routes = 0;
            return Ok(Step::Wait);
        }
        rhythm.is_resting = false;
        let step = self.route(rhythm, Step::Route).await?;
        // A timer that an open transaction has cancelled looks due for as long as that lasts.
        if rhythm.empty_routes > 2 {
            rhythm.poll_after(FIRST_POLL * rhythm.empty_routes.min(50));
        }
        Ok(step)
    }

    async fn route(&mut self, rhythm: &mut Rhythm, step: Step) -> Result<Step, Error> {
        let offers = self.crew.workers().filter_map(|worker| Some((worker.subscriber.name.clone(), worker.offer()?)));
        let time_limit = self.operations.timing.operation * (1 << rhythm.timeouts.min(MOST_DOUBLINGS));
        let most_messages = rhythm.batch_limit.of(self.batch_size.min(rhythm.most_messages));
        let request = RouteRequest { most_messages, offers: offers.collect(), time_limit };
        let sent = Instant::now();
        let outcome = self.operations.run_within(time_limit, Operation::Route, self.store.route(request)).await;
        let has_timed_out = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout);
        rhythm.timeouts = if has_timed_out { rhythm.timeouts + 1 } else { 0 };
        match &outcome {
            Ok(Some(routed)) => rhythm.batch_limit.succeeded(routed.count, self.operations.timeliness(sent)),
            Ok(None) => {}
            Err(_) => rhythm.batch_limit.failed(most_messages),
        }
        let Some(Routed { count, lanes, more, mut claims, unclaimed, untaken }) = outcome? else {
            // Another relay is routing. Polling finds whatever it leaves.
            rhythm.poll_after(rhythm.pause.clamp(2 * FIRST_POLL, 25 * FIRST_POLL));
            return Ok(Step::Wait);
        };
        rhythm.warn_of(untaken);
        rhythm.empty_routes = if count == 0 { rhythm.empty_routes.saturating_add(1) } else { 0 };
        if step == Step::Route {
            // A commit is in the log a moment before it is visible.
            let was_too_early = count == 0 && self.wakeup.is_log_followed();
            rhythm.poll_after(if was_too_early { FIRST_POLL / 4 } else { 2 * FIRST_POLL });
        }
        if count > 0 {
            rhythm.is_distant = count < GATHER_FROM && sent.elapsed() >= DISTANT;
            rhythm.most_messages = (MOST_LANES * count).div_ceil(lanes.max(1));
        }
        self.follow_roster();
        for worker in self.crew.workers() {
            let name = &worker.subscriber.name;
            let own = claims.extract_if(.., |claim| claim.lane.id.subscriber == *name).collect();
            worker.accept(own, super::scheduler::Admission::Open, sent);
            if unclaimed.contains(name) {
                worker.lanes_due(Priority::Fresh);
            }
        }
        self.crew.share_lanes();
        if more {
            self.let_workers_catch_up(LEAST_TO_CATCH_UP.max(2 * sent.elapsed())).await;
        } else if count >= GATHER_FROM {
            self.lifecycle.stop.run_until_cancelled(sleep((GATHER_EACH * count as u32).min(GATHER_MOST))).await;
        } else {
            return Ok(Step::Wait);
        }
        Ok(Step::Route)
    }

    /// Lanes that are leased as they are routed cost half as much, so fast workers get a moment to make room.
    async fn let_workers_catch_up(&self, limit: Duration) {
        let caught_up = async {
            while self.crew.workers().any(|worker| worker.is_catching_up()) {
                self.caught_up.notified().await;
            }
        };
        self.lifecycle.stop.run_until_cancelled(timeout(limit, caught_up)).await;
    }

    async fn wait(&self, rhythm: &mut Rhythm) -> Step {
        let (now, next_poll) = (Instant::now(), rhythm.next_poll);
        tokio::select! {
            biased;
            () = self.wakeup.route_now.notified() => Step::Route,
            () = self.wakeup.route_once.notified(), if next_poll > now => Step::RouteOnce,
            () = self.wakeup.commit_expected.notified(), if rhythm.is_distant => {
                sleep(BEHIND_A_COMMIT).await;
                Step::RouteOnce
            }
            () = self.wakeup.poll_now.notified() => {
                rhythm.pause = FIRST_POLL;
                Step::Poll
            }
            () = self.wakeup.poll_soon.notified(), if rhythm.pause > 2 * FIRST_POLL => {
                rhythm.poll_after(FIRST_POLL);
                rhythm.next_poll = rhythm.next_poll.min(next_poll);
                Step::Wait
            }
            () = self.wakeup.poll_later.notified(), if next_poll > now + LATE_POLL => {
                rhythm.next_poll = Instant::now() + LATE_POLL;
                Step::Wait
            }
            () = sleep_until(next_poll) => Step::Poll,
            () = self.crew.roster_changed() => Step::Poll,
            () = self.lifecycle.stop.cancelled() => Step::Poll,
        }
    }
}

impl Rhythm {
    /// Starts the polls over, from this pause.
    fn poll_after(&mut self, pause: Duration) {
        self.next_poll = Instant::now() + pause;
        self.pause = pause * 2;
    }

    fn warn_of(&mut self, untaken: impl IntoIterator<Item = String>) {
        for event in untaken {
            if self.warned_of.len() < MOST_NAMES_TO_WARN_OF && self.warned_of.insert(event.clone()) {
                tracing::warn!(name: "outbox.waiting", event, "outbox.waiting: nobody takes this event; it waits for a handler or, if it has a topic, a publisher");
            }
        }
    }
}
