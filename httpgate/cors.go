package httpgate

import (
	"net/http"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/web"
)

// CORS lets pages on the origins of Config.Browser call next, with cookies. It answers
// every preflight itself, and exposes the gate's headers.
//
// The service's own origins may read every route. A tenant's origin may read only what an
// action's or a stream's handler answers after the gate has admitted it. The rest of next,
// middleware included, gets such a request without its cookies, and must pass its context on.
func CORS(gate *writegate.Gate, next http.Handler) http.Handler {
	return &cors{gate, next, web.AllowedOf(gate), limit.NewThrottle(10, time.Minute)}
}

type cors struct {
	gate    *writegate.Gate
	next    http.Handler
	allowed *web.Allowed
	// warnings are rationed, since anyone can send a preflight.
	warnings *limit.Throttle
}

func (c *cors) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Also without an Origin, or a cache would give that answer to a page that sent one.
	w.Header().Add("Vary", "Origin")
	switch origin := r.Header.Get("Origin"); {
	case origin == "":
	case r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != "":
		c.preflight(w, r, origin)
		return
	case c.allowed.IsOwn(origin):
		web.Share(w.Header(), origin)
	case c.allowed.HasTenants() && needsCORS(r, origin):
		r = web.AsForeign(r)
	}
	c.next.ServeHTTP(w, r)
}

// needsCORS is false for what a browser sends whatever CORS says: a form, and a page's call to its own host.
func needsCORS(r *http.Request, origin string) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && r.Header.Get("Sec-Fetch-Mode") != "navigate"
	}
	_, host, _ := strings.Cut(origin, "://")
	return !strings.EqualFold(host, r.Host)
}

func (c *cors) preflight(w http.ResponseWriter, r *http.Request, origin string) {
	h := w.Header()
	h.Add("Vary", "Access-Control-Request-Method, Access-Control-Request-Headers")
	if err := c.check(r, origin); err != nil {
		Problem(w, err)
		return
	}
	web.Share(h, origin)
	h.Set("Access-Control-Allow-Methods", r.Header.Get("Access-Control-Request-Method"))
	// An authenticator may read any header, so there is no list of them.
	if asked := r.Header.Values("Access-Control-Request-Headers"); len(asked) > 0 {
		h.Set("Access-Control-Allow-Headers", strings.Join(asked, ", "))
	}
	h.Set("Access-Control-Max-Age", "600") // The gate checks the request itself again.
	w.WriteHeader(http.StatusNoContent)
}

func (c *cors) check(r *http.Request, origin string) error {
	if c.allowed.IsOwn(origin) {
		return nil
	}
	switch tenant, err := c.allowed.Tenant(r.Context(), origin); {
	case err != nil:
		if c.warnings.Add("") {
			access.Of(c.gate).Log.WarnContext(r.Context(), "writegate: Browser.TenantOrigin failed for a preflight", "error", err)
		}
		return writegate.CodeStoreUnavailable
	case tenant == "":
		return writegate.CodeOriginNotAllowed
	}
	return nil
}

// sharing shares an answer as it is written. If a responder writes none, whatever handler
// answers after it is not shared.
type sharing struct {
	http.ResponseWriter
	origin string
	shared bool
}

func (s *sharing) share() {
	if !s.shared {
		s.shared = true
		web.Share(s.Header(), s.origin)
	}
}

func (s *sharing) WriteHeader(status int) {
	s.share()
	s.ResponseWriter.WriteHeader(status)
}

func (s *sharing) Write(p []byte) (int, error) {
	s.share()
	return s.ResponseWriter.Write(p)
}

func (s *sharing) Flush() {
	s.share()
	_ = http.NewResponseController(s.ResponseWriter).Flush() // A Flusher reports nothing.
}

func (s *sharing) Unwrap() http.ResponseWriter { return s.ResponseWriter }
