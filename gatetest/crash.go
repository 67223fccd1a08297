package gatetest

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/store"
)

// Moment is a place in a step at which a worker can die.
type Moment string

const (
	// BeforeSend is for an effect: its intent is stored, and nothing is sent.
	BeforeSend Moment = "before the send"
	// BeforeRecord loses the record of work that was done: a Step has run, a TxStep
	// rolls back, an effect has been sent.
	BeforeRecord Moment = "before the record"
	// AfterRecord keeps the record, and the turn's code never sees the result.
	AfterRecord Moment = "after the record"
)

// CrashAt has the worker of the next turn that gets to that moment of a step die,
// once. The run stores nothing more, its later steps refuse, and the turn is
// replayed at once, with a crash counted. Deferred functions still run, and memory
// is kept. The test fails if it ends before the crash has happened.
//
// A branch's step goes by its name, or by its path, such as "tools[2]/call".
func (k *Kit) CrashAt(step string, m Moment) {
	k.t.Helper()
	if m != BeforeSend && m != BeforeRecord && m != AfterRecord {
		k.t.Fatalf("gatetest: CrashAt needs BeforeSend, BeforeRecord or AfterRecord, not %q", m)
	}
	c := &k.interceptor.crashes
	c.mu.Lock()
	defer c.mu.Unlock()
	c.planned = append(c.planned, crash{step, m})
}

type crash struct {
	step   string
	moment Moment
}

type crashes struct {
	// renewing keeps a renewal in flight from reviving a claim that was made to run out.
	renewing sync.Mutex

	mu      sync.Mutex
	planned []crash
	// dead holds the claims of the runs that have crashed.
	dead map[string]bool
}

func (c *crashes) missed() []crash {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.planned)
}

// reach reports whether the run is dead, by now or from now on.
func (c *crashes) reach(f store.Fence, step string, m Moment) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	planned := func(p crash) bool { return p.moment == m && slices.Contains(store.SignalNames(step), p.step) }
	if i := slices.IndexFunc(c.planned, planned); i >= 0 && !c.dead[f.Claim] {
		c.planned, c.dead[f.Claim] = slices.Delete(c.planned, i, i+1), true
	}
	return c.dead[f.Claim]
}

func (c *crashes) isDead(f store.Fence) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dead[f.Claim]
}

// record stores a step, unless the run dies first. A dead run is told that it has
// lost its claim, which halts it without another write but the release.
func (c *crashes) record(f store.Fence, step string, write func() error) error {
	if c.reach(f, step, BeforeRecord) {
		return store.ErrOwnershipLost
	}
	err := write()
	if err == nil && c.reach(f, step, AfterRecord) {
		return store.ErrOwnershipLost
	}
	return err
}

func (s *interceptor) SaveStep(ctx context.Context, r store.StepRecord) error {
	// That only prepares the record of a refusal, which RecordOutcome makes.
	if r.Step.Kind == store.EffectStep && r.Step.State == store.StepOpen && !s.crashes.isDead(r.Fence) {
		return s.Store.SaveStep(ctx, r)
	}
	return s.crashes.record(r.Fence, r.Step.Name, func() error { return s.Store.SaveStep(ctx, r) })
}

func (s *interceptor) RecordOutcome(ctx context.Context, f store.Fence, o store.Outcome) error {
	return s.crashes.record(f, o.Step, func() error { return s.Store.RecordOutcome(ctx, f, o) })
}

func (s *interceptor) CommitStep(ctx context.Context, tx store.Tx, r store.Records) error {
	ended := false
	err := s.crashes.record(r.Step.Fence, r.Step.Step.Name, func() error {
		ended = true
		return tx.Commit(ctx, r)
	})
	if !ended {
		tx.Rollback(ctx)
	}
	return err
}

func (s *interceptor) SpawnTurn(ctx context.Context, r store.StepRecord, child store.NewTurn) error {
	return s.crashes.record(r.Fence, r.Step.Name, func() error { return s.Store.SpawnTurn(ctx, r, child) })
}

func (s *interceptor) JoinTurn(ctx context.Context, r store.StepRecord, name string) (step store.Step, err error) {
	err = s.crashes.record(r.Fence, r.Step.Name, func() (err error) {
		step, err = s.Store.JoinTurn(ctx, r, name)
		return err
	})
	return step, err
}

// ReceiveMessage counts only a message or a timeout as the step's record, and not a look.
func (s *interceptor) ReceiveMessage(ctx context.Context, r store.StepRecord, take int64) (store.Message, error) {
	timedOut := r.Step.State == store.StepTimedOut
	if s.crashes.isDead(r.Fence) || (take != 0 || timedOut) && s.crashes.reach(r.Fence, r.Step.Name, BeforeRecord) {
		return store.Message{}, store.ErrOwnershipLost
	}
	m, err := s.Store.ReceiveMessage(ctx, r, take)
	if err == nil && m.Number == take && (take != 0 || timedOut) && s.crashes.reach(r.Fence, r.Step.Name, AfterRecord) {
		err = store.ErrOwnershipLost
	}
	return m, err
}

func (s *interceptor) RecordIntent(ctx context.Context, f store.Fence, i store.Intent) error {
	if s.crashes.isDead(f) {
		return store.ErrOwnershipLost // Another branch has crashed the run.
	}
	err := s.Store.RecordIntent(ctx, f, i)
	if err == nil && s.crashes.reach(f, i.Step, BeforeSend) {
		return store.ErrOwnershipLost
	}
	return err
}

// ReleaseTurn has a dead run's claim run out instead, so that the store recovers
// the turn just as it would from a dead process.
func (s *interceptor) ReleaseTurn(ctx context.Context, f store.Fence, r store.Release) error {
	if !s.crashes.isDead(f) {
		return s.Store.ReleaseTurn(ctx, f, r)
	}
	s.crashes.renewing.Lock()
	defer s.crashes.renewing.Unlock()
	if _, err := s.Store.RenewTurns(ctx, []store.Fence{f}, -time.Second); err != nil {
		return err
	}
	return store.ErrOwnershipLost
}

func (s *interceptor) RenewTurns(ctx context.Context, fences []store.Fence, life time.Duration) ([]bool, error) {
	s.crashes.renewing.Lock()
	defer s.crashes.renewing.Unlock()
	fences = slices.Clone(fences)
	for i, f := range fences {
		if s.crashes.isDead(f) {
			fences[i].Claim = uuid.Nil.String()
		}
	}
	return s.Store.RenewTurns(ctx, fences, life)
}
