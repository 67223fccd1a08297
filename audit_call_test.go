package writegate_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

func TestSetResourceAndRecordChangeFollowTheirScope(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var report wg.Report
		g := s.Gate(t, wg.Config{Observer: observer(func(r wg.Report) { report = r })})
		made, attempts := wg.Resource{Type: "note", ID: "7"}, 0
		var seen trail
		a := define(t, g, spec{
			Retry: wg.Retry{If: func(err error) bool { return errors.Is(err, errBoom) }},
			Execute: func(ctx context.Context, c *wg.Call, n note) (note, error) {
				seen.add(c.Resource().String())
				discarded := func(context.Context) error {
					return errors.Join(c.SetResource(wg.Resource{Type: "lost"}), c.RecordChange("lost", 1, 2), errBoom)
				}
				if attempts++; attempts == 1 {
					return n, discarded(ctx)
				}
				row := map[string]string{"body": "old", "api_key": "k1"}
				err := errors.Join(c.SetResource(made), c.RecordChange("note", row, nil), c.RecordChange("password", "p1", "p2"))
				row["body"] = "new"
				_ = c.Savepoint(ctx, discarded)
				return n, errors.Join(err, c.RecordChange("note", nil, row))
			},
			Events: func(note, note) []wg.Event { return []wg.Event{{Name: "note.added"}} },
			Transaction: wg.Transaction[note, note]{AfterCommit: func(_ context.Context, c *wg.Call, _, _ note) error {
				seen.add(c.Resource().String())
				return nil
			}},
		})
		mustDo(t, a, alice, note{})
		seen.is(t, "book:1", "book:1", "note:7")
		row := auditOf(t, g, "a")[0]
		testkit.Equal(t, "resources", []wg.Resource{row.Resource, report.Resource}, []wg.Resource{made, made})
		testkit.Equal(t, "channel", testkit.Value[string](t, s, "SELECT channel FROM "+s.Table("outbox")), "note:7")
		testkit.Equal(t, "changes", strings.ReplaceAll(string(row.Changes), "[REDACTED]", "[redacted]"),
			`{"note":{"after":{"api_key":"[redacted]","body":"new"},"before":{"api_key":"[redacted]","body":"old"}},"password":"[redacted]"}`)

		refused(t, define(t, g, spec{Name: "bad", Execute: func(ctx context.Context, c *wg.Call, n note) (note, error) {
			_ = c.SetResource(wg.Resource{Type: "note", ID: "a\nb"})
			return addNote(ctx, c, n)
		}}), alice, note{}, wg.CodeInputInvalid)

		for i, value := range []any{make(chan int), strings.Repeat("x", 65<<10), strings.Repeat("x", 2<<20)} {
			big := spec{Name: fmt.Sprint("open", i), Execute: func(_ context.Context, c *wg.Call, n note) (note, error) {
				return n, c.RecordChange("body", nil, value)
			}}
			testkit.Equal(t, "issue", mustDo(t, define(t, g, big), alice, note{}).Meta.Issues[0].Step, "audit")
			big.Name, big.Audit.FailClosed, big.Idempotency = fmt.Sprint("closed", i), true, &wg.Idempotency[note]{Required: true}
			refused(t, define(t, g, big), keyed(alice, "k"), note{}, wg.CodeInternalError)
		}
	})
}

func TestATenantFiltersItsOwnAuditRows(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		restricted := s
		restricted.OwnerURL = ""
		g := restricted.Gate(t, wg.Config{})
		add, deny := define(t, g, spec{}), define(t, g, spec{Name: "deny", Execute: failWith(errWrong), Resource: func(note) wg.Resource { return wg.Resource{Type: "login"} }})
		for _, tenant := range []string{"b", "a", "b"} {
			mustDo(t, add, wg.Request{Actor: alice.Actor, Tenant: tenant, RequestID: "1"}, note{})
			mustDo(t, add, wg.Request{Actor: bob.Actor, Tenant: tenant, RequestID: "2"}, note{})
			refused(t, deny, wg.Request{Actor: alice.Actor, Tenant: tenant, RequestID: "3"}, note{}, codeWrong)
		}
		middle := auditOf(t, g, "a")[1].At
		for _, c := range []struct {
			q    operator.AuditQuery
			want string
		}{
			{operator.AuditQuery{Actor: alice.Actor}, "a3a1"},
			{operator.AuditQuery{Action: "note.add"}, "a2a1"},
			{operator.AuditQuery{Resource: wg.Resource{Type: "login"}}, "a3"},
			{operator.AuditQuery{Resource: wg.Resource{Type: "book", ID: "2"}}, ""},
			{operator.AuditQuery{Outcome: "denied"}, "a3"},
			{operator.AuditQuery{RequestID: "2"}, "a2"},
			{operator.AuditQuery{Since: middle}, "a3a2"},
			{operator.AuditQuery{Until: middle}, "a1"},
			{operator.AuditQuery{Until: middle.Add(-time.Hour)}, ""},
		} {
			for tenant, want := range map[string]string{"a": c.want, "": "", "c": ""} {
				q, got := c.q, ""
				for q.Tenant, q.Limit = tenant, 1; ; {
					rows, next, err := operator.New(g).ListAudit(t.Context(), q)
					testkit.Must(t, err)
					for _, row := range rows {
						got += row.Tenant + row.RequestID
					}
					if q.Cursor = next; next == "" {
						break
					}
				}
				testkit.Equal(t, fmt.Sprintf("%+v", q), got, want)
			}
		}
		_, _, err := operator.New(g).ListAudit(t.Context(), operator.AuditQuery{Tenant: "a", Outcome: "nice"})
		testkit.Code(t, err, wg.CodeInputInvalid)
	})
}
