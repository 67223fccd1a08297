package writegate

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"

	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/turn"
)

// TurnOp is what an operator does to a turn.
type TurnOp string

// The operations.
const (
	// RetryTurn runs a parked or failed turn again, with fresh attempts for the step
	// that stopped it. It never repeats an effect that may have been sent.
	RetryTurn TurnOp = driver.OpRetry
	// CancelTurn ends a turn that has not finished.
	CancelTurn TurnOp = driver.OpCancel
	// ProceedTurn lets a diverged replay go on without the effects that it passed by.
	ProceedTurn TurnOp = driver.OpProceed
	// ResolveSent records that the effect in doubt did arrive.
	ResolveSent TurnOp = driver.OpSent
	// ResolveResend sends it again, at the risk of a duplicate.
	ResolveResend TurnOp = driver.OpResend
	// ResolveSkip goes on without it, at the risk of a loss.
	ResolveSkip TurnOp = driver.OpSkip
)

// states returns those in which the operation can apply.
func (op TurnOp) states() []string {
	switch op {
	case RetryTurn:
		return []string{driver.TurnParked, driver.TurnFailed}
	case CancelTurn:
		return slices.DeleteFunc(driver.TurnStates(), driver.Finished)
	case ProceedTurn:
		return []string{driver.TurnParked}
	case ResolveSent, ResolveResend, ResolveSkip:
		return []string{driver.TurnInDoubt}
	}
	return nil
}

// TurnChange is an operator's intervention. It commits with an audit row in the
// turn's tenant, whose action is "writegate.turn." and the operation.
type TurnChange struct {
	Do TurnOp
	// By is the operator, and is required.
	By Actor
	// Note and RequestID are for the audit row, and optional.
	Note, RequestID string
	// Step, if set, must be where the turn has stopped. It keeps a decision about one
	// effect from being applied to the next.
	Step string
	// Result, if set, is what Perform returns after ResolveSent.
	Result json.RawMessage
}

// ChangeTurn changes the turn whose ID the filter has. It fails with not_found or
// ErrTurnState, and authorizes nothing.
//
// It commits by itself, also inside an action; but on SQLite it joins the action's
// transaction, which holds the only write lock.
func (g *Gate) ChangeTurn(ctx context.Context, f TurnFilter, c TurnChange) error {
	if err := c.check(); err != nil {
		return err
	}
	t, err := g.findTurn(ctx, f)
	if err != nil {
		return err
	}
	return turnError(g.changeTurn(ctx, t, c))
}

// ChangeTurns is ChangeTurn for every turn that matches and whose state allows it,
// oldest first. It returns how many it has changed, also after an error.
func (g *Gate) ChangeTurns(ctx context.Context, filter TurnFilter, c TurnChange) (changed int, err error) {
	if err := c.check(); err != nil {
		return 0, err
	}
	f, err := g.turnFilter(filter, false)
	if err != nil {
		return 0, err
	}
	asked := f.States
	f.States = slices.DeleteFunc(c.Do.states(), func(s string) bool { return asked != nil && !slices.Contains(asked, s) })
	if len(f.States) == 0 {
		return 0, nil
	}
	// The newest turn bounds the work, while others keep arriving.
	found, err := g.store.ListTurns(ctx, f, driver.TurnPage{Before: math.MaxInt64, Limit: 1})
	if err != nil || len(found) == 0 {
		return 0, coded(err)
	}
	page := driver.TurnPage{Before: found[0].Seq + 1, OldestFirst: true, Limit: 500}
	for err == nil && len(found) > 0 {
		found, err = g.store.ListTurns(ctx, f, page)
		for _, t := range found {
			page.After = t.Seq
			switch err := g.changeTurn(ctx, t, c); {
			case err == nil:
				changed++
			case !errors.Is(err, driver.ErrTurnState) && !errors.Is(err, driver.ErrNoTurn):
				return changed, coded(err)
			}
		}
	}
	return changed, coded(err)
}

func (c *TurnChange) check() error {
	switch {
	case c.Do.states() == nil:
		return classify(Invalid("do", "must be retry, cancel, proceed, sent, resend or skip"))
	case c.By.ID == "":
		return misuse("a TurnChange needs the operator in By")
	case c.Step != "" && turn.CheckName(c.Step) != nil:
		return classify(invalidField("step", codeBadText))
	case len(c.Note) > maxReason:
		return classify(invalidField("note", codeTooLong))
	case len(c.Result) > 0 && c.Do != ResolveSent:
		return classify(Invalid("result", "goes only with resolving an effect as sent"))
	case len(c.Result) > 0:
		data, err := turn.Encode(c.Result)
		if err != nil {
			return classify(Invalid("result", err.Error()))
		}
		c.Result = json.RawMessage(data)
	}
	c.RequestID = requestID(c.RequestID)
	return c.By.check()
}

func (g *Gate) changeTurn(ctx context.Context, t driver.Turn, c TurnChange) error {
	if c.Step == "" && t.State == driver.TurnInDoubt && c.Do != CancelTurn {
		c.Step = t.Step // So that the audit row names the effect that was resolved.
	}
	changes, err := g.encodeChanges(struct {
		Name string `json:"name"`
		From string `json:"from"`
		Step string `json:"step,omitempty"`
		Note string `json:"note,omitempty"`
	}{t.Name, t.State, c.Step, c.Note})
	if err != nil {
		return err
	}
	defer g.turns.engine.Wake()
	return g.store.ChangeTurn(ctx, driver.TurnChange{
		Tenant: t.Tenant, Turn: t.ID, Op: string(c.Do), Step: c.Step, Result: string(c.Result),
		Audit: driver.Audit{
			RequestID: c.RequestID, Action: "writegate.turn." + string(c.Do), Actor: driver.Actor(c.By),
			ResourceType: "turn", ResourceID: t.ID, Outcome: "committed", Changes: changes,
		},
	})
}
