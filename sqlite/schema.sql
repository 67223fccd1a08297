-- Generated from a migrated database; DO NOT EDIT. After adding a migration, run:
--   go test ./sqlite -run SchemaFile -update-schema
--
-- The current schema of both files, for reading: each table by name, with its indexes.
-- It leaves out the rows that migrations insert.

-- ==== The data file, such as app.db ====
-- What must commit together with the application's rows. Times are microseconds
-- since 1970.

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
