package stream

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// Request is what a transport adds to a request's envelope.
type Request struct {
	// Channels are those that the client named.
	Channels []string
	Cursor   string
	// NeedOrigin refuses a browser's credentials without an Origin header.
	NeedOrigin bool
}

// Grant is what a stream's checks have established.
type Grant struct {
	Tenant, Session string
	// Caller names the actor, or the address of an anonymous one.
	Caller string
	// Permit runs the checks again, for these channels.
	Permit func(ctx context.Context, channels []string) error
	// RecheckEvery is the longest time between two checks.
	RecheckEvery time.Duration
	// Live asks for live events too.
	Live bool
}

// Kind says what an Update is.
type Kind string

// The kinds of update.
const (
	// Subscribed comes first in a channel, unless Reset does.
	Subscribed Kind = "subscribed"
	// Reset says that events may have been missed. Those that follow are complete.
	Reset Kind = "reset"
	Event Kind = "event"
	// Live has no cursor, and its Data is the whole message.
	Live Kind = "live"
)

// Update is something to tell the client. Only an Event or Live has more than its Channel.
type Update struct {
	Kind Kind
	store.Event
	// Cursor resumes all of the viewer's channels behind this update.
	Cursor string
}

// Viewer is one client's place in its channels. One goroutine uses it.
type Viewer struct {
	Grant
	hub           *Hub
	wakeup        task.Wakeup
	subscriptions []*subscription
	recheck       *time.Timer
	checkDue      atomic.Bool
	ended         atomic.Pointer[error]
}

type subscription struct {
	viewer   *Viewer
	feed     *feed
	position atomic.Int64
	// owed is the update that must come before any event.
	owed Kind
	live livePlace
}

