//! The row that is the route lock, with the counter of positions, and the row that is the history lock.

use outbox::{
    Error,
    store::{BackfillId, DbTime, Location, Position, RosterVersion, Seq, ServerRun},
};

use crate::sql::{Conn, Query, Result, row};

row! {
    #[derive(Debug, Clone, Copy, PartialEq)]
    pub struct RouteState {
        pub next_position: Position = "s.next_position",
        pub roster: RosterVersion = "s.roster",
        /// While the waiting messages are being routed again: the last one that is done, or `Unrouted` before the first.
        pub rescan: Option<Location> = "s.rescan",
        /// Whether any waiting message may block its key.
        pub blocked: bool = "s.blocked",
        /// Belongs to [`lanes`](super::lanes), which notes here whether it must look further than its rows.
        pub lanes_note: bool = "s.packed",
        pub now: DbTime = "@now",
        pub server: ServerRun = "@server_run",
        is_read_only: bool = "CASE WHEN @is_read_only THEN 1 ELSE 0 END",
    }
}

row! {
    /// What a restore or an administrator may have broken.
    pub struct Soundness {
        /// The last number that `seq` has given out, where that can be known.
        pub last_seq: Option<Seq> = "@last_seq",
        seq_fault: i64 = "@seq_fault",
        last_routed: Option<Position> = "(SELECT position FROM @messages WHERE position > 0 ORDER BY position DESC LIMIT 1)",
        last_waiting: Option<Position> = "(SELECT -position FROM @messages WHERE position < 0 ORDER BY position LIMIT 1)",
    }
}

row! {
    /// All that a route starts from.
    pub struct RouteStart {
        pub state: RouteState,
        pub soundness: Soundness,
        /// Whether a row's `deliver_at` has passed.
        pub has_scheduled: bool = "CASE WHEN @first_scheduled IS NULL THEN 0 ELSE 1 END",
    }
}

row! {
    pub struct Clock {
        pub now: DbTime = "@now",
        pub server: ServerRun = "@server_run",
        pub roster: RosterVersion = "s.roster",
        is_read_only: bool = "CASE WHEN @is_read_only THEN 1 ELSE 0 END",
    }
}

row! {
    /// Whoever removes routed messages, or reads them for a backfill, has this row locked.
    pub struct HistoryLock {
        /// The backfill that was last worked on, and the position at which it goes on.
        pub backfill: BackfillId = "s.roster",
        pub cursor: Position = "s.next_position",
    }
}

/// What to do about a lock that another has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfLocked {
    Wait,
    GiveUp,
}

impl HistoryLock {
    pub async fn take(conn: &mut Conn, if_locked: IfLocked) -> Result<Option<Self>> {
        let sql = "SELECT @columns FROM @state s WHERE s.id = 2 @locking";
        match if_locked {
            IfLocked::Wait => conn
                .fetch_one(Query::new("take the history lock", sql).define("locking", "@for_update"))
                .await
                .map(Some),
            IfLocked::GiveUp => {
                conn.fetch_first(Query::new("try the history lock", sql).define("locking", "@skip_locked")).await
            }
        }
    }

    pub fn write(&self) -> Query {
        let sql = "UPDATE @state SET roster = $1, next_position = $2 WHERE id = 2";
        Query::new("write a backfill's cursor", sql).bind(self.backfill).bind(self.cursor)
    }
}

/// Notes that a message which was routed at this time has been pruned. The history lock's row keeps that time in `rescan`.
pub fn note_pruned(routed_at: DbTime) -> Query {
    let sql = "UPDATE @state SET rescan = $1 WHERE id = 2 AND coalesce(rescan, 0) < $1";
    Query::new("note how far history is pruned", sql).bind(routed_at)
}

/// When the newest message that has been pruned was routed.
pub async fn pruned_until(conn: &mut Conn) -> Result<Option<DbTime>> {
    let query = Query::new("read how far history is pruned", "SELECT rescan FROM @state WHERE id = 2");
    Ok(conn.fetch_value::<Option<DbTime>>(query).await?.flatten())
}

/// A row of `outbox` whose `deliver_at` has passed, or null.
pub const FIRST_SCHEDULED: &str =
    "(SELECT seq FROM @outbox @index(due) WHERE @due <= @due_now AND seq > 0 ORDER BY @due, seq LIMIT 1)";

