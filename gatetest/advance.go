package gatetest

import (
	"context"
	"math"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// Advance lets d pass for the gate. It drains first, at each time at which a turn
// or a tick becomes due, and last, so one call carries a turn through several sleeps
// and retries, and a schedule through its ticks.
//
// It moves the times in the gate's tables into the past. time.Now, the database's
// clock, the application's rows and a Limiter or SharedCache do not move. Breakers
// and caches start afresh, however short d is. The schedules' calendar does move, so
// Turn.ScheduledAt is ahead of time.Now by all that has been advanced.
func (k *Kit) Advance(d time.Duration) {
	k.t.Helper()
	if d < 0 {
		k.t.Fatalf("gatetest: Advance cannot go back, by %v", -d)
	}
	ctx := k.t.Context()
	for step := time.Duration(0); ; d -= step {
		now, err := k.pass(ctx, step)
		k.must("Advance", err)
		untilTick := k.drain()
		if d == 0 {
			return
		}
		step, err = k.untilDue(ctx, now, min(d, untilTick))
		k.must("Advance", err)
	}
}

// pass returns the store's clock.
func (k *Kit) pass(ctx context.Context, d time.Duration) (time.Time, error) {
	now, err := k.ager.Age(ctx, d)
	if err != nil || d == 0 {
		return now, err
	}
	k.interceptor.receiver.age(d)
	k.parts.Forget()
	// A finished turn holds its start key until it is deleted.
	return now, k.interceptor.SweepTurns(ctx)
}

// untilDue returns the time until the next turn is due, up to limit. A turn that was
// due before the last drain began waits for something else.
func (k *Kit) untilDue(ctx context.Context, drainBegan time.Time, limit time.Duration) (time.Duration, error) {
	// Counted from the drain's beginning, each step would be a little long, and three
	// days would not end three sleeps of a day.
	now, err := k.pass(ctx, 0)
	if err != nil {
		return 0, err
	}
	idle := store.TurnFilter{States: []string{store.TurnPending, store.TurnWaiting, store.TurnInDoubt}}
	turns, err := k.interceptor.ListTurns(ctx, idle, store.TurnPage{Before: math.MaxInt64, Limit: math.MaxInt32})
	for _, t := range turns {
		if t.DueAt.After(drainBegan) {
			limit = min(limit, max(t.DueAt.Sub(now), 0))
		}
	}
	return limit, err
}
