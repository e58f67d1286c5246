-- add a relay
INSERT INTO "outbox_relays" (id, started_at, expires_at, manifest) VALUES ($1, $2, $3, $4);

-- age a table
UPDATE "outbox" SET created_at = created_at + (0 - $1) * interval '1 microsecond', deliver_at = deliver_at + (0 - $1) *
    interval '1 microsecond';

-- age the lanes
UPDATE "outbox_lanes" SET due_at = CASE WHEN due_at % $1 > $2 THEN due_at - $2 ELSE due_at - due_at % $1 + 1 END
    WHERE due_at < $3;

-- begin
BEGIN;

-- begin a handler's transaction
BEGIN;

-- cancel delayed messages
DELETE
    FROM "outbox"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($1::bigint[], $2::text[]) AS b(seq, id), LATERAL (SELECT ctid
    FROM "outbox" t
    WHERE t.seq = b.seq AND t.deliver_at > statement_timestamp() AND lower((t.id)::text) = b.id OFFSET 0) t));

-- check a handler's transaction
SELECT pg_catalog.txid_current_if_assigned();

-- check the counters
SELECT s.next_position AS c0, s.roster AS c1, s.rescan AS c2, s.blocked AS c3, s.packed AS c4, (SELECT
    (date_part('epoch', statement_timestamp()) * 1000000)::bigint) AS c5, (date_part('epoch',
    pg_postmaster_start_time()) * 1000)::bigint AS c6, CASE WHEN current_setting('transaction_read_only') = 'on' THEN 1
    ELSE 0 END AS c7, (SELECT CASE WHEN has_sequence_privilege(counter, 'SELECT, USAGE') THEN
    pg_sequence_last_value(counter) END
    FROM (SELECT pg_get_serial_sequence('"outbox"', 'seq')::regclass AS counter OFFSET 0) found) AS c8, CASE WHEN
    (SELECT seqcache <> 1 OR seqincrement < 0
    FROM pg_sequence
    WHERE seqrelid = (SELECT pg_get_serial_sequence('"outbox"', 'seq')::regclass)) THEN 2 WHEN (SELECT seq
    FROM "outbox"
    WHERE seq > (SELECT CASE WHEN has_sequence_privilege(counter, 'SELECT, USAGE') THEN pg_sequence_last_value(counter)
    END
    FROM (SELECT pg_get_serial_sequence('"outbox"', 'seq')::regclass AS counter OFFSET 0) found)
    ORDER BY seq LIMIT 1) IS NOT NULL THEN 1 ELSE 0 END AS c9, (SELECT position
    FROM "outbox_messages"
    WHERE position > 0
    ORDER BY position DESC LIMIT 1) AS c10, (SELECT -position
    FROM "outbox_messages"
    WHERE position < 0
    ORDER BY position LIMIT 1) AS c11, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE deliver_at <= statement_timestamp() AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c12
    FROM "outbox_state" s
    WHERE s.id = 1;

-- commit
COMMIT;

-- copy new messages
INSERT INTO "outbox_messages" (position, lane, flags, routed_at, id, event_type, aggregate_id, topic, source,
    content_type, headers, created_at, ready_at, size, payload) SELECT b.position, b.lane, b.flags, (SELECT
    (date_part('epoch', statement_timestamp()) * 1000000)::bigint), coalesce((b.new_id)::uuid, t.id),
    (t.event_type)::text, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN (t.aggregate_id)::text
    END, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr((t.topic)::text, 1, 2048) END, CASE WHEN
    octet_length(trim(t.source)) > 0 THEN substr((t.source)::text, 1, 2048) END, CASE WHEN
    octet_length(trim(t.content_type)) > 0 THEN substr((t.content_type)::text, 1, 2048) END, (t.headers)::text,
    coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) *
    1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at),
    1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint)),
    greatest(coalesce((CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at),
    1e12) * 1000000 END)::bigint, (CASE WHEN t.ready_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch',
    t.ready_at), 1e12) * 1000000 END)::bigint, 0), coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN
    least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint))), (coalesce(octet_length(t.payload_bytes), 0)::bigint +
    coalesce(octet_length(t.headers::text), 0) + coalesce(pg_column_size(t.payload)::bigint * CASE WHEN
    pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END, 0)), CASE WHEN octet_length(t.payload_bytes) > 0 THEN
    t.payload_bytes ELSE coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)), '') END
    FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::text[]) AS b(seq, position, lane, flags,
    new_id), LATERAL (SELECT *
    FROM "outbox" t
    WHERE t.seq = b.seq OFFSET 0) t;

-- count each subscriber's work
SELECT t.subscriber AS c0, t.pending AS c1, t.retrying AS c2, t.held AS c3, t.slow AS c4, t.catching_up AS c5, t.dead
    AS c6, t.first_head AS c7
    FROM (SELECT subscriber, (sum(pending))::bigint AS pending, (sum(CASE WHEN state IN (1, 6) THEN 1 ELSE 0
    END))::bigint AS retrying, (sum(CASE WHEN state IN (2, 3) THEN 1 ELSE 0 END))::bigint AS held, (sum(CASE WHEN state
    IN (4, 5) THEN 1 ELSE 0 END))::bigint AS slow, (sum(CASE WHEN state = -1 THEN 1 ELSE 0 END))::bigint AS catching_up,
    0 AS dead, min(CASE WHEN pending > 0 THEN head END) AS first_head
    FROM "outbox_lanes" GROUP BY subscriber
    UNION ALL SELECT subscriber, count(nullif(replaying, 0)), 0, 0, 0, 0, count(CASE WHEN d.replaying <> 1 THEN 1 END),
    NULL
    FROM "outbox_dead_letters" d GROUP BY subscriber) t;

-- count what is in no lane
SELECT (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint) AS c0, (SELECT count(*)
    FROM "outbox" t
    WHERE seq > 0 AND deliver_at IS NULL) AS c1, (SELECT count(*)
    FROM "outbox" t
    WHERE seq > 0 AND deliver_at <= statement_timestamp()) AS c2, (SELECT count(*)
    FROM "outbox" t
    WHERE seq > 0 AND deliver_at > statement_timestamp()) AS c3, (SELECT count(*)
    FROM "outbox_messages"
    WHERE position BETWEEN -9223372036854775807 AND -1) AS c4, (SELECT greatest(coalesce((CASE WHEN t.deliver_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN
    t.ready_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0),
    coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) *
    1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at),
    1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint)))
    FROM "outbox" t
    WHERE seq > 0 AND deliver_at IS NULL
    ORDER BY deliver_at, seq LIMIT 1) AS c5, (SELECT greatest(coalesce((CASE WHEN t.deliver_at >= '1971-01-01 00:00+00'
    THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.ready_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0), coalesce((CASE WHEN
    t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint,
    (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000
    END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint)))
    FROM "outbox" t
    WHERE seq > 0 AND deliver_at <= statement_timestamp()
    ORDER BY deliver_at, seq LIMIT 1) AS c6;

-- delete dead letters
WITH write0 AS (INSERT INTO "outbox_lanes" (lane, subscriber, head, tail, pending, due_at, token, step, deaths,
    letters, state, fair, progress, trouble) SELECT b.lane, b.subscriber, b.head, b.tail, b.pending, b.due_at, b.token,
    b.step, b.deaths, b.letters, b.state, b.fair, b.progress, b.trouble
    FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[],
    $8::bigint[], $9::bigint[], $10::bigint[], $11::bigint[], $12::bigint[], $13::text[], $14::text[]) AS b(lane,
    subscriber, head, tail, pending, due_at, token, step, deaths, letters, state, fair, progress, trouble) ON CONFLICT
    (lane, subscriber) DO UPDATE SET head = excluded.head, tail = excluded.tail, pending = excluded.pending, due_at =
    excluded.due_at, token = excluded.token, step = excluded.step, deaths = excluded.deaths, letters = excluded.letters,
    state = excluded.state, fair = excluded.fair, progress = excluded.progress, trouble = excluded.trouble) DELETE
    FROM "outbox_dead_letters"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($15::bigint[], $16::bigint[], $17::text[]) AS b(lane, position, subscriber), LATERAL (SELECT ctid
    FROM "outbox_dead_letters" t
    WHERE t.lane = b.lane AND t.position = b.position AND t.subscriber = b.subscriber OFFSET 0) t));

