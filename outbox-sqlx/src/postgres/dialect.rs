use std::fmt::Write;

use async_trait::async_trait;
use uuid::Uuid;

use crate::sql::{Batch, Column, Conn, Dialect, Guard, Lock, Move, Names, Query, Range, Result, Statement, Value};

pub struct Postgres;

/// The advisory lock that every transaction of a relay shares, so that they can be found.
fn badge(relay: Uuid) -> i64 {
    (relay.as_u64_pair().1 >> 1).cast_signed()
}

fn bounds(guard: Guard) -> String {
    let limit = guard.limit.as_millis().min(i32::MAX as u128);
    format!(
        "SET LOCAL idle_in_transaction_session_timeout = {limit}; SET LOCAL statement_timeout = {limit}; \
         SET LOCAL tcp_user_timeout = {limit}; SELECT pg_advisory_xact_lock_shared({});",
        badge(guard.relay)
    )
}

#[async_trait]
impl Dialect for Postgres {
    fn schema(&self, names: &Names) -> String {
        // `IF NOT EXISTS` would ask for the right to create a schema even where it exists.
        let create = |schema| {
            format!(
                "DO $$ BEGIN IF to_regnamespace('\"{schema}\"') IS NULL THEN CREATE SCHEMA \"{schema}\"; END IF; END $$;\n\n"
            )
        };
        names.schema.as_ref().map(create).unwrap_or_default() + include_str!("schema.sql")
    }

    fn begin_migration(&self, _: &Names) -> String {
        // One lock for all outboxes, since two may both be creating their schema. The number spells "outbox".
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL client_min_messages = warning; \
         SELECT pg_advisory_xact_lock(122550254464888)"
            .into()
    }

    fn is_migrated(&self) -> Option<&'static str> {
        Some("SELECT count(*) FROM pg_class WHERE oid = to_regclass('@schema')")
    }

    fn placeholder(&self, number: usize, sql: &mut String) {
        let _ = write!(sql, "${number}");
    }

    fn batch(&self, batch: Batch, out: &mut Statement) {
        let names = batch.names().join(", ");
        for (index, (_, column)) in batch.columns.into_iter().enumerate() {
            out.sql += if index == 0 { "unnest(" } else { ", " };
            let ty = match column {
                Column::Ints(_) => "::bigint[]",
                Column::Texts(_) => "::text[]",
                Column::Bytes(_) => "::bytea[]",
            };
            out.push(self, Value::Array(column));
            out.sql += ty;
        }
        out.sql.extend([") AS b(", &names, ")"]);
    }

    fn combines(&self) -> bool {
        true
    }

    fn caches_plans(&self) -> bool {
        true
    }

    /// Queue tables swing between empty and huge faster than their statistics. These settings leave one plan, by
    /// index, whatever the planner believes.
    fn begin(&self, guard: Option<Guard>) -> String {
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; \
             SET LOCAL enable_sort = off; SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_generic_plan; {}",
            guard.map(bounds).unwrap_or_default()
        )
    }

    fn begin_handler(&self, guard: Guard, _: usize) -> String {
        format!("BEGIN; {}", bounds(guard))
    }

    async fn evict(&self, conn: &mut Conn, relay: Uuid) -> Result<()> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_locks
                   WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = $1";
        conn.execute(Query::new(sql).bind(badge(relay))).await.map(drop)
    }

    fn now(&self) -> &'static str {
        "(SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint)"
    }

    fn micros(&self, column: &str) -> String {
        // A producer may write 'infinity', which must not fail the batch.
        format!(
            "(CASE WHEN {column} IS NOT NULL THEN greatest(least(date_part('epoch', {column}), 1e12), 0) * 1000000 END)::bigint"
        )
    }

    fn later(&self, time: Option<&str>, micros: &str) -> String {
        format!("{} + {micros} * interval '1 microsecond'", time.unwrap_or("statement_timestamp()"))
    }

    fn due(&self) -> (&'static str, String) {
        ("deliver_at", "statement_timestamp()".into())
    }

    fn body(&self) -> &'static str {
        "coalesce(t.payload_bytes, convert_to(t.payload::text, 'UTF8'), '')"
    }

    /// Measuring compressed JSON would unpack it, so that is taken to be as large as it can be.
    fn size(&self) -> &'static str {
        "(coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) + coalesce(
            pg_column_size(t.payload)::bigint * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END, 0))"
    }

    fn cast(&self, value: &str, ty: &str) -> String {
        format!("({value})::{ty}")
    }

    fn contains(&self, text: &str, part: &str) -> String {
        format!("strpos({text}, {part}) > 0")
    }

    fn message_key(&self) -> &'static str {
        "lane, position"
    }

    fn probe(&self, table: &str, columns: &str, on: &str, lock: Lock) -> String {
        // `OFFSET` keeps the subquery from being folded into a join.
        format!(
            "SELECT {columns} FROM @batch, LATERAL (SELECT * FROM {table} t WHERE {on} OFFSET 0 {}) t",
            self.lock(lock)
        )
    }

    fn delete(&self, table: &str, on: &str) -> String {
        let found = format!("SELECT t.ctid FROM @batch, LATERAL (SELECT ctid FROM {table} t WHERE {on} OFFSET 0) t");
        format!("DELETE FROM {table} WHERE ctid = ANY(ARRAY({found}))")
    }

    /// One range scan, and a binary search for each row's place in the batch: there is no join to plan badly.
    fn move_rows(&self, into: &str, columns: &str, moves: &[Move]) -> Vec<Query> {
        let (Some(first), Some(last)) = (moves.first(), moves.last()) else { return Vec::new() };
        let array =
            |field: &dyn Fn(&Move) -> i64| Value::Array(Column::Ints(moves.iter().map(field).map(Some).collect()));
        let delete = "DELETE FROM @outbox WHERE deliver_at IS NULL AND seq > 0 AND seq BETWEEN $2 AND $3
                      AND seq = ($1::bigint[])[width_bucket(seq, $1::bigint[])] RETURNING *, width_bucket(seq, $1::bigint[]) AS place";
        let picked = [1, 2, 3].map(|number| format!("(${number}::bigint[])[t.place]")).join(", ");
        // These come first among the writes that are combined, so the delete is `w0`.
        let insert = Query::new(format!("{into} SELECT {picked}, {columns} FROM w0 t"));
        vec![
            Query::new(delete).bind(array(&|one| one.seq)).bind(first.seq).bind(last.seq),
            insert.bind_all([0, 1, 2].map(|index| array(&|one| one.values[index]))),
        ]
    }

    fn read_ranges(&self, columns: &str, ranges: &[Range], limit: usize) -> Vec<Query> {
        let sql = format!(
            "SELECT t.lane, {columns} FROM @batch, LATERAL (
                SELECT * FROM @messages t WHERE t.lane = b.lane AND t.position BETWEEN b.head AND b.tail
                ORDER BY t.position LIMIT $1) t"
        );
        vec![Query::new(sql).bind(limit).batch(Range::batch(ranges))]
    }

    fn notification(&self) -> Option<&'static str> {
        Some("pg_notify('@base', '')")
    }

    fn writers(&self) -> Option<&'static str> {
        Some(
            "SELECT CASE WHEN pid IS NOT NULL THEN virtualtransaction END FROM pg_locks
             WHERE relation = '@outbox'::regclass AND mode = 'RowExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
        )
    }

    fn is_captured(&self) -> Option<&'static str> {
        Some(
            "EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = '@outbox'::regclass)
             AND EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())",
        )
    }
}
