package gatetest

import (
	"encoding/json"
	"slices"
	"sync"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/stream"
)

// LiveEvent is a live event, with the members that a client sees.
type LiveEvent struct {
	Tenant, Channel, Name string
	Data                  json.RawMessage
	// The rest is set only by Turn.Publish. Attempt grows when the step starts again, and
	// Seq counts an attempt's events in the channel from 1.
	Turn, Step string
	Attempt    int64
	Seq        int
}

// Published returns, in order, what steps have published and commits have sent as Live.
func (k *Kit) Published() []LiveEvent {
	k.t.Helper()
	l := &k.interceptor.live
	l.mu.Lock()
	defer l.mu.Unlock()
	k.must("Published", l.err)
	return slices.Clone(l.events)
}

type liveLog struct {
	mu     sync.Mutex
	events []LiveEvent
	err    error
}

var _ stream.LiveRecorder = (*interceptor)(nil)

func (s *interceptor) RecordLive(tenant string, events []stream.LiveEvent) {
	s.live.mu.Lock()
	defer s.live.mu.Unlock()
	for _, sent := range events {
		e := LiveEvent{Tenant: store.TenantOf(tenant)}
		if err := json.Unmarshal([]byte(sent.Message), &e); err != nil {
			s.live.err = err
		}
		s.live.events = append(s.live.events, e)
	}
}
