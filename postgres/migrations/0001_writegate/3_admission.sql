CREATE TABLE @schema@.idempotency (
	tenant     text NOT NULL,
	key        bytea NOT NULL,
	hash       bytea NOT NULL,
	owner      uuid NOT NULL,
	completed  boolean NOT NULL DEFAULT false,
	result     bytea,
	held_until timestamptz NOT NULL,
	keep_until timestamptz NOT NULL,
	-- keep_until as first set. Completing changes no indexed column, and so
	-- writes no index entry.
	sweep_at   timestamptz NOT NULL,
	PRIMARY KEY (tenant, key)
) WITH (fillfactor = 85);
CREATE INDEX ON @schema@.idempotency (sweep_at);

-- A free lease has no owner. Its row stays for the sake of the token.
CREATE TABLE @schema@.leases (
	tenant     text NOT NULL,
	key        bytea NOT NULL,
	owner      uuid,
	token      bigint NOT NULL,
	held_until timestamptz NOT NULL,
	PRIMARY KEY (tenant, key)
) WITH (fillfactor = 70);

-- The greatest token of any lease that was swept.
CREATE TABLE @schema@.token_floor (
	one   boolean PRIMARY KEY DEFAULT true CHECK (one),
	token bigint NOT NULL
);
INSERT INTO @schema@.token_floor (token) VALUES (0);

-- Renewals go here. Above READ COMMITTED, a renewal of the claim's own rows
-- would fail the commit that it is meant to protect.
CREATE TABLE @schema@.heartbeats (
	tenant            text NOT NULL,
	owner             uuid NOT NULL,
	reservation_until timestamptz,
	lease_until       timestamptz,
	PRIMARY KEY (tenant, owner)
) WITH (fillfactor = 70);

CREATE TABLE @schema@.rate_buckets (
	tenant    text NOT NULL,
	key       bytea NOT NULL,
	used      bigint NOT NULL,
	resets_at timestamptz NOT NULL,
	PRIMARY KEY (tenant, key)
) WITH (fillfactor = 70);

-- The application_name of a claim's transaction.
CREATE FUNCTION @schema@.claim_tag(p_claim uuid) RETURNS text
LANGUAGE sql STABLE
RETURN 'writegate ' || p_claim::text;

