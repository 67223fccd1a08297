package turn_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

// branches is a turn with one Each, called "tools", whose items are their indexes.
func branches(count, limit int, fn func(ctx, *wg.Turn, int) (string, error)) code {
	items := make([]int, count)
	for i := range items {
		items[i] = i
	}
	return func(c ctx, t *wg.Turn, _ string) (string, error) {
		results, err := wg.Each(c, t, "tools", items, limit, fn)
		return strings.Join(results, " "), err
	}
}

func (n *node) resolve(id, step string, op operator.TurnOp, result string) error {
	return n.desk().ChangeTurn(n.t.Context(), byID(id), operator.TurnChange{Do: op, Step: step, Result: []byte(result)})
}

func (n *node) stepState(id, name string) string {
	for _, s := range n.show(id).Steps {
		if s.Name == name {
			return s.State
		}
	}
	return ""
}

func TestBranchesRunUpToTheLimitWithStepsOfTheirOwn(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var running, most atomic.Int32
		var keys sync.Map
		three := newBarrier(t)
		send := wg.Effect[string]{Send: func(_ ctx, a wg.Attempt) (string, error) {
			if _, repeated := keys.LoadOrStore(a.Key, true); repeated {
				t.Error("two sends have one key")
			}
			return "", nil
		}}
		each := branches(6, 3, func(c ctx, turn *wg.Turn, i int) (string, error) {
			_, _ = wg.Step(c, turn, "meet", func(ctx) (int, error) {
				defer running.Add(-1)
				if n := running.Add(1); n >= 3 {
					most.Store(max(most.Load(), n))
					three.open()
				}
				three.hold()
				return 0, nil
			})
			_, _ = wg.TxStep(c, turn, "save", func(c ctx, db wg.DB) (int, error) {
				return 0, errors.Join(addNote(c, db, i), turn.Emit(wg.Event{Name: "saved", Channel: "notes"}))
			})
			_, _ = wg.Perform(c, turn, "call", send)
			inner, err := wg.Each(c, turn, "parts", []string{"a", "b"}, 0, func(c ctx, turn *wg.Turn, part string) (string, error) {
				_, _ = wg.Perform(c, turn, "call", send)
				return part, wg.Sleep(c, turn, "rest", time.Duration(6-i)*5*time.Millisecond)
			})
			return fmt.Sprint(i, inner), err
		})
		n := newNode(t, s, setup{}, func(c ctx, turn *wg.Turn, in string) (string, error) {
			_, _ = wg.Perform(c, turn, "tools[0]/call", send)
			return each(c, turn, in)
		})
		id := n.start("")
		n.yields(id, "0 [a b] 1 [a b] 2 [a b] 3 [a b] 4 [a b] 5 [a b]")
		sends := 0
		for range keys.Range {
			sends++
		}
		testkit.Equal(t, "most at once, sends and notes", []int{int(most.Load()), sends, s.Count(t, "notes")}, []int{3, 19, 6})
		testkit.Equal(t, "a nested step", n.stepState(id, "tools[5]/parts[1]/rest"), "done")
	})
}

func TestSignalsReachBranchesByNameOrPath(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		late := newBarrier(t)
		n := newNode(t, s, setup{idle: true}, branches(5, 1, func(c ctx, turn *wg.Turn, i int) (string, error) {
			if i == 4 {
				_, _ = wg.Step(c, turn, "slow", func(ctx) (int, error) { late.hold(); return 0, nil })
			}
			name := []string{"early", "meanwhile", "ok", "ok", "ok"}[i]
			answer, _, err := wg.Await[string](c, turn, name, 0)
			return answer, err
		}))
		id := n.start("")
		n.signal(id, "early", "a")
		n.work()
		late.wait(t)
		n.signal(id, "meanwhile", "b")
		late.open()
		n.reaches(id, wg.TurnWaiting)
		testkit.Equal(t, "where it waits", n.show(id).Step, "tools[2]/ok")
		n.signal(id, "tools[3]/ok", "d")
		is(t, n.SignalTurn(t.Context(), acme, id, "tools[3]/ok", "other"), wg.ErrTurnState)
		n.signal(id, "ok", "all")
		n.yields(id, "a b all d all")
	})
}

