//! Lanes that have a row of their own.

use std::{collections::HashMap, sync::Arc};

use outbox::{
    status::LaneState,
    store::{Due, Group, Lane, LaneId, LaneNumber, LaneProgress, Position, StallReason, StoredNumber, Token},
};

use crate::{
    sql::{Batch, Conn, Query, Result, row},
    tables::json::{Json, to_json, to_json_unless_default},
};

pub const ON_KEY: &str = "t.lane = b.lane AND t.subscriber = b.subscriber";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lock {
    None,
    Wait,
}

row! {
    pub struct LaneRow {
        number: LaneNumber = "t.lane",
        subscriber: Arc<str> = "t.subscriber",
        head: Position = "t.head",
        tail: Position = "t.tail",
        pending: u64 = "t.pending",
        due: Due = "t.due_at",
        token: Option<Token> = "t.token",
        step: u64 = "t.step",
        expired_leases: u64 = "t.deaths",
        dead_letter_epoch: u64 = "t.letters",
        progress: Option<Json<LaneProgress>> = "t.progress",
        stall: Option<Json<StallReason>> = "t.trouble",
        group: i64 = "abs(t.fair)",
    }
}

impl From<LaneRow> for Lane {
    fn from(row: LaneRow) -> Self {
        let LaneRow {
            number,
            subscriber,
            head,
            tail,
            pending,
            due,
            token,
            step,
            expired_leases,
            dead_letter_epoch,
            ..
        } = row;
        let (mut progress, stall) = (row.progress.unwrap_or_default().0, row.stall.map(|stall| stall.0));
        // Format 1 recorded a hold only as the lane's reason.
        if let Some(StallReason { state: LaneState::Held, position, .. }) = stall {
            progress.held_by.insert(position);
        }
        let (id, group) = (LaneId { number, subscriber }, Group::decode(row.group));
        Self { id, head, tail, pending, due, token, step, expired_leases, dead_letter_epoch, progress, stall, group }
    }
}

pub fn keys<'a>(ids: impl Iterator<Item = &'a LaneId> + Clone) -> Batch {
    Batch::default()
        .int("lane", ids.clone().map(|id| id.number))
        .text("subscriber", ids.map(|id| id.subscriber.to_string()))
}

/// The query for the rows with these ids, in their order.
pub fn lookup(ids: &[&LaneId], lock: Lock) -> Query {
    let query = match lock {
        Lock::None => Query::new("find lanes", "SELECT @columns FROM @lookup(@lanes, @on_key)"),
        Lock::Wait => Query::new("lock lanes", "SELECT @columns FROM @lookup_locked(@lanes, @on_key)"),
    };
    query.define("on_key", ON_KEY).batch(keys(ids.iter().copied()))
}

pub async fn fetch(conn: &mut Conn, query: Query) -> Result<Vec<Lane>> {
    Ok(conn.fetch::<LaneRow>(query).await?.into_iter().map(Lane::from).collect())
}

/// Reads those that have a row.
pub async fn find(conn: &mut Conn, mut ids: Vec<&LaneId>, lock: Lock) -> Result<HashMap<LaneId, Lane>> {
    ids.sort();
    ids.dedup();
    Ok(fetch(conn, lookup(&ids, lock)).await?.into_iter().map(|lane| (lane.id.clone(), lane)).collect())
}

/// Locks and reads those whose rows have these tokens.
pub async fn lock_leased(conn: &mut Conn, mut leases: Vec<(&LaneId, Token)>) -> Result<HashMap<LaneId, Lane>> {
    leases.sort_by_key(|(id, _)| *id);
    leases.dedup();
    let query =
        Query::new("lock leased lanes", "SELECT @columns FROM @lookup_locked_if(@lanes, @on_key, t.token = b.token)");
    let batch = keys(leases.iter().map(|(id, _)| *id)).int("token", leases.iter().map(|(_, token)| *token));
    let lanes = fetch(conn, query.define("on_key", ON_KEY).batch(batch)).await?;
    Ok(lanes.into_iter().map(|lane| (lane.id.clone(), lane)).collect())
}

/// The `state` of a lane that is not stalled, and has messages set aside.
pub const CATCHING_UP: i64 = -1;

/// It lets the status count lanes without opening their JSON.
fn state(lane: &Lane) -> i64 {
    match &lane.stall {
        Some(stall) => stall.state as i64,
        None if lane.progress.has_set_aside() => CATCHING_UP,
        None => 0,
    }
}

pub fn batch<'a>(lanes: impl Iterator<Item = &'a Lane> + Clone) -> Batch {
    let all = || lanes.clone();
    keys(all().map(|lane| &lane.id))
        .int("head", all().map(|lane| lane.head))
        .int("tail", all().map(|lane| lane.tail))
        .int("pending", all().map(|lane| lane.pending))
        .int("due_at", all().map(|lane| lane.due))
        .int("token", all().map(|lane| lane.token))
        .int("step", all().map(|lane| lane.step))
        .int("deaths", all().map(|lane| lane.expired_leases))
        .int("letters", all().map(|lane| lane.dead_letter_epoch))
        .int("state", all().map(state))
        .int("fair", all().map(|lane| lane.group.stored_beside(lane.due)))
        .text("progress", all().map(|lane| to_json_unless_default(&lane.progress)))
        .text("trouble", all().map(|lane| lane.stall.as_ref().map(to_json)))
}

/// Writes whole rows, which must be locked or new. An upsert finds its rows with no help from the planner.
pub fn write<'a>(lanes: impl Iterator<Item = &'a Lane> + Clone) -> Query {
    Query::replace("write lanes", "@lanes", 2, batch(lanes))
}

pub fn delete<'a>(ids: impl Iterator<Item = &'a LaneId> + Clone) -> Query {
    Query::delete("delete lanes", "@lanes", keys(ids))
}
