package turn_test

import (
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

// deliver commits the messages together.
func (n *node) deliver(key string, messages ...string) (id string) {
	n.t.Helper()
	testkit.Must(n.t, n.do(func(c ctx, call *wg.Call) (err error) {
		for i := 0; i < len(messages) && err == nil; i++ {
			id, err = n.job.Deliver(c, call, key, messages[i])
		}
		return err
	}))
	return id
}

func (n *node) current(tenant, key string) (id string) {
	n.t.Helper()
	testkit.Must(n.t, n.Read(n.t.Context(), tenant, func(c ctx, db wg.DB) (err error) {
		id, _, err = n.job.Current(c, db, key)
		return err
	}))
	return id
}

func TestRacingMessagesAreEachTakenOnceAndInOrder(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		n := newNode(t, s, setup{}, func(c ctx, turn *wg.Turn, in string) (string, error) {
			got := []string{in}
			for i, timeout := range []time.Duration{-1, time.Millisecond} {
				if m, ok, err := wg.Receive[string](c, turn, fmt.Sprint(i), timeout); err != nil {
					return "", err
				} else if ok {
					got = append(got, m)
				}
			}
			for _, m := range got {
				j.add(m)
			}
			if len(got) == 2 {
				return "", wg.Permanent(errBounce)
			}
			return "", nil
		})
		const each = 12
		levels := []sql.IsolationLevel{sql.LevelDefault, sql.LevelDefault, sql.LevelRepeatableRead, sql.LevelSerializable}
		var senders sync.WaitGroup
		for sender, level := range levels {
			send := wg.Spec[int, string]{
				Name: fmt.Sprint("send", sender), Authorize: wg.Anyone[int], Timeout: testkit.Patience,
				Execute: func(c ctx, call *wg.Call, i int) (string, error) {
					_ = call.Savepoint(c, func(c ctx) error {
						_, err := n.job.Deliver(c, call, "k", "rolled back")
						return errors.Join(err, errLost)
					})
					return n.job.Deliver(c, call, "k", fmt.Sprintf("%d %02d", sender, i))
				},
			}
			send.Transaction.Isolation = level
			action, err := wg.Define(n.Gate, send)
			testkit.Must(t, err)
			senders.Go(func() {
				for i := 0; i < each; {
					if _, err := action.Do(t.Context(), wg.Request{Actor: onDuty, Tenant: acme}, i); err == nil {
						i++
					} else if level == sql.LevelDefault || !errors.Is(err, wg.CodeWriteConflict) {
						t.Error(err)
						return
					}
				}
			})
		}
		senders.Wait()
		testkit.Eventually(t, "the conversation is over", func() bool { return n.current(acme, "k") == "" })
		got := j.all()
		slices.SortStableFunc(got, func(a, b string) int { return strings.Compare(a[:1], b[:1]) })
		var want []string
		for i := range each * len(levels) {
			want = append(want, fmt.Sprintf("%d %02d", i/each, i%each))
		}
		testkit.Equal(t, "messages", got, want)
	})
}

func TestAMessageWakesItsBranchAlsoIfItComesBeforeTheRelease(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		b := newBarrier(t)
		n := newNode(t, s, setup{at: func(point string) error {
			if point == "before release" {
				b.hold()
			}
			return nil
		}}, func(c ctx, turn *wg.Turn, _ string) (string, error) {
			got, err := wg.Each(c, turn, "ears", []int{1, 2}, 1, func(c ctx, turn *wg.Turn, _ int) (string, error) {
				m, _, err := wg.Receive[string](c, turn, "next", 0)
				return m, err
			})
			return strings.Join(got, " "), err
		})
		id := n.deliver("k", "hello")
		b.wait(t)
		testkit.Equal(t, "ids", []string{n.deliver("k", "a"), n.current(acme, "k"), n.current(globex, "k")}, []string{id, id, ""})
		b.open()
		testkit.Eventually(t, "the second branch waits", func() bool { return n.status(id).Step == "ears[1]/next" })
		n.deliver("k", "b")
		n.yields(id, "a b")
		n.parks(n.start(""), "code", "Deliver did not start")
	})
}

