// Package stream brings channels' events to this node's viewers.
//
// The hub reads each changed channel once, into a short feed. A viewer pulls from
// the feed at its own pace, or from the store if it is further behind. Nothing is
// queued for a viewer, so a slow one costs no memory and delays nobody.
//
// Live events take a way of their own, from a Publisher through the store into a second
// feed. A viewer that is too far behind that one misses them.
package stream

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/relay"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// Why the hub ends a viewer.
var (
	ErrStopped = errors.New("streams work only while Gate.Run is running")
	ErrRevoked = errors.New("the session was revoked")
	ErrExpired = errors.New("the session has expired")
	errRewound = errors.New("the channel is behind its viewers, as after a restored backup")
)

const (
	// checkEvery leaves half of the promised two seconds for the query and the close.
	checkEvery = time.Second
	// startPatience covers a request that overtakes the start of Run.
	startPatience = 2 * time.Second
	feedsPerRead  = 256
	// viewerReads keeps a wave of reconnections from taking every connection.
	viewerReads = 3
)

// Store is what a hub needs of the contract.
type Store interface {
	store.Events
	store.Identities
}

// Hub is a relay.Follower.
type Hub struct {
	store   Store
	log     *slog.Logger
	wakeup  task.Wakeup
	reading chan struct{}
	// poll is how often live events are read without a hint. readingLive lets one reading run.
	poll        time.Duration
	liveWakeup  task.Wakeup
	readingLive chan struct{}

	mu sync.Mutex
	// started is closed while running is true.
	started chan struct{}
	running bool
	viewers map[*Viewer]struct{}
	// feeds are found by key, which two channels may share.
	feeds map[int64][]*feed
	stale map[*feed]struct{}
	// liveTick is the last that was read. None is read without liveSubscriptions.
	liveTick          int64
	liveSubscriptions int
}

// NewHub starts no goroutine.
func NewHub(s Store, log *slog.Logger, poll time.Duration) *Hub {
	return &Hub{
		poll: poll, liveWakeup: task.NewWakeup(), readingLive: make(chan struct{}, 1),
		store: s, log: log, wakeup: task.NewWakeup(), reading: make(chan struct{}, viewerReads), started: make(chan struct{}),
		viewers: map[*Viewer]struct{}{}, feeds: map[int64][]*feed{}, stale: map[*feed]struct{}{},
	}
}

func (h *Hub) locked(fn func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	fn()
}

// Run serves viewers until ctx ends, and then ends them. Calls must not overlap.
func (h *Hub) Run(ctx context.Context) {
	h.locked(func() {
		h.running = true
		close(h.started)
	})
	var wg sync.WaitGroup
	wg.Go(func() {
		task.Loop{Job: "reading events for streams", Log: h.log, Wakeup: h.wakeup, Poll: time.Hour}.Run(ctx, h.refill)
	})
	wg.Go(func() {
		task.Loop{Job: "checking the sessions of streams", Log: h.log, Poll: checkEvery}.Run(ctx, h.checkSessions)
	})
	wg.Go(func() {
		loop := task.Loop{Job: "reading live events", Log: h.log, Wakeup: h.liveWakeup, Poll: h.poll, Rest: time.Millisecond}
		loop.Run(ctx, func(ctx context.Context) (bool, error) {
			head, reached, err := h.readLive(ctx)
			return reached < head, err
		})
	})
	<-ctx.Done()
	h.locked(func() {
		h.running, h.started = false, make(chan struct{})
		for v := range h.viewers {
			v.end(ErrStopped)
		}
	})
	wg.Wait()
}

// Following reports whether there is a viewer.
func (h *Hub) Following() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.feeds) > 0
}

// Follow has the changed channels read.
func (h *Hub) Follow(t store.Ticks, gap bool, _ time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	keys := t.Channels
	if gap {
		keys = slices.Collect(maps.Keys(h.feeds))
		// Erasing a tenant leaves a gap. Its viewers must not go on to the events of the name's next owner.
		for v := range h.viewers {
			v.checkDue.Store(true)
		}
	}
	for _, key := range keys {
		for _, f := range h.feeds[key] {
			h.stale[f] = struct{}{}
			h.wakeup.Wake()
		}
	}
}

