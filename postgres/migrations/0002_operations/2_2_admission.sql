-- any_rule reports whether a rule may apply, which is for identify and tenant_block to say.
CREATE FUNCTION @schema@.any_rule(p_tenant text, p_address inet, p_actor text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
	RETURN EXISTS (SELECT FROM @schema@.rules r WHERE (r.kind = 'maintenance' OR r.network >>= p_address
		OR r.kind = 'actor' AND r.subject = p_actor OR r.kind IN ('tenant', 'frozen') AND r.subject = p_tenant)
		AND (r.until IS NULL OR r.until > clock_timestamp()));
END $$;

-- admit_call runs in a transaction of its own, which is not flushed: if a crash loses
-- it, finish finds no claim; otherwise the flush of the write covers it.
--
-- PL/pgSQL sets up each statement and expression anew in every transaction, which
-- costs more than running it. So each step first tries the usual case in one plain
-- statement, and leaves every other case to the function that knows them all.
CREATE FUNCTION @schema@.admit_call(
	p_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea,
	p_hashes bytea[], p_life bigint, p_keep bigint, p_lease_life bigint,
	p_rate_tenant text, p_rate_key bytea, p_limit bigint, p_window bigint,
	p_confirm boolean, p_tokens bytea[], p_idle bigint, p_slack bigint, p_grace bigint, p_actor text, p_address inet, p_cost bigint, p_lock bigint,
	OUT verdict text, OUT block json, OUT stored bytea, OUT remaining bigint, OUT reset_in bigint, OUT fence bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
	prior @schema@.idempotency;
	moment timestamptz;
	alive boolean;
	ruled boolean;
	-- p_lock is the key_lock. A new key has no row to lock, and only the winner may spend quota.
	locked boolean := pg_try_advisory_xact_lock(p_lock);
	known boolean;
	waited boolean;
	session_actor text;
	ignored text;
BEGIN
	-- Assigning is cheaper than PERFORM, which starts the executor. Without generic
	-- plans, a NULL parameter would have its statement planned on every call.
	ignored := set_config('synchronous_commit', 'off', true) || set_config('writegate.tenant', p_tenant, true);

	-- The usual session is live under its current token, and has no use to record.
	SELECT EXISTS (SELECT FROM @schema@.rules), (
		SELECT s.actor_kind || ':' || s.actor_id FROM @schema@.sessions s
		WHERE s.token_hash = p_tokens[1] AND @schema@.is_live(s) AND (s.previous_hash IS NULL OR s.first_used_at IS NOT NULL)
			AND s.idle_until >= clock_timestamp() + @schema@.micros(p_idle - p_slack)),
		EXISTS (SELECT FROM @schema@.idempotency i WHERE i.tenant = p_tenant AND i.key = p_key)
	INTO ruled, session_actor, known;
	IF ruled OR p_tokens IS NOT NULL AND session_actor IS NULL THEN
		IF p_tokens IS NOT NULL AND session_actor IS NULL OR @schema@.any_rule(p_tenant, p_address, coalesce(session_actor, p_actor)) THEN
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
	END IF;

	IF known OR NOT locked THEN
		IF NOT locked THEN
			verdict := @schema@.await_key(p_tenant, p_key, p_hashes);
			IF verdict IS NOT NULL THEN
				RETURN;
			END IF;
		END IF;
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
		UPDATE @schema@.rate_buckets b SET used = b.used + p_cost
		WHERE b.tenant = p_rate_tenant AND b.key = p_rate_key AND p_cost <= p_limit - b.used AND b.resets_at > clock_timestamp()
		RETURNING p_limit - b.used, greatest(@schema@.in_micros(b.resets_at - clock_timestamp()), 1) INTO remaining, reset_in;
		IF NOT FOUND THEN
			ignored := set_config('writegate.tenant', p_rate_tenant, true);
			-- All of the cost or none. Both columns go by one reading of the clock.
			INSERT INTO @schema@.rate_buckets AS b SELECT p_rate_tenant, p_rate_key, p_cost, clock_timestamp() + @schema@.micros(p_window) WHERE p_cost <= p_limit
			ON CONFLICT (tenant, key) DO UPDATE SET (used, resets_at) = (
				SELECT CASE WHEN b.resets_at > at THEN b.used + p_cost ELSE p_cost END,
					CASE WHEN b.resets_at > at THEN b.resets_at ELSE at + @schema@.micros(p_window) END
				FROM (SELECT clock_timestamp()) clock (at))
			WHERE b.used + p_cost <= p_limit OR b.resets_at <= clock_timestamp()
			RETURNING p_limit - b.used, greatest(@schema@.in_micros(b.resets_at - clock_timestamp()), 1) INTO remaining, reset_in;
			IF NOT FOUND THEN
				SELECT 'rate_limited', greatest(p_limit - coalesce(max(b.used), 0), 0), greatest(@schema@.in_micros(max(b.resets_at) - clock_timestamp()), 1)
				INTO verdict, remaining, reset_in FROM @schema@.rate_buckets b
				WHERE b.tenant = p_rate_tenant AND b.key = p_rate_key AND (p_cost <= p_limit OR b.resets_at > clock_timestamp());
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
			-- Free leases are swept, so most are new.
			INSERT INTO @schema@.leases AS l
			SELECT p_tenant, p_lease_key, p_claim, @schema@.next_token(f.token), clock_timestamp() + @schema@.micros(p_lease_life) FROM @schema@.token_floor f
			ON CONFLICT DO NOTHING
			RETURNING l.token, l.held_until < clock_timestamp() + @schema@.micros(p_lease_life - 5000) INTO fence, waited;
		END IF;
		IF NOT FOUND THEN
			fence := @schema@.take_lease(p_tenant, p_claim, p_lease_key, p_lease_life);
			IF fence IS NULL THEN
				verdict := 'lease_busy';
			END IF;
		ELSIF waited THEN
			-- A statement computes its values before it waits for the row's lock.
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
		-- An update, which a rival that waits for the row follows.
		UPDATE @schema@.idempotency i SET hash = p_hashes[1], owner = p_claim, completed = false, result = NULL,
			held_until = clock_timestamp() + @schema@.micros(p_life), keep_until = clock_timestamp() + @schema@.micros(p_keep),
			sweep_at = clock_timestamp() + @schema@.micros(p_keep)
		WHERE i.tenant = p_tenant AND i.key = p_key;
	ELSIF p_key IS NOT NULL THEN
		INSERT INTO @schema@.idempotency (tenant, key, hash, owner, held_until, keep_until, sweep_at)
		VALUES (p_tenant, p_key, p_hashes[1], p_claim, clock_timestamp() + @schema@.micros(p_life),
			clock_timestamp() + @schema@.micros(p_keep), clock_timestamp() + @schema@.micros(p_keep));
	END IF;
END $$;

-- Nodes of format 1 call admit. Through admit_call they meet the others at the same lock.
CREATE OR REPLACE FUNCTION @schema@.admit(
	p_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea,
	p_hashes bytea[], p_life bigint, p_keep bigint, p_lease_life bigint,
	p_rate_tenant text, p_rate_key bytea, p_limit bigint, p_window bigint,
	p_confirm boolean, p_tokens bytea[], p_idle bigint, p_slack bigint, p_grace bigint, p_actor text, p_address inet,
	OUT verdict text, OUT block json, OUT stored bytea, OUT remaining bigint, OUT reset_in bigint, OUT fence bigint)
LANGUAGE plpgsql AS $$
BEGIN
	SELECT * INTO verdict, block, stored, remaining, reset_in, fence
	FROM @schema@.admit_call(p_tenant, p_claim, p_key, p_lease_key, p_hashes, p_life, p_keep, p_lease_life,
		p_rate_tenant, p_rate_key, p_limit, p_window, p_confirm, p_tokens, p_idle, p_slack, p_grace, p_actor, p_address, 1,
		@schema@.key_lock(p_tenant, p_key));
END $$;

-- lose_claim fails the COMMIT behind it.
CREATE FUNCTION @schema@.lose_claim() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
	RAISE 'writegate: the claim is no longer held' USING ERRCODE = 'WG001';
END $$;

INSERT INTO @schema@.grants SELECT 'FUNCTION', f, '{EXECUTE}' FROM unnest('{any_rule,admit_call,lose_claim}'::name[]) f;
