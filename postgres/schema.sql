-- Generated from a migrated database; DO NOT EDIT. After adding a migration, run:
--   scripts/test exec go test ./postgres -run SchemaFile -update-schema
--
-- The current schema, for reading: tables and then functions, each by name. It cannot
-- be applied, and leaves out the rows that migrations insert. "owner" stands for the
-- role that migrates, and "app" for the restricted role.

CREATE SCHEMA writegate;
GRANT USAGE ON SCHEMA writegate TO app;

-- Sums of the audit rows up to activity_position, for the operator's charts. step and start
-- are in seconds. The tenant '' has the sums over all tenants.
CREATE TABLE writegate.activity (
	step    bigint NOT NULL,
	start   bigint NOT NULL,
	tenant  text COLLATE "C" NOT NULL,
	action  text COLLATE "C" NOT NULL,
	outcome text COLLATE "C" NOT NULL,
	code    text COLLATE "C" NOT NULL,
	n       bigint NOT NULL,
	CONSTRAINT activity_pkey PRIMARY KEY (step, start, tenant, action, outcome, code)
) WITH (fillfactor=80);
ALTER TABLE writegate.activity ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.activity TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.activity USING (tenant = writegate.current_tenant());

-- Ids below the position that had no row when it passed them. One may still get a row from
-- writers, the virtual transactions that were writing audit rows then.
CREATE TABLE writegate.activity_gaps (
	first_id bigint NOT NULL,
	last_id  bigint NOT NULL,
	writers  text[] NOT NULL,
	CONSTRAINT activity_gaps_pkey PRIMARY KEY (first_id, last_id)
);

-- Its one row has the highest id of an audit row that was counted. Whoever changes the sums locks it first.
CREATE TABLE writegate.activity_position (
	only_row boolean NOT NULL DEFAULT true,
	counted  bigint NOT NULL,
	CONSTRAINT activity_position_pkey PRIMARY KEY (only_row),
	CONSTRAINT activity_position_only_row_check CHECK (only_row)
);

-- The sum of a tenant's rows in activity, for each length of step.
CREATE TABLE writegate.activity_totals (
	step   bigint NOT NULL,
	tenant text COLLATE "C" NOT NULL,
	n      bigint NOT NULL,
	CONSTRAINT activity_totals_pkey PRIMARY KEY (step, tenant)
) WITH (fillfactor=70);
ALTER TABLE writegate.activity_totals ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.activity_totals TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.activity_totals USING (tenant = writegate.current_tenant());

-- changes and data hold JSON as text, because jsonb refuses an escaped NUL.
CREATE TABLE writegate.audit (
	tenant        text NOT NULL,
	id            bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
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
	CONSTRAINT audit_pkey PRIMARY KEY (tenant, id)
);
CREATE INDEX audit_actor ON writegate.audit (actor_id, actor_kind, id);
-- A committed write does not touch this one.
CREATE INDEX audit_outcome ON writegate.audit (outcome, id) WHERE outcome <> 'committed'::text;
-- On an expression, so that only a query across tenants can use it. Otherwise the
-- planner might look for one tenant's old rows by walking through everyone's.
CREATE INDEX audit_position ON writegate.audit ((id + 0));
CREATE INDEX audit_request ON writegate.audit (request_id, id);
ALTER TABLE writegate.audit ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.audit TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.audit USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT ON writegate.audit TO app;

-- Imported audit rows have new ids and old times, while a search expects ids to follow the
-- clock. A row here says that the tenant's rows up to last_id were written at imported_at.
CREATE TABLE writegate.audit_imports (
	tenant      text NOT NULL,
	last_id     bigint NOT NULL,
	oldest_at   timestamptz NOT NULL,
	imported_at timestamptz NOT NULL,
	CONSTRAINT audit_imports_pkey PRIMARY KEY (tenant)
);
ALTER TABLE writegate.audit_imports ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.audit_imports TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.audit_imports USING (tenant = writegate.current_tenant());
GRANT SELECT ON writegate.audit_imports TO app;

CREATE TABLE writegate.channels (
	tenant    text COLLATE "C" NOT NULL,
	channel   text COLLATE "C" NOT NULL,
	base      bigint NOT NULL,
	trimmed   bigint NOT NULL,
	head      bigint NOT NULL,
	-- NULL while the channel's log is empty.
	oldest_at timestamptz,
	used_at   timestamptz NOT NULL,
	CONSTRAINT channels_pkey PRIMARY KEY (tenant, channel)
) WITH (fillfactor=70);
CREATE INDEX channels_oldest_at_idx ON writegate.channels (oldest_at);
ALTER TABLE writegate.channels ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.channels TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.channels USING (tenant = writegate.current_tenant());
GRANT SELECT ON writegate.channels TO app;

-- The unread messages. Each is the turn that it may come to start, as start_turns reads it.
CREATE TABLE writegate.conversation_messages (
	key        text NOT NULL,
	name       text NOT NULL,
	tenant     text NOT NULL,
	number     bigint NOT NULL,
	created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	fields     text[] NOT NULL,
	CONSTRAINT conversation_messages_pkey PRIMARY KEY (key, name, tenant, number)
) WITH (autovacuum_vacuum_scale_factor=0.02);
ALTER TABLE writegate.conversation_messages ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.conversation_messages TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.conversation_messages USING (tenant = writegate.current_tenant());
GRANT DELETE, INSERT, SELECT ON writegate.conversation_messages TO app;

-- A row exists while a key has an unfinished turn. Only the holder of that turn's lock
-- changes it, so deliveries commit in the order of their numbers, and there is no second
-- lock to deadlock with. Each of them writes the row, so an older snapshot fails on it.
CREATE TABLE writegate.conversations (
	key       text NOT NULL,
	name      text NOT NULL,
	tenant    text NOT NULL,
	turn      uuid NOT NULL,
	delivered bigint NOT NULL DEFAULT 0,
	taken     bigint NOT NULL DEFAULT 0,
	-- A Receive has found no message, so the next must wake the turn.
	listening boolean NOT NULL DEFAULT false,
	CONSTRAINT conversations_pkey PRIMARY KEY (key, name, tenant)
) WITH (fillfactor=80);
ALTER TABLE writegate.conversations ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.conversations TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.conversations USING (tenant = writegate.current_tenant());
GRANT DELETE, INSERT, SELECT, UPDATE ON writegate.conversations TO app;

