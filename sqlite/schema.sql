-- Generated from a migrated database; DO NOT EDIT. After adding a migration, run:
--   go test ./sqlite -run SchemaFile -update-schema
--
-- The current schema of both files, for reading: each table by name, with its indexes.
-- It leaves out the rows that migrations insert.

-- ==== The data file, such as app.db ====
-- What must commit together with the application's rows. Times are microseconds
-- since 1970.

-- Sums of the audit rows up to writegate_activity_position, for the operator's charts. step
-- and start are in seconds. The tenant '' has the sums over all tenants.
CREATE TABLE writegate_activity (
    step    integer not null,
    start   integer not null,
    tenant  text    not null,
    action  text    not null,
    outcome text    not null,
    code    text    not null,
    n       integer not null,
    primary key (step, start, tenant, action, outcome, code)
) strict, without rowid;

-- Its one row has the id of the last audit row that was counted.
CREATE TABLE writegate_activity_position (counted integer not null) strict;

-- The sum of a tenant's rows in writegate_activity, for each length of step.
CREATE TABLE writegate_activity_totals (
    step   integer not null,
    tenant text    not null,
    n      integer not null,
    primary key (step, tenant)
) strict, without rowid;

-- Autoincrement, because a cursor must never meet a reused id.
CREATE TABLE writegate_audit (
    id            integer primary key autoincrement,
    tenant        text    not null,
    created_at    integer not null,
    request_id    text    not null,
    action        text    not null,
    actor_kind    text    not null,
    actor_id      text    not null,
    resource_type text    not null,
    resource_id   text    not null,
    outcome       text    not null,
    code          text    not null,
    changes       text    not null,
    address_hash  text    not null
) strict;
CREATE INDEX writegate_audit_tenant on writegate_audit (tenant, id);
-- The audit search's indexes. A committed write does not touch the last.
CREATE INDEX writegate_audit_request on writegate_audit (request_id);
CREATE INDEX writegate_audit_actor on writegate_audit (actor_id, actor_kind);
CREATE INDEX writegate_audit_outcome on writegate_audit (outcome) where outcome != 'committed';

-- Imported audit rows have new ids and old times, while a search expects ids to follow the
-- clock. A row here says that the tenant's rows up to last_id were written at imported_at.
CREATE TABLE writegate_audit_imports (
    tenant      text    not null primary key,
    last_id     integer not null,
    oldest_at   integer not null,
    imported_at integer not null
) strict, without rowid;

CREATE TABLE writegate_channels (
    tenant    text    not null,
    channel   text    not null,
    base      integer not null,
    trimmed   integer not null,
    head      integer not null,
    -- Null while the channel's log is empty.
    oldest_at integer,
    used_at   integer not null,
    primary key (tenant, channel)
) strict, without rowid;
CREATE INDEX writegate_channels_age on writegate_channels (oldest_at);

-- The unread messages, each with the turn that it may come to start.
CREATE TABLE writegate_conversation_messages (
    seq          integer primary key autoincrement,
    tenant       text    not null,
    name         text    not null,
    key          text    not null,
    id           text    not null,
    version      integer not null,
    has_on_abort integer not null,
    keep         integer not null,
    created_at   integer not null,
    trace        text    not null,
    input        text    not null
) strict;
CREATE INDEX writegate_conversation_messages_key on writegate_conversation_messages (tenant, name, key);

-- A row exists while a key has an unfinished turn. listening says that a Receive has found
-- no message, so the next must wake the turn.
CREATE TABLE writegate_conversations (
    tenant    text    not null,
    name      text    not null,
    key       text    not null,
    turn      text    not null unique,
    listening integer not null default 0,
    primary key (tenant, name, key)
) strict, without rowid;

-- A row exists while the sink is owed the events above position, up to head.
-- Under a claim, due_at is the end of its lease.
CREATE TABLE writegate_deliveries (
    tenant   text    not null,
    channel  text    not null,
    sink     text    not null,
    position integer not null,
    head     integer not null,
    due_at   integer,
    claim    text,
    attempts integer not null default 0,
    parked   integer not null default 0,
    error    text    not null default '',
    primary key (tenant, channel, sink)
) strict, without rowid;
CREATE INDEX writegate_deliveries_due on writegate_deliveries (sink, due_at) where due_at is not null;
CREATE INDEX writegate_deliveries_of_tenant on writegate_deliveries (sink, tenant, due_at) where due_at is not null;

