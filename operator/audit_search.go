package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
)

const (
	// auditWindow is the most rows that one page of a search examines.
	auditWindow = 2000
	// auditSkew is how far the times of audit rows may be out of the order of their ids.
	auditSkew = time.Second
)

// AuditSearch selects audit rows across tenants. An empty field matches all.
type AuditSearch struct {
	// Tenant is "(none)" for the rows that belong to none.
	Tenant string
	Actor  writegate.Actor
	Action string
	// Resource may have a Type alone.
	Resource writegate.Resource
	Outcome  string
	// Code is that of a refusal or a failure.
	Code      writegate.Code
	RequestID string
	// Since is inclusive, and Until exclusive.
	Since, Until time.Time

	// Cursor is empty for the first page.
	Cursor string
	// Limit defaults to 100, and is at most 1,000.
	Limit int
	// Patience lets the search go on past 2,000 rows, until its page is full or this
	// time has passed.
	Patience time.Duration
}

// AuditPage is a page of a search, newest first.
type AuditPage struct {
	Rows []AuditRow `json:"rows"`
	// Next is the cursor of the next page. Only an empty one means the end: a page
	// can be short, or empty, while older rows still match.
	Next string `json:"next"`
	// Reached is the time of the oldest row examined, if there is a next page.
	Reached time.Time `json:"reached,omitzero"`
}

// SearchAudit returns a page of the rows that match. Request id, actor, tenant and
// outcome have indexes. Along the best of them a page examines at most 2,000 rows,
// so its cost does not grow with the log.
func (d *Desk) SearchAudit(ctx context.Context, q AuditSearch) (AuditPage, error) {
	return d.searchAudit(ctx, q, "")
}

// searchAudit has the rights of a stored tenant, or the owner's if that is empty.
func (d *Desk) searchAudit(ctx context.Context, q AuditSearch, as string) (AuditPage, error) {
	limit, giveUp := pageLimit(q.Limit), time.Now().Add(q.Patience)
	before, err := d.searchStart(ctx, q, as)
	if err != nil {
		return AuditPage{}, err
	}
	filter := store.AuditFilter{
		Tenant: q.Tenant, Actor: store.Actor(q.Actor), Action: q.Action, ResourceType: q.Resource.Type, ResourceID: q.Resource.ID,
		Outcome: q.Outcome, RequestID: q.RequestID, Since: q.Since, Until: q.Until, AsTenant: as != "",
	}
	filter.Code = string(q.Code)
	page := AuditPage{Rows: []AuditRow{}}
	for {
		// One row more than is wanted shows whether there is a next page.
		found, err := d.gate.Store.SearchAudit(ctx, filter, store.AuditWindow{Before: before, Scan: auditWindow, Limit: limit - len(page.Rows) + 1})
		if err != nil {
			return AuditPage{}, d.gate.Coded(err)
		}
		for _, a := range found.Rows {
			if len(page.Rows) == limit {
				page.Next, page.Reached = writeCursor(a.ID+1), page.Rows[limit-1].At
				return page, nil
			}
			page.Rows = append(page.Rows, publicAudit(a.Tenant, a.Audit))
		}
		if found.EndID == 0 || found.EndAt.Add(auditSkew).Before(q.Since) {
			return page, nil
		}
		if before = found.EndID; len(page.Rows) == limit || !time.Now().Before(giveUp) {
			page.Next, page.Reached = writeCursor(before), found.EndAt.UTC()
			return page, nil
		}
	}
}

// searchStart returns the id below which the page begins.
func (d *Desk) searchStart(ctx context.Context, q AuditSearch, as string) (int64, error) {
	if err := q.check(); err != nil {
		return 0, d.gate.Coded(err)
	}
	before, ok := readCursor(q.Cursor)
	if !ok {
		return 0, d.gate.Coded(badCursor())
	}
	if q.Cursor != "" || q.Until.IsZero() {
		return before, nil
	}
	before, err := d.gate.Store.SeekAudit(ctx, as, q.Until.Add(auditSkew))
	return before, d.gate.Coded(err)
}

func (q AuditSearch) check() error {
	mistakes := []error{
		checkOptional("tenant", q.Tenant, input.MaxName), checkOptional("action", q.Action, input.MaxName), checkOptional("request_id", q.RequestID, input.MaxName),
		cmp.Or(checkOptional("resource", q.Resource.Type, input.MaxName), checkOptional("resource", q.Resource.ID, input.MaxResourceID)),
		checkOptional("code", string(q.Code), input.MaxName),
	}
	if q.Actor != (writegate.Actor{}) {
		mistakes = append(mistakes, checkActor("actor", q.Actor))
	}
	if !slices.Contains([]string{"", "committed", "denied", "failed", "unknown", "started"}, q.Outcome) {
		mistakes = append(mistakes, writegate.Invalid("outcome", "must be committed, denied, failed, unknown or started"))
	}
	if !q.Until.IsZero() && !q.Until.After(q.Since) {
		mistakes = append(mistakes, writegate.Invalid("until", "must be later than the start"))
	}
	return errors.Join(mistakes...)
}
