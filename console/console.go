// Package console serves the verification console: a page that explains the
// gate's decisions for an application's own actions.
//
// Its answers are simulated. The real pipeline runs on an inert copy of each
// action, so no callback runs and nothing is stored, logged or observed. The
// results are embedded in the page, which makes no request once it has loaded.
//
// The page shows every action's name, limits and reasons for relaxed checks. That
// is no secret on which safety rests, but it is a map of the service: show it to
// its developers and operators.
package console

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"html/template"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/page"
	"github.com/writegate/writegate/internal/simulate"
	"github.com/writegate/writegate/internal/web"
)

//go:embed templates assets
var files embed.FS

// Config shapes a console. The zero value shows it only to Config.Owners.
type Config struct {
	// Allow says who may see the page. Default: a caller with an owner's session,
	// as checked by the action "writegate.console.view", which New then defines.
	Allow func(*http.Request) bool
	// DenyCode is shown for a refusal by Authorize, whose own code the console
	// cannot learn without running it. Default "your_deny_code".
	DenyCode writegate.Code
}

// Everyone is a Config.Allow that opens the console to all: for development, or
// behind a guard of the application's own.
func Everyone(*http.Request) bool { return true }

type console struct {
	gate *writegate.Gate
	site *page.Site
	// admit returns why a request is refused, or nil.
	admit func(http.ResponseWriter, *http.Request) *writegate.Error

	mu        sync.Mutex
	describer *simulate.Describer
}

// New returns the console for gate's actions, those defined later included. It
// works under any prefix, stripped or not:
//
//	page, err := console.New(gate, console.Config{})
//	mux.Handle("/console/", page)
func New(gate *writegate.Gate, o Config) (_ http.Handler, err error) {
	if gate == nil {
		return nil, errors.New("console: New needs a gate from writegate.New")
	}
	c := &console{
		gate: gate, site: page.New(files, page.Nowhere, template.FuncMap{"phrases": phrases}),
		describer: simulate.NewDescriber(cmp.Or(o.DenyCode, "your_deny_code")),
	}
	if o.Allow != nil {
		c.admit = admitIf(o.Allow)
	} else if c.admit, err = admitOwners(gate); err != nil {
		return nil, err
	}
	return c.site.Handler(http.HandlerFunc(c.serve)), nil
}

func admitIf(allow func(*http.Request) bool) func(http.ResponseWriter, *http.Request) *writegate.Error {
	return func(_ http.ResponseWriter, r *http.Request) *writegate.Error {
		if allow(r) {
			return nil
		}
		return &writegate.Error{Status: http.StatusForbidden, Message: "You may not see this page."}
	}
}

func admitOwners(gate *writegate.Gate) (func(http.ResponseWriter, *http.Request) *writegate.Error, error) {
	type none = struct{}
	view, err := writegate.Define(gate, writegate.Spec[none, none]{
		Name: "writegate.console.view", Operator: true, Scope: writegate.NoTenant,
		Transaction: writegate.Transaction[none, none]{ReadOnly: true, None: true},
		Authorize:   writegate.Anyone[none],
		Execute:     func(context.Context, *writegate.Call, none) (none, error) { return none{}, nil },
	})
	return func(w http.ResponseWriter, r *http.Request) *writegate.Error {
		peer, _ := netip.ParseAddrPort(r.RemoteAddr) // A Unix socket has no address.
		result, err := view.Serve(r.Context(), writegate.Envelope[none]{Method: r.Method, Header: web.HeaderWithHost(r), Peer: peer.Addr()})
		if result.Meta.Cookie != nil {
			http.SetCookie(w, result.Meta.Cookie)
		}
		refusal, _ := errors.AsType[*writegate.Error](err)
		return refusal
	}, err
}

// pageData is what the template and the script get.
type pageData struct {
	MaxLength int               `json:"maxLength"`
	PerMinute int               `json:"perMinute"`
	Flags     []simulate.Flag   `json:"flags"`
	Actions   []simulate.Action `json:"actions"`
	Examples  []example         `json:"-"`
}

func (c *console) serve(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "The console can only be read.", http.StatusMethodNotAllowed)
		return
	}
	host := access.Of(c.gate).Outline()
	if err := c.render(w, r, host); err != nil {
		log := cmp.Or(host.Config.(writegate.Config).Logger, slog.Default())
		log.ErrorContext(r.Context(), "writegate: the console could not be built", "error", err)
	}
}

func (c *console) render(w http.ResponseWriter, r *http.Request, host access.Outline) error {
	if refusal := c.admit(w, r); refusal != nil {
		web.SetChallenge(w.Header(), refusal.Status, false)
		web.SetRetryAfter(w.Header(), refusal.Status, refusal.RetryAfter, refusal.Code == writegate.CodeMaintenance)
		return c.site.Render(w, refusal.Status, "refused.html", refusal.Message)
	}
	actions, err := c.describe(host)
	if err != nil {
		return errors.Join(err, c.site.Render(w, http.StatusInternalServerError, "refused.html", "The actions could not be simulated; the log says why."))
	}
	return c.site.Render(w, http.StatusOK, "console.html", pageData{
		MaxLength: 240, PerMinute: 20, Flags: simulate.Flags(), Actions: actions, Examples: examples(actions),
	})
}

func (c *console) describe(host access.Outline) (_ []simulate.Action, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	actions := make([]simulate.Action, len(host.Actions))
	for i, a := range host.Actions {
		if actions[i], err = c.describer.Describe(host, a); err != nil {
			return nil, err
		}
	}
	return actions, nil
}
