package stream

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/store"
)

const (
	// One reading takes at most so many live ticks, and about so many bytes.
	readTicks = 1000
	readBytes = 8 << 20
	// liveFeedBytes is how far a viewer can fall behind before it misses live events.
	liveFeedBytes = tenantBytes
)

// liveFeed holds a channel's latest live events. They are counted, on this node alone, and
// start of them have been dropped. The hub's lock guards it.
type liveFeed struct {
	viewers int
	start   int64
	events  []tickEvent
	bytes   int
}

type tickEvent struct {
	LiveEvent
	tick int64
}

// livePlace is a subscription's place in a liveFeed. The hub's lock guards it.
type livePlace struct {
	// after is the last tick from before the subscription.
	after int64
	// next is the count of the first event not yet taken.
	next int64
	// due is where the feed ended when stored events began to wait, or 0.
	due          int64
	waitingSince time.Time
}

func (l *liveFeed) end() int64 { return l.start + int64(len(l.events)) }

// addLive appends a row, which has two lines for each event.
func (f *feed) addLive(r store.LiveRow) {
	for text := r.Text; text != ""; {
		e := LiveEvent{Channel: r.Name}
		e.Name, text, _ = strings.Cut(text, "\n")
		e.Message, text, _ = strings.Cut(text, "\n")
		f.live.events, f.live.bytes = append(f.live.events, tickEvent{e, r.Tick}), f.live.bytes+e.size()
	}
}

// trimLive drops what every subscriber has had, and what exceeds the bound.
func (f *feed) trimLive() {
	l := &f.live
	if len(l.events) == 0 {
		return
	}
	passed := l.end()
	for s := range f.subscriptions {
		if s.viewer.Live {
			passed = min(passed, s.live.next)
		}
	}
	n := 0
	for ; n < len(l.events) && (l.start < passed || l.bytes > liveFeedBytes); n++ {
		l.start, l.bytes = l.start+1, l.bytes-l.events[n].size()
	}
	if l.events = slices.Delete(l.events, 0, n); len(l.events) == 0 {
		l.events = nil
	}
}

// takeLive returns a batch of live events, and whether the stored events that wait may
// follow it. They wait only for those that came before them, so a flood cannot starve them,
// and a client that is too slow for those misses them. It needs the lock.
func (s *subscription) takeLive(most store.Batch, storedWait bool) (updates []Update, mayFollow bool) {
	l, p := &s.feed.live, &s.live
	if storedWait && p.due == 0 {
		p.due, p.waitingSince = l.end(), time.Now()
	}
	if p.due > 0 && time.Since(p.waitingSince) > livePatience {
		p.next = p.due
	}
	p.next = max(p.next, l.start)
	for size := 0; p.next < l.end() && size < most.Bytes/4; p.next++ {
		if e := l.events[p.next-l.start]; e.tick > p.after {
			updates = append(updates, Update{Kind: Live, Event: store.Event{Channel: e.Channel, Name: e.Name, Data: e.Message}})
			size += e.size()
		}
	}
	if mayFollow = p.next >= p.due; mayFollow {
		p.due = 0
	}
	return updates, mayFollow
}

// WakeLive says that there may be a new live tick.
func (h *Hub) WakeLive() { h.liveWakeup.Wake() }

// liveHead is a viewer's way to the latest live tick.
func (h *Hub) liveHead(ctx context.Context) (head int64, err error) {
	err = h.asViewer(ctx, func(ctx context.Context) (err error) {
		head, _, err = h.store.ReadLiveTicks(ctx, 0, 0)
		return err
	})
	return head, err
}

// catchUpLive reads the live events that were written before now, so that they precede
// the stored ones that have just been read. Those go on without them after a failure.
func (h *Hub) catchUpLive(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, livePatience)
	defer cancel()
	goal, reached, err := h.readLive(ctx)
	for err == nil && reached < goal {
		var head int64
		head, reached, err = h.readLive(ctx)
		goal = min(goal, head)
	}
}

// readLive reads a batch of live ticks, and their rows in the channels that are watched here.
func (h *Hub) readLive(ctx context.Context) (head, reached int64, err error) {
	select {
	case h.readingLive <- struct{}{}:
		defer func() { <-h.readingLive }()
	case <-ctx.Done():
		return 0, 0, ctx.Err()
	}
	var after int64
	var watched bool
	if h.locked(func() { after, watched = h.liveTick, h.liveSubscriptions > 0 }); !watched {
		return 0, 0, nil
	}
	head, ticks, err := h.store.ReadLiveTicks(ctx, after, readTicks)
	if err != nil {
		return 0, 0, err
	}
	if head < after {
		h.locked(h.rewindLive)
		return head, 0, nil
	}
	if len(ticks) == 0 {
		return after, after, nil
	}
	feeds, reached := h.liveFeedsOf(ticks)
	var rows []store.LiveRow
	if len(feeds) > 0 {
		channels := make([]store.Channel, 0, len(feeds))
		for c := range feeds {
			channels = append(channels, c)
		}
		if rows, err = h.store.ReadLive(ctx, channels, ticks[0].Tick-1, reached); err != nil {
			return 0, 0, err
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.liveTick = max(h.liveTick, reached)
	for _, r := range rows {
		feeds[r.Channel].addLive(r)
	}
	for _, f := range feeds {
		f.trimLive()
		for s := range f.subscriptions {
			if s.viewer.Live {
				s.viewer.wakeup.Wake()
			}
		}
	}
	return head, reached, nil
}

// liveFeedsOf returns the watched feeds of the first ticks, up to reached. Whoever
// subscribes afterwards finds a head that is at least that.
func (h *Hub) liveFeedsOf(ticks []store.LiveTick) (feeds map[store.Channel]*feed, reached int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	feeds = map[store.Channel]*feed{}
	for i, size := 0, 0; i < len(ticks) && size < readBytes; i++ {
		reached, size = ticks[i].Tick, size+ticks[i].Bytes
		for _, key := range ticks[i].Channels {
			for _, f := range h.feeds[key] {
				if f.live.viewers > 0 {
					feeds[f.channel] = f
				}
			}
		}
	}
	return feeds, reached
}

// rewindLive follows a crash or a failover, after which the ticks begin again.
func (h *Hub) rewindLive() {
	h.liveTick = 0
	for _, feeds := range h.feeds {
		for _, f := range feeds {
			for s := range f.subscriptions {
				s.live.after = 0
			}
		}
	}
}
