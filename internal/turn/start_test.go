package turn_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

func noting(j *journal) code {
	return func(_ ctx, t *wg.Turn, in string) (string, error) { j.add(t.Tenant() + " " + in); return in, nil }
}

func TestATurnSharesTheFateOfItsAttemptAndSavepoint(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		// With this poll, only the commit can wake the worker.
		n := newNode(t, s, setup{TurnConfig: wg.TurnConfig{PollEvery: time.Hour}}, noting(&j))
		var last string
		start := func(c ctx, call *wg.Call, in, key string) (err error) {
			last, err = n.job.Start(c, call, in, wg.StartOptions{StartKey: key, OrderKey: "one"})
			return err
		}
		is(t, n.act("fails", acme, func(c ctx, call *wg.Call) error {
			return errors.Join(start(c, call, "failed", "a"), start(c, call, "failed", ""), errLost)
		}), errLost)

		conflict := !s.IsSQLite()
		testkit.Must(t, n.act("commits", acme, func(c ctx, call *wg.Call) error {
			if conflict {
				conflict = false
				return errors.Join(start(c, call, "retried", ""), &pgconn.PgError{Code: "40001"})
			}
			first := start(c, call, "first", "")
			_ = call.Savepoint(c, func(c ctx) error {
				return errors.Join(start(c, call, "undone", "a"), start(c, call, "undone", ""), errLost)
			})
			kept := call.Savepoint(c, func(c ctx) error { return start(c, call, "second", "a") })
			return errors.Join(first, kept, start(c, call, "repeated", "a"), start(c, call, "third", ""))
		}))
		n.yields(last, "third")
		j.is(t, "acme first", "acme second", "acme third")
		testkit.Equal(t, "turns", s.Count(t, s.Table("turns")), 3)
	})
}

func TestATurnBelongsToTheTenantThatItsActionEnters(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		n := newNode(t, s, setup{}, noting(&j))
		var id string
		signUp := func(key string) func(ctx, *wg.Call) error {
			return func(c ctx, call *wg.Call) (err error) {
				id, err = n.job.Start(c, call, "welcome", wg.StartOptions{StartKey: key})
				return errors.Join(err, call.EnterTenant(c, globex))
			}
		}
		testkit.Says(t, n.act("keyed", "", signUp("k")), "before EnterTenant")
		testkit.Must(t, n.act("plain", "", signUp("")))
		n.yields(id, "welcome")
		j.is(t, "globex welcome")
	})
}

func TestATxStepStartsTurns(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var n *node
		n = newNode(t, s, setup{idle: true}, func(c ctx, turn *wg.Turn, in string) (string, error) {
			if in == "child" {
				return in, nil
			}
			return wg.TxStep(c, turn, "spawn", func(c ctx, db wg.DB) (string, error) { return n.job.Start(c, db, "child", wg.StartOptions{}) })
		})
		n.work()
		child, err := n.job.Wait(n.patient(), acme, n.start("parent"))
		testkit.Must(t, err)
		n.yields(child, "child")
	})
}

func TestStartingInAnActionCostsNoRoundTrip(t *testing.T) {
	t.Parallel()
	s, proxy := testkit.Postgres(t).With("default_query_exec_mode=exec").Proxied(t)
	n := newNode(t, s, setup{idle: true}, echo)
	trips := func(name string, starts int) int {
		proxy.Reset()
		testkit.Must(t, n.act(name, acme, func(c ctx, call *wg.Call) (err error) {
			for i := 0; i < starts && err == nil; i++ {
				_, err = n.job.Start(c, call, "", wg.StartOptions{OrderKey: "one"})
			}
			return err
		}))
		return proxy.RoundTrips()
	}
	trips("warm", 1)
	testkit.Equal(t, "round trips", trips("with", 3), trips("without", 0))
	testkit.Equal(t, "turns", s.Count(t, s.Table("turns")), 4)
}

func TestAStartKeyOnTwoNodesAtOnceGivesOneExecution(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j, ids journal
		nodes := []*node{newNode(t, s, setup{}, noting(&j)), newNode(t, s, setup{}, noting(&j))}
		var starts sync.WaitGroup
		for i := range 10 {
			starts.Go(func() {
				id, err := nodes[i%2].job.StartAlone(t.Context(), acme, "a", wg.StartOptions{StartKey: "k"})
				ids.add(fmt.Sprint(id, err))
			})
		}
		starts.Wait()
		id := nodes[0].startIn(acme, "ignored", wg.StartOptions{StartKey: "k"})
		for _, got := range ids.all() {
			testkit.Equal(t, "id", got, fmt.Sprint(id, nil))
		}
		nodes[0].yields(id, "a")
		nodes[0].yields(nodes[0].startIn(globex, "b", wg.StartOptions{StartKey: "k"}), "b")
		j.is(t, "acme a", "globex b")
	})
}

