use crate::sql::{Batch, Column, Spelling, Value};

fn batch(batch: Batch, bind: &mut dyn FnMut(Value) -> String) -> String {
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
    format!("JSON_TABLE({}, '$[*]' COLUMNS ({})) b", bind(batch.to_json().into()), columns.join(", "))
}

pub const SPELLING: Spelling = Spelling {
    quote: "`",
    numbers_placeholders: false,
    batch,

    now: "timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6))",
    micros: "CASE WHEN {0} >= @due_1971 THEN CAST(unix_timestamp({0}) * 1000000 AS SIGNED) END",
    later: "{0} + INTERVAL ({1}) MICROSECOND",
    present_time: "now(6)",
    due: "deliver_at",
    due_now: "now(6)",
    due_1971: "'1971-01-01'",
    // With the null column in the order too, MariaDB sorts the whole backlog.
    immediate_order: "seq",

    unrouted_id: "CASE WHEN length(t.id) = 36 THEN t.id ELSE insert(insert(insert(insert(\
                  lower(replace(t.id, '-', '')), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') END",
    unrouted_body: "CASE WHEN length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE coalesce(t.payload, '') END",
    unrouted_size: "(t.size + CASE WHEN length(t.payload_bytes) = 0 THEN coalesce(length(t.payload), 0) ELSE 0 END)",
    unrouted_least_size: "@unrouted_size",
    unrouted_body_up_to: "@unrouted_body",
    routed_size: "t.size",
    message_key: "position",

    uuid: "CAST({0} AS CHAR(36) CHARACTER SET ascii)",
    json: "{0}",
    text: "{0}",
    utf8: "{0}",
    bigint: "CAST({0} AS SIGNED)",
    bytes: "CAST({0} AS BINARY)",
    greatest: "greatest({0}, {1})",
    contains: "instr({0}, {1}) > 0",

    index: "FORCE INDEX ({0})",
    for_update: "FOR UPDATE",
    skip_locked: "FOR UPDATE SKIP LOCKED",
    // Left to itself, MySQL scans small tables and waits on producers' open rows.
    lookup: "@lookup_by(PRIMARY, {0}, {1})",
    lookup_by: "@batch STRAIGHT_JOIN {1} t FORCE INDEX ({0}) ON {2}",
    // MySQL refuses to lock the batch too. MariaDB has no `OF`, and skips a comment with that version.
    lookup_locked: "@lookup({0}, {1}) FOR UPDATE /*!80001 OF t */",
    // InnoDB waits for a row's lock before it tests the row. The subquery takes no lock, and is tested before the join.
    lookup_locked_if: "@lookup_locked({0}, {1} AND {2} AND (SELECT 1 FROM {0} t FORCE INDEX (PRIMARY) WHERE {1} AND {2}) = 1)",
    lookup_unless_locked: "@lookup_locked({0}, {1}) SKIP LOCKED",
    delete_matching: "DELETE t FROM @lookup({0}, {1})",
    delete_range: "DELETE t FROM {0} t FORCE INDEX (PRIMARY) WHERE {1}",
    on_conflict: "ON DUPLICATE KEY UPDATE",
    on_conflict_ignore: "ON DUPLICATE KEY UPDATE {1} = {0}.{1}",
    incoming: "b.{0}",
    insert_new: "INSERT IGNORE INTO {0}",

    // Replication requires each server to have its own.
    server_run: "CAST(@@global.server_id AS SIGNED)",
    // An administrator's account can write to a read-only server, so waiting for an error is not enough.
    is_read_only: "concat(@@global.read_only, '') NOT IN ('0', 'OFF')",
    is_captured: "1 = 0",
    last_seq: "NULL",
    seq_fault: "0",
    unfiltered: "",
    own_settings: "",
    handlers_settings: "",
};
