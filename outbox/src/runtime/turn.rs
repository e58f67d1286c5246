//! One turn of a leased lane: it does the waiting, reading, calling and writing that the [walk](super::walk) asks for.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::{
    sync::SemaphorePermit,
    time::{Instant, sleep_until},
};
use uuid::Uuid;

use super::{
    assignment::{Assignment, LocalHandler, Runner, Task},
    call::{Call, Caller},
    crash_isolation::{self, CrashIsolation},
    lease::Lease,
    operations::{Operation, Operations},
    retry::{HandlerFailure, Verdict},
    scheduler::Admission,
    settle::{Blame, Submitter},
    subscriber::Subscriber,
    walk::{self, Delivery, End, Walk},
};
use crate::{
    Context, FailureKind, Message,
    status::LaneState,
    store::{Body, Claim, Draft, Leasing, Priority, Recorded, Settlement, StallReason, Stored, Wait},
};

/// A turn starts no message after this long, so that its work is recorded and other lanes get its place.
const TIME_SLICE: Duration = Duration::from_secs(1);
/// Nor does it start one once its handlers have returned this much.
const MOST_RETURNED_BYTES: usize = 256 << 10;
const MOST_RETURNED_EVENTS: usize = 2000;
/// Large bodies are read as they are needed, up to this many bytes at a time.
const LOAD_BYTES: usize = 512 << 10;

/// What is the same for every turn in a relay.
pub struct TurnTools {
    pub relay: Uuid,
    pub caller: Arc<Caller>,
    pub store: Arc<dyn Leasing>,
    pub operations: Operations,
    pub submitter: Submitter,
    pub isolation: CrashIsolation,
}

/// A leased lane that waits to run.
pub struct Turn {
    pub claim: Claim,
    /// From the roster that the claim was read under.
    pub assignment: Arc<Assignment>,
    pub lease: Arc<Lease>,
    /// It runs although its subscriber's destination is down, to see whether that is back.
    pub is_probe: bool,
}

pub struct FinishedTurn {
    pub settlement: Settlement,
    pub blame: Blame,
    pub lease: Arc<Lease>,
    /// How many messages it tried or skipped.
    pub messages: usize,
    /// How long it let other tasks run, which says nothing about the pace of its handlers.
    pub gave_way: Duration,
    #[cfg_attr(not(feature = "testing"), expect(dead_code, reason = "the test kit reports them"))]
    pub failures: Vec<(Arc<Message>, HandlerFailure)>,
}

impl Turn {
    pub fn give_back(self) -> FinishedTurn {
        let settlement = walk::give_back(&self.claim.lane, self.claim.token);
        FinishedTurn {
            settlement,
            blame: Blame::default(),
            lease: self.lease,
            messages: 0,
            gave_way: Duration::ZERO,
            failures: Vec::new(),
        }
    }

    /// `on_slow` is called whenever one of its handlers has become slow.
    pub async fn run(self, tools: &TurnTools, subscriber: &Subscriber, on_slow: &(dyn Fn() + Sync)) -> FinishedTurn {
        if !may_start(tools, subscriber, &self.lease, self.is_probe) {
            return self.give_back();
        }
        let unrecorded = self.claim.lane.stall.as_ref().filter(|stall| stall.state == LaneState::Unrecorded);
        let mut run = RunningTurn {
            tools,
            subscriber,
            assignment: &self.assignment,
            lease: &self.lease,
            on_slow,
            is_probe: self.is_probe,
            priority: self.claim.priority,
            blame: Blame {
                position: self.claim.lane.head,
                earlier_failures: unrecorded.map_or(0, |stall| stall.attempts),
            },
            walk: Walk::new(self.claim, &self.assignment, subscriber.settings.retry),
            returned_bytes: 0,
            gave_way: Duration::ZERO,
            body_bytes: None,
            failures: Vec::new(),
        };
        let Err(end) = run.deliver_all().await;
        let RunningTurn { walk, blame, failures, gave_way, .. } = run;
        let messages = walk.passed + usize::from(!failures.is_empty());
        FinishedTurn { settlement: walk.finish(end), blame, lease: self.lease.clone(), messages, gave_way, failures }
    }
}

fn may_start(tools: &TurnTools, subscriber: &Subscriber, lease: &Lease, is_probe: bool) -> bool {
    let is_admitted = match subscriber.admission() {
        Admission::Open => true,
        Admission::Probing(_) => is_probe,
        Admission::Closed => false,
    };
    is_admitted && lease.is_valid() && !tools.caller.lifecycle.stop.is_cancelled()
}

