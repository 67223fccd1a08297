package writegate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/cache"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/relay"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/stream"
	"github.com/writegate/writegate/internal/task"
)

// The limits of one call's events.
const (
	maxEvents    = 10_000
	maxTags      = 10_000
	maxEventData = 256 << 10
)

// Delivery says how an event travels.
type Delivery int

const (
	// Outbox stores the event in the action's commit.
	Outbox Delivery = iota
	// Direct hands the event to Config.Events.Sinks after the commit. It is lost if that
	// fails or the process dies, and streams never carry it.
	Direct
	// Live sends the event after the commit to the streams that ask for live events, on
	// every node. It is neither kept nor given to sinks, moves no cursor, and may be lost.
	Live
)

// Event tells others about a write.
type Event struct {
	Name string
	// Channel belongs to the action's tenant. Default: the resource, as "type:id".
	Channel string
	// Data must encode to at most 256 KiB of JSON.
	Data     any
	Delivery Delivery
}

// Invalidate adds cache tags to those of Spec.Invalidate, under the same terms as Emit.
// They belong to the call's tenant, so it comes after EnterTenant.
func (c *Call) Invalidate(tags ...string) error {
	a := c.attempt
	if a == nil {
		return misuse("Invalidate works only in Before, Execute and BeforeCommit")
	}
	if len(tags) == 0 {
		return nil
	}
	return a.change(func() error {
		switch {
		case a.readOnly:
			return misuse("a read-only action cannot invalidate tags")
		case len(a.pending.tags)+len(tags) > maxTags:
			return misuse("one call may invalidate at most 10,000 tags")
		}
		a.pending.tags, a.pending.tenantUsedBy = append(a.pending.tags, tags...), "Invalidate"
		// In the outbox too, so that they take effect even if this process dies right after the commit.
		a.pending.outbox = append(a.pending.outbox, store.Invalidation(tagKeys(a.pending.tenant, tags)))
		return nil
	})
}

func tagKeys(tenant string, tags []string) []int64 {
	keys := make([]int64, len(tags))
	for i, tag := range tags {
		keys[i] = store.TickKey(store.StoredTenant(tenant), tag)
	}
	return keys
}

// Emit adds events to the action's commit, unless this attempt or the savepoint
// around this call rolls back. It works in Before, Execute and BeforeCommit, for
// up to 10,000 events and Config.MaxCommitBytes. If it fails, so does the action.
func (c *Call) Emit(events ...Event) error {
	a := c.attempt
	if a == nil {
		return misuse("Emit works only in Before, Execute and BeforeCommit")
	}
	for _, e := range events {
		// Outside the lock: a marshaller is application code.
		row, err := c.encode(e)
		if err := a.change(func() error { return cmp.Or(err, a.addEvent(row, e.Delivery, c.gate.config.MaxCommitBytes)) }); err != nil {
			return err
		}
	}
	return nil
}

// Emit is Call.Emit for the DB of an action, a TxStep or postgres.Join.
func Emit(db DB, events ...Event) error {
	if c, ok := db.(*Call); ok && c != nil {
		return c.Emit(events...)
	}
	return misuse("Emit needs the DB of an action, a TxStep or Join")
}

func (c *Call) encode(e Event) (store.Event, error) {
	row, err := encodeEvent(e, c.Resource().String())
	if err == nil && c.attempt.joined && (e.Delivery == Direct || e.Delivery == Live) {
		err = misuse("event %q is Direct or Live, which does not work in Join, since the gate does not see the commit; leave its Delivery out", e.Name)
	}
	if err == nil && e.Delivery == Direct && len(c.gate.config.Events.Sinks) == 0 {
		err = misuse("event %q is Direct, but Config.Events.Sinks is empty", e.Name)
	}
	row.ID = uuid.NewString()
	return row, err
}

func encodeEvent(e Event, defaultChannel string) (store.Event, error) {
	row := store.Event{Name: e.Name, Channel: cmp.Or(e.Channel, defaultChannel)}
	data, err := input.Encode(e.Data)
	switch {
	case checkName("", e.Name, input.MaxName) != nil:
		return row, misuse("an event needs a Name of one line and at most 255 bytes")
	case e.Name == string(stream.Reset):
		return row, misuse("the event name %q is reserved: it tells a stream's client that it has missed events", e.Name)
	case checkName("", row.Channel, input.MaxChannel) != nil:
		return row, misuse("event %q needs a Channel of one line and at most 1,280 bytes, or its action a Resource", e.Name)
	case err != nil:
		return row, misuse("the data of event %q cannot be encoded as JSON: %v", e.Name, err)
	case len(data) > maxEventData:
		return row, misuse("the data of event %q is %d bytes as JSON, over the limit of 256 KiB", e.Name, len(data))
	}
	// A raw message may hold bytes that neither a store nor a browser accepts.
	row.Data = strings.ToValidUTF8(data, "\uFFFD")
	return row, nil
}

