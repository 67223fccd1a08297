package writegate_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

const originA, originB = "https://a.example", "https://b.example"

func tenantOfDomain(_ context.Context, origin string) (string, error) {
	switch origin {
	case "https://down.example":
		return "a", wg.Deny("hunter2")
	case "https://panic.example":
		panic("hunter2")
	}
	return map[string]string{originA: "a", originB: "b", "http://plain.example": "a"}[origin], nil
}

// domains is a service behind CORS, with the owner u1 logged in.
type domains struct {
	browser
	gate *wg.Gate
	mux  *http.ServeMux
	url  string
}

func newDomains(t *testing.T, s testkit.Site) domains {
	c := withBrowser(wg.Browser{TenantOrigin: tenantOfDomain})
	c.Owners = []wg.Actor{wg.User("u1")}
	d := domains{gate: s.Gate(t, c), mux: http.NewServeMux()}
	d.browser, _ = logIn(t, d.gate, "u1")
	d.url = serve(t, httpgate.CORS(d.gate, d.mux))
	return d
}

// add serves an action. Unless it is NoTenant, its tenant is the note's body.
func (d domains) add(t *testing.T, s spec) string {
	if s.Execute == nil {
		s.Execute = whoami
	}
	if s.Scope == wg.InTenant && s.Tenant == nil {
		s.Tenant = func(_ context.Context, _ *wg.Call, n note) (string, error) {
			return n.Body, map[string]error{"missing": wg.CodeNotFound, "broken": errBoom}[n.Body]
		}
	}
	d.mux.Handle("/"+s.Name, httpgate.Handle(define(t, d.gate, s)))
	return d.url + "/" + s.Name
}

func (d domains) from(t *testing.T, origin, method, url, tenant string, headers ...string) reply {
	t.Helper()
	return d.send(t, method, url, fmt.Sprintf(`{"body":%q}`, tenant), append([]string{"Origin", origin}, headers...)...)
}

func (r reply) readableBy(t testing.TB, origin string) reply {
	t.Helper()
	testkit.Equal(t, "who may read "+r.body, strings.Join(r.Header.Values("Access-Control-Allow-Origin"), " "), origin)
	testkit.Equal(t, "with cookies", r.Header.Get("Access-Control-Allow-Credentials") == "true", origin != "")
	testkit.Equal(t, "Vary", r.Header.Get("Vary"), "Origin")
	return r
}

func (r reply) foreign(t testing.TB) {
	t.Helper()
	r.is(t, 403, wg.CodeOriginNotAllowed).readableBy(t, "")
}

var readOnlyNote = wg.Transaction[note, note]{ReadOnly: true}

func TestATenantsOriginReachesOnlyItsTenant(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		d := newDomains(t, s)
		write, read := d.add(t, spec{Name: "write"}), d.add(t, spec{Name: "read", Transaction: readOnlyNote})
		for method, url := range map[string]string{"POST": write, "PUT": write, "PATCH": write, "DELETE": write, "GET": read} {
			d.from(t, originA, method, url, "a").readableBy(t, originA).says(t, "user:u1@a")
			d.from(t, site, method, url, "b").readableBy(t, site).says(t, "user:u1@b")
			for _, tenant := range []string{"b", "", "missing", "broken"} {
				d.from(t, originA, method, url, tenant).foreign(t)
			}
			for _, origin := range []string{"https://c.example", "https://a.example:8443", "http://a.example", "null", "a.example"} {
				d.from(t, origin, method, url, "a").foreign(t)
			}
			d.from(t, originA, method, url, "a", "+Origin", site).foreign(t)
		}
		d.from(t, originA, "HEAD", read, "b").is(t, 403, "").readableBy(t, "")
		d.from(t, "https://A.example:443", "POST", write, "a").ok(t)
		d.from(t, site, "POST", write, "missing").is(t, 404, wg.CodeNotFound)
		browser{}.post(t, write, "Origin", originA).is(t, 401, wg.CodeAuthenticationRequired).readableBy(t, originA)

		for origin, status := range map[string]int{"https://down.example": 503, "https://panic.example": 500} {
			r := d.from(t, origin, "POST", write, "a").readableBy(t, "")
			testkit.Equal(t, r.body, []any{r.StatusCode, strings.Contains(r.body, "hunter2")}, []any{status, false})
		}

		// Neither a key nor a token carries over to another tenant's origin.
		d.from(t, originB, "POST", write, "b", "Idempotency-Key", "k").ok(t)
		d.from(t, originA, "POST", write, "b", "Idempotency-Key", "k").foreign(t)
		token := d.from(t, originA, "GET", read, "a").Header.Get("X-CSRF-Token")
		d.from(t, originA, "POST", write, "a", "X-CSRF-Token", token).ok(t)
		d.from(t, originA, "POST", write, "a", "X-CSRF-Token", "").is(t, 403, wg.CodeCSRFInvalid)
		d.from(t, originB, "POST", write, "b", "X-CSRF-Token", token).is(t, 403, wg.CodeCSRFInvalid)
		d.from(t, site, "POST", write, "b", "X-CSRF-Token", token).is(t, 403, wg.CodeCSRFInvalid)

		testkit.Must(t, operator.New(d.gate).Block(t.Context(), operator.Block{Actor: wg.User("u1"), Reason: "spam in b"}))
		for origin, told := range map[string]bool{originA: false, site: true} {
			r := d.from(t, origin, "POST", write, "a").is(t, 403, wg.CodeBlocked)
			testkit.Equal(t, "the reason for "+origin, strings.Contains(r.body, "spam"), told)
		}
	})
}