func TestATurnWaitsForItsStartTime(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		soon := time.Now().Add(300 * time.Millisecond)
		n := newNode(t, s, setup{}, func(ctx, *wg.Turn, string) (string, error) { return fmt.Sprint(time.Now().Before(soon)), nil })
		later := n.startIn(acme, "", wg.StartOptions{At: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)})
		n.yields(n.startIn(acme, "", wg.StartOptions{At: soon}), "false")
		testkit.Equal(t, "runs", n.reaches(later, wg.TurnPending).Runs, 0)
	})
}

func TestABadStartIsRefusedAndFailsItsAction(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newNode(t, s, setup{idle: true}, echo)
		_, err := n.job.StartAlone(t.Context(), acme, "", wg.StartOptions{OrderKey: "a\x00"})
		_ = testkit.Code(t, err, wg.CodeInputInvalid)
		_, err = n.job.StartAlone(t.Context(), "(none)", "", wg.StartOptions{})
		_ = testkit.Code(t, err, wg.CodeInputInvalid)
		testkit.Says(t, n.act("swallows", acme, func(c ctx, call *wg.Call) error {
			_, _ = n.job.Start(c, call, strings.Repeat("a", 1<<20), wg.StartOptions{})
			return addNote(c, call, 1)
		}), `input of turn "job"`, "1 MiB")
		testkit.Says(t, n.Read(t.Context(), acme, func(c ctx, db wg.DB) error {
			_, err := n.job.Start(c, db, "", wg.StartOptions{})
			return err
		}), "works only in")
		testkit.Equal(t, "rows", s.Count(t, "notes")+s.Count(t, s.Table("turns")), 0)
	})
}

func TestDefineTurnReportsItsMistakes(t *testing.T) {
	t.Parallel()
	s := testkit.SQLite(t)
	n := newNode(t, s, setup{idle: true}, echo)
	_, err := wg.DefineTurn(n.Gate, spec{Name: "a b", Attempts: -1, Backoff: 5})
	testkit.Says(t, err, `turn "a b": Name`, "Run is missing", "Attempts", "Backoff")
	_, err = wg.DefineTurn(n.Gate, spec{Name: "job", Version: 1, Run: echo})
	testkit.Says(t, err, "already defined")
	_, err = wg.DefineTurn(testkit.NewGate(t, s.Open(t), wg.Config{}), spec{Name: "job", Run: echo})
	testkit.Says(t, err, "row-level security")
}

func TestANodeWithoutTheOwnerDoesAllButWork(t *testing.T) {
	t.Parallel()
	s := testkit.Postgres(t)
	restricted := s
	restricted.OwnerURL = ""
	n := newNode(t, restricted, setup{idle: true}, echo)
	testkit.Says(t, n.Run(t.Context()), "cannot work the turns", "OwnerURL", "StartOnly")

	n = newNode(t, restricted, setup{TurnConfig: wg.TurnConfig{StartOnly: true}}, echo)
	kept, dropped := n.start("kept"), n.start("")
	n.signal(kept, "a", 1)
	testkit.Must(t, n.job.Cancel(t.Context(), acme, dropped))
	d, err := operator.New(n.Gate).ShowTurn(t.Context(), operator.TurnFilter{Tenant: acme, ID: kept})
	testkit.Must(t, err)
	testkit.Equal(t, "steps", len(d.Steps), 1)
	_, err = operator.New(n.Gate).ShowTurn(t.Context(), byID(kept))
	testkit.Says(t, err, "owner")

	newNode(t, s, setup{}, echo)
	result, err := n.job.Wait(n.patient(), acme, kept)
	testkit.Must(t, err)
	testkit.Equal(t, "result", result, "kept")
}

func TestATurnThatRunsWhereItStartedIsAwaitedOnlyByItsOwn(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		b := newBarrier(t)
		n := newNode(t, s, setup{TurnConfig: wg.TurnConfig{PollEvery: time.Hour}}, func(_ ctx, _ *wg.Turn, in string) (string, error) {
			if in != "first" {
				b.hold()
			}
			return in, nil
		})
		n.yields(n.start("first"), "first")
		kept, cancelled := n.start("kept"), n.start("cancelled")
		testkit.Equal(t, "state", n.show(kept).State, wg.TurnRunning)
		testkit.Must(t, n.job.Cancel(t.Context(), acme, cancelled))

		other, err := wg.DefineTurn(n.Gate, spec{Name: "other", Run: echo})
		testkit.Must(t, err)
		answers := make(chan string, 4)
		for _, w := range []struct {
			job        *wg.TurnType[string, string]
			tenant, id string
		}{{n.job, acme, kept}, {n.job, acme, cancelled}, {n.job, globex, kept}, {other, acme, kept}} {
			go func() {
				result, err := w.job.Wait(t.Context(), w.tenant, w.id)
				answers <- fmt.Sprint(result, errors.Is(err, wg.ErrTurnCancelled), err == nil)
			}()
		}
		b.open()
		var got []string
		for range 4 {
			got = append(got, testkit.Receive(t, "an answer", answers))
		}
		slices.Sort(got)
		testkit.Equal(t, "answers", got, []string{"false false", "false false", "keptfalse true", "true false"})
	})
}
