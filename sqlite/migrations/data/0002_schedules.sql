-- The times of schedules are milliseconds since this row's, which is the Unix epoch. A
-- test that moves the store's times back so moves the schedules' calendar forward.
create table writegate_schedule_clock (epoch_at integer not null) strict;
insert into writegate_schedule_clock values (0);

-- The service's own schedules have the tenant ''. next_tick is the oldest tick that was
-- neither started nor given up, and due when a node looks again.
create table writegate_schedules (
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
create index writegate_schedules_due on writegate_schedules (name, due) where tenant != '';
create index writegate_schedules_of_tenant on writegate_schedules (name, tenant, due);

-- A row stands for the running nodes whose highest version of a turn is this one, with
-- this schedule for the service, or with an empty cron for none.
create table writegate_schedulers (
    name     text    not null,
    version  integer not null,
    cron     text    not null,
    zone     text    not null,
    catch_up integer not null,
    since    integer not null,
    expires  integer not null,
    unique (name, version, cron, zone, catch_up)
) strict;

-- A row is a turn's right to system mode, with this code and input.
create table writegate_service_ticks (
    turn    text    not null unique references writegate_turns (id) on delete cascade,
    name    text    not null,
    version integer not null,
    input   text    not null
) strict;
