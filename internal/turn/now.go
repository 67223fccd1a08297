package turn

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// moment is the latest of a time, and of those at which this run settled some steps.
// Only the store knows those, and only a turn that wants to know asks it.
type moment struct {
	at    time.Time
	steps []string

	once    sync.Once
	fetched time.Time
	err     error
}

func latest(moments []*moment) *moment {
	m, seen := &moment{}, map[*moment]bool{}
	for _, other := range moments {
		if other.at.After(m.at) {
			m.at = other.at
		}
		if !seen[other] {
			m.steps, seen[other] = append(m.steps, other.steps...), true
		}
	}
	slices.Sort(m.steps)
	m.steps = slices.Compact(m.steps)
	return m
}

// advance moves the scope's time to a settled step.
func (r *Run) advance(s *store.Step, loaded bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case s.Kind == store.PatchStep:
		// Added to a turn that is further on, it must not change what that turn has seen.
	case !loaded:
		r.now = &moment{steps: []string{s.Name}}
	case s.Kind == store.AwaitStep:
		// An early signal must not turn the time back.
		r.now = latest([]*moment{r.now, {at: s.SettledAt()}})
	default:
		r.now = &moment{at: s.SettledAt()}
	}
}

// Now returns the store's time at which the scope's last step settled. If the store cannot
// be asked it ends the run, so that nothing is recorded from the time that it makes up.
func (r *Run) Now() time.Time {
	r.mu.Lock()
	m := r.now
	r.mu.Unlock()
	m.once.Do(func() {
		if len(m.steps) == 0 {
			return
		}
		// Not through request: on SQLite its slots may all be waiting for the caller's TxStep.
		ctx, cancel := context.WithTimeout(r.aborted, storeTimeout)
		defer cancel()
		m.fetched, m.err = r.engine.Store.LastSettled(ctx, r.turn.Tenant, r.turn.Turn, m.steps)
	})
	switch {
	case m.err != nil:
		_ = r.yield(m.err)
		return time.Now().UTC()
	case m.fetched.After(m.at):
		return m.fetched.UTC()
	}
	return m.at.UTC()
}
