package turn

import (
	"cmp"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// ending is the end of a run, or of one of its scopes.
type ending struct {
	store.Release
	// err is what the steps return from now on.
	err error
	// at is when Delay began.
	at time.Time
	// unread is as in store.Stop.
	unread bool
	// branches are the endings that this one sums up, if any.
	branches []*ending
}

func (h *ending) parts() []*ending {
	if h.branches != nil {
		return h.branches
	}
	return []*ending{h}
}

// urgency is least for the ending that gives the turn its state. Of those that need an
// operator a divergence is first, since only then can the operator excuse it.
func (h *ending) urgency() int {
	if h.Strays != nil {
		return -1
	}
	return slices.Index([]string{store.TurnParked, store.TurnInDoubt, store.TurnPending, store.TurnWaiting}, h.State)
}

// left returns the time until the scope can go on by itself, if it ever can.
func (h *ending) left() (_ time.Duration, timed bool) {
	return max(h.Delay-time.Since(h.at), 0), h.State == store.TurnPending || h.Delay > 0
}

// merge sums up the endings of branches.
func merge(branches []*ending) *ending {
	first := slices.MinFunc(branches, func(a, b *ending) int { return cmp.Compare(a.urgency(), b.urgency()) })
	return &ending{Release: first.Release, err: first.err, branches: branches}
}

// release returns what the store is to record. replay says that there may be older stops.
func (h *ending) release(replay bool) store.Release {
	r := h.Release
	switch {
	case h.branches != nil:
		r.Delay, r.Strays = 0, nil
	case r.Step != "" && (r.State == store.TurnPending || r.State == store.TurnParked):
		// A confirmation may have overtaken it, or may come to correct it.
	case replay && r.Stops == nil && r.State != store.TurnPending:
		r.Stops = []store.Stop{}
		return r
	default:
		return r
	}
	var timers []time.Duration
	strays := map[string]bool{}
	stopped := map[string]bool{}
	for _, b := range h.parts() {
		stop := store.Stop{Step: b.Step, State: b.State, Reason: b.Reason, Error: b.Error, Failures: b.Failures, Unread: b.unread}
		left, timed := b.left()
		if timed {
			timers = append(timers, left)
		}
		if b.State == store.TurnPending {
			stop.Left = left
		}
		// Several branches of OnAbort may have asked about one effect.
		if !stopped[b.Step] {
			r.Stops, stopped[b.Step] = append(r.Stops, stop), true
		}
		for _, name := range b.Strays {
			if h.branches != nil && !strays[name] {
				r.Strays, strays[name] = append(r.Strays, name), true
			}
		}
	}
	if h.branches != nil && timers != nil && r.State != store.TurnParked {
		// For the other states, no delay means no timer.
		if r.Delay = slices.Min(timers); r.State != store.TurnPending {
			r.Delay = max(r.Delay, time.Microsecond)
		}
	}
	return r
}
