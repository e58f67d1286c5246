-- add a relay
INSERT INTO `outbox_relays` (id, started_at, expires_at, manifest) VALUES (?, ?, ?, ?);

-- age a table
UPDATE `outbox` SET created_at = created_at + INTERVAL ((0 - ?)) MICROSECOND, deliver_at = deliver_at + INTERVAL ((0 -
    ?)) MICROSECOND;

-- age the lanes
UPDATE `outbox_lanes` SET due_at = CASE WHEN due_at % ? > ? THEN due_at - ? ELSE due_at - due_at % ? + 1 END
    WHERE due_at < ?;

-- begin
SET @`outbox.wait_timeout` = CAST(coalesce(@`outbox.wait_timeout`, @@session.wait_timeout) AS SIGNED),
    @`outbox.net_write_timeout` = CAST(coalesce(@`outbox.net_write_timeout`, @@session.net_write_timeout) AS SIGNED),
    @`outbox.innodb_lock_wait_timeout` = CAST(coalesce(@`outbox.innodb_lock_wait_timeout`,
    @@session.innodb_lock_wait_timeout) AS SIGNED); SET SESSION wait_timeout = least(@`outbox.wait_timeout`, 601),
    net_write_timeout = least(@`outbox.net_write_timeout`, 601), innodb_lock_wait_timeout =
    least(@`outbox.innodb_lock_wait_timeout`, 601); SET TRANSACTION ISOLATION LEVEL READ COMMITTED; START TRANSACTION;

-- begin a handler's transaction
SET @`outbox.wait_timeout` = CAST(coalesce(@`outbox.wait_timeout`, @@session.wait_timeout) AS SIGNED),
    @`outbox.net_write_timeout` = CAST(coalesce(@`outbox.net_write_timeout`, @@session.net_write_timeout) AS SIGNED);
    SET SESSION wait_timeout = least(@`outbox.wait_timeout`, 901), net_write_timeout =
    least(@`outbox.net_write_timeout`, 901), autocommit = 0; DO IF(is_used_lock(sha2(concat(database(), '.outbox:<id>:',
    0), 224)) IS NULL, get_lock(sha2(concat(database(), '.outbox:<id>:', 0), 224), 0), 0); START TRANSACTION;

-- cancel delayed messages
DELETE t
    FROM JSON_TABLE(?, '$[*]' COLUMNS (seq bigint PATH '$.c0', id varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin
    PATH '$.c1')) b STRAIGHT_JOIN `outbox` t FORCE INDEX (PRIMARY) ON t.seq = b.seq AND t.deliver_at > now(6) AND
    lower(CASE WHEN length(t.id) = 36 THEN t.id ELSE insert(insert(insert(insert(lower(replace(t.id, '-', '')), 21, 0,
    '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') END) = b.id;

-- check a handler's transaction
SELECT (SELECT count(*)
    FROM `outbox_<id>`.`outbox_marks`
    WHERE position = ? AND handler = ?) AS c0, (SELECT count(*)
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', token bigint PATH '$.c1')) b
    WHERE b.token <> coalesce((SELECT CASE WHEN (CASE WHEN token < 0 THEN -1 - token ELSE token END >> 42) =
    CAST(@@global.server_id AS SIGNED) % 2097152 THEN token END
    FROM `outbox_<id>`.`outbox_lanes`
    WHERE lane IN (b.lane, -9223372036854775807) AND subscriber = ?
    ORDER BY lane DESC LIMIT 1), 0) OR concat(@@global.read_only, '') NOT IN ('0', 'OFF')) AS c1;

-- check the counters
SELECT s.next_position AS c0, s.roster AS c1, s.rescan AS c2, s.blocked AS c3, s.packed AS c4,
    timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) AS c5, CAST(@@global.server_id AS SIGNED) AS c6, CASE
    WHEN concat(@@global.read_only, '') NOT IN ('0', 'OFF') THEN 1 ELSE 0 END AS c7, NULL AS c8, 0 AS c9, (SELECT
    position
    FROM `outbox_messages`
    WHERE position > 0
    ORDER BY position DESC LIMIT 1) AS c10, (SELECT -position
    FROM `outbox_messages`
    WHERE position < 0
    ORDER BY position LIMIT 1) AS c11, CASE WHEN (SELECT seq
    FROM `outbox` FORCE INDEX (due)
    WHERE deliver_at <= now(6) AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c12
    FROM `outbox_state` s
    WHERE s.id = 1;

-- commit
COMMIT; SET SESSION wait_timeout = @`outbox.wait_timeout`;

-- copy a run of new messages
INSERT INTO `outbox_messages` (position, lane, flags, routed_at, id, event_type, aggregate_id, topic, source,
    content_type, headers, created_at, ready_at, size, payload) SELECT CAST(substr(CAST(? AS BINARY), (t.seq - ?) * 20 +
    1, 20) AS SIGNED), CAST(substr(CAST(? AS BINARY), (t.seq - ?) * 20 + 1, 20) AS SIGNED), CAST(substr(CAST(? AS
    BINARY), (t.seq - ?) * 20 + 1, 20) AS SIGNED), timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)), CASE WHEN
    length(t.id) = 36 THEN t.id ELSE insert(insert(insert(insert(lower(replace(t.id, '-', '')), 21, 0, '-'), 17, 0,
    '-'), 13, 0, '-'), 9, 0, '-') END, t.event_type, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0
    THEN t.aggregate_id END, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(t.topic, 1, 2048) END, CASE WHEN
    octet_length(trim(t.source)) > 0 THEN substr(t.source, 1, 2048) END, CASE WHEN octet_length(trim(t.content_type)) >
    0 THEN substr(t.content_type, 1, 2048) END, t.headers, coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))), greatest(coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at)
    * 1000000 AS SIGNED) END, CASE WHEN t.ready_at >= '1971-01-01' THEN CAST(unix_timestamp(t.ready_at) * 1000000 AS
    SIGNED) END, 0), coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN CAST(unix_timestamp(t.created_at) * 1000000 AS
    SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END,
    timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)))), (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN
    coalesce(length(t.payload), 0) ELSE 0 END), CASE WHEN length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(t.payload, '') END
    FROM `outbox` t FORCE INDEX (PRIMARY)
    WHERE t.seq >= ? AND t.seq < ?;

