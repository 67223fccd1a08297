package writegate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/decode"
	"github.com/writegate/writegate/internal/driver"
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
	Actor  Actor
	Action string
	// Resource may have a Type alone.
	Resource  Resource
	Outcome   string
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
// so its cost does not grow with the log. It authorizes nothing, and needs the owner
// role on PostgreSQL.
func (g *Gate) SearchAudit(ctx context.Context, q AuditSearch) (AuditPage, error) {
	limit, giveUp := pageLimit(q.Limit), time.Now().Add(q.Patience)
	before, err := g.searchStart(ctx, q)
	if err != nil {
		return AuditPage{}, err
	}
	filter := driver.AuditFilter{
		Tenant: q.Tenant, Actor: driver.Actor(q.Actor), Action: q.Action, ResourceType: q.Resource.Type, ResourceID: q.Resource.ID,
		Outcome: q.Outcome, RequestID: q.RequestID, Since: q.Since, Until: q.Until,
	}
	page := AuditPage{Rows: []AuditRow{}}
	for {
		// One row more than is wanted shows whether there is a next page.
		found, err := g.store.SearchAudit(ctx, filter, driver.AuditWindow{Before: before, Scan: auditWindow, Limit: limit - len(page.Rows) + 1})
		if err != nil {
			return AuditPage{}, coded(err)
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
func (g *Gate) searchStart(ctx context.Context, q AuditSearch) (int64, error) {
	if err := q.check(); err != nil {
		return 0, classify(err)
	}
	before, ok := readCursor(q.Cursor)
	if !ok {
		return 0, classify(invalidField("cursor", Code(decode.Malformed)))
	}
	if q.Cursor != "" || q.Until.IsZero() {
		return before, nil
	}
	before, err := g.store.SeekAudit(ctx, q.Until.Add(auditSkew))
	return before, coded(err)
}

func (q AuditSearch) check() error {
	optional := func(field, value string, limit int) error {
		if value == "" {
			return nil
		}
		return checkName(field, value, limit)
	}
	mistakes := []error{
		optional("tenant", q.Tenant, maxName), optional("action", q.Action, maxName), optional("request_id", q.RequestID, maxName),
		cmp.Or(optional("resource", q.Resource.Type, maxName), optional("resource", q.Resource.ID, maxResourceID)),
	}
	if q.Actor != (Actor{}) {
		mistakes = append(mistakes, checkNamedActor(q.Actor))
	}
	if !slices.Contains([]string{"", "committed", "denied", "failed", "unknown", "started"}, q.Outcome) {
		mistakes = append(mistakes, Invalid("outcome", "must be committed, denied, failed, unknown or started"))
	}
	if !q.Until.IsZero() && !q.Until.After(q.Since) {
		mistakes = append(mistakes, Invalid("until", "must be later than the start"))
	}
	return errors.Join(mistakes...)
}
