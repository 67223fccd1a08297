package writegate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/trace"
)

// A call passes ten stages. This file has their order, and five more have the stages:
//
//	request.go   1 receive, 2 browser, 4 permit
//	identify.go  3 identify
//	admit.go     5 admit, 6 exclude
//	transact.go  7 bound, 8 transact
//	finish.go    9 follow up, 10 answer
//
// Beside them, origin.go has the rules for origins, claim.go the call's hold on its key
// and lease, fair.go the action's room, and breaker.go its breaker.
//
// It runs in up to three goroutines. The caller's only waits, so that it is answered
// at the deadline whatever the application's callbacks do. The call's own runs stages
// 2 to 9 to their end, however late. Each attempt's handler has one more, so that the
// call's can take the transaction away from a handler that hangs.

// run is one call. After stage 1 the caller's goroutine touches only progress.
type run struct {
	*action
	progress progress

	request Request     // Given to Do, or filled in from web.
	web     *webRequest // Nil for Do.
	call    *Call
	in      anyIn

	// assumed is set while the caller is known only from memory.
	assumed *assumption
	place   place
	breaker breakerCall
}

// pipeline runs in the caller's goroutine.
func (r *run) pipeline(ctx context.Context) (Result[anyOut], error) {
	r.receive() // 1: request id, language, client address, body
	ctx, end := r.gate.tracer.Begin(ctx, r.traced(trace.Call))
	outcome := r.runUntilDeadline(ctx) // 2-9
	defer end(outcome.traced())
	return r.answer(ctx, outcome) // 10: message, metadata, log, observer
}

var errTimeout = fmt.Errorf("the action's timeout passed: %w", context.DeadlineExceeded)

// inAction marks the contexts that the gate gives to callbacks.
type inAction struct{}

// runUntilDeadline starts the call's goroutine, and waits for it or for the deadline.
// The deadline releases nothing: the work may still be running, and keeps its claim.
func (r *run) runUntilDeadline(ctx context.Context) outcome {
	life := r.gate.life
	if !life.enter() {
		return r.progress.refused(classify(errShutDown))
	}
	if err := r.arrive(); err != nil {
		life.work.Done()
		return r.progress.refused(classify(err))
	}
	ctx, cancel := context.WithTimeoutCause(context.WithValue(ctx, inAction{}, true), r.spec.Timeout, errTimeout)
	defer cancel()
	defer context.AfterFunc(life.aborted, cancel)()

	settled := make(chan struct{})
	go func() {
		task.GrowStack()
		defer life.work.Done()
		defer close(settled)
		defer r.leaveRoom()
		r.work(ctx)
	}()
	select {
	case <-settled:
	case <-ctx.Done():
	}
	return r.progress.forCaller(ctx, settled)
}

// work runs in the call's goroutine, and is the claim's only owner.
func (r *run) work(ctx context.Context) {
	r.place.asker.Outer = limit.AskerOf(ctx)
	ctx = limit.For(ctx, &r.place.asker)
	claim, stage := newClaim(ctx, r.call), stages{run: r}
	var done *commit
	task.Then(func() (err error) {
		defer stage.end()
		done, err = r.write(ctx, &stage, claim)
		return err
	}, func(err error) {
		// Every call gets here, also after a panic, which is err by now. followUp is
		// stage 9: cache, direct events, hooks, the audit row of a failure.
		if done != nil {
			r.followUp(ctx, done, nil)
			_ = claim.release(ctx, nil) // A commit has left nothing. A replay may have.
			return
		}
		e := r.failure(ctx, claim, err)
		// First, so that a caller who is still waiting can retry at once.
		e = claim.release(ctx, e)
		r.followUp(ctx, nil, e)
	})
}

// write returns what was committed, by this call or, for a replay, by an earlier one.
func (r *run) write(ctx context.Context, stage *stages, claim *claim) (*commit, error) {
	// 2: method and origin
	if err := r.checkBrowser(stage.next(ctx, "browser")); err != nil {
		return nil, err
	}
	// 3: session or authenticator, CSRF token, maintenance, blocks
	if err := r.identify(stage.next(ctx, "identify")); err != nil {
		return nil, err
	}
	// 4: decoding, Parse, Tenant, Resource, Authorize
	if err := r.permit(stage.next(ctx, "permit")); err != nil {
		return nil, err
	}
	if err := r.enterRoom(); err != nil {
		return nil, err
	}
	// 5: replay or conflict, quota, key; and the lease, if it is free
	if replay, err := r.admit(stage.next(ctx, "admit"), claim); replay != nil || err != nil {
		return replay, err
	}
	// 6: waiting for the lease
	if replay, err := r.exclude(stage.next(ctx, "exclude"), claim); replay != nil || err != nil {
		return replay, err
	}
	// 7: breaker, retries, late work, around 8: revision, hooks, Execute, COMMIT
	return r.transact(stage.next(claim.ctx, "transact"), claim)
}

