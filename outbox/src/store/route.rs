//! Route: the decision of where each message of a batch goes, and of which new lanes the router leases to itself.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use uuid::Uuid;

use super::{
    batch::{Flags, Origin, Unrouted},
    claim::{Capacity, Page},
    lane::LaneId,
    numbers::{Group, LaneNumber, Location, Position},
    stored::Stored,
    topology::{Interest, Topology},
};
use crate::message::Message;

/// What the router's own relay could start at once, by subscriber.
pub type Offers = BTreeMap<Arc<str>, Capacity>;

/// Where a message is to be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    pub origin: Origin,
    pub location: Location,
    pub lane: LaneNumber,
    pub flags: Flags,
    /// An id in place of the one that the row has.
    pub new_id: Option<Uuid>,
}

/// A message that goes to its handlers now, and whose copy waits for a publisher.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Unpublished {
    pub routed: Placement,
    pub waits_at: Position,
}

/// What a batch adds to one lane.
#[derive(Debug)]
pub struct Extension {
    pub id: LaneId,
    pub head: Position,
    pub tail: Position,
    pub group: Group,
    /// Indexes into the batch. There is at least one.
    members: Vec<usize>,
    /// The first messages, if the router should lease the lane to itself in case it is new.
    pub lease: Option<Page<Stored>>,
}

impl Extension {
    pub fn count(&self) -> u64 {
        self.members.len() as u64
    }
}

#[derive(Debug, Default)]
pub struct RoutePlan {
    /// Leaves out the messages that go on waiting as they are.
    pub placements: Vec<Placement>,
    /// To be written after the placements.
    pub unpublished: Vec<Unpublished>,
    /// In the order in which lanes are locked.
    pub extensions: Vec<Extension>,
    pub next_position: Position,
    /// Whether any of the batch blocks its key.
    pub blocks: bool,
    /// The names that no subscriber takes.
    pub untaken: BTreeSet<String>,
    batch: Vec<Stored>,
}

/// Who is concerned by the messages of one name and topic.
struct Audience {
    /// Indexes into the topology's subscribers.
    subscribers: Vec<usize>,
    /// The strongest interest of a handler that is there to run. A message that only absent handlers take waits for
    /// one, rather than be dropped when the absence runs out.
    strongest: Interest,
    lacks_publisher: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Waits {
    Alone,
    /// Later messages of its key wait behind it.
    Blocking,
}

impl RoutePlan {
    /// `blocked` holds the lanes of keys whose last waiting message blocks.
    pub fn new(
        topology: &Topology,
        mut batch: Vec<Unrouted>,
        mut blocked: HashSet<LaneNumber>,
        next_position: Position,
    ) -> Self {
        let new_ids: Vec<_> = batch.iter_mut().map(Unrouted::ensure_id).collect();
        let mut plan = Self { next_position, ..Self::default() };
        let mut locations = Vec::with_capacity(batch.len());
        let mut lanes = BTreeMap::<(LaneNumber, usize), Vec<usize>>::new();
        let mut audiences = HashMap::new();
        for (index, (unrouted, new_id)) in batch.iter().zip(new_ids).enumerate() {
            let message = &*unrouted.stored.message;
            let audience = audiences
                .entry((&message.name, &message.topic, message.is_for_publishers))
                .or_insert_with(|| Audience::of(topology, message));
            let placement = Placement { new_id, ..plan.place(topology, unrouted, audience, &mut blocked) };
            if let Location::Routed(_) = placement.location {
                if audience.lacks_publisher && !message.is_for_publishers {
                    plan.keep_for_publishers(topology, message, placement);
                }
                for &subscriber in &audience.subscribers {
                    lanes.entry((placement.lane, subscriber)).or_default().push(index);
                }
            }
            locations.push(placement.location);
            if (placement.location, placement.flags) != (unrouted.stored.location, unrouted.flags) {
                plan.placements.push(placement);
            }
        }
        for (mut unrouted, location) in batch.into_iter().zip(locations) {
            unrouted.stored.place(location);
            plan.batch.push(unrouted.stored);
        }
        let names: Vec<Arc<str>> = topology.subscribers.keys().map(|name| name.as_str().into()).collect();
        let fair_by: Vec<_> = topology.subscribers.values().map(|known| known.fair_by.as_deref()).collect();
        let extension = |((number, subscriber), members): ((LaneNumber, usize), Vec<usize>)| {
            let first = plan.batch.get(*members.first()?)?;
            let group = fair_by.get(subscriber)?.map(|header| Group::of_value(first.message.headers.get(header)));
            Some(Extension {
                id: LaneId { number, subscriber: names.get(subscriber)?.clone() },
                head: first.position(),
                group: group.unwrap_or_default(),
                tail: plan.batch.get(*members.last()?)?.position(),
                members,
                lease: None,
            })
        };
        plan.extensions = lanes.into_iter().filter_map(extension).collect();
        plan
    }

