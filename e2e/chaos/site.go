package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/internal/testkit/pgtest"
	"github.com/writegate/writegate/operator"
)

// site is one database with its nodes, its receivers and its history.
type site struct {
	h     *harness
	name  string
	nodes []*process
	// db sees all tenants, past the gate and the proxies.
	db         *sql.DB
	auditTable string
	web        *http.Client
	arrivals   trap[arrival]
	// refused has the routes on which a receiver takes nothing.
	refused sync.Map
	serial  atomic.Int64

	mu      sync.Mutex
	history history
}

// postgresSite has a node for each program. The first one installs the schema. No node runs yet.
func postgresSite(h *harness, name string, db *pgtest.DB, programs []string, c service.Config) *site {
	admin, err := sql.Open("pgx", db.AdminURL)
	h.must(err)
	admin.SetMaxIdleConns(0)
	s := (&site{h: h, name: name, db: admin, auditTable: "writegate.audit"}).addNodes(programs, c)
	u, err := url.Parse(db.AppURL)
	h.must(err)
	for _, p := range s.nodes {
		p.back = newProxy(h, u.Host)
		p.connect(db, p.back.address(), "")
	}
	h.must(s.nodes[0].do(service.Install))
	if damage, ok := brokenSQL[c.Breakage]; ok {
		pgtest.Exec(h, db.OwnerURL, damage)
	}
	return s
}

// sqliteSite is postgresSite with a file.
func sqliteSite(h *harness, programs []string, c service.Config) *site {
	c.Path = filepath.Join(h.dir, "sqlite.db")
	db, err := sql.Open("sqlite", c.Path+"?_pragma=busy_timeout(60000)")
	h.must(err)
	// With no other connection open, a killed node has to recover the file.
	db.SetMaxIdleConns(0)
	s := (&site{h: h, name: "SQLite", db: db, auditTable: "writegate_audit"}).addNodes(programs, c)
	h.must(s.nodes[0].do(service.Install))
	_, err = db.Exec("CREATE TABLE control (id integer)")
	h.must(err)
	return s
}

func (s *site) addNodes(programs []string, c service.Config) *site {
	s.web = &http.Client{Timeout: c.Timeout + service.ClaimLife, Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	c.Receivers = s.startReceivers()
	for i, program := range programs {
		c.Index = i
		log, err := os.Create(s.file(fmt.Sprintf("-%d.log", i)))
		s.h.must(err)
		p := &process{site: s, program: program, config: c, log: log, front: newProxy(s.h, "")}
		s.nodes = append(s.nodes, p)
		s.h.Cleanup(p.kill)
	}
	return s
}

// start starts the first n nodes.
func (s *site) start(n int) *site {
	var starting sync.WaitGroup
	for _, p := range s.nodes[:n] {
		starting.Go(p.start)
	}
	starting.Wait()
	// A sink is owed only the events that follow its first Run.
	if !s.await(func(left service.Status) bool { return left.Sinks > 0 }) {
		s.h.Fatalf("%s: the sink was never registered", s.name)
	}
	return s
}

func (s *site) file(suffix string) string {
	return filepath.Join(s.h.dir, strings.ReplaceAll(s.name, " ", "-")+suffix)
}

func (s *site) note(change func(*history)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.history)
}

func (s *site) await(holds func(service.Status) bool) bool {
	return service.Eventually(patience, func() bool {
		var left service.Status
		return s.inspect(0, "/status", &left) && holds(left)
	})
}

func (s *site) inspect(node int, path string, into any) bool {
	patient := http.Client{Timeout: patience / 4, Transport: s.web.Transport}
	resp, err := patient.Get("http://" + s.nodes[node].front.address() + path)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK && json.NewDecoder(resp.Body).Decode(into) == nil
}

// gather waits for the background work, and adds the database's contents to the
// history. It starts again if a write that its client gave up on commits meanwhile.
func (s *site) gather() history {
	var (
		f   final
		got received
	)
	for commits := -1; commits != len(f.Commits); {
		commits = len(rows(s, "SELECT * FROM commits", (*service.Commit).Fields))
		f.Drained = s.await(func(left service.Status) bool { return left.Events+left.Turns == 0 })
		f.Settings = rows(s, "SELECT * FROM settings", (*service.Setting).Fields)
		f.Audit = rows(s, "SELECT tenant, request_id FROM "+s.auditTable+" WHERE code = '' AND action LIKE 'setting.%'", (*trace).Fields)
		f.Receipts = rows(s, "SELECT * FROM receipts", (*trace).Fields)
		f.Visited = rows(s, "SELECT * FROM visits", (*trace).Fields)
		turns := groupBy(s.allTurns(), func(t operator.Turn) bool { return t.Name == service.AnnounceTurn })
		f.Turns, f.Agents, f.Journal = turns[true], turns[false], s.journal()
		s.note(func(h *history) { got = h.received })
		f.Commits = rows(s, "SELECT * FROM commits", (*service.Commit).Fields)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.history
	h.final, h.received = f, got
	return h
}

func (s *site) allTurns() (turns []operator.Turn) {
	if !service.Eventually(patience, func() bool { return s.inspect(0, "/turns", &turns) }) {
		s.h.Fatalf("%s: the turns cannot be listed", s.name)
	}
	return turns
}

func rows[T any](s *site, text string, fields func(*T) []any) []T {
	list, err := service.Query(context.Background(), s.db, text, fields)
	s.h.must(err)
	return list
}

// backends counts PostgreSQL's other connections to this database that meet the condition.
func (s *site) backends(condition string) int {
	return rows(s, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
		AND backend_type = 'client backend' AND `+condition, func(n *int) []any { return []any{n} })[0]
}

// shutDown looks for leaks while the nodes are idle, and as they stop.
func (s *site) shutDown() (leaks []string, shutdowns int) {
	const open = "xact_start < now() - interval '1 second'"
	if s.nodes[0].back != nil && !service.Eventually(patience/4, func() bool { time.Sleep(time.Second); return s.backends(open) == 0 }) {
		leaks = append(leaks, "an idle node keeps a transaction open")
	}
	var stopping sync.WaitGroup
	for _, p := range s.nodes {
		stopping.Go(p.stop)
	}
	stopping.Wait()
	s.note(func(h *history) { leaks, shutdowns = append(leaks, h.Leaks...), h.Shutdowns })
	return leaks, shutdowns
}

func (s *site) save(h history) {
	data, err := json.Marshal(h)
	s.h.must(err)
	s.h.must(os.WriteFile(s.file(".json"), data, 0o600))
}
