-- The step that a turn has been in for a while. It is in this file because that step
-- may hold the other's write lock.
create table writegate_turn_slow_steps (
    claim      text    not null primary key references writegate_turn_claims on delete cascade,
    turn       text    not null,
    step       text    not null,
    started_at integer not null
) strict, without rowid;