-- copy new messages
INSERT INTO `outbox_messages` (position, lane, flags, routed_at, id, event_type, aggregate_id, topic, source,
    content_type, headers, created_at, ready_at, size, payload) SELECT b.position, b.lane, b.flags,
    timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)), coalesce(CAST(b.new_id AS CHAR(36) CHARACTER SET ascii),
    CASE WHEN length(t.id) = 36 THEN t.id ELSE insert(insert(insert(insert(lower(replace(t.id, '-', '')), 21, 0, '-'),
    17, 0, '-'), 13, 0, '-'), 9, 0, '-') END), t.event_type, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8)
    <> 0 THEN t.aggregate_id END, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(t.topic, 1, 2048) END, CASE WHEN
    octet_length(trim(t.source)) > 0 THEN substr(t.source, 1, 2048) END, CASE WHEN octet_length(trim(t.content_type)) >
    0 THEN substr(t.content_type, 1, 2048) END, t.headers, coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))), greatest(coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at)
    * 1000000 AS SIGNED) END, CASE WHEN t.ready_at >= '1971-01-01' THEN CAST(unix_timestamp(t.ready_at) * 1000000 AS
    SIGNED) END, 0), coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN CAST(unix_timestamp(t.created_at) * 1000000 AS
    SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END,
    timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)))), (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN
    coalesce(length(t.payload), 0) ELSE 0 END), CASE WHEN length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE
    coalesce(t.payload, '') END
    FROM JSON_TABLE(?, '$[*]' COLUMNS (seq bigint PATH '$.c0', position bigint PATH '$.c1', lane bigint PATH '$.c2',
    flags bigint PATH '$.c3', new_id mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c4')) b STRAIGHT_JOIN
    `outbox` t FORCE INDEX (PRIMARY) ON t.seq = b.seq;

-- count each subscriber's work
SELECT t.subscriber AS c0, t.pending AS c1, t.retrying AS c2, t.held AS c3, t.slow AS c4, t.catching_up AS c5, t.dead
    AS c6, t.first_head AS c7
    FROM (SELECT subscriber, CAST(sum(pending) AS SIGNED) AS pending, CAST(sum(CASE WHEN state IN (1, 6) THEN 1 ELSE 0
    END) AS SIGNED) AS retrying, CAST(sum(CASE WHEN state IN (2, 3) THEN 1 ELSE 0 END) AS SIGNED) AS held, CAST(sum(CASE
    WHEN state IN (4, 5) THEN 1 ELSE 0 END) AS SIGNED) AS slow, CAST(sum(CASE WHEN state = -1 THEN 1 ELSE 0 END) AS
    SIGNED) AS catching_up, 0 AS dead, min(CASE WHEN pending > 0 THEN head END) AS first_head
    FROM `outbox_lanes` FORCE INDEX (due) GROUP BY subscriber
    UNION ALL SELECT subscriber, count(nullif(replaying, 0)), 0, 0, 0, 0, count(CASE WHEN d.replaying <> 1 THEN 1 END),
    NULL
    FROM `outbox_dead_letters` d GROUP BY subscriber) t;

-- count what is in no lane
SELECT timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) AS c0, (SELECT count(*)
    FROM `outbox` t FORCE INDEX (due)
    WHERE seq > 0 AND deliver_at IS NULL) AS c1, (SELECT count(*)
    FROM `outbox` t FORCE INDEX (due)
    WHERE seq > 0 AND deliver_at <= now(6)) AS c2, (SELECT count(*)
    FROM `outbox` t FORCE INDEX (due)
    WHERE seq > 0 AND deliver_at > now(6)) AS c3, (SELECT count(*)
    FROM `outbox_messages`
    WHERE position BETWEEN -9223372036854775807 AND -1) AS c4, (SELECT greatest(coalesce(CASE WHEN t.deliver_at >=
    '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, CASE WHEN t.ready_at >= '1971-01-01'
    THEN CAST(unix_timestamp(t.ready_at) * 1000000 AS SIGNED) END, 0), coalesce(CASE WHEN t.created_at >= '1971-01-01'
    THEN CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))))
    FROM `outbox` t FORCE INDEX (due)
    WHERE seq > 0 AND deliver_at IS NULL
    ORDER BY seq LIMIT 1) AS c5, (SELECT greatest(coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, CASE WHEN t.ready_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.ready_at) * 1000000 AS SIGNED) END, 0), coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))))
    FROM `outbox` t FORCE INDEX (due)
    WHERE seq > 0 AND deliver_at <= now(6)
    ORDER BY deliver_at, seq LIMIT 1) AS c6;

-- delete a run of new messages
DELETE t
    FROM `outbox` t FORCE INDEX (PRIMARY)
    WHERE t.seq >= ? AND t.seq < ?;

-- delete dead letters
DELETE t
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', position bigint PATH '$.c1', subscriber varchar(128)
    CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c2')) b STRAIGHT_JOIN `outbox_dead_letters` t FORCE INDEX
    (PRIMARY) ON t.lane = b.lane AND t.position = b.position AND t.subscriber = b.subscriber;

-- delete lanes
DELETE t
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', subscriber varchar(128) CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c1')) b STRAIGHT_JOIN `outbox_lanes` t FORCE INDEX (PRIMARY) ON t.lane = b.lane AND t.subscriber
    = b.subscriber;

-- delete marks
DELETE t
    FROM JSON_TABLE(?, '$[*]' COLUMNS (position bigint PATH '$.c0')) b STRAIGHT_JOIN `outbox_marks` t FORCE INDEX
    (PRIMARY) ON t.position = b.position;

-- delete new messages
DELETE t
    FROM JSON_TABLE(?, '$[*]' COLUMNS (seq bigint PATH '$.c0')) b STRAIGHT_JOIN `outbox` t FORCE INDEX (PRIMARY) ON
    t.seq = b.seq;

-- delete old messages
DELETE t
    FROM JSON_TABLE(?, '$[*]' COLUMNS (position bigint PATH '$.c0', lane bigint PATH '$.c1')) b STRAIGHT_JOIN
    `outbox_messages` t FORCE INDEX (PRIMARY) ON t.position = b.position AND t.lane = b.lane;

