// Package abandon bounds the calls of clients that can block past their context.
package abandon

import (
	"context"

	"github.com/writegate/writegate/internal/safely"
)

// Call returns what call does, or ctx's error as soon as ctx ends. The call then
// runs on unheard, so it must end by itself and be harmless if it succeeds late.
func Call[T any](ctx context.Context, call func() (T, error)) (none T, _ error) {
	if err := ctx.Err(); err != nil {
		return none, err
	}
	var value T
	done := make(chan error, 1)
	go func() {
		done <- safely.Call(func() (err error) {
			value, err = call()
			return err
		})
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
