package tenancy_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

func TestErasingGoesOnAndLeavesTheNextOwnerNothing(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		ctx, w := t.Context(), newWorld()
		n := newNode(t, s, w)
		cache, err := writegate.DefineCache(n.gate, writegate.CacheSpec[int]{Name: "notes", Tags: func(string) []string { return []string{"notes"} }, Load: func(ctx context.Context, db writegate.DB, _ string) (count int, err error) {
			err = db.Tx().QueryRowContext(ctx, `SELECT count(*) FROM notes WHERE tenant = current_tenant()`).Scan(&count)
			return count, err
		}})
		testkit.Must(t, err)
		cached := func() int {
			count, err := cache.Get(ctx, acme, "all")
			testkit.Must(t, err)
			return count
		}
		n.run(t)
		addNotes(t, s, acme, 10_500)
		first, err := n.addLeased.Do(ctx, request(acme, "k"), "")
		testkit.Must(t, err)
		n.mustAdd(t, globex, "k", "")
		testkit.Eventually(t, "the events are delivered", func() bool { return cached() == 10_500 && len(w.read(w.delivered)) == 2 })
		file := export(t, n.desk, acme, false)
		testkit.Must(t, n.desk.Block(ctx, operator.Block{Tenant: acme, Reason: "unpaid"}))

		interrupted, interrupt := context.WithCancel(ctx)
		defer interrupt()
		_, err = n.desk.EraseTenant(interrupted, acme, operator.EraseOptions{Progress: func(p operator.TenantProgress) {
			if p.Subject == "notes" || p.Subject == "public.notes" {
				interrupt()
			}
		}})
		testkit.Says(t, err, "half erased")
		if left := s.Count(t, "notes WHERE tenant = 'acme'"); left == 0 || left == 10_500 {
			t.Fatalf("%d notes are left after one batch", left)
		}
		testkit.Equal(t, "the state", n.state(t, acme), operator.TenantErasing)
		is(t, n.desk.ThawTenant(ctx, acme), operator.ErrTenantErasing)
		is(t, tryImport(t, n.desk, file), operator.ErrTenantErasing)
		_, err = n.desk.ExportTenant(ctx, acme, io.Discard, operator.ExportOptions{})
		is(t, err, operator.ErrTenantErasing)

		testkit.Must(t, erase(t, n.desk, acme))
		testkit.Must(t, erase(t, n.desk, acme))
		page, err := n.desk.SearchAudit(ctx, operator.AuditSearch{Action: "writegate.tenant.erase"})
		testkit.Equal(t, "audit rows of the erasure", []any{len(page.Rows), err}, []any{1, nil})
		testkit.Equal(t, "what it holds", []any{page.Rows[0].Tenant, page.Rows[0].Resource.ID, len(page.Rows[0].Changes)}, []any{"", acme, 0})
		rows, _, err := n.desk.ListAudit(ctx, operator.AuditQuery{Tenant: acme})
		testkit.Equal(t, "the name's audit rows", []any{len(rows), err}, []any{0, nil})
		testkit.Eventually(t, "the cache has forgotten", func() bool { return cached() == 0 })
		testkit.Equal(t, "the other tenant's key", n.mustAdd(t, globex, "k", "").Meta.Replayed, true)

		next, err := n.addLeased.Do(ctx, request(acme, "k"), "")
		testkit.Must(t, err)
		testkit.Equal(t, "the next owner's write", []any{next.Meta.Replayed, next.Value.Count, next.Value.Token > first.Value.Token}, []any{false, int64(1), true})
		testkit.Eventually(t, "its event has a new position", func() bool { return s.Count(t, s.Table("events")+` WHERE tenant = 'acme' AND position = 2`) == 1 })
	})
}

func TestTheChartsCountATenantOnceWhenItComesBack(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		addAudit(t, s, acme, 5, time.Minute)
		addAudit(t, s, globex, 3, time.Minute)
		desk, st := deskOf(t, s), store.Unseal(s.Open(t))
		counts := func() map[string]int64 {
			testkit.Must(t, st.CountAudit(t.Context(), time.Now()))
			a, err := st.ReadActivity(t.Context(), store.ActivityQuery{Span: store.Spans()[1], Now: time.Now(), Top: 10})
			testkit.Must(t, err)
			byAction := map[string]int64{}
			for _, c := range a.Counts {
				if !strings.HasPrefix(c.Action, "writegate.") {
					byAction[c.Action] += c.Count
				}
			}
			return byAction
		}
		before, file := counts(), export(t, desk, acme, false)
		testkit.Must(t, erase(t, desk, acme))
		testkit.Equal(t, "after the erasure", counts(), map[string]int64{globex: 3})
		testkit.Must(t, tryImport(t, desk, file))
		testkit.Equal(t, "after the import", counts(), before)
	})
}

func TestATenantComesBackToWhereItIsKeptFrozen(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newNode(t, s, newWorld())
		n.mustAdd(t, acme, "k", "")
		file := export(t, n.desk, acme, true)
		_, err := n.desk.EraseTenant(t.Context(), acme, operator.EraseOptions{KeepFrozen: true})
		testkit.Must(t, err)
		testkit.Must(t, tryImport(t, n.desk, file))
		testkit.Equal(t, "the state", n.state(t, acme), operator.TenantFrozen)
		testkit.Must(t, n.desk.ThawTenant(t.Context(), acme))
		testkit.Equal(t, "replayed", n.mustAdd(t, acme, "k", "").Meta.Replayed, true)
	})
}
