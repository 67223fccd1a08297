// Package turn runs turns: it claims them, replays their steps, and keeps the
// barrier in front of their effects.
//
// It learns everything through store.Turns, where all times are durations, so a
// wrapper of that contract can move time or crash a turn at any boundary.
package turn

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/secret"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/trace"
)

// storeTimeout bounds one request to the store. It is long because on SQLite a
// write queues behind application code.
const storeTimeout = 30 * time.Second

// Settings describe an engine.
type Settings struct {
	Redactor secret.Redactor
	Store    store.Turns
	Log      *slog.Logger
	Tracer   *trace.Slot
	// Workers bounds the runs. Of the store's connections, Transactions bounds those in
	// which their code runs, and Records those for the engine's own requests.
	Workers, Transactions, Records *limit.Share
	ClaimLife, Poll                time.Duration
	// Mark reads what application code has said about an error.
	Mark func(error) Mark
}

// Mark is what is known about an error. The zero value is "nothing".
type Mark struct {
	NotSent, Permanent bool
	RetryAfter         time.Duration
}

// Program is the code of a turn, and its limits.
type Program struct {
	store.Definition
	Run func(ctx context.Context, r *Run) (any, error)
	// OnAbort may be nil.
	OnAbort                          func(ctx context.Context, r *Run, e store.Ending) error
	Attempts, Crashes                int
	Backoff, MaxBackoff, StepTimeout time.Duration
	ParkOnPassedTxStep               bool
}

// Engine is one node's workers.
type Engine struct {
	Settings
	wakeup   task.Wakeup
	branches *limit.Share

	mu       sync.Mutex
	programs map[store.Definition]*Program
	claims   map[*claim]struct{}
	work     *work
}

// work is one call of Work.
type work struct {
	ctx, aborted context.Context
	runs         sync.WaitGroup
	// open says that the store has answered a claim, and that runs may still be added.
	// The engine's lock guards it.
	open bool
}

// New returns an engine that has no programs. It starts no goroutine.
func New(s Settings) *Engine {
	return &Engine{
		Settings: s, wakeup: task.NewWakeup(), branches: limit.NewShare(limit.Shared(extraBranches)),
		programs: map[store.Definition]*Program{}, claims: map[*claim]struct{}{},
	}
}

// Define adds a program, also while Work runs.
func (e *Engine) Define(p Program) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.programs[p.Definition] = &p
	if p.OnAbort != nil {
		e.programs[p.Aborting()] = &p
	}
	e.Wake()
}

// Wake has Work look for turns now, and not at its next poll.
func (e *Engine) Wake() { e.wakeup.Wake() }

// Work runs turns until ctx ends. It then interrupts their steps, lets their sends
// finish unless aborted ends too, and hands the turns back.
func (e *Engine) Work(ctx, aborted context.Context) error {
	w := &work{ctx: ctx, aborted: aborted}
	if !e.replaceWork(nil, w) {
		return errors.New("writegate: Run is already running on this gate")
	}
	defer e.replaceWork(w, nil)
	var renewer sync.WaitGroup
	// Renewals outlive ctx: a send that is finishing must not be taken over.
	renewing, stopRenewing := context.WithCancel(aborted)
	renewer.Go(func() { e.renew(renewing) })
	renewer.Go(func() { e.reportSlowSteps(renewing) })
	renewer.Go(func() { e.watchCancels(renewing) })
	err := e.dispatch(w)
	e.setOpen(w, false)
	w.runs.Wait()
	stopRenewing()
	renewer.Wait()
	return err
}

func (e *Engine) replaceWork(old, w *work) (replaced bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if replaced = e.work == old; replaced {
		e.work = w
	}
	return replaced
}

func (e *Engine) setOpen(w *work, open bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	w.open = open
}

func (e *Engine) dispatch(w *work) error {
	ctx := w.ctx
	poll := time.NewTicker(e.Poll)
	defer poll.Stop()
	for after, failures := "", 0; ctx.Err() == nil; {
		asked := time.Now()
		got, err := e.claimTurns(w.aborted, after)
		e.setOpen(w, err == nil)
		switch {
		case errors.Is(err, store.ErrNoOwner):
			return err
		case err != nil && ctx.Err() == nil:
			if failures++; failures == 1 {
				e.Log.WarnContext(ctx, "writegate: cannot claim turns", "error", err)
			}
			task.Sleep(ctx, task.Backoff(failures, e.Poll, max(e.Poll, time.Second)))
			continue
		}
		failures = 0
		for _, t := range got.Turns {
			after = t.Tenant
			w.runs.Go(e.newRun(w, t, e.Workers.Hold(limit.Holder{Tenant: t.Tenant}), asked).execute)
		}
		if got.More {
			continue
		}
		select {
		case <-ctx.Done():
		case <-e.wakeup:
		case <-poll.C:
		}
	}
	return nil
}

// claimTurns is not interrupted by a graceful stop: a claim whose reply is lost
// has to run out, and counts as a crash.
func (e *Engine) claimTurns(aborted context.Context, after string) (store.TurnClaims, error) {
	ask := store.TurnAsk{Life: e.ClaimLife, After: after, Workers: e.Workers.Plan()}
	e.mu.Lock()
	ask.Definitions = slices.Collect(maps.Keys(e.programs))
	e.mu.Unlock()
	if ask.Workers.Free() <= 0 || len(ask.Definitions) == 0 {
		return store.TurnClaims{}, nil
	}
	ctx, cancel := context.WithTimeout(aborted, e.ClaimLife)
	defer cancel()
	return e.Store.ClaimTurns(ctx, ask)
}

func (e *Engine) newRun(w *work, t store.ClaimedTurn, worker limit.Slot, asked time.Time) *Run {
	t.First = t.Runs == 1
	c := &claim{Fence: t.Fence, name: t.Name, until: asked.Add(e.ClaimLife), worker: worker, over: make(chan struct{})}
	c.active = map[*activity]struct{}{}
	c.held, c.lose = context.WithCancel(w.aborted)
	c.awaited, c.await = context.WithCancel(context.Background())
	e.mu.Lock()
	defer e.mu.Unlock()
	e.claims[c] = struct{}{}
	ctx := limit.For(w.ctx, (&limit.Asker{Awaited: limit.Turn}).CountAgainst(&limit.Holder{Tenant: t.Tenant, Work: "turns"}))
	return &Run{
		pass: &pass{
			engine: e, program: e.programs[t.Definition], turn: t, claim: c, stopping: ctx, aborted: w.aborted,
			steps: map[string]*store.Step{}, visited: map[string]bool{}, warned: map[string]bool{}, writers: make(chan struct{}, branchWriters),
		},
		stop: store.Stop{Step: t.Step, Failures: t.Failures}, now: &moment{at: t.CreatedAt},
	}
}

// Await says that a transaction is waiting for the turn. If that runs here, it no longer
// waits for the turns' share of the connections, which may be full of those who await it.
func (e *Engine) Await(id string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for c := range e.claims {
		if c.Turn == id {
			c.await()
		}
	}
}

func (e *Engine) forget(c *claim) {
	c.lose()
	// Such a turn holds up no other, unless by its worker.
	quiet := c.startedHere && c.done && e.Workers.HasSpare(c.Tenant)
	c.worker.Release()
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.claims, c)
	if close(c.over); !quiet {
		e.Wake()
	}
}
