package storetest

import (
	"fmt"
	"math"
	"time"

	"github.com/writegate/writegate/internal/store"
)

func auditCases() []testCase {
	return []testCase{
		{"audit is paged by tenant, newest first", auditPaging},
		{"an audit search stops at the end of its window", auditWindow},
	}
}

func auditWindow(n *node) {
	empty, err := n.store.SeekAudit(n.ctx, "", time.Now())
	n.ok(err)
	equal(n, "the place in an empty log", empty, 1)
	for _, action := range []string{"wanted", "other", "other", "wanted"} {
		n.ok(n.store.AppendAudit(n.ctx, acme, store.Audit{Action: action, Outcome: "committed"}))
	}
	window := store.AuditWindow{Before: math.MaxInt64, Scan: 3, Limit: 10}
	for _, more := range []bool{true, false} {
		found, err := n.store.SearchAudit(n.ctx, store.AuditFilter{Action: "wanted"}, window)
		n.ok(err)
		equal(n, "rows found, and whether there is more", []any{len(found.Rows), found.EndID != 0}, []any{1, more})
		equal(n, "tenant", found.Rows[0].Tenant, acme)
		window.Before = found.EndID
	}
}

func auditPaging(n *node) {
	for i := range 7 {
		n.ok(n.store.AppendAudit(n.ctx, acme, auditRow(fmt.Sprint(i))))
		n.ok(n.store.AppendAudit(n.ctx, globex, auditRow("a neighbour's")))
	}
	var pages []string
	for before := int64(math.MaxInt64); len(pages) < 4; {
		rows, err := n.store.ListAudit(n.ctx, acme, before, 3)
		n.ok(err)
		page := ""
		for _, row := range rows {
			page, before = page+row.RequestID, row.ID
		}
		pages = append(pages, page)
	}
	equal(n, "pages", pages, []string{"654", "321", "0", ""})

	bare := store.Audit{RequestID: "bare", Action: "login", Outcome: "denied"}
	n.ok(n.store.AppendAudit(n.ctx, store.NoTenant, bare))
	rows := n.audit(store.NoTenant)
	equal(n, "rows of no tenant", len(rows), 1)
	rows[0].ID, rows[0].At = 0, time.Time{}
	equal(n, "a row with empty fields", rows[0], bare)
}
