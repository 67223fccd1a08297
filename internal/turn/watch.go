package turn

import (
	"context"

	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/names"
	"github.com/writegate/writegate/internal/watch"
)

// watch begins the run, or a part of its current step.
func (r *Run) watch(ctx context.Context, kind watch.Kind) (context.Context, func(watch.Result)) {
	r.mu.Lock()
	step := r.current
	r.mu.Unlock()
	t := r.turn
	return r.engine.Watch.Begin(ctx, watch.Work{
		Kind: kind, Name: t.Name, Tenant: names.OffShelf(t.Tenant), ID: t.Turn, Step: step, Origins: []string{t.Trace},
	})
}

func (h *halt) result() watch.Result { return watch.Result{Outcome: h.State, Fault: h.Error != ""} }

func (p *performance) sendResult(err error) watch.Result {
	r := watch.Result{Outcome: driver.Unknown, Fault: err != nil}
	switch mark := p.mark(err); {
	case err == nil:
		r.Outcome = driver.Sent
	case mark.Permanent:
		r.Outcome = driver.Refused
	case mark.NotSent:
		r.Outcome = driver.NotSent
	}
	return r
}
