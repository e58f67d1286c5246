//! What a runner takes from the scheduler's queue, and what it leaves.

use std::{sync::Arc, time::Duration};

use super::{
    assignment::Assignment,
    batch::{Batch, Joining},
    lease::Lease,
    scheduler::Ticket,
    settle::Blame,
    turn::{FinishedTurn, Place, StartedTurn},
    walk,
};
use crate::store::Claim;

pub enum Job {
    New(Box<NewTurn>),
    /// A turn that has been in a batch, and now has something else to do.
    Resumed(Box<StartedTurn>),
    Batch(Batch),
}

/// A leased lane that waits to run.
pub struct NewTurn {
    pub claim: Claim,
    /// From the roster that the claim was read under.
    pub assignment: Arc<Assignment>,
    pub lease: Arc<Lease>,
    pub ticket: Ticket,
}

/// What a turn does when it leaves its runner.
pub enum Left {
    Finished(Box<FinishedTurn>),
    ToResume(Box<StartedTurn>),
    ToJoin(Joining),
}

pub struct Ran {
    /// One for each of the job's turns.
    pub turns: Vec<Left>,
    /// How many messages it tried or skipped.
    pub messages: usize,
    /// How long it let other tasks run, which says nothing about the pace of its handlers.
    pub gave_way: Duration,
}

impl Job {
    pub async fn run(self, place: &Place<'_>) -> Ran {
        match self {
            Self::New(turn) if !place.may_start(&turn.lease, turn.ticket.is_probe) => {
                Ran { turns: vec![Left::Finished(turn.give_back().into())], messages: 0, gave_way: Duration::ZERO }
            }
            Self::New(turn) => StartedTurn::new(*turn, place).run(place).await,
            Self::Resumed(turn) => turn.run(place).await,
            Self::Batch(mut batch) => {
                let messages = batch.run(place).await;
                let turns = batch.into_turns().map(|(turn, end)| turn.leave_batch(place, end)).collect();
                Ran { turns, messages, gave_way: Duration::ZERO }
            }
        }
    }

    /// Ends its turns where they are.
    pub fn give_back(self) -> Vec<FinishedTurn> {
        match self {
            Self::New(turn) => vec![turn.give_back()],
            Self::Resumed(turn) => vec![turn.finish(walk::End::YIELD)],
            Self::Batch(batch) => batch.into_turns().map(|(turn, _)| turn.finish(walk::End::YIELD)).collect(),
        }
    }
}

impl NewTurn {
    pub fn give_back(self) -> FinishedTurn {
        let settlement = walk::give_back(&self.claim.lane, self.claim.token);
        FinishedTurn { settlement, blame: Blame::default(), lease: self.lease, failures: Vec::new() }
    }
}
