package turn_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

func (n *node) status(id string) wg.TurnStatus {
	n.t.Helper()
	s, err := n.job.Status(n.t.Context(), acme, id)
	testkit.Must(n.t, err)
	return s
}

// ends waits until the turn has finished, including its OnAbort.
func (n *node) ends(id string, want wg.TurnState) {
	n.t.Helper()
	testkit.Eventually(n.t, "the turn has finished", func() bool { s := n.status(id); return s.State.Finished() && !s.Aborting })
	testkit.Equal(n.t, "state", n.status(id).State, want)
}

var actions atomic.Int64

func (n *node) do(execute func(ctx, *wg.Call) error) error {
	return n.act(fmt.Sprint("action", actions.Add(1)), acme, execute)
}

// claims takes the ready turns of version 1, as a node without OnAbort does.
func (n *node) claims(most int, life time.Duration) []store.ClaimedTurn {
	n.t.Helper()
	got, err := n.store.ClaimTurns(n.t.Context(), store.TurnAsk{
		Definitions: []store.Definition{{Name: "job", Version: 1}}, Workers: limit.NewShare(limit.Rule{Size: most}).Plan(), Life: life,
	})
	testkit.Must(n.t, err)
	return got.Turns
}

// endAsReleased cancels or fails a turn with the first release's statements.
func endAsReleased(t *testing.T, s testkit.Site, id, state string) {
	t.Helper()
	switch {
	case s.IsSQLite():
		s.Exec(t, fmt.Sprintf(`begin immediate;
			update writegate_turns set state = '%s', lane = null, due_at = null, claim = null, reason = '' where id = '%s';
			update writegate_turns set holds_key = 0, finished_at = %[3]d, expires_at = %[3]d + keep where id = '%[2]s'; commit`, state, id, time.Now().UnixMicro()))
	case state == store.TurnCancelled:
		s.Exec(t, `SELECT writegate.change_turn('acme', $1, 'cancel', '', '', '{r,a,k,i,t,i,committed,"","",""}')`, id)
	default:
		s.Exec(t, `SELECT writegate.release_turn(tenant, id, claim, $2, '', 0, '', '', '', 0, NULL) FROM writegate.turns WHERE id = $1`, id, state)
	}
}

func TestACancelledStepKeepsItsOrderKeyUntilItReturns(t *testing.T) {
	test := func(t *testing.T, s testkit.Site) {
		var j journal
		running, stopping := newBarrier(t), newBarrier(t)
		n := newNode(t, s, setup{}, func(c ctx, turn *wg.Turn, in string) (string, error) {
			return wg.Step(c, turn, "think", func(c ctx) (string, error) {
				if in == "first" {
					running.reach()
					<-c.Done() // Long before the first renewal.
					stopping.hold()
				}
				j.add(in)
				return in, nil
			})
		})
		other := newNode(t, s, setup{idle: true}, echo)
		first, second := n.startIn(acme, "first", wg.StartOptions{OrderKey: "k"}), n.startIn(acme, "second", wg.StartOptions{OrderKey: "k"})
		running.wait(t)
		cancel := func(c ctx, call *wg.Call) error { return other.job.CancelIn(c, call, first) }
		is(t, other.do(func(c ctx, call *wg.Call) error { return errors.Join(cancel(c, call), errLost) }), errLost)
		testkit.Equal(t, "state after a rollback", n.status(first).State, wg.TurnRunning)
		testkit.Must(t, other.do(cancel))
		_, err := other.job.Wait(t.Context(), acme, first)
		is(t, err, wg.ErrTurnCancelled)
		is(t, other.do(cancel), wg.ErrTurnState)
		is(t, n.SignalTurn(t.Context(), acme, first, "approve", true), wg.ErrTurnState)
		stopping.wait(t)
		n.yields(n.start("no key"), "no key")
		testkit.Equal(t, "states", []wg.TurnState{n.status(first).State, n.show(first).State, n.status(second).State},
			[]wg.TurnState{wg.TurnCancelled, wg.TurnCancelled, wg.TurnPending})
		stopping.open()
		n.yields(second, "second")
		j.is(t, "no key", "first", "second")
		testkit.Equal(t, "audit rows", s.Count(t, s.Table("audit")+` WHERE action = 'writegate.turn.cancel' AND actor_id = 'operator'`), 1)
	}
	testkit.Each(t, test)
	t.Run("pooled", func(t *testing.T) { t.Parallel(); test(t, testkit.Pooled(t)) })
}

