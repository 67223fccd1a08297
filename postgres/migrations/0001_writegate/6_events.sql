-- One row. A new channel begins at channel_floor, which is at or above the last
-- position of every forgotten one. What had committed by drained_at is numbered.
CREATE TABLE @schema@.relay (
	id            uuid PRIMARY KEY DEFAULT gen_random_uuid(),
	tick          bigint NOT NULL DEFAULT 0,
	channel_floor bigint NOT NULL DEFAULT 0,
	drained_at    timestamptz NOT NULL DEFAULT 'epoch'
);
INSERT INTO @schema@.relay DEFAULT VALUES;

-- The keys are hashes, so every node may read them.
CREATE TABLE @schema@.ticks (
	tick     bigint PRIMARY KEY,
	channels bigint[] NOT NULL,
	tags     bigint[] NOT NULL
);

CREATE TABLE @schema@.channels (
	tenant    text COLLATE "C" NOT NULL,
	channel   text COLLATE "C" NOT NULL,
	base      bigint NOT NULL,
	trimmed   bigint NOT NULL,
	head      bigint NOT NULL,
	-- NULL while the channel's log is empty.
	oldest_at timestamptz,
	used_at   timestamptz NOT NULL,
	PRIMARY KEY (tenant, channel)
) WITH (fillfactor = 70);
CREATE INDEX ON @schema@.channels (oldest_at);

CREATE TABLE @schema@.events (
	tenant     text COLLATE "C" NOT NULL,
	channel    text COLLATE "C" NOT NULL,
	position   bigint NOT NULL,
	public_id  uuid NOT NULL,
	name       text NOT NULL,
	trace      text NOT NULL DEFAULT '',
	data       text NOT NULL,
	created_at timestamptz NOT NULL,
	PRIMARY KEY (tenant, channel, position)
);

CREATE TABLE @schema@.sinks (name text COLLATE "C" PRIMARY KEY);

-- A row exists while the sink is owed the events above position, up to head.
-- Under a claim, due_at is the end of its lease.
CREATE TABLE @schema@.deliveries (
	tenant   text COLLATE "C" NOT NULL,
	channel  text COLLATE "C" NOT NULL,
	sink     text COLLATE "C" NOT NULL,
	position bigint NOT NULL,
	head     bigint NOT NULL,
	due_at   timestamptz,
	claim    uuid,
	attempts integer NOT NULL DEFAULT 0,
	parked   boolean NOT NULL DEFAULT false,
	error    text NOT NULL DEFAULT '',
	PRIMARY KEY (tenant, channel, sink)
) WITH (fillfactor = 70);
CREATE INDEX ON @schema@.deliveries (sink, due_at) WHERE due_at IS NOT NULL;

-- Whoever changes many channels or deliveries takes this lock first. So ticks
-- commit in their order, and no two batches meet in opposite orders. Each holder
-- sends its COMMIT in the same flight, so a paused process never keeps it.
CREATE FUNCTION @schema@.lock_relay() RETURNS void
LANGUAGE sql AS $$
	SELECT pg_advisory_xact_lock(hashtextextended('writegate relay @schema@', 0))
$$;

