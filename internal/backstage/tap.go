package backstage

import (
	"context"

	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/turn"
)

// Tap is a store that also wants to see what a turn does past the store's methods.
// Only package gatetest has one.
type Tap interface {
	// TapEffect returns the effect to perform in place of e.
	TapEffect(f driver.Fence, step string, payload any, e turn.Effect) turn.Effect
	// CommitStep ends the transaction of a TxStep. A wrapped driver.Tx would not do:
	// the stores need their own type back.
	CommitStep(ctx context.Context, tx driver.Tx, r driver.Records) error
}