-- delete timers
DELETE t
    FROM JSON_TABLE(?, '$[*]' COLUMNS (id varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c0')) b
    STRAIGHT_JOIN `outbox_timers` t FORCE INDEX (PRIMARY) ON t.id = b.id;

-- delete waiting messages
DELETE t
    FROM JSON_TABLE(?, '$[*]' COLUMNS (position bigint PATH '$.c0', lane bigint PATH '$.c1')) b STRAIGHT_JOIN
    `outbox_messages` t FORCE INDEX (PRIMARY) ON t.position = b.position AND t.lane = b.lane;

-- enqueue
INSERT INTO `outbox` (id, event_type, aggregate_id, payload, topic, headers, flags) VALUES (CAST(? AS CHAR(36)
    CHARACTER SET ascii), ?, ?, ?, ?, ?, ?), (CAST(? AS CHAR(36) CHARACTER SET ascii), ?, ?, ?, ?, ?, ?), (CAST(? AS
    CHAR(36) CHARACTER SET ascii), ?, ?, ?, ?, ?, ?), (CAST(? AS CHAR(36) CHARACTER SET ascii), ?, ?, ?, ?, ?, ?),
    (CAST(? AS CHAR(36) CHARACTER SET ascii), ?, ?, ?, ?, ?, ?), (CAST(? AS CHAR(36) CHARACTER SET ascii), ?, ?, ?, ?,
    ?, ?);

-- erase messages
DELETE t
    FROM JSON_TABLE(?, '$[*]' COLUMNS (position bigint PATH '$.c0', lane bigint PATH '$.c1')) b STRAIGHT_JOIN
    `outbox_messages` t FORCE INDEX (PRIMARY) ON t.position = b.position AND t.lane = b.lane;

-- extend lanes
INSERT INTO `outbox_lanes` (lane, subscriber, head, tail, pending, fair, due_at, token) SELECT b.lane, b.subscriber,
    b.head, b.tail, b.pending, b.fair, b.due_at, b.token
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', subscriber varchar(128) CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c1', head bigint PATH '$.c2', tail bigint PATH '$.c3', pending bigint PATH '$.c4', fair bigint
    PATH '$.c5', due_at bigint PATH '$.c6', token bigint PATH '$.c7')) b ON DUPLICATE KEY UPDATE head = CASE WHEN
    `outbox_lanes`.pending = 0 AND `outbox_lanes`.token IS NULL THEN b.head ELSE `outbox_lanes`.head END, fair = CASE
    WHEN `outbox_lanes`.pending = 0 AND `outbox_lanes`.due_at >= ? THEN b.fair ELSE `outbox_lanes`.fair END, due_at =
    CASE WHEN `outbox_lanes`.pending = 0 AND `outbox_lanes`.due_at >= ? THEN ? ELSE `outbox_lanes`.due_at END, tail =
    b.tail, pending = `outbox_lanes`.pending + b.pending;

-- find a position by time
SELECT position AS c0, routed_at AS c1
    FROM `outbox_messages`
    WHERE position <> 0 AND position >= ?
    ORDER BY position LIMIT 1;

-- find a timer
SELECT seq
    FROM `outbox_timers`
    WHERE id = ? AND due_at > timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6));

-- find blocked keys
SELECT b.lane AS c0, (SELECT flags
    FROM `outbox_messages` t FORCE INDEX (lane)
    WHERE t.lane = b.lane AND t.position >= ? AND t.position < ?
    ORDER BY t.position LIMIT 1) AS c1
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0')) b;

-- find dead letters
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM (SELECT t.*
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', position bigint PATH '$.c1', subscriber varchar(128)
    CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c2')) b STRAIGHT_JOIN `outbox_dead_letters` t FORCE INDEX
    (PRIMARY) ON t.lane = b.lane AND t.position = b.position AND t.subscriber = b.subscriber) d;

-- find expired inbox ids
SELECT id
    FROM `outbox_inbox`
    WHERE expires_at < ?
    ORDER BY expires_at LIMIT ?;

-- find lanes
SELECT t.subscriber AS c0, t.token AS c1, t.due_at AS c2, t.pack AS c3
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', subscriber varchar(128) CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c1')) b STRAIGHT_JOIN `outbox_lanes` t FORCE INDEX (PRIMARY) ON t.lane = b.lane AND t.subscriber
    = b.subscriber;

-- find lanes without a group
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM `outbox_lanes` t FORCE INDEX (due)
    WHERE subscriber = ? AND due_at > 0 AND fair = 0 LIMIT ?;

-- find messages
SELECT t.lane AS c0, t.id AS c1, t.event_type AS c2, t.aggregate_id AS c3, t.topic AS c4, t.source AS c5,
    t.content_type AS c6, t.position AS c7, t.created_at AS c8, t.ready_at AS c9, t.size AS c10, t.flags AS c11, CASE
    WHEN 1 = 0 THEN t.headers END AS c12, CASE WHEN 1 = 0 THEN t.payload END AS c13
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', position bigint PATH '$.c1')) b STRAIGHT_JOIN
    `outbox_messages` t FORCE INDEX (PRIMARY) ON t.lane = b.lane AND t.position = b.position;

-- find messages' timers
SELECT t.id AS c0, t.name AS c1, t.seq AS c2
    FROM JSON_TABLE(?, '$[*]' COLUMNS (due_at bigint PATH '$.c0', seq bigint PATH '$.c1')) b STRAIGHT_JOIN
    `outbox_timers` t FORCE INDEX (due) ON t.due_at = b.due_at AND t.seq = b.seq;

-- find routed messages by id
SELECT t.id AS c0, t.event_type AS c1
    FROM (SELECT b.sent AS id, (SELECT event_type
    FROM `outbox_messages` m FORCE INDEX (id)
    WHERE m.id = CAST(b.sent AS CHAR(36) CHARACTER SET ascii) AND m.topic IS NOT NULL LIMIT 1) AS event_type
    FROM JSON_TABLE(?, '$[*]' COLUMNS (sent mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c0')) b) t;

-- find the new inbox ids
SELECT t.id
    FROM JSON_TABLE(?, '$[*]' COLUMNS (id varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c0')) b
    STRAIGHT_JOIN `outbox_inbox` t FORCE INDEX (PRIMARY) ON t.id = b.id AND t.token = ?;

-- find the rows just enqueued
SELECT concat_ws(' ', seq, id, coalesce(CASE WHEN deliver_at >= '1971-01-01' THEN CAST(unix_timestamp(deliver_at) *
    1000000 AS SIGNED) END, 0))
    FROM `outbox` FORCE INDEX (PRIMARY)
    WHERE seq >= last_insert_id() AND deliver_at IS NOT NULL;

-- find timers that are over
SELECT id
    FROM `outbox_timers` FORCE INDEX (due)
    WHERE due_at <= ?
    ORDER BY due_at LIMIT ? FOR UPDATE SKIP LOCKED;

-- find what can be erased
SELECT t.lane AS c0, t.position AS c1, CASE WHEN t.position NOT BETWEEN (SELECT coalesce(min(head), 0)
    FROM `outbox_lanes`
    WHERE lane = -9223372036854775807) AND (SELECT coalesce(max(tail), 0)
    FROM `outbox_lanes`
    WHERE lane = -9223372036854775807) AND (SELECT 1
    FROM `outbox_lanes` l
    WHERE l.lane = t.lane AND t.position <= l.tail AND (t.position >= l.head OR instr(l.progress, '"set_aside') > 0)
    LIMIT 1) IS NULL AND (SELECT 1
    FROM `outbox_dead_letters` d
    WHERE d.lane = t.lane AND d.position = t.position LIMIT 1) IS NULL AND (SELECT 1
    FROM `outbox_lanes` l
    WHERE l.lane = t.lane AND instr(l.trouble, concat('"position":', t.position, ',')) > 0 LIMIT 1) IS NULL THEN 1 ELSE
    0 END AS c2
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', position bigint PATH '$.c1')) b STRAIGHT_JOIN
    `outbox_messages` t FORCE INDEX (PRIMARY) ON t.lane = b.lane AND t.position = b.position;

-- forget completions
DELETE t
    FROM JSON_TABLE(?, '$[*]' COLUMNS (position bigint PATH '$.c0', handler mediumtext CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c1')) b STRAIGHT_JOIN `outbox_marks` t FORCE INDEX (PRIMARY) ON t.position = b.position AND
    t.handler = b.handler;

-- give a handler's settings back
;

-- go through messages
SELECT t.lane AS c0, t.flags AS c1, t.id AS c2, t.event_type AS c3, t.aggregate_id AS c4, t.topic AS c5, t.source AS
    c6, t.content_type AS c7, t.position AS c8, t.created_at AS c9, t.ready_at AS c10, t.size AS c11, t.flags AS c12,
    CASE WHEN 1 = 0 THEN t.headers END AS c13, CASE WHEN 1 = 0 THEN t.payload END AS c14
    FROM `outbox_messages` t
    WHERE t.position <> 0 AND t.routed_at <= ? AND t.position < ?
    ORDER BY t.position DESC LIMIT 1000;

-- go through unrouted messages
SELECT t.seq AS c0, coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at) * 1000000 AS
    SIGNED) END, 0) AS c1, CASE WHEN length(t.id) = 36 THEN t.id ELSE insert(insert(insert(insert(lower(replace(t.id,
    '-', '')), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') END AS c2, t.event_type AS c3, CASE WHEN
    octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN t.aggregate_id END AS c4, CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr(t.topic, 1, 2048) END AS c5, CASE WHEN octet_length(trim(t.source)) > 0
    THEN substr(t.source, 1, 2048) END AS c6, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr(t.content_type, 1, 2048) END AS c7, 0 AS c8, coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))) AS c9, greatest(coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, CASE WHEN t.ready_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.ready_at) * 1000000 AS SIGNED) END, 0), coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6)))) AS c10, (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN coalesce(length(t.payload), 0) ELSE
    0 END) AS c11, 0 AS c12, CASE WHEN 1 = 0 THEN t.headers END AS c13, CASE WHEN 1 = 0 THEN CASE WHEN
    length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE coalesce(t.payload, '') END END AS c14
    FROM `outbox` t FORCE INDEX (PRIMARY)
    WHERE t.deliver_at > now(6) AND t.seq = 15 AND coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))) <= ? AND t.seq > ?
    ORDER BY t.seq LIMIT 1000;

