-- Only the relay writes this table, and it has a row only for a channel that a sink is
-- still owed. So building the index holds up no action.
CREATE INDEX deliveries_of_tenant ON @schema@.deliveries (sink, tenant, due_at) WHERE due_at IS NOT NULL;

-- due_tenants names tenants that have a channel due at the sink. A short queue is read
-- whole, longest overdue first. A long one may be all one tenant's, so then it hops from
-- tenant to tenant, by name. go_on is the p_after of the next call, or empty after the last.
CREATE FUNCTION @schema@.due_tenants(p_sink text, p_after text, p_looks integer, OUT tenants text[], OUT go_on text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	seen integer;
	first record;
BEGIN
	SELECT array_agg(tenant ORDER BY oldest) FILTER (WHERE @schema@.tenant_state(tenant) = ''), coalesce(sum(n), 0), '' INTO tenants, seen, go_on FROM (
		SELECT tenant, min(due_at) AS oldest, count(*) AS n FROM (
			SELECT tenant, due_at FROM @schema@.deliveries WHERE sink = p_sink AND due_at <= moment ORDER BY due_at LIMIT p_looks) due
		GROUP BY tenant) each;
	IF seen < p_looks THEN
		RETURN;
	END IF;
	tenants := '{}';
	go_on := p_after;
	FOR look IN 1 .. p_looks LOOP
		SELECT tenant, due_at INTO first FROM @schema@.deliveries
		WHERE sink = p_sink AND tenant > go_on COLLATE "C" AND due_at IS NOT NULL ORDER BY tenant, due_at LIMIT 1;
		go_on := coalesce(first.tenant, '');
		EXIT WHEN NOT FOUND;
		IF first.due_at <= moment AND @schema@.tenant_state(go_on) = '' THEN
			tenants := tenants || go_on;
		END IF;
	END LOOP;
END $$;

-- claim_deliveries_of leases at most p_room[i] channels of each p_tenants[i]. Like
-- claim_deliveries, it does not wait for the disk. The tenant is a range, so that only
-- deliveries_of_tenant gives the order: the index on due_at would pass other tenants' rows.
CREATE FUNCTION @schema@.claim_deliveries_of(p_sink text, p_claim uuid, p_tenants text[], p_room integer[], p_life bigint)
RETURNS SETOF @schema@.deliveries
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET enable_incremental_sort = off SET jit = off AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	due CURSOR (owner text, room integer) FOR SELECT FROM @schema@.deliveries
		WHERE sink = p_sink AND tenant BETWEEN owner AND owner AND due_at <= moment ORDER BY tenant, due_at LIMIT room FOR UPDATE SKIP LOCKED;
	claimed @schema@.deliveries;
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true);
	FOR i IN 1 .. cardinality(p_tenants) LOOP
		CONTINUE WHEN @schema@.tenant_state(p_tenants[i]) <> '';
		FOR unused IN due(p_tenants[i], p_room[i]) LOOP
			UPDATE @schema@.deliveries SET claim = p_claim, due_at = moment + @schema@.micros(p_life)
			WHERE CURRENT OF due RETURNING * INTO claimed;
			RETURN NEXT claimed;
		END LOOP;
	END LOOP;
END $$;
