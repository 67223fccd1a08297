package tenancy_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

func freeze(t *testing.T, n *node) {
	t.Helper()
	testkit.Must(t, n.desk.FreezeTenant(t.Context(), acme, operator.FreezeOptions{}))
}

func TestAFrozenTenantDoesNothingUntilItIsThawed(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		ctx, w := t.Context(), newWorld()
		n := newNode(t, s, w)
		other, err := writegate.Define(n.gate, writegate.Spec[string, bool]{
			Name: "enter", Scope: writegate.NoTenant, Authorize: writegate.Anyone[string],
			Execute: func(ctx context.Context, c *writegate.Call, tenant string) (bool, error) {
				if err := c.EnterTenant(ctx, tenant); err != nil {
					return false, err
				}
				return true, n.job.Schedule(ctx, c, "tick", "", writegate.Schedule{Cron: "0 0 1 1 *", CatchUp: 1})
			},
		})
		testkit.Must(t, err)
		for _, tenant := range []string{acme, globex} {
			n.mustAdd(t, tenant, "k", "")
			_, err := other.Do(ctx, request("", ""), tenant)
			testkit.Must(t, err)
		}
		waiting, err := n.job.StartAlone(ctx, acme, "await", writegate.StartOptions{})
		testkit.Must(t, err)
		freeze(t, n)
		freeze(t, n)
		s.Exec(t, `UPDATE `+s.Table("schedules")+` SET due = 1767225600000, next_tick = 1767225600000`)
		n.run(t)

		// Once the other tenant's work is done, this one's has been passed by.
		testkit.Eventually(t, "globex has run its turn, tick and delivery", func() bool { return n.counter(t, globex, jobCounter) >= 2 && len(w.read(w.delivered)) == 1 })
		second := func(_ any, err error) error { return err }
		for what, err := range map[string]error{
			"the short path": second(n.add.Do(ctx, request(acme, "new"), "")),
			"the long path":  second(n.addLeased.Do(ctx, request(acme, "new"), "")),
			"no transaction": second(n.outside.Do(ctx, request(acme, "new"), "")),
			"EnterTenant":    second(other.Do(ctx, request("", ""), acme)),
			"StartAlone":     second(n.job.StartAlone(ctx, acme, "", writegate.StartOptions{})),
			"a keyed start":  second(n.job.StartAlone(ctx, acme, "", writegate.StartOptions{StartKey: "s", OrderKey: "o"})),
			"SignalTurn":     n.gate.SignalTurn(ctx, acme, waiting, "go", true),
			"ConfirmEffect":  n.gate.ConfirmEffect(ctx, acme, waiting, true),
			"Cancel":         n.job.Cancel(ctx, acme, waiting),
			"StartIn": n.gate.System(ctx, "start", func(ctx context.Context, db writegate.DB) error {
				return second(n.job.StartIn(ctx, db, acme, "", writegate.StartOptions{}))
			}),
		} {
			refusedAsFrozen(t, what, err)
		}
		// As the second attempt of a call that was admitted before.
		_, err = access.Of(n.gate).Store.Begin(ctx, store.TxOptions{Tenant: acme, MaxIdle: time.Minute})
		is(t, err, store.ErrFrozen)
		testkit.Must(t, n.gate.Read(ctx, acme, func(context.Context, writegate.DB) error { return nil }))
		testkit.Equal(t, "turns, and those that have run", []int{
			s.Count(t, s.Table("turns")+` WHERE tenant = 'acme'`), s.Count(t, s.Table("turns")+` WHERE tenant = 'acme' AND runs > 0`),
		}, []int{2, 0})
		testkit.Equal(t, "deliveries", len(w.read(w.delivered)), 1)
		list, _, err := n.desk.ListFrozenTenants(ctx, operator.TenantQuery{})
		testkit.Must(t, err)
		testkit.Equal(t, "the list", list, []operator.TenantStatus{{Tenant: acme, State: operator.TenantFrozen}})

		// A block and a freeze leave each other alone.
		block := operator.Block{Tenant: acme, Reason: "unpaid"}
		testkit.Must(t, n.desk.Block(ctx, block))
		testkit.Code(t, second(n.add.Do(ctx, request(acme, "new"), "")), writegate.CodeBlocked)
		testkit.Must(t, n.desk.Unblock(ctx, block))
		blocks, _, err := n.desk.ListBlocks(ctx, operator.BlockQuery{})
		testkit.Must(t, err)
		testkit.Equal(t, "blocks, and the state", []any{len(blocks), n.state(t, acme)}, []any{0, operator.TenantFrozen})

		testkit.Must(t, n.desk.ThawTenant(ctx, acme))
		testkit.Eventually(t, "acme has caught up", func() bool { return n.counter(t, acme, jobCounter) >= 2 && len(w.read(w.delivered)) == 2 })
		testkit.Equal(t, "the refused key's write", n.mustAdd(t, acme, "new", "").Value.Count, 2)
		testkit.Equal(t, "the operator's audit rows", s.Count(t, s.Table("audit")+` WHERE action LIKE 'writegate.tenant.%'`), 2)
	})
}

