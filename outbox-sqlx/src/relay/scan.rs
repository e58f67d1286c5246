//! The first step of a route: taking the batch.
//!
//! The plain way reads the first rows of `outbox` under the route lock. There is no cursor, so a slow commit is neither
//! skipped nor waited for. Two fast paths sit behind it: [floors](super::floors), and reading ahead.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use outbox::store::{
    FastPath, Flags, LaneNumber, Location, Origin, Page, Position, RosterVersion, Seq, Stored, Unrouted, fitting,
};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{context::Context, floors::Floors};
use crate::{
    sql::{Batch, Conn, Query, Result, row},
    tables::{
        messages::{Bodies, MessageRow},
        state::{self, RouteStart, RouteState},
        unrouted::{self, UnroutedRow},
    },
};

/// A batch is cut at this many bytes, so that large messages do not hold the lock for long.
const MOST_BYTES: usize = 32 << 20;
/// Behind more cancelled rows than this, other delayed messages wait until the cancelling transactions end.
const MOST_HELD: usize = 10_000;
pub const IMMEDIATE: &str =
    "SELECT @columns FROM @outbox t @index(due) WHERE t.@due IS NULL AND t.seq > 0 AND t.seq > $1
                         ORDER BY @immediate_order LIMIT $2";

#[derive(Debug, Clone, Copy)]
pub struct Wanted {
    pub limit: usize,
    pub bodies: Bodies,
}

pub struct Taken {
    pub batch: Page<Unrouted>,
    /// The batch's keys whose last waiting message blocks.
    pub blocked: HashSet<LaneNumber>,
    /// The floor that holds once the batch is routed.
    pub settled: Option<Seq>,
}

/// The batch for the next route, which was read while the last one was written.
struct ReadAhead {
    taken: Taken,
    wanted: Wanted,
    /// As the route before it left them. If either has changed, another relay has routed or a subscription has changed.
    next_position: Position,
    roster: RosterVersion,
    /// Whether `taken.blocked` is known to be right.
    knows_blocked: bool,
}

row! {
    pub struct NewRow {
        seq: Seq = "t.seq",
        flags: Flags = "t.flags",
        queue: i64 = "CASE WHEN t.@due IS NULL THEN 0 WHEN t.@due < @due_1971 THEN 1 ELSE 2 END",
        /// Read in the same snapshot as the row, so that no earlier message of its key can be missed.
        has_scheduled: bool = "CASE WHEN @first_scheduled IS NULL THEN 0 ELSE 1 END",
        message: UnroutedRow,
    }
}

row! {
    struct WaitingRow {
        flags: Flags = "t.flags",
        message: MessageRow,
    }
}

row! {
    struct LastWaiting {
        lane: LaneNumber = "b.lane",
        flags: Option<Flags> = "(SELECT flags FROM @messages t @index(lane)
            WHERE t.lane = b.lane AND t.position >= $1 AND t.position < $2 ORDER BY t.position LIMIT 1)",
    }
}

impl From<NewRow> for Unrouted {
    fn from(row: NewRow) -> Self {
        let origin = if row.queue == 0 { Origin::Immediate(row.seq) } else { Origin::Scheduled(row.seq) };
        Self::new(origin, row.flags, row.message.into())
    }
}

pub struct Scanner {
    context: Arc<Context>,
    floors: Arc<Floors>,
    ahead: Mutex<Option<ReadAhead>>,
}

impl Scanner {
    pub fn new(context: Arc<Context>, floors: Arc<Floors>) -> Self {
        Self { context, floors, ahead: Mutex::default() }
    }

    /// The next messages to route, in order.
    pub async fn take(&self, conn: &mut Conn, start: &RouteStart, wanted: Wanted) -> Result<Taken> {
        let (state, ahead) = (&start.state, self.ahead.lock().take());
        self.floors.check_sequence(start.soundness.last_seq);
        let mut taken = if let Some(after) = state.rescan {
            Taken::new(read_waiting(conn, after, wanted).await?, None)
        } else if let Some(ahead) = self.validate(conn, ahead, start, wanted).await? {
            self.context.options.fast_paths.count(FastPath::ReadAhead);
            if ahead.knows_blocked {
                return Ok(ahead.taken);
            }
            ahead.taken
        } else {
            let settled = self.next_floor(conn).await?;
            let mut batch = read_due(conn, self.floors.scan_from(), start.has_scheduled, wanted).await?;
            if self.floors.confirm(first_immediate(&batch)) {
                Taken::new(batch, settled)
            } else {
                batch = read_due(conn, Seq::default(), true, wanted).await?;
                Taken::new(batch, None)
            }
        };
        taken.blocked = blocked_keys(conn, state, &taken.batch.items).await?;
        Ok(taken)
    }

    /// Notes that a batch was routed and committed. `last` is its last row without a `deliver_at`.
    pub fn routed(&self, last: Option<Seq>, is_complete: bool, settled: Option<Seq>) {
        self.floors.routed(last, is_complete, settled);
    }

