// Package admin serves the operator's page and JSON API to a gate's Config.Owners.
//
//	page, err := admin.New(gate, admin.Config{LoginURL: "/login"})
//	mux.Handle("/admin/", http.StripPrefix("/admin", page))
//
// Each read and change is an Operator action named "writegate.admin.…", so it
// passes the whole pipeline and works during maintenance. On PostgreSQL the gate's
// store needs the owner role.
package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/page"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/operator"
)

// Config holds the optional settings.
type Config struct {
	// LoginURL is where the page sends a visitor who is not logged in. Default "/".
	// Mark the login action DuringMaintenance.
	LoginURL string
	// Authenticate is tried before the session cookie.
	Authenticate httpgate.Authenticator
}

const (
	// timeout leaves a bulk change some room.
	timeout = 25 * time.Second
	maxBody = 64 << 10
	// pageSize is the default length of a list.
	pageSize = 50
)

type server struct {
	gate   *writegate.Gate
	desk   *operator.Desk
	config Config
	site   *page.Site
	// routes are by path, without the leading slash. Pages lie side by side, so their
	// links are relative and work under any prefix.
	routes   map[string]http.Handler
	mistakes []error
}

// New defines the operator's actions on gate, once, and returns their handler.
// Strip the prefix under which it is mounted.
func New(gate *writegate.Gate, config Config) (http.Handler, error) {
	if gate == nil {
		return nil, errors.New("admin: New needs a gate from writegate.New")
	}
	config.LoginURL = cmp.Or(config.LoginURL, "/")
	s := &server{gate: gate, desk: operator.New(gate), config: config, site: newSite(), routes: map[string]http.Handler{}}

	s.routes[""] = read(s, "overview", s.overview).route()
	s.mountMaintenance()
	s.mountBlocks()
	s.mountSessions()
	read(s, "audit", s.searchAudit)
	define(s, "shares", writegate.Spec[struct{}, []operator.Share]{Transaction: writegate.Transaction[struct{}, []operator.Share]{ReadOnly: true}}, s.shares)
	s.mountTurns()
	s.mountSchedules()
	s.mountEvents()
	if err := errors.Join(s.mistakes...); err != nil {
		return nil, err
	}
	return s.site.Handler(http.HandlerFunc(s.route)), nil
}

func (s *server) route(w http.ResponseWriter, r *http.Request) {
	handler, ok := s.routes[strings.TrimPrefix(r.URL.Path, "/")]
	if ok {
		handler.ServeHTTP(w, r)
		return
	}
	httpgate.Problem(w, &writegate.Error{
		Code: writegate.CodeNotFound, Status: http.StatusNotFound,
		Message: "The operator page has no such path. If all of them fail, mount it with http.StripPrefix.",
	})
}

type execute[In, Out any] = func(context.Context, *writegate.Call, In) (Out, error)

// define serves an action as JSON at api/NAME. It has no transaction, because the
// desk's changes commit by themselves, and no breaker, which would shut
// the operator out just when things go wrong.
func define[In, Out any](s *server, name string, spec writegate.Spec[In, Out], fn execute[In, Out]) httpgate.Handler[In, Out] {
	spec.Name, spec.Timeout, spec.MaxBody = "writegate.admin."+name, timeout, maxBody
	spec.Operator, spec.Authorize, spec.Scope = true, writegate.Anyone[In], writegate.NoTenant
	spec.Transaction.None, spec.Breaker.Off = true, true
	spec.Execute = func(ctx context.Context, c *writegate.Call, in In) (Out, error) {
		out, err := fn(ctx, c, in)
		return out, explain(err)
	}
	action, err := writegate.Define(s.gate, spec)
	s.mistakes = append(s.mistakes, err)
	handler := httpgate.Handle(action).WithAuthenticator(s.config.Authenticate)
	s.routes["api/"+name] = handler
	return handler
}

// explain words the failures that an operator can do something about.
func explain(err error) error {
	switch {
	case errors.Is(err, store.ErrNoOwner):
		return &writegate.Error{
			Code: "owner_role_missing", Status: http.StatusNotImplemented, Cause: err,
			Message: "This needs PostgreSQL's owner role, and this process was started without it.",
		}
	case errors.Is(err, writegate.ErrTurnState):
		return &writegate.Error{
			Code: "turn_state", Status: http.StatusConflict, Cause: err,
			Message: "The turn's state does not allow this; it may have moved on. Nothing was changed.",
		}
	}
	return err
}

// changed answers every change.
type changed struct {
	// Changed counts the rules, sessions, turns, schedules or deliveries.
	Changed int `json:"changed"`
}

// orEmpty makes JSON say [] rather than null.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }
