-- Encrypted values that belong to no tenant, such as OAuth tokens.
create table writegate_vault (
    key        blob    not null primary key,
    value      blob    not null,
    expires_at integer not null
) strict, without rowid;
create index writegate_vault_expiry on writegate_vault (expires_at);
