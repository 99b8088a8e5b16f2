-- For PostgreSQL alone. Times are milliseconds since 1970, by the database's clock.

CREATE FUNCTION now_ms() RETURNS BIGINT LANGUAGE SQL
    AS $$ SELECT (extract(epoch FROM clock_timestamp()) * 1000)::BIGINT $$;

-- It has one row.
CREATE TABLE fleet (
    -- BLAKE3 of the bucket's `id`. It ties the database, the bucket and each data directory together.
    id TEXT,
    -- Of the latest mirrored record. Writers lock this row, so revisions commit in order.
    revision BIGINT NOT NULL
);
INSERT INTO fleet (revision) VALUES (0);

CREATE TABLE hosts (
    id TEXT PRIMARY KEY,
    seen_ms BIGINT NOT NULL,
    -- Since when its heartbeats have had no gap.
    steady_ms BIGINT NOT NULL,
    timeout_ms BIGINT NOT NULL,
    -- What it last said of itself. Null until it has joined, and such a host is never forgotten unasked.
    report JSONB
);

-- A host that has itself been away, as all are after an outage of the database, judges nobody.
CREATE FUNCTION is_lost(judged TEXT, judge TEXT) RETURNS BOOLEAN LANGUAGE SQL STABLE AS $$
    SELECT EXISTS (
        SELECT FROM hosts AS other, hosts AS own
        WHERE other.id = judged AND own.id = judge
            AND GREATEST(other.seen_ms, own.steady_ms) + other.timeout_ms < own.seen_ms
    )
$$;

CREATE SEQUENCE claim_tokens;

CREATE TABLE claims (
    -- A session with its children and VMs, another VM, or a lock.
    unit TEXT PRIMARY KEY,
    -- Who has it, or had it last.
    host TEXT NOT NULL REFERENCES hosts ON DELETE CASCADE,
    -- New with each claim, and null while nobody has it. Every write for the unit checks it.
    token BIGINT UNIQUE,
    changed_ms BIGINT NOT NULL,
    -- It was taken in the middle of a turn, perhaps only for its VM, and its host has yet to go on with that turn.
    owes_turn BOOLEAN NOT NULL
);
CREATE INDEX claims_by_host ON claims (host, token);

-- An object has its row before it is written, and moves to `doomed` before it is deleted. No id comes back.
CREATE TABLE objects (
    id BIGINT PRIMARY KEY,
    bytes BIGINT NOT NULL,
    is_damaged BOOLEAN NOT NULL DEFAULT FALSE
);
CREATE INDEX objects_damaged ON objects (id) WHERE is_damaged;

CREATE TABLE doomed (
    id BIGINT PRIMARY KEY,
    bytes BIGINT NOT NULL,
    since_ms BIGINT NOT NULL
);

-- The objects that a host's store counts on, or that it is sending.
CREATE TABLE holds (
    host TEXT NOT NULL REFERENCES hosts ON DELETE CASCADE,
    object BIGINT NOT NULL REFERENCES objects,
    PRIMARY KEY (host, object)
);
CREATE INDEX holds_by_object ON holds (object);

CREATE TABLE charts (
    -- BLAKE3 of `parts`, which names its manifests in JSON.
    key TEXT PRIMARY KEY,
    parts TEXT NOT NULL,
    chart BIGINT NOT NULL UNIQUE,
    -- All that it needs, itself included.
    objects BIGINT[] NOT NULL
);

-- The charts that each record and VM keeps.
CREATE TABLE uses (
    owner TEXT NOT NULL,
    key TEXT NOT NULL REFERENCES charts,
    PRIMARY KEY (owner, key)
);
CREATE INDEX uses_by_key ON uses (key);

-- What a single host keeps as files, by the path in its data directory.
CREATE TABLE records (
    path TEXT COLLATE "C" PRIMARY KEY,
    -- Null once a mirrored one is removed.
    body BYTEA,
    -- Null unless every host keeps a copy.
    revision BIGINT UNIQUE
);

CREATE TABLE vms (
    id TEXT PRIMARY KEY,
    unit TEXT NOT NULL,
    -- As of its last upload.
    record TEXT NOT NULL,
    -- When it last had new contents to upload. Null while it has only those that it started with.
    uploaded_ms BIGINT,
    chart TEXT NOT NULL,
    paused_ms BIGINT,
    is_stopped BOOLEAN NOT NULL
);
CREATE INDEX vms_by_unit ON vms (unit);
CREATE INDEX vms_by_pause ON vms (paused_ms);