CREATE TABLE writegate_events (
    tenant     text    not null,
    channel    text    not null,
    position   integer not null,
    public_id  text    not null,
    name       text    not null,
    created_at integer not null,
    trace      text    not null default '',
    data       text    not null,
    unique (tenant, channel, position)
) strict;

-- The tenants that are not active. The control file has a rule for each, which refuses its calls.
CREATE TABLE writegate_frozen (
    tenant text not null primary key,
    state  text not null
) strict, without rowid;

CREATE TABLE writegate_migrations (name text primary key, applied_at integer not null) strict;

CREATE TABLE writegate_outbox (
    id         integer primary key autoincrement,
    public_id  text    not null,
    tenant     text    not null,
    channel    text    not null,
    name       text    not null,
    trace      text    not null default '',
    data       text    not null,
    created_at integer not null
) strict;

-- One row. A new channel begins at channel_floor, which is at or above the last
-- position of every forgotten one.
CREATE TABLE writegate_relay (
    id            text    not null,
    tick          integer not null,
    channel_floor integer not null
) strict;

CREATE TABLE writegate_results (
    tenant     text    not null,
    key        blob    not null,
    hash       blob    not null,
    claim      text    not null,
    result     blob,
    expires_at integer not null,
    unique (tenant, key)
) strict;
CREATE INDEX writegate_results_expiry on writegate_results (expires_at);

-- The times of schedules are milliseconds since this row's, which is the Unix epoch. A
-- test that moves the store's times back so moves the schedules' calendar forward.
CREATE TABLE writegate_schedule_clock (epoch_at integer not null) strict;

-- A row stands for the running nodes whose highest version of a turn is this one, with
-- this schedule for the service, or with an empty cron for none.
CREATE TABLE writegate_schedulers (
    name     text    not null,
    version  integer not null,
    cron     text    not null,
    zone     text    not null,
    catch_up integer not null,
    since    integer not null,
    expires  integer not null,
    unique (name, version, cron, zone, catch_up)
) strict;

-- The service's own schedules have the tenant ''. next_tick is the oldest tick that was
-- neither started nor given up, and due when a node looks again.
CREATE TABLE writegate_schedules (
    tenant    text    not null,
    name      text    not null,
    key       text    not null,
    cron      text    not null,
    zone      text    not null,
    catch_up  integer not null,
    stamp     text    not null,
    next_tick integer not null,
    due       integer not null,
    missed    integer not null default 0,
    problem   text    not null default '',
    last_turn text    not null default '',
    input     text    not null,
    unique (tenant, name, key)
) strict;
CREATE INDEX writegate_schedules_due on writegate_schedules (name, due) where tenant != '';
CREATE INDEX writegate_schedules_of_tenant on writegate_schedules (name, tenant, due);

-- A row is a turn's right to system mode, with this code and input.
CREATE TABLE writegate_service_ticks (
    turn    text    not null unique references writegate_turns (id) on delete cascade,
    name    text    not null,
    version integer not null,
    input   text    not null
) strict;

CREATE TABLE writegate_sinks (name text primary key) strict, without rowid;

-- The application names here the tables that hold tenants' rows. Without a tenant_column, a
-- row belongs to the tenant of the row that its foreign key leads to.
CREATE TABLE writegate_tenant_tables (
    name          text not null collate nocase primary key,
    tenant_column text
) strict, without rowid;

-- The keys of what a tick touched, as JSON arrays.
CREATE TABLE writegate_ticks (
    tick     integer primary key,
    channels text not null,
    tags     text not null
) strict;

-- until is the time limit or, once it is known not to have been sent, the end of
-- the pause that the receiver asked for.
CREATE TABLE writegate_turn_attempts (
    turn       text    not null references writegate_turns (id) on delete cascade,
    step       text    not null,
    number     integer not null,
    claim      text    not null,
    outcome    text    not null default 'unreported',
    error      text    not null default '',
    waived     integer not null default 0,
    created_at integer not null,
    until      integer not null,
    primary key (turn, step, number)
) strict, without rowid;

-- Finds an effect by its key. correction is a later confirmation's result, kept in case
-- the first turns out not to decode.
CREATE TABLE writegate_turn_effects (
    turn       text    not null references writegate_turns (id) on delete cascade,
    step       text    not null,
    key        text    not null,
    confirmed  integer not null default 0,
    correction text,
    primary key (turn, step)
) strict, without rowid;
CREATE INDEX writegate_turn_effects_key on writegate_turn_effects (key);

