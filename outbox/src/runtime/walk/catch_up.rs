//! What a walk sets aside for absent handlers, and how it catches up on that and on what backfills have set aside.

use super::{Purpose, Walk};
use crate::{
    runtime::assignment::{Owed, Runner, Task},
    store::{Body, Position, SetAside, Stored},
};

/// Why a handler is to run a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Run {
    Repeat,
    First,
}

impl<H> Walk<H> {
    fn is_runnable(&self, aside: &SetAside) -> bool {
        let subscribers = &self.assignment.roster.topology.subscribers;
        subscribers.get(&*self.lane.id.subscriber).is_some_and(|subscriber| !subscriber.is_absent(aside))
    }

    fn asides_of(&self, task: &Task<H>) -> impl Iterator<Item = &SetAside> {
        self.work.progress.set_aside.iter().filter(|aside| task.binding().is_covered_by(aside))
    }

    /// Whether the handler was absent, and has not caught up.
    pub(super) fn is_behind(&self, task: &Task<H>) -> bool {
        self.asides_of(task).any(SetAside::is_for_absence)
    }

    /// Whether the message is set aside for the handler. One whose headers have not been read is asked about again.
    pub(super) fn catches_up(&self, task: &Task<H>, stored: &Stored) -> Option<Run> {
        let run = |aside: &SetAside| match &aside.again {
            None => (stored.position() < self.lane.head).then_some(Run::First),
            Some(again) if stored.body == Body::Deferred => again.may_match(&stored.message).then_some(Run::Repeat),
            Some(again) => again.matches(&stored.message).then_some(Run::Repeat),
        };
        let spanning =
            || self.asides_of(task).filter(|aside| aside.spans(stored.position()) && self.is_runnable(aside));
        let was_applied = |aside: &SetAside| aside.applied_until > Some(stored.position()) && run(aside).is_some();
        if spanning().any(was_applied) { Some(Run::Repeat) } else { spanning().filter_map(run).max() }
    }

    /// Whether the message is for the turns that come after the catch-up, as far as this handler goes.
    pub(super) fn is_left_pending(&self, task: &Task<H>, position: Position) -> bool {
        position >= self.lane.head
            && self.asides_of(task).all(|aside| aside.applied_until.is_none_or(|end| position >= end))
    }

    /// Whether a backfill has asked for the message at this position, long after it was routed.
    pub fn is_history(&self, position: Position) -> bool {
        self.backfilled(position).next().is_some()
    }

    /// Whether a start from history has.
    pub(super) fn is_new_history(&self, position: Position) -> bool {
        self.backfilled(position).any(|aside| aside.again.is_none())
    }

    fn backfilled(&self, position: Position) -> impl Iterator<Item = &SetAside> {
        self.work.progress.set_aside.iter().filter(move |aside| !aside.is_for_absence() && aside.spans(position))
    }

    /// A handler that has finished the message at the head, while a sibling has not, has just got its older ones again. So it
    /// gets that one again too, when the lane comes to it.
    pub(super) fn owe_head_again(&mut self, stored: &Stored) {
        if !matches!(self.purpose, Purpose::CatchUp { .. })
            || stored.position() != self.lane.head
            || self.work.progress.head.done.is_empty()
        {
            return;
        }
        let Owed::Tasks(mut tasks) = self.assignment.owed(&stored.message, stored.position()) else { return };
        tasks.retain(|task| {
            self.is_left_pending(task, stored.position()) && self.catches_up(task, stored) == Some(Run::Repeat)
        });
        let head = &mut self.work.progress.head;
        head.repeats.extend(head.done.extract_if(.., |done| tasks.iter().any(|task| task.name() == done)));
    }

    pub(super) fn set_aside(&mut self, task: &Task<H>, position: Position) {
        if self.is_newly_absent(task, position) {
            self.work.progress.set_aside.push(task.binding().set_aside_from(position));
        }
    }

    pub(super) fn is_newly_absent(&self, task: &Task<H>, position: Position) -> bool {
        !self.is_behind(task) && matches!(task.runner(position), Runner::Absent)
    }

    /// Takes the message at the front out of what is set aside for a handler that has ended it. This cannot wait until
    /// the message is passed, since the handler may be absent again by then.
    pub(super) fn note_caught_up(&mut self, task: &Task<H>) {
        let (Purpose::CatchUp { .. }, Some(front)) = (&self.purpose, self.queue.front()) else { return };
        for aside in self.work.progress.set_aside.iter_mut().filter(|aside| task.binding().is_covered_by(aside)) {
            aside.from = aside.from.max(front.position().next());
        }
    }

    /// Notes that the handlers that are there to run are owed nothing before `position`.
    pub(super) fn catch_up_to(&mut self, position: Position) {
        let (mut set_aside, head) = (std::mem::take(&mut self.work.progress.set_aside), self.lane.head);
        for aside in set_aside.iter_mut().filter(|aside| self.is_runnable(aside)) {
            aside.from = aside.from.max(position);
        }
        set_aside.retain(|aside| aside.from < aside.end(head));
        self.work.progress.set_aside = set_aside;
        self.work.progress.catching_up = None;
    }
}
