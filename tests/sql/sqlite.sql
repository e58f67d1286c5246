-- add a relay
INSERT INTO "outbox_relays" (id, started_at, expires_at, manifest) VALUES (?, ?, ?, ?);

-- age a table
UPDATE "outbox" SET created_at = strftime('%Y-%m-%d %H:%M:%f', julianday(created_at) + (0 - ?) / 86400e6), deliver_at =
    strftime('%Y-%m-%d %H:%M:%f', julianday(deliver_at) + (0 - ?) / 86400e6);

-- age the lanes
UPDATE "outbox_lanes" SET due_at = CASE WHEN due_at % ? > ? THEN due_at - ? ELSE due_at - due_at % ? + 1 END
    WHERE due_at < ?;

-- begin a handler's transaction
BEGIN IMMEDIATE;

-- cancel delayed messages
DELETE
    FROM "outbox"
    WHERE rowid IN (SELECT t.rowid
    FROM (SELECT value ->> '$.c0' AS seq, value ->> '$.c1' AS id
    FROM json_each(?)) b CROSS JOIN "outbox" t ON t.seq = b.seq AND t.due_day > julianday('now') AND lower(CAST(CASE
    WHEN typeof(t.id) = 'text' AND length(t.id) = 36 THEN t.id ELSE (SELECT lower(printf('%s-%s-%s-%s-%s', substr(h, 1,
    8), substr(h, 9, 4), substr(h, 13, 4), substr(h, 17, 4), substr(h, 21)))
    FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END AS TEXT)) = b.id);

-- check a handler's transaction
SELECT (SELECT count(*)
    FROM "outbox_marks"
    WHERE position = ? AND handler = ?) AS c0, (SELECT count(*)
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS token
    FROM json_each(?)) b
    WHERE b.token <> coalesce((SELECT CASE WHEN (CASE WHEN token < 0 THEN -1 - token ELSE token END >> 42) = 0 % 2097152
    THEN token END
    FROM "outbox_lanes"
    WHERE lane IN (b.lane, -9223372036854775807) AND subscriber = ?
    ORDER BY lane DESC LIMIT 1), 0) OR 1 = 0) AS c1;

-- check the counters
SELECT s.next_position AS c0, s.roster AS c1, s.rescan AS c2, s.blocked AS c3, s.packed AS c4,
    (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000) AS c5, 0 AS c6, CASE WHEN 1 = 0 THEN 1
    ELSE 0 END AS c7, NULL AS c8, 0 AS c9, (SELECT position
    FROM "outbox_messages"
    WHERE position > 0
    ORDER BY position DESC LIMIT 1) AS c10, (SELECT -position
    FROM "outbox_messages"
    WHERE position < 0
    ORDER BY position LIMIT 1) AS c11, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE due_day <= julianday('now') AND seq > 0
    ORDER BY due_day, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c12
    FROM "outbox_state" s
    WHERE s.id = 1;

-- copy a run of new messages
INSERT INTO "outbox_messages" (position, lane, flags, routed_at, id, event_type, aggregate_id, topic, source,
    content_type, headers, created_at, ready_at, size, payload) SELECT CAST(substr(?, (t.seq - ?) * 20 + 1, 20) AS
    INTEGER), CAST(substr(?, (t.seq - ?) * 20 + 1, 20) AS INTEGER), CAST(substr(?, (t.seq - ?) * 20 + 1, 20) AS
    INTEGER), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000), CASE WHEN typeof(t.id) =
    'text' AND length(t.id) = 36 THEN t.id ELSE (SELECT lower(printf('%s-%s-%s-%s-%s', substr(h, 1, 8), substr(h, 9, 4),
    substr(h, 13, 4), substr(h, 17, 4), substr(h, 21)))
    FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END, CAST(t.event_type
    AS TEXT), CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN CAST(t.aggregate_id AS TEXT) END,
    CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(CAST(t.topic AS TEXT), 1, 2048) END, CASE WHEN
    octet_length(trim(t.source)) > 0 THEN substr(CAST(t.source AS TEXT), 1, 2048) END, CASE WHEN
    octet_length(trim(t.content_type)) > 0 THEN substr(CAST(t.content_type AS TEXT), 1, 2048) END, CAST(t.headers AS
    TEXT), coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)),
    max(coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.ready_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), 0), coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) *
    86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) *
    86400000) AS INTEGER) * 1000))), (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload), 0) +
    coalesce(octet_length(t.headers), 0)), CAST(CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(t.payload, x'') END AS BLOB)
    FROM "outbox" t
    WHERE t.seq >= ? AND t.seq < ?;

-- copy new messages
INSERT INTO "outbox_messages" (position, lane, flags, routed_at, id, event_type, aggregate_id, topic, source,
    content_type, headers, created_at, ready_at, size, payload) SELECT b.position, b.lane, b.flags,
    (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000), coalesce(b.new_id, CASE WHEN
    typeof(t.id) = 'text' AND length(t.id) = 36 THEN t.id ELSE (SELECT lower(printf('%s-%s-%s-%s-%s', substr(h, 1, 8),
    substr(h, 9, 4), substr(h, 13, 4), substr(h, 17, 4), substr(h, 21)))
    FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END), CAST(t.event_type
    AS TEXT), CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN CAST(t.aggregate_id AS TEXT) END,
    CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(CAST(t.topic AS TEXT), 1, 2048) END, CASE WHEN
    octet_length(trim(t.source)) > 0 THEN substr(CAST(t.source AS TEXT), 1, 2048) END, CASE WHEN
    octet_length(trim(t.content_type)) > 0 THEN substr(CAST(t.content_type AS TEXT), 1, 2048) END, CAST(t.headers AS
    TEXT), coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)),
    max(coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.ready_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), 0), coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) *
    86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) *
    86400000) AS INTEGER) * 1000))), (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload), 0) +
    coalesce(octet_length(t.headers), 0)), CAST(CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(t.payload, x'') END AS BLOB)
    FROM (SELECT value ->> '$.c0' AS seq, value ->> '$.c1' AS position, value ->> '$.c2' AS lane, value ->> '$.c3' AS
    flags, value ->> '$.c4' AS new_id
    FROM json_each(?)) b CROSS JOIN "outbox" t ON t.seq = b.seq;

