-- Messages that are not yet routed: the one table that producers write.
CREATE TABLE IF NOT EXISTS @outbox (
    seq           INTEGER PRIMARY KEY,
    -- A UUIDv7.
    id            TEXT NOT NULL DEFAULT (printf('%08x-%04x-7%03x-%04x-%012x',
                      CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER) >> 16,
                      CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER) & 65535,
                      random() & 4095, random() & 16383 | 32768, random() & 281474976710655)),
    -- Times are text as SQLite's date functions read it, in UTC unless it has an offset.
    created_at    TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    deliver_at    TEXT,
    event_type    TEXT NOT NULL,
    aggregate_id  TEXT,
    topic         TEXT,
    headers       TEXT,
    payload       TEXT,
    payload_bytes BLOB,
    content_type  TEXT,
    -- The rest is the toolkit's own.
    flags         INTEGER NOT NULL DEFAULT 0,
    source        TEXT,
    ready_at      TEXT,
    due_day       REAL AS (julianday(deliver_at)),
    CONSTRAINT id_is_a_uuid CHECK (typeof(id) = 'text' AND id LIKE '________-____-____-____-____________'
        AND length(CAST(replace(id, '-', '') AS BLOB)) = 32 AND id NOT GLOB '*[^0-9a-fA-F-]*'),
    CONSTRAINT created_at_is_a_date CHECK (created_at LIKE '____-__-__%' AND julianday(created_at) IS NOT NULL),
    CONSTRAINT deliver_at_is_a_date CHECK (deliver_at IS NULL OR deliver_at LIKE '____-__-__%' AND due_day IS NOT NULL),
    CONSTRAINT names_are_short CHECK (length(event_type) <= 255 AND length(aggregate_id) <= 512 AND length(topic) <= 255)
);
CREATE INDEX IF NOT EXISTS @base_due ON @outbox (due_day, seq);

-- Routed messages. One that waits for a taker has a negative position. Times from here on are microseconds since 1970.
CREATE TABLE IF NOT EXISTS @messages (
    position     INTEGER PRIMARY KEY,
    lane         INTEGER NOT NULL,
    created_at   INTEGER NOT NULL,
    ready_at     INTEGER NOT NULL,
    routed_at    INTEGER NOT NULL,
    size         INTEGER NOT NULL,
    id           TEXT NOT NULL COLLATE NOCASE,
    flags        INTEGER NOT NULL,
    event_type   TEXT NOT NULL,
    aggregate_id TEXT,
    topic        TEXT,
    source       TEXT,
    content_type TEXT,
    headers      TEXT,
    payload      BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS @base_messages_lane ON @messages (lane, position);
CREATE INDEX IF NOT EXISTS @base_messages_id ON @messages (id);

-- One subscriber's place in one key's messages, while it has work there. A row with a `pack` stands for many.
CREATE TABLE IF NOT EXISTS @lanes (
    lane       INTEGER NOT NULL,
    subscriber TEXT NOT NULL,
    head       INTEGER NOT NULL,
    tail       INTEGER NOT NULL,
    pending    INTEGER NOT NULL,
    due_at     INTEGER NOT NULL,
    token      INTEGER,
    step       INTEGER NOT NULL DEFAULT 0,
    deaths     INTEGER NOT NULL DEFAULT 0,
    letters    INTEGER NOT NULL DEFAULT 0,
    state      INTEGER NOT NULL DEFAULT 0,
    progress   TEXT,
    trouble    TEXT,
    pack       TEXT,
    UNIQUE (lane, subscriber)
);
-- A condition that every row meets keeps the planner from using this index to look up a key.
CREATE INDEX IF NOT EXISTS @base_lanes_due ON @lanes (subscriber, due_at) WHERE due_at > 0;

CREATE TABLE IF NOT EXISTS @letters (
    lane       INTEGER NOT NULL,
    position   INTEGER NOT NULL,
    subscriber TEXT NOT NULL,
    dead_at    INTEGER NOT NULL,
    attempts   INTEGER NOT NULL,
    replaying  INTEGER NOT NULL,
    event_type TEXT NOT NULL,
    handler    TEXT NOT NULL,
    error      TEXT NOT NULL,
    progress   TEXT,
    UNIQUE (lane, position, subscriber)
);
CREATE INDEX IF NOT EXISTS @base_dead_letters_position ON @letters (position, subscriber);

-- Completions of transactional handlers, and discards of dead letters.
CREATE TABLE IF NOT EXISTS @marks (
    position INTEGER NOT NULL,
    handler  TEXT NOT NULL,
    UNIQUE (position, handler)
);

-- Hashes of the ids of received messages.
CREATE TABLE IF NOT EXISTS @inbox (
    id         TEXT NOT NULL PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    token      INTEGER NOT NULL
);
CREATE INDEX IF NOT EXISTS @base_inbox_expiry ON @inbox (expires_at);

CREATE TABLE IF NOT EXISTS @relays (
    id         TEXT NOT NULL PRIMARY KEY,
    started_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    manifest   TEXT NOT NULL
);

-- Subscribers and their subscriptions, as JSON.
CREATE TABLE IF NOT EXISTS @topology (
    id       INTEGER PRIMARY KEY,
    document TEXT NOT NULL
);
INSERT OR IGNORE INTO @topology VALUES (1, '{}');

-- Row 1 has the counter of positions.
CREATE TABLE IF NOT EXISTS @state (
    id            INTEGER PRIMARY KEY,
    next_position INTEGER NOT NULL DEFAULT 1,
    roster        INTEGER NOT NULL DEFAULT 1,
    rescan        INTEGER,
    blocked       INTEGER NOT NULL DEFAULT 0,
    packed        INTEGER NOT NULL DEFAULT 0
);
INSERT OR IGNORE INTO @state (id) VALUES (1), (2);

-- A release works with this schema if it knows version `readable_by` or later.
CREATE TABLE IF NOT EXISTS @schema (
    version     INTEGER PRIMARY KEY,
    readable_by INTEGER NOT NULL
);
INSERT OR IGNORE INTO @schema VALUES (1, 1);
