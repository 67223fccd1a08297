package gatetest

import (
	"context"
	"fmt"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// Drain runs the turns and ticks that are due, and those that they start, until each
// has finished or waits: for a time, a signal or an operator. It also waits until the
// sinks have been offered the events. It ends the test after a minute.
func (k *Kit) Drain() {
	k.t.Helper()
	k.drain()
}

// drain returns the time until a schedule's next tick.
func (k *Kit) drain() (untilTick time.Duration) {
	k.t.Helper()
	ctx, cancel := context.WithTimeout(k.t.Context(), patience)
	defer cancel()
	// Sinks start turns, and turns emit events.
	for ran := true; ran; {
		k.must("Drain: waiting for the sinks", k.awaitSinks(ctx))
		ticked, wait, err := k.parts.Scheduler.TickAll(ctx)
		k.must("Drain: starting ticks", err)
		ran, err = k.runTurns(ctx)
		k.must("Drain", err)
		ran, untilTick = ran || ticked, wait
	}
	return untilTick
}

// round is a time in which turns may run. Its fields are final once over is closed.
type round struct {
	over chan struct{}
	ran  bool
	err  error
}

func (k *Kit) runTurns(ctx context.Context) (ran bool, err error) {
	r := &round{over: make(chan struct{})}
	k.interceptor.setRound(r)
	defer k.interceptor.setRound(nil)
	k.parts.Turns.Wake()
	select {
	case <-r.over:
		return r.ran, r.err
	case <-ctx.Done():
		return false, fmt.Errorf("turns are still running: %w", ctx.Err())
	}
}

func (s *interceptor) setRound(r *round) {
	s.claiming.Lock()
	defer s.claiming.Unlock()
	s.round = r
}

// ClaimTurns ends the round when a node that was running nothing finds nothing.
// A run holds its worker until its turn has been handed back.
func (s *interceptor) ClaimTurns(ctx context.Context, a store.TurnAsk) (got store.TurnClaims, err error) {
	s.claiming.Lock()
	defer s.claiming.Unlock()
	r := s.round
	if r == nil {
		return got, nil
	}
	idle := a.Workers.Holders() == 0
	got, err = s.Store.ClaimTurns(ctx, a)
	r.ran, r.err = r.ran || len(got.Turns) > 0, err
	if err != nil || idle && len(got.Turns) == 0 && !got.More {
		s.round = nil
		close(r.over)
	}
	return got, err
}

// StartClaimed claims nothing, since turns run only in a round.
func (s *interceptor) StartClaimed(ctx context.Context, tenant string, t store.NewTurn, _ time.Duration) (string, *store.ClaimedTurn, error) {
	id, err := s.StartTurns(ctx, nil, tenant, []store.NewTurn{t})
	return id, nil, err
}

func (k *Kit) awaitSinks(ctx context.Context) error {
	for try := 1; ; try++ {
		if owed, err := k.owesEvents(ctx); err != nil || !owed {
			return err
		}
		if !task.Sleep(ctx, task.Backoff(try, 2*time.Millisecond, 50*time.Millisecond)) {
			return ctx.Err()
		}
	}
}

// owesEvents follows an event's way, so that none slips past it: a sink at work can
// add to the outbox, and numbering turns the outbox into deliveries.
func (k *Kit) owesEvents(ctx context.Context) (bool, error) {
	k.interceptor.delivering.Lock()
	defer k.interceptor.delivering.Unlock()
	if k.interceptor.leased > 0 {
		return true, nil
	}
	backlog, err := k.interceptor.EventBacklog(ctx)
	if err != nil || backlog.Unnumbered > 0 {
		return true, err
	}
	for sink := range k.config.Events.Sinks {
		if due, err := k.interceptor.anyDue(ctx, sink); err != nil || due {
			return true, err
		}
	}
	return false, nil
}

func (s *interceptor) anyDue(ctx context.Context, sink string) (bool, error) {
	for after := (store.Delivery{}); ; {
		page, err := s.ListDeliveries(ctx, store.DeliveryFilter{Sink: sink}, after, 1000)
		if err != nil || len(page) == 0 {
			return false, err
		}
		for _, after = range page {
			if after.Attempts == 0 || !after.Due.IsZero() && after.Due.Before(time.Now()) {
				return true, nil
			}
		}
	}
}

// ClaimDeliveries counts leases, because in the store a retry in flight looks like
// one that is not due yet.
func (s *interceptor) ClaimDeliveries(ctx context.Context, sink, claim string, room map[string]int, life time.Duration) ([]store.Progress, error) {
	s.delivering.Lock()
	defer s.delivering.Unlock()
	list, err := s.Store.ClaimDeliveries(ctx, sink, claim, room, life)
	if err == nil {
		s.leased += len(list)
	}
	return list, err
}

func (s *interceptor) SettleDeliveries(ctx context.Context, sink string, list []store.Settlement) error {
	s.delivering.Lock()
	defer s.delivering.Unlock()
	err := s.Store.SettleDeliveries(ctx, sink, list)
	if err == nil {
		s.leased -= len(list)
	}
	return err
}