-- delete finished lanes
DELETE
    FROM "outbox_lanes" t
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::bigint[]) AS b(lane, subscriber, token, head), LATERAL
    (SELECT ctid
    FROM "outbox_lanes" t
    WHERE t.lane = b.lane AND t.subscriber = b.subscriber AND t.token = b.token AND t.tail < b.head AND t.letters = 0
    AND t.progress IS NULL AND (CASE WHEN b.token < 0 THEN -1 - b.token ELSE b.token END >> 42) = (date_part('epoch',
    pg_postmaster_start_time()) * 1000)::bigint % 2097152 OFFSET 0 FOR UPDATE) t)) RETURNING t.lane AS c0, t.subscriber
    AS c1, t.token AS c2;

-- delete lanes
DELETE
    FROM "outbox_lanes"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($1::bigint[], $2::text[]) AS b(lane, subscriber), LATERAL (SELECT ctid
    FROM "outbox_lanes" t
    WHERE t.lane = b.lane AND t.subscriber = b.subscriber OFFSET 0) t));

-- delete marks
WITH write0 AS (DELETE
    FROM "outbox_messages"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($1::bigint[], $2::bigint[]) AS b(position, lane), LATERAL (SELECT ctid
    FROM "outbox_messages" t
    WHERE t.position = b.position AND t.lane = b.lane OFFSET 0) t))) DELETE
    FROM "outbox_marks"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($3::bigint[]) AS b(position), LATERAL (SELECT ctid
    FROM "outbox_marks" t
    WHERE t.position = b.position OFFSET 0) t));

-- delete new messages
DELETE
    FROM "outbox"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($1::bigint[]) AS b(seq), LATERAL (SELECT ctid
    FROM "outbox" t
    WHERE t.seq = b.seq OFFSET 0) t));

-- delete timers
DELETE
    FROM "outbox_timers"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($1::text[]) AS b(id), LATERAL (SELECT ctid
    FROM "outbox_timers" t
    WHERE t.id = b.id OFFSET 0) t));

-- delete waiting messages
DELETE
    FROM "outbox_messages"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($1::bigint[], $2::bigint[]) AS b(position, lane), LATERAL (SELECT ctid
    FROM "outbox_messages" t
    WHERE t.position = b.position AND t.lane = b.lane OFFSET 0) t));

-- enqueue
INSERT INTO "outbox" (id, event_type, aggregate_id, payload, topic, headers, flags) SELECT (b.id)::uuid, b.event_type,
    b.aggregate_id, (b.payload)::json, b.topic, (b.headers)::json, b.flags
    FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::bigint[]) AS b(id,
    event_type, aggregate_id, payload, topic, headers, flags) RETURNING pg_notify('outbox', 'one');

-- extend lanes
WITH write0 AS (UPDATE "outbox_state" SET next_position = $1, roster = $2, rescan = $3, blocked = $4, packed = $5
    WHERE id = 1) INSERT INTO "outbox_lanes" (lane, subscriber, head, tail, pending, fair, due_at, token) SELECT b.lane,
    b.subscriber, b.head, b.tail, b.pending, b.fair, b.due_at, b.token
    FROM unnest($6::bigint[], $7::text[], $8::bigint[], $9::bigint[], $10::bigint[], $11::bigint[], $12::bigint[],
    $13::bigint[]) AS b(lane, subscriber, head, tail, pending, fair, due_at, token) ON CONFLICT (lane, subscriber) DO
    UPDATE SET head = CASE WHEN "outbox_lanes".pending = 0 AND "outbox_lanes".token IS NULL THEN excluded.head ELSE
    "outbox_lanes".head END, fair = CASE WHEN "outbox_lanes".pending = 0 AND "outbox_lanes".due_at >= $14 THEN
    excluded.fair ELSE "outbox_lanes".fair END, due_at = CASE WHEN "outbox_lanes".pending = 0 AND "outbox_lanes".due_at
    >= $14 THEN $15 ELSE "outbox_lanes".due_at END, tail = excluded.tail, pending = "outbox_lanes".pending +
    excluded.pending;

-- find a position by time
SELECT position AS c0, routed_at AS c1
    FROM "outbox_messages"
    WHERE position <> 0 AND position >= $1
    ORDER BY position LIMIT 1;

-- find a timer
SELECT seq
    FROM "outbox_timers"
    WHERE id = $1 AND due_at > (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint);

-- find blocked keys
SELECT b.lane AS c0, (SELECT flags
    FROM "outbox_messages" t
    WHERE t.lane = b.lane AND t.position >= $1 AND t.position < $2
    ORDER BY t.position LIMIT 1) AS c1
    FROM unnest($3::bigint[]) AS b(lane);

-- find dead letters
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM (SELECT t.*
    FROM unnest($1::bigint[], $2::bigint[], $3::text[]) AS b(lane, position, subscriber), LATERAL (SELECT *
    FROM "outbox_dead_letters" t
    WHERE t.lane = b.lane AND t.position = b.position AND t.subscriber = b.subscriber OFFSET 0) t) d;

-- find expired inbox ids
SELECT id
    FROM "outbox_inbox"
    WHERE expires_at < $1
    ORDER BY expires_at LIMIT $2;

-- find lanes
SELECT t.subscriber AS c0, t.token AS c1, t.due_at AS c2, t.pack AS c3
    FROM unnest($1::bigint[], $2::text[]) AS b(lane, subscriber), LATERAL (SELECT *
    FROM "outbox_lanes" t
    WHERE t.lane = b.lane AND t.subscriber = b.subscriber OFFSET 0) t;

-- find lanes without a group
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM "outbox_lanes" t
    WHERE subscriber = $1 AND due_at > 0 AND fair = 0 LIMIT $2;

