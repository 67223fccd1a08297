package sqlite

import (
	"context"
	"slices"

	"github.com/writegate/writegate/internal/store"
)

// A tenant's state is in the data file, so a change of it waits for the running transaction,
// and each later one sees it. Admissions read only the control file, which has a rule for it.

// ofActiveTenant is a condition on a row.
const ofActiveTenant = ` tenant not in (select tenant from writegate_frozen) `

func tenantState(c *conn, tenant string) (state store.TenantState, err error) {
	_, err = c.get(`select state from writegate_frozen where tenant = ?`, []any{tenant}, &state)
	return state, err
}

// refuseFrozen fails unless the tenant's records may still change.
func refuseFrozen(c *conn, tenant string) error {
	state, err := tenantState(c, tenant)
	if state == store.Frozen || state == store.Erasing {
		return store.ErrFrozen
	}
	return err
}

// writeUnfrozen is writeTurns for a change that no claim guards.
func (s *sqliteStore) writeUnfrozen(ctx context.Context, given store.Tx, tenant string, fn func(*conn) error) error {
	return s.writeTurns(ctx, given, func(c *conn) error {
		if err := refuseFrozen(c, tenant); err != nil {
			return err
		}
		return fn(c)
	})
}

func (s *sqliteStore) TenantStates(ctx context.Context, from string, limit int) (list []store.TenantStatus, err error) {
	err = s.data.read(ctx, func(c *conn) (err error) {
		list, err = gather(c, `select tenant, state from writegate_frozen where tenant >= ? order by tenant limit ?`, []any{from, limit},
			func(t *store.TenantStatus) []any { return []any{&t.Tenant, &t.State} })
		return err
	})
	return list, err
}

// SetTenantState adds the rule after the state, and removes it before. So a crash leaves no
// rule that TenantStates does not show, and a repeat mends what it has left.
func (s *sqliteStore) SetTenantState(ctx context.Context, change store.StateChange) (was store.TenantState, err error) {
	if err := s.data.writeDurably(ctx, func(c *conn) (err error) {
		if was, err = tenantState(c, change.Tenant); err != nil || !slices.Contains(change.From, was) {
			return err
		}
		if err := s.putState(ctx, c, change.Tenant, change.To); err != nil || change.Audit == nil {
			return err
		}
		return insertAudit(c, store.NoTenant, *change.Audit)
	}); err != nil || change.To == store.Active {
		return was, err
	}
	// Under the data file's lock, so that it cannot follow a thaw.
	return was, s.data.writeDurably(ctx, func(c *conn) error {
		state, err := tenantState(c, change.Tenant)
		if err != nil || state == store.Active {
			return err
		}
		return s.SetRule(ctx, store.Rule{Kind: store.Freeze, Subject: change.Tenant, Reason: string(state)})
	})
}

func (s *sqliteStore) putState(ctx context.Context, c *conn, tenant string, state store.TenantState) error {
	if state != store.Active {
		return c.exec(`replace into writegate_frozen values (?, ?)`, tenant, state)
	}
	if err := s.ClearRule(ctx, store.Freeze, tenant); err != nil {
		return err
	}
	return c.exec(`delete from writegate_frozen where tenant = ?`, tenant)
}

// OpenTransactions has none to name: the change of state has waited for the write lock.
func (s *sqliteStore) OpenTransactions(context.Context, []string) ([]string, error) { return nil, nil }

func (s *sqliteStore) WorkUnderWay(ctx context.Context, tenant string) (kind string, count int, err error) {
	// A worker that was only paused could otherwise commit a step after the export.
	if err := s.data.write(ctx, func(c *conn) error { return s.freeOrphans(ctx, c) }); err != nil {
		return "", 0, err
	}
	for _, work := range []struct {
		kind  string
		file  *file
		query string
	}{
		{"turns", s.data, `select count(*) from writegate_turns indexed by writegate_turns_state where state = 'running' and tenant = ?1 and ?2`},
		{"deliveries", s.data, `select count(*) from writegate_deliveries where tenant = ?1 and claim is not null and due_at > ?2`},
		{"calls", s.control, `select count(*) from (select claim from writegate_reservations where tenant = ?1 and expires_at > ?2
			union select claim from writegate_leases where tenant = ?1 and expires_at > ?2)`},
		// A send outlives its claim if the turn was cancelled or taken over.
		{"sends", s.data, `select count(*) from writegate_turns t cross join writegate_turn_attempts a on a.turn = t.id
			where t.tenant = ?1 and a.outcome = 'unreported' and a.until > ?2`},
	} {
		if err := work.file.read(ctx, func(c *conn) error {
			_, err := c.get(work.query, []any{tenant, c.now}, &count)
			return err
		}); err != nil || count > 0 {
			return work.kind, count, err
		}
	}
	return "", 0, nil
}
