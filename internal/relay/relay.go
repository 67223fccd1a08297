// Package relay numbers committed events, delivers them to sinks, and tells this
// node what has changed, leases included. Every loop polls; hints only wake it early.
package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/trace"
)

// A hint begins with one of these or of the store's three, and ends with the id of the node that
// sent it. Between them, these have a hash of a lease's tenant and key.
const (
	hintWanted = "wanted " // The sender waits for the lease.
	hintFreed  = "freed "  // It has freed a lease that was wanted.
)

// rest is the pause between two numberings or hints.
const rest = 8 * time.Millisecond

// Broker carries hints.
type Broker interface {
	Announce(ctx context.Context, hint string) error
	Listen(ctx context.Context, hear func(hint string)) error
}

// Follower is a part of this node that acts on ticks.
type Follower interface {
	// Following reports whether ticks are of any use to it now.
	Following() bool
	// Follow gets each reading, which began at asked. If gap is true, anything may
	// have changed before t.From.
	Follow(t store.Ticks, gap bool, asked time.Time)
	// Lost says that ticks cannot be read for now.
	Lost()
}

// Config has no defaults.
type Config struct {
	Store     store.Events
	Broker    Broker
	Log       *slog.Logger
	Tracer    *trace.Slot
	Followers []Follower
	Sinks     map[string]Sink
	Policy    Policy
	Poll      time.Duration
	Retention store.Retention
	// HearLive is told that another node has written live events.
	HearLive func()
}

// Relay is one node's share of the work.
type Relay struct {
	Config
	Leases LeaseQueues

	// leaseHints are dropped when it is full, as it is without Run.
	leaseHints                     chan string
	node                           string
	toNumber, toFollow, toAnnounce task.Wakeup
	toAnnounceLive                 task.Wakeup
	sinkWorkers                    []*sinkWorker
}

// New starts no goroutine.
func New(c Config) *Relay {
	r := &Relay{Config: c, node: rand.Text(), toNumber: task.NewWakeup(), toFollow: task.NewWakeup(), toAnnounce: task.NewWakeup()}
	r.leaseHints, r.toAnnounceLive = make(chan string, 64), task.NewWakeup()
	r.Leases.tell = func(hint string, lease int64) {
		select {
		case r.leaseHints <- hint + strconv.FormatInt(lease, 36) + " " + r.node:
		default:
		}
	}
	for name, sink := range c.Sinks {
		r.sinkWorkers = append(r.sinkWorkers, &sinkWorker{
			Config: &r.Config, name: name, sink: sink, wakeup: task.NewWakeup(),
			slots: limit.NewShare(limit.Shared(c.Policy.Concurrency)), claimed: map[string][]limit.Slot{},
		})
	}
	return r
}

// Slots returns who holds each sink's slots, by its name.
func (r *Relay) Slots() map[string]limit.Usage {
	slots := map[string]limit.Usage{}
	for _, c := range r.sinkWorkers {
		slots[c.name] = c.slots.Usage()
	}
	return slots
}

// Committed says that this node has added to the outbox.
func (r *Relay) Committed() {
	if r.Store.CanRelay() {
		r.toNumber.Wake()
	} else {
		r.toAnnounce.Wake()
	}
}

// Published says that this node has written live events.
func (r *Relay) Published() { r.toAnnounceLive.Wake() }

// Run returns when ctx ends. Calls must not overlap.
func (r *Relay) Run(ctx context.Context) {
	jobs := []func(context.Context){r.follow, r.announce, r.listen}
	if r.Store.CanRelay() {
		jobs = append(jobs, r.number, r.prune)
		for _, c := range r.sinkWorkers {
			jobs = append(jobs, c.run)
		}
	} else if len(r.Sinks) > 0 {
		r.Log.WarnContext(ctx, "writegate: this node lacks the owner role, so its sinks get only Direct events; give the same sinks to a node that has it")
	}
	var wg sync.WaitGroup
	for _, job := range jobs {
		wg.Go(func() { job(ctx) })
	}
	wg.Wait()
}

