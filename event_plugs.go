package writegate

import (
	"context"
	"encoding/json"
	"errors"
	"time"
)

// Message is a committed event.
type Message struct {
	// ID is a random UUID, the same on every delivery.
	ID string
	// Tenant is empty for the event of a NoTenant action.
	Tenant, Channel, Name string
	// Position is one more than that of the channel's previous event, and never
	// goes back. It is 0 for a Direct event.
	Position int64
	Data     json.RawMessage
}

// Sink receives every committed event at least once, so it must tolerate a
// repeated ID. A channel's events come in order and one at a time; different
// channels come concurrently.
type Sink interface {
	// Publish returns nil only once the event is safe, and returns when ctx ends.
	// After an error the event comes again. Operators see the error's text.
	Publish(ctx context.Context, m Message) error
}

// BatchSink is a Sink that can take several events of one channel at once.
type BatchSink interface {
	Sink
	// PublishBatch returns how many of the events, from the first on, are safe. The
	// error is about the one after those, which must not be overtaken by a later one.
	PublishBatch(ctx context.Context, batch []Message) (accepted int, err error)
}

// ErrUndeliverable says, wrapped in a sink's error, that trying this event again
// is pointless. It is parked at once, until an operator retries or discards it.
var ErrUndeliverable = errors.New("the sink can never take this event")

// Broker carries hints between the nodes of one database, in place of
// PostgreSQL's NOTIFY. A hint only makes a node look at the store sooner, so it
// may be lost, repeated or reordered.
type Broker interface {
	// Announce sends a hint, of at most 64 ASCII bytes, to every listener. It
	// returns when ctx ends.
	Announce(ctx context.Context, hint string) error
	// Listen calls hear, which does not block, for each hint. It returns when ctx
	// ends or it can hear no more, and never calls hear after that. The gate then
	// calls it again, with pauses.
	Listen(ctx context.Context, hear func(hint string)) error
}

// SharedCache lets nodes reuse one another's loads. It needs no invalidation:
// each value names the point in the database's history at which it was loaded, and
// a node uses it only if it knows that none of its tags was invalidated since. So
// the cache may lose writes, go down, or come back with old contents.
//
// Keys are at most 64 ASCII bytes. Both methods return when ctx ends.
type SharedCache interface {
	// Get returns a value that was once set for the key, or found is false.
	Get(ctx context.Context, key string) (value []byte, found bool, err error)
	// Set stores a value for at most ttl, which is at least a millisecond.
	Set(ctx context.Context, key string, value []byte, ttl time.Duration) error
}

// Invalidator is a cache outside the gate, such as a CDN, that forgets by tag.
type Invalidator interface {
	Invalidate(ctx context.Context, tenant string, tags []string) error
}
