-- +goose Up
-- +goose StatementBegin
DO $migration$
BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('writegate schema', 0));
-- IF NOT EXISTS would need the right to create schemas even where this one exists.
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = (parse_ident('@schema@'))[1]) THEN
	CREATE SCHEMA @schema@;
END IF;
CREATE TABLE IF NOT EXISTS @schema@.migrations (
	version    integer PRIMARY KEY,
	applied_at timestamptz NOT NULL DEFAULT now()
);
INSERT INTO @schema@.migrations (version) VALUES (@version@) ON CONFLICT DO NOTHING;
IF NOT FOUND THEN
	RETURN;
END IF;

@parts@
PERFORM @schema@.apply_grants();
END
$migration$;
-- +goose StatementEnd
