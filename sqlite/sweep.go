package sqlite

import (
	"context"
	"fmt"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// sweepBatch bounds how long a sweep keeps other writers waiting.
const sweepBatch = 500

// expiring is a table with an expires_at column.
type expiring struct {
	file *file
	// key lists the columns that identify a row.
	table, key string
	// afterlife is how long a row is kept past its expiry.
	afterlife time.Duration
}

func (s *sqliteStore) Sweep(ctx context.Context) error {
	for _, e := range []expiring{
		{s.control, "writegate_sessions", "seq", store.SessionAfterlife},
		{s.control, "writegate_rules", "kind, subject", 0},
		{s.control, "writegate_buckets", "tenant, key", 0},
		{s.control, "writegate_vault", "key", 0},
		{s.control, "writegate_reservations", "tenant, key", 0},
		{s.control, "writegate_leases", "tenant, key", 0},
		{s.control, "writegate_live_events", "tick", 0},
		{s.data, "writegate_results", "rowid", 0},
	} {
		if err := e.sweep(ctx); err != nil {
			return fmt.Errorf("sweeping %s: %w", e.table, err)
		}
	}
	return nil
}

func (e expiring) sweep(ctx context.Context) error {
	expired := `select ` + e.key + ` from ` + e.table + ` where expires_at <= ? limit ?`
	// With nothing to delete, there is no need to queue behind an action.
	var more bool
	err := e.file.read(ctx, func(c *conn) error {
		_, err := c.get(`select exists (`+expired+`)`, []any{c.after(-e.afterlife), 1}, &more)
		return err
	})
	for err == nil && more {
		err = e.file.write(ctx, func(c *conn) error {
			n, err := c.change(`delete from `+e.table+` where (`+e.key+`) in (`+expired+`)`, c.after(-e.afterlife), sweepBatch)
			more = n == sweepBatch
			return err
		})
	}
	return err
}
