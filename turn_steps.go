package writegate

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/turn"
)

// A step that ends the current run returns one of these. Return it: every later
// step of the run refuses, and the run's own result is ignored.
var (
	// ErrSuspended says that the turn waits, backs off, moves to another node or is parked.
	ErrSuspended = turn.ErrSuspended
	// ErrInDoubt says that the turn waits for an operator to resolve an effect.
	ErrInDoubt = turn.ErrInDoubt
)

// ErrOutOfAttempts is in the permanent error of an effect that has FailAfterAttempts.
var ErrOutOfAttempts = turn.ErrOutOfAttempts

// Turn is one run of a turn, or one branch of it, as its code sees it. Its steps run one
// at a time. Their names are unique in it, and one line of at most 512 bytes.
type Turn struct {
	gate *Gate
	run  *turn.Run
	// call is set during a TxStep.
	call      atomic.Pointer[Call]
	published publishCount
}

// ID returns the turn's id, a random UUID.
func (t *Turn) ID() string { return t.run.Fence().Turn }

// Tenant returns the turn's tenant, or "" if there is none.
func (t *Turn) Tenant() string { return store.TenantOf(t.run.Fence().Tenant) }

// Read runs fn in the turn's tenant: in the transaction of a TxStep if one is open,
// and otherwise in a read-only one. A replay may read something else, so do it
// inside a step.
func (t *Turn) Read(ctx context.Context, fn func(context.Context, DB) error) error {
	if call := t.call.Load(); call != nil {
		return call.Read(ctx, fn)
	}
	return t.run.Read(ctx, func() error { return t.gate.read(ctx, t.Tenant(), fn) })
}

// Emit adds events to the commit of the TxStep that calls it. Each needs a Channel.
func (t *Turn) Emit(events ...Event) error {
	if call := t.call.Load(); call != nil {
		return call.Emit(events...)
	}
	return misuse("Turn.Emit works only in a TxStep of the same *Turn")
}

// Invalidate adds cache tags to the commit of the TxStep that calls it, as
// Spec.Invalidate does to an action's.
func (t *Turn) Invalidate(tags ...string) error {
	if call := t.call.Load(); call != nil {
		return call.Invalidate(tags...)
	}
	return misuse("Turn.Invalidate works only in a TxStep of the same *Turn")
}

// Skipped reports whether the effect of that name, for which Perform has returned,
// was skipped while in doubt.
func (t *Turn) Skipped(name string) bool { return t.run.State(name) == store.StepSkipped }

// Now returns the database's time at which this branch's last step settled, or else the
// turn was made, so it is the same on every replay. After Each it is the latest of the
// branches'. It asks the database only for a step that has settled in this run.
func (t *Turn) Now() time.Time { return t.run.Now() }

// Patched guards a change to a turn's code. It is false for a turn that had passed this
// point before the call was added, and true for all others, on every replay. A signal that
// came early does not count as passing. The name is a step's, but may be asked about again.
func Patched(_ context.Context, t *Turn, name string) (bool, error) { return t.run.Patched(name) }

// Step runs fn unless its result is recorded, and returns the recorded result. fn
// runs again if the process dies before that, so it must not act on the world.
//
// An error marked Permanent is recorded, and returned to this run and every replay.
// It keeps its text, a Code or *Error, the errors of the built-in effects and those of
// TurnSpec.Errors. Any other error suspends the turn, which tries the step again later.
func Step[R any](ctx context.Context, t *Turn, name string, fn func(context.Context) (R, error)) (R, error) {
	return stepResult(func(into *R) error {
		return t.run.Step(ctx, name, into, func(ctx context.Context) (any, error) {
			result, err := fn(ctx)
			return &result, err
		})
	})
}

// Perform sends an effect unless the ledger says that it was sent, and returns the
// recorded result. That is the zero value if the effect was skipped, or an operator
// resolved it as sent and gave none. A refusal by the receiver is recorded and
// returned like a Step's permanent error.
//
// A send that has begun is ended by the effect's Timeout, not by ctx.
func Perform[R any](ctx context.Context, t *Turn, name string, e Effect[R]) (R, error) {
	return stepResult(func(into *R) error {
		return t.run.Perform(ctx, name, into, t.intercepted(t.run.Scope()+name, e.Payload, e.untyped()))
	})
}

func (e Effect[R]) untyped() turn.Effect {
	u := turn.Effect{
		Rules:             turn.Rules{Window: e.DedupeWindow, Timeout: cmp.Or(e.Timeout, 30*time.Second), CheckIsFinal: e.CheckIsFinal, OnDoubt: turn.Policy(e.OnDoubt)},
		FailAfterAttempts: e.FailAfterAttempts,
		Send: func(ctx context.Context, a turn.Attempt) (any, error) {
			result, err := e.Send(ctx, Attempt(a))
			return &result, err
		},
	}
	if e.Check != nil {
		u.Check = func(ctx context.Context, a turn.Attempt) (any, bool, error) {
			result, found, err := e.Check(ctx, Attempt(a))
			return &result, found, err
		}
	}
	switch {
	case e.Send == nil:
		u.Mistake = errors.New("has no Send")
	case u.Timeout < time.Millisecond:
		u.Mistake = errors.New("has a Timeout under a millisecond; write it as, say, 5 * time.Second")
	case e.OnDoubt < Park || e.OnDoubt > Skip:
		u.Mistake = errors.New("has an OnDoubt other than Park, Resend and Skip")
	}
	return u
}

// Sleep suspends the turn until d has passed since it first got here. Meanwhile it
// holds no worker, goroutine or connection.
func Sleep(_ context.Context, t *Turn, name string, d time.Duration) error {
	return t.run.Sleep(name, d)
}

// Await suspends the turn, as Sleep does, until SignalTurn has given a value for
// that name; one that came early was kept. ok is false if the timeout passed
// first. A timeout of zero never passes. In a branch it takes a signal for that name
// or for its Turn.Path.
func Await[V any](_ context.Context, t *Turn, name string, timeout time.Duration) (value V, ok bool, err error) {
	value, err = stepResult(func(into *V) (err error) {
		ok, err = t.run.Await(name, timeout, into)
		return err
	})
	return value, ok, err
}

// stepResult keeps a result that was only partly decoded from the code, and marks
// a recorded failure as permanent.
func stepResult[R any](step func(into *R) error) (result R, err error) {
	if err = step(&result); err == nil {
		return result, nil
	}
	if _, recorded := errors.AsType[*turn.Failure](err); recorded {
		err = Permanent(err)
	}
	return *new(R), err
}
