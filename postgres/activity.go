package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

const (
	countBatch      = 5000
	lockActivitySQL = `SELECT FROM @schema@.activity_position FOR UPDATE`
	uncountedSQL    = ` FROM @schema@.audit WHERE id + 0 > (SELECT counted FROM @schema@.activity_position)`
	// spansSQL takes the results of store.SpanBounds.
	spansSQL = `unnest($1::bigint[], $2::bigint[]) spans (step, since)`
)

const activityWorkSQL = `
SELECT counted, coalesce((SELECT id FROM @schema@.audit ORDER BY id + 0 DESC LIMIT 1), 0),
	EXISTS (SELECT FROM ` + spansSQL + ` WHERE (SELECT min(start) FROM @schema@.activity WHERE step = spans.step) < since)
FROM @schema@.activity_position`

// countAuditSQL leaves out what the gate never writes, and would fail the batch for good.
const countAuditSQL = `
WITH batch AS (
	SELECT id, floor(date_part('epoch', at))::bigint AS second, tenant, action, outcome, code` + uncountedSQL + `
		AND id + 0 <= $3::bigint ORDER BY id + 0 LIMIT $4::bigint
), fresh AS (
	SELECT step, second / step * step AS start, tenant, action, outcome, code, count(*) AS n FROM batch, ` + spansSQL + `
	WHERE second >= since AND tenant <> '' AND octet_length(tenant || action || outcome || code) < 2000 GROUP BY 1, 2, 3, 4, 5, 6
), sums AS (
	INSERT INTO @schema@.activity AS a SELECT step, start, coalesce(tenant, ''), action, outcome, code, sum(n) FROM fresh
	GROUP BY step, start, action, outcome, code, ROLLUP (tenant)
	ON CONFLICT (step, start, tenant, action, outcome, code) DO UPDATE SET n = a.n + excluded.n
), totals AS (
	INSERT INTO @schema@.activity_totals AS t SELECT step, tenant, sum(n) FROM fresh GROUP BY step, tenant
	ON CONFLICT (step, tenant) DO UPDATE SET n = t.n + excluded.n
) UPDATE @schema@.activity_position SET counted = coalesce((SELECT max(id) FROM batch), counted) RETURNING (SELECT count(*) FROM batch)`

const dropActivitySQL = `
WITH gone AS (
	DELETE FROM @schema@.activity WHERE ctid = ANY (ARRAY(
		SELECT old.ctid FROM ` + spansSQL + `,
			LATERAL (SELECT ctid FROM @schema@.activity WHERE step = spans.step AND start < since ORDER BY start LIMIT $3::bigint) old
		LIMIT $3::bigint))
	RETURNING step, tenant, n
), totals AS (
	INSERT INTO @schema@.activity_totals AS t SELECT step, tenant, -sum(n) FROM gone WHERE tenant <> '' GROUP BY step, tenant
	ON CONFLICT (step, tenant) DO UPDATE SET n = t.n + excluded.n
) SELECT count(*) FROM gone`

// CountAudit does nothing without the owner.
func (s *pgStore) CountAudit(ctx context.Context, now time.Time) error {
	if s.owner == nil {
		return nil
	}
	steps, since, earliest := store.SpanBounds(now)
	var counted, newest int64
	var expired bool
	err := s.control(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(s.sql(activityWorkSQL), steps, since).QueryRow(into(&counted, &newest, &expired))
	})
	if err == nil && expired {
		if err = s.changeActivity(ctx, dropActivitySQL, steps, since, countBatch); err == nil {
			err = s.changeActivity(ctx, `WITH gone AS (DELETE FROM @schema@.activity_totals WHERE n <= 0) SELECT 0`)
		}
	}
	if err != nil || newest <= counted {
		return err
	}
	if err := s.awaitAuditWriters(ctx); err != nil {
		return err
	}
	if counted == 0 { // The log may go back much further than the spans. An import puts its rows out of order.
		first, err := s.SeekAudit(ctx, "", earliest.Add(-time.Minute))
		if err == nil {
			err = s.exec(ctx, s.owner, `UPDATE @schema@.activity_position SET counted = $1::bigint
				WHERE counted = 0 AND NOT EXISTS (SELECT FROM @schema@.audit_imports)`, min(first-1, newest))
		}
		if err != nil {
			return err
		}
	}
	return s.changeActivity(ctx, countAuditSQL, steps, since, newest, countBatch)
}

// changeActivity repeats a statement, which counts its rows, until a batch is not full.
func (s *pgStore) changeActivity(ctx context.Context, query string, args ...any) (err error) {
	for n := countBatch; n == countBatch && err == nil; {
		err = s.control(ctx, s.owner, func(b *pgx.Batch) {
			b.Queue(s.sql(lockActivitySQL))
			b.Queue(s.sql(query), args...).QueryRow(into(&n))
		})
	}
	return err
}

