package writegate

import (
	"context"
	"net/http"

	"github.com/writegate/writegate/internal/watch"
)

func (r *run) work(kind watch.Kind) watch.Work {
	return watch.Work{Kind: kind, Name: r.spec.Name, ID: r.call.requestID}
}

// watched runs a stage as a part of its own in the call's trace.
func (g *Gate) watched(ctx context.Context, s stage) error {
	ctx, end := g.watch.Begin(ctx, watch.Work{Kind: watch.Stage, Name: s.name})
	defer end(watch.Result{})
	return inOrder(ctx, s.run)
}

func (o outcome) result() watch.Result {
	r := watch.Result{Outcome: "ok", Tenant: o.report.Tenant, Stage: o.report.Stage}
	if o.err != nil {
		r.Outcome, r.Fault = string(o.err.Code), o.err.Status >= http.StatusInternalServerError
	} else if o.report.Meta.Replayed {
		r.Outcome = "replayed"
	}
	for _, issue := range o.report.Meta.Issues {
		r.Issues = append(r.Issues, issue.Step)
	}
	return r
}