-- What a turn has beyond its row. Most turns have no row here.
--
-- A turn that has failed or was cancelled is aborting until its step has stopped and its
-- OnAbort has run. It stays unfinished meanwhile, and its version is negated, so that only
-- a process which has that OnAbort claims it. A cancelled run's claim gets a '-' in front.
CREATE TABLE writegate_turn_links (
    turn          text    not null primary key references writegate_turns (id) on delete cascade,
    priority      integer not null default 0,
    has_on_abort  integer not null default 0,
    conversation  text,
    -- A message came while the turn was running, and so woke nobody.
    missed_wake   integer not null default 0,
    parent        text,
    -- JSON arrays: each ancestor's order key, and the parent's steps that join this turn.
    ancestor_keys text    not null default '[]',
    joins         text    not null default '[]',
    -- How Run ended, once the turn has begun to abort.
    ending        text,
    ended_at      integer,
    step          text,
    error         text,
    result        text
) strict;
CREATE INDEX writegate_turn_links_parent on writegate_turn_links (parent) where parent is not null;

-- The rows of kind 'effect' are the ledger. stray is 1 for one that a diverged
-- replay passed by, and 2 once an operator has excused that.
CREATE TABLE writegate_turn_steps (
    turn       text    not null references writegate_turns (id) on delete cascade,
    name       text    not null,
    kind       text    not null,
    state      text    not null,
    key        text    not null default '',
    stray      integer not null default 0,
    created_at integer not null,
    due_at     integer,
    error      text    not null default '',
    result     text    not null default '',
    unique (turn, name)
) strict;
-- These are triggers, so that they also work for a process of the first release.
CREATE TRIGGER writegate_effect_added after insert on writegate_turn_steps when new.kind = 'effect' begin
    insert into writegate_turn_effects (turn, step, key) values (new.turn, new.name, new.key);
end;
-- A signal reaches the branches that wait under its name, or whose path it spells. Their
-- rows hold its name in key, and no copy of the value.
CREATE TRIGGER writegate_signal_added after insert on writegate_turn_steps
when new.kind = 'await' and new.state = 'done' and instr(new.name, char(31)) = 0 begin
    update writegate_turn_steps set state = 'done', key = new.name, created_at = new.created_at, due_at = new.created_at
    where turn = new.turn and kind = 'await' and state = 'open' and coalesce(due_at > new.created_at, true)
        and (replace(name, char(31), '/') = new.name or substr(name, -length(new.name) - 1) = char(31) || new.name);
    update writegate_turns set state = 'pending', lane = 'ready', due_at = new.created_at, error = ''
    where id = new.turn and changes() > 0 and (state in ('waiting', 'in_doubt') or lane = 'timer');
end;
CREATE TRIGGER writegate_signal_came after update of state on writegate_turn_steps
when new.kind = 'await' and new.state = 'done' and instr(new.name, char(31)) = 0 begin
    update writegate_turn_steps set state = 'done', key = new.name, created_at = new.created_at, due_at = new.created_at
    where turn = new.turn and kind = 'await' and state = 'open' and coalesce(due_at > new.created_at, true)
        and (replace(name, char(31), '/') = new.name or substr(name, -length(new.name) - 1) = char(31) || new.name);
    update writegate_turns set state = 'pending', lane = 'ready', due_at = new.created_at, error = ''
    where id = new.turn and changes() > 0 and (state in ('waiting', 'in_doubt') or lane = 'timer');
end;

-- Where each branch stopped when its turn was last released. unread marks an effect whose
-- result the code could not decode. until ends a pause, or else is the time of the release.
CREATE TABLE writegate_turn_stops (
    turn     text    not null references writegate_turns (id) on delete cascade,
    step     text    not null,
    state    text    not null,
    reason   text    not null,
    error    text    not null,
    failures integer not null,
    unread   integer not null,
    until    integer not null,
    primary key (turn, step)
) strict, without rowid;

