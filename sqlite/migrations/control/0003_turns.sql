-- The lives of the claims on turns. They are renewed here, because application
-- code can hold the data file's write lock for longer than a claim lives.
create table writegate_turn_claims (
    claim      text    not null primary key,
    expires_at integer not null
) strict, without rowid;
create index writegate_turn_claims_expiry on writegate_turn_claims (expires_at);
