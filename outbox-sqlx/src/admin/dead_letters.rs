use std::{fmt, str::FromStr, time::SystemTime};

use outbox::{
    Error,
    store::{Lane, LaneId, Letter},
};
use serde::Serialize;
use uuid::Uuid;

use super::{Admin, Filter, PAGE, filter::limit, rfc3339};
use crate::{
    sql::{Conn, Lock, Result, time},
    tables::{lanes, letters, state::State},
};

const FROM: &str =
    "FROM @letters d JOIN @messages t ON t.lane = d.lane AND t.position = d.position WHERE d.position <> 0";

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
    /// The handlers that failed, separated by commas.
    pub handler: String,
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
    pub handler: String,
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

struct Found {
    lane: LaneId,
    letter: Letter,
    report: DeadLetter,
}

#[derive(Clone, Copy, PartialEq)]
enum Remedy {
    Replay,
    Discard,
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
        let found = self.find_letters(filter, "d.replaying = 0", cursor, limit).await?;
        Ok(found.into_iter().map(|found| found.report).collect())
    }

    /// How many dead letters match.
    pub async fn count_dead_letters(&self, filter: &Filter) -> Result<u64> {
        let query = filter.on_letters(&self.db).query(&format!("SELECT count(*) {FROM} AND d.replaying = 0"), "");
        self.db.connect().await?.fetch_one(query, |row| row.count()).await
    }

    /// The dead letters that match, grouped by error, largest group first.
    pub async fn dead_letter_groups(&self, filter: &Filter, groups: usize) -> Result<Vec<DeadLetterGroup>> {
        const ALIKE: &str = "d.subscriber, d.handler, d.event_type, d.error";
        let select = format!("SELECT {ALIKE}, count(*), max(d.dead_at) {FROM} AND d.replaying = 0");
        let query = filter
            .on_letters(&self.db)
            .query(&select, &format!("GROUP BY {ALIKE} ORDER BY 5 DESC, 6 DESC {}", limit(groups)));
        let mut conn = self.db.connect().await?;
        conn.fetch(query, |row| {
            let (subscriber, handler, event, error) = (row.text()?, row.text()?, row.text()?, row.text()?);
            Ok(DeadLetterGroup { subscriber, handler, event, error, count: row.count()?, last_at: time(row.int()?) })
        })
        .await
    }

    /// Delivers the matching dead letters again, and returns how many.
    ///
    /// Each runs in its key's lane, ahead of that key's pending messages, with a fresh count of attempts. Only the
    /// handlers that had not finished run.
    pub async fn replay(&self, filter: &Filter) -> Result<u64> {
        self.mend(filter, Remedy::Replay).await
    }

    /// Gives up on the matching dead letters for good, and returns how many. A lane that they held goes on.
    ///
    /// A filter with an id also stops a replay that is still being retried.
    pub async fn discard(&self, filter: &Filter) -> Result<u64> {
        self.mend(filter, Remedy::Discard).await
    }

    async fn find_letters(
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
            let (subscriber, done) = (lane.subscriber.to_string(), progress.done);
            let (id, key, dead_at) = (row.uuid()?, row.maybe_text()?, time(row.int()?));
            let cursor = Cursor { position, subscriber: subscriber.clone() };
            Ok(Found {
                lane,
                letter,
                report: DeadLetter { id, event, key, subscriber, handler, done, attempts, error, dead_at, cursor },
            })
        })
        .await
    }

    async fn mend(&self, filter: &Filter, remedy: Remedy) -> Result<u64> {
        let replays_too = remedy == Remedy::Discard && filter.id.is_some();
        let filter = &self.as_of_now(filter.clone()).await?;
        let (which, mut cursor, mut total) = (if replays_too { "1 = 1" } else { "d.replaying = 0" }, None, 0);
        loop {
            let page = self.find_letters(filter, which, cursor.as_ref(), PAGE).await?;
            let Some(last) = page.last() else { return Ok(total) };
            cursor = Some(last.report.cursor.clone());
            let mut conn = self.db.begin().await?;
            total += mend_page(&mut conn, page, remedy).await?;
            self.commit_and_wake(conn).await?;
        }
    }
}

fn keys(page: &[Found]) -> Vec<(&LaneId, i64)> {
    page.iter().map(|found| (&found.lane, found.letter.position)).collect()
}

/// Changes the letters under their lanes' locks, and tells each lane to look at them.
async fn mend_page(conn: &mut Conn, mut page: Vec<Found>, remedy: Remedy) -> Result<u64> {
    // With the route lock, nobody else makes a lane.
    let (db, state) = (conn.db.clone(), State::lock(conn).await?);
    let mut rows = lanes::find(conn, page.iter().map(|found| &found.lane).collect(), Lock::Wait).await?;
    // The page was read without locks, and another operator may have been quicker.
    let current = letters::find(conn, &keys(&page)).await?;
    page.retain(|found| current.get(&(found.lane.clone(), found.letter.position)) == Some(&found.letter));

    let change = match remedy {
        Remedy::Discard => db.delete("@letters", letters::keys(&keys(&page))),
        Remedy::Replay => {
            for Found { lane, letter, .. } in &mut page {
                let empty = || Lane::new(lane.clone(), state.next_position, state.next_position - 1, 0, state.now);
                rows.entry(lane.clone()).or_insert_with(empty);
                letter.replaying = true;
            }
            letters::write(&db, &page.iter().map(|found| (&found.lane, &found.letter)).collect::<Vec<_>>(), state.now)
        }
    };
    // After a discard, only a lane that is held, or may be about to be, has anything to look at.
    let mut lanes: Vec<_> = rows
        .into_values()
        .filter(|lane| remedy == Remedy::Replay || lane.letters > 0 || lane.token.is_some())
        .collect();
    for lane in &mut lanes {
        lane.letters += 1;
        lane.wake(state.now);
    }
    conn.execute_all(vec![lanes::write(&db, &lanes), change]).await.map(|()| page.len() as u64)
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