func TestASignalForABranchIsNotLostWhileTheTurnRuns(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		b := newBarrier(t)
		n := newNode(t, s, setup{at: func(point string) error {
			if point == "before release" {
				b.hold()
			}
			return nil
		}}, branches(3, 0, func(c ctx, turn *wg.Turn, i int) (string, error) {
			_, _, _ = wg.Await[int](c, turn, "go", []time.Duration{0, 0, -1}[i])
			return "", wg.Sleep(c, turn, "rest", 0)
		}))
		id := n.start("")
		b.wait(t)
		n.signal(id, "tools[1]/go", 1)
		is(t, n.SignalTurn(t.Context(), acme, id, "tools[2]/go", 1), wg.ErrTurnState)
		b.open()
		testkit.Eventually(t, "the branch goes on", func() bool { return n.stepState(id, "tools[1]/rest") == "done" })
	})
}

func TestAnApprovalDoesNotWaitForALongStepInAChild(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		long := newBarrier(t)
		var n *node
		tools := branches(2, 0, func(c ctx, turn *wg.Turn, i int) (string, error) {
			if i == 0 {
				child, _ := n.job.Spawn(c, turn, "spawn", "child", wg.StartOptions{})
				return n.job.Join(c, turn, "join", child)
			}
			_, _, _ = wg.Await[bool](c, turn, "approve", 0)
			return new(journal).step(c, turn, "approved")
		})
		n = newNode(t, s, setup{idle: true}, func(c ctx, turn *wg.Turn, in string) (string, error) {
			if in == "child" {
				return wg.Step(c, turn, "work", func(ctx) (string, error) { long.hold(); return "worked", nil })
			}
			return tools(c, turn, in)
		})
		n.work()
		id := n.start("")
		long.wait(t)
		n.reaches(id, wg.TurnWaiting)
		n.signal(id, "approve", true)
		testkit.Eventually(t, "the branch goes on", func() bool { return n.stepState(id, "tools[1]/approved") == "done" })
		long.open()
		n.yields(id, "worked approved")
	})
}

func TestBranchesBehindPgBouncer(t *testing.T) {
	t.Parallel()
	var j journal
	n := newNode(t, testkit.Pooled(t), setup{}, branches(2, 0, func(c ctx, turn *wg.Turn, _ int) (string, error) {
		_, _ = j.step(c, turn, "work")
		turn.Now()
		return performs(j.effect(errLost, errLost, errLost, errLost))(c, turn, "")
	}))
	id := n.start("")
	steps := n.reaches(id, wg.TurnInDoubt).Steps
	testkit.Must(t, n.ConfirmEffect(t.Context(), acme, steps[slices.IndexFunc(steps, func(s operator.TurnStep) bool { return s.Name == "tools[0]/mail" })].Key, "confirmed"))
	testkit.Must(t, n.resolve(id, "tools[1]/mail", operator.ResolveSkip, ""))
	n.yields(id, "confirmed skipped")
}

func TestEachDoubtOfABranchIsResolvedWhileOthersGoOn(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var sends [3]journal
		n := newNode(t, s, setup{}, branches(5, 1, func(c ctx, turn *wg.Turn, i int) (string, error) {
			switch i {
			case 3:
				return "slept", wg.Sleep(c, turn, "rest", 200*time.Millisecond)
			case 4:
				answer, _, err := wg.Await[string](c, turn, "go", 0)
				return answer, err
			}
			return performs(sends[i].effect(errLost))(c, turn, "")
		}))
		id := n.start("")
		testkit.Eventually(t, "the sleep ends", func() bool { return n.stepState(id, "tools[3]/rest") == "done" })
		n.signal(id, "go", "signalled")
		testkit.Equal(t, "doubts", n.reaches(id, wg.TurnInDoubt).Doubts, []string{"tools[0]/mail", "tools[1]/mail", "tools[2]/mail"})
		testkit.Must(t, n.resolve(id, "tools[2]/mail", operator.ResolveSkip, ""))
		is(t, n.resolve(id, "tools[2]/mail", operator.ResolveResend, ""), wg.ErrTurnState)
		testkit.Must(t, n.resolve(id, "tools[1]/mail", operator.ResolveResend, ""))
		testkit.Must(t, n.resolve(id, "tools[0]/mail", operator.ResolveSent, `"found"`))
		n.yields(id, "found ok skipped slept signalled")
		testkit.Equal(t, "sends", []int{len(sends[0].all()), len(sends[1].all()), len(sends[2].all())}, []int{1, 2, 1})
	})
}

