-- A row here is only a lock. An advisory lock would not do: above READ COMMITTED
-- the waiter must also fail, because its snapshot is older than the wait.
CREATE TABLE @schema@.revisions (
	tenant    text NOT NULL,
	key       bytea NOT NULL,
	locked_at timestamptz NOT NULL DEFAULT now(),
	PRIMARY KEY (tenant, key)
) WITH (fillfactor = 70);

-- changes and data hold JSON as text, because jsonb refuses an escaped NUL.
CREATE TABLE @schema@.audit (
	tenant        text NOT NULL,
	id            bigint GENERATED ALWAYS AS IDENTITY,
	at            timestamptz NOT NULL DEFAULT clock_timestamp(),
	request_id    text NOT NULL,
	action        text NOT NULL,
	actor_kind    text NOT NULL,
	actor_id      text NOT NULL,
	resource_type text NOT NULL,
	resource_id   text NOT NULL,
	outcome       text NOT NULL,
	code          text NOT NULL,
	changes       text NOT NULL,
	address_hash  text NOT NULL,
	PRIMARY KEY (tenant, id)
);
-- On an expression, so that only a query across tenants can use it. Otherwise the
-- planner might look for one tenant's old rows by walking through everyone's.
CREATE INDEX audit_position ON @schema@.audit ((id + 0));
CREATE INDEX audit_request ON @schema@.audit (request_id, id);
CREATE INDEX audit_actor ON @schema@.audit (actor_id, actor_kind, id);
-- A committed write does not touch this one.
CREATE INDEX audit_outcome ON @schema@.audit (outcome, id) WHERE outcome <> 'committed';

CREATE TABLE @schema@.outbox (
	id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	public_id  uuid NOT NULL,
	tenant     text NOT NULL,
	channel    text NOT NULL,
	name       text NOT NULL,
	trace      text NOT NULL DEFAULT '',
	data       text NOT NULL,
	created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- The gate declares a WITH HOLD cursor over this and closes it just before its
-- own COMMIT. Any other COMMIT has to run the cursor, and fails.
CREATE FUNCTION @schema@.refuse_commit() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	RAISE 'writegate: only the gate may commit this transaction' USING ERRCODE = 'WG002';
END $$;

-- set_up prepares an action's transaction. The tag comes before the lock, so
-- that a takeover also finds a claim that is still waiting.
CREATE FUNCTION @schema@.set_up(p_claim uuid, p_idle_ms bigint, p_tenant text, p_revision bytea) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text;
BEGIN
	IF p_claim IS NOT NULL THEN
		ignored := set_config('application_name', @schema@.claim_tag(p_claim), true);
	END IF;
	IF p_idle_ms > 0 THEN
		ignored := set_config('idle_in_transaction_session_timeout', p_idle_ms::text, true);
		-- A cancel request that overtakes its query is ignored, and the query would run
		-- on, with its locks, for a client that has gone. Windows lacks this check.
		IF current_setting('dynamic_shared_memory_type') <> 'windows' THEN
			ignored := set_config('client_connection_check_interval', '1000', true);
		END IF;
	END IF;
	IF p_revision IS NOT NULL THEN
		ignored := set_config('writegate.tenant', p_tenant, true);
		INSERT INTO @schema@.revisions VALUES (p_tenant, p_revision) ON CONFLICT (tenant, key) DO UPDATE SET locked_at = now();
		ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	END IF;
END $$;

-- finish raises unless the claim is still held, so the COMMIT behind it fails.
-- It uses upserts because an UPDATE's search takes predicate locks, which under
-- SERIALIZABLE make unrelated tenants conflict.
CREATE FUNCTION @schema@.finish(
	p_claim_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea, p_keep bigint, p_result bytea,
	p_tenant text, p_audit text[], p_events text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	held boolean := true;
	event text[];
	ignored text;
BEGIN
	ignored := set_config('writegate.tenant', p_claim_tenant, true);
	IF p_key IS NOT NULL THEN
		INSERT INTO @schema@.idempotency AS i (tenant, key, hash, owner, held_until, keep_until, sweep_at)
		VALUES (p_claim_tenant, p_key, '', p_claim, now(), now(), now())
		ON CONFLICT (tenant, key) DO UPDATE
		SET completed = true, result = p_result, keep_until = clock_timestamp() + @schema@.micros(p_keep)
		WHERE i.owner = p_claim AND NOT i.completed
		RETURNING i.completed INTO held;
	END IF;
	IF held AND p_lease_key IS NOT NULL THEN
		INSERT INTO @schema@.leases AS l VALUES (p_claim_tenant, p_lease_key, p_claim, 0, now())
		ON CONFLICT (tenant, key) DO UPDATE SET owner = NULL WHERE l.owner = p_claim
		RETURNING l.owner IS NULL INTO held;
	END IF;
	IF held IS NOT TRUE THEN
		RAISE 'writegate: the claim is no longer held' USING ERRCODE = 'WG001';
	END IF;

	ignored := set_config('writegate.tenant', p_tenant, true);
	IF p_audit IS NOT NULL THEN
		INSERT INTO @schema@.audit (tenant, request_id, action, actor_kind, actor_id,
			resource_type, resource_id, outcome, code, changes, address_hash)
		VALUES (p_tenant, p_audit[1], p_audit[2], p_audit[3], p_audit[4],
			p_audit[5], p_audit[6], p_audit[7], p_audit[8], p_audit[9], p_audit[10]);
	END IF;
	IF p_events IS NOT NULL THEN
		FOREACH event SLICE 1 IN ARRAY p_events LOOP
			INSERT INTO @schema@.outbox (tenant, public_id, channel, name, data, trace)
			VALUES (p_tenant, event[1]::uuid, event[2], event[3], event[4], event[5]);
		END LOOP;
	END IF;
	-- The application's deferred triggers are still to run.
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
END $$;

PERFORM @schema@.isolate(format('@schema@.%I', t)::regclass, 'tenant = @schema@.current_tenant()')
FROM unnest('{revisions,audit,outbox}'::name[]) t;

INSERT INTO @schema@.grants VALUES
	('TABLE', 'revisions', '{SELECT,INSERT,UPDATE}'),
	('TABLE', 'audit', '{SELECT,INSERT}'),
	('TABLE', 'outbox', '{SELECT,INSERT}');
INSERT INTO @schema@.grants SELECT 'FUNCTION', f, '{EXECUTE}'
FROM unnest('{refuse_commit,set_up,finish}'::name[]) f;
