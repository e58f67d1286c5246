//! A lane, and the decision of how finished work changes it.
//!
//! # Invariants
//!
//! - Every message that the lane's handlers are owed lies in `head..=tail`, is a dead letter, or is set aside.
//! - `pending` counts the messages in `head..=tail` that were routed to the subscriber. It is zero exactly when the
//!   range is empty.
//! - Only the holder of `token` moves `head` or changes `progress`, except that a backfill adds to what is set aside
//!   meanwhile. Only the router moves `tail`.
//! - A lane exists while it has pending messages, replays, a hold, or messages that are set aside.

use std::{sync::Arc, time::Duration};

use super::{
    numbers::{DbTime, Due, Group, LaneNumber, Position, Token, WakeEpoch},
    progress::{DeadLetterRow, LaneProgress, SetAside, StallReason},
    topology::Binding,
};
use crate::{event::Draft, status::LaneState};

/// Lanes are locked in this type's order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    pub number: LaneNumber,
    pub subscriber: Arc<str>,
}

/// One subscriber's place in one key's messages.
#[derive(Debug, Clone, PartialEq)]
pub struct Lane {
    pub id: LaneId,
    pub head: Position,
    pub tail: Position,
    pub pending: u64,
    pub due: Due,
    pub token: Option<Token>,
    /// The number of this lease's last write. Repeating a write whose answer was lost then changes nothing.
    pub step: u64,
    /// How many leases in a row ran out.
    pub expired_leases: u64,
    /// Not zero while the lane may have dead letters to replay. Replay and discard raise it. A release clears it only
    /// if it is unchanged since the claim.
    pub dead_letter_epoch: u64,
    pub progress: LaneProgress,
    pub stall: Option<StallReason>,
    /// That of the message which made the lane.
    pub group: Group,
}

/// What a relay has to record for a lane that it leased.
#[derive(Debug, Clone)]
pub struct Settlement {
    pub id: LaneId,
    pub token: Token,
    pub step: u64,
    pub work: Option<Work>,
    /// `None` keeps the lease, which makes this a checkpoint.
    pub release: Option<Release>,
}

/// What a turn has done since its last write.
#[derive(Debug, Clone, Default)]
pub struct Work {
    pub head: Position,
    pub progress: LaneProgress,
    /// How many pending messages were finished or dead-lettered.
    pub finished: u64,
    pub events: Vec<Draft>,
    /// Dead letters of pending messages.
    pub dead: Vec<DeadLetterRow>,
    /// Dead letters of set-aside messages, which may have a row already.
    pub dead_catching_up: Vec<DeadLetterRow>,
    /// Dead letters whose replay failed or is unfinished. One that an operator has discarded meanwhile stays discarded.
    pub dead_again: Vec<DeadLetterRow>,
    /// Dead letters whose replay succeeded.
    pub replayed: Vec<Position>,
}

/// How a lease ends.
#[derive(Debug, Clone)]
pub struct Release {
    pub wait: Wait,
    pub stall: Option<StallReason>,
    /// [`Lane::dead_letter_epoch`] as it was claimed.
    pub dead_letter_epoch: u64,
    pub replays_remain: bool,
    /// The subscriber's epoch in the roster that the turn went by.
    pub wake_epoch: WakeEpoch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    For(Duration),
    /// The turn did all that it could. The lane is due at once if it has pending messages, and is parked otherwise.
    ForMessages,
    /// A dead letter or a backfill holds the lane, so it is parked.
    ForOperator,
}

#[derive(Debug, PartialEq)]
pub enum Settled {
    /// The lease is another's now, so nothing is written.
    Stale,
    /// This write has been made already.
    Repeated,
    Updated,
    /// The lane has nothing left, and is deleted.
    Finished,
}

