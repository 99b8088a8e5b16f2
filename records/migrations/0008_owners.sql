-- Leases, owners and sandboxes move into the rows that they are about, or are deleted with them.

UPDATE leased_vms SET deadline_ms = leases.deadline_ms, ttl_ms = leases.ttl_ms, idle_ms = leases.idle_ms
    FROM leases WHERE leases.vm = leased_vms.id;
DELETE FROM leased_vms WHERE id IN (SELECT vm FROM leases WHERE is_warm = 1);
DROP TABLE leases;

-- A child session goes by the owner and the sharing of its `root`.
ALTER TABLE sessions ADD COLUMN owner TEXT;
ALTER TABLE sessions ADD COLUMN is_shared BIGINT NOT NULL DEFAULT 0;
UPDATE sessions SET owner = NULLIF(person, ''), is_shared = owners.is_shared FROM owners WHERE object = id;
UPDATE leased_vms SET owner = person FROM owners WHERE object = id;
UPDATE snapshots SET owner = person FROM owners WHERE object = id;
DROP TABLE owners;
CREATE INDEX sessions_by_owner ON sessions (owner, state);
CREATE INDEX sessions_that_are_shared ON sessions (is_shared) WHERE is_shared = 1;

DROP INDEX sessions_to_index;
ALTER TABLE sessions DROP COLUMN indexed_ms;

-- What E2B's API knows of a VM.
CREATE TABLE e2b_sandboxes (
    vm TEXT PRIMARY KEY REFERENCES leased_vms (id) ON DELETE CASCADE,
    -- Null while it is paused.
    end_ms BIGINT,
    body TEXT NOT NULL
);
INSERT INTO e2b_sandboxes SELECT vm, end_ms, body FROM sandboxes WHERE vm IN (SELECT id FROM leased_vms);
DROP TABLE sandboxes;
CREATE INDEX e2b_sandboxes_by_end ON e2b_sandboxes (end_ms);

CREATE TABLE e2b_snapshots (
    snapshot TEXT PRIMARY KEY REFERENCES snapshots (id) ON DELETE CASCADE,
    -- Whose `name` it is.
    person TEXT NOT NULL,
    name TEXT,
    -- The sandbox's variables.
    body TEXT NOT NULL
);
INSERT INTO e2b_snapshots
    SELECT snapshot, person, name, body FROM sandbox_snapshots WHERE snapshot IN (SELECT id FROM snapshots);
DROP TABLE sandbox_snapshots;
CREATE INDEX e2b_snapshots_by_name ON e2b_snapshots (person, name);

CREATE INDEX tokens_by_time ON tokens (created_ms, id);
