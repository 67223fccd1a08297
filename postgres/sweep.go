package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/store"
)

const sweepBatch = 2000

// sweep says which rows of a table, called r, are no longer needed.
type sweep struct {
	table, where string
	// then, if set, is a statement that reads the deleted rows as gone.
	then string
}

// abandoned holds for a claim's row whose life is over. While its transaction is
// still there the row stays, so that a successor knows whom to evict.
func abandoned(heartbeat string) string {
	return `r.held_until <= now()
		AND NOT EXISTS (SELECT FROM @schema@.heartbeats h WHERE h.tenant = r.tenant AND h.owner = r.owner AND h.` + heartbeat + ` > now())
		AND @schema@.claim_tag(r.owner) NOT IN (SELECT application_name FROM pg_stat_activity WHERE application_name IS NOT NULL)`
}

func sweeps() []sweep {
	return []sweep{
		{table: "idempotency", where: `r.sweep_at <= now() AND r.keep_until <= now() AND (r.completed OR ` + abandoned("reservation_until") + `)`},
		{
			table: "leases", where: `r.owner IS NULL OR ` + abandoned("lease_until"),
			then: `UPDATE @schema@.token_floor SET token = (SELECT max(token) FROM gone) WHERE token < (SELECT max(token) FROM gone)`,
		},
		{table: "heartbeats", where: `greatest(r.reservation_until, r.lease_until) <= now()`},
		{table: "rate_buckets", where: `r.resets_at <= now()`},
		// A transaction whose snapshot is older than the row must still collide with it.
		{table: "revisions", where: `age(r.xmin) > ALL (SELECT age(backend_xmin) FROM pg_stat_activity
			WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL AND backend_xmin IS NOT NULL)`},
		// A node that has not read a row by then has searched all turns since.
		{table: "turn_arrivals", where: fmt.Sprintf(`r.second < date_part('epoch', now()) - %.0f`, 2*searchAllEvery.Seconds())},
		{table: "live_events", where: `r.expires_at <= now()`},
		{table: "live_ticks", where: `r.tick < (` + liveHeadSQL + `) AND r.expires_at <= now()`},
		{table: "rules", where: `r.until <= now()`},
		{table: "vault", where: `r.expires_at <= now()`},
		{table: "sessions", where: fmt.Sprintf(`least(r.idle_until, r.expires_at, r.revoked_at) <= now() - @schema@.micros(%d)`,
			store.SessionAfterlife.Microseconds())},
	}
}

// query deletes one batch and counts it. It waits for no row, and spares one that
// changed after the statement began, whose new ctid it cannot see.
func (w sweep) query() string {
	then := ""
	if w.then != "" {
		then = ", noted AS (" + w.then + ")"
	}
	return fmt.Sprintf(`WITH gone AS (
		DELETE FROM @schema@.%[1]s WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM @schema@.%[1]s r WHERE %[2]s LIMIT %[3]d FOR UPDATE SKIP LOCKED))
		RETURNING *)%[4]s SELECT count(*) FROM gone`, w.table, w.where, sweepBatch, then)
}

// Sweep does nothing without the owner, since only that role sees every tenant.
func (s *pgStore) Sweep(ctx context.Context) error {
	if s.owner == nil {
		return nil
	}
	var errs []error
	for _, w := range sweeps() {
		if err := s.drain(ctx, s.sql(w.query())); err != nil {
			errs = append(errs, fmt.Errorf("sweeping %s: %w", w.table, err))
			if ctx.Err() != nil || errors.Is(err, store.ErrUnavailable) {
				break
			}
		}
	}
	return errors.Join(errs...)
}

func (s *pgStore) drain(ctx context.Context, query string) error {
	for {
		var deleted int
		err := s.control(ctx, s.owner, func(b *pgx.Batch) { b.Queue(query).QueryRow(into(&deleted)) })
		if err != nil || deleted < sweepBatch {
			return err
		}
	}
}
