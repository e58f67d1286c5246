//! Where scans may start.
//!
//! A queue's index fills with dead entries at its front, and they stay for as long as any snapshot is old enough to
//! see them. Starting past them keeps a scan's cost flat. Floors live in memory, and are dropped after any error and
//! every few seconds, so a wrong one could only delay work, even across a restore or a failover.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const LIFETIME: Duration = Duration::from_secs(10);
/// A due time is read from the clock before its transaction commits.
const SLACK_MICROS: i64 = 1_000_000;
/// Listing the writers costs as much as passing this many dead entries.
const WORTH_RAISING: i64 = 2000;

#[derive(Default)]
pub struct Floors(Mutex<State>);

#[derive(Default)]
struct State {
    since: Option<Instant>,
    /// Every row of `outbox` up to this sequence number is routed or delayed.
    seq: i64,
    /// The last sequence number routed.
    routed: i64,
    /// A floor that holds once these transactions have ended.
    candidate: Option<(i64, HashSet<String>)>,
    lanes: HashMap<Arc<str>, LaneFloor>,
}

#[derive(Default, Clone, Copy)]
struct LaneFloor {
    /// No lane is due before this.
    safe: i64,
    /// Where a run of full claims has got to. It may have skipped locked lanes.
    cursor: i64,
}

impl Floors {
    pub fn forget(&self) {
        *self.0.lock() = State::default();
    }

    fn current(&self) -> parking_lot::MutexGuard<'_, State> {
        let mut state = self.0.lock();
        if state.since.is_none_or(|since| since.elapsed() > LIFETIME) {
            // The candidate stays: it is what lets the first scan from zero raise the floor again.
            *state = State { since: Some(Instant::now()), candidate: state.candidate.take(), ..State::default() };
        }
        state
    }

    pub fn seq(&self) -> i64 {
        self.current().seq
    }

    pub fn wants_writers(&self) -> bool {
        let state = self.0.lock();
        state.routed.max(state.candidate.as_ref().map_or(0, |(seq, _)| *seq)) - state.seq >= WORTH_RAISING
    }

    /// Takes the transactions that are writing to `outbox` now, before a scan. Gives the floor that the scan may set.
    ///
    /// A writer locks the table before it draws a number. So once all who held the lock after number n was drawn have
    /// ended, every row up to n is visible or never will be.
    pub fn observe(&self, writers: Vec<Option<String>>) -> Option<i64> {
        let (writers, mut state) = (writers.into_iter().collect::<Option<HashSet<_>>>()?, self.0.lock());
        let settled = match &state.candidate {
            _ if writers.is_empty() && state.routed > 0 => Some(state.routed),
            Some((_, earlier)) if !earlier.is_disjoint(&writers) => return None,
            candidate => candidate.as_ref().map(|(seq, _)| *seq),
        };
        state.candidate = Some((state.routed.max(settled.unwrap_or(0)), writers));
        settled
    }

    /// A scan was routed and committed. It ended at `last`, and saw everything if `complete`.
    pub fn routed(&self, last: Option<i64>, complete: bool, settled: Option<i64>) {
        let mut state = self.0.lock();
        state.routed = last.unwrap_or(state.routed);
        if let Some(settled) = settled {
            state.seq = if complete { settled } else { settled.min(last.unwrap_or(0)) };
        }
    }

    pub fn look_from(&self, subscriber: &str) -> i64 {
        self.current().lanes.get(subscriber).map_or(0, |floor| floor.safe)
    }

    pub fn looked(&self, subscriber: &Arc<str>, first_due: Option<i64>, now: i64) {
        let safe = first_due.unwrap_or(now).min(now - SLACK_MICROS);
        self.0.lock().lanes.insert(subscriber.clone(), LaneFloor { safe, cursor: safe });
    }

    pub fn claim_from(&self, subscriber: &str) -> i64 {
        self.0.lock().lanes.get(subscriber).map_or(0, |floor| floor.cursor)
    }

    /// `last_due` is given for a claim that got all the lanes it asked for.
    pub fn claimed(&self, subscriber: &Arc<str>, last_due: Option<i64>) {
        let mut state = self.0.lock();
        let floor = state.lanes.entry(subscriber.clone()).or_default();
        floor.cursor = last_due.unwrap_or(floor.safe);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_waits_for_every_writer_that_could_be_below_it() {
        let floors = Floors::default();
        let scan = |writers: &[Option<&str>], last| {
            floors.seq();
            let settled = floors.observe(writers.iter().map(|writer| writer.map(String::from)).collect());
            floors.routed(Some(last), true, settled);
            floors.seq()
        };
        assert_eq!(scan(&[Some("slow")], 5000), 0);
        assert_eq!(scan(&[Some("slow"), Some("a")], 6000), 0);
        assert_eq!(scan(&[Some("b")], 7000), 0);
        assert_eq!(scan(&[Some("c")], 8000), 6000);
        assert_eq!(scan(&[None], 9000), 6000, "a prepared transaction cannot be followed");
        assert_eq!(scan(&[], 9500), 9000);
    }
}