func TestACancelledRunThatNeverEndsGivesItsKeyUp(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newNode(t, s, setup{idle: true}, echo)
		var ids [3]string
		for i := range ids {
			ids[i] = n.startIn(acme, "", wg.StartOptions{OrderKey: "k"})
		}
		held := n.claims(5, time.Hour)[0]
		for i, free := range []func(){
			func() { n.change(ids[0], operator.CancelTurn) },
			func() {
				_, err := n.store.RenewTurns(t.Context(), []store.Fence{held.Fence}, -time.Second)
				testkit.Must(t, err)
			},
		} {
			n.change(ids[i], operator.CancelTurn)
			testkit.Equal(t, "claims while it is stopping", len(n.claims(5, time.Hour)), 0)
			free()
			held = n.claims(5, time.Hour)[0]
			testkit.Equal(t, "next", held.Turn, ids[i+1])
			n.ends(ids[i], wg.TurnCancelled)
		}
	})
}

func TestOnAbortParksHoldsTheKeyAndIsAllThatARetryRepeats(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		var mended atomic.Bool
		var runs atomic.Int64
		o := setup{spec: spec{Errors: []error{errBounce}, OnAbort: func(c ctx, turn *wg.Turn, _ string, cause error) error {
			_, err := wg.Step(c, turn, "charge", func(ctx) (int, error) {
				if !mended.Load() {
					return 0, wg.Permanent(errLost)
				}
				for _, name := range []string{"charge", "tools[1]/call", "mail", "never"} {
					got, ok, err := wg.Recorded[string](turn, name)
					j.add(fmt.Sprint(got, " ", ok, err))
				}
				return j.add(fmt.Sprint(errors.Is(cause, errBounce), errors.Is(cause, wg.ErrTurnFailed), errors.Is(cause, wg.ErrTurnCancelled))), nil
			})
			return err
		}}}
		n := newNode(t, s, o, func(c ctx, turn *wg.Turn, in string) (string, error) {
			if in == "next" {
				return in, nil
			}
			runs.Add(1)
			_, _ = new(journal).step(c, turn, "charge")
			_, _ = wg.Each(c, turn, "tools", []int{1, 2}, 0, func(c ctx, turn *wg.Turn, _ int) (string, error) { return new(journal).step(c, turn, "call") })
			return wg.Perform(c, turn, "mail", new(journal).effect(wg.Permanent(errBounce)))
		})
		key := wg.StartOptions{OrderKey: "k"}
		id, unrun, next := n.startIn(acme, "", key), n.startIn(acme, "", key), n.startIn(acme, "next", key)
		n.parks(id, "abort", "the reply was lost")
		_, err := n.job.Wait(t.Context(), acme, id)
		is(t, err, errBounce)
		is(t, n.job.Cancel(t.Context(), acme, id), wg.ErrTurnState)
		testkit.Must(t, n.job.Cancel(t.Context(), acme, unrun))
		testkit.Equal(t, "states", []wg.TurnState{n.status(id).State, n.show(id).Aborting, n.show(unrun).Aborting, n.status(next).State},
			[]wg.TurnState{wg.TurnParked, wg.TurnFailed, "", wg.TurnPending})
		mended.Store(true)
		for range 2 {
			n.change(id, operator.RetryTurn)
			n.ends(id, wg.TurnFailed)
		}
		n.yields(next, "next")
		j.is(t, "charge true <nil>", "call true <nil>", " false <nil>", " false <nil>", "true true false")
		testkit.Equal(t, "runs", runs.Load(), 1)
		testkit.Equal(t, "step", n.status(id).Step, "mail")
	})
}

