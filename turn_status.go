package writegate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/backoff"
	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/turn"
)

// TurnState says where a turn stands.
type TurnState string

// The states of a turn.
const (
	// TurnPending waits for a worker, its start time, its order key or its next try.
	TurnPending TurnState = driver.TurnPending
	TurnRunning TurnState = driver.TurnRunning
	// TurnWaiting is in Sleep or Await, or waits until an effect can be checked.
	TurnWaiting TurnState = driver.TurnWaiting
	// TurnInDoubt and TurnParked wait for an operator.
	TurnInDoubt   TurnState = driver.TurnInDoubt
	TurnParked    TurnState = driver.TurnParked
	TurnDone      TurnState = driver.TurnDone
	TurnFailed    TurnState = driver.TurnFailed
	TurnCancelled TurnState = driver.TurnCancelled
)

// Finished reports whether the state is done, failed or cancelled.
func (s TurnState) Finished() bool { return driver.Finished(string(s)) }

var (
	// ErrTurnState refuses a signal or a change that does not fit the turn's state.
	// In an action it is a write_conflict.
	ErrTurnState = driver.ErrTurnState
	// ErrTurnFailed is the result of a turn that has failed.
	ErrTurnFailed = errors.New("writegate: the turn has failed")
	// ErrTurnCancelled is the result of a turn that was cancelled.
	ErrTurnCancelled = errors.New("writegate: the turn was cancelled")
)

// TurnStatus describes a turn.
type TurnStatus struct {
	ID      string    `json:"id"`
	Tenant  string    `json:"tenant"`
	Name    string    `json:"name"`
	Version int       `json:"version"`
	State   TurnState `json:"state"`
	// Reason is why it is parked: "attempts", "crashes", "diverged", or "code" for a
	// mistake such as a repeated step name or a result that cannot be stored.
	Reason string `json:"reason,omitempty"`
	// Step is where it last stopped, and Error why. Error is for operators, not clients.
	Step     string `json:"step,omitempty"`
	Error    string `json:"error,omitempty"`
	StartKey string `json:"start_key,omitempty"`
	OrderKey string `json:"order_key,omitempty"`
	// Runs counts all runs, and Failures and Crashes the latest in a row that ended so.
	Runs      int       `json:"runs"`
	Failures  int       `json:"failures"`
	Crashes   int       `json:"crashes"`
	CreatedAt time.Time `json:"created_at"`
	// DueAt is when a pending or waiting turn runs next, if that is known.
	DueAt      time.Time `json:"due_at,omitzero"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
}

func statusOf(t driver.Turn) TurnStatus {
	return TurnStatus{
		ID: t.ID, Tenant: unshelved(t.Tenant), Name: t.Name, Version: t.Version, State: TurnState(t.State), Reason: t.Reason,
		Step: t.Step, Error: t.Error, StartKey: t.StartKey, OrderKey: t.OrderKey, Runs: t.Runs, Failures: t.Failures, Crashes: t.Crashes,
		CreatedAt: t.CreatedAt, DueAt: t.DueAt, FinishedAt: t.FinishedAt,
	}
}

// Status describes one of the tenant's turns of this name, or fails with not_found.
// It authorizes nothing.
func (tt *TurnType[In, Out]) Status(ctx context.Context, tenant, id string) (TurnStatus, error) {
	t, err := tt.gate.findTurn(ctx, tt.filter(tenant, id))
	return statusOf(t), err
}

func (tt *TurnType[In, Out]) filter(tenant, id string) TurnFilter {
	return TurnFilter{Tenant: tenant, ID: id, Name: tt.definition.Name}
}

// Wait returns the turn's result once it has one, or ErrTurnFailed or
// ErrTurnCancelled. It waits, until ctx ends, also through an outage of the store
// and while the turn needs an operator.
func (tt *TurnType[In, Out]) Wait(ctx context.Context, tenant, id string) (out Out, err error) {
	state := "out of reach"
	for try := 1; ; try++ {
		t, err := tt.gate.findTurn(ctx, tt.filter(tenant, id))
		switch {
		case err != nil && ctx.Err() == nil && (!errors.Is(err, driver.ErrUnavailable) || tt.gate.life.stopping.Err() != nil):
			return out, err
		case t.State == driver.TurnFailed:
			return out, fmt.Errorf("%w: %s", ErrTurnFailed, t.Error)
		case t.State == driver.TurnCancelled:
			return out, ErrTurnCancelled
		case t.State == driver.TurnDone:
			if err := turn.Decode(t.Result, &out); err != nil {
				return *new(Out), fmt.Errorf("writegate: the result of turn %q %w", t.Name, err)
			}
			return out, nil
		}
		if state = cmp.Or(t.State, state); !backoff.Sleep(ctx, backoff.Delay(try, 4*time.Millisecond, 250*time.Millisecond)) {
			return out, fmt.Errorf("writegate: the turn is still %s: %w", state, ctx.Err())
		}
	}
}

// Cancel ends a turn that has not finished, or fails with ErrTurnState. No step is
// recorded after it, but a send that has passed the barrier may still go out. It is
// audited, and authorizes nothing.
func (tt *TurnType[In, Out]) Cancel(ctx context.Context, tenant, id string) error {
	return tt.gate.ChangeTurn(ctx, tt.filter(tenant, id), TurnChange{Do: CancelTurn, By: Actor{Kind: "system", ID: "writegate"}})
}

// TurnFilter selects turns.
type TurnFilter struct {
	// Tenant is empty for the turns that belong to none.
	Tenant string
	// AllTenants takes the place of Tenant. On PostgreSQL it needs the owner role.
	AllTenants bool
	// The rest are optional.
	ID, Name string
	States   []TurnState
}

func (g *Gate) findTurn(ctx context.Context, filter TurnFilter) (driver.Turn, error) {
	f, err := g.turnFilter(filter, true)
	if err != nil {
		return driver.Turn{}, err
	}
	found, err := g.store.ListTurns(ctx, f, driver.TurnPage{Before: math.MaxInt64, Limit: 1})
	if err != nil || len(found) == 0 {
		return driver.Turn{}, turnError(cmp.Or(err, driver.ErrNoTurn))
	}
	return found[0], nil
}

func (g *Gate) turnFilter(f TurnFilter, needsID bool) (checked driver.TurnFilter, err error) {
	if err := cmp.Or(checkOptionalTenant(f.Tenant), checkOptionalName("name", f.Name)); err != nil {
		return checked, err
	}
	checked.Name = f.Name
	switch {
	case !f.AllTenants:
		checked.Tenant = shelf(f.Tenant)
	case f.Tenant != "":
		return checked, misuse("a TurnFilter has both Tenant and AllTenants; keep one")
	}
	for _, state := range f.States {
		if all := driver.TurnStates(); !slices.Contains(all, string(state)) {
			return checked, classify(Invalid("state", "must be one of "+strings.Join(all, ", ")))
		}
		checked.States = append(checked.States, string(state))
	}
	if f.ID != "" || needsID {
		id, err := uuid.Parse(strings.TrimSpace(f.ID))
		if err != nil {
			return checked, turnError(fmt.Errorf("%w: a turn's id is a UUID", driver.ErrNoTurn))
		}
		checked.ID = id.String()
	}
	return checked, nil
}

func turnError(err error) error {
	switch {
	case errors.Is(err, driver.ErrNoTurn):
		return fail(CodeNotFound, err)
	case errors.Is(err, driver.ErrTurnState):
		return &Error{Code: CodeWriteConflict, Status: http.StatusConflict, Cause: err}
	}
	return coded(err)
}
