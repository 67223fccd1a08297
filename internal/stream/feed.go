package stream

import (
	"slices"
	"sort"

	"github.com/writegate/writegate/internal/store"
)

// The most that a feed holds.
const (
	feedEvents = 2048
	feedBytes  = 1 << 20
)

// feed holds a channel's events above start, up to end. The hub's lock guards it.
type feed struct {
	channel       store.Channel
	key           int64
	subscriptions map[*subscription]struct{}

	// placed is false until the first subscriber has found the channel's head.
	placed     bool
	start, end int64
	events     []store.Numbered
	bytes      int

	live liveFeed
}

// expired reports whether a reader that has been watching all along has lost
// events. A jump to the channel's base is no loss: the channel was empty and has
// begun again, and it cannot have done so twice unnoticed.
func expired(p store.Page, position int64) bool { return p.Trimmed > max(position, p.Base) }

// add appends a page that was read behind end, and reports whether more is to come.
func (f *feed) add(p store.Page) (more bool) {
	if p.Head < f.end {
		for s := range f.subscriptions {
			s.viewer.end(errRewound)
		}
		f.start, f.end, f.events, f.bytes = p.Head, p.Head, nil, 0
		return false
	}
	if expired(p, f.end) {
		f.start, f.end, f.events, f.bytes = p.Trimmed, p.Trimmed, nil, 0
	}
	for _, e := range p.Events {
		f.events, f.end, f.bytes = append(f.events, e), e.Position, f.bytes+len(e.Data)
	}
	for s := range f.subscriptions {
		s.viewer.wakeup.Wake()
	}
	f.trim()
	return len(p.Events) > 0 && f.end < p.Head
}

// trim drops what every subscriber has had, and what exceeds the bounds.
func (f *feed) trim() {
	if len(f.events) == 0 {
		return
	}
	passed := f.end
	for s := range f.subscriptions {
		passed = min(passed, s.position.Load())
	}
	n := 0
	for ; n < len(f.events) && (f.events[n].Position <= passed || len(f.events)-n > feedEvents || f.bytes > feedBytes); n++ {
		f.start, f.bytes = f.events[n].Position, f.bytes-len(f.events[n].Data)
	}
	if f.events = slices.Delete(f.events, 0, n); len(f.events) == 0 {
		f.events = nil
	}
}

// behind copies a batch of the events behind a position, if the feed reaches back to it.
func (f *feed) behind(position int64, most store.Batch) (events []store.Numbered, ok bool) {
	if position < f.start {
		return nil, false
	}
	first := sort.Search(len(f.events), func(i int) bool { return f.events[i].Position > position })
	last := first
	for size := 0; last < len(f.events) && last-first < most.Events && size < most.Bytes; last++ {
		size += len(f.events[last].Data)
	}
	return slices.Clone(f.events[first:last]), true
}
