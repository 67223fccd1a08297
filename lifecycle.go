package writegate

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

const (
	sweepEvery = time.Minute
	countEvery = 5 * time.Second
)

var errShutDown = fmt.Errorf("%w: the gate has been shut down", store.ErrUnavailable)

// Run does the gate's background work until ctx ends or Shutdown is called, and
// then returns nil. It outlasts outages of the store. Actions work without it,
// but expired records are then never deleted.
func (g *Gate) Run(ctx context.Context) error {
	if !g.life.enter() {
		return nil
	}
	defer g.life.work.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.life.stopping, cancel)()

	jobs, ctx := errgroup.WithContext(ctx)
	jobs.Go(func() error { return g.cleanUp(ctx, "clean-up", g.sweep) })
	jobs.Go(func() error { return g.cleanUp(ctx, "clean-up of turns", g.store.SweepTurns) })
	jobs.Go(func() error { return g.countAudit(ctx) })
	jobs.Go(func() error { return g.workTurns(ctx) })
	jobs.Go(func() error { return g.startTicks(ctx) })
	jobs.Go(func() error { return g.events.run(ctx) })
	return jobs.Wait()
}

func (g *Gate) cleanUp(ctx context.Context, job string, sweep func(context.Context) error) error {
	for ok := true; ok; ok = task.Sleep(ctx, sweepEvery) {
		if err := sweep(ctx); err != nil && ctx.Err() == nil {
			g.log.WarnContext(ctx, "writegate: "+job+" failed", "error", err)
		}
	}
	return nil
}

// countAudit keeps up the sums behind the operator's charts. It warns once for each outage.
func (g *Gate) countAudit(ctx context.Context) error {
	for failing := false; task.Sleep(ctx, countEvery); {
		err := g.store.CountAudit(ctx, time.Time{})
		if err != nil && !failing && ctx.Err() == nil {
			g.log.WarnContext(ctx, "writegate: counting audit rows failed", "error", err)
		}
		failing = err != nil
	}
	return nil
}

func (g *Gate) sweep(ctx context.Context) error {
	g.breakers.Sweep()
	g.denials.Sweep()
	g.failures.quota.Sweep()
	return g.store.Sweep(ctx)
}

// Shutdown refuses new calls, ends Run, and waits for the calls in flight, for System,
// and for work that has outlived its deadline. If ctx ends first, it cancels that
// work, rolls it back and returns ctx's error. It does not close the store.
func (g *Gate) Shutdown(ctx context.Context) error {
	select {
	case <-g.life.stop():
		return nil
	case <-ctx.Done():
		g.life.abort()
		return ctx.Err()
	}
}

// lifecycle counts the work in flight, so that Shutdown can wait for it.
type lifecycle struct {
	// stopping ends when Shutdown begins, and aborted when it stops waiting.
	stopping, aborted context.Context
	abort             func()
	// stop returns a channel that closes when all work is done.
	stop func() <-chan struct{}

	// mu keeps new work from slipping in after the waiting has begun. Work that is
	// counted may add more without it.
	mu   sync.Mutex
	work sync.WaitGroup
}

func newLifecycle() *lifecycle {
	l := &lifecycle{}
	stopping, stop := context.WithCancel(context.Background())
	l.stopping = stopping
	l.aborted, l.abort = context.WithCancel(context.Background())
	l.stop = sync.OnceValue(func() <-chan struct{} {
		l.mu.Lock()
		defer l.mu.Unlock()
		stop()
		drained := make(chan struct{})
		go func() {
			l.work.Wait()
			close(drained)
		}()
		return drained
	})
	return l
}

// enter counts new work, unless Shutdown has begun. The caller ends it with work.Done.
func (l *lifecycle) enter() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopping.Err() != nil {
		return false
	}
	l.work.Add(1)
	return true
}