-- These tables are nearly empty when they are analysed and huge in a backlog, so
-- the functions below forbid the plans that suit only the former.
CREATE FUNCTION @schema@.number_events(p_events integer, p_bytes integer, OUT moved integer, OUT more boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_nestloop = off SET jit = off AS $$
DECLARE
	began timestamptz := clock_timestamp();
	state @schema@.relay;
	ids bigint[];
	seen integer;
BEGIN
	PERFORM FROM @schema@.outbox ORDER BY id LIMIT 1;
	IF NOT FOUND THEN
		PERFORM set_config('synchronous_commit', 'off', true);
		UPDATE @schema@.relay SET drained_at = began WHERE id IN (
			SELECT id FROM @schema@.relay
			WHERE drained_at NOT BETWEEN began - interval '400 ms' AND began FOR UPDATE SKIP LOCKED);
		SELECT 0, false INTO moved, more;
		RETURN;
	END IF;

	PERFORM @schema@.lock_relay();
	began := clock_timestamp();
	SELECT * INTO state FROM @schema@.relay;
	SELECT array_agg(id) FILTER (WHERE before < p_bytes), count(*) INTO ids, seen FROM (
		SELECT id, sum(size) OVER (ORDER BY id) - size AS before
		FROM (SELECT id, octet_length(data) AS size FROM @schema@.outbox ORDER BY id LIMIT p_events) first) sized;
	moved := coalesce(cardinality(ids), 0);
	more := seen = p_events OR moved < seen;
	IF moved = 0 THEN
		RETURN;
	END IF;

	WITH taken AS (
		DELETE FROM @schema@.outbox WHERE id = ANY (ids) RETURNING *
	), counts AS (
		SELECT tenant, channel, count(*) AS n, min(created_at) AS oldest FROM taken WHERE channel <> '' GROUP BY tenant, channel
	), heads AS (
		INSERT INTO @schema@.channels AS c
		SELECT tenant, channel, state.channel_floor, state.channel_floor, state.channel_floor + n, oldest, began FROM counts
		ON CONFLICT (tenant, channel) DO UPDATE SET head = c.head + excluded.head - excluded.base,
			oldest_at = coalesce(c.oldest_at, excluded.oldest_at), used_at = began
		RETURNING tenant, channel, head
	), spans AS (
		SELECT tenant, channel, head - n AS before, head FROM heads JOIN counts USING (tenant, channel)
	), logged AS (
		INSERT INTO @schema@.events
		SELECT tenant, channel, before + row_number() OVER (PARTITION BY tenant, channel ORDER BY id), public_id, name, trace, data, created_at
		FROM spans JOIN taken USING (tenant, channel)
	), owed AS (
		INSERT INTO @schema@.deliveries (tenant, channel, sink, position, head, due_at)
		SELECT tenant, channel, unnest(ARRAY(SELECT name FROM @schema@.sinks)), before, head, began FROM spans
		ON CONFLICT (tenant, channel, sink) DO UPDATE SET head = excluded.head
	)
	INSERT INTO @schema@.ticks VALUES (state.tick + 1,
		ARRAY(SELECT ('x' || encode(substr(sha256(convert_to(tenant || chr(10) || channel, 'UTF8')), 1, 8), 'hex'))::bit(64)::bigint FROM counts),
		ARRAY(SELECT DISTINCT json_array_elements_text(data::json)::bigint FROM taken WHERE channel = ''));
	UPDATE @schema@.relay SET tick = state.tick + 1, drained_at = CASE WHEN more THEN drained_at ELSE began END;
END $$;

-- A lease that a crash loses costs only a repeat, so neither this nor settling
-- waits for the disk.
CREATE FUNCTION @schema@.claim_deliveries(p_sink text, p_claim uuid, p_limit integer, p_life bigint)
RETURNS SETOF @schema@.deliveries
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	due CURSOR FOR SELECT FROM @schema@.deliveries
		WHERE sink = p_sink AND due_at <= moment ORDER BY due_at LIMIT p_limit FOR UPDATE SKIP LOCKED;
	claimed @schema@.deliveries;
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true);
	FOR unused IN due LOOP
		UPDATE @schema@.deliveries SET claim = p_claim, due_at = moment + @schema@.micros(p_life)
		WHERE CURRENT OF due RETURNING * INTO claimed;
		RETURN NEXT claimed;
	END LOOP;
END $$;

CREATE FUNCTION @schema@.settle_deliveries(p_sink text, p_list json) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	s record;
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true);
	PERFORM @schema@.lock_relay();
	FOR s IN SELECT * FROM json_to_recordset(p_list) AS list ("Tenant" text, "Name" text, "Position" bigint,
		"Attempts" integer, "Claim" uuid, "Error" text, "Parked" boolean, "Pause" bigint)
	LOOP
		DELETE FROM @schema@.deliveries
		WHERE tenant = s."Tenant" AND channel = s."Name" AND sink = p_sink AND claim = s."Claim" AND head <= s."Position";
		CONTINUE WHEN FOUND;
		UPDATE @schema@.deliveries SET position = s."Position", attempts = s."Attempts", parked = s."Parked", error = s."Error",
			claim = NULL, due_at = CASE WHEN s."Pause" >= 0 THEN clock_timestamp() + @schema@.micros(s."Pause" / 1000) END
		WHERE tenant = s."Tenant" AND channel = s."Name" AND sink = p_sink AND claim = s."Claim";
	END LOOP;
END $$;

