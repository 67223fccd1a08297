package realtime_test

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/relaytest"
	"github.com/writegate/writegate/operator"
	"github.com/writegate/writegate/realtime"
)

func (c *client) refusedWith(status int, code string) {
	c.t.Helper()
	testkit.Equal(c.t, "status for "+code, c.response.StatusCode, status)
	if c.read != nil {
		c.close()
		return
	}
	var problem struct{ Code string }
	testkit.Must(c.t, json.NewDecoder(c.response.Body).Decode(&problem))
	testkit.Equal(c.t, "code", problem.Code, code)
}

func TestRefusalsAtTheStart(t *testing.T) {
	each(t, func(t *testing.T, s testkit.Site, dial dialer) {
		n := newServer(t, s, options{hub: realtime.Config{MaxChannels: 2}})
		user, _ := n.login(t, "u")
		dial(t, n.url+"/acme/news", http.Header{"Origin": {origin}}).refusedWith(401, "authentication_required")
		dial(t, n.url+"/acme/news", http.Header{"Cookie": user["Cookie"], "Origin": {"https://other.example"}}).refusedWith(403, "origin_not_allowed")
		dial(t, n.url+"/acme?channel=a&channel=secret", user).refusedWith(403, "missing_permission")
		dial(t, n.url+"/acme/news?channel=a", user).refusedWith(403, "denied")
		dial(t, n.url+"/acme?channel=a&channel=b&channel=c", user).refusedWith(400, "too_many_channels")
		for _, path := range []string{"/acme", "/acme?channel=", "/acme?channel=%00", "/acme/news?unknown=1", "/acme/news?%zz"} {
			dial(t, n.url+path, user).refusedWith(400, "input_invalid")
		}
		// A page sends no Origin with its own SSE request, but always with a handshake.
		if c := dial(t, n.url+"/acme/news", http.Header{"Cookie": user["Cookie"]}); c.response.Request.Header.Get("Upgrade") == "" {
			c.subscribed().close()
		} else {
			c.refusedWith(403, "origin_not_allowed")
		}
		testkit.Eventually(t, "no stream is counted", func() bool { return n.hub.Streams() == 0 })
	})
}

func TestTransientRefusalsLetTheBrowserComeBack(t *testing.T) {
	each(t, func(t *testing.T, s testkit.Site, dial dialer) {
		n := newServer(t, s, options{hub: realtime.Config{MaxStreams: 2, MaxStreamsPerCaller: 1}})
		settled := func(want int) {
			testkit.Eventually(t, "streams have left", func() bool { return n.hub.Streams() == want })
		}
		url := n.url + "/acme/news"
		u, _ := n.login(t, "u")
		v, _ := n.login(t, "v")
		testkit.Must(t, operator.New(n.Gate).StartMaintenance(t.Context(), operator.Maintenance{Reason: "upgrade"}))
		dial(t, url, u).closedWith("maintenance", websocket.StatusTryAgainLater)
		testkit.Must(t, operator.New(n.Gate).EndMaintenance(t.Context()))
		settled(0)

		first := dial(t, url, u).subscribed()
		dial(t, url, u).closedWith("too_many_streams", websocket.StatusTryAgainLater)
		settled(1)
		second := dial(t, url, v).subscribed()
		dial(t, url, key()).closedWith("too_many_streams", websocket.StatusTryAgainLater)
		first.close()
		settled(1)
		dial(t, url, u).subscribed()

		testkit.Must(t, n.Shutdown(t.Context()))
		second.closedWith("shutting_down", websocket.StatusGoingAway)
	})
}

func TestRevokingASessionClosesItsStreamsOnAnotherNode(t *testing.T) {
	each(t, func(t *testing.T, s testkit.Site, dial dialer) {
		a, b := newServer(t, relaytest.Restricted(s), options{recheck: time.Hour}), newServer(t, s, options{})
		leaving, id := b.login(t, "u")
		staying, _ := b.login(t, "u")
		c, other := dial(t, a.url+"/acme/news", leaving).subscribed(), dial(t, a.url+"/acme/news", staying).subscribed()
		testkit.Must(t, b.RevokeSession(t.Context(), id))
		c.closedWith("session_revoked", 4401)
		dial(t, a.url+"/acme/news", leaving).refusedWith(401, "session_revoked")
		b.Emit(t, "news", 1)
		other.hears(1)
	})
}

