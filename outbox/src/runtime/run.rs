//! Run: one turn of a leased lane, its messages one after another.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::time::{Instant, sleep_until, timeout};

use super::{
    attempt::Attempt,
    claim::Worker,
    duty::{Duty, Owed, Runner, Task},
    lease::Lease,
    retry::{Setback, Verdict},
    settle::{self, Finished},
    shared::Shared,
};
use crate::{
    FailureKind, Message,
    store::{Body, Claim, Lane, LaneState, Letter, Progress, Recorded, Release, Settlement, Stored, Trouble, Work},
};

/// A turn starts no message after this long, so that its work is recorded and other lanes get the slot.
const SLICE: Duration = Duration::from_secs(1);
/// A lane whose lease has run out this often in a row records each message's start. After a start without an end it
/// runs alone. So the many lanes that were merely leased with a deadly one do not stop the relay in turn.
const DEATHS_TO_SUSPECT: i64 = 2;
/// A message that has been started alone this often, and never ended, is dead-lettered.
const TRIALS_ALONE: u32 = 3;
/// Large bodies are read as they are needed, up to this many bytes at a time.
const LOAD_BYTES: usize = 512 << 10;
/// A held lane is woken by a replay or a discard. This is for a subscriber that no longer holds.
const HOLD: Duration = Duration::from_secs(600);
const REPLAYS_IN_A_TURN: usize = 100;
/// Handlers that never wait would keep the router from reading the database's answers.
pub const BETWEEN_YIELDS: usize = 8;

/// A leased lane that waits for a slot.
pub struct Turn {
    claim: Claim,
    duty: Arc<Duty>,
    lease: Arc<Lease>,
    pub queued: Instant,
    /// It runs although its subscriber is paused, to see whether the destination is back.
    pub is_probe: bool,
}

struct Run<'a> {
    shared: &'a Arc<Shared>,
    worker: &'a Worker,
    duty: &'a Duty,
    lease: &'a Arc<Lease>,
    lane: &'a Lane,
    is_probe: bool,
    started: Instant,
    step: i64,
    /// How many were tried, and how many of the key's were not for this subscriber.
    messages: usize,
    skipped: usize,
    /// What is not yet written.
    work: Work,
    /// The dead letter being replayed. Its progress is kept with it, not with the lane.
    replay: Option<Letter>,
    letters_remain: bool,
    setbacks: Vec<(Arc<Message>, Setback)>,
}

/// Ends a turn before its last message: how long the lane then waits, and why.
#[derive(Default)]
struct Halt(Duration, Option<Box<Trouble>>);

impl Turn {
    pub fn new(shared: &Shared, claim: Claim, duty: Arc<Duty>, sent: Instant, is_probe: bool) -> Self {
        let token = claim.lane.token.unwrap_or_default();
        let lease = shared.leases.add(claim.lane.id.clone(), token, sent, shared.config.lease);
        Self { claim, duty, lease, queued: Instant::now(), is_probe }
    }

    pub fn size(&self) -> usize {
        self.claim.messages.len().max(1)
    }

    pub fn give_back(self) -> Finished {
        self.give_back_for(Duration::ZERO)
    }

    fn give_back_for(self, delay: Duration) -> Finished {
        let letters = self.claim.lane.letters;
        let release = Some(Release { delay, trouble: None, letters_seen: letters, letters_remain: letters > 0 });
        let settlement = Settlement { id: self.claim.lane.id, token: self.lease.token, step: 1, work: None, release };
        Finished { settlement, lease: self.lease, messages: 0, setbacks: Vec::new() }
    }