func TestASuspensionOutranksAFailureAndOneRetryReopensAll(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var mended atomic.Bool
		n := newNode(t, s, setup{}, branches(3, 1, func(c ctx, turn *wg.Turn, i int) (string, error) {
			if i == 2 {
				answer, _, err := wg.Await[string](c, turn, "go", 0)
				return answer, err
			}
			return wg.Step(c, turn, "work", func(ctx) (string, error) {
				if mended.Load() {
					return "ok", nil
				}
				return "", wg.Permanent(errBounce)
			})
		}))
		id := n.start("")
		n.reaches(id, wg.TurnWaiting)
		n.signal(id, "go", "went")
		testkit.Says(t, errors.New(n.reaches(id, wg.TurnFailed).Error), `"tools[0]/work"`)
		mended.Store(true)
		n.change(id, operator.RetryTurn)
		n.yields(id, "ok ok went")
	})
}

func TestABranchRunsOutOfAttemptsWhileOthersProgress(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var tries, sends journal
		var mended atomic.Bool
		down := wg.NotSent(errLost)
		n := newNode(t, s, setup{spec: spec{Attempts: 3, Backoff: time.Millisecond, MaxBackoff: time.Millisecond}},
			branches(3, 0, func(c ctx, turn *wg.Turn, i int) (string, error) {
				switch i {
				case 0:
					return wg.Step(c, turn, "work", func(ctx) (string, error) {
						if tries.add("try"); !mended.Load() {
							return "", errLost
						}
						return "ok", nil
					})
				case 1:
					return performs(sends.effect(down, down, down))(c, turn, "")
				}
				for k := 0; !mended.Load(); k++ {
					if err := wg.Sleep(c, turn, strconv.Itoa(k), time.Millisecond); err != nil {
						return "", err
					}
				}
				return "ok", nil
			}))
		id := n.start("")
		n.parks(id, "attempts")
		if got := len(tries.all()); got > 3 {
			t.Errorf("the step was tried %d times", got)
		}
		mended.Store(true)
		testkit.Eventually(t, "the turn is done", func() bool {
			_ = n.resolve(id, "", operator.RetryTurn, "") // Either branch may have run out first.
			return n.show(id).State == wg.TurnDone
		})
		testkit.Equal(t, "sends", len(sends.all()), 4)
	})
}

func TestABranchKeepsItsPauseWhenAnotherWakesTheTurn(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		n := newNode(t, s, setup{spec: spec{Backoff: time.Hour}}, branches(2, 1, func(c ctx, turn *wg.Turn, i int) (string, error) {
			if i == 0 {
				return wg.Step(c, turn, "work", func(ctx) (string, error) { j.add("try"); return "", errLost })
			}
			_, _, _ = wg.Await[int](c, turn, "go", 0)
			return j.step(c, turn, "after")
		}))
		id := n.start("")
		testkit.Eventually(t, "the turn backs off", func() bool { return n.show(id).Failures == 1 })
		n.signal(id, "go", 1)
		testkit.Eventually(t, "the other branch goes on", func() bool { return n.stepState(id, "tools[1]/after") == "done" })
		j.is(t, "try", "after")
	})
}