// addBytes counts the JSON of an event or a turn's input against Config.MaxCommitBytes.
func (p *pending) addBytes(data string, most int64) error {
	if p.bytes += int64(len(data)); most > 0 && p.bytes > most {
		return misuse("the events and turn inputs of one commit are over Config.MaxCommitBytes, %d bytes of JSON; "+
			"send ids in place of contents, or split the work", most)
	}
	return nil
}

func (a *attempt) addEvent(row store.Event, delivery Delivery, maxBytes int64) error {
	p := &a.pending
	row.Trace = a.trace
	if err := p.addBytes(row.Data, maxBytes); err != nil {
		return err
	}
	switch {
	case a.readOnly:
		return misuse("a read-only action cannot emit events")
	case len(p.outbox)+len(p.direct)+len(p.live) >= maxEvents:
		return misuse("one call may emit at most 10,000 events")
	case delivery == Direct:
		p.direct = append(p.direct, row)
	case delivery == Live:
		p.live = append(p.live, row)
	default:
		p.outbox = append(p.outbox, row)
	}
	return nil
}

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

// EventConfig says where events and cache tags go. Gate.Run does the work.
type EventConfig struct {
	// Sinks each get every event, and keep their progress under their names. A sink
	// is owed events from its first Run on, until an operator removes it.
	Sinks map[string]Sink
	// SinkTimeout bounds one call of a sink, for a Direct event too. Default 10 seconds.
	SinkTimeout time.Duration
	// SinkConcurrency is how many channels a node sends to one sink at once. About a
	// seventh of them are kept for tenants that have few or none. Default 256.
	SinkConcurrency int
	// RetryAfter is the pause after an event's first failure. It doubles up to 60
	// times as much. Default 1 second.
	RetryAfter time.Duration
	// ParkAfter is the number of failures that park an event. It is then listed for
	// operators, and still tried at the longest pause. Default 10.
	ParkAfter int

	// Broker, if set, carries the hints between nodes instead of PostgreSQL.
	Broker Broker
	// PollEvery is how often a node looks at the store without a hint. Default 250 ms.
	PollEvery time.Duration

	// SharedCache backs the caches that ask for it.
	SharedCache SharedCache
	// Invalidator, if set, is told the tags of Spec.Invalidate by the writing node, after
	// the commit and at best effort. The caches of DefineCache do not need it.
	Invalidator Invalidator

	// Retention is how long a client can resume. Events that a sink is still owed
	// stay longer. Default 24 hours.
	Retention time.Duration
}

func (c EventConfig) check(m *mistakes) {
	for _, name := range slices.Sorted(maps.Keys(c.Sinks)) {
		field := fmt.Sprintf("Events.Sinks[%q]", name)
		m.addIf(!declaredName.MatchString(name), field, "has a name that "+declaredNameRule)
		m.addIf(c.Sinks[name] == nil, field, "is nil")
	}
	m.duration("Events.SinkTimeout", c.SinkTimeout)
	m.duration("Events.RetryAfter", c.RetryAfter)
	m.duration("Events.PollEvery", c.PollEvery)
	m.duration("Events.Retention", c.Retention)
	m.addIf(c.RetryAfter > 24*time.Hour, "Events.RetryAfter", "is over 24 hours")
	m.addIf(c.SinkConcurrency < 0 || c.SinkConcurrency > 4096, "Events.SinkConcurrency", "must be from 1 to 4,096")
	m.addIf(c.ParkAfter < 0, "Events.ParkAfter", "is negative")
}

const day = 24 * time.Hour

// events carries out what commits have announced.
type events struct {
	relay   *relay.Relay
	hub     *stream.Hub
	history *cache.History
	shared  *cache.Shared
	sinks   []Sink
	outside Invalidator
	live    *stream.Publisher
	// running makes a second Run wait for the first.
	running chan struct{}
}

