package writegate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/trace"
	"github.com/writegate/writegate/internal/txguard"
)

// failure finds the code for the error that ended the stages.
func (r *run) failure(ctx context.Context, c *claim, err error) (e *Error) {
	switch err = r.confirmRefusal(ctx, rejectMark(err)); {
	case errors.Is(err, txguard.ErrNotYours):
		return fail(CodeInternalError, fmt.Errorf("%w: %w", errMisuse, err))
	case errors.Is(err, store.ErrCommitUnknown), task.Panicked(err), declared(err) != nil:
	// In the next two cases a handler's own error only repeats that it was cancelled.
	case c.ctx != ctx && c.ctx.Err() != nil && !errors.Is(context.Cause(c.ctx), context.Cause(ctx)):
		err = fmt.Errorf("%w: %w", context.Cause(c.ctx), err)
	case ctx.Err() != nil:
		r.progress.note(func(p *progress) { e = p.interruption(ctx, err) })
		return e
	}
	return classify(err)
}

// followUp is stage 9. It runs however the earlier stages ended. The outcome is
// decided before any callback, so that nothing from here on can change it.
func (r *run) followUp(ctx context.Context, done *commit, e *Error) {
	defer r.auditLogin()
	if r.web != nil {
		defer r.web.cleanups.Run()
	}
	var late bool
	if e == nil {
		r.reportResult(done.refusal)
		late = r.followCommit(ctx, done)
	} else {
		r.reportResult(e)
		late = r.followFailure(ctx, e)
	}
	if late {
		o := r.progress.final()
		o.report.Late = true
		r.gate.tracer.Note(ctx, r.traced(trace.Late), o.traced())
		r.gate.report(context.WithoutCancel(ctx), &o.report)
	}
}

func (r *run) followCommit(ctx context.Context, done *commit) (late bool) {
	for _, issue := range done.issues {
		r.call.try(issue.Step, func() error { return issue.Err })
	}
	hook := r.spec.Transaction.AfterCommit
	if done.refusal != nil {
		hook = nil // It takes the result.
		r.gate.messages.localize(done.refusal, r.call.locale)
	}
	if done.replayed {
		return r.progress.decide(done.out, done.refusal)
	}
	r.call.tenant, r.call.resource = done.tenant, done.resource // The handler may have changed them.
	r.progress.note(func(p *progress) { p.report.Tenant, p.report.Resource = done.tenant, done.resource })
	r.countDenial(done.refusal)
	late = r.progress.decide(done.out, done.refusal)

	r.call.announce(ctx, done.pending, r.spec.Timeout)
	if hook == nil && len(done.callbacks) == 0 {
		return late
	}
	ctx, cancel := task.Detach(ctx, r.spec.Timeout)
	defer cancel()
	if hook != nil {
		r.call.try("after_commit", func() error { return hook(ctx, r.call, r.in, done.out) })
	}
	for _, callback := range done.callbacks {
		r.call.try("after_commit", func() error { return callback(ctx) })
	}
	return late
}

// announce tells this node of a commit, by an action or a TxStep. Other nodes learn
// of it by a hint or by polling.
func (c *Call) announce(ctx context.Context, p pending, timeout time.Duration) {
	if len(p.turns) > 0 || p.signalled {
		c.gate.turns.Wake()
	}
	c.gate.events.committed(ctx, p, timeout, c.try)
}

// try runs a step after the commit, whose failure is only an issue.
func (c *Call) try(step string, fn func() error) {
	if err := task.Call(fn); err != nil {
		// Logged here, since the caller may have been answered already.
		c.logIssue(Issue{step, err})
		c.progress.note(func(p *progress) { p.report.Meta.Issues = append(p.report.Meta.Issues, Issue{step, err}) })
	}
}

func (r *run) followFailure(ctx context.Context, e *Error) (late bool) {
	r.countDenial(e)
	r.gate.messages.localize(e, r.call.locale)
	late = r.progress.decide(nil, e)
	r.auditFailure(e)

	hook := r.spec.Transaction.AfterRollback
	if hook != nil && r.progress.final().report.Attempts > 0 && e.Code != CodeOutcomeUnknown {
		ctx, cancel := task.Detach(ctx, r.spec.Timeout)
		defer cancel()
		if err := task.Call(func() error { hook(ctx, r.call, r.in, clone(e)); return nil }); err != nil {
			r.call.logIssue(Issue{"after_rollback", err})
		}
	}
	return late
}

func (r *run) countDenial(e *Error) {
	if e == nil || !isDenial(e) {
		return
	}
	if caller := r.caller(); caller != "" {
		r.gate.denials.Add(caller)
	}
}

