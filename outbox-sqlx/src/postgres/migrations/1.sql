-- Messages that are not yet routed: the one table that producers write.
CREATE TABLE IF NOT EXISTS @outbox (
    seq           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- A UUIDv7: a random UUID with the time over its first 48 bits, and the version's bits set.
    id            uuid NOT NULL DEFAULT encode(set_bit(set_bit(overlay(uuid_send(gen_random_uuid()) PLACING
                      substring(int8send((extract(epoch FROM clock_timestamp()) * 1000)::bigint) FROM 3)
                      FROM 1 FOR 6), 52, 1), 53, 1), 'hex')::uuid,
    created_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    deliver_at    timestamptz,
    event_type    varchar(255) NOT NULL,
    aggregate_id  varchar(512),
    topic         varchar(255),
    headers       json,
    payload       json,
    payload_bytes bytea,
    content_type  varchar(255),
    -- The rest is the toolkit's own.
    flags         smallint NOT NULL DEFAULT 0,
    source        text,
    ready_at      timestamptz
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);
-- Here and below, a condition that every row meets keeps the planner from using the index to look up a key.
CREATE INDEX IF NOT EXISTS @base_due ON @outbox (deliver_at, seq) WHERE seq > 0;

-- Routed messages. One that waits for a taker has a negative position. Times from here on are microseconds since 1970.
CREATE TABLE IF NOT EXISTS @messages (
    lane         bigint NOT NULL,
    position     bigint NOT NULL,
    created_at   bigint NOT NULL,
    ready_at     bigint NOT NULL,
    routed_at    bigint NOT NULL,
    size         bigint NOT NULL,
    id           uuid NOT NULL,
    flags        smallint NOT NULL,
    event_type   text NOT NULL,
    aggregate_id text,
    topic        text,
    source       text,
    content_type text,
    headers      text,
    payload      bytea NOT NULL,
    PRIMARY KEY (lane, position)
);
CREATE INDEX IF NOT EXISTS @base_messages_position ON @messages (position) WHERE position <> 0;
CREATE INDEX IF NOT EXISTS @base_messages_id ON @messages (id);

-- One subscriber's place in one key's messages, while it has work there. A row with a `pack` stands for many.
CREATE TABLE IF NOT EXISTS @lanes (
    lane       bigint NOT NULL,
    head       bigint NOT NULL,
    tail       bigint NOT NULL,
    pending    bigint NOT NULL,
    due_at     bigint NOT NULL,
    token      bigint,
    step       bigint NOT NULL DEFAULT 0,
    deaths     bigint NOT NULL DEFAULT 0,
    letters    bigint NOT NULL DEFAULT 0,
    state      smallint NOT NULL DEFAULT 0,
    subscriber text COLLATE "C" NOT NULL,
    progress   text,
    trouble    text,
    pack       text,
    PRIMARY KEY (lane, subscriber)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = false);
-- A pack lives for a moment, so compressing it does not pay.
ALTER TABLE @lanes ALTER pack SET STORAGE EXTERNAL;
CREATE INDEX IF NOT EXISTS @base_lanes_due ON @lanes (subscriber, due_at) WHERE due_at > 0;

CREATE TABLE IF NOT EXISTS @letters (
    lane       bigint NOT NULL,
    position   bigint NOT NULL,
    dead_at    bigint NOT NULL,
    attempts   bigint NOT NULL,
    replaying  smallint NOT NULL,
    subscriber text COLLATE "C" NOT NULL,
    event_type text NOT NULL,
    handler    text NOT NULL,
    error      text NOT NULL,
    progress   text,
    PRIMARY KEY (lane, position, subscriber)
);
CREATE INDEX IF NOT EXISTS @base_dead_letters_position ON @letters (position, subscriber) WHERE position <> 0;

-- Completions of transactional handlers, and discards of dead letters.
CREATE TABLE IF NOT EXISTS @marks (
    position bigint NOT NULL,
    handler  text COLLATE "C" NOT NULL,
    PRIMARY KEY (position, handler)
);

-- Hashes of the ids of received messages.
CREATE TABLE IF NOT EXISTS @inbox (
    expires_at bigint NOT NULL,
    token      bigint NOT NULL,
    id         text COLLATE "C" PRIMARY KEY
);
CREATE INDEX IF NOT EXISTS @base_inbox_expiry ON @inbox (expires_at);

CREATE TABLE IF NOT EXISTS @relays (
    id         text COLLATE "C" PRIMARY KEY,
    started_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    manifest   text NOT NULL
);

-- Subscribers and their subscriptions, as JSON.
CREATE TABLE IF NOT EXISTS @topology (
    id       smallint PRIMARY KEY,
    document text NOT NULL
);
INSERT INTO @topology VALUES (1, '{}') ON CONFLICT DO NOTHING;

-- Row 1 is the route lock, with the counter of positions. Row 2 is the lock for pruning.
CREATE TABLE IF NOT EXISTS @state (
    id            smallint PRIMARY KEY,
    next_position bigint NOT NULL DEFAULT 1,
    roster        bigint NOT NULL DEFAULT 1,
    rescan        bigint,
    blocked       smallint NOT NULL DEFAULT 0,
    packed        smallint NOT NULL DEFAULT 0
) WITH (fillfactor = 50, vacuum_truncate = false);
INSERT INTO @state (id) VALUES (1), (2) ON CONFLICT DO NOTHING;

-- A release works with this schema if it knows version `readable_by` or later.
CREATE TABLE IF NOT EXISTS @schema (
    version     bigint PRIMARY KEY,
    readable_by bigint NOT NULL
);
INSERT INTO @schema VALUES (1, 1) ON CONFLICT DO NOTHING;