impl Settlement {
    /// About how many bytes it takes to hold and to write.
    pub fn bytes(&self) -> usize {
        let Some(work) = &self.work else { return 0 };
        let dead = work.dead.iter().chain(&work.dead_catching_up).chain(&work.dead_again);
        work.events.iter().map(Draft::bytes).chain(dead.map(|letter| letter.error.len())).sum()
    }

    /// If it writes nothing but its lane, and keeps nothing there: the new head. [`Lane::settle`] then deletes a lane whose
    /// tail is before that, whose `dead_letter_epoch` is zero, and for which nothing was set aside meanwhile.
    pub fn only_ends_its_lane(&self) -> Option<Position> {
        let (work, release) = (self.work.as_ref()?, self.release.as_ref()?);
        let has_letters =
            [&work.dead, &work.dead_catching_up, &work.dead_again].iter().any(|letters| !letters.is_empty());
        let writes_more = has_letters || !work.replayed.is_empty() || !work.events.is_empty();
        let keeps_more =
            release.dead_letter_epoch > 0 || release.replays_remain || work.progress.outlasts_its_messages();
        (release.wait == Wait::ForMessages && !writes_more && !keeps_more).then_some(work.head)
    }

    /// The same release with nothing of the turn recorded, so that the lane runs again after `wait`. A checkpoint gives `None`.
    pub fn without_its_work(&self, wait: Duration, stall: Option<StallReason>) -> Option<Self> {
        let release = self.release.as_ref()?;
        let release =
            Release { wait: Wait::For(wait), stall, replays_remain: release.dead_letter_epoch > 0, ..*release };
        Some(Self { id: self.id.clone(), token: self.token, step: self.step, work: None, release: Some(release) })
    }

    pub fn events(&self) -> usize {
        self.work.as_ref().map_or(0, |work| work.events.len())
    }
}

impl Lane {
    pub fn new(id: LaneId, head: Position, tail: Position, pending: u64, due: DbTime) -> Self {
        debug_assert_eq!(pending == 0, head > tail, "a lane has pending messages exactly when its range is not empty");
        Self {
            id,
            head,
            tail,
            pending,
            due: Due::Fresh(due),
            token: None,
            step: 0,
            expired_leases: 0,
            dead_letter_epoch: 0,
            progress: LaneProgress::default(),
            stall: None,
            group: Group::default(),
        }
    }

    /// One with nothing pending, to be stored under the route lock.
    pub fn empty(id: LaneId, next_position: Position) -> Self {
        Self::new(id, next_position, next_position.previous(), 0, DbTime::default())
    }

    pub fn lease(&mut self, token: Token, until: DbTime) {
        // A release removes the token, so a token that is still here belongs to a lease that ran out.
        if self.token.replace(token).is_some() {
            self.expired_leases += 1;
        }
        self.due = Due::Fresh(until);
        self.step = 0;
    }

    /// Takes the token from a lease that has run out, so that its holder can write nothing more.
    pub fn revoke_if_expired(&mut self, now: DbTime) -> bool {
        let has_expired = self.token.is_some() && self.due.time() <= Some(now);
        if has_expired {
            self.token = None;
            self.expired_leases += 1;
            self.adopt_set_aside();
            self.forget_running_stall();
        }
        has_expired
    }

    /// For a claim, before it decides what the turn is for. A lease that ran out has left these behind.
    pub fn adopt_set_aside(&mut self) {
        self.progress.adopt_set_aside();
    }

    /// Adds what a backfill owes.
    pub fn set_aside(&mut self, aside: SetAside) {
        aside.add_to(&mut self.progress.set_aside_meanwhile);
        if self.token.is_none() {
            self.adopt_set_aside();
        }
    }

    pub fn has_set_aside(&self, aside: &SetAside) -> bool {
        // A turn that is running may finish what its lane had when it was claimed.
        let lasting = if self.token.is_some() { &self.progress.set_aside_meanwhile } else { &self.progress.set_aside };
        lasting.iter().any(|ours| ours.includes(aside))
    }

