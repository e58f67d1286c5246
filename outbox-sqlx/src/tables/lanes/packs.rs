//! Packs. Most lanes of a large batch are finished a moment after they are made, and so never need a row.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use outbox::store::{DbTime, Group, Lane, LaneId, LaneNumber, Position, StoredNumber, Token};
use serde::{Deserialize, Serialize};

use super::rows::{self, Lock};
use crate::{
    sql::{Conn, Query, Result, row},
    tables::json::{Json, to_json},
};

/// The number of a subscriber's pack. It is below every lane's, so packs are locked first.
pub const NUMBER: LaneNumber = LaneNumber::Keyless(Position::END);

/// A packed lane's head, tail, count of pending messages and group.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Span(Position, Position, u64, #[serde(default, skip_serializing_if = "Group::is_none")] Group);

row! {
    struct PackRow {
        subscriber: Arc<str> = "t.subscriber",
        token: Option<Token> = "t.token",
        lease_ends: DbTime = "t.due_at",
        lanes: Option<Json<Vec<(i64, Span)>>> = "t.pack",
    }
}

#[derive(Default)]
struct Pack {
    token: Option<Token>,
    lease_ends: DbTime,
    lanes: BTreeMap<LaneNumber, Span>,
    has_changed: bool,
}

impl Pack {
    fn lane(&self, id: LaneId, Span(head, tail, pending, group): Span) -> Lane {
        Lane { token: self.token, group, ..Lane::new(id, head, tail, pending, self.lease_ends) }
    }

    fn row(&self, subscriber: &Arc<str>) -> Lane {
        let cover = |Span(head, tail, pending, group), one: &Span| {
            Span(head.min(one.0), tail.max(one.1), pending + one.2, group.max(one.3))
        };
        let nothing = Span(Position::END, Position::default(), 0, Group::default());
        self.lane(id(subscriber), self.lanes.values().fold(nothing, cover))
    }
}

fn id(subscriber: &Arc<str>) -> LaneId {
    LaneId { number: NUMBER, subscriber: subscriber.clone() }
}

/// The packs of some subscribers.
#[derive(Default)]
pub struct Packs(BTreeMap<Arc<str>, Pack>);

impl Packs {
    pub async fn read(conn: &mut Conn, subscribers: BTreeSet<&Arc<str>>, lock: Lock) -> Result<Self> {
        let ids: Vec<_> = subscribers.into_iter().map(id).collect();
        let pack = |row: PackRow| {
            let lanes = row.lanes.unwrap_or_default().0.into_iter();
            let lanes = lanes.map(|(number, span)| (LaneNumber::decode(number), span)).collect();
            (row.subscriber, Pack { token: row.token, lease_ends: row.lease_ends, lanes, has_changed: false })
        };
        Ok(Self(conn.fetch(rows::lookup(&Vec::from_iter(&ids), lock)).await?.into_iter().map(pack).collect()))
    }

    pub fn get(&self, id: &LaneId) -> Option<Lane> {
        let pack = self.0.get(&id.subscriber)?;
        Some(pack.lane(id.clone(), *pack.lanes.get(&id.number)?))
    }

    pub fn contains(&self, id: &LaneId) -> bool {
        self.0.get(&id.subscriber).is_some_and(|pack| pack.lanes.contains_key(&id.number))
    }

    /// How many lanes a subscriber's pack holds.
    pub fn size(&self, subscriber: &str) -> usize {
        self.0.get(subscriber).map_or(0, |pack| pack.lanes.len())
    }

    /// A subscriber whose pack's lease has run out.
    pub fn first_expired(&self, now: DbTime) -> Option<Arc<str>> {
        self.0.iter().find(|(_, pack)| pack.lease_ends <= now).map(|(subscriber, _)| subscriber.clone())
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(|pack| pack.lanes.is_empty())
    }

    pub fn remove(&mut self, id: &LaneId) {
        if let Some(pack) = self.0.get_mut(&id.subscriber) {
            pack.has_changed |= pack.lanes.remove(&id.number).is_some();
        }
    }

    /// Takes the selected lanes out, and gives the write of their rows.
    pub fn unpack(&mut self, select: impl Fn(&LaneId) -> bool) -> Query {
        let mut taken = Vec::new();
        for (subscriber, pack) in &self.0 {
            let spans =
                pack.lanes.iter().map(|(&number, &span)| (LaneId { number, subscriber: subscriber.clone() }, span));
            taken.extend(spans.filter(|(id, _)| select(id)).map(|(id, span)| pack.lane(id, span)));
        }
        taken.iter().for_each(|lane| self.remove(&lane.id));
        rows::write(taken.iter())
    }

    /// For a lane that has no row, under the route lock.
    pub fn add(&mut self, lane: &Lane, lease_ends: DbTime) {
        let pack = self.0.entry(lane.id.subscriber.clone()).or_default();
        debug_assert!(pack.lanes.is_empty() || pack.token == lane.token, "a pack has one lease");
        pack.token = lane.token;
        pack.lease_ends = lease_ends;
        pack.has_changed = true;
        pack.lanes.insert(lane.id.number, Span(lane.head, lane.tail, lane.pending, lane.group));
    }

    /// Writes the packs that changed, which must be locked or new.
    pub fn write(&self) -> [Query; 2] {
        let changed = self.0.iter().filter(|(_, pack)| pack.has_changed);
        let (emptied, kept): (Vec<_>, Vec<_>) = changed.partition(|(_, pack)| pack.lanes.is_empty());
        let emptied: Vec<_> = emptied.into_iter().map(|(subscriber, _)| id(subscriber)).collect();
        let rows: Vec<_> = kept.iter().map(|(subscriber, pack)| pack.row(subscriber)).collect();
        let json =
            |pack: &Pack| to_json(&Vec::from_iter(pack.lanes.iter().map(|(number, span)| (number.encode(), span))));
        let batch = rows::batch(rows.iter()).text("pack", kept.iter().map(|(_, pack)| json(pack)));
        [rows::delete(emptied.iter()), Query::replace("write packs", "@lanes", 2, batch)]
    }
}

/// Gives every lane of a subscriber's pack a row.
pub async fn unpack_all(conn: &mut Conn, subscriber: &Arc<str>) -> Result<()> {
    let mut packs = Packs::read(conn, [subscriber].into(), Lock::Wait).await?;
    let mut writes = vec![packs.unpack(|_| true)];
    writes.extend(packs.write());
    conn.execute_all(writes).await
}
