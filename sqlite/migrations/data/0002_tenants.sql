-- The application names here the tables that hold tenants' rows. Without a tenant_column, a
-- row belongs to the tenant of the row that its foreign key leads to.
create table writegate_tenant_tables (
    name          text not null collate nocase primary key,
    tenant_column text
) strict, without rowid;

-- The tenants that are not active. The control file has a rule for each, which refuses its calls.
create table writegate_frozen (
    tenant text not null primary key,
    state  text not null
) strict, without rowid;

-- Imported audit rows have new ids and old times, while a search expects ids to follow the
-- clock. A row here says that the tenant's rows up to last_id were written at imported_at.
create table writegate_audit_imports (
    tenant      text    not null primary key,
    last_id     integer not null,
    oldest_at   integer not null,
    imported_at integer not null
) strict, without rowid;
