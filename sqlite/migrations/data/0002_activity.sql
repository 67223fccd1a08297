-- Sums of the audit rows up to writegate_activity_position, for the operator's charts. step
-- and start are in seconds. The tenant '' has the sums over all tenants.
create table writegate_activity (
    step    integer not null,
    start   integer not null,
    tenant  text    not null,
    action  text    not null,
    outcome text    not null,
    code    text    not null,
    n       integer not null,
    primary key (step, start, tenant, action, outcome, code)
) strict, without rowid;

-- The sum of a tenant's rows in writegate_activity, for each length of step.
create table writegate_activity_totals (
    step   integer not null,
    tenant text    not null,
    n      integer not null,
    primary key (step, tenant)
) strict, without rowid;

-- Its one row has the id of the last audit row that was counted.
create table writegate_activity_position (counted integer not null) strict;
insert into writegate_activity_position values (0);
