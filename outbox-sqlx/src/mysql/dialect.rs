use async_trait::async_trait;
use uuid::Uuid;

use crate::{
    relay::MOST_TRANSACTIONS,
    sql::{Batch, Column, Conn, Dialect, Guard, Lock, Names, Query, Range, Result, Statement},
};

pub struct MySql;

/// MySQL has no settings for one transaction, so these are set only on a relay's own connections.
fn bounds(guard: Guard) -> String {
    let limit = (guard.limit.as_secs() + 1).min(2_000_000);
    format!("SET SESSION wait_timeout = {limit}, net_write_timeout = {limit}")
}

/// The named locks by which a relay's handler connections can be found. Each holds one.
fn badges(relay: Uuid, slots: usize) -> impl Iterator<Item = String> {
    (0..slots).map(move |slot| format!("'outbox:{relay}:{slot}'"))
}

/// Joins from the batch by primary key. Left to itself, MySQL scans small tables and waits on producers' open rows.
fn joined(table: &str, on: &str) -> String {
    format!("@batch STRAIGHT_JOIN {table} t FORCE INDEX (PRIMARY) ON {on}")
}

#[async_trait]
impl Dialect for MySql {
    fn schema(&self, names: &Names) -> String {
        let create = |schema| format!("CREATE DATABASE IF NOT EXISTS `{schema}`;\n\n");
        names.schema.as_ref().map(create).unwrap_or_default() + include_str!("schema.sql")
    }

    /// The lock goes with the connection, which a migration never returns to the pool.
    fn begin_migration(&self, names: &Names) -> String {
        let database = names.schema.as_ref().map_or("database()".into(), |schema| format!("'{schema}'"));
        format!("DO get_lock(sha2(concat({database}, '.{}'), 224), 3600)", names.base())
    }

