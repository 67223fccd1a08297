package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/store"
)

const listBlocksSQL = `
SELECT @schema@.rule_json(r) FROM @schema@.rules r
WHERE kind NOT IN ('maintenance', 'frozen') AND (kind, subject) > ($1::text, $2::text) AND (until IS NULL OR until > clock_timestamp())
ORDER BY kind, subject LIMIT $3::integer`

func (s *pgStore) ListBlocks(ctx context.Context, after store.Rule, limit int) (list []store.Rule, err error) {
	err = s.control(ctx, s.actions, func(b *pgx.Batch) {
		b.Queue(s.sql(listBlocksSQL), string(after.Kind), after.Subject, limit).Query(gather(&list, func(r *store.Rule) []any {
			return []any{r}
		}))
	})
	return list, err
}

const listSessionsSQL = `
SELECT id, locale, issued_at, idle_until, expires_at FROM @schema@.sessions s
WHERE actor_kind = $1::text AND actor_id = $2::text AND @schema@.is_live(s) ORDER BY created_at DESC`

func (s *pgStore) ListSessions(ctx context.Context, a store.Actor) (list []store.LiveSession, err error) {
	err = s.durably(ctx, s.actions, func(b *pgx.Batch) {
		b.Queue(s.sql(listSessionsSQL), a.Kind, a.ID).Query(gather(&list, func(l *store.LiveSession) []any {
			return []any{&l.ID, &l.Locale, &l.Issued, &l.IdleUntil, &l.Expires}
		}))
	})
	return list, err
}

// searchAuditSQL takes an index's key and its condition. The inner LIMIT keeps the
// other filters from luring the planner to another index.
const searchAuditSQL = `
SELECT found, place = $12::bigint,
	coalesce((SELECT imported_at FROM @schema@.audit_imports i WHERE i.tenant = scanned.tenant AND i.last_id >= position), at), tenant, position, at, ` + auditColumns + ` FROM (
	SELECT *, %[1]s AS position, row_number() OVER (ORDER BY %[1]s DESC ROWS UNBOUNDED PRECEDING) AS place,
		$1::text IN ('', tenant) AND $2::text IN ('', request_id) AND $3::text IN ('', outcome) AND $4::text IN ('', action)
		AND ($6::text = '' OR actor_kind = $5::text AND actor_id = $6::text)
		AND $7::text IN ('', resource_type) AND $8::text IN ('', resource_id) AND $14::text IN ('', code)
		AND coalesce(at >= $9::timestamptz, true) AND coalesce(at < $10::timestamptz, true) AS found
	FROM @schema@.audit WHERE %[2]s AND %[1]s < $11::bigint ORDER BY %[1]s DESC LIMIT $12::bigint
) scanned WHERE found OR place = $12::bigint ORDER BY position DESC LIMIT $13::bigint`

func auditPath(index store.AuditIndex) (key, condition string) {
	switch index {
	case store.ByRequest:
		return "id", "request_id = $2::text"
	case store.ByActor:
		return "id", "actor_kind = $5::text AND actor_id = $6::text"
	case store.ByTenant:
		return "id", "tenant = $1::text"
	case store.ByOutcome:
		return "id", "outcome = $3::text AND outcome <> 'committed'"
	default:
		return "(id + 0)", "true"
	}
}

func (s *pgStore) SearchAudit(ctx context.Context, f store.AuditFilter, w store.AuditWindow) (finds store.AuditFinds, err error) {
	type scanned struct {
		found, last bool
		written     time.Time
		store.TenantAudit
	}
	var list []scanned
	key, condition := auditPath(f.Index())
	var as string
	if f.AsTenant {
		as = f.Tenant
	}
	err = s.readIn(ctx, as, func(b *pgx.Batch) {
		// On a wrong estimate, the planner would fetch all of an actor's rows and sort them.
		b.Queue(`SET LOCAL enable_sort = off`)
		b.Queue(s.sql(fmt.Sprintf(searchAuditSQL, key, condition)), f.Tenant, f.RequestID, f.Outcome, f.Action, f.Actor.Kind, f.Actor.ID,
			f.ResourceType, f.ResourceID, orNull(f.Since), orNull(f.Until), w.Before, w.Scan, w.Limit, f.Code,
		).Query(gather(&list, func(r *scanned) []any {
			return append([]any{&r.found, &r.last, &r.written, &r.Tenant}, auditPlaces(&r.Audit)...)
		}))
	})
	for _, row := range list {
		if row.found {
			finds.Rows = append(finds.Rows, row.TenantAudit)
		}
		if row.last && len(finds.Rows) < w.Limit {
			finds.EndID, finds.EndAt = row.ID, row.written
		}
	}
	return finds, err
}

// seekAuditSQL takes an index's key and its condition.
const seekAuditSQL = `
WITH RECURSIVE span (low, high) AS (
	SELECT 1::bigint, coalesce((SELECT id FROM @schema@.audit WHERE %[2]s ORDER BY %[1]s DESC LIMIT 1), 0) + 1
	UNION ALL
	SELECT CASE WHEN early THEN middle + 1 ELSE low END, CASE WHEN early THEN high ELSE middle END
	FROM span, LATERAL (SELECT (low + high) / 2) half (middle)
	LEFT JOIN LATERAL (SELECT at < $2::timestamptz FROM @schema@.audit WHERE %[2]s AND %[1]s >= middle ORDER BY %[1]s LIMIT 1) probe (early) ON true
	WHERE low < high
) SELECT greatest(max(low), (SELECT max(last_id) + 1 FROM @schema@.audit_imports WHERE oldest_at < $2::timestamptz AND $1::text IN ('', tenant))),
	$1::text FROM span`

func (s *pgStore) SeekAudit(ctx context.Context, tenant string, at time.Time) (id int64, err error) {
	key, condition := auditPath(store.AuditFilter{Tenant: tenant}.Index())
	err = s.readIn(ctx, tenant, func(b *pgx.Batch) {
		b.Queue(`SET LOCAL enable_sort = off`)
		b.Queue(s.sql(fmt.Sprintf(seekAuditSQL, key, condition)), tenant, at).QueryRow(into(&id, nil))
	})
	return id, err
}