func TestATenantsOriginOutsideATenant(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		d := newDomains(t, s)
		for _, closed := range []spec{{Name: "operator", Operator: true}, {Name: "global", Scope: wg.NoTenant}, {Name: "list", Scope: wg.NoTenant, Transaction: readOnlyNote}} {
			url, method := d.add(t, closed), map[bool]string{true: "GET", false: "POST"}[closed.Transaction.ReadOnly]
			d.from(t, site, method, url, "a").ok(t)
			d.from(t, originA, method, url, "a").foreign(t)
		}
		enter := d.add(t, spec{Name: "enter", Scope: wg.NoTenant, AllowTenantOrigins: true, Execute: func(ctx context.Context, c *wg.Call, n note) (note, error) {
			_ = c.EnterTenant(ctx, n.Body) // The refusal must hold without the handler's help.
			return addNote(ctx, c, note{Body: "from " + c.OriginTenant()})
		}})
		key := strings.Repeat("k", 255)
		d.from(t, site, "POST", enter, "b", "Idempotency-Key", key).ok(t)
		d.from(t, originA, "POST", enter, "b", "Idempotency-Key", key).foreign(t)
		for range 2 {
			d.from(t, originA, "POST", enter, "a", "Idempotency-Key", key).readableBy(t, originA).says(t, "from a")
		}
		testkit.Equal(t, "notes", s.Count(t, "notes"), 2)

		for _, bad := range []spec{{}, {Scope: wg.NoTenant, Operator: true}} {
			bad.Name, bad.AllowTenantOrigins, bad.Authorize, bad.Execute = "bad", true, wg.Anyone[note], echo
			_, err := wg.Define(d.gate, bad)
			testkit.Says(t, err, "AllowTenantOrigins")
		}
	})
}

func TestAReadWithoutAnOriginIsHeldToItsPage(t *testing.T) {
	t.Parallel()
	d := newDomains(t, testkit.SQLite(t))
	read := d.add(t, spec{Name: "read", Transaction: readOnlyNote})
	for host, status := range map[string]int{"a.example": 403, "b.example": 200, "app.example.com": 200, "backend:8080": 200} {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, read, strings.NewReader(`{"body":"b"}`))
		testkit.Must(t, err)
		r.Host = host
		r.Header.Set("Content-Type", "application/json")
		r.AddCookie(d.cookie)
		testkit.Equal(t, host, roundTrip(t, r).StatusCode, status)
	}
	for referer, status := range map[string]int{originA + "/page": 403, "": 403, originB + "/": 200, site + "/": 200} {
		r := d.from(t, "", "GET", read, "b", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "image", "Referer", referer)
		testkit.Equal(t, "embedded by "+referer, r.readableBy(t, "").StatusCode, status)
	}
	d.from(t, "", "GET", read, "b", "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document", "Referer", originA).ok(t)
}

