package writegate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/jsonvalue"
	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/turn"
)

// TurnSpec describes a turn: background work that survives a restart. In, Out and
// the results of its steps are stored as JSON, of at most 1 MiB each.
type TurnSpec[In, Out any] struct {
	// Name is stored with each turn, so it must not change.
	Name string
	// Version tells apart code that cannot replay each other's turns. Define the old
	// version too until its turns have finished. Default 1.
	Version int
	// Run starts from the top after each crash, failure, Sleep and Await, and then
	// skips the finished steps. So whatever varies or acts belongs in a step. An
	// error marked Permanent fails the turn; any other is tried again.
	Run func(ctx context.Context, t *Turn, in In) (Out, error)
	// OnAbort, if set, runs as durably as Run once the turn has failed or was cancelled, unless
	// it never ran. It has step names of its own, and reads Run's with Recorded. cause is
	// ErrTurnCancelled, or ErrTurnFailed with the errors that were recorded. The turn keeps
	// its order key meanwhile, and parks if OnAbort fails. Run never runs again.
	OnAbort func(ctx context.Context, t *Turn, in In, cause error) error

	// Attempts is how often a step is tried, or an effect sent, before the turn is
	// parked. Default 10.
	Attempts int
	// Crashes is how often in a row its worker may die, without having finished a
	// step, before the turn is parked. Default 5.
	Crashes int
	// Backoff is the pause after a first failure. It doubles up to MaxBackoff, with
	// jitter. Defaults 1 second and 5 minutes.
	Backoff, MaxBackoff time.Duration
	// StepTimeout ends the context of a Step or TxStep. Default 15 minutes.
	StepTimeout time.Duration
	// Keep is how long a finished turn, its ledger and its start key are kept.
	// Default 30 days.
	Keep time.Duration
	// Errors are the sentinels that errors.Is still finds in a step's recorded failure,
	// and in the error of Wait. They are stored by their texts, which must differ and
	// must not change.
	Errors []error
	// ParkOnPassedTxStep parks a replay that passes by a recorded TxStep, as after a
	// rename, before it can commit a second time. Otherwise that is only logged.
	ParkOnPassedTxStep bool
	// Schedule runs the turn for the whole service, with no tenant and a zero input.
	// Only these ticks may use SystemStep. That of the highest version counts.
	Schedule *Schedule
}

// TurnType starts the turns of one TurnSpec. It is safe for concurrent use.
type TurnType[In, Out any] struct {
	gate       *Gate
	definition store.Definition
	keep       time.Duration
	listed     turn.ErrorKinds
	losses     *jsonvalue.Warner
	hasOnAbort bool
}

// DefineTurn checks a spec, reports all its mistakes together, and has Gate.Run
// work the turns of that name and version.
func DefineTurn[In, Out any](g *Gate, s TurnSpec[In, Out]) (*TurnType[In, Out], error) {
	if g == nil {
		return nil, errors.New("writegate: DefineTurn needs a gate from New")
	}
	definition := store.Definition{Name: s.Name, Version: cmp.Or(s.Version, 1)}
	m := &mistakes{subject: fmt.Sprintf("turn %q", s.Name)}
	s.check(m)
	scheduled := s.scheduled(m, definition)
	if err := g.checkIsolation(); err != nil {
		m.add("Run", "works in a tenant, but %v", err)
	}
	m.addIf(len(m.list) == 0 && !g.takeName("turn", fmt.Sprint(definition)), "Name", "is already defined on this gate, with this version")
	if err := m.err(); err != nil {
		return nil, err
	}
	if hidden := jsonvalue.Hidden[In](); len(hidden) > 0 {
		g.log.Warn("writegate: a turn's input is stored as JSON, which leaves out some of its fields",
			"turn", s.Name, "fields", strings.Join(hidden, ", "))
	}
	listed := turn.ErrorKinds{turn.Sentinels("listed", s.Errors...)}
	values := &turn.Values{Errors: slices.Concat(gateErrors, listed)}
	first := cmp.Or(s.Backoff, time.Second)
	g.turns.Define(turn.Program{
		Definition: definition, Attempts: cmp.Or(s.Attempts, 10), Crashes: cmp.Or(s.Crashes, 5),
		Backoff: first, MaxBackoff: cmp.Or(s.MaxBackoff, max(first, 5*time.Minute)), StepTimeout: cmp.Or(s.StepTimeout, 15*time.Minute),
		ParkOnPassedTxStep: s.ParkOnPassedTxStep, OnAbort: s.onAbort(g, values),
		Run: func(ctx context.Context, r *turn.Run) (any, error) {
			var in In
			if err := r.Begin(values, &in); err != nil {
				return nil, err
			}
			out, err := s.Run(ctx, &Turn{gate: g, run: r}, in)
			return &out, err
		},
	})
	g.scheduler.Define(scheduled)
	return &TurnType[In, Out]{g, definition, scheduled.Keep, listed, &values.Losses, s.OnAbort != nil}, nil
}