-- group dead letters
SELECT d.subscriber AS c0, d.handler AS c1, d.event_type AS c2, d.error AS c3, count(*) AS c4, max(d.dead_at) AS c5
    FROM `outbox_dead_letters` d LEFT JOIN `outbox_messages` t ON t.lane = d.lane AND t.position = d.position
    WHERE d.position <> 0 AND d.replaying <> 1 GROUP BY d.subscriber, d.handler, d.event_type, d.error,
    octet_length(d.event_type), octet_length(d.error)
    ORDER BY count(*) DESC, min(d.position), d.subscriber LIMIT 9;

-- group waiting messages
SELECT t.event_type AS c0, count(*) AS c1, count(CASE WHEN (t.flags & 4) <> 0 THEN 1 END) AS c2, min(t.ready_at) AS c3
    FROM `outbox_messages` t
    WHERE t.position < 0 GROUP BY t.event_type, octet_length(t.event_type)
    ORDER BY min(t.ready_at), t.event_type;

-- list dead letters
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8, t.id AS c9, t.aggregate_id AS
    c10, d.dead_at AS c11, CASE WHEN 1 = 0 THEN t.headers END AS c12
    FROM `outbox_dead_letters` d LEFT JOIN `outbox_messages` t ON t.lane = d.lane AND t.position = d.position
    WHERE d.position <> 0 AND d.replaying <> 1
    ORDER BY d.position, d.subscriber LIMIT 9;

-- list delayed messages
SELECT t.seq AS c0, coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at) * 1000000 AS
    SIGNED) END, 0) AS c1, CASE WHEN length(t.id) = 36 THEN t.id ELSE insert(insert(insert(insert(lower(replace(t.id,
    '-', '')), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') END AS c2, t.event_type AS c3, CASE WHEN
    octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN t.aggregate_id END AS c4, CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr(t.topic, 1, 2048) END AS c5, CASE WHEN octet_length(trim(t.source)) > 0
    THEN substr(t.source, 1, 2048) END AS c6, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr(t.content_type, 1, 2048) END AS c7, 0 AS c8, coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))) AS c9, greatest(coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, CASE WHEN t.ready_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.ready_at) * 1000000 AS SIGNED) END, 0), coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6)))) AS c10, (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN coalesce(length(t.payload), 0) ELSE
    0 END) AS c11, 0 AS c12, CASE WHEN (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN coalesce(length(t.payload),
    0) ELSE 0 END) <= 4096 THEN t.headers END AS c13, CASE WHEN (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN
    coalesce(length(t.payload), 0) ELSE 0 END) <= 4096 THEN CASE WHEN length(t.payload_bytes) > 0 THEN t.payload_bytes
    ELSE coalesce(t.payload, '') END END AS c14
    FROM `outbox` t
    WHERE t.seq > 0 AND t.deliver_at > now(6)
    ORDER BY t.deliver_at, t.seq LIMIT 9 OFFSET 0;

-- list stalled lanes
SELECT l.lane AS c0, l.subscriber AS c1
    FROM `outbox_lanes` l
    WHERE l.state > 0
    ORDER BY l.head, l.subscriber, l.lane LIMIT 9;

-- lock delayed messages
SELECT t.seq
    FROM JSON_TABLE(?, '$[*]' COLUMNS (seq bigint PATH '$.c0')) b STRAIGHT_JOIN `outbox` t FORCE INDEX (PRIMARY) ON
    t.seq = b.seq FOR UPDATE /*!80001 OF t */ SKIP LOCKED;

-- lock due lanes
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM `outbox_lanes` t FORCE INDEX (due)
    WHERE subscriber = ? AND due_at > 0 AND due_at BETWEEN ? AND ? + timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))
    ORDER BY due_at LIMIT ? FOR UPDATE SKIP LOCKED;

-- lock groups' due lanes
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM `outbox_lanes` t FORCE INDEX (fair)
    WHERE subscriber = ? AND fair > 0 AND fair > ? AND fair <= ? AND due_at + 0 <= timestampdiff(MICROSECOND,
    '1970-01-01', utc_timestamp(6))
    ORDER BY fair, due_at LIMIT ? FOR UPDATE SKIP LOCKED;

-- lock lanes
SELECT t.subscriber AS c0, t.token AS c1, t.due_at AS c2, t.pack AS c3
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', subscriber varchar(128) CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c1')) b STRAIGHT_JOIN `outbox_lanes` t FORCE INDEX (PRIMARY) ON t.lane = b.lane AND t.subscriber
    = b.subscriber FOR UPDATE /*!80001 OF t */;

