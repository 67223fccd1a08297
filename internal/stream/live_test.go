package stream

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// heldStore shows each write, and ends it with the next of its results.
type heldStore struct {
	store.LiveEvents
	writes  chan []store.LiveRow
	results chan error
}

func (s heldStore) WriteLive(_ context.Context, rows []store.LiveRow) error {
	s.writes <- rows
	return <-s.results
}

func kilobytes(n int) []LiveEvent {
	events := make([]LiveEvent, n)
	for i := range events {
		events[i] = LiveEvent{"chat", "t", kilobyte}
	}
	return events
}

var kilobyte = strings.Repeat("x", 1023)

func TestAFloodIsBoundedAndLeavesRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := heldStore{writes: make(chan []store.LiveRow), results: make(chan error)}
		p := &Publisher{Store: s, Log: slog.New(slog.DiscardHandler), Written: func() {}, Go: func(fn func(context.Context)) { go fn(t.Context()) }}
		p.Publish("first", kilobytes(10_000))
		<-s.writes
		if p.bytes != tenantBytes {
			t.Errorf("one tenant has %d bytes queued", p.bytes)
		}
		for i := range 20 {
			p.Publish(strconv.Itoa(i), kilobytes(10_000))
		}
		if p.bytes > nodeBytes/2+20*quietBytes {
			t.Errorf("the node has %d bytes queued", p.bytes)
		}
		p.Publish("quiet", []LiveEvent{{"chat", "t", "hello"}})

		began := time.Now()
		p.Precede(t.Context(), "quiet", []store.Event{{Channel: "other"}})
		p.Precede(t.Context(), "quiet", []store.Event{{Channel: "chat"}})
		if waited := time.Since(began); waited != livePatience {
			t.Errorf("two commits waited %v for a store that hangs", waited)
		}

		s.results <- nil
		found := false
		for _, r := range <-s.writes {
			found = found || r.Tenant == "quiet" && r.Text == "t\nhello\n"
		}
		if !found {
			t.Error("the next write lacks the quiet tenant's event")
		}
		s.results <- errors.New("down")
		time.Sleep(time.Second)
		synctest.Wait()
		if p.bytes != 0 || p.writing != nil {
			t.Errorf("after a failure %d bytes are queued, or the goroutine is left", p.bytes)
		}
	})
}

func TestASlowViewerMissesLiveEventsAndNoStoredOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHub(nil, nil, time.Second)
		v := &Viewer{Grant: Grant{Live: true}, hub: h}
		s := &subscription{viewer: v}
		v.subscriptions = []*subscription{s}
		h.attach(s, store.Channel{Tenant: "acme", Name: "chat"})
		flood := func() {
			s.feed.addLive(store.LiveRow{Tick: 1, Text: strings.Repeat("t\n"+kilobyte+"\n", 5000)})
			if s.feed.trimLive(); s.feed.live.bytes > liveFeedBytes {
				t.Fatalf("the feed holds %d bytes", s.feed.live.bytes)
			}
		}
		flood()
		s.feed.add(store.Page{Head: 1, Events: []store.Numbered{{Position: 1}}})
		for take := range 2 {
			updates, err := v.Take(t.Context())
			if stored := updates[len(updates)-1].Kind == Event; err != nil || stored != (take == 1) {
				t.Fatalf("take %d: the stored event came: %t, error: %v", take, stored, err)
			}
			s.feed.addLive(store.LiveRow{Tick: 2, Text: strings.Repeat("t\n"+kilobyte+"\n", 100)})
			time.Sleep(livePatience + time.Millisecond)
		}
	})
}
