//! What a turn writes before it ends: checkpoints, and events that cannot wait for its settlement.

use super::{Place, StartedTurn};
use crate::{
    Failure,
    runtime::{assignment::Task, call::Part, settle::Checkpointed, walk::End},
    store::{Draft, MarkKind, Stored},
};

impl StartedTurn {
    /// Takes a plain handler's events out of the turn's record if writing them may wait for another transaction. Other lanes
    /// are recorded together with this one, and would wait too.
    pub(super) async fn enqueue_apart(
        &mut self,
        place: &Place<'_>,
        stored: &Stored,
        task: &Task,
        events: &mut Vec<Draft>,
    ) -> Result<Result<(), Failure>, End> {
        if events.is_empty()
            || !(events.iter().any(Draft::may_wait) || self.walk.progress().marking.contains(task.name()))
        {
            return Ok(Ok(()));
        }
        // A second run must look for the mark, whatever it returns.
        self.walk.progress().marking.insert(task.name().into());
        self.checkpoint(place).await?;
        let mark = Part { lease: &self.lease, position: stored.position(), owed_as: task.name() }
            .mark(MarkKind::EventsEnqueued);
        place.until_stopped(place.tools.caller.enqueue_once(place.subscriber, mark, std::mem::take(events))).await
    }

    /// Comes before a handler whose events go in with its own commit. They must not overtake those of earlier handlers.
    pub(super) async fn record_returned_events(&mut self, place: &Place<'_>) -> Result<(), End> {
        if self.walk.unwritten_events() > 0 { self.checkpoint(place).await } else { Ok(()) }
    }

    /// Records the work so far, and keeps the lease.
    pub(super) async fn checkpoint(&mut self, place: &Place<'_>) -> Result<(), End> {
        match place.tools.submitter.checkpoint(self.walk.checkpoint()).await {
            Checkpointed::Recorded => return Ok(()),
            // The final settlement submits the work again, and handles the error.
            Checkpointed::Refused(checkpoint) => self.walk.put_back(*checkpoint),
            Checkpointed::RelayEnded => {}
        }
        Err(End::YIELD)
    }
}
