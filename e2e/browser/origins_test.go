package browser_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/browser"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/relaytest"
	"github.com/writegate/writegate/realtime"
)

const appPage = `<!doctype html><link rel="icon" href="data:,"><script type="module">
import { createClient } from "%[1]s/writegate.js";
const connect = user => createClient({ user, baseURL: "%[1]s", retryFor: 0 });
const brief = a => [a.outcome, a.problem?.code ?? a.value, a.replayed && "replayed", a.retryAfter && "later"].filter(Boolean).join(" ");
const client = connect("ada");
window.logIn = () => connect("").request("POST", "/login").then(brief);
window.read = tenant => client.request("GET", "/" + tenant + "/notes").then(brief);
window.write = (tenant, key) => client.request("PUT", "/" + tenant + "/notes", {}, { key }).then(brief);
window.other = () => fetch("%[1]s/other", { credentials: "include" }).then(r => r.text(), () => "unreadable");
window.follow = tenant => client.follow("/" + tenant + "/events", { onState: s => window.state = s, onEvent: e => window.heard = e.data });
window.ready = true;
</script>`

// apps are three pages on origins of their own, and the service that they call.
type apps struct {
	own, acme, stranger string
	writes              atomic.Int64
}

// newApps has the pages on 127.0.0.1. With the host localhost, the service is on another site.
func newApps(t *testing.T, host string, sameSite http.SameSite) *apps {
	a, front, mux := &apps{}, http.NewServeMux(), http.NewServeMux()
	api := httptest.NewServer(front)
	base := strings.Replace(api.URL, "127.0.0.1", host, 1)
	for _, url := range []*string{&a.own, &a.acme, &a.stranger} {
		page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, appPage, base) }))
		t.Cleanup(page.Close)
		*url = page.URL
	}
	node := relaytest.New(t, testkit.SQLite(t), writegate.Config{Secrets: []string{"secret"}, Browser: &writegate.Browser{
		BaseURL: base, Origins: []string{a.own}, SameSite: sameSite,
		TenantOrigin: func(_ context.Context, origin string) (string, error) {
			return map[string]string{a.acme: "acme"}[origin], nil
		},
	}})
	type in struct {
		Tenant string `json:"-" path:"tenant"`
	}
	tenant := func(_ context.Context, _ *writegate.Call, i in) (string, error) { return i.Tenant, nil }
	login, loginErr := writegate.Define(node.Gate, writegate.Spec[struct{}, string]{
		Name: "login", Timeout: testkit.Patience, Scope: writegate.NoTenant, AllowTenantOrigins: true, Authorize: writegate.Anyone[struct{}],
		Authentication: writegate.AuthNone("it makes the session"), Transaction: writegate.Transaction[struct{}, string]{None: true},
		Execute: func(ctx context.Context, c *writegate.Call, _ struct{}) (string, error) {
			_, err := c.Login(ctx, writegate.User("ada"))
			return "ada", err
		},
	})
	read, readErr := writegate.Define(node.Gate, writegate.Spec[in, string]{
		Name: "read", Timeout: testkit.Patience, Tenant: tenant, Authorize: writegate.Anyone[in], Transaction: writegate.Transaction[in, string]{ReadOnly: true},
		Execute: func(_ context.Context, c *writegate.Call, _ in) (string, error) {
			return c.Actor().ID + "@" + c.Tenant(), nil
		},
	})
	write, writeErr := writegate.Define(node.Gate, writegate.Spec[in, int64]{
		Name: "note.put", Timeout: testkit.Patience, Tenant: tenant, Authorize: writegate.Anyone[in],
		RateLimit: &writegate.RateLimit[in]{Limit: 1, Window: 10 * testkit.Patience},
		Execute: func(_ context.Context, c *writegate.Call, i in) (int64, error) {
			return a.writes.Add(1), c.Emit(writegate.Event{Name: "written", Channel: "notes", Data: i.Tenant})
		},
	})
	stream, streamErr := writegate.DefineStream(node.Gate, writegate.StreamSpec[in]{
		Name: "events", Tenant: tenant, Channel: func(in) string { return "notes" },
		Authorize: func(context.Context, *writegate.Call, in, string) error { return nil },
	})
	hub, hubErr := realtime.NewHub(realtime.Config{})
	testkit.Must(t, errors.Join(loginErr, readErr, writeErr, streamErr, hubErr))
	mux.Handle("GET /writegate.js", httpgate.BrowserModule())
	mux.Handle("POST /login", httpgate.Handle(login))
	mux.Handle("GET /{tenant}/notes", httpgate.Handle(read))
	mux.Handle("PUT /{tenant}/notes", httpgate.Handle(write))
	mux.Handle("GET /{tenant}/events", realtime.Handle(hub, stream))
	mux.HandleFunc("GET /other", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "readable") })
	front.Handle("/", httpgate.CORS(node.Gate, mux))
	node.Start(t)
	t.Cleanup(func() { hub.Close(); api.Close() })
	return a
}

// expecting returns a function that evaluates calls and their expected answers, in pairs.
func expecting(t *testing.T, tab *browser.Tab) func(pairs ...string) {
	tab.Expect("Failed to load resource")
	tab.Expect("blocked by CORS policy")
	return func(pairs ...string) {
		t.Helper()
		tab.WaitFor("window.ready")
		for i := 0; i < len(pairs); i += 2 {
			testkit.Equal(t, pairs[i], browser.Eval[string](tab, pairs[i]), pairs[i+1])
		}
	}
}

func TestAppsOnOtherOrigins(t *testing.T) {
	t.Parallel()
	a := newApps(t, "127.0.0.1", 0)
	tab := browser.Open(t, a.own)
	want := expecting(t, tab)
	want(`read("acme")`, "failed authentication_required", `logIn()`, "done ada", `read("acme")`, "done ada@acme", `other()`, "readable",
		`write("rival", "k")`, "done 1", `write("rival", "k")`, "done 1 replayed", `write("rival", "k2")`, "failed rate_limited later")

	tab.Go(a.acme)
	want(`read("acme")`, "done ada@acme", `follow("acme"), ""`, "")
	tab.WaitFor(`window.state === "live"`)
	want(`write("acme", "k")`, "done 2", `write("acme", "k")`, "done 2 replayed", `other()`, "unreadable",
		`read("rival")`, "failed no_answer", `write("rival", "k")`, "unknown no_answer", `write("third", "k")`, "unknown no_answer")
	tab.WaitFor(`window.heard === "acme"`)
	want(`follow("rival"), ""`, "")
	tab.WaitFor(`window.state === "reconnecting"`)

	tab.Go(a.stranger)
	want(`read("acme")`, "failed no_answer", `write("third", "k")`, "unknown no_answer", `other()`, "unreadable")
	testkit.Equal(t, "writes", a.writes.Load(), 2)
}

func TestAnAppOnAnotherSiteNeedsSameSiteNone(t *testing.T) {
	t.Parallel()
	tab := browser.OpenInProfile(t, newApps(t, "localhost", http.SameSiteLaxMode).acme)
	want := expecting(t, tab)
	want(`logIn()`, "done ada", `write("acme", "k")`, "failed authentication_required")
	tab.Go(newApps(t, "localhost", http.SameSiteNoneMode).acme)
	want(`logIn()`, "done ada", `write("acme", "k")`, "done 1")
}
