use crate::sql::{Batch, Spelling, Value};

fn batch(batch: Batch, bind: &mut dyn FnMut(Value) -> String) -> String {
    let columns: Vec<_> =
        (0..).zip(batch.names()).map(|(index, name)| format!("value ->> '$.c{index}' AS {name}")).collect();
    format!("(SELECT {} FROM json_each({})) b", columns.join(", "), bind(batch.to_json().into()))
}

pub const SPELLING: Spelling = Spelling {
    quote: "\"",
    numbers_placeholders: false,
    batch,

    now: "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)",
    // 1970 had 31536000000 milliseconds.
    micros: "(nullif(max(CAST(round((julianday({0}) - 2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000)",
    later: "strftime('%Y-%m-%d %H:%M:%f', julianday({0}) + {1} / 86400e6)",
    present_time: "'now'",
    due: "due_day",
    due_now: "julianday('now')",
    due_1971: "2440952.5",
    immediate_order: "due_day, seq",

    unrouted_id: "CASE WHEN typeof(t.id) = 'text' AND length(t.id) = 36 THEN t.id ELSE (SELECT lower(printf(\
                  '%s-%s-%s-%s-%s', substr(h, 1, 8), substr(h, 9, 4), substr(h, 13, 4), substr(h, 17, 4), substr(h, 21))) \
                  FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END",
    unrouted_body: "CAST(CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes \
                    ELSE coalesce(t.payload, x'') END AS BLOB)",
    unrouted_size: "(coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload), 0) \
                    + coalesce(octet_length(t.headers), 0))",
    unrouted_least_size: "@unrouted_size",
    unrouted_body_up_to: "@unrouted_body",
    routed_size: "t.size",
    message_key: "position",

    uuid: "{0}",
    json: "{0}",
    text: "CAST({0} AS TEXT)",
    utf8: "{0}",
    bigint: "CAST({0} AS INTEGER)",
    bytes: "{0}",
    greatest: "max({0}, {1})",
    contains: "instr({0}, {1}) > 0",

    index: "",
    for_update: "",
    skip_locked: "",
    lookup: "@batch CROSS JOIN {0} t ON {1}",
    lookup_by: "@lookup({1}, {2})",
    lookup_locked: "@lookup({0}, {1})",
    lookup_locked_if: "@lookup({0}, {1} AND {2})",
    lookup_unless_locked: "@lookup({0}, {1})",
    delete_matching: "DELETE FROM {0} WHERE rowid IN (SELECT t.rowid FROM @lookup({0}, {1}))",
    delete_range: "DELETE FROM {0} AS t WHERE {1}",
    // Without a `WHERE`, SQLite would take the `ON` for a join's.
    on_conflict: "WHERE true ON CONFLICT ({0}) DO UPDATE SET",
    on_conflict_ignore: "WHERE true ON CONFLICT DO NOTHING",
    incoming: "excluded.{0}",
    insert_new: "INSERT INTO {0} ON CONFLICT DO NOTHING",

    server_run: "0",
    is_read_only: "1 = 0",
    is_captured: "1 = 0",
    last_seq: "NULL",
    seq_fault: "0",
    unfiltered: "",
    own_settings: "",
    handlers_settings: "",
};
