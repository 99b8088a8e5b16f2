CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    -- BLAKE3 of the token, in hexadecimal.
    digest TEXT NOT NULL UNIQUE,
    person TEXT,
    is_admin BIGINT NOT NULL,
    created_ms BIGINT NOT NULL
);

-- Of VMs, snapshots and sessions. One with no row is for admins alone.
CREATE TABLE owners (
    object TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    person TEXT NOT NULL,
    is_shared BIGINT NOT NULL
);
CREATE INDEX owners_by_person ON owners (person, kind);

CREATE TABLE audit (
    -- The time in microseconds, padded, and then random digits.
    id TEXT PRIMARY KEY,
    body TEXT NOT NULL
);

CREATE TABLE idempotent_results (
    person TEXT NOT NULL,
    name TEXT NOT NULL,
    request_digest TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (person, name)
);

-- What E2B's API knows of a VM.
CREATE TABLE sandboxes (
    vm TEXT PRIMARY KEY,
    -- Null while it is paused.
    end_ms BIGINT,
    body TEXT NOT NULL
);
CREATE INDEX sandboxes_by_end ON sandboxes (end_ms);

CREATE TABLE sandbox_snapshots (
    snapshot TEXT PRIMARY KEY,
    person TEXT NOT NULL,
    name TEXT,
    -- The sandbox's variables.
    body TEXT NOT NULL
);
