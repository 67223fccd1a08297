package writegate

import (
	"context"
	"sync"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/stream"
)

// attemptsPerRun folds a run and a call into one number, which JavaScript can compare.
const attemptsPerRun = 1_000_000_000

// Publish sends events, such as a model's tokens, to the Live streams of every node. Each
// needs a Channel. It only queues them, so it is cheap, and what is lost is no error.
//
// It works only inside a step of t, such as an effect's Send, since the code between steps
// runs again on every replay. In a TxStep it does not wait for the commit; to do so, Emit
// the event as Live. Clients see the turn, the step, an attempt that grows when the step
// starts again, and a count.
// It sends nothing if ctx has ended or an event is invalid.
func (t *Turn) Publish(ctx context.Context, events ...Event) error {
	step, run, call := t.run.Current()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case call == 0:
		return misuse("Turn.Publish works only inside a step of the same *Turn, since the code between steps runs again on every replay")
	case len(events) > maxEvents:
		return misuse("one call may publish at most 10,000 events")
	}
	rows := make([]store.Event, len(events))
	for i, e := range events {
		if e.Delivery == Direct {
			return misuse("event %q is Direct, which never reaches a stream; leave its Delivery out to publish it", e.Name)
		}
		var err error
		if rows[i], err = encodeEvent(e, ""); err != nil {
			return err
		}
	}
	from := stream.Origin{Turn: t.ID(), Step: step, Attempt: int64(run)*attemptsPerRun + int64(call)}
	count := &t.published
	// Held until they are queued, so that a step's goroutines keep the order of their numbers.
	count.mu.Lock()
	defer count.mu.Unlock()
	if from.Attempt < count.attempt {
		return nil // The step has ended meanwhile.
	}
	if from.Attempt > count.attempt {
		count.attempt, count.channels = from.Attempt, map[string]int{}
	}
	live := make([]stream.LiveEvent, len(rows))
	for i, row := range rows {
		count.channels[row.Channel]++
		from.Seq = count.channels[row.Channel]
		live[i] = stream.NewLiveEvent(row, from)
	}
	t.gate.events.live.Publish(store.StoredTenant(t.Tenant()), live)
	return nil
}

// publishCount counts the events that one attempt of a step has published, by channel.
type publishCount struct {
	mu       sync.Mutex
	attempt  int64
	channels map[string]int
}
