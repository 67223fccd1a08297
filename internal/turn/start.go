package turn

import (
	"context"
	"time"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
)

// Start stores a turn in a commit of its own. A node with workers to spare claims it in
// that commit, which saves searching for it.
func (e *Engine) Start(ctx context.Context, tenant string, t store.NewTurn) (id string, err error) {
	w, worker := e.spareWorker(ctx, tenant, t)
	if w == nil {
		if id, err = e.Store.StartTurns(ctx, nil, tenant, []store.NewTurn{t}); err == nil {
			e.Wake()
		}
		return id, err
	}
	var started struct {
		id  string
		err error
	}
	answered := make(chan struct{})
	// The caller's ctx does not interrupt it: a claim whose reply is lost has to run out.
	go func() {
		defer w.runs.Done()
		var claimed *store.ClaimedTurn
		asked := time.Now()
		started.err = e.request(w.aborted, tenant, func(ctx context.Context) (err error) {
			started.id, claimed, err = e.Store.StartClaimed(ctx, tenant, t, e.ClaimLife)
			return err
		})
		if claimed == nil {
			worker.Release()
			close(answered)
			e.Wake()
			return
		}
		r := e.newRun(w, *claimed, worker, asked)
		r.claim.startedHere = true
		close(answered)
		r.execute()
	}()
	select {
	case <-answered:
		return started.id, started.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// spareWorker returns nil unless the turn can run here at once, and takes nothing from
// those that wait in the store. Inside a transaction the store needs the caller's ctx,
// to see what that transaction holds.
func (e *Engine) spareWorker(ctx context.Context, tenant string, t store.NewTurn) (*work, limit.Slot) {
	if t.OrderKey != "" || t.Delay > 0 || store.Depth(ctx) > 0 || ctx.Err() != nil {
		return nil, limit.Slot{}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	w := e.work
	if w == nil || !w.open || w.ctx.Err() != nil || e.programs[t.Definition] == nil || !e.Workers.HasSpare(tenant) {
		return nil, limit.Slot{}
	}
	w.runs.Add(1)
	return w, e.Workers.Hold(limit.Holder{Tenant: tenant})
}
