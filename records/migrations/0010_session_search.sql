-- What the list of sessions is searched, filtered and ordered by.

-- Both repeat the summary. `status` is null until the session is indexed, which follows the migrations.
ALTER TABLE sessions ADD COLUMN status TEXT;
ALTER TABLE sessions ADD COLUMN active_ms BIGINT NOT NULL DEFAULT 0;
CREATE INDEX sessions_by_activity ON sessions (active_ms, id);
CREATE INDEX sessions_to_index ON sessions (id) WHERE status IS NULL;

-- The distinct words of all of a session's prompts, without case or accents, with a space between them.
CREATE TABLE session_words (
    session TEXT PRIMARY KEY REFERENCES sessions (id) ON DELETE CASCADE,
    words TEXT NOT NULL
);

-- Who has prompted each session.
CREATE TABLE session_people (
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    person TEXT NOT NULL,
    PRIMARY KEY (session, person)
);