func TestAParkedTurnKeepsItsMessagesUpToTheLimit(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newNode(t, s, setup{}, func(c ctx, turn *wg.Turn, _ string) (string, error) {
			_, _, err := wg.Receive[int](c, turn, "number", 0)
			return "", err
		})
		id := n.deliver("k", "first", "no number")
		n.parks(id, "code", "does not decode")
		n.deliver("k", make([]string, store.MaxUnread-1)...)
		testkit.Code(t, n.do(func(c ctx, call *wg.Call) error {
			_, err := n.job.Deliver(c, call, "k", "")
			return err
		}), wg.CodeResourceBusy)
		n.change(id, operator.CancelTurn)
		testkit.Equal(t, "the next input", string(n.show(n.current(acme, "k")).Input), `"no number"`)
	})
}

func TestAFailedTurnIsRetriedOnlyWhileItsKeyIsFree(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		old, n := newNode(t, s, setup{idle: true}, echo), newNode(t, s, setup{idle: true, spec: spec{Version: 2}}, echo)
		first := old.deliver("k", "one")
		testkit.Equal(t, "across versions", n.deliver("k", "two"), first)
		old.deliver("k", "three")
		endAsReleased(t, s, n.claims(1, time.Hour)[0].Turn, store.TurnFailed)
		is(t, n.desk().ChangeTurn(t.Context(), byID(first), operator.TurnChange{Do: operator.RetryTurn}), wg.ErrTurnState)
		for range 2 {
			next := n.current(acme, "k")
			testkit.Equal(t, "version", n.show(next).Version, 2)
			n.change(next, operator.CancelTurn)
		}
		n.change(first, operator.RetryTurn)
		testkit.Equal(t, "current", n.current(acme, "k"), first)
	})
}

func TestAWriteUnderNoTenantRefusesEnterTenant(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newNode(t, s, setup{idle: true}, echo)
		for verb, write := range map[string]func(ctx, *wg.Call){
			"Deliver":  func(c ctx, call *wg.Call) { _, _ = n.job.Deliver(c, call, "k", "") },
			"Schedule": func(c ctx, call *wg.Call) { _ = n.job.Schedule(c, call, "k", "", wg.Schedule{Cron: "@daily"}) },
		} {
			err := n.act(strings.ToLower(verb), "", func(c ctx, call *wg.Call) error {
				write(c, call)
				return call.EnterTenant(c, acme)
			})
			testkit.Says(t, testkit.Code(t, err, wg.CodeInternalError).Cause, verb+" was called before EnterTenant")
		}
		testkit.Equal(t, "rows", s.Count(t, s.Table("turns"))+s.Count(t, s.Table("schedules")), 0)
	})
}

// BenchmarkIdleConversations takes 100 conversations into Receive, and copies their rows
// until there are 100,000. It times claims there and on an empty database, in alternation.
func BenchmarkIdleConversations(b *testing.B) {
	listens := func(c ctx, t *wg.Turn, _ string) (string, error) {
		m, _, err := wg.Receive[string](c, t, "next", 24*time.Hour)
		return m, err
	}
	s := testkit.Postgres(b)
	n := newNode(b, s, defaults(), listens)
	for i := range 100 {
		n.reaches(n.deliver(fmt.Sprint(i), ""), wg.TurnWaiting)
	}
	before := restingGoroutines()
	s.Exec(b, `WITH copies AS (SELECT gen_random_uuid() AS copy, tenant || i AS owner, * FROM writegate.turns, generate_series(1, 999) i),
		turns AS (INSERT INTO writegate.turns (id, tenant, name, version, state, lane, due_at, step, runs, keep, input)
			SELECT copy, owner, name, version, state, lane, due_at, step, runs, keep, input FROM copies),
		links AS (INSERT INTO writegate.turn_links (turn, tenant, conversation) SELECT copy, owner, id FROM copies)
		INSERT INTO writegate.conversations (key, name, tenant, turn, listening) SELECT id, name, owner, copy, true FROM copies`)
	testkit.Equal(b, "conversations", s.Count(b, "writegate.conversations"), 100_000)
	added := restingGoroutines() - before
	n.stop()
	nodes := []*node{newNode(b, testkit.Postgres(b), setup{idle: true}, listens), newNode(b, s, setup{idle: true}, listens)}
	var times [2][]time.Duration
	for b.Loop() {
		for i, n := range nodes {
			times[i] = append(times[i], timeClaim(b, n))
		}
	}
	b.ReportMetric(float64(added), "goroutines-added")
	b.ReportMetric(percentile(times[1], 50)/percentile(times[0], 50), "claim-ratio")
}

func restingGoroutines() int {
	time.Sleep(time.Second) // Several polls.
	return runtime.NumGoroutine()
}
