package actiontest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/rig"
)

// A takeover cannot end work that has no transaction, or none yet. That work then
// meets its own key's write, and its refusal would say that the write had failed.
func TestASupersededCallDoesNotPassOnARefusal(t *testing.T) {
	for _, refusal := range []wg.Code{wg.CodeRevisionConflict, "name_taken"} {
		t.Run(string(refusal), func(t *testing.T) {
			rig.Each(t, func(t *testing.T, s rig.Site) {
				g, store := spyOn(t, s, wg.Config{})
				store.mute.Store(true)
				former := newPause(t)
				var begun atomic.Bool
				a := define(t, g, spec{
					Idempotency: &wg.Idempotency[note]{Life: 500 * time.Millisecond}, Transaction: wg.Transaction[note, note]{None: true},
					Execute: func(_ context.Context, _ *wg.Call, n note) (note, error) {
						if begun.Swap(true) {
							return n, nil
						}
						former.wait()
						return n, refusal
					},
				})
				caller := keyed(alice, "k")
				first := start(t.Context(), a, caller, note{})
				former.await(t)
				rig.Eventually(t, "the takeover", func() bool {
					_, err := a.Do(t.Context(), caller, note{})
					return err == nil
				})
				former.open()
				e := rig.Code(t, <-first, wg.CodeOwnershipLost)
				rig.Equal(t, "it matches the refusal too", errors.Is(e, refusal), false)
				rig.Equal(t, "its retry is replayed", mustDo(t, a, caller, note{}).Meta.Replayed, true)
			})
		})
	}
}

// unreachable can neither renew nor release a claim.
type unreachable struct{ driver.Store }

func (unreachable) Renew(context.Context, driver.Claim) (bool, error) {
	return false, driver.ErrUnavailable
}

func (unreachable) Release(context.Context, driver.Claim) (driver.Released, error) {
	return "", driver.ErrUnavailable
}

func TestARefusalStandsOnlyWhileTheClaimCannotHaveRunOut(t *testing.T) {
	t.Parallel()
	store := unreachable{Store: driver.Unseal(rig.SQLite(t).Open(t))}
	g := rig.NewGate(t, driver.NewSeal(store), wg.Config{Environment: wg.Development, LateLimit: rig.Patience})
	prompt := define(t, g, spec{Name: "prompt", Idempotency: &wg.Idempotency[note]{Life: time.Hour}, Execute: failWith(wg.Code("name_taken"))})
	refused(t, prompt, keyed(alice, "k"), note{}, "name_taken")
	slow := define(t, g, spec{
		Name: "slow", Idempotency: &wg.Idempotency[note]{Life: 300 * time.Millisecond},
		Execute: func(ctx context.Context, _ *wg.Call, n note) (note, error) {
			<-ctx.Done()
			return n, wg.Code("name_taken")
		},
	})
	refused(t, slow, keyed(alice, "k"), note{}, wg.CodeStoreUnavailable)
}

// lateReply keeps back the reply to an admission.
type lateReply struct {
	unreachable
	meanwhile func()
}

func (s lateReply) Admit(ctx context.Context, a driver.Ask, o *driver.TxOptions) (driver.Admission, driver.Tx, error) {
	defer s.meanwhile()
	return s.Store.Admit(ctx, a, o)
}

func TestAClaimCanRunOutBeforeItsGrantArrives(t *testing.T) {
	t.Parallel()
	site := rig.SQLite(t)
	write := spec{Idempotency: &wg.Idempotency[note]{Life: 300 * time.Millisecond}, Transaction: wg.Transaction[note, note]{None: true}}
	write.Execute = func(_ context.Context, _ *wg.Call, n note) (note, error) { return n, nil }
	successor, reply := define(t, site.Gate(t, wg.Config{}), write), newPause(t)
	store := lateReply{unreachable{driver.Unseal(site.Open(t))}, reply.wait}
	write.Execute = func(_ context.Context, _ *wg.Call, n note) (note, error) { return n, wg.Code("name_taken") }
	former := define(t, rig.NewGate(t, driver.NewSeal(store), wg.Config{Environment: wg.Development}), write)

	first := start(t.Context(), former, keyed(alice, "k"), note{})
	reply.await(t)
	rig.Eventually(t, "the takeover", func() bool {
		_, err := successor.Do(t.Context(), keyed(alice, "k"), note{})
		return err == nil
	})
	reply.open()
	rig.Code(t, <-first, wg.CodeStoreUnavailable)
}
