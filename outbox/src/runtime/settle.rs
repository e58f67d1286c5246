//! Settle: finished turns are written in groups, as they finish.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{
    claim::Worker,
    lease::Lease,
    retry::Setback,
    shared::{Shared, silence},
    throttle::Throttle,
};
use crate::{
    Error, Message,
    store::{LaneState, Recorded, Settlement, Trouble, WriteError},
    telemetry::metrics,
};

const LARGEST_GROUP: usize = 4096;
/// How long a lane waits after the database refused its work.
const AFTER_REJECTION: Duration = Duration::from_secs(10);

/// The end of a turn.
pub struct Finished {
    pub settlement: Settlement,
    pub lease: Arc<Lease>,
    /// How many messages it got through, those that it does not take included, since a claim reads those too.
    pub messages: usize,
    #[cfg_attr(not(feature = "testing"), expect(dead_code, reason = "the test kit reports them"))]
    pub setbacks: Vec<(Arc<Message>, Setback)>,
}

/// Turns that wait to be written.
#[derive(Default)]
pub struct Outgoing {
    turns: Mutex<Vec<(Arc<Worker>, Finished)>>,
    added: Notify,
}

impl Outgoing {
    pub fn push(&self, worker: Arc<Worker>, finished: Finished) {
        self.turns.lock().push((worker, finished));
        self.added.notify_one();
    }
}

pub async fn run(shared: Arc<Shared>) {
    let (mut throttle, mut failures) = (Throttle::default(), 0);
    loop {
        shared.outgoing.added.notified().await;
        // Lets the slots that are ready finish first, for a larger group.
        tokio::task::yield_now().await;
        let mut turns = std::mem::take(&mut *shared.outgoing.turns.lock());
        while !turns.is_empty() {
            let size = throttle.limit(LARGEST_GROUP).min(turns.len());
            let settlements: Vec<_> = turns.iter().take(size).map(|(_, finished)| &finished.settlement).collect();
            let outcome = write_once(&shared, &settlements).await;
            let has_failed = matches!(outcome, Err(WriteError::Failed(_)));
            throttle.record(!has_failed);
            if has_failed {
                sleep(shared.pause_after(failures)).await;
                failures += 1;
                continue;
            }
            failures = 0;
            let mut outcomes = outcome.ok().map(Vec::into_iter);
            for (worker, mut finished) in turns.drain(..size) {
                let outcome = match &mut outcomes {
                    Some(outcomes) => outcomes.next(),
                    None => write_alone(&shared, &mut finished.settlement).await,
                };
                shared.leases.remove(&finished.lease);
                worker.settled(outcome == Some(Recorded::Due));
                match outcome {
                    Some(Recorded::Later) => shared.session.wakeup().soon(),
                    Some(Recorded::Stale) => lost(&finished.settlement),
                    _ => {}
                }
            }
            shared.caught_up.notify_one();
        }
    }
}

async fn write_once(shared: &Shared, settlements: &[&Settlement]) -> Result<Vec<Recorded>, WriteError> {
    let limit = shared.timing.operation;
    let outcome = timeout(limit, shared.session.settle(settlements)).await;
    let outcome = outcome.unwrap_or_else(|_| Err(WriteError::Failed(silence(limit))));
    outcome.inspect_err(|(WriteError::Rejected(error) | WriteError::Failed(error))| shared.report("settle", error))
}

/// Repeats the write, never the handlers, until the database takes it or refuses it.
pub async fn write(shared: &Shared, settlement: &Settlement) -> Result<Option<Recorded>, Error> {
    let mut failures = 0;
    loop {
        match write_once(shared, &[settlement]).await {
            Ok(mut recorded) => return Ok(recorded.pop()),
            Err(WriteError::Rejected(error)) => return Err(error),
            Err(WriteError::Failed(_)) => sleep(shared.pause_after(failures)).await,
        }
        failures += 1;
    }
}

/// For a group that failed for one row's sake. The lane at fault keeps the error, and does its work again later.
pub async fn write_alone(shared: &Shared, settlement: &mut Settlement) -> Option<Recorded> {
    let error = match write(shared, settlement).await {
        Ok(recorded) => return recorded,
        Err(error) => format!("its outcome could not be recorded: {error}"),
    };
    let position = settlement.work.take().map_or(0, |work| work.head - 1);
    let release = settlement.release.as_mut()?;
    (release.delay, release.letters_remain) = (AFTER_REJECTION, release.letters_seen > 0);
    release.trouble =
        Some(Trouble { state: LaneState::Retrying, position, handler: String::new(), attempts: 0, error });
    write(shared, settlement).await.ok()?
}

fn lost(settlement: &Settlement) {
    let subscriber = &*settlement.id.subscriber;
    metrics::lease_lost(subscriber);
    tracing::warn!(name: "outbox.lease_lost", subscriber, lane = settlement.id.lane, "outbox.lease_lost: a lease was lost; its work may be repeated");
}
