package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/store"
)

// Each transaction that could change a tenant's records, or hand out its work, reads the
// tenant's state itself. So a change of state is in force once the transactions that were
// open at its commit have ended, and no write takes a lock for it.
const (
	// The tenant is $1. Like an admission, these look no further if there are no rules.
	notActive = `(EXISTS (SELECT FROM @schema@.rules) AND @schema@.tenant_state($1::text) <> '')`
	isFrozen  = `(EXISTS (SELECT FROM @schema@.rules) AND @schema@.tenant_state($1::text) IN ('frozen', 'erasing'))`
	// unfrozenTenant is $1, or fails the statement with ErrFrozen.
	unfrozenTenant = `@schema@.unless_frozen($1::text)`
	// ofActiveTenant is a condition on a row.
	ofActiveTenant = `tenant NOT IN (SELECT subject FROM @schema@.rules WHERE kind = 'frozen')`
)

func (s *pgStore) TenantStates(ctx context.Context, from string, limit int) (list []store.TenantStatus, err error) {
	const query = `SELECT subject, reason FROM @schema@.rules WHERE kind = 'frozen' AND subject >= $1::text ORDER BY subject LIMIT $2::integer`
	err = s.control(ctx, s.actions, func(b *pgx.Batch) {
		b.Queue(s.sql(query), from, limit).Query(gather(&list, func(t *store.TenantStatus) []any { return []any{&t.Tenant, (*string)(&t.State)} }))
	})
	return list, err
}

const setTenantStateSQL = `SELECT @schema@.set_tenant_state($1::text, $2::text[], $3::text, $4::text[])`

// mustFlush is for a commit that another database's contents will rely on.
const mustFlush = `SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`

func (s *pgStore) SetTenantState(ctx context.Context, c store.StateChange) (was store.TenantState, err error) {
	from := make([]string, len(c.From))
	for i, state := range c.From {
		from[i] = string(state)
	}
	err = s.durably(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(mustFlush)
		b.Queue(s.sql(setTenantStateSQL), c.Tenant, from, string(c.To), auditFields(c.Audit)).QueryRow(into((*string)(&was)))
	})
	return was, err
}

// Every transaction holds a lock on its own virtual id. Backups, other tenants' moves and
// roles that cannot write the gate's records run long, and need no waiting for.
const openTransactionsSQL = `
SELECT ARRAY(
	SELECT l.virtualxid FROM pg_locks l JOIN pg_stat_activity a USING (pid)
	WHERE l.locktype = 'virtualxid' AND l.virtualxid = l.virtualtransaction AND coalesce(l.virtualxid = ANY ($1::text[]), true)
		AND a.datname = current_database() AND a.pid <> pg_backend_pid() AND a.application_name NOT IN ('pg_dump', '` + movingName + `')
		AND EXISTS (SELECT FROM pg_roles r WHERE pg_has_role(a.usesysid, r.oid, 'MEMBER') AND has_table_privilege(r.oid, '@schema@.audit', 'INSERT')))`

func (s *pgStore) OpenTransactions(ctx context.Context, among []string) (open []string, err error) {
	err = s.control(ctx, s.owner, func(b *pgx.Batch) { b.Queue(s.sql(openTransactionsSQL), among).QueryRow(into(&open)) })
	return open, err
}

func (s *pgStore) WorkUnderWay(ctx context.Context, tenant string) (kind string, count int, err error) {
	err = s.control(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(s.sql(`SELECT * FROM @schema@.work_under_way($1::text)`), tenant).QueryRow(into(&kind, &count))
	})
	return kind, count, err
}
