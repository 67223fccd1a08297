package store

import (
	"context"
	"time"
)

// AuditLog is the part of the contract that keeps audit rows. That of a write goes
// with its commit, in Records.
type AuditLog interface {
	AppendAudit(ctx context.Context, tenant string, row Audit) error
	// ListAudit returns a tenant's rows with an id below before, newest first.
	ListAudit(ctx context.Context, tenant string, before int64, limit int) ([]Audit, error)
	// SearchAudit reads one window of the audit log, across tenants, newest first.
	SearchAudit(ctx context.Context, f AuditFilter, w AuditWindow) (AuditFinds, error)
	// SeekAudit returns the id at which the log reaches a time. It bisects, since
	// ids follow the clock, and so spares every write an index on the time. Imported
	// rows do not, so the id is above each import that has an earlier row. With a
	// tenant, the id need hold only for that tenant's rows, and the owner is not needed.
	SeekAudit(ctx context.Context, tenant string, at time.Time) (int64, error)
}

// Audit is a row of the audit log. The store sets ID and At.
type Audit struct {
	ID           int64
	At           time.Time
	RequestID    string
	Action       string
	Actor        Actor
	ResourceType string
	ResourceID   string
	Outcome      string
	Code         string
	// Changes is JSON, or empty.
	Changes     string
	AddressHash string
}

// AuditFilter selects audit rows. An empty field matches all.
type AuditFilter struct {
	Tenant, Action, ResourceType, ResourceID, Outcome, RequestID string
	Code                                                         string
	Actor                                                        Actor
	// Since is inclusive, and Until exclusive.
	Since, Until time.Time
	// AsTenant searches with the rights of Tenant, and so without the owner.
	AsTenant bool
}

// AuditIndex names the index along which a search walks.
type AuditIndex int

// The indexes. ByOutcome leaves out committed rows, so writes do not pay for it.
const (
	ByID AuditIndex = iota
	ByRequest
	ByActor
	ByTenant
	ByOutcome
)

// Index picks the index that is likely to hold the fewest rows for f.
func (f AuditFilter) Index() AuditIndex {
	switch {
	case f.RequestID != "":
		return ByRequest
	case f.Actor.ID != "":
		return ByActor
	case f.Tenant != "":
		return ByTenant
	case f.Outcome != "" && f.Outcome != "committed":
		return ByOutcome
	}
	return ByID
}

// AuditWindow is the first Scan rows of the filter's index with an id below
// Before. A search stops early once it has found Limit rows.
type AuditWindow struct {
	Before      int64
	Scan, Limit int
}

// AuditFinds is what a window held.
type AuditFinds struct {
	Rows []TenantAudit
	// EndID and EndAt describe the window's last row, if fewer than Limit were found.
	// They are zero if the index ran out first. For an imported row EndAt is the import's time.
	EndID int64
	EndAt time.Time
}

// TenantAudit is an audit row with its tenant.
type TenantAudit struct {
	Tenant string
	Audit
}
