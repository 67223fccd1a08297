package turn

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/trace"
)

// reportPatience is how long a worker tries to record an outcome. After that the
// attempt stays unreported, as after a crash.
const reportPatience = 10 * time.Minute

// Attempt describes one try to an effect's code.
type Attempt struct {
	Key, ShortKey string
	Number        int
}

// Key derives an effect's key. Receivers remember it across restarts and
// upgrades, so this must never change.
func Key(tenant, turn, step string) Attempt {
	// None of the parts can hold a NUL.
	id := uuid.NewHash(sha256.New(), uuid.Nil, []byte(tenant+"\x00"+turn+"\x00"+step), 8)
	// 128 bits are at most 25 digits in base 36.
	return Attempt{Key: id.String(), ShortKey: new(big.Int).SetBytes(id[:]).Text(36)}
}

// ParseKey returns the Key of which text is either form, in any case.
func ParseKey(text string) (key string, ok bool) {
	text = strings.TrimSpace(text)
	if len(text) > 25 {
		id, err := uuid.Parse(text)
		return id.String(), err == nil
	}
	n, ok := new(big.Int).SetString(text, 36)
	if !ok || n.Sign() < 0 || n.BitLen() > 128 {
		return "", false
	}
	return uuid.UUID(n.FillBytes(make([]byte, 16))).String(), true
}

// attempt commits the intent, sends, and records the outcome. Its time limit
// counts from began.
func (p *effectRun) attempt(ctx context.Context, began time.Time, number int) (settled bool, err error) {
	name := p.step.Name
	if err := p.checkCourse(name, mayHaveHappened); err != nil {
		return false, err
	}
	// Neither a graceful stop nor the loss of the claim interrupts a send: that
	// would turn a success into a doubt.
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), began.Add(p.Timeout))
	defer cancel()
	defer context.AfterFunc(p.aborted, cancel)()

	o := store.Outcome{Step: name, Number: number, Outcome: store.NotSent}
	if err := p.announce(number); err != nil {
		if !overtaken(err) {
			// The intent may have committed with only its reply lost.
			o.Error = describe(fmt.Errorf("its intent could not be recorded: %w", err))
			_ = p.report(o)
		}
		return false, p.yield(err)
	}
	announced := time.Now()
	value, err := p.send(ctx, began, number)
	if err == nil {
		return true, p.succeeded(o, value)
	}
	o.Error = describe(err)
	own := store.Attempt{Number: number, Error: o.Error, Age: time.Since(began)}
	switch mark := p.mark(err); {
	case mark.Permanent:
		o.Outcome = store.Refused
		p.keepRefusal(err)
	case mark.NotSent:
		o.Pause, own.Left = mark.RetryAfter, mark.RetryAfter
	default:
		o.Outcome, own.Left = store.Unknown, p.Timeout-time.Since(announced)
	}
	own.Outcome = o.Outcome
	p.own, p.ownAt = ledger{own}, time.Now()
	if err := p.report(o); err != nil {
		return false, p.yield(err)
	}
	return false, nil
}

// keepRefusal stores the errors of a refusal with the open step, since an attempt has
// only a text, and a later run may be the one that fails the step. The next intent
// clears them. It tries once, because the outcome matters more.
func (p *effectRun) keepRefusal(err error) {
	if p.refusal = p.values.Errors.record(err); p.refusal == "" {
		return
	}
	open := p.step
	open.Result = p.refusal
	defer p.queue()()
	ctx, cancel := context.WithTimeout(p.aborted, storeTimeout)
	defer cancel()
	_ = p.engine.Store.SaveStep(ctx, store.StepRecord{Fence: p.turn.Fence, Step: open})
}

// announce tries once. A repeat could not tell its own intent from a rival's.
func (p *effectRun) announce(number int) error {
	defer p.dequeue()
	ctx, cancel := context.WithTimeout(p.aborted, storeTimeout)
	defer cancel()
	return p.engine.Store.RecordIntent(ctx, p.turn.Fence, store.Intent{Step: p.step.Name, Key: p.key.Key, Number: number, Limit: p.Timeout})
}

var (
	errClaimLost = errors.New("the worker lost its claim before sending")
	errTooLate   = errors.New("the time limit passed before sending")
)

// send looks at the claim and the clock last. The process may have been paused
// since its intent, and a successor may have acted on that intent meanwhile.
func (p *effectRun) send(ctx context.Context, began time.Time, number int) (value any, err error) {
	switch {
	case !p.holds():
		return nil, errClaimLost
	case time.Since(began) >= p.Timeout:
		return nil, errTooLate
	}
	a := p.key
	a.Number = number
	ctx, end := p.beginTrace(ctx, trace.Send)
	defer func() { end(p.sendResult(err)) }()
	defer p.watch()()
	err = task.Call(func() (err error) {
		value, err = p.Send(ctx, a)
		return err
	})
	return value, err
}

func (p *effectRun) mark(err error) Mark {
	if errors.Is(err, errClaimLost) || errors.Is(err, errTooLate) {
		return Mark{NotSent: true}
	}
	return p.engine.Mark(err)
}

// succeeded records a send. Whatever goes wrong from here, only this is repeated.
func (p *effectRun) succeeded(o store.Outcome, value any) error {
	s := p.sent(value)
	o.Outcome, o.Result, o.Error = store.Sent, s.Result, s.Error
	err := p.report(o)
	if errors.Is(err, store.ErrRejected) {
		s = p.unstored(errors.New("was rejected by the database"))
		o.Result, o.Error = "", s.Error
		err = p.report(o)
	}
	if err != nil {
		return p.yield(err)
	}
	p.note(s)
	return nil
}

// report goes on after the claim is lost: nobody else knows the outcome.
func (p *effectRun) report(o store.Outcome) error {
	until, cancel := context.WithTimeout(p.aborted, reportPatience)
	defer cancel()
	return p.persist(until, func(ctx context.Context) error { return p.engine.Store.RecordOutcome(ctx, p.turn.Fence, o) })
}
