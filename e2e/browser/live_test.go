package browser_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/browser"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/relaytest"
	"github.com/writegate/writegate/realtime"
)

const livePage = `<!doctype html><link rel="icon" href="data:,"><script>
const tokens = [], source = new EventSource("/events");
let done = false;
source.addEventListener("token", e => tokens.push({ at: Date.now(), cursor: e.lastEventId, ...JSON.parse(e.data) }));
source.addEventListener("done", () => done = true);
</script>`

// watchAnswer runs a step on one node, and returns when a tab that watches through
// another has the stored event which follows it.
func watchAnswer(t testing.TB, s testkit.Site, step func(ctx context.Context, publish func(any) error) error) *browser.Tab {
	front, worker := relaytest.Running(t, s, writegate.EventConfig{}), relaytest.New(t, s, writegate.Config{})
	stream, err := writegate.DefineStream(front.Gate, writegate.StreamSpec[struct{}]{
		Name: "chat", Live: true, Authentication: writegate.AuthNone("the test's chat is public"),
		Tenant:    func(context.Context, *writegate.Call, struct{}) (string, error) { return "acme", nil },
		Channel:   func(struct{}) string { return "chat" },
		Authorize: func(context.Context, *writegate.Call, struct{}, string) error { return nil },
	})
	testkit.Must(t, err)
	hub, err := realtime.NewHub(realtime.Config{})
	testkit.Must(t, err)
	mux := http.NewServeMux()
	mux.Handle("GET /events", realtime.Handle(hub, stream))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, livePage) })
	server := httptest.NewServer(mux)
	t.Cleanup(func() { hub.Close(); server.Close() })

	answer, err := writegate.DefineTurn(worker.Gate, writegate.TurnSpec[int, int]{
		Name: "answer",
		Run: func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) {
			if _, err := writegate.Step(ctx, turn, "model", func(ctx context.Context) (int, error) {
				return 0, step(ctx, func(data any) error {
					return turn.Publish(ctx, writegate.Event{Name: "token", Channel: "chat", Data: data})
				})
			}); err != nil {
				return 0, err
			}
			return writegate.TxStep(ctx, turn, "save", func(context.Context, writegate.DB) (int, error) {
				return 0, turn.Emit(writegate.Event{Name: "done", Channel: "chat"})
			})
		},
	})
	testkit.Must(t, err)
	worker.Start(t)
	tab := browser.Open(t, server.URL)
	tab.WaitFor("source.readyState === EventSource.OPEN")
	id, err := answer.StartAlone(t.Context(), "acme", 0, writegate.StartOptions{})
	testkit.Must(t, err)
	_, err = answer.Wait(t.Context(), "acme", id)
	testkit.Must(t, err)
	tab.WaitFor("done")
	return tab
}

func TestABrowserSeesThatAStepHasStartedAgain(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		tries := 0
		tab := watchAnswer(t, s, func(_ context.Context, publish func(any) error) error {
			if tries++; tries == 1 {
				return errors.Join(publish("Hul"), errors.New("the model hung up"))
			}
			return errors.Join(publish("Hello,\n"), publish("wörld"))
		})
		got := browser.Eval[[]string](tab, "tokens.map(t => [t.attempt > tokens[0].attempt, t.seq, t.data].join(' '))")
		testkit.Equal(t, "tokens", got, []string{"false 1 Hul", "true 1 Hello,\n", "true 2 wörld"})
		testkit.Equal(t, "cursors", browser.Eval[int](tab, "new Set(tokens.map(t => t.cursor)).size"), 1)
	})
}

// BenchmarkTokenToBrowser measures from Publish to the page's listener, at about 100 tokens
// a second. Both ends read this machine's clock, in whole milliseconds.
func BenchmarkTokenToBrowser(b *testing.B) {
	relaytest.EachStore(b, func(b *testing.B, open func(testing.TB) testkit.Site) {
		tab := watchAnswer(b, open(b), func(_ context.Context, publish func(any) error) (err error) {
			for i := 0; i < b.N && err == nil; i++ {
				err = publish(time.Now().UnixMilli())
				time.Sleep(10 * time.Millisecond)
			}
			return err
		})
		delays := browser.Eval[[]float64](tab, "tokens.map(t => t.at - t.data)")
		testkit.Equal(b, "tokens that arrived", len(delays), b.N)
		slices.Sort(delays)
		b.ReportMetric(0, "ns/op")
		for _, p := range []int{50, 99, 100} {
			b.ReportMetric(delays[(len(delays)-1)*p/100], fmt.Sprintf("p%d-ms", p))
		}
	})
}