// Open returns a viewer of channels that have been permitted. Close it.
func (h *Hub) Open(ctx context.Context, g Grant, channels []string, cursor string) (*Viewer, error) {
	v := &Viewer{Grant: g, hub: h, wakeup: task.NewWakeup()}
	if err := h.admit(ctx, v); err != nil {
		return nil, err
	}
	v.recheck = time.AfterFunc(v.untilRecheck(), func() {
		v.checkDue.Store(true)
		v.wakeup.Wake()
	})
	if err := v.join(ctx, channels, cursor); err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

func (h *Hub) admit(ctx context.Context, v *Viewer) error {
	var started chan struct{}
	h.locked(func() { started = h.started })
	select {
	case <-started:
	case <-time.After(startPatience):
		h.log.WarnContext(ctx, "writegate: a stream was turned away", "error", ErrStopped)
	case <-ctx.Done():
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.running {
		return ErrStopped
	}
	h.viewers[v] = struct{}{}
	return nil
}

// untilRecheck varies, so that streams which opened together are not checked together.
func (v *Viewer) untilRecheck() time.Duration { return v.RecheckEvery - rand.N(v.RecheckEvery/4) }

func (v *Viewer) end(why error) {
	v.ended.CompareAndSwap(nil, &why)
	v.wakeup.Wake()
}

// Close frees the viewer.
func (v *Viewer) Close() {
	v.recheck.Stop()
	v.hub.locked(func() {
		for _, s := range v.subscriptions {
			v.hub.detach(s)
		}
		delete(v.hub.viewers, v)
	})
}

// Channels names the viewer's channels.
func (v *Viewer) Channels() (names []string) {
	for _, s := range v.subscriptions {
		names = append(names, s.feed.channel.Name)
	}
	return names
}

// Subscribe adds a channel, if it is permitted. For one that the viewer has, it
// only confirms that: starting over would repeat or skip events.
func (v *Viewer) Subscribe(ctx context.Context, channel, cursor string) error {
	if i := slices.Index(v.Channels(), channel); i >= 0 {
		if s := v.subscriptions[i]; s.owed == "" {
			s.owed = Subscribed
		}
		v.wakeup.Wake()
		return nil
	}
	if err := v.Permit(ctx, []string{channel}); err != nil {
		return err
	}
	err := v.join(ctx, []string{channel}, cursor)
	if err != nil {
		v.Unsubscribe(channel)
	}
	return err
}

// Unsubscribe drops a channel, if the viewer has it.
func (v *Viewer) Unsubscribe(channel string) {
	if i := slices.Index(v.Channels(), channel); i >= 0 {
		v.hub.locked(func() { v.hub.detach(v.subscriptions[i]) })
		v.subscriptions = slices.Delete(v.subscriptions, i, i+1)
	}
}

// join attaches before it reads the heads, so that each later event either is
// below its head or makes the feed stale.
func (v *Viewer) join(ctx context.Context, channels []string, cursor string) error {
	h, first := v.hub, len(v.subscriptions)
	marks := make([]store.Mark, len(channels))
	h.locked(func() {
		for i, name := range channels {
			s := &subscription{viewer: v}
			marks[i].Channel = store.Channel{Tenant: v.Tenant, Name: name}
			h.attach(s, marks[i].Channel)
			v.subscriptions = append(v.subscriptions, s)
		}
	})
	pages, err := h.read(ctx, marks, store.Batch{})
	if err != nil {
		return err
	}
	var liveHead int64
	if v.Live {
		if liveHead, err = h.liveHead(ctx); err != nil {
			return err
		}
	}
	positions := parseCursor(cursor)
	h.mu.Lock()
	defer h.mu.Unlock()
	if v.Live && h.liveSubscriptions == len(channels) {
		// Nobody here wants the ticks that passed unread.
		h.liveTick = max(h.liveTick, liveHead)
	}
	for i, s := range v.subscriptions[first:] {
		p, f := pages[i], s.feed
		position, known := positions[f.key]
		if s.owed = Subscribed; cursor == "" {
			position = p.Head
		} else if !known || position < p.Trimmed || position > p.Head {
			position, s.owed = p.Head, Reset
		}
		s.position.Store(position)
		s.live.after = liveHead
		if !f.placed {
			f.placed, f.start, f.end = true, p.Head, p.Head
			h.wakeup.Wake()
		}
	}
	v.wakeup.Wake()
	return nil
}

// Ready yields whenever Take may have something.
func (v *Viewer) Ready() <-chan struct{} { return v.wakeup }

// Take returns a bounded batch of updates, possibly none. An error ends the stream.
func (v *Viewer) Take(ctx context.Context) (updates []Update, err error) {
	if why := v.ended.Load(); why != nil {
		return nil, *why
	}
	if v.checkDue.Swap(false) {
		if err := v.Permit(ctx, v.Channels()); err != nil {
			return nil, err
		}
		v.recheck.Reset(v.untilRecheck())
	}
	most := store.Batch{Events: max(500/max(len(v.subscriptions), 1), 1), Bytes: (256 << 10) / max(len(v.subscriptions), 1)}
	for _, s := range v.subscriptions {
		events, err := v.next(ctx, s, most)
		if err != nil {
			return nil, err
		}
		if kind := s.owed; kind != "" {
			s.owed = ""
			updates = append(updates, Update{kind, store.Event{Channel: s.feed.channel.Name}, v.cursor()})
		}
		if v.Live {
			// Taken after the stored events, so that none which came before those is missing.
			var live []Update
			var mayFollow bool
			if v.hub.locked(func() { live, mayFollow = s.takeLive(most, len(events) > 0) }); !mayFollow {
				events = nil
			}
			updates = append(updates, live...)
		}
		for _, e := range events {
			s.position.Store(e.Position)
			updates = append(updates, Update{Event, e.Event, v.cursor()})
		}
	}
	if len(updates) > 0 {
		v.wakeup.Wake() // There may be more.
	}
	return updates, nil
}

func (v *Viewer) next(ctx context.Context, s *subscription, most store.Batch) (events []store.Numbered, err error) {
	position, ok := s.position.Load(), false
	if v.hub.locked(func() { events, ok = s.feed.behind(position, most) }); ok {
		return events, nil
	}
	pages, err := v.hub.read(ctx, []store.Mark{{Channel: s.feed.channel, Position: position}}, most)
	if err != nil {
		return nil, err
	}
	p := pages[0]
	if expired(p, position) {
		s.position.Store(p.Head)
		s.owed = Reset
		return nil, nil
	}
	s.position.Store(max(position, p.Base))
	return p.Events, nil
}

// cursor leaves out a channel that is still owed its reset, so that a client which
// is cut off before it gets one then.
func (v *Viewer) cursor() string {
	cursor := make([]byte, 0, 2*partLength+1)
	for _, s := range v.subscriptions {
		if s.owed != Reset {
			cursor = appendPart(cursor, s.feed.key, s.position.Load())
		}
	}
	return string(cursor)
}
