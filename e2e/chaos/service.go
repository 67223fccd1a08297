package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
)

// No constraint here could stop a repeated write: that is left to the gate.
const tables = `
CREATE TABLE settings (tenant text NOT NULL, id bigint NOT NULL, revision bigint NOT NULL, value text NOT NULL, PRIMARY KEY (tenant, id));
CREATE TABLE commits (tenant text NOT NULL, id bigint NOT NULL, revision bigint NOT NULL, value text NOT NULL,
	request text NOT NULL, token bigint NOT NULL, turn text NOT NULL);
CREATE TABLE receipts (tenant text NOT NULL, request text NOT NULL);
`

// Each tenant has two settings. The gate alone keeps their writers apart.
const (
	leasedSetting  = 1
	revisedSetting = 2
)

// The actions that write, by their guards.
const (
	leaseOnly    = "lease"
	revisionOnly = "revision"
	bothGuards   = "both"
)

// changedEvent reaches PostgreSQL only in the flight that ends with a write's COMMIT.
const changedEvent = "setting.changed"

// claimLife is short, so that a brief fault is enough for a takeover.
const claimLife = time.Second

// change is the input of a write. Its value is its idempotency key.
type change struct {
	ID       int64         `json:"id"`
	Value    string        `json:"value"`
	Expected int64         `json:"expected"`
	Announce bool          `json:"announce"`
	Linger   time.Duration `json:"linger"`
}

type setting struct {
	Tenant       string
	ID, Revision int64
	Value        string
}

// commit is what one write did: its row, its result and its event's data.
type commit struct {
	setting
	Request string
	Token   int64
	Turn    string
}

// service is the application under test.
type service struct {
	config   nodeConfig
	gate     *writegate.Gate
	announce *writegate.TurnType[string, bool]
}

func (s *service) routes() (*http.ServeMux, error) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", answer(s.status))
	mux.HandleFunc("GET /turns", answer(s.turns))
	var err error
	s.announce, err = writegate.DefineTurn(s.gate, writegate.TurnSpec[string, bool]{
		Name: "announce", Run: s.runAnnouncement,
		Attempts: 1000, Crashes: 1000, Backoff: 50 * time.Millisecond, MaxBackoff: time.Second,
	})
	for _, guards := range []string{leaseOnly, revisionOnly, bothGuards} {
		err = errors.Join(err, mount(s.gate, mux, "PUT /settings/"+guards, s.writeSpec(guards)))
	}
	return mux, errors.Join(err, mount(s.gate, mux, "GET /settings", writegate.Spec[struct{}, []setting]{
		Name: "setting.list", Timeout: s.config.Timeout, Authorize: writegate.Anyone[struct{}], Execute: s.list,
		Breaker:     writegate.Breaker[struct{}]{Pause: claimLife / 4},
		Transaction: writegate.Transaction[struct{}, []setting]{ReadOnly: true},
	}))
}

func mount[In, Out any](g *writegate.Gate, mux *http.ServeMux, pattern string, spec writegate.Spec[In, Out]) error {
	action, err := writegate.Define(g, spec)
	if err != nil {
		return err
	}
	mux.Handle(pattern, httpgate.Handle(action).WithAuthenticator(func(r *http.Request) (writegate.Identity, error) {
		return writegate.Identity{Actor: writegate.User("client"), Tenant: r.Header.Get("X-Tenant")}, nil
	}))
	return nil
}

func (s *service) writeSpec(guards string) writegate.Spec[change, commit] {
	spec := writegate.Spec[change, commit]{
		Name: "setting.write." + guards, Timeout: s.config.Timeout, Authorize: writegate.Anyone[change], Execute: s.write,
		Resource: func(c change) writegate.Resource {
			return writegate.Resource{Type: "setting", ID: strconv.FormatInt(c.ID, 10)}
		},
		Idempotency: &writegate.Idempotency[change]{Required: true, Life: claimLife},
		Breaker:     writegate.Breaker[change]{Pause: claimLife / 4},
		Events:      func(_ change, c commit) []writegate.Event { return []writegate.Event{{Name: changedEvent, Data: c}} },
	}
	if guards != revisionOnly {
		spec.Lease = &writegate.Lease[change]{TTL: claimLife, Wait: claimLife / 2}
	}
	if guards != leaseOnly {
		spec.Revision = &writegate.Revision[change]{Expected: func(c change) int64 { return c.Expected }, Current: s.revision}
	}
	return spec
}

// visible is a condition that holds for every row on PostgreSQL, so that only
// row-level security keeps tenants apart there.
func (s *service) visible() string {
	if s.config.Path != "" {
		return "tenant = current_tenant()"
	}
	return "true"
}

func (s *service) revision(ctx context.Context, call *writegate.Call, c change) (revision int64, err error) {
	err = call.Tx().QueryRowContext(ctx, "SELECT coalesce(max(revision), 0) FROM settings WHERE id = $1 AND "+s.visible(), c.ID).Scan(&revision)
	return revision, err
}

// write reads and then writes without a lock, so two writers at once would lose an update.
func (s *service) write(ctx context.Context, call *writegate.Call, c change) (commit, error) {
	revision, err := s.revision(ctx, call, c)
	if err != nil {
		return commit{}, err
	}
	// Like careless code, it heeds neither its deadline nor the loss of its lease.
	time.Sleep(c.Linger)
	ctx = context.WithoutCancel(ctx)

	done := commit{setting: setting{call.Tenant(), c.ID, revision + 1, c.Value}, Request: call.RequestID(), Token: call.FencingToken()}
	if c.Announce {
		if done.Turn, err = s.announce.Start(ctx, call, done.Request, writegate.StartOptions{}); err != nil {
			return done, err
		}
	}
	if _, err := call.Tx().ExecContext(ctx, `INSERT INTO settings VALUES ($1, $2, $3, $4)
		ON CONFLICT (tenant, id) DO UPDATE SET revision = excluded.revision, value = excluded.value`,
		done.Tenant, done.ID, done.Revision, done.Value); err != nil {
		return done, err
	}
	_, err = call.Tx().ExecContext(ctx, "INSERT INTO commits VALUES ($1, $2, $3, $4, $5, $6, $7)",
		done.Tenant, done.ID, done.Revision, done.Value, done.Request, done.Token, done.Turn)
	return done, err
}

func (s *service) list(ctx context.Context, call *writegate.Call, _ struct{}) ([]setting, error) {
	return query(ctx, call.Tx(), "SELECT * FROM settings WHERE "+s.visible(), (*setting).fields)
}

func (s *setting) fields() []any { return []any{&s.Tenant, &s.ID, &s.Revision, &s.Value} }
func (c *commit) fields() []any  { return append(c.setting.fields(), &c.Request, &c.Token, &c.Turn) }

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func query[T any](ctx context.Context, db querier, text string, fields func(*T) []any) (list []T, err error) {
	rows, err := db.QueryContext(ctx, text)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var row T
		if err := rows.Scan(fields(&row)...); err != nil {
			return nil, err
		}
		list = append(list, row)
	}
	return list, rows.Err()
}
