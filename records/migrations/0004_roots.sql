-- For a child session, its oldest ancestor. In a fleet they are all on one host.
ALTER TABLE sessions ADD COLUMN root TEXT;