-- lock leased lanes
SELECT t.lane AS c0, t.subscriber AS c1, t.head AS c2, t.tail AS c3, t.pending AS c4, t.due_at AS c5, t.token AS c6,
    t.step AS c7, t.deaths AS c8, t.letters AS c9, t.progress AS c10, t.trouble AS c11, abs(t.fair) AS c12
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', subscriber varchar(128) CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c1', token bigint PATH '$.c2')) b STRAIGHT_JOIN `outbox_lanes` t FORCE INDEX (PRIMARY) ON t.lane
    = b.lane AND t.subscriber = b.subscriber AND t.token = b.token AND (SELECT 1
    FROM `outbox_lanes` t FORCE INDEX (PRIMARY)
    WHERE t.lane = b.lane AND t.subscriber = b.subscriber AND t.token = b.token) = 1 FOR UPDATE /*!80001 OF t */;

-- lock timers
INSERT INTO `outbox_timers` (id, name, due_at, seq, message) SELECT b.id, b.name, b.due_at, b.seq, b.message
    FROM JSON_TABLE(?, '$[*]' COLUMNS (id varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c0', name
    mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c1', due_at bigint PATH '$.c2', seq bigint PATH '$.c3',
    message mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c4')) b ON DUPLICATE KEY UPDATE id =
    `outbox_timers`.id;

-- mark completions
INSERT IGNORE INTO `outbox_<id>`.`outbox_marks` (position, handler) SELECT b.position, b.handler
    FROM JSON_TABLE(?, '$[*]' COLUMNS (position bigint PATH '$.c0', handler mediumtext CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c1')) b
    WHERE 1 = 1;

-- mark discards
INSERT INTO `outbox_marks` (position, handler, reason) SELECT b.position, b.handler, b.reason
    FROM JSON_TABLE(?, '$[*]' COLUMNS (position bigint PATH '$.c0', handler mediumtext CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c1', reason mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c2')) b ON DUPLICATE
    KEY UPDATE reason = b.reason;

-- name the database
SELECT database();

-- note how far history is pruned
UPDATE `outbox_state` SET rescan = ?
    WHERE id = 2 AND coalesce(rescan, 0) < ?;

-- poll
SELECT timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) AS c0, s.roster AS c1, s.next_position AS c2, CASE
    WHEN concat(@@global.read_only, '') NOT IN ('0', 'OFF') THEN 1 ELSE 0 END AS c3, CASE WHEN s.rescan IS NULL THEN 0
    ELSE 1 END AS c4, (SELECT seq
    FROM `outbox` FORCE INDEX (due)
    WHERE deliver_at IS NULL AND seq > 0 AND seq > ?
    ORDER BY seq LIMIT 1) AS c5, (SELECT coalesce(CASE WHEN deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(deliver_at) * 1000000 AS SIGNED) END, 0)
    FROM `outbox` FORCE INDEX (due)
    WHERE deliver_at IS NOT NULL AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) AS c6 , (SELECT due_at
    FROM `outbox_lanes` FORCE INDEX (due)
    WHERE subscriber = ? AND due_at > 0 AND due_at BETWEEN ? AND ? + timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))
    ORDER BY due_at LIMIT 1), (SELECT due_at
    FROM `outbox_lanes` FORCE INDEX (due)
    WHERE subscriber = ? AND due_at > 0 AND due_at BETWEEN ? AND ? + timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))
    ORDER BY due_at LIMIT 1), (SELECT due_at
    FROM `outbox_lanes` FORCE INDEX (due)
    WHERE subscriber = ? AND due_at > 0 AND due_at BETWEEN ? AND ? + timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))
    ORDER BY due_at LIMIT 1), (SELECT due_at
    FROM `outbox_lanes` FORCE INDEX (due)
    WHERE subscriber = ? AND due_at > 0 AND due_at BETWEEN ? AND ? + timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))
    ORDER BY due_at LIMIT 1)
    FROM `outbox_state` s
    WHERE s.id = 1;

-- read a key's dead letters
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM `outbox_dead_letters` d
    WHERE lane = ? AND position >= ?;

-- read dead letters by position
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM `outbox_dead_letters` d
    WHERE position <> 0 AND position BETWEEN 1 AND 6 AND subscriber = ?;

-- read history
SELECT t.lane AS c0, t.id AS c1, t.event_type AS c2, t.aggregate_id AS c3, t.topic AS c4, t.source AS c5,
    t.content_type AS c6, t.position AS c7, t.created_at AS c8, t.ready_at AS c9, t.size AS c10, t.flags AS c11, CASE
    WHEN 1 = 0 THEN t.headers END AS c12, CASE WHEN 1 = 0 THEN t.payload END AS c13
    FROM `outbox_messages` t
    WHERE t.position <> 0 AND t.position >= ? AND t.position < ?
    ORDER BY t.position LIMIT ?;

-- read how far history is pruned
SELECT rescan
    FROM `outbox_state`
    WHERE id = 2;

-- read lanes' messages
SELECT t.lane AS c0, t.id AS c1, t.event_type AS c2, t.aggregate_id AS c3, t.topic AS c4, t.source AS c5,
    t.content_type AS c6, t.position AS c7, t.created_at AS c8, t.ready_at AS c9, t.size AS c10, t.flags AS c11, CASE
    WHEN t.size <= 1048576 THEN t.headers END AS c12, CASE WHEN t.size <= 1048576 THEN t.payload END AS c13
    FROM ((SELECT position
    FROM `outbox_messages` FORCE INDEX (lane)
    WHERE lane = <id> AND position BETWEEN 1 AND 2
    ORDER BY position LIMIT 1024)
    UNION ALL (SELECT position
    FROM `outbox_messages` FORCE INDEX (lane)
    WHERE lane = <id> AND position BETWEEN 3 AND 4
    ORDER BY position LIMIT 1024)) b STRAIGHT_JOIN `outbox_messages` t ON t.position = b.position;

-- read lanes' only messages
SELECT t.lane AS c0, t.id AS c1, t.event_type AS c2, t.aggregate_id AS c3, t.topic AS c4, t.source AS c5,
    t.content_type AS c6, t.position AS c7, t.created_at AS c8, t.ready_at AS c9, t.size AS c10, t.flags AS c11, CASE
    WHEN t.size <= 1048576 THEN t.headers END AS c12, CASE WHEN t.size <= 1048576 THEN t.payload END AS c13
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', head bigint PATH '$.c1', tail bigint PATH '$.c2')) b
    STRAIGHT_JOIN `outbox_messages` t FORCE INDEX (PRIMARY) ON t.position = b.head AND t.lane = b.lane;

-- read lanes' replays
SELECT d.lane AS c0, d.subscriber AS c1, d.position AS c2, d.event_type AS c3, d.handler AS c4, d.error AS c5,
    d.attempts AS c6, d.progress AS c7, CASE WHEN d.replaying > 0 THEN 1 ELSE 0 END AS c8
    FROM (SELECT t.*
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0')) b STRAIGHT_JOIN `outbox_dead_letters` t FORCE INDEX
    (PRIMARY) ON t.lane = b.lane AND t.subscriber = ? AND t.replaying > 0 AND t.position <= coalesce((SELECT r.position
    FROM `outbox_dead_letters` r
    WHERE r.lane = b.lane AND r.subscriber = ? AND r.replaying > 0
    ORDER BY r.position LIMIT 1 OFFSET ?), ?)) d;

