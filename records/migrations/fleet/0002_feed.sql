-- Their rows have moved to the tables that a single host has too.
DROP TABLE records, vms;
ALTER TABLE fleet DROP COLUMN revision;
UPDATE uses SET owner = regexp_replace(regexp_replace(owner, '^names/(.*)\.json$', 'name \1'), '^snapshots/(.*)\.json$', '\1');

ALTER TABLE holds RENAME TO pins;
ALTER INDEX holds_by_object RENAME TO pins_by_object;

-- The new name also fails the heartbeats of a daemon from before this migration, which then writes nothing.
ALTER TABLE hosts RENAME COLUMN steady_ms TO steady_since_ms;
UPDATE hosts SET report = report - 'duty' || '{"state": "stopped", "revision": 0}' WHERE report IS NOT NULL;

CREATE OR REPLACE FUNCTION is_lost(judged TEXT, judge TEXT) RETURNS BOOLEAN LANGUAGE SQL STABLE AS $$
    SELECT EXISTS (
        SELECT FROM hosts AS other, hosts AS own
        WHERE other.id = judged AND own.id = judge
            AND GREATEST(other.seen_ms, own.steady_since_ms) + other.timeout_ms < own.seen_ms
    )
$$;

-- The private keys that all hosts sign with, each by its file in a data directory.
CREATE TABLE keys (
    file TEXT PRIMARY KEY,
    -- Null until a host has given it.
    bytes BYTEA,
    -- True until it has been moved here from the bucket, and deleted there.
    is_in_bucket BOOLEAN NOT NULL
);
INSERT INTO keys SELECT unnest(ARRAY['state/grants.key', 'authority.pem']), NULL, TRUE FROM fleet WHERE id IS NOT NULL;

-- The change feed. A trigger's first argument is the kind of change, and any second the column that says of what.
CREATE FUNCTION announce() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('rewarm', concat_ws(' ', TG_ARGV[0], to_jsonb(COALESCE(NEW, OLD)) ->> TG_ARGV[1]));
    RETURN NULL;
END $$;

-- An event may be large, so its row is not converted.
CREATE FUNCTION announce_event() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('rewarm', 'session ' || NEW.session);
    RETURN NULL;
END $$;

CREATE TRIGGER announce AFTER UPDATE ON revisions EXECUTE FUNCTION announce('names');
CREATE TRIGGER announce AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION announce_event();
CREATE TRIGGER announce AFTER DELETE ON sessions FOR EACH ROW EXECUTE FUNCTION announce('session', 'id');
CREATE TRIGGER announce AFTER DELETE ON tokens EXECUTE FUNCTION announce('tokens');
CREATE TRIGGER announce AFTER INSERT ON deliveries EXECUTE FUNCTION announce('deliveries');
CREATE TRIGGER announce AFTER INSERT ON runs EXECUTE FUNCTION announce('runs');
CREATE TRIGGER announce AFTER INSERT ON threads EXECUTE FUNCTION announce('threads');
CREATE TRIGGER announce AFTER INSERT OR UPDATE ON e2b_sandboxes EXECUTE FUNCTION announce('sandboxes');
CREATE TRIGGER announce AFTER UPDATE ON objects FOR EACH ROW WHEN (NEW.is_damaged) EXECUTE FUNCTION announce('damage');
CREATE TRIGGER announce AFTER INSERT OR UPDATE ON claims FOR EACH ROW WHEN (NEW.token IS NULL OR NEW.owes_turn)
    EXECUTE FUNCTION announce('claim', 'unit');
CREATE TRIGGER announce_loss AFTER DELETE ON hosts FOR EACH ROW EXECUTE FUNCTION announce('lost');
CREATE TRIGGER announce AFTER UPDATE ON hosts FOR EACH ROW
    WHEN ((NEW.report -> 'state', NEW.report -> 'revision') IS DISTINCT FROM (OLD.report -> 'state', OLD.report -> 'revision'))
    EXECUTE FUNCTION announce('hosts');
