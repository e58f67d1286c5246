use std::time::Duration;

use async_trait::async_trait;
use uuid::Uuid;

use super::{Batch, Conn, Move, Names, Query, Result, Statement, runs};

/// Marks a relay's transaction as its own, and bounds it on the server in case the relay freezes.
#[derive(Debug, Clone, Copy)]
pub struct Guard {
    pub relay: Uuid,
    pub limit: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lock {
    None,
    Wait,
    Skip,
}

/// What the databases spell differently. Every method gives a template, as [`Query`] takes it.
///
/// In the batch operations the table is `t`, the batch `b`, and `on` a condition on the table's primary key. Each
/// must look rows up one by one, whatever the planner believes about the table.
#[async_trait]
pub trait Dialect: Send + Sync {
    /// The script that makes the tables. It can be run again.
    fn schema(&self, names: &Names) -> String;
    /// Begins a migration, one at a time.
    fn begin_migration(&self, names: &Names) -> String;

    /// Gives 1 if the script has run to its end, where running it again takes locks on the tables.
    fn is_migrated(&self) -> Option<&'static str> {
        None
    }

    fn quote(&self) -> &'static str {
        "\""
    }
    fn placeholder(&self, _number: usize, sql: &mut String) {
        sql.push('?');
    }
    fn batch(&self, batch: Batch, out: &mut Statement);
    /// Whether several writes can be the `WITH` clauses of one statement, and a batch can be inserted as arrays.
    fn combines(&self) -> bool {
        false
    }
    /// Whether `RETURNING` works.
    fn returns(&self) -> bool {
        true
    }
    /// Whether a plan is kept with a prepared statement, however the table grows.
    fn caches_plans(&self) -> bool {
        false
    }
    /// Whether the database has one writer at a time, and no row locks.
    fn has_one_writer(&self) -> bool {
        false
    }

    /// Begins a transaction in which each statement sees what has been committed before it.
    fn begin(&self, guard: Option<Guard>) -> String;
    fn commit(&self, _guard: Option<Guard>) -> &'static str {
        "COMMIT"
    }
    /// Begins a handler's transaction, at the application's isolation level.
    fn begin_handler(&self, guard: Guard, slots: usize) -> String;
    /// Ends the transactions of a relay whose heartbeat ran out.
    async fn evict(&self, _conn: &mut Conn, _relay: Uuid) -> Result<()> {
        Ok(())
    }
    fn lock(&self, lock: Lock) -> &'static str {
        match lock {
            Lock::Wait if !self.has_one_writer() => "FOR UPDATE",
            Lock::Skip if !self.has_one_writer() => "FOR UPDATE SKIP LOCKED",
            _ => "",
        }
    }

    /// The database's clock, in microseconds since 1970.
    fn now(&self) -> &'static str;
    /// A time column of `outbox`, in microseconds.
    fn micros(&self, column: &str) -> String;
    /// A time as `outbox` stores it, this many microseconds after `time`, or after now.
    fn later(&self, time: Option<&str>, micros: &str) -> String;
    /// The indexed form of `deliver_at`, and the present in that form.
    fn due(&self) -> (&'static str, String);
    /// The order by `seq` of the rows of `outbox` that are not delayed, spelled so that the index `due` gives it.
    fn undelayed_order(&self) -> String {
        format!("{}, seq", self.due().0)
    }
    /// A row of `outbox`: its body as bytes, and a cheap upper bound on the size of body and headers.
    fn body(&self) -> &'static str;
    fn size(&self) -> &'static str;
    /// Converts bound text for a column of type `uuid` or `json`, an aggregate or digits to `bigint`, an id to `text`,
    /// or bound bytes to `bytes`.
    fn cast(&self, value: &str, _ty: &str) -> String {
        value.into()
    }
    /// Whether `text` contains `part`.
    fn contains(&self, text: &str, part: &str) -> String {
        format!("instr({text}, {part}) > 0")
    }
    /// Follows a table whose rows should be read through this index.
    fn hint(&self, _index: &str) -> String {
        String::new()
    }

    /// The primary key of `outbox_messages`.
    fn message_key(&self) -> &'static str {
        "position"
    }
    /// `SELECT columns` for the rows that match the batch, locked in the batch's order.
    fn probe(&self, table: &str, columns: &str, on: &str, lock: Lock) -> String;
    fn delete(&self, table: &str, on: &str) -> String;
    /// Deletes a range of an index, which on MySQL is the primary key.
    fn delete_range(&self, table: &str, range: &str) -> String {
        format!("DELETE FROM {table} AS t WHERE {range}")
    }
    /// Deletes due rows of `outbox`, given in ascending order, and inserts their values and then their `columns`
    /// `into` another table.
    fn move_rows(&self, into: &str, columns: &str, moves: &[Move]) -> Vec<Query> {
        runs::move_rows(self, into, columns, moves)
    }
    /// Ends an `INSERT … SELECT … FROM @batch`: on a duplicate key, adds to some columns and replaces others.
    fn on_conflict(&self, table: &str, key: &str, add: &[&str], replace: &[&str]) -> String {
        let added = add.iter().map(|column| format!("{column} = {table}.{column} + excluded.{column}"));
        let set: Vec<_> = added.chain(replace.iter().map(|column| format!("{column} = excluded.{column}"))).collect();
        let action = if set.is_empty() { "NOTHING".into() } else { format!("UPDATE SET {}", set.join(", ")) };
        format!("WHERE true ON CONFLICT ({key}) DO {action}")
    }
    /// Inserts one row unless its key exists, and counts it only then.
    fn insert_new(&self, into: &str) -> String {
        format!("INSERT INTO {into} ON CONFLICT DO NOTHING")
    }
    /// Reads `t.lane, columns` for the first `limit` messages in each range.
    fn read_ranges(&self, columns: &str, ranges: &[Range], limit: usize) -> Vec<Query>;

    /// Wakes the relays of other processes when the transaction commits.
    fn notification(&self) -> Option<&'static str> {
        None
    }
    /// Lists the transactions that may yet commit rows to `outbox`, where old rows slow its scans. A null is one that
    /// cannot be followed.
    fn writers(&self) -> Option<&'static str> {
        None
    }
    /// A condition: something other than a relay may publish rows of `outbox` before they are routed.
    fn is_captured(&self) -> Option<&'static str> {
        None
    }
}

/// The positions `head..=tail` of a lane.
#[derive(Debug, Clone, Copy)]
pub struct Range {
    pub lane: i64,
    pub head: i64,
    pub tail: i64,
}

impl Range {
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub fn batch(ranges: &[Self]) -> Batch {
        Batch::default()
            .int("lane", ranges.iter().map(|range| range.lane))
            .int("head", ranges.iter().map(|range| range.head))
            .int("tail", ranges.iter().map(|range| range.tail))
    }
}
