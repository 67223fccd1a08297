-- What must stay writable while an action holds the data file's write lock.
-- Times are microseconds since 1970.

create table writegate_sessions (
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
create index writegate_sessions_actor on writegate_sessions (actor_kind, actor_id, seq) where revoked_at is null;
create index writegate_sessions_expiry on writegate_sessions (expires_at);

create table writegate_rules (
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
create index writegate_rules_range on writegate_rules (first_address, last_address) where first_address is not null;
create index writegate_rules_expiry on writegate_rules (expires_at) where expires_at is not null;

create table writegate_buckets (
    tenant     text    not null,
    key        blob    not null,
    used       integer not null,
    expires_at integer not null,
    primary key (tenant, key)
) strict, without rowid;
create index writegate_buckets_expiry on writegate_buckets (expires_at);

-- Reservations and leases have no index on their expiry: each call deletes its
-- own, so the tables hold only running calls and those of dead processes.
create table writegate_reservations (
    tenant     text    not null,
    key        blob    not null,
    hash       blob    not null,
    claim      text    not null,
    expires_at integer not null,
    primary key (tenant, key)
) strict, without rowid;

create table writegate_leases (
    tenant     text    not null,
    key        blob    not null,
    claim      text    not null,
    token      integer not null,
    expires_at integer not null,
    primary key (tenant, key)
) strict, without rowid;

-- One counter for all keys, so that it outlives their leases.
create table writegate_fence (token integer not null) strict;
insert into writegate_fence values (0);

-- Encrypted values that belong to no tenant, such as OAuth tokens.
create table writegate_vault (
    key        blob    not null primary key,
    value      blob    not null,
    expires_at integer not null
) strict, without rowid;
create index writegate_vault_expiry on writegate_vault (expires_at);

-- The lives of the claims on turns. They are renewed here, because application
-- code can hold the data file's write lock for longer than a claim lives.
create table writegate_turn_claims (
    claim      text    not null primary key,
    expires_at integer not null
) strict, without rowid;
create index writegate_turn_claims_expiry on writegate_turn_claims (expires_at);
