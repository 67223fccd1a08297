-- The relay moves rows from the outbox into their channels' logs. Times are
-- microseconds since 1970.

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
