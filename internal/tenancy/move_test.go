package tenancy_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

// docs/scaling.md follows this test.
func TestATenantMovesWhileItsClientsRetry(t *testing.T) {
	eachPair(t, moveUnderLoad)
	t.Run("pgbouncer", func(t *testing.T) {
		t.Parallel()
		moveUnderLoad(t, testkit.Pooled(t), testkit.Pooled(t))
	})
}

func moveUnderLoad(t *testing.T, from, to testkit.Site) {
	ctx, w := t.Context(), newWorld()
	// Tokens follow the clock, which would make them rise here whatever the move did.
	if from.IsSQLite() {
		testkit.Site{Path: from.Path + "-gate"}.Exec(t, `UPDATE writegate_fence SET token = 5000000000000000`)
	} else {
		from.Exec(t, `UPDATE writegate.token_floor SET token = 5000000000000000`)
	}
	source, target := newNode(t, from, w).run(t), newNode(t, to, w).run(t)
	target.mustAdd(t, globex, "k", "")
	waiting, err := source.job.StartAlone(ctx, acme, "await", writegate.StartOptions{StartKey: "once"})
	testkit.Must(t, err)

	var (
		directory         atomic.Pointer[node]
		written, refusals atomic.Int64
		stop              atomic.Bool
		clients           sync.WaitGroup
		mu                sync.Mutex
		receipts          = map[[2]int]receipt{}
	)
	directory.Store(source)
	send := func(client, i int) (writegate.Result[receipt], error) {
		n := directory.Load()
		return []*writegate.Action[string, receipt]{n.add, n.addLeased}[client%2].Do(ctx, request(acme, fmt.Sprint(client, "-", i)), "")
	}
	defer clients.Wait()
	defer stop.Store(true)
	for client := range 4 {
		clients.Go(func() {
			for i := 0; !stop.Load(); time.Sleep(10 * time.Millisecond) {
				result, err := send(client, i)
				if e, ok := errors.AsType[*writegate.Error](err); ok && e.Retryable {
					if e.Code == writegate.CodeMaintenance {
						refusals.Add(1)
					}
					continue
				} else if err != nil {
					t.Errorf("a client got %v", err)
					return
				}
				mu.Lock()
				receipts[[2]int{client, i}] = result.Value
				mu.Unlock()
				i++
				written.Add(1)
			}
		})
	}
	moreWrites := func() {
		goal := written.Load() + 20
		testkit.Eventually(t, "the clients have written", func() bool { return written.Load() >= goal })
	}

	moreWrites()
	file := export(t, source.desk, acme, true)
	atExport := source.counter(t, acme, callCounter)
	testkit.Eventually(t, "a client has been refused", func() bool { return refusals.Load() > 0 })
	testkit.Must(t, tryImport(t, target.desk, file))
	directory.Store(target)
	moreWrites()
	testkit.Equal(t, "writes at the source since the export", source.counter(t, acme, callCounter), atExport)
	_, err = source.desk.EraseTenant(ctx, acme, operator.EraseOptions{KeepFrozen: true})
	testkit.Must(t, err)
	_, err = source.add.Do(ctx, request(acme, "late"), "")
	refusedAsFrozen(t, "a client with an old directory", err)
	stop.Store(true)
	clients.Wait()

	total := written.Load()
	testkit.Equal(t, "writes", target.counter(t, acme, callCounter), total)
	var lastToken int64
	for i, r := range slices.SortedFunc(maps.Values(receipts), func(a, b receipt) int { return int(a.Count - b.Count) }) {
		testkit.Equal(t, "the count in a receipt", r.Count, int64(i+1))
		if r.Token != 0 && r.Token <= lastToken {
			t.Errorf("write %d has the fencing token %d, after %d", r.Count, r.Token, lastToken)
		}
		lastToken = max(lastToken, r.Token)
	}
	for key, r := range receipts {
		again, err := send(key[0], key[1])
		testkit.Must(t, err)
		testkit.Equal(t, "a repeat", []any{again.Value, again.Meta.Replayed}, []any{r, true})
	}
	again, err := target.job.StartAlone(ctx, acme, "await", writegate.StartOptions{StartKey: "once"})
	testkit.Must(t, err)
	testkit.Equal(t, "the turn of a start key", again, waiting)
	testkit.Must(t, target.gate.SignalTurn(ctx, acme, waiting, "go", true))

	// Beside the clients' there are the waiting turn, and globex's turn and event.
	testkit.Eventually(t, "all turns and deliveries are done", func() bool {
		return to.Count(t, to.Table("turns")+` WHERE state <> 'done'`) == 0 && len(w.read(w.delivered)) == int(total)+1
	})
	testkit.Equal(t, "TxSteps", target.counter(t, acme, jobCounter), total+1)
	sent := w.read(w.sent)
	testkit.Equal(t, "effects", len(sent), int(total)+2)
	testkit.Equal(t, "the most sends of one effect", slices.Max(slices.Collect(maps.Values(sent))), 1)
	testkit.Equal(t, "the most deliveries of one event", slices.Max(slices.Collect(maps.Values(w.read(w.delivered)))), 1)
	testkit.Equal(t, "the last position", testkit.Value[int64](t, to, `SELECT head FROM `+to.Table("channels")+` WHERE tenant = 'acme'`), total)
	testkit.Equal(t, "audit rows", to.Count(t, to.Table("audit")+` WHERE tenant = 'acme' AND outcome = 'committed'`), int(total))
	testkit.Equal(t, "rows at the source", from.Count(t, "notes")+from.Count(t, from.Table("turns"))+from.Count(t, from.Table("audit")+` WHERE tenant = 'acme'`), 0)
}

