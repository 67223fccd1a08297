package realtime_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/relaytest"
	"github.com/writegate/writegate/realtime"
)

const origin = "https://app.example"

type watch struct {
	Tenant string `path:"tenant"`
}

type options struct {
	hub     realtime.Config
	events  writegate.EventConfig
	browser writegate.Browser
	recheck time.Duration
	live    bool
}

// server is a node with the routes /{tenant}, where the client names channels, and
// /{tenant}/news. The channel "secret" is refused, and so is a tenant with a note.
type server struct {
	*relaytest.Node
	hub        *realtime.Hub
	url        string
	checks     atomic.Int64
	keyRevoked atomic.Bool
}

func newServer(t testing.TB, s testkit.Site, o options) *server {
	o.browser.BaseURL = origin
	n := &server{Node: relaytest.New(t, s, writegate.Config{Events: o.events, Browser: &o.browser, Secrets: []string{"secret"}})}
	n.Start(t)
	var err error
	n.hub, err = realtime.NewHub(o.hub)
	testkit.Must(t, err)
	mux := http.NewServeMux()
	for route, channel := range map[string]func(watch) string{"/{tenant}": nil, "/{tenant}/news": func(watch) string { return "news" }} {
		stream, err := writegate.DefineStream(n.Gate, writegate.StreamSpec[watch]{
			Name: "watch" + strconv.Itoa(len(route)), Channel: channel, Authorize: n.authorize, RecheckEvery: o.recheck, Live: o.live,
			Tenant: func(_ context.Context, _ *writegate.Call, w watch) (string, error) { return w.Tenant, nil },
		})
		testkit.Must(t, err)
		mux.Handle(route, realtime.Handle(n.hub, stream).WithAuthenticator(n.authenticate))
	}
	web := httptest.NewServer(mux)
	t.Cleanup(func() { n.hub.Close(); web.Close() })
	n.url = web.URL
	return n
}

func (n *server) authenticate(r *http.Request) (id writegate.Identity, err error) {
	if id.Actor = (writegate.Actor{Kind: "key", ID: r.Header.Get("Api-Key")}); id.Actor.ID != "" && n.keyRevoked.Load() {
		err = errors.New("revoked")
	}
	return id, err
}

func (n *server) authorize(ctx context.Context, c *writegate.Call, _ watch, channel string) error {
	n.checks.Add(1)
	return c.Read(ctx, func(ctx context.Context, db writegate.DB) error {
		var notes int
		err := db.Tx().QueryRowContext(ctx, `SELECT count(*) FROM notes`).Scan(&notes)
		if err == nil && (notes > 0 || channel == "secret" || c.Actor().Kind == "user" && c.SessionID() == "") {
			return writegate.Deny("missing_permission")
		}
		return err
	})
}

func (n *server) login(t testing.TB, user string) (http.Header, string) {
	session, err := n.CreateSession(context.Background(), writegate.User(user), "")
	testkit.Must(t, err)
	return http.Header{"Cookie": {session.Cookie.Name + "=" + session.Cookie.Value}, "Origin": {origin}}, session.ID
}

func key() http.Header { return http.Header{"Api-Key": {"k"}} }

// message is a WebSocket frame, or the SSE block that says the same. The end of
// the stream has the type "closed".
type message struct {
	Type, Channel, Cursor, ID, Name, Code string
	Data                                  json.RawMessage
	Turn, Step                            string
	Attempt                               int64
	Seq                                   int
	status                                websocket.StatusCode
}

type client struct {
	t        testing.TB
	response *http.Response
	conn     *websocket.Conn
	read     func() message
	close    func()
	cursor   string
}

type dialer func(t testing.TB, url string, header http.Header) *client

