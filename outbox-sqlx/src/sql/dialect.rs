//! Where the databases need different algorithms. What they only spell differently is in [`Spelling`].

use std::time::Duration;

use outbox::store::{Flags, LaneNumber, Location, Position, Seq};
use uuid::Uuid;

use super::{
    spelling::Spelling,
    template::Query,
    value::{Batch, Value},
};

#[derive(Debug, Clone, Copy)]
pub struct Abilities {
    /// It has one writer at a time, and no row locks.
    pub has_one_writer: bool,
    /// Several writes can be the `WITH` clauses of one statement, and a batch can be inserted as arrays.
    pub chains_writes: bool,
    pub has_returning: bool,
    /// A plan is kept with a prepared statement, however the table grows.
    pub keeps_plans: bool,
    /// A pooler may send each of a connection's transactions to another server process. A statement that is prepared
    /// in one message and run in the next must then be in a transaction, and must not be kept.
    pub may_be_pooled: bool,
    /// Change data capture may publish the inserts into `outbox`.
    pub may_be_captured: bool,
}

/// Marks a relay's transaction as its own, and bounds it on the server in case the relay freezes.
#[derive(Debug, Clone, Copy)]
pub struct Guard {
    pub relay: Uuid,
    pub limit: Duration,
}

/// A row of `outbox`, and what it gets in `outbox_messages`.
#[derive(Debug, Clone, Copy)]
pub struct Move {
    pub seq: Seq,
    pub location: Location,
    pub lane: LaneNumber,
    pub flags: Flags,
}

#[derive(Default)]
pub struct RangeMoves {
    pub queries: Vec<Query>,
    /// The moves that are left to be made row by row.
    pub rest: Vec<Move>,
}

/// The positions `first..=last` of a lane.
#[derive(Debug, Clone, Copy)]
pub struct Range {
    pub lane: LaneNumber,
    pub first: Position,
    pub last: Position,
}

impl Range {
    pub fn batch(ranges: &[Self]) -> Batch {
        Batch::default()
            .int("lane", ranges.iter().map(|range| range.lane))
            .int("head", ranges.iter().map(|range| range.first))
            .int("tail", ranges.iter().map(|range| range.last))
    }
}

/// Sets up a handler's transaction, writes its marks and checks its leases, all in one prepared statement.
pub trait Marking: Sync {
    /// Selects, as one text, the session's settings that `begin_handler` changes and [`settings`](Self::settings) restores.
    fn read_own_settings(&self) -> &'static str;
    /// Comes first in the transaction, and makes a kept plan safe.
    fn before_marks(&self) -> &'static str;
    /// Expressions, to be evaluated once, that set the transaction up. `$1` is the text of the session's settings.
    fn settings(&self, guard: Guard) -> String;
    /// An expression for the number of the transaction, which is null once it has been rolled back.
    fn transaction_id(&self) -> &'static str;
}

/// Every method that gives text gives a template.
pub trait Dialect: Send + Sync {
    fn spelling(&self) -> &'static Spelling;
    fn abilities(&self) -> Abilities;

    /// The script of each version, from 1. Each can be run again. One that has been released is never edited.
    fn migrations(&self) -> &'static [&'static str];
    fn create_schema(&self, _schema: &str) -> String {
        String::new()
    }
    /// Begins a transaction, once no other process is migrating.
    fn begin_migration(&self) -> &'static str;
    /// Makes `seq` count in order again, from above every row of `outbox`.
    fn repair_seq(&self) -> &'static str {
        ""
    }

    /// Begins a transaction in which each statement sees what has been committed before it. No limit that the
    /// application has set is ever loosened.
    fn begin(&self, guard: Option<Guard>) -> String;
    /// Gives a direct connection's session the settings of [`begin`](Self::begin), where that saves each transaction work.
    fn tune_session(&self, _guard: Guard) -> Option<String> {
        None
    }
    fn commit(&self, _guard: Option<Guard>) -> &'static str {
        "COMMIT"
    }
    /// Begins a handler's transaction, at the application's isolation level. A relay numbers its connections by `slot`.
    /// Where there is a [`marking`](Self::marking), that sets the guard.
    fn begin_handler(&self, guard: Guard, slot: usize) -> String;
    /// The database's own way to write a handler's marks, if it has a cheaper one than the plain statements.
    fn marking(&self) -> Option<&'static dyn Marking> {
        None
    }
    /// Gives the name of the connection's database, where a handler can change that and nothing can change it back.
    fn current_database(&self) -> Option<&'static str> {
        None
    }
    /// Lists the sessions in which a relay with this many slots has a transaction on this outbox.
    fn sessions_of(&self, _relay: Uuid, _slots: usize) -> Option<Query> {
        None
    }
    fn end_session(&self, _session: i64) -> String {
        String::new()
    }
    /// Gives a row if the connection goes straight to the server, where it [may be pooled](Abilities::may_be_pooled).
    fn is_direct(&self) -> &'static str {
        "SELECT 1"
    }

    /// A value to insert, in a form that the character set of the application's connection cannot garble.
    fn for_any_connection(&self, value: Value) -> Value {
        value
    }

    /// Moves what it can of these rows by ranges of `seq`. They are in ascending order, and have no `deliver_at`.
    ///
    /// The caller defines `@insert_messages`, whose columns are the position, the lane and the flags, followed by
    /// `@copied` of the row `t`. Where writes can be chained, it is one statement, and the caller also defines `@only_if`, a
    /// further condition, and `@returning`. `pays` says whether a run of this many consecutive rows is worth statements
    /// of its own.
    fn move_by_ranges(&self, moves: Vec<Move>, pays: &dyn Fn(usize) -> bool) -> RangeMoves;
    /// Selects `@columns` of the first `limit` messages `t` in each range.
    fn read_ranges(&self, ranges: &[Range], limit: usize) -> Vec<Query>;

    /// The call that wakes the relays of other processes when the transaction commits.
    fn notification(&self, _payload: &'static str) -> Option<String> {
        None
    }
    /// Lists the transactions that may yet commit rows to `outbox`, where old rows slow its scans. A null is one that
    /// cannot be followed.
    fn writers(&self) -> Option<&'static str> {
        None
    }
}