-- find messages
SELECT t.lane AS c0, t.id AS c1, convert_to(t.event_type, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)) AS c2, convert_to(t.aggregate_id, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c3, convert_to(t.topic, (SELECT CASE getdatabaseencoding()
    WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c4, convert_to(t.source, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(t.content_type,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c6, t.position AS
    c7, t.created_at AS c8, t.ready_at AS c9, (octet_length(t.payload)::bigint + coalesce(octet_length(t.headers), 0))
    AS c10, t.flags AS c11, CASE WHEN 1 = 0 THEN convert_to((t.headers)::text, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c12, CASE WHEN 1 = 0 THEN t.payload END AS c13
    FROM unnest($1::bigint[], $2::bigint[]) AS b(lane, position), LATERAL (SELECT *
    FROM "outbox_messages" t
    WHERE t.lane = b.lane AND t.position = b.position OFFSET 0) t;

-- find messages' timers
SELECT t.id AS c0, t.name AS c1, t.seq AS c2
    FROM unnest($1::bigint[], $2::bigint[]) AS b(due_at, seq), LATERAL (SELECT *
    FROM "outbox_timers" t
    WHERE t.due_at = b.due_at AND t.seq = b.seq OFFSET 0) t;

-- find routed messages by id
SELECT t.id AS c0, convert_to(t.event_type, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)) AS c1
    FROM (SELECT b.sent AS id, (SELECT event_type
    FROM "outbox_messages" m
    WHERE m.id = (b.sent)::uuid AND m.topic IS NOT NULL LIMIT 1) AS event_type
    FROM unnest($1::text[]) AS b(sent)) t;

-- find the new inbox ids
SELECT t.id
    FROM unnest($1::text[]) AS b(id), LATERAL (SELECT *
    FROM "outbox_inbox" t
    WHERE t.id = b.id AND t.token = $2 OFFSET 0) t;

-- find timers that are over
SELECT id
    FROM "outbox_timers"
    WHERE due_at <= $1
    ORDER BY due_at LIMIT $2 FOR UPDATE SKIP LOCKED;

-- find unrouted messages by id
SELECT t.id AS c0, convert_to(t.event_type, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)) AS c1
    FROM "outbox" t
    WHERE EXISTS (SELECT
    FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
    WHERE prrelid = '"outbox"'::regclass AND NOT starts_with(pubname, 'outbox_wakeups')) AND EXISTS (SELECT
    FROM pg_replication_slots
    WHERE database = current_database() AND NOT temporary) AND deliver_at IS NULL AND seq > 0 AND topic IS NOT NULL AND
    id IN (SELECT (b.sent)::uuid
    FROM unnest($1::text[]) AS b(sent));

-- find what can be erased
SELECT t.lane AS c0, t.position AS c1, CASE WHEN t.position NOT BETWEEN (SELECT coalesce(min(head), 0)
    FROM "outbox_lanes"
    WHERE lane = -9223372036854775807) AND (SELECT coalesce(max(tail), 0)
    FROM "outbox_lanes"
    WHERE lane = -9223372036854775807) AND (SELECT 1
    FROM "outbox_lanes" l
    WHERE l.lane = t.lane AND t.position <= l.tail AND (t.position >= l.head OR strpos(l.progress, '"set_aside') > 0)
    LIMIT 1) IS NULL AND (SELECT 1
    FROM "outbox_dead_letters" d
    WHERE d.lane = t.lane AND d.position = t.position LIMIT 1) IS NULL AND (SELECT 1
    FROM "outbox_lanes" l
    WHERE l.lane = t.lane AND strpos(l.trouble, concat('"position":', t.position, ',')) > 0 LIMIT 1) IS NULL THEN 1 ELSE
    0 END AS c2
    FROM unnest($1::bigint[], $2::bigint[]) AS b(lane, position), LATERAL (SELECT *
    FROM "outbox_messages" t
    WHERE t.lane = b.lane AND t.position = b.position OFFSET 0) t;

-- forget completions
DELETE
    FROM "outbox_marks"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($1::bigint[], $2::text[]) AS b(position, handler), LATERAL (SELECT ctid
    FROM "outbox_marks" t
    WHERE t.position = b.position AND t.handler = b.handler OFFSET 0) t));

-- give a handler's settings back
SELECT
    WHERE set_config('role', current_setting('outbox.handlers_role'), true) || set_config('search_path',
    current_setting('outbox.handlers_path'), true) IS NULL;

-- go through messages
SELECT t.lane AS c0, t.flags AS c1, t.id AS c2, convert_to(t.event_type, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c3, convert_to(t.aggregate_id, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c4, convert_to(t.topic, (SELECT
    CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(t.source,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c6,
    convert_to(t.content_type, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8'
    END::name)) AS c7, t.position AS c8, t.created_at AS c9, t.ready_at AS c10, (octet_length(t.payload)::bigint +
    coalesce(octet_length(t.headers), 0)) AS c11, t.flags AS c12, CASE WHEN 1 = 0 THEN convert_to((t.headers)::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c13, CASE WHEN 1
    = 0 THEN t.payload END AS c14
    FROM "outbox_messages" t
    WHERE t.position <> 0 AND t.routed_at <= $1 AND t.position < $2
    ORDER BY t.position DESC LIMIT 1000;

-- go through unrouted messages
SELECT t.seq AS c0, coalesce((CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch',
    t.deliver_at), 1e12) * 1000000 END)::bigint, 0) AS c1, t.id AS c2, convert_to((t.event_type)::text, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c3, convert_to(CASE WHEN
    octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN (t.aggregate_id)::text END, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c4, convert_to(CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr((t.topic)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(CASE WHEN octet_length(trim(t.source)) > 0
    THEN substr((t.source)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c6, convert_to(CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr((t.content_type)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c7, 0 AS c8, coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN
    least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)) AS c9, greatest(coalesce((CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.ready_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0), coalesce((CASE
    WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000
    END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) *
    1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint))) AS c10,
    (coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) +
    coalesce(pg_column_size(t.payload)::bigint * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END,
    0)) AS c11, 0 AS c12, CASE WHEN 1 = 0 THEN convert_to((t.headers)::text, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c13, CASE WHEN 1 = 0 THEN CASE WHEN
    pg_column_compression(t.payload) IS NULL THEN CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)), '') END ELSE (SELECT body
    FROM (SELECT CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)), '') END AS body OFFSET 0) unpacked
    WHERE octet_length(body) <= 0) END END AS c14
    FROM "outbox" t
    WHERE t.deliver_at > statement_timestamp() AND t.seq = 15 AND coalesce((CASE WHEN t.created_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT
    (date_part('epoch', statement_timestamp()) * 1000000)::bigint)) <= $1 AND t.seq > $2
    ORDER BY t.seq LIMIT 1000;

-- group dead letters
SELECT d.subscriber AS c0, d.handler AS c1, d.event_type AS c2, d.error AS c3, count(*) AS c4, max(d.dead_at) AS c5
    FROM "outbox_dead_letters" d LEFT JOIN "outbox_messages" t ON t.lane = d.lane AND t.position = d.position
    WHERE d.position <> 0 AND d.replaying <> 1 GROUP BY d.subscriber, d.handler, d.event_type, d.error,
    octet_length(d.event_type), octet_length(d.error)
    ORDER BY count(*) DESC, min(d.position), d.subscriber LIMIT 9;

-- group waiting messages
SELECT convert_to(t.event_type, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8'
    END::name)) AS c0, count(*) AS c1, count(CASE WHEN (t.flags & 4) <> 0 THEN 1 END) AS c2, min(t.ready_at) AS c3
    FROM "outbox_messages" t
    WHERE t.position < 0 GROUP BY t.event_type, octet_length(t.event_type)
    ORDER BY min(t.ready_at), t.event_type;

-- list dead letters
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8, t.id AS c9,
    convert_to(t.aggregate_id, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8'
    END::name)) AS c10, d.dead_at AS c11, CASE WHEN 1 = 0 THEN convert_to((t.headers)::text, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c12
    FROM "outbox_dead_letters" d LEFT JOIN "outbox_messages" t ON t.lane = d.lane AND t.position = d.position
    WHERE d.position <> 0 AND d.replaying <> 1
    ORDER BY d.position, d.subscriber LIMIT 9;

-- list delayed messages
SELECT t.seq AS c0, coalesce((CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch',
    t.deliver_at), 1e12) * 1000000 END)::bigint, 0) AS c1, t.id AS c2, convert_to((t.event_type)::text, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c3, convert_to(CASE WHEN
    octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN (t.aggregate_id)::text END, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c4, convert_to(CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr((t.topic)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(CASE WHEN octet_length(trim(t.source)) > 0
    THEN substr((t.source)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c6, convert_to(CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr((t.content_type)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c7, 0 AS c8, coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN
    least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)) AS c9, greatest(coalesce((CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.ready_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0), coalesce((CASE
    WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000
    END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) *
    1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint))) AS c10,
    (coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) +
    coalesce(pg_column_size(t.payload)::bigint * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END,
    0)) AS c11, 0 AS c12, CASE WHEN (coalesce(octet_length(t.payload_bytes), 0)::bigint +
    coalesce(octet_length(t.headers::text), 0) + coalesce(pg_column_size(t.payload), 0)) <= 4096 THEN
    convert_to((t.headers)::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8'
    END::name)) END AS c13, CASE WHEN (coalesce(octet_length(t.payload_bytes), 0)::bigint +
    coalesce(octet_length(t.headers::text), 0) + coalesce(pg_column_size(t.payload), 0)) <= 4096 THEN CASE WHEN
    pg_column_compression(t.payload) IS NULL THEN CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)), '') END ELSE (SELECT body
    FROM (SELECT CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)), '') END AS body OFFSET 0) unpacked
    WHERE octet_length(body) <= 4096) END END AS c14
    FROM "outbox" t
    WHERE t.seq > 0 AND t.deliver_at > statement_timestamp()
    ORDER BY t.deliver_at, t.seq LIMIT 9 OFFSET 0;

-- list stalled lanes
SELECT l.lane AS c0, l.subscriber AS c1
    FROM "outbox_lanes" l
    WHERE l.state > 0
    ORDER BY l.head, l.subscriber, l.lane LIMIT 9;

-- list the writers
SELECT CASE WHEN pid IS NOT NULL THEN virtualtransaction END
    FROM pg_locks
    WHERE relation = '"outbox"'::regclass AND mode = 'RowExclusiveLock' AND pid IS DISTINCT
    FROM pg_backend_pid() AND database = (SELECT oid
    FROM pg_database
    WHERE datname = current_database());

-- lock delayed messages
SELECT t.seq
    FROM unnest($1::bigint[]) AS b(seq), LATERAL (SELECT *
    FROM "outbox" t
    WHERE t.seq = b.seq OFFSET 0 FOR UPDATE SKIP LOCKED) t;

-- lock due lanes
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM "outbox_lanes" t
    WHERE subscriber = $1 AND due_at > 0 AND due_at BETWEEN $2 AND $3 + (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)
    ORDER BY due_at LIMIT $4 FOR UPDATE SKIP LOCKED;

-- lock groups' due lanes
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM "outbox_lanes" t
    WHERE subscriber = $1 AND fair > 0 AND fair > $2 AND fair <= $3 AND due_at + 0 <= (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)
    ORDER BY fair, due_at LIMIT $4 FOR UPDATE SKIP LOCKED;

-- lock lanes
SELECT t.subscriber AS c0, t.token AS c1, t.due_at AS c2, t.pack AS c3
    FROM unnest($1::bigint[], $2::text[]) AS b(lane, subscriber), LATERAL (SELECT *
    FROM "outbox_lanes" t
    WHERE t.lane = b.lane AND t.subscriber = b.subscriber OFFSET 0 FOR UPDATE) t;

