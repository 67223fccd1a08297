package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/store"
)

const (
	countBatch      = 5000
	lockActivitySQL = `SELECT FROM @schema@.activity_position FOR UPDATE`
	uncountedSQL    = ` FROM @schema@.audit WHERE id + 0 > (SELECT counted FROM @schema@.activity_position)`
	inGapSQL        = ` FROM @schema@.audit WHERE id + 0 BETWEEN g.first_id AND g.last_id`
	// spansSQL takes the results of store.SpanBounds.
	spansSQL = `unnest($1::bigint[], $2::bigint[]) spans (step, since)`
)

const activityWorkSQL = `
SELECT counted, coalesce((SELECT id FROM @schema@.audit ORDER BY id + 0 DESC LIMIT 1), 0), EXISTS (SELECT FROM @schema@.activity_gaps),
	EXISTS (SELECT FROM ` + spansSQL + ` WHERE (SELECT min(start) FROM @schema@.activity WHERE step = spans.step) < since)
FROM @schema@.activity_position`

// auditWritersSQL finds whoever can still commit a row below an id that was seen before. A
// transaction holds its lock on the table from before it draws an id until its rows are
// visible. Transaction ids would miss one that has none yet.
const auditWritersSQL = `
SELECT ARRAY(SELECT virtualtransaction FROM pg_locks
	WHERE relation = '@schema@.audit'::regclass AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		AND mode = 'RowExclusiveLock' AND granted)`

// countAuditSQL counts rows from the gaps, and from the position up to the id $3. What it finds
// no row for becomes a gap of the writers $5, so that an open transaction holds up nobody.
// It leaves out what the gate never writes, and would fail the batch for good.
const countAuditSQL = `
WITH batch AS (
	SELECT * FROM (
		SELECT first_id, last_id, writers, true AS in_gap FROM @schema@.activity_gaps
		UNION ALL SELECT counted + 1, $3::bigint, $5::text[], false FROM @schema@.activity_position
	) g, LATERAL (
		SELECT id, floor(date_part('epoch', at))::bigint AS second, tenant, action, outcome, code` + inGapSQL + ` ORDER BY id + 0 LIMIT $4::bigint
	) found LIMIT $4::bigint
), split AS (
	DELETE FROM @schema@.activity_gaps WHERE first_id IN (SELECT first_id FROM batch WHERE in_gap)
), gaps AS (
	INSERT INTO @schema@.activity_gaps SELECT * FROM (
		SELECT lag(id, 1, first_id - 1) OVER (PARTITION BY first_id ORDER BY id) + 1, id - 1, writers FROM batch
		UNION ALL SELECT max(id) + 1, last_id, writers FROM batch WHERE in_gap GROUP BY last_id, writers
	) rest (first_id, last_id, writers) WHERE first_id <= last_id AND writers <> '{}'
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
) UPDATE @schema@.activity_position SET counted = greatest((SELECT max(id) FROM batch), counted) RETURNING (SELECT count(*) FROM batch)`

// closeGapsSQL drops the empty gaps whose writers have ended. The writers $2 say nothing about
// ids above $1, for which another node may have made a gap since.
const closeGapsSQL = `
WITH gone AS (
	DELETE FROM @schema@.activity_gaps g WHERE last_id <= $1::bigint AND NOT writers && $2::text[]
		AND (SELECT id` + inGapSQL + ` ORDER BY id + 0 LIMIT 1) IS NULL
) SELECT 0`

// skipOldAuditSQL moves the first position to the last row before the id $1. An import puts its rows out of order.
const skipOldAuditSQL = `
UPDATE @schema@.activity_position SET counted = coalesce((SELECT id FROM @schema@.audit WHERE id + 0 < $1::bigint ORDER BY id + 0 DESC LIMIT 1), 0)
WHERE counted = 0 AND NOT EXISTS (SELECT FROM @schema@.audit_imports)`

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
func (s *pgStore) CountAudit(ctx context.Context, now time.Time) (err error) {
	if s.owner == nil {
		return nil
	}
	if now.IsZero() {
		if now, err = s.Now(ctx); err != nil {
			return err
		}
	}
	steps, since, earliest := store.SpanBounds(now)
	var counted, newest int64
	var gaps, expired bool
	var writers []string
	err = s.control(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(s.sql(activityWorkSQL), steps, since).QueryRow(into(&counted, &newest, &gaps, &expired))
		b.Queue(s.sql(auditWritersSQL)).QueryRow(into(&writers))
	})
	if err == nil && expired {
		if err = s.changeActivity(ctx, dropActivitySQL, steps, since, countBatch); err == nil {
			err = s.changeActivity(ctx, `WITH gone AS (DELETE FROM @schema@.activity_totals WHERE n <= 0) SELECT 0`)
		}
	}
	if err != nil || newest <= counted && !gaps {
		return err
	}
	if counted == 0 { // The log may go back much further than the spans.
		first, err := s.SeekAudit(ctx, "", earliest.Add(-time.Minute))
		if err == nil {
			err = s.exec(ctx, s.owner, skipOldAuditSQL, min(first, newest+1))
		}
		if err != nil {
			return err
		}
	}
	if err := s.changeActivity(ctx, countAuditSQL, steps, since, newest, countBatch, writers); err != nil || !gaps {
		return err
	}
	return s.changeActivity(ctx, closeGapsSQL, newest, writers)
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

// Each of these reads the position and the sums together, so that no row counts twice.
// They take the step, the span's start, a tenant or a limit, and store.MaxUncounted.
const (
	latestSQL = `
WITH latest AS (
	SELECT * FROM (
		SELECT floor(date_part('epoch', at))::bigint / $1::bigint * $1::bigint AS start, tenant, action, outcome, code FROM (
			(SELECT at, tenant, action, outcome, code` + uncountedSQL + ` ORDER BY id + 0 LIMIT $4::bigint)
			UNION ALL (SELECT late.* FROM @schema@.activity_gaps g,
				LATERAL (SELECT at, tenant, action, outcome, code` + inGapSQL + ` ORDER BY id + 0 LIMIT $4::bigint) late LIMIT $4::bigint)
		) found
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
