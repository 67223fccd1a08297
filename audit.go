package writegate

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/writegate/writegate/internal/decode"
	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/safely"
	"github.com/writegate/writegate/internal/text"
)

const maxChanges = 64 << 10

// AuditRow is an entry of the audit log.
type AuditRow struct {
	At        time.Time `json:"at"`
	RequestID string    `json:"request_id"`
	Action    string    `json:"action"`
	Actor     Actor     `json:"actor"`
	Tenant    string    `json:"tenant"`
	Resource  Resource  `json:"resource"`
	// Outcome is "committed", "denied", "failed", "unknown", or "started" for system mode.
	Outcome string          `json:"outcome"`
	Code    Code            `json:"code,omitempty"`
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
}

// Audit returns a page of audit rows, newest first, and the cursor of the next
// page, which is empty after the last. It authorizes nothing.
func (g *Gate) Audit(ctx context.Context, q AuditQuery) (rows []AuditRow, next string, err error) {
	before, ok := readCursor(q.Cursor)
	if !ok {
		return nil, "", classify(invalidField("cursor", Code(decode.Malformed)))
	}
	if err := checkOptionalTenant(q.Tenant); err != nil {
		return nil, "", err
	}
	limit := pageLimit(q.Limit)
	found, err := g.store.ListAudit(ctx, shelf(q.Tenant), before, limit+1)
	if err != nil {
		return nil, "", coded(err)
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

func publicAudit(tenant string, a driver.Audit) AuditRow {
	row := AuditRow{
		At: a.At.UTC(), RequestID: a.RequestID, Action: a.Action, Actor: Actor(a.Actor), Tenant: unshelved(tenant),
		Resource: Resource{a.ResourceType, a.ResourceID}, Outcome: a.Outcome, Code: Code(a.Code), AddressHash: a.AddressHash,
	}
	if a.Changes != "" {
		row.Changes = json.RawMessage(a.Changes)
	}
	return row
}

func pageLimit(asked int) int {
	if asked <= 0 {
		return 100
	}
	return min(asked, 1000)
}

func writeCursor(before int64) string {
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint64(nil, uint64(before)))
}

func readCursor(cursor string) (before int64, ok bool) {
	if cursor == "" {
		return 1<<63 - 1, true
	}
	raw, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || len(raw) != 8 {
		return 0, false
	}
	before = int64(binary.BigEndian.Uint64(raw))
	return before, before > 0
}

func (r *run[In, Out]) auditRow(outcome string, code Code) driver.Audit {
	c := r.call
	return driver.Audit{
		RequestID: c.requestID, Action: c.action, Actor: driver.Actor(c.actor),
		ResourceType: c.resource.Type, ResourceID: c.resource.ID,
		Outcome: outcome, Code: text.Clip(string(code), maxName), AddressHash: r.gate.addressHash(r.request.Address),
	}
}

func (g *Gate) addressHash(addr netip.Addr) string {
	sum := g.addressKey.Sum(addr.AsSlice())
	if sum == nil || !addr.IsValid() {
		return ""
	}
	return hex.EncodeToString(sum[:16])
}

// auditWrite adds the row that commits with the write.
func (r *run[In, Out]) auditWrite(p *product[Out]) error {
	audit := r.spec.Audit
	if audit.Off || audit.Delegated || r.spec.Transaction.ReadOnly {
		return nil
	}
	row := r.auditRow("committed", "")
	p.records.Audit = &row
	if audit.Changes == nil {
		return nil
	}
	err := safely.Call(func() error {
		changes, err := audit.Changes(r.in, p.out)
		if err == nil && changes != nil {
			row.Changes, err = r.gate.encodeChanges(changes)
		}
		return err
	})
	switch {
	case err != nil && audit.FailClosed:
		return fail(CodeInternalError, fmt.Errorf("%w: the audit row's changes cannot be recorded: %w", errMisuse, err))
	case err != nil:
		p.issues = append(p.issues, Issue{"audit", err})
	}
	return nil
}

func (g *Gate) encodeChanges(changes any) (string, error) {
	data, err := g.redactor.JSON(changes)
	if err == nil && len(data) > maxChanges {
		return "", errors.New("they are over 64 KiB as JSON")
	}
	return string(data), err
}

// auditFailure leaves out rate_limited, which is what a flood is answered with.
func (r *run[In, Out]) auditFailure(e *Error) {
	if r.spec.Audit.Off || r.call.actor.ID == "" || e.Code == CodeRateLimited {
		return
	}
	outcome := "failed"
	switch {
	case e.Status == http.StatusForbidden:
		outcome = "denied"
	case r.spec.Transaction.ReadOnly:
		return
	case e.Code == CodeOutcomeUnknown:
		outcome = "unknown"
	}
	r.gate.failures.add(shelf(r.call.tenant), r.auditRow(outcome, e.Code))
}

// author is who changes something outside the pipeline, and in which request.
type author struct {
	actor     Actor
	requestID string
}

// auditUpkeep records what the application does outside actions.
func (g *Gate) auditUpkeep(ctx context.Context, action, outcome string, resource Resource, changes map[string]any) error {
	return g.appendAudit(ctx, author{}, action, outcome, resource, changes)
}

// auditOperator cannot fail the change, which is already in force, and outlives a
// caller who has gone. Its time is bounded because on SQLite it waits for the write lock.
func (g *Gate) auditOperator(ctx context.Context, by author, action string, resource Resource, changes map[string]any) {
	ctx, cancel := detach(ctx, storeTimeout)
	defer cancel()
	if err := g.appendAudit(ctx, by, action, "committed", resource, changes); err != nil {
		g.logIssue(&Call{action: action, requestID: by.requestID}, Issue{"audit", err})
	}
}

func (g *Gate) appendAudit(ctx context.Context, by author, action, outcome string, resource Resource, changes map[string]any) error {
	encoded, err := g.encodeChanges(changes)
	if err != nil {
		return err
	}
	if by.actor.ID == "" {
		by.actor = Actor{Kind: "system", ID: "writegate"}
	}
	return coded(g.store.AppendAudit(ctx, driver.NoTenant, driver.Audit{
		RequestID: requestID(by.requestID), Action: action, Actor: driver.Actor(by.actor),
		ResourceType: resource.Type, ResourceID: resource.ID, Outcome: outcome, Changes: encoded,
	}))
}
