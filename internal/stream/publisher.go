package stream

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// The limits of a node's publishing. Bytes are those of whole messages.
const (
	// tenantBytes is what a tenant may publish in a second, and have waiting.
	tenantBytes = 4 << 20
	// nodeBytes is what all may have waiting. Its upper half is for tenants below quietBytes.
	nodeBytes  = 64 << 20
	quietBytes = 64 << 10
	// One write holds about writeBytes, of which a tenant has at most about shareBytes.
	writeBytes = 1 << 20
	shareBytes = 256 << 10
	// writeRest turns many tokens into one write. The first after a quiet time does not wait.
	writeRest    = 4 * time.Millisecond
	writeTimeout = 5 * time.Second
	// livePatience is how long stored events wait for the live ones before them, on either node.
	livePatience = 2 * time.Second
)

// LiveEvent is a live event with its Message, the JSON that clients get. Both Name and
// Message are one line.
type LiveEvent struct{ Channel, Name, Message string }

func (e LiveEvent) size() int { return len(e.Name) + len(e.Message) }

// Origin is the step that published an event. It is zero for the event of a commit.
type Origin struct {
	Turn    string `json:"turn,omitempty"`
	Step    string `json:"step,omitempty"`
	Attempt int64  `json:"attempt,omitempty"`
	Seq     int    `json:"seq,omitempty"`
}

// NewLiveEvent encodes the message once, for all nodes and clients.
func NewLiveEvent(e store.Event, from Origin) LiveEvent {
	head, _ := json.Marshal(struct { // Strings and integers always encode.
		Type    Kind   `json:"type"`
		Channel string `json:"channel"`
		Name    string `json:"name"`
		Origin
	}{Live, e.Channel, e.Name, from})
	return LiveEvent{e.Channel, e.Name, string(head[:len(head)-1]) + `,"data":` + e.Data + "}"}
}

// LiveRecorder is a store that wants to see live events as they are published. Only
// package gatetest has one.
type LiveRecorder interface {
	RecordLive(tenant string, events []LiveEvent)
}

// Publisher queues this node's live events by tenant, and writes them in batches. It has
// a goroutine only while it has events, so it works without Gate.Run.
type Publisher struct {
	Store store.LiveEvents
	Log   *slog.Logger
	// Go starts the goroutine, and Written follows each write.
	Go      func(func(context.Context))
	Written func()

	mu     sync.Mutex
	queues map[string]*queue
	bytes  int
	// writing is nil without the goroutine, and is closed and replaced after each write.
	writing chan struct{}
	// spent counts each tenant's bytes in the second that began at second.
	spent          map[string]int
	second, warned time.Time
}

// queue keeps its events until their write has ended. gone counts those that have left.
type queue struct {
	events      []LiveEvent
	bytes, gone int
}

// Publish never waits for the store. It drops what is over a limit.
func (p *Publisher) Publish(tenant string, events []LiveEvent) {
	if recorder, ok := p.Store.(LiveRecorder); ok {
		recorder.RecordLive(tenant, events)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.queues == nil {
		p.queues = map[string]*queue{}
	}
	if time.Since(p.second) >= time.Second {
		p.second, p.spent = time.Now(), map[string]int{}
	}
	q := p.queues[tenant]
	if q == nil {
		q = &queue{}
	}
	for _, e := range events {
		if max(p.spent[tenant], q.bytes) >= tenantBytes || p.bytes >= nodeBytes || p.bytes >= nodeBytes/2 && q.bytes >= quietBytes {
			p.warn("tenant", store.TenantOf(tenant), "error", "they came faster than the limit of 4 MiB a second, or than the store took them")
			break
		}
		p.spent[tenant] += e.size()
		p.queues[tenant], p.bytes = q, p.bytes+e.size()
		q.events, q.bytes = append(q.events, e), q.bytes+e.size()
	}
	if p.writing == nil && len(p.queues) > 0 {
		p.writing = make(chan struct{})
		p.Go(p.write)
	}
}

// warn needs the lock.
func (p *Publisher) warn(args ...any) {
	if time.Since(p.warned) >= time.Minute {
		p.warned = time.Now()
		p.Log.Warn("writegate: live events were dropped", args...)
	}
}

func (p *Publisher) write(ctx context.Context) {
	for {
		rows, taken := p.batch()
		if len(rows) == 0 {
			return
		}
		bounded, cancel := context.WithTimeout(ctx, writeTimeout)
		err := p.Store.WriteLive(bounded, rows)
		cancel()
		if err == nil {
			p.Written()
		}
		p.remove(taken, err)
		task.Sleep(ctx, writeRest)
	}
}

// batch gives each tenant an equal share, in the map's random order. With nothing to
// write it notes that the goroutine ends.
func (p *Publisher) batch() (rows []store.LiveRow, taken map[string]int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queues) == 0 {
		p.writing = nil
		return nil, nil
	}
	texts, taken, total := map[store.Channel][]byte{}, map[string]int{}, 0
	share := min(shareBytes, writeBytes/len(p.queues)+1)
	for tenant, q := range p.queues {
		n, size := 0, 0
		for ; n < len(q.events) && size < share; n++ {
			e := q.events[n]
			c := store.Channel{Tenant: tenant, Name: e.Channel}
			texts[c], size = append(texts[c], e.Name+"\n"+e.Message+"\n"...), size+e.size()
		}
		if taken[tenant], total = n, total+size; total >= 2*writeBytes {
			break
		}
	}
	for c, text := range texts {
		rows = append(rows, store.LiveRow{Channel: c, Text: string(text)})
	}
	return rows, taken
}

// remove empties the queues after a failure. Their events would be stale by the end of an
// outage, and a write whose reply was lost must not be repeated.
func (p *Publisher) remove(taken map[string]int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.warn("error", err)
		for tenant, q := range p.queues {
			taken[tenant] = len(q.events)
		}
	}
	for tenant, n := range taken {
		q := p.queues[tenant]
		for _, e := range q.events[:n] {
			q.bytes, p.bytes = q.bytes-e.size(), p.bytes-e.size()
		}
		if q.events, q.gone = slices.Delete(q.events, 0, n), q.gone+n; len(q.events) == 0 {
			delete(p.queues, tenant)
		}
	}
	close(p.writing)
	p.writing = make(chan struct{})
}

// Precede waits, for a moment at most, until what was published in the channels of
// these events has been written. Call it before their commit.
func (p *Publisher) Precede(ctx context.Context, tenant string, stored []store.Event) {
	channels := map[string]bool{}
	for _, e := range stored {
		channels[e.Channel] = true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	q := p.queues[tenant]
	if q == nil {
		return
	}
	n := len(q.events)
	for n > 0 && !channels[q.events[n-1].Channel] {
		n--
	}
	ctx, cancel := context.WithTimeout(ctx, livePatience)
	defer cancel()
	for last := q.gone + n; q.gone < last && ctx.Err() == nil; {
		written := p.writing
		p.mu.Unlock()
		select {
		case <-written:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
}
