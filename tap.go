package writegate

import (
	"context"

	"github.com/writegate/writegate/internal/backstage"
	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/turn"
)

// tapped lets package gatetest stand in for an effect's receiver.
func (t *Turn) tapped(step string, payload any, e turn.Effect) turn.Effect {
	if tap, ok := t.gate.store.(backstage.Tap); ok {
		return tap.TapEffect(t.run.Fence(), step, payload, e)
	}
	return e
}

// commit lets package gatetest crash a TxStep.
func (t *Turn) commit(ctx context.Context, tx driver.Tx, r driver.Records) error {
	if tap, ok := t.gate.store.(backstage.Tap); ok {
		return tap.CommitStep(ctx, tx, r)
	}
	return tx.Commit(ctx, r)
}

// forget follows a move of the store's time, which this process's clock cannot make.
func (g *Gate) forget() {
	g.breakers.Clear()
	g.denials.Clear()
	g.failures.quota.Clear()
	g.events.history.InvalidateAll()
	if g.regulars != nil {
		g.regulars.Clear()
	}
}
