-- Live events are read within moments or never, so they stay out of the write-ahead log,
-- and with that out of standbys and archives.
CREATE UNLOGGED TABLE @schema@.live_events (
	tenant     text COLLATE "C" NOT NULL,
	channel    text COLLATE "C" NOT NULL,
	tick       bigint NOT NULL,
	expires_at timestamptz NOT NULL,
	events     text NOT NULL,
	PRIMARY KEY (tenant, channel, tick)
);
CREATE INDEX ON @schema@.live_events (expires_at);

-- The keys are hashes, so every node may read them. Sweeping spares the latest row, from
-- which the numbers go on.
CREATE UNLOGGED TABLE @schema@.live_ticks (
	tick       bigint PRIMARY KEY,
	channels   bigint[] NOT NULL,
	bytes      integer NOT NULL,
	expires_at timestamptz NOT NULL
);

-- The lock makes ticks commit in their order. Its holder has sent its COMMIT in the same
-- flight. Like read_live, this enters each tenant in turn, so the restricted role can call it.
CREATE FUNCTION @schema@.write_live(p_tenants text[], p_channels text[], p_events text[], p_keys bigint[], p_life bigint) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	expiry timestamptz := clock_timestamp() + @schema@.micros(p_life);
	next_tick bigint;
	size integer := 0;
	m record;
	ignored text;
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true);
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate live @schema@', 0));
	SELECT coalesce(max(tick), 0) + 1 INTO next_tick FROM @schema@.live_ticks;
	FOR m IN SELECT * FROM unnest(p_tenants, p_channels, p_events) list (tenant, channel, events) LOOP
		ignored := set_config('writegate.tenant', m.tenant, true);
		INSERT INTO @schema@.live_events VALUES (m.tenant, m.channel, next_tick, expiry, m.events);
		size := size + octet_length(m.events);
	END LOOP;
	INSERT INTO @schema@.live_ticks VALUES (next_tick, p_keys, size, expiry);
END $$;

CREATE FUNCTION @schema@.read_live(p_tenants text[], p_channels text[], p_after bigint, p_to bigint)
RETURNS TABLE (asked integer, tick bigint, events text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
	m record;
	ignored text;
BEGIN
	FOR m IN SELECT * FROM unnest(p_tenants, p_channels) WITH ORDINALITY list (tenant, channel, n) LOOP
		ignored := set_config('writegate.tenant', m.tenant, true);
		RETURN QUERY SELECT m.n::integer - 1, e.tick, e.events FROM @schema@.live_events e
		WHERE e.tenant = m.tenant AND e.channel = m.channel AND e.tick > p_after AND e.tick <= p_to ORDER BY e.tick;
	END LOOP;
END $$;

PERFORM @schema@.isolate('@schema@.live_events', 'tenant = @schema@.current_tenant()');

INSERT INTO @schema@.grants VALUES
	('TABLE', 'live_events', '{SELECT,INSERT}'),
	('TABLE', 'live_ticks', '{SELECT,INSERT}'),
	('FUNCTION', 'write_live', '{EXECUTE}'),
	('FUNCTION', 'read_live', '{EXECUTE}');