    fn place(
        &mut self,
        topology: &Topology,
        unrouted: &Unrouted,
        audience: &Audience,
        blocked: &mut HashSet<LaneNumber>,
    ) -> Placement {
        let message = &*unrouted.stored.message;
        // Change data capture reads inserts, so it has not seen what was waiting before it was set up.
        let is_captured = topology.captured && message.topic.is_some() && unrouted.origin.seq().is_some();
        let optional = unrouted.flags.optional || is_captured;
        let own_wait = if is_captured { None } else { wait(topology, message, optional, audience.strongest) };
        if own_wait.is_some() && !self.untaken.contains(&message.name) {
            self.untaken.insert(message.name.clone());
        }
        let is_behind = unrouted.lane.is_some_and(|lane| blocked.contains(&lane));
        let blocks = unrouted.lane.is_some() && (is_behind || own_wait == Some(Waits::Blocking));
        if blocks {
            self.blocks = true;
            blocked.extend(unrouted.lane);
        }
        let (location, keyless_lane) = if is_behind || own_wait.is_some() {
            (Location::Waiting(self.waiting_position(unrouted.origin)), LaneNumber::UNASSIGNED)
        } else {
            let position = self.take_position();
            (Location::Routed(position), LaneNumber::Keyless(position))
        };
        Placement {
            origin: unrouted.origin,
            location,
            lane: unrouted.lane.unwrap_or(keyless_lane),
            flags: Flags {
                optional,
                blocks,
                behind: is_behind && own_wait.is_none(),
                has_empty_key: false,
                for_publishers: message.is_for_publishers,
            },
            new_id: None,
        }
    }

    /// Has a copy wait, if the message would have waited had no handler taken it.
    fn keep_for_publishers(&mut self, topology: &Topology, message: &Message, routed: Placement) {
        if wait(topology, message, routed.flags.optional, Interest::None).is_some() {
            self.untaken.insert(message.name.clone());
            let waits_at = self.waiting_position(routed.origin);
            self.unpublished.push(Unpublished { routed, waits_at });
        }
    }

    /// One that has been waiting keeps its place among the others of its key.
    fn waiting_position(&mut self, origin: Origin) -> Position {
        match origin {
            Origin::Waiting(position) => position,
            Origin::Immediate(_) | Origin::Scheduled(_) => self.take_position(),
        }
    }

    fn take_position(&mut self) -> Position {
        let position = self.next_position;
        self.next_position = position.next();
        position
    }

    /// Chooses the lanes that the router asks to lease as it makes them, which saves their claim.
    pub fn assign_leases(&mut self, topology: &Topology, mut offers: Offers) {
        offers.retain(|name, _| {
            // Only a claim looks at a backfill's range, and at a handover's barrier.
            let is_free =
                topology.subscribers.get(&**name).is_some_and(|known| !known.paused && known.backfills.is_empty());
            is_free && topology.handovers.iter().all(|handover| handover.to != **name)
        });
        for extension in &mut self.extensions {
            let Some(offer) = offers.get_mut(&extension.id.subscriber) else { continue };
            if offer.lanes == 0 || offer.messages == 0 || offer.paused.contains(&extension.group) {
                continue;
            }
            let count = extension.members.len().min(offer.per_lane).min(offer.messages);
            offer.lanes -= 1;
            offer.messages -= count;
            let items = extension.members.iter().take(count).filter_map(|&index| self.batch.get(index).cloned());
            extension.lease = Some(Page { items: items.collect(), is_complete: count == extension.members.len() });
        }
    }
}

impl Audience {
    fn of(topology: &Topology, message: &Message) -> Self {
        let lacks_publisher = topology.leaves_unpublished(message);
        let mut audience = Self { subscribers: Vec::new(), strongest: Interest::None, lacks_publisher };
        for (index, known) in topology.subscribers.values().enumerate() {
            if known.interest(message, Position::END) != Interest::None {
                audience.subscribers.push(index);
            }
            let served = known
                .served()
                .filter(|binding| !binding.takes.only_watches())
                .map(|binding| binding.takes.interest(message));
            audience.strongest = served.fold(audience.strongest, Interest::max);
        }
        audience
    }
}

fn wait(topology: &Topology, message: &Message, optional: bool, interest: Interest) -> Option<Waits> {
    let declared = topology.declared.get(&message.name);
    let is_domain_event = message.topic.is_none() && message.source.is_none();
    match interest {
        Interest::Takes => None,
        _ if topology.ignored.contains(&message.name) => None,
        // Its handler is on its way, and will expect the key's order.
        Interest::OtherVersion => Some(Waits::Blocking),
        Interest::None if optional || declared == Some(&true) => None,
        Interest::None if is_domain_event && declared.is_none() => Some(Waits::Blocking),
        Interest::None => Some(Waits::Alone),
    }
}

#[cfg(test)]
mod tests;
