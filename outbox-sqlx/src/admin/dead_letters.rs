use std::{fmt, str::FromStr, time::SystemTime};

use outbox::{
    Error,
    store::{LaneId, Letter},
};
use serde::Serialize;
use uuid::Uuid;

use super::{Admin, Filter, filter::limit, handlers, rfc3339};
use crate::{
    sql::{Result, time},
    tables::{lanes, letters},
};

const FROM: &str =
    "FROM @letters d JOIN @messages t ON t.lane = d.lane AND t.position = d.position WHERE d.position <> 0";
/// Those that are not being replayed.
pub(super) const DEAD: &str = "d.replaying = 0";

/// A message that one subscriber gave up on. [`Admin::message`] has its payload.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The message's id.
    pub id: Uuid,
    /// The event's name.
    pub event: String,
    /// The message's key.
    pub key: Option<String>,
    /// Who gave up.
    pub subscriber: String,
    /// The handlers that failed.
    pub handlers: Vec<String>,
    /// The handlers that had finished, and that a replay leaves out.
    pub done: Vec<String>,
    /// How many attempts were made.
    pub attempts: u32,
    /// The last error.
    pub error: String,
    /// When it was given up on.
    #[serde(serialize_with = "rfc3339")]
    pub dead_at: SystemTime,
    /// Pass the last one of a page to [`Admin::dead_letters_after`] for the next.
    pub cursor: Cursor,
}

/// A place in the list of dead letters. It can be printed and parsed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor {
    position: i64,
    subscriber: String,
}

/// Dead letters that failed alike.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DeadLetterGroup {
    /// Who gave up.
    pub subscriber: String,
    /// The handlers that failed.
    pub handlers: Vec<String>,
    /// The event's name.
    pub event: String,
    /// The error.
    pub error: String,
    /// How many there are.
    pub count: u64,
    /// When the last was given up on.
    #[serde(serialize_with = "rfc3339")]
    pub last_at: SystemTime,
}

pub(super) struct Found {
    pub lane: LaneId,
    pub letter: Letter,
    pub report: DeadLetter,
}

impl Admin {
    /// The first dead letters that match, in the order of their messages. Those being replayed are not listed.
    pub async fn dead_letters(&self, filter: &Filter, limit: usize) -> Result<Vec<DeadLetter>> {
        self.dead_letters_after(filter, None, limit).await
    }

    /// The page that follows `cursor`.
    pub async fn dead_letters_after(
        &self,
        filter: &Filter,
        cursor: Option<&Cursor>,
        limit: usize,
    ) -> Result<Vec<DeadLetter>> {
        let found = self.find_letters(filter, DEAD, cursor, limit).await?;
        Ok(found.into_iter().map(|found| found.report).collect())
    }

    /// How many dead letters match.
    pub async fn count_dead_letters(&self, filter: &Filter) -> Result<u64> {
        self.count_letters(filter, DEAD).await
    }

    /// The dead letters that match, grouped by error, largest group first.
    pub async fn dead_letter_groups(&self, filter: &Filter, groups: usize) -> Result<Vec<DeadLetterGroup>> {
        const ALIKE: &str = "d.subscriber, d.handler, d.event_type, d.error";
        let select = format!("SELECT {ALIKE}, count(*), max(d.dead_at) {FROM} AND {DEAD}");
        let query = filter
            .on_letters(&self.db)
            .query(&select, &format!("GROUP BY {ALIKE} ORDER BY 5 DESC, 6 DESC {}", limit(groups)));
        let mut conn = self.db.connect().await?;
        conn.fetch(query, |row| {
            let (subscriber, handlers, event, error) = (row.text()?, handlers(&row.text()?), row.text()?, row.text()?);
            Ok(DeadLetterGroup { subscriber, handlers, event, error, count: row.count()?, last_at: time(row.int()?) })
        })
        .await
    }

    pub(super) async fn count_letters(&self, filter: &Filter, which: &str) -> Result<u64> {
        let query = filter.on_letters(&self.db).query(&format!("SELECT count(*) {FROM} AND {which}"), "");
        self.db.connect().await?.fetch_one(query, |row| row.count()).await
    }

    pub(super) async fn find_letters(
        &self,
        filter: &Filter,
        which: &str,
        after: Option<&Cursor>,
        rows: usize,
    ) -> Result<Vec<Found>> {
        let mut conditions = filter.on_letters(&self.db);
        if let Some(Cursor { position, subscriber }) = after {
            conditions.add("d.position >= ?", Some(*position));
            conditions.add(&format!("(d.position > {position} OR d.subscriber > ?)"), Some(&**subscriber));
        }
        let select = format!(
            "SELECT d.lane, d.subscriber, {}, t.id, t.aggregate_id, d.dead_at {FROM} AND {which}",
            letters::COLUMNS
        );
        let query = conditions.query(&select, &format!("ORDER BY d.position, d.subscriber {}", limit(rows)));
        let mut conn = self.db.connect().await?;
        conn.fetch(query, |row| {
            let (lane, letter) = (lanes::read_id(row)?, letters::read(row)?);
            let Letter { position, name: event, handler, error, attempts, progress, .. } = letter.clone();
            let (subscriber, handlers, done) = (lane.subscriber.to_string(), handlers(&handler), progress.done);
            let (id, key, dead_at) = (row.uuid()?, row.maybe_text()?, time(row.int()?));
            let cursor = Cursor { position, subscriber: subscriber.clone() };
            Ok(Found {
                lane,
                letter,
                report: DeadLetter { id, event, key, subscriber, handlers, done, attempts, error, dead_at, cursor },
            })
        })
        .await
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.position, self.subscriber)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |(position, subscriber): (&str, &str)| {
            Some(Self { position: position.parse().ok()?, subscriber: subscriber.into() })
        };
        text.trim()
            .split_once('.')
            .and_then(parse)
            .ok_or_else(|| Error::Invalid(format!("{text:?} is not a dead letter's cursor")))
    }
}

impl Serialize for Cursor {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
