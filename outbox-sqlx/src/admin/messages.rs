use std::{fmt, time::SystemTime};

use outbox::{
    Error, Message,
    store::{Body, Interest, Lane, LaneId, LaneState, Letter, Stored, Topology, key_lane},
};
use serde::{Serialize, ser::SerializeMap};
use uuid::Uuid;

use super::{
    Admin, Filter,
    filter::{Conditions, limit},
};
use crate::{
    sql::{Conn, Query, Result, time},
    tables::{
        discards::Discards,
        letters,
        messages::{self, Bodies},
        packs, roster, state,
    },
};

/// One message, and what each subscriber has done with it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct MessageReport {
    /// The message. In a list, a payload over 4 KiB is left out.
    pub message: Message,
    /// Whether `message` has its payload and headers.
    pub has_payload: bool,
    /// Its topic, if it is an integration event.
    pub topic: Option<String>,
    /// How far it has come.
    pub stage: Stage,
    /// When it was enqueued or, if it was delayed, when it falls due.
    pub due_at: SystemTime,
    /// One for each subscriber that it was routed to.
    pub deliveries: Vec<Delivery>,
}

/// How far a message has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// It is not due yet.
    Delayed,
    /// It is due, and no relay has routed it.
    Unrouted,
    /// Nobody takes it, or an earlier message of its key.
    Waiting,
    /// It is in its subscribers' lanes, or has been.
    Routed,
}

/// What one subscriber has done with a message.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Delivery {
    /// The subscriber.
    pub subscriber: String,
    /// Where the message stands with it.
    pub state: DeliveryState,
    /// Failed attempts, while it is not done.
    pub attempts: u32,
    /// The handlers at fault, if any.
    pub handlers: Vec<String>,
    /// The last error, if any.
    pub error: Option<String>,
}

/// Where a message stands with one subscriber.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeliveryState {
    /// Its turn has not come, or it is running.
    Pending,
    /// Its lane is stuck at it.
    Stuck(LaneState),
    /// It is a dead letter.
    Dead,
    /// It is a dead letter that is being replayed.
    Replaying,
    /// It was a dead letter, and an operator discarded it.
    Discarded,
    /// It was delivered.
    Done,
}

impl MessageReport {
    /// The payload, if it is text: UTF-8 without a NUL.
    pub fn payload_text(&self) -> Option<&str> {
        str::from_utf8(self.message.payload()).ok().filter(|text| !text.contains('\0'))
    }
}

impl Admin {
    /// One message, whole. Of several with one id, the latest.
    pub async fn message(&self, id: Uuid) -> Result<MessageReport> {
        let found = self.search(&Filter::all().id(id), 1, Bodies::All).await?.pop();
        found.ok_or_else(|| {
            Error::NotFound(format!("no message has the id {id}: it may be mistyped, or past its retention"))
        })
    }

    /// A key's last messages, oldest first.
    pub async fn history(&self, key: &str, limit: usize) -> Result<Vec<MessageReport>> {
        self.search(&Filter::all().key(key), limit, Bodies::Small).await
    }

    async fn search(&self, filter: &Filter, rows: usize, bodies: Bodies) -> Result<Vec<MessageReport>> {
        let (db, mut conn) = (&self.db, self.db.connect().await?);
        let mut conditions = Conditions::default();
        conditions.add(&format!("lower({}) = ?", db.dialect.cast("t.id", "text")), filter.id.map(|id| id.to_string()));
        conditions.add("t.aggregate_id = ?", filter.key.as_deref());
        let select = format!("SELECT 0, {} FROM @outbox t WHERE 1 = 1", messages::unrouted_columns(db, bodies));
        let mut queries = vec![conditions.query(&select, &format!("ORDER BY t.seq + 0 DESC {}", limit(rows)))];
        let hint = db.dialect.hint(if filter.id.is_some() { "id" } else { "lane" });
        let select = format!("SELECT t.lane, {} FROM @messages t {hint} WHERE", messages::columns(bodies));
        // Written so that the index on positions cannot serve the search.
        for (sign, order) in [("<", "ASC"), (">", "DESC")] {
            let order = format!("ORDER BY t.lane {order}, t.position {order} {}", limit(rows));
            queries.push(filter.on_messages(db).query(&format!("{select} t.position + 0 {sign} 0"), &order));
        }
        let mut found = Vec::new();
        for query in queries {
            found.extend(conn.fetch(query, |row| Ok((row.int()?, messages::read(row)?))).await?);
        }
        // MySQL compares text without its trailing spaces, and a message may have been routed between the reads.
        found.retain(|(_, stored)| filter.key.is_none() || stored.message.key() == filter.key.as_deref());
        let routed: Vec<_> =
            found.iter().filter(|(_, one)| one.position() != 0).map(|(_, one)| one.message.id()).collect();
        found.retain(|(_, stored)| stored.position() != 0 || !routed.contains(&stored.message.id()));
        found.sort_by_key(|(_, stored)| std::cmp::Reverse((stored.position() == 0, stored.position().abs())));
        found.truncate(rows);
        found.reverse();
        let lane = filter.key.as_deref().map(key_lane).or(found.first().map(|(lane, _)| *lane));
        reports(&mut conn, lane, found.into_iter().map(|(_, stored)| stored).collect()).await
    }
}

