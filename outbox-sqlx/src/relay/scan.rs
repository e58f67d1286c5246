//! Reading the batch to route. In a backlog, each is read while the one before it is written.

use std::time::Duration;

use outbox::store::Unrouted;
use tokio::time::timeout;

use super::Relay;
use crate::{
    sql::{Conn, Query, Result},
    tables::messages::{self, Bodies},
};

/// A batch is cut at this many bytes, so that large messages do not hold the lock for long.
const MOST_BYTES: usize = 32 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Wanted {
    pub limit: usize,
    pub bodies: Bodies,
}

pub struct Scan {
    wanted: Wanted,
    pub batch: Vec<Unrouted>,
    /// Whether it is all that there is to route.
    pub complete: bool,
    /// The floor that holds once it is routed.
    pub settled: Option<i64>,
}

/// The batch for the next route, which comes at once.
pub struct Ahead {
    pub scan: Scan,
    /// While the counter stands here, no other relay has routed any of it.
    pub next_position: i64,
}

impl Scan {
    fn new(wanted: Wanted, mut batch: Vec<Unrouted>, settled: Option<i64>) -> Self {
        let fitting = fitting(batch.iter().map(|unrouted| unrouted.stored.size));
        let complete = batch.len() < wanted.limit && fitting == batch.len();
        batch.truncate(fitting);
        Self { wanted, batch, complete, settled }
    }
}

impl Relay {
    /// The first rows of `outbox`, under the route lock. There is no cursor, so a slow commit is neither skipped nor
    /// waited for.
    pub(super) async fn scan(&self, conn: &mut Conn, wanted: Wanted, ahead: Option<Scan>) -> Result<Scan> {
        let floor = self.floors.seq();
        if let Some(ahead) =
            ahead.filter(|ahead| ahead.wanted.limit <= wanted.limit && ahead.wanted.bodies >= wanted.bodies)
        {
            // If its first row is still the first, no slow commit belongs before it.
            let first = self.read_after(conn, floor, Wanted { limit: 1, bodies: Bodies::None }).await?;
            let identity = |batch: &[Unrouted]| batch.first().map(|row| (row.origin, row.stored.message.id()));
            if identity(&first) == identity(&ahead.batch) {
                return Ok(Scan { complete: first.is_empty(), ..ahead });
            }
        }
        self.scan_after(conn, floor, wanted).await
    }

    /// The rows after `seq`, without the lock. It is only a saving, so it neither fails a route nor holds one up for long.
    pub(super) async fn scan_ahead(&self, seq: i64, wanted: Wanted) -> Option<Scan> {
        let read = async {
            // A transaction, for its plans and its isolation level, unless that would take the write lock.
            let mut conn =
                if self.db.dialect.has_one_writer() { self.db.connect().await? } else { self.db.begin().await? };
            let scan = self.scan_after(&mut conn, seq, wanted).await?;
            conn.commit().await.map(|()| scan)
        };
        timeout((self.timing.lease / 10).min(Duration::from_secs(1)), read).await.ok()?.ok()
    }

    /// The next messages that wait for a taker, after the one at `position`.
    pub(super) async fn scan_waiting(&self, conn: &mut Conn, position: i64, wanted: Wanted) -> Result<Scan> {
        let sql = format!(
            "SELECT t.position, t.flags, {} FROM @messages t WHERE t.position < 0 AND t.position < $1
             ORDER BY t.position DESC LIMIT $2",
            messages::columns(Bodies::None)
        );
        Ok(Scan::new(wanted, read(conn, Query::new(sql).bind(position).bind(wanted.limit)).await?, None))
    }

    async fn scan_after(&self, conn: &mut Conn, seq: i64, wanted: Wanted) -> Result<Scan> {
        let settled = match self.db.dialect.writers().filter(|_| self.floors.wants_writers()) {
            Some(sql) => self.floors.observe(conn.fetch(Query::new(sql), |row| row.maybe_text()).await?),
            None => None,
        };
        Ok(Scan::new(wanted, self.read_after(conn, seq, wanted).await?, settled))
    }

    async fn read_after(&self, conn: &mut Conn, seq: i64, wanted: Wanted) -> Result<Vec<Unrouted>> {
        let dialect = self.db.dialect;
        let sql = format!(
            "SELECT t.seq, t.flags, {} FROM @outbox t {} WHERE t.{} IS NULL AND t.seq > 0 AND t.seq > $1
             ORDER BY {} LIMIT $2",
            messages::unrouted_columns(&self.db, wanted.bodies),
            dialect.hint("due"),
            dialect.due().0,
            dialect.undelayed_order()
        );
        read(conn, Query::new(sql).bind(seq).bind(wanted.limit)).await
    }
}

async fn read(conn: &mut Conn, query: Query) -> Result<Vec<Unrouted>> {
    conn.fetch(query, |row| Ok(Unrouted::new(row.int()?, row.int()?.into(), messages::read(row)?))).await
}

/// How many of these sizes make a batch: at least one.
pub fn fitting(sizes: impl Iterator<Item = usize>) -> usize {
    let before_each = sizes.scan(0_usize, |sum, size| Some(std::mem::replace(sum, sum.saturating_add(size))));
    before_each.take_while(|&bytes| bytes < MOST_BYTES).count()
}