func newEvents(g *Gate) *events {
	c := g.config.Events
	poll := cmp.Or(c.PollEvery, 250*time.Millisecond)
	e := &events{
		hub: stream.NewHub(g.store, g.log, poll), outside: c.Invalidator, running: make(chan struct{}, 1),
		// The relay's poll and this node's may each just miss a commit.
		history: cache.NewHistory(2*poll + 1500*time.Millisecond),
	}
	if c.SharedCache != nil {
		e.shared = &cache.Shared{Backend: c.SharedCache, Log: g.log}
	}
	sinks := map[string]relay.Sink{}
	for _, name := range slices.Sorted(maps.Keys(c.Sinks)) {
		e.sinks, sinks[name] = append(e.sinks, c.Sinks[name]), relayed(c.Sinks[name])
	}
	var broker relay.Broker = g.store
	if c.Broker != nil {
		broker = c.Broker
	}
	e.relay = relay.New(relay.Config{
		Store: g.store, Broker: broker, Log: g.log, Followers: []relay.Follower{e.history, e.hub}, Sinks: sinks, Poll: poll, Tracer: &g.tracer,
		HearLive: e.hub.WakeLive,
		Policy: relay.Policy{
			Concurrency: cmp.Or(c.SinkConcurrency, 256), Attempts: cmp.Or(c.ParkAfter, 10), Undeliverable: ErrUndeliverable,
			Timeout: cmp.Or(c.SinkTimeout, 10*time.Second), RetryAfter: cmp.Or(c.RetryAfter, time.Second),
		},
		Retention: store.Retention{Events: cmp.Or(c.Retention, day), Channels: max(c.Retention, 30*day), Audit: cmp.Or(g.config.AuditRetention, 400*day)},
	})
	e.live = &stream.Publisher{
		Store: g.store, Log: g.log,
		Written: func() {
			e.hub.WakeLive()
			e.relay.Published()
		},
		Go: func(write func(context.Context)) {
			// Shutdown waits for it. The work that ends during Shutdown may still publish.
			counted := g.life.enter()
			go func() {
				if write(g.life.aborted); counted {
					g.life.work.Done()
				}
			}()
		},
	}
	return e
}

func relayed(sink Sink) relay.Sink {
	if batcher, ok := sink.(BatchSink); ok {
		return relay.Sink{Batches: true, Publish: func(ctx context.Context, tenant string, events []store.Numbered) (int, error) {
			batch := make([]Message, len(events))
			for i, e := range events {
				batch[i] = eventMessage(tenant, e)
			}
			return batcher.PublishBatch(ctx, batch)
		}}
	}
	return relay.Sink{Publish: func(ctx context.Context, tenant string, events []store.Numbered) (int, error) {
		if err := sink.Publish(ctx, eventMessage(tenant, events[0])); err != nil {
			return 0, err
		}
		return 1, nil
	}}
}

func eventMessage(tenant string, e store.Numbered) Message {
	return Message{ID: e.ID, Tenant: store.TenantOf(tenant), Channel: e.Channel, Name: e.Name, Position: e.Position, Data: json.RawMessage(e.Data)}
}

func (e *events) run(ctx context.Context) error {
	select {
	case e.running <- struct{}{}:
		defer func() { <-e.running }()
	case <-ctx.Done():
		return nil
	}
	var wg sync.WaitGroup
	wg.Go(func() { e.hub.Run(ctx) })
	e.relay.Run(ctx)
	wg.Wait()
	return nil
}

// committed follows a commit, also if ctx has ended. timeout bounds the Invalidator, and
// try runs a step whose failure is only an issue.
func (e *events) committed(ctx context.Context, p pending, timeout time.Duration, try func(step string, fn func() error)) {
	if len(p.tags) > 0 {
		e.history.Invalidate(tagKeys(p.tenant, p.tags))
	}
	if len(p.outbox) > 0 {
		e.relay.Committed()
	}
	if len(p.live) > 0 {
		live := make([]stream.LiveEvent, len(p.live))
		for i, row := range p.live {
			live[i] = stream.NewLiveEvent(row, stream.Origin{})
		}
		e.live.Publish(store.StoredTenant(p.tenant), live)
	}
	if e.outside != nil && len(p.tags) > 0 {
		ctx, cancel := task.Detach(ctx, timeout)
		defer cancel()
		try("cache", func() error { return e.outside.Invalidate(ctx, p.tenant, p.tags) })
	}
	for _, sink := range e.sinks {
		// A sink that has timed out would do so for each further event too.
		var timedOut error
		for _, row := range p.direct {
			try("publish", func() error {
				if timedOut != nil {
					return timedOut
				}
				ctx, cancel := task.Detach(ctx, e.relay.Policy.Timeout)
				defer cancel()
				err := sink.Publish(ctx, eventMessage(p.tenant, store.Numbered{Event: row}))
				if ctx.Err() != nil {
					timedOut = err
				}
				return err
			})
		}
	}
}