const eraseActivitySQL = `
WITH totals AS (DELETE FROM @schema@.activity_totals WHERE tenant = $1::text), gone AS (DELETE FROM @schema@.activity WHERE tenant = $1::text RETURNING *)
UPDATE @schema@.activity a SET n = a.n - gone.n FROM gone
WHERE (a.step, a.start, a.tenant, a.action, a.outcome, a.code) = (gone.step, gone.start, '', gone.action, gone.outcome, gone.code)`

// queueEraseActivity also takes a tenant's sums off those over all tenants, or its rows would count twice if it came back.
func (s *pgStore) queueEraseActivity(b *pgx.Batch, tenant string) {
	b.Queue(s.sql(lockActivitySQL))
	b.Queue(s.sql(eraseActivitySQL), tenant)
	b.Queue(s.sql(`DELETE FROM @schema@.activity WHERE tenant = '' AND n <= 0`))
}

const auditWritersSQL = `
SELECT virtualtransaction FROM pg_locks
WHERE relation = '@schema@.audit'::regclass AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
	AND mode = 'RowExclusiveLock' AND granted AND ($1::boolean OR virtualtransaction = ANY ($2::text[]))`

// awaitAuditWriters returns once no audit row can commit below an id that was seen before
// the call. A transaction holds its lock on the table from before it draws an id until
// its rows are visible. Waiting on transaction ids instead would miss one that has none
// yet, and wait for every long transaction of the server.
func (s *pgStore) awaitAuditWriters(ctx context.Context) error {
	writers := []string{}
	for look := 1; ; look++ {
		var left []string
		err := s.control(ctx, s.owner, func(b *pgx.Batch) {
			b.Queue(s.sql(auditWritersSQL), look == 1, writers).Query(gather(&left, func(w *string) []any { return []any{w} }))
		})
		if writers = left; err != nil || len(writers) == 0 {
			return err
		}
		if !task.Sleep(ctx, task.Backoff(look, 20*time.Millisecond, 5*time.Second)) {
			return ctx.Err()
		}
	}
}

// Each of these reads the position and the sums together, so that no row counts twice.
// They take the step, the span's start, a tenant or a limit, and store.MaxUncounted.
const (
	latestSQL = `
WITH latest AS (
	SELECT * FROM (
		SELECT floor(date_part('epoch', at))::bigint / $1::bigint * $1::bigint AS start, tenant, action, outcome, code` + uncountedSQL + `
		ORDER BY id + 0 LIMIT $4::bigint
	) uncounted WHERE start >= $2::bigint
)`
	activityCountsSQL = latestSQL + `
SELECT a.* FROM generate_series($2::bigint, $2::bigint + $1::bigint * $5::bigint, $1::bigint) wanted, LATERAL (
	SELECT start, action, outcome, code, n FROM @schema@.activity WHERE step = $1::bigint AND start = wanted AND tenant = $3::text OFFSET 0) a
UNION ALL SELECT start, action, outcome, code, count(*) FROM latest WHERE $3::text IN ('', tenant) GROUP BY 1, 2, 3, 4`
	busiestTenantsSQL = latestSQL + `
SELECT tenant, sum(n)::bigint FROM (
	SELECT tenant, n FROM @schema@.activity_totals WHERE step = $1::bigint
	UNION ALL SELECT tenant, -n FROM @schema@.activity WHERE step = $1::bigint AND start < $2::bigint AND tenant <> ''
	UNION ALL SELECT tenant, 1 FROM latest
) parts GROUP BY tenant HAVING sum(n) > 0 ORDER BY 2 DESC, 1 LIMIT $3::bigint`
)

func (s *pgStore) ReadActivity(ctx context.Context, q store.ActivityQuery) (a store.Activity, err error) {
	since := q.Since(q.Now)
	turns, args := turnsWhere(store.TurnFilter{Tenant: q.Tenant}, time.Unix(since, 0), store.MaxRecentTurns)
	var reached []time.Time
	err = s.control(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(s.sql(activityCountsSQL), q.Step, since, q.Tenant, store.MaxUncounted, q.Steps).Query(gather(&a.Counts, (*store.ActivityCount).Fields))
		if q.Tenant == "" {
			b.Queue(s.sql(busiestTenantsSQL), q.Step, since, q.Top, store.MaxUncounted).Query(gather(&a.Tenants, (*store.NamedCount).Fields))
		}
		b.Queue(s.sql(`SELECT at`+uncountedSQL+` ORDER BY id + 0 LIMIT 1 OFFSET $1::bigint`), store.MaxUncounted).
			Query(gather(&reached, func(at *time.Time) []any { return []any{at} }))
		b.Queue(s.sql(`SELECT state, count(*) FROM (SELECT state, created_at`+turns+` ORDER BY seq DESC LIMIT $2::bigint) newest
			WHERE created_at >= $1::timestamptz GROUP BY state`), args...).Query(gather(&a.Turns, (*store.NamedCount).Fields))
	})
	if len(reached) > 0 {
		a.Reached = reached[0]
	}
	return a, err
}
