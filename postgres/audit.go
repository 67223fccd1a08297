package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/store"
)

const auditColumns = `request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash`

// auditFields follows auditColumns, as the SQL function finish does.
func auditFields(a *store.Audit) []string {
	if a == nil {
		return nil
	}
	return []string{a.RequestID, a.Action, a.Actor.Kind, a.Actor.ID, a.ResourceType, a.ResourceID, a.Outcome, a.Code, a.Changes, a.AddressHash}
}

const appendAuditSQL = `
INSERT INTO @schema@.audit (tenant, ` + auditColumns + `)
SELECT $1::text, f[1], f[2], f[3], f[4], f[5], f[6], f[7], f[8], f[9], f[10] FROM (SELECT $2::text[]) fields (f) WHERE NOT ` + isFrozen

func (s *pgStore) AppendAudit(ctx context.Context, tenant string, row store.Audit) error {
	return s.durably(ctx, s.actions, func(b *pgx.Batch) {
		queueTenant(b, tenant)
		b.Queue(s.sql(appendAuditSQL), tenant, auditFields(&row))
	})
}

const listAuditSQL = `
SELECT id, at, ` + auditColumns + ` FROM @schema@.audit
WHERE tenant = $1::text AND id < $2::bigint ORDER BY id DESC LIMIT $3::bigint`

func (s *pgStore) ListAudit(ctx context.Context, tenant string, before int64, most int) (list []store.Audit, err error) {
	err = s.readIn(ctx, tenant, func(b *pgx.Batch) {
		b.Queue(s.sql(listAuditSQL), tenant, before, most).Query(gather(&list, auditPlaces))
	})
	return list, err
}

// auditPlaces follows id, at and auditColumns.
func auditPlaces(a *store.Audit) []any {
	return []any{
		&a.ID, &a.At, &a.RequestID, &a.Action, &a.Actor.Kind, &a.Actor.ID,
		&a.ResourceType, &a.ResourceID, &a.Outcome, &a.Code, &a.Changes, &a.AddressHash,
	}
}
