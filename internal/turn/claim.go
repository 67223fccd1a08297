package turn

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// renewalsPerLife lets a claim survive two renewals that fail.
const renewalsPerLife = 4

// claim is this node's hold on a turn.
type claim struct {
	store.Fence
	name   string
	worker limit.Slot
	// startedHere says that it was made together with its turn.
	startedHere bool
	// over is closed when the run has ended. If done is set by then, the store has its result.
	over   chan struct{}
	done   bool
	result string
	// held ends when the claim is lost, or can no longer be vouched for.
	held context.Context
	lose context.CancelFunc
	// awaited ends with Engine.Await.
	awaited context.Context
	await   context.CancelFunc

	mu sync.Mutex
	// until is the earliest time at which another node can take over. It counts
	// from when the request was sent, so it errs on the early side.
	until time.Time
	// active are the steps whose code is running.
	active map[*activity]struct{}
}

func (c *claim) certain() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.held.Err() == nil && time.Now().Before(c.until)
}

func (c *claim) extend(until time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if until.After(c.until) {
		c.until = until
	}
}

// renew keeps all of the node's claims alive, with one request.
func (e *Engine) renew(ctx context.Context) {
	for task.Sleep(ctx, e.ClaimLife/renewalsPerLife) {
		e.mu.Lock()
		claims := slices.Collect(maps.Keys(e.claims))
		e.mu.Unlock()
		if len(claims) > 0 {
			e.renewClaims(ctx, claims...)
		}
	}
}

func (e *Engine) renewClaims(ctx context.Context, claims ...*claim) {
	fences := make([]store.Fence, len(claims))
	for i, c := range claims {
		fences[i] = c.Fence
	}
	ctx, cancel := context.WithTimeout(ctx, e.ClaimLife)
	defer cancel()
	sent := time.Now()
	held, err := e.Store.RenewTurns(ctx, fences, e.ClaimLife)
	for i, c := range claims {
		switch {
		case err == nil && held[i]:
			c.extend(sent.Add(e.ClaimLife))
		case err == nil, !c.certain():
			c.lose()
		}
	}
}

// holds reports whether the claim is held at this moment. A process that has been
// paused asks the store, since its renewals were paused with it.
func (r *Run) holds() bool {
	if c := r.claim; !c.certain() && c.held.Err() == nil {
		r.engine.renewClaims(c.held, c)
	}
	return r.claim.certain()
}

// persist repeats a request until the store has answered it, or until ends. A
// request in flight is not cancelled then, which would only lose its answer.
func (r *Run) persist(until context.Context, request func(context.Context) error) error {
	for try := 1; ; try++ {
		err := r.request(request)
		if answered(err) || !task.Sleep(until, task.Backoff(try, 20*time.Millisecond, time.Second)) {
			return err
		}
		if try == 1 {
			r.engine.Log.WarnContext(until, "writegate: cannot reach a turn's records; trying again", r.attributes("error", err)...)
		}
	}
}

// branchWriters is how many branches of a turn write at once. All its writes lock its
// row, so more would only keep connections from other turns.
const branchWriters = 2

// queue waits until a branch may write. Each write has a time limit, so this ends.
func (r *Run) queue() (leave func()) {
	if r.parent == nil {
		return func() {}
	}
	r.writers <- struct{}{}
	return func() { <-r.writers }
}

func (r *Run) request(send func(context.Context) error) error {
	defer r.queue()()
	return r.engine.request(r.aborted, r.turn.Tenant, send)
}

func (e *Engine) request(aborted context.Context, tenant string, send func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(aborted, storeTimeout)
	defer cancel()
	slot, err := e.Records.Take(ctx, limit.Holder{Tenant: tenant})
	if err != nil {
		return err
	}
	defer slot.Release()
	return send(ctx)
}

// awaitTransaction waits for room among the turns' transactions.
func (r *Run) awaitTransaction(ctx context.Context) (limit.Slot, error) {
	patient, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(r.claim.awaited, stop)()
	slot, err := r.engine.Transactions.Take(patient, limit.Holder{Tenant: r.turn.Tenant})
	if err != nil {
		err = ctx.Err()
	}
	return slot, err
}

// fenced is persist for a request that is of use only while the claim is held.
// It gives up after a claim's life, so that a store which renews but cannot
// write does not keep the worker for ever.
func (r *Run) fenced(request func(context.Context) error) error {
	until, cancel := context.WithTimeout(r.claim.held, max(r.engine.ClaimLife, 2*storeTimeout))
	defer cancel()
	return r.persist(until, request)
}

func answered(err error) bool {
	return err == nil || overtaken(err) || errors.Is(err, store.ErrRejected) || errors.Is(err, store.ErrTurnState)
}

// overtaken reports whether a write failed because another came first.
func overtaken(err error) bool {
	return errors.Is(err, store.ErrOwnershipLost) || errors.Is(err, store.ErrStale) || errors.Is(err, store.ErrNoTurn)
}
