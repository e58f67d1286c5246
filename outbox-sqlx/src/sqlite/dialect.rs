use crate::sql::{Batch, Dialect, Guard, Lock, Names, Query, Range, Statement};

pub struct Sqlite;

/// A deferred transaction that starts to write fails at once if another has written since it began.
const BEGIN: &str = "BEGIN IMMEDIATE";

impl Dialect for Sqlite {
    fn schema(&self, _: &Names) -> String {
        include_str!("schema.sql").into()
    }

    fn begin_migration(&self, _: &Names) -> String {
        BEGIN.into()
    }

    fn batch(&self, batch: Batch, out: &mut Statement) {
        let columns: Vec<_> =
            (0..).zip(batch.names()).map(|(index, name)| format!("value ->> '$.c{index}' AS {name}")).collect();
        out.sql.extend(["(SELECT ", &columns.join(", "), " FROM json_each("]);
        out.push(self, batch.to_json().into());
        out.sql += ")) b";
    }

    fn has_one_writer(&self) -> bool {
        true
    }

    fn begin(&self, _: Option<Guard>) -> String {
        BEGIN.into()
    }

    fn begin_handler(&self, _: Guard, _: usize) -> String {
        BEGIN.into()
    }

    fn now(&self) -> &'static str {
        "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)"
    }

    fn micros(&self, column: &str) -> String {
        format!("(CAST(round((julianday({column}) - 2440587.5) * 86400000) AS INTEGER) * 1000)")
    }

    fn later(&self, time: Option<&str>, micros: &str) -> String {
        format!("strftime('%Y-%m-%d %H:%M:%f', julianday({}) + {micros} / 86400e6)", time.unwrap_or("'now'"))
    }

    fn due(&self) -> (&'static str, String) {
        ("due_day", "julianday('now')".into())
    }

    fn body(&self) -> &'static str {
        "CAST(coalesce(t.payload_bytes, t.payload, x'') AS BLOB)"
    }

    fn size(&self) -> &'static str {
        "(coalesce(octet_length(t.payload_bytes), octet_length(t.payload), 0) + coalesce(octet_length(t.headers), 0))"
    }

    fn cast(&self, value: &str, ty: &str) -> String {
        if ty == "bigint" { format!("CAST({value} AS INTEGER)") } else { value.into() }
    }

    fn probe(&self, table: &str, columns: &str, on: &str, _: Lock) -> String {
        format!("SELECT {columns} FROM @batch CROSS JOIN {table} t ON {on}")
    }

    fn delete(&self, table: &str, on: &str) -> String {
        format!("DELETE FROM {table} WHERE rowid IN ({})", self.probe(table, "t.rowid", on, Lock::None))
    }

    fn read_ranges(&self, columns: &str, ranges: &[Range], limit: usize) -> Vec<Query> {
        let on = "t.position IN (SELECT position FROM @messages
                  WHERE lane = b.lane AND position BETWEEN b.head AND b.tail ORDER BY position LIMIT $1)";
        let sql = self.probe("@messages", &format!("t.lane, {columns}"), on, Lock::None);
        vec![Query::new(sql).bind(limit).batch(Range::batch(ranges))]
    }
}
