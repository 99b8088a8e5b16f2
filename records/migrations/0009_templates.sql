-- E2B's templates. Each is a `person`'s own, as the names of snapshots are.

-- Who runs commands and where, if the sandbox's template said so.
ALTER TABLE e2b_snapshots ADD COLUMN guest_user TEXT;
ALTER TABLE e2b_snapshots ADD COLUMN workdir TEXT;

CREATE TABLE e2b_builds (
    id TEXT PRIMARY KEY,
    person TEXT NOT NULL,
    template TEXT NOT NULL,
    state TEXT NOT NULL,
    -- When it last changed. The host that builds it moves this on all the time.
    seen_ms BIGINT NOT NULL,
    -- The VM that it works in, until that is removed.
    vm TEXT REFERENCES leased_vms (id) ON DELETE SET NULL,
    -- Its result.
    snapshot TEXT REFERENCES snapshots (id) ON DELETE SET NULL,
    body TEXT NOT NULL
);
CREATE INDEX e2b_builds_by_person ON e2b_builds (person);
CREATE INDEX e2b_builds_by_vm ON e2b_builds (vm);
CREATE INDEX e2b_builds_by_snapshot ON e2b_builds (snapshot);

CREATE TABLE e2b_build_logs (
    build TEXT NOT NULL REFERENCES e2b_builds (id) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (build, number)
);

CREATE TABLE e2b_tags (
    person TEXT NOT NULL,
    template TEXT NOT NULL,
    tag TEXT NOT NULL,
    build TEXT NOT NULL REFERENCES e2b_builds (id) ON DELETE CASCADE,
    created_ms BIGINT NOT NULL,
    PRIMARY KEY (person, template, tag)
);
CREATE INDEX e2b_tags_by_build ON e2b_tags (build);

-- What later builds can reuse. A layer is a snapshot. An upload has none, and is the disk whose name is `key`.
CREATE TABLE e2b_cache (
    key TEXT PRIMARY KEY,
    person TEXT NOT NULL,
    snapshot TEXT REFERENCES snapshots (id) ON DELETE CASCADE,
    bytes BIGINT NOT NULL,
    used_ms BIGINT NOT NULL
);
CREATE INDEX e2b_cache_by_person ON e2b_cache (person);
CREATE INDEX e2b_cache_by_snapshot ON e2b_cache (snapshot);
