-- Messages that are not yet routed: the one table that producers write.
CREATE TABLE IF NOT EXISTS @outbox (
    seq           bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    -- A UUIDv7. Its random bits come from UUID(), which is unique where RAND() is not.
    id            char(36) CHARACTER SET ascii NOT NULL DEFAULT (lower(concat(
                      insert(lpad(hex(floor(unix_timestamp(now(3)) * 1000)), 12, '0'), 9, 0, '-'), '-7',
                      insert(insert(left(sha2(uuid(), 256), 18), 7, 0, '-'), 4, 0, '-8')))),
    created_at    timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6),
    deliver_at    timestamp(6) NULL DEFAULT NULL,
    event_type    varchar(255) NOT NULL,
    aggregate_id  varchar(512),
    topic         varchar(255),
    headers       mediumtext,
    -- Text, because MySQL's JSON type rewrites what it is given.
    payload       longtext,
    payload_bytes longblob,
    content_type  varchar(255),
    -- The rest is the toolkit's own.
    flags         smallint NOT NULL DEFAULT 0,
    source        text,
    ready_at      timestamp(6) NULL DEFAULT NULL,
    size          bigint AS (coalesce(length(payload_bytes), length(payload), 0) + coalesce(length(headers), 0)) STORED,
    INDEX due (deliver_at, seq),
    CONSTRAINT @base_id_is_a_uuid CHECK (id REGEXP '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$')
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- Routed messages. One that waits for a taker has a negative position. Times from here on are microseconds since 1970.
CREATE TABLE IF NOT EXISTS @messages (
    position     bigint NOT NULL PRIMARY KEY,
    lane         bigint NOT NULL,
    created_at   bigint NOT NULL,
    ready_at     bigint NOT NULL,
    routed_at    bigint NOT NULL,
    size         bigint NOT NULL,
    id           char(36) CHARACTER SET ascii NOT NULL,
    flags        smallint NOT NULL,
    event_type   varchar(255) NOT NULL,
    aggregate_id varchar(512),
    topic        varchar(255),
    source       text,
    content_type varchar(255),
    headers      mediumtext,
    payload      longblob NOT NULL,
    INDEX lane (lane, position),
    INDEX id (id)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- One subscriber's place in one key's messages, while it has work there. A row with a `pack` stands for many.
CREATE TABLE IF NOT EXISTS @lanes (
    lane       bigint NOT NULL,
    subscriber varchar(128) NOT NULL,
    head       bigint NOT NULL,
    tail       bigint NOT NULL,
    pending    bigint NOT NULL,
    due_at     bigint NOT NULL,
    token      bigint,
    step       bigint NOT NULL DEFAULT 0,
    deaths     bigint NOT NULL DEFAULT 0,
    letters    bigint NOT NULL DEFAULT 0,
    state      smallint NOT NULL DEFAULT 0,
    progress   mediumtext,
    trouble    mediumtext,
    pack       mediumtext,
    PRIMARY KEY (lane, subscriber),
    -- The last three let `status` add up a subscriber's lanes without reading the table.
    INDEX due (subscriber, due_at, state, pending, head)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS @letters (
    lane       bigint NOT NULL,
    position   bigint NOT NULL,
    subscriber varchar(128) NOT NULL,
    dead_at    bigint NOT NULL,
    attempts   bigint NOT NULL,
    replaying  smallint NOT NULL,
    event_type varchar(255) NOT NULL,
    handler    text NOT NULL,
    error      mediumtext NOT NULL,
    progress   mediumtext,
    PRIMARY KEY (lane, position, subscriber),
    INDEX by_position (position, subscriber)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- Completions of transactional handlers, and discards of dead letters.
CREATE TABLE IF NOT EXISTS @marks (
    position bigint NOT NULL,
    handler  varchar(257) NOT NULL,
    PRIMARY KEY (position, handler)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- Hashes of the ids of received messages.
CREATE TABLE IF NOT EXISTS @inbox (
    id         varchar(64) NOT NULL PRIMARY KEY,
    expires_at bigint NOT NULL,
    token      bigint NOT NULL,
    INDEX expiry (expires_at)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS @relays (
    id         varchar(36) NOT NULL PRIMARY KEY,
    started_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    manifest   mediumtext NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;

-- Subscribers and their subscriptions, as JSON.
CREATE TABLE IF NOT EXISTS @topology (
    id       smallint NOT NULL PRIMARY KEY,
    document mediumtext NOT NULL
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
INSERT IGNORE INTO @topology VALUES (1, '{}');

-- Row 1 is the route lock, with the counter of positions. Row 2 is the lock for pruning.
CREATE TABLE IF NOT EXISTS @state (
    id            smallint NOT NULL PRIMARY KEY,
    next_position bigint NOT NULL DEFAULT 1,
    roster        bigint NOT NULL DEFAULT 1,
    rescan        bigint,
    blocked       smallint NOT NULL DEFAULT 0,
    packed        smallint NOT NULL DEFAULT 0
) ENGINE = InnoDB;
INSERT IGNORE INTO @state (id) VALUES (1), (2);

-- A release works with this schema if it knows version `readable_by` or later.
CREATE TABLE IF NOT EXISTS @schema (
    version     bigint NOT NULL PRIMARY KEY,
    readable_by bigint NOT NULL
) ENGINE = InnoDB;
INSERT IGNORE INTO @schema VALUES (1, 1);
