CREATE TABLE IF NOT EXISTS orders (
    id     BLOB PRIMARY KEY,
    tenant TEXT NOT NULL,
    email  TEXT NOT NULL,
    cents  INTEGER NOT NULL,
    state  TEXT NOT NULL
);

-- A projection, which only handlers write.
CREATE TABLE IF NOT EXISTS sales (
    tenant  TEXT PRIMARY KEY,
    open    INTEGER NOT NULL,
    expired INTEGER NOT NULL,
    cents   INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS audit_log (
    event TEXT NOT NULL,
    key   TEXT,
    body  BLOB NOT NULL
);

CREATE TABLE IF NOT EXISTS customers (
    email TEXT PRIMARY KEY,
    cents INTEGER NOT NULL
);
