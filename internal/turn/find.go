package turn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// ParseID returns an id as the stores spell it, or ErrNoTurn.
func ParseID(id string) (string, error) {
	parsed, err := uuid.Parse(strings.TrimSpace(id))
	if err != nil {
		return "", fmt.Errorf("%w: a turn's id is a UUID", store.ErrNoTurn)
	}
	return parsed.String(), nil
}

// Find returns the turn whose ID the filter has, or ErrNoTurn.
func (e *Engine) Find(ctx context.Context, f store.TurnFilter) (t store.Turn, err error) {
	if f.ID, err = ParseID(f.ID); err != nil {
		return t, err
	}
	found, err := e.Store.ListTurns(ctx, f, store.TurnPage{Before: math.MaxInt64, Limit: 1})
	if err != nil || len(found) == 0 {
		return t, cmp.Or(err, store.ErrNoTurn)
	}
	return found[0], nil
}

// followFor is how long a turn that runs here is awaited before the store is asked,
// which alone knows of a cancel.
const followFor = 64 * time.Millisecond

// Follow is Find after a pause. A turn that finishes here meanwhile is returned at once,
// with only its name, state and result.
func (e *Engine) Follow(ctx context.Context, f store.TurnFilter, pause time.Duration) (store.Turn, error) {
	c := e.claimOf(f)
	// A caller in a transaction must soon find out whether the turn is waiting for it.
	if c == nil || store.Depth(ctx) > 0 {
		task.Sleep(ctx, pause)
		return e.Find(ctx, f)
	}
	patience := time.NewTimer(max(pause, followFor))
	defer patience.Stop()
	select {
	case <-c.over:
		if c.done {
			return store.Turn{Definition: store.Definition{Name: c.name}, State: store.TurnDone, Result: c.result}, nil
		}
	case <-patience.C:
	case <-ctx.Done():
		return store.Turn{State: store.TurnRunning}, nil
	}
	return e.Find(ctx, f)
}

func (e *Engine) claimOf(f store.TurnFilter) *claim {
	e.mu.Lock()
	defer e.mu.Unlock()
	for c := range e.claims {
		if c.Turn == f.ID && c.Tenant == f.Tenant && c.name == f.Name {
			return c
		}
	}
	return nil
}

// Order is an intervention in a turn.
type Order struct {
	Op, Step, Result, Note string
	By                     store.Actor
	RequestID              string
	// Attempt is as in store.TurnChange.
	Attempt int
	// Insist has the cancel of an aborting turn give up what that turn is waiting for.
	Insist bool
}

// Change carries out an order, together with its audit row.
func (e *Engine) Change(ctx context.Context, t store.Turn, o Order) error {
	c, err := e.changeOf(ctx, t, o)
	if err != nil {
		return err
	}
	switch {
	case o.Op != store.OpCancel || !o.Insist || t.Ending.State == "":
	case t.Ending.Stopping:
		c.Op = store.OpFree
	default:
		c.Op = store.OpAbandon
	}
	defer e.Wake()
	// A cancel locks a whole family, and an action may be locking its turns in any order.
	for try := 1; ; try++ {
		if err := e.Store.ChangeTurn(ctx, c); !errors.Is(err, store.ErrConflict) || try == conflictTries {
			return err
		}
	}
}

// CancelIn is Change for a cancel in a transaction. It needs only the turn's tenant, name and id.
func (e *Engine) CancelIn(ctx context.Context, tx store.Tx, t store.Turn, o Order) error {
	c, err := e.changeOf(ctx, t, o)
	if err != nil {
		return err
	}
	return e.Store.CancelTurn(ctx, tx, t.Name, c)
}

func (e *Engine) changeOf(ctx context.Context, t store.Turn, o Order) (store.TurnChange, error) {
	step, err := e.stepOf(ctx, t, o)
	if err != nil {
		return store.TurnChange{}, err
	}
	changes, err := e.Redactor.JSON(struct {
		Name     string `json:"name"`
		From     string `json:"from,omitempty"`
		Aborting string `json:"aborting,omitempty"`
		Step     string `json:"step,omitempty"`
		Attempt  int    `json:"attempt,omitempty"`
		Note     string `json:"note,omitempty"`
	}{t.Name, t.State, t.Ending.State, store.Readable(step), o.Attempt, o.Note})
	return store.TurnChange{
		Tenant: t.Tenant, Turn: t.ID, Op: o.Op, Step: step, Result: o.Result, Attempt: o.Attempt,
		Audit: store.Audit{
			RequestID: o.RequestID, Action: "writegate.turn." + o.Op, Actor: o.By,
			ResourceType: "turn", ResourceID: t.ID, Outcome: "committed", Changes: string(changes),
		},
	}, err
}

// stepOf returns the stored name of the step that an order is about. No two branches can
// have stopped at steps that read the same, since their indexes differ.
func (e *Engine) stepOf(ctx context.Context, t store.Turn, o Order) (string, error) {
	switch {
	case o.Step == "" && (o.Op == store.OpSent || t.State == store.TurnInDoubt && o.Op != store.OpCancel):
		return t.Step, nil // So that the audit row names the effect that was resolved.
	case o.Step == "":
		return "", nil
	case o.Step == store.Readable(t.Step):
		return t.Step, nil
	}
	stops, err := e.Store.LoadStops(ctx, t.Tenant, t.ID)
	for _, stop := range stops {
		switch {
		case store.Readable(stop.Step) != o.Step:
		case o.Op == store.OpSent, o.Op == store.OpResend, o.Op == store.OpSkip:
			return stop.Step, nil
		default:
			return t.Step, nil // The others are about the whole turn.
		}
	}
	return o.Step, err
}
