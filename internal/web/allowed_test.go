package web

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestMadeUpOriginsDoNotHoldUpAKnownOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const known = "https://a.example"
		var running, refused atomic.Int64
		release := make(chan struct{})
		a := NewAllowed(nil, func(_ context.Context, origin string) (string, error) {
			if origin == known {
				return "a", nil
			}
			running.Add(1)
			<-release
			return "", nil
		}, true)
		ask := func() {
			if tenant, err := a.Tenant(t.Context(), known); tenant != "a" || err != nil {
				t.Errorf("got %q, %v", tenant, err)
			}
		}
		ask()
		for i := range maxNewLookUps + maxNewWaiting + 3 {
			go func() {
				if _, err := a.Tenant(t.Context(), fmt.Sprintf("https://n%d.example", i)); errors.Is(err, errTooManyNew) {
					refused.Add(1)
				}
			}()
			synctest.Wait()
		}
		if running.Load() != maxNewLookUps || refused.Load() != 3 {
			t.Errorf("%d look-ups run, and %d were refused", running.Load(), refused.Load())
		}
		ask()
		close(release)
	})
}