-- A row exists while the sink is owed the events above position, up to head.
-- Under a claim, due_at is the end of its lease.
CREATE TABLE writegate.deliveries (
	tenant   text COLLATE "C" NOT NULL,
	channel  text COLLATE "C" NOT NULL,
	sink     text COLLATE "C" NOT NULL,
	position bigint NOT NULL,
	head     bigint NOT NULL,
	due_at   timestamptz,
	claim    uuid,
	attempts integer NOT NULL DEFAULT 0,
	parked   boolean NOT NULL DEFAULT false,
	error    text NOT NULL DEFAULT ''::text,
	CONSTRAINT deliveries_pkey PRIMARY KEY (tenant, channel, sink)
) WITH (fillfactor=70);
-- Only the relay writes this table, and it has a row only for a channel that a sink is
-- still owed. So building the index holds up no action.
CREATE INDEX deliveries_of_tenant ON writegate.deliveries (sink, tenant, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_sink_due_at_idx ON writegate.deliveries (sink, due_at) WHERE due_at IS NOT NULL;
CREATE TRIGGER delivery_ended AFTER DELETE ON writegate.deliveries FOR EACH ROW EXECUTE FUNCTION writegate.resume_pruning();
CREATE TRIGGER delivery_moved AFTER UPDATE OF "position" ON writegate.deliveries FOR EACH ROW WHEN (new."position" <> old."position") EXECUTE FUNCTION writegate.resume_pruning();
ALTER TABLE writegate.deliveries ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.deliveries TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.deliveries USING (tenant = writegate.current_tenant());

CREATE TABLE writegate.events (
	tenant     text COLLATE "C" NOT NULL,
	channel    text COLLATE "C" NOT NULL,
	position   bigint NOT NULL,
	public_id  uuid NOT NULL,
	name       text NOT NULL,
	trace      text NOT NULL DEFAULT ''::text,
	data       text NOT NULL,
	created_at timestamptz NOT NULL,
	CONSTRAINT events_pkey PRIMARY KEY (tenant, channel, "position")
);
ALTER TABLE writegate.events ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.events TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.events USING (tenant = writegate.current_tenant());
GRANT SELECT ON writegate.events TO app;

-- What a restricted role may do with each of the gate's objects, and nothing
-- more. A migration adds its rows, and ends with apply_grants.
CREATE TABLE writegate.grants (
	kind       text NOT NULL,
	object     name NOT NULL,
	privileges text[] NOT NULL,
	CONSTRAINT grants_pkey PRIMARY KEY (kind, object),
	CONSTRAINT grants_kind_check CHECK (kind = ANY (ARRAY['TABLE'::text, 'FUNCTION'::text]))
);
GRANT SELECT ON writegate.grants TO app;

-- Renewals go here. Above READ COMMITTED, a renewal of the claim's own rows
-- would fail the commit that it is meant to protect.
CREATE TABLE writegate.heartbeats (
	tenant            text NOT NULL,
	owner             uuid NOT NULL,
	reservation_until timestamptz,
	lease_until       timestamptz,
	CONSTRAINT heartbeats_pkey PRIMARY KEY (tenant, owner)
) WITH (fillfactor=70);
ALTER TABLE writegate.heartbeats ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.heartbeats TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.heartbeats USING (tenant = writegate.current_tenant());
GRANT DELETE, INSERT, SELECT, UPDATE ON writegate.heartbeats TO app;

CREATE TABLE writegate.idempotency (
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
	CONSTRAINT idempotency_pkey PRIMARY KEY (tenant, key)
) WITH (fillfactor=85);
CREATE INDEX idempotency_sweep_at_idx ON writegate.idempotency (sweep_at);
ALTER TABLE writegate.idempotency ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.idempotency TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.idempotency USING (tenant = writegate.current_tenant());
GRANT DELETE, INSERT, SELECT, UPDATE ON writegate.idempotency TO app;

-- A free lease has no owner. Its row stays for the sake of the token.
CREATE TABLE writegate.leases (
	tenant     text NOT NULL,
	key        bytea NOT NULL,
	owner      uuid,
	token      bigint NOT NULL,
	held_until timestamptz NOT NULL,
	CONSTRAINT leases_pkey PRIMARY KEY (tenant, key)
) WITH (fillfactor=70);
ALTER TABLE writegate.leases ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.leases TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.leases USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT, UPDATE ON writegate.leases TO app;

-- The restricted roles that get only some protected tables. A restore keeps the name,
-- and loads the row even where the role is missing. A rename keeps the id.
CREATE TABLE writegate.limited_roles (
	name   name NOT NULL,
	id     oid NOT NULL,
	tables regclass[] NOT NULL,
	CONSTRAINT limited_roles_pkey PRIMARY KEY (name)
);
GRANT SELECT ON writegate.limited_roles TO app;

CREATE UNLOGGED TABLE writegate.live_events (
	tenant     text COLLATE "C" NOT NULL,
	channel    text COLLATE "C" NOT NULL,
	tick       bigint NOT NULL,
	expires_at timestamptz NOT NULL,
	events     text NOT NULL,
	CONSTRAINT live_events_pkey PRIMARY KEY (tenant, channel, tick)
);
CREATE INDEX live_events_expires_at_idx ON writegate.live_events (expires_at);
ALTER TABLE writegate.live_events ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.live_events TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.live_events USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT ON writegate.live_events TO app;

CREATE UNLOGGED TABLE writegate.live_ticks (
	tick       bigint NOT NULL,
	channels   bigint[] NOT NULL,
	bytes      integer NOT NULL,
	expires_at timestamptz NOT NULL,
	CONSTRAINT live_ticks_pkey PRIMARY KEY (tick)
);
GRANT INSERT, SELECT ON writegate.live_ticks TO app;

CREATE TABLE writegate.migrations (
	version    integer NOT NULL,
	applied_at timestamptz NOT NULL DEFAULT now(),
	CONSTRAINT migrations_pkey PRIMARY KEY (version)
);
GRANT SELECT ON writegate.migrations TO app;

CREATE TABLE writegate.outbox (
	id         bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
	public_id  uuid NOT NULL,
	tenant     text NOT NULL,
	channel    text NOT NULL,
	name       text NOT NULL,
	trace      text NOT NULL DEFAULT ''::text,
	data       text NOT NULL,
	created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	CONSTRAINT outbox_pkey PRIMARY KEY (id)
);
ALTER TABLE writegate.outbox ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.outbox TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.outbox USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT ON writegate.outbox TO app;

CREATE TABLE writegate.rate_buckets (
	tenant    text NOT NULL,
	key       bytea NOT NULL,
	used      bigint NOT NULL,
	resets_at timestamptz NOT NULL,
	CONSTRAINT rate_buckets_pkey PRIMARY KEY (tenant, key)
) WITH (fillfactor=70);
ALTER TABLE writegate.rate_buckets ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.rate_buckets TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.rate_buckets USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT, UPDATE ON writegate.rate_buckets TO app;

-- One row. A new channel begins at channel_floor, which is at or above the last
-- position of every forgotten one. What had committed by drained_at is numbered.
CREATE TABLE writegate.relay (
	id            uuid NOT NULL DEFAULT gen_random_uuid(),
	tick          bigint NOT NULL DEFAULT 0,
	channel_floor bigint NOT NULL DEFAULT 0,
	drained_at    timestamptz NOT NULL DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone,
	CONSTRAINT relay_pkey PRIMARY KEY (id)
);
GRANT SELECT ON writegate.relay TO app;

-- The name of each role that was ever given access. A restore keeps these where it
-- cannot keep restricted_roles, whose rows load only if their roles exist.
CREATE TABLE writegate.restricted_names (
	name name NOT NULL,
	CONSTRAINT restricted_names_pkey PRIMARY KEY (name)
);
GRANT SELECT ON writegate.restricted_names TO app;

CREATE TABLE writegate.restricted_roles (
	role regrole NOT NULL,
	CONSTRAINT restricted_roles_pkey PRIMARY KEY (role)
);
GRANT SELECT ON writegate.restricted_roles TO app;

-- A row here is only a lock. An advisory lock would not do: above READ COMMITTED
-- the waiter must also fail, because its snapshot is older than the wait.
CREATE TABLE writegate.revisions (
	tenant    text NOT NULL,
	key       bytea NOT NULL,
	locked_at timestamptz NOT NULL DEFAULT now(),
	CONSTRAINT revisions_pkey PRIMARY KEY (tenant, key)
) WITH (fillfactor=70);
ALTER TABLE writegate.revisions ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.revisions TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.revisions USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT, UPDATE ON writegate.revisions TO app;

CREATE TABLE writegate.rules (
	kind         text NOT NULL,
	subject      text NOT NULL,
	network      cidr,
	reason       text NOT NULL,
	until        timestamptz,
	allow_owners boolean NOT NULL,
	CONSTRAINT rules_pkey PRIMARY KEY (kind, subject)
);
CREATE INDEX rules_network_idx ON writegate.rules USING gist (network inet_ops);
GRANT SELECT ON writegate.rules TO app;

-- The times of schedules are milliseconds since this row's, which is the Unix epoch. A
-- test that moves the store's times back so moves the schedules' calendar forward.
CREATE TABLE writegate.schedule_clock (
	epoch_at timestamptz NOT NULL,
	CONSTRAINT schedule_clock_pkey PRIMARY KEY (epoch_at)
);
GRANT SELECT ON writegate.schedule_clock TO app;

-- A row stands for the running nodes whose highest version of a turn is this one, with
-- this schedule for the service, or with an empty cron for none.
CREATE TABLE writegate.schedulers (
	name     text NOT NULL,
	version  integer NOT NULL,
	cron     text NOT NULL,
	zone     text NOT NULL,
	catch_up integer NOT NULL,
	since    bigint NOT NULL,
	expires  bigint NOT NULL,
	CONSTRAINT schedulers_pkey PRIMARY KEY (name, version, cron, zone, catch_up)
);

-- The service's own schedules have the tenant '', which current_tenant() never is. next_tick
-- is the oldest tick that was neither started nor given up, and due when a node looks again.
-- The checks keep one row from failing the commit that moves many on.
CREATE TABLE writegate.schedules (
	tenant    text NOT NULL,
	name      text NOT NULL,
	key       text NOT NULL,
	cron      text NOT NULL,
	zone      text NOT NULL,
	catch_up  integer NOT NULL,
	stamp     uuid NOT NULL DEFAULT gen_random_uuid(),
	next_tick bigint NOT NULL,
	due       bigint NOT NULL,
	missed    bigint NOT NULL DEFAULT 0,
	problem   text NOT NULL DEFAULT ''::text,
	last_turn uuid,
	input     text NOT NULL,
	CONSTRAINT schedules_pkey PRIMARY KEY (tenant, name, key),
	CONSTRAINT schedules_due_check CHECK (due >= 0 AND due::numeric <= '100000000000000'::numeric),
	CONSTRAINT schedules_key_check CHECK (octet_length(key) <= 255),
	CONSTRAINT schedules_next_tick_check CHECK (next_tick >= 0 AND next_tick::numeric <= '100000000000000'::numeric),
	CONSTRAINT schedules_tenant_check CHECK (octet_length(tenant) <= 1024)
) WITH (autovacuum_vacuum_scale_factor=0.02);
CREATE INDEX schedules_due ON writegate.schedules (name, due) WHERE tenant <> ''::text;
-- Only the search by tenant has this condition. Otherwise a plan made while the table was
-- empty could find each schedule by scanning those of its tenant.
CREATE INDEX schedules_of_tenant ON writegate.schedules (name, tenant, due) WHERE due >= 0;
ALTER TABLE writegate.schedules ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.schedules TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.schedules USING (tenant = writegate.current_tenant());
GRANT DELETE, INSERT, SELECT, UPDATE ON writegate.schedules TO app;

-- A row is a turn's right to system mode. It repeats the code and the input, since the
-- restricted role can change those in turns, and RESTRICT keeps that role from giving the
-- id to another turn.
CREATE TABLE writegate.service_ticks (
	turn    uuid NOT NULL,
	tenant  text NOT NULL,
	name    text NOT NULL,
	version integer NOT NULL,
	input   text NOT NULL,
	CONSTRAINT service_ticks_pkey PRIMARY KEY (turn, tenant),
	CONSTRAINT service_ticks_turn_tenant_fkey FOREIGN KEY (turn, tenant) REFERENCES writegate.turns(id, tenant) ON UPDATE RESTRICT ON DELETE CASCADE
);
ALTER TABLE writegate.service_ticks ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.service_ticks TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.service_ticks USING (tenant = writegate.current_tenant());

CREATE TABLE writegate.sessions (
	id            text NOT NULL,
	actor_kind    text NOT NULL,
	actor_id      text NOT NULL,
	locale        text NOT NULL,
	token_hash    bytea NOT NULL,
	previous_hash bytea,
	salt          bytea,
	created_at    timestamptz NOT NULL,
	issued_at     timestamptz NOT NULL,
	-- When the current token was first presented, if it replaced another.
	first_used_at timestamptz,
	idle_until    timestamptz NOT NULL,
	expires_at    timestamptz NOT NULL,
	revoked_at    timestamptz,
	CONSTRAINT sessions_pkey PRIMARY KEY (id),
	CONSTRAINT sessions_previous_hash_key UNIQUE (previous_hash),
	CONSTRAINT sessions_token_hash_key UNIQUE (token_hash)
) WITH (fillfactor=85);
CREATE INDEX sessions_actor_kind_actor_id_idx ON writegate.sessions (actor_kind, actor_id);
GRANT INSERT, SELECT, UPDATE ON writegate.sessions TO app;

CREATE TABLE writegate.sinks (
	name text COLLATE "C" NOT NULL,
	CONSTRAINT sinks_pkey PRIMARY KEY (name)
);

-- The keys are hashes, so every node may read them.
CREATE TABLE writegate.ticks (
	tick     bigint NOT NULL,
	channels bigint[] NOT NULL,
	tags     bigint[] NOT NULL,
	CONSTRAINT ticks_pkey PRIMARY KEY (tick)
);
GRANT SELECT ON writegate.ticks TO app;

-- The greatest token of any lease that was swept.
CREATE TABLE writegate.token_floor (
	one   boolean NOT NULL DEFAULT true,
	token bigint NOT NULL,
	CONSTRAINT token_floor_pkey PRIMARY KEY (one),
	CONSTRAINT token_floor_one_check CHECK (one)
);
GRANT SELECT ON writegate.token_floor TO app;

-- While any transaction is open, the index entries of the turns that ran since it began
-- cannot be removed, and a search from an index's start passes them all. So a node
-- remembers where each search ended, and this table tells it what has since been put
-- before that place. Its lane is 'ready', 'timer' or, for the end of a claim, 'claim'.
CREATE TABLE writegate.turn_arrivals (
	xid    xid8 NOT NULL DEFAULT pg_current_xact_id(),
	tenant text NOT NULL,
	lane   text NOT NULL,
	due_at timestamptz NOT NULL,
	-- Unix time, so that a test which moves the store's clock sweeps no unread row.
	second bigint NOT NULL DEFAULT date_part('epoch'::text, clock_timestamp())
);
CREATE INDEX turn_arrivals_xid_idx ON writegate.turn_arrivals (xid);
ALTER TABLE writegate.turn_arrivals ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.turn_arrivals TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.turn_arrivals USING (tenant = writegate.current_tenant());
GRANT INSERT ON writegate.turn_arrivals TO app;

-- until is the time limit or, once it is known not to have been sent, the end of
-- the pause that the receiver asked for.
CREATE TABLE writegate.turn_attempts (
	turn       uuid NOT NULL,
	tenant     text NOT NULL,
	step       text NOT NULL,
	number     integer NOT NULL,
	claim      uuid NOT NULL,
	outcome    text NOT NULL DEFAULT 'unreported'::text,
	error      text NOT NULL DEFAULT ''::text,
	waived     boolean NOT NULL DEFAULT false,
	created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
	until      timestamptz NOT NULL,
	CONSTRAINT turn_attempts_pkey PRIMARY KEY (turn, tenant, step, number),
	CONSTRAINT turn_attempts_turn_tenant_fkey FOREIGN KEY (turn, tenant) REFERENCES writegate.turns(id, tenant) ON DELETE CASCADE
);
ALTER TABLE writegate.turn_attempts ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.turn_attempts TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.turn_attempts USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT, UPDATE ON writegate.turn_attempts TO app;

-- A renewal changes only this row, so it neither waits for a step's transaction nor
-- fails it above READ COMMITTED. A takeover deletes it, so the two exclude each other.
CREATE TABLE writegate.turn_claims (
	claim      uuid NOT NULL,
	tenant     text NOT NULL,
	turn       uuid NOT NULL,
	held_until timestamptz NOT NULL,
	CONSTRAINT turn_claims_pkey PRIMARY KEY (claim, tenant)
) WITH (fillfactor=70);
-- The table has a row for each running turn, so this takes a moment.
CREATE INDEX turn_claims_expiry ON writegate.turn_claims (held_until);
CREATE TRIGGER claim_arrived AFTER INSERT OR UPDATE OF held_until ON writegate.turn_claims FOR EACH ROW WHEN (new.held_until < (clock_timestamp() + '00:00:05'::interval)) EXECUTE FUNCTION writegate.note_arrival();
ALTER TABLE writegate.turn_claims ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.turn_claims TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.turn_claims USING (tenant = writegate.current_tenant());
GRANT DELETE, INSERT, SELECT, UPDATE ON writegate.turn_claims TO app;

-- Finds an effect by its key. correction is a later confirmation's result, kept in case
-- the first turns out not to decode.
CREATE TABLE writegate.turn_effects (
	key        text NOT NULL,
	tenant     text NOT NULL,
	turn       uuid NOT NULL,
	step       text NOT NULL,
	confirmed  boolean NOT NULL DEFAULT false,
	correction text,
	CONSTRAINT turn_effects_pkey PRIMARY KEY (key, tenant),
	CONSTRAINT turn_effects_turn_tenant_fkey FOREIGN KEY (turn, tenant) REFERENCES writegate.turns(id, tenant) ON DELETE CASCADE
);
CREATE INDEX turn_effects_turn ON writegate.turn_effects (turn);
ALTER TABLE writegate.turn_effects ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.turn_effects TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.turn_effects USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT, UPDATE ON writegate.turn_effects TO app;

-- What a turn has beyond its row. Most turns have no row here.
--
-- A turn that has failed or was cancelled is aborting until its step has stopped and its
-- OnAbort has run. It stays unfinished meanwhile, and its version is negated, so that only
-- a node which has that OnAbort claims it.
CREATE TABLE writegate.turn_links (
	turn          uuid NOT NULL,
	tenant        text NOT NULL,
	priority      integer NOT NULL DEFAULT 0,
	has_on_abort  boolean NOT NULL DEFAULT false,
	conversation  text,
	-- A message came while the turn was running, and so woke nobody.
	missed_wake   boolean NOT NULL DEFAULT false,
	parent        uuid,
	-- One for each ancestor: its order key, or NULL.
	ancestor_keys text[] NOT NULL DEFAULT '{}'::text[],
	-- The parent's steps that join this turn.
	joins         text[] NOT NULL DEFAULT '{}'::text[],
	-- The claim of a cancelled run that has not ended yet.
	stopping      uuid,
	-- How Run ended, once the turn has begun to abort.
	ending        text,
	ended_at      timestamptz,
	step          text,
	error         text,
	result        text,
	CONSTRAINT turn_links_pkey PRIMARY KEY (turn, tenant),
	CONSTRAINT turn_links_turn_tenant_fkey FOREIGN KEY (turn, tenant) REFERENCES writegate.turns(id, tenant) ON DELETE CASCADE
);
CREATE INDEX turn_links_parent ON writegate.turn_links (parent, tenant) WHERE parent IS NOT NULL;
ALTER TABLE writegate.turn_links ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.turn_links TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.turn_links USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT, UPDATE ON writegate.turn_links TO app;

-- The step that a turn has been in for a while. A row counts only while its claim lives.
CREATE TABLE writegate.turn_slow_steps (
	turn       uuid NOT NULL,
	tenant     text NOT NULL,
	claim      uuid NOT NULL,
	step       text NOT NULL,
	started_at timestamptz NOT NULL,
	CONSTRAINT turn_slow_steps_pkey PRIMARY KEY (turn, tenant),
	CONSTRAINT turn_slow_steps_turn_tenant_fkey FOREIGN KEY (turn, tenant) REFERENCES writegate.turns(id, tenant) ON DELETE CASCADE
);
ALTER TABLE writegate.turn_slow_steps ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.turn_slow_steps TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.turn_slow_steps USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT, UPDATE ON writegate.turn_slow_steps TO app;

-- The rows of kind 'effect' are the ledger. stray is 1 for one that a diverged
-- replay passed by, and 2 once an operator has excused that.
CREATE TABLE writegate.turn_steps (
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
	CONSTRAINT turn_steps_pkey PRIMARY KEY (turn, tenant, name),
	CONSTRAINT turn_steps_turn_tenant_fkey FOREIGN KEY (turn, tenant) REFERENCES writegate.turns(id, tenant) ON DELETE CASCADE
);
ALTER TABLE writegate.turn_steps ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.turn_steps TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.turn_steps USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT, UPDATE ON writegate.turn_steps TO app;

-- Where each branch stopped when its turn was last released. unread marks an effect whose
-- result the code could not decode. until ends a pause, or else is the time of the release.
CREATE TABLE writegate.turn_stops (
	turn     uuid NOT NULL,
	tenant   text NOT NULL,
	step     text NOT NULL,
	state    text NOT NULL,
	reason   text NOT NULL,
	error    text NOT NULL,
	failures integer NOT NULL,
	unread   boolean NOT NULL,
	until    timestamptz NOT NULL,
	CONSTRAINT turn_stops_pkey PRIMARY KEY (turn, tenant, step),
	CONSTRAINT turn_stops_turn_tenant_fkey FOREIGN KEY (turn, tenant) REFERENCES writegate.turns(id, tenant) ON DELETE CASCADE
);
ALTER TABLE writegate.turn_stops ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.turn_stops TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.turn_stops USING (tenant = writegate.current_tenant());
GRANT DELETE, INSERT, SELECT ON writegate.turn_stops TO app;

-- lane is what a pending or waiting turn waits for: 'ready' for a worker, 'timer'
-- for due_at, 'behind' for its order key. Each lane has its own index, so that
-- sleeping and queued turns are never in the way of a claim.
CREATE TABLE writegate.turns (
	id          uuid NOT NULL,
	tenant      text NOT NULL,
	seq         bigint NOT NULL GENERATED ALWAYS AS IDENTITY,
	name        text NOT NULL,
	version     integer NOT NULL,
	start_key   text,
	order_key   text,
	holds_key   boolean NOT NULL DEFAULT false,
	state       text NOT NULL DEFAULT 'pending'::text,
	lane        text,
	due_at      timestamptz,
	claim       uuid,
	-- former is the last claim that ran out, and progress the steps settled by then.
	former      uuid,
	progress    integer NOT NULL DEFAULT 0,
	reason      text NOT NULL DEFAULT ''::text,
	step        text NOT NULL DEFAULT ''::text,
	error       text NOT NULL DEFAULT ''::text,
	runs        integer NOT NULL DEFAULT 0,
	failures    integer NOT NULL DEFAULT 0,
	crashes     integer NOT NULL DEFAULT 0,
	keep        interval NOT NULL,
	created_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
	finished_at timestamptz,
	expires_at  timestamptz,
	trace       text NOT NULL DEFAULT ''::text,
	input       text NOT NULL,
	result      text NOT NULL DEFAULT ''::text,
	CONSTRAINT turns_pkey PRIMARY KEY (id, tenant)
) WITH (autovacuum_vacuum_scale_factor=0.02);
CREATE INDEX turns_expiry ON writegate.turns (expires_at) WHERE expires_at IS NOT NULL;
CREATE UNIQUE INDEX turns_holder ON writegate.turns (order_key, tenant) WHERE holds_key;
CREATE INDEX turns_newest ON writegate.turns (seq);
CREATE INDEX turns_order ON writegate.turns (order_key, tenant, seq) WHERE order_key IS NOT NULL AND finished_at IS NULL;
CREATE INDEX turns_ready ON writegate.turns (name, version, tenant, due_at, seq) WHERE lane = 'ready'::text;
CREATE UNIQUE INDEX turns_start ON writegate.turns (start_key, name, tenant) WHERE start_key IS NOT NULL;
CREATE INDEX turns_stopped ON writegate.turns (seq) WHERE state = ANY (ARRAY['in_doubt'::text, 'parked'::text, 'failed'::text]);
-- Only listing by tenant can use this one, since only that bounds seq. Otherwise a
-- plan made while the table was empty could find each turn by scanning its tenant.
CREATE INDEX turns_tenant ON writegate.turns (tenant, seq) WHERE seq > 0;
CREATE INDEX turns_timer ON writegate.turns (due_at) WHERE lane = 'timer'::text;
CREATE TRIGGER turn_arrived AFTER INSERT OR UPDATE OF lane, due_at ON writegate.turns FOR EACH ROW WHEN (new.lane = ANY (ARRAY['ready'::text, 'timer'::text])) EXECUTE FUNCTION writegate.note_arrival();
CREATE TRIGGER turn_readied BEFORE UPDATE OF lane ON writegate.turns FOR EACH ROW WHEN (new.lane = 'ready'::text AND (old.lane = 'timer'::text OR new.due_at IS DISTINCT FROM old.due_at)) EXECUTE FUNCTION writegate.give_head_start();
ALTER TABLE writegate.turns ENABLE ROW LEVEL SECURITY;
CREATE POLICY writegate_owner ON writegate.turns TO owner USING (true);
CREATE POLICY writegate_tenant ON writegate.turns USING (tenant = writegate.current_tenant());
GRANT INSERT, SELECT, UPDATE ON writegate.turns TO app;

-- Like sessions, these rows belong to no tenant. A key is a hash, and a value is
-- encrypted under a secret that the database never sees.
CREATE TABLE writegate.vault (
	key        bytea NOT NULL,
	value      bytea NOT NULL,
	expires_at timestamptz NOT NULL,
	CONSTRAINT vault_pkey PRIMARY KEY (key)
);
CREATE INDEX vault_expires_at_idx ON writegate.vault (expires_at);
GRANT DELETE, INSERT, SELECT, UPDATE ON writegate.vault TO app;

-- Its value means nothing. Setting it writes WAL, but holds no lock and leaves no dead row.
CREATE SEQUENCE writegate.standby_mark;
GRANT UPDATE ON writegate.standby_mark TO app;

-- abandon_key is release for a claim whose transaction may still hold its locks, because its
-- connection broke. If p_may_insert, that transaction's result and COMMIT may be on their
-- way. reserve_key has then waited for them or got ahead of them, and while the transaction
-- lives the row has to stay, run out, for them to fail on.
CREATE FUNCTION writegate.abandon_key(p_tenant text, p_claim uuid, p_key bytea, p_may_insert boolean) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	was text := writegate.fate(p_tenant, p_claim, p_key, NULL);
	holder record;
BEGIN
	FOR look IN 1 .. 20 LOOP
		SELECT * INTO holder FROM writegate.key_holder(p_tenant, p_key, p_claim);
		EXIT WHEN was = 'committed' OR holder.is_claim IS NOT TRUE;
		EXIT WHEN look = 1 AND NOT writegate.end_backend(holder.pid);
		PERFORM pg_sleep(0.002);
	END LOOP;
	IF was = 'held' AND holder.is_claim AND p_may_insert THEN
		UPDATE writegate.idempotency i SET hash = '', held_until = now(), keep_until = now() WHERE i.tenant = p_tenant AND i.key = p_key;
		DELETE FROM writegate.heartbeats h WHERE h.tenant = p_tenant AND h.owner = p_claim;
		RETURN was;
	END IF;
	RETURN writegate.release(p_tenant, p_claim, p_key, NULL);
END $$;
GRANT EXECUTE ON FUNCTION writegate.abandon_key TO app;

-- Nodes of format 1 call admit. Through admit_call they meet the others at the same lock.
CREATE FUNCTION writegate.admit(
	p_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea,
	p_hashes bytea[], p_life bigint, p_keep bigint, p_lease_life bigint,
	p_rate_tenant text, p_rate_key bytea, p_limit bigint, p_window bigint,
	p_confirm boolean, p_tokens bytea[], p_idle bigint, p_slack bigint, p_grace bigint, p_actor text, p_address inet,
	OUT verdict text, OUT block json, OUT stored bytea, OUT remaining bigint, OUT reset_in bigint, OUT fence bigint)
LANGUAGE plpgsql AS $$
BEGIN
	SELECT * INTO verdict, block, stored, remaining, reset_in, fence
	FROM writegate.admit_call(p_tenant, p_claim, p_key, p_lease_key, p_hashes, p_life, p_keep, p_lease_life,
		p_rate_tenant, p_rate_key, p_limit, p_window, p_confirm, p_tokens, p_idle, p_slack, p_grace, p_actor, p_address, 1,
		writegate.key_lock(p_tenant, p_key));
END $$;
GRANT EXECUTE ON FUNCTION writegate.admit TO app;

-- admit_call runs in a transaction of its own, which is not flushed: if a crash loses
-- it, finish finds no claim; otherwise the flush of the write covers it.
--
-- PL/pgSQL sets up each statement and expression anew in every transaction, which
-- costs more than running it. So each step first tries the usual case in one plain
-- statement, and leaves every other case to the function that knows them all.
CREATE FUNCTION writegate.admit_call(
	p_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea,
	p_hashes bytea[], p_life bigint, p_keep bigint, p_lease_life bigint,
	p_rate_tenant text, p_rate_key bytea, p_limit bigint, p_window bigint,
	p_confirm boolean, p_tokens bytea[], p_idle bigint, p_slack bigint, p_grace bigint, p_actor text, p_address inet, p_cost bigint, p_lock bigint,
	OUT verdict text, OUT block json, OUT stored bytea, OUT remaining bigint, OUT reset_in bigint, OUT fence bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
	prior writegate.idempotency;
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
	SELECT EXISTS (SELECT FROM writegate.rules), (
		SELECT s.actor_kind || ':' || s.actor_id FROM writegate.sessions s
		WHERE s.token_hash = p_tokens[1] AND writegate.is_live(s) AND (s.previous_hash IS NULL OR s.first_used_at IS NOT NULL)
			AND s.idle_until >= clock_timestamp() + writegate.micros(p_idle - p_slack)),
		EXISTS (SELECT FROM writegate.idempotency i WHERE i.tenant = p_tenant AND i.key = p_key)
	INTO ruled, session_actor, known;
	IF ruled OR p_tokens IS NOT NULL AND session_actor IS NULL THEN
		IF p_tokens IS NOT NULL AND session_actor IS NULL OR writegate.any_rule(p_tenant, p_address, coalesce(session_actor, p_actor)) THEN
			IF p_confirm THEN
				IF NOT writegate.is_clear(p_tokens, p_idle, p_slack, p_grace, p_actor, p_address) THEN
					verdict := 'unclear';
					RETURN;
				END IF;
			END IF;
			block := writegate.tenant_block(p_tenant);
			IF block IS NOT NULL THEN
				verdict := 'blocked';
				RETURN;
			END IF;
		END IF;
	END IF;

	IF known OR NOT locked THEN
		IF NOT locked THEN
			verdict := writegate.await_key(p_tenant, p_key, p_hashes);
			IF verdict IS NOT NULL THEN
				RETURN;
			END IF;
		END IF;
		SELECT * INTO prior FROM writegate.idempotency i WHERE i.tenant = p_tenant AND i.key = p_key FOR UPDATE;
		IF FOUND AND (prior.completed OR prior.owner <> p_claim) THEN
			moment := clock_timestamp();
			alive := NOT prior.completed;
			IF alive AND prior.held_until <= moment THEN
				alive := EXISTS (SELECT FROM writegate.heartbeats h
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
		UPDATE writegate.rate_buckets b SET used = b.used + p_cost
		WHERE b.tenant = p_rate_tenant AND b.key = p_rate_key AND p_cost <= p_limit - b.used AND b.resets_at > clock_timestamp()
		RETURNING p_limit - b.used, greatest(writegate.in_micros(b.resets_at - clock_timestamp()), 1) INTO remaining, reset_in;
		IF NOT FOUND THEN
			ignored := set_config('writegate.tenant', p_rate_tenant, true);
			-- All of the cost or none. Both columns go by one reading of the clock.
			INSERT INTO writegate.rate_buckets AS b SELECT p_rate_tenant, p_rate_key, p_cost, clock_timestamp() + writegate.micros(p_window) WHERE p_cost <= p_limit
			ON CONFLICT (tenant, key) DO UPDATE SET (used, resets_at) = (
				SELECT CASE WHEN b.resets_at > at THEN b.used + p_cost ELSE p_cost END,
					CASE WHEN b.resets_at > at THEN b.resets_at ELSE at + writegate.micros(p_window) END
				FROM (SELECT clock_timestamp()) clock (at))
			WHERE b.used + p_cost <= p_limit OR b.resets_at <= clock_timestamp()
			RETURNING p_limit - b.used, greatest(writegate.in_micros(b.resets_at - clock_timestamp()), 1) INTO remaining, reset_in;
			IF NOT FOUND THEN
				SELECT 'rate_limited', greatest(p_limit - coalesce(max(b.used), 0), 0), greatest(writegate.in_micros(max(b.resets_at) - clock_timestamp()), 1)
				INTO verdict, remaining, reset_in FROM writegate.rate_buckets b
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
		UPDATE writegate.leases l SET owner = p_claim, held_until = clock_timestamp() + writegate.micros(p_lease_life),
			token = writegate.next_token(l.token)
		WHERE l.tenant = p_tenant AND l.key = p_lease_key AND l.owner IS NULL
		RETURNING l.token, l.held_until < clock_timestamp() + writegate.micros(p_lease_life - 5000) INTO fence, waited;
		IF NOT FOUND THEN
			-- Free leases are swept, so most are new.
			INSERT INTO writegate.leases AS l
			SELECT p_tenant, p_lease_key, p_claim, writegate.next_token(f.token), clock_timestamp() + writegate.micros(p_lease_life) FROM writegate.token_floor f
			ON CONFLICT DO NOTHING
			RETURNING l.token, l.held_until < clock_timestamp() + writegate.micros(p_lease_life - 5000) INTO fence, waited;
		END IF;
		IF NOT FOUND THEN
			fence := writegate.take_lease(p_tenant, p_claim, p_lease_key, p_lease_life);
			IF fence IS NULL THEN
				verdict := 'lease_busy';
			END IF;
		ELSIF waited THEN
			-- A statement computes its values before it waits for the row's lock.
			UPDATE writegate.leases l SET held_until = clock_timestamp() + writegate.micros(p_lease_life)
			WHERE l.tenant = p_tenant AND l.key = p_lease_key;
		END IF;
	END IF;

	IF prior.owner IS NOT NULL THEN
		IF NOT prior.completed THEN
			IF prior.owner = p_claim THEN
				RETURN;
			END IF;
			PERFORM writegate.evict(prior.owner);
		END IF;
		-- An update, which a rival that waits for the row follows.
		UPDATE writegate.idempotency i SET hash = p_hashes[1], owner = p_claim, completed = false, result = NULL,
			held_until = clock_timestamp() + writegate.micros(p_life), keep_until = clock_timestamp() + writegate.micros(p_keep),
			sweep_at = clock_timestamp() + writegate.micros(p_keep)
		WHERE i.tenant = p_tenant AND i.key = p_key;
	ELSIF p_key IS NOT NULL THEN
		INSERT INTO writegate.idempotency (tenant, key, hash, owner, held_until, keep_until, sweep_at)
		VALUES (p_tenant, p_key, p_hashes[1], p_claim, clock_timestamp() + writegate.micros(p_life),
			clock_timestamp() + writegate.micros(p_keep), clock_timestamp() + writegate.micros(p_keep));
	END IF;
END $$;
GRANT EXECUTE ON FUNCTION writegate.admit_call TO app;

-- Whether a policy's clause is the constant true. Printing a clause for its table would
-- wait for whoever has that table locked, and a constant can be printed without one.
CREATE FUNCTION writegate.admits_all(clause pg_node_tree) RETURNS boolean
LANGUAGE sql STABLE AS $$
	SELECT CASE WHEN starts_with(clause::text, '{CONST ') THEN pg_get_expr(clause, 0) = 'true' ELSE false END
$$;
GRANT EXECUTE ON FUNCTION writegate.admits_all TO app;

-- any_rule reports whether a rule may apply, which is for identify and tenant_block to say.
CREATE FUNCTION writegate.any_rule(p_tenant text, p_address inet, p_actor text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
	RETURN EXISTS (SELECT FROM writegate.rules r WHERE (r.kind = 'maintenance' OR r.network >>= p_address
		OR r.kind = 'actor' AND r.subject = p_actor OR r.kind IN ('tenant', 'frozen') AND r.subject = p_tenant)
		AND (r.until IS NULL OR r.until > clock_timestamp()));
END $$;
GRANT EXECUTE ON FUNCTION writegate.any_rule TO app;

CREATE FUNCTION writegate.apply_grants() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	grantee regrole;
	g record;
BEGIN
	FOR grantee IN SELECT writegate.grantees() LOOP
		IF NOT has_schema_privilege(grantee, 'writegate'::regnamespace, 'USAGE') THEN
			EXECUTE format('GRANT USAGE ON SCHEMA writegate TO %s', grantee);
		END IF;
		FOR g IN SELECT * FROM writegate.grants LOOP
			-- Default privileges may have handed out more when the table was made.
			IF g.kind = 'TABLE' THEN
				EXECUTE format('REVOKE ALL ON writegate.%I FROM PUBLIC, %s', g.object, grantee);
			END IF;
			IF g.privileges <> '{}' THEN
				EXECUTE format('GRANT %s ON %s writegate.%I TO %s',
					array_to_string(g.privileges, ', '), g.kind, g.object, grantee);
			END IF;
		END LOOP;
	END LOOP;
END $$;

-- arrivals_since goes by transaction, since neither a time nor a serial number is in
-- the order of the commits.
CREATE FUNCTION writegate.arrivals_since(p_seen pg_snapshot) RETURNS SETOF writegate.turn_arrivals
LANGUAGE sql STABLE AS $$
	SELECT * FROM writegate.turn_arrivals WHERE xid >= pg_snapshot_xmax(p_seen)
	UNION ALL
	SELECT * FROM writegate.turn_arrivals WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(p_seen)))
$$;

-- await_key is for an admission that has found the key's lock taken. It returns a verdict,
-- or NULL once the admission may go on: with the lock, with that of the key's row, or past
-- a holder that has run out and that this role may not end. It never waits long, since the
-- lock may pass to a write just before it asks.
CREATE FUNCTION writegate.await_key(p_tenant text, p_key bytea, p_hashes bytea[]) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
DECLARE
	holder record;
BEGIN
	LOOP
		BEGIN
			-- Before the row, which a holder that commits meanwhile leaves behind.
			SELECT * INTO holder FROM writegate.key_holder(p_tenant, p_key, NULL, p_hashes);
			IF holder.pid IS NOT NULL THEN
				PERFORM FROM writegate.idempotency i WHERE i.tenant = p_tenant AND i.key = p_key FOR UPDATE;
				IF FOUND THEN
					RETURN NULL;
				ELSIF NOT holder.same_request THEN
					RETURN 'conflict';
				ELSIF holder.alive THEN
					RETURN 'in_progress';
				ELSIF NOT writegate.end_backend(holder.pid) THEN
					RETURN NULL;
				END IF;
			END IF;
			PERFORM pg_advisory_xact_lock(writegate.key_lock(p_tenant, p_key));
			RETURN NULL;
		EXCEPTION WHEN lock_not_available THEN
			NULL;
		END;
	END LOOP;
END $$;
GRANT EXECUTE ON FUNCTION writegate.await_key TO app;

-- await_standby has the caller's COMMIT wait until the synchronous standbys have
-- everything that the transaction has seen. A commit whose own wait was cancelled, or
-- ended by a restart, is visible without that. Only a transaction that writes WAL waits.
CREATE FUNCTION writegate.await_standby() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
	IF pg_is_in_recovery() THEN
		RETURN false;
	END IF;
	-- The gate's own functions turn it off for what a crash may lose.
	IF current_setting('synchronous_commit') = 'off' THEN
		SET LOCAL synchronous_commit TO DEFAULT;
	END IF;
	-- A warning is the only sign that this wait was cancelled too.
	SET LOCAL client_min_messages = warning;
	PERFORM setval('writegate.standby_mark', 1);
	RETURN true;
END $$;
GRANT EXECUTE ON FUNCTION writegate.await_standby TO app;

-- begin_step tags a step's transaction, and ends that of a worker which was taken
-- over and may hold the same rows.
CREATE OR REPLACE FUNCTION writegate.begin_step(p_tenant text, p_turn uuid, p_claim uuid)
 RETURNS void
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
AS $function$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
BEGIN
	ignored := set_config('application_name', writegate.claim_tag(p_claim), true);
	PERFORM writegate.evict(former) FROM writegate.turns WHERE id = p_turn AND tenant = p_tenant AND claim = p_claim AND former IS NOT NULL;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
END $function$;
GRANT EXECUTE ON FUNCTION writegate.begin_step TO app;

-- cancel_turn is a cancel that waits for a running step, and may be part of an action. An
-- empty p_name matches all. Otherwise only a turn with a link would wait.
CREATE OR REPLACE FUNCTION writegate.cancel_turn(p_tenant text, p_turn uuid, p_name text, p_step text, p_audit text[], p_in_action boolean)
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	t record := writegate.lock_turn(p_tenant, p_turn, true);
	refusal text := 'missing';
BEGIN
	IF EXISTS (SELECT FROM writegate.turns WHERE id = p_turn AND tenant = p_tenant AND p_name IN ('', name)) THEN
		PERFORM writegate.link_turn(p_tenant, p_turn) WHERE t.claim IS NOT NULL AND (t.order_key IS NOT NULL OR p_in_action);
		refusal := writegate.change_turn(p_tenant, p_turn, 'cancel', p_step, '', p_audit);
	END IF;
	PERFORM set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN refusal;
END $function$;
GRANT EXECUTE ON FUNCTION writegate.cancel_turn TO app;

-- change_stops is change_turn that also knows the turn's stops.
CREATE FUNCTION writegate.change_stops(p_tenant text, p_turn uuid, p_op text, p_step text, p_result text, p_audit text[], p_attempt bigint) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	t record := writegate.lock_turn(p_tenant, p_turn, p_op IN ('free', 'abandon'));
	stop writegate.turn_stops;
BEGIN
	IF t.state IS NOT NULL AND p_attempt <> 0 AND p_attempt IS DISTINCT FROM (
		SELECT max(number) FROM writegate.turn_attempts WHERE turn = p_turn AND tenant = p_tenant AND step = p_step)
	THEN
		RETURN 'outdated';
	END IF;
	SELECT * INTO stop FROM writegate.turn_stops
	WHERE turn = p_turn AND tenant = p_tenant AND step = p_step AND t.state NOT IN ('done', 'failed', 'cancelled');
	IF p_op = 'sent' AND stop.unread AND t.state <> 'running' THEN
		PERFORM writegate.correct_effect(p_tenant, p_turn, p_step, p_result);
		PERFORM writegate.ready_turn(p_tenant, p_turn);
	ELSIF p_op IN ('sent', 'resend', 'skip') AND stop.state = 'in_doubt'
		AND EXISTS (SELECT FROM writegate.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = p_step AND state = 'open')
		-- The turn may have run since. An attempt that it has begun is not the one in doubt.
		AND (SELECT bool_or(outcome IN ('unreported', 'unknown') AND NOT waived) AND max(created_at) <= stop.until
			FROM writegate.turn_attempts WHERE turn = p_turn AND tenant = p_tenant AND step = p_step)
	THEN
		IF p_op = 'resend' THEN
			UPDATE writegate.turn_attempts SET waived = true WHERE turn = p_turn AND tenant = p_tenant AND step = p_step;
		ELSE
			PERFORM writegate.put_step(p_tenant, p_turn, ARRAY[p_step, 'effect', CASE p_op WHEN 'sent' THEN 'done' ELSE 'skipped' END, p_result, '', '', '']);
		END IF;
		DELETE FROM writegate.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND step = p_step;
		PERFORM writegate.wake_turn(p_tenant, p_turn);
	ELSE
		RETURN writegate.change_turn(p_tenant, p_turn, p_op, p_step, p_result, p_audit);
	END IF;
	INSERT INTO writegate.audit (tenant, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash)
	VALUES (p_tenant, p_audit[1], p_audit[2], p_audit[3], p_audit[4], p_audit[5], p_audit[6], p_audit[7], p_audit[8], p_audit[9], p_audit[10]);
	RETURN '';
END $$;
GRANT EXECUTE ON FUNCTION writegate.change_stops TO app;

CREATE FUNCTION writegate.change_turn(p_tenant text, p_turn uuid, p_op text, p_step text, p_result text, p_audit text[]) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	ending boolean := p_op IN ('cancel', 'free', 'abandon');
	t record := writegate.lock_turn(p_tenant, p_turn, ending);
	l writegate.turn_links;
	refusal text;
BEGIN
	SELECT * INTO l FROM writegate.turn_links WHERE turn = p_turn AND tenant = p_tenant;
	IF t.state IS NULL THEN
		RETURN 'missing';
	ELSIF p_step NOT IN ('', t.step) THEN
		RETURN 'it has not stopped at that step';
	ELSIF ending AND t.state IN ('done', 'failed', 'cancelled') THEN
		RETURN 'it is ' || t.state;
	ELSIF p_op = 'cancel' AND l.ending IS NULL THEN
		PERFORM writegate.end_turn(p_tenant, p_turn, 'cancelled');
	ELSIF p_op = 'free' AND l.stopping IS NOT NULL THEN
		PERFORM writegate.end_cancelled_run(p_tenant, p_turn, l.stopping);
	ELSIF p_op = 'abandon' AND l.ending IS NOT NULL AND l.stopping IS NULL THEN
		PERFORM writegate.finish_turn(p_tenant, p_turn, l.ending);
	ELSIF p_op = 'retry' AND t.state IN ('parked', 'failed') THEN
		refusal := writegate.retry_turn(p_tenant, p_turn, t.state, t.reason, t.step);
		IF refusal <> '' THEN
			RETURN refusal;
		END IF;
	ELSIF p_op = 'proceed' AND t.reason = 'diverged' THEN
		UPDATE writegate.turn_steps SET stray = 2 WHERE turn = p_turn AND tenant = p_tenant AND stray = 1;
	ELSIF p_op = 'resend' AND t.state = 'in_doubt' THEN
		UPDATE writegate.turn_attempts SET waived = true WHERE turn = p_turn AND tenant = p_tenant AND step = t.step;
	ELSIF p_op IN ('sent', 'skip') AND t.state = 'in_doubt' THEN
		PERFORM writegate.put_step(p_tenant, p_turn, ARRAY[t.step, 'effect', CASE p_op WHEN 'sent' THEN 'done' ELSE 'skipped' END, p_result, '', '', '']);
	ELSE
		RETURN 'it is ' || coalesce(l.ending, t.state);
	END IF;
	IF NOT ending THEN
		PERFORM writegate.ready_turn(p_tenant, p_turn);
	END IF;
	INSERT INTO writegate.audit (tenant, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash)
	VALUES (p_tenant, p_audit[1], p_audit[2], p_audit[3], p_audit[4], p_audit[5], p_audit[6], p_audit[7], p_audit[8], p_audit[9], p_audit[10]);
	DELETE FROM writegate.turn_claims WHERE claim = t.claim AND tenant = p_tenant AND (l.turn IS NULL OR p_op = 'abandon');
	RETURN '';
END $$;
GRANT EXECUTE ON FUNCTION writegate.change_turn TO app;

-- A lease that a crash loses costs only a repeat, so neither this nor settling
-- waits for the disk.
CREATE FUNCTION writegate.claim_deliveries(p_sink text, p_claim uuid, p_limit integer, p_life bigint)
RETURNS SETOF writegate.deliveries
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	due CURSOR FOR SELECT FROM writegate.deliveries
		WHERE sink = p_sink AND due_at <= moment ORDER BY due_at LIMIT p_limit FOR UPDATE SKIP LOCKED;
	claimed writegate.deliveries;
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true);
	FOR unused IN due LOOP
		UPDATE writegate.deliveries SET claim = p_claim, due_at = moment + writegate.micros(p_life)
		WHERE CURRENT OF due RETURNING * INTO claimed;
		RETURN NEXT claimed;
	END LOOP;
END $$;

-- claim_deliveries_of leases at most p_room[i] channels of each p_tenants[i]. Like
-- claim_deliveries, it does not wait for the disk. The tenant is a range, so that only
-- deliveries_of_tenant gives the order: the index on due_at would pass other tenants' rows.
CREATE FUNCTION writegate.claim_deliveries_of(p_sink text, p_claim uuid, p_tenants text[], p_room integer[], p_life bigint)
RETURNS SETOF writegate.deliveries
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET enable_incremental_sort = off SET jit = off AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	due CURSOR (owner text, room integer) FOR SELECT FROM writegate.deliveries
		WHERE sink = p_sink AND tenant BETWEEN owner AND owner AND due_at <= moment ORDER BY tenant, due_at LIMIT room FOR UPDATE SKIP LOCKED;
	claimed writegate.deliveries;
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true);
	FOR i IN 1 .. cardinality(p_tenants) LOOP
		CONTINUE WHEN writegate.tenant_state(p_tenants[i]) <> '';
		FOR unused IN due(p_tenants[i], p_room[i]) LOOP
			UPDATE writegate.deliveries SET claim = p_claim, due_at = moment + writegate.micros(p_life)
			WHERE CURRENT OF due RETURNING * INTO claimed;
			RETURN NEXT claimed;
		END LOOP;
	END LOOP;