func TestMistakesInBranchesParkTheTurn(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		var runs sync.Map
		n := newNode(t, s, setup{spec: spec{Attempts: 2}}, func(c ctx, outer *wg.Turn, mistake string) (string, error) {
			_, replay := runs.LoadOrStore(mistake, true)
			if mistake == "moved" && !replay {
				_, _ = wg.Perform(c, outer, "mail", j.effect())
				return "", errLost
			}
			_, _ = wg.Each(c, outer, "tools", []bool{false, mistake == "items" && replay}, 0, func(c ctx, turn *wg.Turn, _ bool) (string, error) {
				switch mistake {
				case "outer":
					return j.step(c, outer, "work")
				case "panic":
					panic("oh no")
				case "renamed", "moved":
					_, _ = wg.Perform(c, turn, fmt.Sprint("mail ", replay), j.effect())
				}
				return "", wg.Sleep(c, turn, "rest", 20*time.Millisecond)
			})
			return "", nil
		})
		n.parks(n.start("outer"), "code", "the *Turn that it is given")
		n.parks(n.start("panic"), "attempts", "oh no")
		n.parks(n.start("items"), "diverged", "other items")
		n.parks(n.start("moved"), "diverged", `["mail"]`)
		j.is(t, "send")
		id := n.start("renamed")
		n.parks(id, "diverged", "]/mail false")
		testkit.Eventually(t, "the turn is done", func() bool {
			_ = n.resolve(id, "", operator.ProceedTurn, "")
			return n.show(id).State == wg.TurnDone
		})
		testkit.Equal(t, "sends", len(j.all()), 5)
	})
}

func TestALateOutcomeWakesAnyBranch(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newNode(t, s, setup{idle: true}, echo)
		id, c := n.start(""), t.Context()
		claim := func() store.Fence {
			got, err := n.store.ClaimTurns(c, store.TurnAsk{Definitions: []store.Definition{{Name: "job", Version: 1}}, Life: time.Minute, Workers: limit.NewShare(limit.Rule{Size: 1}).Plan()})
			testkit.Must(t, err)
			return got.Turns[0].Fence
		}
		f := claim()
		release := store.Release{State: store.TurnInDoubt, Step: "a"}
		for _, step := range []string{"a", "b"} {
			testkit.Must(t, n.store.RecordIntent(c, f, store.Intent{Step: step, Key: step, Number: 1}))
			release.Stops = append(release.Stops, store.Stop{Step: step, State: store.TurnInDoubt})
		}
		testkit.Must(t, n.store.ReleaseTurn(c, f, release))
		testkit.Equal(t, "state", n.show(id).State, wg.TurnInDoubt)
		testkit.Must(t, n.store.RecordOutcome(c, f, store.Outcome{Step: "b", Number: 1, Outcome: store.NotSent}))
		testkit.Equal(t, "state", n.show(id).State, wg.TurnPending)
	})
}

// BenchmarkBranches reports the time for each branch, which should not grow with their number.
func BenchmarkBranches(b *testing.B) {
	kinds := map[string]func(ctx, *wg.Turn, int) (string, error){
		"sleep": func(c ctx, t *wg.Turn, _ int) (string, error) { return "", wg.Sleep(c, t, "rest", 5*time.Millisecond) },
		"effect": func(c ctx, t *wg.Turn, _ int) (string, error) {
			_, _ = wg.Perform(c, t, "call", wg.Effect[int]{Send: func(context.Context, wg.Attempt) (int, error) { return 1, nil }})
			return "", wg.Sleep(c, t, "replay", 5*time.Millisecond)
		},
	}
	for name, site := range map[string]func(testing.TB) testkit.Site{"sqlite": testkit.SQLite, "postgres": testkit.Postgres} {
		for kind, branch := range kinds {
			for _, count := range []int{100, 1000} {
				b.Run(fmt.Sprint(name, "/", kind, "/", count), func(b *testing.B) {
					each, done := branches(count, 50, branch), make(chan struct{}, 1)
					n := newNode(b, site(b), setup{}, func(c ctx, t *wg.Turn, in string) (string, error) {
						_, err := each(c, t, in)
						if err == nil {
							done <- struct{}{}
						}
						return "", err
					})
					for b.Loop() {
						n.start("")
						testkit.Receive(b, "the branches", done)
					}
					b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*count), "µs/branch")
				})
			}
		}
	}
}
