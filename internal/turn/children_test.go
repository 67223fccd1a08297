package turn_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

// family is a node whose turn does what its input says. "a>b" spawns b and then does a.
func family(t *testing.T, s testkit.Site, o setup) *node {
	var n *node
	o.idle, o.Errors = true, []error{errBounce}
	n = newNode(t, s, o, func(c ctx, turn *wg.Turn, in string) (_ string, err error) {
		own, rest, _ := strings.Cut(in, ">")
		id := turn.ID()
		if rest != "" {
			options := map[string]wg.StartOptions{"keyed": {StartKey: "k"}, "ordered": {OrderKey: "k"}}[rest]
			if id, err = n.job.Spawn(c, turn, "spawn", rest, options); err != nil {
				return "", err
			}
		}
		switch own {
		case "join":
			return n.job.Join(c, turn, "join", id)
		case "handle":
			_, err := n.job.Join(c, turn, "join", id)
			return fmt.Sprint(errors.Is(err, wg.ErrTurnFailed), errors.Is(err, errBounce), errors.Is(err, wg.ErrTurnCancelled)), nil
		case "fail":
			return "", wg.Permanent(errBounce)
		case "wait":
			_, _, err = wg.Await[bool](c, turn, "go", 0)
		}
		return own, err
	})
	n.work()
	return n
}

func (n *node) childOf(parent string) (id string) {
	n.t.Helper()
	testkit.Eventually(n.t, "the child is there", func() bool {
		list, _, err := n.desk().ListTurns(n.t.Context(), operator.TurnQuery{TurnFilter: operator.TurnFilter{Tenant: acme}})
		testkit.Must(n.t, err)
		for _, t := range list {
			if t.Parent == parent {
				id = t.ID
			}
		}
		return id != ""
	})
	return id
}

func TestJoinGivesTheResultOrTheFailure(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := family(t, s, setup{TurnConfig: wg.TurnConfig{Workers: 1}})
		n.yields(n.start("join>join>leaf"), "leaf")
		n.yields(n.start("handle>join>fail"), "true true false")
		id := n.start("handle>wait")
		n.reaches(n.childOf(id), wg.TurnWaiting)
		endAsReleased(t, s, n.childOf(id), store.TurnCancelled)
		n.yields(id, "false false true")

		id = n.start("join>fail")
		n.ends(id, wg.TurnFailed)
		n.change(id, operator.RetryTurn)
		n.ends(id, wg.TurnFailed)

		n.parks(n.start("join"), "code", "has no child")
		n.parks(n.start("join>keyed"), "code", "StartKey")
		n.parks(n.childOf(n.startIn(acme, "join>join>ordered", wg.StartOptions{OrderKey: "k"})), "code", "ancestor has that OrderKey")
	})
}

func TestACancelReachesEveryDescendantDownToTheLimit(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := family(t, s, setup{})
		id := n.start(strings.Repeat("join>", 70) + "leaf")
		count := func(where string) int { return s.Count(t, s.Table("turns")+" WHERE "+where) }
		testkit.Eventually(t, "the last one parks", func() bool { return count("state = 'parked' AND error LIKE '%64 ancestors'") == 1 })
		endAsReleased(t, s, id, store.TurnCancelled)
		testkit.Eventually(t, "all are cancelled", func() bool { return count("state = 'cancelled' AND expires_at IS NOT NULL") == store.MaxAncestors+1 })
	})
}

// cousins starts a turn with the children "a" and "b", whose own children share an order key.
func cousins(t *testing.T, s testkit.Site) (n *node, root, b, childOfB string) {
	n = newNode(t, s, setup{idle: true}, func(c ctx, turn *wg.Turn, in string) (string, error) {
		for _, child := range map[string][]string{"root": {"a", "b"}, "a": {"shared"}, "b": {"shared"}}[in] {
			_, _ = n.job.Spawn(c, turn, child, child, wg.StartOptions{OrderKey: child})
		}
		_, _, err := wg.Await[bool](c, turn, "go", 0)
		return "", err
	})
	n.work()
	root = n.start("root")
	testkit.Eventually(t, "all rest", func() bool { return s.Count(t, "writegate.turns WHERE state = 'waiting' OR lane = 'behind'") == 5 })
	b = testkit.Value[string](t, s, `SELECT id::text FROM writegate.turns WHERE order_key = 'b'`)
	return n, root, b, n.childOf(b)
}

// against runs first and then second in one action, and between them waits until rival is blocked.
func (n *node) against(s testkit.Site, rival func() error, first, second func(ctx, *wg.Call) error) {
	n.t.Helper()
	done := make(chan error, 1)
	begin := sync.OnceFunc(func() {
		go func() { done <- rival() }()
		testkit.Eventually(n.t, "the rival waits", func() bool {
			return s.Count(n.t, "pg_locks WHERE NOT granted AND pid IN (SELECT pid FROM pg_stat_activity WHERE datname = current_database())") > 0
		})
	})
	testkit.Must(n.t, n.do(func(c ctx, call *wg.Call) error {
		if err := first(c, call); err != nil {
			return err
		}
		begin()
		return second(c, call)
	}))
	testkit.Must(n.t, testkit.Receive(n.t, "the rival to return", done))
}

