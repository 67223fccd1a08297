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

	"github.com/writegate/writegate/internal/pgtest"
	"github.com/writegate/writegate/operator"
	"github.com/writegate/writegate/postgres"
	"github.com/writegate/writegate/sqlite"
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
	serial     atomic.Int64

	mu      sync.Mutex
	history history
}

func postgresSite(h *harness, name string, db *pgtest.DB, nodes int, c nodeConfig) *site {
	h.must(postgres.Migrate(context.Background(), postgres.Config{OwnerURL: db.OwnerURL, AppURL: db.AppURL}))
	setUp := tables
	for _, table := range []string{"settings", "commits", "receipts"} {
		setUp += postgres.PolicySQL(postgres.Table{Name: table, TenantColumn: "tenant"})
	}
	pgtest.Exec(h, db.OwnerURL, setUp)
	if c.Breakage == fencing {
		pgtest.Exec(h, db.OwnerURL, unfence)
	}
	admin, err := sql.Open("pgx", db.AdminURL)
	h.must(err)
	admin.SetMaxIdleConns(0)
	c.OwnerURL, c.AppURL = db.OwnerURL, db.AppURL
	return (&site{h: h, name: name, db: admin, auditTable: "writegate.audit"}).start(nodes, c)
}

func sqliteSite(h *harness, c nodeConfig) *site {
	c.Path = filepath.Join(h.dir, "sqlite.db")
	store, err := sqlite.Open(context.Background(), c.Path)
	h.must(err)
	h.must(store.Close())
	db, err := sql.Open("sqlite", c.Path+"?_pragma=busy_timeout(60000)")
	h.must(err)
	// With no other connection open, a killed node has to recover the file.
	db.SetMaxIdleConns(0)
	_, err = db.Exec(tables)
	h.must(err)
	return (&site{h: h, name: "SQLite", db: db, auditTable: "writegate_audit"}).start(1, c)
}

func (s *site) start(nodes int, c nodeConfig) *site {
	s.web = &http.Client{Timeout: c.Timeout + claimLife, Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	c.Receivers = s.startReceivers()
	var starting sync.WaitGroup
	for c.Index = 0; c.Index < nodes; c.Index++ {
		log, err := os.Create(s.file(fmt.Sprintf("-%d.log", c.Index)))
		s.h.must(err)
		p := &process{site: s, config: c, log: log, front: newProxy(s.h, "")}
		if c.Path == "" {
			u, err := url.Parse(c.AppURL)
			s.h.must(err)
			p.back = newProxy(s.h, u.Host)
			p.config.AppURL = strings.Replace(c.AppURL, u.Host, p.back.address(), 1)
			p.config.OwnerURL = strings.Replace(c.OwnerURL, u.Host, p.back.address(), 1)
		}
		s.nodes = append(s.nodes, p)
		s.h.Cleanup(p.kill)
		starting.Go(p.start)
	}
	starting.Wait()
	// A sink is owed only the events that follow its first Run.
	if !s.await(func(left status) bool { return left.Sinks > 0 }) {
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

func (s *site) await(holds func(status) bool) bool {
	return eventually(patience, func() bool {
		var left status
		return s.inspect("/status", &left) && holds(left)
	})
}

func (s *site) inspect(path string, into any) bool {
	patient := http.Client{Timeout: patience / 4, Transport: s.web.Transport}
	resp, err := patient.Get("http://" + s.nodes[0].front.address() + path)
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
		commits = len(rows(s, "SELECT * FROM commits", (*commit).fields))
		f.Drained = s.await(func(left status) bool { return left.Events+left.Turns == 0 })
		f.Settings = rows(s, "SELECT * FROM settings", (*setting).fields)
		f.Audit = rows(s, "SELECT tenant, request_id FROM "+s.auditTable+" WHERE code = ''", (*trace).fields)
		f.Receipts = rows(s, "SELECT * FROM receipts", (*trace).fields)
		var turns []operator.Turn
		if !eventually(patience, func() bool { return s.inspect("/turns", &turns) }) {
			s.h.Fatalf("%s: the turns cannot be listed", s.name)
		}
		s.note(func(h *history) { f.Turns, got = turns, h.received })
		f.Commits = rows(s, "SELECT * FROM commits", (*commit).fields)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.history
	h.final, h.received = f, got
	return h
}

func rows[T any](s *site, text string, fields func(*T) []any) []T {
	list, err := query(context.Background(), s.db, text, fields)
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
	if s.nodes[0].back != nil && !eventually(patience/4, func() bool { time.Sleep(time.Second); return s.backends(open) == 0 }) {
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
