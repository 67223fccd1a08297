package turn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/trace"
)

// conflictTries is how often one run tries a transaction that conflicts.
const conflictTries = 5

// Step runs work unless its result is recorded, and decodes the record into into.
func (r *Run) Step(ctx context.Context, name string, into any, work func(context.Context) (any, error)) error {
	return r.visit(name, store.PlainStep, into, func(s store.Step) error {
		var value any
		if err := r.call(ctx, r.program.StepTimeout, func(ctx context.Context) (err error) {
			value, err = work(ctx)
			return err
		}); err != nil {
			return r.failed(s, err)
		}
		s, err := r.done(s, value)
		if err != nil {
			return err
		}
		return r.save(s)
	})
}

// Transaction runs application code in a transaction, and commits it together
// with what record makes of the code's result.
type Transaction func(ctx context.Context, record func(value any) (*store.StepRecord, error)) error

// TxStep is Step for work that commits with its record.
func (r *Run) TxStep(ctx context.Context, name string, into any, work Transaction) error {
	return r.visit(name, store.TxStep, into, func(open store.Step) error {
		if err := r.checkCommits(open.Name); err != nil {
			return err
		}
		var saved store.Step
		record := func(value any) (_ *store.StepRecord, err error) {
			saved, err = r.done(open, value)
			return &store.StepRecord{Fence: r.turn.Fence, Step: saved}, err
		}
		// Before the step's time begins, since waiting for a connection is not its failure.
		slot, err := r.awaitTransaction(r.ctx)
		if err != nil {
			return r.yield(nil)
		}
		defer slot.Release()
		for try := 1; ; try++ {
			err := r.call(ctx, r.program.StepTimeout, func(ctx context.Context) error { return work(ctx, record) })
			switch {
			case err == nil:
				r.note(saved)
				return nil
			case errors.Is(err, store.ErrCommitUnknown):
				// The release waits for that commit, so the next run sees what became of it.
				return r.yield(err)
			case errors.Is(err, store.ErrConflict) && try < conflictTries:
				task.Sleep(r.ctx, task.Backoff(try, 5*time.Millisecond, time.Second))
			default:
				return r.failed(open, err)
			}
		}
	})
}

// Read runs a read-only transaction once the turns' share of the connections has room.
// One inside another has its share already.
func (r *Run) Read(ctx context.Context, read func() error) error {
	if store.Depth(ctx) > 0 {
		return read()
	}
	slot, err := r.awaitTransaction(ctx)
	if err != nil {
		return err
	}
	defer slot.Release()
	return read()
}

// Sleep suspends the turn until d has passed since its first visit.
func (r *Run) Sleep(name string, d time.Duration) error {
	return r.visit(name, store.SleepStep, nil, func(s store.Step) error {
		return r.await(s, true, d, store.StepDone)
	})
}

// Await suspends the turn until it has a signal of that name, or the timeout has
// passed unless it is zero. It reports whether the signal came.
func (r *Run) Await(name string, timeout time.Duration, into any) (bool, error) {
	err := r.visit(name, store.AwaitStep, into, func(s store.Step) error {
		return r.await(s, timeout != 0, timeout, store.StepTimedOut)
	})
	return err == nil && r.State(name) == store.StepDone, err
}

// await keeps the time of the first visit, so that a replay does not start over.
func (r *Run) await(s store.Step, timed bool, left time.Duration, ending string) error {
	known := r.record(s.Name)
	if known != nil {
		timed, left = known.Timed, known.Left-time.Since(r.loaded)
	}
	if timed && left <= 0 {
		s.State = ending
		return r.save(s)
	}
	if !timed {
		left = 0
	}
	if known == nil {
		s.Timed, s.Left = timed, left
		if err := r.save(s); err != nil {
			return err
		}
	}
	return r.wait(s.Name, left)
}

// State returns the state of a step that this run has visited, else in OnAbort that of
// Run's step, or "".
func (r *Run) State(name string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.steps[r.prefix+name]; s != nil && r.visited[s.Name] {
		return s.State
	}
	if s := r.before[name]; s != nil {
		return s.State
	}
	return ""
}

// visit is what all steps share. settle runs if the step is not settled, and
// either settles it or ends the run. The first run reads the record too, so
// that it gets just what a replay would.
func (r *Run) visit(name, kind string, into any, settle func(open store.Step) error) error {
	path, err := r.enter(name, kind)
	if err != nil {
		return err
	}
	defer r.leave()
	s, loaded, err := r.settled(path, kind, settle)
	if err != nil {
		return err
	}
	r.advance(s, loaded)
	return r.read(s, into, loaded)
}

// settled returns the record of the current step, and whether an earlier run made it.
func (r *Run) settled(path, kind string, settle func(open store.Step) error) (s *store.Step, loaded bool, err error) {
	s = r.record(path)
	loaded = s != nil && s.State != store.StepOpen
	switch {
	case s != nil && s.Kind != kind:
		err = r.misuse(path, fmt.Errorf("step %q is recorded with the kind %q, but now has the kind %q", store.Readable(path), s.Kind, kind))
	case loaded:
	case s == nil && r.full():
		err = r.misuse(path, errors.New("a turn may have at most 10,000 steps; go on in another turn"))
	case r.keepPause(path) != nil:
	case r.ctx.Err() != nil, !r.holds():
		err = r.yield(nil)
	default:
		err = settle(store.Step{Name: path, Kind: kind, State: store.StepOpen})
	}
	// The step may have swallowed the error of one inside it.
	return r.record(path), loaded, cmp.Or(err, r.ended())
}

