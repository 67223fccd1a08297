-- While any transaction is open, the index entries of the turns that ran since it began
-- cannot be removed, and a search from an index's start passes them all. So a node
-- remembers where each search ended, and this table tells it what has since been put
-- before that place. Its lane is 'ready', 'timer' or, for the end of a claim, 'claim'.
CREATE TABLE @schema@.turn_arrivals (
	xid    xid8 NOT NULL DEFAULT pg_current_xact_id(),
	tenant text NOT NULL,
	lane   text NOT NULL,
	due_at timestamptz NOT NULL,
	-- Unix time, so that a test which moves the store's clock sweeps no unread row.
	second bigint NOT NULL DEFAULT date_part('epoch', clock_timestamp())
);
CREATE INDEX ON @schema@.turn_arrivals (xid);
-- It has no key, and a publication of all tables would otherwise refuse its deletes.
ALTER TABLE @schema@.turn_arrivals REPLICA IDENTITY FULL;
PERFORM @schema@.isolate('@schema@.turn_arrivals', 'tenant = @schema@.current_tenant()');
INSERT INTO @schema@.grants VALUES ('TABLE', 'turn_arrivals', '{INSERT}');

CREATE FUNCTION @schema@.note_arrival() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
	IF TG_TABLE_NAME = 'turns' THEN
		INSERT INTO @schema@.turn_arrivals (tenant, lane, due_at) VALUES (NEW.tenant, NEW.lane, NEW.due_at);
	ELSE
		INSERT INTO @schema@.turn_arrivals (tenant, lane, due_at) VALUES (NEW.tenant, 'claim', NEW.held_until);
	END IF;
	RETURN NULL;
END $$;

CREATE TRIGGER turn_arrived AFTER INSERT OR UPDATE OF lane, due_at ON @schema@.turns
FOR EACH ROW WHEN (NEW.lane IN ('ready', 'timer')) EXECUTE FUNCTION @schema@.note_arrival();
-- A search can pass a longer claim only if its commit takes that long, and every node
-- searches from the start as often.
CREATE TRIGGER claim_arrived AFTER INSERT OR UPDATE OF held_until ON @schema@.turn_claims
FOR EACH ROW WHEN (NEW.held_until < clock_timestamp() + interval '5 seconds') EXECUTE FUNCTION @schema@.note_arrival();

-- The table has a row for each running turn, so this takes a moment.
CREATE INDEX turn_claims_expiry ON @schema@.turn_claims (held_until);

-- arrivals_since goes by transaction, since neither a time nor a serial number is in
-- the order of the commits.
CREATE FUNCTION @schema@.arrivals_since(p_seen pg_snapshot) RETURNS SETOF @schema@.turn_arrivals
LANGUAGE sql STABLE AS $$
	SELECT * FROM @schema@.turn_arrivals WHERE xid >= pg_snapshot_xmax(p_seen)
	UNION ALL
	SELECT * FROM @schema@.turn_arrivals WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(p_seen)))
$$;

-- watch_turns readies the turns whose claims have run out or whose time has come, and
-- returns the tenants in which turns became ready, each with the earliest due_at. Its
-- first three results are for the next call. Without them it searches from the start,
-- and returns all tenants with a ready turn. It waits for no lock.
CREATE FUNCTION @schema@.watch_turns(p_names text[], p_versions integer[],
	INOUT seen text, INOUT timers_from timestamptz, INOUT claims_from timestamptz,
	OUT more boolean, OUT tenants text[], OUT dues timestamptz[])
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
	ignored text := set_config('synchronous_commit', 'off', true);
	moment timestamptz := clock_timestamp();
	since pg_snapshot := seen;
	expired @schema@.turn_claims;
	c record;
	woken integer := 0;
BEGIN
	-- First, so that every statement below sees at least what this snapshot does.
	seen := pg_current_snapshot();
	-- Transaction ids go back when another server takes over.
	IF since IS NULL OR pg_snapshot_xmax(since) > pg_snapshot_xmax(seen::pg_snapshot) THEN
		SELECT NULL, '-infinity', '-infinity' INTO since, timers_from, claims_from;
	ELSE
		SELECT least(timers_from, min(due_at) FILTER (WHERE lane = 'timer')), least(claims_from, min(due_at) FILTER (WHERE lane = 'claim'))
		INTO timers_from, claims_from FROM @schema@.arrivals_since(since);
	END IF;

	FOR expired IN SELECT * FROM @schema@.turn_claims WHERE held_until BETWEEN claims_from AND moment FOR UPDATE SKIP LOCKED LOOP
		PERFORM @schema@.expire_claim(expired);
	END LOOP;
	FOR c IN SELECT id, tenant FROM @schema@.turns WHERE lane = 'timer' AND due_at BETWEEN timers_from AND moment
		ORDER BY due_at LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
	LOOP
		UPDATE @schema@.turns SET state = 'pending', lane = 'ready' WHERE id = c.id AND tenant = c.tenant;
		woken := woken + 1;
	END LOOP;
	more := woken = 1000;
	-- The next search begins at the first row that was locked or left over.
	SELECT coalesce((SELECT held_until FROM @schema@.turn_claims WHERE held_until BETWEEN claims_from AND moment ORDER BY held_until LIMIT 1), moment),
		coalesce((SELECT due_at FROM @schema@.turns WHERE lane = 'timer' AND due_at BETWEEN timers_from AND moment ORDER BY due_at LIMIT 1), moment)
	INTO claims_from, timers_from;

	IF since IS NOT NULL THEN
		SELECT array_agg(tenant), array_agg(due_at) INTO tenants, dues
		FROM (SELECT tenant, min(due_at) AS due_at FROM @schema@.arrivals_since(since) WHERE lane = 'ready' GROUP BY tenant) arrived;
		RETURN;
	END IF;
	WITH RECURSIVE firsts (name, version, tenant, due_at) AS (
		SELECT name, version, '', NULL::timestamptz FROM unnest(p_names, p_versions) d (name, version)
		UNION ALL
		SELECT f.name, f.version, following.* FROM firsts f, LATERAL (
			SELECT tenant, due_at FROM @schema@.turns r WHERE lane = 'ready' AND r.name = f.name AND r.version = f.version AND r.tenant > f.tenant
			ORDER BY tenant, due_at LIMIT 1) following
	)
	SELECT array_agg(tenant), array_agg(due_at) INTO tenants, dues FROM firsts WHERE due_at IS NOT NULL;
