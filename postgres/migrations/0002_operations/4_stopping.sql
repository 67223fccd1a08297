-- How a turn ends. The first release calls release_turn, change_turn and wake_turns too, so
-- its nodes also pass on messages, tell parents and leave an OnAbort to run.

-- lock_turn leaves the caller in the turn's tenant. One who may finish the turn takes its
-- parent, its order lock and its row, and then its children. A claim never waits.
CREATE OR REPLACE FUNCTION @schema@.lock_turn(p_tenant text, p_turn uuid, p_finishing boolean,
	OUT state text, OUT reason text, OUT step text, OUT claim uuid, OUT order_key text)
LANGUAGE plpgsql AS $$
DECLARE
	ignored text := set_config('writegate.tenant', p_tenant, true);
BEGIN
	IF p_finishing THEN
		PERFORM FROM @schema@.turns t
		WHERE t.id = (SELECT parent FROM @schema@.turn_links WHERE turn = p_turn AND tenant = p_tenant) AND t.tenant = p_tenant FOR NO KEY UPDATE;
		PERFORM pg_advisory_xact_lock(@schema@.order_lock(t.tenant, t.order_key))
		FROM @schema@.turns t WHERE t.id = p_turn AND t.tenant = p_tenant;
	END IF;
	SELECT t.state, t.reason, t.step, t.claim, t.order_key INTO state, reason, step, claim, order_key
	FROM @schema@.turns t WHERE t.id = p_turn AND t.tenant = p_tenant FOR NO KEY UPDATE;
END $$;