func TestAnExpiredSessionLosesItsStream(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newServer(t, s, options{browser: writegate.Browser{SessionLife: 5 * time.Second}})
		user, _ := n.login(t, "u")
		dialSocket(t, n.url+"/acme/news", user).subscribed().closedWith("session_expired", 4401)
	})
}

func TestRechecksCloseAStream(t *testing.T) {
	each(t, func(t *testing.T, s testkit.Site, dial dialer) {
		a, b := newServer(t, s, options{recheck: 30 * time.Millisecond}), relaytest.New(t, s, writegate.Config{})
		user, _ := a.login(t, "u")
		open := func(tenant string, header http.Header) *client {
			return dial(t, a.url+"/"+tenant+"/news", header).subscribed()
		}
		byKey, blocked, demoted := open("acme", key()), open("globex", user), open("acme", user)
		a.keyRevoked.Store(true)
		byKey.closedWith("authentication_required", 4401)
		testkit.Must(t, operator.New(b.Gate).Block(t.Context(), operator.Block{Tenant: "globex", Reason: "unpaid"}))
		blocked.closedWith("blocked", 4403)
		b.Write(t, "acme", relaytest.Write{SQL: `INSERT INTO notes (tenant, id) VALUES ('acme', 1)`})
		demoted.closedWith("missing_permission", 4403)
	})
}

func TestAStreamDoesNotOutliveItsErasedTenant(t *testing.T) {
	each(t, func(t *testing.T, s testkit.Site, dial dialer) {
		n := newServer(t, s, options{recheck: time.Hour})
		former := dial(t, n.url+"/acme/news", key()).subscribed()
		n.Emit(t, "news", 1)
		former.hears(1)
		n.keyRevoked.Store(true)
		_, err := operator.New(n.Gate).EraseTenant(t.Context(), "acme", operator.EraseOptions{})
		testkit.Must(t, err)
		n.Emit(t, "news", 2)
		former.closedWith("authentication_required", 4401)
	})
}

func TestRotationNeverClosesAStream(t *testing.T) {
	each(t, func(t *testing.T, s testkit.Site, dial dialer) {
		n := newServer(t, s, options{recheck: 30 * time.Millisecond, browser: writegate.Browser{RotateEvery: time.Millisecond, RotationGrace: time.Millisecond}})
		old, _ := n.login(t, "u")
		time.Sleep(2 * time.Millisecond)
		c := dial(t, n.url+"/acme/news", old).subscribed()
		cookie := c.response.Cookies()[0]
		dial(t, n.url+"/acme/news", http.Header{"Origin": {origin}, "Cookie": {cookie.Name + "=" + cookie.Value}}).subscribed().close()
		time.Sleep(2 * time.Millisecond)
		dial(t, n.url+"/acme/news", old).refusedWith(401, "session_expired")
		checks := n.checks.Load()
		testkit.Eventually(t, "it is checked again", func() bool { return n.checks.Load() > checks+3 })
		n.Emit(t, "news", 1)
		c.hears(1)
	})
}

func TestASlowClientIsDroppedAndDelaysNobody(t *testing.T) {
	each(t, func(t *testing.T, s testkit.Site, dial dialer) {
		strict := newServer(t, s, options{hub: realtime.Config{WriteTimeout: 300 * time.Millisecond}})
		dial(t, strict.url+"/acme/news", key()).subscribed()
		// Here the slow client is borne with, and so is still there while the other reads.
		lenient := newServer(t, s, options{hub: realtime.Config{WriteTimeout: time.Hour}})
		slow, quick := dial(t, lenient.url+"/acme/news", key()).subscribed(), dial(t, lenient.url+"/acme/news", key()).subscribed()
		big := writegate.Event{Name: "big", Channel: "news", Data: strings.Repeat("x", 250<<10)}
		sent := 0
		for ; strict.hub.Streams() > 0 && sent < 200; sent += 4 {
			lenient.Write(t, "acme", relaytest.Write{Events: []writegate.Event{big, big, big, big}})
			for range 4 {
				quick.expect("event")
			}
		}
		testkit.Eventually(t, "the slow client is dropped", func() bool { return strict.hub.Streams() == 0 })
		lenient.Emit(t, "news", 1)
		quick.hears(1)
		for range sent {
			slow.expect("event")
		}
		slow.hears(1)
	})
}

