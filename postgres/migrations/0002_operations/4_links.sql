-- What a turn has beyond its row. Most turns have no row here.
--
-- A turn that has failed or was cancelled is aborting until its step has stopped and its
-- OnAbort has run. It stays unfinished meanwhile, and its version is negated, so that only
-- a node which has that OnAbort claims it.
CREATE TABLE @schema@.turn_links (
	turn          uuid NOT NULL,
	tenant        text NOT NULL,
	priority      integer NOT NULL DEFAULT 0,
	has_on_abort  boolean NOT NULL DEFAULT false,
	conversation  text,
	-- A message came while the turn was running, and so woke nobody.
	missed_wake   boolean NOT NULL DEFAULT false,
	parent        uuid,
	-- One for each ancestor: its order key, or NULL.
	ancestor_keys text[] NOT NULL DEFAULT '{}',
	-- The parent's steps that join this turn.
	joins         text[] NOT NULL DEFAULT '{}',
	-- The claim of a cancelled run that has not ended yet.
	stopping      uuid,
	-- How Run ended, once the turn has begun to abort.
	ending        text,
	ended_at      timestamptz,
	step          text,
	error         text,
	result        text,
	PRIMARY KEY (turn, tenant),
	FOREIGN KEY (turn, tenant) REFERENCES @schema@.turns ON DELETE CASCADE
);
CREATE INDEX turn_links_parent ON @schema@.turn_links (parent, tenant) WHERE parent IS NOT NULL;

