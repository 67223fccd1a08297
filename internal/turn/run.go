package turn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/trace"
)

// A step that ends its run returns one of these.
var (
	ErrSuspended = errors.New("writegate: the turn is suspended")
	ErrInDoubt   = errors.New("writegate: the effect may or may not have been sent")
)

// pass is one pass through a turn's code, from the top. Its scopes share it.
type pass struct {
	engine  *Engine
	program *Program
	values  *Values
	turn    store.ClaimedTurn
	claim   *claim
	// stopping ends when the node begins to stop, and aborted when it stops waiting.
	stopping, aborted context.Context
	// ctx ends with stopping or the claim.
	ctx context.Context

	// recorded are the steps that were loaded, by name. loading and loaded enclose the
	// moment at which the store measured their times.
	recorded        []*store.Step
	loading, loaded time.Time
	// stops are those of the last run, by scope. The first Each loads them.
	stops       map[string]store.Stop
	stopsLoaded time.Time
	// writers has an element for each branch that is writing; see queue.
	writers chan struct{}
	// receiving lets one branch at a time look for a message.
	receiving sync.Mutex
	// before has, for OnAbort, the steps of Run by their paths. spareSteps counts them.
	before     map[string]*store.Step
	spareSteps int

	// mu also guards the scopes.
	mu sync.Mutex
	// steps are never changed, only replaced.
	steps           map[string]*store.Step
	size            int
	visited, warned map[string]bool
	// calls counts the calls of the steps' code.
	calls int
	// timer is the wait for newer code, once a scope has needed it.
	timer *store.Step
}

// Run is a scope of step names in a pass: the turn's own code, or a branch. Its steps
// run one at a time.
type Run struct {
	*pass
	parent *Run
	// prefix begins the stored names of its steps.
	prefix string
	// stop is where it stopped in the last run.
	stop store.Stop
	// ahead and outside serve unvisited.
	ahead   []*store.Step
	outside func() []*store.Step

	// current is the step in progress, and currentCall the number of its code's call, while that runs.
	current, currentKind string
	currentCall          int
	progressed           bool
	now                  *moment
	// ending, once set, is how the scope ends, whatever its code does with the error.
	ending *ending
}

// Scope returns what begins the stored names of the scope's steps.
func (r *Run) Scope() string { return r.prefix }

// Path returns the name of one of the scope's steps, as people read it.
func (r *Run) Path(name string) string { return store.Readable(r.prefix + name) }

// Fence identifies the turn and the claim on it.
func (r *Run) Fence() store.Fence { return r.turn.Fence }

// Current returns the step in progress, or "". Each time that a step's code starts, on
// any node, run is greater or else call is. call is zero unless that code is running.
func (r *Run) Current() (step string, run, call int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return store.Readable(r.current), r.turn.Runs, r.currentCall
}

// Begin is the first call of a program. It decodes the turn's input, or ends the run.
func (r *Run) Begin(v *Values, input any) error {
	r.values = v
	if err := Decode(r.turn.Input, input); err != nil {
		return r.unreadable("", r.turn.Input, input, fmt.Errorf("the input %w", err))
	}
	return nil
}

func (r *Run) execute() {
	ctx, cancel := context.WithCancel(r.stopping)
	defer cancel()
	defer context.AfterFunc(r.claim.held, cancel)()
	ctx, end := r.beginTrace(ctx, trace.Run)
	r.ctx = ctx

	var result any
	task.Then(func() (err error) {
		if err := r.prepare(); err != nil {
			return err
		}
		if r.aborting() {
			return r.abort(ctx)
		}
		result, err = r.program.Run(ctx, r)
		return err
	}, func(err error) {
		defer r.engine.forget(r.claim)
		h := r.conclude(result, err)
		defer end(h.result())
		r.release(h)
	})
}

func (r *Run) prepare() error {
	if n := r.turn.Crashes; n >= r.program.Crashes {
		return r.park("", store.ParkedCrashes, fmt.Errorf("its worker died %d times in a row without finishing a step", n))
	}
	if r.ctx.Err() != nil {
		return r.yield(nil)
	}
	if err := r.requireOnAbort(); err != nil {
		return err
	}
	r.loading, r.loaded = time.Now(), time.Now()
	if r.turn.Runs == 1 {
		// At most there is an early signal, which its step will run into.
		return nil
	}
	var steps []store.Step
	if err := r.fenced(func(ctx context.Context) (err error) {
		r.loading = time.Now()
		steps, err = r.engine.Store.LoadSteps(ctx, r.turn.Tenant, r.turn.Turn)
		return err
	}); err != nil {
		return r.yield(err)
	}
	r.loaded = time.Now()
	for i, s := range steps {
		r.steps[s.Name] = &steps[i]
		r.size += len(s.Result)
		r.recorded = append(r.recorded, &steps[i])
	}
	slices.SortFunc(r.recorded, func(a, b *store.Step) int { return cmp.Compare(a.Name, b.Name) })
	r.ahead = slices.Clone(r.recorded)
	return nil
}