-- evict ends the transaction of a claim that was taken over, whose row locks
-- would hold up its successor.
CREATE FUNCTION @schema@.evict(p_claim uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_stat_clear_snapshot();
	PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
	WHERE application_name = @schema@.claim_tag(p_claim) AND usename = current_user AND datname = current_database();
EXCEPTION WHEN insufficient_privilege THEN
	-- The idle limit ends it instead, and it cannot commit either way.
	NULL;
END $$;

CREATE FUNCTION @schema@.spend(p_tenant text, p_key bytea, p_limit bigint, p_window bigint,
	OUT allowed boolean, OUT remaining bigint, OUT reset_in bigint)
LANGUAGE plpgsql AS $$
DECLARE
	bucket @schema@.rate_buckets;
BEGIN
	INSERT INTO @schema@.rate_buckets AS b VALUES (p_tenant, p_key, 1, clock_timestamp() + @schema@.micros(p_window))
	ON CONFLICT (tenant, key) DO UPDATE SET (used, resets_at) = (
		SELECT CASE WHEN b.resets_at > moment THEN b.used + 1 ELSE 1 END,
			CASE WHEN b.resets_at > moment THEN b.resets_at ELSE moment + @schema@.micros(p_window) END
		FROM (SELECT clock_timestamp()) clock (moment))
	WHERE b.used < p_limit OR b.resets_at <= clock_timestamp()
	RETURNING * INTO bucket;
	allowed := FOUND AND bucket.used <= p_limit;
	IF NOT FOUND THEN
		SELECT * INTO bucket FROM @schema@.rate_buckets b WHERE b.tenant = p_tenant AND b.key = p_key;
	END IF;
	remaining := greatest(p_limit - bucket.used, 0);
	reset_in := greatest(@schema@.in_micros(bucket.resets_at - clock_timestamp()), 1);
END $$;

-- Grants are not flushed, so a crash can lose a counter's last steps: the clock
-- covers that.
CREATE FUNCTION @schema@.next_token(p_last bigint) RETURNS bigint
LANGUAGE sql
RETURN greatest(p_last + 1, @schema@.in_micros(clock_timestamp() - timestamptz 'epoch'));

-- take_lease returns the fencing token, or NULL if the lease is busy.
CREATE FUNCTION @schema@.take_lease(p_tenant text, p_claim uuid, p_key bytea, p_life bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
	lease @schema@.leases;
	moment timestamptz;
	granted bigint;
BEGIN
	LOOP
		SELECT * INTO lease FROM @schema@.leases l WHERE l.tenant = p_tenant AND l.key = p_key FOR UPDATE;
		EXIT WHEN FOUND;
		-- Inserted free and granted below, since the insert may wait for a rival's.
		INSERT INTO @schema@.leases SELECT p_tenant, p_key, NULL, f.token, '-infinity' FROM @schema@.token_floor f
		ON CONFLICT DO NOTHING;
		IF NOT FOUND AND NOT EXISTS (SELECT FROM @schema@.token_floor) THEN
			RAISE 'writegate: the row of @schema@.token_floor was deleted; insert one with token 0';
		END IF;
	END LOOP;
	moment := clock_timestamp();
	IF lease.owner = p_claim THEN
		RETURN lease.token;
	ELSIF lease.owner IS NOT NULL THEN
		IF lease.held_until > moment OR EXISTS (SELECT FROM @schema@.heartbeats h
			WHERE h.tenant = p_tenant AND h.owner = lease.owner AND h.lease_until > moment) THEN
			RETURN NULL;
		END IF;
		PERFORM @schema@.evict(lease.owner);
	END IF;
	granted := @schema@.next_token(lease.token);
	UPDATE @schema@.leases l SET owner = p_claim, token = granted, held_until = clock_timestamp() + @schema@.micros(p_life)
	WHERE l.tenant = p_tenant AND l.key = p_key;
	RETURN granted;
END $$;

-- admit runs in a transaction of its own, which is not flushed: if a crash loses
-- it, finish finds no claim; otherwise the flush of the write covers it.
--
-- PL/pgSQL sets up each statement and expression anew in every transaction, which
-- costs more than running it. So each step first tries the usual case in one plain
-- statement, and leaves every other case to the function that knows them all.
CREATE FUNCTION @schema@.admit(
	p_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea,
	p_hashes bytea[], p_life bigint, p_keep bigint, p_lease_life bigint,
	p_rate_tenant text, p_rate_key bytea, p_limit bigint, p_window bigint,
	p_confirm boolean, p_tokens bytea[], p_idle bigint, p_slack bigint, p_grace bigint, p_actor text, p_address inet,
	OUT verdict text, OUT block json, OUT stored bytea, OUT remaining bigint, OUT reset_in bigint, OUT fence bigint)
LANGUAGE plpgsql AS $$
DECLARE
	prior @schema@.idempotency;
	moment timestamptz;
	alive boolean;
	quota record;
	ruled boolean;
	waited boolean;
	session_actor text;
	ignored text;
BEGIN
	-- Assigning is cheaper than PERFORM, which starts the executor. Without generic
	-- plans, a NULL parameter would have its statement planned on every call.
	ignored := set_config('synchronous_commit', 'off', true) || set_config('writegate.tenant', p_tenant, true)
		|| set_config('plan_cache_mode', 'force_generic_plan', true);

	-- The usual session is live under its current token, and has no use to record.
	SELECT EXISTS (SELECT FROM @schema@.rules), (
		SELECT s.actor_kind || ':' || s.actor_id FROM @schema@.sessions s
		WHERE s.token_hash = p_tokens[1] AND @schema@.is_live(s) AND (s.previous_hash IS NULL OR s.first_used_at IS NOT NULL)
			AND s.idle_until >= clock_timestamp() + @schema@.micros(p_idle - p_slack))
	INTO ruled, session_actor;
	IF ruled THEN
		ruled := EXISTS (SELECT FROM @schema@.rules r WHERE r.kind = 'maintenance' OR r.network >>= p_address
			OR r.kind = 'actor' AND r.subject = coalesce(session_actor, p_actor) OR r.kind = 'tenant' AND r.subject = p_tenant);
	END IF;
	IF ruled OR p_tokens IS NOT NULL AND session_actor IS NULL THEN
		IF p_confirm THEN
			IF NOT @schema@.is_clear(p_tokens, p_idle, p_slack, p_grace, p_actor, p_address) THEN
				verdict := 'unclear';
				RETURN;
			END IF;
		END IF;
		block := @schema@.tenant_block(p_tenant);
		IF block IS NOT NULL THEN
			verdict := 'blocked';
			RETURN;
		END IF;
	END IF;

	IF p_key IS NOT NULL THEN
		-- A new key has no row to lock, and only the winner may spend quota.
		ignored := pg_advisory_xact_lock(hashtextextended(p_tenant || encode(p_key, 'hex'), 0));
		SELECT * INTO prior FROM @schema@.idempotency i WHERE i.tenant = p_tenant AND i.key = p_key FOR UPDATE;
		IF FOUND AND (prior.completed OR prior.owner <> p_claim) THEN
			moment := clock_timestamp();
			alive := NOT prior.completed;
			IF alive AND prior.held_until <= moment THEN
				alive := EXISTS (SELECT FROM @schema@.heartbeats h
					WHERE h.tenant = p_tenant AND h.owner = prior.owner AND h.reservation_until > moment);
			END IF;
			verdict := CASE
				WHEN NOT alive AND prior.keep_until <= moment THEN NULL
				WHEN prior.hash <> ALL (p_hashes) THEN 'conflict'
				WHEN prior.completed THEN 'replay'
				WHEN alive THEN 'in_progress'
			END;
			IF verdict IS NOT NULL THEN
				stored := CASE verdict WHEN 'replay' THEN prior.result END;
				RETURN;
			END IF;
		END IF;
	END IF;

	IF p_rate_key IS NOT NULL THEN
		-- Under the policy, a bucket that tenants share is not found here.
		UPDATE @schema@.rate_buckets b SET used = b.used + 1
		WHERE b.tenant = p_rate_tenant AND b.key = p_rate_key AND b.used < p_limit AND b.resets_at > clock_timestamp()
		RETURNING p_limit - b.used, greatest(@schema@.in_micros(b.resets_at - clock_timestamp()), 1) INTO remaining, reset_in;
		IF NOT FOUND THEN
			ignored := set_config('writegate.tenant', p_rate_tenant, true);
			quota := @schema@.spend(p_rate_tenant, p_rate_key, p_limit, p_window);
			remaining := quota.remaining;
			reset_in := quota.reset_in;
			IF NOT quota.allowed THEN
				verdict := 'rate_limited';
				RETURN;
			END IF;
			ignored := set_config('writegate.tenant', p_tenant, true);
		END IF;
	END IF;

	-- The reservation is decided but written last, so that a wait for the lease's
	-- row does not shorten its life.
	verdict := 'admitted';
	IF p_lease_key IS NOT NULL THEN
		UPDATE @schema@.leases l SET owner = p_claim, held_until = clock_timestamp() + @schema@.micros(p_lease_life),
			token = @schema@.next_token(l.token)
		WHERE l.tenant = p_tenant AND l.key = p_lease_key AND l.owner IS NULL
		RETURNING l.token, l.held_until < clock_timestamp() + @schema@.micros(p_lease_life - 5000) INTO fence, waited;
		IF NOT FOUND THEN
			fence := @schema@.take_lease(p_tenant, p_claim, p_lease_key, p_lease_life);
			IF fence IS NULL THEN
				verdict := 'lease_busy';
			END IF;
		ELSIF waited THEN
			-- An UPDATE computes its values before it waits for the row's lock.
			UPDATE @schema@.leases l SET held_until = clock_timestamp() + @schema@.micros(p_lease_life)
			WHERE l.tenant = p_tenant AND l.key = p_lease_key;
		END IF;
	END IF;

	IF prior.owner IS NOT NULL THEN
		IF NOT prior.completed THEN
			IF prior.owner = p_claim THEN
				RETURN;
			END IF;
			PERFORM @schema@.evict(prior.owner);
		END IF;
		DELETE FROM @schema@.idempotency i WHERE i.tenant = p_tenant AND i.key = p_key;
	END IF;
	IF p_key IS NOT NULL THEN
		INSERT INTO @schema@.idempotency (tenant, key, hash, owner, held_until, keep_until, sweep_at)
		VALUES (p_tenant, p_key, p_hashes[1], p_claim, clock_timestamp() + @schema@.micros(p_life),
			clock_timestamp() + @schema@.micros(p_keep), clock_timestamp() + @schema@.micros(p_keep));
	END IF;
END $$;

-- renew locks none of the claim's rows, so it never waits for a commit.
CREATE FUNCTION @schema@.renew(p_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea, p_life bigint, p_lease_life bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true), set_config('writegate.tenant', p_tenant, true);
	INSERT INTO @schema@.heartbeats
	VALUES (p_tenant, p_claim, clock_timestamp() + @schema@.micros(p_life), clock_timestamp() + @schema@.micros(p_lease_life))
	ON CONFLICT (tenant, owner) DO UPDATE SET
		reservation_until = clock_timestamp() + @schema@.micros(p_life),
		lease_until = clock_timestamp() + @schema@.micros(p_lease_life);
	RETURN (p_key IS NULL OR EXISTS (SELECT FROM @schema@.idempotency i
			WHERE i.tenant = p_tenant AND i.key = p_key AND i.owner = p_claim AND NOT i.completed))
		AND (p_lease_key IS NULL OR EXISTS (SELECT FROM @schema@.leases l
			WHERE l.tenant = p_tenant AND l.key = p_lease_key AND l.owner = p_claim));
END $$;

-- fate locks the claim's rows, in the same order as admit and finish, and so
-- waits for a commit or a takeover in flight.
CREATE FUNCTION @schema@.fate(p_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	done boolean;
	leased boolean;
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true), set_config('writegate.tenant', p_tenant, true);
	SELECT i.completed INTO done FROM @schema@.idempotency i
	WHERE i.tenant = p_tenant AND i.key = p_key AND i.owner = p_claim FOR UPDATE;
	SELECT true INTO leased FROM @schema@.leases l
	WHERE l.tenant = p_tenant AND l.key = p_lease_key AND l.owner = p_claim FOR UPDATE;
	RETURN CASE
		WHEN done THEN 'committed'
		WHEN (p_key IS NULL OR NOT done) AND (p_lease_key IS NULL OR leased) THEN 'held'
		ELSE 'lost'
	END;
END $$;

CREATE FUNCTION @schema@.release(p_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	was text := @schema@.fate(p_tenant, p_claim, p_key, p_lease_key);
BEGIN
	DELETE FROM @schema@.idempotency i WHERE i.tenant = p_tenant AND i.key = p_key AND i.owner = p_claim AND NOT i.completed;
	UPDATE @schema@.leases l SET owner = NULL WHERE l.tenant = p_tenant AND l.key = p_lease_key AND l.owner = p_claim;
	DELETE FROM @schema@.heartbeats h WHERE h.tenant = p_tenant AND h.owner = p_claim;
	RETURN was;
END $$;

PERFORM @schema@.isolate(format('@schema@.%I', t)::regclass, 'tenant = @schema@.current_tenant()')
FROM unnest('{idempotency,leases,heartbeats,rate_buckets}'::name[]) t;

INSERT INTO @schema@.grants VALUES
	('TABLE', 'idempotency', '{SELECT,INSERT,UPDATE,DELETE}'),
	('TABLE', 'heartbeats', '{SELECT,INSERT,UPDATE,DELETE}'),
	('TABLE', 'leases', '{SELECT,INSERT,UPDATE}'),
	('TABLE', 'rate_buckets', '{SELECT,INSERT,UPDATE}'),
	('TABLE', 'token_floor', '{SELECT}');
INSERT INTO @schema@.grants SELECT 'FUNCTION', f, '{EXECUTE}'
FROM unnest('{claim_tag,evict,spend,next_token,take_lease,admit,renew,fate,release}'::name[]) f;