func TestRecordedNeverHidesADoubtAndAnOperatorCanGiveOnAbortUp(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		n := newNode(t, s, setup{spec: spec{OnAbort: func(c ctx, turn *wg.Turn, _ string, cause error) error {
			_, sent, _ := wg.Recorded[string](turn, "mail")
			if _, err := j.step(c, turn, fmt.Sprint(sent, errors.Is(cause, wg.ErrTurnCancelled))); err != nil {
				return err
			}
			_, _, _ = wg.Await[bool](c, turn, "go", 0)
			return wg.Sleep(c, turn, "for ever", time.Hour)
		}}}, performs(new(journal).effect(errLost)))
		id := n.start("")
		n.reaches(id, wg.TurnInDoubt)
		testkit.Must(t, n.job.Cancel(t.Context(), acme, id))
		testkit.Equal(t, "doubts", n.reaches(id, wg.TurnInDoubt).Doubts, []string{"mail"})
		j.is(t)
		n.change(id, operator.ResolveSent)
		n.reaches(id, wg.TurnWaiting)
		j.is(t, "true true")
		n.signal(id, "go", true)
		testkit.Equal(t, "step", n.reaches(id, wg.TurnWaiting).Step, "abort/for ever")
		changed, err := n.desk().ChangeTurns(t.Context(), operator.TurnFilter{Tenant: acme}, operator.TurnChange{Do: operator.CancelTurn})
		testkit.Must(t, err)
		testkit.Equal(t, "changed in bulk", changed, 0)
		n.change(id, operator.CancelTurn)
		n.ends(id, wg.TurnCancelled)
	})
}

func TestOnAbortSeesASendThatWasUnderWay(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		b := newBarrier(t)
		// Code without OnAbort starts it.
		id := newNode(t, s, setup{idle: true}, echo).start("")
		n := newNode(t, s, setup{spec: spec{OnAbort: func(_ ctx, turn *wg.Turn, _ string, _ error) error {
			got, _, err := wg.Recorded[string](turn, "mail")
			j.add(got)
			return err
		}}}, performs(wg.Effect[string]{Send: func(ctx, wg.Attempt) (string, error) { b.hold(); return "receipt", nil }}))
		b.wait(t)
		testkit.Must(t, n.job.Cancel(t.Context(), acme, id))
		b.open()
		n.ends(id, wg.TurnCancelled)
		j.is(t, "receipt")
	})
}

func TestAReleasedNodeSkipsNoOnAbortAndLosesNoMessage(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		n := newNode(t, s, setup{idle: true, spec: spec{Keep: time.Millisecond, OnAbort: func(_ ctx, _ *wg.Turn, in string, _ error) error {
			j.add("abort " + in)
			return nil
		}}}, func(_ ctx, _ *wg.Turn, in string) (string, error) { j.add("run " + in); return "", nil })
		id := n.deliver("k", "one", "two", "three")
		endAsReleased(t, s, id, store.TurnCancelled)
		endAsReleased(t, s, n.claims(5, time.Hour)[0].Turn, store.TurnFailed)
		testkit.Must(t, n.store.SweepTurns(t.Context()))
		testkit.Equal(t, "claims", len(n.claims(5, time.Hour)), 0)
		if !s.IsSQLite() {
			testkit.Equal(t, "released claims", s.Count(t, `writegate.claim_turns('{job}', '{1}', 5, 3600000000, '', '{}', 5)`), 0)
			endAsReleased(t, s, testkit.Value[string](t, s, `SELECT id::text FROM writegate.turns WHERE version < 0`), store.TurnCancelled)
		}
		n.work()
		testkit.Eventually(t, "the conversation is over", func() bool { return s.Count(t, s.Table("conversations")) == 0 })
		j.is(t, "abort two", "run three")
	})
}