func TestQueuesAndFamiliesOfTurnsGoOnAfterAMove(t *testing.T) {
	eachPair(t, func(t *testing.T, from, to testkit.Site) {
		ctx, w := t.Context(), newWorld()
		order := make(chan int, 100)
		define := func(n *node) (queued, talk *writegate.TurnType[int, int], say *writegate.Action[int, string]) {
			queued, err := writegate.DefineTurn(n.gate, writegate.TurnSpec[int, int]{Name: "queued", Run: func(ctx context.Context, turn *writegate.Turn, in int) (int, error) {
				if in == 0 {
					if _, _, err := writegate.Await[bool](ctx, turn, "go", time.Hour); err != nil {
						return 0, err
					}
				}
				order <- in
				return in, nil
			}})
			testkit.Must(t, err)
			// It joins a child in a branch, and only then reads its message.
			talk, err = writegate.DefineTurn(n.gate, writegate.TurnSpec[int, int]{Name: "talk", Run: func(ctx context.Context, turn *writegate.Turn, in int) (int, error) {
				if _, err := writegate.Each(ctx, turn, "children", []int{1}, 1, func(ctx context.Context, turn *writegate.Turn, _ int) (int64, error) {
					id, err := n.job.Spawn(ctx, turn, "spawn", "await", writegate.StartOptions{})
					if err != nil {
						return 0, err
					}
					return n.job.Join(ctx, turn, "join", id)
				}); err != nil {
					return 0, err
				}
				next, _, err := writegate.Receive[int](ctx, turn, "next", time.Hour)
				return in + next, err
			}})
			testkit.Must(t, err)
			say, err = writegate.Define(n.gate, writegate.Spec[int, string]{
				Name: "say", Authorize: writegate.Anyone[int],
				Execute: func(ctx context.Context, c *writegate.Call, in int) (string, error) {
					if err := queued.Schedule(ctx, c, "yearly", 99, writegate.Schedule{Cron: "0 0 29 2 *"}); err != nil {
						return "", err
					}
					return talk.Deliver(ctx, c, "chat", in)
				},
			})
			testkit.Must(t, err)
			n.run(t)
			return queued, talk, say
		}
		source, target := newNode(t, from, w), newNode(t, to, w)
		queued, _, say := define(source)
		_, talk, _ := define(target)
		target.mustAdd(t, globex, "takes the first serial numbers", "")
		var ids []string
		for i := range 8 {
			id, err := queued.StartAlone(ctx, acme, i, writegate.StartOptions{OrderKey: "line"})
			testkit.Must(t, err)
			ids = append(ids, id)
		}
		first, err := say.Do(ctx, request(acme, ""), 40)
		testkit.Must(t, err)
		_, err = say.Do(ctx, request(acme, ""), 2)
		testkit.Must(t, err)
		testkit.Eventually(t, "three turns wait", func() bool { return from.Count(t, from.Table("turns")+` WHERE state = 'waiting'`) == 3 })

		testkit.Must(t, tryImport(t, target.desk, export(t, source.desk, acme, true)))
		child := testkit.Value[string](t, to, `SELECT cast(id AS text) FROM `+to.Table("turns")+` WHERE tenant = 'acme' AND name = 'job'`)
		testkit.Must(t, errors.Join(target.gate.SignalTurn(ctx, acme, ids[0], "go", true), target.gate.SignalTurn(ctx, acme, child, "go", true)))
		for i := range ids {
			testkit.Equal(t, "the next in line", testkit.Receive(t, "a queued turn", order), i)
		}
		patient, cancel := context.WithTimeout(ctx, testkit.Patience)
		defer cancel()
		sum, err := talk.Wait(patient, acme, first.Value)
		testkit.Must(t, err)
		testkit.Equal(t, "the sum of both messages", sum, 42)
		testkit.Equal(t, "schedules", to.Count(t, to.Table("schedules")+` WHERE tenant = 'acme'`), 1)
		testkit.Equal(t, "the most sends of one effect", slices.Max(slices.Collect(maps.Values(w.read(w.sent)))), 1)

		testkit.Must(t, erase(t, source.desk, acme))
		for _, table := range gateTables(t, from) {
			if _, shared := sharedTables[table]; !shared && table != "audit" {
				if strings.HasPrefix(table, "activity") {
					table += ` WHERE tenant = 'acme'` // The operator's own rows are counted too.
				}
				testkit.Equal(t, "rows of "+table, from.Count(t, from.Table(table)), 0)
			}
		}
	})
}
