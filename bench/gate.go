package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/postgres"
	"github.com/writegate/writegate/sqlite"
)

const (
	site = "https://bench.example.com"
	// ampleQuota is a rate limit that is counted, but never reached.
	ampleQuota = 1_000_000_000
)

type edit struct {
	Tenant string `json:"-" path:"tenant"`
	Body   string `json:"body"`
}

type edited struct {
	Revision int64 `json:"revision"`
}

type spec = wg.Spec[edit, edited]

// guardedWrite has every guard that needs no statement of the application's.
func guardedWrite(writer string) spec {
	return spec{
		Name:        "item.update",
		Tenant:      func(_ context.Context, _ *wg.Call, e edit) (string, error) { return e.Tenant, nil },
		Resource:    func(edit) wg.Resource { return wg.Resource{Type: "item", ID: "1"} },
		Authorize:   wg.Anyone[edit],
		RateLimit:   &wg.RateLimit[edit]{Limit: ampleQuota, Window: time.Minute},
		Idempotency: &wg.Idempotency[edit]{Required: true},
		Lease:       &wg.Lease[edit]{Wait: patience},
		Timeout:     patience,
		Execute: func(ctx context.Context, c *wg.Call, e edit) (out edited, err error) {
			err = c.Tx().QueryRowContext(ctx, updateItem, e.Body, e.Tenant, writer).Scan(&out.Revision)
			return out, err
		},
		Events: func(_ edit, out edited) []wg.Event { return []wg.Event{{Name: "item.updated", Data: out}} },
		Audit:  wg.Audit[edit, edited]{Changes: func(_ edit, out edited) (any, error) { return out, nil }},
	}
}

// service is a gate as a contender. Each client is a logged-in browser.
type service struct {
	*contender
	gate     *wg.Gate
	action   *wg.Action[edit, edited]
	sessions [maxClients]wg.Session
	origin   string
	// prefix begins the names of the gate's tables.
	prefix string
}

func (l *lab) newGate(store wg.Store, c wg.Config) *wg.Gate {
	c.Secrets, c.Browser = []string{rand.Text() + rand.Text()}, &wg.Browser{BaseURL: site, RotateEvery: 24 * time.Hour}
	// Refusals under overload are logged as warnings, by the thousand.
	c.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	gate := get(wg.New(store, c))
	l.atEnd(func() { _ = gate.Shutdown(context.Background()) })
	return gate
}

func (s *service) start(l *lab, gate *wg.Gate, changes []func(*spec)) {
	write := guardedWrite(s.name)
	for _, change := range changes {
		change(&write)
	}
	s.gate, s.action, s.origin = gate, get(wg.Define(gate, write)), site
	for client := range s.sessions {
		s.sessions[client] = get(gate.CreateSession(l.ctx, wg.User(userName(client)), ""))
	}
	s.call = func(ctx context.Context, r request) error {
		res, err := s.serve(ctx, r)
		if err == nil && (res.Meta.Replayed || len(res.Meta.Issues) > 0) {
			return fmt.Errorf("not a clean write: replayed %v, issues %v", res.Meta.Replayed, res.Meta.Issues)
		}
		return err
	}
}

func (s *service) serve(ctx context.Context, r request) (wg.Result[edited], error) {
	session := s.sessions[r.client]
	return s.action.Serve(ctx, wg.Envelope[edit]{
		Method: http.MethodPatch, Peer: netip.AddrFrom4([4]byte{192, 0, 2, byte(r.client)}),
		PathValue: func(string) string { return r.tenant }, Body: strings.NewReader(`{"body":"` + body + `"}`),
		Header: http.Header{
			"Origin": {s.origin}, "Cookie": {session.Cookie.Name + "=" + session.Cookie.Value}, "X-Csrf-Token": {session.CSRFToken},
			"Content-Type": {"application/json"}, "Idempotency-Key": {r.key},
		},
	})
}

// openStore gives a gate a schema of its own, so that no relay sees another's events.
func (d *database) openStore(c *contender, schema string) wg.Store {
	store := get(postgres.Open(d.ctx, postgres.Config{OwnerURL: d.url(ownerRole), AppPool: c.pool, Schema: schema, Migrate: true}))
	d.atEnd(func() { _ = store.Close() })
	return store
}

// onPostgres is the guarded write in production mode, without Gate.Run.
func onPostgres(d *database, name string, changes ...func(*spec)) *service {
	schema := "gate_" + strings.ToLower(rand.Text()[:8])
	s := &service{contender: d.enter(name, appRole, poolSize), prefix: schema + "."}
	s.start(d.lab, d.newGate(d.openStore(s.contender, schema), wg.Config{}), changes)
	return s
}

// onSQLite is the same on a file in the temporary directory.
func onSQLite(l *lab, name string) *service {
	dir := get(os.MkdirTemp("", "bench"))
	l.atEnd(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "app.db")
	store := get(sqlite.Open(l.ctx, path))
	l.atEnd(func() { _ = store.Close() })
	db := get(sql.Open("sqlite", path))
	l.atEnd(func() { _ = db.Close() })
	get(db.Exec(itemsTable))
	get(db.Exec(addItems, l.tenants, name))

	s := &service{contender: &contender{name: name, tenants: l.tenants}, prefix: "writegate_"}
	s.count = func(query string) (n int64) {
		must(db.QueryRow(query).Scan(&n))
		return n
	}
	s.expect(1, sumOfRevisions(name))
	s.expect(1, "SELECT count(*) FROM writegate_results")
	s.start(l, l.newGate(store, wg.Config{WithoutRLS: true}), nil)
	return s
}

// recorded expects each call to leave its audit row and its event.
func (s *service) recorded() *contender {
	s.expect(1, "SELECT count(*) FROM "+s.prefix+"audit")
	s.expect(1, "SELECT count(*) FROM "+s.prefix+"outbox")
	if s.pool != nil {
		s.expect(1, "SELECT count(*) FROM "+s.prefix+"idempotency WHERE completed")
	}
	return s.contender
}

// run keeps Gate.Run going until the scenario ends. A round then lasts until the
// outbox is empty, since a backlog would hide the relay's cost. There is no sink.
func (s *service) run(l *lab) {
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(l.ctx)
	running.Go(func() { _ = s.gate.Run(ctx) }) // If it ends early, catchUp fails.
	l.atEnd(func() {
		cancel()
		running.Wait()
	})
	s.catchUp = func() {
		l.await("the relay", func() bool { return s.count("SELECT count(*) FROM "+s.prefix+"outbox") == 0 })
	}
}

// relayed is recorded with Gate.Run, which moves each event into its channel's log.
func (s *service) relayed(l *lab) *contender {
	s.expect(1, "SELECT count(*) FROM "+s.prefix+"audit")
	s.expect(1, "SELECT count(*) FROM "+s.prefix+"events")
	s.run(l)
	return s.contender
}
