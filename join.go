package writegate

import (
	"cmp"
	"context"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
)

// join is postgres.Join: an attempt without a call around it. It announces nothing, since
// the commit is still to come. Every node finds the turns and events by polling.
func (g *Gate) join(ctx context.Context, o store.JoinOptions, fn func(context.Context, store.Holder) error) error {
	if err := checkTenant(o.Tenant); err != nil {
		return ErrorOf(err)
	}
	o.WithoutRLS = o.WithoutRLS || g.config.Environment == Development
	tx, block, err := g.store.Join(ctx, o)
	if err != nil {
		return coded(err)
	}
	if block != nil {
		return ErrorOf(ruleError(*block))
	}
	a := &attempt{tx: tx, pending: pending{tenant: o.Tenant}, trace: g.tracer.Carry(ctx), joined: true}
	defer a.rollback(ctx, 2*storeTimeout)
	call := Call{
		gate: g, progress: &progress{}, action: "join", requestID: input.RequestID(""), locale: g.messages.fallback,
		actor: Actor(store.System()), tenant: o.Tenant,
	}.in(a)
	if err := fn(store.WithTx(ctx, tx), call); err != nil {
		return a.explain(err)
	}
	p, err := a.seal()
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	return tx.Commit(ctx, p.rows())
}
