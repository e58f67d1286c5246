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
//! - Fresh lanes go first, but retries get one claim and one start in every [`RETRY_SHARE`].

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::{
    batch_limit::BatchLimit,
    pace::{Pace, WINDOW},
};
use crate::store::{BodySizes, ByPriority, Capacity, Priority, SMALL_BODY};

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
    queues: ByPriority<VecDeque<Queued<T>>>,
    running: ByPriority<usize>,
    /// How many of the running turns are slow.
    slow: ByPriority<usize>,
    /// The tasks that run turns. One that is not running a turn is about to ask for one.
    runners: usize,
    /// Set when a turn was given back although a runner should have asked for it. The next that asks clears it.
    stuck_since: Option<Instant>,
    /// The messages of the queued and running turns.
    messages: usize,
    body_bytes: usize,
    sizes: BodySizes,
    unsettled_turns: usize,
    unsettled_bytes: usize,
    /// How many messages a lane has, going by the last claim.
    depth: usize,
    last_finish: Instant,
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
            queues: ByPriority::default(),
            running: ByPriority::default(),
            slow: ByPriority::default(),
            runners: 0,
            stuck_since: None,
            messages: 0,
            body_bytes: 0,
            sizes: BodySizes::default(),
            unsettled_turns: 0,
            unsettled_bytes: 0,
            depth: 1,
            last_finish: now,
            pace: Pace::default(),
            batch_limit: BatchLimit::default(),
            claims_since_retry: 0,
            starts_since_retry: 0,
        }
    }

    fn batch_size(&self) -> usize {
        self.bounds.batch_size.min(self.sizes.most_messages())
    }

    /// Notes the size of the messages that it has just been given, whether or not their bodies were read.
    pub fn saw_sizes(&mut self, messages: usize, bytes: usize) {
        self.sizes.record(messages, bytes);
    }

    pub fn lanes_due(&mut self, priority: Priority) {
        self.due[priority] = true;
    }

    /// What the router may lease for this subscriber. It is nothing while fresh lanes are due, or those would starve.
    pub fn offer(&self, admission: Admission, now: Instant) -> Option<Capacity> {
        if admission != Admission::Open || self.due.fresh || self.stuck_since.is_some() {
            return None;
        }
        // A fast subscriber will have finished this batch by the time that the next is routed.
        let finishing = if self.is_fast(now) { self.batch_size() } else { 0 };
        self.capacity(Priority::Fresh, 1, self.messages.saturating_sub(finishing), now)
    }

    /// Whether it is busy, but fast enough to take a whole batch in a moment. If turns cannot be recorded during a route,
    /// then the next route must also wait for that, or it would find their lanes still leased.
    pub fn is_catching_up(&self, admission: Admission, settles_while_routing: bool, now: Instant) -> bool {
        let has_work = match settles_while_routing {
            true => self.messages > self.batch_size(),
            false => self.messages > 0 || self.unsettled_turns > 0,
        };
        let is_busy = has_work || self.due.fresh || self.is_claiming;
        let is_working = admission == Admission::Open && self.stuck_since.is_none();
        is_working && is_busy && (self.is_fast(now) || self.pace.is_unknown())
    }

    fn is_fast(&self, now: Instant) -> bool {
        let per_window = self.pace.per_window().saturating_mul(self.bounds.concurrency);
        per_window >= self.batch_size() && now < self.last_finish + WINDOW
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

    /// What could be started soon, for lanes of `depth` messages, beside `held` messages.
    fn capacity(&self, priority: Priority, depth: usize, held: usize, now: Instant) -> Option<Capacity> {
        let batch_size = self.batch_limit.of(self.batch_size());
        let is_crowded = priority == Priority::Retry && !self.has_room_for_retry();
        if is_crowded || self.is_backed_up() || self.unsettled_turns > 2 * batch_size {
            return None;
        }
        // Each priority counts only its own turns. Otherwise the one that is running would keep every place that frees
        // up, and the other would never be claimed.
        let free = self.bounds.concurrency.saturating_sub(self.counted(priority) + self.queues[priority].len());
        // A batch may take no longer than one message would, so a full one is always worth having.
        let least = if self.bounds.largest_batch > 1 { self.bounds.largest_batch } else { 0 };
        let per_lane = self.pace.per_window().max(least).min(batch_size);
        let ahead = per_lane.saturating_mul(self.bounds.concurrency).min(batch_size);
        let room = ahead.saturating_sub(held);
        // With every place taken, reading ahead pays only in bulk, and only while turns are seen to end.
        let turns_end = now < self.last_finish + PATIENCE;
        let reads_ahead = room > 0 && room >= ahead / 2 && turns_end;
        // A few batches hold all that there is room for. Filling the other places would only make tiny ones.
        let waits_for_room = self.bounds.largest_batch > 1 && room < ahead / 2 && turns_end;
        let lanes = free.max(room / depth).clamp(1, batch_size);
        let messages = room.max(lanes);
        let largest_body = self.sizes.largest_body_beside(self.body_bytes, messages);
        let capacity = Capacity { lanes, messages, per_lane: per_lane.max(1), largest_body };
        ((free > 0 && !waits_for_room) || reads_ahead).then_some(capacity)
    }

    /// A probe of fresh keys tries many, since a few may fail for reasons of their own. A probe of retries tries one.
    fn probe(&self, priority: Priority) -> Option<Capacity> {
        let lanes = if priority == Priority::Fresh { self.bounds.concurrency } else { 1 };
        let is_idle = self.counted(priority) == 0 && self.queues[priority].is_empty();
        is_idle.then_some(Capacity { lanes, messages: lanes, per_lane: 1, largest_body: SMALL_BODY })
    }

    /// What is worth claiming now, if anything.
    pub fn wanted_claim(&self, admission: Admission, now: Instant) -> Option<(Priority, Capacity)> {
        if self.stuck_since.is_some() {
            return None;
        }
        let mut due = order(self.claims_since_retry).into_iter().filter(|&priority| self.due[priority]);
        due.find_map(|priority| {
            let capacity = match admission {
                Admission::Open => self.capacity(priority, self.depth, self.messages, now),
                Admission::Probing(next_probe) if next_probe[priority] <= now => self.probe(priority),
                Admission::Probing(_) | Admission::Closed => None,
            };
            Some((priority, capacity?))
        })
    }

    /// As [`wanted_claim`](Self::wanted_claim), and the caller must then make that claim.
    pub fn begin_claim(&mut self, admission: Admission, now: Instant) -> Option<(Priority, Capacity)> {
        let (priority, capacity) = self.wanted_claim(admission, now)?;
        self.due[priority] = false;
        self.is_claiming = true;
        count_choice(&mut self.claims_since_retry, priority);
        Some((priority, capacity))
    }

    /// `pending` has the number of pending messages of each lane that was claimed.
    pub fn end_claim(&mut self, priority: Priority, capacity: &Capacity, pending: &[u64], was_timely: bool) {
        self.is_claiming = false;
        if was_timely {
            self.batch_limit.grow()
        } else {
            self.batch_limit.shrink()
        }
        self.due[priority] |= pending.len() >= capacity.lanes;
        let wanted = pending.iter().map(|&pending| (pending as usize).clamp(1, capacity.per_lane));
        self.depth = wanted.sum::<usize>().checked_div(pending.len()).unwrap_or(self.depth);
    }

    pub fn claim_failed(&mut self, priority: Priority) {
        self.is_claiming = false;
        self.batch_limit.shrink();
        self.due[priority] = true;
    }

    pub fn enqueue(&mut self, ticket: Ticket, turn: T, now: Instant) {
        self.messages += ticket.size;
        self.body_bytes += ticket.bytes;
        self.queues[ticket.priority].push_back(Queued { ticket, since: now, turn });
    }

    /// Finds a queued batch that `has_room` for a turn, and counts the turn as a part of it. The caller must add it.
    pub fn join(&mut self, ticket: Ticket, has_room: impl Fn(&T) -> bool) -> Option<&mut T> {
        let mut last = self.queues[ticket.priority].iter_mut().rev().take(MOST_BATCHES_TO_TRY);
        let queued = last.find(|queued| queued.ticket.is_probe == ticket.is_probe && has_room(&queued.turn))?;
        queued.ticket.size += ticket.size;
        queued.ticket.bytes += ticket.bytes;
        queued.ticket.lanes += ticket.lanes;
        self.messages += ticket.size;
        self.body_bytes += ticket.bytes;
        Some(&mut queued.turn)
    }

    /// Notes leased lanes that the caller gives back without queueing them.
    pub fn refuse(&mut self, turns: usize) {
        self.unsettled_turns += turns;
    }

    /// Takes out the queued turns that will not start soon. The caller must release their lanes.
    pub fn give_back(&mut self, admission: Admission, now: Instant) -> Vec<T> {
        let must_go = |queued: &mut Queued<T>| match admission {
            Admission::Closed => true,
            Admission::Probing(_) if !queued.ticket.is_probe => true,
            Admission::Probing(_) | Admission::Open => queued.since + PATIENCE <= now,
        };
        let mut turns = Vec::new();
        for priority in Priority::ALL {
            while let Some(queued) = self.queues[priority].pop_front_if(must_go) {
                if queued.since + PATIENCE <= now && self.runners_about_to_ask() > 0 {
                    self.stuck_since.get_or_insert(queued.since);
                }
                self.messages -= queued.ticket.size;
                self.body_bytes -= queued.ticket.bytes;
                self.unsettled_turns += queued.ticket.lanes;
                turns.push(queued.turn);
            }
        }
        turns
    }

    /// The next time at which time alone changes what to claim or to give back.
    pub fn next_deadline(&self, admission: Admission, now: Instant) -> Option<Instant> {
        let deadlines = Priority::ALL.into_iter().flat_map(|priority| {
            let patience_ends = self.queues[priority].front().map(|queued| queued.since + PATIENCE);
            let probe = if let Admission::Probing(next_probe) = admission { Some(next_probe[priority]) } else { None };
            patience_ends.into_iter().chain(probe.filter(|&probe| probe > now))
        });
        // From then on, batches that hang no longer keep it from filling its other places.
        let stops_waiting = Some(self.last_finish + PATIENCE).filter(|&time| time > now && self.has_due_lanes());
        deadlines.chain(stops_waiting.filter(|_| self.bounds.largest_batch > 1)).min()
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
        self.messages -= ticket.size;
        self.body_bytes -= ticket.bytes;
        self.unsettled_turns += ending.unsettled_lanes;
        self.unsettled_bytes += ending.unsettled_bytes;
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
        self.messages == 0
    }

    pub fn has_due_lanes(&self) -> bool {
        self.due.fresh || self.due.retry
    }
}

#[cfg(test)]
mod tests;
