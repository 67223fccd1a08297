package writegate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/trace"
)

// maxResult is the largest result that is stored for replays, as JSON.
const maxResult = 4 << 20

var errAbandoned = errors.New("the handler was still running at its LateLimit")

// commit is what a successful attempt made. That of a replay has only its result.
type commit struct {
	out      anyOut
	replayed bool
	// refusal is set in place of out if Execute returned CommitAnd.
	refusal *Error
	pending
	records store.Records
	issues  []Issue
}

// transact is stage 7. It runs attempts, as far as breaker, retry policy, deadline
// and claim allow.
func (r *run) transact(ctx context.Context, c *claim) (*commit, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	// After the admission, so that replays pass an open breaker.
	if err := r.askBreaker(); err != nil {
		return nil, err
	}
	for n := 1; ; n++ {
		r.progress.note(func(p *progress) { p.report.Attempts = n })
		done, err := r.attempt(ctx, c, n)
		// A claim that was freed protects no further attempt.
		if err == nil || ctx.Err() != nil || n >= r.spec.Retry.Attempts || !c.granted() || !r.retryable(err) {
			return done, err
		}
		// The attempt's own error tells the caller more than deadline_exceeded would.
		delay := task.Backoff(n, 2*time.Millisecond, 250*time.Millisecond)
		if deadline, _ := ctx.Deadline(); time.Until(deadline) <= delay || !task.Sleep(ctx, delay) {
			return nil, err
		}
		r.gate.tracer.Note(ctx, r.traced(trace.Retry), trace.Result{})
	}
}

func (r *run) retryable(err error) bool {
	if errors.Is(err, store.ErrOwnershipLost) || errors.Is(err, store.ErrCommitUnknown) || task.Panicked(err) {
		return false
	}
	return errors.Is(err, store.ErrConflict) || r.spec.Retry.If != nil && r.spec.Retry.If(err)
}

// attempt is stage 8. It leaves no transaction open.
func (r *run) attempt(ctx context.Context, c *claim, n int) (_ *commit, err error) {
	a := &attempt{pending: pending{tenant: r.call.tenant, resource: r.call.resource}, readOnly: r.spec.Transaction.ReadOnly, trace: r.gate.tracer.Carry(ctx)}
	if !r.spec.Transaction.None {
		if a.tx, err = c.begin(ctx); err != nil {
			return nil, err
		}
	}
	defer a.rollback(ctx, storeTimeout)
	if watch := r.watchQueueing(ctx, a.tx, n == 1); watch != nil {
		defer watch.Stop()
	}
	ctx = store.WithTx(ctx, a.tx)
	// This one outlives the deadline: work under a key may still commit then, and
	// BeforeCommit must be able to do its share.
	lateCtx := ctx
	if r.spec.Transaction.BeforeCommit != nil {
		var cancel context.CancelFunc
		lateCtx, cancel = context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
	}

	done, call := &commit{}, r.call.in(a)
	handler := task.Go(func() error { return r.handle(ctx, lateCtx, call, c.keyed(), done) })
	select {
	case err = <-handler: // Its panic too.
	case <-ctx.Done():
		if c.keyed() {
			// The cancellation may end its transaction, and a key that only that holds.
			c.heartbeat.Hasten()
		}
		err = r.awaitLateWork(ctx, a, c.keyed(), handler)
	}
	if err != nil {
		return nil, a.explain(err)
	}
	if err := r.checkMayCommit(ctx, c.keyed()); err != nil {
		return nil, err
	}
	if err := r.save(ctx, c, a.take(), done); err != nil {
		return nil, err
	}
	return done, nil
}