func (s TurnSpec[In, Out]) check(m *mistakes) {
	m.addIf(!declaredName.MatchString(s.Name), "Name", declaredNameRule)
	m.addIf(s.Run == nil, "Run", "is missing")
	m.addIf(s.Version < 0 || s.Version > math.MaxInt32, "Version", "must be from 1 to 2,147,483,647")
	m.addIf(s.Attempts < 0, "Attempts", "is negative")
	m.addIf(s.Crashes < 0, "Crashes", "is negative")
	m.duration("Backoff", s.Backoff)
	m.duration("MaxBackoff", s.MaxBackoff)
	m.addIf(s.MaxBackoff > 0 && s.MaxBackoff < s.Backoff, "MaxBackoff", "is less than Backoff")
	m.duration("StepTimeout", s.StepTimeout)
	m.duration("Keep", s.Keep)
	texts := map[string]bool{}
	for _, err := range s.Errors {
		text := fmt.Sprint(err)
		m.addIf(err == nil, "Errors", "holds nil")
		if err != nil && texts[text] {
			m.add("Errors", "holds two errors with the text %q", text)
		}
		texts[text] = true
	}
}

const (
	defaultWorkers = 256
	defaultKeep    = 30 * 24 * time.Hour
)

// TurnConfig tunes the workers that run turns.
type TurnConfig struct {
	// Workers is how many turns this node runs at once. Most of them wait for outside
	// services, so their transactions are bounded apart, to three quarters of the pool.
	// Default 256.
	Workers int
	// WorkersPerTenant is how many of them one tenant can occupy. The default is 218
	// of the default Workers, and three quarters of any other number. Unless both are
	// set, about a seventh of the workers are kept for tenants that have few or none.
	WorkersPerTenant int
	// ClaimLife is how long a turn stays with a node that has stopped renewing its
	// claim. Default 10 seconds.
	ClaimLife time.Duration
	// PollEvery is how often an idle node looks for turns that have become due or were
	// started elsewhere. Default 200 milliseconds.
	PollEvery time.Duration
	// StartOnly leaves the running of turns to other nodes.
	StartOnly bool
}

func (c TurnConfig) check(m *mistakes) {
	m.addIf(c.Workers < 0, "Turns.Workers", "is negative")
	m.addIf(c.WorkersPerTenant < 0, "Turns.WorkersPerTenant", "is negative")
	m.duration("Turns.ClaimLife", c.ClaimLife)
	m.duration("Turns.PollEvery", c.PollEvery)
}

func newTurns(g *Gate) *turn.Engine {
	c := g.config.Turns
	parallel := g.store.Traits().Parallel
	return turn.New(turn.Settings{
		Store: g.store, Log: g.log, Redactor: g.redactor, Mark: markOf, Tracer: &g.tracer,
		Workers: limit.NewShare(c.workerRule()), Transactions: limit.NewShare(limit.Shared(max(parallel*3/4, 1))),
		Records:   limit.NewShare(limit.Rule{Size: max(parallel/2, 1)}),
		ClaimLife: cmp.Or(c.ClaimLife, 10*time.Second), Poll: cmp.Or(c.PollEvery, 200*time.Millisecond),
	})
}

func markOf(err error) turn.Mark {
	if e, ok := errors.AsType[*SendError](err); ok && e != nil {
		return turn.Mark{NotSent: true, Permanent: e.Permanent, RetryAfter: e.RetryAfter}
	}
	return turn.Mark{}
}

func (g *Gate) workTurns(ctx context.Context) error {
	if g.config.Turns.StartOnly {
		return nil
	}
	err := g.turns.Work(context.WithValue(ctx, inAction{}, true), g.life.aborted)
	if errors.Is(err, store.ErrNoOwner) {
		return fmt.Errorf("writegate: Run cannot work the turns that are defined, because a worker looks for them across tenants: %w; "+
			"set OwnerURL, or set Config.Turns.StartOnly and run them on another node", err)
	}
	return err
}
