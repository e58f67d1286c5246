//! Reading the batch to route. In a backlog, each is read while the one before it is written.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use outbox::store::{Flags, Unrouted};
use tokio::time::timeout;

use super::Relay;
use crate::{
    sql::{Batch, Conn, Query, Result, Row},
    tables::{
        messages::{self, Bodies},
        state::State,
    },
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
    /// Whether it is known that none of its keys is blocked.
    pub is_clear: bool,
}

/// The batch for the next route, which comes at once.
pub struct Ahead {
    scan: Scan,
    /// As the route before it leaves it.
    state: State,
}

impl Ahead {
    /// The batch, unless another relay may have routed some of it, or blocked one of its keys.
    fn unless_overtaken(self, now: &State) -> Option<Scan> {
        Some(self.scan).filter(|_| (self.state.next_position, self.state.roster) == (now.next_position, now.roster))
    }
}

impl Scan {
    fn new(wanted: Wanted, mut batch: Vec<Unrouted>, settled: Option<i64>) -> Self {
        let fitting = fitting(batch.iter().map(|unrouted| unrouted.stored.size));
        let complete = batch.len() < wanted.limit && fitting == batch.len();
        batch.truncate(fitting);
        Self { wanted, batch, complete, settled, is_clear: false }
    }
}

impl Relay {
    /// The first rows of `outbox`, under the route lock. There is no cursor, so a slow commit is neither skipped nor
    /// waited for.
    pub(super) async fn scan(
        &self,
        conn: &mut Conn,
        state: &State,
        wanted: Wanted,
        ahead: Option<Ahead>,
    ) -> Result<Scan> {
        let (floor, ahead) = (self.floors.seq(), ahead.and_then(|ahead| ahead.unless_overtaken(state)));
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
    /// `blocks` says that the batch being written blocks keys, which cannot be seen yet.
    pub(super) async fn scan_ahead(&self, seq: i64, state: State, wanted: Wanted, blocks: bool) -> Option<Ahead> {
        let read = async {
            // A transaction, for its plans and its isolation level, unless that would take the write lock.
            let mut conn =
                if self.db.dialect.has_one_writer() { self.db.connect().await? } else { self.db.begin().await? };
            let mut scan = self.scan_after(&mut conn, seq, wanted).await?;
            scan.is_clear = !blocks && self.blocked_keys(&mut conn, &state, &scan.batch).await?.is_empty();
            conn.commit().await.map(|()| Ahead { scan, state })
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

    /// The batch's keys whose last waiting message, of those decided so far, blocks.
    pub(super) async fn blocked_keys(
        &self,
        conn: &mut Conn,
        state: &State,
        batch: &[Unrouted],
    ) -> Result<HashSet<i64>> {
        let keys: BTreeSet<_> = batch.iter().filter(|_| state.blocked).filter_map(|unrouted| unrouted.lane).collect();
        // The zero is bound, so that no planner sees that the index on positions could serve.
        let sql = format!(
            "SELECT b.lane, (SELECT flags FROM @messages t {}
                WHERE t.lane = b.lane AND t.position >= $1 AND t.position < $2 ORDER BY t.position LIMIT 1) FROM @batch",
            self.db.dialect.hint("lane")
        );
        let query = Query::new(sql).bind(state.rescan.unwrap_or(i64::MIN)).bind(0_i64);
        let read = |row: &mut Row<'_>| Ok((row.int()?, Flags::from(row.maybe_int()?.unwrap_or(0))));
        let found = conn.fetch(query.batch(Batch::default().int("lane", keys)), read).await?;
        Ok(found.into_iter().filter(|(_, flags)| flags.blocks).map(|(lane, _)| lane).collect())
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
