-- A tenant that is not active has a rule of the kind 'frozen', whose reason is its state:
-- 'freezing', 'frozen' or 'erasing'. So a database without rules pays for no further look-up.
CREATE OR REPLACE FUNCTION @schema@.tenant_block(p_tenant text) RETURNS json
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
	-- A block goes first, since a freeze invites a retry.
	RETURN (SELECT @schema@.rule_json(r) FROM @schema@.rules r
		WHERE r.kind IN ('tenant', 'frozen') AND r.subject = p_tenant AND (r.until IS NULL OR r.until > clock_timestamp())
		ORDER BY r.kind DESC LIMIT 1);
END $$;

-- tenant_state is '' for an active tenant.
CREATE FUNCTION @schema@.tenant_state(p_tenant text) RETURNS text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
	RETURN coalesce((SELECT reason FROM @schema@.rules WHERE kind = 'frozen' AND subject = p_tenant), '');
END $$;

-- unless_frozen returns its argument, if the tenant's records may still change.
CREATE FUNCTION @schema@.unless_frozen(p_tenant text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
	IF @schema@.tenant_state(p_tenant) IN ('frozen', 'erasing') THEN
		RAISE 'writegate: the tenant is frozen' USING ERRCODE = 'WG003';
	END IF;
	RETURN p_tenant;
END $$;

CREATE FUNCTION @schema@.set_tenant_state(p_tenant text, p_from text[], p_to text, p_audit text[]) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	was text;
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate state @schema@ ' || p_tenant, 0));
	was := @schema@.tenant_state(p_tenant);
	IF was <> ALL (p_from) THEN
		RETURN was;
	ELSIF p_to = '' THEN
		DELETE FROM @schema@.rules WHERE kind = 'frozen' AND subject = p_tenant;
		-- The nodes have struck the tenant from their queues.
		INSERT INTO @schema@.turn_arrivals (tenant, lane, due_at)
		SELECT p_tenant, 'ready', min(due_at) FROM @schema@.turns WHERE tenant = p_tenant AND seq > 0 AND lane = 'ready' HAVING count(*) > 0;
	ELSE
		INSERT INTO @schema@.rules (kind, subject, reason, allow_owners) VALUES ('frozen', p_tenant, p_to, false)
		ON CONFLICT (kind, subject) DO UPDATE SET reason = p_to;
	END IF;
	INSERT INTO @schema@.audit (tenant, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash)
	SELECT '(none)', p_audit[1], p_audit[2], p_audit[3], p_audit[4], p_audit[5], p_audit[6], p_audit[7], p_audit[8], p_audit[9], p_audit[10]
	WHERE p_audit IS NOT NULL;
	RETURN was;
END $$;

-- require_erasing keeps a slow eraser from deleting the rows of the name's next owner.
CREATE FUNCTION @schema@.require_erasing(p_tenant text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate state @schema@ ' || p_tenant, 0));
	IF @schema@.tenant_state(p_tenant) <> 'erasing' THEN
		RAISE 'writegate: the tenant is no longer being erased';
	END IF;
END $$;

-- work_under_way stops at the first kind that has any, since the later ones cost more to count.
CREATE FUNCTION @schema@.work_under_way(p_tenant text, OUT kind text, OUT n bigint)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	expired @schema@.turn_claims;
BEGIN
	-- A worker that was only paused could otherwise commit a step after the export.
	FOR expired IN SELECT * FROM @schema@.turn_claims WHERE tenant = p_tenant AND held_until <= moment FOR UPDATE SKIP LOCKED LOOP
		PERFORM @schema@.expire_claim(expired);
	END LOOP;
	SELECT 'turns', count(*) INTO kind, n FROM @schema@.turn_claims WHERE tenant = p_tenant;
	IF n = 0 THEN
		SELECT 'deliveries', count(*) INTO kind, n FROM @schema@.deliveries WHERE tenant = p_tenant AND claim IS NOT NULL AND due_at > moment;
	END IF;
	IF n = 0 THEN
		SELECT 'calls', count(DISTINCT owner) INTO kind, n FROM (
			SELECT owner, held_until FROM @schema@.idempotency WHERE tenant = p_tenant AND NOT completed
			UNION ALL SELECT owner, held_until FROM @schema@.leases WHERE tenant = p_tenant) held
		WHERE held_until > moment OR owner IN (
			SELECT owner FROM @schema@.heartbeats WHERE tenant = p_tenant AND greatest(reservation_until, lease_until) > moment);
	END IF;
	-- A send outlives its claim if the turn was cancelled or taken over.
	IF n = 0 THEN
		SELECT 'sends', count(*) INTO kind, n FROM @schema@.turn_attempts
		WHERE tenant = p_tenant AND outcome = 'unreported' AND until > moment AND turn IN (SELECT id FROM @schema@.turns WHERE tenant = p_tenant AND seq > 0);
	END IF;
END $$;

-- raise_sequence takes a sequence past the values of a column. It goes by whole steps and
-- ignores values outside its bounds, so that databases which share out the ids by
-- INCREMENT or by MAXVALUE stay apart.
CREATE FUNCTION @schema@.raise_sequence(counter regclass, relation regclass, id_column name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	s pg_sequence;
	used numeric;
	last numeric;
	steps numeric;
BEGIN
	SELECT * INTO s FROM pg_sequence WHERE seqrelid = counter;
	EXECUTE format('SELECT %1$s(%2$I) FROM %3$s WHERE %2$I BETWEEN $1 AND $2', CASE WHEN s.seqincrement > 0 THEN 'max' ELSE 'min' END, id_column, relation)
	INTO used USING s.seqmin, s.seqmax;
	EXECUTE format('SELECT last_value::numeric - CASE WHEN is_called THEN 0 ELSE $1 END FROM %s', counter) INTO last USING s.seqincrement;
	steps := floor((used - last) / s.seqincrement);
	-- Other tenants draw from it meanwhile. Over a short way they could pass the goal, and setval would set it back.
	IF steps > 10000 THEN
		PERFORM setval(counter, (last + steps * s.seqincrement)::bigint);
	ELSIF steps > 0 THEN
		PERFORM count(nextval(counter)) FROM generate_series(1, steps);
	END IF;
END $$;

-- Imported audit rows have new ids and old times, while a search expects ids to follow the
-- clock. A row here says that the tenant's rows up to last_id were written at imported_at.
CREATE TABLE @schema@.audit_imports (
	tenant      text PRIMARY KEY,
	last_id     bigint NOT NULL,
	oldest_at   timestamptz NOT NULL,
	imported_at timestamptz NOT NULL
);
PERFORM @schema@.isolate('@schema@.audit_imports', 'tenant = @schema@.current_tenant()');

INSERT INTO @schema@.grants VALUES
	('TABLE', 'audit_imports', '{SELECT}'),
	('FUNCTION', 'tenant_state', '{EXECUTE}'),
	('FUNCTION', 'unless_frozen', '{EXECUTE}');
