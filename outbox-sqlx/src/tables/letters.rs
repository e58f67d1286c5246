use std::collections::HashMap;

use outbox::store::{LaneId, Letter};

use super::{lanes, progress_to_json};
use crate::sql::{Batch, Conn, Db, Lock, Query, Result, Row};

pub const COLUMNS: &str = "d.position, d.event_type, d.handler, d.error, d.attempts, d.progress, d.replaying";

pub fn read(row: &mut Row<'_>) -> Result<Letter> {
    Ok(Letter {
        position: row.int()?,
        name: row.text()?,
        handler: row.text()?,
        error: row.text()?,
        attempts: row.int()?.try_into().unwrap_or(u32::MAX),
        progress: row.json()?.unwrap_or_default(),
        replaying: row.int()? != 0,
    })
}

pub fn keys(letters: &[(&LaneId, i64)]) -> Batch {
    lanes::keys(letters.iter().map(|(id, _)| *id)).int("position", letters.iter().map(|(_, position)| *position))
}

/// Reads those that exist, by lane and position.
pub async fn find(conn: &mut Conn, letters: &[(&LaneId, i64)]) -> Result<HashMap<(LaneId, i64), Letter>> {
    let columns = format!("t.lane, t.subscriber, {}", COLUMNS.replace("d.", "t."));
    let probe = conn.db.dialect.probe(
        "@letters",
        &columns,
        &format!("{} AND t.position = b.position", lanes::ON_KEY),
        Lock::None,
    );
    let found =
        conn.fetch(Query::new(probe).batch(keys(letters)), |row| Ok((lanes::read_id(row)?, read(row)?))).await?;
    Ok(found.into_iter().map(|(lane, letter)| ((lane, letter.position), letter)).collect())
}

pub fn write(db: &Db, letters: &[(&LaneId, &Letter)], now: i64) -> Query {
    let all = || letters.iter().map(|(_, letter)| letter);
    let batch = keys(&letters.iter().map(|(id, letter)| (*id, letter.position)).collect::<Vec<_>>())
        .int("dead_at", all().map(|_| now))
        .int("attempts", all().map(|letter| i64::from(letter.attempts)))
        .int("replaying", all().map(|letter| i64::from(letter.replaying)))
        .text("event_type", all().map(|letter| letter.name.clone()))
        .text("handler", all().map(|letter| letter.handler.clone()))
        .text("error", all().map(|letter| letter.error.clone()))
        .text("progress", all().map(|letter| progress_to_json(&letter.progress)));
    let values = batch.names().split_off(3);
    db.upsert("@letters", "lane, position, subscriber", batch, &[], &values)
}
