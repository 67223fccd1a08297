-- The times of schedules are milliseconds since this row's, which is the Unix epoch. A
-- test that moves the store's times back so moves the schedules' calendar forward.
CREATE TABLE @schema@.schedule_clock (epoch_at timestamptz PRIMARY KEY);
INSERT INTO @schema@.schedule_clock VALUES ('epoch');

CREATE FUNCTION @schema@.schedule_time(p_at timestamptz) RETURNS bigint
LANGUAGE sql STABLE AS $$
	SELECT floor(extract(epoch FROM p_at - (SELECT min(epoch_at) FROM @schema@.schedule_clock)) * 1000)::bigint
$$;

-- The service's own schedules have the tenant '', which current_tenant() never is. next_tick
-- is the oldest tick that was neither started nor given up, and due when a node looks again.
-- The checks keep one row from failing the commit that moves many on.
CREATE TABLE @schema@.schedules (
	tenant    text NOT NULL CHECK (octet_length(tenant) <= 1024),
	name      text NOT NULL,
	key       text NOT NULL CHECK (octet_length(key) <= 255),
	cron      text NOT NULL,
	zone      text NOT NULL,
	catch_up  integer NOT NULL,
	stamp     uuid NOT NULL DEFAULT gen_random_uuid(),
	next_tick bigint NOT NULL CHECK (next_tick BETWEEN 0 AND 1e14),
	due       bigint NOT NULL CHECK (due BETWEEN 0 AND 1e14),
	missed    bigint NOT NULL DEFAULT 0,
	problem   text NOT NULL DEFAULT '',
	last_turn uuid,
	input     text NOT NULL,
	PRIMARY KEY (tenant, name, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX schedules_due ON @schema@.schedules (name, due) WHERE tenant <> '';
-- Only the search by tenant has this condition. Otherwise a plan made while the table was
-- empty could find each schedule by scanning those of its tenant.
CREATE INDEX schedules_of_tenant ON @schema@.schedules (name, tenant, due) WHERE due >= 0;

-- A row stands for the running nodes whose highest version of a turn is this one, with
-- this schedule for the service, or with an empty cron for none.
CREATE TABLE @schema@.schedulers (
	name     text NOT NULL,
	version  integer NOT NULL,
	cron     text NOT NULL,
	zone     text NOT NULL,
	catch_up integer NOT NULL,
	since    bigint NOT NULL,
	expires  bigint NOT NULL,
	PRIMARY KEY (name, version, cron, zone, catch_up)
);

-- A row is a turn's right to system mode. It repeats the code and the input, since the
-- restricted role can change those in turns, and RESTRICT keeps that role from giving the
-- id to another turn.
CREATE TABLE @schema@.service_ticks (
	turn    uuid NOT NULL,
	tenant  text NOT NULL,
	name    text NOT NULL,
	version integer NOT NULL,
	input   text NOT NULL,
	PRIMARY KEY (turn, tenant),
	FOREIGN KEY (turn, tenant) REFERENCES @schema@.turns ON DELETE CASCADE ON UPDATE RESTRICT
);

CREATE FUNCTION @schema@.set_schedule(p_tenant text, p_name text, p_key text, p_cron text, p_zone text, p_catch_up integer, p_input text, p_first bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
BEGIN
	INSERT INTO @schema@.schedules AS s (tenant, name, key, cron, zone, catch_up, input, next_tick, due)
	VALUES (p_tenant, p_name, p_key, p_cron, p_zone, p_catch_up, p_input, p_first, p_first)
	ON CONFLICT (tenant, name, key) DO UPDATE
	SET cron = p_cron, zone = p_zone, catch_up = p_catch_up, input = p_input, stamp = excluded.stamp, problem = '',
		next_tick = CASE WHEN (s.cron, s.zone) = (p_cron, p_zone) THEN s.next_tick ELSE p_first END,
		due = CASE WHEN (s.cron, s.zone) = (p_cron, p_zone) THEN s.next_tick ELSE p_first END
	WHERE (s.cron, s.zone, s.catch_up, s.input) <> (p_cron, p_zone, p_catch_up, p_input);
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
END $$;

CREATE FUNCTION @schema@.remove_schedule(p_tenant text, p_name text, p_key text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
BEGIN
	DELETE FROM @schema@.schedules WHERE tenant = p_tenant AND name = p_name AND key = p_key;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN FOUND;
END $$;

-- move_schedule is the owner's, and waits for no lock. p_tick is NULL, or one turn for start_turns.
CREATE FUNCTION @schema@.move_schedule(p_tenant text, p_name text, p_key text, p_stamp uuid,
	p_next bigint, p_due bigint, p_missed bigint, p_problem text, p_tick text[])
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	tick uuid := p_tick[1][1];
	stored text;
BEGIN
	PERFORM FROM @schema@.schedules WHERE tenant = p_tenant AND name = p_name AND key = p_key AND stamp = p_stamp FOR UPDATE SKIP LOCKED;
	IF NOT FOUND THEN
		RETURN false;
	END IF;
	UPDATE @schema@.schedules SET stamp = DEFAULT, next_tick = p_next, due = p_due, missed = p_missed, problem = p_problem,
		last_turn = coalesce(tick, last_turn)
	WHERE tenant = p_tenant AND name = p_name AND key = p_key RETURNING input INTO stored;
	IF tick IS NOT NULL AND p_tenant = '' THEN
		PERFORM @schema@.start_turns('(none)', p_tick);
		INSERT INTO @schema@.service_ticks VALUES (tick, '(none)', p_name, p_tick[1][3]::integer, p_tick[1][4]);
	ELSIF tick IS NOT NULL THEN
		p_tick[1][4] := stored;
		PERFORM @schema@.start_turns(p_tenant, p_tick);
	END IF;
	RETURN true;
END $$;

PERFORM @schema@.isolate(format('@schema@.%I', t)::regclass, 'tenant = @schema@.current_tenant()')
FROM unnest('{schedules,service_ticks}'::name[]) t;

INSERT INTO @schema@.grants VALUES
	('TABLE', 'schedule_clock', '{SELECT}'),
	('TABLE', 'schedules', '{SELECT,INSERT,UPDATE,DELETE}'),
	('TABLE', 'schedulers', '{}'),
	('TABLE', 'service_ticks', '{}');
INSERT INTO @schema@.grants SELECT 'FUNCTION', f, '{EXECUTE}'
FROM unnest('{schedule_time,set_schedule,remove_schedule}'::name[]) f;
