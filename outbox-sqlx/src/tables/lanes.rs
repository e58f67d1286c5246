use std::{collections::HashMap, sync::Arc};

use outbox::store::{Lane, LaneId};

use super::{progress_to_json, to_json};
use crate::sql::{Batch, Conn, Db, Lock, Query, Result, Row};

pub const KEY: &str = "lane, subscriber";
pub const ON_KEY: &str = "t.lane = b.lane AND t.subscriber = b.subscriber";
pub const COLUMNS: &str = "t.lane, t.subscriber, t.head, t.tail, t.pending, t.due_at, t.token, t.step, t.deaths, t.letters, t.progress, t.trouble";

pub fn read_id(row: &mut Row<'_>) -> Result<LaneId> {
    Ok(LaneId { lane: row.int()?, subscriber: Arc::from(String::from_utf8_lossy(row.bytes()?.unwrap_or_default())) })
}

pub fn read(row: &mut Row<'_>) -> Result<Lane> {
    Ok(Lane {
        id: read_id(row)?,
        head: row.int()?,
        tail: row.int()?,
        pending: row.int()?,
        due_at: row.int()?,
        token: row.maybe_int()?,
        step: row.int()?,
        deaths: row.int()?,
        letters: row.int()?,
        progress: row.json()?.unwrap_or_default(),
        trouble: row.json()?,
    })
}

pub fn keys<'a>(ids: impl Iterator<Item = &'a LaneId> + Clone) -> Batch {
    Batch::default()
        .int("lane", ids.clone().map(|id| id.lane))
        .text("subscriber", ids.map(|id| id.subscriber.to_string()))
}

/// Reads those that exist. Everyone who waits for lanes takes them in this one order, so none deadlocks.
pub async fn find(conn: &mut Conn, mut ids: Vec<&LaneId>, lock: Lock) -> Result<HashMap<LaneId, Lane>> {
    ids.sort();
    ids.dedup();
    let query = Query::new(conn.db.dialect.probe("@lanes", COLUMNS, ON_KEY, lock)).batch(keys(ids.into_iter()));
    Ok(conn.fetch(query, read).await?.into_iter().map(|lane| (lane.id.clone(), lane)).collect())
}

/// Writes whole rows, which must be locked or new.
pub fn write(db: &Db, lanes: &[Lane]) -> Query {
    replace(db, batch(lanes))
}

/// An upsert finds its rows with no help from the planner.
pub(super) fn replace(db: &Db, batch: Batch) -> Query {
    let values = batch.names().split_off(2);
    db.upsert("@lanes", KEY, batch, &[], &values)
}

pub(super) fn batch(lanes: &[Lane]) -> Batch {
    let ints = |field: fn(&Lane) -> i64| lanes.iter().map(field);
    keys(lanes.iter().map(|lane| &lane.id))
        .int("head", ints(|lane| lane.head))
        .int("tail", ints(|lane| lane.tail))
        .int("pending", ints(|lane| lane.pending))
        .int("due_at", ints(|lane| lane.due_at))
        .int("token", lanes.iter().map(|lane| lane.token))
        .int("step", ints(|lane| lane.step))
        .int("deaths", ints(|lane| lane.deaths))
        .int("letters", ints(|lane| lane.letters))
        .int("state", ints(|lane| lane.trouble.as_ref().map_or(0, |trouble| trouble.state as i64)))
        .text("progress", lanes.iter().map(|lane| progress_to_json(&lane.progress)))
        .text("trouble", lanes.iter().map(|lane| lane.trouble.as_ref().map(to_json)))
}
