package realtime_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/pgtest"
	"github.com/writegate/writegate/internal/testkit/plugtest"
	"github.com/writegate/writegate/internal/testkit/relaytest"
)

func token(data any) writegate.Event {
	return writegate.Event{Name: "token", Channel: "news", Data: data}
}

func sendLive(t testing.TB, n *relaytest.Node, tenant, channel string, data any) {
	t.Helper()
	n.Write(t, tenant, relaytest.Write{Events: []writegate.Event{{Name: "token", Channel: channel, Data: data, Delivery: writegate.Live}}})
}

func (c *client) sees(data string) message {
	c.t.Helper()
	m := c.expect("live")
	testkit.Equal(c.t, "channel, name, data and cursor", []string{m.Channel, m.Name, string(m.Data), m.Cursor}, []string{"news", "token", data, ""})
	return m
}

// startTurn runs a turn of tenant "acme" on a node of its own.
func startTurn(t *testing.T, s testkit.Site, run func(context.Context, *writegate.Turn) error) string {
	n := relaytest.New(t, s, writegate.Config{})
	tt, err := writegate.DefineTurn(n.Gate, writegate.TurnSpec[int, int]{
		Name: "answer", Run: func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) { return 0, run(ctx, turn) },
	})
	testkit.Must(t, err)
	n.Start(t)
	id, err := tt.StartAlone(t.Context(), "acme", 0, writegate.StartOptions{})
	testkit.Must(t, err)
	return id
}

func TestTokensReachAnotherNodeInOrderAndBeforeTheAnswer(t *testing.T) {
	each(t, func(t *testing.T, s testkit.Site, dial dialer) {
		const tokens = 300
		// Without polling, only hints can bring them.
		n := newServer(t, relaytest.Restricted(s), options{live: true, events: writegate.EventConfig{PollEvery: time.Hour}})
		c := dial(t, n.url+"/acme/news", key()).subscribed()
		plain := dial(t, newServer(t, s, options{}).url+"/acme/news", key()).subscribed()
		seen := make(chan struct{})
		id := startTurn(t, s, func(ctx context.Context, turn *writegate.Turn) error {
			_, err := writegate.TxStep(ctx, turn, "say \"it\"", func(ctx context.Context, _ writegate.DB) (_ int, err error) {
				err = turn.Publish(ctx, token("first\r\n"))
				select { // On SQLite this step has the write lock.
				case <-seen:
				case <-ctx.Done():
				}
				for i := range tokens {
					err = errors.Join(err, turn.Publish(ctx, token(i)))
				}
				return 0, errors.Join(err, turn.Emit(writegate.Event{Name: "said", Channel: "news", Data: 7}))
			})
			return err
		})
		first := c.sees(`"first\r\n"`)
		close(seen)
		for i := range tokens {
			m := c.sees(strconv.Itoa(i))
			testkit.Equal(t, "origin", []any{m.Turn, m.Step, m.Attempt, m.Seq}, []any{id, `say "it"`, first.Attempt, i + 2})
		}
		c.hears(7)
		plain.hears(7)
	})
}

func TestLiveEventsStayInTheirChannelAndAreNotKept(t *testing.T) {
	each(t, func(t *testing.T, s testkit.Site, dial dialer) {
		sink := &plugtest.Recorder{}
		n := newServer(t, s, options{live: true, events: writegate.EventConfig{Sinks: map[string]writegate.Sink{"all": sink}}})
		c := dial(t, n.url+"/acme/news", key()).subscribed()
		// This node has no owner role, and does not run.
		writer := relaytest.New(t, relaytest.Restricted(s), writegate.Config{})
		sendLive(t, writer, "globex", "news", "foreign")
		sendLive(t, writer, "acme", "secret", "refused")
		n.Write(t, "acme", relaytest.Write{Events: []writegate.Event{{Name: "direct", Channel: "news", Delivery: writegate.Direct}}})
		sendLive(t, writer, "acme", "news", 1)
		testkit.Equal(t, "step", c.sees("1").Step, "")

		late := dial(t, n.url+"/acme/news?cursor="+c.cursor, key()).subscribed()
		testkit.Equal(t, "cursor", late.cursor, c.cursor)
		sendLive(t, writer, "acme", "news", 2)
		c.sees("2")
		late.sees("2")
		n.Drain(t)
		testkit.Equal(t, "events at the sink", len(sink.Messages()), 1)
	})
}

func TestLiveEventsBehindPgBouncer(t *testing.T) {
	t.Parallel()
	s := testkit.Pooled(t)
	c := dialSSE(t, newServer(t, relaytest.Restricted(s), options{live: true}).url+"/acme/news", key()).subscribed()
	sendLive(t, relaytest.Running(t, s, writegate.EventConfig{}), "acme", "news", `a "b" \ {c}`)
	c.sees(`"a \"b\" \\ {c}"`)
}

// wire is a broker with one listener, which keeps what it has carried.
type wire struct {
	hints chan string
	all   sync.Map
}

func (w *wire) Announce(ctx context.Context, hint string) error {
	w.all.Store(hint, true)
	select {
	case w.hints <- hint:
	case <-ctx.Done():
	}
	return nil
}

func (w *wire) Listen(ctx context.Context, hear func(string)) error {
	for {
		select {
		case hint := <-w.hints:
			hear(hint)
		case <-ctx.Done():
			return nil
		}
	}
}

type deaf struct{ *wire }

func (deaf) Listen(context.Context, func(string)) error { return errors.ErrUnsupported }

func TestABrokerCarriesLiveHintsThatNameNothing(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		w := &wire{hints: make(chan string, 100)}
		n := newServer(t, s, options{live: true, events: writegate.EventConfig{Broker: w, PollEvery: time.Hour}})
		c := dialSSE(t, n.url+"/acme/news", key()).subscribed()
		writer := relaytest.Running(t, s, writegate.EventConfig{Broker: deaf{w}})
		for i := range 3 {
			sendLive(t, writer, "acme", "news", i)
			c.sees(strconv.Itoa(i))
		}
		for hint := range w.all.Range {
			kind, node, _ := strings.Cut(hint.(string), " ")
			if kind != "live" && kind != "numbered" || len(node) != 26 {
				t.Errorf("the hint %q says more than its kind and its node", hint)
			}
		}
	})
}

func TestLiveEventsCrossProcesses(t *testing.T) {
	if s, ok := testkit.InChild[testkit.Site](); ok {
		sendLive(t, relaytest.New(t, s, writegate.Config{}), "acme", "news", "from afar")
		return // Shutdown waits for the write.
	}
	t.Parallel()
	s := testkit.SQLite(t)
	n := newServer(t, s, options{live: true, events: writegate.EventConfig{PollEvery: time.Hour}})
	c := dialSSE(t, n.url+"/acme/news", key()).subscribed()
	testkit.StartChild(t, s)
	c.sees(`"from afar"`)
}

func TestLiveEventsGoOnAfterACrashEmptiesTheirTables(t *testing.T) {
	t.Parallel()
	s := testkit.Postgres(t)
	n := newServer(t, s, options{live: true})
	c := dialSSE(t, n.url+"/acme/news", key()).subscribed()
	for i := range 3 {
		sendLive(t, n.Node, "acme", "news", i)
		c.sees(strconv.Itoa(i))
	}
	testkit.Equal(t, "rows seen outside a tenant", pgtest.Value[int](t, s.AppURL, `SELECT count(*) FROM writegate.live_events`), 0)
	s.Exec(t, `DELETE FROM writegate.live_ticks; DELETE FROM writegate.live_events`)
	sendLive(t, n.Node, "acme", "news", "again")
	c.sees(`"again"`)
}
