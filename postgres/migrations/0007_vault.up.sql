-- +goose Up
-- +goose StatementBegin
DO $migration$
BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('writegate schema', 0));
INSERT INTO @schema@.migrations (version) VALUES (7) ON CONFLICT DO NOTHING;
IF NOT FOUND THEN
	RETURN;
END IF;

-- Like sessions, these rows belong to no tenant. A key is a hash, and a value is
-- encrypted under a secret that the database never sees.
CREATE TABLE @schema@.vault (
	key        bytea PRIMARY KEY,
	value      bytea NOT NULL,
	expires_at timestamptz NOT NULL
);
CREATE INDEX ON @schema@.vault (expires_at);

INSERT INTO @schema@.grants VALUES ('TABLE', 'vault', '{SELECT,INSERT,UPDATE,DELETE}');

PERFORM @schema@.apply_grants();
END
$migration$;
-- +goose StatementEnd
