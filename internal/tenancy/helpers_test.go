package tenancy_test

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

const acme, globex = "acme", "globex"

// eachPair runs test with two databases of each kind.
func eachPair(t *testing.T, test func(t *testing.T, from, to testkit.Site)) {
	testkit.Each(t, func(t *testing.T, from testkit.Site) {
		if from.IsSQLite() {
			test(t, from, testkit.SQLite(t))
		} else {
			test(t, from, testkit.Postgres(t))
		}
	})
}

// world is what lies outside the databases.
type world struct {
	mu sync.Mutex
	// sent counts effects by their keys, and delivered events by their ids.
	sent, delivered map[string]int
	// hold, if set, is called in each handler, send and delivery.
	hold func(place string)
}

func newWorld() *world { return &world{sent: map[string]int{}, delivered: map[string]int{}} }

func (w *world) pass(place string) {
	if w.hold != nil {
		w.hold(place)
	}
}

func (w *world) note(counts map[string]int, key string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	counts[key]++
}

func (w *world) read(counts map[string]int) map[string]int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(counts)
}

func (w *world) Publish(_ context.Context, m writegate.Message) error {
	w.pass("delivery")
	w.note(w.delivered, m.ID)
	return nil
}

// node is a small service. Its counters are rows of notes.
type node struct {
	testkit.Site
	gate *writegate.Gate
	desk *operator.Desk
	// add takes the short path, and addLeased the long one. Each counts, starts a job and emits an event.
	add, addLeased, outside *writegate.Action[string, receipt]
	job                     *writegate.TurnType[string, int64]
}

type receipt struct{ Count, Token int64 }

const callCounter, jobCounter = 1, 2

func increase(ctx context.Context, db writegate.DB, counter int) (n int64, err error) {
	err = db.Tx().QueryRowContext(ctx, `INSERT INTO notes (tenant, id, revision) VALUES (current_tenant(), $1, 1)
		ON CONFLICT (tenant, id) DO UPDATE SET revision = notes.revision + 1 RETURNING revision`, counter).Scan(&n)
	return n, err
}

func (n *node) counter(t *testing.T, tenant string, counter int) int64 {
	t.Helper()
	return testkit.Value[int64](t, n.Site, `SELECT coalesce(max(revision), 0) FROM notes WHERE tenant = $1 AND id = $2`, tenant, counter)
}

func nameNotes(t testing.TB, s testkit.Site) {
	if s.IsSQLite() {
		s.Exec(t, `INSERT OR REPLACE INTO writegate_tenant_tables VALUES ('notes', 'tenant')`)
	}
}

func newNode(t *testing.T, s testkit.Site, w *world) *node {
	nameNotes(t, s)
	n := &node{Site: s, gate: s.Gate(t, writegate.Config{
		Secrets: []string{"shared by both sides"}, Turns: writegate.TurnConfig{PollEvery: 20 * time.Millisecond, ClaimLife: time.Minute},
		Events: writegate.EventConfig{PollEvery: 20 * time.Millisecond, Sinks: map[string]writegate.Sink{"world": w}, SinkTimeout: time.Minute},
	})}
	n.desk = operator.New(n.gate)
	var err error
	n.job, err = writegate.DefineTurn(n.gate, writegate.TurnSpec[string, int64]{Name: "job", Run: func(ctx context.Context, turn *writegate.Turn, in string) (int64, error) {
		if _, err := writegate.Perform(ctx, turn, "send", writegate.Effect[bool]{Timeout: time.Minute, Send: func(_ context.Context, a writegate.Attempt) (bool, error) {
			w.pass("send")
			w.note(w.sent, a.Key)
			return true, nil
		}}); err != nil {
			return 0, err
		}
		if in == "await" {
			if _, _, err := writegate.Await[bool](ctx, turn, "go", time.Hour); err != nil {
				return 0, err
			}
		}
		return writegate.TxStep(ctx, turn, "count", func(ctx context.Context, db writegate.DB) (int64, error) { return increase(ctx, db, jobCounter) })
	}})
	testkit.Must(t, err)
	define := func(s writegate.Spec[string, receipt]) *writegate.Action[string, receipt] {
		s.Authorize, s.Idempotency, s.Timeout = writegate.Anyone[string], &writegate.Idempotency[string]{Required: true}, time.Minute
		action, err := writegate.Define(n.gate, s)
		testkit.Must(t, err)
		return action
	}
	add := func(ctx context.Context, c *writegate.Call, in string) (receipt, error) {
		w.pass("call")
		count, err := increase(ctx, c, callCounter)
		if err == nil {
			_, err = n.job.Start(ctx, c, in, writegate.StartOptions{})
		}
		return receipt{count, c.FencingToken()}, errors.Join(err, c.Emit(writegate.Event{Name: "added", Channel: "notes", Data: count}))
	}
	n.add = define(writegate.Spec[string, receipt]{Name: "add", Execute: add})
	n.addLeased = define(writegate.Spec[string, receipt]{
		Name: "add.leased", Execute: add, Lease: &writegate.Lease[string]{Key: func(*writegate.Call, string) string { return "counter" }},
	})
	n.outside = define(writegate.Spec[string, receipt]{
		Name: "outside", Transaction: writegate.Transaction[string, receipt]{None: true},
		Execute: func(context.Context, *writegate.Call, string) (receipt, error) {
			w.pass("outside")
			return receipt{Count: 7}, nil
		},
	})
	return n
}

func (n *node) run(t *testing.T) *node {
	done := make(chan error)
	go func() { done <- n.gate.Run(t.Context()) }()
	t.Cleanup(func() { <-done })
	return n
}

func request(tenant, key string) writegate.Request {
	return writegate.Request{Actor: writegate.User("ada"), Tenant: tenant, IdempotencyKey: key}
}

func (n *node) mustAdd(t *testing.T, tenant, key, in string) writegate.Result[receipt] {
	t.Helper()
	result, err := n.add.Do(t.Context(), request(tenant, key), in)
	testkit.Must(t, err)
	return result
}

func (n *node) state(t *testing.T, tenant string) operator.TenantState {
	t.Helper()
	s, err := n.desk.ShowTenant(t.Context(), tenant)
	testkit.Must(t, err)
	return s.State
}

func export(t *testing.T, desk *operator.Desk, tenant string, freeze bool) []byte {
	t.Helper()
	var file bytes.Buffer
	_, err := desk.ExportTenant(t.Context(), tenant, &file, operator.ExportOptions{Freeze: freeze})
	testkit.Must(t, err)
	return file.Bytes()
}

func tryImport(t *testing.T, desk *operator.Desk, file []byte) error {
	_, err := desk.ImportTenant(t.Context(), bytes.NewReader(file), operator.ImportOptions{})
	return err
}

func erase(t *testing.T, desk *operator.Desk, tenant string) error {
	_, err := desk.EraseTenant(t.Context(), tenant, operator.EraseOptions{})
	return err
}

func deskOf(t testing.TB, s testkit.Site) *operator.Desk {
	nameNotes(t, s)
	return operator.New(s.Gate(t, writegate.Config{}))
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func refusedAsFrozen(t *testing.T, what string, err error) {
	t.Helper()
	if e, ok := errors.AsType[*writegate.Error](err); !ok || e.Code != writegate.CodeMaintenance || !e.Retryable || e.RetryAfter != time.Second {
		t.Errorf("%s: got %v, want a retryable refusal", what, err)
	}
}
