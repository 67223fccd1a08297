package sqlite

import (
	"context"
	"database/sql"
	"time"

	"github.com/writegate/writegate/internal/store"
)

func (s *sqliteStore) ListBlocks(ctx context.Context, after store.Rule, limit int) (list []store.Rule, err error) {
	err = s.control.read(ctx, func(c *conn) (err error) {
		list, err = findRules(c, selectRules+`kind not in ('maintenance', 'frozen') and (kind, subject) > (?2, ?3) order by kind, subject limit ?4`,
			after.Kind, after.Subject, limit)
		return err
	})
	return list, err
}

func (s *sqliteStore) ListSessions(ctx context.Context, a store.Actor) (list []store.LiveSession, err error) {
	const query = `
		select id, locale, issued_at, idle_until, life_until from writegate_sessions
		where actor_kind = ? and actor_id = ? and revoked_at is null and expires_at > ? order by seq desc`
	err = s.control.read(ctx, func(c *conn) error {
		return c.each(query, []any{a.Kind, a.ID, c.now}, func(rows *sql.Rows) error {
			var l store.LiveSession
			var issued, idle, life int64
			err := rows.Scan(&l.ID, &l.Locale, &issued, &idle, &life)
			l.Issued, l.IdleUntil, l.Expires = time.UnixMicro(issued), time.UnixMicro(idle), time.UnixMicro(life)
			list = append(list, l)
			return err
		})
	})
	return list, err
}

// auditPath names the index, so that no statistics can change what a page costs.
func auditPath(index store.AuditIndex) string {
	const table, order = ` from writegate_audit `, ` and id < ?1 `
	switch index {
	case store.ByRequest:
		return table + `indexed by writegate_audit_request where request_id = ?4` + order
	case store.ByActor:
		return table + `indexed by writegate_audit_actor where actor_kind = ?6 and actor_id = ?7` + order
	case store.ByTenant:
		return table + `indexed by writegate_audit_tenant where tenant = ?3` + order
	case store.ByOutcome:
		return table + `indexed by writegate_audit_outcome where outcome = ?5 and outcome != 'committed'` + order
	default:
		return table + `not indexed where true` + order
	}
}

const auditWrittenAt = `coalesce((select imported_at from writegate_audit_imports i where i.tenant = writegate_audit.tenant and last_id >= id), created_at)`

const auditMatches = `
	and id >= ?2 and (?8 = '' or action = ?8) and (?9 = '' or resource_type = ?9) and (?10 = '' or resource_id = ?10)
	and (?3 = '' or tenant = ?3) and (?4 = '' or request_id = ?4) and (?5 = '' or outcome = ?5) and (?14 = '' or code = ?14)
	and (?7 = '' or actor_kind = ?6 and actor_id = ?7) and (?11 is null or created_at >= ?11) and (?12 is null or created_at < ?12)
	order by id desc limit ?13`

func (s *sqliteStore) SearchAudit(ctx context.Context, f store.AuditFilter, w store.AuditWindow) (finds store.AuditFinds, err error) {
	bound := func(t time.Time) sql.NullInt64 { return sql.NullInt64{Int64: t.UnixMicro(), Valid: !t.IsZero()} }
	args := func(second int64) []any {
		return []any{
			w.Before, second, f.Tenant, f.RequestID, f.Outcome, f.Actor.Kind, f.Actor.ID,
			f.Action, f.ResourceType, f.ResourceID, bound(f.Since), bound(f.Until), w.Limit, f.Code,
		}
	}
	path := auditPath(f.Index())
	var endID, endAt int64
	err = s.data.read(ctx, func(c *conn) error {
		if _, err := c.get(`select id, `+auditWrittenAt+path+`order by id desc limit 1 offset ?2`, args(int64(w.Scan-1)), &endID, &endAt); err != nil {
			return err
		}
		return c.each(`select tenant, id, `+auditColumns+path+auditMatches, args(endID), func(rows *sql.Rows) error {
			var a store.TenantAudit
			var at int64
			err := rows.Scan(&a.Tenant, &a.ID, &at, &a.RequestID, &a.Action, &a.Actor.Kind, &a.Actor.ID,
				&a.ResourceType, &a.ResourceID, &a.Outcome, &a.Code, &a.Changes, &a.AddressHash)
			a.At = time.UnixMicro(at)
			finds.Rows = append(finds.Rows, a)
			return err
		})
	})
	if endID > 0 && len(finds.Rows) < w.Limit {
		finds.EndID, finds.EndAt = endID, time.UnixMicro(endAt)
	}
	return finds, err
}

func (s *sqliteStore) SeekAudit(ctx context.Context, _ string, at time.Time) (low int64, err error) {
	err = s.data.read(ctx, func(c *conn) error {
		var high int64
		_, err := c.get(`select 1, coalesce(max(id), 0) + 1 from writegate_audit`, nil, &low, &high)
		for err == nil && low < high {
			middle, early := (low+high)/2, false
			_, err = c.get(`select created_at < ? from writegate_audit where id >= ? order by id limit 1`, []any{at.UnixMicro(), middle}, &early)
			if early {
				low = middle + 1
			} else {
				high = middle
			}
		}
		if err == nil {
			_, err = c.get(`select max(?, coalesce(max(last_id) + 1, 0)) from writegate_audit_imports where oldest_at < ?`, []any{low, at.UnixMicro()}, &low)
		}
		return err
	})
	return low, err
}
