package turn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// ErrOutOfAttempts is in the failure of an effect that has FailAfterAttempts.
var ErrOutOfAttempts = errors.New("writegate: the effect is out of attempts")

// Effect is something to send.
type Effect struct {
	Rules
	Send func(context.Context, Attempt) (any, error)
	// Check may be nil.
	Check func(context.Context, Attempt) (result any, found bool, err error)
	// FailAfterAttempts fails the step where it would park for its attempts.
	FailAfterAttempts bool
	// Mistake, if set, is why the effect cannot be performed.
	Mistake error
}

// effectRun is one run's visit to an effect that is not settled.
type effectRun struct {
	*Run
	Effect
	step store.Step
	key  Attempt
	// earlier are the attempts that were loaded. A run adds at most one, own, and
	// its times count from ownAt.
	earlier, own ledger
	ownAt        time.Time
	// refusal records the errors of the last attempt, if that was refused.
	refusal string
	// dequeue gives up the place that the intent needs; see queue.
	dequeue func()
}

// Perform takes an effect through the barrier, and decodes its result into into.
func (r *Run) Perform(ctx context.Context, name string, into any, e Effect) error {
	return r.visit(name, store.EffectStep, into, func(open store.Step) error {
		if e.Mistake != nil {
			return r.misuse(open.Name, fmt.Errorf("effect %q %w", r.Path(name), e.Mistake))
		}
		p := &effectRun{Run: r, Effect: e, step: open, key: Key(r.turn.Tenant, r.turn.Turn, open.Name)}
		if known := r.record(open.Name); known != nil {
			p.earlier, p.refusal = known.Attempts, known.Result
		}
		// Before the barrier looks at the time, so that waiting is not charged to the send.
		p.dequeue = sync.OnceFunc(r.queue())
		defer p.dequeue()
		if r.ctx.Err() != nil {
			return r.yield(nil)
		}
		return p.settle(ctx)
	})
}

func (p *effectRun) ledger(now time.Time) ledger {
	own := now.Sub(p.ownAt)
	return append(p.earlier.after(now.Sub(p.loaded), now.Sub(p.loading)), p.own.after(own, own)...)
}

func (p *effectRun) settle(ctx context.Context) (err error) {
	name, check := p.step.Name, p.unchecked()
	for settled := false; !settled && err == nil; {
		// The send's time limit counts from this instant too, so a pause after the
		// decision cannot carry a repeat out of its window.
		now := time.Now()
		l := p.ledger(now)
		next, wait := l.decide(p.Rules, check, p.program.Attempts)
		if next != moveSend {
			p.dequeue()
		}
		switch {
		case next == moveSend && (p.own != nil || wait > 0):
			return p.backOff(l, wait)
		case next == moveSend:
			settled, err = p.attempt(ctx, now, len(l)+1)
			check = p.unchecked()
		case next == moveAsk && wait > 0:
			return p.wait(name, wait)
		case next == moveAsk:
			settled, err = p.ask(ctx, len(l))
			check = notFound
		case next == moveSkip:
			p.step.State, p.step.Error = store.StepSkipped, describe(l.doubt())
			return p.save(p.step)
		case next == moveFail:
			p.step.State, p.step.Error, p.step.Result = store.StepFailed, l.last().Error, p.refusal
			return p.save(p.step)
		case next == movePark:
			return p.outOfAttempts(l)
		default:
			return p.inDoubt(l.doubt())
		}
	}
	return err
}

// outOfAttempts follows only attempts that certainly sent nothing.
func (p *effectRun) outOfAttempts(l ledger) error {
	cause := fmt.Errorf("%d attempts failed; the last: %s", l.sends(), l.last().Error)
	if !p.FailAfterAttempts {
		return p.park(p.step.Name, store.ParkedAttempts, cause)
	}
	p.step.State, p.step.Error, p.step.Result = store.StepFailed, describe(cause), p.values.Errors.record(ErrOutOfAttempts)
	return p.save(p.step)
}

func (p *effectRun) unchecked() finding {
	if p.Check == nil {
		return noCheck
	}
	return notAsked
}

func (p *effectRun) inDoubt(cause error) error {
	return p.end(store.Release{State: store.TurnInDoubt, Step: p.step.Name}, cause)
}

// doubt describes the first attempt that may have been sent.
func (l ledger) doubt() error {
	a := l[slices.IndexFunc(l, store.Attempt.Doubtful)]
	return fmt.Errorf("attempt %d may have been sent: %s", a.Number, cmp.Or(a.Error, "its worker did not report back"))
}

// backOff shortens its own pause where that would let the window close on a
// doubt, but never the pause that the receiver asked for.
func (p *effectRun) backOff(l ledger, asked time.Duration) error {
	var delay time.Duration
	if p.own != nil {
		delay = p.pause(l.sends())
	}
	if slack := l.slack(p.Rules); l.doubtful() && slack > 0 {
		delay = min(delay, slack/2)
	}
	return p.end(store.Release{State: store.TurnPending, Step: p.step.Name, Delay: max(delay, asked)}, errors.New(l.last().Error))
}

// ask runs the effect's check.
func (p *effectRun) ask(ctx context.Context, number int) (found bool, err error) {
	var value any
	a := p.key
	a.Number = number
	err = p.call(ctx, p.Timeout, func(ctx context.Context) (err error) {
		value, found, err = p.Check(ctx, a)
		return err
	})
	switch {
	case err != nil && p.ctx.Err() != nil:
		return false, p.yield(nil)
	case err != nil && (p.engine.Mark(err).Permanent || p.failures()+1 >= p.program.Attempts):
		return false, p.inDoubt(fmt.Errorf("its check fails: %w", err))
	case err != nil:
		return false, p.retry(p.step.Name, fmt.Errorf("its check failed: %w", err))
	case !found:
		return false, nil
	}
	return true, p.save(p.sent(value))
}

// sent makes the record of an effect that has arrived, whatever its result is like.
func (p *effectRun) sent(value any) store.Step {
	data, err := p.encode(p.step.Name, value)
	if err != nil {
		return p.unstored(err)
	}
	s := p.step
	s.State, s.Result = store.StepDone, data
	return s
}

func (p *effectRun) unstored(why error) store.Step {
	s := p.step
	s.State, s.Error = store.StepUnstored, describe(fmt.Errorf("its result %w", why))
	return s
}

func doubtful(s *store.Step) bool {
	return s.State == store.StepOpen && ledger(s.Attempts).doubtful()
}

// mayHaveHappened is false for an effect that certainly sent nothing, which can be
// renamed without harm.
func mayHaveHappened(s *store.Step) bool {
	return doubtful(s) || s.State != store.StepOpen && s.State != store.StepFailed
}