-- read_channels enters each tenant in turn, so the restricted role can call it.
-- One statement reads a channel and its events, which gives them one snapshot.
CREATE FUNCTION @schema@.read_channels(p_tenants text[], p_channels text[], p_after bigint[], p_events integer, p_bytes integer)
RETURNS TABLE (page integer, base bigint, trimmed bigint, head bigint, place bigint, id text, name text, data text, trace text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
	m record;
	ignored text;
BEGIN
	FOR m IN SELECT * FROM unnest(p_tenants, p_channels, p_after) WITH ORDINALITY marks (tenant, channel, after, n) LOOP
		ignored := set_config('writegate.tenant', m.tenant, true);
		RETURN QUERY
		SELECT m.n::integer - 1, coalesce(c.base, r.channel_floor), coalesce(c.trimmed, r.channel_floor), coalesce(c.head, r.channel_floor),
			coalesce(e.position, 0), coalesce(e.public_id::text, ''), coalesce(e.name, ''), coalesce(e.data, ''), coalesce(e.trace, '')
		FROM (SELECT channel_floor FROM @schema@.relay LIMIT 1) r
		LEFT JOIN @schema@.channels c ON c.tenant = m.tenant AND c.channel = m.channel
		LEFT JOIN (
			SELECT *, sum(octet_length(first.data)) OVER (ORDER BY first.position) - octet_length(first.data) AS before FROM (
				SELECT * FROM @schema@.events v WHERE v.tenant = m.tenant AND v.channel = m.channel AND v.position > m.after
				ORDER BY v.position LIMIT p_events) first
		) e ON e.before < p_bytes
		ORDER BY e.position;
	END LOOP;
END $$;

-- prune_events cuts logs from their start only, so that a log never has a hole.
CREATE FUNCTION @schema@.prune_events(p_keep bigint, p_budget integer) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	cutoff timestamptz := clock_timestamp() - @schema@.micros(p_keep);
	c record;
	last bigint;
BEGIN
	PERFORM @schema@.lock_relay();
	FOR c IN SELECT * FROM (
		SELECT tenant, channel, trimmed,
			least(head, (SELECT min(position) FROM @schema@.deliveries d WHERE d.tenant = l.tenant AND d.channel = l.channel)) AS delivered
		FROM @schema@.channels l WHERE oldest_at < cutoff) old WHERE trimmed < delivered
	LOOP
		last := least(c.delivered, c.trimmed + p_budget);
		last := coalesce((SELECT position - 1 FROM @schema@.events WHERE tenant = c.tenant AND channel = c.channel
			AND position > c.trimmed AND position <= last AND created_at >= cutoff ORDER BY position LIMIT 1), last);
		DELETE FROM @schema@.events WHERE tenant = c.tenant AND channel = c.channel AND position > c.trimmed AND position <= last;
		UPDATE @schema@.channels SET trimmed = last,
			oldest_at = (SELECT created_at FROM @schema@.events WHERE tenant = c.tenant AND channel = c.channel AND position = last + 1)
		WHERE tenant = c.tenant AND channel = c.channel;
		-- A channel costs about as much as ten events.
		p_budget := p_budget - (last - c.trimmed) - 10;
		IF p_budget <= 0 THEN
			RETURN true;
		END IF;
	END LOOP;
	RETURN false;
END $$;

-- prune_audit hops from tenant to tenant along the primary key, which spares every
-- write an index on time. It returns the tenant to go on from, or NULL.
CREATE FUNCTION @schema@.prune_audit(p_from text, p_keep bigint, p_budget integer) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
	cutoff timestamptz := clock_timestamp() - @schema@.micros(p_keep);
	first record;
	deleted integer;
BEGIN
	SELECT tenant, at INTO first FROM @schema@.audit WHERE tenant >= p_from ORDER BY tenant, id LIMIT 1;
	WHILE first.tenant IS NOT NULL AND p_budget > 0 LOOP
		IF first.at < cutoff THEN
			DELETE FROM @schema@.audit WHERE tenant = first.tenant AND at < cutoff AND id <= (SELECT max(id) FROM (
				SELECT id FROM @schema@.audit WHERE tenant = first.tenant ORDER BY id LIMIT p_budget) oldest);
			GET DIAGNOSTICS deleted = ROW_COUNT;
			p_budget := p_budget - deleted;
			EXIT WHEN p_budget = 0;
		END IF;
		p_budget := p_budget - 1;
		SELECT tenant, at INTO first FROM @schema@.audit WHERE tenant > first.tenant ORDER BY tenant, id LIMIT 1;
	END LOOP;
	RETURN first.tenant;
END $$;

PERFORM @schema@.isolate(format('@schema@.%I', t)::regclass, 'tenant = @schema@.current_tenant()')
FROM unnest('{channels,events,deliveries}'::name[]) t;

INSERT INTO @schema@.grants VALUES
	('TABLE', 'relay', '{SELECT}'),
	('TABLE', 'ticks', '{SELECT}'),
	('TABLE', 'channels', '{SELECT}'),
	('TABLE', 'events', '{SELECT}'),
	('TABLE', 'sinks', '{}'),
	('TABLE', 'deliveries', '{}'),
	('FUNCTION', 'read_channels', '{EXECUTE}');