-- lane is what a pending or waiting turn waits for: 'ready' for a worker, 'timer'
-- for due_at, 'behind' for its order key. Each lane has its own index, so that
-- sleeping and queued turns are never in the way of a claim.
CREATE TABLE writegate_turns (
    seq         integer primary key autoincrement,
    id          text    not null unique,
    tenant      text    not null,
    name        text    not null,
    version     integer not null,
    start_key   text,
    order_key   text,
    holds_key   integer not null default 0,
    state       text    not null default 'pending',
    lane        text,
    due_at      integer,
    claim       text,
    reason      text    not null default '',
    step        text    not null default '',
    error       text    not null default '',
    runs        integer not null default 0,
    failures    integer not null default 0,
    crashes     integer not null default 0,
    -- progress counts the steps that were settled at the last crash.
    progress    integer not null default 0,
    keep        integer not null,
    created_at  integer not null,
    finished_at integer,
    expires_at  integer,
    trace       text    not null default '',
    input       text    not null,
    result      text    not null default ''
) strict;
CREATE UNIQUE INDEX writegate_turns_start on writegate_turns (tenant, name, start_key) where start_key is not null;
CREATE UNIQUE INDEX writegate_turns_holder on writegate_turns (tenant, order_key) where holds_key;
CREATE INDEX writegate_turns_order on writegate_turns (tenant, order_key, seq) where order_key is not null and finished_at is null;
CREATE INDEX writegate_turns_ready on writegate_turns (name, version, tenant, due_at, seq) where lane = 'ready';
CREATE INDEX writegate_turns_timer on writegate_turns (due_at) where lane = 'timer';
CREATE INDEX writegate_turns_state on writegate_turns (state, seq);
CREATE INDEX writegate_turns_tenant on writegate_turns (tenant, seq);
CREATE INDEX writegate_turns_expiry on writegate_turns (expires_at) where expires_at is not null;
-- A ready turn's due_at is 30 days earlier for each step of priority, so that the index of
-- ready turns serves priorities too. One that was behind its order key has that still.
CREATE TRIGGER writegate_turn_readied after update of lane on writegate_turns
when new.lane = 'ready' and (old.lane = 'timer' or new.due_at is not old.due_at) begin
    update writegate_turns set due_at = due_at - l.priority * 2592000000000
    from writegate_turn_links l where seq = new.seq and l.turn = new.id and l.priority <> 0;
end;
-- A turn begins to abort if its step is still running, or it has an OnAbort and has run.
CREATE TRIGGER writegate_turn_stopped after update of state on writegate_turns
when new.state in ('failed', 'cancelled') and old.finished_at is null and old.version > 0 and exists (
    select 1 from writegate_turn_links where turn = new.id and (has_on_abort and new.runs > 0 or old.state = 'running' and new.state = 'cancelled'))
begin
    update writegate_turn_links set ending = new.state, ended_at = cast(unixepoch('subsec') * 1e6 as integer),
        step = new.step, error = new.error, result = new.result where turn = new.id;
    delete from writegate_turn_stops where turn = new.id;
    update writegate_turns set version = -version, step = '', error = '', result = '', failures = 0, crashes = 0,
        state = iif(stopping, 'running', 'pending'), claim = iif(stopping, '-' || old.claim, null),
        lane = iif(stopping, null, 'ready'), due_at = iif(stopping, null, cast(unixepoch('subsec') * 1e6 as integer))
    from (select old.state = 'running' and new.state = 'cancelled' as stopping) where seq = new.seq;
end;
CREATE TRIGGER writegate_turn_still_aborting before update of finished_at on writegate_turns
when new.finished_at is not null and new.version < 0 begin
    select raise(ignore);
end;
CREATE TRIGGER writegate_abort_kept before update of state on writegate_turns
when new.state = 'cancelled' and new.version < 0 begin
    select raise(abort, 'writegate: the turn has been cancelled or has failed already');
end;
-- A trigger does not fire itself, so this one reaches all descendants at once.
CREATE TRIGGER writegate_parent_stopped after update of state on writegate_turns
when new.state in ('failed', 'cancelled') and old.finished_at is null and old.version > 0
    and exists (select 1 from writegate_turn_links where parent = new.id)
