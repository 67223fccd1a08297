package web

import (
	"context"
	"maps"
	"net/http"
)

const exposedHeaders = "Idempotent-Replayed, Retry-After, X-CSRF-Token, X-Request-Id, X-Post-Commit-Issues, " +
	"RateLimit, RateLimit-Policy, WWW-Authenticate, Allow"

// Share lets a page on the origin read an answer, with the gate's headers.
func Share(h http.Header, origin string) {
	h.Set("Access-Control-Allow-Origin", origin)
	h.Set("Access-Control-Allow-Credentials", "true")
	h.Add("Access-Control-Expose-Headers", exposedHeaders)
}

// foreign is what httpgate.CORS tells the gate's handlers about a request from an origin
// that may be a tenant's. They share their own answers, on the writer that they were given.
// A mark on the request would also share whatever else is written in answer to it.
type foreign struct {
	origin  string
	cookies []string
}

type foreignKey struct{}

// AsForeign returns the request without its cookies, which only Reclaim gives back. A preflight
// is granted before the route is known, and must not let the page act on other routes as its visitor.
func AsForeign(r *http.Request) *http.Request {
	r = Reclaim(r) // CORS may be applied twice.
	r = r.Clone(context.WithValue(r.Context(), foreignKey{}, foreign{r.Header.Get("Origin"), r.Header.Values("Cookie")}))
	r.Header.Del("Cookie")
	return r
}

func foreignOf(r *http.Request) (foreign, bool) {
	f, ok := r.Context().Value(foreignKey{}).(foreign)
	// Under another Origin the gate would not hold the request to its tenant.
	return f, ok && f.origin == r.Header.Get("Origin")
}

// Reclaim returns a request with the cookies that AsForeign took.
func Reclaim(r *http.Request) *http.Request {
	if f, ok := foreignOf(r); ok && len(f.cookies) > 0 {
		r = r.Clone(r.Context())
		r.Header["Cookie"] = f.cookies
	}
	return r
}

// Reader returns the tenant's origin that may read the answer to r, or "". refused says
// that the answer is origin_not_allowed.
func (e *Exchange) Reader(r *http.Request, refused bool) string {
	if f, ok := foreignOf(r); ok && e.tenantOrigin.Load() && !refused {
		return f.origin
	}
	return ""
}

// HeaderWithHost returns the request's header, with Host where that may be all that tells
// of the page's origin. net/http has taken it out.
func HeaderWithHost(r *http.Request) http.Header {
	origin := r.Header.Get("Origin")
	if origin != "null" && (origin != "" || r.Method != http.MethodGet && r.Method != http.MethodHead) {
		return r.Header
	}
	h := make(http.Header, len(r.Header)+1)
	maps.Copy(h, r.Header)
	h.Set("Host", r.Host)
	return h
}
