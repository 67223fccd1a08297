package relay_test

import (
	"context"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/backoff"
	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/plugtest"
	"github.com/writegate/writegate/internal/relay/relaytest"
	"github.com/writegate/writegate/internal/rig"
)

// slowReads takes longer over each read than a claim's window for sending lasts.
type slowReads struct{ driver.Store }

func (s slowReads) ReadChannels(ctx context.Context, from []driver.Mark, most driver.Batch) ([]driver.Page, error) {
	backoff.Sleep(ctx, 2100*time.Millisecond)
	return s.Store.ReadChannels(ctx, from, most)
}

func TestASlowStoreStillDelivers(t *testing.T) {
	t.Parallel()
	s, r := rig.SQLite(t), &plugtest.Recorder{}
	writer := relaytest.New(t, s, writegate.Config{})
	writer.Emit(t, "a", 1, 2)
	slow := driver.NewSeal(slowReads{driver.Unseal(s.Open(t))})
	(&relaytest.Node{Gate: rig.NewGate(t, slow, writegate.Config{Environment: writegate.Development, Events: with(r)})}).Start(t)
	writer.Drain(t)
	rig.Equal(t, "events", numbers(r, "a"), []int{1, 2})
}
