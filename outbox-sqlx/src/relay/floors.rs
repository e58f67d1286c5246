//! A fast path: where scans may start.
//!
//! A queue's index fills with dead entries at its front, and they stay for as long as any snapshot is old enough to see
//! them. Starting past them keeps a scan's cost flat. Floors live in memory, and are dropped after any error and every few
//! seconds.
//!
//! A wrong floor for lanes could only delay a lane. A wrong floor for `outbox` would let a key's later message overtake
//! an earlier one, so that floor has these guards:
//!
//! - It is raised only while a scan from the start is measured to be slow.
//! - It passes a number only when every transaction that could have drawn that number has ended.
//! - It is dropped when the sequence is below a number that was routed, or cannot be read.
//! - Scans start a margin below it. A row in the margin shows that the sequence went back and has climbed again.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use outbox::store::{ByPriority, DbTime, FastPath, FastPaths, Priority, Seq};
use parking_lot::{Mutex, MutexGuard};

const LIFETIME: Duration = Duration::from_secs(10);
/// A due time is read from the clock before its transaction commits.
const SLACK: Duration = Duration::from_secs(1);
/// Measuring, and listing the writers, costs as much as passing this many dead entries.
const WORTH_MEASURING: u64 = 2000;
/// A floor pays when passing the dead entries takes this long.
const SLOW: Duration = Duration::from_millis(5);
const MARGIN: u32 = 1000;

pub struct Floors {
    fast_paths: Arc<FastPaths>,
    known: Mutex<KnownFloors>,
}

#[derive(Default)]
struct KnownFloors {
    since: Option<Instant>,
    /// Every row of `outbox` up to this number is routed or has a `deliver_at`.
    seq: Seq,
    /// The last number that was routed, and what it was at the last measurement.
    routed: Seq,
    measured_at: Seq,
    candidate: Option<Candidate>,
    lanes: HashMap<Arc<str>, ByPriority<LaneFloor>>,
}

/// A floor that holds once these transactions have ended.
struct Candidate {
    seq: Seq,
    writers: HashSet<String>,
}

#[derive(Default, Clone, Copy)]
struct LaneFloor {
    /// No lane is due before this.
    safe: DbTime,
    /// Where a run of full claims has got to. It may have skipped locked lanes.
    cursor: DbTime,
}

impl Floors {
    pub fn new(fast_paths: Arc<FastPaths>) -> Self {
        Self { fast_paths, known: Mutex::default() }
    }

    pub fn forget(&self) {
        *self.known.lock() = KnownFloors::default();
    }