-- link_turn gives a locked turn its row. It writes a row in any case, so that a cancel
-- with an older snapshot fails instead of missing what the caller adds.
CREATE FUNCTION @schema@.link_turn(p_tenant text, p_turn uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	UPDATE @schema@.turn_links SET priority = priority WHERE turn = p_turn AND tenant = p_tenant;
	IF NOT FOUND THEN
		INSERT INTO @schema@.turn_links (turn, tenant) VALUES (p_turn, p_tenant);
		UPDATE @schema@.turns SET runs = runs WHERE id = p_turn AND tenant = p_tenant;
	END IF;
END $$;

-- A ready turn's due_at is earlier by this much, so the index of ready turns and the
-- cursors into it serve priorities too.
CREATE FUNCTION @schema@.head_start(p_priority integer) RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN p_priority * interval '720 hours';

CREATE FUNCTION @schema@.give_head_start() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
	NEW.due_at := NEW.due_at - @schema@.head_start(coalesce((SELECT priority FROM @schema@.turn_links WHERE turn = NEW.id AND tenant = NEW.tenant), 0));
	RETURN NEW;
END $$;

-- A turn that was behind its order key, or whose claim ran out, has its head start still.
CREATE TRIGGER turn_readied BEFORE UPDATE OF lane ON @schema@.turns
FOR EACH ROW WHEN (NEW.lane = 'ready' AND (OLD.lane = 'timer' OR NEW.due_at IS DISTINCT FROM OLD.due_at)) EXECUTE FUNCTION @schema@.give_head_start();

-- Each row of p_turns is id, name, version, input, start key, order key, delay, keep, trace,
-- and then priority, has_on_abort and renew, which the first release does not send.
CREATE OR REPLACE FUNCTION @schema@.start_turns(p_tenant text, p_turns text[]) RETURNS uuid
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
	t text[];
	started uuid;
	dead boolean;
BEGIN
	FOREACH t SLICE 1 IN ARRAY p_turns LOOP
		-- Again only if the turn that had the key was swept, or has given it up.
		LOOP
			started := t[1];
			INSERT INTO @schema@.turns (id, tenant, name, version, input, start_key, order_key, lane, due_at, keep, trace)
			VALUES (started, p_tenant, t[2], t[3]::integer, t[4], nullif(t[5], ''), nullif(t[6], ''),
				CASE WHEN t[7]::bigint > 0 THEN 'timer' ELSE 'ready' END,
				clock_timestamp() + CASE WHEN t[7]::bigint > 0 THEN @schema@.micros(t[7]::bigint) ELSE -@schema@.head_start(coalesce(t[10]::integer, 0)) END,
				@schema@.micros(t[8]::bigint), t[9])
			ON CONFLICT (start_key, name, tenant) WHERE start_key IS NOT NULL DO NOTHING;
			IF FOUND THEN
				IF t[10] <> '0' OR t[11]::boolean THEN
					INSERT INTO @schema@.turn_links (turn, tenant, priority, has_on_abort) VALUES (started, p_tenant, t[10]::integer, t[11]::boolean);
				END IF;
				EXIT;
			END IF;
			SELECT id, state IN ('failed', 'cancelled') OR version < 0 INTO started, dead
			FROM @schema@.turns WHERE start_key = t[5] AND name = t[2] AND tenant = p_tenant;
			EXIT WHEN FOUND AND (dead AND t[12]::boolean) IS NOT TRUE;
			UPDATE @schema@.turns SET start_key = NULL WHERE id = started AND tenant = p_tenant AND (state IN ('failed', 'cancelled') OR version < 0);
		END LOOP;
	END LOOP;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN started;
END $$;

-- start_keyed is start_turns that adds ' dead' to the id of a failed or cancelled turn.
CREATE FUNCTION @schema@.start_keyed(p_tenant text, p_turns text[]) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
	started uuid := @schema@.start_turns(p_tenant, p_turns);
	mark text;
BEGIN
	IF started::text <> p_turns[array_length(p_turns, 1)][1] THEN
		SELECT ' dead' INTO mark FROM @schema@.turns WHERE id = started AND tenant = p_tenant AND (state IN ('failed', 'cancelled') OR version < 0);
	END IF;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN concat(started, mark);
END $$;

-- start_claimed is start_keyed for one turn that has neither a delay nor an order key. If its
-- start key is free it claims it too, and adds to the id the Unix microseconds of its start.
CREATE FUNCTION @schema@.start_claimed(p_tenant text, p_turn uuid, p_claim uuid, t text[], p_life bigint) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	ignored text := set_config('writegate.tenant', p_tenant, true);
	moment timestamptz := clock_timestamp();
	priority integer := t[1][10];
	due timestamptz := moment - @schema@.head_start(priority);
	keep interval := @schema@.micros(t[1][8]::bigint);
BEGIN
	INSERT INTO @schema@.turns (id, tenant, name, version, input, start_key, state, claim, runs, created_at, due_at, keep, trace)
	VALUES (p_turn, p_tenant, t[1][2], t[1][3]::integer, t[1][4], nullif(t[1][5], ''), 'running', p_claim, 1, moment, due, keep, t[1][9])
	ON CONFLICT (start_key, name, tenant) WHERE start_key IS NOT NULL DO NOTHING;
	IF NOT FOUND THEN
		RETURN @schema@.start_keyed(p_tenant, t);
	ELSIF priority <> 0 OR t[1][11]::boolean THEN
		INSERT INTO @schema@.turn_links (turn, tenant, priority, has_on_abort) VALUES (p_turn, p_tenant, priority, t[1][11]::boolean);
	END IF;
	INSERT INTO @schema@.turn_claims VALUES (p_claim, p_tenant, p_turn, moment + @schema@.micros(p_life));
	RETURN concat(p_turn, ' ', (extract(epoch FROM moment) * 1000000)::bigint);
END $$;

-- spawn_turn starts a child together with its parent's step.
CREATE FUNCTION @schema@.spawn_turn(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_child text[], p_max_depth integer) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	t record := @schema@.lock_turn(p_tenant, p_turn, false);
	keys text[] := array_append((SELECT ancestor_keys FROM @schema@.turn_links WHERE turn = p_turn AND tenant = p_tenant), t.order_key);
BEGIN
	IF t.claim IS DISTINCT FROM p_claim THEN
		RETURN 'lost';
	ELSIF p_child[1][6] = ANY (keys) THEN
		RETURN 'an ancestor has that OrderKey, so the child would wait for it';
	ELSIF cardinality(keys) > p_max_depth THEN
		RETURN format('a turn may have at most %s ancestors', p_max_depth);
	ELSIF @schema@.put_step(p_tenant, p_turn, p_step) <> '' THEN
		RETURN 'stale';
	END IF;
	PERFORM @schema@.link_turn(p_tenant, p_turn), @schema@.start_turns(p_tenant, p_child);
	INSERT INTO @schema@.turn_links (turn, tenant, parent, ancestor_keys) VALUES (p_child[1][1]::uuid, p_tenant, p_turn, keys)
	ON CONFLICT (turn, tenant) DO UPDATE SET parent = p_turn, ancestor_keys = keys;
	RETURN '';
END $$;

-- settle_joins gives a finished child's outcome to its parent, which the caller has locked.
CREATE FUNCTION @schema@.settle_joins(p_tenant text, p_child uuid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	child record;
	joining text;
BEGIN
	SELECT t.state, t.error, t.result, l.parent, l.joins INTO child FROM @schema@.turns t, @schema@.turn_links l
	WHERE t.id = p_child AND t.tenant = p_tenant AND l.turn = p_child AND l.tenant = p_tenant;
	IF child.state NOT IN ('done', 'failed', 'cancelled') THEN
		RETURN;
	END IF;
	FOREACH joining IN ARRAY child.joins LOOP
		UPDATE @schema@.turn_steps SET state = CASE child.state WHEN 'done' THEN 'done' ELSE 'failed' END, result = child.result, due_at = clock_timestamp(),
			error = CASE child.state WHEN 'done' THEN '' WHEN 'failed' THEN 'the child has failed: ' || child.error ELSE 'the child was cancelled' END
		WHERE turn = child.parent AND tenant = p_tenant AND name = joining AND state = 'open';
		IF FOUND THEN
			PERFORM @schema@.wake_turn(p_tenant, child.parent);
		END IF;
	END LOOP;
END $$;

-- join_turn opens a step whose key is a child's id, and returns the step as it is then.
CREATE FUNCTION @schema@.join_turn(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_name text,
	OUT refusal text, OUT step_state text, OUT step_result text, OUT step_error text)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	t record := @schema@.lock_turn(p_tenant, p_turn, false);
	child uuid := p_step[6];
BEGIN
	SELECT '', '', '' INTO step_state, step_result, step_error;
	IF t.claim IS DISTINCT FROM p_claim THEN
		refusal := 'lost';
	ELSIF (SELECT parent FROM @schema@.turn_links WHERE turn = child AND tenant = p_tenant) IS DISTINCT FROM p_turn
		OR (SELECT name FROM @schema@.turns WHERE id = child AND tenant = p_tenant) <> p_name
	THEN
		refusal := 'missing';
	ELSE
		refusal := @schema@.put_step(p_tenant, p_turn, p_step);
	END IF;
	IF refusal = '' THEN
		UPDATE @schema@.turn_links SET joins = array_remove(joins, p_step[1]) || p_step[1] WHERE turn = child AND tenant = p_tenant;
		PERFORM @schema@.settle_joins(p_tenant, child);
		SELECT state, result, error INTO step_state, step_result, step_error FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = p_step[1];
	END IF;
END $$;

PERFORM @schema@.isolate('@schema@.turn_links', 'tenant = @schema@.current_tenant()');

UPDATE @schema@.grants SET privileges = privileges || '{INSERT}' WHERE kind = 'TABLE' AND object = 'turn_claims';
INSERT INTO @schema@.grants VALUES ('TABLE', 'turn_links', '{SELECT,INSERT,UPDATE}');
INSERT INTO @schema@.grants SELECT 'FUNCTION', f, '{EXECUTE}'
FROM unnest('{link_turn,head_start,start_keyed,start_claimed,spawn_turn,settle_joins,join_turn}'::name[]) f;