    /// The floor that the next scan may set, where a floor pays.
    pub async fn next_floor(&self, conn: &mut Conn) -> Result<Option<Seq>> {
        let Some(writers) = conn.db.dialect.writers() else { return Ok(None) };
        let Some(past_the_dead) = self.floors.measure_against() else { return Ok(None) };
        if !self.floors.is_raised() {
            let from_start = time_first_row(conn, Seq::default()).await?;
            if !self.floors.pays(from_start.saturating_sub(time_first_row(conn, past_the_dead).await?)) {
                return Ok(None);
            }
        }
        Ok(self.floors.observe(conn.fetch_values(Query::new("list the writers", writers)).await?))
    }

    /// Reads the rows after `last`, without the lock and on another connection, for the next route. `after` is the state
    /// that this route will leave, and `blocks` says that it blocks keys, which that connection cannot see yet.
    ///
    /// It is only a saving, so it neither fails a route nor holds one up for long.
    pub async fn read_ahead(&self, last: Seq, after: &RouteState, wanted: Wanted, blocks: bool) -> impl FnOnce() {
        let read = async {
            let mut conn = self.context.db.read().await?;
            // A stale server could have other rows under the same numbers.
            state::clock(&mut conn).await?;
            let settled = self.next_floor(&mut conn).await?;
            let batch = read_immediate(&mut conn, last, wanted).await?;
            let mut ahead = None;
            if let Some(batch) = batch {
                let taken = Taken::new(batch, settled);
                let knows_blocked = !blocks && blocked_keys(&mut conn, after, &taken.batch.items).await?.is_empty();
                ahead = Some(ReadAhead {
                    taken,
                    wanted,
                    next_position: after.next_position,
                    roster: after.roster,
                    knows_blocked,
                });
            }
            conn.commit().await.map(|()| ahead)
        };
        let limit = (self.context.timing.lease / 10).min(Duration::from_secs(1));
        let ahead = timeout(limit, read).await.ok().and_then(Result::ok).flatten();
        // The caller keeps it only if its own route commits.
        move || *self.ahead.lock() = ahead
    }

    /// Gives the batch that was read ahead if it is still what a plain read would start with.
    async fn validate(
        &self,
        conn: &mut Conn,
        ahead: Option<ReadAhead>,
        start: &RouteStart,
        wanted: Wanted,
    ) -> Result<Option<ReadAhead>> {
        let Some(mut ahead) = ahead else { return Ok(None) };
        let is_current = (ahead.next_position, ahead.roster) == (start.state.next_position, start.state.roster);
        if !is_current
            || start.has_scheduled
            || ahead.wanted.limit > wanted.limit
            || (ahead.wanted.bodies.largest.is_none() && wanted.bodies.largest.is_some())
        {
            return Ok(None);
        }
        // If its first row is still the first, no slow commit belongs before it.
        let only_first = Wanted { limit: 1, bodies: Bodies::NONE };
        let Some(first) = read_immediate(conn, self.floors.scan_from(), only_first).await? else { return Ok(None) };
        let identity = |batch: &Page<Unrouted>| batch.items.first().map(|row| (row.origin, row.stored.message.id()));
        ahead.taken.batch.is_complete = first.items.is_empty();
        let is_first = identity(&first) == identity(&ahead.taken.batch) && self.floors.confirm(first_immediate(&first));
        Ok(is_first.then_some(ahead))
    }
}

impl Taken {
    fn new(mut batch: Page<Unrouted>, settled: Option<Seq>) -> Self {
        batch.truncate(fitting(batch.items.iter().map(|unrouted| unrouted.stored.size), MOST_BYTES));
        Self { batch, blocked: HashSet::new(), settled }
    }
}

pub fn immediate_seqs(batch: &Page<Unrouted>) -> impl DoubleEndedIterator<Item = Seq> {
    batch.items.iter().filter_map(|row| if let Origin::Immediate(seq) = row.origin { Some(seq) } else { None })
}

fn first_immediate(batch: &Page<Unrouted>) -> Option<Seq> {
    immediate_seqs(batch).next()
}

async fn fetch_new(conn: &mut Conn, query: Query, after: Seq, wanted: Wanted) -> Result<Vec<NewRow>> {
    let query = query.define("first_scheduled", state::FIRST_SCHEDULED).bind(after).bind(wanted.limit);
    conn.fetch(unrouted::with_bodies(query, wanted.bodies)).await
}

async fn time_first_row(conn: &mut Conn, after: Seq) -> Result<Duration> {
    let began = Instant::now();
    read_immediate(conn, after, Wanted { limit: 1, bodies: Bodies::NONE }).await.map(|_| began.elapsed())
}