// Lost does nothing: viewers wait, and miss no event.
func (h *Hub) Lost() {}

// refill takes a feed off the stale list before it reads, so that a tick during
// the read puts it back.
func (h *Hub) refill(ctx context.Context) (more bool, err error) {
	var feeds []*feed
	var marks []store.Mark
	var live bool
	h.locked(func() {
		for f := range h.stale {
			if len(feeds) == feedsPerRead {
				break
			}
			if f.placed {
				feeds, marks = append(feeds, f), append(marks, store.Mark{Channel: f.channel, Position: f.end})
				delete(h.stale, f)
			}
		}
	})
	if len(feeds) == 0 {
		return false, nil
	}
	pages, err := h.store.ReadChannels(ctx, marks, relay.ReadLimit(len(marks)))
	h.locked(func() { live = slices.ContainsFunc(feeds, func(f *feed) bool { return f.live.viewers > 0 }) })
	if live && err == nil {
		h.catchUpLive(ctx)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, f := range feeds {
		if (err != nil || f.add(pages[i])) && len(f.subscriptions) > 0 {
			h.stale[f] = struct{}{}
		}
	}
	return true, err
}

// checkSessions asks about all viewers' sessions in one query. On its way it frees
// what quiet feeds still hold.
func (h *Hub) checkSessions(ctx context.Context) (bool, error) {
	sessions := map[string]bool{}
	h.locked(func() {
		for v := range h.viewers {
			sessions[v.Session] = true
		}
		for _, feeds := range h.feeds {
			for _, f := range feeds {
				f.trim()
				f.trimLive()
			}
		}
	})
	if delete(sessions, ""); len(sessions) == 0 {
		return false, nil
	}
	ended, err := h.store.EndedSessions(ctx, slices.Collect(maps.Keys(sessions)))
	if err != nil || len(ended) == 0 {
		return false, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for v := range h.viewers {
		if revoked, ok := ended[v.Session]; revoked {
			v.end(ErrRevoked)
		} else if ok {
			v.end(ErrExpired)
		}
	}
	return false, nil
}

// read is a viewer's own way to the store.
func (h *Hub) read(ctx context.Context, marks []store.Mark, most store.Batch) (pages []store.Page, err error) {
	err = h.asViewer(ctx, func(ctx context.Context) (err error) {
		pages, err = h.store.ReadChannels(ctx, marks, most)
		return err
	})
	return pages, err
}

func (h *Hub) asViewer(ctx context.Context, read func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	select {
	case h.reading <- struct{}{}:
		defer func() { <-h.reading }()
		return read(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// attach and detach need the lock.
func (h *Hub) attach(s *subscription, channel store.Channel) {
	key := channel.Key()
	i := slices.IndexFunc(h.feeds[key], func(f *feed) bool { return f.channel == channel })
	if i < 0 {
		i = len(h.feeds[key])
		h.feeds[key] = append(h.feeds[key], &feed{channel: channel, key: key, subscriptions: map[*subscription]struct{}{}})
	}
	s.feed = h.feeds[key][i]
	s.feed.subscriptions[s] = struct{}{}
	if s.viewer.Live {
		s.live.next = s.feed.live.end()
		s.feed.live.viewers++
		h.liveSubscriptions++
	}
}

func (h *Hub) detach(s *subscription) {
	f := s.feed
	if s.viewer.Live {
		f.live.viewers--
		h.liveSubscriptions--
	}
	if delete(f.subscriptions, s); len(f.subscriptions) > 0 {
		return
	}
	delete(h.stale, f)
	if h.feeds[f.key] = slices.DeleteFunc(h.feeds[f.key], func(o *feed) bool { return o == f }); len(h.feeds[f.key]) == 0 {
		delete(h.feeds, f.key)
	}
}
