package browser_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/browser"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/relaytest"
	"github.com/writegate/writegate/realtime"
)

const modulePage = `<!doctype html><link rel="icon" href="data:,"><script type="module">
import { createClient } from "%[1]s/writegate.js";
window.connect = options => createClient({ user: "ada", baseURL: "%[1]s/", retryFor: 0, ...options });
window.notes = connect().writer("POST", "/notes", { doubleClick: 0 });
window.brief = a => [a.outcome, a.problem?.code ?? a.value, a.replayed && "replayed"].filter(Boolean).join(" ");
</script>`

// fault stands between the browser and the gate for one request.
type fault func(w http.ResponseWriter, r *http.Request, gate http.Handler)

// afterWrite lets the gate do its work, and answers in its place.
func afterWrite(answer http.HandlerFunc) fault {
	return func(w http.ResponseWriter, r *http.Request, gate http.Handler) {
		gate.ServeHTTP(httptest.NewRecorder(), r)
		answer(w, r)
	}
}

func proxyPage(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, "<html>A proxy's page</html>")
	}
}

func refusal(err error) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { httpgate.Problem(w, err) }
}

// service has its API and its page on two origins. Each note's result is its number.
type service struct {
	t      *testing.T
	page   string
	tab    *browser.Tab
	gate   *writegate.Gate
	add    *writegate.Action[string, int64]
	faults chan fault
}

func newService(t *testing.T) *service {
	s, mux := &service{t: t, faults: make(chan fault, 8)}, http.NewServeMux()
	faulty := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case f := <-s.faults:
			f(w, r, mux)
		default:
			mux.ServeHTTP(w, r)
		}
	})
	front := http.NewServeMux()
	api := httptest.NewServer(front)
	var cookie atomic.Pointer[http.Cookie]
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.SetCookie(w, cookie.Load()) // Cookies do not tell ports apart.
		_, _ = fmt.Fprintf(w, modulePage, api.URL)
	}))
	node := relaytest.New(t, testkit.SQLite(t), writegate.Config{
		Secrets: []string{"secret"}, Browser: &writegate.Browser{BaseURL: api.URL, Origins: []string{page.URL}},
	})
	s.gate, s.page = node.Gate, page.URL
	var notes atomic.Int64
	acme := func(context.Context, *writegate.Call, struct{}) (string, error) { return "acme", nil }
	add, err := writegate.Define(s.gate, writegate.Spec[string, int64]{
		Name: "note.add", Timeout: testkit.Patience, Authorize: writegate.Anyone[string],
		Tenant:  func(context.Context, *writegate.Call, string) (string, error) { return "acme", nil },
		Execute: func(context.Context, *writegate.Call, string) (int64, error) { return notes.Add(1), nil },
		Events: func(text string, _ int64) []writegate.Event {
			return []writegate.Event{{Name: "added", Channel: "notes", Data: text}}
		},
	})
	stream, streamErr := writegate.DefineStream(s.gate, writegate.StreamSpec[struct{}]{
		Name: "notes", Tenant: acme, Authorize: func(context.Context, *writegate.Call, struct{}, string) error { return nil },
	})
	hub, hubErr := realtime.NewHub(realtime.Config{Heartbeat: 100 * time.Millisecond})
	session, sessionErr := s.gate.CreateSession(t.Context(), writegate.User("ada"), "")
	testkit.Must(t, errors.Join(err, streamErr, hubErr, sessionErr))
	cookie.Store(session.Cookie)
	s.add = add
	front.Handle("/", httpgate.CORS(s.gate, faulty))
	mux.Handle("GET /writegate.js", httpgate.BrowserModule())
	mux.Handle("POST /notes", httpgate.Handle(add))
	mux.Handle("GET /events", realtime.Handle(hub, stream))
	node.Start(t)
	t.Cleanup(func() { hub.Close(); api.Close(); page.Close() })
	s.tab = browser.Open(t, page.URL)
	s.tab.Expect("Failed to load resource")
	s.tab.WaitFor("window.brief")
	return s
}

// want evaluates a send after the faults have been lined up.
func (s *service) want(send, want string, faults ...fault) {
	s.t.Helper()
	for _, f := range faults {
		s.faults <- f
	}
	testkit.Equal(s.t, send, browser.Eval[string](s.tab, send+".then(brief)"), want)
}

