package drivertest

import (
	"math"
	"time"

	"github.com/writegate/writegate/internal/driver"
)

func operatorCases() []testCase {
	return []testCase{
		{"only blocks in force are listed", listedBlocks},
		{"only an actor's live sessions are listed", listedSessions},
		{"an audit search stops at the end of its window", auditWindow},
	}
}

func listedBlocks(n *node) {
	n.block(driver.Maintenance, "", time.Time{})
	n.block(driver.TenantBlock, acme, time.Now().Add(-long))
	n.block(driver.TenantBlock, globex, time.Now().Add(long))
	n.block(driver.ActorBlock, "user:1", time.Time{})
	var after driver.Rule
	for _, want := range []string{"user:1", globex} {
		page, err := n.store.ListBlocks(n.ctx, after, 1)
		n.ok(err)
		equal(n, "rules on a page", len(page), 1)
		after = page[0]
		equal(n, "subject", after.Subject, want)
	}
}

func listedSessions(n *node) {
	older := n.login(user("1"), "older")
	n.ok(n.store.RevokeSession(n.ctx, n.login(user("1"), "revoked")))
	n.login(user("1"), "idle", func(s *driver.NewSession) { s.Idle = time.Microsecond })
	n.login(driver.Actor{Kind: "api_key", ID: "1"}, "another's")
	newer := n.login(user("1"), "newer")
	list, err := n.store.ListSessions(n.ctx, user("1"))
	n.ok(err)
	equal(n, "sessions", len(list), 2)
	equal(n, "ids", []string{list[0].ID, list[1].ID}, []string{newer, older})
	n.nearlyLong("life", list[0].Expires.Sub(list[0].Issued))
}

func auditWindow(n *node) {
	empty, err := n.store.SeekAudit(n.ctx, time.Now())
	n.ok(err)
	equal(n, "the place in an empty log", empty, 1)
	for _, action := range []string{"wanted", "other", "other", "wanted"} {
		n.ok(n.store.AppendAudit(n.ctx, acme, driver.Audit{Action: action, Outcome: "committed"}))
	}
	window := driver.AuditWindow{Before: math.MaxInt64, Scan: 3, Limit: 10}
	for _, more := range []bool{true, false} {
		found, err := n.store.SearchAudit(n.ctx, driver.AuditFilter{Action: "wanted"}, window)
		n.ok(err)
		equal(n, "rows found, and whether there is more", []any{len(found.Rows), found.EndID != 0}, []any{1, more})
		equal(n, "tenant", found.Rows[0].Tenant, acme)
		window.Before = found.EndID
	}
}
