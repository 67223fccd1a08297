// Package backoff spaces out repeated tries.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Delay returns the pause after the given try, counted from 1. It doubles from
// first up to most, and its upper half is random so that rivals drift apart.
func Delay(try int, first, most time.Duration) time.Duration {
	d := first
	for ; try > 1 && d < most; try-- {
		d *= 2
	}
	d = min(d, most)
	return d/2 + rand.N(d/2+1)
}

// Sleep pauses for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
