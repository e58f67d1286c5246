//! One subscriber's decisions in one relay: how much to claim, which turn starts next, and what to give back.
//!
//! It does no I/O and reads no clock. The worker tells it what happens, and does what it answers.
//!
//! # Invariants
//!
//! - A turn is queued, then running, then unsettled, then forgotten. One that is given back skips running.
//! - A running turn may be queued again, to join others in a batch. While they are together they count as one turn.
//! - A turn starts only while fewer than `concurrency` are counted. Up to `max_slow` slow turns are not counted.
//! - No turn starts, and nothing is claimed, while too much finished work waits to be recorded.
//! - Nothing is claimed while the application's runtime does not run the runners, as when its threads are blocked.
//! - Nothing is claimed for a while after a claim that used up much of its lease.
//! - Fresh lanes go first, but retries get one claim and one start in every [`RETRY_SHARE`].

mod claiming;

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::{
    batch_limit::BatchLimit,
    pace::{Pace, WINDOW},
};
use crate::store::{BodySizes, ByPriority, Priority};

/// A leased lane that has not started after this long goes back, for another relay to take.
const PATIENCE: Duration = WINDOW.saturating_mul(4);
/// A turn looks at this many of the last in the queue for a batch to join.
const MOST_BATCHES_TO_TRY: usize = 16;
const RETRY_SHARE: u32 = 4;
const MOST_UNSETTLED_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Bounds {
    pub concurrency: usize,
    pub max_slow: usize,
    pub batch_size: usize,
    /// The most messages that any of its handlers takes in a call.
    pub largest_batch: usize,
    /// How long a patient turn stays in the queue. It outlasts any call ahead of it.
    pub long_patience: Duration,
}

/// Whether the subscriber may start work.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Admission {
    Open,
    /// Its destination is down. A probe of each priority may start at these times.
    Probing(ByPriority<Instant>),
    /// It is paused by an operator, or run by other relays, or this relay is stopping.
    Closed,
}

/// What the scheduler knows of a turn.
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    pub priority: Priority,
    /// How many messages it holds.
    pub size: usize,
    /// How many bytes of bodies it holds.
    pub bytes: usize,
    /// More than one for a batch.
    pub lanes: usize,
    pub is_probe: bool,
    /// It has gone to the back of the queue to be called in a batch, or to finish with a failure in one. If slow turns ahead
    /// of it could send it back each time, it would never get anywhere.
    pub is_patient: bool,
}

/// How a running turn ended.
#[derive(Debug, Clone, Copy)]
pub struct Ending {
    /// How many messages it got through, including those that it only skipped, since a claim reads those too.
    pub messages: usize,
    pub took: Duration,
    pub was_slow: bool,
    /// How many of its lanes are now to be recorded. The caller queues the others again.
    pub unsettled_lanes: usize,
    pub unsettled_bytes: usize,
}

/// What the queued and running turns hold.
#[derive(Default)]
struct Held {
    messages: usize,
    body_bytes: usize,
    lanes: usize,
}

impl Held {
    fn add(&mut self, ticket: Ticket) {
        self.messages += ticket.size;
        self.body_bytes += ticket.bytes;
        self.lanes += ticket.lanes;
    }

    fn remove(&mut self, ticket: Ticket) {
        self.messages -= ticket.size;
        self.body_bytes -= ticket.bytes;
        self.lanes -= ticket.lanes;
    }
}

struct Queued<T> {
    ticket: Ticket,
    since: Instant,
    turn: T,
}

pub struct Scheduler<T> {
    bounds: Bounds,
    /// Whether the database may have due lanes.
    due: ByPriority<bool>,
    is_claiming: bool,
    /// No claim begins before this.
    rests_until: Instant,
    queues: ByPriority<VecDeque<Queued<T>>>,
    running: ByPriority<usize>,
    /// How many of the running turns are slow.
    slow: ByPriority<usize>,
    /// The tasks that run turns. One that is not running a turn is about to ask for one.
    runners: usize,
    /// Set when a turn was given back although a runner should have asked for it. The next that asks clears it.
    stuck_since: Option<Instant>,
    held: Held,
    /// Its share of the lanes that the relay takes at once. With those that wait to be recorded, it holds up to twice as many.
    lane_share: usize,
    sizes: BodySizes,
    unsettled_turns: usize,
    unsettled_bytes: usize,
    /// How many messages a lane has, going by the last claim.
    depth: usize,
    last_finish: Instant,
    /// When a runner last ended a job of any kind. It then needs a moment to ask for the next.
    last_end: Instant,
    /// Set when turns waited too long to start, until a batch has run. Its slow work is then not in batches.
    has_taken_too_much: bool,
    pace: Pace,
    batch_limit: BatchLimit,
    claims_since_retry: u32,
    starts_since_retry: u32,
}