func (r *Relay) number(ctx context.Context) {
	registered, begun := len(r.Sinks) == 0, false
	task.Loop{Job: "numbering events", Log: r.Log, Wakeup: r.toNumber, Poll: r.Poll, Rest: rest}.Run(ctx, func(ctx context.Context) (bool, error) {
		// First, or the events that waited for this start would pass the sinks by.
		if !registered {
			if err := r.Store.RegisterSinks(ctx, slices.Sorted(maps.Keys(r.Sinks))); err != nil {
				return false, err
			}
			registered = true
		}
		rows, more, err := r.Store.NumberEvents(ctx, store.Batch{Events: 2000, Bytes: 8 << 20})
		// The first pass is news too: caches wait to hear that some node relays.
		if err == nil && (rows > 0 || !begun) {
			begun = true
			r.toFollow.Wake()
			r.toAnnounce.Wake()
			for _, c := range r.sinkWorkers {
				c.wakeup.Wake()
			}
		}
		return more, err
	})
}

func (r *Relay) follow(ctx context.Context) {
	lost := func() {
		for _, f := range r.Followers {
			f.Lost()
		}
	}
	defer lost()
	var last store.Ticks
	task.Loop{Job: "following changes", Log: r.Log, Wakeup: r.toFollow, Poll: r.Poll, Rest: time.Millisecond}.Run(ctx, func(ctx context.Context) (bool, error) {
		if !slices.ContainsFunc(r.Followers, Follower.Following) {
			return false, nil
		}
		asked := time.Now()
		t, err := r.Store.ReadTicks(ctx, last.To)
		if err != nil {
			lost()
			return false, err
		}
		for _, f := range r.Followers {
			f.Follow(t, t.From != last.To || t.Database != last.Database, asked)
		}
		last = t
		return false, nil
	})
}

func (r *Relay) announce(ctx context.Context) {
	hint := store.HintCommitted + r.node
	if r.Store.CanRelay() {
		hint = store.HintNumbered + r.node
	}
	toAnnounce, rested := r.toAnnounce, (<-chan time.Time)(nil)
	for failing := false; ; {
		next := hint
		select {
		case next = <-r.leaseHints:
		case <-r.toAnnounceLive: // Its writer rests.
			next = store.HintLive + r.node
		case <-toAnnounce:
			toAnnounce, rested = nil, time.After(rest)
		case <-rested:
			toAnnounce = r.toAnnounce
			continue
		case <-ctx.Done():
			return
		}
		bounded, cancel := context.WithTimeout(ctx, time.Second)
		err := task.Call(func() error { return r.Broker.Announce(bounded, next) })
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			r.Log.WarnContext(ctx, "writegate: a hint was not sent; other nodes will poll", "error", err)
		}
		failing = err != nil
	}
}

func (r *Relay) listen(ctx context.Context) {
	for failures := 1; ; failures++ {
		began := time.Now()
		err := task.Call(func() error { return r.Broker.Listen(ctx, r.hear) })
		if ctx.Err() != nil || errors.Is(err, errors.ErrUnsupported) {
			return
		}
		if time.Since(began) > time.Minute {
			failures = 1
		}
		r.Log.WarnContext(ctx, "writegate: listening for hints failed; polling goes on", "error", err)
		if !task.Sleep(ctx, task.Backoff(failures, 200*time.Millisecond, 10*time.Second)) {
			return
		}
	}
}

func (r *Relay) hear(hint string) {
	switch {
	case strings.HasSuffix(hint, r.node):
	case strings.HasPrefix(hint, store.HintCommitted):
		r.toNumber.Wake()
	case strings.HasPrefix(hint, store.HintLive):
		r.HearLive()
	case strings.HasPrefix(hint, hintWanted), strings.HasPrefix(hint, hintFreed):
		words := append(strings.Fields(hint), "")
		if lease, err := strconv.ParseInt(words[1], 36, 64); err == nil {
			r.Leases.hear(words[0]+" ", lease)
		}
	default:
		r.toFollow.Wake()
	}
}

func (r *Relay) prune(ctx context.Context) {
	every := max(min(time.Minute, r.Retention.Events, r.Retention.Audit), r.Poll)
	task.Loop{Job: "deleting old events and audit rows", Log: r.Log, Poll: every, Rest: every, Timeout: 10 * time.Minute}.
		Run(ctx, func(ctx context.Context) (bool, error) { return false, r.Store.Prune(ctx, r.Retention) })
}
