package turn

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// extraBranches bounds the branches that a node runs beside the first of each Each.
const extraBranches = 4096

// Branches describes the work of an Each.
type Branches struct {
	// Count is the number of items. Limit bounds those that run at once, if it is positive.
	Count, Limit int
	Item         func(i int) any
	Run          func(ctx context.Context, branch *Run, i int) error
}

// Each runs every branch until it returns or stops. None is left out after another's
// failure: a replay could not leave out the same ones, and would hide what they had sent.
func (r *Run) Each(ctx context.Context, name string, b Branches) error {
	path, err := r.enter(name, store.EachStep)
	if err != nil {
		return err
	}
	defer r.leave()
	if err := r.recordItems(path, b); err != nil {
		return err
	}
	if err := r.loadStops(); err != nil {
		return err
	}
	outside := sync.OnceValue(func() []*store.Step {
		return slices.DeleteFunc(r.unvisited(), func(s *store.Step) bool { return inBranchOf(path, s.Name) })
	})
	branches, errs := make([]*Run, b.Count), make([]error, b.Count)
	r.spread(b.Count, b.Limit, func(i int) {
		branches[i] = r.scope(fmt.Sprintf("%s[%d]", name, i), outside)
		errs[i] = branches[i].runBranch(func() error { return b.Run(ctx, branches[i], i) })
	})
	if err := r.adopt(branches); err != nil {
		return err
	}
	return r.firstFailure(errs)
}

func inBranchOf(each, step string) bool {
	rest, ok := strings.CutPrefix(step, each+"[")
	return ok && strings.HasPrefix(strings.TrimLeft(rest, "0123456789"), "]"+store.PathSeparator)
}

// recordItems parks a replay with other items, which would get the results of the first ones.
func (r *Run) recordItems(path string, b Branches) error {
	if b.Count > store.MaxSteps {
		return r.misuse(path, fmt.Errorf("the Each %q has %d items, over the limit of 10,000", store.Readable(path), b.Count))
	}
	hash := sha256.New()
	if err := task.Call(func() error {
		for i := range b.Count {
			data, err := input.Encode(b.Item(i))
			if err != nil {
				return err
			}
			hash.Write([]byte(data + "\n"))
		}
		return nil
	}); err != nil {
		return r.misuse(path, fmt.Errorf("the items of Each %q cannot be encoded as JSON: %w", store.Readable(path), err))
	}
	items := fmt.Sprintf(`{"items":%d,"fingerprint":"%x"}`, b.Count, hash.Sum(nil)[:16])
	s, _, err := r.settled(path, store.EachStep, func(s store.Step) error {
		s.State, s.Result = store.StepDone, items
		return r.save(s)
	})
	if err == nil && s.Result != items {
		return r.park(path, store.ParkedDiverged,
			fmt.Errorf("the Each %q has other items than on its first run; take them from the input or from a step, and retry", store.Readable(path)))
	}
	return err
}

// loadStops reads where the branches stopped last time, once in a run. The first Each
// of a run has no other beside it.
func (r *Run) loadStops() error {
	if r.stops != nil {
		return nil
	}
	var stops []store.Stop
	if r.turn.Runs > 1 {
		if err := r.fenced(func(ctx context.Context) (err error) {
			stops, err = r.engine.Store.LoadStops(ctx, r.turn.Tenant, r.turn.Turn)
			return err
		}); err != nil {
			return r.yield(err)
		}
	}
	r.stops, r.stopsLoaded = make(map[string]store.Stop, len(stops)), time.Now()
	for _, s := range stops {
		r.stops[store.ScopeOf(s.Step)] = s
	}
	return nil
}

// spread calls work for each index, in order and up to most at once. One goroutine stands
// in for the caller's and needs no slot, so that a full node only makes an Each slower.
func (r *Run) spread(count, most int, work func(i int)) {
	if most <= 0 || most > count {
		most = count
	}
	wanted, allBegun := context.WithCancel(r.ctx)
	defer allBegun()
	var next atomic.Int64
	drain := func() {
		for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
			work(i)
		}
		allBegun()
	}
	var running sync.WaitGroup
	running.Go(drain)
	for n := 1; n < most && wanted.Err() == nil; n++ {
		if slot, err := r.engine.branches.Take(wanted, limit.Holder{Tenant: r.turn.Tenant}); err == nil {
			running.Go(func() {
				defer slot.Release()
				drain()
			})
		}
	}
	running.Wait()
}

// runBranch returns the error of a branch that has not stopped. A panic is tried again
// like one in the turn's own code, and so is never the caller's to handle.
func (r *Run) runBranch(code func() error) error {
	if err := r.keepPause(r.prefix); err != nil {
		return err
	}
	err := <-task.Go(code)
	switch {
	case r.seal(), err == nil:
	case r.ctx.Err() != nil:
		_ = r.yield(nil)
	case task.Panicked(err) && !r.engine.Mark(err).Permanent:
		_ = r.retry("", err)
	}
	return err
}

// keepPause stops a branch that is still backing off at this step, when another has woken the turn.
func (r *Run) keepPause(step string) error {
	if r.stop.State != store.TurnPending || r.stop.Step != step {
		return nil
	}
	if left := r.stop.Left - time.Since(r.stopsLoaded); left > 0 {
		return r.end(store.Release{State: store.TurnPending, Step: step, Delay: left}, errors.New(r.stop.Error))
	}
	return nil
}

// adopt ends r if any of these sealed scopes has ended. Otherwise it takes over their time.
func (r *Run) adopt(scopes []*Run) error {
	r.mu.Lock()
	var stopped []*ending
	var times []*moment
	for _, s := range scopes {
		if times = append(times, s.now); s.ending != nil {
			stopped = append(stopped, s.ending.parts()...)
		}
	}
	if len(stopped) > 0 && r.ending == nil {
		r.ending = merge(stopped)
	}
	if len(times) > 0 {
		r.now = latest(times)
	}
	r.mu.Unlock()
	return r.ended()
}

// firstFailure also notes the steps of the other failures, so that if the first one
// fails the turn, one retry reopens them all.
func (r *Run) firstFailure(errs []error) error {
	if errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(errs) == 0 {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if first, ok := errors.AsType[*Failure](errs[0]); ok {
		for _, err := range errs[1:] {
			if f, ok := errors.AsType[*Failure](err); ok {
				first.beside = append(append(first.beside, f.Step), f.beside...)
			}
		}
	}
	return errs[0]
}
