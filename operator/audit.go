package operator

import (
	"context"
	"encoding/json"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
)

// AuditRow is an entry of the audit log.
type AuditRow struct {
	At        time.Time          `json:"at"`
	RequestID string             `json:"request_id"`
	Action    string             `json:"action"`
	Actor     writegate.Actor    `json:"actor"`
	Tenant    string             `json:"tenant"`
	Resource  writegate.Resource `json:"resource"`
	// Outcome is "committed", "denied", "failed", "unknown", or "started" for system mode.
	Outcome string          `json:"outcome"`
	Code    writegate.Code  `json:"code,omitempty"`
	Changes json.RawMessage `json:"changes,omitempty"`
	// AddressHash is a keyed hash of the client's address. It is empty without a secret.
	AddressHash string `json:"address_hash,omitempty"`
}

// AuditQuery selects a page of one tenant's audit rows.
type AuditQuery struct {
	// Tenant is empty for the rows that belong to none.
	Tenant string
	// Cursor is empty for the first page.
	Cursor string
	// Limit defaults to 100, and is at most 1,000.
	Limit int

	// The rest are the filters of AuditSearch. An empty one matches all.
	Actor  writegate.Actor
	Action string
	// Resource may have a Type alone.
	Resource  writegate.Resource
	Outcome   string
	RequestID string
	// Since is inclusive, and Until exclusive.
	Since, Until time.Time
}

// listPatience is how long a filtered list looks for rows to fill its page.
const listPatience = time.Second

// ListAudit returns a page of a tenant's audit rows, newest first, and the cursor of the next
// page, which is empty after the last. The restricted role is enough. With a filter that few
// rows match, it returns after about a second with what it has found, and a cursor to go on from.
func (d *Desk) ListAudit(ctx context.Context, q AuditQuery) (rows []AuditRow, next string, err error) {
	before, ok := readCursor(q.Cursor)
	if !ok {
		return nil, "", d.gate.Coded(badCursor())
	}
	if err := checkOptionalTenant(q.Tenant); err != nil {
		return nil, "", d.gate.Coded(err)
	}
	search := AuditSearch{Actor: q.Actor, Action: q.Action, Resource: q.Resource, Outcome: q.Outcome, RequestID: q.RequestID, Since: q.Since, Until: q.Until}
	if search != (AuditSearch{}) {
		search.Tenant, search.Cursor, search.Limit, search.Patience = store.StoredTenant(q.Tenant), q.Cursor, q.Limit, listPatience
		page, err := d.searchAudit(ctx, search, search.Tenant)
		return page.Rows, page.Next, err
	}
	limit := pageLimit(q.Limit)
	found, err := d.gate.Store.ListAudit(ctx, store.StoredTenant(q.Tenant), before, limit+1)
	if err != nil {
		return nil, "", d.gate.Coded(err)
	}
	if len(found) > limit {
		found = found[:limit]
		next = writeCursor(found[limit-1].ID)
	}
	for _, a := range found {
		rows = append(rows, publicAudit(q.Tenant, a))
	}
	return rows, next, nil
}

func publicAudit(tenant string, a store.Audit) AuditRow {
	row := AuditRow{
		At: a.At.UTC(), RequestID: a.RequestID, Action: a.Action, Actor: writegate.Actor(a.Actor), Tenant: store.TenantOf(tenant),
		Resource: writegate.Resource{Type: a.ResourceType, ID: a.ResourceID}, Outcome: a.Outcome, Code: writegate.Code(a.Code), AddressHash: a.AddressHash,
	}
	if a.Changes != "" {
		row.Changes = json.RawMessage(a.Changes)
	}
	return row
}
