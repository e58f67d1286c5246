//! A message, with what each subscriber has done with it.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    time::SystemTime,
};

use outbox::{
    Message,
    status::LaneState,
    store::{Body, Flags, Interest, Lane, LaneId, LaneNumber, Location, Position, Stored, StoredNumber, Topology},
};
use serde::{Serialize, ser::SerializeMap};

use super::{handle::handlers, place::Place};
use crate::{
    sql::{Batch, Conn, Query, Result},
    tables::{
        lanes,
        letters::{self, LaneLetter},
        marks::Discards,
        roster,
    },
};

/// One message, and what each subscriber has done with it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct MessageReport {
    /// The message. In a list, a payload over 4 KiB is left out.
    pub message: Message,
    /// Where it is stored, which tells it from any other with its id.
    pub place: Place,
    /// Whether `message` has its payload and headers.
    pub has_payload: bool,
    /// Its topic, if it is an integration event.
    pub topic: Option<String>,
    /// How far it has come.
    pub stage: Stage,
    /// Whether it has a handler or a publisher, and waits only behind another waiting message of its key.
    pub is_behind_another: bool,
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
    /// The last error, if any. A discarded message keeps the one that it died of.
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
    /// It is kept for a handler that is absent, that is catching up, or that starts from history. Any others have finished it.
    SetAside,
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
    /// For a waiting message, what its name does not say: that it is only behind another, or why it could not be read.
    pub fn waiting_note(&self) -> Option<&str> {
        match self.stage {
            Stage::Waiting if self.is_behind_another => Some("behind an earlier waiting message of its key"),
            Stage::Waiting => self.message.headers().get("error"),
            _ => None,
        }
    }

    /// The payload, if it is text: UTF-8 without a NUL.
    pub fn payload_text(&self) -> Option<&str> {
        str::from_utf8(self.message.payload()).ok().filter(|text| !text.contains('\0'))
    }
}

pub(super) async fn reports(conn: &mut Conn, messages: Vec<(Place, Stored)>) -> Result<Vec<MessageReport>> {
    let snapshot = roster::read(conn).await?;
    let (mut routed, mut work) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
    for (lane, position) in messages.iter().filter_map(|(_, stored)| routed_at(stored)) {
        routed.entry(lane).or_default().push(position);
    }
    for (lane, positions) in routed {
        work.insert(lane, Work::read(conn, &snapshot.roster.topology, lane, positions).await?);
    }
    let deliveries = |stored: &Stored| {
        let (lane, position) = routed_at(stored)?;
        Some(work.get(&lane)?.deliveries(&snapshot.roster.topology, stored, position))
    };
    let behind = behind_another(conn, &messages).await?;
    let report = |(place, stored): (Place, Stored)| MessageReport {
        place,
        stage: match stored.location {
            Location::Unrouted if stored.ready_at > snapshot.now => Stage::Delayed,
            Location::Unrouted => Stage::Unrouted,
            Location::Waiting(_) => Stage::Waiting,
            Location::Routed(_) => Stage::Routed,
        },
        is_behind_another: behind.contains(&stored.location.encode()),
        deliveries: deliveries(&stored).unwrap_or_default(),
        has_payload: stored.body != Body::Deferred,
        topic: stored.topic().map(String::from),
        due_at: stored.ready_at.into(),
        message: std::sync::Arc::unwrap_or_clone(stored.message),
    };
    Ok(messages.into_iter().map(report).collect())
}

/// The stored locations of those that wait behind another message.
async fn behind_another(conn: &mut Conn, messages: &[(Place, Stored)]) -> Result<HashSet<i64>> {
    let locations = messages.iter().map(|(_, stored)| stored.location);
    let waiting = Vec::from_iter(locations.filter(|location| matches!(location, Location::Waiting(_))));
    if waiting.is_empty() {
        return Ok(HashSet::new());
    }
    let sql = "SELECT t.position FROM @lookup(@messages, t.position <> 0 AND t.position = b.position AND (t.flags & @behind) <> 0)";
    let query = Query::new("find what waits behind another message", sql).define("behind", Flags::BEHIND.to_string());
    Ok(conn.fetch_values(query.batch(Batch::default().int("position", waiting))).await?.into_iter().collect())
}

