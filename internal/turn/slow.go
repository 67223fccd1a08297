package turn

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// slowAfter is how long a step runs before the store hears of it. A quicker one costs nothing.
const slowAfter = time.Second

// activity is a step's code at work.
type activity struct {
	step  string
	began time.Time
}

// watch notes that the current step's code is running, until done is called.
func (r *Run) watch() (done func()) {
	r.mu.Lock()
	r.calls++
	r.currentCall = r.calls
	r.mu.Unlock()
	step, _, _ := r.Current()
	a, c := &activity{step, time.Now()}, r.claim
	c.mu.Lock()
	defer c.mu.Unlock()
	c.active[a] = struct{}{}
	return func() {
		c.mu.Lock()
		delete(c.active, a)
		c.mu.Unlock()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.currentCall = 0
	}
}

// slowest returns the zero value if no step has run for that long.
func (c *claim) slowest(least time.Duration) (slowest activity) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for a := range c.active {
		if time.Since(a.began) >= least && (slowest.step == "" || a.began.Before(slowest.began)) {
			slowest = *a
		}
	}
	return slowest
}

// reportSlowSteps tells the store, with one request, of the turns whose slowest step has
// changed. It is apart from the renewals, so that it can never delay one.
func (e *Engine) reportSlowSteps(ctx context.Context) {
	every := min(slowAfter, e.ClaimLife/renewalsPerLife)
	for reported := map[*claim]activity{}; task.Sleep(ctx, every); {
		e.mu.Lock()
		claims := slices.Collect(maps.Keys(e.claims))
		e.mu.Unlock()
		var changes []store.SlowStep
		current := map[*claim]activity{}
		for _, c := range claims {
			a := c.slowest(every)
			if current[c] = a; a == reported[c] {
				continue
			}
			change := store.SlowStep{Fence: c.Fence, Step: a.step}
			if a.step != "" {
				change.For = time.Since(a.began)
			}
			changes = append(changes, change)
		}
		// After a failure the same changes are found again. The renewals log an outage.
		if len(changes) == 0 || e.noteSlowSteps(ctx, changes) == nil {
			reported = current
		}
	}
}

func (e *Engine) noteSlowSteps(ctx context.Context, steps []store.SlowStep) error {
	ctx, cancel := context.WithTimeout(ctx, e.ClaimLife/renewalsPerLife)
	defer cancel()
	return e.Store.NoteSlowSteps(ctx, steps)
}