// each runs a test on both stores, with both transports.
func each(t *testing.T, test func(t *testing.T, s testkit.Site, dial dialer)) {
	t.Parallel()
	for name, dial := range map[string]dialer{"sse": dialSSE, "websocket": dialSocket} {
		t.Run(name, func(t *testing.T) { testkit.Each(t, func(t *testing.T, s testkit.Site) { test(t, s, dial) }) })
	}
}

func dialSSE(t testing.TB, url string, header http.Header) *client {
	ctx, cancel := context.WithTimeout(context.Background(), lifetime(t))
	t.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	testkit.Must(t, err)
	req.Header = header
	res, err := http.DefaultClient.Do(req)
	testkit.Must(t, err)
	lines := bufio.NewScanner(res.Body)
	lines.Buffer(nil, 1<<20)
	return &client{t: t, response: res, close: cancel, read: func() (m message) {
		for lines.Scan() {
			switch field, value, _ := strings.Cut(lines.Text(), ": "); {
			case field == "id":
				m.Type, m.Cursor = "subscribed", value
			case field == "event" && value == "reset":
				m.Type = value
			case field == "event":
				m.Type, m.Name = "event", value
			case field == "data" && strings.HasPrefix(value, `{"type":"live"`):
				testkit.Must(t, json.Unmarshal([]byte(value), &m))
			case field == "data":
				m.Data = json.RawMessage(value)
			case strings.HasPrefix(value, "closed "):
				m.Code = strings.Trim(value[7:], `"`)
			case field == "" && m.Type != "":
				return m
			}
		}
		testkit.Must(t, context.Cause(ctx))
		return message{Type: "closed", Code: m.Code}
	}}
}

func dialSocket(t testing.TB, url string, header http.Header) *client {
	ctx, cancel := context.WithTimeout(context.Background(), lifetime(t))
	t.Cleanup(cancel)
	conn, res, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPHeader: header})
	if res == nil {
		t.Fatal(err)
	}
	c := &client{t: t, response: res, conn: conn}
	if err != nil {
		return c
	}
	conn.SetReadLimit(1 << 20)
	c.close = func() { _ = conn.CloseNow() }
	t.Cleanup(c.close)
	c.read = func() (m message) {
		_, data, err := conn.Read(ctx)
		if err != nil {
			testkit.Must(t, ctx.Err())
			closed, _ := errors.AsType[websocket.CloseError](err)
			return message{Type: "closed", Code: closed.Reason, status: closed.Code}
		}
		testkit.Must(t, json.Unmarshal(data, &m))
		return m
	}
	return c
}

func (c *client) expect(kind string) message {
	c.t.Helper()
	m := c.read()
	testkit.Equal(c.t, "the type of "+m.Code+string(m.Data[:min(len(m.Data), 50)]), m.Type, kind)
	if m.Cursor != "" {
		c.cursor = m.Cursor
	}
	return m
}

func (c *client) subscribed() *client {
	c.t.Helper()
	c.expect("subscribed")
	return c
}

func (c *client) hears(numbers ...int) {
	c.t.Helper()
	for _, number := range numbers {
		m := c.expect("event")
		testkit.Equal(c.t, "event", m.Name+" "+string(m.Data), "said "+strconv.Itoa(number))
	}
}

func (c *client) closedWith(code string, status websocket.StatusCode) {
	c.t.Helper()
	m := c.expect("closed")
	testkit.Equal(c.t, "reason", m.Code, code)
	if c.conn != nil {
		testkit.Equal(c.t, "close code", m.status, status)
	} else {
		testkit.Equal(c.t, "status", c.response.StatusCode, http.StatusOK)
	}
}

func (c *client) say(text string) {
	c.t.Helper()
	testkit.Must(c.t, c.conn.Write(context.Background(), websocket.MessageText, []byte(text)))
}

// lifetime bounds a client. A benchmark's first one must outlast the opening of thousands.
func lifetime(t testing.TB) time.Duration {
	if _, ok := t.(*testing.B); ok {
		return 5 * time.Minute
	}
	return testkit.Patience
}
