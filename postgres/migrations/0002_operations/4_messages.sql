-- A row exists while a key has an unfinished turn. Only the holder of that turn's lock
-- changes it, so deliveries commit in the order of their numbers, and there is no second
-- lock to deadlock with. Each of them writes the row, so an older snapshot fails on it.
CREATE TABLE @schema@.conversations (
	key       text NOT NULL,
	name      text NOT NULL,
	tenant    text NOT NULL,
	turn      uuid NOT NULL,
	delivered bigint NOT NULL DEFAULT 0,
	taken     bigint NOT NULL DEFAULT 0,
	-- A Receive has found no message, so the next must wake the turn.
	listening boolean NOT NULL DEFAULT false,
	PRIMARY KEY (key, name, tenant)
) WITH (fillfactor = 80);

-- The unread messages. Each is the turn that it may come to start, as start_turns reads it.
CREATE TABLE @schema@.conversation_messages (
	key        text NOT NULL,
	name       text NOT NULL,
	tenant     text NOT NULL,
	number     bigint NOT NULL,
	created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	fields     text[] NOT NULL,
	PRIMARY KEY (key, name, tenant, number)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

CREATE FUNCTION @schema@.start_conversation_turn(p_tenant text, p_key text, p_fields text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM @schema@.start_turns(p_tenant, p_fields);
	INSERT INTO @schema@.turn_links (turn, tenant, conversation) VALUES (p_fields[1][1]::uuid, p_tenant, p_key)
	ON CONFLICT (turn, tenant) DO UPDATE SET conversation = p_key;
END $$;

-- deliver_message returns the id of the key's turn, or '' if that has too many unread messages.
CREATE FUNCTION @schema@.deliver_message(p_tenant text, p_key text, p_fields text[], p_max_unread integer) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
	p_name text := p_fields[1][2];
	receiver uuid;
	t record;
	c @schema@.conversations;
BEGIN
	-- Again if another call has started the turn, or the turn has ended while this one waited.
	LOOP
		SELECT turn INTO receiver FROM @schema@.conversations WHERE key = p_key AND name = p_name AND tenant = p_tenant;
		IF NOT FOUND THEN
			receiver := p_fields[1][1];
			INSERT INTO @schema@.conversations (key, name, tenant, turn) VALUES (p_key, p_name, p_tenant, receiver) ON CONFLICT DO NOTHING;
			CONTINUE WHEN NOT FOUND;
			PERFORM @schema@.start_conversation_turn(p_tenant, p_key, p_fields);
			EXIT;
		END IF;
		t := @schema@.lock_turn(p_tenant, receiver, false);
		SELECT * INTO c FROM @schema@.conversations WHERE key = p_key AND name = p_name AND tenant = p_tenant;
		CONTINUE WHEN c.turn IS DISTINCT FROM receiver;
		IF c.delivered - c.taken >= p_max_unread THEN
			receiver := NULL;
			EXIT;
		END IF;
		UPDATE @schema@.conversations SET delivered = delivered + 1, listening = false WHERE key = p_key AND name = p_name AND tenant = p_tenant;
		INSERT INTO @schema@.conversation_messages (key, name, tenant, number, fields) VALUES (p_key, p_name, p_tenant, c.delivered + 1, p_fields);
		IF c.listening AND t.state = 'running' THEN
			UPDATE @schema@.turn_links SET missed_wake = true WHERE turn = receiver AND tenant = p_tenant;
		ELSIF c.listening THEN
			PERFORM @schema@.wake_turn(p_tenant, receiver);
		END IF;
		EXIT;
	END LOOP;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN coalesce(receiver::text, '');
END $$;

-- current_turn reads in the transaction's tenant, and returns '' for none or an aborting one.
CREATE FUNCTION @schema@.current_turn(p_name text, p_key text) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := @schema@.current_tenant();
	own text := set_config('writegate.tenant', coalesce(entered, '(none)'), true);
	found_id uuid := (SELECT id FROM @schema@.turns WHERE tenant = own AND version > 0
		AND id = (SELECT turn FROM @schema@.conversations WHERE key = p_key AND name = p_name AND tenant = own));
BEGIN
	PERFORM set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN coalesce(found_id::text, '');
END $$;

-- receive_message returns the oldest unread message, and takes it as the step's result if
-- its number is p_take. If there is none it saves the step as it is, and returns the number 0.
CREATE FUNCTION @schema@.receive_message(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_take bigint,
	OUT refusal text, OUT message_number bigint, OUT message text)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	t record := @schema@.lock_turn(p_tenant, p_turn, false);
	c @schema@.conversations;
	s record;
BEGIN
	SELECT * INTO c FROM @schema@.conversations WHERE tenant = p_tenant AND turn = p_turn
		AND key = (SELECT conversation FROM @schema@.turn_links WHERE turn = p_turn AND tenant = p_tenant)
		AND name = (SELECT name FROM @schema@.turns WHERE id = p_turn AND tenant = p_tenant);
	SELECT state, due_at INTO s FROM @schema@.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = p_step[1];
	refusal := CASE WHEN t.claim IS DISTINCT FROM p_claim THEN 'lost' WHEN s.state <> 'open' THEN 'stale'
		WHEN c.turn IS NULL THEN 'Deliver did not start this turn' ELSE '' END;
	-- A deadline must not depend on how busy the workers are.
	SELECT coalesce(min(number), 0), coalesce(min(fields[1][4]), '') INTO message_number, message FROM @schema@.conversation_messages
	WHERE key = c.key AND name = c.name AND tenant = p_tenant AND number = c.taken + 1 AND created_at <= coalesce(s.due_at, 'infinity');
	IF refusal <> '' OR message_number NOT IN (0, p_take) THEN
		RETURN;
	ELSIF message_number > 0 THEN
		p_step[3:4] := ARRAY['done', message];
		c.taken := message_number;
		DELETE FROM @schema@.conversation_messages WHERE key = c.key AND name = c.name AND tenant = p_tenant AND number = message_number;
	END IF;
	IF p_step[3] <> 'open' THEN
		p_step[7] := '';
	END IF;
	PERFORM @schema@.put_step(p_tenant, p_turn, p_step);
	-- Another branch may still be listening.
	UPDATE @schema@.conversations SET taken = c.taken, listening = p_step[3] = 'open' OR listening AND strpos(p_step[1], chr(31)) > 0
	WHERE key = c.key AND name = c.name AND tenant = p_tenant;
END $$;

-- pass_conversation has the oldest unread message start the next turn, or ends the conversation.
-- A message from older code does not take the conversation back to its version.
CREATE FUNCTION @schema@.pass_conversation(t @schema@.turns, l @schema@.turn_links) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	c @schema@.conversations;
	next text[];
BEGIN
	SELECT * INTO c FROM @schema@.conversations WHERE key = l.conversation AND name = t.name AND tenant = t.tenant AND turn = t.id FOR UPDATE;
	DELETE FROM @schema@.conversation_messages WHERE key = c.key AND name = c.name AND tenant = c.tenant AND number = c.taken + 1 RETURNING fields INTO next;
	IF NOT FOUND THEN
		DELETE FROM @schema@.conversations WHERE key = c.key AND name = c.name AND tenant = c.tenant;
		RETURN;
	END IF;
	IF next[1][3]::integer < t.version THEN
		next[1][3] := t.version;
		next[1][11] := l.has_on_abort;
	END IF;
	UPDATE @schema@.conversations SET turn = next[1][1]::uuid, taken = taken + 1, listening = false WHERE key = c.key AND name = c.name AND tenant = c.tenant;
	PERFORM @schema@.start_conversation_turn(c.tenant, c.key, next);
END $$;

PERFORM @schema@.isolate(format('@schema@.%I', t)::regclass, 'tenant = @schema@.current_tenant()')
FROM unnest('{conversations,conversation_messages}'::name[]) t;

INSERT INTO @schema@.grants VALUES
	('TABLE', 'conversations', '{SELECT,INSERT,UPDATE,DELETE}'),
	('TABLE', 'conversation_messages', '{SELECT,INSERT,DELETE}');
INSERT INTO @schema@.grants SELECT 'FUNCTION', f, '{EXECUTE}'
FROM unnest('{start_conversation_turn,deliver_message,current_turn,receive_message,pass_conversation}'::name[]) f;
