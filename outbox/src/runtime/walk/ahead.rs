//! Looking along a walk's queue without moving: what a message is owed to, and what can go in one call with the first.

use std::sync::Arc;

use super::{Delivery, Purpose, Walk, catch_up::Run};
use crate::{
    runtime::assignment::{Owed, Runner, Task},
    store::{Body, Position, Progress, Stored, fitting},
};

pub(super) enum Found<H> {
    /// The message only shares the lane's key.
    NotOwed,
    /// Why the walk cannot pass it.
    Obstacle(String),
    Delivery(Delivery<H>),
}

impl<H> Walk<H> {
    /// What the walk would find at this message of its queue.
    pub(super) fn look_at(&self, index: usize, stored: &Stored) -> Found<H> {
        let position = stored.position();
        let is_catching_up = matches!(self.purpose, Purpose::CatchUp { .. });
        let owed = match self.assignment.owed(&stored.message, position) {
            Owed::Tasks(tasks) => tasks,
            Owed::Nothing => return Found::NotOwed,
            // The head has passed it, so it was not owed in any version.
            Owed::UnknownVersion
                if is_catching_up && (position >= self.lane.head || !self.is_new_history(position)) =>
            {
                Vec::new()
            }
            Owed::UnknownVersion => {
                let name = stored.message.name();
                return Found::Obstacle(format!(
                    "it takes other versions of {name}: add a handler or an upcast, or `ignore` it"
                ));
            }
        };
        if matches!(self.purpose, Purpose::Pending { barrier: Some(barrier) } if position >= barrier) {
            return Found::Obstacle("a moved handler has earlier messages of this key to finish".into());
        }
        let progress = self.progress_at(index, position);
        let mut delivery =
            Delivery { stored: stored.clone(), tasks: owed, passed_over: Vec::new(), repeats: Default::default() };
        delivery.tasks.retain_mut(|task| {
            let Some(run) = self.must_run(task, stored) else {
                delivery.passed_over.push(task.clone());
                return false;
            };
            if run == Run::Repeat || progress.is_some_and(|progress| progress.repeats.contains(task.name())) {
                delivery.repeats.insert(task.name().into());
                *task = task.as_repeat();
            }
            !progress.is_some_and(|progress| progress.has_ended(task.name()))
        });
        Found::Delivery(delivery)
    }

    fn must_run(&self, task: &Task<H>, stored: &Stored) -> Option<Run> {
        match (&self.purpose, task.runner(stored.position())) {
            (_, Runner::Forgiven) | (Purpose::AwaitBackfill, _) | (Purpose::Pending { .. }, Runner::Absent) => None,
            (Purpose::Pending { .. }, _) => (!self.is_behind(task)).then_some(Run::First),
            (Purpose::CatchUp { .. }, _) if self.is_left_pending(task, stored.position()) => None,
            (Purpose::CatchUp { .. }, _) => self.catches_up(task, stored),
            (Purpose::Replay(_), _) => Some(Run::First),
        }
    }

    /// The progress of a message of the queue, if it has any.
    fn progress_at(&self, index: usize, position: Position) -> Option<&Progress> {
        let lane_progress = &self.work.progress;
        match &self.purpose {
            Purpose::Pending { .. } => (index == 0).then_some(&lane_progress.head),
            Purpose::Replay(letters) => letters.get(index).map(|letter| &letter.progress),
            Purpose::AwaitBackfill => None,
            Purpose::CatchUp { .. } => {
                let started = lane_progress.catching_up.as_ref();
                started.filter(|started| started.position == position).map(|started| &started.progress)
            }
        }
    }

    /// The deliveries that [`next`](Self::next) will give after `front`, for as long as each succeeds and has one handler
    /// left to run. A key's message is finished before its next is started, so only these can share a call with `front`.
    pub fn followers(&self, front: &Delivery<H>) -> impl Iterator<Item = (Stored, Arc<Task<H>>)> {
        // Concluding such a message changes what the later ones are owed to.
        let is_simple = |index, delivery: &Delivery<H>| {
            let position = delivery.stored.position();
            let has_history = |progress: &Progress| !progress.failed.is_empty() || !progress.started_by.is_empty();
            !self.progress_at(index, position).is_some_and(has_history)
                && !delivery.passed_over.iter().any(|task| self.is_newly_absent(task, position))
        };
        let count = if front.tasks.len() == 1 && is_simple(0, front) { usize::MAX } else { 0 };
        let found = self.queue.iter().enumerate().skip(1).take(count).map_while(move |(index, stored)| {
            match self.look_at(index, stored) {
                Found::NotOwed => Some(None),
                Found::Delivery(mut delivery) if delivery.tasks.len() <= 1 && is_simple(index, &delivery) => {
                    Some(delivery.tasks.pop().map(|task| (delivery.stored, task)))
                }
                Found::Delivery(_) | Found::Obstacle(_) => None,
            }
        });
        found.flatten().take_while(|(stored, _)| stored.body == Body::Loaded)
    }

    /// The last position of the queued messages whose bodies fit in `most_bytes`, and how many bytes they have.
    pub fn bodies_to_load(&self, most_bytes: usize) -> (Position, usize) {
        // Replayed messages need not be neighbours, and the ones between them would be read too.
        let most_messages = if matches!(self.purpose, Purpose::Replay(_)) { 1 } else { usize::MAX };
        let count = fitting(self.queue.iter().take(most_messages).map(|stored| stored.size), most_bytes);
        let chosen = || self.queue.iter().take(count);
        (chosen().map(Stored::position).max().unwrap_or_default(), chosen().map(|stored| stored.size).sum())
    }

    /// Puts messages that were read again, with their bodies, in the places of those that had none.
    pub fn fill_in(&mut self, loaded: Vec<Stored>) {
        for (queued, loaded) in self.queue.iter_mut().zip(loaded) {
            if (queued.location, queued.message.id) == (loaded.location, loaded.message.id) {
                *queued = loaded;
            }
        }
    }
}