func TestCORSSharesOnlyWhatTheGateHasChecked(t *testing.T) {
	t.Parallel()
	d := newDomains(t, testkit.SQLite(t))
	d.mux.HandleFunc("/other", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, len(r.Cookies()), " cookies") })
	d.from(t, site, "GET", d.url+"/other", "").readableBy(t, site).says(t, "1 cookies")
	d.from(t, "", "GET", d.url+"/other", "").readableBy(t, "").says(t, "1 cookies")
	d.from(t, originA, "PUT", d.url+"/other", "").readableBy(t, "").says(t, "0 cookies")
	d.from(t, originA, "GET", d.url+"/nowhere", "").is(t, 404, "").readableBy(t, "")

	// A route that asks the gate, and then answers with something else.
	h := httpgate.Handle(define(t, d.gate, spec{Execute: whoami, Tenant: inTenantA}))
	d.mux.HandleFunc("/inner", func(w http.ResponseWriter, r *http.Request) {
		inner := httptest.NewRecorder()
		h.ServeHTTP(inner, r)
		fmt.Fprint(w, inner.Code)
	})
	d.from(t, originA, "POST", d.url+"/inner", "a").readableBy(t, "").says(t, "200")
	d.mux.Handle("/own", h.WithResponder(func(w http.ResponseWriter, _ *http.Request, _ wg.Result[note], _ error) { fmt.Fprint(w, "a page") }))
	r := d.from(t, originA, "POST", d.url+"/own", "a").readableBy(t, originA)
	r.says(t, "a page")
	for _, name := range []string{"Idempotent-Replayed", "Retry-After", "X-CSRF-Token", "X-Request-Id"} {
		testkit.Equal(t, name+" is exposed", strings.Contains(r.Header.Get("Access-Control-Expose-Headers"), name), true)
	}
	browser{}.post(t, d.url+"/own", "Origin", originA).is(t, 401, wg.CodeAuthenticationRequired)

	const asked = "content-type,idempotency-key,x-csrf-token,x-expected-user"
	preflight := func(origin string) reply {
		return browser{}.send(t, "OPTIONS", d.url+"/own", "", "Origin", origin, "Access-Control-Request-Method", "PATCH", "Access-Control-Request-Headers", asked)
	}
	for _, origin := range []string{site, originA} {
		got := preflight(origin).is(t, 204, "").readableBy(t, origin).Header
		testkit.Equal(t, "granted", []string{got.Get("Access-Control-Allow-Methods"), got.Get("Access-Control-Allow-Headers")}, []string{"PATCH", asked})
	}
	preflight("https://c.example").foreign(t)
	preflight("null").foreign(t)
	preflight("https://down.example").is(t, 503, wg.CodeStoreUnavailable).readableBy(t, "")
}

func TestProductionAdmitsNoPlainTenantOrigin(t *testing.T) {
	t.Parallel()
	c := withBrowser(wg.Browser{TenantOrigin: tenantOfDomain})
	c.WithoutRLS = true
	g := testkit.NewGate(t, testkit.SQLite(t).Open(t), c)
	b, _ := logIn(t, g, "u1")
	url := mount(t, g, spec{})
	b.post(t, url, "Origin", originA).ok(t)
	b.post(t, url, "Origin", "http://plain.example").is(t, 403, wg.CodeOriginNotAllowed)
}

func TestTheCookiesSameSiteIsSettable(t *testing.T) {
	t.Parallel()
	s := testkit.SQLite(t)
	for mode, want := range map[http.SameSite]string{0: "HttpOnly; SameSite=Lax", http.SameSiteStrictMode: "HttpOnly; SameSite=Strict", http.SameSiteNoneMode: "HttpOnly; Secure; SameSite=None"} {
		b, _ := logIn(t, s.Gate(t, withBrowser(wg.Browser{SameSite: mode})), "u1")
		testkit.Equal(t, "it ends in "+want, strings.HasSuffix(b.cookie.String(), want), true)
	}
	_, err := wg.New(s.Open(t), withBrowser(wg.Browser{SameSite: 9}))
	testkit.Says(t, err, "Browser.SameSite")
}
