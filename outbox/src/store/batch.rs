//! The messages that are routed together, and the decision of their order.

use uuid::Uuid;

use super::{
    claim::Page,
    numbers::{DbTime, LaneNumber, Position, Seq, StoredNumber},
    stored::Stored,
};

/// A message that is about to be routed.
#[derive(Debug)]
pub struct Unrouted {
    pub origin: Origin,
    /// Its key's lane.
    pub lane: Option<LaneNumber>,
    pub flags: Flags,
    pub stored: Stored,
}

/// Where a message is until it is routed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A row of `outbox` without a `deliver_at`.
    Immediate(Seq),
    /// A row of `outbox` whose `deliver_at` has passed.
    Scheduled(Seq),
    /// It has been waiting for a subscriber to take it.
    Waiting(Position),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags {
    pub optional: bool,
    /// It waits, and later messages of its key must wait behind it.
    pub blocks: bool,
    /// It waits only for an earlier message of its key.
    pub behind: bool,
    /// Its key is the empty text on purpose. Without this flag, an empty key is taken for a missing one.
    pub has_empty_key: bool,
    /// It is the copy of an integration event that handlers got when no publisher took its topic. No handler gets this one.
    pub for_publishers: bool,
}

impl Flags {
    pub const OPTIONAL: i64 = 1;
    pub const BLOCKS: i64 = 2;
    pub const BEHIND: i64 = 4;
    pub const HAS_EMPTY_KEY: i64 = 8;
    pub const FOR_PUBLISHERS: i64 = 16;
}

impl StoredNumber for Flags {
    fn encode(self) -> i64 {
        let bits = [
            (self.optional, Self::OPTIONAL),
            (self.blocks, Self::BLOCKS),
            (self.behind, Self::BEHIND),
            (self.has_empty_key, Self::HAS_EMPTY_KEY),
            (self.for_publishers, Self::FOR_PUBLISHERS),
        ];
        bits.into_iter().map(|(is_set, bit)| if is_set { bit } else { 0 }).sum()
    }

    fn decode(bits: i64) -> Self {
        Self {
            optional: bits & Self::OPTIONAL != 0,
            blocks: bits & Self::BLOCKS != 0,
            behind: bits & Self::BEHIND != 0,
            has_empty_key: bits & Self::HAS_EMPTY_KEY != 0,
            for_publishers: bits & Self::FOR_PUBLISHERS != 0,
        }
    }
}

impl Origin {
    pub fn seq(self) -> Option<Seq> {
        match self {
            Self::Immediate(seq) | Self::Scheduled(seq) => Some(seq),
            Self::Waiting(_) => None,
        }
    }
}

impl Unrouted {
    pub fn new(origin: Origin, flags: Flags, stored: Stored) -> Self {
        Self { origin, lane: stored.message.key().map(LaneNumber::of_key), flags, stored }
    }

    /// Gives the message an id if its producer wrote the nil UUID, as a language's zero value. Receivers would take all
    /// such messages for copies of the first.
    pub(super) fn ensure_id(&mut self) -> Option<Uuid> {
        if !self.stored.message.id.is_nil() || self.origin.seq().is_none() {
            return None;
        }
        let id = Uuid::now_v7();
        std::sync::Arc::make_mut(&mut self.stored.message).id = id;
        Some(id)
    }

    /// The message that was inserted first goes first, unless it was delayed until after the other became ready.
    fn goes_before(&self, other: &Self) -> bool {
        let is_overtaken = |first: &Self, second: &Self| {
            let is_delayed = first.stored.ready_at > DbTime::from(first.stored.message.created_at);
            matches!(first.origin, Origin::Scheduled(_)) && is_delayed && first.stored.ready_at > second.stored.ready_at
        };
        if self.origin.seq() < other.origin.seq() { !is_overtaken(self, other) } else { is_overtaken(other, self) }
    }
}

impl Page<Unrouted> {
    /// Interleaves two lists that are each in order. It stops where an incomplete list ends, because that list's next
    /// message might belong before the rest of the other.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        let mut items = Vec::with_capacity(self.items.len() + other.items.len());
        let mut ours = self.items.into_iter().peekable();
        let mut theirs = other.items.into_iter().peekable();
        loop {
            let next = match (ours.peek(), theirs.peek()) {
                (Some(one), Some(another)) if one.goes_before(another) => ours.next(),
                (Some(_), Some(_)) => theirs.next(),
                (Some(_), None) if other.is_complete => ours.next(),
                (None, Some(_)) if self.is_complete => theirs.next(),
                _ => return Self { items, is_complete: self.is_complete && other.is_complete },
            };
            items.extend(next);
        }
    }
}

/// How many of the first items fit in `most_bytes`. The first always does, so that a large one cannot stop the rest.
pub fn fitting(sizes: impl IntoIterator<Item = usize>, most_bytes: usize) -> usize {
    let (mut count, mut bytes) = (0, 0_usize);
    for size in sizes {
        bytes = bytes.saturating_add(size);
        if count > 0 && bytes > most_bytes {
            break;
        }
        count += 1;
    }
    count
}

#[cfg(test)]
mod tests;
