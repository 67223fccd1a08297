package writegate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/turn"
)

// TurnState says where a turn stands.
type TurnState string

// The states of a turn.
const (
	// TurnPending waits for a worker, its start time, its order key or its next try.
	TurnPending TurnState = store.TurnPending
	TurnRunning TurnState = store.TurnRunning
	// TurnWaiting is in Sleep, Await, Receive or Join, or waits until an effect can be checked.
	TurnWaiting TurnState = store.TurnWaiting
	// TurnInDoubt and TurnParked wait for an operator.
	TurnInDoubt   TurnState = store.TurnInDoubt
	TurnParked    TurnState = store.TurnParked
	TurnDone      TurnState = store.TurnDone
	TurnFailed    TurnState = store.TurnFailed
	TurnCancelled TurnState = store.TurnCancelled
)

// Finished reports whether the state is done, failed or cancelled.
func (s TurnState) Finished() bool { return store.Finished(string(s)) }

var (
	// ErrTurnState refuses a signal or a change that does not fit the turn's state.
	// In an action it is a write_conflict.
	ErrTurnState = store.ErrTurnState
	// ErrTurnFailed is the result of a turn that has failed.
	ErrTurnFailed = errors.New("writegate: the turn has failed")
	// ErrTurnCancelled is the result of a turn that was cancelled.
	ErrTurnCancelled = errors.New("writegate: the turn was cancelled")
)

// TurnStatus says how far a turn has got. Package operator shows more.
type TurnStatus struct {
	ID    string    `json:"id"`
	State TurnState `json:"state"`
	// Step is where it last stopped, and Error why. Error is for operators, not clients.
	Step      string    `json:"step,omitempty"`
	Error     string    `json:"-"`
	CreatedAt time.Time `json:"created_at"`
	// DueAt is when a pending or waiting turn runs next, if that is known.
	DueAt      time.Time `json:"due_at,omitzero"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
	// Aborting says that the turn has failed or was cancelled, and that its step has not
	// stopped yet or its OnAbort is not done. State tells of OnAbort only if that needs an operator.
	Aborting bool `json:"aborting,omitempty"`
}

// Status describes one of the tenant's turns of this name, or fails with not_found.
// It authorizes nothing.
func (tt *TurnType[In, Out]) Status(ctx context.Context, tenant, id string) (TurnStatus, error) {
	t, err := tt.find(ctx, tenant, id)
	if !store.NeedsOperator(t.State) {
		t = t.Ended()
	}
	return TurnStatus{t.ID, TurnState(t.State), store.Readable(t.Step), t.Error, t.CreatedAt, t.DueAt, t.FinishedAt, t.Ending.State != ""}, err
}

// Wait returns the turn's result once it has one, or ErrTurnFailed or
// ErrTurnCancelled. It waits, until ctx ends, also through an outage of the store
// and while the turn needs an operator. Beside ErrTurnFailed the error holds those of
// TurnSpec.Errors and of the built-in effects that failed the turn. It does not wait for OnAbort.
func (tt *TurnType[In, Out]) Wait(ctx context.Context, tenant, id string) (out Out, err error) {
	if err := checkOptionalTenant(tenant); err != nil {
		return out, err
	}
	state, pause := "out of reach", time.Duration(0)
	for try, began := 1, time.Now(); ; try++ {
		t, err := tt.gate.turns.Follow(ctx, tt.filter(tenant, id), pause)
		err = coded(err)
		switch t = t.Ended(); {
		case err != nil && ctx.Err() == nil && (!storeFailed(err) || tt.gate.life.stopping.Err() != nil):
			return out, err
		case t.State == store.TurnFailed:
			// Without the gate's own errors: an action that returned one would show it to its client.
			return out, &failedTurn{t.Error, tt.listed.Restore(t.Result)}
		case t.State == store.TurnCancelled:
			return out, ErrTurnCancelled
		case t.State == store.TurnDone:
			if err := turn.Decode(t.Result, &out); err != nil {
				return *new(Out), fmt.Errorf("writegate: the result of turn %q %w", t.Name, err)
			}
			return out, nil
		case time.Since(began) > ownLockWait && tt.gate.store.HoldsWriteLock(ctx):
			return out, fmt.Errorf("writegate: Wait: %w", store.ErrOwnLock)
		case t.State == store.TurnRunning && store.Depth(ctx) > 0:
			tt.gate.turns.Await(t.ID)
		}
		if state, pause = cmp.Or(t.State, state), task.Backoff(try, 4*time.Millisecond, 250*time.Millisecond); ctx.Err() != nil {
			return out, fmt.Errorf("writegate: the turn is still %s: %w", state, ctx.Err())
		}
	}
}

// Cancel ends a turn that has not finished, or fails with ErrTurnState. No step is
// recorded after it, but a send that has passed the barrier may still go out. A running
// step's context ends within a second, and the turn keeps its order key until that step
// has returned. Cancel does not wait for that. It is audited, and authorizes nothing.
func (tt *TurnType[In, Out]) Cancel(ctx context.Context, tenant, id string) error {
	t, err := tt.find(ctx, tenant, id)
	if err != nil {
		return err
	}
	return coded(tt.gate.turns.Change(ctx, t, turn.Order{Op: store.OpCancel, By: store.System(), RequestID: input.RequestID("")}))
}

func (tt *TurnType[In, Out]) find(ctx context.Context, tenant, id string) (store.Turn, error) {
	if err := checkOptionalTenant(tenant); err != nil {
		return store.Turn{}, err
	}
	t, err := tt.gate.turns.Find(ctx, tt.filter(tenant, id))
	return t, coded(err)
}

func (tt *TurnType[In, Out]) filter(tenant, id string) store.TurnFilter {
	return store.TurnFilter{Tenant: store.StoredTenant(tenant), ID: id, Name: tt.definition.Name}
}
