//! A turn's side of calls that carry several messages: a handler's batches, and a publisher's.

use std::sync::atomic::Ordering::Relaxed;

use super::{Place, StartedTurn};
use crate::{
    Failure,
    runtime::{
        assignment::{LocalHandler, Task},
        batch::{Joining, Share, go_together, handler_of},
        job::Left,
        walk::{Delivery, End},
    },
    store::{Body, Stored, fitting},
};

/// What a publisher is offered in one call.
const MOST_PUBLISHED: usize = 1000;
const MOST_PUBLISHED_BYTES: usize = 1 << 20;

impl StartedTurn {
    /// Whether the message at the front can be in a call with others. One that has failed, or that is suspected of
    /// anything, must answer for itself. A rate limit spaces every message.
    fn may_share(&mut self, place: &Place, delivery: &Delivery<LocalHandler>) -> bool {
        let is_suspect = self.is_watched() || self.blame.earlier_failures > 0 || self.walk.progress().attempts > 0;
        !is_suspect
            && self.failed_in_batch.is_none()
            && delivery.stored.body == Body::Loaded
            && place.subscriber.settings.spacing.is_none()
    }

    /// The messages after the front that can be in its call of this task.
    fn followers(&self, place: &Place, delivery: &Delivery<LocalHandler>, task: &Task, most: usize) -> Share {
        let fits = |(stored, other): &(_, std::sync::Arc<Task>)| {
            go_together(place, self.fair_by(), (&delivery.stored, task), (stored, other))
        };
        self.walk.followers(delivery).take(most).take_while(fits).collect()
    }

    /// The most messages in a batch that has its front message. A wait applies to a whole batch, and may be for one message's
    /// sake. So each wait after the first halves it, until the other keys are free of that message.
    pub fn largest_batch(&mut self, front: &Stored, task: &Task) -> usize {
        let most = handler_of(front, task).and_then(LocalHandler::batch).unwrap_or(1);
        most.checked_shr(self.walk.progress().stalls.saturating_sub(1)).unwrap_or(0).max(1)
    }

    /// Whether it has a failure that would be forgotten if it were given back.
    pub fn owes_a_conclusion(&self) -> bool {
        self.failed_in_batch.is_some()
    }

    /// What it has for a batch, if the next handler of this delivery takes one.
    pub(super) fn share_of_batch(&mut self, place: &Place, delivery: &Delivery<LocalHandler>) -> Option<Share> {
        let task = delivery.tasks.first()?;
        handler_of(&delivery.stored, task)?.batch()?;
        let most = self.largest_batch(&delivery.stored, task);
        // A turn must not wait in the queue with room for bodies that running turns are waiting for.
        if self.body_bytes.is_some() || !self.may_share(place, delivery) {
            return None;
        }
        let mut share = vec![(delivery.stored.clone(), task.clone())];
        share.extend(self.followers(place, delivery, task, most - 1));
        Some(share)
    }

    /// The messages to offer a publisher after the front. Until it has accepted more than one, it is offered just two.
    pub(super) fn more_to_publish(&mut self, place: &Place, delivery: &Delivery<LocalHandler>, task: &Task) -> Share {
        if !self.may_share(place, delivery) {
            return Share::new();
        }
        let most = if place.subscriber.publishes_batches.load(Relaxed) { MOST_PUBLISHED - 1 } else { 1 };
        let mut share = self.followers(place, delivery, task, most);
        let sizes = std::iter::once(delivery.stored.size).chain(share.iter().map(|(stored, _)| stored.size));
        share.truncate(fitting(sizes, MOST_PUBLISHED_BYTES) - 1);
        share
    }

    /// The next handler of its next message has finished it, in a call with others.
    pub fn next_succeeded(&mut self, place: &Place) {
        let Ok(delivery) = self.walk.next() else { return debug_assert!(false, "a shared call ran past the walk") };
        self.blame.position = delivery.stored.position();
        delivery.tasks.iter().take(1).for_each(|task| self.walk.handler_succeeded(task, Vec::new()));
        if delivery.tasks.len() == 1 {
            // With no failure it can only go on.
            let _ = self.conclude(place, &delivery, Vec::new());
        }
    }

    /// The next handler of its next message has failed in a batch. An error ends the turn.
    pub fn next_failed(&mut self, place: &Place, failure: &Failure, is_logged: bool) -> Result<(), End> {
        let delivery = self.walk.next()?;
        let Some(task) = delivery.tasks.first() else { return Ok(()) };
        self.blame.position = delivery.stored.position();
        let failure = self.failure_of(place, &delivery.stored, task, failure);
        if is_logged {
            self.log(place, &delivery.stored, &failure);
        }
        if delivery.tasks.len() == 1 {
            return self.conclude(place, &delivery, vec![failure]);
        }
        self.failed_in_batch = Some(failure);
        Ok(())
    }

    /// Where it goes after a batch.
    pub fn leave_batch(mut self: Box<Self>, place: &Place, end: Option<End>) -> Left {
        match end.map_or_else(|| self.next_delivery(place), Err) {
            Err(end) => Left::Finished(self.finish(end).into()),
            Ok(delivery) => match self.share_of_batch(place, &delivery) {
                Some(share) => Left::ToJoin(Joining::new(self, share)),
                None => Left::ToResume(self),
            },
        }
    }
}