func TestTheModuleKeepsOneKeyForOneIntent(t *testing.T) {
	t.Parallel()
	s := newService(t)
	lost := afterWrite(proxyPage(http.StatusBadGateway))
	s.want(`notes.send("a")`, "done 1") // It has fetched its own CSRF token.
	s.want(`notes.send("a")`, "done 2")
	s.want(`notes.send("a")`, "failed blocked", refusal(writegate.CodeBlocked))

	// Neither a refusal nor an edit that never arrived ends the doubt.
	s.want(`notes.send("hunter2")`, "unknown bad_answer", afterWrite(proxyPage(http.StatusOK)))
	s.want(`notes.send("b")`, "unknown blocked", refusal(writegate.CodeBlocked))
	if kept := browser.Eval[string](s.tab, "JSON.stringify(localStorage)"); strings.Contains(kept, "hunter2") || !strings.Contains(kept, "key") {
		t.Errorf("storage has %s", kept)
	}
	testkit.Equal(t, "another user's form", browser.Eval[bool](s.tab, `connect({ user: "bob" }).writer("POST", "/notes").pending()`), false)

	// Another tab learns the outcome, and the first one's retry is still the same write.
	first := s.tab
	s.tab = first.NewTab(s.page)
	s.tab.Expect("Failed to load resource")
	s.tab.WaitFor("window.brief")
	s.want(`notes.send("hunter2")`, "done 3 replayed")
	s.tab = first
	s.want(`notes.send("hunter2")`, "done 3 replayed")

	s.want(`notes.send("c")`, "unknown bad_answer", lost)
	s.want(`notes.send("c, edited")`, "earlier idempotency_conflict")
	s.want(`notes.send("d")`, "unknown outcome_unknown", refusal(writegate.CodeOutcomeUnknown))
	s.want(`notes.send("d, edited")`, "done 5")

	s.want(`(window.slow = connect().writer("POST", "/notes", { doubleClick: 60000 })).send("e")`, "done 6")
	s.want(`slow.send("e")`, "done 6")
	s.want(`Promise.all([notes.send("f"), notes.send("f")]).then(both => both[1])`, "done 7")
	s.want(`Promise.all([notes.send("g"), notes.send("h")]).then(both => both[1])`, "failed busy")

	hang := func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}
	s.want(`notes.send("i", { signal: AbortSignal.abort() })`, "failed aborted")
	s.faults <- hang
	browser.Eval[bool](s.tab, `window.halt = new AbortController(), window.sent = notes.send("i", { signal: halt.signal }), true`)
	testkit.Eventually(t, "the request has arrived", func() bool { return len(s.faults) == 0 })
	s.want(`(halt.abort(), sent)`, "unknown aborted")

	browser.Eval[bool](s.tab, `{ const now = Date.now; Date.now = () => now() + 25 * 3600e3; true }`)
	s.want(`notes.send("i")`, "unknown key_expired")
	s.want(`notes.send("i")`, "done 9")

	browser.Eval[bool](s.tab, `Object.defineProperty(window, "localStorage", { get() { throw new Error("forbidden") } }), true`)
	s.want(`notes.send("j")`, "unknown bad_answer", lost)
	s.want(`notes.send("j")`, "done 10 replayed")

	s.want(`(window.patient = connect({ retryFor: 60000 }).writer("POST", "/notes")).send("k")`, "done 11")
	began := time.Now()
	s.want(`patient.send("l")`, "done 12 replayed", lost, refusal(&writegate.Error{Code: writegate.CodeRateLimited, RetryAfter: 2 * time.Second}))
	if waited := time.Since(began); waited < 2*time.Second {
		t.Errorf("it waited %v, though Retry-After said 2 s", waited)
	}
	s.want(`patient.send("m")`, "failed maintenance", refusal(&writegate.Error{Code: writegate.CodeMaintenance, RetryAfter: time.Hour}))
	s.want(`connect({ timeout: 1 }).request("POST", "/notes", "n")`, "unknown no_answer", hang)
}

// muted drops what is written once it is told to, as a dead connection does.
type muted struct {
	http.ResponseWriter
	on *atomic.Bool
}

func (m muted) Unwrap() http.ResponseWriter { return m.ResponseWriter }

func (m muted) Write(p []byte) (int, error) {
	if m.on.Load() {
		return len(p), nil
	}
	return m.ResponseWriter.Write(p)
}

func TestTheModuleFollowsAStream(t *testing.T) {
	t.Parallel()
	s := newService(t)
	write := func(text string) {
		_, err := s.add.Do(t.Context(), writegate.Request{Actor: writegate.User("bob")}, text)
		testkit.Must(t, err)
	}
	var mute atomic.Bool
	s.faults <- func(w http.ResponseWriter, r *http.Request, gate http.Handler) { gate.ServeHTTP(muted{w, &mute}, r) }
	browser.Eval[bool](s.tab, `window.seen = [], window.states = [], window.stream = connect().follow("/events", {
		channels: ["notes"], onReset: () => seen.push("reset"), onEvent: e => seen.push(e.data), onState: (s, p) => states.push(s === "refused" ? p.code : s),
	}), true`)
	s.tab.WaitFor(`states.includes("live")`)
	write("one\u2028é")
	s.tab.WaitFor(`seen.length === 2`)
	mute.Store(true)
	write("missed")
	s.tab.WaitFor(`states.includes("stalled") && seen.length === 3`)
	testkit.Equal(t, "the events", browser.Eval[[]string](s.tab, "seen"), []string{"reset", "one\u2028é", "missed"})

	browser.Eval[bool](s.tab, `window.other = connect().follow("/events", {
		channels: ["notes"], cursor: "bad", onReset() { seen.push("bad cursor"); other.close() },
	}), true`)
	s.tab.WaitFor(`seen.includes("bad cursor")`)
	testkit.Must(t, s.gate.RevokeSessions(t.Context(), writegate.User("ada")))
	s.tab.WaitFor(`states.at(-1) === "session_revoked"`)

	// A real step cannot be made to lose an event, or to send one late.
	s.faults <- func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "text/event-stream")
		for i, e := range [][2]int{{5, 1}, {5, 2}, {9, 1}, {5, 3}, {9, 3}} {
			_, _ = fmt.Fprintf(w, "event: token\ndata: {\"name\":\"token\",\"data\":%d,\"turn\":\"t\",\"step\":\"s\",\"attempt\":%d,\"seq\":%d}\n\n", i, e[0], e[1])
		}
	}
	browser.Eval[bool](s.tab, `window.tokens = [], connect().follow("/events", { onLive: e => tokens.push([e.data, e.restarted, e.gap].join(" ")) }), true`)
	s.tab.WaitFor(`tokens.length === 4`)
	testkit.Equal(t, "the live events", browser.Eval[[]string](s.tab, "tokens"), []string{"0 false false", "1 false false", "2 true false", "4 false true"})
}