END $$;

-- claim_turns_from takes one turn from each of the tenants in rotation, at most p_room
-- from each, and looks at none that was due before p_from. A row without an id gives a
-- tenant's next p_from, which is NULL if it has no ready turn. A last row without a tenant
-- says that it stopped early. Its commit is not flushed: if a crash loses a claim, the
-- fence finds none, and otherwise the flush of the first record covers it.
CREATE FUNCTION @schema@.claim_turns_from(p_names text[], p_versions integer[], p_limit integer, p_life bigint,
	p_tenants text[], p_from timestamptz[], p_room integer[]) RETURNS SETOF @schema@.turns
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
	ignored text := set_config('synchronous_commit', 'off', true);
	looks integer := 200;
	looks_before integer;
	visited integer := 0;
	passed uuid[] := '{}';
	first_passed timestamptz[];
	frozen text[] := ARRAY(SELECT subject FROM @schema@.rules WHERE kind = 'frozen' AND subject = ANY (p_tenants));
	n record;
	t @schema@.turns;
BEGIN
	WHILE looks IS DISTINCT FROM looks_before LOOP
		looks_before := looks;
		FOR i IN 1 .. cardinality(p_tenants) LOOP
			EXIT WHEN p_limit <= 0 OR looks = 0;
			CONTINUE WHEN p_from[i] IS NULL OR p_room[i] <= 0;
			visited := greatest(visited, i);
			IF p_tenants[i] = ANY (frozen) THEN
				p_from[i] := NULL;
				CONTINUE;
			END IF;
			SELECT ready.* INTO n FROM unnest(p_names, p_versions) d (name, version), LATERAL (
				SELECT id, tenant, due_at, seq FROM @schema@.turns r
				WHERE lane = 'ready' AND r.name = d.name AND r.version = d.version AND tenant = p_tenants[i] AND due_at >= p_from[i] AND id <> ALL (passed)
				ORDER BY due_at, seq LIMIT 1) ready
			ORDER BY due_at, seq LIMIT 1;
			p_from[i] := n.due_at;
			CONTINUE WHEN n.id IS NULL;
			looks := looks - 1;

			SELECT * INTO t FROM @schema@.turns WHERE id = n.id AND tenant = n.tenant FOR NO KEY UPDATE SKIP LOCKED;
			IF t.lane IS DISTINCT FROM 'ready' OR NOT t.holds_key AND NOT pg_try_advisory_xact_lock(@schema@.order_lock(t.tenant, t.order_key)) THEN
				passed := passed || n.id;
				first_passed[i] := least(first_passed[i], n.due_at);
				CONTINUE;
			END IF;
			IF t.order_key IS NOT NULL AND NOT t.holds_key THEN
				-- The holder may be the younger one, if this turn committed late.
				IF EXISTS (SELECT FROM @schema@.turns WHERE order_key = t.order_key AND tenant = t.tenant AND holds_key) OR t.seq > (
					SELECT seq FROM @schema@.turns WHERE order_key = t.order_key AND tenant = t.tenant AND finished_at IS NULL ORDER BY order_key, tenant, seq LIMIT 1)
				THEN
					UPDATE @schema@.turns SET lane = 'behind' WHERE id = t.id AND tenant = t.tenant;
					CONTINUE;
				END IF;
			END IF;
			UPDATE @schema@.turns SET state = 'running', lane = NULL, claim = gen_random_uuid(), holds_key = order_key IS NOT NULL, runs = runs + 1
			WHERE id = t.id AND tenant = t.tenant RETURNING * INTO t;
			INSERT INTO @schema@.turn_claims VALUES (t.claim, t.tenant, t.id, clock_timestamp() + @schema@.micros(p_life));
			RETURN NEXT t;
			p_room[i] := p_room[i] - 1;
			p_limit := p_limit - 1;
		END LOOP;
	END LOOP;
	t := NULL;
	FOR i IN 1 .. visited LOOP
		t.tenant := p_tenants[i];
		t.due_at := least(first_passed[i], p_from[i]);
		RETURN NEXT t;
	END LOOP;
	-- Turns that others have locked are no reason to ask again at once.
	IF looks = 0 AND cardinality(passed) < 200 THEN
		t := NULL;
		RETURN NEXT t;
	END IF;
END $$;