/// The routed ones of `messages` are all of one lane.
pub(super) async fn reports(conn: &mut Conn, lane: Option<i64>, messages: Vec<Stored>) -> Result<Vec<MessageReport>> {
    let (topology, now) = (roster::read(conn).await?.0.topology, time(state::clock(conn).await?.0));
    let id = |name: &String| Some(LaneId { lane: lane?, subscriber: name.as_str().into() });
    let ids: Vec<_> = topology.subscribers.keys().filter_map(id).collect();
    let lanes = packs::find(conn, ids.iter().collect()).await?;
    let first = messages.iter().map(Stored::position).filter(|&position| position > 0).min();
    let letters = Query::new(format!(
        "SELECT d.subscriber, {} FROM @letters d WHERE lane = $1 AND position >= $2",
        letters::COLUMNS
    ));
    let letters = conn.fetch(letters.bind(lane).bind(first), |row| Ok((row.text()?, letters::read(row)?))).await?;
    let discards = Discards::read(conn, messages.iter().map(Stored::position).collect()).await?;
    let report = |stored: Stored| MessageReport {
        stage: match stored.position() {
            0 if stored.ready_at > now => Stage::Delayed,
            0 => Stage::Unrouted,
            ..0 => Stage::Waiting,
            _ => Stage::Routed,
        },
        deliveries: deliveries(&topology, &stored, &lanes, &letters, &discards),
        has_payload: stored.body != Body::Deferred,
        topic: stored.topic().map(String::from),
        due_at: stored.ready_at,
        message: std::sync::Arc::unwrap_or_clone(stored.message),
    };
    Ok(messages.into_iter().map(report).collect())
}

fn deliveries(
    topology: &Topology,
    stored: &Stored,
    lanes: &[Lane],
    letters: &[(String, Letter)],
    discards: &Discards,
) -> Vec<Delivery> {
    let position = stored.position();
    let delivery = |subscriber: &String| {
        let lane = lanes.iter().find(|lane| *lane.id.subscriber == **subscriber);
        let trouble = lane.and_then(|lane| lane.trouble.as_ref()).filter(|trouble| trouble.position == position);
        let letter = letters.iter().find(|(theirs, letter)| theirs == subscriber && letter.position == position);
        let (state, fault) = match (letter, trouble) {
            (Some((_, Letter { replaying, attempts, handler, error, .. })), _) => (
                if *replaying { DeliveryState::Replaying } else { DeliveryState::Dead },
                Some((*attempts, handler, error)),
            ),
            _ if discards.contains(subscriber, position) => (DeliveryState::Discarded, None),
            _ if !lane.is_some_and(|lane| (lane.head..=lane.tail).contains(&position)) => (DeliveryState::Done, None),
            (_, Some(trouble)) => {
                (DeliveryState::Stuck(trouble.state), Some((trouble.attempts, &trouble.handler, &trouble.error)))
            }
            _ => (DeliveryState::Pending, None),
        };
        let (attempts, handlers, error) =
            fault.map(|(n, handler, error)| (n, super::handlers(handler), Some(error.clone()))).unwrap_or_default();
        Delivery { subscriber: subscriber.clone(), state, attempts, handlers, error }
    };
    let takers =
        topology.subscribers.iter().filter(|(_, known)| known.interest(&stored.message, position) != Interest::None);
    takers.map(|(name, _)| delivery(name)).collect()
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for DeliveryState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stuck(state) => state.fmt(f),
            other => f.pad(&format!("{other:?}").to_lowercase()),
        }
    }
}

impl Serialize for DeliveryState {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The payload is a string in `payload`, so that no reader rounds its numbers, or else `payload_base64`.
impl Serialize for MessageReport {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let (message, mut map) = (&self.message, serializer.serialize_map(None)?);
        let stamp = |time| humantime::format_rfc3339_millis(time).to_string();
        map.serialize_entry("id", &message.id())?;
        map.serialize_entry("event", message.name())?;
        map.serialize_entry("key", &message.key())?;
        map.serialize_entry("topic", &self.topic)?;
        map.serialize_entry("source", &message.source())?;
        map.serialize_entry("stage", &self.stage.to_string())?;
        map.serialize_entry("position", &Some(message.position()).filter(|&position| position > 0))?;
        map.serialize_entry("created_at", &stamp(message.created_at()))?;
        map.serialize_entry("due_at", &stamp(self.due_at))?;
        map.serialize_entry("content_type", message.content_type())?;
        if self.has_payload {
            map.serialize_entry("headers", message.headers())?;
            match self.payload_text() {
                Some(text) => map.serialize_entry("payload", text)?,
                None => map.serialize_entry("payload_base64", &BASE64_STANDARD.encode(message.payload()))?,
            }
        }
        map.serialize_entry("deliveries", &self.deliveries)?;
        map.end()
    }
}