    fn current(&self) -> MutexGuard<'_, KnownFloors> {
        let mut known = self.known.lock();
        if known.since.is_none_or(|since| since.elapsed() > LIFETIME) {
            // These two stay, so that the first scan from the start can raise the floor again.
            let (routed, candidate) = (known.routed, known.candidate.take());
            *known = KnownFloors { since: Some(Instant::now()), routed, candidate, ..KnownFloors::default() };
        }
        known
    }

    /// Scans of `outbox` start after this number.
    pub fn scan_from(&self) -> Seq {
        self.current().seq.back(MARGIN)
    }

    /// Takes the last number that the sequence has given out. Gives `false` if that drops the floor.
    pub fn check_sequence(&self, last_seq: Option<Seq>) -> bool {
        let mut known = self.known.lock();
        let is_in_order = last_seq >= Some(known.routed);
        if !is_in_order {
            *known =
                KnownFloors { lanes: std::mem::take(&mut known.lanes), since: known.since, ..KnownFloors::default() };
        }
        is_in_order
    }

    /// Whether a scan that found this row first can be trusted. If not, the floor is dropped.
    pub fn confirm(&self, first: Option<Seq>) -> bool {
        let is_right = first.is_none_or(|first| first > self.known.lock().seq);
        if !is_right {
            self.forget();
        }
        is_right
    }

    /// The number from which a scan meets no dead entry, if it is time to measure whether a floor pays.
    pub fn measure_against(&self) -> Option<Seq> {
        let mut known = self.current();
        let is_time = known.routed.distance_from(known.measured_at) >= WORTH_MEASURING;
        if !self.fast_paths.allows(FastPath::Floors, is_time) {
            return None;
        }
        known.measured_at = known.routed;
        Some(known.routed)
    }

    /// Whether a floor is wanted, given how much longer a scan from the start took.
    pub fn pays(&self, extra: Duration) -> bool {
        self.fast_paths.allows(FastPath::Floors, extra >= SLOW)
    }

    /// Whether a floor is in use, and so need not be measured again before it is raised.
    pub fn is_raised(&self) -> bool {
        self.current().seq > Seq::default()
    }

    /// Takes the transactions that are writing to `outbox` now, before a scan. Gives the floor that the scan may set.
    ///
    /// A writer locks the table before it draws a number. So once all who held the lock after number n was drawn have
    /// ended, every row up to n is visible or never will be.
    pub fn observe(&self, writers: Vec<Option<String>>) -> Option<Seq> {
        let writers = writers.into_iter().collect::<Option<HashSet<_>>>()?;
        let mut known = self.known.lock();
        let settled = match &known.candidate {
            _ if writers.is_empty() => Some(known.routed),
            Some(earlier) if !earlier.writers.is_disjoint(&writers) => return None,
            candidate => candidate.as_ref().map(|candidate| candidate.seq),
        };
        known.candidate = Some(Candidate { seq: known.routed.max(settled.unwrap_or_default()), writers });
        settled
    }

    /// A scan was routed and committed. It ended at `last`, and saw everything if `is_complete`.
    pub fn routed(&self, last: Option<Seq>, is_complete: bool, settled: Option<Seq>) {
        let mut known = self.known.lock();
        known.routed = last.unwrap_or(known.routed);
        if let Some(settled) = settled {
            known.seq = if is_complete { settled } else { settled.min(last.unwrap_or_default()) };
            self.fast_paths.count(FastPath::Floors);
        }
    }

    pub fn poll_from(&self, subscriber: &str, priority: Priority) -> DbTime {
        self.current().lanes.get(subscriber).map(|floors| floors[priority].safe).unwrap_or_default()
    }

    pub fn polled(&self, subscriber: &Arc<str>, priority: Priority, first_due: Option<DbTime>, now: DbTime) {
        let safe = first_due.unwrap_or(now).min(now.before(SLACK));
        self.change_lane_floor(subscriber, priority, |floor| *floor = LaneFloor { safe, cursor: safe });
    }

    pub fn claim_from(&self, subscriber: &str, priority: Priority) -> DbTime {
        self.known.lock().lanes.get(subscriber).map(|floors| floors[priority].cursor).unwrap_or_default()
    }

    /// `last_due` is given for a claim that got all the lanes it asked for.
    pub fn claimed(&self, subscriber: &Arc<str>, priority: Priority, last_due: Option<DbTime>) {
        self.change_lane_floor(subscriber, priority, |floor| floor.cursor = last_due.unwrap_or(floor.safe));
    }

    fn change_lane_floor(&self, subscriber: &Arc<str>, priority: Priority, change: impl FnOnce(&mut LaneFloor)) {
        if self.fast_paths.allows(FastPath::Floors, true) {
            change(&mut self.known.lock().lanes.entry(subscriber.clone()).or_default()[priority]);
        }
    }
}

#[cfg(test)]
mod tests {
    use outbox::store::StoredNumber;

    use super::*;

    /// Gives the floor after a complete scan that ended at `last`, while these transactions were writing.
    fn scan(floors: &Floors, writers: &[Option<&str>], last: i64) -> i64 {
        floors.scan_from();
        let settled = floors.observe(writers.iter().map(|writer| writer.map(String::from)).collect());
        floors.routed(Some(Seq::decode(last)), true, settled);
        floors.known.lock().seq.encode()
    }

    fn raised() -> Floors {
        let floors = Floors::new(Arc::default());
        assert_eq!([scan(&floors, &[], 5000), scan(&floors, &[], 6000), floors.scan_from().encode()], [0, 5000, 4000]);
        floors
    }

    #[test]
    fn the_floor_waits_for_every_writer_that_could_be_below_it() {
        let floors = &Floors::new(Arc::default());
        assert_eq!(scan(floors, &[Some("slow")], 5000), 0);
        assert_eq!(scan(floors, &[Some("slow"), Some("a")], 6000), 0);
        assert_eq!(scan(floors, &[Some("b")], 7000), 0);
        assert_eq!(scan(floors, &[Some("c")], 8000), 6000);
        assert_eq!(scan(floors, &[None], 9000), 6000, "a prepared transaction cannot be followed");
        assert_eq!(scan(floors, &[], 9500), 9000);
    }

    #[test]
    fn any_sign_that_the_sequence_went_back_drops_the_floor() {
        for (last_seq, stays) in [(Some(6000), true), (Some(5999), false), (None, false)] {
            let floors = raised();
            floors.check_sequence(last_seq.map(Seq::decode));
            assert_eq!(floors.is_raised(), stays, "{last_seq:?}");
        }
        for (first, stays) in [(5001, true), (5000, false)] {
            let floors = raised();
            assert_eq!((floors.confirm(Some(Seq::decode(first))), floors.is_raised()), (stays, stays));
        }
    }
}