/// What all subscribers have of one key.
struct Work {
    lanes: Vec<Lane>,
    letters: Vec<LaneLetter>,
    discards: Discards,
}

fn routed_at(stored: &Stored) -> Option<(LaneNumber, Position)> {
    let Location::Routed(position) = stored.location else { return None };
    Some((stored.message.key().map_or(LaneNumber::Keyless(position), LaneNumber::of_key), position))
}

impl Work {
    async fn read(conn: &mut Conn, topology: &Topology, number: LaneNumber, positions: Vec<Position>) -> Result<Self> {
        let first = positions.iter().copied().min().unwrap_or_default();
        let ids: Vec<_> =
            topology.subscribers.keys().map(|name| LaneId { number, subscriber: name.as_str().into() }).collect();
        let query = Query::new(
            "read a key's dead letters",
            "SELECT @columns FROM @letters d WHERE lane = $1 AND position >= $2",
        );
        Ok(Self {
            lanes: lanes::find(conn, ids.iter().collect()).await?,
            letters: letters::fetch(conn, query.bind(number).bind(first)).await?,
            discards: Discards::read(conn, positions).await?,
        })
    }

    fn deliveries(&self, topology: &Topology, stored: &Stored, position: Position) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for (name, known) in &topology.subscribers {
            let concerned =
                || known.subscriptions.iter().filter(|one| one.interest(&stored.message, position) != Interest::None);
            if concerned().next().is_none() {
                continue;
            }
            let lane = self.lanes.iter().find(|lane| *lane.id.subscriber == **name);
            let progress = lane.map(|lane| &lane.progress);
            let asides = progress.into_iter().flat_map(|one| one.set_aside.iter().chain(&one.set_aside_meanwhile));
            let mut asides = asides.filter(|aside| aside.again.is_none() && aside.spans(position));
            let is_set_aside = known.awaits_history(position)
                || asides.any(|aside| concerned().any(|one| one.binding.is_covered_by(aside)));
            deliveries.push(self.delivery(name, lane, position, is_set_aside));
        }
        deliveries
    }

    fn delivery(&self, subscriber: &str, lane: Option<&Lane>, position: Position, is_set_aside: bool) -> Delivery {
        let letter =
            self.letters.iter().find(|one| *one.lane.subscriber == *subscriber && one.letter.position == position);
        let stall = lane.and_then(|lane| lane.stall.clone()).filter(|stall| stall.position == position);
        let discard = self.discards.get(subscriber, position);
        let (state, fault) = match (letter, stall) {
            (Some(LaneLetter { letter, .. }), stall) if letter.replaying => {
                (DeliveryState::Replaying, stall.or_else(|| Some(letter.as_stall())))
            }
            (Some(LaneLetter { letter, .. }), _) => (DeliveryState::Dead, Some(letter.as_stall())),
            _ if discard.is_some() => (DeliveryState::Discarded, discard.cloned().flatten()),
            (None, Some(stall)) => (DeliveryState::Stuck(stall.state), Some(stall)),
            _ if lane.is_some_and(|lane| (lane.head..=lane.tail).contains(&position)) => (DeliveryState::Pending, None),
            _ if is_set_aside => (DeliveryState::SetAside, None),
            _ => (DeliveryState::Done, None),
        };
        Delivery {
            subscriber: subscriber.into(),
            state,
            attempts: fault.as_ref().map_or(0, |fault| fault.attempts),
            handlers: fault.as_ref().map(|fault| handlers(&fault.handler)).unwrap_or_default(),
            error: fault.map(|fault| fault.error),
        }
    }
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
            Self::SetAside => f.pad("set aside"),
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
        map.serialize_entry("place", &self.place)?;
        map.serialize_entry("event", message.name())?;
        map.serialize_entry("key", &message.key())?;
        map.serialize_entry("topic", &self.topic)?;
        map.serialize_entry("source", &message.source())?;
        map.serialize_entry("stage", &self.stage.to_string())?;
        map.serialize_entry("is_behind_another", &self.is_behind_another)?;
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