// isDenial tells the application's refusals from the gate's own. Those do not
// count against the caller, whose cookie a foreign page may have used.
func isDenial(e *Error) bool {
	return e.Status == http.StatusForbidden && e.Code != CodeOriginNotAllowed && e.Code != CodeCSRFInvalid && e.Code != CodeBlocked
}

// answer is stage 10.
func (r *run) answer(ctx context.Context, o outcome) (Result[anyOut], error) {
	e := o.report.Err
	if e != nil {
		r.gate.messages.localize(e, o.report.Meta.Locale)
	}
	if r.gate.report(ctx, &o.report); e != nil {
		return Result[anyOut]{Meta: o.report.Meta}, e
	}
	return Result[anyOut]{o.out, o.report.Meta}, nil
}

// report logs an outcome and tells the observer, whose panic it adds as an issue.
func (g *Gate) report(ctx context.Context, r *Report) {
	g.logOutcome(ctx, r)
	if g.config.Observer == nil {
		return
	}
	public := *r
	public.Err, public.Meta.Cookie, public.Meta.CSRFToken = clone(r.Err), clone(r.Meta.Cookie), ""
	if public.Meta.Cookie != nil {
		public.Meta.Cookie.Value = ""
	}
	if err := task.Call(func() error { g.config.Observer.Observe(ctx, public); return nil }); err != nil {
		issue := Issue{"observer", err}
		g.logIssue(r.Action, r.Meta.RequestID, issue)
		if r.Err == nil {
			r.Meta.Issues = append(r.Meta.Issues, issue)
		}
	}
}

func (g *Gate) logOutcome(ctx context.Context, r *Report) {
	level := logLevel(r)
	if !g.log.Enabled(ctx, level) {
		return
	}
	attrs := []slog.Attr{
		slog.String("action", r.Action), slog.Any("", r.Meta), slog.String("actor", r.Actor.String()),
		slog.String("tenant", r.Tenant), slog.Int("attempts", r.Attempts), slog.Duration("duration", r.Duration),
	}
	if r.Late {
		attrs = append(attrs, slog.Bool("late", true))
	}
	if r.Err == nil {
		g.log.LogAttrs(ctx, level, "writegate: call succeeded", attrs...)
		return
	}
	attrs = append(attrs, slog.String("code", string(r.Err.Code)))
	// The cause of a refusal tends to quote the input or the credentials.
	if r.Err.Status >= http.StatusInternalServerError && r.Err.Cause != nil {
		attrs = append(attrs, errorAttrs(r.Err.Cause)...)
	}
	g.log.LogAttrs(ctx, level, "writegate: call failed", attrs...)
}

func logLevel(r *Report) slog.Level {
	switch {
	case r.Err != nil && r.Err.Status == http.StatusInternalServerError:
		return slog.LevelError
	case r.Err != nil && r.Err.Status > http.StatusInternalServerError && r.Err.Code != CodeMaintenance, r.Late:
		return slog.LevelWarn
	}
	return slog.LevelDebug
}

func (c *Call) logIssue(issue Issue) { c.gate.logIssue(c.action, c.requestID, issue) }

func (g *Gate) logIssue(action, requestID string, issue Issue) {
	attrs := []slog.Attr{slog.String("action", action), slog.String("request_id", requestID), slog.String("step", issue.Step)}
	g.log.LogAttrs(context.Background(), slog.LevelWarn, "writegate: follow-up failed", append(attrs, errorAttrs(issue.Err)...)...)
}

func errorAttrs(err error) []slog.Attr {
	attrs := []slog.Attr{slog.String("error", err.Error())}
	if p, ok := errors.AsType[*task.Panic](err); ok {
		attrs = append(attrs, slog.String("stack", string(p.Stack)))
	}
	return attrs
}

func (r *run) traced(kind trace.Kind) trace.Work {
	return trace.Work{Kind: kind, Name: r.spec.Name, ID: r.call.requestID}
}

func (o outcome) traced() trace.Result {
	r := trace.Result{Outcome: "ok", Tenant: o.report.Tenant, Stage: o.report.Stage}
	if e := o.report.Err; e != nil {
		r.Outcome, r.Fault = string(e.Code), e.Status >= http.StatusInternalServerError
	} else if o.report.Meta.Replayed {
		r.Outcome = "replayed"
	}
	for _, issue := range o.report.Meta.Issues {
		r.Issues = append(r.Issues, issue.Step)
	}
	return r
}

func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