// handle runs the application's part, in the handler's goroutine.
func (r *run) handle(ctx, lateCtx context.Context, call *Call, keyed bool, done *commit) (err error) {
	hooks := r.spec.Transaction
	if revision := r.spec.Revision; revision != nil {
		current, err := revision.Current(ctx, call, r.in)
		if err != nil {
			return err
		}
		if expected := revision.Expected(r.in); expected != current {
			return fail(CodeRevisionConflict, nil).With("expected_revision", expected).With("current_revision", current)
		}
	}
	if hooks.Before != nil {
		if err := hooks.Before(ctx, call, r.in); err != nil {
			return err
		}
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if done.out, err = r.spec.Execute(ctx, call, r.in); err != nil {
		if asksToCommit(err) {
			return r.recordRefusal(call, keyed, err, done)
		}
		return err
	}
	if err := r.checkMayCommit(ctx, keyed); err != nil {
		return err
	}
	if hooks.BeforeCommit != nil {
		if ctx.Err() != nil {
			ctx = lateCtx
		}
		if err := hooks.BeforeCommit(ctx, call, r.in, done.out); err != nil {
			return err
		}
	}
	return r.record(call, keyed, done)
}

// record prepares the gate's own rows.
func (r *run) record(call *Call, keyed bool, done *commit) (err error) {
	if r.spec.Events != nil {
		if err := call.Emit(r.spec.Events(r.in, done.out)...); err != nil {
			return err
		}
	}
	if r.spec.Invalidate != nil {
		if err := call.Invalidate(r.spec.Invalidate(r.in, done.out)...); err != nil {
			return err
		}
	}
	if done.pending, err = call.attempt.seal(); err != nil {
		return err
	}
	done.records = done.rows()
	if keyed && !r.spec.Idempotency.OmitResult {
		if done.records.Result, err = done.out.encode(); err != nil {
			return fmt.Errorf("%w: the result cannot be stored as JSON: %w", errMisuse, err)
		}
		if len(done.records.Result) > maxResult {
			return misuse("the result is over 4 MiB as JSON; return less, or set Idempotency.OmitResult")
		}
	}
	err = r.auditWrite(done)
	r.addLogin(done.records.Audit)
	return err
}

// awaitLateWork waits for a handler whose context has ended, up to its LateLimit.
// Until then the claim is renewed, so that no rival overlaps with it. A handler that
// is given up on loses its transaction first, and so can never commit.
func (r *run) awaitLateWork(ctx context.Context, a *attempt, keyed bool, handler <-chan error) error {
	if errors.Is(context.Cause(ctx), errTimeout) {
		r.reportTimeout()
	}
	giveUp := time.NewTimer(r.spec.LateLimit)
	defer giveUp.Stop()
	if r.checkMayCommit(ctx, keyed) != nil {
		a.rollback(ctx, min(time.Second, r.spec.LateLimit))
	}
	select {
	case err := <-handler:
		return err
	case <-giveUp.C:
	case <-r.gate.life.aborted.Done():
	}
	a.rollback(ctx, 0)
	return errAbandoned
}

// checkMayCommit passes, after the deadline, only work that the caller can ask about
// again, or that cannot be undone.
func (r *run) checkMayCommit(ctx context.Context, keyed bool) error {
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, store.ErrOwnershipLost), r.gate.life.aborted.Err() != nil:
		return cmp.Or(cause, errShutDown)
	case keyed, r.spec.Transaction.None:
		return nil
	default:
		return cause
	}
}

// save commits, and goes on although ctx ends: once COMMIT may have been sent, cancelling it
// would only lose the answer. tx is nil for Transaction.None, whose records get a
// transaction of their own.
func (r *run) save(ctx context.Context, c *claim, tx store.Tx, done *commit) (err error) {
	ctx, cancel := task.Detach(ctx, max(r.spec.Timeout, storeTimeout))
	defer cancel()
	if tx != nil {
		return c.commit(ctx, tx, done.records)
	}
	onlyAudit := c.empty() && len(done.records.Turns)+len(done.records.Events) == 0
	if onlyAudit && done.records.Audit == nil {
		return nil
	}
	if tx, err = c.begin(ctx); err == nil {
		err = c.commit(ctx, tx, done.records)
	}
	if err != nil && onlyAudit {
		// The work is done, and an error would invite the caller to repeat it.
		done.issues = append(done.issues, Issue{"audit", err})
		return nil
	}
	return err
}
