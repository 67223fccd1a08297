package operator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/turn"
)

// TurnOp is what an operator does to a turn.
type TurnOp string

// The operations.
const (
	// RetryTurn runs a parked or failed turn again, with fresh attempts for the step
	// that stopped it. It never repeats an effect that may have been sent. Once
	// OnAbort has begun, it repeats only that.
	RetryTurn TurnOp = store.OpRetry
	// CancelTurn ends a turn that has not finished. For one that is aborting it gives up what
	// that waits for: its step that will not stop, or else its OnAbort. In bulk it does so only
	// if OnAbort is parked or in doubt.
	CancelTurn TurnOp = store.OpCancel
	// ProceedTurn lets a diverged replay go on without the effects and TxSteps that it passed by.
	ProceedTurn TurnOp = store.OpProceed
	// ResolveSent records that the effect in doubt did arrive. It also replaces the result
	// of one that is in TurnDetail.Unread.
	ResolveSent TurnOp = store.OpSent
	// ResolveResend sends it again, at the risk of a duplicate.
	ResolveResend TurnOp = store.OpResend
	// ResolveSkip goes on without it, at the risk of a loss.
	ResolveSkip TurnOp = store.OpSkip
)

// states returns those in which the operation can apply.
func (op TurnOp) states() []string {
	switch op {
	case RetryTurn:
		return []string{store.TurnParked, store.TurnFailed}
	case CancelTurn:
		return slices.DeleteFunc(store.TurnStates(), store.Finished)
	case ProceedTurn:
		return []string{store.TurnParked}
	case ResolveSent, ResolveResend, ResolveSkip:
		return []string{store.TurnInDoubt}
	}
	return nil
}

func (op TurnOp) resolves() bool {
	return op == ResolveSent || op == ResolveResend || op == ResolveSkip
}

// TurnChange is an operator's intervention. It commits with an audit row in the
// turn's tenant, whose action is "writegate.turn." and the operation.
type TurnChange struct {
	Do TurnOp
	// Note is for the audit row, and optional.
	Note string
	// Step, if set, must be where the turn or one of its branches has stopped. It keeps a
	// decision about one effect from being applied to the next.
	Step string
	// Result, if set, is what Perform returns after ResolveSent.
	Result json.RawMessage
	// Attempt, if set, is the number of the latest attempt that the operator saw. It keeps a
	// decision about one turn's effect from being applied to a later attempt.
	Attempt int
}

// AsOf returns a desk whose changes spare what is newer than at: a turn, a doubt, or an
// OnAbort that a cancel would give up. The zero time spares nothing.
func (x extras) AsOf(at time.Time) *Desk {
	d := *x.desk
	d.asOf = at
	return newDesk(d)
}

// ChangeTurn changes the turn whose ID the filter has. It fails with not_found or
// writegate.ErrTurnState.
func (d *Desk) ChangeTurn(ctx context.Context, f TurnFilter, c TurnChange) error {
	if err := cmp.Or(d.checkAuthor(), c.check()); err != nil {
		return d.gate.Coded(err)
	}
	t, err := d.findTurn(ctx, f)
	if err != nil {
		return d.gate.Coded(err)
	}
	order := d.order(c)
	order.Insist = true
	return d.gate.Coded(d.changeAsOf(ctx, t, order))
}

// changeAsOf leaves it to the store to refuse what has moved on since t was read.
func (d *Desk) changeAsOf(ctx context.Context, t store.Turn, order turn.Order) error {
	if d.asOf.IsZero() {
		return d.gate.Turns.Change(ctx, t, order)
	}
	if t.CreatedAt.After(d.asOf) {
		return store.ErrTurnState
	}
	order.Insist = order.Insist && !t.Ending.At.After(d.asOf)
	if order.Attempt == 0 && TurnOp(order.Op).resolves() {
		steps, err := d.gate.Store.LoadSteps(ctx, t.Tenant, t.ID)
		if err != nil {
			return err
		}
		order.Step = cmp.Or(order.Step, store.Readable(t.Step))
		for _, s := range steps {
			if n := len(s.Attempts); n > 0 && store.Readable(s.Name) == order.Step {
				if s.Attempts[n-1].At.After(d.asOf) {
					return store.ErrOutdated
				}
				order.Attempt = s.Attempts[n-1].Number
			}
		}
	}
	return d.gate.Turns.Change(ctx, t, order)
}

// ChangeTurns is ChangeTurn for every turn that matches and whose state allows it,
// oldest first. It returns how many it has changed, also after an error.
func (d *Desk) ChangeTurns(ctx context.Context, filter TurnFilter, c TurnChange) (changed int, err error) {
	if err := cmp.Or(d.checkAuthor(), c.check()); err != nil {
		return 0, d.gate.Coded(err)
	}
	if c.Attempt != 0 {
		return 0, d.gate.Coded(writegate.Invalid("attempt", "goes only with one turn"))
	}
	f, err := filter.checked()
	if err != nil {
		return 0, d.gate.Coded(err)
	}
	asked := f.States
	f.States = slices.DeleteFunc(c.Do.states(), func(s string) bool { return asked != nil && !slices.Contains(asked, s) })
	if len(f.States) == 0 {
		return 0, nil
	}
	// The newest turn bounds the work, while others keep arriving.
	found, err := d.gate.Store.ListTurns(ctx, f, store.TurnPage{Before: math.MaxInt64, Limit: 1})
	if err != nil || len(found) == 0 {
		return 0, d.gate.Coded(err)
	}
	order := d.order(c)
	page := store.TurnPage{Before: found[0].Seq + 1, OldestFirst: true, Limit: 500}
	for err == nil && len(found) > 0 {
		found, err = d.gate.Store.ListTurns(ctx, f, page)
		for _, t := range found {
			page.After, order.Insist = t.Seq, store.NeedsOperator(t.State)
			switch err := d.changeAsOf(ctx, t, order); {
			case err == nil:
				changed++
			case !errors.Is(err, store.ErrTurnState) && !errors.Is(err, store.ErrNoTurn):
				return changed, d.gate.Coded(err)
			}
		}
	}
	return changed, d.gate.Coded(err)
}

func (c *TurnChange) check() error {
	switch {
	case c.Do.states() == nil:
		return writegate.Invalid("do", "must be retry, cancel, proceed, sent, resend or skip")
	case c.Step != "" && input.NameFault(c.Step, turn.MaxPath) != "":
		return refuse("step", input.BadText)
	case c.Attempt < 0, c.Attempt > 0 && !c.Do.resolves():
		return writegate.Invalid("attempt", "counts from 1, and goes only with resolving an effect")
	case len(c.Note) > input.MaxReason:
		return refuse("note", input.TooLong)
	case len(c.Result) > 0 && c.Do != ResolveSent:
		return writegate.Invalid("result", "goes only with resolving an effect as sent")
	case len(c.Result) > 0:
		data, err := turn.Encode(c.Result)
		if err != nil {
			return writegate.Invalid("result", err.Error())
		}
		c.Result = json.RawMessage(data)
	}
	return nil
}

func (d *Desk) order(c TurnChange) turn.Order {
	return turn.Order{
		Op: string(c.Do), Step: c.Step, Result: string(c.Result), Note: c.Note, Attempt: c.Attempt,
		By: store.Actor(d.by), RequestID: input.RequestID(d.requestID),
	}
}
