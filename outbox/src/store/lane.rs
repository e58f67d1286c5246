//! A lane's row, and the decision of how finished work changes it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Draft;

/// A key's lane: the first 63 bits of its SHA-256. Keys that collide share a lane, and each keeps its order.
/// A message without a key has the lane `-position`.
pub fn key_lane(key: &str) -> i64 {
    let [a, b, c, d, e, f, g, h, ..]: [u8; 32] = Sha256::digest(key).into();
    (u64::from_be_bytes([a, b, c, d, e, f, g, h]) >> 1).cast_signed()
}

/// A duration in the unit of stored times, cut to a century so that sums cannot overflow.
pub fn micros(duration: Duration) -> i64 {
    duration.min(CENTURY).as_micros() as i64
}

pub(crate) const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// Lanes are locked in this type's order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    pub lane: i64,
    pub subscriber: Arc<str>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Lane {
    pub id: LaneId,
    /// Nothing before this position is owed.
    pub head: i64,
    /// The last position that is owed.
    pub tail: i64,
    pub pending: i64,
    /// When it can next be claimed: for a leased lane, when the lease ends.
    pub due_at: i64,
    pub token: Option<i64>,
    /// The last write of this lease, so that repeating one whose answer was lost changes nothing.
    pub step: i64,
    /// Leases in a row that ran out.
    pub deaths: i64,
    /// Not zero while its dead letters need a look. An operator's change adds one, which the owner's write then keeps.
    pub letters: i64,
    /// Of the message at `head`.
    pub progress: Progress,
    pub trouble: Option<Trouble>,
}

/// What has happened to one message in one subscriber. Stored as JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub attempts: u32,
    /// Waits that cost no attempt.
    pub stalls: u32,
    /// Recorded starts that were not seen to end.
    pub trials: u32,
    /// Handlers that have finished, by the name under which they were owed.
    pub done: Vec<String>,
    /// Handlers that have given up, with their errors. It is dead-lettered once the others have ended.
    pub failed: BTreeMap<String, String>,
}

/// Why a lane is not moving. Stored as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub state: LaneState,
    pub position: i64,
    pub handler: String,
    pub attempts: u32,
    pub error: String,
}

/// Why a lane is not moving.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LaneState {
    /// Its message failed, and will be tried again.
    Retrying = 1,
    /// It has a dead letter, and its subscriber chose `hold_on_dead_letter`.
    Held = 2,
    /// It waits for a relay that has the handler, or the version, that its message needs.
    Blocked = 3,
    /// A handler has been running for a third of the lease or longer.
    Slow = 4,
}

impl std::fmt::Display for LaneState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Retrying => "retrying",
            Self::Held => "held",
            Self::Blocked => "blocked",
            Self::Slow => "slow",
        })
    }
}

/// A dead letter's row.
#[derive(Debug, Clone, PartialEq)]
pub struct Letter {
    pub position: i64,
    pub name: String,
    pub handler: String,
    pub error: String,
    pub attempts: u32,
    /// Where a replay starts.
    pub progress: Progress,
    pub replaying: bool,
}

/// What a relay has to record for a lane that it leased.
#[derive(Debug, Clone)]
pub struct Settlement {
    pub id: LaneId,
    pub token: i64,
    pub step: i64,
    pub work: Option<Work>,
    /// `None` keeps the lease.
    pub release: Option<Release>,
}

#[derive(Debug, Clone, Default)]
pub struct Work {
    pub head: i64,
    pub progress: Progress,
    /// Owed messages that were finished or dead-lettered.
    pub finished: i64,
    pub events: Vec<Draft>,
    pub letters: Vec<Letter>,
    /// Positions of dead letters whose replay succeeded.
    pub replayed: Vec<i64>,
}

#[derive(Debug, Clone, Default)]
pub struct Release {
    pub delay: Duration,
    pub trouble: Option<Trouble>,
    /// [`Lane::letters`] as it was claimed.
    pub letters_seen: i64,
    pub letters_remain: bool,
}

#[derive(Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Settled {
    /// The lease is another's now: nothing is written.
    Stale,
    /// This write has been made already.
    Repeated,
    Update(Lane),
    Delete,
}

impl Lane {
    pub fn new(id: LaneId, head: i64, tail: i64, pending: i64, due_at: i64) -> Self {
        let progress = Progress::default();
        Self { id, head, tail, pending, due_at, token: None, step: 0, deaths: 0, letters: 0, progress, trouble: None }
    }

    pub fn lease(&mut self, token: i64, until: i64) {
        // A lease that was given up leaves no token behind.
        self.deaths += i64::from(self.token.replace(token).is_some());
        (self.due_at, self.step) = (until, 0);
    }

    /// Makes it due, unless it is being run.
    pub fn wake(&mut self, now: i64) {
        if self.token.is_none() {
            self.due_at = self.due_at.min(now);
        }
    }

    /// `self` is the row as it is under its lock: route may have extended it, and an operator flagged it.
    pub fn settle(mut self, settlement: &Settlement, now: i64) -> Settled {
        if self.token != Some(settlement.token) {
            return Settled::Stale;
        }
        if self.step >= settlement.step {
            return Settled::Repeated;
        }
        self.step = settlement.step;
        if let Some(work) = &settlement.work {
            (self.head, self.progress) = (work.head, work.progress.clone());
            self.pending = if self.head > self.tail { 0 } else { (self.pending - work.finished).max(1) };
        }
        let Some(release) = &settlement.release else {
            // If the release never comes, the next owner must still see that it may have to hold.
            self.letters = self.letters.max(settlement.work.iter().any(|work| !work.letters.is_empty()).into());
            return Settled::Update(self);
        };
        (self.token, self.due_at) = (None, now + micros(release.delay));
        if settlement.work.is_some() {
            self.deaths = 0;
        }
        if settlement.work.is_some() || release.trouble.is_some() {
            self.trouble.clone_from(&release.trouble);
        }
        if self.letters == release.letters_seen {
            self.letters = release.letters_remain.into();
        } else {
            self.due_at = now;
        }
        if self.head > self.tail && self.letters == 0 { Settled::Delete } else { Settled::Update(self) }
    }
}

#[cfg(test)]
mod tests;
