-- The name of a branch's step is a path, whose parts chr(31) separates.

-- Where each branch stopped when its turn was last released. unread marks an effect whose
-- result the code could not decode. until ends a pause, or else is the time of the release.
CREATE TABLE @schema@.turn_stops (
	turn     uuid NOT NULL,
	tenant   text NOT NULL,
	step     text NOT NULL,
	state    text NOT NULL,
	reason   text NOT NULL,
	error    text NOT NULL,
	failures integer NOT NULL,
	unread   boolean NOT NULL,
	until    timestamptz NOT NULL,
	PRIMARY KEY (turn, tenant, step),
	FOREIGN KEY (turn, tenant) REFERENCES @schema@.turns ON DELETE CASCADE
);

-- Finds an effect by its key. correction is a later confirmation's result, kept in case
-- the first turns out not to decode.
CREATE TABLE @schema@.turn_effects (
	key        text NOT NULL,
	tenant     text NOT NULL,
	turn       uuid NOT NULL,
	step       text NOT NULL,
	confirmed  boolean NOT NULL DEFAULT false,
	correction text,
	PRIMARY KEY (key, tenant),
	FOREIGN KEY (turn, tenant) REFERENCES @schema@.turns ON DELETE CASCADE
);
CREATE INDEX turn_effects_turn ON @schema@.turn_effects (turn);

-- The step that a turn has been in for a while. A row counts only while its claim lives.
CREATE TABLE @schema@.turn_slow_steps (
	turn       uuid NOT NULL,
	tenant     text NOT NULL,
	claim      uuid NOT NULL,
	step       text NOT NULL,
	started_at timestamptz NOT NULL,
	PRIMARY KEY (turn, tenant),
	FOREIGN KEY (turn, tenant) REFERENCES @schema@.turns ON DELETE CASCADE
);

-- The names of the signals that reach a branch's Await: its path as people write it, and its own name.
CREATE FUNCTION @schema@.signal_names(p_step text) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY[replace(p_step, chr(31), '/'), split_part(p_step, chr(31), -1)];