func TestFreezingWaitsForWhatIsUnderWay(t *testing.T) {
	for place, kind := range map[string]string{"call": "transactions", "outside": "calls", "send": "turns", "delivery": "deliveries"} {
		t.Run(place, func(t *testing.T) {
			testkit.Each(t, func(t *testing.T, s testkit.Site) {
				ctx, w := t.Context(), newWorld()
				reached, released := make(chan struct{}), make(chan struct{})
				release := sync.OnceFunc(func() { close(released) })
				defer release()
				hold := sync.OnceFunc(func() { close(reached); <-released })
				w.hold = func(at string) {
					if at == place {
						hold()
					}
				}
				n := newNode(t, s, w).run(t)
				action, answer := n.add, make(chan error, 1)
				if place == "outside" {
					action = n.outside
				}
				go func() {
					_, err := action.Do(ctx, request(acme, "k"), "")
					answer <- err
				}()
				testkit.Receive(t, "the work to begin", reached)
				if s.IsSQLite() && place == "call" {
					// The freeze queues for the write lock, and so reports nothing.
					time.AfterFunc(50*time.Millisecond, release)
				}
				testkit.Must(t, n.desk.FreezeTenant(ctx, acme, operator.FreezeOptions{Progress: func(p operator.TenantProgress) {
					if p.Subject == kind {
						release()
					}
				}}))
				select {
				case <-released:
				default:
					t.Fatal("the freeze did not wait")
				}
				testkit.Equal(t, "audit rows", s.Count(t, s.Table("audit")+` WHERE tenant = 'acme'`), 1)
				testkit.Equal(t, "unreported sends", s.Count(t, s.Table("turn_attempts")+` WHERE outcome = 'unreported'`), 0)
				testkit.Equal(t, "claimed deliveries", s.Count(t, s.Table("deliveries")+` WHERE claim IS NOT NULL`), 0)
				testkit.Must(t, testkit.Receive(t, "the answer", answer))
			})
		})
	}
}

func TestFreezingInterruptsAStepAndChargesItNothing(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n, began := newNode(t, s, newWorld()), make(chan struct{})
		var runs atomic.Int64
		slow, err := writegate.DefineTurn(n.gate, writegate.TurnSpec[int, int]{Name: "slow", Attempts: 1, Crashes: 1, Run: func(ctx context.Context, turn *writegate.Turn, in int) (int, error) {
			return writegate.Step(ctx, turn, "wait", func(ctx context.Context) (int, error) {
				if runs.Add(1) == 1 {
					close(began)
					<-ctx.Done()
				}
				return in, ctx.Err()
			})
		}})
		testkit.Must(t, err)
		n.run(t)
		ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
		defer cancel()
		id, err := slow.StartAlone(ctx, acme, 5, writegate.StartOptions{})
		testkit.Must(t, err)
		testkit.Receive(t, "the step", began)
		testkit.Must(t, n.desk.FreezeTenant(ctx, acme, operator.FreezeOptions{}))
		status, err := slow.Status(ctx, acme, id)
		testkit.Equal(t, "the turn", []any{status.State, err}, []any{writegate.TurnPending, nil})
		testkit.Must(t, n.desk.ThawTenant(ctx, acme))
		result, err := slow.Wait(ctx, acme, id)
		testkit.Equal(t, "the result", []any{result, err}, []any{5, nil})
	})
}

func TestAPausedWorkerCannotCommitAfterAFreeze(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		ctx, n := t.Context(), newNode(t, s, newWorld())
		n.mustAdd(t, acme, "k", "")
		db := access.Of(n.gate).Store
		claims, err := db.ClaimTurns(ctx, store.TurnAsk{
			Definitions: []store.Definition{{Name: "job", Version: 1}}, Life: 50 * time.Millisecond, Workers: limit.NewShare(limit.Rule{Size: 1}).Plan(),
		})
		testkit.Equal(t, "claims", []any{len(claims.Turns), err}, []any{1, nil})
		freeze(t, n)
		is(t, db.RecordIntent(ctx, claims.Turns[0].Fence, store.Intent{Step: "send", Key: "key", Number: 1, Limit: time.Second}), store.ErrOwnershipLost)
	})
}

type thawingWriter struct{ thaw func() error }

func (w thawingWriter) Write(p []byte) (int, error) { return len(p), w.thaw() }

func TestAnExportFailsIfItsTenantIsThawedOrMisspelt(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		ctx, n := t.Context(), newNode(t, s, newWorld())
		addNotes(t, s, acme, 5000)
		_, err := n.desk.ExportTenant(ctx, acme, thawingWriter{func() error { return n.desk.ThawTenant(ctx, acme) }}, operator.ExportOptions{Freeze: true})
		testkit.Says(t, err, "thawed")
		full := errors.New("the disk is full")
		_, err = n.desk.ExportTenant(ctx, acme, thawingWriter{func() error { return full }}, operator.ExportOptions{})
		is(t, err, full)
		_, err = n.desk.ExportTenant(ctx, "acne", io.Discard, operator.ExportOptions{Freeze: true})
		is(t, err, writegate.CodeNotFound)
		testkit.Equal(t, "its state", n.state(t, "acne"), operator.TenantActive)
		for _, name := range []string{"", "(none)"} {
			testkit.Code(t, erase(t, n.desk, name), writegate.CodeInputInvalid)
		}
		is(t, n.gate.System(ctx, "freeze", func(ctx context.Context, _ writegate.DB) error {
			return n.desk.FreezeTenant(ctx, acme, operator.FreezeOptions{})
		}), store.ErrOwnLock)
	})
}
