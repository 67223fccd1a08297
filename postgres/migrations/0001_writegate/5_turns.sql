-- lane is what a pending or waiting turn waits for: 'ready' for a worker, 'timer'
-- for due_at, 'behind' for its order key. Each lane has its own index, so that
-- sleeping and queued turns are never in the way of a claim.
CREATE TABLE @schema@.turns (
	id          uuid NOT NULL,
	tenant      text NOT NULL,
	seq         bigint GENERATED ALWAYS AS IDENTITY,
	name        text NOT NULL,
	version     integer NOT NULL,
	start_key   text,
	order_key   text,
	holds_key   boolean NOT NULL DEFAULT false,
	state       text NOT NULL DEFAULT 'pending',
	lane        text,
	due_at      timestamptz,
	claim       uuid,
	-- former is the last claim that ran out, and progress the steps settled by then.
	former      uuid,
	progress    integer NOT NULL DEFAULT 0,
	reason      text NOT NULL DEFAULT '',
	step        text NOT NULL DEFAULT '',
	error       text NOT NULL DEFAULT '',
	runs        integer NOT NULL DEFAULT 0,
	failures    integer NOT NULL DEFAULT 0,
	crashes     integer NOT NULL DEFAULT 0,
	keep        interval NOT NULL,
	created_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
	finished_at timestamptz,
	expires_at  timestamptz,
	trace       text NOT NULL DEFAULT '',
	input       text NOT NULL,
	result      text NOT NULL DEFAULT '',
	PRIMARY KEY (id, tenant)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE UNIQUE INDEX turns_start ON @schema@.turns (start_key, name, tenant) WHERE start_key IS NOT NULL;
CREATE UNIQUE INDEX turns_holder ON @schema@.turns (order_key, tenant) WHERE holds_key;
CREATE INDEX turns_order ON @schema@.turns (order_key, tenant, seq) WHERE order_key IS NOT NULL AND finished_at IS NULL;
CREATE INDEX turns_ready ON @schema@.turns (name, version, tenant, due_at, seq) WHERE lane = 'ready';
CREATE INDEX turns_timer ON @schema@.turns (due_at) WHERE lane = 'timer';
CREATE INDEX turns_expiry ON @schema@.turns (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX turns_stopped ON @schema@.turns (seq) WHERE state IN ('in_doubt', 'parked', 'failed');
CREATE INDEX turns_newest ON @schema@.turns (seq);
-- Only listing by tenant can use this one, since only that bounds seq. Otherwise a
-- plan made while the table was empty could find each turn by scanning its tenant.
CREATE INDEX turns_tenant ON @schema@.turns (tenant, seq) WHERE seq > 0;

-- A renewal changes only this row, so it neither waits for a step's transaction nor
-- fails it above READ COMMITTED. A takeover deletes it, so the two exclude each other.
CREATE TABLE @schema@.turn_claims (
	claim      uuid NOT NULL,
	tenant     text NOT NULL,
	turn       uuid NOT NULL,
	held_until timestamptz NOT NULL,
	PRIMARY KEY (claim, tenant)
) WITH (fillfactor = 70);

-- The rows of kind 'effect' are the ledger. stray is 1 for one that a diverged
-- replay passed by, and 2 once an operator has excused that.
CREATE TABLE @schema@.turn_steps (
	turn       uuid NOT NULL,
	tenant     text NOT NULL,
	name       text NOT NULL,
	kind       text NOT NULL,
	state      text NOT NULL,
	key        text NOT NULL,
	stray      smallint NOT NULL DEFAULT 0,
	created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	due_at     timestamptz,
	error      text NOT NULL,
	result     text NOT NULL,
	PRIMARY KEY (turn, tenant, name),
	FOREIGN KEY (turn, tenant) REFERENCES @schema@.turns ON DELETE CASCADE
);

-- until is the time limit or, once it is known not to have been sent, the end of
-- the pause that the receiver asked for.
CREATE TABLE @schema@.turn_attempts (
	turn       uuid NOT NULL,
	tenant     text NOT NULL,
	step       text NOT NULL,
	number     integer NOT NULL,
	claim      uuid NOT NULL,
	outcome    text NOT NULL DEFAULT 'unreported',
	error      text NOT NULL DEFAULT '',
	waived     boolean NOT NULL DEFAULT false,
	created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	until      timestamptz NOT NULL,
	PRIMARY KEY (turn, tenant, step, number),
	FOREIGN KEY (turn, tenant) REFERENCES @schema@.turns ON DELETE CASCADE
);

-- The functions below answer '' or a refusal, and do not raise: some run inside an
-- action's transaction. Whoever changes a turn's steps locks the turn first.

-- Each row of p_turns is id, name, version, input, start key, order key, delay, keep, trace.
CREATE FUNCTION @schema@.start_turns(p_tenant text, p_turns text[]) RETURNS uuid
LANGUAGE plpgsql AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
	t text[];
	started uuid;
BEGIN
	FOREACH t SLICE 1 IN ARRAY p_turns LOOP
		-- Again only if the turn that had the key was swept between the two statements.
		LOOP
			started := t[1];
			INSERT INTO @schema@.turns (id, tenant, name, version, input, start_key, order_key, lane, due_at, keep, trace)
			VALUES (started, p_tenant, t[2], t[3]::integer, t[4], nullif(t[5], ''), nullif(t[6], ''),
				CASE WHEN t[7]::bigint > 0 THEN 'timer' ELSE 'ready' END,
				clock_timestamp() + @schema@.micros(t[7]::bigint), @schema@.micros(t[8]::bigint), t[9])
			ON CONFLICT (start_key, name, tenant) WHERE start_key IS NOT NULL DO NOTHING;
			EXIT WHEN FOUND;
			SELECT id INTO started FROM @schema@.turns WHERE start_key = t[5] AND name = t[2] AND tenant = p_tenant;
			EXIT WHEN FOUND;
		END LOOP;
	END LOOP;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN started;
END $$;

-- order_lock names the advisory lock under which an order key changes hands. Without
-- it a turn could be put behind one that is just finishing, and never be woken.
CREATE FUNCTION @schema@.order_lock(p_tenant text, p_key text) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended(p_key, hashtextextended(p_tenant, 5));

-- lock_turn leaves the caller in the turn's tenant. One who may finish the turn
-- takes the order lock first; a claim, which takes it second, never waits.
CREATE FUNCTION @schema@.lock_turn(p_tenant text, p_turn uuid, p_finishing boolean,
	OUT state text, OUT reason text, OUT step text, OUT claim uuid, OUT order_key text)
LANGUAGE plpgsql AS $$
DECLARE
	ignored text := set_config('writegate.tenant', p_tenant, true);
BEGIN
	IF p_finishing THEN
		PERFORM pg_advisory_xact_lock(@schema@.order_lock(t.tenant, t.order_key))
		FROM @schema@.turns t WHERE t.id = p_turn AND t.tenant = p_tenant;
	END IF;
	SELECT t.state, t.reason, t.step, t.claim, t.order_key INTO state, reason, step, claim, order_key
	FROM @schema@.turns t WHERE t.id = p_turn AND t.tenant = p_tenant FOR NO KEY UPDATE;
END $$;

CREATE FUNCTION @schema@.ready_turn(p_tenant text, p_turn uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	UPDATE @schema@.turns SET state = 'pending', lane = 'ready', due_at = clock_timestamp(), reason = '', error = '',
		failures = 0, crashes = 0, finished_at = NULL, expires_at = NULL
	WHERE id = p_turn AND tenant = p_tenant;
END $$;

CREATE FUNCTION @schema@.pass_order_key(p_tenant text, p_key text) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
	UPDATE @schema@.turns SET lane = 'ready' WHERE lane = 'behind' AND tenant = p_tenant AND id = (
		SELECT id FROM @schema@.turns WHERE order_key = p_key AND tenant = p_tenant AND finished_at IS NULL ORDER BY order_key, tenant, seq LIMIT 1);
END $$;

-- put_step adds a step, or replaces an open one of its kind. p_step is name, kind,
-- state, result, error, key, and the time left or ''.
CREATE FUNCTION @schema@.put_step(p_tenant text, p_turn uuid, p_step text[]) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO @schema@.turn_steps AS s (turn, tenant, name, kind, state, result, error, key, due_at)
	VALUES (p_turn, p_tenant, p_step[1], p_step[2], p_step[3], p_step[4], p_step[5], p_step[6],
		clock_timestamp() + @schema@.micros(nullif(p_step[7], '')::bigint))
	ON CONFLICT (turn, tenant, name) DO UPDATE SET state = excluded.state, result = excluded.result, error = excluded.error
	WHERE s.state = 'open' AND s.kind = excluded.kind;
	RETURN CASE WHEN FOUND THEN '' ELSE 'stale' END;
END $$;

CREATE FUNCTION @schema@.save_step(p_tenant text, p_turn uuid, p_claim uuid, p_step text[]) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
	IF (@schema@.lock_turn(p_tenant, p_turn, false)).claim IS DISTINCT FROM p_claim THEN
		RETURN 'lost';
	END IF;
	RETURN @schema@.put_step(p_tenant, p_turn, p_step);
END $$;

-- begin_step tags a step's transaction, and ends that of a worker which was taken
-- over and may hold the same rows.
CREATE FUNCTION @schema@.begin_step(p_tenant text, p_turn uuid, p_claim uuid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
BEGIN
	ignored := set_config('application_name', @schema@.claim_tag(p_claim), true);
	PERFORM @schema@.evict(former) FROM @schema@.turns WHERE id = p_turn AND tenant = p_tenant AND claim = p_claim AND former IS NOT NULL;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
END $$;

-- commit_step does raise, so that the COMMIT behind it fails.
CREATE FUNCTION @schema@.commit_step(p_tenant text, p_turn uuid, p_claim uuid, p_step text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
BEGIN
	IF @schema@.save_step(p_tenant, p_turn, p_claim, p_step) <> '' THEN
		RAISE 'writegate: the claim is no longer held' USING ERRCODE = 'WG001';
	END IF;
	PERFORM set_config('writegate.tenant', coalesce(entered, ''), true);
END $$;

CREATE FUNCTION @schema@.record_intent(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_number integer, p_limit bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	refusal text := @schema@.save_step(p_tenant, p_turn, p_claim, p_step);
BEGIN
	IF refusal <> '' THEN
		RETURN refusal;
	END IF;
	-- An intent that a crash of the server loses would let the effect be sent twice.
	IF current_setting('synchronous_commit') = 'off' THEN
		PERFORM set_config('synchronous_commit', 'on', true);
	END IF;
	INSERT INTO @schema@.turn_attempts (turn, tenant, step, number, claim, until)
	VALUES (p_turn, p_tenant, p_step[1], p_number, p_claim, clock_timestamp() + @schema@.micros(p_limit)) ON CONFLICT DO NOTHING;
	RETURN CASE WHEN FOUND THEN '' ELSE 'stale' END;
END $$;

CREATE FUNCTION @schema@.record_outcome(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_number integer, p_outcome text, p_pause bigint)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	t record := @schema@.lock_turn(p_tenant, p_turn, false);
BEGIN
	UPDATE @schema@.turn_attempts SET outcome = p_outcome, error = p_step[5],
		until = CASE WHEN p_outcome = 'not_sent' THEN clock_timestamp() + @schema@.micros(p_pause) ELSE until END
	WHERE turn = p_turn AND tenant = p_tenant AND step = p_step[1] AND number = p_number AND claim = p_claim AND outcome IN ('unreported', p_outcome);
	IF NOT FOUND THEN
		RETURN 'stale';
	END IF;
	IF t.state IN ('waiting', 'in_doubt') AND t.step = p_step[1] THEN
		PERFORM @schema@.ready_turn(p_tenant, p_turn);
	END IF;
	RETURN CASE WHEN p_outcome = 'sent' THEN @schema@.put_step(p_tenant, p_turn, p_step) ELSE '' END;
END $$;

CREATE FUNCTION @schema@.signal_turn(p_tenant text, p_turn uuid, p_step text[], p_max_steps integer, p_max_bytes integer) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	t record := @schema@.lock_turn(p_tenant, p_turn, false);
	refusal text := '';
BEGIN
	IF t.state IS NULL THEN
		refusal := 'missing';
	ELSIF EXISTS (SELECT FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = p_step[1] AND kind = 'await' AND result = p_step[4]) THEN
		NULL;
	ELSIF t.state IN ('done', 'failed', 'cancelled') THEN
		refusal := 'it is ' || t.state;
	ELSIF (SELECT count(*) FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name <> p_step[1]) >= p_max_steps THEN
		refusal := 'it has too many steps';
	ELSIF (SELECT sum(octet_length(result)) FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant) + octet_length(p_step[4]) > p_max_bytes THEN
		refusal := 'the signal takes its results over the limit of 64 MiB';
	ELSIF EXISTS (SELECT FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = p_step[1] AND state = 'open' AND due_at <= clock_timestamp()) THEN
		-- No worker has noticed yet, but a deadline must not depend on how busy they are.
		refusal := 'that step has timed out';
	ELSIF @schema@.put_step(p_tenant, p_turn, p_step) <> '' THEN
		refusal := 'that step has had another signal, has timed out, or is no Await';
	ELSIF t.state = 'waiting' AND t.step = p_step[1] THEN
		PERFORM @schema@.ready_turn(p_tenant, p_turn);
	END IF;
	PERFORM set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN refusal;
END $$;

CREATE FUNCTION @schema@.release_turn(p_tenant text, p_turn uuid, p_claim uuid,
	p_state text, p_reason text, p_delay bigint, p_step text, p_error text, p_result text, p_failures integer, p_strays text[])
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	finishing boolean := p_state IN ('done', 'failed');
	t record := @schema@.lock_turn(p_tenant, p_turn, finishing);
	next_lane text := CASE WHEN p_state IN ('pending', 'waiting') AND p_delay > 0 THEN 'timer' WHEN p_state = 'pending' THEN 'ready' END;
	moment timestamptz := clock_timestamp();
BEGIN
	IF t.claim IS DISTINCT FROM p_claim THEN
		RETURN 'lost';
	END IF;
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
	-- Last, because a renewal of all the node's claims waits for this row.
	DELETE FROM @schema@.turn_claims WHERE claim = p_claim AND tenant = p_tenant;
	RETURN '';
END $$;

CREATE FUNCTION @schema@.change_turn(p_tenant text, p_turn uuid, p_op text, p_step text, p_result text, p_audit text[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	t record := @schema@.lock_turn(p_tenant, p_turn, p_op = 'cancel');
BEGIN
	IF t.state IS NULL THEN
		RETURN 'missing';
	ELSIF p_step NOT IN ('', t.step) THEN
		RETURN 'it has not stopped at that step';
	ELSIF p_op = 'cancel' AND t.state NOT IN ('done', 'failed', 'cancelled') THEN
		UPDATE @schema@.turns SET state = 'cancelled', lane = NULL, due_at = NULL, claim = NULL, reason = '', holds_key = false,
			finished_at = clock_timestamp(), expires_at = clock_timestamp() + keep
		WHERE id = p_turn AND tenant = p_tenant;
		PERFORM @schema@.pass_order_key(p_tenant, t.order_key);
	ELSIF p_op = 'retry' AND t.state IN ('parked', 'failed') THEN
		UPDATE @schema@.turn_steps SET stray = 0 WHERE turn = p_turn AND tenant = p_tenant AND stray = 1;
		UPDATE @schema@.turn_steps SET state = CASE state WHEN 'failed' THEN 'open' ELSE 'done' END
		WHERE turn = p_turn AND tenant = p_tenant AND name = t.step AND state = CASE t.state WHEN 'failed' THEN 'failed' ELSE 'unstored' END;
		-- An effect runs out of attempts, or fails, only while none of them is in doubt.
		UPDATE @schema@.turn_attempts SET waived = true
		WHERE turn = p_turn AND tenant = p_tenant AND step = t.step AND (t.reason = 'attempts' OR t.state = 'failed');
	ELSIF p_op = 'proceed' AND t.reason = 'diverged' THEN
		UPDATE @schema@.turn_steps SET stray = 2 WHERE turn = p_turn AND tenant = p_tenant AND stray = 1;
	ELSIF p_op = 'resend' AND t.state = 'in_doubt' THEN
		UPDATE @schema@.turn_attempts SET waived = true WHERE turn = p_turn AND tenant = p_tenant AND step = t.step;
	ELSIF p_op IN ('sent', 'skip') AND t.state = 'in_doubt' THEN
		PERFORM @schema@.put_step(p_tenant, p_turn, ARRAY[t.step, 'effect', CASE p_op WHEN 'sent' THEN 'done' ELSE 'skipped' END, p_result, '', '', '']);
	ELSE
		RETURN 'it is ' || t.state;
	END IF;
	IF p_op <> 'cancel' THEN
		PERFORM @schema@.ready_turn(p_tenant, p_turn);
	END IF;
	INSERT INTO @schema@.audit (tenant, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash)
	VALUES (p_tenant, p_audit[1], p_audit[2], p_audit[3], p_audit[4], p_audit[5], p_audit[6], p_audit[7], p_audit[8], p_audit[9], p_audit[10]);
	DELETE FROM @schema@.turn_claims WHERE claim = t.claim AND tenant = p_tenant;
	RETURN '';
END $$;

-- wake_turns readies the turns whose claims have run out or whose time has come,
-- and reports whether there are more. It waits for no lock.
CREATE FUNCTION @schema@.wake_turns() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
	c record;
	woken integer := 0;
BEGIN
	FOR c IN SELECT * FROM @schema@.turn_claims WHERE held_until <= clock_timestamp() FOR UPDATE SKIP LOCKED LOOP
		PERFORM FROM @schema@.turns WHERE id = c.turn AND tenant = c.tenant FOR NO KEY UPDATE SKIP LOCKED;
		CONTINUE WHEN NOT FOUND;
		DELETE FROM @schema@.turn_claims WHERE claim = c.claim AND tenant = c.tenant;
		UPDATE @schema@.turns SET state = 'pending', lane = 'ready', claim = NULL, former = c.claim,
			crashes = CASE WHEN settled > progress THEN 1 ELSE crashes + 1 END, progress = settled
		FROM (SELECT count(*) FROM @schema@.turn_steps WHERE turn = c.turn AND tenant = c.tenant AND state <> 'open') steps (settled)
		WHERE id = c.turn AND tenant = c.tenant AND claim = c.claim;
	END LOOP;
	FOR c IN SELECT id, tenant FROM @schema@.turns WHERE lane = 'timer' AND due_at <= now() ORDER BY due_at LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED LOOP
		UPDATE @schema@.turns SET state = 'pending', lane = 'ready' WHERE id = c.id AND tenant = c.tenant;
		woken := woken + 1;
	END LOOP;
	RETURN woken = 1000;
END $$;

-- claim_turns takes one turn from each tenant in rotation. A last row without a turn
-- says that it stopped early. Its commit is not flushed: if a crash loses a claim,
-- the fence finds none, and otherwise the flush of the first record covers it.
CREATE FUNCTION @schema@.claim_turns(p_names text[], p_versions integer[], p_limit integer, p_life bigint,
	p_after text, p_busy text[], p_per_tenant integer) RETURNS SETOF @schema@.turns
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_bitmapscan = off AS $$
DECLARE
	ignored text := set_config('synchronous_commit', 'off', true);
	more boolean := @schema@.wake_turns();
	-- barren is true while a lap that began at the first tenant has changed nothing.
	barren boolean := p_after = '';
	looks integer := 200;
	passed uuid[] := '{}';
	n record;
	t @schema@.turns;
BEGIN
	WHILE p_limit > 0 AND looks > 0 LOOP
		SELECT ready.* INTO n FROM unnest(p_names, p_versions) d (name, version), LATERAL (
			SELECT id, tenant, due_at, seq, order_key, holds_key FROM @schema@.turns r
			WHERE lane = 'ready' AND r.name = d.name AND r.version = d.version AND tenant > p_after AND id <> ALL (passed)
			ORDER BY tenant, due_at, seq LIMIT 1) ready
		ORDER BY tenant, due_at, seq LIMIT 1;
		IF NOT FOUND THEN
			EXIT WHEN barren;
			p_after := '';
			barren := true;
			CONTINUE;
		END IF;
		p_after := n.tenant;
		CONTINUE WHEN cardinality(array_positions(p_busy, n.tenant)) >= p_per_tenant;
		barren := false;
		looks := looks - 1;

		SELECT * INTO t FROM @schema@.turns WHERE id = n.id AND tenant = n.tenant FOR NO KEY UPDATE SKIP LOCKED;
		IF t.lane IS DISTINCT FROM 'ready' OR NOT t.holds_key AND NOT pg_try_advisory_xact_lock(@schema@.order_lock(t.tenant, t.order_key)) THEN
			passed := passed || n.id;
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
		p_busy := p_busy || t.tenant;
		p_limit := p_limit - 1;
	END LOOP;
	-- Turns that others have locked are no reason to ask again at once.
	IF more OR looks = 0 AND cardinality(passed) < 200 THEN
		t := NULL;
		RETURN NEXT t;
	END IF;
END $$;

PERFORM @schema@.isolate(format('@schema@.%I', t)::regclass, 'tenant = @schema@.current_tenant()')
FROM unnest('{turns,turn_claims,turn_steps,turn_attempts}'::name[]) t;

INSERT INTO @schema@.grants VALUES
	('TABLE', 'turns', '{SELECT,INSERT,UPDATE}'),
	('TABLE', 'turn_claims', '{SELECT,UPDATE,DELETE}'),
	('TABLE', 'turn_steps', '{SELECT,INSERT,UPDATE}'),
	('TABLE', 'turn_attempts', '{SELECT,INSERT,UPDATE}');
INSERT INTO @schema@.grants SELECT 'FUNCTION', f, '{EXECUTE}'
FROM unnest('{start_turns,order_lock,lock_turn,ready_turn,pass_order_key,put_step,save_step,begin_step,commit_step,
	record_intent,record_outcome,signal_turn,release_turn,change_turn}'::name[]) f;
