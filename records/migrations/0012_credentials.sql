-- What admins have stored for the host's own use: providers' keys, tokens for git, and build secrets.
CREATE TABLE credentials (
    kind TEXT NOT NULL,
    -- A provider, or a repository's identity.
    subject TEXT NOT NULL,
    -- A build secret's variable. Other kinds leave it empty.
    name TEXT NOT NULL,
    -- The value, encrypted by the daemon.
    sealed BYTEA NOT NULL,
    updated_ms BIGINT NOT NULL,
    PRIMARY KEY (kind, subject, name)
);

-- The models that admins offer beside those in config.toml. The first is the default.
CREATE TABLE offered_models (
    name TEXT PRIMARY KEY,
    place BIGINT NOT NULL
);