-- lock leased lanes
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM unnest($1::bigint[], $2::text[], $3::bigint[]) AS b(lane, subscriber, token), LATERAL (SELECT *
    FROM "outbox_lanes" t
    WHERE t.lane = b.lane AND t.subscriber = b.subscriber AND t.token = b.token OFFSET 0 FOR UPDATE) t;

-- lock timers
INSERT INTO "outbox_timers" (id, name, due_at, seq, message) SELECT b.id, b.name, b.due_at, b.seq, b.message
    FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[], $5::text[]) AS b(id, name, due_at, seq, message) ON
    CONFLICT (id) DO UPDATE SET id = "outbox_timers".id;

-- look for change data capture
SELECT 1
    FROM "outbox_state"
    WHERE id = 1 AND EXISTS (SELECT
    FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
    WHERE prrelid = '"outbox"'::regclass AND NOT starts_with(pubname, 'outbox_wakeups')) AND EXISTS (SELECT
    FROM pg_replication_slots
    WHERE database = current_database() AND NOT temporary);

-- mark completions
WITH marked AS (INSERT INTO "outbox_marks" (position, handler) SELECT b.position, b.handler
    FROM unnest($1::bigint[], $2::text[]) AS b(position, handler)
    WHERE 1 = 1 ON CONFLICT DO NOTHING RETURNING pg_catalog.txid_current_if_assigned() AS id) SELECT (SELECT count(*)
    FROM marked) AS c0, (SELECT count(*)
    FROM unnest($3::bigint[], $4::bigint[]) AS b(lane, token)
    WHERE b.token <> coalesce((SELECT CASE WHEN (CASE WHEN token < 0 THEN -1 - token ELSE token END >> 42) =
    (date_part('epoch', pg_postmaster_start_time()) * 1000)::bigint % 2097152 THEN token END
    FROM "outbox_lanes"
    WHERE lane IN (b.lane, -9223372036854775807) AND subscriber = $5
    ORDER BY lane DESC LIMIT 1), 0)) AS c1, (SELECT max(id)
    FROM marked) AS c2
    WHERE concat(set_config('idle_in_transaction_session_timeout', least(nullif(date_part('epoch',
    current_setting('idle_in_transaction_session_timeout')::interval) * 1000, 0), 900000)::bigint::text, true),
    set_config('statement_timeout', least(nullif(date_part('epoch', current_setting('statement_timeout')::interval) *
    1000, 0), 900000)::bigint::text, true), set_config('tcp_user_timeout',
    least(nullif(rtrim(current_setting('tcp_user_timeout'), 'ms')::bigint, 0), 900000)::bigint::text, true),
    pg_advisory_xact_lock_shared((<id> # to_regclass('"outbox_state"')::oid::bigint)), set_config('enable_seqscan',
    split_part($6, ' ', 1), true), set_config('plan_cache_mode', split_part($6, ' ', 2), true),
    set_config('outbox.own_role', current_setting('role'), true), set_config('outbox.own_path',
    current_setting('search_path'), true)) IS NOT NULL;

-- mark discards
WITH write0 AS (INSERT INTO "outbox_lanes" (lane, subscriber, head, tail, pending, due_at, token, step, deaths,
    letters, state, fair, progress, trouble) SELECT b.lane, b.subscriber, b.head, b.tail, b.pending, b.due_at, b.token,
    b.step, b.deaths, b.letters, b.state, b.fair, b.progress, b.trouble
    FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[],
    $8::bigint[], $9::bigint[], $10::bigint[], $11::bigint[], $12::bigint[], $13::text[], $14::text[]) AS b(lane,
    subscriber, head, tail, pending, due_at, token, step, deaths, letters, state, fair, progress, trouble) ON CONFLICT
    (lane, subscriber) DO UPDATE SET head = excluded.head, tail = excluded.tail, pending = excluded.pending, due_at =
    excluded.due_at, token = excluded.token, step = excluded.step, deaths = excluded.deaths, letters = excluded.letters,
    state = excluded.state, fair = excluded.fair, progress = excluded.progress, trouble = excluded.trouble) , write1 AS
    (DELETE
    FROM "outbox_dead_letters"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($15::bigint[], $16::bigint[], $17::text[]) AS b(lane, position, subscriber), LATERAL (SELECT ctid
    FROM "outbox_dead_letters" t
    WHERE t.lane = b.lane AND t.position = b.position AND t.subscriber = b.subscriber OFFSET 0) t))) INSERT INTO
    "outbox_marks" (position, handler, reason) SELECT b.position, b.handler, b.reason
    FROM unnest($18::bigint[], $19::text[], $20::text[]) AS b(position, handler, reason) ON CONFLICT (position, handler)
    DO UPDATE SET reason = excluded.reason;

-- move a range of new messages
WITH moved AS (DELETE
    FROM "outbox"
    WHERE deliver_at IS NULL AND seq > 0 AND seq BETWEEN $1 AND $2 AND seq = ($3::bigint[])[width_bucket(seq,
    $3::bigint[])] RETURNING *, width_bucket(seq, $3::bigint[]) AS place) INSERT INTO "outbox_messages" (position, lane,
    flags, routed_at, id, event_type, aggregate_id, topic, source, content_type, headers, created_at, ready_at, size,
    payload) SELECT ($4::bigint[])[t.place], ($5::bigint[])[t.place], ($6::bigint[])[t.place], (SELECT
    (date_part('epoch', statement_timestamp()) * 1000000)::bigint), t.id, (t.event_type)::text, CASE WHEN
    octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN (t.aggregate_id)::text END, CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr((t.topic)::text, 1, 2048) END, CASE WHEN octet_length(trim(t.source)) >
    0 THEN substr((t.source)::text, 1, 2048) END, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr((t.content_type)::text, 1, 2048) END, (t.headers)::text, coalesce((CASE WHEN t.created_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT
    (date_part('epoch', statement_timestamp()) * 1000000)::bigint)), greatest(coalesce((CASE WHEN t.deliver_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN
    t.ready_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0),
    coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) *
    1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at),
    1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint))),
    (coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) +
    coalesce(pg_column_size(t.payload)::bigint * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END,
    0)), CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE coalesce(convert_to(t.payload::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)), '') END
    FROM moved t;

-- note how far history is pruned
WITH write0 AS (DELETE
    FROM "outbox_messages"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($1::bigint[], $2::bigint[]) AS b(position, lane), LATERAL (SELECT ctid
    FROM "outbox_messages" t
    WHERE t.position = b.position AND t.lane = b.lane OFFSET 0) t))) , write1 AS (DELETE
    FROM "outbox_marks"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($3::bigint[]) AS b(position), LATERAL (SELECT ctid
    FROM "outbox_marks" t
    WHERE t.position = b.position OFFSET 0) t))) UPDATE "outbox_state" SET rescan = $4
    WHERE id = 2 AND coalesce(rescan, 0) < $4;

-- notify other relays
SELECT pg_notify('outbox', 'lanes');

-- poll
SELECT (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint) AS c0, s.roster AS c1, s.next_position AS
    c2, CASE WHEN current_setting('transaction_read_only') = 'on' THEN 1 ELSE 0 END AS c3, CASE WHEN s.rescan IS NULL
    THEN 0 ELSE 1 END AS c4, (SELECT seq
    FROM "outbox"
    WHERE deliver_at IS NULL AND seq > 0 AND seq > $1
    ORDER BY deliver_at, seq LIMIT 1) AS c5, (SELECT coalesce((CASE WHEN deliver_at >= '1971-01-01 00:00+00' THEN
    least(date_part('epoch', deliver_at), 1e12) * 1000000 END)::bigint, 0)
    FROM "outbox"
    WHERE deliver_at IS NOT NULL AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) AS c6 , (SELECT due_at
    FROM "outbox_lanes"
    WHERE subscriber = $2 AND due_at > 0 AND due_at BETWEEN $3 AND $4 + (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)
    ORDER BY due_at LIMIT 1), (SELECT due_at
    FROM "outbox_lanes"
    WHERE subscriber = $2 AND due_at > 0 AND due_at BETWEEN $5 AND $6 + (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)
    ORDER BY due_at LIMIT 1), (SELECT due_at
    FROM "outbox_lanes"
    WHERE subscriber = $7 AND due_at > 0 AND due_at BETWEEN $8 AND $9 + (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)
    ORDER BY due_at LIMIT 1), (SELECT due_at
    FROM "outbox_lanes"
    WHERE subscriber = $7 AND due_at > 0 AND due_at BETWEEN $10 AND $11 + (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)
    ORDER BY due_at LIMIT 1)
    FROM "outbox_state" s
    WHERE s.id = 1;

