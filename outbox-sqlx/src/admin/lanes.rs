use std::time::Duration;

use outbox::{
    status::LaneState,
    store::{DbTime, Lane, LaneId, Stored},
};
use serde::Serialize;
use uuid::Uuid;

use super::{
    filter::{self, Condition, Filter},
    handle::{Admin, PAGE, handlers},
    place::Place,
};
use crate::{
    sql::Result,
    tables::{
        lanes::{self, Change, Locked},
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
    /// The id of the message that it is at; nil if that message's row has been deleted.
    pub id: Uuid,
    /// That message's place, which tells it from any other with its id.
    pub place: Place,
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
    #[serde(rename = "age_seconds", serialize_with = "outbox::status::seconds")]
    pub age: Option<Duration>,
    /// How long until it is tried again; `None` while it runs or is held.
    #[serde(rename = "retry_in_seconds", serialize_with = "outbox::status::seconds")]
    pub retry_in: Option<Duration>,
}

impl Admin {
    /// The lanes that are not moving and match, those with the oldest message first.
    pub async fn lanes(&self, filter: &Filter, limit: usize) -> Result<Vec<LaneReport>> {
        self.stalled(filter, limit, |_, report| Some(report)).await
    }

    /// How many lanes are not moving and match.
    pub async fn count_lanes(&self, filter: &Filter) -> Result<u64> {
        if is_narrowed(filter) {
            return Ok(self.stalled(filter, usize::MAX, |_, _| Some(())).await?.len() as u64);
        }
        let query = filter.on_lanes().query("count stalled lanes", &lanes::select_stalled("count(*)"), "");
        Ok(self.db.connect().await?.fetch_value(query).await?.unwrap_or(0))
    }

    /// How many lanes [`retry_now`](Self::retry_now) would retry.
    pub async fn count_retryable(&self, filter: &Filter) -> Result<u64> {
        Ok(self.retryable(filter).await?.len() as u64)
    }

    async fn retryable(&self, filter: &Filter) -> Result<Vec<LaneId>> {
        self.stalled(filter, usize::MAX, |lane, report| report.retry_in.map(|_| lane.id.clone())).await
    }

    /// Ends the backoff of the matching lanes, and returns how many. The retry counts as an attempt like any other.
    /// A lane that is held by a dead letter needs [`replay`](Self::replay) or [`discard`](Self::discard) instead.
    pub async fn retry_now(&self, filter: &Filter) -> Result<u64> {
        let waiting = self.retryable(filter).await?;
        for page in waiting.chunks(PAGE) {
            let mut conn = self.db.begin().await?;
            let mut lanes = Locked::by_id(&mut conn, page.iter().collect()).await?;
            let now = state::clock(&mut conn).await?.now;
            for id in page {
                lanes.update(id, |lane| {
                    lane.wake(now);
                    Change::Write
                });
            }
            conn.execute_all(lanes.writes()).await?;
            self.options.commit_and_wake(conn).await?;
        }
        Ok(waiting.len() as u64)
    }

    /// Gives what `keep` makes of the matching lanes. They are read a page at a time, since their errors can be long.
    async fn stalled<T>(
        &self,
        filter: &Filter,
        limit: usize,
        keep: impl Fn(&Lane, LaneReport) -> Option<T>,
    ) -> Result<Vec<T>> {
        filter.refuse("lanes", &[Condition::Timer])?;
        let conditions = filter.on_lanes();
        let rows = filter::limit(if is_narrowed(filter) { usize::MAX } else { limit });
        let mut conn = self.db.connect().await?;
        let narrow =
            |select: &str, order: &str| conditions.query("list stalled lanes", select, &format!("{order} {rows}"));
        let ids = lanes::stalled(&mut conn, narrow).await?;
        let now = state::now(&mut conn).await?;
        let place = |lane: &Lane| Some((lane.id.number, lane.stall.as_ref()?.position));
        let mut kept = Vec::new();
        for page in ids.chunks(PAGE) {
            let page = lanes::find(&mut conn, page.iter().collect()).await?;
            let places = Vec::from_iter(page.iter().filter_map(place));
            let messages = messages::find(&mut conn, &places, filter.reads(Bodies::NONE)).await?;
            let found = page.iter().filter_map(|lane| {
                let stored = messages.get(&place(lane)?);
                let report = report(lane, stored, now)?;
                if matches_message(filter, stored) && matches(filter, &report) { keep(lane, report) } else { None }
            });
            kept.extend(found.take(limit - kept.len()));
            if kept.len() == limit {
                break;
            }
        }
        Ok(kept)
    }
}

/// Whether it has other conditions. Those are on what a lane's JSON holds, so the lanes must be read to be counted.
fn is_narrowed(filter: &Filter) -> bool {
    *filter != Filter { subscriber: filter.subscriber.clone(), key: filter.key.clone(), ..Filter::all() }
}

fn report(lane: &Lane, stored: Option<&Stored>, now: DbTime) -> Option<LaneReport> {
    let (stall, message) = (lane.stall.clone()?, stored.map(|stored| &stored.message));
    let is_backing_off = lane.token.is_none() && stall.state != LaneState::Held;
    Some(LaneReport {
        subscriber: lane.id.subscriber.to_string(),
        key: message.and_then(|message| message.key()).map(String::from),
        state: stall.state,
        id: message.map(|message| message.id()).unwrap_or_default(),
        place: Place::routed(stall.position),
        event: message.map(|message| message.name().into()).unwrap_or_default(),
        handlers: handlers(&stall.handler),
        error: stall.error,
        attempts: stall.attempts,
        pending: lane.pending,
        age: stored.map(|stored| now.since(stored.ready_at)),
        retry_in: if is_backing_off { lane.due.time().map(|due| due.since(now)) } else { None },
    })
}

fn matches_message(filter: &Filter, stored: Option<&Stored>) -> bool {
    let Some(stored) = stored else { return filter.headers.is_empty() && filter.since.is_none() };
    filter.selects_headers(stored.message.headers())
        && filter.since.is_none_or(|since| stored.ready_at >= since.into())
        && filter.until.is_none_or(|until| stored.ready_at <= until.into())
}

fn matches(filter: &Filter, lane: &LaneReport) -> bool {
    filter.id.is_none_or(|id| id == lane.id)
        && filter.place.is_none_or(|place| place == lane.place)
        && filter.event.as_ref().is_none_or(|event| *event == lane.event)
        && filter.exact_handlers.as_ref().is_none_or(|handlers| *handlers == lane.handlers)
        && filter.handler.as_ref().is_none_or(|handler| lane.handlers.iter().any(|ours| ours == handler.trim()))
        && filter.error.as_ref().is_none_or(|part| lane.error.to_lowercase().contains(&part.to_lowercase()))
        && filter.exact_error.as_ref().is_none_or(|error| *error == lane.error)
}
