package turn_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

func TestNowIsTheSameOnEveryReplay(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		runs := make(chan []time.Time, 100)
		n := newNode(t, s, setup{idle: true}, func(c ctx, turn *wg.Turn, _ string) (string, error) {
			times := []time.Time{turn.Now()}
			note := func(_ any, err error) {
				if err == nil {
					times = append(times, turn.Now())
				}
			}
			note(j.step(c, turn, "draft"))
			_, _, err := wg.Await[int](c, turn, "early", 0)
			note(nil, err)
			note(wg.Perform(c, turn, "mail", j.effect()))
			note(wg.TxStep(c, turn, "save", func(ctx, wg.DB) (int, error) { return 0, nil }))
			note(nil, wg.Sleep(c, turn, "rest", 30*time.Millisecond))
			note(branches(3, 0, func(c ctx, turn *wg.Turn, _ int) (string, error) { return j.step(c, turn, "work") })(c, turn, ""))
			_, _, err = wg.Await[int](c, turn, "go", time.Hour)
			note(nil, err)
			runs <- times
			return "", err
		})
		id := n.start("")
		n.signal(id, "early", 1)
		n.work()
		testkit.Eventually(t, "the turn awaits", func() bool { return n.show(id).Step == "go" })
		n.signal(id, "go", 1)
		d := n.reaches(id, wg.TurnDone)
		var last []time.Time
		for len(runs) > 0 {
			times := <-runs
			testkit.Equal(t, "the times of a replay", fmt.Sprint(times[:len(last)]), fmt.Sprint(last))
			last = times
		}
		if len(last) != 8 || !last[0].Equal(d.CreatedAt) || !slices.IsSortedFunc(last, time.Time.Compare) ||
			len(slices.Compact(slices.Clone(last))) != 7 || last[5].Sub(last[4]) < 30*time.Millisecond || last[7].After(d.FinishedAt) {
			t.Errorf("a turn from %v to %v saw %v", d.CreatedAt, d.FinishedAt, last)
		}
	})
}

func TestPatchedIsFalseOnlyForWhatHadPassed(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var deployed atomic.Bool
		body := func(c ctx, turn *wg.Turn, name string) (string, error) {
			_, _, _ = wg.Await[int](c, turn, "before"+name, 0)
			patched := false
			if deployed.Load() {
				_, _ = wg.Patched(c, turn, "change")
				patched, _ = wg.Patched(c, turn, "change")
			}
			_, _, _ = wg.Await[int](c, turn, "after"+name, 0)
			return fmt.Sprint(patched), wg.Sleep(c, turn, "replay", time.Millisecond)
		}
		n := newNode(t, s, setup{}, func(c ctx, turn *wg.Turn, in string) (string, error) {
			if in == "branches" {
				return branches(2, 0, func(c ctx, turn *wg.Turn, i int) (string, error) { return body(c, turn, fmt.Sprint(i)) })(c, turn, "")
			}
			return body(c, turn, "")
		})
		passed, early, mixed := n.start(""), n.start(""), n.start("branches")
		n.signal(passed, "before", 1)
		n.signal(early, "after", 1)
		n.signal(mixed, "before0", 1)
		n.signal(mixed, "after1", 1)
		testkit.Eventually(t, "the turns wait", func() bool {
			return n.stepState(passed, "after") == "open" && n.stepState(mixed, "tools[0]/after0") == "open"
		})
		n.reaches(passed, wg.TurnWaiting)
		n.reaches(mixed, wg.TurnWaiting)
		deployed.Store(true)
		n.signal(passed, "after", 1)
		n.signal(early, "before", 1)
		n.signal(mixed, "after0", 1)
		n.signal(mixed, "before1", 1)
		n.yields(passed, "false")
		n.yields(early, "true")
		n.yields(mixed, "false true")
	})
}

// renamesItsTxStep commits under another name in each of its two runs.
func renamesItsTxStep() code {
	var runs atomic.Int32
	return func(c ctx, turn *wg.Turn, _ string) (string, error) {
		run := min(int(runs.Add(1)), 2)
		_, err := wg.TxStep(c, turn, fmt.Sprint("save ", run), func(c ctx, db wg.DB) (int, error) { return 0, addNote(c, db, run) })
		if run == 1 {
			return "", errLost
		}
		return "", err
	}
}

func TestAPassedTxStepParksIfAsked(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newNode(t, s, setup{spec: spec{ParkOnPassedTxStep: true}}, renamesItsTxStep())
		id := n.start("")
		n.parks(id, "diverged", `"save 1"`)
		testkit.Equal(t, "notes", s.Count(t, "notes"), 1)
		n.change(id, operator.ProceedTurn)
		n.yields(id, "")
		testkit.Equal(t, "notes", s.Count(t, "notes"), 2)
	})
}

func TestAPassedTxStepIsLogged(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	n := &node{t: t, Gate: testkit.SQLite(t).Gate(t, wg.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})}
	var err error
	n.job, err = wg.DefineTurn(n.Gate, spec{Name: "job", Backoff: time.Millisecond, Run: renamesItsTxStep()})
	testkit.Must(t, err)
	n.work()
	n.yields(n.start(""), "")
	n.stop()
	testkit.Equal(t, "warnings", strings.Count(log.String(), `passed="[save 1]"`), 1)
}

func TestASlowStepShowsOnAnotherNode(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		in, after := newBarrier(t), newBarrier(t)
		other := newNode(t, s, setup{idle: true}, echo)
		n := newNode(t, s, setup{}, branches(1, 1, func(c ctx, turn *wg.Turn, _ int) (string, error) {
			defer after.hold()
			return wg.TxStep(c, turn, "hang", func(ctx, wg.DB) (string, error) { in.hold(); return "", nil })
		}))
		id := n.start("")
		testkit.Eventually(t, "the step shows", func() bool { return other.show(id).RunningStep == "tools[0]/hang" })
		for tenant, slow := range map[string]bool{acme: true, globex: false} {
			counts, err := other.desk().CountTurns(t.Context(), operator.TurnFilter{Tenant: tenant})
			testkit.Must(t, err)
			testkit.Equal(t, "a slow step in "+tenant, counts.LongestStep >= time.Second, slow)
		}
		in.open()
		testkit.Eventually(t, "the step is gone", func() bool { return other.show(id).RunningStep == "" })
		after.open()
		n.yields(id, "")
	})
}