// stages names the current stage in the report and in the trace. Each stage first
// looks at its context: a callback that ignored the deadline must not be followed by
// work that nobody awaits.
type stages struct {
	run     *run
	endSpan func(trace.Result)
}

func (s *stages) next(ctx context.Context, name string) context.Context {
	s.end()
	s.run.progress.note(func(p *progress) { p.report.Stage = name })
	ctx, s.endSpan = s.run.gate.tracer.Begin(ctx, trace.Work{Kind: trace.Stage, Name: name})
	return ctx
}

func (s *stages) end() {
	if s.endSpan != nil {
		s.endSpan(trace.Result{})
	}
}

// progress is all that the goroutines of a call share. The caller's reads it at the
// deadline, while the others may still be adding to it.
type progress struct {
	mu    sync.Mutex
	start time.Time
	outcome
	// decided: the outcome has its result or error. late: the caller left before that.
	decided, late bool
	// keyed: the work runs under an idempotency key.
	keyed bool
	// identifying: the call is waiting for the store's first answer.
	identifying bool
	// login is whom the call has logged in, until an audit row names them.
	login atomic.Pointer[Actor]
}

// outcome is how a call ended. report.Err is nil for a success.
type outcome struct {
	report Report
	out    anyOut
}

func (p *progress) note(change func(*progress)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(p)
}

// decide records the outcome, and reports whether the caller has left without it.
func (p *progress) decide(out anyOut, e *Error) (late bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e != nil {
		e.settled = nil // It would tell of a nested call, whose error the handler passed on.
	}
	p.decided, p.out, p.report.Err = true, out, e
	return p.late
}

// refused is the outcome of a call that never got a goroutine.
func (p *progress) refused(e *Error) outcome {
	p.decide(nil, e)
	return p.final()
}

func (p *progress) final() outcome {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.snapshot(p.report.Err)
}

// forCaller is the outcome as far as it is known when the caller stops waiting.
func (p *progress) forCaller(ctx context.Context, settled <-chan struct{}) outcome {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.late = !p.decided; p.late {
		e := p.interruption(ctx, nil)
		e.settled = func(ctx context.Context) error { return p.await(ctx, settled) }
		return p.snapshot(e)
	}
	o := p.snapshot(p.report.Err)
	select {
	case <-settled:
	default:
		if o.report.Err == nil {
			o.report.Meta.Issues = append(o.report.Meta.Issues, Issue{"follow_up", errors.New("it was still running at the deadline")})
		}
	}
	return o
}

// snapshot needs the lock. It copies whatever its reader will change.
func (p *progress) snapshot(e *Error) outcome {
	o := p.outcome
	o.report.Err, o.report.Duration = clone(e), time.Since(p.start)
	o.report.Meta.Issues = slices.Clone(o.report.Meta.Issues)
	if e := o.report.Err; e != nil {
		e.Fields = append([]FieldError(nil), e.Fields...)
		if e.Code == CodeDeadlineExceeded || e.Code == CodeOutcomeUnknown {
			e.Retryable = p.keyed
		}
	}
	return o
}

func (p *progress) await(ctx context.Context, settled <-chan struct{}) error {
	select {
	case <-settled:
	case <-ctx.Done():
		return ctx.Err()
	}
	if e := p.final().report.Err; e != nil {
		return e
	}
	return nil
}

// interruption is the error of a call whose context has ended. It needs the lock.
func (p *progress) interruption(ctx context.Context, err error) *Error {
	cause := context.Cause(ctx)
	timedOut := errors.Is(cause, errTimeout)
	if err != nil && !errors.Is(cause, err) {
		cause = fmt.Errorf("%w: %w", cause, err)
	}
	if p.identifying && timedOut {
		// Nothing but the store has had a chance to be slow.
		return fail(CodeStoreUnavailable, cause).after(time.Second)
	}
	return fail(CodeDeadlineExceeded, cause)
}
