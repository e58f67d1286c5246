use crate::sql::{Batch, Column, Spelling, Value};

fn batch(batch: Batch, bind: &mut dyn FnMut(Value) -> String) -> String {
    let names = batch.names().join(", ");
    let array = |(_, column): (_, Column)| {
        let ty = match column {
            Column::Ints(_) => "bigint",
            Column::Texts(_) => "text",
            Column::Bytes(_) => "bytea",
        };
        format!("{}::{ty}[]", bind(Value::Array(column)))
    };
    format!("unnest({}) AS b({names})", batch.columns.into_iter().map(array).collect::<Vec<_>>().join(", "))
}

pub const SPELLING: Spelling = Spelling {
    quote: "\"",
    numbers_placeholders: true,
    batch,

    now: "(SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint)",
    // A producer may write 'infinity', which must not fail the batch.
    micros: "(CASE WHEN {0} >= @due_1971 THEN least(date_part('epoch', {0}), 1e12) * 1000000 END)::bigint",
    later: "{0} + {1} * interval '1 microsecond'",
    present_time: "statement_timestamp()",
    due: "deliver_at",
    due_now: "statement_timestamp()",
    due_1971: "'1971-01-01 00:00+00'",
    immediate_order: "deliver_at, seq",

    unrouted_id: "t.id",
    unrouted_body: "CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes \
                    ELSE coalesce(@utf8(t.payload::text), '') END",
    // Measuring compressed JSON would unpack it, so that is taken to be as large as it can be.
    unrouted_size: "(coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) \
                    + coalesce(pg_column_size(t.payload)::bigint \
                    * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END, 0))",
    unrouted_least_size: "(coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) \
                          + coalesce(pg_column_size(t.payload), 0))",
    // `OFFSET` has it unpacked once.
    unrouted_body_up_to: "CASE WHEN pg_column_compression(t.payload) IS NULL THEN @unrouted_body \
                          ELSE (SELECT body FROM (SELECT @unrouted_body AS body OFFSET 0) unpacked \
                          WHERE octet_length(body) <= {0}) END",
    routed_size: "(octet_length(t.payload)::bigint + coalesce(octet_length(t.headers), 0))",
    message_key: "lane, position",

    uuid: "({0})::uuid",
    json: "({0})::json",
    text: "({0})::text",
    // A SQL_ASCII database stores any bytes, and checks them only when they are converted.
    utf8: "convert_to({0}, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name))",
    bigint: "({0})::bigint",
    bytes: "{0}",
    greatest: "greatest({0}, {1})",
    contains: "strpos({0}, {1}) > 0",

    index: "",
    for_update: "FOR UPDATE",
    skip_locked: "FOR UPDATE SKIP LOCKED",
    // `OFFSET` keeps the subquery from being folded into a join.
    lookup: "@batch, LATERAL (SELECT * FROM {0} t WHERE {1} OFFSET 0) t",
    lookup_by: "@lookup({1}, {2})",
    lookup_locked: "@batch, LATERAL (SELECT * FROM {0} t WHERE {1} OFFSET 0 FOR UPDATE) t",
    lookup_locked_if: "@lookup_locked({0}, {1} AND {2})",
    lookup_unless_locked: "@batch, LATERAL (SELECT * FROM {0} t WHERE {1} OFFSET 0 FOR UPDATE SKIP LOCKED) t",
    delete_matching: "DELETE FROM {0} WHERE ctid = ANY(ARRAY(\
                      SELECT t.ctid FROM @batch, LATERAL (SELECT ctid FROM {0} t WHERE {1} OFFSET 0) t))",
    delete_range: "DELETE FROM {0} AS t WHERE {1}",
    on_conflict: "ON CONFLICT ({0}) DO UPDATE SET",
    on_conflict_ignore: "ON CONFLICT DO NOTHING",
    incoming: "excluded.{0}",
    insert_new: "INSERT INTO {0} ON CONFLICT DO NOTHING",

    server_run: "(date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint",
    is_read_only: "current_setting('transaction_read_only') = 'on'",
    // The publication and the temporary slot through which relays follow the log publish nothing.
    is_captured: "EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid \
                  WHERE prrelid = '@outbox'::regclass AND NOT starts_with(pubname, 'outbox_wakeups')) \
                  AND EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND NOT temporary)",
    last_seq: "(SELECT CASE WHEN has_sequence_privilege(counter, 'SELECT, USAGE') THEN pg_sequence_last_value(counter) END \
               FROM (SELECT pg_get_serial_sequence('@outbox', 'seq')::regclass AS counter OFFSET 0) found)",
    seq_fault: "CASE WHEN (SELECT seqcache <> 1 OR seqincrement < 0 FROM pg_sequence \
                WHERE seqrelid = (SELECT pg_get_serial_sequence('@outbox', 'seq')::regclass)) THEN 2 \
                WHEN (SELECT seq FROM @outbox WHERE seq > @last_seq ORDER BY seq LIMIT 1) IS NOT NULL THEN 1 ELSE 0 END",
    unfiltered: "SET LOCAL row_security = off;",
    // The statement that wrote the marks has noted the settings.
    own_settings: "SELECT WHERE set_config('outbox.handlers_role', current_setting('role'), true) \
                   || set_config('outbox.handlers_path', current_setting('search_path'), true) IS NULL; \
                   SELECT WHERE CASE WHEN current_setting('outbox.own_role', true) <> '' \
                   THEN set_config('role', current_setting('outbox.own_role'), true) \
                   || set_config('search_path', current_setting('outbox.own_path'), true) IS NULL END",
    handlers_settings: "SELECT WHERE set_config('role', current_setting('outbox.handlers_role'), true) \
                        || set_config('search_path', current_setting('outbox.handlers_path'), true) IS NULL",
};