begin
    update writegate_turns set state = 'cancelled', lane = null, due_at = null, claim = null, reason = '' where id in (
        with recursive family (member) as (
            select new.id union all
            select l.turn from family cross join writegate_turn_links l on l.parent = member
            cross join writegate_turns t on t.id = l.turn where t.finished_at is null and t.version > 0)
        select member from family where member <> new.id);
    update writegate_turns set holds_key = 0, finished_at = cast(unixepoch('subsec') * 1e6 as integer), expires_at = cast(unixepoch('subsec') * 1e6 as integer) + keep
    where +state = 'cancelled' and finished_at is null and id in (
        with recursive family (member) as (select new.id union all select turn from family cross join writegate_turn_links on parent = member)
        select member from family where member <> new.id);
end;
-- The cancelled run has ended, or its claim has run out.
CREATE TRIGGER writegate_cancelled_run_ended after update of state on writegate_turns
when new.state = 'pending' and substr(old.claim, 1, 1) = '-' begin
    update writegate_turns set lane = 'ready', due_at = cast(unixepoch('subsec') * 1e6 as integer), crashes = 0 where seq = new.seq;
    update writegate_turns set version = -version, state = l.ending, step = l.step, error = l.error, lane = null, due_at = null, holds_key = 0,
        finished_at = cast(unixepoch('subsec') * 1e6 as integer), expires_at = cast(unixepoch('subsec') * 1e6 as integer) + keep
    from writegate_turn_links l where seq = new.seq and l.turn = new.id and not l.has_on_abort;
end;
CREATE TRIGGER writegate_turn_finished after update of finished_at on writegate_turns
when new.finished_at is not null and old.finished_at is null and exists (select 1 from writegate_turn_links where turn = new.id) begin
    update writegate_turns set lane = 'ready' where lane = 'behind' and seq = (
        select min(seq) from writegate_turns where tenant = new.tenant and order_key = new.order_key and finished_at is null);

    -- A child is kept until its parent has finished.
    update writegate_turns set expires_at = null where seq = new.seq and exists (
        select 1 from writegate_turns where id = (select parent from writegate_turn_links where turn = new.id) and finished_at is null);
    update writegate_turns set expires_at = new.finished_at + keep
    where finished_at is not null and id in (select turn from writegate_turn_links where parent = new.id);

    update writegate_turn_steps set state = iif(new.state = 'done', 'done', 'failed'), result = new.result, due_at = new.finished_at,
        error = case new.state when 'done' then '' when 'failed' then 'the child has failed: ' || new.error else 'the child was cancelled' end
    where turn = (select parent from writegate_turn_links where turn = new.id) and state = 'open'
        and name in (select value from json_each((select joins from writegate_turn_links where turn = new.id)));
    update writegate_turns set state = 'pending', lane = 'ready', due_at = new.finished_at, error = ''
    where id = (select parent from writegate_turn_links where turn = new.id) and changes() > 0 and (+state in ('waiting', 'in_doubt') or +lane = 'timer');
end;
-- The oldest unread message starts the next turn. One from older code does not take the
-- conversation back to its version.
CREATE TRIGGER writegate_conversation_passed after update of finished_at on writegate_turns
when new.finished_at is not null and exists (select 1 from writegate_conversations where turn = new.id) begin
    insert into writegate_turns (id, tenant, name, version, input, keep, created_at, due_at, lane, trace)
    select m.id, m.tenant, m.name, max(m.version, new.version), m.input, m.keep, new.finished_at, new.finished_at, 'ready', m.trace
    from writegate_conversations c cross join writegate_conversation_messages m using (tenant, name, key) where c.turn = new.id order by m.seq limit 1;
    insert into writegate_turn_links (turn, conversation, has_on_abort)
    select m.id, m.key, iif(m.version < new.version, (select has_on_abort from writegate_turn_links where turn = new.id), m.has_on_abort)
    from writegate_conversations c cross join writegate_conversation_messages m using (tenant, name, key) where c.turn = new.id order by m.seq limit 1;
    update writegate_conversations set listening = 0, turn = coalesce((select id from writegate_conversation_messages m
        where m.tenant = new.tenant and m.name = new.name and m.key = writegate_conversations.key order by seq limit 1), turn) where turn = new.id;
    delete from writegate_conversations where turn = new.id;
    delete from writegate_conversation_messages where seq = (select min(seq) from writegate_conversation_messages
        where tenant = new.tenant and name = new.name and key = (select conversation from writegate_turn_links where turn = new.id));