    fn quote(&self) -> &'static str {
        "`"
    }

    fn batch(&self, batch: Batch, out: &mut Statement) {
        let column = |(index, (name, column)): (usize, &(&str, Column))| {
            let ty = match column {
                Column::Ints(_) => "bigint",
                // Keys must have their column's type, or its index is not used.
                _ if matches!(*name, "subscriber" | "id") => "varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
                _ => "mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
            };
            format!("{name} {ty} PATH '$.c{index}'")
        };
        let columns: Vec<_> = batch.columns.iter().enumerate().map(column).collect();
        out.sql += "JSON_TABLE(";
        out.push(self, batch.to_json().into());
        out.sql.extend([", '$[*]' COLUMNS (", &columns.join(", "), ")) b"]);
    }

    fn returns(&self) -> bool {
        false
    }

    fn begin(&self, guard: Option<Guard>) -> String {
        let bounds =
            guard.map(|guard| format!("{}, innodb_lock_wait_timeout = {};", bounds(guard), guard.limit.as_secs()));
        format!("{} SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION", bounds.unwrap_or_default())
    }

    fn commit(&self, guard: Option<Guard>) -> &'static str {
        if guard.is_some() { "COMMIT; SET SESSION wait_timeout = DEFAULT" } else { "COMMIT" }
    }

    /// Without autocommit, what a handler writes after it swallowed a deadlock can still be rolled back.
    fn begin_handler(&self, guard: Guard, slots: usize) -> String {
        let tries: Vec<_> =
            badges(guard.relay, slots).map(|badge| format!("nullif(get_lock({badge}, 0), 0)")).collect();
        format!(
            "{}, autocommit = 0; DO release_all_locks(); DO coalesce({}); START TRANSACTION",
            bounds(guard),
            tries.join(", ")
        )
    }

    async fn evict(&self, conn: &mut Conn, relay: Uuid) -> Result<()> {
        let holders =
            badges(relay, MOST_TRANSACTIONS).map(|badge| format!("SELECT CAST(is_used_lock({badge}) AS SIGNED)"));
        let query = Query::new(holders.collect::<Vec<_>>().join(" UNION ")).prepared(false);
        for connection in conn.fetch(query, |row| row.maybe_int()).await?.into_iter().flatten() {
            conn.script(format!("KILL {connection}")).await?;
        }
        Ok(())
    }

    fn now(&self) -> &'static str {
        "timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6))"
    }

    fn micros(&self, column: &str) -> String {
        format!("CAST(unix_timestamp({column}) * 1000000 AS SIGNED)")
    }

    fn later(&self, time: Option<&str>, micros: &str) -> String {
        format!("{} + INTERVAL ({micros}) MICROSECOND", time.unwrap_or("now(6)"))
    }

    fn due(&self) -> (&'static str, String) {
        ("deliver_at", "now(6)".into())
    }

    /// With the null column in the order too, MariaDB sorts the whole backlog.
    fn undelayed_order(&self) -> String {
        "seq".into()
    }

    fn body(&self) -> &'static str {
        "coalesce(t.payload_bytes, CAST(t.payload AS BINARY), x'')"
    }

    fn size(&self) -> &'static str {
        "t.size"
    }

    fn cast(&self, value: &str, ty: &str) -> String {
        match ty {
            "bigint" => format!("CAST({value} AS SIGNED)"),
            "bytes" => format!("CAST({value} AS BINARY)"),
            "uuid" => format!("CAST({value} AS CHAR(36) CHARACTER SET ascii)"),
            _ => value.into(),
        }
    }

    fn hint(&self, index: &str) -> String {
        format!("FORCE INDEX ({index})")
    }

    fn probe(&self, table: &str, columns: &str, on: &str, lock: Lock) -> String {
        // MySQL refuses to lock the batch too. MariaDB has no `OF`, and skips a comment with that version.
        let lock = self.lock(lock).replace("FOR UPDATE", "FOR UPDATE /*!80001 OF t */");
        format!("SELECT {columns} FROM {} {lock}", joined(table, on))
    }

    fn delete(&self, table: &str, on: &str) -> String {
        format!("DELETE t FROM {}", joined(table, on))
    }

    fn delete_range(&self, table: &str, range: &str) -> String {
        format!("DELETE t FROM {table} t FORCE INDEX (PRIMARY) WHERE {range}")
    }

    fn on_conflict(&self, table: &str, key: &str, add: &[&str], replace: &[&str]) -> String {
        let added = add.iter().map(|column| format!("{column} = {table}.{column} + b.{column}"));
        let set: Vec<_> = added.chain(replace.iter().map(|column| format!("{column} = b.{column}"))).collect();
        let set = if set.is_empty() { format!("{key} = {table}.{key}") } else { set.join(", ") };
        format!("ON DUPLICATE KEY UPDATE {set}")
    }

    fn insert_new(&self, into: &str) -> String {
        format!("INSERT IGNORE INTO {into}")
    }

    /// MariaDB has no `LATERAL`, and only constants give an index range.
    fn read_ranges(&self, columns: &str, ranges: &[Range], limit: usize) -> Vec<Query> {
        let (single, longer): (Vec<&Range>, Vec<_>) = ranges.iter().partition(|range| range.head == range.tail);
        let select = |&&Range { lane, head, tail }: &&Range| {
            format!(
                "(SELECT position FROM @messages FORCE INDEX (lane)
                  WHERE lane = {lane} AND position BETWEEN {head} AND {tail} ORDER BY position LIMIT {limit})"
            )
        };
        let union = |ranges: &[&Range]| {
            let found = ranges.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ");
            let sql = format!(
                "SELECT t.lane, {columns} FROM ({found}) b STRAIGHT_JOIN @messages t ON t.position = b.position"
            );
            Query::new(sql).prepared(false)
        };
        let probe = self.probe("@messages", &format!("t.lane, {columns}"), "t.position = b.head", Lock::None);
        let single = Query::new(probe).batch(Batch::default().int("head", single.iter().map(|range| range.head)));
        longer.chunks(200).map(union).chain([single]).collect()
    }
}
