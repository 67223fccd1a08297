package driver

import (
	"context"
	"time"
)

// Ager is a store whose time a test can move.
type Ager interface {
	// Age moves every time in the gate's tables back by d, as if d had passed. It is
	// not atomic, and needs the owner. It returns the store's clock from before the move.
	Age(ctx context.Context, d time.Duration) (now time.Time, err error)
}