// conclude decides what becomes of a turn whose code has returned.
func (r *Run) conclude(result any, err error) *ending {
	switch {
	case r.seal():
	case err == nil:
		_ = r.finish(result)
	case r.ctx.Err() != nil:
		_ = r.yield(nil)
	case r.engine.Mark(err).Permanent:
		_ = r.giveUp(err)
	default:
		_ = r.retry("", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ending
}

func (r *Run) finish(result any) error {
	if err := r.checkEnd(); err != nil {
		return err
	}
	data, err := r.encodeChecked("", result)
	if err != nil {
		return r.misuse("", fmt.Errorf("the turn's result %w", err))
	}
	return r.end(store.Release{State: store.TurnDone, Result: data}, nil)
}

func (r *Run) giveUp(cause error) error {
	if err := r.checkEnd(); err != nil {
		return err
	}
	end := store.Release{State: store.TurnFailed, Result: r.values.Errors.record(cause)}
	if f, ok := errors.AsType[*Failure](cause); ok {
		end.Step = f.Step
		for _, step := range slices.Compact(slices.Sorted(slices.Values(f.beside))) {
			end.Stops = append(end.Stops, store.Stop{Step: step, State: store.TurnFailed})
		}
	}
	if r.aborting() {
		return r.parkAbort(end, cause)
	}
	return r.end(end, cause)
}

func (r *Run) release(h *ending) {
	r.mu.Lock()
	release := h.release(len(r.recorded) > 0 || r.turn.Step != "")
	r.mu.Unlock()
	err := r.fenced(func(ctx context.Context) error { return r.engine.Store.ReleaseTurn(ctx, r.turn.Fence, release) })
	r.claim.done, r.claim.result = err == nil && h.State == store.TurnDone && !r.aborting(), h.Result
	level := slog.LevelDebug
	switch {
	case overtaken(err):
		r.engine.Log.InfoContext(r.ctx, "writegate: a turn was cancelled or taken over", r.attributes()...)
		return
	case err != nil:
		r.engine.Log.WarnContext(r.ctx, "writegate: cannot hand a turn back; its claim will run out", r.attributes("error", err)...)
		return
	case h.State == store.TurnParked, h.State == store.TurnInDoubt, h.State == store.TurnFailed:
		level = slog.LevelError
	case h.Error != "":
		level = slog.LevelWarn
	}
	attributes := r.attributes("state", h.State, "step", store.Readable(h.Step), "error", h.Error)
	if p, ok := errors.AsType[*task.Panic](h.err); ok {
		attributes = append(attributes, "stack", string(p.Stack))
	}
	r.engine.Log.Log(r.ctx, level, "writegate: a turn stopped", attributes...)
}

func (r *Run) attributes(more ...any) []any {
	return append([]any{"turn", r.turn.Name, "id", r.turn.Turn, "tenant", r.turn.Tenant}, more...)
}

// end ends the scope, unless it is ended already, and returns the steps' error.
func (r *Run) end(release store.Release, cause error) error {
	err := ErrSuspended
	if release.State == store.TurnInDoubt {
		err = ErrInDoubt
	}
	if cause != nil {
		release.Error, err = describe(cause), fmt.Errorf("%w: %w", err, cause)
	}
	release.Step, release.Failures = cmp.Or(release.Step, r.prefix), max(release.Failures, r.failures())
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ending == nil {
		r.ending = &ending{Release: release, err: err, at: time.Now()}
	}
	return r.ending.err
}

// failures counts the failed runs since a step of the scope was last settled.
func (r *Run) failures() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.progressed {
		return 0
	}
	return r.stop.Failures
}

// yield has the turn run again, and charges it nothing: the node is stopping, the
// store has failed, or it knows something that this run does not.
func (r *Run) yield(cause error) error {
	if cause == nil || overtaken(cause) {
		return r.end(store.Release{State: store.TurnPending}, nil)
	}
	return r.end(store.Release{State: store.TurnPending, Delay: r.program.Backoff}, cause)
}

// retry charges an attempt.
func (r *Run) retry(step string, cause error) error {
	n := r.failures() + 1
	if n >= r.program.Attempts {
		return r.end(store.Release{State: store.TurnParked, Reason: store.ParkedAttempts, Step: step, Failures: n}, cause)
	}
	delay := max(r.pause(n), r.engine.Mark(cause).RetryAfter)
	return r.end(store.Release{State: store.TurnPending, Delay: delay, Step: step, Failures: n}, cause)
}

func (r *Run) pause(try int) time.Duration {
	return task.Backoff(try, r.program.Backoff, r.program.MaxBackoff)
}

// wait suspends the scope until the step is settled, or d has passed unless it is zero.
func (r *Run) wait(step string, d time.Duration) error {
	if d > 0 {
		d = max(d, time.Millisecond) // A store would round less down to "for ever".
	}
	return r.end(store.Release{State: store.TurnWaiting, Step: step, Delay: d}, nil)
}

func (r *Run) park(step, reason string, cause error) error {
	return r.end(store.Release{State: store.TurnParked, Reason: reason, Step: step}, cause)
}

// misuse parks the turn for a mistake that another run of the same code would repeat.
func (r *Run) misuse(step string, cause error) error { return r.park(step, store.ParkedCode, cause) }
