package writegate

import "context"

// TurnConfig tunes the workers that run turns.
type TurnConfig struct{}

func (TurnConfig) check(*mistakes) {}

type turns struct{}

func newTurns(*Gate) *turns { return &turns{} }

func (*turns) run(context.Context) error { return nil }

func (*turns) committed(pending) {}
