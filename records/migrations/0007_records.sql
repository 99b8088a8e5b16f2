-- Tables for what were files in a data directory, or the rows of a fleet's `records` and `vms`. The daemon fills them
-- in between this migration and the next, in the same transaction.

-- It has one row, the latest revision of `names` and `upkeep`. Writers lock it, so revisions commit in order.
CREATE TABLE revisions (
    latest BIGINT NOT NULL
);
INSERT INTO revisions (latest) VALUES (0);

-- Disks and images. A removed one keeps its row with a null record, which is how other hosts learn of the removal.
CREATE TABLE names (
    name TEXT PRIMARY KEY,
    record TEXT,
    revision BIGINT NOT NULL UNIQUE
);

-- Each image's schedule, and what its builds remember. Removals are kept as in `names`.
CREATE TABLE upkeep (
    name TEXT PRIMARY KEY,
    record TEXT,
    revision BIGINT NOT NULL UNIQUE
);

-- The end of each build's log.
CREATE TABLE build_logs (
    image TEXT NOT NULL,
    -- 0 for the latest build, even if it failed.
    generation BIGINT NOT NULL,
    log BYTEA NOT NULL,
    PRIMARY KEY (image, generation)
);

-- Here and below, something with a null `owner` is for admins alone.
CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    record TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    vm TEXT,
    owner TEXT
);
CREATE INDEX snapshots_by_time ON snapshots (created_ms, id);
CREATE INDEX snapshots_by_owner ON snapshots (owner, created_ms, id);

CREATE TABLE leased_vms (
    id TEXT PRIMARY KEY,
    record TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    image TEXT,
    generation BIGINT,
    paused_ms BIGINT,
    -- 1 if only its disk is left, on its host.
    is_stopped BIGINT NOT NULL,
    -- What a host must claim to use it: its session, or else itself.
    unit TEXT NOT NULL,
    -- Stands for the snapshot in its record.
    origin_key TEXT NOT NULL,
    -- When that last changed. Null while it is the one that the VM started from.
    stored_ms BIGINT,
    deadline_ms BIGINT NOT NULL,
    ttl_ms BIGINT NOT NULL,
    idle_ms BIGINT,
    owner TEXT
);
CREATE INDEX leased_vms_by_time ON leased_vms (created_ms, id);
CREATE INDEX leased_vms_by_owner ON leased_vms (owner, created_ms, id);
CREATE INDEX leased_vms_by_image ON leased_vms (image, generation);
CREATE INDEX leased_vms_by_pause ON leased_vms (paused_ms) WHERE paused_ms IS NOT NULL;

CREATE TABLE memories (
    -- Such as `user/ada/style.md`.
    file TEXT PRIMARY KEY,
    folder TEXT NOT NULL,
    markdown TEXT NOT NULL
);
CREATE INDEX memories_by_folder ON memories (folder);
