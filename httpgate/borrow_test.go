package httpgate

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/writegate/writegate/internal/rig"
)

func TestABorrowedContextLosesItsValuesButNotItsEnd(t *testing.T) {
	type key struct{}
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, "ada"))
	defer cancel()
	r, giveBack := borrow(httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	rig.Equal(t, "value", r.Context().Value(key{}), "ada")
	giveBack()
	rig.Equal(t, "value afterwards", r.Context().Value(key{}), nil)
	rig.Must(t, r.Context().Err())
	cancel()
	rig.Equal(t, "error", r.Context().Err(), context.Canceled)

	ctx, cancel = context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	r, _ = borrow(httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	rig.Equal(t, "error past the deadline", r.Context().Err(), context.DeadlineExceeded)
}
