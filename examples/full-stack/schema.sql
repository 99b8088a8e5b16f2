CREATE TABLE IF NOT EXISTS notes (id integer PRIMARY KEY, body text NOT NULL);
INSERT INTO notes VALUES (1, 'Restore'), (2, 'Work') ON CONFLICT DO NOTHING;
