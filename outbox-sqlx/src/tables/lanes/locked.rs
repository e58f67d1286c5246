//! Reading, locking and changing lanes, in whichever form they are stored.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use outbox::store::{DbTime, Due, Lane, LaneId, Position, Priority, Token, WakeEpoch};

use super::{
    extend::Holder,
    packs::{self, Packs},
    rows::{self, Lock},
};
use crate::sql::{Conn, Query, Result};

/// Reads those of these lanes that exist, without locks.
pub async fn find(conn: &mut Conn, ids: Vec<&LaneId>) -> Result<Vec<Lane>> {
    let packs = Packs::read(conn, ids.iter().map(|id| &id.subscriber).collect(), Lock::None).await?;
    let mut rows = rows::find(conn, ids.clone(), Lock::None).await?;
    Ok(ids.into_iter().filter_map(|id| rows.remove(id).or_else(|| packs.get(id))).collect())
}

/// What to do with a lane after looking at it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Change {
    None,
    Write,
    Delete,
}

/// Lanes that this transaction has locked, and the changes to them that are yet to be written.
#[derive(Default)]
pub struct Locked {
    packs: Packs,
    rows: HashMap<LaneId, Lane>,
    changed: BTreeSet<LaneId>,
    deleted: Vec<LaneId>,
}

impl Locked {
    /// Locks those of these lanes that exist.
    pub async fn by_id(conn: &mut Conn, mut ids: Vec<&LaneId>) -> Result<Self> {
        let subscribers = ids.iter().map(|id| &id.subscriber).collect();
        let packs = Packs::read(conn, subscribers, Lock::Wait).await?;
        ids.retain(|id| !packs.contains(id));
        Ok(Self { packs, rows: rows::find(conn, ids, Lock::Wait).await?, ..Self::default() })
    }

    /// Locks those of these lanes that still have the lease. Locking the others would hold up the renewals of the relays that
    /// have taken them over, so that under overload each lost lease would cost more of them.
    pub async fn by_lease(conn: &mut Conn, mut leases: Vec<(&LaneId, Token)>) -> Result<Self> {
        let bulk = leases.iter().filter(|(_, token)| matches!(token, Token::Bulk(_)));
        let packs = Packs::read(conn, bulk.map(|(id, _)| &id.subscriber).collect(), Lock::Wait).await?;
        leases.retain(|(id, _)| !packs.contains(id));
        Ok(Self { packs, rows: rows::lock_leased(conn, leases).await?, ..Self::default() })
    }

    pub fn get(&self, id: &LaneId) -> Option<Lane> {
        self.rows.get(id).cloned().or_else(|| self.packs.get(id))
    }

    /// Lets `decide` change a lane. Returns whether the lane exists.
    pub fn update(&mut self, id: &LaneId, decide: impl FnOnce(&mut Lane) -> Change) -> bool {
        if let Some(lane) = self.rows.get_mut(id) {
            match decide(lane) {
                Change::None => {}
                Change::Write => drop(self.changed.insert(id.clone())),
                Change::Delete => {
                    self.rows.remove(id);
                    self.deleted.push(id.clone());
                }
            }
            return true;
        }
        let Some(mut lane) = self.packs.get(id) else { return false };
        match decide(&mut lane) {
            Change::None => {}
            Change::Write => self.put(lane),
            Change::Delete => self.packs.remove(id),
        }
        true
    }

    /// Stores a lane that is locked, or one that is new. A new one needs the route lock.
    pub fn put(&mut self, lane: Lane) {
        self.packs.remove(&lane.id);
        self.changed.insert(lane.id.clone());
        self.rows.insert(lane.id.clone(), lane);
    }

    pub fn writes(self) -> Vec<Query> {
        let changed = self.changed.iter().filter_map(|id| self.rows.get(id));
        let mut writes = Vec::from(self.packs.write());
        writes.extend([rows::delete(self.deleted.iter()), rows::write(changed)]);
        writes
    }
}

/// Locks a subscriber's first lanes of this priority that are due, and not locked. The search starts at `from`.
pub async fn lock_due(
    conn: &mut Conn,
    subscriber: &Arc<str>,
    priority: Priority,
    from: DbTime,
    wake_epoch: WakeEpoch,
    limit: usize,
) -> Result<Vec<Lane>> {
    // A lane that is backing off is simply not due, so this never walks over what is stuck.
    let due = |condition: &'static str, first: Due, last: Due, limit: usize| {
        let sql = "SELECT @columns FROM @lanes t @index(due) WHERE subscriber = $1 AND due_at > 0 AND @is_due
                   ORDER BY due_at LIMIT $4 @skip_locked";
        Query::new("lock due lanes", sql)
            .define("is_due", condition)
            .bind(&**subscriber)
            .bind(first)
            .bind(last)
            .bind(limit)
    };
    let query =
        due("due_at BETWEEN $2 AND $3 + @now", priority.due_at(from), priority.due_at(DbTime::default()), limit);
    let mut lanes = fetch_unpacking(conn, subscriber, query).await?;
    if priority == Priority::Retry && !wake_epoch.is_first() && lanes.len() < limit {
        let (first, current) = (Due::Parked(WakeEpoch::default()), Due::Parked(wake_epoch));
        lanes
            .extend(rows::fetch(conn, due("due_at >= $2 AND due_at < $3", first, current, limit - lanes.len())).await?);
    }
    Ok(lanes)
}

/// Runs a query that locks a subscriber's due lanes. If it finds their pack, that lease has run out, and they get rows first.
pub(super) async fn fetch_unpacking(conn: &mut Conn, subscriber: &Arc<str>, query: Query) -> Result<Vec<Lane>> {
    let mut lanes = rows::fetch(conn, query.clone()).await?;
    if lanes.iter().any(|lane| lane.id.number == packs::NUMBER) {
        packs::unpack_all(conn, subscriber).await?;
        lanes = rows::fetch(conn, query).await?;
        lanes.retain(|lane| lane.id.number != packs::NUMBER);
    }
    Ok(lanes)
}

/// Deletes, in one statement, those of these lanes that have a row of their own, still have the lease, and have nothing from
/// the position on. It is for a tuned connection, which only PostgreSQL gives.
pub async fn delete_finished(conn: &mut Conn, mut lanes: Vec<(&LaneId, Token, Position)>) -> Result<HashSet<LaneId>> {
    lanes.sort_by_key(|(id, ..)| *id);
    let batch = rows::keys(lanes.iter().map(|(id, ..)| *id))
        .int("token", lanes.iter().map(|(_, token, _)| *token))
        .int("head", lanes.iter().map(|(.., head)| *head));
    // A row that changes while this waits for its lock has a new address that the delete cannot see, and so stays.
    let query = Query::new(
        "delete finished lanes",
        "DELETE FROM @lanes t WHERE ctid = ANY(ARRAY(SELECT t.ctid FROM @batch, LATERAL (SELECT ctid FROM @lanes t
             WHERE @on_key AND t.token = b.token AND t.tail < b.head AND t.letters = 0 AND t.progress IS NULL
             AND @is_granted_here OFFSET 0 FOR UPDATE) t))
         RETURNING @columns",
    );
    let query =
        query.define("on_key", rows::ON_KEY).define("is_granted_here", super::queries::is_granted_here("b.token"));
    let deleted = conn.fetch::<Holder>(query.batch(batch)).await?;
    Ok(deleted.into_iter().map(Holder::into_id).collect())
}
