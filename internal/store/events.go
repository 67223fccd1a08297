package store

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"time"

	"github.com/google/uuid"
)

// The hints that a store's Listen may make up itself.
const (
	HintCommitted = "committed " // The outbox has events that their node cannot relay.
	HintNumbered  = "numbered "  // There is a new tick.
)

// Events is the part of the contract that the relay, streams and caches need.
//
// The outbox is a queue. Numbering moves its rows into their channels' logs,
// notes what each sink is owed, and records a tick: the keys of the channels and
// cache tags that it touched. Ticks are consecutive and name nothing, so a node
// that may not see all tenants can still follow them.
type Events interface {
	LiveEvents

	// CanRelay reports whether the store sees all tenants. If not, only LiveEvents and the
	// methods from ReadTicks on work, and the others fail with ErrNoOwner.
	CanRelay() bool
	// RegisterSinks makes the sinks owed every event numbered from now on.
	RegisterSinks(ctx context.Context, names []string) error
	// NumberEvents takes a batch from the outbox, in id order, as one tick.
	NumberEvents(ctx context.Context, most Batch) (rows int, more bool, err error)
	// DueTenants names tenants that have a channel due at the sink. If fewer than looks
	// channels are due it names all, the longest overdue first. Otherwise it goes by name,
	// past at most looks tenants behind after; goOn is the last, or empty at the end.
	DueTenants(ctx context.Context, sink, after string, looks int) (tenants []string, goOn string, err error)
	// ClaimDeliveries leases, for each tenant, at most so many of its channels, those
	// whose turn at the sink is longest overdue.
	ClaimDeliveries(ctx context.Context, sink, claim string, room map[string]int, life time.Duration) ([]Progress, error)
	// SettleDeliveries ends leases. It ignores those that have passed to another claim.
	SettleDeliveries(ctx context.Context, sink string, list []Settlement) error
	// ListDeliveries returns those behind after, by tenant, channel and sink.
	ListDeliveries(ctx context.Context, f DeliveryFilter, after Delivery, limit int) ([]Delivery, error)
	// ChangeDeliveries changes the matching deliveries, stores the audit row in the
	// same commit, and counts the deliveries.
	ChangeDeliveries(ctx context.Context, how DeliveryChange, f DeliveryFilter, row Audit) (int, error)
	EventBacklog(ctx context.Context) (EventBacklog, error)
	// Prune deletes in batches what is past its retention, but no event that a sink
	// is still owed.
	Prune(ctx context.Context, r Retention) error

	// ReadTicks returns the ticks behind after, or the latest KeptTicks of them.
	ReadTicks(ctx context.Context, after int64) (Ticks, error)
	// ReadChannels returns a page for each element of from, each from one snapshot.
	ReadChannels(ctx context.Context, from []Mark, most Batch) ([]Page, error)
	// Announce and Listen carry hints between nodes, where the store can. Listen
	// returns errors.ErrUnsupported where it cannot.
	Announce(ctx context.Context, hint string) error
	Listen(ctx context.Context, hear func(hint string)) error
}

// KeptTicks is how far a node can fall behind without having to assume that
// everything has changed.
const KeptTicks = 1000

// Event is a row of the outbox.
type Event struct {
	// ID is a random UUID.
	ID      string
	Channel string
	Name    string
	// Data is JSON.
	Data string
	// Trace is the trace context of whoever emitted it, or empty. A store only keeps it.
	Trace string
}

// Batch bounds a number of events. Their data exceeds Bytes by at most one event's.
type Batch struct{ Events, Bytes int }

// Channel is a tenant's channel.
type Channel struct{ Tenant, Name string }

// Key stands for the channel in a tick.
func (c Channel) Key() int64 { return TickKey(c.Tenant, c.Name) }

// TickKey hashes a tenant's channel or tag. A collision costs only a needless read.
func TickKey(tenant, name string) int64 {
	sum := sha256.Sum256([]byte(tenant + "\n" + name))
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// Invalidation is the outbox row that carries cache tags. It has no channel, so
// no sink or stream ever sees it.
func Invalidation(keys []int64) Event {
	data, _ := json.Marshal(keys) // Integers always encode.
	return Event{ID: uuid.NewString(), Name: "invalidate", Data: string(data)}
}

// Ticks are the ticks behind From, up to and including To.
type Ticks struct {
	// Database tells one database from another, and from itself after a failover.
	Database string
	From, To int64
	Channels []int64
	Tags     []int64
	// Lag bounds how long ago a row that is still in the outbox has committed.
	Lag time.Duration
}

// Mark is the place behind an event of a channel.
type Mark struct {
	Channel
	Position int64
}

// Page is a channel's state and its first events behind a mark.
//
// The log holds the positions above Trimmed, up to Head. Base is where the channel
// began. A channel that is new, or was forgotten, begins at or above every position
// that a forgotten channel ever had; until then all three have that value.
type Page struct {
	Base, Trimmed, Head int64
	Events              []Numbered
}

// Numbered is an event in its channel's log.
type Numbered struct {
	Event
	Position int64
}

// Progress says how far a sink has got in a channel.
type Progress struct {
	Mark
	// Attempts counts the failures of the next event.
	Attempts int
}

// Settlement is the outcome of one lease.
type Settlement struct {
	Progress
	Claim  string
	Error  string
	Parked bool
	// Pause is the time until the next try. If it is negative there is none.
	Pause time.Duration
}

// Delivery is a channel in which a sink is owed events, and the first of those.
type Delivery struct {
	Progress
	Sink               string
	EventID, EventName string
	Waiting            int64
	Parked             bool
	Error              string
	Since              time.Time
	// Due is zero if only an operator will move it.
	Due time.Time
}

// DeliveryFilter selects deliveries. An empty field matches all.
type DeliveryFilter struct {
	Sink, Tenant, Channel, EventID string
	OnlyParked                     bool
}

// DeliveryChange is what an operator does to deliveries.
type DeliveryChange int

// The changes.
const (
	// RetryDelivery forgets the failures and tries again at once.
	RetryDelivery DeliveryChange = iota
	// DiscardDelivery does that too, but from the following event on.
	DiscardDelivery
	// RemoveSink drops the filter's sink and all that it is owed.
	RemoveSink
)

// EventBacklog is the work that the relay has before it.
type EventBacklog struct {
	Unnumbered int64
	Age        time.Duration
	Sinks      []SinkBacklog
}

// SinkBacklog is what one sink is owed.
type SinkBacklog struct {
	Name                     string
	Events, Channels, Parked int64
	Age                      time.Duration
}

// Retention says how long records are kept. A channel's runs from its last event.
type Retention struct{ Events, Channels, Audit time.Duration }
