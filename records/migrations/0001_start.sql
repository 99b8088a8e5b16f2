-- Only what SQLite and PostgreSQL share. Times are milliseconds since 1970, and structured values are JSON.

CREATE TABLE leases (
    vm TEXT PRIMARY KEY,
    -- 1 while the VM waits in the pool, unused.
    is_warm BIGINT NOT NULL,
    deadline_ms BIGINT NOT NULL,
    ttl_ms BIGINT NOT NULL,
    idle_ms BIGINT
);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    updated_ms BIGINT NOT NULL,
    -- Derived from the events, for lists.
    summary TEXT NOT NULL,
    -- The latest prompt's engine and paths, for a daemon that takes the session over. It holds no key.
    context TEXT NOT NULL
);
CREATE INDEX sessions_by_state ON sessions (state, updated_ms);

CREATE TABLE events (
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    seq BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (session, seq)
);

CREATE TABLE artifacts (
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    name TEXT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (session, name)
);

CREATE TABLE logins (
    person TEXT NOT NULL,
    forge TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (person, forge)
);

CREATE TABLE secrets (
    repository TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    updated_ms BIGINT NOT NULL,
    PRIMARY KEY (repository, name)
);

CREATE TABLE memory_proposals (
    id TEXT PRIMARY KEY,
    created_ms BIGINT NOT NULL,
    body TEXT NOT NULL
);
