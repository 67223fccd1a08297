package turn

import (
	"context"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/trace"
)

// beginTrace begins the run, or a part of its current step.
func (r *Run) beginTrace(ctx context.Context, kind trace.Kind) (context.Context, func(trace.Result)) {
	step, _, _ := r.Current()
	t := r.turn
	return r.engine.Tracer.Begin(ctx, trace.Work{
		Kind: kind, Name: t.Name, Tenant: store.TenantOf(t.Tenant), ID: t.Turn, Step: step, Origins: []string{t.Trace},
	})
}

func (h *ending) result() trace.Result { return trace.Result{Outcome: h.State, Fault: h.Error != ""} }

func (p *effectRun) sendResult(err error) trace.Result {
	r := trace.Result{Outcome: store.Unknown, Fault: err != nil}
	switch mark := p.mark(err); {
	case err == nil:
		r.Outcome = store.Sent
	case mark.Permanent:
		r.Outcome = store.Refused
	case mark.NotSent:
		r.Outcome = store.NotSent
	}
	return r
}
