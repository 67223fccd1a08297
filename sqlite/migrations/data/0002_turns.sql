-- Times are microseconds since 1970.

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
