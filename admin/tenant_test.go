package admin_test

import (
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/admintest"
	"github.com/writegate/writegate/operator"
)

func TestATenantIsExportedAndErasedFromItsPage(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		const page = "tenant?tenant=acme"
		h := admintest.NewHost(t, s)
		id := h.Turn(t, writegate.TurnParked, "acme", "1")
		h.Turn(t, writegate.TurnParked, "globex", "2")
		admintest.Schedule(t, s, "acme", "ada")
		st := store.Unseal(s.Open(t))
		testkit.Must(t, st.CountAudit(t.Context(), time.Now()))
		v := visit(t, h, "owner")
		shows(t, v.Get(t, page), 200, id, "digest", "invoice.create")

		visit(t, h, "ada").change("tenant.export", `{"tenant":"acme"}`).Want(t, 403, "owner_required")
		v.Send(t, "POST", "api/tenant.export", `{"tenant":"acme"}`, "X-CSRF-Token", "wrong").Want(t, 403, "csrf_invalid")
		shows(t, v.open("tenant?tenant=nobody", "tenant.export").send(), 404, "no rows to export")
		file := v.open(page, "tenant.export").send()
		testkit.Equal(t, "download", file.Header.Get("Content-Disposition"), "attachment; filename=tenant-acme.jsonl")

		shows(t, v.open(page, "tenant.erase").send("confirm", "Acme"), 400, "exactly", id)
		shows(t, v.open(page, "tenant.erase").send("confirm", "acme"), 200, "Erased the tenant acme.")
		testkit.Must(t, st.CountAudit(t.Context(), time.Now()))
		for _, table := range []string{"turns", "activity", "activity_totals"} {
			testkit.Equal(t, table, []bool{s.Count(t, s.Table(table)+" WHERE tenant = 'acme'") > 0, s.Count(t, s.Table(table)+" WHERE tenant = 'globex'") > 0}, []bool{false, true})
		}

		_, err := operator.New(h.Gate).ImportTenant(t.Context(), strings.NewReader(file.Body), operator.ImportOptions{})
		testkit.Must(t, err)
		shows(t, v.Get(t, page), 200, id)
		testkit.Equal(t, "writes after the import", fetch[activity](v, "activity?tenant=acme").Writes.Total, s.Count(t, s.Table("audit")+" WHERE tenant = 'acme'"))
	})
}