-- count each subscriber's work
SELECT t.subscriber AS c0, t.pending AS c1, t.retrying AS c2, t.held AS c3, t.slow AS c4, t.catching_up AS c5, t.dead
    AS c6, t.first_head AS c7
    FROM (SELECT subscriber, CAST(sum(pending) AS INTEGER) AS pending, CAST(sum(CASE WHEN state IN (1, 6) THEN 1 ELSE 0
    END) AS INTEGER) AS retrying, CAST(sum(CASE WHEN state IN (2, 3) THEN 1 ELSE 0 END) AS INTEGER) AS held,
    CAST(sum(CASE WHEN state IN (4, 5) THEN 1 ELSE 0 END) AS INTEGER) AS slow, CAST(sum(CASE WHEN state = -1 THEN 1 ELSE
    0 END) AS INTEGER) AS catching_up, 0 AS dead, min(CASE WHEN pending > 0 THEN head END) AS first_head
    FROM "outbox_lanes" GROUP BY subscriber
    UNION ALL SELECT subscriber, count(nullif(replaying, 0)), 0, 0, 0, 0, count(CASE WHEN d.replaying <> 1 THEN 1 END),
    NULL
    FROM "outbox_dead_letters" d GROUP BY subscriber) t;

-- count what is in no lane
SELECT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000) AS c0, (SELECT count(*)
    FROM "outbox" t
    WHERE seq > 0 AND due_day IS NULL) AS c1, (SELECT count(*)
    FROM "outbox" t
    WHERE seq > 0 AND due_day <= julianday('now')) AS c2, (SELECT count(*)
    FROM "outbox" t
    WHERE seq > 0 AND due_day > julianday('now')) AS c3, (SELECT count(*)
    FROM "outbox_messages"
    WHERE position BETWEEN -9223372036854775807 AND -1) AS c4, (SELECT
    max(coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.ready_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), 0), coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) *
    86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) *
    86400000) AS INTEGER) * 1000)))
    FROM "outbox" t
    WHERE seq > 0 AND due_day IS NULL
    ORDER BY due_day, seq LIMIT 1) AS c5, (SELECT max(coalesce((nullif(max(CAST(round((julianday(t.deliver_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000),
    (nullif(max(CAST(round((julianday(t.ready_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) *
    1000), 0), coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS
    INTEGER), 31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) *
    1000)))
    FROM "outbox" t
    WHERE seq > 0 AND due_day <= julianday('now')
    ORDER BY due_day, seq LIMIT 1) AS c6;

-- delete a run of new messages
DELETE
    FROM "outbox" AS t
    WHERE t.seq >= ? AND t.seq < ?;

-- delete dead letters
DELETE
    FROM "outbox_dead_letters"
    WHERE rowid IN (SELECT t.rowid
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS position, value ->> '$.c2' AS subscriber
    FROM json_each(?)) b CROSS JOIN "outbox_dead_letters" t ON t.lane = b.lane AND t.position = b.position AND
    t.subscriber = b.subscriber);

-- delete lanes
DELETE
    FROM "outbox_lanes"
    WHERE rowid IN (SELECT t.rowid
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS subscriber
    FROM json_each(?)) b CROSS JOIN "outbox_lanes" t ON t.lane = b.lane AND t.subscriber = b.subscriber);

-- delete marks
DELETE
    FROM "outbox_marks"
    WHERE rowid IN (SELECT t.rowid
    FROM (SELECT value ->> '$.c0' AS position
    FROM json_each(?)) b CROSS JOIN "outbox_marks" t ON t.position = b.position);

-- delete new messages
DELETE
    FROM "outbox"
    WHERE rowid IN (SELECT t.rowid
    FROM (SELECT value ->> '$.c0' AS seq
    FROM json_each(?)) b CROSS JOIN "outbox" t ON t.seq = b.seq);

-- delete old messages
DELETE
    FROM "outbox_messages"
    WHERE rowid IN (SELECT t.rowid
    FROM (SELECT value ->> '$.c0' AS position, value ->> '$.c1' AS lane
    FROM json_each(?)) b CROSS JOIN "outbox_messages" t ON t.position = b.position AND t.lane = b.lane);

-- delete timers
DELETE
    FROM "outbox_timers"
    WHERE rowid IN (SELECT t.rowid
    FROM (SELECT value ->> '$.c0' AS id
    FROM json_each(?)) b CROSS JOIN "outbox_timers" t ON t.id = b.id);

-- delete waiting messages
DELETE
    FROM "outbox_messages"
    WHERE rowid IN (SELECT t.rowid
    FROM (SELECT value ->> '$.c0' AS position, value ->> '$.c1' AS lane
    FROM json_each(?)) b CROSS JOIN "outbox_messages" t ON t.position = b.position AND t.lane = b.lane);

-- enqueue
INSERT INTO "outbox" (id, event_type, aggregate_id, payload, topic, headers, flags) VALUES (?, ?, ?, ?, ?, ?, ?), (?,
    ?, ?, ?, ?, ?, ?), (?, ?, ?, ?, ?, ?, ?), (?, ?, ?, ?, ?, ?, ?), (?, ?, ?, ?, ?, ?, ?), (?, ?, ?, ?, ?, ?, ?);

-- erase messages
DELETE
    FROM "outbox_messages"
    WHERE rowid IN (SELECT t.rowid
    FROM (SELECT value ->> '$.c0' AS position, value ->> '$.c1' AS lane
    FROM json_each(?)) b CROSS JOIN "outbox_messages" t ON t.position = b.position AND t.lane = b.lane);

-- extend lanes
INSERT INTO "outbox_lanes" (lane, subscriber, head, tail, pending, fair, due_at, token) SELECT b.lane, b.subscriber,
    b.head, b.tail, b.pending, b.fair, b.due_at, b.token
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS subscriber, value ->> '$.c2' AS head, value ->> '$.c3' AS
    tail, value ->> '$.c4' AS pending, value ->> '$.c5' AS fair, value ->> '$.c6' AS due_at, value ->> '$.c7' AS token
    FROM json_each(?)) b
    WHERE true ON CONFLICT (lane, subscriber) DO UPDATE SET head = CASE WHEN "outbox_lanes".pending = 0 AND
    "outbox_lanes".token IS NULL THEN excluded.head ELSE "outbox_lanes".head END, fair = CASE WHEN
    "outbox_lanes".pending = 0 AND "outbox_lanes".due_at >= ? THEN excluded.fair ELSE "outbox_lanes".fair END, due_at =
    CASE WHEN "outbox_lanes".pending = 0 AND "outbox_lanes".due_at >= ? THEN ? ELSE "outbox_lanes".due_at END, tail =
    excluded.tail, pending = "outbox_lanes".pending + excluded.pending;

-- find a position by time
SELECT position AS c0, routed_at AS c1
    FROM "outbox_messages"
    WHERE position <> 0 AND position >= ?
    ORDER BY position LIMIT 1;

-- find a timer
SELECT seq
    FROM "outbox_timers"
    WHERE id = ? AND due_at > (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000);

-- find blocked keys
SELECT b.lane AS c0, (SELECT flags
    FROM "outbox_messages" t
    WHERE t.lane = b.lane AND t.position >= ? AND t.position < ?
    ORDER BY t.position LIMIT 1) AS c1
    FROM (SELECT value ->> '$.c0' AS lane
    FROM json_each(?)) b;

-- find dead letters
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM (SELECT t.*
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS position, value ->> '$.c2' AS subscriber
    FROM json_each(?)) b CROSS JOIN "outbox_dead_letters" t ON t.lane = b.lane AND t.position = b.position AND
    t.subscriber = b.subscriber) d;

-- find expired inbox ids
SELECT id
    FROM "outbox_inbox"
    WHERE expires_at < ?
    ORDER BY expires_at LIMIT ?;

-- find lanes
SELECT t.subscriber AS c0, t.token AS c1, t.due_at AS c2, t.pack AS c3
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS subscriber
    FROM json_each(?)) b CROSS JOIN "outbox_lanes" t ON t.lane = b.lane AND t.subscriber = b.subscriber;

-- find lanes without a group
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM "outbox_lanes" t
    WHERE subscriber = ? AND due_at > 0 AND fair = 0 LIMIT ?;

-- find messages
SELECT t.lane AS c0, t.id AS c1, t.event_type AS c2, t.aggregate_id AS c3, t.topic AS c4, t.source AS c5,
    t.content_type AS c6, t.position AS c7, t.created_at AS c8, t.ready_at AS c9, t.size AS c10, t.flags AS c11, CASE
    WHEN 1 = 0 THEN CAST(t.headers AS TEXT) END AS c12, CASE WHEN 1 = 0 THEN t.payload END AS c13
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS position
    FROM json_each(?)) b CROSS JOIN "outbox_messages" t ON t.lane = b.lane AND t.position = b.position;

-- find messages' timers
SELECT t.id AS c0, t.name AS c1, t.seq AS c2
    FROM (SELECT value ->> '$.c0' AS due_at, value ->> '$.c1' AS seq
    FROM json_each(?)) b CROSS JOIN "outbox_timers" t ON t.due_at = b.due_at AND t.seq = b.seq;

-- find routed messages by id
SELECT t.id AS c0, t.event_type AS c1
    FROM (SELECT b.sent AS id, (SELECT event_type
    FROM "outbox_messages" m
    WHERE m.id = b.sent AND m.topic IS NOT NULL LIMIT 1) AS event_type
    FROM (SELECT value ->> '$.c0' AS sent
    FROM json_each(?)) b) t;

-- find the new inbox ids
SELECT t.id
    FROM (SELECT value ->> '$.c0' AS id
    FROM json_each(?)) b CROSS JOIN "outbox_inbox" t ON t.id = b.id AND t.token = ?;

-- find timers that are over
SELECT id
    FROM "outbox_timers"
    WHERE due_at <= ?
    ORDER BY due_at LIMIT ?;

-- find what can be erased
SELECT t.lane AS c0, t.position AS c1, CASE WHEN t.position NOT BETWEEN (SELECT coalesce(min(head), 0)
    FROM "outbox_lanes"
    WHERE lane = -9223372036854775807) AND (SELECT coalesce(max(tail), 0)
    FROM "outbox_lanes"
    WHERE lane = -9223372036854775807) AND (SELECT 1
    FROM "outbox_lanes" l
    WHERE l.lane = t.lane AND t.position <= l.tail AND (t.position >= l.head OR instr(l.progress, '"set_aside') > 0)
    LIMIT 1) IS NULL AND (SELECT 1
    FROM "outbox_dead_letters" d
    WHERE d.lane = t.lane AND d.position = t.position LIMIT 1) IS NULL AND (SELECT 1
    FROM "outbox_lanes" l
    WHERE l.lane = t.lane AND instr(l.trouble, concat('"position":', t.position, ',')) > 0 LIMIT 1) IS NULL THEN 1 ELSE
    0 END AS c2
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS position
    FROM json_each(?)) b CROSS JOIN "outbox_messages" t ON t.lane = b.lane AND t.position = b.position;

