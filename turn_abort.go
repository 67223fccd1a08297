package writegate

import (
	"context"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/turn"
)

// CancelIn is Cancel in the tenant and the commit of an action or a TxStep, whose Call or DB
// it takes. It is audited under the action's actor. The action may go on after not_found and
// after ErrTurnState, which says that the turn has ended already. It authorizes nothing.
func (tt *TurnType[In, Out]) CancelIn(ctx context.Context, db DB, id string) error {
	a, err := attemptOf(db, "CancelIn")
	if err != nil {
		return err
	}
	c, tx := db.(*Call), a.open()
	if tx == nil || a.readOnly {
		return misuse("CancelIn needs an open transaction that can write")
	}
	if id, err = turn.ParseID(id); err != nil {
		return coded(err)
	}
	order := turn.Order{Op: store.OpCancel, By: store.Actor(c.actor), RequestID: c.requestID}
	if a.turn == id {
		return misuse("a TxStep cannot cancel its own turn, since it could not commit then; return a Permanent error")
	} else if a.turn != "" {
		order.By = store.System()
	}
	target := store.Turn{Definition: tt.definition, Tenant: store.StoredTenant(c.Tenant()), ID: id}
	if err := tt.gate.turns.CancelIn(ctx, tx, target, order); err != nil {
		return coded(err)
	}
	return a.change(func() error {
		a.pending.signalled, a.pending.cancelled = true, true
		return nil
	})
}

// Recorded returns, in OnAbort, the result of one of Run's steps. That of a branch goes by
// its path, such as "tools[2]/call". It reports false for a step that was not reached, did
// not finish, failed, timed out or was skipped.
//
// For an effect that may or may not have been sent it returns ErrInDoubt, and OnAbort waits
// until an operator, a late reply or ConfirmEffect has settled that.
func Recorded[R any](t *Turn, name string) (R, bool, error) {
	var ok bool
	result, err := stepResult(func(into *R) (err error) {
		ok, err = t.run.Recorded(name, into)
		return err
	})
	return result, ok, err
}

// onAbort returns nil if the spec has none.
func (s TurnSpec[In, Out]) onAbort(g *Gate, values *turn.Values) func(context.Context, *turn.Run, store.Ending) error {
	if s.OnAbort == nil {
		return nil
	}
	return func(ctx context.Context, r *turn.Run, e store.Ending) error {
		var in In
		if err := r.Begin(values, &in); err != nil {
			return err
		}
		cause := ErrTurnCancelled
		if e.State == store.TurnFailed {
			cause = &failedTurn{e.Error, values.Errors.Restore(e.Result)}
		}
		return s.OnAbort(ctx, &Turn{gate: g, run: r}, in, cause)
	}
}