end;
-- A failed turn is retried. The insert fails if its conversation has another turn by now.
CREATE TRIGGER writegate_turn_retried after update of finished_at on writegate_turns
when new.finished_at is null and old.finished_at is not null and new.version > 0 begin
    select raise(abort, 'writegate: a turn whose OnAbort has begun cannot run again') from writegate_turn_links where turn = new.id and ending is not null;
    insert into writegate_conversations (tenant, name, key, turn)
    select new.tenant, new.name, conversation, turn from writegate_turn_links where turn = new.id and conversation is not null;
    update writegate_turns set expires_at = null where id in (select turn from writegate_turn_links where parent = new.id);
end;

-- ==== The control file, such as app.db-gate ====
-- What must stay writable while an action holds the data file's write lock.
-- Times are microseconds since 1970.

CREATE TABLE writegate_buckets (
    tenant     text    not null,
    key        blob    not null,
    used       integer not null,
    expires_at integer not null,
    primary key (tenant, key)
) strict, without rowid;
CREATE INDEX writegate_buckets_expiry on writegate_buckets (expires_at);

-- One counter for all keys, so that it outlives their leases.
CREATE TABLE writegate_fence (token integer not null) strict;

CREATE TABLE writegate_leases (
    tenant     text    not null,
    key        blob    not null,
    claim      text    not null,
    token      integer not null,
    expires_at integer not null,
    primary key (tenant, key)
) strict, without rowid;

-- Live events are here because a step that publishes may hold the data file's write lock.
-- Each row is a tick of its own, whose number is never used again.
CREATE TABLE writegate_live_events (
    tick       integer primary key autoincrement,
    tenant     text    not null,
    channel    text    not null,
    expires_at integer not null,
    events     text    not null
) strict;
CREATE INDEX writegate_live_events_expiry on writegate_live_events (expires_at);

CREATE TABLE writegate_migrations (name text primary key, applied_at integer not null) strict;

-- Reservations and leases have no index on their expiry: each call deletes its
-- own, so the tables hold only running calls and those of dead processes.
CREATE TABLE writegate_reservations (
    tenant     text    not null,
    key        blob    not null,
    hash       blob    not null,
    claim      text    not null,
    expires_at integer not null,
    primary key (tenant, key)
) strict, without rowid;

CREATE TABLE writegate_rules (
    kind          text    not null,
    subject       text    not null,
    reason        text    not null,
    allow_owners  integer not null,
    -- The ends of a network rule's range.
    first_address blob,
    last_address  blob,
    expires_at    integer,
    primary key (kind, subject)
) strict, without rowid;
CREATE INDEX writegate_rules_range on writegate_rules (first_address, last_address) where first_address is not null;
CREATE INDEX writegate_rules_expiry on writegate_rules (expires_at) where expires_at is not null;

CREATE TABLE writegate_sessions (
    seq           integer primary key,
    id            text    not null unique,
    actor_kind    text    not null,
    actor_id      text    not null,
    locale        text    not null,
    token_hash    blob    not null unique,
    issued_at     integer not null,
    -- These three are null until the first rotation.
    previous_hash blob    unique,
    salt          blob,
    first_used_at integer,
    life_until    integer not null,
    idle_until    integer not null,
    revoked_at    integer,
    expires_at    integer generated always as (min(life_until, idle_until, coalesce(revoked_at, life_until)))
) strict;
CREATE INDEX writegate_sessions_actor on writegate_sessions (actor_kind, actor_id, seq) where revoked_at is null;
CREATE INDEX writegate_sessions_expiry on writegate_sessions (expires_at);

-- The lives of the claims on turns. They are renewed here, because application
-- code can hold the data file's write lock for longer than a claim lives.
CREATE TABLE writegate_turn_claims (
    claim      text    not null primary key,
    expires_at integer not null
) strict, without rowid;
CREATE INDEX writegate_turn_claims_expiry on writegate_turn_claims (expires_at);

-- The step that a turn has been in for a while. It is in this file because that step
-- may hold the other's write lock.
CREATE TABLE writegate_turn_slow_steps (
    claim      text    not null primary key references writegate_turn_claims on delete cascade,
    turn       text    not null,
    step       text    not null,
    started_at integer not null
) strict, without rowid;

-- Encrypted values that belong to no tenant, such as OAuth tokens.
CREATE TABLE writegate_vault (
    key        blob    not null primary key,
    value      blob    not null,
    expires_at integer not null
) strict, without rowid;
CREATE INDEX writegate_vault_expiry on writegate_vault (expires_at);
