//! How much work a scheduler takes on, by a claim or from the router.

use std::time::Duration;

use tokio::time::Instant;

use super::{Admission, PATIENCE, Scheduler, count_choice, order};
use crate::{
    runtime::{operations::Timeliness, pace::WINDOW},
    store::{Capacity, Priority, SMALL_BODY},
};

/// After a late claim, the next waits this many times the excess. On an overloaded database it would take over lanes whose
/// turns are still being recorded, and slow down the recording of the rest, until no turn at all was recorded in time.
const REST_FACTOR: u32 = 8;
/// A process that was frozen during a claim must not stay idle for several times as long.
const LONGEST_REST: Duration = Duration::from_secs(10);

impl<T> Scheduler<T> {
    fn batch_size(&self) -> usize {
        self.bounds.batch_size.min(self.sizes.most_messages())
    }

    pub fn set_lane_share(&mut self, lanes: usize) {
        self.lane_share = lanes;
    }

    fn room_for_lanes(&self) -> usize {
        self.lane_share.saturating_mul(2).saturating_sub(self.held.lanes + self.unsettled_turns).min(self.lane_share)
    }

    pub fn is_busy(&self) -> bool {
        self.held.lanes + self.unsettled_turns > 0 || self.has_due_lanes() || self.is_claiming
    }

    /// Notes the size of the messages that it has just been given, whether or not their bodies were read.
    pub fn saw_sizes(&mut self, messages: usize, bytes: usize) {
        self.sizes.record(messages, bytes);
    }

    /// What the router may lease for this subscriber. It is nothing while fresh lanes are due, or those would starve.
    pub fn offer(&self, admission: Admission, now: Instant) -> Option<Capacity> {
        if admission != Admission::Open || self.due.fresh || self.stuck_since.is_some() {
            return None;
        }
        // A fast subscriber will have finished this batch by the time that the next is routed.
        let finishing = if self.is_fast(now) { self.batch_size() } else { 0 };
        self.capacity(Priority::Fresh, 1, self.held.messages.saturating_sub(finishing), now)
    }

    /// Whether it is busy, but fast enough to take a whole batch in a moment. If turns cannot be recorded during a route,
    /// then the next route must also wait for that, or it would find their lanes still leased.
    pub fn is_catching_up(&self, admission: Admission, settles_while_routing: bool, now: Instant) -> bool {
        let has_work = match settles_while_routing {
            true => self.held.messages > self.batch_size() || self.room_for_lanes() < self.lane_share,
            false => self.held.messages > 0 || self.unsettled_turns > 0,
        };
        let is_busy = has_work || self.due.fresh || self.is_claiming;
        let is_working = admission == Admission::Open && self.stuck_since.is_none();
        is_working && is_busy && (self.is_fast(now) || self.pace.is_unknown())
    }

    fn is_fast(&self, now: Instant) -> bool {
        let per_window = self.pace.per_window().saturating_mul(self.bounds.concurrency);
        per_window >= self.batch_size() && now < self.last_finish + WINDOW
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
        let wants_batches = self.bounds.largest_batch > 1 && !self.has_taken_too_much;
        let least = if wants_batches { self.bounds.largest_batch } else { 0 };
        let per_lane = self.pace.per_window().max(least).min(batch_size);
        let ahead = per_lane.saturating_mul(self.bounds.concurrency).min(batch_size);
        let room = ahead.saturating_sub(held);
        // With every place taken, reading ahead pays only in bulk, and only while turns are seen to end.
        let turns_end = now < self.last_finish + PATIENCE;
        let reads_ahead = room > 0 && room >= ahead / 2 && self.room_for_lanes() >= self.lane_share / 2 && turns_end;
        // A few batches hold all that there is room for. Filling the other places would only make tiny ones.
        let waits_for_room = wants_batches && room < ahead / 2 && turns_end;
        let lanes = free.max((room / depth).min(self.room_for_lanes())).clamp(1, batch_size);
        let messages = room.max(lanes);
        let largest_body = self.sizes.largest_body_beside(self.held.body_bytes, messages);
        let capacity = Capacity { lanes, messages, per_lane: per_lane.max(1), largest_body, ..Capacity::default() };
        ((free > 0 && !waits_for_room) || reads_ahead).then_some(capacity)
    }

    /// A probe of fresh keys tries many, since a few may fail for reasons of their own. A probe of retries tries one.
    fn probe(&self, priority: Priority) -> Option<Capacity> {
        let lanes = if priority == Priority::Fresh { self.bounds.concurrency } else { 1 };
        let is_idle = self.counted(priority) == 0 && self.queues[priority].is_empty();
        is_idle.then_some(Capacity {
            lanes,
            messages: lanes,
            per_lane: 1,
            largest_body: SMALL_BODY,
            ..Capacity::default()
        })
    }

    /// What is worth claiming now, if anything.
    pub fn wanted_claim(&self, admission: Admission, now: Instant) -> Option<(Priority, Capacity)> {
        if self.stuck_since.is_some() || now < self.rests_until {
            return None;
        }
        let mut due = order(self.claims_since_retry).into_iter().filter(|&priority| self.due[priority]);
        due.find_map(|priority| {
            let capacity = match admission {
                Admission::Open => self.capacity(priority, self.depth, self.held.messages, now),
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
    pub fn end_claim(
        &mut self,
        priority: Priority,
        capacity: &Capacity,
        pending: &[u64],
        timeliness: Timeliness,
        now: Instant,
    ) {
        self.is_claiming = false;
        if let Timeliness::Late { by } = timeliness {
            self.rests_until = now + by.saturating_mul(REST_FACTOR).min(LONGEST_REST);
        }
        self.due[priority] |= pending.len() >= capacity.lanes;
        let wanted: usize = pending.iter().map(|&pending| (pending as usize).clamp(1, capacity.per_lane)).sum();
        self.batch_limit.succeeded(wanted.min(capacity.messages), timeliness);
        self.depth = wanted.checked_div(pending.len()).unwrap_or(self.depth);
    }

    pub fn claim_failed(&mut self, priority: Priority, capacity: &Capacity) {
        self.is_claiming = false;
        self.batch_limit.failed(capacity.messages);
        self.due[priority] = true;
    }
}
