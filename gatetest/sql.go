package gatetest

import (
	"context"

	"github.com/writegate/writegate"
)

// Exec creates tables or fixtures, through Gate.System. Without arguments, query
// may hold several statements.
func (k *Kit) Exec(query string, args ...any) {
	k.t.Helper()
	k.must("Exec", k.Gate.System(k.t.Context(), "gatetest", func(ctx context.Context, db writegate.DB) error {
		_, err := db.Tx().ExecContext(ctx, query, args...)
		return err
	}))
}

// Value returns the one column of a query's first row, through Gate.Read. On
// SQLite, only a query that filters on current_tenant() stays in the tenant.
func Value[T any](k *Kit, tenant, query string, args ...any) (value T) {
	k.t.Helper()
	k.must("Value", k.Gate.Read(k.t.Context(), tenant, func(ctx context.Context, db writegate.DB) error {
		return db.Tx().QueryRowContext(ctx, query, args...).Scan(&value)
	}))
	return value
}
