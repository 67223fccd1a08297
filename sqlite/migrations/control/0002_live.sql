-- Live events are here because a step that publishes may hold the data file's write lock.
-- Each row is a tick of its own, whose number is never used again.
create table writegate_live_events (
    tick       integer primary key autoincrement,
    tenant     text    not null,
    channel    text    not null,
    expires_at integer not null,
    events     text    not null
) strict;
create index writegate_live_events_expiry on writegate_live_events (expires_at);
