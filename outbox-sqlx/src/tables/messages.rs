use outbox::store::{Columns, Stored};

use crate::sql::{Db, Result, Row, time};

/// Which bodies to read along with the other columns.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Bodies {
    None,
    /// Those small enough that a whole batch of them fits in memory.
    Small,
    All,
}

fn select(position: &str, created_at: &str, ready_at: &str, size: &str, body: &str, bodies: Bodies) -> String {
    let body = match bodies {
        Bodies::None => "NULL, NULL".into(),
        Bodies::Small => {
            format!("CASE WHEN {size} <= 4096 THEN t.headers END, CASE WHEN {size} <= 4096 THEN {body} END")
        }
        Bodies::All => format!("t.headers, {body}"),
    };
    format!(
        "t.id, t.event_type, t.aggregate_id, t.topic, t.source, t.content_type, {position}, {created_at}, {ready_at}, {size}, {body}"
    )
}

/// For a row `t` of `outbox_messages`.
pub fn columns(bodies: Bodies) -> String {
    select("t.position", "t.created_at", "t.ready_at", "t.size", "t.payload", bodies)
}

/// For a row `t` of `outbox`, whose position is 0.
pub fn unrouted_columns(db: &Db, bodies: Bodies) -> String {
    select("0", &db.dialect.micros("t.created_at"), &ready_at(db), db.dialect.size(), db.dialect.body(), bodies)
}

/// When a row `t` of `outbox` was enqueued, or falls due.
pub fn ready_at(db: &Db) -> String {
    db.dialect.micros("coalesce(t.deliver_at, t.ready_at, t.created_at)")
}

pub fn read(row: &mut Row<'_>) -> Result<Stored> {
    let columns = Columns {
        id: row.uuid()?,
        name: row.text()?,
        key: row.maybe_text()?,
        topic: row.maybe_text()?,
        source: row.maybe_text()?,
        content_type: row.maybe_text()?,
        position: row.int()?,
        created_at: time(row.int()?),
        ready_at: time(row.int()?),
        size: row.count()?.try_into().unwrap_or(usize::MAX),
        headers: row.bytes()?,
        payload: row.bytes()?,
    };
    Ok(columns.into())
}
