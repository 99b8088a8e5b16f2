-- Those that are signed in.
CREATE TABLE browsers (
    -- BLAKE3 of the cookie, in hexadecimal.
    digest TEXT PRIMARY KEY,
    token TEXT NOT NULL REFERENCES tokens (id) ON DELETE CASCADE,
    -- 1 if the token was made for this browser, and ends with it.
    owns_token BIGINT NOT NULL,
    end_ms BIGINT NOT NULL
);

-- Webhooks. One that has been handled keeps its row, so that a repeat is known, and loses its body.
CREATE TABLE deliveries (
    id TEXT PRIMARY KEY,
    source TEXT NOT NULL,
    -- Those of one lane are handled in order. Null once it has been handled.
    lane TEXT,
    received_us BIGINT NOT NULL,
    body TEXT NOT NULL,
    outcome TEXT
);
CREATE INDEX deliveries_by_lane ON deliveries (lane, received_us);
CREATE INDEX deliveries_by_time ON deliveries (received_us);

-- Of automations. A run has the id that its session has, or will have.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    automation TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    state TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    occurrences BIGINT NOT NULL,
    last_ms BIGINT NOT NULL,
    last_delivery TEXT NOT NULL,
    title TEXT NOT NULL,
    error TEXT,
    body TEXT NOT NULL
);
CREATE INDEX runs_by_fingerprint ON runs (automation, fingerprint);
CREATE INDEX runs_by_state ON runs (state, created_ms);

-- Where a session is talked about: a Slack thread, an issue or a pull request.
CREATE TABLE threads (
    place TEXT NOT NULL,
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    -- The position of the last event that the place has been told of.
    told BIGINT NOT NULL,
    -- Slack's id of the message that shows the turn's progress.
    progress TEXT,
    PRIMARY KEY (place, session)
);

-- Prompts that wait for their author to name a repository.
CREATE TABLE questions (
    place TEXT NOT NULL,
    person TEXT NOT NULL,
    prompt TEXT NOT NULL,
    created_ms BIGINT NOT NULL,
    PRIMARY KEY (place, person)
);
