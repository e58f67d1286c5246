//! Route: the decision of where each message of a batch goes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{Appetite, Interest, LaneId, Stored, Topology, key_lane};
use crate::Message;

/// A message in `outbox`, or one that has been waiting.
#[derive(Debug)]
pub struct Unrouted {
    /// Its sequence number, or the negative position at which it waits.
    pub origin: i64,
    /// Its key's lane.
    pub lane: Option<i64>,
    pub flags: Flags,
    pub stored: Stored,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags {
    pub optional: bool,
    /// It waits, and later messages of its key must wait behind it.
    pub blocks: bool,
    /// It waits only for an earlier message of its key. Stored flags from 4 up mean this.
    pub behind: bool,
}

impl From<i64> for Flags {
    fn from(bits: i64) -> Self {
        Self { optional: bits & 1 != 0, blocks: bits & 2 != 0, behind: bits & 4 != 0 }
    }
}

impl From<Flags> for i64 {
    fn from(flags: Flags) -> Self {
        Self::from(flags.optional) | Self::from(flags.blocks) << 1 | Self::from(flags.behind) << 2
    }
}

impl Unrouted {
    pub fn new(origin: i64, flags: Flags, stored: Stored) -> Self {
        Self { origin, lane: stored.message.key().map(key_lane), flags, stored }
    }
}

/// Where a message is stored. A waiting one gets a negative position, which no lane's range includes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    pub origin: i64,
    pub position: i64,
    pub lane: i64,
    pub flags: Flags,
}

/// What a batch adds to one lane.
#[derive(Debug)]
pub struct Extension {
    pub id: LaneId,
    pub head: i64,
    pub tail: i64,
    pub count: i64,
    /// The first messages, if the router should lease the lane to itself in case it is new.
    pub lease: Option<Vec<Stored>>,
}

#[derive(Debug, Default)]
pub struct RoutePlan {
    /// Leaves out the messages that go on waiting as they are.
    pub placements: Vec<Placement>,
    /// In the order in which lanes are locked.
    pub extensions: Vec<Extension>,
    pub next_position: i64,
    /// Whether any of the batch blocks its key.
    pub blocks: bool,
    /// The names that found no taker.
    pub untaken: BTreeSet<String>,
}

/// What is the same for all messages of one name and topic.
struct Takers {
    subscribers: Vec<usize>,
    best: Interest,
}

impl RoutePlan {
    /// `blocked` holds the lanes of keys whose last waiting message blocks.
    pub fn new(
        topology: &Topology,
        batch: Vec<Unrouted>,
        mut blocked: HashSet<i64>,
        next_position: i64,
        offers: &[Appetite],
    ) -> Self {
        let mut plan = Self { next_position, ..Self::default() };
        let mut routed = Vec::with_capacity(batch.len());
        let mut lanes = BTreeMap::<(i64, usize), Vec<usize>>::new();
        let mut known = HashMap::new();
        for (index, Unrouted { origin, lane, flags, stored }) in batch.iter().enumerate() {
            let message = &*stored.message;
            let takers = known.entry((&message.name, &message.topic)).or_insert_with(|| takers(topology, message));
            // Capture reads inserts, so it has not seen what was waiting before it was set up.
            let captured = topology.captured && message.topic.is_some() && *origin > 0;
            let optional = flags.optional || captured;
            let own_wait = wait(topology, message, optional, takers.best).filter(|_| !captured);
            let waits = if lane.is_some_and(|lane| blocked.contains(&lane)) { Some(Wait::Blocking) } else { own_wait };
            let blocks = waits == Some(Wait::Blocking) && lane.is_some();
            plan.blocks |= blocks;
            if own_wait.is_some() && !plan.untaken.contains(&message.name) {
                plan.untaken.insert(message.name.clone());
            }
            blocked.extend(lane.filter(|_| blocks));
            let (position, lane) = match waits {
                Some(_) if *origin < 0 => (*origin, lane.unwrap_or(0)),
                Some(_) => (-plan.take_position(), lane.unwrap_or(0)),
                None => {
                    let position = plan.take_position();
                    (position, lane.unwrap_or(-position))
                }
            };
            for &subscriber in takers.subscribers.iter().filter(|_| waits.is_none()) {
                lanes.entry((lane, subscriber)).or_default().push(index);
            }
            routed.push(position);
            let changed = Flags { optional, blocks, behind: waits.is_some() && own_wait.is_none() };
            if *origin > 0 || position != *origin || changed != *flags {
                plan.placements.push(Placement { origin: *origin, position, lane, flags: changed });
            }
        }
        let place = |(Unrouted { mut stored, .. }, position)| {
            Arc::make_mut(&mut stored.message).position = position;
            stored
        };
        let batch: Vec<_> = batch.into_iter().zip(routed).map(place).collect();
        plan.extensions = extensions(topology, lanes, &batch, offers);
        plan
    }

    fn take_position(&mut self) -> i64 {
        self.next_position += 1;
        self.next_position - 1
    }
}

fn takers(topology: &Topology, message: &Message) -> Takers {
    let interests: Vec<_> = topology.subscribers.values().map(|known| known.interest(message, i64::MAX)).collect();
    Takers {
        subscribers: (0..).zip(&interests).filter(|(_, any)| **any != Interest::None).map(|(index, _)| index).collect(),
        best: interests.into_iter().max().unwrap_or(Interest::None),
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Wait {
    Alone,
    Blocking,
}

fn wait(topology: &Topology, message: &Message, optional: bool, interest: Interest) -> Option<Wait> {
    let declared = topology.declared.get(&message.name);
    let is_domain_event = message.topic.is_none() && message.source.is_none();
    match interest {
        Interest::Takes => None,
        _ if topology.ignored.contains(&message.name) => None,
        // Its handler is on its way, and will expect the key's order.
        Interest::OtherVersion => Some(Wait::Blocking),
        Interest::None if optional || declared == Some(&true) => None,
        Interest::None if is_domain_event && declared.is_none() => Some(Wait::Blocking),
        Interest::None => Some(Wait::Alone),
    }
}

fn extensions(
    topology: &Topology,
    lanes: BTreeMap<(i64, usize), Vec<usize>>,
    batch: &[Stored],
    offers: &[Appetite],
) -> Vec<Extension> {
    let offer = |(name, known): (&String, &super::Subscriber)| {
        // Only a claim looks at a handover's barrier.
        let open = !known.paused && topology.handovers.iter().all(|handover| handover.to != *name);
        (Arc::<str>::from(&**name), offers.iter().find(|offer| open && *offer.subscriber == **name).cloned())
    };
    let mut subscribers: Vec<_> = topology.subscribers.iter().map(offer).collect();
    let extension = |((lane, subscriber), members): ((i64, usize), Vec<usize>)| {
        let (subscriber, offer) = subscribers.get_mut(subscriber)?;
        let messages = || members.iter().filter_map(|&index| batch.get(index));
        let lease = offer.as_mut().filter(|offer| offer.lanes > 0).map(|offer| {
            let count = members.len().min(offer.per_lane).min(offer.messages).max(1);
            (offer.lanes, offer.messages) = (offer.lanes - 1, offer.messages.saturating_sub(count));
            if offer.messages == 0 {
                offer.lanes = 0;
            }
            messages().take(count).cloned().collect()
        });
        let (head, tail) = (messages().next()?.position(), messages().next_back()?.position());
        let id = LaneId { lane, subscriber: subscriber.clone() };
        Some(Extension { id, head, tail, count: members.len() as i64, lease })
    };
    lanes.into_iter().filter_map(extension).collect()
}

#[cfg(test)]
mod tests;