-- read large headers
SELECT b.place AS c0, CASE WHEN octet_length(t.headers) <= 262144 THEN t.headers END AS c1
    FROM JSON_TABLE(?, '$[*]' COLUMNS (place bigint PATH '$.c0', seq bigint PATH '$.c1')) b STRAIGHT_JOIN `outbox` t
    FORCE INDEX (PRIMARY) ON t.seq = b.seq;

-- read marks
SELECT t.position AS c0, t.handler AS c1, t.reason AS c2
    FROM JSON_TABLE(?, '$[*]' COLUMNS (position bigint PATH '$.c0')) b STRAIGHT_JOIN `outbox_marks` t FORCE INDEX
    (PRIMARY) ON t.position = b.position;

-- read marks by position
SELECT t.position AS c0, t.handler AS c1
    FROM `outbox_marks` t
    WHERE position BETWEEN 1 AND 6;

-- read new and scheduled messages
SELECT *
    FROM (SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.deliver_at IS NULL THEN 0 WHEN t.deliver_at < '1971-01-01' THEN
    1 ELSE 2 END AS c2, CASE WHEN (SELECT seq
    FROM `outbox` FORCE INDEX (due)
    WHERE deliver_at <= now(6) AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, CASE WHEN length(t.id) = 36 THEN t.id ELSE
    insert(insert(insert(insert(lower(replace(t.id, '-', '')), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') END AS
    c4, t.event_type AS c5, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN t.aggregate_id END AS
    c6, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(t.topic, 1, 2048) END AS c7, CASE WHEN
    octet_length(trim(t.source)) > 0 THEN substr(t.source, 1, 2048) END AS c8, CASE WHEN
    octet_length(trim(t.content_type)) > 0 THEN substr(t.content_type, 1, 2048) END AS c9, 0 AS c10, coalesce(CASE WHEN
    t.created_at >= '1971-01-01' THEN CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at
    >= '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND,
    '1970-01-01', utc_timestamp(6))) AS c11, greatest(coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, CASE WHEN t.ready_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.ready_at) * 1000000 AS SIGNED) END, 0), coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6)))) AS c12, (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN coalesce(length(t.payload), 0) ELSE
    0 END) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length(t.headers) <= 4096 THEN t.headers END AS c15, CASE WHEN 1 =
    0 THEN CASE WHEN length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE coalesce(t.payload, '') END END AS c16
    FROM `outbox` t FORCE INDEX (due)
    WHERE t.deliver_at IS NULL AND t.seq > 0 AND t.seq > ?
    ORDER BY seq LIMIT ?) a
    UNION ALL SELECT *
    FROM (SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.deliver_at IS NULL THEN 0 WHEN t.deliver_at < '1971-01-01' THEN
    1 ELSE 2 END AS c2, CASE WHEN (SELECT seq
    FROM `outbox` FORCE INDEX (due)
    WHERE deliver_at <= now(6) AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, CASE WHEN length(t.id) = 36 THEN t.id ELSE
    insert(insert(insert(insert(lower(replace(t.id, '-', '')), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') END AS
    c4, t.event_type AS c5, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN t.aggregate_id END AS
    c6, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(t.topic, 1, 2048) END AS c7, CASE WHEN
    octet_length(trim(t.source)) > 0 THEN substr(t.source, 1, 2048) END AS c8, CASE WHEN
    octet_length(trim(t.content_type)) > 0 THEN substr(t.content_type, 1, 2048) END AS c9, 0 AS c10, coalesce(CASE WHEN
    t.created_at >= '1971-01-01' THEN CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at
    >= '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND,
    '1970-01-01', utc_timestamp(6))) AS c11, greatest(coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, CASE WHEN t.ready_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.ready_at) * 1000000 AS SIGNED) END, 0), coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6)))) AS c12, (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN coalesce(length(t.payload), 0) ELSE
    0 END) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length(t.headers) <= 4096 THEN t.headers END AS c15, CASE WHEN 1 =
    0 THEN CASE WHEN length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE coalesce(t.payload, '') END END AS c16
    FROM `outbox` t FORCE INDEX (due)
    WHERE t.seq > 0 AND t.deliver_at < '1971-01-01'
    ORDER BY deliver_at, seq LIMIT ?) b
    UNION ALL SELECT *
    FROM (SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.deliver_at IS NULL THEN 0 WHEN t.deliver_at < '1971-01-01' THEN
    1 ELSE 2 END AS c2, CASE WHEN (SELECT seq
    FROM `outbox` FORCE INDEX (due)
    WHERE deliver_at <= now(6) AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, CASE WHEN length(t.id) = 36 THEN t.id ELSE
    insert(insert(insert(insert(lower(replace(t.id, '-', '')), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') END AS
    c4, t.event_type AS c5, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN t.aggregate_id END AS
    c6, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(t.topic, 1, 2048) END AS c7, CASE WHEN
    octet_length(trim(t.source)) > 0 THEN substr(t.source, 1, 2048) END AS c8, CASE WHEN
    octet_length(trim(t.content_type)) > 0 THEN substr(t.content_type, 1, 2048) END AS c9, 0 AS c10, coalesce(CASE WHEN
    t.created_at >= '1971-01-01' THEN CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at
    >= '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND,
    '1970-01-01', utc_timestamp(6))) AS c11, greatest(coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, CASE WHEN t.ready_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.ready_at) * 1000000 AS SIGNED) END, 0), coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6)))) AS c12, (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN coalesce(length(t.payload), 0) ELSE
    0 END) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length(t.headers) <= 4096 THEN t.headers END AS c15, CASE WHEN 1 =
    0 THEN CASE WHEN length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE coalesce(t.payload, '') END END AS c16
    FROM `outbox` t FORCE INDEX (due)
    WHERE t.seq > 0 AND t.deliver_at >= '1971-01-01' AND t.deliver_at <= now(6)
    ORDER BY deliver_at, seq LIMIT ?) c;

