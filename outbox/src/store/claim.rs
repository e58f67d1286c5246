//! A leased lane, and the decision of what its turn is for.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use super::{
    lane::Lane,
    numbers::{Group, Position, Token},
    priority::Priority,
    progress::{DeadLetterRow, split_handlers},
    roster::Roster,
    stored::Stored,
    topology::Topology,
};

/// How much of a subscriber's work a relay can start soon.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Capacity {
    pub lanes: usize,
    pub messages: usize,
    pub per_lane: usize,
    /// Larger bodies are left to be read when their turn comes.
    pub largest_body: usize,
    /// The groups of a fair subscriber that are not to be given fresh lanes now.
    pub paused: BTreeSet<Group>,
}

/// A leased lane with all that its turn will go by. A store reads all of it in the transaction that takes the lease,
/// so none of it can come from a stale copy of the database.
#[derive(Debug)]
pub struct Claim {
    pub lane: Lane,
    pub token: Token,
    pub priority: Priority,
    pub roster: Arc<Roster>,
    pub agenda: Agenda,
}

/// What one turn is for. Where a lane has several kinds of work, the first of these comes first. But what a backfill has
/// set aside goes before a later dead letter.
#[derive(Debug)]
pub enum Agenda {
    /// A backfill may owe the key older messages, so the turn only parks the lane.
    AwaitBackfill,
    /// The first dead letters that an operator has replayed.
    Replay(Page<Replay>),
    /// This dead letter holds the lane, so the turn only parks it.
    Held(DeadLetterRow),
    /// The key's first messages from those that are set aside for handlers that are there to run.
    CatchUp {
        messages: Page<Stored>,
        /// Once the list has ended, nothing before this position is owed.
        until: Position,
    },
    /// The key's first messages from the lane's head on.
    Pending {
        messages: Page<Stored>,
        /// Messages from this position on must wait for the subscriber that one of their handlers moved from.
        barrier: Option<Position>,
    },
}

#[derive(Debug)]
pub struct Replay {
    pub letter: DeadLetterRow,
    /// `None` if someone has deleted the message's row.
    pub message: Option<Stored>,
}

/// The start of a list.
#[derive(Debug, Clone)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Whether it is the whole list.
    pub is_complete: bool,
}

impl<T> Page<T> {
    /// What a read of up to `limit` rows gave.
    pub fn of(items: Vec<T>, limit: usize) -> Self {
        Self { is_complete: items.len() < limit, items }
    }

    pub fn truncate(&mut self, length: usize) {
        self.is_complete &= self.items.len() <= length;
        self.items.truncate(length);
    }
}

impl Claim {
    /// How many messages it holds, counting at least one.
    pub fn size(&self) -> usize {
        let count = match &self.agenda {
            Agenda::Replay(replays) => replays.items.len(),
            Agenda::AwaitBackfill | Agenda::Held(_) => 0,
            Agenda::CatchUp { messages, .. } | Agenda::Pending { messages, .. } => messages.items.len(),
        };
        count.max(1)
    }

    pub fn messages(&self) -> impl Iterator<Item = &Stored> {
        let (replays, messages): (&[Replay], &[Stored]) = match &self.agenda {
            Agenda::Replay(replays) => (&replays.items, &[]),
            Agenda::AwaitBackfill | Agenda::Held(_) => (&[], &[]),
            Agenda::CatchUp { messages, .. } | Agenda::Pending { messages, .. } => (&[], &messages.items),
        };
        replays.iter().filter_map(|replay| replay.message.as_ref()).chain(messages)
    }
}

impl Topology {
    /// Of the dead letters that a lane lists as holding it, the first that does so now. One whose handlers are all
    /// absent holds nothing until they return.
    pub fn holder<'a>(&self, lane: &Lane, letters: &'a [DeadLetterRow]) -> Option<&'a DeadLetterRow> {
        let subscriber = &*lane.id.subscriber;
        if !self.subscribers.get(subscriber)?.holds {
            return None;
        }
        letters.iter().find(|letter| {
            letter.handler.is_empty() || split_handlers(&letter.handler).any(|name| self.serves(subscriber, name))
        })
    }

    /// The positions to catch up on now, for handlers that are not absent. `first_letter` is that of the first dead letter
    /// that holds the lane or is being replayed.
    pub fn catch_up(&self, lane: &Lane, first_letter: Option<Position>) -> Option<Range<Position>> {
        let subscriber = self.subscribers.get(&*lane.id.subscriber)?;
        let runnable = || lane.progress.set_aside.iter().filter(|aside| !subscriber.is_absent(aside));
        if first_letter.is_some_and(|letter| runnable().all(|aside| aside.is_for_absence() || aside.from >= letter)) {
            return None;
        }
        let from = runnable().map(|aside| aside.from).min()?;
        let until = runnable().map(|aside| aside.end(lane.head)).max()?;
        Some(from..until.min(first_letter.unwrap_or(Position::END)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{
        Location,
        fixtures::{at, keyed, lane_id, letter, stored, time},
    };

    #[test]
    fn a_page_is_complete_only_if_nothing_can_follow_it() {
        assert_eq!([1, 2, 3].map(|limit| Page::of(vec![(); 2], limit).is_complete), [false, false, true]);
        for (limit, length, is_complete) in [(3, 2, true), (3, 1, false), (2, 2, false)] {
            let mut page = Page::of(vec![(); 2], limit);
            page.truncate(length);
            assert_eq!((page.items.len(), page.is_complete), (length, is_complete));
        }
    }

    #[test]
    fn a_claims_size_is_its_messages_and_at_least_one() {
        let lane = Lane::new(lane_id("s"), at(1), at(3), 3, time(0));
        let (token, priority) = (Token::Ordinary(1), Priority::Fresh);
        let size = |agenda| Claim { lane: lane.clone(), token, priority, roster: Arc::default(), agenda }.size();
        let messages = Page::of(vec![stored(keyed("e.v1", "k"), Location::Routed(at(1))); 3], 9);
        assert_eq!([size(Agenda::CatchUp { messages, until: at(4) }), size(Agenda::Held(letter(1, "a")))], [3, 1]);
    }
}
