//! Settle: finished turns and checkpoints are recorded in groups, as they come.
//!
//! A write that fails is repeated, never the handlers. A group that fails is halved, until the settlement at fault is
//! alone. If the database then takes other writes and still not that one, its work is given up and its lane shows why.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep},
};

use super::{
    health::{Activity, HealthBoard},
    operations::{Operation, Operations},
};
use crate::{
    Error,
    status::LaneState,
    store::{Leasing, Position, Recorded, Settlement, StallReason, fitting},
    telemetry::metrics,
};

const MOST_TURNS: usize = 4096;
const MOST_BYTES: usize = 4 << 20;
const MOST_EVENTS: usize = 8192;
/// How often a settlement may time out or lose its connection, while other writes succeed, before it is given up.
const MOST_STRIKES: u32 = 3;
/// The handlers of a lane whose work was given up run again after this long. The wait doubles each time.
const FIRST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// A settlement, and who is told what became of it.
struct Submission {
    settlement: Settlement,
    reply: Reply,
    strikes: u32,
}

enum Reply {
    Checkpoint(oneshot::Sender<Checkpointed>),
    Finished { blame: Blame, on_recorded: Box<dyn FnOnce(Recorded) + Send> },
}

/// What became of a checkpoint.
#[derive(Debug)]
pub enum Checkpointed {
    Recorded,
    /// It was not recorded, so its work goes back to its turn.
    Refused(Box<Settlement>),
    RelayEnded,
}

/// What a lane shows if its turn's work cannot be recorded.
#[derive(Debug, Clone, Copy, Default)]
pub struct Blame {
    /// The last message that the turn tried.
    pub position: Position,
    /// How many turns in a row before this one could not be recorded.
    pub earlier_failures: u32,
}

/// Where turns hand in their settlements. The schedulers bound what is in the channel.
#[derive(Clone)]
pub struct Submitter(mpsc::UnboundedSender<Submission>);

impl Submitter {
    pub fn finish(&self, settlement: Settlement, blame: Blame, on_recorded: impl FnOnce(Recorded) + Send + 'static) {
        let reply = Reply::Finished { blame, on_recorded: Box::new(on_recorded) };
        // The settler is gone only when the relay has ended. The lease then runs out.
        let _ = self.0.send(Submission { settlement, reply, strikes: 0 });
    }

    pub async fn checkpoint(&self, settlement: Settlement) -> Checkpointed {
        let (sender, answer) = oneshot::channel();
        let _ = self.0.send(Submission { settlement, reply: Reply::Checkpoint(sender), strikes: 0 });
        answer.await.unwrap_or(Checkpointed::RelayEnded)
    }
}

pub struct Settler {
    store: Arc<dyn Leasing>,
    operations: Operations,
    health: Arc<HealthBoard>,
    submitted: mpsc::UnboundedReceiver<Submission>,
    queue: VecDeque<Submission>,
    most_turns: usize,
    failures: u32,
}

impl Settler {
    pub fn new(store: Arc<dyn Leasing>, operations: Operations, health: Arc<HealthBoard>) -> (Submitter, Self) {
        let (sender, submitted) = mpsc::unbounded_channel();
        let queue = VecDeque::new();
        (Submitter(sender), Self { store, operations, health, submitted, queue, most_turns: MOST_TURNS, failures: 0 })
    }

    pub async fn run(&mut self) {
        loop {
            if self.queue.is_empty() {
                let Some(first) = self.submitted.recv().await else { return };
                self.queue.push_back(first);
            }
            self.queue.extend(std::iter::from_fn(|| self.submitted.try_recv().ok()));
            self.write_group().await;
        }
    }

