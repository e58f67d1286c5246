//! Turning a walk's work into settlements.

use std::time::Duration;

use super::{End, Purpose, Walk};
use crate::store::{Lane, Release, Settlement, Token, Wait, Work};

impl<H> Walk<H> {
    /// How many events handlers have returned since the last write.
    pub fn unwritten_events(&self) -> usize {
        self.work.events.len()
    }

    /// The work so far, to be recorded while the lease is kept.
    pub fn checkpoint(&mut self) -> Settlement {
        self.settlement(None)
    }

    /// Takes back a checkpoint that could not be recorded. The final settlement submits its work again, under the same
    /// step, so that the work is not applied twice if the checkpoint did go through.
    pub fn put_back(&mut self, checkpoint: Settlement) {
        self.step = checkpoint.step - 1;
        self.work = checkpoint.work.unwrap_or_default();
        self.work.dead_again.retain(|letter| !letter.replaying);
    }

    pub fn finish(mut self, end: End) -> Settlement {
        let replays_remain = match self.purpose {
            Purpose::Replay(_) => !(self.queue.is_empty() && self.is_complete),
            // These may have gone ahead of replays.
            Purpose::AwaitBackfill | Purpose::CatchUp { .. } => self.lane.dead_letter_epoch > 0,
            Purpose::Pending { .. } => false,
        };
        self.settlement(Some(Release {
            wait: end.wait,
            stall: end.stall.map(|stall| *stall),
            dead_letter_epoch: self.lane.dead_letter_epoch,
            replays_remain,
            wake_epoch: self.assignment.wake_epoch,
        }))
    }

    fn settlement(&mut self, release: Option<Release>) -> Settlement {
        self.step += 1;
        let rest = Work { head: self.work.head, progress: self.work.progress.clone(), ..Work::default() };
        let mut work = std::mem::replace(&mut self.work, rest);
        if let Purpose::Replay(letters) = &self.purpose {
            // A replay keeps its progress in its dead letter.
            work.dead_again.extend(letters.front().cloned());
        }
        Settlement { id: self.lane.id.clone(), token: self.token, step: self.step, work: Some(work), release }
    }
}

/// The settlement that releases a lane without running it.
pub fn give_back(lane: &Lane, token: Token) -> Settlement {
    let release = Release {
        wait: Wait::For(Duration::ZERO),
        stall: None,
        dead_letter_epoch: lane.dead_letter_epoch,
        replays_remain: lane.dead_letter_epoch > 0,
        wake_epoch: Default::default(),
    };
    Settlement { id: lane.id.clone(), token, step: 1, work: None, release: Some(release) }
}