/// The order in which to try the priorities, after this many turns for fresh lanes in a row.
fn order(fresh_in_a_row: u32) -> [Priority; 2] {
    if fresh_in_a_row + 1 >= RETRY_SHARE { [Priority::Retry, Priority::Fresh] } else { Priority::ALL }
}

fn count_choice(fresh_in_a_row: &mut u32, chosen: Priority) {
    *fresh_in_a_row = if chosen == Priority::Fresh { (*fresh_in_a_row + 1).min(RETRY_SHARE) } else { 0 };
}

impl<T> Scheduler<T> {
    pub fn new(bounds: Bounds, now: Instant) -> Self {
        Self {
            bounds,
            due: ByPriority::default(),
            is_claiming: false,
            rests_until: now,
            queues: ByPriority::default(),
            running: ByPriority::default(),
            slow: ByPriority::default(),
            runners: 0,
            stuck_since: None,
            held: Held::default(),
            lane_share: usize::MAX / 2,
            sizes: BodySizes::default(),
            unsettled_turns: 0,
            unsettled_bytes: 0,
            depth: 1,
            last_finish: now,
            last_end: now,
            has_taken_too_much: false,
            pace: Pace::default(),
            batch_limit: BatchLimit::default(),
            claims_since_retry: 0,
            starts_since_retry: 0,
        }
    }

    pub fn lanes_due(&mut self, priority: Priority) {
        self.due[priority] = true;
    }

    /// How many running turns of this priority count against `concurrency`.
    fn counted(&self, priority: Priority) -> usize {
        // Slow fresh turns are excused first.
        let excused_fresh = self.slow.fresh.min(self.bounds.max_slow);
        match priority {
            Priority::Fresh => self.running.fresh - excused_fresh,
            Priority::Retry => self.running.retry - self.slow.retry.min(self.bounds.max_slow - excused_fresh),
        }
    }

    fn free_places(&self) -> usize {
        self.bounds.concurrency.saturating_sub(self.counted(Priority::Fresh) + self.counted(Priority::Retry))
    }

    /// Retries may take only half of the room for slow turns, or keys that hang every time would take all of it.
    fn has_room_for_retry(&self) -> bool {
        self.running.retry < self.bounds.concurrency.max(self.bounds.max_slow / 2)
    }

    fn is_backed_up(&self) -> bool {
        self.unsettled_bytes > MOST_UNSETTLED_BYTES
    }

    pub fn enqueue(&mut self, ticket: Ticket, turn: T, now: Instant) {
        self.held.add(ticket);
        self.queues[ticket.priority].push_back(Queued { ticket, since: now, turn });
    }

    /// Finds a queued batch that `has_room` for a turn, and counts the turn as a part of it. The caller must add it.
    pub fn join(&mut self, ticket: Ticket, has_room: impl Fn(&T) -> bool) -> Option<&mut T> {
        let mut last = self.queues[ticket.priority].iter_mut().rev().take(MOST_BATCHES_TO_TRY);
        let queued = last.find(|queued| queued.ticket.is_probe == ticket.is_probe && has_room(&queued.turn))?;
        queued.ticket.size += ticket.size;
        queued.ticket.bytes += ticket.bytes;
        queued.ticket.lanes += ticket.lanes;
        self.held.add(ticket);
        Some(&mut queued.turn)
    }

    /// Notes leased lanes that the caller gives back without queueing them.
    pub fn refuse(&mut self, turns: usize) {
        self.unsettled_turns += turns;
    }

    fn patience(&self, ticket: Ticket) -> Duration {
        if ticket.is_patient { self.bounds.long_patience } else { PATIENCE }
    }

    /// Takes out the queued turns that will not start soon. The caller must release their lanes.
    pub fn give_back(&mut self, admission: Admission, now: Instant) -> Vec<T> {
        let mut turns = Vec::new();
        for priority in Priority::ALL {
            let mut index = 0;
            while let Some(&Queued { ticket, since, .. }) = self.queues[priority].get(index) {
                let is_late = since + PATIENCE <= now;
                let is_stuck = is_late && self.runners_about_to_ask() > 0 && self.last_end + PATIENCE <= now;
                let is_refused = admission == Admission::Closed || (admission != Admission::Open && !ticket.is_probe);
                if is_stuck {
                    self.stuck_since.get_or_insert(since);
                }
                if is_refused || is_stuck || since + self.patience(ticket) <= now {
                    self.has_taken_too_much |= is_late;
                    self.held.remove(ticket);
                    self.unsettled_turns += ticket.lanes;
                    turns.extend(self.queues[priority].remove(index).map(|queued| queued.turn));
                } else if ticket.is_patient {
                    index += 1;
                } else {
                    break;
                }
            }
        }
        turns
    }

