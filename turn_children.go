package writegate

import (
	"context"
	"errors"
	"slices"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/turn"
)

// Spawn is a step that starts a child of t in t's tenant, once, and returns its id. The
// child is cancelled if t fails or is cancelled, runs on if t is done, and is kept until t
// has ended. A StartKey, an ancestor's OrderKey or more than 64 ancestors park t.
func (tt *TurnType[In, Out]) Spawn(ctx context.Context, t *Turn, name string, in In, o StartOptions) (id string, err error) {
	return t.run.Spawn(name, func() (store.NewTurn, error) {
		if o.StartKey != "" {
			return store.NewTurn{}, errors.New("a child takes no StartKey, since its step starts it only once")
		}
		return tt.row(ctx, in, o)
	})
}

// Join is a step that waits, holding no worker, until a child of t has finished, including
// its OnAbort, and returns its result. Otherwise the error is Permanent, and holds
// ErrTurnCancelled, or ErrTurnFailed and the errors that the child recorded. An id that is
// not that of a child of t with this name parks t.
func (tt *TurnType[In, Out]) Join(_ context.Context, t *Turn, name, id string) (Out, error) {
	child := turn.Child{Name: tt.definition.Name, ID: id, Causes: func(cancelled bool, record string) []error {
		if cancelled {
			return []error{ErrTurnCancelled}
		}
		return append(slices.Concat(gateErrors, tt.listed).Restore(record), ErrTurnFailed)
	}}
	return stepResult(func(into *Out) error { return t.run.Join(name, child, into) })
}