END $$;

CREATE FUNCTION writegate.claim_lock(p_claim uuid) RETURNS bigint
LANGUAGE sql STABLE
RETURN ('x' || encode(substr(sha256(convert_to(p_claim::text, 'UTF8')), 1, 8), 'hex'))::bit(64)::bigint;
GRANT EXECUTE ON FUNCTION writegate.claim_lock TO app;

-- The application_name of a claim's transaction.
CREATE FUNCTION writegate.claim_tag(p_claim uuid) RETURNS text
LANGUAGE sql STABLE
RETURN 'writegate ' || p_claim::text;
GRANT EXECUTE ON FUNCTION writegate.claim_tag TO app;

-- claim_turns takes one turn from each tenant in rotation. A last row without a turn
-- says that it stopped early. Its commit is not flushed: if a crash loses a claim,
-- the fence finds none, and otherwise the flush of the first record covers it.
CREATE OR REPLACE FUNCTION writegate.claim_turns(p_names text[], p_versions integer[], p_limit integer, p_life bigint, p_after text, p_busy text[], p_per_tenant integer)
 RETURNS SETOF writegate.turns
 LANGUAGE plpgsql
 SET plan_cache_mode TO 'force_generic_plan'
 SET enable_bitmapscan TO 'off'
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
AS $function$
DECLARE
	ignored text := set_config('synchronous_commit', 'off', true);
	more boolean := writegate.wake_turns();
	-- barren is true while a lap that began at the first tenant has changed nothing.
	barren boolean := p_after = '';
	looks integer := 200;
	passed uuid[] := '{}';
	n record;
	t writegate.turns;
