package turn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// cancelPoll is how often a node asks whether its long runs were cancelled.
const cancelPoll = 300 * time.Millisecond

// watchCancels ends the contexts of cancelled runs, with one read for all of them. It asks
// only about those that it has seen before, so a quick run costs nothing. Their claims are
// renewed until they have ended, which is what keeps their order keys.
func (e *Engine) watchCancels(ctx context.Context) {
	for seen := map[*claim]struct{}{}; task.Sleep(ctx, cancelPoll); {
		e.mu.Lock()
		current := maps.Clone(e.claims)
		e.mu.Unlock()
		var claims []*claim
		var fences []store.Fence
		for c := range current {
			if _, long := seen[c]; long && c.held.Err() == nil {
				claims, fences = append(claims, c), append(fences, c.Fence)
			}
		}
		if seen = current; len(claims) == 0 {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, e.ClaimLife/renewalsPerLife)
		held, err := e.Store.ClaimsHeld(asking, fences)
		cancel()
		for i, c := range claims {
			// The renewals log an outage.
			if err == nil && !held[i] {
				c.lose()
			}
		}
	}
}

// aborting reports whether this pass runs OnAbort, and not Run.
func (p *pass) aborting() bool { return p.turn.Version < 0 }

// requireOnAbort covers a turn that a schedule, or code without this OnAbort, has started.
func (r *Run) requireOnAbort() error {
	if r.program.OnAbort == nil || r.turn.HasOnAbort {
		return nil
	}
	if err := r.fenced(func(ctx context.Context) error { return r.engine.Store.RequireOnAbort(ctx, r.turn.Fence) }); err != nil {
		return r.yield(err)
	}
	return nil
}

// abort runs OnAbort in a scope of its own, which has the limits of a turn to itself.
func (r *Run) abort(ctx context.Context) error {
	var t store.Turn
	if err := r.fenced(func(ctx context.Context) (err error) {
		t, err = r.engine.Find(ctx, store.TurnFilter{Tenant: r.turn.Tenant, ID: r.turn.Turn})
		return err
	}); err != nil {
		return r.yield(err)
	}
	if t.Ending.State == "" {
		return r.yield(nil) // An operator has given it up.
	}
	r.prefix, r.ahead = store.AbortScope, slices.Clone(r.recordedUnder(store.AbortScope))
	r.before = map[string]*store.Step{}
	for _, s := range r.recorded {
		if strings.HasPrefix(s.Name, store.AbortScope) {
			continue
		}
		r.size, r.spareSteps = r.size-len(s.Result), r.spareSteps+1
		// A plain step comes before the branch's step whose path it spells, but a signal does not.
		path := store.Readable(s.Name)
		if other := r.before[path]; other == nil || s.Name == path && s.Kind != store.AwaitStep {
			r.before[path] = s
		}
	}
	return r.program.OnAbort(ctx, r, t.Ending)
}

// parkAbort is giveUp for OnAbort, whose failure must not be the end.
func (r *Run) parkAbort(failed store.Release, cause error) error {
	for i := range failed.Stops {
		failed.Stops[i].State, failed.Stops[i].Reason = store.TurnParked, store.ParkedAbort
	}
	return r.end(store.Release{State: store.TurnParked, Reason: store.ParkedAbort, Step: failed.Step, Stops: failed.Stops}, cause)
}

// Recorded decodes the result of one of Run's steps, by its path, and reports whether it has
// one. At an effect that may have been sent it stops in doubt, since either answer could be wrong.
func (r *Run) Recorded(path string, into any) (bool, error) {
	if !r.aborting() {
		return false, r.misuse("", errors.New("only OnAbort can use Recorded"))
	}
	switch s := r.before[path]; {
	case s == nil:
		return false, nil
	case s.Kind == store.EachStep:
		return false, r.misuse("", fmt.Errorf("the Each %q records no result; ask Recorded for a branch's step, such as %q", path, path+"[0]/call"))
	case doubtful(s):
		return false, r.end(store.Release{State: store.TurnInDoubt, Step: s.Name},
			fmt.Errorf("OnAbort asks about effect %q, whose %w", path, ledger(s.Attempts).doubt()))
	case s.State == store.StepDone:
		err := r.read(s, into, true)
		return err == nil, err
	default:
		return s.State == store.StepUnstored, nil
	}
}