impl RouteStart {
    /// Takes the route lock, unless another relay has it.
    pub async fn try_lock(conn: &mut Conn) -> Result<Option<Self>> {
        let query = Query::new("try the route lock", "SELECT @columns FROM @state s WHERE s.id = 1 @skip_locked");
        let start: Option<Self> = conn.fetch_first(query.define("first_scheduled", FIRST_SCHEDULED)).await?;
        conn.refuse_if_read_only(start.as_ref().is_some_and(|start| start.state.is_read_only)).map(|()| start)
    }

    /// Reads it without the lock, and from a read-only server too.
    pub async fn read(conn: &mut Conn) -> Result<Option<Self>> {
        let query = Query::new("check the counters", "SELECT @columns FROM @state s WHERE s.id = 1");
        conn.fetch_first(query.define("first_scheduled", FIRST_SCHEDULED)).await
    }

    /// The counter must be at least this, going by the stored messages.
    pub fn least_position(&self) -> Position {
        self.soundness.last_routed.max(self.soundness.last_waiting).unwrap_or_default().next()
    }

    pub fn has_seq_fault(&self) -> bool {
        self.soundness.seq_fault != 0
    }

    /// Fails if routing would give a position twice, or take messages out of order. `subscribed_at` is the latest
    /// position that the topology names.
    pub fn refuse_if_unsound(&self, subscribed_at: Position) -> Result<()> {
        let fault = match self.soundness.seq_fault {
            _ if self.state.next_position < self.least_position().max(subscribed_at) => {
                "the outbox's counter of positions is behind its messages, as after a restore of data only"
            }
            0 => return Ok(()),
            1 => "the sequence of the outbox's column `seq` has been set back below rows that exist",
            _ => {
                "the sequence of the outbox's column `seq` has a CACHE or counts down, which breaks the order of messages"
            }
        };
        Err(Error::Schema(format!("{fault}: run `outbox migrate`, or call `Outbox::migrate`, to repair it")))
    }
}

impl RouteState {
    /// Waits for the route lock.
    pub async fn lock(conn: &mut Conn) -> Result<Self> {
        let query = Query::new("take the route lock", "SELECT @columns FROM @state s WHERE s.id = 1 @for_update");
        let state: Self = conn.fetch_one(query).await?;
        conn.refuse_if_read_only(state.is_read_only).map(|()| state)
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// Has the router look at every waiting message again, before any newer one.
    pub fn start_rescan(&mut self) {
        self.rescan = Some(Location::Unrouted);
        self.blocked = false;
    }

    /// Takes the route lock without waiting and writes, if the state is still `before`, which has no rescan, block or note.
    /// It returns a row if it did.
    pub fn write_if_still(&self, before: &Self) -> Query {
        let sql = "UPDATE @state SET next_position = $1, blocked = $2 WHERE id = (SELECT id FROM @state WHERE id = 1
                   AND next_position = $3 AND roster = $4 AND rescan IS NULL AND blocked = 0 AND packed = 0 @skip_locked)
                   RETURNING 1";
        let query = Query::new("write the route state unless it has changed", sql);
        query.bind(self.next_position).bind(self.blocked).bind(before.next_position).bind(before.roster)
    }

    pub fn write(&self) -> Query {
        Query::new(
            "write the route state",
            "UPDATE @state SET next_position = $1, roster = $2, rescan = $3, blocked = $4, packed = $5 WHERE id = 1",
        )
        .bind(self.next_position)
        .bind(self.roster)
        .bind(self.rescan)
        .bind(self.blocked)
        .bind(self.lanes_note)
    }
}

/// The clock and the roster's version. It fails on a read-only server.
pub async fn clock(conn: &mut Conn) -> Result<Clock> {
    let clock: Clock =
        conn.fetch_one(Query::new("read the clock", "SELECT @columns FROM @state s WHERE s.id = 1")).await?;
    conn.refuse_if_read_only(clock.is_read_only).map(|()| clock)
}

/// The clock, for a report that a read-only server may give too.
pub async fn now(conn: &mut Conn) -> Result<DbTime> {
    conn.fetch_value(Query::new("read the time", "SELECT @now")).await?.ok_or_else(|| Error::internal("no time"))
}

/// The position that the next message gets, read without the lock.
pub async fn next_position(conn: &mut Conn) -> Result<Position> {
    let query = Query::new("read the next position", "SELECT next_position FROM @state WHERE id = 1");
    conn.fetch_value(query).await?.ok_or_else(Conn::rows_are_missing)
}
