-- Values that were removed or replaced. The sessions that had them still redact them.
CREATE TABLE retired_secrets (
    repository TEXT NOT NULL,
    name TEXT NOT NULL,
    value TEXT NOT NULL,
    retired_ms BIGINT NOT NULL
);
CREATE INDEX retired_secrets_by_repository ON retired_secrets (repository);