func TestPriorityOrdersOnlyATenantsOwnReadyTurns(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newNode(t, s, setup{idle: true}, echo)
		n.startIn(acme, "low", wg.StartOptions{Priority: -store.MaxPriority})
		n.startIn(acme, "usual", wg.StartOptions{OrderKey: "k"})
		n.startIn(acme, "behind", wg.StartOptions{OrderKey: "k", Priority: store.MaxPriority})
		high := n.startIn(acme, "high", wg.StartOptions{Priority: 1})
		counts, err := n.desk().CountTurns(t.Context(), operator.TurnFilter{Tenant: acme})
		testkit.Must(t, err)
		testkit.Equal(t, "real times", counts.Backlog < time.Hour && time.Since(n.status(high).DueAt).Abs() < time.Hour, true)
		next := func(want string, r store.Release) {
			t.Helper()
			got := n.claims(1, time.Hour)[0]
			testkit.Equal(t, "next", strings.Trim(got.Input, `"`), want)
			testkit.Must(t, n.store.ReleaseTurn(t.Context(), got.Fence, r))
		}
		done := store.Release{State: store.TurnDone}
		next("high", store.Release{State: store.TurnPending})
		next("high", store.Release{State: store.TurnPending, Delay: time.Microsecond})
		next("high", store.Release{State: store.TurnParked})
		n.change(high, operator.RetryTurn)
		testkit.Equal(t, "one head start", time.Since(n.status(high).DueAt).Abs() < time.Hour, true)
		for _, want := range []string{"high", "usual", "behind", "low"} {
			next(want, done)
		}
		n.startIn(acme, "", wg.StartOptions{Priority: 9})
		n.startIn(acme, "", wg.StartOptions{Priority: 9})
		n.startIn(globex, "", wg.StartOptions{Priority: -9})
		got := n.claims(2, time.Hour)
		testkit.Equal(t, "both tenants", got[0].Tenant != got[1].Tenant, true)
		_, err = n.job.StartAlone(t.Context(), acme, "", wg.StartOptions{Priority: store.MaxPriority + 1})
		testkit.Says(t, err, "invalid")
	})
}

func TestADeadStartKeyWarnsUnlessItIsRenewed(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var log testkit.Log
		g := s.Gate(t, wg.Config{Logger: log.Logger()})
		job, err := wg.DefineTurn(g, spec{Name: "job", Run: echo})
		testkit.Must(t, err)
		start := func(renew bool) (id string) {
			testkit.Must(t, g.System(t.Context(), "test", func(c ctx, db wg.DB) (err error) {
				id, err = job.StartIn(c, db, acme, "", wg.StartOptions{StartKey: "k", Renew: renew})
				return err
			}))
			return id
		}
		first := start(false)
		testkit.Equal(t, "a live turn", start(true), first)
		testkit.Must(t, job.Cancel(t.Context(), acme, first))
		testkit.Equal(t, "a dead turn", start(false), first)
		alone, err := job.StartAlone(t.Context(), acme, "", wg.StartOptions{StartKey: "k"})
		testkit.Must(t, err)
		testkit.Equal(t, "alone", alone, first)
		second := start(true)
		testkit.Equal(t, "renewed", second != first && start(false) == second, true)
		testkit.Equal(t, "warnings", strings.Count(log.String(), "set Renew"), 2)
	})
}

func TestRecordedRefusesAnEachAndNamesThePathToUse(t *testing.T) {
	t.Parallel()
	onAbort := func(_ ctx, turn *wg.Turn, _ string, _ error) error {
		_, _, err := wg.Recorded[any](turn, "tools")
		return err
	}
	n := newNode(t, testkit.SQLite(t), setup{spec: spec{OnAbort: onAbort}},
		branches(1, 0, func(ctx, *wg.Turn, int) (string, error) { return "", wg.Permanent(errBounce) }))
	n.parks(n.start(""), "code", "tools[0]/call")
}