-- finish_turn is the last change to a turn. One that was aborting gets back how Run ended.
CREATE FUNCTION @schema@.finish_turn(p_tenant text, p_turn uuid, p_state text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	t @schema@.turns;
	l @schema@.turn_links;
	child uuid;
BEGIN
	SELECT * INTO l FROM @schema@.turn_links WHERE turn = p_turn AND tenant = p_tenant FOR UPDATE;
	UPDATE @schema@.turns SET state = coalesce(l.ending, p_state), version = abs(version), lane = NULL, due_at = NULL, claim = NULL, reason = '',
		step = coalesce(l.step, step), error = coalesce(l.error, error), result = coalesce(l.result, result), holds_key = false, finished_at = moment,
		expires_at = CASE WHEN NOT EXISTS (SELECT FROM @schema@.turns WHERE id = l.parent AND tenant = p_tenant AND finished_at IS NULL) THEN moment + keep END
	WHERE id = p_turn AND tenant = p_tenant RETURNING * INTO t;
	PERFORM @schema@.pass_order_key(p_tenant, t.order_key);
	FOR child IN SELECT turn FROM @schema@.turn_links WHERE parent = l.turn AND tenant = p_tenant LOOP
		UPDATE @schema@.turns SET expires_at = moment + keep WHERE id = child AND tenant = p_tenant AND finished_at IS NOT NULL;
	END LOOP;
	IF l.joins <> '{}' THEN
		PERFORM @schema@.settle_joins(p_tenant, p_turn);
	END IF;
	IF l.conversation IS NOT NULL THEN
		PERFORM @schema@.pass_conversation(t, l);
	END IF;
END $$;

-- lock_descendants takes the parents among a locked turn's descendants, and then all their
-- order locks, sorted. Taken child by child, an order lock would be held while waiting for the
-- parent of a cousin that is finishing, and that waits for the same order lock.
CREATE FUNCTION @schema@.lock_descendants(p_tenant text, p_turn uuid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	parents uuid[] := ARRAY[p_turn];
	keys text[] := '{}';
	i integer := 1;
	child record;
BEGIN
	WHILE i <= cardinality(parents) LOOP
		FOR child IN SELECT c.* FROM @schema@.turn_links k, LATERAL (
			SELECT id, order_key FROM @schema@.turns WHERE id = k.turn AND tenant = p_tenant AND finished_at IS NULL AND version > 0 LIMIT 1) c
			WHERE k.parent = parents[i] AND k.tenant = p_tenant
		LOOP
			keys := array_append(keys, child.order_key);
			IF EXISTS (SELECT FROM @schema@.turn_links WHERE parent = child.id AND tenant = p_tenant) THEN
				PERFORM @schema@.lock_turn(p_tenant, child.id, false);
				parents := array_append(parents, child.id);
			END IF;
		END LOOP;
		i := i + 1;
	END LOOP;
	PERFORM pg_advisory_xact_lock(@schema@.order_lock(p_tenant, k)) FROM (SELECT DISTINCT k FROM unnest(keys) k WHERE k IS NOT NULL ORDER BY k) sorted;
END $$;

-- end_turn finishes a turn that is locked for that, or has it begin to abort. A cancelled
-- run loses the turn but keeps its row in turn_claims, which no action may hold: the renewal
-- of all its node's claims would wait for it.
CREATE FUNCTION @schema@.end_turn(p_tenant text, p_turn uuid, p_state text, p_descendant boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	t record;
	l @schema@.turn_links;
	child uuid;
BEGIN
	SELECT version, claim, runs, step, error, result INTO t FROM @schema@.turns WHERE id = p_turn AND tenant = p_tenant;
	SELECT * INTO l FROM @schema@.turn_links WHERE turn = p_turn AND tenant = p_tenant FOR UPDATE;
	IF NOT FOUND OR p_state = 'done' OR t.version < 0 THEN
		PERFORM @schema@.finish_turn(p_tenant, p_turn, p_state);
		RETURN;
	END IF;
	IF NOT p_descendant THEN
		PERFORM @schema@.lock_descendants(p_tenant, p_turn);
	END IF;
	FOR child IN SELECT c.id FROM @schema@.turn_links k, LATERAL (
		SELECT id FROM @schema@.turns WHERE id = k.turn AND tenant = p_tenant AND finished_at IS NULL AND version > 0 LIMIT 1) c
		WHERE k.parent = p_turn AND k.tenant = p_tenant
	LOOP
		PERFORM @schema@.lock_turn(p_tenant, child, true);
		PERFORM @schema@.end_turn(p_tenant, child, 'cancelled', true);
	END LOOP;
	IF t.claim IS NULL AND NOT (l.has_on_abort AND t.runs > 0) THEN
		PERFORM @schema@.finish_turn(p_tenant, p_turn, p_state);
		RETURN;
	END IF;
	UPDATE @schema@.turn_links SET stopping = t.claim, ending = p_state, ended_at = clock_timestamp(), step = t.step, error = t.error, result = t.result
	WHERE turn = p_turn AND tenant = p_tenant;
	DELETE FROM @schema@.turn_stops WHERE turn = p_turn AND tenant = p_tenant;
	UPDATE @schema@.turns SET version = -version, claim = NULL, step = '', error = '', result = '' WHERE id = p_turn AND tenant = p_tenant;
	PERFORM @schema@.ready_turn(p_tenant, p_turn) WHERE t.claim IS NULL;
END $$;

-- end_cancelled_run goes on with a locked turn if it was waiting for that claim's end. Its
-- caller has not kept the order of locks, so it returns false where it would have to wait.
CREATE FUNCTION @schema@.end_cancelled_run(p_tenant text, p_turn uuid, p_claim uuid) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
	l @schema@.turn_links;
BEGIN
	SELECT * INTO l FROM @schema@.turn_links WHERE turn = p_turn AND tenant = p_tenant AND stopping = p_claim;
	IF NOT FOUND THEN
		RETURN true;
	ELSIF l.has_on_abort THEN
		PERFORM @schema@.ready_turn(p_tenant, p_turn);
	ELSE
		PERFORM FROM @schema@.turns WHERE id = l.parent AND tenant = p_tenant FOR NO KEY UPDATE SKIP LOCKED;
		IF NOT FOUND AND EXISTS (SELECT FROM @schema@.turns WHERE id = l.parent AND tenant = p_tenant)
			OR NOT (SELECT pg_try_advisory_xact_lock(@schema@.order_lock(tenant, order_key)) FROM @schema@.turns WHERE id = p_turn AND tenant = p_tenant)
		THEN
			RETURN false;
		END IF;
		PERFORM @schema@.finish_turn(p_tenant, p_turn, 'cancelled');
	END IF;
	UPDATE @schema@.turn_links SET stopping = NULL WHERE turn = p_turn AND tenant = p_tenant;
	RETURN true;
END $$;

-- expire_claim frees the turn of a claim that has run out, unless it is locked.
CREATE FUNCTION @schema@.expire_claim(c @schema@.turn_claims) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM FROM @schema@.turns WHERE id = c.turn AND tenant = c.tenant FOR NO KEY UPDATE SKIP LOCKED;
	IF NOT FOUND AND EXISTS (SELECT FROM @schema@.turns WHERE id = c.turn AND tenant = c.tenant) THEN
		RETURN;
	ELSIF NOT @schema@.end_cancelled_run(c.tenant, c.turn, c.claim) THEN
		RETURN;
	END IF;
	DELETE FROM @schema@.turn_claims WHERE claim = c.claim AND tenant = c.tenant;
	UPDATE @schema@.turns SET state = 'pending', lane = 'ready', claim = NULL, former = c.claim,
		crashes = CASE WHEN settled > progress THEN 1 ELSE crashes + 1 END, progress = settled
	FROM (SELECT count(*) FROM @schema@.turn_steps WHERE turn = c.turn AND tenant = c.tenant AND state <> 'open') steps (settled)
	WHERE id = c.turn AND tenant = c.tenant AND claim = c.claim;
END $$;

-- wake_turns is the first release's watch_turns.
CREATE OR REPLACE FUNCTION @schema@.wake_turns() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
	expired @schema@.turn_claims;
	c record;
	woken integer := 0;
BEGIN
	FOR expired IN SELECT * FROM @schema@.turn_claims WHERE held_until <= clock_timestamp() FOR UPDATE SKIP LOCKED LOOP
		PERFORM @schema@.expire_claim(expired);
	END LOOP;
	FOR c IN SELECT id, tenant FROM @schema@.turns WHERE lane = 'timer' AND due_at <= now() ORDER BY due_at LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED LOOP
		UPDATE @schema@.turns SET state = 'pending', lane = 'ready' WHERE id = c.id AND tenant = c.tenant;
		woken := woken + 1;
	END LOOP;
	RETURN woken = 1000;
END $$;

CREATE OR REPLACE FUNCTION @schema@.release_turn(p_tenant text, p_turn uuid, p_claim uuid,
	p_state text, p_reason text, p_delay bigint, p_step text, p_error text, p_result text, p_failures integer, p_strays text[])
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	finishing boolean := p_state IN ('done', 'failed');
	ignored text := set_config('writegate.tenant', p_tenant, true);
	t record;
	next_lane text := CASE WHEN p_state IN ('pending', 'waiting') AND p_delay > 0 THEN 'timer' WHEN p_state = 'pending' THEN 'ready' END;
	moment timestamptz := clock_timestamp();
	linked boolean;
BEGIN
	-- Most turns finish with nothing to pass on. Whoever links one meanwhile also takes its claim.
	IF finishing THEN
		UPDATE @schema@.turns SET claim = NULL, crashes = 0, state = p_state, reason = p_reason, step = p_step, error = p_error,
			result = p_result, failures = p_failures, due_at = NULL, finished_at = moment, expires_at = moment + keep
		WHERE id = p_turn AND tenant = p_tenant AND claim = p_claim AND order_key IS NULL
			AND NOT EXISTS (SELECT FROM @schema@.turn_links WHERE turn = p_turn AND tenant = p_tenant);
		IF FOUND THEN
			DELETE FROM @schema@.turn_claims WHERE claim = p_claim AND tenant = p_tenant;
			RETURN '';
		END IF;
	END IF;
	t := @schema@.lock_turn(p_tenant, p_turn, finishing);
	moment := clock_timestamp();
	IF t.claim IS DISTINCT FROM p_claim THEN
		IF @schema@.end_cancelled_run(p_tenant, p_turn, p_claim) THEN
			DELETE FROM @schema@.turn_claims WHERE claim = p_claim AND tenant = p_tenant;
		ELSE
			UPDATE @schema@.turn_claims SET held_until = moment WHERE claim = p_claim AND tenant = p_tenant;
		END IF;
		RETURN 'lost';
	END IF;
	linked := EXISTS (SELECT FROM @schema@.turn_links WHERE turn = p_turn AND tenant = p_tenant);
	IF finishing AND linked THEN
		UPDATE @schema@.turns SET claim = NULL, crashes = 0, step = p_step, error = p_error, result = p_result, failures = p_failures
		WHERE id = p_turn AND tenant = p_tenant;
		PERFORM @schema@.end_turn(p_tenant, p_turn, p_state);
	ELSE
		UPDATE @schema@.turns SET claim = NULL, crashes = 0, state = p_state, reason = p_reason, step = p_step, error = p_error,
			result = p_result, failures = p_failures, lane = next_lane, due_at = CASE WHEN next_lane IS NOT NULL THEN moment + @schema@.micros(p_delay) END,
			holds_key = holds_key AND NOT finishing, finished_at = CASE WHEN finishing THEN moment END, expires_at = CASE WHEN finishing THEN moment + keep END
		WHERE id = p_turn AND tenant = p_tenant;
		IF finishing THEN
			PERFORM @schema@.pass_order_key(p_tenant, t.order_key);
		ELSIF p_state IN ('waiting', 'in_doubt') THEN
			-- A signal or a late outcome that came while the turn was running woke nobody.
			PERFORM @schema@.ready_turn(p_tenant, p_turn) WHERE NOT EXISTS (
				SELECT FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = p_step AND state = 'open' AND (kind <> 'effect' OR EXISTS (
					SELECT FROM @schema@.turn_attempts
					WHERE turn = p_turn AND tenant = p_tenant AND step = p_step AND outcome IN ('unreported', 'unknown') AND NOT waived)));
		ELSIF p_reason = 'diverged' THEN
			UPDATE @schema@.turn_steps SET stray = 1 WHERE turn = p_turn AND tenant = p_tenant AND name = ANY (p_strays);
		END IF;
		IF linked THEN
			UPDATE @schema@.turn_links SET missed_wake = false WHERE turn = p_turn AND tenant = p_tenant AND missed_wake;
			IF FOUND AND (p_state = 'waiting' OR EXISTS (SELECT FROM @schema@.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND state = 'waiting')) THEN
				PERFORM @schema@.wake_turn(p_tenant, p_turn);
			END IF;
		END IF;
	END IF;
	-- Last, because a renewal of all the node's claims waits for this row.
	DELETE FROM @schema@.turn_claims WHERE claim = p_claim AND tenant = p_tenant;
	RETURN '';
END $$;

-- retry_turn prepares a locked turn that is parked or has failed for its next run, or refuses.
CREATE FUNCTION @schema@.retry_turn(p_tenant text, p_turn uuid, p_state text, p_reason text, p_step text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	l @schema@.turn_links;
	stop record;
BEGIN
	SELECT * INTO l FROM @schema@.turn_links WHERE turn = p_turn AND tenant = p_tenant AND p_state = 'failed';
	IF l.ending IS NOT NULL THEN
		UPDATE @schema@.turns SET version = -version, step = '', result = '' WHERE id = p_turn AND tenant = p_tenant;
		RETURN '';
	ELSIF l.conversation IS NOT NULL THEN
		INSERT INTO @schema@.conversations (key, name, tenant, turn)
		SELECT l.conversation, name, tenant, id FROM @schema@.turns WHERE id = p_turn AND tenant = p_tenant ON CONFLICT DO NOTHING;
		IF NOT FOUND THEN
			RETURN 'its conversation has another turn by now';
		END IF;
	END IF;
	FOR stop IN SELECT turn FROM @schema@.turn_links WHERE parent = l.turn AND tenant = p_tenant LOOP
		UPDATE @schema@.turns SET expires_at = NULL WHERE id = stop.turn AND tenant = p_tenant;
	END LOOP;
	UPDATE @schema@.turn_steps SET stray = 0 WHERE turn = p_turn AND tenant = p_tenant AND stray = 1;
	FOR stop IN WITH stops AS (DELETE FROM @schema@.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND state = p_state RETURNING step, reason)
		SELECT *, p_state = 'failed' OR reason = 'abort' AS failed FROM (TABLE stops UNION SELECT p_step, p_reason) s
	LOOP
		UPDATE @schema@.turn_steps SET state = CASE state WHEN 'failed' THEN 'open' ELSE 'done' END
		WHERE turn = p_turn AND tenant = p_tenant AND name = stop.step AND state = CASE WHEN stop.failed THEN 'failed' ELSE 'unstored' END;
		-- An effect runs out of attempts, or fails, only while none of them is in doubt.
		UPDATE @schema@.turn_attempts SET waived = true WHERE turn = p_turn AND tenant = p_tenant AND step = stop.step AND (stop.reason = 'attempts' OR stop.failed);
	END LOOP;
	RETURN '';
END $$;

CREATE OR REPLACE FUNCTION @schema@.change_turn(p_tenant text, p_turn uuid, p_op text, p_step text, p_result text, p_audit text[]) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	ending boolean := p_op IN ('cancel', 'free', 'abandon');
	t record := @schema@.lock_turn(p_tenant, p_turn, ending);
	l @schema@.turn_links;
	refusal text;
BEGIN
	SELECT * INTO l FROM @schema@.turn_links WHERE turn = p_turn AND tenant = p_tenant;
	IF t.state IS NULL THEN
		RETURN 'missing';
	ELSIF p_step NOT IN ('', t.step) THEN
		RETURN 'it has not stopped at that step';
	ELSIF ending AND t.state IN ('done', 'failed', 'cancelled') THEN
		RETURN 'it is ' || t.state;
	ELSIF p_op = 'cancel' AND l.ending IS NULL THEN
		PERFORM @schema@.end_turn(p_tenant, p_turn, 'cancelled');
	ELSIF p_op = 'free' AND l.stopping IS NOT NULL THEN
		PERFORM @schema@.end_cancelled_run(p_tenant, p_turn, l.stopping);
	ELSIF p_op = 'abandon' AND l.ending IS NOT NULL AND l.stopping IS NULL THEN
		PERFORM @schema@.finish_turn(p_tenant, p_turn, l.ending);
	ELSIF p_op = 'retry' AND t.state IN ('parked', 'failed') THEN
		refusal := @schema@.retry_turn(p_tenant, p_turn, t.state, t.reason, t.step);
		IF refusal <> '' THEN
			RETURN refusal;
		END IF;
	ELSIF p_op = 'proceed' AND t.reason = 'diverged' THEN
		UPDATE @schema@.turn_steps SET stray = 2 WHERE turn = p_turn AND tenant = p_tenant AND stray = 1;
	ELSIF p_op = 'resend' AND t.state = 'in_doubt' THEN
		UPDATE @schema@.turn_attempts SET waived = true WHERE turn = p_turn AND tenant = p_tenant AND step = t.step;
	ELSIF p_op IN ('sent', 'skip') AND t.state = 'in_doubt' THEN
		PERFORM @schema@.put_step(p_tenant, p_turn, ARRAY[t.step, 'effect', CASE p_op WHEN 'sent' THEN 'done' ELSE 'skipped' END, p_result, '', '', '']);
	ELSE
		RETURN 'it is ' || coalesce(l.ending, t.state);
	END IF;
	IF NOT ending THEN
		PERFORM @schema@.ready_turn(p_tenant, p_turn);
	END IF;
	INSERT INTO @schema@.audit (tenant, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash)
	VALUES (p_tenant, p_audit[1], p_audit[2], p_audit[3], p_audit[4], p_audit[5], p_audit[6], p_audit[7], p_audit[8], p_audit[9], p_audit[10]);
	DELETE FROM @schema@.turn_claims WHERE claim = t.claim AND tenant = p_tenant AND (l.turn IS NULL OR p_op = 'abandon');
	RETURN '';
END $$;

-- cancel_turn is a cancel that waits for a running step, and may be part of an action. An
-- empty p_name matches all. Otherwise only a turn with a link would wait.
CREATE FUNCTION @schema@.cancel_turn(p_tenant text, p_turn uuid, p_name text, p_step text, p_audit text[], p_in_action boolean) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	t record := @schema@.lock_turn(p_tenant, p_turn, true);
	refusal text := 'missing';
BEGIN
	IF EXISTS (SELECT FROM @schema@.turns WHERE id = p_turn AND tenant = p_tenant AND p_name IN ('', name)) THEN
		PERFORM @schema@.link_turn(p_tenant, p_turn) WHERE t.claim IS NOT NULL AND (t.order_key IS NOT NULL OR p_in_action);
		refusal := @schema@.change_turn(p_tenant, p_turn, 'cancel', p_step, '', p_audit);
	END IF;
	PERFORM set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN refusal;
END $$;

CREATE FUNCTION @schema@.require_on_abort(p_tenant text, p_turn uuid, p_claim uuid) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
	IF (@schema@.lock_turn(p_tenant, p_turn, false)).claim IS DISTINCT FROM p_claim THEN
		RETURN 'lost';
	END IF;
	PERFORM @schema@.link_turn(p_tenant, p_turn);
	UPDATE @schema@.turn_links SET has_on_abort = true WHERE turn = p_turn AND tenant = p_tenant;
	RETURN '';
END $$;

-- claims_held enters each tenant in turn, so the restricted role can call it.
CREATE FUNCTION @schema@.claims_held(p_tenants text[], p_turns uuid[], p_claims uuid[], OUT held boolean[])
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	ignored text;
BEGIN
	FOR i IN 1 .. cardinality(p_turns) LOOP
		ignored := set_config('writegate.tenant', p_tenants[i], true);
		held[i] := EXISTS (SELECT FROM @schema@.turns WHERE id = p_turns[i] AND tenant = p_tenants[i] AND claim = p_claims[i])
			AND @schema@.tenant_state(p_tenants[i]) = '';
	END LOOP;
END $$;

INSERT INTO @schema@.grants SELECT 'FUNCTION', f, '{EXECUTE}'
FROM unnest('{finish_turn,lock_descendants,end_turn,end_cancelled_run,retry_turn,cancel_turn,require_on_abort,claims_held}'::name[]) f;