-- forget completions
DELETE
    FROM "outbox_marks"
    WHERE rowid IN (SELECT t.rowid
    FROM (SELECT value ->> '$.c0' AS position, value ->> '$.c1' AS handler
    FROM json_each(?)) b CROSS JOIN "outbox_marks" t ON t.position = b.position AND t.handler = b.handler);

-- give a handler's settings back
;

-- go through messages
SELECT t.lane AS c0, t.flags AS c1, t.id AS c2, t.event_type AS c3, t.aggregate_id AS c4, t.topic AS c5, t.source AS
    c6, t.content_type AS c7, t.position AS c8, t.created_at AS c9, t.ready_at AS c10, t.size AS c11, t.flags AS c12,
    CASE WHEN 1 = 0 THEN CAST(t.headers AS TEXT) END AS c13, CASE WHEN 1 = 0 THEN t.payload END AS c14
    FROM "outbox_messages" t
    WHERE t.position <> 0 AND t.routed_at <= ? AND t.position < ?
    ORDER BY t.position DESC LIMIT 1000;

-- go through unrouted messages
SELECT t.seq AS c0, coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), 0) AS c1, CASE WHEN typeof(t.id) = 'text' AND length(t.id) = 36 THEN t.id ELSE
    (SELECT lower(printf('%s-%s-%s-%s-%s', substr(h, 1, 8), substr(h, 9, 4), substr(h, 13, 4), substr(h, 17, 4),
    substr(h, 21)))
    FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END AS c2,
    CAST(t.event_type AS TEXT) AS c3, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN
    CAST(t.aggregate_id AS TEXT) END AS c4, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(CAST(t.topic AS TEXT),
    1, 2048) END AS c5, CASE WHEN octet_length(trim(t.source)) > 0 THEN substr(CAST(t.source AS TEXT), 1, 2048) END AS
    c6, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN substr(CAST(t.content_type AS TEXT), 1, 2048) END AS c7, 0
    AS c8, coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)) AS
    c9, max(coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.ready_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), 0), coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) *
    86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) *
    86400000) AS INTEGER) * 1000))) AS c10, (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload),
    0) + coalesce(octet_length(t.headers), 0)) AS c11, 0 AS c12, CASE WHEN 1 = 0 THEN CAST(t.headers AS TEXT) END AS
    c13, CASE WHEN 1 = 0 THEN CAST(CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(t.payload, x'') END AS BLOB) END AS c14
    FROM "outbox" t
    WHERE t.due_day > julianday('now') AND t.seq = 10 AND coalesce((nullif(max(CAST(round((julianday(t.created_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000),
    (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) *
    1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)) <= ? AND t.seq > ?
    ORDER BY t.seq LIMIT 1000;

-- group dead letters
SELECT d.subscriber AS c0, d.handler AS c1, d.event_type AS c2, d.error AS c3, count(*) AS c4, max(d.dead_at) AS c5
    FROM "outbox_dead_letters" d LEFT JOIN "outbox_messages" t ON t.lane = d.lane AND t.position = d.position
    WHERE d.position <> 0 AND d.replaying <> 1 GROUP BY d.subscriber, d.handler, d.event_type, d.error,
    octet_length(d.event_type), octet_length(d.error)
    ORDER BY count(*) DESC, min(d.position), d.subscriber LIMIT 9;

-- group waiting messages
SELECT t.event_type AS c0, count(*) AS c1, count(CASE WHEN (t.flags & 4) <> 0 THEN 1 END) AS c2, min(t.ready_at) AS c3
    FROM "outbox_messages" t
    WHERE t.position < 0 GROUP BY t.event_type, octet_length(t.event_type)
    ORDER BY min(t.ready_at), t.event_type;

-- list dead letters
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8, t.id AS c9, t.aggregate_id AS
    c10, d.dead_at AS c11, CASE WHEN 1 = 0 THEN CAST(t.headers AS TEXT) END AS c12
    FROM "outbox_dead_letters" d LEFT JOIN "outbox_messages" t ON t.lane = d.lane AND t.position = d.position
    WHERE d.position <> 0 AND d.replaying <> 1
    ORDER BY d.position, d.subscriber LIMIT 9;

-- list delayed messages
SELECT t.seq AS c0, coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), 0) AS c1, CASE WHEN typeof(t.id) = 'text' AND length(t.id) = 36 THEN t.id ELSE
    (SELECT lower(printf('%s-%s-%s-%s-%s', substr(h, 1, 8), substr(h, 9, 4), substr(h, 13, 4), substr(h, 17, 4),
    substr(h, 21)))
    FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END AS c2,
    CAST(t.event_type AS TEXT) AS c3, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN
    CAST(t.aggregate_id AS TEXT) END AS c4, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(CAST(t.topic AS TEXT),
    1, 2048) END AS c5, CASE WHEN octet_length(trim(t.source)) > 0 THEN substr(CAST(t.source AS TEXT), 1, 2048) END AS
    c6, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN substr(CAST(t.content_type AS TEXT), 1, 2048) END AS c7, 0
    AS c8, coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)) AS
    c9, max(coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.ready_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), 0), coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) *
    86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) *
    86400000) AS INTEGER) * 1000))) AS c10, (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload),
    0) + coalesce(octet_length(t.headers), 0)) AS c11, 0 AS c12, CASE WHEN
    (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload), 0) + coalesce(octet_length(t.headers),
    0)) <= 4096 THEN CAST(t.headers AS TEXT) END AS c13, CASE WHEN (coalesce(nullif(octet_length(t.payload_bytes), 0),
    octet_length(t.payload), 0) + coalesce(octet_length(t.headers), 0)) <= 4096 THEN CAST(CASE WHEN
    octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE coalesce(t.payload, x'') END AS BLOB) END AS c14
    FROM "outbox" t
    WHERE t.seq > 0 AND t.due_day > julianday('now')
    ORDER BY t.due_day, t.seq LIMIT 9 OFFSET 0;