    /// Whether it is not recorded that the handler has finished this message, which was routed to it.
    pub fn is_pending(&self, position: Position, binding: &Binding) -> bool {
        let is_done = position == self.head && self.progress.head.done.contains(&binding.handler);
        let is_first_owed =
            |aside: &SetAside| aside.again.is_none() && binding.is_covered_by(aside) && aside.spans(position);
        ((self.head..=self.tail).contains(&position) && !is_done) || self.progress.set_aside.iter().any(is_first_owed)
    }

    /// Extends the lease. `running` says what is taking so long, for operators.
    pub fn renew(&mut self, until: DbTime, running: Option<StallReason>) {
        self.due = Due::Fresh(until);
        self.forget_running_stall();
        if running.is_some() {
            self.stall = running;
        }
    }

    /// Makes it due, unless it is leased.
    pub fn wake(&mut self, now: DbTime) {
        if self.token.is_none() {
            self.due = Due::Fresh(self.due.time().map_or(now, |due| due.min(now)));
        }
    }

    /// Tells its next turn that an operator has replayed or discarded one of its dead letters.
    pub fn note_changed_dead_letters(&mut self, now: DbTime) {
        self.dead_letter_epoch += 1;
        self.wake(now);
    }

    /// Applies a settlement to the lane as it is under its lock. Since the claim, the router may have extended it, and
    /// an operator may have changed its dead letters.
    pub fn settle(&mut self, settlement: &Settlement, now: DbTime) -> Settled {
        if self.token != Some(settlement.token) {
            return Settled::Stale;
        }
        if self.step >= settlement.step {
            return Settled::Repeated;
        }
        self.step = settlement.step;
        if let Some(work) = &settlement.work {
            debug_assert!(work.head >= self.head, "a lane's head never moves back");
            self.head = work.head;
            let mut set_aside_meanwhile = std::mem::take(&mut self.progress.set_aside_meanwhile);
            // A redelivery leaves out what the turn has given up on since.
            for aside in set_aside_meanwhile.iter_mut().filter(|aside| aside.again.is_some()) {
                let letters = work.dead.iter().chain(&work.dead_catching_up);
                let its_own = letters.filter(|letter| !letter.progress.done.contains(&aside.handler));
                aside.except.extend(its_own.map(|letter| letter.position));
            }
            self.progress = LaneProgress { set_aside_meanwhile, ..work.progress.clone() };
            self.pending = if self.head > self.tail { 0 } else { self.pending.saturating_sub(work.finished).max(1) };
        }
        let Some(release) = &settlement.release else { return Settled::Updated };
        self.release(release, settlement.work.is_some(), now);
        if self.pending > 0 || self.dead_letter_epoch > 0 || self.progress.outlasts_its_messages() {
            Settled::Updated
        } else {
            Settled::Finished
        }
    }

    fn release(&mut self, release: &Release, has_run: bool, now: DbTime) {
        self.token = None;
        self.adopt_set_aside();
        self.forget_running_stall();
        if has_run {
            self.expired_leases = 0;
        }
        // A lane that is given back without having run keeps the reason that it had.
        if has_run || release.stall.is_some() {
            self.stall.clone_from(&release.stall);
        }
        if self.dead_letter_epoch != release.dead_letter_epoch {
            self.due = Due::Fresh(now);
            return;
        }
        self.dead_letter_epoch = release.replays_remain.into();
        self.due = match release.wait {
            Wait::For(delay) if self.stall.is_some() => Due::Retry(now + delay),
            Wait::For(delay) => Due::Fresh(now + delay),
            Wait::ForMessages if self.pending > 0 => Due::Fresh(now),
            Wait::ForMessages | Wait::ForOperator => Due::Parked(release.wake_epoch),
        };
    }

    fn forget_running_stall(&mut self) {
        self.stall.take_if(|stall| matches!(stall.state, LaneState::Slow | LaneState::Queued));
    }
}

#[cfg(test)]
mod tests;