func TestACancelWaitsForAFinishingCousinWithoutItsOrderKey(t *testing.T) {
	t.Parallel()
	s := testkit.Postgres(t)
	n, root, b, childOfB := cousins(t, s)
	// Through the store, which does not try again after a deadlock.
	cancel := store.TurnChange{Tenant: acme, Turn: root, Op: store.OpCancel, Audit: store.Audit{Actor: store.System(), Outcome: "committed"}}
	n.against(s, func() error { return n.store.ChangeTurn(t.Context(), cancel) },
		func(c ctx, call *wg.Call) error { return call.SignalTurn(c, b, "lock", true) },
		func(c ctx, call *wg.Call) error { return n.job.CancelIn(c, call, childOfB) })
	testkit.Equal(t, "cancelled turns", s.Count(t, "writegate.turns WHERE state = 'cancelled'"), 5)
}

func TestACancelIsTriedAgainAfterADeadlockWithAnAction(t *testing.T) {
	t.Parallel()
	s := testkit.Postgres(t)
	n, root, b, _ := cousins(t, s)
	signal := func(c ctx, call *wg.Call, id string) error {
		if err := call.SignalTurn(c, id, "lock", true); !errors.Is(err, wg.ErrTurnState) {
			return err
		}
		return nil // It was the action that had to try again.
	}
	n.against(s, func() error { return n.job.Cancel(t.Context(), acme, root) },
		func(c ctx, call *wg.Call) error { return signal(c, call, b) },
		func(c ctx, call *wg.Call) error { return signal(c, call, root) })
	testkit.Equal(t, "cancelled turns", s.Count(t, "writegate.turns WHERE state = 'cancelled'"), 5)
}

func TestAChildOutlivesADoneParentAndIsKeptForALiveOne(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		n := family(t, s, setup{spec: spec{Keep: time.Millisecond, OnAbort: func(_ ctx, _ *wg.Turn, in string, _ error) error {
			j.add(in)
			return nil
		}}})
		sweepLeaves := func(want int) {
			t.Helper()
			testkit.Eventually(t, "the sweep is done", func() bool {
				testkit.Must(t, n.store.SweepTurns(t.Context()))
				return s.Count(t, s.Table("turns")) == want
			})
		}
		id := n.start("done>wait")
		child := n.childOf(id)
		n.yields(id, "done")
		n.signal(child, "go", true)
		n.yields(child, "wait")
		sweepLeaves(0)

		id = n.start("wait>wait>leaf")
		child = n.childOf(id)
		n.yields(n.childOf(child), "leaf")
		sweepLeaves(3)
		testkit.Must(t, n.job.Cancel(t.Context(), acme, id))
		sweepLeaves(0)
		testkit.Equal(t, "OnAborts", len(j.all()), 2)
	})
}

// BenchmarkChildren compares the time for each of 1,000 children with that for each of 100.
func BenchmarkChildren(b *testing.B) {
	for name, open := range map[string]func(testing.TB) testkit.Site{"sqlite": testkit.SQLite, "postgres": testkit.Postgres} {
		// With an order key they finish one by one.
		for how, key := range map[string]string{"together": "", "one_by_one": "k"} {
			b.Run(name+"/"+how, func(b *testing.B) {
				n := newNode(b, open(b), defaults(), echo)
				parent, err := wg.DefineTurn(n.Gate, wg.TurnSpec[int, int]{Name: "parent", Run: func(c ctx, t *wg.Turn, count int) (_ int, err error) {
					ids := make([]string, count)
					for i := 0; i < count && err == nil; i++ {
						ids[i], err = n.job.Spawn(c, t, fmt.Sprint("spawn ", i), "", wg.StartOptions{OrderKey: key})
					}
					for i := 0; i < count && err == nil; i++ {
						_, err = n.job.Join(c, t, fmt.Sprint("join ", i), ids[i])
					}
					return count, err
				}})
				testkit.Must(b, err)
				each := func(count int) float64 {
					id, err := parent.StartAlone(b.Context(), acme, count, wg.StartOptions{})
					testkit.Must(b, err)
					_, err = parent.Wait(b.Context(), acme, id)
					testkit.Must(b, err)
					d := n.show(id)
					return d.FinishedAt.Sub(d.CreatedAt).Seconds() * 1000 / float64(count)
				}
				each(20) // Opens the pools.
				for b.Loop() {
					few, many := each(100), each(1000)
					b.ReportMetric(many, "ms/child")
					b.ReportMetric(many/few, "ratio")
				}
			})
		}
	}
}