    pub async fn run(mut self, shared: &Arc<Shared>, worker: &Worker) -> Finished {
        // A replay's trials are kept with its letter, which is not read yet.
        let (lane, patience) = (&self.claim.lane, shared.config.lease);
        let stage = async {
            match lane.deaths >= DEATHS_TO_SUSPECT && (lane.progress.trials > 0 || lane.letters > 0) {
                // No other turn starts while this waits, so it does not outwait a hung handler.
                true => timeout(patience, shared.stage.write()).await.ok().map(|alone| (None, Some(alone))),
                false => Some((Some(shared.stage.read().await), None)),
            }
        };
        let _stage = match shared.stop.run_until_cancelled(stage).await {
            Some(Some(stage)) => stage,
            Some(None) => return self.give_back_for(patience),
            None => return self.give_back(),
        };
        let (lane, messages) = (&self.claim.lane, std::mem::take(&mut self.claim.messages));
        let mut run = Run {
            shared,
            worker,
            duty: &self.duty,
            lease: &self.lease,
            lane,
            is_probe: self.is_probe,
            started: Instant::now(),
            step: 0,
            messages: 0,
            skipped: 0,
            work: Work { head: lane.head, progress: lane.progress.clone(), ..Work::default() },
            replay: None,
            letters_remain: lane.letters > 0,
            setbacks: Vec::new(),
        };
        if run.may_start().is_err() {
            return self.give_back();
        }
        let ended = if lane.letters > 0 { run.replays().await } else { run.owed(messages, self.claim.barrier).await };
        if run.is_suspect() {
            // The next suspect may end the process, and this lane must not be blamed for it.
            run.progress().trials = 0;
            let _ = run.checkpoint().await;
        }
        let Halt(delay, trouble) = ended.err().unwrap_or_default();
        let (letters_seen, letters_remain) = (lane.letters, run.letters_remain);
        let settlement =
            run.settlement(Some(Release { delay, trouble: trouble.map(|b| *b), letters_seen, letters_remain }));
        Finished { settlement, lease: self.lease.clone(), messages: run.messages + run.skipped, setbacks: run.setbacks }
    }
}

