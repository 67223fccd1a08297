// Package service is the application that scripts/chaos and scripts/check-upgrade test.
//
// It is also compiled against each release, so it may use only the API that the
// oldest of them exports, and only modules that its go.mod requires.
package service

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
CREATE TABLE visits (tenant text NOT NULL, request text NOT NULL);
`

// Each tenant has two settings. The gate alone keeps their writers apart.
const (
	LeasedSetting  = 1
	RevisedSetting = 2
	LockedSetting  = 3
)

// The actions that write, by their guards.
const (
	LeaseOnly    = "lease"
	RevisionOnly = "revision"
	BothGuards   = "both"
	// KeyOnly takes PostgreSQL's short path, and locks its setting itself.
	KeyOnly = "key"
)

// ChangedEvent reaches PostgreSQL only in the flight that ends with a write's COMMIT.
const ChangedEvent = "setting.changed"

// HoldPoint is the receiver that a write calls, if told to, while it has its key and lease.
const HoldPoint = "hold"

// ClaimLife is short, so that a brief fault is enough for a takeover.
const ClaimLife = time.Second

// Change is the input of a write. Its value is its idempotency key.
type Change struct {
	ID       int64         `json:"id"`
	Value    string        `json:"value"`
	Expected int64         `json:"expected"`
	Announce bool          `json:"announce"`
	Linger   time.Duration `json:"linger"`
	// Approval has the announcement wait for a signal between its two effects.
	Approval bool `json:"approval"`
	// Hold keeps the write open until the receiver HoldPoint has answered.
	Hold bool `json:"hold"`
}

// Setting is the row that clients compete for.
type Setting struct {
	Tenant       string
	ID, Revision int64
	Value        string
}

// Commit is what one write did: its row, its result and its event's data.
type Commit struct {
	Setting
	Request string
	Token   int64
	Turn    string
}

// service is the application under test.
type service struct {
	config   Config
	gate     *writegate.Gate
	announce *writegate.TurnType[announcement, bool]
}

func (s *service) routes(agents Agents) (*http.ServeMux, error) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", answer(s.status))
	mux.HandleFunc("GET /alive", answer(func(context.Context) (bool, error) { return true, nil }))
	mux.HandleFunc("GET /log-goroutines", answer(func(context.Context) (bool, error) { return true, logGoroutines() }))
	mux.HandleFunc("GET /turns", answer(s.turns))
	var err error
	s.announce, err = writegate.DefineTurn(s.gate, writegate.TurnSpec[announcement, bool]{
		Name: AnnounceTurn, Run: s.runAnnouncement,
		Attempts: 1000, Crashes: 1000, Backoff: 50 * time.Millisecond, MaxBackoff: time.Second,
	})
	for _, guards := range []string{LeaseOnly, RevisionOnly, BothGuards, KeyOnly} {
		err = errors.Join(err, mount(s.gate, mux, "PUT /settings/"+guards, s.writeSpec(guards)))
	}
	return mux, errors.Join(err, s.mountExtras(mux), agents(Host{s.gate, s, mux}), mount(s.gate, mux, "GET /settings", writegate.Spec[struct{}, []Setting]{
		Name: "setting.list", Timeout: s.config.Timeout, Authorize: writegate.Anyone[struct{}], Execute: s.list,
		Breaker:     writegate.Breaker[struct{}]{Pause: ClaimLife / 4},
		Transaction: writegate.Transaction[struct{}, []Setting]{ReadOnly: true},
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

func (s *service) writeSpec(guards string) writegate.Spec[Change, Commit] {
	spec := writegate.Spec[Change, Commit]{
		Name: "setting.write." + guards, Timeout: s.config.Timeout, Authorize: writegate.Anyone[Change], Execute: s.write,
		Resource: func(c Change) writegate.Resource {
			return writegate.Resource{Type: "setting", ID: strconv.FormatInt(c.ID, 10)}
		},
		Idempotency: &writegate.Idempotency[Change]{Required: true, Life: ClaimLife},
		Breaker:     writegate.Breaker[Change]{Pause: ClaimLife / 4},
		Events:      func(_ Change, c Commit) []writegate.Event { return []writegate.Event{{Name: ChangedEvent, Data: c}} },
	}
	if guards == LeaseOnly || guards == BothGuards {
		spec.Lease = &writegate.Lease[Change]{TTL: ClaimLife, Wait: ClaimLife / 2}
	}
	if guards == RevisionOnly || guards == BothGuards {
		spec.Revision = &writegate.Revision[Change]{Expected: func(c Change) int64 { return c.Expected }, Current: s.revision}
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

func (s *service) revision(ctx context.Context, call *writegate.Call, c Change) (revision int64, err error) {
	err = call.Tx().QueryRowContext(ctx, "SELECT coalesce(max(revision), 0) FROM settings WHERE id = $1 AND "+s.visible(), c.ID).Scan(&revision)
	return revision, err
}

// write reads and then writes without a lock, so two writers at once would lose an update.
func (s *service) write(ctx context.Context, call *writegate.Call, c Change) (Commit, error) {
	if c.ID == LockedSetting && s.config.Path == "" {
		if _, err := call.Tx().ExecContext(ctx, "SELECT pg_advisory_xact_lock(hashtext($1::text))", call.Tenant()); err != nil {
			return Commit{}, err
		}
	}
	revision, err := s.revision(ctx, call, c)
	if err != nil {
		return Commit{}, err
	}
	if c.Hold {
		if err := s.post(ctx, HoldPoint, Letter{Tenant: call.Tenant(), Request: call.RequestID(), Node: s.config.Index}); err != nil {
			return Commit{}, err
		}
	}
	// Like careless code, it heeds neither its deadline nor the loss of its lease.
	time.Sleep(c.Linger)
	ctx = context.WithoutCancel(ctx)

	done := Commit{Setting: Setting{call.Tenant(), c.ID, revision + 1, c.Value}, Request: call.RequestID(), Token: call.FencingToken()}
	if c.Announce {
		if done.Turn, err = s.announce.Start(ctx, call, announcement{done.Request, c.Approval}, writegate.StartOptions{}); err != nil {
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

func (s *service) list(ctx context.Context, call *writegate.Call, _ struct{}) ([]Setting, error) {
	return Query(ctx, call.Tx(), "SELECT * FROM settings WHERE "+s.visible(), (*Setting).Fields)
}

// Fields are the columns of the table settings.
func (s *Setting) Fields() []any { return []any{&s.Tenant, &s.ID, &s.Revision, &s.Value} }

// Fields are the columns of the table commits.
func (c *Commit) Fields() []any { return append(c.Setting.Fields(), &c.Request, &c.Token, &c.Turn) }

type querier interface {
	QueryContext(ctx context.Context, text string, args ...any) (*sql.Rows, error)
}

// Query returns the rows of a statement. It ignores columns beyond the fields, as an ORM does.
func Query[T any](ctx context.Context, db querier, text string, fields func(*T) []any) (list []T, err error) {
	rows, err := db.QueryContext(ctx, text)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var row T
		into := fields(&row)
		columns, err := rows.Columns()
		if err != nil {
			return nil, err
		}
		for len(into) < len(columns) {
			into = append(into, new(any))
		}
		if err := rows.Scan(into...); err != nil {
			return nil, err
		}
		list = append(list, row)
	}
	return list, rows.Err()
}
