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
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/page"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/operator"
)

// Config holds the optional settings.
type Config struct {
	// LoginURL is where the page sends a visitor who is not logged in. Default "/".
	// Mark the login action DuringMaintenance.
	LoginURL string
	// HomeURL is where the link back to the application leads. Default "/".
	HomeURL string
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
	parts  access.Parts
	// host is the gate's Config.
	host        writegate.Config
	cookieActor func(context.Context, http.Header) (store.Actor, bool)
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
	config.LoginURL, config.HomeURL = cmp.Or(config.LoginURL, "/"), cmp.Or(config.HomeURL, "/")
	s := &server{gate: gate, desk: operator.New(gate), config: config, site: newSite(), routes: map[string]http.Handler{}}
	s.parts = access.Of(gate)
	s.host = s.parts.Outline().Config.(writegate.Config)

	s.mountOverview()
	s.mountLogout()
	s.mountTenant()
	s.mountMaintenance()
	s.mountBlocks()
	s.mountSessions()
	read(s, "audit", s.searchAudit)
	s.mountTurns()
	s.mountSchedules()
	s.mountEvents()
	if err := errors.Join(s.mistakes...); err != nil {
		return nil, err
	}
	return s.site.Handler(http.HandlerFunc(s.route)), nil
}

func (s *server) route(w http.ResponseWriter, r *http.Request) {
	path := strings.TrimPrefix(r.URL.Path, "/")
	if handler, ok := s.routes[path]; ok {
		handler.ServeHTTP(w, s.withVisit(r))
		return
	}
	missing := &writegate.Error{
		Code: writegate.CodeNotFound, Status: http.StatusNotFound,
		Message: "The operator page has no such path. If all of them fail, mount it with http.StripPrefix.",
	}
	switch name := strings.TrimSuffix(path, "/"); {
	case r.Method != http.MethodGet || strings.Contains(name, "/") || !strings.Contains(r.Header.Get("Accept"), "text/html"):
		httpgate.Problem(w, missing)
	case name != path: // The pages' links are relative.
		redirect(w, "../"+name, r.URL.Query())
	default:
		v := newView(s, "", nil, nil)
		v.Filter.Failure = &failure{Error: missing}
		s.render(w, s.withVisit(r), v)
	}
}

// now is by the store's clock, which has stamped the records. This node's may differ.
func (s *server) now(ctx context.Context) (time.Time, error) {
	now, err := s.parts.Store.Now(ctx)
	return now.UTC(), s.parts.Coded(err)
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
		visitOf(ctx).operator.Store(new(c.Actor()))
		out, err := fn(ctx, c, in)
		return out, explain(err)
	}
	action, err := writegate.Define(s.gate, spec)
	s.mistakes = append(s.mistakes, err)
	handler := httpgate.Handle(action).WithAuthenticator(s.config.Authenticate)
	s.routes["api/"+name] = handler
	return handler
}

func defineRead[In, Out any](s *server, name string, fn execute[In, Out]) httpgate.Handler[In, Out] {
	return define(s, name, writegate.Spec[In, Out]{Transaction: writegate.Transaction[In, Out]{ReadOnly: true}}, fn)
}

// explain words the failures that an operator can do something about.
func explain(err error) error {
	switch {
	case errors.Is(err, store.ErrNoOwner):
		return &writegate.Error{
			Code: "owner_role_missing", Status: http.StatusNotImplemented, Cause: err,
			Message: "This needs PostgreSQL's owner role, and this process was started without it.",
		}
	case errors.Is(err, operator.ErrTenantErasing):
		return &writegate.Error{Code: "tenant_erasing", Status: http.StatusConflict, Cause: err, Message: "The tenant is half erased. Only erasing it again can go on."}
	case errors.Is(err, store.ErrOutdated):
		return &writegate.Error{
			Code: "turn_state", Status: http.StatusConflict, Cause: err,
			Message: "The effect has been tried again since you looked. Nothing was changed. Look for its latest attempt at the receiver, then decide.",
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
	// Message says what was done, for people.
	Message string `json:"message"`
}

// counted words a change of n things.
func counted(n int, verb, noun string) changed {
	switch n {
	case 0:
		return changed{0, "No " + noun + " matched any more, so nothing was changed."}
	case 1:
		return changed{1, verb + " 1 " + noun + "."}
	}
	return changed{n, fmt.Sprintf("%s %d %ss.", verb, n, noun)}
}

// orEmpty makes JSON say [] rather than null.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }
