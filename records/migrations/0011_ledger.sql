-- The ledger, decisions on memories that can be undone, runs that wait or are retried, and webhooks that were not accepted.

-- One row for each reply of a model. Nothing deletes one, so it refers to no other table.
CREATE TABLE bookings (
    id TEXT PRIMARY KEY,
    time_ms BIGINT NOT NULL,
    session TEXT NOT NULL,
    parent TEXT,
    model TEXT NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cache_read_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    -- In billionths of the currency. Null if the model had no prices.
    cost_nanos BIGINT,
    -- Null beside a cost that was stored before costs had units. It counts as whichever the settings name.
    currency TEXT
);
CREATE INDEX bookings_by_time ON bookings (time_ms);

-- When each session `began`, and when its pull request was `merged`. Nothing deletes these either.
CREATE TABLE milestones (
    session TEXT NOT NULL,
    kind TEXT NOT NULL,
    time_ms BIGINT NOT NULL,
    PRIMARY KEY (session, kind)
);
CREATE INDEX milestones_by_time ON milestones (time_ms);

-- Null while the proposal waits.
ALTER TABLE memory_proposals ADD COLUMN decided_ms BIGINT;
ALTER TABLE memory_proposals ADD COLUMN is_approved BIGINT NOT NULL DEFAULT 0;
-- The Markdown that its approval replaced.
ALTER TABLE memory_proposals ADD COLUMN replaced TEXT;

ALTER TABLE runs ADD COLUMN retried_as TEXT;
-- While a run is waiting: its session's question, and that session's `updated_ms` when it was last looked at.
ALTER TABLE runs ADD COLUMN question TEXT;
ALTER TABLE runs ADD COLUMN session_ms BIGINT;
CREATE INDEX runs_by_time ON runs (created_ms, id);
CREATE INDEX runs_by_automation ON runs (automation, created_ms, id);
-- A run can be retried while it has a body. These have one without their event or their prompt.
UPDATE runs SET body = '' WHERE state IN ('failed', 'skipped');
UPDATE runs SET state = 'waiting'
    WHERE state = 'done' AND id IN (SELECT id FROM sessions WHERE state = 'idle' AND summary LIKE '%"outcome":"question"%');

ALTER TABLE deliveries ADD COLUMN state TEXT NOT NULL DEFAULT 'waiting';
UPDATE deliveries SET state = CASE WHEN outcome LIKE 'refused: %' THEN 'failed' WHEN outcome LIKE 'ignored: %' THEN 'ignored' ELSE 'handled' END
    WHERE outcome IS NOT NULL;

-- Webhooks that never became a delivery. Strangers cause these, so they have a table of their own, which is bounded and
-- has no say in what counts as a repeat.
CREATE TABLE dropped_webhooks (
    id TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    state TEXT NOT NULL,
    received_us BIGINT NOT NULL,
    reason TEXT NOT NULL,
    address TEXT
);
CREATE INDEX dropped_webhooks_by_source ON dropped_webhooks (source, state, received_us, id);
CREATE INDEX dropped_webhooks_by_time ON dropped_webhooks (received_us, id);
