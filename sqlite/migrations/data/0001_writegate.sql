-- What must commit together with the application's rows. Times are microseconds
-- since 1970.

create table writegate_results (
    tenant     text    not null,
    key        blob    not null,
    hash       blob    not null,
    claim      text    not null,
    result     blob,
    expires_at integer not null,
    unique (tenant, key)
) strict;
create index writegate_results_expiry on writegate_results (expires_at);

-- Autoincrement, because a cursor must never meet a reused id.
create table writegate_audit (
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
create index writegate_audit_tenant on writegate_audit (tenant, id);
-- The audit search's indexes. A committed write does not touch the last.
create index writegate_audit_request on writegate_audit (request_id);
create index writegate_audit_actor on writegate_audit (actor_id, actor_kind);
create index writegate_audit_outcome on writegate_audit (outcome) where outcome != 'committed';

create table writegate_outbox (
    id         integer primary key autoincrement,
    public_id  text    not null,
    tenant     text    not null,
    channel    text    not null,
    name       text    not null,
    trace      text    not null default '',
    data       text    not null,
    created_at integer not null
) strict;

-- lane is what a pending or waiting turn waits for: 'ready' for a worker, 'timer'
-- for due_at, 'behind' for its order key. Each lane has its own index, so that
-- sleeping and queued turns are never in the way of a claim.
create table writegate_turns (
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
create unique index writegate_turns_start on writegate_turns (tenant, name, start_key) where start_key is not null;
create unique index writegate_turns_holder on writegate_turns (tenant, order_key) where holds_key;
create index writegate_turns_order on writegate_turns (tenant, order_key, seq) where order_key is not null and finished_at is null;
create index writegate_turns_ready on writegate_turns (name, version, tenant, due_at, seq) where lane = 'ready';
create index writegate_turns_timer on writegate_turns (due_at) where lane = 'timer';
create index writegate_turns_state on writegate_turns (state, seq);
create index writegate_turns_tenant on writegate_turns (tenant, seq);
create index writegate_turns_expiry on writegate_turns (expires_at) where expires_at is not null;

-- The rows of kind 'effect' are the ledger. stray is 1 for one that a diverged
-- replay passed by, and 2 once an operator has excused that.
create table writegate_turn_steps (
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

-- until is the time limit or, once it is known not to have been sent, the end of
-- the pause that the receiver asked for.
create table writegate_turn_attempts (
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

-- The relay moves rows from the outbox into their channels' logs.

-- One row. A new channel begins at channel_floor, which is at or above the last
-- position of every forgotten one.
create table writegate_relay (
    id            text    not null,
    tick          integer not null,
    channel_floor integer not null
) strict;
insert into writegate_relay values (lower(hex(randomblob(16))), 0, 0);

-- The keys of what a tick touched, as JSON arrays.
create table writegate_ticks (
    tick     integer primary key,
    channels text not null,
    tags     text not null
) strict;

create table writegate_channels (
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
create index writegate_channels_age on writegate_channels (oldest_at);

create table writegate_events (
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

create table writegate_sinks (name text primary key) strict, without rowid;

-- A row exists while the sink is owed the events above position, up to head.
-- Under a claim, due_at is the end of its lease.
create table writegate_deliveries (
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
create index writegate_deliveries_due on writegate_deliveries (sink, due_at) where due_at is not null;
