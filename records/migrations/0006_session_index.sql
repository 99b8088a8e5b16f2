-- Fields of a session's summary that sessions are found by.
ALTER TABLE sessions ADD COLUMN started_ms BIGINT;
-- The time of its first event. A fork's is that of the session that it was copied from.
ALTER TABLE sessions ADD COLUMN first_event_ms BIGINT;
ALTER TABLE sessions ADD COLUMN repository TEXT;
ALTER TABLE sessions ADD COLUMN vm TEXT;
ALTER TABLE sessions ADD COLUMN pushed_commit TEXT;
ALTER TABLE sessions ADD COLUMN has_open_pull BIGINT;
-- The `updated_ms` that those fields are from. A row that an earlier release wrote has another, until it is indexed.
ALTER TABLE sessions ADD COLUMN indexed_ms BIGINT NOT NULL DEFAULT -1;

CREATE INDEX sessions_by_start ON sessions (started_ms, id);
CREATE INDEX sessions_by_root ON sessions (root) WHERE root IS NOT NULL;
CREATE INDEX sessions_by_vm ON sessions (vm);
CREATE INDEX sessions_by_commit ON sessions (pushed_commit);
CREATE INDEX sessions_by_repository ON sessions (repository, first_event_ms);
CREATE INDEX sessions_with_open_pulls ON sessions (id) WHERE has_open_pull = 1;
CREATE INDEX owners_that_share ON owners (is_shared, kind);
CREATE INDEX sessions_to_index ON sessions (id) WHERE indexed_ms <> updated_ms;