-- list stalled lanes
SELECT l.lane AS c0, l.subscriber AS c1
    FROM "outbox_lanes" l
    WHERE l.state > 0
    ORDER BY l.head, l.subscriber, l.lane LIMIT 9;

-- lock due lanes
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM "outbox_lanes" t
    WHERE subscriber = ? AND due_at > 0 AND due_at BETWEEN ? AND ? + (CAST(round((julianday('now') - 2440587.5) *
    86400000) AS INTEGER) * 1000)
    ORDER BY due_at LIMIT ?;

-- lock groups' due lanes
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM "outbox_lanes" t
    WHERE subscriber = ? AND fair > 0 AND fair > ? AND fair <= ? AND due_at + 0 <= (CAST(round((julianday('now') -
    2440587.5) * 86400000) AS INTEGER) * 1000)
    ORDER BY fair, due_at LIMIT ?;

-- lock lanes
SELECT t.subscriber AS c0, t.token AS c1, t.due_at AS c2, t.pack AS c3
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS subscriber
    FROM json_each(?)) b CROSS JOIN "outbox_lanes" t ON t.lane = b.lane AND t.subscriber = b.subscriber;

-- lock leased lanes
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS subscriber, value ->> '$.c2' AS token
    FROM json_each(?)) b CROSS JOIN "outbox_lanes" t ON t.lane = b.lane AND t.subscriber = b.subscriber AND t.token =
    b.token;

-- lock timers
INSERT INTO "outbox_timers" (id, name, due_at, seq, message) SELECT b.id, b.name, b.due_at, b.seq, b.message
    FROM (SELECT value ->> '$.c0' AS id, value ->> '$.c1' AS name, value ->> '$.c2' AS due_at, value ->> '$.c3' AS seq,
    value ->> '$.c4' AS message
    FROM json_each(?)) b
    WHERE true ON CONFLICT (id) DO UPDATE SET id = "outbox_timers".id;

-- mark completions
INSERT INTO "outbox_marks" (position, handler) SELECT b.position, b.handler
    FROM (SELECT value ->> '$.c0' AS position, value ->> '$.c1' AS handler
    FROM json_each(?)) b
    WHERE 1 = 1 ON CONFLICT DO NOTHING;