// record returns a step by its stored name, or nil.
func (r *Run) record(path string) *store.Step {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.steps[path]
}

// full reports whether the turn has no room for another step. Branches that are beginning
// one at this moment can take it a little past the limit.
func (r *Run) full() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.steps)-r.spareSteps >= store.MaxSteps
}

// read takes a step that was loaded, or else that this run has settled.
func (r *Run) read(s *store.Step, into any, loaded bool) error {
	name, result := store.Readable(s.Name), s.Result
	switch {
	case s.State == store.StepFailed:
		return &Failure{Step: s.Name, Text: s.Error, causes: r.values.Errors.Restore(result)}
	case s.State == store.StepUnstored:
		return r.unread(s, r.misuse(s.Name, fmt.Errorf("effect %q was sent, but %s; a retry goes on without the result", name, s.Error)))
	case s.Kind == store.AwaitStep && s.Key != "":
		result = r.record(s.Key).Result
	}
	err := Decode(result, into)
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("the result of step %q %w", name, err); loaded {
		return r.unread(s, r.unreadable(s.Name, result, into, err))
	}
	return r.unread(s, r.misuse(s.Name, err))
}

// unread lets the result of an effect be corrected, if the scope has just ended at it.
func (r *Run) unread(s *store.Step, err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ending.unread = s.Kind == store.EffectStep && r.ending.Step == s.Name
	return err
}

// enter makes a step the current one, and returns its stored name.
func (r *Run) enter(name, kind string) (path string, err error) {
	if err := CheckName(name); err != nil {
		return "", r.misuse("", err)
	}
	if path = r.prefix + name; len(path) > MaxPath {
		return "", r.misuse("", fmt.Errorf("the path of step %q is over the limit of 2,000 bytes; shorten the names around it", name))
	}
	if err := r.ended(); err != nil {
		return "", err
	}
	r.mu.Lock()
	current, currentKind, repeated := store.Readable(r.current), r.currentKind, r.visited[path]
	if current == "" && !repeated {
		r.current, r.currentKind, r.visited[path] = path, kind, true
	}
	r.mu.Unlock()
	switch {
	case currentKind == store.EachStep:
		err = r.misuse(path, fmt.Errorf("step %q began during Each %q; a branch must use the *Turn that it is given, and not the one around it", name, current))
	case current != "":
		err = r.misuse(path, fmt.Errorf("step %q began during %q; steps run one at a time, and not inside each other", name, current))
	case repeated:
		err = r.misuse(path, fmt.Errorf("the step name %q is used twice; in a loop, add the index to it", name))
	}
	return path, err
}

func (r *Run) leave() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.current, r.currentKind = "", ""
}

// ended returns the steps' error if the scope has ended, or one around it.
func (r *Run) ended() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; r != nil; r = r.parent {
		if r.ending != nil {
			return r.ending.err
		}
	}
	return nil
}

// call runs application code, whose context also ends with the run's.
func (r *Run) call(ctx context.Context, timeout time.Duration, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	defer r.watch()()
	ctx, end := r.beginTrace(ctx, trace.Step)
	err := task.Call(func() error { return fn(ctx) })
	end(trace.Of(err))
	return err
}

// failed deals with the error of a step's work.
func (r *Run) failed(s store.Step, err error) error {
	switch ending := r.ended(); {
	case ending != nil:
		return ending
	case r.ctx.Err() != nil:
		return r.yield(nil)
	case r.engine.Mark(err).Permanent:
		s.State, s.Error, s.Result = store.StepFailed, describe(err), r.values.Errors.record(err)
		return r.save(s)
	}
	return r.retry(s.Name, err)
}

// done makes the record of a step's result.
func (r *Run) done(s store.Step, value any) (_ store.Step, err error) {
	if err := r.ended(); err != nil {
		return s, err
	}
	s.State = store.StepDone
	if s.Result, err = r.encode(s.Name, value); err != nil {
		return s, r.misuse(s.Name, fmt.Errorf("the result of step %q %w", store.Readable(s.Name), err))
	}
	return s, nil
}

func (r *Run) encode(step string, value any) (string, error) {
	data, err := r.encodeChecked(step, value)
	if err == nil && !r.hasRoom(len(data)) {
		return "", errNoRoom
	}
	return data, err
}

var errNoRoom = errors.New("takes the turn's results over the limit of 64 MiB")

func (r *Run) hasRoom(bytes int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.size+bytes <= store.MaxResults
}

// save may repeat a write whose reply was lost. That finds the step stale, and
// the next run reads it.
func (r *Run) save(s store.Step) error {
	err := r.fenced(func(ctx context.Context) error {
		return r.engine.Store.SaveStep(ctx, store.StepRecord{Fence: r.turn.Fence, Step: s})
	})
	switch {
	case errors.Is(err, store.ErrRejected):
		return r.misuse(s.Name, fmt.Errorf("the result of step %q cannot be stored: %w", store.Readable(s.Name), err))
	case err != nil:
		return r.yield(err)
	}
	r.note(s)
	return nil
}

// note remembers a step that the store has.
func (r *Run) note(s store.Step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.steps[s.Name] = &s
	r.size += len(s.Result)
	for ; r != nil && s.State != store.StepOpen; r = r.parent {
		r.progressed = true
	}
}
