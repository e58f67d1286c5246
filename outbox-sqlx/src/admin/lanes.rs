use std::{collections::HashMap, time::Duration};

use outbox::store::{Lane, LaneId, LaneState, Stored, key_lane};
use serde::Serialize;
use uuid::Uuid;

use super::{Admin, Filter, PAGE, filter::Conditions};
use crate::{
    sql::{Batch, Conn, Lock, Query, Result, span},
    tables::{
        lanes,
        messages::{self, Bodies},
        state,
    },
};

/// A lane that is not moving: which key, at which message, in which handler, and why.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LaneReport {
    /// Whose lane it is.
    pub subscriber: String,
    /// Its key; `None` for a message without one.
    pub key: Option<String>,
    /// Why it is not moving.
    pub state: LaneState,
    /// The id of the message that it is at.
    pub id: Uuid,
    /// That message's name.
    pub event: String,
    /// The handlers at fault, if any.
    pub handlers: Vec<String>,
    /// The last error.
    pub error: String,
    /// Attempts so far.
    pub attempts: u32,
    /// Messages that it still owes.
    pub pending: u64,
    /// How long its message has been due.
    #[serde(rename = "age_seconds", serialize_with = "outbox::store::seconds")]
    pub age: Option<Duration>,
    /// How long until it is tried again; `None` while it runs or is held.
    #[serde(rename = "retry_in_seconds", serialize_with = "outbox::store::seconds")]
    pub retry_in: Option<Duration>,
}

impl Admin {
    /// The lanes in trouble that match, those with the oldest message first.
    pub async fn lanes(&self, filter: &Filter, limit: usize) -> Result<Vec<LaneReport>> {
        Ok(self.troubled(filter, limit).await?.into_iter().map(|(_, report)| report).collect())
    }

    /// Ends the backoff of the matching lanes, and returns how many. The retry counts as an attempt like any other.
    /// A lane that is held by a dead letter needs [`replay`](Self::replay) or [`discard`](Self::discard) instead.
    pub async fn retry_now(&self, filter: &Filter) -> Result<u64> {
        let mut waiting = self.troubled(filter, usize::MAX).await?;
        waiting.retain(|(_, report)| report.retry_in.is_some());
        for page in waiting.chunks(PAGE) {
            let mut conn = self.db.begin().await?;
            let rows = lanes::find(&mut conn, page.iter().map(|(id, _)| id).collect(), Lock::Wait).await?;
            let (mut lanes, (now, _)) = (rows.into_values().collect::<Vec<_>>(), state::clock(&mut conn).await?);
            lanes.iter_mut().for_each(|lane| lane.wake(now));
            conn.execute(lanes::write(&self.db, &lanes)).await?;
            self.commit_and_wake(conn).await?;
        }
        Ok(waiting.len() as u64)
    }

    async fn troubled(&self, filter: &Filter, limit: usize) -> Result<Vec<(LaneId, LaneReport)>> {
        let mut conditions = Conditions::default();
        conditions.add("t.subscriber = ?", filter.subscriber.as_deref().map(str::trim));
        conditions.add("t.lane = ?", filter.key.as_deref().map(key_lane));
        // The other conditions are on what the lane's JSON holds, and are applied here.
        let narrowed =
            *filter != Filter { subscriber: filter.subscriber.clone(), key: filter.key.clone(), ..Filter::all() };
        let order = format!(
            "ORDER BY t.head, t.subscriber {}",
            super::filter::limit(if narrowed { usize::MAX } else { limit })
        );
        let mut conn = self.db.connect().await?;
        let select = format!("SELECT {} FROM @lanes t WHERE t.state <> 0", lanes::COLUMNS);
        let lanes = conn.fetch(conditions.query(&select, &order), lanes::read).await?;
        let ((now, _), mut reports) = (state::clock(&mut conn).await?, Vec::new());
        for page in lanes.chunks(PAGE) {
            let messages = messages_at(&mut conn, page).await?;
            let found = page.iter().filter_map(|lane| Some((lane.id.clone(), report(lane, &messages, now)?)));
            reports.extend(found.filter(|(_, report)| matches(filter, report)).take(limit - reports.len()));
        }
        Ok(reports)
    }
}

async fn messages_at(conn: &mut Conn, lanes: &[Lane]) -> Result<HashMap<i64, Stored>> {
    let positions = lanes.iter().map(|lane| lane.trouble.as_ref().map(|trouble| trouble.position));
    let keys = Batch::default().int("lane", lanes.iter().map(|lane| lane.id.lane)).int("position", positions);
    let on = "t.lane = b.lane AND t.position = b.position";
    let query =
        Query::new(conn.db.dialect.probe("@messages", &messages::columns(Bodies::None), on, Lock::None)).batch(keys);
    Ok(conn.fetch(query, messages::read).await?.into_iter().map(|stored| (stored.position(), stored)).collect())
}

fn report(lane: &Lane, messages: &HashMap<i64, Stored>, now: i64) -> Option<LaneReport> {
    let trouble = lane.trouble.clone()?;
    let Stored { message, ready_at, .. } = messages.get(&trouble.position)?;
    Some(LaneReport {
        subscriber: lane.id.subscriber.to_string(),
        key: message.key().map(String::from),
        state: trouble.state,
        id: message.id(),
        event: message.name().into(),
        handlers: super::handlers(&trouble.handler),
        error: trouble.error,
        attempts: trouble.attempts,
        pending: lane.pending.try_into().unwrap_or(0),
        age: crate::sql::time(now).duration_since(*ready_at).ok(),
        retry_in: (lane.token.is_none() && trouble.state != LaneState::Held).then(|| span(lane.due_at - now)),
    })
}

fn matches(filter: &Filter, lane: &LaneReport) -> bool {
    filter.id.is_none_or(|id| id == lane.id)
        && filter.event.as_ref().is_none_or(|event| event.trim() == lane.event)
        && filter.handler.as_ref().is_none_or(|handler| lane.handlers.iter().any(|ours| ours == handler.trim()))
        && filter.error.as_ref().is_none_or(|part| lane.error.to_lowercase().contains(&part.to_lowercase()))
        && filter.exact_error.as_ref().is_none_or(|error| *error == lane.error)
}
