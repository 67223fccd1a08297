package service

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
)

// Origin is what a request with a cookie names as its origin. Nothing connects to it.
const Origin = "https://app.example.com"

// Quota is how often a tenant may call POST /limited.
const Quota = 2

// Login is a new session. Cookie has the form name=value.
type Login struct{ ID, Actor, Cookie, CSRFToken string }

type (
	nothing  struct{}
	approval struct {
		Turn string `path:"turn" json:"-"`
	}
)

// mountExtras adds the routes that do not touch the settings: sessions, a rate limit and a signal.
func (s *service) mountExtras(mux *http.ServeMux) error {
	mux.HandleFunc("POST /login", answer(func(ctx context.Context) (Login, error) {
		// A new actor each time, or the cap on sessions would end one that is in use.
		actor := writegate.User(rand.Text())
		session, err := s.gate.CreateSession(ctx, actor, "")
		if err != nil {
			return Login{}, err
		}
		return Login{session.ID, actor.String(), session.Cookie.Name + "=" + session.Cookie.Value, session.CSRFToken}, nil
	}))

	mux.HandleFunc("POST /revoke/{session}", func(w http.ResponseWriter, r *http.Request) {
		answer(func(ctx context.Context) (bool, error) {
			return true, s.gate.RevokeSession(ctx, r.PathValue("session"))
		})(w, r)
	})

	whoami := anyone(s, "whoami", func(_ context.Context, c *writegate.Call, _ nothing) (string, error) { return c.Actor().String(), nil })
	logout := anyone(s, "logout", func(ctx context.Context, c *writegate.Call, _ nothing) (string, error) { return "", c.Logout(ctx) })
	whoami.Scope, logout.Scope, logout.Transaction.None = writegate.NoTenant, writegate.NoTenant, true
	visit := anyone(s, "visit", func(ctx context.Context, c *writegate.Call, _ nothing) (string, error) {
		_, err := c.Tx().ExecContext(ctx, "INSERT INTO visits VALUES ($1, $2)", c.Tenant(), c.RequestID())
		return "", err
	})
	visit.Tenant = func(context.Context, *writegate.Call, nothing) (string, error) { return "browsers", nil }
	for _, spec := range []writegate.Spec[nothing, string]{whoami, logout, visit} {
		action, err := writegate.Define(s.gate, spec)
		if err != nil {
			return err
		}
		mux.Handle("POST /"+spec.Name, httpgate.Handle(action))
	}

	limited := anyone(s, "limited", whoami.Execute)
	limited.RateLimit = &writegate.RateLimit[nothing]{Limit: Quota, Window: time.Hour}
	approve := anyone(s, "approve", func(ctx context.Context, c *writegate.Call, in approval) (string, error) {
		return "", c.SignalTurn(ctx, in.Turn, approvalSignal, true)
	})
	return errors.Join(mount(s.gate, mux, "POST /limited", limited), mount(s.gate, mux, "POST /approve/{turn}", approve))
}

// Refusing has the routes of the actions that MountRefusing adds, and whether each omits its result.
var Refusing = map[string]bool{"/refuse": false, "/refuse-and-omit": true}

// MountRefusing adds actions that return err. A release lacks CommitAnd and gives nil, so
// that a second run would show as a success.
func (h Host) MountRefusing(err error) (mistakes error) {
	for path, omit := range Refusing {
		spec := anyone(h.s, path[1:], func(context.Context, *writegate.Call, nothing) (string, error) { return "", err })
		spec.Idempotency = &writegate.Idempotency[nothing]{Required: true, OmitResult: omit}
		mistakes = errors.Join(mistakes, mount(h.Gate, h.mux, "POST "+path, spec))
	}
	return mistakes
}

func anyone[In any](s *service, name string, execute func(context.Context, *writegate.Call, In) (string, error)) writegate.Spec[In, string] {
	return writegate.Spec[In, string]{
		Name: name, Timeout: s.config.Timeout, Authorize: writegate.Anyone[In], Execute: execute,
		Breaker: writegate.Breaker[In]{Pause: ClaimLife / 4},
	}
}
