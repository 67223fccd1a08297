-- +goose Up
-- +goose StatementBegin
DO $migration$
BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('writegate schema', 0));
INSERT INTO @schema@.migrations (version) VALUES (8) ON CONFLICT DO NOTHING;
IF NOT FOUND THEN
	RETURN;
END IF;

-- On an expression, so that only a query across tenants can use it. Otherwise the
-- planner might look for one tenant's old rows by walking through everyone's.
CREATE INDEX audit_position ON @schema@.audit ((id + 0));
CREATE INDEX audit_request ON @schema@.audit (request_id, id);
CREATE INDEX audit_actor ON @schema@.audit (actor_id, actor_kind, id);
-- A committed write does not touch this one.
CREATE INDEX audit_outcome ON @schema@.audit (outcome, id) WHERE outcome <> 'committed';
END
$migration$;
-- +goose StatementEnd