impl Run<'_> {
    fn is_suspect(&self) -> bool {
        self.lane.deaths >= DEATHS_TO_SUSPECT
    }

    fn progress(&mut self) -> &mut Progress {
        self.replay.as_mut().map_or(&mut self.work.progress, |letter| &mut letter.progress)
    }

    fn may_start(&self) -> Result<(), Halt> {
        let open = self.worker.is_active() && (self.is_probe || !self.worker.is_paused());
        let in_time = self.messages == 0 || self.started.elapsed() < SLICE;
        if open && in_time && self.lease.is_valid() && !self.shared.stop.is_cancelled() {
            Ok(())
        } else {
            Err(Halt::default())
        }
    }

    async fn owed(&mut self, messages: Vec<Stored>, barrier: Option<i64>) -> Result<(), Halt> {
        if messages.is_empty() {
            // They were read after the claim had committed, so the range is truly empty.
            self.work.head = self.work.head.max(self.lane.tail + 1);
        }
        let mut messages = std::collections::VecDeque::from(messages);
        while let Some(mut stored) = messages.pop_front() {
            let position = stored.position();
            let tasks = match self.duty.owed(&stored.message) {
                Owed::Nothing => {
                    (self.work.head, self.skipped) = (position + 1, self.skipped + 1);
                    continue;
                }
                owed => owed,
            };
            self.work.head = position;
            self.may_start()?;
            if barrier.is_some_and(|barrier| position >= barrier) {
                return Err(
                    self.blocked(&stored.message, "a moved handler has earlier messages of this key to finish".into())
                );
            }
            if stored.body == Body::Deferred {
                stored = self.load(&stored, messages.make_contiguous()).await?;
            }
            let letter = self.deliver(&stored, tasks).await?;
            (self.work.head, self.work.progress) = (position + 1, Progress::default());
            self.work.finished += 1;
            if let Some(letter) = letter {
                self.work.letters.push(letter.clone());
                self.hold(Some(&letter))?;
            }
            if self.messages.is_multiple_of(BETWEEN_YIELDS) {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }

    async fn replays(&mut self) -> Result<(), Halt> {
        let read = self.shared.session.letters(&self.lane.id, REPLAYS_IN_A_TURN);
        let mut letters = self.shared.attempt("load", read).await.map_err(|_| self.unread())?;
        let more = letters.replays.len() == REPLAYS_IN_A_TURN;
        for letter in letters.replays {
            self.may_start()?;
            let position = letter.position;
            let stored = self.read(position, position).await?.pop().ok_or_else(|| self.unread())?;
            self.replay = Some(letter);
            let again = self.deliver(&stored, self.duty.owed(&stored.message)).await?;
            self.replay = None;
            match again {
                None => self.work.replayed.push(position),
                Some(letter) => {
                    self.work.letters.push(letter.clone());
                    self.hold(Some(&letter))?;
                    letters.dead.get_or_insert(letter);
                }
            }
        }
        self.letters_remain = more;
        self.hold(letters.dead.as_ref().filter(|_| !more))
    }

    fn hold(&mut self, dead: Option<&Letter>) -> Result<(), Halt> {
        let Some(letter) = dead.filter(|_| self.worker.settings.hold_on_dead_letter) else { return Ok(()) };
        let Letter { position, handler, attempts, error, .. } = letter.clone();
        self.letters_remain = true;
        Err(Halt(HOLD, Some(Box::new(Trouble { state: LaneState::Held, position, handler, attempts, error }))))
    }

    fn blocked(&mut self, message: &Message, error: String) -> Halt {
        let Progress { stalls, attempts, .. } = self.progress();
        *stalls = stalls.saturating_add(1);
        let (stalls, attempts) = (*stalls, *attempts);
        let trouble =
            Trouble { state: LaneState::Blocked, position: message.position, handler: String::new(), attempts, error };
        Halt(self.worker.settings.retry.stall(message.id, stalls), Some(Box::new(trouble)))
    }

    fn unread(&self) -> Halt {
        Halt(self.shared.pause_after(u32::MAX), None)
    }

    async fn read(&self, first: i64, last: i64) -> Result<Vec<Stored>, Halt> {
        let read = self.shared.session.load(self.lane.id.lane, first, last);
        self.shared.attempt("load", read).await.map_err(|_| self.unread())
    }

    /// Reads a large body, and those after it that fit.
    async fn load(&self, stored: &Stored, later: &mut [Stored]) -> Result<Stored, Halt> {
        let mut bytes = stored.size;
        let fitting = later.iter().take_while(|next| {
            bytes += next.size;
            bytes <= LOAD_BYTES
        });
        let last = fitting.last().unwrap_or(stored).position();
        let mut loaded = self.read(stored.position(), last).await?.into_iter();
        let first = loaded.next().filter(|first| first.position() == stored.position()).ok_or_else(|| self.unread())?;
        for next in loaded {
            if let Some(slot) = later.iter_mut().find(|slot| slot.position() == next.position()) {
                *slot = next;
            }
        }
        Ok(first)
    }

    /// Runs what the message still owes. Gives its dead letter, if it ends as one.
    async fn deliver(&mut self, stored: &Stored, owed: Owed<'_>) -> Result<Option<Letter>, Halt> {
        let message = &stored.message;
        let tasks = match owed {
            Owed::Nothing => Vec::new(),
            Owed::Tasks(tasks) => tasks,
            Owed::UnknownVersion => {
                let error =
                    format!("it takes other versions of {}: add a handler or an upcast, or `ignore` it", message.name);
                return Err(self.blocked(message, error));
            }
        };
        if let Some(start) = self.worker.reserve() {
            self.shared.stop.run_until_cancelled(sleep_until(start)).await.ok_or_else(Halt::default)?;
        }
        self.messages += 1;
        let refusal = self.refusal(stored).await?;
        let mut setbacks = Vec::new();
        for task in tasks {
            let progress = self.progress();
            if !progress.done.iter().any(|done| done == task.name()) && !progress.failed.contains_key(task.name()) {
                setbacks.extend(self.call(message, task, refusal.as_deref()).await?);
            }
        }
        self.progress().trials = 0;
        self.conclude(stored, setbacks)
    }

    /// Why no handler should be given this message, if so.
    async fn refusal(&mut self, stored: &Stored) -> Result<Option<String>, Halt> {
        if let Body::Defective(defect) = &stored.body {
            return Ok(Some(defect.clone()));
        }
        if self.progress().trials > TRIALS_ALONE {
            return Ok(Some(format!("the process died {TRIALS_ALONE} times while this message ran alone")));
        }
        if self.is_suspect() {
            self.progress().trials += 1;
            self.checkpoint().await?;
        }
        Ok(None)
    }

    async fn call(
        &mut self,
        message: &Arc<Message>,
        task: &Task,
        refusal: Option<&str>,
    ) -> Result<Option<Setback>, Halt> {
        let setback = |kind, error| Ok(Some(Setback { handler: task.name().into(), kind, error }));
        let local = match (&task.runner, refusal) {
            (_, Some(refusal)) => return setback(Some(FailureKind::Permanent), refusal.into()),
            (Runner::Here(local), _) => local,
            (Runner::Elsewhere, _) => return setback(None, "only another live relay has this handler".into()),
            (Runner::Nowhere, _) => {
                let error = format!(
                    "no live relay has the handler {}/{} for {}: restore it or name it in a `was`, then replay; or discard",
                    self.worker.name,
                    task.name(),
                    message.name
                );
                return setback(Some(FailureKind::Permanent), error);
            }
        };
        let (attempts, timeout) = (self.progress().attempts, self.worker.settings.handler_timeout);
        let attempt = Attempt::new(self.shared, local, self.lease, message, task.name(), attempts, timeout);
        if attempt.is_transactional() && !self.work.events.is_empty() {
            // Its events go in with its commit, and must not overtake those that earlier handlers returned.
            self.checkpoint().await?;
        }
        match attempt.run().await.ok_or_else(Halt::default)? {
            Ok(events) => {
                self.work.events.extend(events);
                self.progress().done.push(task.name().into());
                Ok(None)
            }
            Err(_) if self.shared.stop.is_cancelled() => Err(Halt::default()),
            Err(failure) => setback(Some(failure.kind()), failure.summary()),
        }
    }

    fn conclude(&mut self, stored: &Stored, setbacks: Vec<Setback>) -> Result<Option<Letter>, Halt> {
        let (worker, message) = (self.worker, &stored.message);
        let (subscriber, id, event, key) = (&*worker.name, message.id, message.name(), message.key());
        let attempt = self.progress().attempts + 1;
        for setback in setbacks.iter().filter(|setback| setback.kind.is_some()) {
            let Setback { handler, kind, error } = setback;
            tracing::warn!(name: "outbox.attempt_failed", subscriber, handler, %id, event, key, attempt, error, "outbox.attempt_failed: an attempt failed");
            if *kind == Some(FailureKind::Unavailable) {
                worker.saw_unavailable(self.lane.id.lane);
            }
            self.setbacks.push((message.clone(), setback.clone()));
        }
        let (position, progress) = (message.position, self.progress());
        match (worker.settings.retry.judge(id, progress, setbacks), progress.attempts) {
            (Verdict::Done, _) => {
                worker.saw_success();
                worker.metrics.latency.record(SystemTime::now().duration_since(stored.ready_at).unwrap_or_default());
                Ok(None)
            }
            (Verdict::Wait { delay, state, handler, error }, attempts) => {
                worker.metrics.retries.increment(1);
                Err(Halt(delay, Some(Box::new(Trouble { state, position, handler, attempts, error }))))
            }
            (Verdict::Dead { handler, error }, attempts) => {
                tracing::error!(name: "outbox.dead_letter", subscriber, handler, %id, event, key, attempts, error, "outbox.dead_letter: gave up on a message");
                worker.metrics.dead_lettered.increment(1);
                let progress = Progress { done: std::mem::take(&mut progress.done), ..Progress::default() };
                Ok(Some(Letter { position, name: event.into(), handler, error, attempts, progress, replaying: false }))
            }
        }
    }

    fn settlement(&mut self, release: Option<Release>) -> Settlement {
        self.step += 1;
        let rest = Work { head: self.work.head, progress: self.work.progress.clone(), ..Work::default() };
        let mut work = std::mem::replace(&mut self.work, rest);
        work.letters.extend(self.replay.clone());
        Settlement { id: self.lane.id.clone(), token: self.lease.token, step: self.step, work: Some(work), release }
    }

    /// Records the work so far, and keeps the lease.
    async fn checkpoint(&mut self) -> Result<(), Halt> {
        let settlement = self.settlement(None);
        match settle::write(self.shared, &settlement).await {
            Ok(Some(recorded)) if recorded != Recorded::Stale => Ok(()),
            // The last write of the turn carries it, and so meets the same fate in the usual place.
            _ => {
                self.work = settlement.work.unwrap_or_default();
                self.work.letters.retain(|letter| !letter.replaying);
                Err(Halt::default())
            }
        }
    }
}