-- read new messages
SELECT t.seq AS c0, t.flags AS c1, CASE WHEN t.deliver_at IS NULL THEN 0 WHEN t.deliver_at < '1971-01-01' THEN 1 ELSE 2
    END AS c2, CASE WHEN (SELECT seq
    FROM `outbox` FORCE INDEX (due)
    WHERE deliver_at <= now(6) AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c3, CASE WHEN length(t.id) = 36 THEN t.id ELSE
    insert(insert(insert(insert(lower(replace(t.id, '-', '')), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') END AS
    c4, t.event_type AS c5, CASE WHEN octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN t.aggregate_id END AS
    c6, CASE WHEN octet_length(trim(t.topic)) > 0 THEN substr(t.topic, 1, 2048) END AS c7, CASE WHEN
    octet_length(trim(t.source)) > 0 THEN substr(t.source, 1, 2048) END AS c8, CASE WHEN
    octet_length(trim(t.content_type)) > 0 THEN substr(t.content_type, 1, 2048) END AS c9, 0 AS c10, coalesce(CASE WHEN
    t.created_at >= '1971-01-01' THEN CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at
    >= '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND,
    '1970-01-01', utc_timestamp(6))) AS c11, greatest(coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, CASE WHEN t.ready_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.ready_at) * 1000000 AS SIGNED) END, 0), coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6)))) AS c12, (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN coalesce(length(t.payload), 0) ELSE
    0 END) AS c13, 0 AS c14, CASE WHEN 1 = 0 OR octet_length(t.headers) <= 4096 THEN t.headers END AS c15, CASE WHEN 1 =
    0 THEN CASE WHEN length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE coalesce(t.payload, '') END END AS c16
    FROM `outbox` t FORCE INDEX (due)
    WHERE t.deliver_at IS NULL AND t.seq > 0 AND t.seq > ?
    ORDER BY seq LIMIT ?;

-- read old messages
SELECT t.position AS c0, t.lane AS c1, t.size AS c2, t.routed_at AS c3, CASE WHEN t.routed_at > ? THEN NULL WHEN
    t.position NOT BETWEEN (SELECT coalesce(min(head), 0)
    FROM `outbox_lanes`
    WHERE lane = -9223372036854775807) AND (SELECT coalesce(max(tail), 0)
    FROM `outbox_lanes`
    WHERE lane = -9223372036854775807) AND (SELECT 1
    FROM `outbox_lanes` l
    WHERE l.lane = t.lane AND t.position <= l.tail AND (t.position >= l.head OR instr(l.progress, '"set_aside') > 0)
    LIMIT 1) IS NULL AND (SELECT 1
    FROM `outbox_dead_letters` d
    WHERE d.lane = t.lane AND d.position = t.position LIMIT 1) IS NULL THEN 1 ELSE 0 END AS c4
    FROM `outbox_messages` t
    WHERE t.position <> 0 AND t.position > ?
    ORDER BY t.position LIMIT ?;

-- read the clock
SELECT timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) AS c0, CAST(@@global.server_id AS SIGNED) AS c1,
    s.roster AS c2, CASE WHEN concat(@@global.read_only, '') NOT IN ('0', 'OFF') THEN 1 ELSE 0 END AS c3
    FROM `outbox_state` s
    WHERE s.id = 1;

-- read the next position
SELECT next_position
    FROM `outbox_state`
    WHERE id = 1;

-- read the oldest pending message's time
SELECT ready_at
    FROM `outbox_messages`
    WHERE position <> 0 AND position >= ?
    ORDER BY position LIMIT 1;

-- read the roster
SELECT s.roster AS c0, t.document AS c1, timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) AS c2, CASE WHEN
    concat(@@global.read_only, '') NOT IN ('0', 'OFF') THEN 1 ELSE 0 END AS c3, r.id AS c4, r.started_at AS c5,
    r.expires_at AS c6, r.manifest AS c7
    FROM `outbox_state` s JOIN `outbox_topology` t ON t.id = 1 LEFT JOIN `outbox_relays` r ON 1 = 1
    WHERE s.id = 1;

-- read the schema's version
SELECT version AS c0, readable_by AS c1
    FROM `outbox_schema`
    ORDER BY version DESC LIMIT 1;

-- read the time
SELECT timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6));

