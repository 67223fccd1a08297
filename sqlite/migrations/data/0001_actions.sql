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