-- mark discards
INSERT INTO "outbox_marks" (position, handler, reason) SELECT b.position, b.handler, b.reason
    FROM (SELECT value ->> '$.c0' AS position, value ->> '$.c1' AS handler, value ->> '$.c2' AS reason
    FROM json_each(?)) b
    WHERE true ON CONFLICT (position, handler) DO UPDATE SET reason = excluded.reason;

-- note how far history is pruned
UPDATE "outbox_state" SET rescan = ?
    WHERE id = 2 AND coalesce(rescan, 0) < ?;

-- poll
SELECT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000) AS c0, s.roster AS c1,
    s.next_position AS c2, CASE WHEN 1 = 0 THEN 1 ELSE 0 END AS c3, CASE WHEN s.rescan IS NULL THEN 0 ELSE 1 END AS c4,
    (SELECT seq
    FROM "outbox"
    WHERE due_day IS NULL AND seq > 0 AND seq > ?
    ORDER BY due_day, seq LIMIT 1) AS c5, (SELECT coalesce((nullif(max(CAST(round((julianday(deliver_at) - 2440587.5) *
    86400000) AS INTEGER), 31536000000), 31536000000) * 1000), 0)
    FROM "outbox"
    WHERE due_day IS NOT NULL AND seq > 0
    ORDER BY due_day, seq LIMIT 1) AS c6 , (SELECT due_at
    FROM "outbox_lanes"
    WHERE subscriber = ? AND due_at > 0 AND due_at BETWEEN ? AND ? + (CAST(round((julianday('now') - 2440587.5) *
    86400000) AS INTEGER) * 1000)
    ORDER BY due_at LIMIT 1), (SELECT due_at
    FROM "outbox_lanes"
    WHERE subscriber = ? AND due_at > 0 AND due_at BETWEEN ? AND ? + (CAST(round((julianday('now') - 2440587.5) *
    86400000) AS INTEGER) * 1000)
    ORDER BY due_at LIMIT 1), (SELECT due_at
    FROM "outbox_lanes"
    WHERE subscriber = ? AND due_at > 0 AND due_at BETWEEN ? AND ? + (CAST(round((julianday('now') - 2440587.5) *
    86400000) AS INTEGER) * 1000)
    ORDER BY due_at LIMIT 1), (SELECT due_at
    FROM "outbox_lanes"
    WHERE subscriber = ? AND due_at > 0 AND due_at BETWEEN ? AND ? + (CAST(round((julianday('now') - 2440587.5) *
    86400000) AS INTEGER) * 1000)
    ORDER BY due_at LIMIT 1)
    FROM "outbox_state" s
    WHERE s.id = 1;

-- read a key's dead letters
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM "outbox_dead_letters" d
    WHERE lane = ? AND position >= ?;

-- read dead letters by position
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM "outbox_dead_letters" d
    WHERE position <> 0 AND position BETWEEN 1 AND 6 AND subscriber = ?;

-- read history
SELECT t.lane AS c0, t.id AS c1, t.event_type AS c2, t.aggregate_id AS c3, t.topic AS c4, t.source AS c5,
    t.content_type AS c6, t.position AS c7, t.created_at AS c8, t.ready_at AS c9, t.size AS c10, t.flags AS c11, CASE
    WHEN 1 = 0 THEN CAST(t.headers AS TEXT) END AS c12, CASE WHEN 1 = 0 THEN t.payload END AS c13
    FROM "outbox_messages" t
    WHERE t.position <> 0 AND t.position >= ? AND t.position < ?
    ORDER BY t.position LIMIT ?;

-- read how far history is pruned
SELECT rescan
    FROM "outbox_state"
    WHERE id = 2;

-- read lanes' messages
SELECT t.lane AS c0, t.id AS c1, t.event_type AS c2, t.aggregate_id AS c3, t.topic AS c4, t.source AS c5,
    t.content_type AS c6, t.position AS c7, t.created_at AS c8, t.ready_at AS c9, t.size AS c10, t.flags AS c11, CASE
    WHEN t.size <= 1048576 THEN CAST(t.headers AS TEXT) END AS c12, CASE WHEN t.size <= 1048576 THEN t.payload END AS
    c13
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS head, value ->> '$.c2' AS tail
    FROM json_each(?)) b CROSS JOIN "outbox_messages" t ON t.position IN ( SELECT position
    FROM "outbox_messages"
    WHERE lane = b.lane AND position BETWEEN b.head AND b.tail
    ORDER BY position LIMIT ?);

-- read lanes' replays
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM (SELECT t.*
    FROM (SELECT value ->> '$.c0' AS lane
    FROM json_each(?)) b CROSS JOIN "outbox_dead_letters" t ON t.lane = b.lane AND t.subscriber = ? AND t.replaying > 0
    AND t.position <= coalesce((SELECT r.position
    FROM "outbox_dead_letters" r
    WHERE r.lane = b.lane AND r.subscriber = ? AND r.replaying > 0
    ORDER BY r.position LIMIT 1 OFFSET ?), ?)) d;

-- read large headers
SELECT b.place AS c0, CASE WHEN octet_length(CAST(t.headers AS TEXT)) <= 262144 THEN CAST(t.headers AS TEXT) END AS c1
    FROM (SELECT value ->> '$.c0' AS place, value ->> '$.c1' AS seq
    FROM json_each(?)) b CROSS JOIN "outbox" t ON t.seq = b.seq;

-- read marks
SELECT t.position AS c0, t.handler AS c1, t.reason AS c2
    FROM (SELECT value ->> '$.c0' AS position
    FROM json_each(?)) b CROSS JOIN "outbox_marks" t ON t.position = b.position;

-- read marks by position
SELECT t.position AS c0, t.handler AS c1
    FROM "outbox_marks" t
    WHERE position BETWEEN 1 AND 6;