-- read timers
SELECT CASE WHEN t.due_at > timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) THEN concat_ws(' ', t.seq,
    t.message, t.due_at) ELSE '' END
    FROM JSON_TABLE(?, '$[*]' COLUMNS (id varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c0')) b
    STRAIGHT_JOIN `outbox_timers` t FORCE INDEX (PRIMARY) ON t.id = b.id FOR UPDATE /*!80001 OF t */;

-- read waiting messages
SELECT t.flags AS c0, t.id AS c1, t.event_type AS c2, t.aggregate_id AS c3, t.topic AS c4, t.source AS c5,
    t.content_type AS c6, t.position AS c7, t.created_at AS c8, t.ready_at AS c9, t.size AS c10, t.flags AS c11, CASE
    WHEN 1 = 0 OR octet_length(t.headers) <= 4096 THEN t.headers END AS c12, CASE WHEN 1 = 0 THEN t.payload END AS c13
    FROM `outbox_messages` t
    WHERE t.position < 0 AND t.position < ?
    ORDER BY t.position DESC LIMIT ?;

-- remember inbox ids
INSERT INTO `outbox_inbox` (id, expires_at, token) SELECT b.id, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6)) + ?, ?
    FROM JSON_TABLE(?, '$[*]' COLUMNS (id varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c0')) b ON
    DUPLICATE KEY UPDATE id = `outbox_inbox`.id;

-- remove a relay
DELETE
    FROM `outbox_relays`
    WHERE id = ?;

-- search messages
SELECT t.id AS c0, t.event_type AS c1, t.aggregate_id AS c2, t.topic AS c3, t.source AS c4, t.content_type AS c5,
    t.position AS c6, t.created_at AS c7, t.ready_at AS c8, t.size AS c9, t.flags AS c10, CASE WHEN t.size <=
    9223372036854775807 THEN t.headers END AS c11, CASE WHEN t.size <= 9223372036854775807 THEN t.payload END AS c12
    FROM `outbox_messages` t FORCE INDEX (id)
    WHERE t.position + 0 < 0 AND t.id = CAST(? AS CHAR(36) CHARACTER SET ascii)
    ORDER BY t.lane + 0 ASC, t.position ASC LIMIT 1;

-- search unrouted messages
SELECT t.seq AS c0, coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN CAST(unix_timestamp(t.deliver_at) * 1000000 AS
    SIGNED) END, 0) AS c1, CASE WHEN length(t.id) = 36 THEN t.id ELSE insert(insert(insert(insert(lower(replace(t.id,
    '-', '')), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') END AS c2, t.event_type AS c3, CASE WHEN
    octet_length(t.aggregate_id) > 0 OR (t.flags & 8) <> 0 THEN t.aggregate_id END AS c4, CASE WHEN
    octet_length(trim(t.topic)) > 0 THEN substr(t.topic, 1, 2048) END AS c5, CASE WHEN octet_length(trim(t.source)) > 0
    THEN substr(t.source, 1, 2048) END AS c6, CASE WHEN octet_length(trim(t.content_type)) > 0 THEN
    substr(t.content_type, 1, 2048) END AS c7, 0 AS c8, coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6))) AS c9, greatest(coalesce(CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, CASE WHEN t.ready_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.ready_at) * 1000000 AS SIGNED) END, 0), coalesce(CASE WHEN t.created_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.created_at) * 1000000 AS SIGNED) END, CASE WHEN t.deliver_at >= '1971-01-01' THEN
    CAST(unix_timestamp(t.deliver_at) * 1000000 AS SIGNED) END, timestampdiff(MICROSECOND, '1970-01-01',
    utc_timestamp(6)))) AS c10, (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN coalesce(length(t.payload), 0) ELSE
    0 END) AS c11, 0 AS c12, CASE WHEN (t.size + CASE WHEN length(t.payload_bytes) = 0 THEN coalesce(length(t.payload),
    0) ELSE 0 END) <= 9223372036854775807 THEN t.headers END AS c13, CASE WHEN (t.size + CASE WHEN
    length(t.payload_bytes) = 0 THEN coalesce(length(t.payload), 0) ELSE 0 END) <= 9223372036854775807 THEN CASE WHEN
    length(t.payload_bytes) > 0 THEN t.payload_bytes ELSE coalesce(t.payload, '') END END AS c14
    FROM `outbox` t
    WHERE 1 = 1 AND lower(CASE WHEN length(t.id) = 36 THEN t.id ELSE insert(insert(insert(insert(lower(replace(t.id,
    '-', '')), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-') END) = ?
    ORDER BY t.seq + 0 DESC LIMIT 1;

-- take the history lock
SELECT s.roster AS c0, s.next_position AS c1
    FROM `outbox_state` s
    WHERE s.id = 2 FOR UPDATE;

-- take the route lock
SELECT s.next_position AS c0, s.roster AS c1, s.rescan AS c2, s.blocked AS c3, s.packed AS c4,
    timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) AS c5, CAST(@@global.server_id AS SIGNED) AS c6, CASE
    WHEN concat(@@global.read_only, '') NOT IN ('0', 'OFF') THEN 1 ELSE 0 END AS c7
    FROM `outbox_state` s
    WHERE s.id = 1 FOR UPDATE;

-- touch every table
SELECT 1
    FROM `outbox`
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM `outbox_messages`
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM `outbox_lanes`
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM `outbox_dead_letters`
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM `outbox_marks`
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM `outbox_inbox`
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM `outbox_relays`
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM `outbox_topology`
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM `outbox_state`
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM `outbox_schema`
    WHERE 1 = 0
    UNION ALL SELECT 1
    FROM `outbox_timers`
    WHERE 1 = 0;

-- try the history lock
SELECT s.roster AS c0, s.next_position AS c1
    FROM `outbox_state` s
    WHERE s.id = 2 FOR UPDATE SKIP LOCKED;

-- try the route lock
SELECT s.next_position AS c0, s.roster AS c1, s.rescan AS c2, s.blocked AS c3, s.packed AS c4,
    timestampdiff(MICROSECOND, '1970-01-01', utc_timestamp(6)) AS c5, CAST(@@global.server_id AS SIGNED) AS c6, CASE
    WHEN concat(@@global.read_only, '') NOT IN ('0', 'OFF') THEN 1 ELSE 0 END AS c7, NULL AS c8, 0 AS c9, (SELECT
    position
    FROM `outbox_messages`
    WHERE position > 0
    ORDER BY position DESC LIMIT 1) AS c10, (SELECT -position
    FROM `outbox_messages`
    WHERE position < 0
    ORDER BY position LIMIT 1) AS c11, CASE WHEN (SELECT seq
    FROM `outbox` FORCE INDEX (due)
    WHERE deliver_at <= now(6) AND seq > 0
    ORDER BY deliver_at, seq LIMIT 1) IS NULL THEN 0 ELSE 1 END AS c12
    FROM `outbox_state` s
    WHERE s.id = 1 FOR UPDATE SKIP LOCKED;

-- undo a handler's settings
;

-- wait for completions
INSERT IGNORE INTO `outbox_marks` (position, handler) SELECT b.position, b.handler
    FROM JSON_TABLE(?, '$[*]' COLUMNS (position bigint PATH '$.c0', handler mediumtext CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c1')) b
    WHERE 1 = 1;

-- write a backfill's cursor
UPDATE `outbox_state` SET roster = ?, next_position = ?
    WHERE id = 2;

-- write dead letters
INSERT INTO `outbox_dead_letters` (lane, position, subscriber, dead_at, attempts, replaying, event_type, handler,
    error, progress) SELECT b.lane, b.position, b.subscriber, b.dead_at, b.attempts, b.replaying, b.event_type,
    b.handler, b.error, b.progress
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', position bigint PATH '$.c1', subscriber varchar(128)
    CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c2', dead_at bigint PATH '$.c3', attempts bigint PATH '$.c4',
    replaying bigint PATH '$.c5', event_type mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c6', handler
    mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c7', error mediumtext CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c8', progress mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c9')) b ON DUPLICATE
    KEY UPDATE dead_at = CASE WHEN `outbox_dead_letters`.replaying = 2 AND b.replaying = 2 THEN
    `outbox_dead_letters`.dead_at ELSE b.dead_at END, attempts = b.attempts, replaying = b.replaying, event_type =
    b.event_type, handler = b.handler, error = b.error, progress = b.progress;

-- write lanes
INSERT INTO `outbox_lanes` (lane, subscriber, head, tail, pending, due_at, token, step, deaths, letters, state, fair,
    progress, trouble) SELECT b.lane, b.subscriber, b.head, b.tail, b.pending, b.due_at, b.token, b.step, b.deaths,
    b.letters, b.state, b.fair, b.progress, b.trouble
    FROM JSON_TABLE(?, '$[*]' COLUMNS (lane bigint PATH '$.c0', subscriber varchar(128) CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c1', head bigint PATH '$.c2', tail bigint PATH '$.c3', pending bigint PATH '$.c4', due_at bigint
    PATH '$.c5', token bigint PATH '$.c6', step bigint PATH '$.c7', deaths bigint PATH '$.c8', letters bigint PATH
    '$.c9', state bigint PATH '$.c10', fair bigint PATH '$.c11', progress mediumtext CHARACTER SET utf8mb4 COLLATE
    utf8mb4_bin PATH '$.c12', trouble mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c13')) b ON DUPLICATE
    KEY UPDATE head = b.head, tail = b.tail, pending = b.pending, due_at = b.due_at, token = b.token, step = b.step,
    deaths = b.deaths, letters = b.letters, state = b.state, fair = b.fair, progress = b.progress, trouble = b.trouble;

-- write the route state
UPDATE `outbox_state` SET next_position = ?, roster = ?, rescan = ?, blocked = ?, packed = ?
    WHERE id = 1;

-- write the topology
UPDATE `outbox_topology` SET document = ?
    WHERE id = 1;

-- write timers
INSERT INTO `outbox_timers` (id, name, due_at, seq, message) SELECT b.id, b.name, b.due_at, b.seq, b.message
    FROM JSON_TABLE(?, '$[*]' COLUMNS (id varchar(128) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c0', name
    mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c1', due_at bigint PATH '$.c2', seq bigint PATH '$.c3',
    message mediumtext CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PATH '$.c4')) b ON DUPLICATE KEY UPDATE name = b.name,
    due_at = b.due_at, seq = b.seq, message = b.message;