struct RunningTurn<'a> {
    tools: &'a TurnTools,
    subscriber: &'a Subscriber,
    assignment: &'a Assignment,
    lease: &'a Lease,
    on_slow: &'a (dyn Fn() + Sync),
    is_probe: bool,
    priority: Priority,
    walk: Walk<'a, LocalHandler>,
    blame: Blame,
    returned_bytes: usize,
    gave_way: Duration,
    /// Room in memory for the large bodies that the walk holds.
    body_bytes: Option<SemaphorePermit<'a>>,
    failures: Vec<(Arc<Message>, HandlerFailure)>,
}

impl<'a> RunningTurn<'a> {
    async fn deliver_all(&mut self) -> Result<std::convert::Infallible, End> {
        if let Some(letter) = self.walk.dead_letter_missing_messages() {
            tracing::error!(name: "outbox.dead_letter", subscriber = &*self.subscriber.name, error = letter.error, "outbox.dead_letter: gave up on a message");
            self.subscriber.metrics.dead_lettered.increment(1);
        }
        let mut delivery = self.walk.next()?;
        let _admitted = self.wait_for_admission(&delivery.stored).await?;
        let started = Instant::now();
        loop {
            if delivery.stored.body == Body::Deferred {
                delivery = self.load_bodies(&delivery.stored).await?;
            }
            self.deliver(&delivery).await?;
            delivery = self.walk.next()?;
            let is_full =
                self.returned_bytes >= MOST_RETURNED_BYTES || self.walk.unwritten_events() >= MOST_RETURNED_EVENTS;
            let now = Instant::now();
            if is_full || now - started >= TIME_SLICE {
                return Err(End::YIELD);
            }
            // Handlers that never wait must not keep the application's other tasks from running.
            tokio::task::coop::consume_budget().await;
            self.gave_way += now.elapsed();
        }
    }

    async fn until_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, End> {
        self.tools.caller.lifecycle.stop.run_until_cancelled(work).await.ok_or(End::YIELD)
    }