-- read new and scheduled messages
SELECT *
    FROM (SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.due_day IS NULL THEN 0 WHEN t.due_day < 2440952.5 THEN 1 ELSE 2
    END AS c2, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE due_day <= julianday('now') AND seq > 0
    ORDER BY due_day, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, CASE WHEN typeof(t.id) = 'text' AND length(t.id) =
    36 THEN t.id ELSE (SELECT lower(printf('%s-%s-%s-%s-%s', substr(h, 1, 8), substr(h, 9, 4), substr(h, 13, 4),
    substr(h, 17, 4), substr(h, 21)))
    FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END AS c4,
    CAST(t.event_type AS TEXT) AS c5, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN
    CAST(t.aggregate_id AS TEXT) END AS c6, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(CAST(t.topic AS TEXT),
    1, 2048) END AS c7, CASE WHEN octet_length(trim(t.source)) > 0 THEN substr(CAST(t.source AS TEXT), 1, 2048) END AS
    c8, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN substr(CAST(t.content_type AS TEXT), 1, 2048) END AS c9, 0
    AS c10, coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)) AS
    c11, max(coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (nullif(max(CAST(round((julianday(t.ready_at) - 2440587.5) * 86400000) AS
    INTEGER), 31536000000), 31536000000) * 1000), 0), coalesce((nullif(max(CAST(round((julianday(t.created_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000),
    (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) *
    1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000))) AS c12,
    (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload), 0) + coalesce(octet_length(t.headers),
    0)) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length(CAST(t.headers AS TEXT)) <= 4096 THEN CAST(t.headers AS TEXT)
    END AS c15, CASE WHEN 1 = 0 THEN CAST(CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(t.payload, x'') END AS BLOB) END AS c16
    FROM "outbox" t
    WHERE t.due_day IS NULL AND t.seq > 0 AND t.seq > ?
    ORDER BY due_day, seq LIMIT ?) a
    UNION ALL SELECT *
    FROM (SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.due_day IS NULL THEN 0 WHEN t.due_day < 2440952.5 THEN 1 ELSE 2
    END AS c2, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE due_day <= julianday('now') AND seq > 0
    ORDER BY due_day, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, CASE WHEN typeof(t.id) = 'text' AND length(t.id) =
    36 THEN t.id ELSE (SELECT lower(printf('%s-%s-%s-%s-%s', substr(h, 1, 8), substr(h, 9, 4), substr(h, 13, 4),
    substr(h, 17, 4), substr(h, 21)))
    FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END AS c4,
    CAST(t.event_type AS TEXT) AS c5, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN
    CAST(t.aggregate_id AS TEXT) END AS c6, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(CAST(t.topic AS TEXT),
    1, 2048) END AS c7, CASE WHEN octet_length(trim(t.source)) > 0 THEN substr(CAST(t.source AS TEXT), 1, 2048) END AS
    c8, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN substr(CAST(t.content_type AS TEXT), 1, 2048) END AS c9, 0
    AS c10, coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)) AS
    c11, max(coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (nullif(max(CAST(round((julianday(t.ready_at) - 2440587.5) * 86400000) AS
    INTEGER), 31536000000), 31536000000) * 1000), 0), coalesce((nullif(max(CAST(round((julianday(t.created_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000),
    (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) *
    1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000))) AS c12,
    (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload), 0) + coalesce(octet_length(t.headers),
    0)) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length(CAST(t.headers AS TEXT)) <= 4096 THEN CAST(t.headers AS TEXT)
    END AS c15, CASE WHEN 1 = 0 THEN CAST(CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(t.payload, x'') END AS BLOB) END AS c16
    FROM "outbox" t
    WHERE t.seq > 0 AND t.due_day < 2440952.5
    ORDER BY due_day, seq LIMIT ?) b
    UNION ALL SELECT *
    FROM (SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.due_day IS NULL THEN 0 WHEN t.due_day < 2440952.5 THEN 1 ELSE 2
    END AS c2, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE due_day <= julianday('now') AND seq > 0
    ORDER BY due_day, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, CASE WHEN typeof(t.id) = 'text' AND length(t.id) =
    36 THEN t.id ELSE (SELECT lower(printf('%s-%s-%s-%s-%s', substr(h, 1, 8), substr(h, 9, 4), substr(h, 13, 4),
    substr(h, 17, 4), substr(h, 21)))
    FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END AS c4,
    CAST(t.event_type AS TEXT) AS c5, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN
    CAST(t.aggregate_id AS TEXT) END AS c6, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(CAST(t.topic AS TEXT),
    1, 2048) END AS c7, CASE WHEN octet_length(trim(t.source)) > 0 THEN substr(CAST(t.source AS TEXT), 1, 2048) END AS
    c8, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN substr(CAST(t.content_type AS TEXT), 1, 2048) END AS c9, 0
    AS c10, coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)) AS
    c11, max(coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (nullif(max(CAST(round((julianday(t.ready_at) - 2440587.5) * 86400000) AS
    INTEGER), 31536000000), 31536000000) * 1000), 0), coalesce((nullif(max(CAST(round((julianday(t.created_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000),
    (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) *
    1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000))) AS c12,
    (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload), 0) + coalesce(octet_length(t.headers),
    0)) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length(CAST(t.headers AS TEXT)) <= 4096 THEN CAST(t.headers AS TEXT)
    END AS c15, CASE WHEN 1 = 0 THEN CAST(CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(t.payload, x'') END AS BLOB) END AS c16
    FROM "outbox" t
    WHERE t.seq > 0 AND t.due_day >= 2440952.5 AND t.due_day <= julianday('now')
    ORDER BY due_day, seq LIMIT ?) c;

-- read new messages
SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.due_day IS NULL THEN 0 WHEN t.due_day < 2440952.5 THEN 1 ELSE 2 END AS
    c2, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE due_day <= julianday('now') AND seq > 0
    ORDER BY due_day, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, CASE WHEN typeof(t.id) = 'text' AND length(t.id) =
    36 THEN t.id ELSE (SELECT lower(printf('%s-%s-%s-%s-%s', substr(h, 1, 8), substr(h, 9, 4), substr(h, 13, 4),
    substr(h, 17, 4), substr(h, 21)))
    FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END AS c4,
    CAST(t.event_type AS TEXT) AS c5, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN
    CAST(t.aggregate_id AS TEXT) END AS c6, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(CAST(t.topic AS TEXT),
    1, 2048) END AS c7, CASE WHEN octet_length(trim(t.source)) > 0 THEN substr(CAST(t.source AS TEXT), 1, 2048) END AS
    c8, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN substr(CAST(t.content_type AS TEXT), 1, 2048) END AS c9, 0
    AS c10, coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)) AS
    c11, max(coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (nullif(max(CAST(round((julianday(t.ready_at) - 2440587.5) * 86400000) AS
    INTEGER), 31536000000), 31536000000) * 1000), 0), coalesce((nullif(max(CAST(round((julianday(t.created_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000),
    (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) *
    1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000))) AS c12,
    (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload), 0) + coalesce(octet_length(t.headers),
    0)) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length(CAST(t.headers AS TEXT)) <= 4096 THEN CAST(t.headers AS TEXT)
    END AS c15, CASE WHEN 1 = 0 THEN CAST(CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(t.payload, x'') END AS BLOB) END AS c16
    FROM "outbox" t
    WHERE t.due_day IS NULL AND t.seq > 0 AND t.seq > ?
    ORDER BY due_day, seq LIMIT ?;

-- read old messages
SELECT t.position AS c0, t.lane AS c1, t.size AS c2, t.routed_at AS c3, CASE WHEN t.routed_at > ? THEN NULL WHEN
    t.position NOT BETWEEN (SELECT coalesce(min(head), 0)
    FROM "outbox_lanes"
    WHERE lane = -9223372036854775807) AND (SELECT coalesce(max(tail), 0)
    FROM "outbox_lanes"
    WHERE lane = -9223372036854775807) AND (SELECT 1
    FROM "outbox_lanes" l
    WHERE l.lane = t.lane AND t.position <= l.tail AND (t.position >= l.head OR instr(l.progress, '"set_aside') > 0)
    LIMIT 1) IS NULL AND (SELECT 1
    FROM "outbox_dead_letters" d
    WHERE d.lane = t.lane AND d.position = t.position LIMIT 1) IS NULL THEN 1 ELSE 0 END AS c4
    FROM "outbox_messages" t
    WHERE t.position <> 0 AND t.position > ?
    ORDER BY t.position LIMIT ?;

-- read the clock
SELECT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000) AS c0, 0 AS c1, s.roster AS c2, CASE
    WHEN 1 = 0 THEN 1 ELSE 0 END AS c3
    FROM "outbox_state" s
    WHERE s.id = 1;

-- read the next position
SELECT next_position
    FROM "outbox_state"
    WHERE id = 1;

-- read the oldest pending message's time
SELECT ready_at
    FROM "outbox_messages"
    WHERE position <> 0 AND position >= ?
    ORDER BY position LIMIT 1;

-- read the roster
SELECT s.roster AS c0, t.document AS c1, (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000) AS
    c2, CASE WHEN 1 = 0 THEN 1 ELSE 0 END AS c3, r.id AS c4, r.started_at AS c5, r.expires_at AS c6, r.manifest AS c7
    FROM "outbox_state" s JOIN "outbox_topology" t ON t.id = 1 LEFT JOIN "outbox_relays" r ON 1 = 1
    WHERE s.id = 1;

-- read the schema's version
SELECT version AS c0, readable_by AS c1
    FROM "outbox_schema"
    ORDER BY version DESC LIMIT 1;

-- read the time
SELECT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000);

-- read timers
SELECT CASE WHEN t.due_at > (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000) THEN concat_ws('
    ', t.seq, t.message, t.due_at) ELSE '' END
    FROM (SELECT value ->> '$.c0' AS id
    FROM json_each(?)) b CROSS JOIN "outbox_timers" t ON t.id = b.id;

-- read waiting messages
SELECT t.flags AS c0, t.id AS c1, t.event_type AS c2, t.aggregate_id AS c3, t.topic AS c4, t.source AS c5,
    t.content_type AS c6, t.position AS c7, t.created_at AS c8, t.ready_at AS c9, t.size AS c10, t.flags AS c11, CASE
    WHEN 1 = 0 OR octet_length(CAST(t.headers AS TEXT)) <= 4096 THEN CAST(t.headers AS TEXT) END AS c12, CASE WHEN 1 = 0
    THEN t.payload END AS c13
    FROM "outbox_messages" t
    WHERE t.position < 0 AND t.position < ?
    ORDER BY t.position DESC LIMIT ?;

-- remember inbox ids
INSERT INTO "outbox_inbox" (id, expires_at, token) SELECT b.id, (CAST(round((julianday('now') - 2440587.5) * 86400000)
    AS INTEGER) * 1000) + ?, ?
    FROM (SELECT value ->> '$.c0' AS id
    FROM json_each(?)) b
    WHERE true ON CONFLICT DO NOTHING;

-- remove a relay
DELETE
    FROM "outbox_relays"
    WHERE id = ?;

-- search messages
SELECT t.id AS c0, t.event_type AS c1, t.aggregate_id AS c2, t.topic AS c3, t.source AS c4, t.content_type AS c5,
    t.position AS c6, t.created_at AS c7, t.ready_at AS c8, t.size AS c9, t.flags AS c10, CASE WHEN t.size <=
    9223372036854775807 THEN CAST(t.headers AS TEXT) END AS c11, CASE WHEN t.size <= 9223372036854775807 THEN t.payload
    END AS c12
    FROM "outbox_messages" t
    WHERE t.position + 0 < 0 AND t.id = ?
    ORDER BY t.lane + 0 ASC, t.position ASC LIMIT 1;

-- search unrouted messages
SELECT t.seq AS c0, coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), 0) AS c1, CASE WHEN typeof(t.id) = 'text' AND length(t.id) = 36 THEN t.id ELSE
    (SELECT lower(printf('%s-%s-%s-%s-%s', substr(h, 1, 8), substr(h, 9, 4), substr(h, 13, 4), substr(h, 17, 4),
    substr(h, 21)))
    FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END AS c2,
    CAST(t.event_type AS TEXT) AS c3, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN
    CAST(t.aggregate_id AS TEXT) END AS c4, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(CAST(t.topic AS TEXT),
    1, 2048) END AS c5, CASE WHEN octet_length(trim(t.source)) > 0 THEN substr(CAST(t.source AS TEXT), 1, 2048) END AS
    c6, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN substr(CAST(t.content_type AS TEXT), 1, 2048) END AS c7, 0
    AS c8, coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)) AS
    c9, max(coalesce((nullif(max(CAST(round((julianday(t.deliver_at) - 2440587.5) * 86400000) AS INTEGER), 31536000000),
    31536000000) * 1000), (nullif(max(CAST(round((julianday(t.ready_at) - 2440587.5) * 86400000) AS INTEGER),
    31536000000), 31536000000) * 1000), 0), coalesce((nullif(max(CAST(round((julianday(t.created_at) - 2440587.5) *
    86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (nullif(max(CAST(round((julianday(t.deliver_at) -
    2440587.5) * 86400000) AS INTEGER), 31536000000), 31536000000) * 1000), (CAST(round((julianday('now') - 2440587.5) *
    86400000) AS INTEGER) * 1000))) AS c10, (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload),
    0) + coalesce(octet_length(t.headers), 0)) AS c11, 0 AS c12, CASE WHEN
    (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload), 0) + coalesce(octet_length(t.headers),
    0)) <= 9223372036854775807 THEN CAST(t.headers AS TEXT) END AS c13, CASE WHEN
    (coalesce(nullif(octet_length(t.payload_bytes), 0), octet_length(t.payload), 0) + coalesce(octet_length(t.headers),
    0)) <= 9223372036854775807 THEN CAST(CASE WHEN octet_length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(t.payload, x'') END AS BLOB) END AS c14
    FROM "outbox" t
    WHERE 1 = 1 AND lower(CAST(CASE WHEN typeof(t.id) = 'text' AND length(t.id) = 36 THEN t.id ELSE (SELECT
    lower(printf('%s-%s-%s-%s-%s', substr(h, 1, 8), substr(h, 9, 4), substr(h, 13, 4), substr(h, 17, 4), substr(h, 21)))
    FROM (SELECT CASE length(t.id) WHEN 16 THEN hex(t.id) ELSE replace(t.id, '-', '') END AS h)) END AS TEXT)) = ?
    ORDER BY t.seq + 0 DESC LIMIT 1;

-- take the history lock
SELECT s.roster AS c0, s.next_position AS c1
    FROM "outbox_state" s
    WHERE s.id = 2;

-- take the route lock
SELECT s.next_position AS c0, s.roster AS c1, s.rescan AS c2, s.blocked AS c3, s.packed AS c4,
    (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000) AS c5, 0 AS c6, CASE WHEN 1 = 0 THEN 1
    ELSE 0 END AS c7
    FROM "outbox_state" s
    WHERE s.id = 1;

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
    WHERE s.id = 2;

-- try the route lock
SELECT s.next_position AS c0, s.roster AS c1, s.rescan AS c2, s.blocked AS c3, s.packed AS c4,
    (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000) AS c5, 0 AS c6, CASE WHEN 1 = 0 THEN 1
    ELSE 0 END AS c7, NULL AS c8, 0 AS c9, (SELECT position
    FROM "outbox_messages"
    WHERE position > 0
    ORDER BY position DESC LIMIT 1) AS c10, (SELECT -position
    FROM "outbox_messages"
    WHERE position < 0
    ORDER BY position LIMIT 1) AS c11, CASE WHEN (SELECT seq
    FROM "outbox"
    WHERE due_day <= julianday('now') AND seq > 0
    ORDER BY due_day, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c12
    FROM "outbox_state" s
    WHERE s.id = 1;

-- undo a handler's settings
;

-- wait for completions
INSERT INTO "outbox_marks" (position, handler) SELECT b.position, b.handler
    FROM (SELECT value ->> '$.c0' AS position, value ->> '$.c1' AS handler
    FROM json_each(?)) b
    WHERE 1 = 1 ON CONFLICT DO NOTHING;

-- write a backfill's cursor
UPDATE "outbox_state" SET roster = ?, next_position = ?
    WHERE id = 2;

-- write dead letters
INSERT INTO "outbox_dead_letters" (lane, position, subscriber, dead_at, attempts, replaying, event_type, handler,
    error, progress) SELECT b.lane, b.position, b.subscriber, b.dead_at, b.attempts, b.replaying, b.event_type,
    b.handler, b.error, b.progress
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS position, value ->> '$.c2' AS subscriber, value ->>
    '$.c3' AS dead_at, value ->> '$.c4' AS attempts, value ->> '$.c5' AS replaying, value ->> '$.c6' AS event_type,
    value ->> '$.c7' AS handler, value ->> '$.c8' AS error, value ->> '$.c9' AS progress
    FROM json_each(?)) b
    WHERE true ON CONFLICT (lane, position, subscriber) DO UPDATE SET dead_at = CASE WHEN
    "outbox_dead_letters".replaying = 2 AND excluded.replaying = 2 THEN "outbox_dead_letters".dead_at ELSE
    excluded.dead_at END, attempts = excluded.attempts, replaying = excluded.replaying, event_type =
    excluded.event_type, handler = excluded.handler, error = excluded.error, progress = excluded.progress;

-- write lanes
INSERT INTO "outbox_lanes" (lane, subscriber, head, tail, pending, due_at, token, step, deaths, letters, state, fair,
    progress, trouble) SELECT b.lane, b.subscriber, b.head, b.tail, b.pending, b.due_at, b.token, b.step, b.deaths,
    b.letters, b.state, b.fair, b.progress, b.trouble
    FROM (SELECT value ->> '$.c0' AS lane, value ->> '$.c1' AS subscriber, value ->> '$.c2' AS head, value ->> '$.c3' AS
    tail, value ->> '$.c4' AS pending, value ->> '$.c5' AS due_at, value ->> '$.c6' AS token, value ->> '$.c7' AS step,
    value ->> '$.c8' AS deaths, value ->> '$.c9' AS letters, value ->> '$.c10' AS state, value ->> '$.c11' AS fair,
    value ->> '$.c12' AS progress, value ->> '$.c13' AS trouble
    FROM json_each(?)) b
    WHERE true ON CONFLICT (lane, subscriber) DO UPDATE SET head = excluded.head, tail = excluded.tail, pending =
    excluded.pending, due_at = excluded.due_at, token = excluded.token, step = excluded.step, deaths = excluded.deaths,
    letters = excluded.letters, state = excluded.state, fair = excluded.fair, progress = excluded.progress, trouble =
    excluded.trouble;

-- write the route state
UPDATE "outbox_state" SET next_position = ?, roster = ?, rescan = ?, blocked = ?, packed = ?
    WHERE id = 1;

-- write the topology
UPDATE "outbox_topology" SET document = ?
    WHERE id = 1;

-- write timers
INSERT INTO "outbox_timers" (id, name, due_at, seq, message) SELECT b.id, b.name, b.due_at, b.seq, b.message
    FROM (SELECT value ->> '$.c0' AS id, value ->> '$.c1' AS name, value ->> '$.c2' AS due_at, value ->> '$.c3' AS seq,
    value ->> '$.c4' AS message
    FROM json_each(?)) b
    WHERE true ON CONFLICT (id) DO UPDATE SET name = excluded.name, due_at = excluded.due_at, seq = excluded.seq,
    message = excluded.message;
