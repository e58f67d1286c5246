//! A pack is one row of `outbox_lanes` that stands for many new lanes of a subscriber, all under one lease.
//!
//! Most lanes of a large batch are finished a moment after they are made, and so never need a row. A lane that is to
//! be changed is unpacked first: it gets its row, under the same lease. The pack's own range, count and due time cover
//! all that it holds, so whatever only adds up lanes or waits for them need not know of packs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use outbox::store::{Lane, LaneId};

use super::{lanes, to_json};
use crate::sql::{Conn, Db, Lock, Query, Result};

/// The number of a subscriber's pack. It is below every lane's, so packs are locked first.
pub const LANE: i64 = -i64::MAX;

/// The token of a pack's lease. Its sign tells the holder to look for the lane in the pack.
pub fn token(ordinary: i64) -> i64 {
    !ordinary
}

pub fn may_hold(token: i64) -> bool {
    token < 0
}

/// The packs of some subscribers.
pub struct Packs(BTreeMap<Arc<str>, Pack>);

#[derive(Default)]
struct Pack {
    token: Option<i64>,
    due_at: i64,
    /// Each lane's head, tail and pending count. Stored as JSON.
    lanes: BTreeMap<i64, [i64; 3]>,
    changed: bool,
}

impl Pack {
    fn lane(&self, id: LaneId, [head, tail, pending]: [i64; 3]) -> Lane {
        Lane { token: self.token, ..Lane::new(id, head, tail, pending, self.due_at) }
    }

    fn row(&self, subscriber: &Arc<str>) -> Lane {
        let sum =
            |[head, tail, pending]: [i64; 3], one: &[i64; 3]| [head.min(one[0]), tail.max(one[1]), pending + one[2]];
        self.lane(id(subscriber.clone()), self.lanes.values().fold([i64::MAX, 0, 0], sum))
    }
}

impl Packs {
    /// Read these before the rows, since a lane only ever moves from here to there.
    pub async fn read(conn: &mut Conn, subscribers: BTreeSet<Arc<str>>, lock: Lock) -> Result<Self> {
        const COLUMNS: &str = "t.lane, t.subscriber, t.token, t.due_at, t.pack";
        let ids: Vec<_> = subscribers.into_iter().map(id).collect();
        let query = Query::new(conn.db.dialect.probe("@lanes", COLUMNS, lanes::ON_KEY, lock));
        let packs = conn.fetch(query.batch(lanes::keys(ids.iter())), |row| {
            let (subscriber, token, due_at) = (lanes::read_id(row)?.subscriber, row.maybe_int()?, row.int()?);
            let lanes = BTreeMap::from_iter(row.json::<Vec<_>>()?.unwrap_or_default());
            Ok((subscriber, Pack { token, due_at, lanes, changed: false }))
        });
        Ok(Self(packs.await?.into_iter().collect()))
    }

    pub fn get(&self, id: &LaneId) -> Option<Lane> {
        let pack = self.0.get(&id.subscriber)?;
        Some(pack.lane(id.clone(), *pack.lanes.get(&id.lane)?))
    }

    pub fn contains(&self, id: &LaneId) -> bool {
        self.0.get(&id.subscriber).is_some_and(|pack| pack.lanes.contains_key(&id.lane))
    }

    /// How many lanes a subscriber's pack holds.
    pub fn size(&self, subscriber: &str) -> usize {
        self.0.get(subscriber).map_or(0, |pack| pack.lanes.len())
    }

    /// A subscriber whose pack's lease has run out.
    pub fn first_expired(&self, now: i64) -> Option<Arc<str>> {
        self.0.iter().find(|(_, pack)| pack.due_at <= now).map(|(subscriber, _)| subscriber.clone())
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(|pack| pack.lanes.is_empty())
    }

    /// Takes a lane out, if it is there under this lease.
    pub fn take(&mut self, id: &LaneId, token: i64) -> Option<Lane> {
        let pack = self.0.get_mut(&id.subscriber).filter(|pack| pack.token == Some(token))?;
        let range = pack.lanes.remove(&id.lane)?;
        pack.changed = true;
        Some(pack.lane(id.clone(), range))
    }

    /// Takes the selected lanes out, and gives the write of their rows.
    pub fn unpack(&mut self, db: &Db, select: impl Fn(&Lane) -> bool) -> Query {
        let mut taken = Vec::new();
        for (subscriber, pack) in &mut self.0 {
            let lane = |(&lane, &range)| pack.lane(LaneId { lane, subscriber: subscriber.clone() }, range);
            for lane in pack.lanes.iter().map(lane).filter(&select).collect::<Vec<_>>() {
                pack.changed |= pack.lanes.remove(&lane.id.lane).is_some();
                taken.push(lane);
            }
        }
        lanes::write(db, &taken)
    }

    /// For a lane that has no row, under the route lock. All else in its subscriber's pack must have the same lease.
    pub fn add(&mut self, lane: &Lane) {
        let pack = self.0.entry(lane.id.subscriber.clone()).or_default();
        (pack.token, pack.due_at, pack.changed) = (lane.token, lane.due_at, true);
        pack.lanes.insert(lane.id.lane, [lane.head, lane.tail, lane.pending]);
    }

    /// Writes the packs that changed, which must be locked or new.
    pub fn write(&self, db: &Db) -> Vec<Query> {
        let (emptied, kept): (Vec<_>, Vec<_>) =
            self.0.iter().filter(|(_, pack)| pack.changed).partition(|(_, pack)| pack.lanes.is_empty());
        let emptied: Vec<_> = emptied.into_iter().map(|(subscriber, _)| id(subscriber.clone())).collect();
        let rows: Vec<_> = kept.iter().map(|(subscriber, pack)| pack.row(subscriber)).collect();
        let contents = kept.iter().map(|(_, pack)| to_json(&Vec::from_iter(&pack.lanes)));
        vec![
            db.delete("@lanes", lanes::keys(emptied.iter())),
            lanes::replace(db, lanes::batch(&rows).text("pack", contents)),
        ]
    }
}

fn id(subscriber: Arc<str>) -> LaneId {
    LaneId { lane: LANE, subscriber }
}

/// Gives rows to those of these lanes that are packed. A pack's own id stands for all of its lanes.
pub async fn unpack(conn: &mut Conn, ids: BTreeSet<&LaneId>) -> Result<()> {
    let mut packs = Packs::read(conn, ids.iter().map(|id| id.subscriber.clone()).collect(), Lock::Wait).await?;
    let is_named = |lane: &Lane| ids.contains(&lane.id) || ids.contains(&id(lane.id.subscriber.clone()));
    let mut writes = vec![packs.unpack(&conn.db, is_named)];
    writes.extend(packs.write(&conn.db));
    conn.execute_all(writes).await
}

/// Reads those of these lanes that exist, packed or not, without locks.
pub async fn find(conn: &mut Conn, ids: Vec<&LaneId>) -> Result<Vec<Lane>> {
    let packs = Packs::read(conn, ids.iter().map(|id| id.subscriber.clone()).collect(), Lock::None).await?;
    let mut rows = lanes::find(conn, ids.clone(), Lock::None).await?;
    Ok(ids.into_iter().filter_map(|id| rows.remove(id).or_else(|| packs.get(id))).collect())
}