/// The first rows without a `deliver_at`. Gives `None` if other rows are due too, and so must be merged with them.
async fn read_immediate(conn: &mut Conn, after: Seq, wanted: Wanted) -> Result<Option<Page<Unrouted>>> {
    let rows = fetch_new(conn, Query::new("read new messages", IMMEDIATE), after, wanted).await?;
    if rows.first().is_some_and(|row| row.has_scheduled) {
        return Ok(None);
    }
    Ok(Some(Page::of(rows.into_iter().map(Unrouted::from).collect(), wanted.limit)))
}

/// The first rows that are due, with delayed ones in their places by time.
async fn read_due(conn: &mut Conn, after: Seq, has_scheduled: bool, wanted: Wanted) -> Result<Page<Unrouted>> {
    if !has_scheduled && let Some(batch) = read_immediate(conn, after, wanted).await? {
        return Ok(batch);
    }
    // A `deliver_at` before 1971 is some language's zero value. Such rows are a queue of their own, in the order of `seq`.
    let query = Query::new(
        "read new and scheduled messages",
        "SELECT * FROM (@immediate) a
         UNION ALL SELECT * FROM (@scheduled AND t.@due < @due_1971 ORDER BY @due, seq LIMIT $2) b
         UNION ALL SELECT * FROM (@scheduled AND t.@due >= @due_1971 AND t.@due <= @due_now ORDER BY @due, seq LIMIT $2) c",
    );
    let query = query
        .define("immediate", IMMEDIATE)
        .define("scheduled", "SELECT @columns FROM @outbox t @index(due) WHERE t.seq > 0");
    let mut limit = wanted.limit;
    let (mut rows, held) = loop {
        let rows = fetch_new(conn, query.clone(), after, Wanted { limit, ..wanted }).await?;
        let held = held_by_others(conn, &rows).await?;
        if held.len() <= limit - wanted.limit || held.len() > MOST_HELD {
            break (rows, held);
        }
        // The rows that are left out must not hide those behind them.
        limit = wanted.limit + 2 * held.len();
    };
    let mut queue = |number| {
        let mut page = Page::of(rows.extract_if(.., |row| row.queue == number).map(Unrouted::from).collect(), limit);
        page.is_complete |= number == 2 && held.len() > MOST_HELD;
        page.items.retain(|row| row.origin.seq().is_none_or(|seq| !held.contains(&seq)));
        page.items.sort_by_key(|row| ((number == 2).then_some(row.stored.ready_at), row.origin.seq()));
        page
    };
    let mut batch = queue(0).merge(queue(1)).merge(queue(2));
    batch.truncate(wanted.limit);
    Ok(batch)
}

/// Locks the delayed rows, and gives those that it could not: they were cancelled just before they fell due, by a transaction
/// that may still be open.
async fn held_by_others(conn: &mut Conn, rows: &[NewRow]) -> Result<HashSet<Seq>> {
    if conn.db.can().has_one_writer {
        return Ok(HashSet::new());
    }
    let mut delayed: HashSet<_> = rows.iter().filter(|row| row.queue == 2).map(|row| row.seq).collect();
    let query = Query::new("lock delayed messages", "SELECT t.seq FROM @lookup_unless_locked(@outbox, t.seq = b.seq)");
    let seqs = Batch::default().int("seq", rows.iter().map(|row| row.seq).filter(|seq| delayed.contains(seq)));
    for locked in conn.fetch_values::<Seq>(query.batch(seqs)).await? {
        delayed.remove(&locked);
    }
    Ok(delayed)
}

/// The next messages that wait for a subscriber to take them.
async fn read_waiting(conn: &mut Conn, after: Location, wanted: Wanted) -> Result<Page<Unrouted>> {
    let sql =
        "SELECT @columns FROM @messages t WHERE t.position < 0 AND t.position < $1 ORDER BY t.position DESC LIMIT $2";
    let query = Bodies { largest: None, ..wanted.bodies }
        .of_messages(Query::new("read waiting messages", sql).bind(after).bind(wanted.limit));
    let unrouted = |row: WaitingRow| {
        let stored = Stored::from(row.message);
        Unrouted::new(Origin::Waiting(stored.position()), row.flags, stored)
    };
    Ok(Page::of(conn.fetch(query).await?.into_iter().map(unrouted).collect(), wanted.limit))
}

/// The batch's keys whose last waiting message, of those decided so far, blocks.
async fn blocked_keys(conn: &mut Conn, state: &RouteState, batch: &[Unrouted]) -> Result<HashSet<LaneNumber>> {
    if !state.blocked {
        return Ok(HashSet::new());
    }
    let keys: BTreeSet<_> = batch.iter().filter_map(|unrouted| unrouted.lane).collect();
    // The zero is bound, so that no planner sees that the index on positions could serve.
    let query = Query::new("find blocked keys", "SELECT @columns FROM @batch")
        .bind(state.rescan.unwrap_or(Location::Waiting(Position::END)))
        .bind(Location::Unrouted);
    let found = conn.fetch::<LastWaiting>(query.batch(Batch::default().int("lane", keys))).await?;
    Ok(found.into_iter().filter(|last| last.flags.is_some_and(|flags| flags.blocks)).map(|last| last.lane).collect())
}