    /// The next time at which time alone changes what to claim or to give back.
    pub fn next_deadline(&self, admission: Admission, now: Instant) -> Option<Instant> {
        let deadlines = Priority::ALL.into_iter().flat_map(|priority| {
            let queue = &self.queues[priority];
            let firsts = [queue.front(), queue.iter().find(|queued| !queued.ticket.is_patient)];
            let patience_ends = firsts.into_iter().flatten().map(|queued| queued.since + self.patience(queued.ticket));
            let probe = if let Admission::Probing(next_probe) = admission { Some(next_probe[priority]) } else { None };
            patience_ends.chain(probe.filter(|&probe| probe > now))
        });
        // From then on, batches that hang no longer keep it from filling its other places.
        let stops_waiting = Some(self.last_finish + PATIENCE).filter(|&time| time > now && self.has_due_lanes());
        let rest_ends = Some(self.rests_until).filter(|&time| time > now);
        deadlines.chain(stops_waiting.filter(|_| self.bounds.largest_batch > 1)).chain(rest_ends).min()
    }

    /// How many new runners the caller must start. Each calls [`start_turn`](Self::start_turn) until it gets `None`.
    pub fn runners_to_start(&mut self) -> usize {
        let retries = if self.has_room_for_retry() { self.queues.retry.len() } else { 0 };
        let startable = if self.is_backed_up() { 0 } else { self.free_places().min(self.queues.fresh.len() + retries) };
        let count = startable.saturating_sub(self.runners_about_to_ask());
        self.runners += count;
        count
    }

    fn runners_about_to_ask(&self) -> usize {
        self.runners - self.running.fresh - self.running.retry
    }

    /// Since when the runners have not been run, if that keeps it from claiming.
    pub fn stuck_since(&self) -> Option<Instant> {
        self.stuck_since
    }

    pub fn start_turn(&mut self) -> Option<(Ticket, T)> {
        self.stuck_since = None;
        let may_start = |priority| {
            let has_room = self.free_places() > 0 && (priority == Priority::Fresh || self.has_room_for_retry());
            has_room && !self.is_backed_up() && !self.queues[priority].is_empty()
        };
        let chosen = order(self.starts_since_retry).into_iter().find(|&priority| may_start(priority));
        let Some(queued) = chosen.and_then(|priority| self.queues[priority].pop_front()) else {
            self.runners -= 1;
            return None;
        };
        count_choice(&mut self.starts_since_retry, queued.ticket.priority);
        self.running[queued.ticket.priority] += 1;
        Some((queued.ticket, queued.turn))
    }

    /// For the test kit, which has no runners.
    #[cfg(feature = "testing")]
    pub fn take_first(&mut self) -> Option<T> {
        self.queues.fresh.pop_front().map(|queued| queued.turn)
    }

    /// Call it at most once for a turn.
    pub fn turn_is_slow(&mut self, ticket: Ticket) {
        self.slow[ticket.priority] += 1;
        debug_assert!(self.slow[ticket.priority] <= self.running[ticket.priority]);
    }

    pub fn end_turn(&mut self, ticket: Ticket, ending: Ending, now: Instant) {
        self.running[ticket.priority] -= 1;
        self.slow[ticket.priority] -= usize::from(ending.was_slow);
        self.held.remove(ticket);
        self.unsettled_turns += ending.unsettled_lanes;
        self.unsettled_bytes += ending.unsettled_bytes;
        self.last_end = now;
        self.has_taken_too_much &= !ticket.is_patient;
        if ending.messages > 0 {
            self.last_finish = now;
            self.pace.record(ending.messages, ending.took);
        }
    }

    /// A turn that ended or was given back has been recorded.
    pub fn settled(&mut self, bytes: usize) {
        self.unsettled_turns -= 1;
        self.unsettled_bytes -= bytes;
    }

    pub fn holds_no_messages(&self) -> bool {
        self.held.messages == 0
    }

    pub fn has_due_lanes(&self) -> bool {
        self.due.fresh || self.due.retry
    }
}

#[cfg(test)]
mod tests;