BEGIN
	WHILE p_limit > 0 AND looks > 0 LOOP
		SELECT ready.* INTO n FROM unnest(p_names, p_versions) d (name, version), LATERAL (
			SELECT id, tenant, due_at, seq, order_key, holds_key FROM writegate.turns r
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

		SELECT * INTO t FROM writegate.turns WHERE id = n.id AND tenant = n.tenant FOR NO KEY UPDATE SKIP LOCKED;
		IF t.lane IS DISTINCT FROM 'ready' OR NOT t.holds_key AND NOT pg_try_advisory_xact_lock(writegate.order_lock(t.tenant, t.order_key)) THEN
			passed := passed || n.id;
			CONTINUE;
		END IF;
		IF t.order_key IS NOT NULL AND NOT t.holds_key THEN
			-- The holder may be the younger one, if this turn committed late.
			IF EXISTS (SELECT FROM writegate.turns WHERE order_key = t.order_key AND tenant = t.tenant AND holds_key) OR t.seq > (
				SELECT seq FROM writegate.turns WHERE order_key = t.order_key AND tenant = t.tenant AND finished_at IS NULL ORDER BY order_key, tenant, seq LIMIT 1)
			THEN
				UPDATE writegate.turns SET lane = 'behind' WHERE id = t.id AND tenant = t.tenant;
				CONTINUE;
			END IF;
		END IF;
		UPDATE writegate.turns SET state = 'running', lane = NULL, claim = gen_random_uuid(), holds_key = order_key IS NOT NULL, runs = runs + 1
		WHERE id = t.id AND tenant = t.tenant RETURNING * INTO t;
		INSERT INTO writegate.turn_claims VALUES (t.claim, t.tenant, t.id, clock_timestamp() + writegate.micros(p_life));
		RETURN NEXT t;
		p_busy := p_busy || t.tenant;
		p_limit := p_limit - 1;
	END LOOP;
	-- Turns that others have locked are no reason to ask again at once.
	IF more OR looks = 0 AND cardinality(passed) < 200 THEN
		t := NULL;
		RETURN NEXT t;
	END IF;
END $function$;

-- claim_turns_from takes one turn from each of the tenants in rotation, at most p_room
-- from each, and looks at none that was due before p_from. A row without an id gives a
-- tenant's next p_from, which is NULL if it has no ready turn. A last row without a tenant
-- says that it stopped early. Its commit is not flushed: if a crash loses a claim, the
-- fence finds none, and otherwise the flush of the first record covers it.
CREATE FUNCTION writegate.claim_turns_from(p_names text[], p_versions integer[], p_limit integer, p_life bigint,
	p_tenants text[], p_from timestamptz[], p_room integer[]) RETURNS SETOF writegate.turns
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
	ignored text := set_config('synchronous_commit', 'off', true);
	looks integer := 200;
	looks_before integer;
	visited integer := 0;
	passed uuid[] := '{}';
	first_passed timestamptz[];
	frozen text[] := ARRAY(SELECT subject FROM writegate.rules WHERE kind = 'frozen' AND subject = ANY (p_tenants));
	n record;
	t writegate.turns;
BEGIN
	WHILE looks IS DISTINCT FROM looks_before LOOP
		looks_before := looks;
		FOR i IN 1 .. cardinality(p_tenants) LOOP
			EXIT WHEN p_limit <= 0 OR looks = 0;
			CONTINUE WHEN p_from[i] IS NULL OR p_room[i] <= 0;
			visited := greatest(visited, i);
			IF p_tenants[i] = ANY (frozen) THEN
				p_from[i] := NULL;
				CONTINUE;
			END IF;
			SELECT ready.* INTO n FROM unnest(p_names, p_versions) d (name, version), LATERAL (
				SELECT id, tenant, due_at, seq FROM writegate.turns r
				WHERE lane = 'ready' AND r.name = d.name AND r.version = d.version AND tenant = p_tenants[i] AND due_at >= p_from[i] AND id <> ALL (passed)
				ORDER BY due_at, seq LIMIT 1) ready
			ORDER BY due_at, seq LIMIT 1;
			p_from[i] := n.due_at;
			CONTINUE WHEN n.id IS NULL;
			looks := looks - 1;

			SELECT * INTO t FROM writegate.turns WHERE id = n.id AND tenant = n.tenant FOR NO KEY UPDATE SKIP LOCKED;
			IF t.lane IS DISTINCT FROM 'ready' OR NOT t.holds_key AND NOT pg_try_advisory_xact_lock(writegate.order_lock(t.tenant, t.order_key)) THEN
				passed := passed || n.id;
				first_passed[i] := least(first_passed[i], n.due_at);
				CONTINUE;
			END IF;
			IF t.order_key IS NOT NULL AND NOT t.holds_key THEN
				-- The holder may be the younger one, if this turn committed late.
				IF EXISTS (SELECT FROM writegate.turns WHERE order_key = t.order_key AND tenant = t.tenant AND holds_key) OR t.seq > (
					SELECT seq FROM writegate.turns WHERE order_key = t.order_key AND tenant = t.tenant AND finished_at IS NULL ORDER BY order_key, tenant, seq LIMIT 1)
				THEN
					UPDATE writegate.turns SET lane = 'behind' WHERE id = t.id AND tenant = t.tenant;
					CONTINUE;
				END IF;
			END IF;
			UPDATE writegate.turns SET state = 'running', lane = NULL, claim = gen_random_uuid(), holds_key = order_key IS NOT NULL, runs = runs + 1
			WHERE id = t.id AND tenant = t.tenant RETURNING * INTO t;
			INSERT INTO writegate.turn_claims VALUES (t.claim, t.tenant, t.id, clock_timestamp() + writegate.micros(p_life));
			RETURN NEXT t;
			p_room[i] := p_room[i] - 1;
			p_limit := p_limit - 1;
		END LOOP;
	END LOOP;
	t := NULL;
	FOR i IN 1 .. visited LOOP
		t.tenant := p_tenants[i];
		t.due_at := least(first_passed[i], p_from[i]);
		RETURN NEXT t;
	END LOOP;
	-- Turns that others have locked are no reason to ask again at once.
	IF looks = 0 AND cardinality(passed) < 200 THEN
		t := NULL;
		RETURN NEXT t;
	END IF;
END $$;

-- claims_held enters each tenant in turn, so the restricted role can call it.
CREATE FUNCTION writegate.claims_held(p_tenants text[], p_turns uuid[], p_claims uuid[], OUT held boolean[])
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	ignored text;
BEGIN
	FOR i IN 1 .. cardinality(p_turns) LOOP
		ignored := set_config('writegate.tenant', p_tenants[i], true);
		held[i] := EXISTS (SELECT FROM writegate.turns WHERE id = p_turns[i] AND tenant = p_tenants[i] AND claim = p_claims[i])
			AND writegate.tenant_state(p_tenants[i]) = '';
	END LOOP;
END $$;
GRANT EXECUTE ON FUNCTION writegate.claims_held TO app;

-- commit_step raises, so that the COMMIT behind it fails.
CREATE OR REPLACE FUNCTION writegate.commit_step(p_tenant text, p_turn uuid, p_claim uuid, p_step text[])
 RETURNS void
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	entered text := current_setting('writegate.tenant', true);
BEGIN
	IF writegate.put_claimed_step(p_tenant, p_turn, p_claim, p_step) <> '' THEN
		RAISE 'writegate: the claim is no longer held' USING ERRCODE = 'WG001';
	END IF;
	entered := set_config('writegate.tenant', coalesce(entered, ''), true);
END $function$;
GRANT EXECUTE ON FUNCTION writegate.commit_step TO app;

CREATE OR REPLACE FUNCTION writegate.confirm_effect(p_tenant text, p_turn uuid, p_key text, p_result text)
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	t record := writegate.lock_turn(p_tenant, p_turn, false);
	e writegate.turn_effects;
	s writegate.turn_steps;
	stop writegate.turn_stops;
	resting boolean := t.state IN ('pending', 'waiting', 'in_doubt', 'parked');
BEGIN
	SELECT * INTO e FROM writegate.turn_effects WHERE key = p_key AND tenant = p_tenant;
	SELECT * INTO s FROM writegate.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = e.step;
	SELECT * INTO stop FROM writegate.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND step = e.step;
	IF s.state = 'open' THEN
		PERFORM writegate.put_step(p_tenant, p_turn, ARRAY[s.name, 'effect', 'done', p_result, '', '', '']);
		UPDATE writegate.turn_effects SET confirmed = true WHERE key = p_key AND tenant = p_tenant;
		IF t.state = 'parked' AND t.reason = 'attempts' AND t.step = s.name THEN
			PERFORM writegate.ready_turn(p_tenant, p_turn);
		ELSIF t.step = s.name OR stop.step IS NOT NULL THEN
			PERFORM writegate.wake_turn(p_tenant, p_turn);
		END IF;
	ELSIF s.result = p_result THEN
		NULL;
	ELSIF stop.unread AND resting THEN
		PERFORM writegate.correct_effect(p_tenant, p_turn, s.name, p_result);
		UPDATE writegate.turn_effects SET confirmed = true WHERE key = p_key AND tenant = p_tenant;
		PERFORM writegate.ready_turn(p_tenant, p_turn);
	ELSIF e.confirmed OR stop.unread OR s.state = 'unstored' THEN
		UPDATE writegate.turn_effects SET correction = p_result WHERE key = p_key AND tenant = p_tenant;
	END IF;
	PERFORM set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN CASE WHEN s.name IS NULL THEN 'missing' ELSE '' END;
END $function$;
GRANT EXECUTE ON FUNCTION writegate.confirm_effect TO app;

CREATE FUNCTION writegate.correct_effect(p_tenant text, p_turn uuid, p_step text, p_result text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	effect_key text;
BEGIN
	UPDATE writegate.turn_steps SET state = 'done', result = p_result, error = '' WHERE turn = p_turn AND tenant = p_tenant AND name = p_step
	RETURNING key INTO effect_key;
	UPDATE writegate.turn_effects SET correction = NULL WHERE key = effect_key AND tenant = p_tenant;
	DELETE FROM writegate.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND step = p_step;
END $$;
GRANT EXECUTE ON FUNCTION writegate.correct_effect TO app;

-- After a local setting ends it reads as '', which must match no row.
CREATE FUNCTION writegate.current_tenant() RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN nullif(current_setting('writegate.tenant', true), '');
GRANT EXECUTE ON FUNCTION writegate.current_tenant TO app;

-- A tenant is an exact string, so these two accept only the spelling that the
-- type itself prints. Any other is NULL, never a cast error.
CREATE FUNCTION writegate.current_tenant_bigint() RETURNS bigint
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
	WHEN current_setting('writegate.tenant', true) !~ '^(0|-?[1-9][0-9]{0,18})$' THEN NULL
	WHEN current_setting('writegate.tenant', true)::numeric BETWEEN -9223372036854775808::numeric AND 9223372036854775807::numeric
		THEN current_setting('writegate.tenant', true)::bigint
END;
GRANT EXECUTE ON FUNCTION writegate.current_tenant_bigint TO app;

CREATE FUNCTION writegate.current_tenant_uuid() RETURNS uuid
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
	WHEN translate(current_setting('writegate.tenant', true), '123456789abcdef', '000000000000000') = '00000000-0000-0000-0000-000000000000'
		THEN current_setting('writegate.tenant', true)::uuid
END;
GRANT EXECUTE ON FUNCTION writegate.current_tenant_uuid TO app;

-- current_turn reads in the transaction's tenant, and returns '' for none or an aborting one.
CREATE FUNCTION writegate.current_turn(p_name text, p_key text) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := writegate.current_tenant();
	own text := set_config('writegate.tenant', coalesce(entered, '(none)'), true);
	found_id uuid := (SELECT id FROM writegate.turns WHERE tenant = own AND version > 0
		AND id = (SELECT turn FROM writegate.conversations WHERE key = p_key AND name = p_name AND tenant = own));
BEGIN
	PERFORM set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN coalesce(found_id::text, '');
END $$;
GRANT EXECUTE ON FUNCTION writegate.current_turn TO app;

-- deliver_message returns the id of the key's turn, or '' if that has too many unread messages.
CREATE OR REPLACE FUNCTION writegate.deliver_message(p_tenant text, p_key text, p_fields text[], p_max_unread integer)
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
	p_name text := p_fields[1][2];
	receiver uuid;
	t record;
	c writegate.conversations;
BEGIN
	-- Again if another call has started the turn, or the turn has ended while this one waited.
	LOOP
		SELECT turn INTO receiver FROM writegate.conversations WHERE key = p_key AND name = p_name AND tenant = p_tenant;
		IF NOT FOUND THEN
			receiver := p_fields[1][1];
			INSERT INTO writegate.conversations (key, name, tenant, turn) VALUES (p_key, p_name, p_tenant, receiver) ON CONFLICT DO NOTHING;
			CONTINUE WHEN NOT FOUND;
			PERFORM writegate.start_conversation_turn(p_tenant, p_key, p_fields);
			EXIT;
		END IF;
		t := writegate.lock_turn(p_tenant, receiver, false);
		SELECT * INTO c FROM writegate.conversations WHERE key = p_key AND name = p_name AND tenant = p_tenant;
		CONTINUE WHEN c.turn IS DISTINCT FROM receiver;
		IF c.delivered - c.taken >= p_max_unread THEN
			receiver := NULL;
			EXIT;
		END IF;
		UPDATE writegate.conversations SET delivered = delivered + 1, listening = false WHERE key = p_key AND name = p_name AND tenant = p_tenant;
		INSERT INTO writegate.conversation_messages (key, name, tenant, number, fields) VALUES (p_key, p_name, p_tenant, c.delivered + 1, p_fields);
		IF c.listening AND t.state = 'running' THEN
			UPDATE writegate.turn_links SET missed_wake = true WHERE turn = receiver AND tenant = p_tenant;
		ELSIF c.listening THEN
			PERFORM writegate.wake_turn(p_tenant, receiver);
		END IF;
		EXIT;
	END LOOP;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN coalesce(receiver::text, '');
END $function$;
GRANT EXECUTE ON FUNCTION writegate.deliver_message TO app;

-- due_tenants names tenants that have a channel due at the sink. A short queue is read
-- whole, longest overdue first. A long one may be all one tenant's, so then it hops from
-- tenant to tenant, by name. go_on is the p_after of the next call, or empty after the last.
CREATE FUNCTION writegate.due_tenants(p_sink text, p_after text, p_looks integer, OUT tenants text[], OUT go_on text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	seen integer;
	first record;
BEGIN
	SELECT array_agg(tenant ORDER BY oldest) FILTER (WHERE writegate.tenant_state(tenant) = ''), coalesce(sum(n), 0), '' INTO tenants, seen, go_on FROM (
		SELECT tenant, min(due_at) AS oldest, count(*) AS n FROM (
			SELECT tenant, due_at FROM writegate.deliveries WHERE sink = p_sink AND due_at <= moment ORDER BY due_at LIMIT p_looks) due
		GROUP BY tenant) each;
	IF seen < p_looks THEN
		RETURN;
	END IF;
	tenants := '{}';
	go_on := p_after;
	FOR look IN 1 .. p_looks LOOP
		SELECT tenant, due_at INTO first FROM writegate.deliveries
		WHERE sink = p_sink AND tenant > go_on COLLATE "C" AND due_at IS NOT NULL ORDER BY tenant, due_at LIMIT 1;
		go_on := coalesce(first.tenant, '');
		EXIT WHEN NOT FOUND;
		IF first.due_at <= moment AND writegate.tenant_state(go_on) = '' THEN
			tenants := tenants || go_on;
		END IF;
	END LOOP;
END $$;

-- end_backend reports whether it was allowed to.
CREATE FUNCTION writegate.end_backend(p_pid integer) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_terminate_backend(p_pid);
	RETURN true;
EXCEPTION WHEN insufficient_privilege THEN
	RETURN false;
END $$;
GRANT EXECUTE ON FUNCTION writegate.end_backend TO app;

-- end_cancelled_run goes on with a locked turn if it was waiting for that claim's end. Its
-- caller has not kept the order of locks, so it returns false where it would have to wait.
CREATE FUNCTION writegate.end_cancelled_run(p_tenant text, p_turn uuid, p_claim uuid) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
	l writegate.turn_links;
BEGIN
	SELECT * INTO l FROM writegate.turn_links WHERE turn = p_turn AND tenant = p_tenant AND stopping = p_claim;
	IF NOT FOUND THEN
		RETURN true;
	ELSIF l.has_on_abort THEN
		PERFORM writegate.ready_turn(p_tenant, p_turn);
	ELSE
		PERFORM FROM writegate.turns WHERE id = l.parent AND tenant = p_tenant FOR NO KEY UPDATE SKIP LOCKED;
		IF NOT FOUND AND EXISTS (SELECT FROM writegate.turns WHERE id = l.parent AND tenant = p_tenant)
			OR NOT (SELECT pg_try_advisory_xact_lock(writegate.order_lock(tenant, order_key)) FROM writegate.turns WHERE id = p_turn AND tenant = p_tenant)
		THEN
			RETURN false;
		END IF;
		PERFORM writegate.finish_turn(p_tenant, p_turn, 'cancelled');
	END IF;
	UPDATE writegate.turn_links SET stopping = NULL WHERE turn = p_turn AND tenant = p_tenant;
	RETURN true;
END $$;
GRANT EXECUTE ON FUNCTION writegate.end_cancelled_run TO app;

-- end_turn finishes a turn that is locked for that, or has it begin to abort. A cancelled
-- run loses the turn but keeps its row in turn_claims, which no action may hold: the renewal
-- of all its node's claims would wait for it.
CREATE FUNCTION writegate.end_turn(p_tenant text, p_turn uuid, p_state text, p_descendant boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	t record;
	l writegate.turn_links;
	child uuid;
BEGIN
	SELECT version, claim, runs, step, error, result INTO t FROM writegate.turns WHERE id = p_turn AND tenant = p_tenant;
	SELECT * INTO l FROM writegate.turn_links WHERE turn = p_turn AND tenant = p_tenant FOR UPDATE;
	IF NOT FOUND OR p_state = 'done' OR t.version < 0 THEN
		PERFORM writegate.finish_turn(p_tenant, p_turn, p_state);
		RETURN;
	END IF;
	IF NOT p_descendant THEN
		PERFORM writegate.lock_descendants(p_tenant, p_turn);
	END IF;
	FOR child IN SELECT c.id FROM writegate.turn_links k, LATERAL (
		SELECT id FROM writegate.turns WHERE id = k.turn AND tenant = p_tenant AND finished_at IS NULL AND version > 0 LIMIT 1) c
		WHERE k.parent = p_turn AND k.tenant = p_tenant
	LOOP
		PERFORM writegate.lock_turn(p_tenant, child, true);
		PERFORM writegate.end_turn(p_tenant, child, 'cancelled', true);
	END LOOP;
	IF t.claim IS NULL AND NOT (l.has_on_abort AND t.runs > 0) THEN
		PERFORM writegate.finish_turn(p_tenant, p_turn, p_state);
		RETURN;
	END IF;
	UPDATE writegate.turn_links SET stopping = t.claim, ending = p_state, ended_at = clock_timestamp(), step = t.step, error = t.error, result = t.result
	WHERE turn = p_turn AND tenant = p_tenant;
	DELETE FROM writegate.turn_stops WHERE turn = p_turn AND tenant = p_tenant;
	UPDATE writegate.turns SET version = -version, claim = NULL, step = '', error = '', result = '' WHERE id = p_turn AND tenant = p_tenant;
	PERFORM writegate.ready_turn(p_tenant, p_turn) WHERE t.claim IS NULL;
END $$;
GRANT EXECUTE ON FUNCTION writegate.end_turn TO app;

-- evict ends the transaction of a claim that was taken over, whose row locks would hold up
-- its successor. If it may not, the idle limit does, and it cannot commit either way.
CREATE FUNCTION writegate.evict(p_claim uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_stat_clear_snapshot();
	PERFORM writegate.end_backend(pid) FROM pg_stat_activity
	WHERE usename = current_user AND datname = current_database() AND (application_name = writegate.claim_tag(p_claim) OR pid IN (
		SELECT l.pid FROM pg_locks l WHERE l.objsubid = 1 AND (l.classid::bigint << 32) | l.objid::bigint = writegate.claim_lock(p_claim)));
END $$;
GRANT EXECUTE ON FUNCTION writegate.evict TO app;

-- expire_claim frees the turn of a claim that has run out, unless it is locked.
CREATE FUNCTION writegate.expire_claim(c writegate.turn_claims) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM FROM writegate.turns WHERE id = c.turn AND tenant = c.tenant FOR NO KEY UPDATE SKIP LOCKED;
	IF NOT FOUND AND EXISTS (SELECT FROM writegate.turns WHERE id = c.turn AND tenant = c.tenant) THEN
		RETURN;
	ELSIF NOT writegate.end_cancelled_run(c.tenant, c.turn, c.claim) THEN
		RETURN;
	END IF;
	DELETE FROM writegate.turn_claims WHERE claim = c.claim AND tenant = c.tenant;
	UPDATE writegate.turns SET state = 'pending', lane = 'ready', claim = NULL, former = c.claim,
		crashes = CASE WHEN settled > progress THEN 1 ELSE crashes + 1 END, progress = settled
	FROM (SELECT count(*) FROM writegate.turn_steps WHERE turn = c.turn AND tenant = c.tenant AND state <> 'open') steps (settled)
	WHERE id = c.turn AND tenant = c.tenant AND claim = c.claim;
END $$;

-- fate locks the claim's rows, in the same order as admit and finish, and so
-- waits for a commit or a takeover in flight.
CREATE OR REPLACE FUNCTION writegate.fate(p_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea)
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
AS $function$
DECLARE
	done boolean;
	leased boolean;
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true), set_config('writegate.tenant', p_tenant, true);
	SELECT i.completed INTO done FROM writegate.idempotency i
	WHERE i.tenant = p_tenant AND i.key = p_key AND i.owner = p_claim FOR UPDATE;
	SELECT true INTO leased FROM writegate.leases l
	WHERE l.tenant = p_tenant AND l.key = p_lease_key AND l.owner = p_claim FOR UPDATE;
	RETURN CASE
		WHEN done THEN 'committed'
		WHEN (p_key IS NULL OR NOT done) AND (p_lease_key IS NULL OR leased) THEN 'held'
		ELSE 'lost'
	END;
END $function$;
GRANT EXECUTE ON FUNCTION writegate.fate TO app;

-- find_effect returns the id of an effect's turn, or ''. An intent from before this migration
-- has no row in turn_effects, since filling it would hold the migration's locks too long. It
-- is looked for in the tenant's turns of that time which are unfinished, or were a day ago.
CREATE FUNCTION writegate.find_effect(p_tenant text, p_key text) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
	found_in uuid := (SELECT turn FROM writegate.turn_effects WHERE key = p_key AND tenant = p_tenant);
	first_new bigint;
	found_as text;
BEGIN
	IF found_in IS NULL THEN
		SELECT seq INTO first_new FROM writegate.turns WHERE tenant = p_tenant AND seq > 0
			AND created_at > (SELECT applied_at + interval '10 minutes' FROM writegate.migrations WHERE version = 2) ORDER BY seq LIMIT 1;
		SELECT t.id, s.name INTO found_in, found_as FROM writegate.turns t, LATERAL (
			SELECT name FROM writegate.turn_steps WHERE turn = t.id AND tenant = p_tenant AND kind = 'effect' AND key = p_key LIMIT 1) s
		WHERE t.tenant = p_tenant AND t.seq > 0 AND t.seq < coalesce(first_new, 9223372036854775807)
			AND coalesce(t.finished_at, 'infinity') > now() - interval '1 day' LIMIT 1;
		INSERT INTO writegate.turn_effects (key, tenant, turn, step) SELECT p_key, p_tenant, found_in, found_as WHERE found_in IS NOT NULL ON CONFLICT DO NOTHING;
	END IF;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN coalesce(found_in::text, '');
END $$;
GRANT EXECUTE ON FUNCTION writegate.find_effect TO app;

-- finish raises unless the claim is still held, so the COMMIT behind it fails.
-- It uses upserts because an UPDATE's search takes predicate locks, which under
-- SERIALIZABLE make unrelated tenants conflict.
CREATE FUNCTION writegate.finish(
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
		INSERT INTO writegate.idempotency AS i (tenant, key, hash, owner, held_until, keep_until, sweep_at)
		VALUES (p_claim_tenant, p_key, '', p_claim, now(), now(), now())
		ON CONFLICT (tenant, key) DO UPDATE
		SET completed = true, result = p_result, keep_until = clock_timestamp() + writegate.micros(p_keep)
		WHERE i.owner = p_claim AND NOT i.completed
		RETURNING i.completed INTO held;
	END IF;
	IF held AND p_lease_key IS NOT NULL THEN
		INSERT INTO writegate.leases AS l VALUES (p_claim_tenant, p_lease_key, p_claim, 0, now())
		ON CONFLICT (tenant, key) DO UPDATE SET owner = NULL WHERE l.owner = p_claim
		RETURNING l.owner IS NULL INTO held;
	END IF;
	IF held IS NOT TRUE THEN
		RAISE 'writegate: the claim is no longer held' USING ERRCODE = 'WG001';
	END IF;

	ignored := set_config('writegate.tenant', p_tenant, true);
	IF p_audit IS NOT NULL THEN
		INSERT INTO writegate.audit (tenant, request_id, action, actor_kind, actor_id,
			resource_type, resource_id, outcome, code, changes, address_hash)
		VALUES (p_tenant, p_audit[1], p_audit[2], p_audit[3], p_audit[4],
			p_audit[5], p_audit[6], p_audit[7], p_audit[8], p_audit[9], p_audit[10]);
	END IF;
	IF p_events IS NOT NULL THEN
		FOREACH event SLICE 1 IN ARRAY p_events LOOP
			INSERT INTO writegate.outbox (tenant, public_id, channel, name, data, trace)
			VALUES (p_tenant, event[1]::uuid, event[2], event[3], event[4], event[5]);
		END LOOP;
	END IF;
	-- The application's deferred triggers are still to run.
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
END $$;
GRANT EXECUTE ON FUNCTION writegate.finish TO app;

-- finish_turn is the last change to a turn. One that was aborting gets back how Run ended.
CREATE FUNCTION writegate.finish_turn(p_tenant text, p_turn uuid, p_state text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	t writegate.turns;
	l writegate.turn_links;
	child uuid;
BEGIN
	SELECT * INTO l FROM writegate.turn_links WHERE turn = p_turn AND tenant = p_tenant FOR UPDATE;
	UPDATE writegate.turns SET state = coalesce(l.ending, p_state), version = abs(version), lane = NULL, due_at = NULL, claim = NULL, reason = '',
		step = coalesce(l.step, step), error = coalesce(l.error, error), result = coalesce(l.result, result), holds_key = false, finished_at = moment,
		expires_at = CASE WHEN NOT EXISTS (SELECT FROM writegate.turns WHERE id = l.parent AND tenant = p_tenant AND finished_at IS NULL) THEN moment + keep END
	WHERE id = p_turn AND tenant = p_tenant RETURNING * INTO t;
	PERFORM writegate.pass_order_key(p_tenant, t.order_key);
	FOR child IN SELECT turn FROM writegate.turn_links WHERE parent = l.turn AND tenant = p_tenant LOOP
		UPDATE writegate.turns SET expires_at = moment + keep WHERE id = child AND tenant = p_tenant AND finished_at IS NOT NULL;
	END LOOP;
	IF l.joins <> '{}' THEN
		PERFORM writegate.settle_joins(p_tenant, p_turn);
	END IF;
	IF l.conversation IS NOT NULL THEN
		PERFORM writegate.pass_conversation(t, l);
	END IF;
END $$;
GRANT EXECUTE ON FUNCTION writegate.finish_turn TO app;

CREATE FUNCTION writegate.gate_owner() RETURNS regrole
LANGUAGE sql STABLE
RETURN (SELECT relowner::regrole FROM pg_class WHERE oid = 'writegate.migrations'::regclass);
GRANT EXECUTE ON FUNCTION writegate.gate_owner TO app;

CREATE FUNCTION writegate.gate_tables() RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
	SELECT format('writegate.%I', object)::regclass FROM writegate.grants WHERE kind = 'TABLE'
$$;
GRANT EXECUTE ON FUNCTION writegate.gate_tables TO app;

CREATE FUNCTION writegate.give_head_start() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
	NEW.due_at := NEW.due_at - writegate.head_start(coalesce((SELECT priority FROM writegate.turn_links WHERE turn = NEW.id AND tenant = NEW.tenant), 0));
	RETURN NEW;
END $$;

-- grant_access makes a role a restricted role, now and for later migrations. Where a
-- restore has lost a table's privileges, nobody knows which of them the application
-- had revoked, so that table stays closed and doctor names it.
CREATE FUNCTION writegate.grant_access(role_name name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	grantee regrole := quote_ident(role_name)::regrole;
	all_lost boolean;
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate schema', 0));
	IF pg_has_role(grantee, writegate.gate_owner(), 'MEMBER') THEN
		RAISE invalid_grant_operation USING MESSAGE = format(
			'writegate: %s can act as the owner %s, so it cannot be the restricted role', grantee, writegate.gate_owner());
	END IF;
	all_lost := EXISTS (SELECT FROM writegate.restricted_names) AND (NOT EXISTS (SELECT FROM writegate.restricted_roles)
		OR (SELECT relacl IS NULL FROM pg_class WHERE oid = 'writegate.migrations'::regclass));
	INSERT INTO writegate.restricted_names VALUES (role_name) ON CONFLICT DO NOTHING;
	INSERT INTO writegate.restricted_roles VALUES (grantee) ON CONFLICT DO NOTHING;
	-- Only for a new role: a privilege that the application revoked stays revoked.
	IF FOUND AND NOT all_lost THEN
		-- protect leaves an access list on each table, so one without has been restored.
		PERFORM writegate.grant_table(t, grantee) FROM writegate.protected_tables() t JOIN pg_class c ON c.oid = t
		WHERE pg_has_role(c.relowner, 'USAGE') AND c.relacl IS NOT NULL;
	END IF;
	-- After a restore, so that a role's list follows it through a later rename.
	UPDATE writegate.limited_roles l SET id = r.oid FROM pg_roles r WHERE r.rolname = l.name AND r.oid <> l.id;
	DELETE FROM writegate.restricted_roles WHERE role NOT IN (SELECT writegate.grantees());
	PERFORM writegate.apply_grants();
END $$;

-- grant_access_to makes a role a restricted role that has, of the protected tables, only
-- those listed. One that is not protected yet is granted when it is. A second call
-- replaces the list.
CREATE FUNCTION writegate.grant_access_to(role_name name, tables regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	grantee regrole := quote_ident(role_name)::regrole;
	relation regclass;
	counter regclass;
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate schema', 0));
	IF tables IS NULL OR EXISTS (
		SELECT FROM unnest(tables) t LEFT JOIN pg_class c ON c.oid = t AND c.relkind IN ('r', 'p') WHERE c.oid IS NULL
	) THEN
		RAISE wrong_object_type USING MESSAGE = 'writegate: grant_access_to takes a list of tables, such as ''{notes,invoices}'', or ''{}'' for none';
	END IF;
	DELETE FROM writegate.limited_roles l WHERE l.name = role_name OR l.id = grantee AND l.name NOT IN (SELECT rolname FROM pg_roles);
	INSERT INTO writegate.limited_roles VALUES (role_name, grantee, grant_access_to.tables);
	PERFORM writegate.grant_access(role_name);
	FOR relation IN SELECT t FROM writegate.protected_tables() t JOIN pg_class c ON c.oid = t WHERE pg_has_role(c.relowner, 'USAGE') LOOP
		IF writegate.left_out(relation, grantee) THEN
			EXECUTE format('REVOKE ALL ON %s FROM %s', relation, grantee);
			-- A sequence may also serve a table that the role keeps.
			FOR counter IN
				SELECT writegate.sequences_of(relation)
				EXCEPT SELECT writegate.sequences_of(adrelid) FROM pg_attrdef WHERE has_any_column_privilege(grantee, adrelid, 'INSERT')
			LOOP
				EXECUTE format('REVOKE ALL ON SEQUENCE %s FROM %s', counter, grantee);
			END LOOP;
		-- On a table that the role has already, what the application revoked stays revoked.
		ELSIF NOT has_any_column_privilege(grantee, relation, 'SELECT, INSERT, UPDATE') THEN
			PERFORM writegate.grant_table(relation, grantee);
		END IF;
	END LOOP;
END $$;

-- Both protect and grant_access grant through this, so the list holds for both.
CREATE FUNCTION writegate.grant_table(relation regclass, grantee regrole) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	home regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = relation);
	counter regclass;
BEGIN
	IF writegate.left_out(relation, grantee) THEN
		RETURN;
	END IF;
	IF NOT has_schema_privilege(grantee, home, 'USAGE') THEN
		EXECUTE format('GRANT USAGE ON SCHEMA %s TO %s', home, grantee);
	END IF;
	EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s', relation, grantee);
	FOR counter IN SELECT writegate.sequences_of(relation) LOOP
		EXECUTE format('GRANT USAGE ON SEQUENCE %s TO %s', counter, grantee);
	END LOOP;
END $$;

-- A dropped role is dumped as a number, which on another server can be a stranger's.
-- So a role counts only by its name or, since it may have been renamed, by its grant.
CREATE FUNCTION writegate.grantees() RETURNS SETOF regrole
LANGUAGE sql STABLE AS $$
	SELECT role FROM writegate.restricted_roles JOIN pg_roles r ON r.oid = role
	WHERE r.rolname IN (SELECT name FROM writegate.restricted_names) OR r.oid IN (
		SELECT a.grantee FROM pg_class c, aclexplode(c.relacl) a
		WHERE c.oid = 'writegate.migrations'::regclass AND a.grantee <> c.relowner)
$$;
GRANT EXECUTE ON FUNCTION writegate.grantees TO app;

-- Whether the table has the policy that protect would make. The catalog keeps no source
-- text, so this spells the condition as the server prints it. If a later server prints
-- it otherwise, protect makes the policy again, which is safe.
CREATE FUNCTION writegate.has_tenant_policy(relation regclass, tenant_column name) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
	WITH RECURSIVE types (id) AS (
		SELECT atttypid FROM pg_attribute WHERE attrelid = relation AND attname = tenant_column
		UNION SELECT CASE t.oid WHEN 'varchar'::regtype THEN 'text'::regtype::oid ELSE t.typbasetype END FROM pg_type t JOIN types ON t.oid = id
	),
	operands (operand) AS (
		SELECT quote_ident(tenant_column) UNION ALL SELECT format('(%I)::%s', tenant_column, id::regtype) FROM types WHERE id <> 0
	)
	SELECT EXISTS (
		SELECT FROM pg_policy p, operands, writegate.tenant_condition(relation, tenant_column) test,
			substring(test FROM '(current_tenant[a-z_]*)[(][)][)]( COLLATE "C")?$') source,
			format('( SELECT %s() AS %s)', ('writegate.' || source)::regproc, source) tenant
		WHERE p.polrelid = relation AND p.polname = 'writegate_tenant' AND p.polpermissive AND p.polcmd = '*'
			AND p.polroles = '{0}' AND p.polwithcheck IS NULL AND pg_get_expr(p.polqual, relation) = format(
				CASE WHEN test LIKE '% COLLATE "C"' THEN '((%1$s = %2$s) AND (%1$s = (%2$s COLLATE "C")))' ELSE '(%s = %s)' END, operand, tenant))
$$;

-- A ready turn's due_at is earlier by this much, so the index of ready turns and the
-- cursors into it serve priorities too.
CREATE FUNCTION writegate.head_start(p_priority integer) RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN p_priority * interval '720 hours';
GRANT EXECUTE ON FUNCTION writegate.head_start TO app;

CREATE OR REPLACE FUNCTION writegate.identify(p_hashes bytea[], p_idle bigint, p_slack bigint, p_grace bigint, p_actor text, p_address inet, OUT session writegate.sessions, OUT expired boolean, OUT remaining bigint, OUT token_age bigint, OUT replaced boolean, OUT in_grace boolean, OUT in_force json)
 RETURNS record
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
AS $function$
DECLARE
	moment timestamptz := clock_timestamp();
	pushed timestamptz := moment + writegate.micros(p_idle);
	hash bytea;
	first_use boolean;
BEGIN
	-- One hash at a time: for an array, the planner would plan every call anew.
	FOREACH hash IN ARRAY coalesce(p_hashes, '{}') LOOP
		SELECT * INTO session FROM writegate.sessions s WHERE s.token_hash = hash OR s.previous_hash = hash;
		EXIT WHEN FOUND;
	END LOOP;
	IF session.id IS NOT NULL THEN
		p_actor := session.actor_kind || ':' || session.actor_id;
		expired := least(session.idle_until, session.expires_at) <= moment;
		remaining := greatest(writegate.in_micros(session.expires_at - moment), 0);
		token_age := greatest(writegate.in_micros(moment - session.issued_at), 0);
		replaced := session.token_hash <> hash;
		first_use := NOT replaced AND session.previous_hash IS NOT NULL AND session.first_used_at IS NULL;
		in_grace := session.previous_hash IS NOT NULL
			AND (session.first_used_at IS NULL OR session.first_used_at + writegate.micros(p_grace) > moment);
		IF (in_grace OR NOT replaced) AND (first_use OR pushed > session.idle_until + writegate.micros(p_slack)) THEN
			-- A crash may lose this; the next use writes it again.
			PERFORM set_config('synchronous_commit', 'off', true);
			UPDATE writegate.sessions s SET
				idle_until = greatest(s.idle_until, pushed),
				first_used_at = coalesce(s.first_used_at, CASE WHEN first_use AND s.token_hash = hash THEN moment END)
			WHERE s.id = session.id AND writegate.is_live(s);
		END IF;
	END IF;
	SELECT json_agg(writegate.rule_json(r)) INTO in_force FROM writegate.rules r
	WHERE (r.kind = 'maintenance' OR r.kind = 'actor' AND r.subject = p_actor OR r.network >>= p_address)
		AND (r.until IS NULL OR r.until > moment);
END $function$;
GRANT EXECUTE ON FUNCTION writegate.identify TO app;

CREATE FUNCTION writegate.in_micros(span interval) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN (date_part('epoch', span) * 1000000)::bigint;
GRANT EXECUTE ON FUNCTION writegate.in_micros TO app;

-- is_clear is identify for a caller about whom the gate expects no news.
CREATE FUNCTION writegate.is_clear(p_hashes bytea[], p_idle bigint, p_slack bigint, p_grace bigint, p_actor text, p_address inet)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
	seen record := writegate.identify(p_hashes, p_idle, p_slack, p_grace, p_actor, p_address);
BEGIN
	RETURN seen.in_force IS NULL
		AND (p_hashes IS NULL OR ((seen.session).revoked_at IS NULL AND NOT seen.expired AND NOT seen.replaced) IS TRUE);
END $$;
GRANT EXECUTE ON FUNCTION writegate.is_clear TO app;

CREATE FUNCTION writegate.is_live(s writegate.sessions) RETURNS boolean
LANGUAGE sql
RETURN (s).revoked_at IS NULL AND least((s).idle_until, (s).expires_at) > clock_timestamp();
GRANT EXECUTE ON FUNCTION writegate.is_live TO app;

-- isolate puts the policies on one table. It has FORCE only so that a restrictive policy
-- binds the owner, and whoever has taken FORCE off an isolated table has decided against
-- that. The owner's policy serves under FORCE, and where the gate has another owner.
CREATE FUNCTION writegate.isolate(relation regclass, test text) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
	table_owner regrole;
	forced boolean;
BEGIN
	PERFORM writegate.refuse_restricted_owner(relation);
	EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', relation);
	SELECT relowner, writegate.restricts_owner(relation) AND (relforcerowsecurity
		OR NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = relation AND polname = 'writegate_tenant'))
	INTO table_owner, forced FROM pg_class WHERE oid = relation;
	EXECUTE format('ALTER TABLE %s %s ROW LEVEL SECURITY', relation, CASE WHEN forced THEN 'FORCE' ELSE 'NO FORCE' END);
	EXECUTE format('DROP POLICY IF EXISTS writegate_owner ON %s', relation);
	EXECUTE format('DROP POLICY IF EXISTS writegate_tenant ON %s', relation);
	EXECUTE format('CREATE POLICY writegate_owner ON %s TO %s USING (true)',
		relation, concat_ws(', ', table_owner, nullif(writegate.gate_owner(), table_owner)));
	EXECUTE format('CREATE POLICY writegate_tenant ON %s USING (%s)', relation, test);
END $$;

-- join_turn opens a step whose key is a child's id, and returns the step as it is then.
CREATE OR REPLACE FUNCTION writegate.join_turn(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_name text, OUT refusal text, OUT step_state text, OUT step_result text, OUT step_error text)
 RETURNS record
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	t record := writegate.lock_turn(p_tenant, p_turn, false);
	child uuid := p_step[6];
BEGIN
	SELECT '', '', '' INTO step_state, step_result, step_error;
	IF t.claim IS DISTINCT FROM p_claim THEN
		refusal := 'lost';
	ELSIF (SELECT parent FROM writegate.turn_links WHERE turn = child AND tenant = p_tenant) IS DISTINCT FROM p_turn
		OR (SELECT name FROM writegate.turns WHERE id = child AND tenant = p_tenant) <> p_name
	THEN
		refusal := 'missing';
	ELSE
		refusal := writegate.put_step(p_tenant, p_turn, p_step);
	END IF;
	IF refusal = '' THEN
		UPDATE writegate.turn_links SET joins = array_remove(joins, p_step[1]) || p_step[1] WHERE turn = child AND tenant = p_tenant;
		PERFORM writegate.settle_joins(p_tenant, child);
		SELECT state, result, error INTO step_state, step_result, step_error FROM writegate.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = p_step[1];
	END IF;
END $function$;
GRANT EXECUTE ON FUNCTION writegate.join_turn TO app;

-- key_holder describes the write that holds a key by its locks. pid is NULL if none does.
-- One that is committing is alive, since it can no longer be renewed, unless the rest of
-- that flight has not arrived.
CREATE FUNCTION writegate.key_holder(p_tenant text, p_key bytea, p_claim uuid, p_hashes bytea[] DEFAULT NULL,
	OUT pid integer, OUT same_request boolean, OUT alive boolean, OUT is_claim boolean)
LANGUAGE sql AS $$
	WITH locks AS MATERIALIZED (
		SELECT l.pid, l.mode, l.relation, l.objsubid, l.classid::bigint AS high, l.objid::bigint AS low FROM pg_locks l
		WHERE l.granted AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
			AND (l.locktype = 'advisory' OR l.relation = 'writegate.idempotency'::regclass AND l.mode = 'RowExclusiveLock')
	), held AS MATERIALIZED (
		SELECT * FROM locks WHERE locks.pid IN (
			SELECT k.pid FROM locks k WHERE k.objsubid = 1 AND (k.high << 32) | k.low = writegate.key_lock(p_tenant, p_key))
	)
	SELECT m.pid, m.high IN (SELECT writegate.key_mark(hash) FROM unnest(p_hashes) hash),
		(m.low - writegate.lock_clock(0)) & 2147483647 < 1073741824 OR EXISTS (SELECT FROM held WHERE relation IS NOT NULL)
			AND NOT EXISTS (SELECT FROM pg_stat_get_activity(m.pid) WHERE wait_event = 'ClientRead'),
		EXISTS (SELECT FROM held c WHERE c.objsubid = 1 AND (c.high << 32) | c.low = writegate.claim_lock(p_claim))
	FROM held m WHERE m.objsubid = 2 AND m.mode = 'ShareLock' AND m.high >> 24 = writegate.key_mark('') >> 24
	ORDER BY 2 DESC LIMIT 1
$$;
GRANT EXECUTE ON FUNCTION writegate.key_holder TO app;

-- The store computes these three in Go too. Advisory locks are the database's, which may
-- have several gates, so the schema is part of a key's.
CREATE FUNCTION writegate.key_lock(p_tenant text, p_key bytea) RETURNS bigint
LANGUAGE sql STABLE
RETURN ('x' || encode(substr(sha256(convert_to('writegate' || p_tenant, 'UTF8') || p_key), 1, 8), 'hex'))::bit(64)::bigint;
GRANT EXECUTE ON FUNCTION writegate.key_lock TO app;

-- Its first byte tells the lock from most of the application's. If the hash's three match
-- by chance, a conflict is called in progress until its rival has ended.
CREATE FUNCTION writegate.key_mark(p_hash bytea) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN ('x77' || encode(substr(sha256(p_hash), 1, 3), 'hex'))::bit(32)::integer;
GRANT EXECUTE ON FUNCTION writegate.key_mark TO app;

-- Whether a role's list leaves a table out. A partition or child goes with its parent.
CREATE FUNCTION writegate.left_out(relation regclass, grantee regrole) RETURNS boolean
LANGUAGE sql STABLE AS $$
	WITH RECURSIVE family (id) AS (
		SELECT relation::oid UNION SELECT inhparent FROM pg_inherits JOIN family ON inhrelid = id
	)
	SELECT coalesce((
		SELECT NOT l.tables && ARRAY(SELECT id::regclass FROM family) FROM writegate.limited_roles l
		WHERE grantee <> writegate.gate_owner()
			AND (l.name = pg_get_userbyid(grantee) OR l.id = grantee AND l.name NOT IN (SELECT rolname FROM pg_roles))
		ORDER BY l.name <> pg_get_userbyid(grantee) LIMIT 1), false)
$$;
GRANT EXECUTE ON FUNCTION writegate.left_out TO app;

-- link_turn gives a locked turn its row. It writes a row in any case, so that a cancel
-- with an older snapshot fails instead of missing what the caller adds.
CREATE FUNCTION writegate.link_turn(p_tenant text, p_turn uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	UPDATE writegate.turn_links SET priority = priority WHERE turn = p_turn AND tenant = p_tenant;
	IF NOT FOUND THEN
		INSERT INTO writegate.turn_links (turn, tenant) VALUES (p_turn, p_tenant);
		UPDATE writegate.turns SET runs = runs WHERE id = p_turn AND tenant = p_tenant;
	END IF;
END $$;
GRANT EXECUTE ON FUNCTION writegate.link_turn TO app;

-- lock_clock is the time p_after milliseconds from now, in milliseconds that wrap round
-- every 24 days.
CREATE FUNCTION writegate.lock_clock(p_after bigint) RETURNS integer
LANGUAGE sql
RETURN (((date_part('epoch', clock_timestamp()) * 1000)::bigint + p_after) & 2147483647)::integer;
GRANT EXECUTE ON FUNCTION writegate.lock_clock TO app;

-- lock_descendants takes the parents among a locked turn's descendants, and then all their
-- order locks, sorted. Taken child by child, an order lock would be held while waiting for the
-- parent of a cousin that is finishing, and that waits for the same order lock.
CREATE FUNCTION writegate.lock_descendants(p_tenant text, p_turn uuid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	parents uuid[] := ARRAY[p_turn];
	keys text[] := '{}';
	i integer := 1;
	child record;
BEGIN
	WHILE i <= cardinality(parents) LOOP
		FOR child IN SELECT c.* FROM writegate.turn_links k, LATERAL (
			SELECT id, order_key FROM writegate.turns WHERE id = k.turn AND tenant = p_tenant AND finished_at IS NULL AND version > 0 LIMIT 1) c
			WHERE k.parent = parents[i] AND k.tenant = p_tenant
		LOOP
			keys := array_append(keys, child.order_key);
			IF EXISTS (SELECT FROM writegate.turn_links WHERE parent = child.id AND tenant = p_tenant) THEN
				PERFORM writegate.lock_turn(p_tenant, child.id, false);
				parents := array_append(parents, child.id);
			END IF;
		END LOOP;
		i := i + 1;
	END LOOP;
	PERFORM pg_advisory_xact_lock(writegate.order_lock(p_tenant, k)) FROM (SELECT DISTINCT k FROM unnest(keys) k WHERE k IS NOT NULL ORDER BY k) sorted;
END $$;
GRANT EXECUTE ON FUNCTION writegate.lock_descendants TO app;

-- Whoever changes many channels or deliveries takes this lock first. So ticks
-- commit in their order, and no two batches meet in opposite orders. Each holder
-- sends its COMMIT in the same flight, so a paused process never keeps it.
CREATE FUNCTION writegate.lock_relay() RETURNS void
LANGUAGE sql AS $$
	SELECT pg_advisory_xact_lock(hashtextextended('writegate relay writegate', 0))
$$;

-- lock_turn leaves the caller in the turn's tenant. One who may finish the turn takes its
-- parent, its order lock and its row, and then its children. A claim never waits.
CREATE FUNCTION writegate.lock_turn(p_tenant text, p_turn uuid, p_finishing boolean,
	OUT state text, OUT reason text, OUT step text, OUT claim uuid, OUT order_key text)
LANGUAGE plpgsql AS $$
DECLARE
	ignored text := set_config('writegate.tenant', p_tenant, true);
BEGIN
	IF p_finishing THEN
		PERFORM FROM writegate.turns t
		WHERE t.id = (SELECT parent FROM writegate.turn_links WHERE turn = p_turn AND tenant = p_tenant) AND t.tenant = p_tenant FOR NO KEY UPDATE;
		PERFORM pg_advisory_xact_lock(writegate.order_lock(t.tenant, t.order_key))
		FROM writegate.turns t WHERE t.id = p_turn AND t.tenant = p_tenant;
	END IF;
	SELECT t.state, t.reason, t.step, t.claim, t.order_key INTO state, reason, step, claim, order_key
	FROM writegate.turns t WHERE t.id = p_turn AND t.tenant = p_tenant FOR NO KEY UPDATE;
END $$;
GRANT EXECUTE ON FUNCTION writegate.lock_turn TO app;

-- lose_claim fails the COMMIT behind it.
CREATE FUNCTION writegate.lose_claim() RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
	RAISE 'writegate: the claim is no longer held' USING ERRCODE = 'WG001';
END $$;
GRANT EXECUTE ON FUNCTION writegate.lose_claim TO app;

CREATE FUNCTION writegate.micros(n bigint) RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN n * interval '1 microsecond';
GRANT EXECUTE ON FUNCTION writegate.micros TO app;

-- move_schedule is the owner's, and waits for no lock. p_tick is NULL, or one turn for start_turns.
CREATE FUNCTION writegate.move_schedule(p_tenant text, p_name text, p_key text, p_stamp uuid,
	p_next bigint, p_due bigint, p_missed bigint, p_problem text, p_tick text[])
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	tick uuid := p_tick[1][1];
	stored text;
BEGIN
	PERFORM FROM writegate.schedules WHERE tenant = p_tenant AND name = p_name AND key = p_key AND stamp = p_stamp FOR UPDATE SKIP LOCKED;
	IF NOT FOUND THEN
		RETURN false;
	END IF;
	UPDATE writegate.schedules SET stamp = DEFAULT, next_tick = p_next, due = p_due, missed = p_missed, problem = p_problem,
		last_turn = coalesce(tick, last_turn)
	WHERE tenant = p_tenant AND name = p_name AND key = p_key RETURNING input INTO stored;
	IF tick IS NOT NULL AND p_tenant = '' THEN
		PERFORM writegate.start_turns('(none)', p_tick);
		INSERT INTO writegate.service_ticks VALUES (tick, '(none)', p_name, p_tick[1][3]::integer, p_tick[1][4]);
	ELSIF tick IS NOT NULL THEN
		p_tick[1][4] := stored;
		PERFORM writegate.start_turns(p_tenant, p_tick);
	END IF;
	RETURN true;
END $$;

-- Whether a table has FORCE, and nobody would reach more rows without it. Even then it
-- makes the owner's pg_dump and COPY FROM fail, and hides the rows from a new owner.
CREATE FUNCTION writegate.needlessly_forced(relation regclass) RETURNS boolean
LANGUAGE sql STABLE AS $$
	SELECT EXISTS (
		SELECT FROM pg_class WHERE oid = relation AND relforcerowsecurity
			AND relowner = ANY (writegate.owner_policy_roles(relation)) AND NOT writegate.restricts_owner(relation))
$$;
GRANT EXECUTE ON FUNCTION writegate.needlessly_forced TO app;

-- Grants are not flushed, so a crash can lose a counter's last steps: the clock
-- covers that.
CREATE FUNCTION writegate.next_token(p_last bigint) RETURNS bigint
LANGUAGE sql
RETURN greatest(p_last + 1, writegate.in_micros(clock_timestamp() - timestamptz 'epoch'));
GRANT EXECUTE ON FUNCTION writegate.next_token TO app;

CREATE FUNCTION writegate.note_arrival() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
	IF TG_TABLE_NAME = 'turns' THEN
		INSERT INTO writegate.turn_arrivals (tenant, lane, due_at) VALUES (NEW.tenant, NEW.lane, NEW.due_at);
	ELSE
		INSERT INTO writegate.turn_arrivals (tenant, lane, due_at) VALUES (NEW.tenant, 'claim', NEW.held_until);
	END IF;
	RETURN NULL;
END $$;

-- These tables are nearly empty when they are analysed and huge in a backlog, so
-- the functions below forbid the plans that suit only the former.
CREATE FUNCTION writegate.number_events(p_events integer, p_bytes integer, OUT moved integer, OUT more boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_nestloop = off SET jit = off AS $$
DECLARE
	began timestamptz := clock_timestamp();
	state writegate.relay;
	ids bigint[];
	seen integer;
BEGIN
	PERFORM FROM writegate.outbox ORDER BY id LIMIT 1;
	IF NOT FOUND THEN
		PERFORM set_config('synchronous_commit', 'off', true);
		UPDATE writegate.relay SET drained_at = began WHERE id IN (
			SELECT id FROM writegate.relay
			WHERE drained_at NOT BETWEEN began - interval '400 ms' AND began FOR UPDATE SKIP LOCKED);
		SELECT 0, false INTO moved, more;
		RETURN;
	END IF;

	PERFORM writegate.lock_relay();
	began := clock_timestamp();
	SELECT * INTO state FROM writegate.relay;
	SELECT array_agg(id) FILTER (WHERE before < p_bytes), count(*) INTO ids, seen FROM (
		SELECT id, sum(size) OVER (ORDER BY id) - size AS before
		FROM (SELECT id, octet_length(data) AS size FROM writegate.outbox ORDER BY id LIMIT p_events) first) sized;
	moved := coalesce(cardinality(ids), 0);
	more := seen = p_events OR moved < seen;
	IF moved = 0 THEN
		RETURN;
	END IF;

	WITH taken AS (
		DELETE FROM writegate.outbox WHERE id = ANY (ids) RETURNING *
	), counts AS (
		SELECT tenant, channel, count(*) AS n, min(created_at) AS oldest FROM taken WHERE channel <> '' GROUP BY tenant, channel
	), heads AS (
		INSERT INTO writegate.channels AS c
		SELECT tenant, channel, state.channel_floor, state.channel_floor, state.channel_floor + n, oldest, began FROM counts
		ON CONFLICT (tenant, channel) DO UPDATE SET head = c.head + excluded.head - excluded.base,
			oldest_at = coalesce(c.oldest_at, excluded.oldest_at), used_at = began
		RETURNING tenant, channel, head
	), spans AS (
		SELECT tenant, channel, head - n AS before, head FROM heads JOIN counts USING (tenant, channel)
	), logged AS (
		INSERT INTO writegate.events
		SELECT tenant, channel, before + row_number() OVER (PARTITION BY tenant, channel ORDER BY id), public_id, name, trace, data, created_at
		FROM spans JOIN taken USING (tenant, channel)
	), owed AS (
		INSERT INTO writegate.deliveries (tenant, channel, sink, position, head, due_at)
		SELECT tenant, channel, unnest(ARRAY(SELECT name FROM writegate.sinks)), before, head, began FROM spans
		ON CONFLICT (tenant, channel, sink) DO UPDATE SET head = excluded.head
	)
	INSERT INTO writegate.ticks VALUES (state.tick + 1,
		ARRAY(SELECT ('x' || encode(substr(sha256(convert_to(tenant || chr(10) || channel, 'UTF8')), 1, 8), 'hex'))::bit(64)::bigint FROM counts),
		ARRAY(SELECT DISTINCT json_array_elements_text(data::json)::bigint FROM taken WHERE channel = ''));
	UPDATE writegate.relay SET tick = state.tick + 1, drained_at = CASE WHEN more THEN drained_at ELSE began END;
END $$;

-- order_lock names the advisory lock under which an order key changes hands. Without
-- it a turn could be put behind one that is just finishing, and never be woken.
CREATE FUNCTION writegate.order_lock(p_tenant text, p_key text) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN hashtextextended(p_key, hashtextextended(p_tenant, 5));
GRANT EXECUTE ON FUNCTION writegate.order_lock TO app;

-- The roles for which the policy writegate_owner admits every row, or NULL if it is
-- gone or has been narrowed.
CREATE FUNCTION writegate.owner_policy_roles(relation regclass) RETURNS oid[]
LANGUAGE sql STABLE AS $$
	SELECT polroles FROM pg_policy
	WHERE polrelid = relation AND polname = 'writegate_owner' AND polpermissive AND polcmd = '*'
		AND writegate.admits_all(polqual) AND (polwithcheck IS NULL OR writegate.admits_all(polwithcheck))
$$;
GRANT EXECUTE ON FUNCTION writegate.owner_policy_roles TO app;

-- pass_conversation has the oldest unread message start the next turn, or ends the conversation.
-- A message from older code does not take the conversation back to its version.
CREATE FUNCTION writegate.pass_conversation(t writegate.turns, l writegate.turn_links) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	c writegate.conversations;
	next text[];
BEGIN
	SELECT * INTO c FROM writegate.conversations WHERE key = l.conversation AND name = t.name AND tenant = t.tenant AND turn = t.id FOR UPDATE;
	DELETE FROM writegate.conversation_messages WHERE key = c.key AND name = c.name AND tenant = c.tenant AND number = c.taken + 1 RETURNING fields INTO next;
	IF NOT FOUND THEN
		DELETE FROM writegate.conversations WHERE key = c.key AND name = c.name AND tenant = c.tenant;
		RETURN;
	END IF;
	IF next[1][3]::integer < t.version THEN
		next[1][3] := t.version;
		next[1][11] := l.has_on_abort;
	END IF;
	UPDATE writegate.conversations SET turn = next[1][1]::uuid, taken = taken + 1, listening = false WHERE key = c.key AND name = c.name AND tenant = c.tenant;
	PERFORM writegate.start_conversation_turn(c.tenant, c.key, next);
END $$;
GRANT EXECUTE ON FUNCTION writegate.pass_conversation TO app;

CREATE FUNCTION writegate.pass_order_key(p_tenant text, p_key text) RETURNS void
LANGUAGE plpgsql STRICT AS $$
BEGIN
	UPDATE writegate.turns SET lane = 'ready' WHERE lane = 'behind' AND tenant = p_tenant AND id = (
		SELECT id FROM writegate.turns WHERE order_key = p_key AND tenant = p_tenant AND finished_at IS NULL ORDER BY order_key, tenant, seq LIMIT 1);
END $$;
GRANT EXECUTE ON FUNCTION writegate.pass_order_key TO app;

-- protect keeps the tenants of an application table apart. A partition or child
-- that is queried directly ignores its parent's policy, so each gets its own.
-- One that is added later has no grants until protect is called again. Only a table
-- whose policies must change is locked against traffic.
CREATE FUNCTION writegate.protect(relation regclass, tenant_column name) RETURNS void
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
	member regclass;
	shut_out record;
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate schema', 0));
	IF (SELECT relkind NOT IN ('r', 'p') FROM pg_class WHERE oid = relation) THEN
		RAISE wrong_object_type USING MESSAGE = format('writegate: %s is not a table, so it cannot have a policy', relation);
	END IF;
	IF relation IN (SELECT writegate.gate_tables()) THEN
		RAISE wrong_object_type USING MESSAGE = format('writegate: %s is one of the gate''s own tables', relation);
	END IF;
	FOR member IN
		WITH RECURSIVE family (id) AS (
			SELECT relation::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id
		)
		SELECT id FROM family JOIN pg_class c ON c.oid = id WHERE c.relkind IN ('r', 'p')
	LOOP
		PERFORM writegate.refuse_restricted_owner(member);
		IF NOT EXISTS (
			SELECT FROM pg_class c, writegate.owner_policy_roles(member) admitted, LATERAL (SELECT ARRAY[c.relowner, writegate.gate_owner()::oid]) o (owners)
			WHERE c.oid = member AND c.relrowsecurity AND admitted @> owners AND admitted <@ owners
				AND writegate.has_tenant_policy(member, tenant_column)
		) THEN
			PERFORM writegate.isolate(member, writegate.tenant_condition(member, tenant_column));
			FOR shut_out IN SELECT * FROM writegate.shut_out_readers(member) ORDER BY name LOOP
				RAISE WARNING 'writegate: % may read %, but now sees none of its rows', shut_out.name, member
					USING HINT = E'If it is not to become a restricted role, and should see every tenant:\n' || shut_out.remedy;
			END LOOP;
		END IF;
		PERFORM writegate.grant_table(member, r) FROM (SELECT writegate.grantees() UNION SELECT writegate.gate_owner()) roles (r);
	END LOOP;
END $$;

-- The application tables whose policy calls into this schema.
CREATE FUNCTION writegate.protected_tables() RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
	SELECT p.polrelid::regclass FROM pg_policy p
	JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refclassid = 'pg_proc'::regclass
	JOIN pg_proc f ON f.oid = d.refobjid
	WHERE p.polname = 'writegate_tenant' AND f.pronamespace = 'writegate'::regnamespace
	EXCEPT SELECT writegate.gate_tables()
$$;
GRANT EXECUTE ON FUNCTION writegate.protected_tables TO app;

-- prune_audit hops from tenant to tenant along the primary key, which spares every
-- write an index on time. It returns the tenant to go on from, or NULL.
CREATE FUNCTION writegate.prune_audit(p_from text, p_keep bigint, p_budget integer) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
	cutoff timestamptz := clock_timestamp() - writegate.micros(p_keep);
	first record;
	deleted integer;
BEGIN
	SELECT tenant, at INTO first FROM writegate.audit WHERE tenant >= p_from ORDER BY tenant, id LIMIT 1;
	WHILE first.tenant IS NOT NULL AND p_budget > 0 LOOP
		IF first.at < cutoff THEN
			DELETE FROM writegate.audit WHERE tenant = first.tenant AND at < cutoff AND id <= (SELECT max(id) FROM (
				SELECT id FROM writegate.audit WHERE tenant = first.tenant ORDER BY id LIMIT p_budget) oldest);
			GET DIAGNOSTICS deleted = ROW_COUNT;
			p_budget := p_budget - deleted;
			EXIT WHEN p_budget = 0;
		END IF;
		p_budget := p_budget - 1;
		SELECT tenant, at INTO first FROM writegate.audit WHERE tenant > first.tenant ORDER BY tenant, id LIMIT 1;
	END LOOP;
	RETURN first.tenant;
END $$;

-- A channel whose oldest event is still owed to a sink gets the oldest_at 'infinity',
-- so that no later pass meets it until one of its deliveries has moved.
CREATE FUNCTION writegate.prune_events(p_keep bigint, p_budget integer) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
	cutoff timestamptz := clock_timestamp() - writegate.micros(p_keep);
	c record;
	last bigint;
BEGIN
	PERFORM writegate.lock_relay();
	FOR c IN SELECT tenant, channel, trimmed, head,
		(SELECT min(position) FROM writegate.deliveries d WHERE d.tenant = l.tenant AND d.channel = l.channel) AS delivered
		FROM writegate.channels l WHERE oldest_at < cutoff
	LOOP
		last := least(c.head, c.delivered, c.trimmed + p_budget);
		last := coalesce((SELECT position - 1 FROM writegate.events WHERE tenant = c.tenant AND channel = c.channel
			AND position > c.trimmed AND position <= last AND created_at >= cutoff ORDER BY position LIMIT 1), last);
		DELETE FROM writegate.events WHERE tenant = c.tenant AND channel = c.channel AND position > c.trimmed AND position <= last;
		UPDATE writegate.channels SET trimmed = last, oldest_at = CASE WHEN last = c.delivered THEN 'infinity'
			ELSE (SELECT created_at FROM writegate.events WHERE tenant = c.tenant AND channel = c.channel AND position = last + 1) END
		WHERE tenant = c.tenant AND channel = c.channel;
		-- A channel costs about as much as ten events.
		p_budget := p_budget - (last - c.trimmed) - 10;
		IF p_budget <= 0 THEN
			RETURN true;
		END IF;
	END LOOP;
	RETURN false;
END $$;

-- put_claimed_step is put_step behind the fence. It leaves the caller in the turn's tenant.
CREATE FUNCTION writegate.put_claimed_step(p_tenant text, p_turn uuid, p_claim uuid, p_step text[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	ignored text := set_config('writegate.tenant', p_tenant, true);
BEGIN
	PERFORM FROM writegate.turns WHERE id = p_turn AND tenant = p_tenant AND claim = p_claim FOR NO KEY UPDATE;
	RETURN CASE WHEN FOUND THEN writegate.put_step(p_tenant, p_turn, p_step) ELSE 'lost' END;
END $$;
GRANT EXECUTE ON FUNCTION writegate.put_claimed_step TO app;

-- A step that was open keeps the time of its settlement in due_at, which no node otherwise
-- reads after that; a new column would need a lock that waits for every reader. A signal's
-- time goes to created_at too, since older rows have their deadline in due_at.
--
-- A branch's Await that has its signal holds that signal's name in key, and no copy of the value.
CREATE FUNCTION writegate.put_step(p_tenant text, p_turn uuid, p_step text[]) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	due timestamptz;
BEGIN
	IF p_step[7] <> '' THEN
		due := moment + writegate.micros(p_step[7]::bigint);
	END IF;
	IF p_step[2] = 'await' AND strpos(p_step[1], chr(31)) > 0 THEN
		INSERT INTO writegate.turn_steps (turn, tenant, name, kind, state, result, error, key)
		SELECT turn, tenant, p_step[1], kind, state, '', '', s.name FROM unnest(writegate.signal_names(p_step[1])) WITH ORDINALITY n (name, place), LATERAL (
			SELECT * FROM writegate.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = n.name LIMIT 1) s
		WHERE kind = 'await' AND state = 'done' ORDER BY place LIMIT 1 ON CONFLICT DO NOTHING;
		IF FOUND THEN
			RETURN 'stale';
		END IF;
	END IF;
	-- Apart, since most steps are new, and an upsert takes longer to set up.
	INSERT INTO writegate.turn_steps (turn, tenant, name, kind, state, result, error, key, created_at, due_at)
	VALUES (p_turn, p_tenant, p_step[1], p_step[2], p_step[3], p_step[4], p_step[5], p_step[6], moment, due) ON CONFLICT DO NOTHING;
	IF NOT FOUND THEN
		UPDATE writegate.turn_steps SET state = p_step[3], result = p_step[4], error = p_step[5],
			due_at = CASE WHEN p_step[3] = 'open' THEN due_at ELSE moment END,
			created_at = CASE WHEN kind = 'await' AND p_step[3] = 'done' THEN moment ELSE created_at END
		WHERE turn = p_turn AND tenant = p_tenant AND name = p_step[1] AND state = 'open' AND kind = p_step[2];
	END IF;
	RETURN CASE WHEN FOUND THEN '' ELSE 'stale' END;
END $$;
GRANT EXECUTE ON FUNCTION writegate.put_step TO app;

-- raise_sequence takes a sequence past the values of a column. It goes by whole steps and
-- ignores values outside its bounds, so that databases which share out the ids by
-- INCREMENT or by MAXVALUE stay apart.
CREATE FUNCTION writegate.raise_sequence(counter regclass, relation regclass, id_column name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	s pg_sequence;
	used numeric;
	last numeric;
	steps numeric;
BEGIN
	SELECT * INTO s FROM pg_sequence WHERE seqrelid = counter;
	EXECUTE format('SELECT %1$s(%2$I) FROM %3$s WHERE %2$I BETWEEN $1 AND $2', CASE WHEN s.seqincrement > 0 THEN 'max' ELSE 'min' END, id_column, relation)
	INTO used USING s.seqmin, s.seqmax;
	EXECUTE format('SELECT last_value::numeric - CASE WHEN is_called THEN 0 ELSE $1 END FROM %s', counter) INTO last USING s.seqincrement;
	steps := floor((used - last) / s.seqincrement);
	-- Other tenants draw from it meanwhile. Over a short way they could pass the goal, and setval would set it back.
	IF steps > 10000 THEN
		PERFORM setval(counter, (last + steps * s.seqincrement)::bigint);
	ELSIF steps > 0 THEN
		PERFORM count(nextval(counter)) FROM generate_series(1, steps);
	END IF;
END $$;

-- read_channels enters each tenant in turn, so the restricted role can call it.
-- One statement reads a channel and its events, which gives them one snapshot.
CREATE FUNCTION writegate.read_channels(p_tenants text[], p_channels text[], p_after bigint[], p_events integer, p_bytes integer)
RETURNS TABLE (page integer, base bigint, trimmed bigint, head bigint, place bigint, id text, name text, data text, trace text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
	m record;
	ignored text;
BEGIN
	FOR m IN SELECT * FROM unnest(p_tenants, p_channels, p_after) WITH ORDINALITY marks (tenant, channel, after, n) LOOP
		ignored := set_config('writegate.tenant', m.tenant, true);
		RETURN QUERY
		SELECT m.n::integer - 1, coalesce(c.base, r.channel_floor), coalesce(c.trimmed, r.channel_floor), coalesce(c.head, r.channel_floor),
			coalesce(e.position, 0), coalesce(e.public_id::text, ''), coalesce(e.name, ''), coalesce(e.data, ''), coalesce(e.trace, '')
		FROM (SELECT channel_floor FROM writegate.relay LIMIT 1) r
		LEFT JOIN writegate.channels c ON c.tenant = m.tenant AND c.channel = m.channel
		LEFT JOIN (
			SELECT *, sum(octet_length(first.data)) OVER (ORDER BY first.position) - octet_length(first.data) AS before FROM (
				SELECT * FROM writegate.events v WHERE v.tenant = m.tenant AND v.channel = m.channel AND v.position > m.after
				ORDER BY v.position LIMIT p_events) first
		) e ON e.before < p_bytes
		ORDER BY e.position;
	END LOOP;
END $$;
GRANT EXECUTE ON FUNCTION writegate.read_channels TO app;

CREATE FUNCTION writegate.read_live(p_tenants text[], p_channels text[], p_after bigint, p_to bigint)
RETURNS TABLE (asked integer, tick bigint, events text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
	m record;
	ignored text;
BEGIN
	FOR m IN SELECT * FROM unnest(p_tenants, p_channels) WITH ORDINALITY list (tenant, channel, n) LOOP
		ignored := set_config('writegate.tenant', m.tenant, true);
		RETURN QUERY SELECT m.n::integer - 1, e.tick, e.events FROM writegate.live_events e
		WHERE e.tenant = m.tenant AND e.channel = m.channel AND e.tick > p_after AND e.tick <= p_to ORDER BY e.tick;
	END LOOP;
END $$;
GRANT EXECUTE ON FUNCTION writegate.read_live TO app;

CREATE FUNCTION writegate.ready_turn(p_tenant text, p_turn uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	UPDATE writegate.turns SET state = 'pending', lane = 'ready', due_at = clock_timestamp(), reason = '', error = '',
		failures = 0, crashes = 0, finished_at = NULL, expires_at = NULL
	WHERE id = p_turn AND tenant = p_tenant;
END $$;
GRANT EXECUTE ON FUNCTION writegate.ready_turn TO app;

-- receive_message returns the oldest unread message, and takes it as the step's result if
-- its number is p_take. If there is none it saves the step as it is, and returns the number 0.
CREATE OR REPLACE FUNCTION writegate.receive_message(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_take bigint, OUT refusal text, OUT message_number bigint, OUT message text)
 RETURNS record
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	t record := writegate.lock_turn(p_tenant, p_turn, false);
	c writegate.conversations;
	s record;
BEGIN
	SELECT * INTO c FROM writegate.conversations WHERE tenant = p_tenant AND turn = p_turn
		AND key = (SELECT conversation FROM writegate.turn_links WHERE turn = p_turn AND tenant = p_tenant)
		AND name = (SELECT name FROM writegate.turns WHERE id = p_turn AND tenant = p_tenant);
	SELECT state, due_at INTO s FROM writegate.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = p_step[1];
	refusal := CASE WHEN t.claim IS DISTINCT FROM p_claim THEN 'lost' WHEN s.state <> 'open' THEN 'stale'
		WHEN c.turn IS NULL THEN 'Deliver did not start this turn' ELSE '' END;
	-- A deadline must not depend on how busy the workers are.
	SELECT coalesce(min(number), 0), coalesce(min(fields[1][4]), '') INTO message_number, message FROM writegate.conversation_messages
	WHERE key = c.key AND name = c.name AND tenant = p_tenant AND number = c.taken + 1 AND created_at <= coalesce(s.due_at, 'infinity');
	IF refusal <> '' OR message_number NOT IN (0, p_take) THEN
		RETURN;
	ELSIF message_number > 0 THEN
		p_step[3:4] := ARRAY['done', message];
		c.taken := message_number;
		DELETE FROM writegate.conversation_messages WHERE key = c.key AND name = c.name AND tenant = p_tenant AND number = message_number;
	END IF;
	IF p_step[3] <> 'open' THEN
		p_step[7] := '';
	END IF;
	PERFORM writegate.put_step(p_tenant, p_turn, p_step);
	-- Another branch may still be listening.
	UPDATE writegate.conversations SET taken = c.taken, listening = p_step[3] = 'open' OR listening AND strpos(p_step[1], chr(31)) > 0
	WHERE key = c.key AND name = c.name AND tenant = p_tenant;
END $function$;
GRANT EXECUTE ON FUNCTION writegate.receive_message TO app;

CREATE OR REPLACE FUNCTION writegate.record_intent(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_number integer, p_limit bigint)
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	refusal text := writegate.put_claimed_step(p_tenant, p_turn, p_claim, p_step);
BEGIN
	IF refusal <> '' THEN
		RETURN refusal;
	END IF;
	-- An intent that a crash of the server loses would let the effect be sent twice.
	IF current_setting('synchronous_commit') = 'off' THEN
		PERFORM set_config('synchronous_commit', 'on', true);
	END IF;
	INSERT INTO writegate.turn_effects (key, tenant, turn, step) VALUES (p_step[6], p_tenant, p_turn, p_step[1]) ON CONFLICT DO NOTHING;
	INSERT INTO writegate.turn_attempts (turn, tenant, step, number, claim, until)
	VALUES (p_turn, p_tenant, p_step[1], p_number, p_claim, clock_timestamp() + writegate.micros(p_limit)) ON CONFLICT DO NOTHING;
	RETURN CASE WHEN FOUND THEN '' ELSE 'stale' END;
END $function$;
GRANT EXECUTE ON FUNCTION writegate.record_intent TO app;

CREATE OR REPLACE FUNCTION writegate.record_outcome(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_number integer, p_outcome text, p_pause bigint)
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	t record := writegate.lock_turn(p_tenant, p_turn, false);
BEGIN
	UPDATE writegate.turn_attempts SET outcome = p_outcome, error = p_step[5],
		until = CASE WHEN p_outcome = 'not_sent' THEN clock_timestamp() + writegate.micros(p_pause) ELSE until END
	WHERE turn = p_turn AND tenant = p_tenant AND step = p_step[1] AND number = p_number AND claim = p_claim AND outcome IN ('unreported', p_outcome);
	IF NOT FOUND THEN
		RETURN 'stale';
	END IF;
	IF t.state <> 'running' THEN
		PERFORM writegate.wake_turn(p_tenant, p_turn) WHERE t.state IN ('waiting', 'in_doubt') AND t.step = p_step[1] OR EXISTS (
			SELECT FROM writegate.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND step = p_step[1] AND state IN ('waiting', 'in_doubt'));
	END IF;
	IF p_outcome = 'sent' THEN
		UPDATE writegate.turn_steps SET state = p_step[3], result = p_step[4], error = p_step[5], due_at = clock_timestamp()
		WHERE turn = p_turn AND tenant = p_tenant AND name = p_step[1] AND state = 'open';
		RETURN CASE WHEN FOUND THEN '' ELSE 'stale' END;
	END IF;
	RETURN '';
END $function$;
GRANT EXECUTE ON FUNCTION writegate.record_outcome TO app;

-- The gate declares a WITH HOLD cursor over this and closes it just before its
-- own COMMIT. Any other COMMIT has to run the cursor, and fails.
CREATE FUNCTION writegate.refuse_commit() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	RAISE 'writegate: only the gate may commit this transaction' USING ERRCODE = 'WG002';
END $$;
GRANT EXECUTE ON FUNCTION writegate.refuse_commit TO app;

CREATE FUNCTION writegate.refuse_restricted_owner(relation regclass) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
	IF EXISTS (SELECT FROM writegate.grantees() r, pg_class c WHERE c.oid = relation AND pg_has_role(r, c.relowner, 'MEMBER')) THEN
		RAISE insufficient_privilege USING MESSAGE = format(
			'writegate: the restricted role owns %s and could switch its policy off; run ALTER TABLE %1$s OWNER TO %s',
			relation, writegate.gate_owner());
	END IF;
END $$;

-- A write that could not be ended may still hold the key's locks, and only a row keeps it from
-- committing. So release then leaves one that has run out, and is nobody's.
CREATE OR REPLACE FUNCTION writegate.release(p_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea)
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
AS $function$
DECLARE
	was text := writegate.fate(p_tenant, p_claim, p_key, p_lease_key);
BEGIN
	IF NOT pg_try_advisory_xact_lock(writegate.key_lock(p_tenant, p_key)) THEN
		UPDATE writegate.idempotency i SET owner = gen_random_uuid(), held_until = now(), keep_until = now()
		WHERE i.tenant = p_tenant AND i.key = p_key AND i.owner = p_claim AND NOT i.completed
			AND NOT (writegate.key_holder(p_tenant, p_key, p_claim)).is_claim;
	END IF;
	DELETE FROM writegate.idempotency i WHERE i.tenant = p_tenant AND i.key = p_key AND i.owner = p_claim AND NOT i.completed;
	UPDATE writegate.leases l SET owner = NULL WHERE l.tenant = p_tenant AND l.key = p_lease_key AND l.owner = p_claim;
	DELETE FROM writegate.heartbeats h WHERE h.tenant = p_tenant AND h.owner = p_claim;
	RETURN was;
END $function$;
GRANT EXECUTE ON FUNCTION writegate.release TO app;

-- release_stops is release_turn that also replaces the turn's stops. Each row of p_stops is
-- step, state, reason, error, failures, unread and the pause that is left.
CREATE OR REPLACE FUNCTION writegate.release_stops(p_tenant text, p_turn uuid, p_claim uuid, p_state text, p_reason text, p_delay bigint, p_step text, p_error text, p_result text, p_failures integer, p_strays text[], p_stops text[])
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	t record := writegate.lock_turn(p_tenant, p_turn, p_state IN ('done', 'failed'));
	moment timestamptz := clock_timestamp();
	overtaken boolean := false;
	stop text[];
	s record;
	corrected text;
BEGIN
	IF t.claim IS DISTINCT FROM p_claim THEN
		RETURN writegate.release_turn(p_tenant, p_turn, p_claim, p_state, p_reason, p_delay, p_step, p_error, p_result, p_failures, p_strays);
	END IF;
	DELETE FROM writegate.turn_stops WHERE turn = p_turn AND tenant = p_tenant;
	IF cardinality(p_stops) > 0 THEN
		FOREACH stop SLICE 1 IN ARRAY p_stops LOOP
			INSERT INTO writegate.turn_stops
			VALUES (p_turn, p_tenant, stop[1], stop[2], stop[3], stop[4], stop[5]::integer, stop[6]::boolean, moment + writegate.micros(stop[7]::bigint));
			-- What settled a step while the turn was running woke nobody.
			CONTINUE WHEN overtaken OR p_state = 'failed' OR p_state = 'parked' AND stop[2] <> 'parked';
			SELECT kind, state, key INTO s FROM writegate.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = stop[1];
			IF stop[6]::boolean THEN
				SELECT correction INTO corrected FROM writegate.turn_effects WHERE key = s.key AND tenant = p_tenant;
				overtaken := corrected IS NOT NULL;
				PERFORM writegate.correct_effect(p_tenant, p_turn, stop[1], corrected) WHERE overtaken;
			ELSIF stop[2] NOT IN ('waiting', 'in_doubt') THEN
				overtaken := coalesce(s.kind = 'effect' AND s.state <> 'open' AND stop[3] IN ('', 'attempts'), false);
			ELSIF s.state = 'open' AND s.kind = 'effect' THEN
				overtaken := NOT EXISTS (SELECT FROM writegate.turn_attempts
					WHERE turn = p_turn AND tenant = p_tenant AND step = stop[1] AND outcome IN ('unreported', 'unknown') AND NOT waived);
			ELSE
				overtaken := s.state IS DISTINCT FROM 'open';
			END IF;
		END LOOP;
	END IF;
	IF overtaken THEN
		RETURN writegate.release_turn(p_tenant, p_turn, p_claim, 'pending', '', 0, p_step, '', '', 0, NULL);
	END IF;
	PERFORM writegate.release_turn(p_tenant, p_turn, p_claim, p_state, p_reason, p_delay, p_step, p_error, p_result, p_failures, p_strays);
	IF p_state = 'in_doubt' AND p_delay > 0 THEN
		-- One branch's doubt does not stop the others' timers.
		UPDATE writegate.turns SET lane = 'timer', due_at = moment + writegate.micros(p_delay) WHERE id = p_turn AND tenant = p_tenant AND state = p_state;
	END IF;
	RETURN '';
END $function$;
GRANT EXECUTE ON FUNCTION writegate.release_stops TO app;

CREATE OR REPLACE FUNCTION writegate.release_turn(p_tenant text, p_turn uuid, p_claim uuid, p_state text, p_reason text, p_delay bigint, p_step text, p_error text, p_result text, p_failures integer, p_strays text[])
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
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
		UPDATE writegate.turns SET claim = NULL, crashes = 0, state = p_state, reason = p_reason, step = p_step, error = p_error,
			result = p_result, failures = p_failures, due_at = NULL, finished_at = moment, expires_at = moment + keep
		WHERE id = p_turn AND tenant = p_tenant AND claim = p_claim AND order_key IS NULL
			AND NOT EXISTS (SELECT FROM writegate.turn_links WHERE turn = p_turn AND tenant = p_tenant);
		IF FOUND THEN
			DELETE FROM writegate.turn_claims WHERE claim = p_claim AND tenant = p_tenant;
			RETURN '';
		END IF;
	END IF;
	t := writegate.lock_turn(p_tenant, p_turn, finishing);
	moment := clock_timestamp();
	IF t.claim IS DISTINCT FROM p_claim THEN
		IF writegate.end_cancelled_run(p_tenant, p_turn, p_claim) THEN
			DELETE FROM writegate.turn_claims WHERE claim = p_claim AND tenant = p_tenant;
		ELSE
			UPDATE writegate.turn_claims SET held_until = moment WHERE claim = p_claim AND tenant = p_tenant;
		END IF;
		RETURN 'lost';
	END IF;
	linked := EXISTS (SELECT FROM writegate.turn_links WHERE turn = p_turn AND tenant = p_tenant);
	IF finishing AND linked THEN
		UPDATE writegate.turns SET claim = NULL, crashes = 0, step = p_step, error = p_error, result = p_result, failures = p_failures
		WHERE id = p_turn AND tenant = p_tenant;
		PERFORM writegate.end_turn(p_tenant, p_turn, p_state);
	ELSE
		UPDATE writegate.turns SET claim = NULL, crashes = 0, state = p_state, reason = p_reason, step = p_step, error = p_error,
			result = p_result, failures = p_failures, lane = next_lane, due_at = CASE WHEN next_lane IS NOT NULL THEN moment + writegate.micros(p_delay) END,
			holds_key = holds_key AND NOT finishing, finished_at = CASE WHEN finishing THEN moment END, expires_at = CASE WHEN finishing THEN moment + keep END
		WHERE id = p_turn AND tenant = p_tenant;
		IF finishing THEN
			PERFORM writegate.pass_order_key(p_tenant, t.order_key);
		ELSIF p_state IN ('waiting', 'in_doubt') THEN
			-- A signal or a late outcome that came while the turn was running woke nobody.
			PERFORM writegate.ready_turn(p_tenant, p_turn) WHERE NOT EXISTS (
				SELECT FROM writegate.turn_steps WHERE turn = p_turn AND tenant = p_tenant AND name = p_step AND state = 'open' AND (kind <> 'effect' OR EXISTS (
					SELECT FROM writegate.turn_attempts
					WHERE turn = p_turn AND tenant = p_tenant AND step = p_step AND outcome IN ('unreported', 'unknown') AND NOT waived)));
		ELSIF p_reason = 'diverged' THEN
			UPDATE writegate.turn_steps SET stray = 1 WHERE turn = p_turn AND tenant = p_tenant AND name = ANY (p_strays);
		END IF;
		IF linked THEN
			UPDATE writegate.turn_links SET missed_wake = false WHERE turn = p_turn AND tenant = p_tenant AND missed_wake;
			IF FOUND AND (p_state = 'waiting' OR EXISTS (SELECT FROM writegate.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND state = 'waiting')) THEN
				PERFORM writegate.wake_turn(p_tenant, p_turn);
			END IF;
		END IF;
	END IF;
	-- Last, because a renewal of all the node's claims waits for this row.
	DELETE FROM writegate.turn_claims WHERE claim = p_claim AND tenant = p_tenant;
	RETURN '';
END $function$;
GRANT EXECUTE ON FUNCTION writegate.release_turn TO app;

CREATE FUNCTION writegate.remove_schedule(p_tenant text, p_name text, p_key text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
BEGIN
	DELETE FROM writegate.schedules WHERE tenant = p_tenant AND name = p_name AND key = p_key;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN FOUND;
END $$;
GRANT EXECUTE ON FUNCTION writegate.remove_schedule TO app;

-- renew locks none of the claim's rows, so it never waits for a commit.
CREATE OR REPLACE FUNCTION writegate.renew(p_tenant text, p_claim uuid, p_key bytea, p_lease_key bytea, p_life bigint, p_lease_life bigint)
 RETURNS boolean
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
AS $function$
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true), set_config('writegate.tenant', p_tenant, true);
	INSERT INTO writegate.heartbeats
	VALUES (p_tenant, p_claim, clock_timestamp() + writegate.micros(p_life), clock_timestamp() + writegate.micros(p_lease_life))
	ON CONFLICT (tenant, owner) DO UPDATE SET
		reservation_until = clock_timestamp() + writegate.micros(p_life),
		lease_until = clock_timestamp() + writegate.micros(p_lease_life);
	RETURN (p_key IS NULL OR EXISTS (SELECT FROM writegate.idempotency i
			WHERE i.tenant = p_tenant AND i.key = p_key AND i.owner = p_claim AND NOT i.completed))
		AND (p_lease_key IS NULL OR EXISTS (SELECT FROM writegate.leases l
			WHERE l.tenant = p_tenant AND l.key = p_lease_key AND l.owner = p_claim));
END $function$;
GRANT EXECUTE ON FUNCTION writegate.renew TO app;

-- require_erasing keeps a slow eraser from deleting the rows of the name's next owner.
CREATE FUNCTION writegate.require_erasing(p_tenant text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate state writegate ' || p_tenant, 0));
	IF writegate.tenant_state(p_tenant) <> 'erasing' THEN
		RAISE 'writegate: the tenant is no longer being erased';
	END IF;
END $$;

CREATE OR REPLACE FUNCTION writegate.require_on_abort(p_tenant text, p_turn uuid, p_claim uuid)
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
BEGIN
	IF (writegate.lock_turn(p_tenant, p_turn, false)).claim IS DISTINCT FROM p_claim THEN
		RETURN 'lost';
	END IF;
	PERFORM writegate.link_turn(p_tenant, p_turn);
	UPDATE writegate.turn_links SET has_on_abort = true WHERE turn = p_turn AND tenant = p_tenant;
	RETURN '';
END $function$;
GRANT EXECUTE ON FUNCTION writegate.require_on_abort TO app;

-- reserve_key gives a row to a key that the claim holds by its locks, or that is free again
-- because its transaction has ended. renew and fate then tell whether that worked.
CREATE FUNCTION writegate.reserve_key(p_tenant text, p_claim uuid, p_key bytea, p_hash bytea, p_life bigint, p_keep bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true), set_config('writegate.tenant', p_tenant, true);
	IF NOT pg_try_advisory_xact_lock(writegate.key_lock(p_tenant, p_key)) THEN
		IF (writegate.key_holder(p_tenant, p_key, p_claim)).is_claim IS NOT TRUE THEN
			RETURN;
		END IF;
	END IF;
	INSERT INTO writegate.idempotency (tenant, key, hash, owner, held_until, keep_until, sweep_at)
	VALUES (p_tenant, p_key, p_hash, p_claim, clock_timestamp() + writegate.micros(p_life),
		clock_timestamp() + writegate.micros(p_keep), clock_timestamp() + writegate.micros(p_keep))
	ON CONFLICT DO NOTHING;
END $$;
GRANT EXECUTE ON FUNCTION writegate.reserve_key TO app;

-- Whether a restrictive policy applies to the table's owner. A role that inherits from
-- the owner counts, because without FORCE it skips the policies too.
CREATE FUNCTION writegate.restricts_owner(relation regclass) RETURNS boolean
LANGUAGE sql STABLE AS $$
	SELECT EXISTS (
		SELECT FROM pg_class c JOIN pg_policy p ON p.polrelid = c.oid, unnest(p.polroles) bound
		WHERE c.oid = relation AND NOT p.polpermissive AND CASE WHEN bound IN (0, c.relowner) THEN true ELSE EXISTS (
			SELECT FROM pg_roles r
			WHERE NOT r.rolsuper AND pg_has_role(r.oid, c.relowner, 'USAGE') AND pg_has_role(r.oid, bound, 'USAGE')) END)
$$;
GRANT EXECUTE ON FUNCTION writegate.restricts_owner TO app;

-- A trigger, because the first release moves deliveries with statements of its own.
-- Whoever moves one holds the relay's lock, as prune_events does.
CREATE FUNCTION writegate.resume_pruning() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
	-- Not oldest_at = 'infinity', for which the planner might walk all such channels.
	UPDATE writegate.channels SET oldest_at = '-infinity' WHERE tenant = OLD.tenant AND channel = OLD.channel AND NOT isfinite(oldest_at);
	RETURN NULL;
END $$;

-- retry_turn prepares a locked turn that is parked or has failed for its next run, or refuses.
CREATE FUNCTION writegate.retry_turn(p_tenant text, p_turn uuid, p_state text, p_reason text, p_step text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
	l writegate.turn_links;
	stop record;
BEGIN
	SELECT * INTO l FROM writegate.turn_links WHERE turn = p_turn AND tenant = p_tenant AND p_state = 'failed';
	IF l.ending IS NOT NULL THEN
		UPDATE writegate.turns SET version = -version, step = '', result = '' WHERE id = p_turn AND tenant = p_tenant;
		RETURN '';
	ELSIF l.conversation IS NOT NULL THEN
		INSERT INTO writegate.conversations (key, name, tenant, turn)
		SELECT l.conversation, name, tenant, id FROM writegate.turns WHERE id = p_turn AND tenant = p_tenant ON CONFLICT DO NOTHING;
		IF NOT FOUND THEN
			RETURN 'its conversation has another turn by now';
		END IF;
	END IF;
	FOR stop IN SELECT turn FROM writegate.turn_links WHERE parent = l.turn AND tenant = p_tenant LOOP
		UPDATE writegate.turns SET expires_at = NULL WHERE id = stop.turn AND tenant = p_tenant;
	END LOOP;
	UPDATE writegate.turn_steps SET stray = 0 WHERE turn = p_turn AND tenant = p_tenant AND stray = 1;
	FOR stop IN WITH stops AS (DELETE FROM writegate.turn_stops WHERE turn = p_turn AND tenant = p_tenant AND state = p_state RETURNING step, reason)
		SELECT *, p_state = 'failed' OR reason = 'abort' AS failed FROM (TABLE stops UNION SELECT p_step, p_reason) s
	LOOP
		UPDATE writegate.turn_steps SET state = CASE state WHEN 'failed' THEN 'open' ELSE 'done' END
		WHERE turn = p_turn AND tenant = p_tenant AND name = stop.step AND state = CASE WHEN stop.failed THEN 'failed' ELSE 'unstored' END;
		-- An effect runs out of attempts, or fails, only while none of them is in doubt.
		UPDATE writegate.turn_attempts SET waived = true WHERE turn = p_turn AND tenant = p_tenant AND step = stop.step AND (stop.reason = 'attempts' OR stop.failed);
	END LOOP;
	RETURN '';
END $$;
GRANT EXECUTE ON FUNCTION writegate.retry_turn TO app;

CREATE FUNCTION writegate.rule_json(r writegate.rules) RETURNS json
LANGUAGE sql STABLE
RETURN json_build_object('kind', (r).kind, 'subject', (r).subject, 'reason', (r).reason, 'allow_owners', (r).allow_owners,
	'until', to_char((r).until AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'));
GRANT EXECUTE ON FUNCTION writegate.rule_json TO app;

CREATE OR REPLACE FUNCTION writegate.save_step(p_tenant text, p_turn uuid, p_claim uuid, p_step text[])
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
BEGIN
	RETURN writegate.put_claimed_step(p_tenant, p_turn, p_claim, p_step);
END $function$;
GRANT EXECUTE ON FUNCTION writegate.save_step TO app;

CREATE FUNCTION writegate.schedule_time(p_at timestamptz) RETURNS bigint
LANGUAGE sql STABLE AS $$
	SELECT floor(extract(epoch FROM p_at - (SELECT min(epoch_at) FROM writegate.schedule_clock)) * 1000)::bigint
$$;
GRANT EXECUTE ON FUNCTION writegate.schedule_time TO app;

-- Whether a role that sets no tenant is left without a policy that shows it rows.
CREATE FUNCTION writegate.sees_no_rows(relation regclass, reader oid) RETURNS boolean
LANGUAGE sql STABLE AS $$
	SELECT c.relrowsecurity AND NOT r.rolsuper AND NOT r.rolbypassrls
		AND (c.relforcerowsecurity OR NOT pg_has_role(reader, c.relowner, 'USAGE'))
		AND NOT EXISTS (
			SELECT FROM pg_policy p, unnest(p.polroles) admitted
			WHERE p.polrelid = relation AND p.polpermissive AND p.polcmd IN ('*', 'r') AND CASE admitted
				WHEN 0 THEN writegate.admits_all(p.polqual)
				ELSE pg_has_role(reader, admitted, 'USAGE') END)
	FROM pg_class c, pg_roles r WHERE c.oid = relation AND r.oid = reader
$$;
GRANT EXECUTE ON FUNCTION writegate.sees_no_rows TO app;

CREATE FUNCTION writegate.sequences_of(relation regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
	SELECT s.seqrelid::regclass FROM pg_attrdef a
	JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid AND d.refclassid = 'pg_class'::regclass
	JOIN pg_sequence s ON s.seqrelid = d.refobjid
	WHERE a.adrelid = relation
$$;

CREATE FUNCTION writegate.set_schedule(p_tenant text, p_name text, p_key text, p_cron text, p_zone text, p_catch_up integer, p_input text, p_first bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
BEGIN
	INSERT INTO writegate.schedules AS s (tenant, name, key, cron, zone, catch_up, input, next_tick, due)
	VALUES (p_tenant, p_name, p_key, p_cron, p_zone, p_catch_up, p_input, p_first, p_first)
	ON CONFLICT (tenant, name, key) DO UPDATE
	SET cron = p_cron, zone = p_zone, catch_up = p_catch_up, input = p_input, stamp = excluded.stamp, problem = '',
		next_tick = CASE WHEN (s.cron, s.zone) = (p_cron, p_zone) THEN s.next_tick ELSE p_first END,
		due = CASE WHEN (s.cron, s.zone) = (p_cron, p_zone) THEN s.next_tick ELSE p_first END
	WHERE (s.cron, s.zone, s.catch_up, s.input) <> (p_cron, p_zone, p_catch_up, p_input);
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
END $$;
GRANT EXECUTE ON FUNCTION writegate.set_schedule TO app;

CREATE FUNCTION writegate.set_tenant_state(p_tenant text, p_from text[], p_to text, p_audit text[]) RETURNS text
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	was text;
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate state writegate ' || p_tenant, 0));
	was := writegate.tenant_state(p_tenant);
	IF was <> ALL (p_from) THEN
		RETURN was;
	ELSIF p_to = '' THEN
		DELETE FROM writegate.rules WHERE kind = 'frozen' AND subject = p_tenant;
		-- The nodes have struck the tenant from their queues.
		INSERT INTO writegate.turn_arrivals (tenant, lane, due_at)
		SELECT p_tenant, 'ready', min(due_at) FROM writegate.turns WHERE tenant = p_tenant AND seq > 0 AND lane = 'ready' HAVING count(*) > 0;
	ELSE
		INSERT INTO writegate.rules (kind, subject, reason, allow_owners) VALUES ('frozen', p_tenant, p_to, false)
		ON CONFLICT (kind, subject) DO UPDATE SET reason = p_to;
	END IF;
	INSERT INTO writegate.audit (tenant, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash)
	SELECT '(none)', p_audit[1], p_audit[2], p_audit[3], p_audit[4], p_audit[5], p_audit[6], p_audit[7], p_audit[8], p_audit[9], p_audit[10]
	WHERE p_audit IS NOT NULL;
	RETURN was;
END $$;

-- set_up prepares an action's transaction. The tag comes before the lock, so
-- that a takeover also finds a claim that is still waiting.
CREATE FUNCTION writegate.set_up(p_claim uuid, p_idle_ms bigint, p_tenant text, p_revision bytea) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text;
BEGIN
	IF p_claim IS NOT NULL THEN
		ignored := set_config('application_name', writegate.claim_tag(p_claim), true);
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
		INSERT INTO writegate.revisions VALUES (p_tenant, p_revision) ON CONFLICT (tenant, key) DO UPDATE SET locked_at = now();
		ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	END IF;
END $$;
GRANT EXECUTE ON FUNCTION writegate.set_up TO app;

CREATE FUNCTION writegate.settle_deliveries(p_sink text, p_list json) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	s record;
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true);
	PERFORM writegate.lock_relay();
	FOR s IN SELECT * FROM json_to_recordset(p_list) AS list ("Tenant" text, "Name" text, "Position" bigint,
		"Attempts" integer, "Claim" uuid, "Error" text, "Parked" boolean, "Pause" bigint)
	LOOP
		DELETE FROM writegate.deliveries
		WHERE tenant = s."Tenant" AND channel = s."Name" AND sink = p_sink AND claim = s."Claim" AND head <= s."Position";
		CONTINUE WHEN FOUND;
		UPDATE writegate.deliveries SET position = s."Position", attempts = s."Attempts", parked = s."Parked", error = s."Error",
			claim = NULL, due_at = CASE WHEN s."Pause" >= 0 THEN clock_timestamp() + writegate.micros(s."Pause" / 1000) END
		WHERE tenant = s."Tenant" AND channel = s."Name" AND sink = p_sink AND claim = s."Claim";
	END LOOP;
END $$;

-- settle_joins gives a finished child's outcome to its parent, which the caller has locked.
CREATE FUNCTION writegate.settle_joins(p_tenant text, p_child uuid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	child record;
	joining text;
BEGIN
	SELECT t.state, t.error, t.result, l.parent, l.joins INTO child FROM writegate.turns t, writegate.turn_links l
	WHERE t.id = p_child AND t.tenant = p_tenant AND l.turn = p_child AND l.tenant = p_tenant;
	IF child.state NOT IN ('done', 'failed', 'cancelled') THEN
		RETURN;
	END IF;
	FOREACH joining IN ARRAY child.joins LOOP
		UPDATE writegate.turn_steps SET state = CASE child.state WHEN 'done' THEN 'done' ELSE 'failed' END, result = child.result, due_at = clock_timestamp(),
			error = CASE child.state WHEN 'done' THEN '' WHEN 'failed' THEN 'the child has failed: ' || child.error ELSE 'the child was cancelled' END
		WHERE turn = child.parent AND tenant = p_tenant AND name = joining AND state = 'open';
		IF FOUND THEN
			PERFORM writegate.wake_turn(p_tenant, child.parent);
		END IF;
	END LOOP;
END $$;
GRANT EXECUTE ON FUNCTION writegate.settle_joins TO app;

-- The roles, other than the gate's, that may read a table and now find it empty, each
-- with the statement that shows it every row again. A policy for a group that has a
-- restricted role in it would open the table to all tenants, so the group's other
-- members are named in its place. PUBLIC is such a group, and has no list of members.
CREATE FUNCTION writegate.shut_out_readers(relation regclass) RETURNS TABLE (reader oid, name text, remedy text)
LANGUAGE sql STABLE AS $$
	WITH RECURSIVE
	restricted (id) AS (SELECT writegate.grantees()),
	holders (id) AS (
		SELECT a.grantee
		FROM (SELECT relacl FROM pg_class WHERE oid = relation
			UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = relation AND NOT attisdropped) lists (acl), aclexplode(acl) a
		WHERE a.privilege_type = 'SELECT'
		UNION
		-- A partition is read through its parent.
		SELECT member FROM pg_auth_members
		WHERE roleid = 'pg_read_all_data'::regrole AND NOT (SELECT relispartition FROM pg_class WHERE oid = relation)
		UNION
		SELECT m.member FROM holders h JOIN pg_auth_members m ON m.roleid = h.id
		WHERE EXISTS (SELECT FROM restricted r WHERE pg_has_role(r.id, m.roleid, 'MEMBER'))
	)
	SELECT o.oid, quote_ident(o.rolname),
		format('CREATE POLICY %I ON %s FOR SELECT TO %I USING (true);', 'read_by_' || o.rolname, relation, o.rolname)
	FROM holders h JOIN pg_roles o ON o.oid = h.id
	WHERE o.oid NOT IN (writegate.gate_owner(), (SELECT relowner FROM pg_class WHERE oid = relation))
		AND NOT EXISTS (SELECT FROM restricted r WHERE pg_has_role(r.id, o.oid, 'MEMBER') OR pg_has_role(o.oid, r.id, 'USAGE'))
		AND writegate.sees_no_rows(relation, o.oid)
	UNION ALL
	SELECT 0, 'PUBLIC', format(E'-- Give each role that needs the rows a grant and a policy of its own, and then:\nREVOKE SELECT ON %s FROM PUBLIC;', relation)
	FROM holders WHERE id = 0
$$;
GRANT EXECUTE ON FUNCTION writegate.shut_out_readers TO app;

-- The names of the signals that reach a branch's Await: its path as people write it, and its own name.
CREATE FUNCTION writegate.signal_names(p_step text) RETURNS text[]
LANGUAGE sql IMMUTABLE
RETURN ARRAY[replace(p_step, chr(31), '/'), split_part(p_step, chr(31), -1)];
GRANT EXECUTE ON FUNCTION writegate.signal_names TO app;

CREATE OR REPLACE FUNCTION writegate.signal_turn(p_tenant text, p_turn uuid, p_step text[], p_max_steps integer, p_max_bytes integer)
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	t record := writegate.lock_turn(p_tenant, p_turn, false);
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
		SELECT *, kind = 'await' AND p_step[1] = ANY (writegate.signal_names(name)) AS addressed
		FROM writegate.turn_steps WHERE turn = p_turn AND tenant = p_tenant) steps;
	IF t.state IS NULL THEN
		refusal := 'missing';
	ELSIF s.repeated THEN
		NULL;
	ELSIF t.state IN ('done', 'failed', 'cancelled') THEN
		refusal := 'it is ' || t.state;
	ELSIF NOT s.for_on_abort AND (SELECT version < 0 FROM writegate.turns WHERE id = p_turn AND tenant = p_tenant) THEN
		refusal := 'it has failed or was cancelled';
	ELSIF s.others >= p_max_steps THEN
		refusal := 'it has too many steps';
	ELSIF s.size + octet_length(p_step[4]) > p_max_bytes THEN
		refusal := 'the signal takes its results over the limit of 64 MiB';
	ELSIF s.late THEN
		refusal := 'that step has timed out';
	ELSIF (CASE WHEN s.addressed AND s.waiting IS NULL THEN 'stale' ELSE writegate.put_step(p_tenant, p_turn, p_step) END) <> '' THEN
		refusal := 'that step has had another signal, has timed out, or is no Await';
	ELSIF s.waiting IS NOT NULL THEN
		UPDATE writegate.turn_steps SET state = 'done', key = p_step[1], created_at = moment, due_at = moment
		WHERE turn = p_turn AND tenant = p_tenant AND name = ANY (s.waiting) AND state = 'open';
		IF FOUND OR t.state = 'waiting' AND t.step = p_step[1] THEN
			PERFORM writegate.wake_turn(p_tenant, p_turn);
		END IF;
	END IF;
	PERFORM set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN refusal;
END $function$;
GRANT EXECUTE ON FUNCTION writegate.signal_turn TO app;

-- spawn_turn starts a child together with its parent's step.
CREATE OR REPLACE FUNCTION writegate.spawn_turn(p_tenant text, p_turn uuid, p_claim uuid, p_step text[], p_child text[], p_max_depth integer)
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	t record := writegate.lock_turn(p_tenant, p_turn, false);
	keys text[] := array_append((SELECT ancestor_keys FROM writegate.turn_links WHERE turn = p_turn AND tenant = p_tenant), t.order_key);
BEGIN
	IF t.claim IS DISTINCT FROM p_claim THEN
		RETURN 'lost';
	ELSIF p_child[1][6] = ANY (keys) THEN
		RETURN 'an ancestor has that OrderKey, so the child would wait for it';
	ELSIF cardinality(keys) > p_max_depth THEN
		RETURN format('a turn may have at most %s ancestors', p_max_depth);
	ELSIF writegate.put_step(p_tenant, p_turn, p_step) <> '' THEN
		RETURN 'stale';
	END IF;
	PERFORM writegate.link_turn(p_tenant, p_turn), writegate.start_turns(p_tenant, p_child);
	INSERT INTO writegate.turn_links (turn, tenant, parent, ancestor_keys) VALUES (p_child[1][1]::uuid, p_tenant, p_turn, keys)
	ON CONFLICT (turn, tenant) DO UPDATE SET parent = p_turn, ancestor_keys = keys;
	RETURN '';
END $function$;
GRANT EXECUTE ON FUNCTION writegate.spawn_turn TO app;

CREATE FUNCTION writegate.spend(p_tenant text, p_key bytea, p_limit bigint, p_window bigint,
	OUT allowed boolean, OUT remaining bigint, OUT reset_in bigint)
LANGUAGE plpgsql AS $$
DECLARE
	bucket writegate.rate_buckets;
BEGIN
	INSERT INTO writegate.rate_buckets AS b VALUES (p_tenant, p_key, 1, clock_timestamp() + writegate.micros(p_window))
	ON CONFLICT (tenant, key) DO UPDATE SET (used, resets_at) = (
		SELECT CASE WHEN b.resets_at > moment THEN b.used + 1 ELSE 1 END,
			CASE WHEN b.resets_at > moment THEN b.resets_at ELSE moment + writegate.micros(p_window) END
		FROM (SELECT clock_timestamp()) clock (moment))
	WHERE b.used < p_limit OR b.resets_at <= clock_timestamp()
	RETURNING * INTO bucket;
	allowed := FOUND AND bucket.used <= p_limit;
	IF NOT FOUND THEN
		SELECT * INTO bucket FROM writegate.rate_buckets b WHERE b.tenant = p_tenant AND b.key = p_key;
	END IF;
	remaining := greatest(p_limit - bucket.used, 0);
	reset_in := greatest(writegate.in_micros(bucket.resets_at - clock_timestamp()), 1);
END $$;
GRANT EXECUTE ON FUNCTION writegate.spend TO app;

-- start_claimed is start_keyed for one turn that has neither a delay nor an order key. If its
-- start key is free it claims it too, and adds to the id the Unix microseconds of its start.
CREATE OR REPLACE FUNCTION writegate.start_claimed(p_tenant text, p_turn uuid, p_claim uuid, t text[], p_life bigint)
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	ignored text := set_config('writegate.tenant', p_tenant, true);
	moment timestamptz := clock_timestamp();
	priority integer := t[1][10];
	due timestamptz := moment - writegate.head_start(priority);
	keep interval := writegate.micros(t[1][8]::bigint);
BEGIN
	INSERT INTO writegate.turns (id, tenant, name, version, input, start_key, state, claim, runs, created_at, due_at, keep, trace)
	VALUES (p_turn, p_tenant, t[1][2], t[1][3]::integer, t[1][4], nullif(t[1][5], ''), 'running', p_claim, 1, moment, due, keep, t[1][9])
	ON CONFLICT (start_key, name, tenant) WHERE start_key IS NOT NULL DO NOTHING;
	IF NOT FOUND THEN
		RETURN writegate.start_keyed(p_tenant, t);
	ELSIF priority <> 0 OR t[1][11]::boolean THEN
		INSERT INTO writegate.turn_links (turn, tenant, priority, has_on_abort) VALUES (p_turn, p_tenant, priority, t[1][11]::boolean);
	END IF;
	INSERT INTO writegate.turn_claims VALUES (p_claim, p_tenant, p_turn, moment + writegate.micros(p_life));
	RETURN concat(p_turn, ' ', (extract(epoch FROM moment) * 1000000)::bigint);
END $function$;
GRANT EXECUTE ON FUNCTION writegate.start_claimed TO app;

CREATE FUNCTION writegate.start_conversation_turn(p_tenant text, p_key text, p_fields text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM writegate.start_turns(p_tenant, p_fields);
	INSERT INTO writegate.turn_links (turn, tenant, conversation) VALUES (p_fields[1][1]::uuid, p_tenant, p_key)
	ON CONFLICT (turn, tenant) DO UPDATE SET conversation = p_key;
END $$;
GRANT EXECUTE ON FUNCTION writegate.start_conversation_turn TO app;

-- start_keyed is start_turns that adds ' dead' to the id of a failed or cancelled turn.
CREATE OR REPLACE FUNCTION writegate.start_keyed(p_tenant text, p_turns text[])
 RETURNS text
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
DECLARE
	entered text := current_setting('writegate.tenant', true);
	ignored text := set_config('writegate.tenant', p_tenant, true);
	started uuid := writegate.start_turns(p_tenant, p_turns);
	mark text;
BEGIN
	IF started::text <> p_turns[array_length(p_turns, 1)][1] THEN
		SELECT ' dead' INTO mark FROM writegate.turns WHERE id = started AND tenant = p_tenant AND (state IN ('failed', 'cancelled') OR version < 0);
	END IF;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN concat(started, mark);
END $function$;
GRANT EXECUTE ON FUNCTION writegate.start_keyed TO app;

-- Each row of p_turns is id, name, version, input, start key, order key, delay, keep, trace,
-- and then priority, has_on_abort and renew, which the first release does not send.
CREATE OR REPLACE FUNCTION writegate.start_turns(p_tenant text, p_turns text[])
 RETURNS uuid
 LANGUAGE plpgsql
 SET enable_seqscan TO 'off'
 SET jit TO 'off'
 SET search_path TO 'pg_catalog', 'pg_temp'
AS $function$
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
			INSERT INTO writegate.turns (id, tenant, name, version, input, start_key, order_key, lane, due_at, keep, trace)
			VALUES (started, p_tenant, t[2], t[3]::integer, t[4], nullif(t[5], ''), nullif(t[6], ''),
				CASE WHEN t[7]::bigint > 0 THEN 'timer' ELSE 'ready' END,
				clock_timestamp() + CASE WHEN t[7]::bigint > 0 THEN writegate.micros(t[7]::bigint) ELSE -writegate.head_start(coalesce(t[10]::integer, 0)) END,
				writegate.micros(t[8]::bigint), t[9])
			ON CONFLICT (start_key, name, tenant) WHERE start_key IS NOT NULL DO NOTHING;
			IF FOUND THEN
				IF t[10] <> '0' OR t[11]::boolean THEN
					INSERT INTO writegate.turn_links (turn, tenant, priority, has_on_abort) VALUES (started, p_tenant, t[10]::integer, t[11]::boolean);
				END IF;
				EXIT;
			END IF;
			SELECT id, state IN ('failed', 'cancelled') OR version < 0 INTO started, dead
			FROM writegate.turns WHERE start_key = t[5] AND name = t[2] AND tenant = p_tenant;
			EXIT WHEN FOUND AND (dead AND t[12]::boolean) IS NOT TRUE;
			UPDATE writegate.turns SET start_key = NULL WHERE id = started AND tenant = p_tenant AND (state IN ('failed', 'cancelled') OR version < 0);
		END LOOP;
	END LOOP;
	ignored := set_config('writegate.tenant', coalesce(entered, ''), true);
	RETURN started;
END $function$;
GRANT EXECUTE ON FUNCTION writegate.start_turns TO app;

-- The tables that unforce would change for the caller.
CREATE FUNCTION writegate.tables_to_unforce() RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
	SELECT t FROM (SELECT writegate.gate_tables() UNION SELECT writegate.protected_tables()) tables (t)
	JOIN pg_class c ON c.oid = t
	WHERE c.relforcerowsecurity AND pg_has_role(c.relowner, 'USAGE') AND writegate.needlessly_forced(t)
$$;

-- take_lease returns the fencing token, or NULL if the lease is busy.
CREATE FUNCTION writegate.take_lease(p_tenant text, p_claim uuid, p_key bytea, p_life bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
	lease writegate.leases;
	moment timestamptz;
	granted bigint;
BEGIN
	LOOP
		SELECT * INTO lease FROM writegate.leases l WHERE l.tenant = p_tenant AND l.key = p_key FOR UPDATE;
		EXIT WHEN FOUND;
		-- Inserted free and granted below, since the insert may wait for a rival's.
		INSERT INTO writegate.leases SELECT p_tenant, p_key, NULL, f.token, '-infinity' FROM writegate.token_floor f
		ON CONFLICT DO NOTHING;
		IF NOT FOUND AND NOT EXISTS (SELECT FROM writegate.token_floor) THEN
			RAISE 'writegate: the row of writegate.token_floor was deleted; insert one with token 0';
		END IF;
	END LOOP;
	moment := clock_timestamp();
	IF lease.owner = p_claim THEN
		RETURN lease.token;
	ELSIF lease.owner IS NOT NULL THEN
		IF lease.held_until > moment OR EXISTS (SELECT FROM writegate.heartbeats h
			WHERE h.tenant = p_tenant AND h.owner = lease.owner AND h.lease_until > moment) THEN
			RETURN NULL;
		END IF;
		PERFORM writegate.evict(lease.owner);
	END IF;
	granted := writegate.next_token(lease.token);
	UPDATE writegate.leases l SET owner = p_claim, token = granted, held_until = clock_timestamp() + writegate.micros(p_life)
	WHERE l.tenant = p_tenant AND l.key = p_key;
	RETURN granted;
END $$;
GRANT EXECUTE ON FUNCTION writegate.take_lease TO app;

-- A tenant that is not active has a rule of the kind 'frozen', whose reason is its state:
-- 'freezing', 'frozen' or 'erasing'. So a database without rules pays for no further look-up.
CREATE FUNCTION writegate.tenant_block(p_tenant text) RETURNS json
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
	-- A block goes first, since a freeze invites a retry.
	RETURN (SELECT writegate.rule_json(r) FROM writegate.rules r
		WHERE r.kind IN ('tenant', 'frozen') AND r.subject = p_tenant AND (r.until IS NULL OR r.until > clock_timestamp())
		ORDER BY r.kind DESC LIMIT 1);
END $$;
GRANT EXECUTE ON FUNCTION writegate.tenant_block TO app;

-- The subselect runs once for a query, and its value can be an index key.
CREATE FUNCTION writegate.tenant_condition(relation regclass, tenant_column name) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
	base regtype;
	inexact boolean;
	source text;
	test text;
BEGIN
	SELECT a.atttypid, NOT c.collisdeterministic INTO base, inexact
	FROM pg_attribute a LEFT JOIN pg_collation c ON c.oid = a.attcollation
	WHERE a.attrelid = relation AND a.attname = tenant_column AND a.attnum > 0 AND NOT a.attisdropped;
	IF NOT FOUND THEN
		RAISE undefined_column USING MESSAGE = format('writegate: table %s has no column %I', relation, tenant_column);
	END IF;
	WHILE (SELECT typtype = 'd' FROM pg_type WHERE oid = base) LOOP
		base := (SELECT typbasetype FROM pg_type WHERE oid = base);
	END LOOP;
	source := CASE
		WHEN base IN ('text'::regtype, 'varchar'::regtype) THEN 'current_tenant'
		WHEN base IN ('bigint'::regtype, 'integer'::regtype, 'smallint'::regtype) THEN 'current_tenant_bigint'
		WHEN base = 'uuid'::regtype THEN 'current_tenant_uuid'
	END;
	IF source IS NULL THEN
		RAISE datatype_mismatch USING MESSAGE = format(
			'writegate: column %I of %s is %s; a tenant column must be text, varchar, an integer or uuid',
			tenant_column, relation, base);
	END IF;
	test := format('%I = (SELECT writegate.%s())', tenant_column, source);
	-- Under a collation that ignores case, equal is not yet identical.
	RETURN CASE WHEN inexact THEN format('%s AND %s COLLATE "C"', test, test) ELSE test END;
END $$;

-- tenant_state is '' for an active tenant.
CREATE FUNCTION writegate.tenant_state(p_tenant text) RETURNS text
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off AS $$
BEGIN
	RETURN coalesce((SELECT reason FROM writegate.rules WHERE kind = 'frozen' AND subject = p_tenant), '');
END $$;
GRANT EXECUTE ON FUNCTION writegate.tenant_state TO app;

-- unforce drops a needless FORCE, and returns false if the table was too busy. Traffic
-- queues behind its lock, so it gives up soon. Call it for one table in a transaction:
-- holding one table while it waits for another could deadlock with traffic.
CREATE FUNCTION writegate.unforce(relation regclass) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate schema', 0));
	IF writegate.needlessly_forced(relation) THEN
		EXECUTE format('LOCK TABLE ONLY %s IN ACCESS EXCLUSIVE MODE', relation);
		-- Whoever held the table may have changed its policies.
		IF writegate.needlessly_forced(relation) THEN
			EXECUTE format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', relation);
		END IF;
	END IF;
	RETURN true;
EXCEPTION WHEN lock_not_available OR deadlock_detected OR undefined_table THEN
	RETURN false;
END $$;

-- unless_frozen returns its argument, if the tenant's records may still change.
CREATE FUNCTION writegate.unless_frozen(p_tenant text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
	IF writegate.tenant_state(p_tenant) IN ('frozen', 'erasing') THEN
		RAISE 'writegate: the tenant is frozen' USING ERRCODE = 'WG003';
	END IF;
	RETURN p_tenant;
END $$;
GRANT EXECUTE ON FUNCTION writegate.unless_frozen TO app;

-- wake_turn readies a turn that waits, is in doubt or backs off. The caller has locked it.
CREATE FUNCTION writegate.wake_turn(p_tenant text, p_turn uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
	PERFORM writegate.ready_turn(p_tenant, p_turn) FROM writegate.turns
	WHERE id = p_turn AND tenant = p_tenant AND (state IN ('waiting', 'in_doubt') OR coalesce(lane, '') = 'timer');
END $$;
GRANT EXECUTE ON FUNCTION writegate.wake_turn TO app;

-- wake_turns is the first release's watch_turns.
CREATE FUNCTION writegate.wake_turns() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
	expired writegate.turn_claims;
	c record;
	woken integer := 0;
BEGIN
	FOR expired IN SELECT * FROM writegate.turn_claims WHERE held_until <= clock_timestamp() FOR UPDATE SKIP LOCKED LOOP
		PERFORM writegate.expire_claim(expired);
	END LOOP;
	FOR c IN SELECT id, tenant FROM writegate.turns WHERE lane = 'timer' AND due_at <= now() ORDER BY due_at LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED LOOP
		UPDATE writegate.turns SET state = 'pending', lane = 'ready' WHERE id = c.id AND tenant = c.tenant;
		woken := woken + 1;
	END LOOP;
	RETURN woken = 1000;
END $$;

-- watch_turns readies the turns whose claims have run out or whose time has come, and
-- returns the tenants in which turns became ready, each with the earliest due_at. Its
-- first three results are for the next call. Without them it searches from the start,
-- and returns all tenants with a ready turn. It waits for no lock.
CREATE FUNCTION writegate.watch_turns(p_names text[], p_versions integer[],
	INOUT seen text, INOUT timers_from timestamptz, INOUT claims_from timestamptz,
	OUT more boolean, OUT tenants text[], OUT dues timestamptz[])
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
	ignored text := set_config('synchronous_commit', 'off', true);
	moment timestamptz := clock_timestamp();
	since pg_snapshot := seen;
	expired writegate.turn_claims;
	c record;
	woken integer := 0;
BEGIN
	-- First, so that every statement below sees at least what this snapshot does.
	seen := pg_current_snapshot();
	-- Transaction ids go back when another server takes over.
	IF since IS NULL OR pg_snapshot_xmax(since) > pg_snapshot_xmax(seen::pg_snapshot) THEN
		SELECT NULL, '-infinity', '-infinity' INTO since, timers_from, claims_from;
	ELSE
		SELECT least(timers_from, min(due_at) FILTER (WHERE lane = 'timer')), least(claims_from, min(due_at) FILTER (WHERE lane = 'claim'))
		INTO timers_from, claims_from FROM writegate.arrivals_since(since);
	END IF;

	FOR expired IN SELECT * FROM writegate.turn_claims WHERE held_until BETWEEN claims_from AND moment FOR UPDATE SKIP LOCKED LOOP
		PERFORM writegate.expire_claim(expired);
	END LOOP;
	FOR c IN SELECT id, tenant FROM writegate.turns WHERE lane = 'timer' AND due_at BETWEEN timers_from AND moment
		ORDER BY due_at LIMIT 1000 FOR NO KEY UPDATE SKIP LOCKED
	LOOP
		UPDATE writegate.turns SET state = 'pending', lane = 'ready' WHERE id = c.id AND tenant = c.tenant;
		woken := woken + 1;
	END LOOP;
	more := woken = 1000;
	-- The next search begins at the first row that was locked or left over.
	SELECT coalesce((SELECT held_until FROM writegate.turn_claims WHERE held_until BETWEEN claims_from AND moment ORDER BY held_until LIMIT 1), moment),
		coalesce((SELECT due_at FROM writegate.turns WHERE lane = 'timer' AND due_at BETWEEN timers_from AND moment ORDER BY due_at LIMIT 1), moment)
	INTO claims_from, timers_from;

	IF since IS NOT NULL THEN
		SELECT array_agg(tenant), array_agg(due_at) INTO tenants, dues
		FROM (SELECT tenant, min(due_at) AS due_at FROM writegate.arrivals_since(since) WHERE lane = 'ready' GROUP BY tenant) arrived;
		RETURN;
	END IF;
	WITH RECURSIVE firsts (name, version, tenant, due_at) AS (
		SELECT name, version, '', NULL::timestamptz FROM unnest(p_names, p_versions) d (name, version)
		UNION ALL
		SELECT f.name, f.version, following.* FROM firsts f, LATERAL (
			SELECT tenant, due_at FROM writegate.turns r WHERE lane = 'ready' AND r.name = f.name AND r.version = f.version AND r.tenant > f.tenant
			ORDER BY tenant, due_at LIMIT 1) following
	)
	SELECT array_agg(tenant), array_agg(due_at) INTO tenants, dues FROM firsts WHERE due_at IS NOT NULL;
END $$;

-- work_under_way stops at the first kind that has any, since the later ones cost more to count.
CREATE FUNCTION writegate.work_under_way(p_tenant text, OUT kind text, OUT n bigint)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
	moment timestamptz := clock_timestamp();
	expired writegate.turn_claims;
BEGIN
	-- A worker that was only paused could otherwise commit a step after the export.
	FOR expired IN SELECT * FROM writegate.turn_claims WHERE tenant = p_tenant AND held_until <= moment FOR UPDATE SKIP LOCKED LOOP
		PERFORM writegate.expire_claim(expired);
	END LOOP;
	SELECT 'turns', count(*) INTO kind, n FROM writegate.turn_claims WHERE tenant = p_tenant;
	IF n = 0 THEN
		SELECT 'deliveries', count(*) INTO kind, n FROM writegate.deliveries WHERE tenant = p_tenant AND claim IS NOT NULL AND due_at > moment;
	END IF;
	IF n = 0 THEN
		SELECT 'calls', count(DISTINCT owner) INTO kind, n FROM (
			SELECT owner, held_until FROM writegate.idempotency WHERE tenant = p_tenant AND NOT completed
			UNION ALL SELECT owner, held_until FROM writegate.leases WHERE tenant = p_tenant) held
		WHERE held_until > moment OR owner IN (
			SELECT owner FROM writegate.heartbeats WHERE tenant = p_tenant AND greatest(reservation_until, lease_until) > moment);
	END IF;
	-- A send outlives its claim if the turn was cancelled or taken over.
	IF n = 0 THEN
		SELECT 'sends', count(*) INTO kind, n FROM writegate.turn_attempts
		WHERE tenant = p_tenant AND outcome = 'unreported' AND until > moment AND turn IN (SELECT id FROM writegate.turns WHERE tenant = p_tenant AND seq > 0);
	END IF;
END $$;

-- The lock makes ticks commit in their order. Its holder has sent its COMMIT in the same
-- flight. Like read_live, this enters each tenant in turn, so the restricted role can call it.
CREATE FUNCTION writegate.write_live(p_tenants text[], p_channels text[], p_events text[], p_keys bigint[], p_life bigint) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
	expiry timestamptz := clock_timestamp() + writegate.micros(p_life);
	next_tick bigint;
	size integer := 0;
	m record;
	ignored text;
BEGIN
	PERFORM set_config('synchronous_commit', 'off', true);
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate live writegate', 0));
	SELECT coalesce(max(tick), 0) + 1 INTO next_tick FROM writegate.live_ticks;
	FOR m IN SELECT * FROM unnest(p_tenants, p_channels, p_events) list (tenant, channel, events) LOOP
		ignored := set_config('writegate.tenant', m.tenant, true);
		INSERT INTO writegate.live_events VALUES (m.tenant, m.channel, next_tick, expiry, m.events);
		size := size + octet_length(m.events);
	END LOOP;
	INSERT INTO writegate.live_ticks VALUES (next_tick, p_keys, size, expiry);
END $$;
GRANT EXECUTE ON FUNCTION writegate.write_live TO app;
