//! The row that is the route lock.

use outbox::Error;

use crate::sql::{Conn, Lock, Query, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct State {
    pub next_position: i64,
    /// The roster's version.
    pub roster: i64,
    /// While waiting messages are being looked at again: the position above which that is done.
    pub rescan: Option<i64>,
    /// Whether any waiting message may block its key.
    pub blocked: bool,
    /// Whether any subscriber may have a pack.
    pub packed: bool,
    pub now: i64,
    /// Whether a delayed message has fallen due.
    pub fell_due: bool,
}

impl State {
    /// `None` if it is locked and `lock` is `Skip`.
    pub async fn read(conn: &mut Conn, lock: Lock) -> Result<Option<Self>> {
        let (dialect, (due, now)) = (conn.db.dialect, conn.db.dialect.due());
        let sql = format!(
            "SELECT next_position, roster, rescan, blocked, packed, @now,
                (SELECT seq FROM @outbox {} WHERE {due} <= {now} AND seq > 0 ORDER BY {due}, seq LIMIT 1)
             FROM @state WHERE id = 1 {}",
            dialect.hint("due"),
            dialect.lock(lock)
        );
        conn.fetch_first(Query::new(sql), |row| {
            let (next_position, roster, rescan, blocked) = (row.int()?, row.int()?, row.maybe_int()?, row.int()? != 0);
            let (packed, now, fell_due) = (row.int()? != 0, row.int()?, row.maybe_int()?.is_some());
            Ok(Self { next_position, roster, rescan, blocked, packed, now, fell_due })
        })
        .await
    }

    pub async fn lock(conn: &mut Conn) -> Result<Self> {
        Self::read(conn, Lock::Wait)
            .await?
            .ok_or_else(|| Error::Schema("the outbox's state row is missing: restore it".into()))
    }

    /// Has route look at every waiting message again, before any newer one.
    pub fn rescan(&mut self) {
        (self.rescan, self.blocked) = (Some(0), false);
    }

    pub fn write(&self) -> Query {
        Query::new(
            "UPDATE @state SET next_position = $1, roster = $2, rescan = $3, blocked = $4, packed = $5 WHERE id = 1",
        )
        .bind(self.next_position)
        .bind(self.roster)
        .bind(self.rescan)
        .bind(i64::from(self.blocked))
        .bind(i64::from(self.packed))
    }
}

/// The database's clock, and the roster's version.
pub async fn clock(conn: &mut Conn) -> Result<(i64, i64)> {
    conn.fetch_one(Query::new("SELECT @now, roster FROM @state WHERE id = 1"), |row| Ok((row.int()?, row.int()?))).await
}
