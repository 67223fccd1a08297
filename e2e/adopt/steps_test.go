package adopt

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/pgtest"
	"github.com/writegate/writegate/operator"
	"github.com/writegate/writegate/postgres"
)

// One database goes through all the steps, with the gate in production mode.
func TestTheOldTestsPassAtEachStep(t *testing.T) {
	db := pgtest.New(t)
	pgtest.Exec(t, db.OwnerURL, schema)
	address, _, _ := strings.Cut(db.OwnerURL, "?") // lib/pq does not know pgx's parameters.
	pool, err := sql.Open("postgres", address+"?sslmode=disable")
	testkit.Must(t, err)
	defer pool.Close()
	s := &site{db: pool, receipts: make(chan invoice, 100)}
	old := &service{db: pool, sendReceipt: s.mail}

	var early client
	var earlyInvoice string
	t.Run("as it was", func(t *testing.T) {
		s.passesOldTests(t, old.routes().mux())
		early = s.newOrg(t).loggedIn(t)
		_, earlyInvoice = early.newInvoice(t)
	})

	roles := postgres.Config{OwnerURL: db.OwnerURL, AppURL: db.AppURL}
	testkit.Must(t, postgres.Migrate(t.Context(), roles))
	for i, step := range steps {
		t.Run(step.name, func(t *testing.T) {
			if step.migration != "" {
				pgtest.Exec(t, db.OwnerURL, step.migration)
			}
			g, stop, err := startGated(t.Context(), old, roles, "the secret of a throwaway test service", steps[:i+1])
			testkit.Must(t, err)
			defer func() { testkit.Must(t, stop()) }()
			s.passesOldTests(t, g.routes.mux())
			testkit.Equal(t, "a login and an invoice from before", early.send(t, "GET", earlyInvoice, "").status, 200)
			checkIsolation(t, db.AppURL)
			gains[step.name](t, s.newOrg(t).loggedIn(t), g.gate)
			testkit.Equal(t, "receipts too many", len(s.receipts), 0)
		})
	}

	pgtest.Exec(t, db.OwnerURL, `ALTER TABLE invoices DISABLE ROW LEVEL SECURITY`)
	findings, err := postgres.Doctor(t.Context(), postgres.Config{AppURL: db.AppURL})
	testkit.Must(t, err)
	testkit.Equal(t, "the doctor sees an open table", strings.Contains(fmt.Sprint(findings), "public.invoices"), true)
}

// passesOldTests leaves the service running until t ends.
func (s *site) passesOldTests(t *testing.T, h http.Handler) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	s.url = server.URL
	for name, test := range oldTests {
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}

func checkIsolation(t *testing.T, appURL string) {
	findings, err := postgres.Doctor(t.Context(), postgres.Config{AppURL: appURL})
	if err != nil {
		t.Fatal(err)
	}
	for _, f := range findings {
		if f.Severity == postgres.Failure {
			t.Errorf("%s: %s\n%s", f.Object, f.Risk, f.Remedy)
		}
	}
}

// gains has what each step brings. None of it holds before that step.
var gains = map[string]func(*testing.T, client, *writegate.Gate){
	"preflights": func(t *testing.T, ada client, _ *writegate.Gate) {
		ada.from(ada.domain()).preflight(t, "POST", "/invoices", "idempotency-key")
	},
	"join": func(t *testing.T, ada client, _ *writegate.Gate) {
		id, path := ada.newInvoice(t)
		ada.site.mailerBusy.Store(true)
		testkit.Equal(t, "status", ada.send(t, "POST", path+"/close", "").status, 200)
		testkit.Equal(t, "the receipt after a busy mailer", testkit.Receive(t, "a receipt", ada.site.receipts).ID, id)
	},
	"create": func(t *testing.T, ada client, gate *writegate.Gate) {
		page := ada.from(ada.domain())
		id, _ := page.newInvoice(t, "Idempotency-Key", "k")
		again, _ := page.newInvoice(t, "Idempotency-Key", "k")
		testkit.Equal(t, "the invoice of a retry", again, id)
		row := onlyAuditRow(t, gate, operator.AuditQuery{Tenant: ada.org, Action: "invoice.create"})
		testkit.Equal(t, "who made what", []any{row.Actor, row.Resource}, []any{writegate.User(ada.org + "/ada"), resourceOf(id)})
	},
	"change": func(t *testing.T, ada client, gate *writegate.Gate) {
		_, path := ada.newInvoice(t)
		ada.send(t, "PUT", path, `{"cents":250}`)
		var changes map[string]map[string]int
		testkit.Must(t, json.Unmarshal(onlyAuditRow(t, gate, operator.AuditQuery{Tenant: ada.org, Action: "invoice.change"}).Changes, &changes))
		testkit.Equal(t, "changes", changes, map[string]map[string]int{"cents": {"before": 100, "after": 250}})
	},
	"read": func(t *testing.T, ada client, gate *writegate.Gate) {
		_, path := ada.newInvoice(t)
		testkit.Must(t, operator.New(gate).Block(t.Context(), operator.Block{Tenant: ada.org, Reason: "unpaid"}))
		ada.send(t, "GET", path, "").refused(t, 403, "blocked")
	},
	"login": func(t *testing.T, ada client, gate *writegate.Gate) {
		ada.logIn(t, "ada", "guess").refused(t, 401, "wrong_password")
		row := onlyAuditRow(t, gate, operator.AuditQuery{Tenant: ada.org, Action: "user.login", Outcome: "failed"})
		testkit.Equal(t, "the failed login", []any{row.Code, row.Resource.ID}, []any{writegate.Code("wrong_password"), "ada"})
	},
	"close": func(t *testing.T, ada client, _ *writegate.Gate) {
		id, path := ada.newInvoice(t)
		for range 2 {
			testkit.Equal(t, "status", ada.send(t, "POST", path+"/close", "", "Idempotency-Key", "k").status, 200)
		}
		testkit.Equal(t, "the receipt", testkit.Receive(t, "a receipt", ada.site.receipts).ID, id)
	},
}

func onlyAuditRow(t *testing.T, gate *writegate.Gate, q operator.AuditQuery) operator.AuditRow {
	t.Helper()
	rows, _, err := operator.New(gate).ListAudit(t.Context(), q)
	testkit.Must(t, err)
	testkit.Equal(t, "audit rows", len(rows), 1)
	return rows[0]
}