-- read a handler's settings
SELECT current_setting('enable_seqscan') || ' ' || current_setting('plan_cache_mode');

-- read a key's dead letters
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM "outbox_dead_letters" d
    WHERE lane = $1 AND position >= $2;

-- read dead letters by position
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM "outbox_dead_letters" d
    WHERE position <> 0 AND position BETWEEN 1 AND 6 AND subscriber = $1;

-- read history
SELECT t.lane AS c0, t.id AS c1, convert_to(t.event_type, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)) AS c2, convert_to(t.aggregate_id, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c3, convert_to(t.topic, (SELECT CASE getdatabaseencoding()
    WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c4, convert_to(t.source, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(t.content_type,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c6, t.position AS
    c7, t.created_at AS c8, t.ready_at AS c9, (octet_length(t.payload)::bigint + coalesce(octet_length(t.headers), 0))
    AS c10, t.flags AS c11, CASE WHEN 1 = 0 THEN convert_to((t.headers)::text, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c12, CASE WHEN 1 = 0 THEN t.payload END AS c13
    FROM "outbox_messages" t
    WHERE t.position <> 0 AND t.position >= $1 AND t.position < $2
    ORDER BY t.position LIMIT $3;

-- read how far history is pruned
SELECT rescan
    FROM "outbox_state"
    WHERE id = 2;

-- read lanes' messages
SELECT t.lane AS c0, t.id AS c1, convert_to(t.event_type, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)) AS c2, convert_to(t.aggregate_id, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c3, convert_to(t.topic, (SELECT CASE getdatabaseencoding()
    WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c4, convert_to(t.source, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(t.content_type,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c6, t.position AS
    c7, t.created_at AS c8, t.ready_at AS c9, (octet_length(t.payload)::bigint + coalesce(octet_length(t.headers), 0))
    AS c10, t.flags AS c11, CASE WHEN (octet_length(t.payload)::bigint + coalesce(octet_length(t.headers), 0)) <=
    1048576 THEN convert_to((t.headers)::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)) END AS c12, CASE WHEN (octet_length(t.payload)::bigint + coalesce(octet_length(t.headers), 0)) <=
    1048576 THEN t.payload END AS c13
    FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS b(lane, head, tail), LATERAL ( SELECT *
    FROM "outbox_messages" t
    WHERE t.lane = b.lane AND t.position BETWEEN b.head AND b.tail
    ORDER BY t.position LIMIT $4) t;

-- read lanes' replays
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM (SELECT t.*
    FROM unnest($1::bigint[]) AS b(lane), LATERAL (SELECT *
    FROM "outbox_dead_letters" t
    WHERE t.lane = b.lane AND t.subscriber = $2 AND t.replaying > 0 AND t.position <= coalesce((SELECT r.position
    FROM "outbox_dead_letters" r
    WHERE r.lane = b.lane AND r.subscriber = $2 AND r.replaying > 0
    ORDER BY r.position LIMIT 1 OFFSET $3), $4) OFFSET 0) t) d;

-- read large headers
SELECT b.place AS c0, CASE WHEN octet_length((t.headers)::text) <= 262144 THEN convert_to((t.headers)::text, (SELECT
    CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c1
    FROM unnest($1::bigint[], $2::bigint[]) AS b(place, seq), LATERAL (SELECT *
    FROM "outbox" t
    WHERE t.seq = b.seq OFFSET 0) t;

-- read marks
SELECT t.position AS c0, t.handler AS c1, t.reason AS c2
    FROM unnest($1::bigint[]) AS b(position), LATERAL (SELECT *
    FROM "outbox_marks" t
    WHERE t.position = b.position OFFSET 0) t;

-- read marks by position
SELECT t.position AS c0, t.handler AS c1
    FROM "outbox_marks" t
    WHERE position BETWEEN 1 AND 6;

-- read new and scheduled messages
SELECT *
    FROM (SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.deliver_at IS NULL THEN 0 WHEN t.deliver_at < '1971-01-01
    00:00+00' THEN 1 ELSE 2 END AS c2, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE deliver_at <= statement_timestamp() AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, t.id AS c4, convert_to((t.event_type)::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(CASE
    WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN (t.aggregate_id)::text END, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c6, convert_to(CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr((t.topic)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c7, convert_to(CASE WHEN octet_length(trim(t.source)) > 0
    THEN substr((t.source)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c8, convert_to(CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr((t.content_type)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c9, 0 AS c10, coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN
    least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)) AS c11, greatest(coalesce((CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.ready_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0), coalesce((CASE
    WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000
    END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) *
    1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint))) AS c12,
    (coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) +
    coalesce(pg_column_size(t.payload)::bigint * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END,
    0)) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length((t.headers)::text) <= 4096 THEN convert_to((t.headers)::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c15, CASE WHEN 1
    = 0 THEN CASE WHEN pg_column_compression(t.payload) IS NULL THEN CASE WHEN octet_length(t.payload_bytes) > 0 THEN
    t.payload_bytes ELSE coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)), '') END ELSE (SELECT body
    FROM (SELECT CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)), '') END AS body OFFSET 0) unpacked
    WHERE octet_length(body) <= 0) END END AS c16
    FROM "outbox" t
    WHERE t.deliver_at IS NULL AND t.seq > 0 AND t.seq > $1
    ORDER BY deliver_at, seq LIMIT $2) a
    UNION ALL SELECT *
    FROM (SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.deliver_at IS NULL THEN 0 WHEN t.deliver_at < '1971-01-01
    00:00+00' THEN 1 ELSE 2 END AS c2, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE deliver_at <= statement_timestamp() AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, t.id AS c4, convert_to((t.event_type)::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(CASE
    WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN (t.aggregate_id)::text END, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c6, convert_to(CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr((t.topic)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c7, convert_to(CASE WHEN octet_length(trim(t.source)) > 0
    THEN substr((t.source)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c8, convert_to(CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr((t.content_type)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c9, 0 AS c10, coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN
    least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)) AS c11, greatest(coalesce((CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.ready_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0), coalesce((CASE
    WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000
    END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) *
    1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint))) AS c12,
    (coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) +
    coalesce(pg_column_size(t.payload)::bigint * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END,
    0)) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length((t.headers)::text) <= 4096 THEN convert_to((t.headers)::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c15, CASE WHEN 1
    = 0 THEN CASE WHEN pg_column_compression(t.payload) IS NULL THEN CASE WHEN octet_length(t.payload_bytes) > 0 THEN
    t.payload_bytes ELSE coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)), '') END ELSE (SELECT body
    FROM (SELECT CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)), '') END AS body OFFSET 0) unpacked
    WHERE octet_length(body) <= 0) END END AS c16
    FROM "outbox" t
    WHERE t.seq > 0 AND t.deliver_at < '1971-01-01 00:00+00'
    ORDER BY deliver_at, seq LIMIT $2) b
    UNION ALL SELECT *
    FROM (SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.deliver_at IS NULL THEN 0 WHEN t.deliver_at < '1971-01-01
    00:00+00' THEN 1 ELSE 2 END AS c2, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE deliver_at <= statement_timestamp() AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, t.id AS c4, convert_to((t.event_type)::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(CASE
    WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN (t.aggregate_id)::text END, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c6, convert_to(CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr((t.topic)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c7, convert_to(CASE WHEN octet_length(trim(t.source)) > 0
    THEN substr((t.source)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c8, convert_to(CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr((t.content_type)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c9, 0 AS c10, coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN
    least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)) AS c11, greatest(coalesce((CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.ready_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0), coalesce((CASE
    WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000
    END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) *
    1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint))) AS c12,
    (coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) +
    coalesce(pg_column_size(t.payload)::bigint * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END,
    0)) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length((t.headers)::text) <= 4096 THEN convert_to((t.headers)::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c15, CASE WHEN 1
    = 0 THEN CASE WHEN pg_column_compression(t.payload) IS NULL THEN CASE WHEN octet_length(t.payload_bytes) > 0 THEN
    t.payload_bytes ELSE coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)), '') END ELSE (SELECT body
    FROM (SELECT CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)), '') END AS body OFFSET 0) unpacked
    WHERE octet_length(body) <= 0) END END AS c16
    FROM "outbox" t
    WHERE t.seq > 0 AND t.deliver_at >= '1971-01-01 00:00+00' AND t.deliver_at <= statement_timestamp()
    ORDER BY deliver_at, seq LIMIT $2) c;

-- read new messages
SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.deliver_at IS NULL THEN 0 WHEN t.deliver_at < '1971-01-01 00:00+00' THEN
    1 ELSE 2 END AS c2, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE deliver_at <= statement_timestamp() AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, t.id AS c4, convert_to((t.event_type)::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(CASE
    WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN (t.aggregate_id)::text END, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c6, convert_to(CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr((t.topic)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c7, convert_to(CASE WHEN octet_length(trim(t.source)) > 0
    THEN substr((t.source)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c8, convert_to(CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr((t.content_type)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c9, 0 AS c10, coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN
    least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)) AS c11, greatest(coalesce((CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.ready_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0), coalesce((CASE
    WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000
    END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) *
    1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint))) AS c12,
    (coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) +
    coalesce(pg_column_size(t.payload)::bigint * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END,
    0)) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length((t.headers)::text) <= 4096 THEN convert_to((t.headers)::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c15, CASE WHEN 1
    = 0 THEN CASE WHEN pg_column_compression(t.payload) IS NULL THEN CASE WHEN octet_length(t.payload_bytes) > 0 THEN
    t.payload_bytes ELSE coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)), '') END ELSE (SELECT body
    FROM (SELECT CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)), '') END AS body OFFSET 0) unpacked
    WHERE octet_length(body) <= 0) END END AS c16
    FROM "outbox" t
    WHERE t.deliver_at IS NULL AND t.seq > 0 AND t.seq > $1
    ORDER BY deliver_at, seq LIMIT $2;

-- read old messages
SELECT t.position AS c0, t.lane AS c1, (octet_length(t.payload)::bigint + coalesce(octet_length(t.headers), 0)) AS c2,
    t.routed_at AS c3, CASE WHEN t.routed_at > $1 THEN NULL WHEN t.position NOT BETWEEN (SELECT coalesce(min(head), 0)
    FROM "outbox_lanes"
    WHERE lane = -9223372036854775807) AND (SELECT coalesce(max(tail), 0)
    FROM "outbox_lanes"
    WHERE lane = -9223372036854775807) AND (SELECT 1
    FROM "outbox_lanes" l
    WHERE l.lane = t.lane AND t.position <= l.tail AND (t.position >= l.head OR strpos(l.progress, '"set_aside') > 0)
    LIMIT 1) IS NULL AND (SELECT 1
    FROM "outbox_dead_letters" d
    WHERE d.lane = t.lane AND d.position = t.position LIMIT 1) IS NULL THEN 1 ELSE 0 END AS c4
    FROM "outbox_messages" t
    WHERE t.position <> 0 AND t.position > $2
    ORDER BY t.position LIMIT $3;

-- read the clock
SELECT (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint) AS c0, (date_part('epoch',
    pg_postmaster_start_time()) * 1000)::bigint AS c1, s.roster AS c2, CASE WHEN
    current_setting('transaction_read_only') = 'on' THEN 1 ELSE 0 END AS c3
    FROM "outbox_state" s
    WHERE s.id = 1;

-- read the next position
SELECT next_position
    FROM "outbox_state"
    WHERE id = 1;

-- read the oldest pending message's time
SELECT ready_at
    FROM "outbox_messages"
    WHERE position <> 0 AND position >= $1
    ORDER BY position LIMIT 1;

-- read the roster
SELECT s.roster AS c0, t.document AS c1, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint) AS c2,
    CASE WHEN current_setting('transaction_read_only') = 'on' THEN 1 ELSE 0 END AS c3, r.id AS c4, r.started_at AS c5,
    r.expires_at AS c6, r.manifest AS c7
    FROM "outbox_state" s JOIN "outbox_topology" t ON t.id = 1 LEFT JOIN "outbox_relays" r ON 1 = 1
    WHERE s.id = 1;

-- read the route state and a few new messages
SELECT s.next_position AS c0, s.roster AS c1, s.rescan AS c2, s.blocked AS c3, s.packed AS c4, (SELECT
    (date_part('epoch', statement_timestamp()) * 1000000)::bigint) AS c5, (date_part('epoch',
    pg_postmaster_start_time()) * 1000)::bigint AS c6, CASE WHEN current_setting('transaction_read_only') = 'on' THEN 1
    ELSE 0 END AS c7, (SELECT CASE WHEN has_sequence_privilege(counter, 'SELECT, USAGE') THEN
    pg_sequence_last_value(counter) END
    FROM (SELECT pg_get_serial_sequence('"outbox"', 'seq')::regclass AS counter OFFSET 0) found) AS c8, CASE WHEN
    (SELECT seqcache <> 1 OR seqincrement < 0
    FROM pg_sequence
    WHERE seqrelid = (SELECT pg_get_serial_sequence('"outbox"', 'seq')::regclass)) THEN 2 WHEN (SELECT seq
    FROM "outbox"
    WHERE seq > (SELECT CASE WHEN has_sequence_privilege(counter, 'SELECT, USAGE') THEN pg_sequence_last_value(counter)
    END
    FROM (SELECT pg_get_serial_sequence('"outbox"', 'seq')::regclass AS counter OFFSET 0) found)
    ORDER BY seq LIMIT 1) IS NOT NULL THEN 1 ELSE 0 END AS c9, (SELECT position
    FROM "outbox_messages"
    WHERE position > 0
    ORDER BY position DESC LIMIT 1) AS c10, (SELECT -position
    FROM "outbox_messages"
    WHERE position < 0
    ORDER BY position LIMIT 1) AS c11, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE deliver_at <= statement_timestamp() AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c12, t.seq AS c13, t.flags AS c14, CASE WHEN
    t.deliver_at IS NULL THEN 0 WHEN t.deliver_at < '1971-01-01 00:00+00' THEN 1 ELSE 2 END AS c15, CASE WHEN (SELECT
    seq
    FROM "outbox"
    WHERE deliver_at <= statement_timestamp() AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c16, t.id AS c17, convert_to((t.event_type)::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c18, convert_to(CASE
    WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN (t.aggregate_id)::text END, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c19, convert_to(CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr((t.topic)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c20, convert_to(CASE WHEN octet_length(trim(t.source)) > 0
    THEN substr((t.source)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c21, convert_to(CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr((t.content_type)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c22, 0 AS c23, coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN
    least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)) AS c24, greatest(coalesce((CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.ready_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0), coalesce((CASE
    WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000
    END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) *
    1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint))) AS c25,
    (coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) +
    coalesce(pg_column_size(t.payload)::bigint * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END,
    0)) AS c26, 0 AS c27, CASE WHEN 1 = 0 OR octet_length((t.headers)::text) <= 4096 THEN convert_to((t.headers)::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c28, CASE WHEN 1
    = 0 THEN CASE WHEN pg_column_compression(t.payload) IS NULL THEN CASE WHEN octet_length(t.payload_bytes) > 0 THEN
    t.payload_bytes ELSE coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)), '') END ELSE (SELECT body
    FROM (SELECT CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)), '') END AS body OFFSET 0) unpacked
    WHERE octet_length(body) <= 0) END END AS c29
    FROM "outbox_state" s LEFT JOIN (SELECT *
    FROM "outbox" t
    WHERE t.deliver_at IS NULL AND t.seq > 0 AND t.seq > $1
    ORDER BY deliver_at, seq LIMIT $2) t ON true
    WHERE s.id = 1;

-- read the schema's version
SELECT version AS c0, readable_by AS c1
    FROM "outbox_schema"
    ORDER BY version DESC LIMIT 1;

-- read the time
SELECT (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint);

-- read timers
SELECT CASE WHEN t.due_at > (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint) THEN concat_ws(' ',
    t.seq, t.message, t.due_at) ELSE '' END
    FROM unnest($1::text[]) AS b(id), LATERAL (SELECT *
    FROM "outbox_timers" t
    WHERE t.id = b.id OFFSET 0 FOR UPDATE) t;

-- read waiting messages
SELECT t.flags AS c0, t.id AS c1, convert_to(t.event_type, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)) AS c2, convert_to(t.aggregate_id, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c3, convert_to(t.topic, (SELECT CASE getdatabaseencoding()
    WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c4, convert_to(t.source, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(t.content_type,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c6, t.position AS
    c7, t.created_at AS c8, t.ready_at AS c9, (octet_length(t.payload)::bigint + coalesce(octet_length(t.headers), 0))
    AS c10, t.flags AS c11, CASE WHEN 1 = 0 OR octet_length((t.headers)::text) <= 4096 THEN
    convert_to((t.headers)::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8'
    END::name)) END AS c12, CASE WHEN 1 = 0 THEN t.payload END AS c13
    FROM "outbox_messages" t
    WHERE t.position < 0 AND t.position < $1
    ORDER BY t.position DESC LIMIT $2;

-- remember inbox ids
INSERT INTO "outbox_inbox" (id, expires_at, token) SELECT b.id, (SELECT (date_part('epoch', statement_timestamp()) *
    1000000)::bigint) + $1, $2
    FROM unnest($3::text[]) AS b(id) ON CONFLICT DO NOTHING;

-- remove a relay
DELETE
    FROM "outbox_relays"
    WHERE id = $1;

-- route a few messages
WITH locked AS (UPDATE "outbox_state" SET next_position = $1, blocked = $2
    WHERE id = (SELECT id
    FROM "outbox_state"
    WHERE id = 1 AND next_position = $3 AND roster = $4 AND rescan IS NULL AND blocked = 0 AND packed = 0 FOR UPDATE
    SKIP LOCKED) RETURNING 1) , moved AS (DELETE
    FROM "outbox"
    WHERE deliver_at IS NULL AND seq > 0 AND seq BETWEEN $5 AND $6 AND seq = ($7::bigint[])[width_bucket(seq,
    $7::bigint[])] AND EXISTS (SELECT
    FROM locked) RETURNING *, width_bucket(seq, $7::bigint[]) AS place) , copied AS (INSERT INTO "outbox_messages"
    (position, lane, flags, routed_at, id, event_type, aggregate_id, topic, source, content_type, headers, created_at,
    ready_at, size, payload) SELECT ($8::bigint[])[t.place], ($9::bigint[])[t.place], ($10::bigint[])[t.place], (SELECT
    (date_part('epoch', statement_timestamp()) * 1000000)::bigint), t.id, (t.event_type)::text, CASE WHEN
    octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN (t.aggregate_id)::text END, CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr((t.topic)::text, 1, 2048) END, CASE WHEN octet_length(trim(t.source)) >
    0 THEN substr((t.source)::text, 1, 2048) END, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr((t.content_type)::text, 1, 2048) END, (t.headers)::text, coalesce((CASE WHEN t.created_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT
    (date_part('epoch', statement_timestamp()) * 1000000)::bigint)), greatest(coalesce((CASE WHEN t.deliver_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN
    t.ready_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0),
    coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) *
    1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at),
    1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint))),
    (coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) +
    coalesce(pg_column_size(t.payload)::bigint * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END,
    0)), CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE coalesce(convert_to(t.payload::text,
    (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)), '') END
    FROM moved t RETURNING 1) , extended AS (INSERT INTO "outbox_lanes" (lane, subscriber, head, tail, pending, fair,
    due_at, token) SELECT b.lane, b.subscriber, b.head, b.tail, b.pending, b.fair, b.due_at, b.token
    FROM unnest($11::bigint[], $12::text[], $13::bigint[], $14::bigint[], $15::bigint[], $16::bigint[], $17::bigint[],
    $18::bigint[]) AS b(lane, subscriber, head, tail, pending, fair, due_at, token)
    WHERE (SELECT count(*)
    FROM copied) > 0 ON CONFLICT (lane, subscriber) DO UPDATE SET head = CASE WHEN "outbox_lanes".pending = 0 AND
    "outbox_lanes".token IS NULL THEN excluded.head ELSE "outbox_lanes".head END, fair = CASE WHEN
    "outbox_lanes".pending = 0 AND "outbox_lanes".due_at >= $19 THEN excluded.fair ELSE "outbox_lanes".fair END, due_at
    = CASE WHEN "outbox_lanes".pending = 0 AND "outbox_lanes".due_at >= $19 THEN $20 ELSE "outbox_lanes".due_at END,
    tail = excluded.tail, pending = "outbox_lanes".pending + excluded.pending RETURNING lane, subscriber, token) SELECT
    w.has_lock AS c0, t.lane AS c1, t.subscriber AS c2, t.token AS c3
    FROM (SELECT count(*) AS has_lock
    FROM locked) w LEFT JOIN extended t ON true
    WHERE w.has_lock = 0 OR 1 / ((SELECT count(*)
    FROM copied) = $21)::int = 1;

-- search messages
SELECT t.id AS c0, convert_to(t.event_type, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)) AS c1, convert_to(t.aggregate_id, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)) AS c2, convert_to(t.topic, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII'
    THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c3, convert_to(t.source, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c4, convert_to(t.content_type, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, t.position AS c6,
    t.created_at AS c7, t.ready_at AS c8, (octet_length(t.payload)::bigint + coalesce(octet_length(t.headers), 0)) AS
    c9, t.flags AS c10, CASE WHEN (octet_length(t.payload)::bigint + coalesce(octet_length(t.headers), 0)) <=
    9223372036854775807 THEN convert_to((t.headers)::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)) END AS c11, CASE WHEN (octet_length(t.payload)::bigint +
    coalesce(octet_length(t.headers), 0)) <= 9223372036854775807 THEN t.payload END AS c12
    FROM "outbox_messages" t
    WHERE t.position + 0 < 0 AND t.id = ($1)::uuid
    ORDER BY t.lane + 0 ASC, t.position ASC LIMIT 1;

-- search unrouted messages
SELECT t.seq AS c0, coalesce((CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch',
    t.deliver_at), 1e12) * 1000000 END)::bigint, 0) AS c1, t.id AS c2, convert_to((t.event_type)::text, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c3, convert_to(CASE WHEN
    octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN (t.aggregate_id)::text END, (SELECT CASE
    getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c4, convert_to(CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr((t.topic)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN
    'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name)) AS c5, convert_to(CASE WHEN octet_length(trim(t.source)) > 0
    THEN substr((t.source)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c6, convert_to(CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr((t.content_type)::text, 1, 2048) END, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII'
    ELSE 'UTF8' END::name)) AS c7, 0 AS c8, coalesce((CASE WHEN t.created_at >= '1971-01-01 00:00+00' THEN
    least(date_part('epoch', t.created_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (SELECT (date_part('epoch',
    statement_timestamp()) * 1000000)::bigint)) AS c9, greatest(coalesce((CASE WHEN t.deliver_at >= '1971-01-01
    00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) * 1000000 END)::bigint, (CASE WHEN t.ready_at >=
    '1971-01-01 00:00+00' THEN least(date_part('epoch', t.ready_at), 1e12) * 1000000 END)::bigint, 0), coalesce((CASE
    WHEN t.created_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.created_at), 1e12) * 1000000
    END)::bigint, (CASE WHEN t.deliver_at >= '1971-01-01 00:00+00' THEN least(date_part('epoch', t.deliver_at), 1e12) *
    1000000 END)::bigint, (SELECT (date_part('epoch', statement_timestamp()) * 1000000)::bigint))) AS c10,
    (coalesce(octet_length(t.payload_bytes), 0)::bigint + coalesce(octet_length(t.headers::text), 0) +
    coalesce(pg_column_size(t.payload)::bigint * CASE WHEN pg_column_compression(t.payload) IS NULL THEN 1 ELSE 100 END,
    0)) AS c11, 0 AS c12, CASE WHEN (coalesce(octet_length(t.payload_bytes), 0)::bigint +
    coalesce(octet_length(t.headers::text), 0) + coalesce(pg_column_size(t.payload), 0)) <= 9223372036854775807 THEN
    convert_to((t.headers)::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8'
    END::name)) END AS c13, CASE WHEN (coalesce(octet_length(t.payload_bytes), 0)::bigint +
    coalesce(octet_length(t.headers::text), 0) + coalesce(pg_column_size(t.payload), 0)) <= 9223372036854775807 THEN
    CASE WHEN pg_column_compression(t.payload) IS NULL THEN CASE WHEN octet_length(t.payload_bytes) > 0 THEN
    t.payload_bytes ELSE coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN
    'SQL_ASCII' ELSE 'UTF8' END::name)), '') END ELSE (SELECT body
    FROM (SELECT CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(convert_to(t.payload::text, (SELECT CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE
    'UTF8' END::name)), '') END AS body OFFSET 0) unpacked
    WHERE octet_length(body) <= 9223372036854775807) END END AS c14
    FROM "outbox" t
    WHERE 1 = 1 AND lower((t.id)::text) = $1
    ORDER BY t.seq + 0 DESC LIMIT 1;

-- set up a relay's session
SET default_transaction_isolation = 'read committed'; SET enable_seqscan = off; SET enable_bitmapscan = off; SET
    enable_sort = off; SET jit = off; SET row_security = off; SET plan_cache_mode = force_generic_plan; SELECT
    set_config('idle_in_transaction_session_timeout', least(nullif(date_part('epoch',
    current_setting('idle_in_transaction_session_timeout')::interval) * 1000, 0), 600000)::bigint::text, false),
    set_config('statement_timeout', least(nullif(date_part('epoch', current_setting('statement_timeout')::interval) *
    1000, 0), 600000)::bigint::text, false), set_config('tcp_user_timeout',
    least(nullif(rtrim(current_setting('tcp_user_timeout'), 'ms')::bigint, 0), 600000)::bigint::text, false),
    pg_advisory_lock_shared((<id> # to_regclass('"outbox_state"')::oid::bigint));

-- take the history lock
SELECT s.roster AS c0, s.next_position AS c1
    FROM "outbox_state" s
    WHERE s.id = 2 FOR UPDATE;

-- take the route lock
SELECT s.next_position AS c0, s.roster AS c1, s.rescan AS c2, s.blocked AS c3, s.packed AS c4, (SELECT
    (date_part('epoch', statement_timestamp()) * 1000000)::bigint) AS c5, (date_part('epoch',
    pg_postmaster_start_time()) * 1000)::bigint AS c6, CASE WHEN current_setting('transaction_read_only') = 'on' THEN 1
    ELSE 0 END AS c7
    FROM "outbox_state" s
    WHERE s.id = 1 FOR UPDATE;

-- touch every table
SELECT 1
    FROM "outbox"
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM "outbox_messages"
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM "outbox_lanes"
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM "outbox_dead_letters"
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM "outbox_marks"
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM "outbox_inbox"
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM "outbox_relays"
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM "outbox_topology"
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM "outbox_state"
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM "outbox_schema"
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM "outbox_timers"
    WHERE 1 = 0;

-- try the history lock
SELECT s.roster AS c0, s.next_position AS c1
    FROM "outbox_state" s
    WHERE s.id = 2 FOR UPDATE SKIP LOCKED;

-- try the route lock
SELECT s.next_position AS c0, s.roster AS c1, s.rescan AS c2, s.blocked AS c3, s.packed AS c4, (SELECT
    (date_part('epoch', statement_timestamp()) * 1000000)::bigint) AS c5, (date_part('epoch',
    pg_postmaster_start_time()) * 1000)::bigint AS c6, CASE WHEN current_setting('transaction_read_only') = 'on' THEN 1
    ELSE 0 END AS c7, (SELECT CASE WHEN has_sequence_privilege(counter, 'SELECT, USAGE') THEN
    pg_sequence_last_value(counter) END
    FROM (SELECT pg_get_serial_sequence('"outbox"', 'seq')::regclass AS counter OFFSET 0) found) AS c8, CASE WHEN
    (SELECT seqcache <> 1 OR seqincrement < 0
    FROM pg_sequence
    WHERE seqrelid = (SELECT pg_get_serial_sequence('"outbox"', 'seq')::regclass)) THEN 2 WHEN (SELECT seq
    FROM "outbox"
    WHERE seq > (SELECT CASE WHEN has_sequence_privilege(counter, 'SELECT, USAGE') THEN pg_sequence_last_value(counter)
    END
    FROM (SELECT pg_get_serial_sequence('"outbox"', 'seq')::regclass AS counter OFFSET 0) found)
    ORDER BY seq LIMIT 1) IS NOT NULL THEN 1 ELSE 0 END AS c9, (SELECT position
    FROM "outbox_messages"
    WHERE position > 0
    ORDER BY position DESC LIMIT 1) AS c10, (SELECT -position
    FROM "outbox_messages"
    WHERE position < 0
    ORDER BY position LIMIT 1) AS c11, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE deliver_at <= statement_timestamp() AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c12
    FROM "outbox_state" s
    WHERE s.id = 1 FOR UPDATE SKIP LOCKED;

-- undo a handler's settings
SELECT
    WHERE set_config('outbox.handlers_role', current_setting('role'), true) || set_config('outbox.handlers_path',
    current_setting('search_path'), true) IS NULL; SELECT
    WHERE CASE WHEN current_setting('outbox.own_role', true) <> '' THEN set_config('role',
    current_setting('outbox.own_role'), true) || set_config('search_path', current_setting('outbox.own_path'), true) IS
    NULL END;

-- wait for completions
INSERT INTO "outbox_marks" (position, handler) SELECT b.position, b.handler
    FROM unnest($1::bigint[], $2::text[]) AS b(position, handler)
    WHERE 1 = 1 ON CONFLICT DO NOTHING;

-- write a backfill's cursor
WITH write0 AS (DELETE
    FROM "outbox_marks"
    WHERE ctid = ANY(ARRAY(SELECT t.ctid
    FROM unnest($1::bigint[], $2::text[]) AS b(position, handler), LATERAL (SELECT ctid
    FROM "outbox_marks" t
    WHERE t.position = b.position AND t.handler = b.handler OFFSET 0) t))) UPDATE "outbox_state" SET roster = $3,
    next_position = $4
    WHERE id = 2;

-- write dead letters
WITH write0 AS (INSERT INTO "outbox_lanes" (lane, subscriber, head, tail, pending, due_at, token, step, deaths,
    letters, state, fair, progress, trouble) SELECT b.lane, b.subscriber, b.head, b.tail, b.pending, b.due_at, b.token,
    b.step, b.deaths, b.letters, b.state, b.fair, b.progress, b.trouble
    FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[],
    $8::bigint[], $9::bigint[], $10::bigint[], $11::bigint[], $12::bigint[], $13::text[], $14::text[]) AS b(lane,
    subscriber, head, tail, pending, due_at, token, step, deaths, letters, state, fair, progress, trouble) ON CONFLICT
    (lane, subscriber) DO UPDATE SET head = excluded.head, tail = excluded.tail, pending = excluded.pending, due_at =
    excluded.due_at, token = excluded.token, step = excluded.step, deaths = excluded.deaths, letters = excluded.letters,
    state = excluded.state, fair = excluded.fair, progress = excluded.progress, trouble = excluded.trouble) INSERT INTO
    "outbox_dead_letters" (lane, position, subscriber, dead_at, attempts, replaying, event_type, handler, error,
    progress) SELECT b.lane, b.position, b.subscriber, b.dead_at, b.attempts, b.replaying, b.event_type, b.handler,
    b.error, b.progress
    FROM unnest($15::bigint[], $16::bigint[], $17::text[], $18::bigint[], $19::bigint[], $20::bigint[], $21::text[],
    $22::text[], $23::text[], $24::text[]) AS b(lane, position, subscriber, dead_at, attempts, replaying, event_type,
    handler, error, progress) ON CONFLICT (lane, position, subscriber) DO UPDATE SET dead_at = CASE WHEN
    "outbox_dead_letters".replaying = 2 AND excluded.replaying = 2 THEN "outbox_dead_letters".dead_at ELSE
    excluded.dead_at END, attempts = excluded.attempts, replaying = excluded.replaying, event_type =
    excluded.event_type, handler = excluded.handler, error = excluded.error, progress = excluded.progress;

-- write lanes
INSERT INTO "outbox_lanes" (lane, subscriber, head, tail, pending, due_at, token, step, deaths, letters, state, fair,
    progress, trouble) SELECT b.lane, b.subscriber, b.head, b.tail, b.pending, b.due_at, b.token, b.step, b.deaths,
    b.letters, b.state, b.fair, b.progress, b.trouble
    FROM unnest($1::bigint[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[], $7::bigint[],
    $8::bigint[], $9::bigint[], $10::bigint[], $11::bigint[], $12::bigint[], $13::text[], $14::text[]) AS b(lane,
    subscriber, head, tail, pending, due_at, token, step, deaths, letters, state, fair, progress, trouble) ON CONFLICT
    (lane, subscriber) DO UPDATE SET head = excluded.head, tail = excluded.tail, pending = excluded.pending, due_at =
    excluded.due_at, token = excluded.token, step = excluded.step, deaths = excluded.deaths, letters = excluded.letters,
    state = excluded.state, fair = excluded.fair, progress = excluded.progress, trouble = excluded.trouble;

-- write the route state
UPDATE "outbox_state" SET next_position = $1, roster = $2, rescan = $3, blocked = $4, packed = $5
    WHERE id = 1;

-- write the topology
UPDATE "outbox_topology" SET document = $1
    WHERE id = 1;

-- write timers
INSERT INTO "outbox_timers" (id, name, due_at, seq, message) SELECT b.id, b.name, b.due_at, b.seq, b.message
    FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[], $5::text[]) AS b(id, name, due_at, seq, message) ON
    CONFLICT (id) DO UPDATE SET name = excluded.name, due_at = excluded.due_at, seq = excluded.seq, message =
    excluded.message;
