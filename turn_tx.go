package writegate

import (
	"cmp"
	"context"
	"errors"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// TxStep is Step in a transaction of the turn's tenant. Its rows, events and turns
// commit together with its record, and so only once.
func TxStep[R any](ctx context.Context, t *Turn, name string, fn func(context.Context, DB) (R, error)) (R, error) {
	return stepResult(func(into *R) error {
		return t.run.TxStep(ctx, name, into, func(ctx context.Context, record func(any) (*store.StepRecord, error)) error {
			return t.transact(ctx, func(ctx context.Context, db DB) (*store.StepRecord, error) {
				result, err := fn(ctx, db)
				if err != nil {
					return nil, err
				}
				return record(&result)
			})
		})
	})
}

func (t *Turn) transact(ctx context.Context, fn func(context.Context, DB) (*store.StepRecord, error)) error {
	tx, err := t.gate.store.BeginStep(ctx, t.run.Fence())
	if err != nil {
		return err
	}
	return t.transactIn(ctx, tx, fn)
}

func (t *Turn) transactIn(ctx context.Context, tx store.Tx, fn func(context.Context, DB) (*store.StepRecord, error)) error {
	a := &attempt{tx: tx, pending: pending{tenant: t.Tenant()}, trace: t.gate.tracer.Carry(ctx), turn: t.ID()}
	defer a.rollback(ctx, storeTimeout)
	// A step that hangs must not keep its locks from the turn's next worker.
	defer context.AfterFunc(ctx, func() { a.rollback(ctx, storeTimeout) })()
	call := Call{gate: t.gate, progress: &progress{}, action: "turn", requestID: t.ID(), tenant: t.Tenant()}.in(a)
	t.call.Store(call)
	defer t.call.Store(nil)

	step, err := fn(store.WithTx(ctx, tx), call)
	if err != nil {
		return a.explain(err)
	}
	p, err := a.seal()
	if err != nil || a.take() == nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	records := p.rows()
	records.Step = step
	lateCtx, cancel := task.Detach(ctx, 2*storeTimeout)
	defer cancel()
	switch err := t.commit(lateCtx, tx, records); {
	case errors.Is(err, store.ErrOwnershipLost) && p.cancelled:
		// Recorded only if the rollback has given the claim back.
		return misuse("a TxStep cannot cancel an ancestor of its turn, since it could not commit then; return a Permanent error")
	case err != nil:
		return err
	}
	call.announce(ctx, p, 2*storeTimeout)
	return nil
}