    async fn write_group(&mut self) {
        let mut group: Vec<_> = self.queue.iter().take(self.most_turns).map(|queued| &queued.settlement).collect();
        group.truncate(fitting(group.iter().map(|settlement| settlement.bytes()), MOST_BYTES));
        group.truncate(fitting(group.iter().map(|settlement| settlement.events()), MOST_EVENTS));
        let count = group.len();
        let outcome = write(&*self.store, &self.operations, &group).await;
        self.health.report(Activity::Recording, outcome.as_ref().err());
        match outcome {
            Ok(answers) => {
                let finished = group.into_iter().filter(|one| one.work.is_some() && one.release.is_some());
                self.health.report_recorded(finished.map(|settlement| &settlement.id));
                self.failures = 0;
                self.most_turns = (self.most_turns * 2).min(MOST_TURNS);
                self.queue.drain(..count).zip(answers).for_each(|(submission, recorded)| submission.answer(recorded));
            }
            Err(error) => {
                self.most_turns = (count / 2).max(1);
                if error.is_transient() {
                    self.pause().await;
                }
                if count == 1 {
                    self.deal_with_lone_failure(error).await;
                }
            }
        }
    }

    async fn pause(&mut self) {
        sleep(self.operations.pause_after(self.failures)).await;
        self.failures = self.failures.saturating_add(1);
    }

    async fn deal_with_lone_failure(&mut self, error: Error) {
        let Some(mut submission) = self.queue.pop_front() else { return };
        if error.is_transient() {
            // In an outage every write fails, and that is no fault of this settlement.
            let database_works = write(&*self.store, &self.operations, &[]).await.is_ok();
            submission.strikes = if database_works { submission.strikes + 1 } else { 0 };
            if submission.strikes < MOST_STRIKES {
                return self.queue.push_back(submission);
            }
        }
        let blame = match submission.reply {
            Reply::Checkpoint(turn) => return drop(turn.send(Checkpointed::Refused(submission.settlement.into()))),
            Reply::Finished { blame, .. } => blame,
        };
        let wait = FIRST_WAIT.saturating_mul(2_u32.saturating_pow(blame.earlier_failures)).min(LONGEST_WAIT);
        let Some(bare) = submission.settlement.without_its_work(wait, Some(unrecorded(blame, &error))) else {
            return submission.answer(Recorded::Stale);
        };
        match write(&*self.store, &self.operations, &[&bare]).await.as_deref() {
            Ok(&[recorded]) => {
                self.health.report_unrecorded(bare.id, error, Instant::now() + wait + self.operations.timing.lease);
                self.health.report(Activity::Recording, None);
                submission.answer(recorded);
            }
            _ => {
                self.queue.push_back(submission);
                self.pause().await;
            }
        }
    }
}

async fn write(store: &dyn Leasing, operations: &Operations, group: &[&Settlement]) -> Result<Vec<Recorded>, Error> {
    operations.run(Operation::Settle, store.settle(group)).await
}

/// What a lane shows once its turn's work has been given up.
fn unrecorded(blame: Blame, error: &Error) -> StallReason {
    StallReason {
        state: LaneState::Unrecorded,
        position: blame.position,
        handler: String::new(),
        attempts: blame.earlier_failures.saturating_add(1),
        // The database may have refused the very characters that its error quotes.
        error: format!("its outcome could not be recorded: {error}").replace(|c: char| !c.is_ascii() || c == '\0', "?"),
    }
}

impl Submission {
    fn answer(self, recorded: Recorded) {
        match self.reply {
            // After a failover, the server that does not know the lease may be the former primary. The turn's last write can
            // still reach the new one, and must then have this work too.
            Reply::Checkpoint(turn) if recorded == Recorded::Stale => {
                drop(turn.send(Checkpointed::Refused(self.settlement.into())))
            }
            Reply::Checkpoint(turn) => drop(turn.send(Checkpointed::Recorded)),
            Reply::Finished { on_recorded, .. } => {
                if recorded == Recorded::Stale {
                    let (subscriber, lane) = (&*self.settlement.id.subscriber, self.settlement.id.number);
                    metrics::lease_lost(subscriber);
                    tracing::warn!(name: "outbox.lease_lost", subscriber, ?lane, "outbox.lease_lost: a lease was lost; its work may be repeated");
                }
                on_recorded(recorded);
            }
        }
    }
}

#[cfg(test)]
mod tests;