-- A step that was open keeps the time of its settlement in due_at, which no node otherwise
-- reads after that; a new column would need a lock that waits for every reader. A signal's
-- time goes to created_at too, since older rows have their deadline in due_at.
--
-- A branch's Await that has its signal holds that signal's name in key, and no copy of the value.
CREATE OR REPLACE FUNCTION @schema@.put_step(p_tenant text, p_turn uuid, p_step text[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	due timestamptz;
BEGIN
	IF p_step[7] <> '' THEN
		due := moment + @schema@.micros(p_step[7]::bigint);
	END IF;
	IF p_step[2] = 'await' AND strpos(p_step[1], chr(31)) > 0 THEN
		INSERT INTO @schema@.turn_steps (turn, tenant, name, kind, state, result, error, key)
		SELECT turn, tenant, p_step[1], kind, state, '', '', s.name FROM unnest(@schema@.signal_names(p_step[1])) WITH ORDINALITY n (name, place), LATERAL (
			SELECT * FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = n.name LIMIT 1) s
		WHERE kind = 'await' AND state = 'done' ORDER BY place LIMIT 1 ON CONFLICT DO NOTHING;
		IF FOUND THEN
			RETURN 'stale';
		END IF;
	END IF;
	-- Apart, since most steps are new, and an upsert takes longer to set up.
	INSERT INTO @schema@.turn_steps (turn, tenant, name, kind, state, result, error, key, created_at, due_at)
	VALUES (p_turn, p_tenant, p_step[1], p_step[2], p_step[3], p_step[4], p_step[5], p_step[6], moment, due) ON CONFLICT DO NOTHING;
	IF NOT FOUND THEN
		UPDATE @schema@.turn_steps SET state = p_step[3], result = p_step[4], error = p_step[5],
			due_at = CASE WHEN p_step[3] = 'open' THEN due_at ELSE moment END,
			created_at = CASE WHEN kind = 'await' AND p_step[3] = 'done' THEN moment ELSE created_at END
		WHERE turn = p_turn AND tenant = p_tenant AND name = p_step[1] AND state = 'open' AND kind = p_step[2];
	END IF;
	RETURN CASE WHEN FOUND THEN '' ELSE 'stale' END;
END $$;

-- put_claimed_step is put_step behind the fence. It leaves the caller in the turn's tenant.
CREATE FUNCTION @schema@.put_claimed_step(p_tenant text, p_turn uuid, p_claim uuid, p_step text[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	ignored text := set_config('writegate.tenant', p_tenant, true);
BEGIN
	PERFORM FROM @schema@.turns WHERE id = p_turn AND tenant = p_tenant AND claim = p_claim FOR NO KEY UPDATE;
	RETURN CASE WHEN FOUND THEN @schema@.put_step(p_tenant, p_turn, p_step) ELSE 'lost' END;
END $$;

CREATE OR REPLACE FUNCTION @schema@.save_step(p_tenant text, p_turn uuid, p_claim uuid, p_step text[]) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
	RETURN @schema@.put_claimed_step(p_tenant, p_turn, p_claim, p_step);
END $$;

-- commit_step raises, so that the COMMIT behind it fails.
CREATE OR REPLACE FUNCTION @schema@.commit_step(p_tenant text, p_turn uuid, p_claim uuid, p_step text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
BEGIN
	IF @schema@.put_claimed_step(p_tenant, p_turn, p_claim, p_step) <> '' THEN
		RAISE 'writegate: the claim is no longer held' USING ERRCODE = 'WG001';
	END IF;
	entered := set_config('writegate.tenant', coalesce(entered, ''), true);
END $$;

-- wake_turn readies a turn that waits, is in doubt or backs off. The caller has locked it.
CREATE FUNCTION @schema@.wake_turn(p_tenant text, p_turn uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM @schema@.ready_turn(p_tenant, p_turn) FROM @schema@.turns
	WHERE id = p_turn AND tenant = p_tenant AND (state IN ('waiting', 'in_doubt') OR coalesce(lane, '') = 'timer');
END $$;

CREATE OR REPLACE FUNCTION @schema@.record_intent(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_number integer, p_limit bigint) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	refusal text := @schema@.put_claimed_step(p_tenant, p_turn, p_claim, p_step);
BEGIN
	IF refusal <> '' THEN
		RETURN refusal;
	END IF;
	-- An intent that a crash of the server loses would let the effect be sent twice.
	IF current_setting('synchronous_commit') = 'off' THEN
		PERFORM set_config('synchronous_commit', 'on', true);
	END IF;
	INSERT INTO @schema@.turn_effects (key, tenant, turn, step) VALUES (p_step[6], p_tenant, p_turn, p_step[1]) ON CONFLICT DO NOTHING;
	INSERT INTO @schema@.turn_attempts (turn, tenant, step, number, claim, until)
	VALUES (p_turn, p_tenant, p_step[1], p_number, p_claim, clock_timestamp() + @schema@.micros(p_limit)) ON CONFLICT DO NOTHING;
	RETURN CASE WHEN FOUND THEN '' ELSE 'stale' END;
END $$;

CREATE OR REPLACE FUNCTION @schema@.record_outcome(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_number integer, p_outcome text, p_pause bigint)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	t record := @schema@.lock_turn(p_tenant, p_turn, false);
BEGIN
	UPDATE @schema@.turn_attempts SET outcome = p_outcome, error = p_step[5],
		until = CASE WHEN p_outcome = 'not_sent' THEN clock_timestamp() + @schema@.micros(p_pause) ELSE until END
	WHERE turn = p_turn AND tenant = p_tenant AND step = p_step[1] AND number = p_number AND claim = p_claim AND outcome IN ('unreported', p_outcome);
	IF NOT FOUND THEN
		RETURN 'stale';
	END IF;
	IF t.state <> 'running' THEN
		PERFORM @schema@.wake_turn(p_tenant, p_turn) WHERE t.state IN ('waiting', 'in_doubt') AND t.step = p_step[1] OR EXISTS (
			SELECT FROM @schema@.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND step = p_step[1] AND state IN ('waiting', 'in_doubt'));
	END IF;
	IF p_outcome = 'sent' THEN
		UPDATE @schema@.turn_steps SET state = p_step[3], result = p_step[4], error = p_step[5], due_at = clock_timestamp()
		WHERE turn = p_turn AND tenant = p_tenant AND name = p_step[1] AND state = 'open';
		RETURN CASE WHEN FOUND THEN '' ELSE 'stale' END;
	END IF;
	RETURN '';
END $$;

CREATE OR REPLACE FUNCTION @schema@.signal_turn(p_tenant text, p_turn uuid, p_step text[], p_max_steps integer, p_max_bytes integer) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	t record := @schema@.lock_turn(p_tenant, p_turn, false);
	moment timestamptz := clock_timestamp();
	refusal text := '';
	s record;
BEGIN
	SELECT count(*) FILTER (WHERE name = p_step[1] AND kind = 'await' AND result = p_step[4]) > 0 AS repeated,
		count(*) FILTER (WHERE name <> p_step[1]) AS others, coalesce(sum(octet_length(result)), 0) AS size,
		-- No worker has noticed yet, but a deadline must not depend on how busy they are.
		count(*) FILTER (WHERE name = p_step[1] AND state = 'open' AND due_at <= moment) > 0 AS late,
		count(*) FILTER (WHERE addressed) > 0 AS addressed,
		count(*) FILTER (WHERE addressed AND state = 'open' AND starts_with(name, 'abort' || chr(31))) > 0 AS for_on_abort,
		array_agg(name) FILTER (WHERE addressed AND state = 'open' AND coalesce(due_at > moment, true)) AS waiting
	INTO s FROM (
		SELECT *, kind = 'await' AND p_step[1] = ANY (@schema@.signal_names(name)) AS addressed
		FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant) steps;
	IF t.state IS NULL THEN
		refusal := 'missing';
	ELSIF s.repeated THEN
		NULL;
	ELSIF t.state IN ('done', 'failed', 'cancelled') THEN
		refusal := 'it is ' || t.state;
	ELSIF NOT s.for_on_abort AND (SELECT version < 0 FROM @schema@.turns WHERE id = p_turn AND tenant = p_tenant) THEN
		refusal := 'it has failed or was cancelled';
	ELSIF s.others >= p_max_steps THEN
		refusal := 'it has too many steps';
	ELSIF s.size + octet_length(p_step[4]) > p_max_bytes THEN
		refusal := 'the signal takes its results over the limit of 64 MiB';
	ELSIF s.late THEN
		refusal := 'that step has timed out';
	ELSIF (CASE WHEN s.addressed AND s.waiting IS NULL THEN 'stale' ELSE @schema@.put_step(p_tenant, p_turn, p_step) END) <> '' THEN
		refusal := 'that step has had another signal, has timed out, or is no Await';
	ELSIF s.waiting IS NOT NULL THEN
		UPDATE @schema@.turn_steps SET state = 'done', key = p_step[1], created_at = moment, due_at = moment
		WHERE turn = p_turn AND tenant = p_tenant AND name = ANY (s.waiting) AND state = 'open';
		IF FOUND OR t.state = 'waiting' AND t.step = p_step[1] THEN
			PERFORM @schema@.wake_turn(p_tenant, p_turn);
		END IF;
	END IF;
	PERFORM set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN refusal;
END $$;

CREATE FUNCTION @schema@.correct_effect(p_tenant text, p_turn uuid, p_step text, p_result text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	effect_key text;
BEGIN
	UPDATE @schema@.turn_steps SET state = 'done', result = p_result, error = '' WHERE turn = p_turn AND tenant = p_tenant AND name = p_step
	RETURNING key INTO effect_key;
	UPDATE @schema@.turn_effects SET correction = NULL WHERE key = effect_key AND tenant = p_tenant;
	DELETE FROM @schema@.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND step = p_step;
END $$;

-- release_stops is release_turn that also replaces the turn's stops. Each row of p_stops is
-- step, state, reason, error, failures, unread and the pause that is left.
CREATE FUNCTION @schema@.release_stops(p_tenant text, p_turn uuid, p_claim uuid,
	p_state text, p_reason text, p_delay bigint, p_step text, p_error text, p_result text, p_failures integer, p_strays text[], p_stops text[])
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	t record := @schema@.lock_turn(p_tenant, p_turn, p_state IN ('done', 'failed'));
	moment timestamptz := clock_timestamp();
	overtaken boolean := false;
	stop text[];
	s record;
	corrected text;
BEGIN
	IF t.claim IS DISTINCT FROM p_claim THEN
		RETURN @schema@.release_turn(p_tenant, p_turn, p_claim, p_state, p_reason, p_delay, p_step, p_error, p_result, p_failures, p_strays);
	END IF;
	DELETE FROM @schema@.turn_stops WHERE turn = p_turn AND tenant = p_tenant;
	IF cardinality(p_stops) > 0 THEN
		FOREACH stop SLICE 1 IN ARRAY p_stops LOOP
			INSERT INTO @schema@.turn_stops
			VALUES (p_turn, p_tenant, stop[1], stop[2], stop[3], stop[4], stop[5]::integer, stop[6]::boolean, moment + @schema@.micros(stop[7]::bigint));
			-- What settled a step while the turn was running woke nobody.
			CONTINUE WHEN overtaken OR p_state = 'failed' OR p_state = 'parked' AND stop[2] <> 'parked';
			SELECT kind, state, key INTO s FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = stop[1];
			IF stop[6]::boolean THEN
				SELECT correction INTO corrected FROM @schema@.turn_effects WHERE key = s.key AND tenant = p_tenant;
				overtaken := corrected IS NOT NULL;
				PERFORM @schema@.correct_effect(p_tenant, p_turn, stop[1], corrected) WHERE overtaken;
			ELSIF stop[2] NOT IN ('waiting', 'in_doubt') THEN
				overtaken := coalesce(s.kind = 'effect' AND s.state <> 'open' AND stop[3] IN ('', 'attempts'), false);
			ELSIF s.state = 'open' AND s.kind = 'effect' THEN
				overtaken := NOT EXISTS (SELECT FROM @schema@.turn_attempts
					WHERE turn = p_turn AND tenant = p_tenant AND step = stop[1] AND outcome IN ('unreported', 'unknown') AND NOT waived);
			ELSE
				overtaken := s.state IS DISTINCT FROM 'open';
			END IF;
		END LOOP;
	END IF;
	IF overtaken THEN
		RETURN @schema@.release_turn(p_tenant, p_turn, p_claim, 'pending', '', 0, p_step, '', '', 0, NULL);
	END IF;
	PERFORM @schema@.release_turn(p_tenant, p_turn, p_claim, p_state, p_reason, p_delay, p_step, p_error, p_result, p_failures, p_strays);
	IF p_state = 'in_doubt' AND p_delay > 0 THEN
		-- One branch's doubt does not stop the others' timers.
		UPDATE @schema@.turns SET lane = 'timer', due_at = moment + @schema@.micros(p_delay) WHERE id = p_turn AND tenant = p_tenant AND state = p_state;
	END IF;
	RETURN '';
END $$;

-- change_stops is change_turn that also knows the turn's stops.
CREATE FUNCTION @schema@.change_stops(p_tenant text, p_turn uuid, p_op text, p_step text, p_result text, p_audit text[], p_attempt bigint) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	t record := @schema@.lock_turn(p_tenant, p_turn, p_op IN ('free', 'abandon'));
	stop @schema@.turn_stops;
BEGIN
	IF t.state IS NOT NULL AND p_attempt <> 0 AND p_attempt IS DISTINCT FROM (
		SELECT max(number) FROM @schema@.turn_attempts WHERE turn = p_turn AND tenant = p_tenant AND step = p_step)
	THEN
		RETURN 'outdated';
	END IF;
	SELECT * INTO stop FROM @schema@.turn_stops
	WHERE turn = p_turn AND tenant = p_tenant AND step = p_step AND t.state NOT IN ('done', 'failed', 'cancelled');
	IF p_op = 'sent' AND stop.unread AND t.state <> 'running' THEN
		PERFORM @schema@.correct_effect(p_tenant, p_turn, p_step, p_result);
		PERFORM @schema@.ready_turn(p_tenant, p_turn);
	ELSIF p_op IN ('sent', 'resend', 'skip') AND stop.state = 'in_doubt'
		AND EXISTS (SELECT FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = p_step AND state = 'open')
		-- The turn may have run since. An attempt that it has begun is not the one in doubt.
		AND (SELECT bool_or(outcome IN ('unreported', 'unknown') AND NOT waived) AND max(created_at) <= stop.until
			FROM @schema@.turn_attempts WHERE turn = p_turn AND tenant = p_tenant AND step = p_step)
	THEN
		IF p_op = 'resend' THEN
			UPDATE @schema@.turn_attempts SET waived = true WHERE turn = p_turn AND tenant = p_tenant AND step = p_step;
		ELSE
			PERFORM @schema@.put_step(p_tenant, p_turn, ARRAY[p_step, 'effect', CASE p_op WHEN 'sent' THEN 'done' ELSE 'skipped' END, p_result, '', '', '']);
		END IF;
		DELETE FROM @schema@.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND step = p_step;
		PERFORM @schema@.wake_turn(p_tenant, p_turn);
	ELSE
		RETURN @schema@.change_turn(p_tenant, p_turn, p_op, p_step, p_result, p_audit);
	END IF;
	INSERT INTO @schema@.audit (tenant, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash)
	VALUES (p_tenant, p_audit[1], p_audit[2], p_audit[3], p_audit[4], p_audit[5], p_audit[6], p_audit[7], p_audit[8], p_audit[9], p_audit[10]);
	RETURN '';
END $$;

-- find_effect returns the id of an effect's turn, or ''. An intent from before this migration
-- has no row in turn_effects, since filling it would hold the migration's locks too long. It
-- is looked for in the tenant's turns of that time which are unfinished, or were a day ago.
CREATE FUNCTION @schema@.find_effect(p_tenant text, p_key text) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
	found_in uuid := (SELECT turn FROM @schema@.turn_effects WHERE key = p_key AND tenant = p_tenant);
	first_new bigint;
	found_as text;
BEGIN
	IF found_in IS NULL THEN
		SELECT seq INTO first_new FROM @schema@.turns WHERE tenant = p_tenant AND seq > 0
			AND created_at > (SELECT applied_at + interval '10 minutes' FROM @schema@.migrations WHERE version = 2) ORDER BY seq LIMIT 1;
		SELECT t.id, s.name INTO found_in, found_as FROM @schema@.turns t, LATERAL (
			SELECT name FROM @schema@.turn_steps WHERE turn = t.id AND tenant = p_tenant AND kind = 'effect' AND key = p_key LIMIT 1) s
		WHERE t.tenant = p_tenant AND t.seq > 0 AND t.seq < coalesce(first_new, 9223372036854775807)
			AND coalesce(t.finished_at, 'infinity') > now() - interval '1 day' LIMIT 1;
		INSERT INTO @schema@.turn_effects (key, tenant, turn, step) SELECT p_key, p_tenant, found_in, found_as WHERE found_in IS NOT NULL ON CONFLICT DO NOTHING;
	END IF;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN coalesce(found_in::text, '');
END $$;

CREATE FUNCTION @schema@.confirm_effect(p_tenant text, p_turn uuid, p_key text, p_result text) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	t record := @schema@.lock_turn(p_tenant, p_turn, false);
	e @schema@.turn_effects;
	s @schema@.turn_steps;
	stop @schema@.turn_stops;
	resting boolean := t.state IN ('pending', 'waiting', 'in_doubt', 'parked');
BEGIN
	SELECT * INTO e FROM @schema@.turn_effects WHERE key = p_key AND tenant = p_tenant;
	SELECT * INTO s FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = e.step;
	SELECT * INTO stop FROM @schema@.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND step = e.step;
	IF s.state = 'open' THEN
		PERFORM @schema@.put_step(p_tenant, p_turn, ARRAY[s.name, 'effect', 'done', p_result, '', '', '']);
		UPDATE @schema@.turn_effects SET confirmed = true WHERE key = p_key AND tenant = p_tenant;
		IF t.state = 'parked' AND t.reason = 'attempts' AND t.step = s.name THEN
			PERFORM @schema@.ready_turn(p_tenant, p_turn);
		ELSIF t.step = s.name OR stop.step IS NOT NULL THEN
			PERFORM @schema@.wake_turn(p_tenant, p_turn);
		END IF;
	ELSIF s.result = p_result THEN
		NULL;
	ELSIF stop.unread AND resting THEN
		PERFORM @schema@.correct_effect(p_tenant, p_turn, s.name, p_result);
		UPDATE @schema@.turn_effects SET confirmed = true WHERE key = p_key AND tenant = p_tenant;
		PERFORM @schema@.ready_turn(p_tenant, p_turn);
	ELSIF e.confirmed OR stop.unread OR s.state = 'unstored' THEN
		UPDATE @schema@.turn_effects SET correction = p_result WHERE key = p_key AND tenant = p_tenant;
	END IF;
	PERFORM set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN CASE WHEN s.name IS NULL THEN 'missing' ELSE '' END;
END $$;

PERFORM @schema@.isolate(format('@schema@.%I', t)::regclass, 'tenant = @schema@.current_tenant()')
FROM unnest('{turn_stops,turn_effects,turn_slow_steps}'::name[]) t;

INSERT INTO @schema@.grants VALUES
	('TABLE', 'turn_stops', '{SELECT,INSERT,DELETE}'),
	('TABLE', 'turn_effects', '{SELECT,INSERT,UPDATE}'),
	('TABLE', 'turn_slow_steps', '{SELECT,INSERT,UPDATE}');
INSERT INTO @schema@.grants SELECT 'FUNCTION', f, '{EXECUTE}'
FROM unnest('{signal_names,put_claimed_step,wake_turn,correct_effect,release_stops,change_stops,find_effect,confirm_effect}'::name[]) f;