func TestWebSocketSubscriptions(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newServer(t, s, options{hub: realtime.Config{MaxChannels: 2, MessagesPerSecond: 1_000_000}})
		user, _ := n.login(t, "u")
		c := dialSocket(t, n.url+"/acme?channel=a", user).subscribed()
		ask := func(kind, channel, cursor, want string) message {
			c.say(`{"type":"` + kind + `","channel":"` + channel + `","cursor":"` + cursor + `"}`)
			return c.expect(want)
		}
		testkit.Equal(t, "code", ask("subscribe", "secret", "", "error").Code, "missing_permission")
		before := ask("subscribe", "b", "", "subscribed").Cursor
		testkit.Equal(t, "code", ask("subscribe", "c", "", "error").Code, "too_many_channels")
		ask("subscribe", "b", "", "subscribed")
		ask("unsubscribe", "b", "", "unsubscribed")
		n.Emit(t, "b", 1)
		n.Emit(t, "a", 2)
		c.hears(2)
		ask("subscribe", "b", before, "subscribed")
		m := c.expect("event")
		testkit.Equal(t, "the missed event", []any{m.Channel, string(m.Data), len(m.ID)}, []any{"b", "1", 36})
	})
}

func TestWebSocketCloseCodes(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newServer(t, s, options{hub: realtime.Config{MessagesPerSecond: 1, MaxChannels: 2}})
		for want, send := range map[websocket.StatusCode]func(*client){
			1009: func(c *client) { c.say(strings.Repeat(" ", 8<<10+1)) },
			1007: func(c *client) { c.say(`{"type":"publish"}`) },
			1003: func(c *client) {
				testkit.Must(t, c.conn.Write(context.Background(), websocket.MessageBinary, []byte("{}")))
			},
			1008: func(c *client) {
				for range 50 {
					c.say(`{"type":"unsubscribe"}`)
				}
			},
		} {
			c := dialSocket(t, n.url+"/acme/news", key()).subscribed()
			send(c)
			m := c.read()
			for m.Type == "unsubscribed" {
				m = c.read()
			}
			testkit.Equal(t, "close code", m.status, want)
		}
	})
}

func TestHeartbeats(t *testing.T) {
	t.Parallel()
	n := newServer(t, testkit.SQLite(t), options{hub: realtime.Config{Heartbeat: 20 * time.Millisecond, WriteTimeout: time.Second}})
	c := dialSSE(t, n.url+"/acme/news", key())
	for text, buf := "", make([]byte, 100); !strings.Contains(text, "\n:\n\n"); {
		size, err := c.response.Body.Read(buf)
		testkit.Must(t, err)
		text += string(buf[:size])
	}
	c.close()
	// This client never reads, so it answers no ping.
	dialSocket(t, n.url+"/acme/news", key())
	testkit.Eventually(t, "it is dropped", func() bool { return n.hub.Streams() == 0 })
}

func TestMistakes(t *testing.T) {
	t.Parallel()
	for _, c := range []realtime.Config{{MaxStreams: -1}, {MaxChannels: 101}, {Heartbeat: 15}} {
		_, err := realtime.NewHub(c)
		testkit.Says(t, err, "Config")
	}
	_, err := writegate.DefineStream(testkit.SQLite(t).Gate(t, writegate.Config{}), writegate.StreamSpec[watch]{Name: "s", RecheckEvery: 30})
	testkit.Says(t, err, "Authorize", "RecheckEvery")
}