    async fn wait_for_admission(&mut self, first: &Stored) -> Result<crash_isolation::Admitted<'a>, End> {
        let (tools, roster) = (self.tools, &self.assignment.roster);
        let progress = self.walk.progress();
        let attempts = progress.attempts;
        let admission = tools.caller.lifecycle.stop.run_until_cancelled(tools.isolation.admit(progress, roster)).await;
        admission.ok_or(End::YIELD)?.map_err(|delay| {
            let error = "a process died while it ran, so it waits to run alone".into();
            let position = first.position();
            let stall = StallReason { state: LaneState::Blocked, position, handler: String::new(), attempts, error };
            End { wait: Wait::For(delay), stall: Some(Box::new(stall)) }
        })
    }

    /// Reads a large body, and those after it that fit.
    async fn load_bodies(&mut self, first: &Stored) -> Result<Delivery<'a, LocalHandler>, End> {
        let (last, bytes) = self.walk.bodies_to_load(LOAD_BYTES);
        self.body_bytes = None;
        self.body_bytes = self.until_stopped(self.subscriber.reserve_body_bytes(bytes)).await?;
        let (store, operations) = (self.tools.store.clone(), self.tools.operations.clone());
        let (lane, wanted) = (self.lease.lane.number, first.clone());
        let read = async move { operations.run(Operation::Load, store.load(lane, &wanted, last)).await };
        match self.tools.operations.on_relay_thread(read).await {
            Ok(loaded) => self.walk.fill_in(loaded),
            Err(error) => return Err(self.walk.block(first, format!("its body could not be read: {error}"))),
        }
        self.walk.next()
    }

    /// Runs one round of a message's handlers. An error ends the turn.
    async fn deliver(&mut self, delivery: &Delivery<'a, LocalHandler>) -> Result<(), End> {
        self.check_may_start()?;
        if let Some(start) = self.subscriber.reserve_start(self.assignment.relays) {
            self.until_stopped(sleep_until(start)).await?;
            self.check_may_start()?;
        }
        self.blame.position = delivery.stored.position();
        let refusal = match &delivery.stored.body {
            Body::Defective(defect) => Some(defect.clone()),
            Body::Loaded | Body::Deferred => crash_isolation::blame(self.walk.progress(), &self.assignment.roster),
        };
        // A message that is under suspicion stays so, although its lane may have been released since.
        let is_watched =
            crash_isolation::records_starts(self.walk.lane()) || !self.walk.progress().started_by.is_empty();
        if is_watched && refusal.is_none() {
            self.walk.progress().started_by.insert(self.tools.relay);
            self.checkpoint().await?;
        }
        let mut failures = Vec::new();
        for task in &delivery.tasks {
            match self.call(&delivery.stored, task, refusal.as_deref()).await {
                Ok(failure) => failures.extend(failure),
                Err(end) => {
                    self.walk.progress().started_by.remove(&self.tools.relay);
                    return Err(end);
                }
            }
        }
        self.walk.progress().started_by.clear();
        let outcome = self.conclude(delivery, failures);
        // The end is recorded at once, so that a later death is not held against this message. And after work that could
        // not be recorded, one message at a time finds the one at fault, and keeps those before it from running again.
        if is_watched || self.blame.earlier_failures > 0 {
            self.checkpoint().await?;
        }
        outcome
    }

    fn check_may_start(&self) -> Result<(), End> {
        if may_start(self.tools, self.subscriber, self.lease, self.is_probe) { Ok(()) } else { Err(End::YIELD) }
    }

    /// Gives the handler's failure, if it fails. With a `refusal` it fails without being called.
    async fn call(
        &mut self,
        stored: &Stored,
        task: &Task,
        refusal: Option<&str>,
    ) -> Result<Option<HandlerFailure>, End> {
        let failure = |kind, error| Ok(Some(HandlerFailure { handler: task.name().into(), kind, error }));
        let handler = match (task.runner(stored.position()), refusal) {
            (_, Some(refusal)) => return failure(Some(FailureKind::Permanent), refusal.into()),
            (Runner::Here(handler), None) => handler,
            (Runner::Elsewhere, None) => return failure(None, "only another live relay has this handler".into()),
            (Runner::Absent | Runner::Nowhere | Runner::Forgiven, None) => {
                let error = format!(
                    "no live relay has the handler {}/{} for {}: restore it or name it in a `was`, then replay; or discard",
                    self.subscriber.name,
                    task.name(),
                    stored.message.name
                );
                return failure(Some(FailureKind::Skip), error);
            }
        };
        if handler.is_transactional() && self.walk.unwritten_events() > 0 {
            // Its events go in with its commit, and must not overtake those that earlier handlers returned.
            self.checkpoint().await?;
        }
        let attempt = self.walk.progress().attempts.saturating_add(1);
        let call = Call {
            caller: &self.tools.caller,
            subscriber: self.subscriber,
            lease: self.lease,
            handler,
            owed_as: task.name(),
            position: stored.position(),
            context: Context { message: stored.message.clone(), attempt, handler: handler.context.clone() },
        };
        match call.run(self.on_slow).await.ok_or(End::YIELD)? {
            Ok(events) => {
                self.returned_bytes += events.iter().map(Draft::bytes).sum::<usize>();
                self.walk.handler_succeeded(task, events);
                Ok(None)
            }
            Err(_) if self.tools.caller.lifecycle.stop.is_cancelled() => Err(End::YIELD),
            Err(error) => failure(Some(error.kind()), error.summary()),
        }
    }

    /// Has the walk conclude the round, and reports what came of it.
    fn conclude(&mut self, delivery: &Delivery<'a, LocalHandler>, failures: Vec<HandlerFailure>) -> Result<(), End> {
        let (message, metrics) = (&delivery.stored.message, &self.subscriber.metrics);
        let (subscriber, id, event, key) = (&*self.subscriber.name, message.id, message.name(), message.key());
        let attempt = self.walk.progress().attempts.saturating_add(1);
        for failure in failures.iter().filter(|failure| failure.kind.is_some()) {
            let HandlerFailure { handler, kind, error } = failure;
            tracing::warn!(name: "outbox.attempt_failed", subscriber, handler, %id, event, key, attempt, error, "outbox.attempt_failed: an attempt failed");
            if *kind == Some(FailureKind::Unavailable) {
                self.subscriber.saw_unavailable(self.lease.lane.number, self.priority, error);
            }
            self.failures.push((message.clone(), failure.clone()));
        }
        match self.walk.conclude(delivery, failures) {
            Verdict::Done => {
                self.subscriber.saw_success();
                let ready_at = SystemTime::from(delivery.stored.ready_at);
                metrics.latency.record(ready_at.elapsed().unwrap_or_default());
            }
            Verdict::Wait { delay, stall } => {
                metrics.retries.increment(1);
                return Err(End { wait: Wait::For(delay), stall: Some(Box::new(stall)) });
            }
            Verdict::Dead { handler, error, attempts, .. } => {
                tracing::error!(name: "outbox.dead_letter", subscriber, handler, %id, event, key, attempts, error, "outbox.dead_letter: gave up on a message");
                metrics.dead_lettered.increment(1);
            }
        }
        Ok(())
    }

    /// Records the work so far, and keeps the lease.
    async fn checkpoint(&mut self) -> Result<(), End> {
        match self.tools.submitter.checkpoint(self.walk.checkpoint()).await {
            Ok(Recorded::Stale) => Err(End::YIELD),
            Ok(_) => Ok(()),
            // The checkpoint failed. Put the work back: the final settlement submits it again and handles the error.
            Err(checkpoint) => {
                self.walk.put_back(*checkpoint);
                Err(End::YIELD)
            }
        }
    }
}
