package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/turn"
)

// Turn describes a turn.
type Turn struct {
	ID      string              `json:"id"`
	Tenant  string              `json:"tenant"`
	Name    string              `json:"name"`
	Version int                 `json:"version"`
	State   writegate.TurnState `json:"state"`
	// Reason is why it is parked: "attempts", "crashes", "diverged", "abort" for a permanent
	// failure of OnAbort, or "code" for a mistake such as a repeated step name or a result
	// that cannot be stored.
	Reason string `json:"reason,omitempty"`
	// Aborting is failed or cancelled while a turn that has ended so still holds its order key.
	// State is then cancelled until its step has stopped, and afterwards that of its OnAbort.
	// Cause is the error that failed it.
	Aborting writegate.TurnState `json:"aborting,omitempty"`
	Cause    string              `json:"cause,omitempty"`
	// Step is where it last stopped, and Error why. Error is for operators, not clients.
	Step  string `json:"step,omitempty"`
	Error string `json:"error,omitempty"`
	// RunningStep is the step that a running turn has been in for longest, once that is over
	// a second or two, and RunningFor for how long.
	RunningStep string        `json:"running_step,omitempty"`
	RunningFor  time.Duration `json:"running_for_ns,omitempty"`
	StartKey    string        `json:"start_key,omitempty"`
	OrderKey    string        `json:"order_key,omitempty"`
	Priority    int           `json:"priority,omitempty"`
	// Conversation is the key of a turn that Deliver started, and Parent the id of a child's.
	Conversation string `json:"conversation,omitempty"`
	Parent       string `json:"parent,omitempty"`
	// Runs counts all runs, and Failures and Crashes the latest in a row that ended so.
	Runs      int       `json:"runs"`
	Failures  int       `json:"failures"`
	Crashes   int       `json:"crashes"`
	CreatedAt time.Time `json:"created_at"`
	// DueAt is when a pending or waiting turn runs next, if that is known.
	DueAt      time.Time `json:"due_at,omitzero"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
}

func turnOf(t store.Turn) Turn {
	if t.Ending.Stopping {
		t = t.Ended()
	}
	if t.Ending.State != store.TurnFailed {
		t.Ending.Error = ""
	}
	return Turn{
		ID: t.ID, Tenant: store.TenantOf(t.Tenant), Name: t.Name, Version: t.Version, State: writegate.TurnState(t.State), Reason: t.Reason,
		Step: store.Readable(t.Step), Error: t.Error, StartKey: t.StartKey, OrderKey: t.OrderKey, Runs: t.Runs, Failures: t.Failures, Crashes: t.Crashes,
		CreatedAt: t.CreatedAt, DueAt: t.DueAt, FinishedAt: t.FinishedAt,
		Aborting: writegate.TurnState(t.Ending.State), Cause: t.Ending.Error, Priority: t.Priority, Conversation: t.Conversation, Parent: t.Parent,
	}
}

// describeTurns describes turns that the filter has found.
func (d *Desk) describeTurns(ctx context.Context, f store.TurnFilter, found ...store.Turn) (list []Turn, err error) {
	running := map[string]int{}
	for i, t := range found {
		if list = append(list, turnOf(t)); t.State == store.TurnRunning {
			running[t.ID] = i
		}
	}
	if len(running) == 0 {
		return list, nil
	}
	slow, err := d.gate.Store.SlowSteps(ctx, f)
	for _, s := range slow {
		if i, ok := running[s.Turn]; ok {
			list[i].RunningStep, list[i].RunningFor = s.Step, s.For
		}
	}
	return list, d.gate.Coded(err)
}

// TurnFilter selects turns.
type TurnFilter struct {
	// Tenant is empty for the turns that belong to none.
	Tenant string
	// AllTenants takes the place of Tenant. On PostgreSQL it needs the owner role.
	AllTenants bool
	// The rest are optional.
	ID, Name string
	States   []writegate.TurnState
}

func (d *Desk) findTurn(ctx context.Context, filter TurnFilter) (store.Turn, error) {
	f, err := filter.checked()
	if err != nil {
		return store.Turn{}, err
	}
	return d.gate.Turns.Find(ctx, f)
}

func (f TurnFilter) checked() (checked store.TurnFilter, err error) {
	if err := cmp.Or(checkOptionalTenant(f.Tenant), checkOptional("name", f.Name, input.MaxName)); err != nil {
		return checked, err
	}
	checked.Name = f.Name
	switch {
	case !f.AllTenants:
		checked.Tenant = store.StoredTenant(f.Tenant)
	case f.Tenant != "":
		return checked, errors.New("operator: a TurnFilter has both Tenant and AllTenants; keep one")
	}
	for _, state := range f.States {
		if all := store.TurnStates(); !slices.Contains(all, string(state)) {
			return checked, writegate.Invalid("state", "must be one of "+strings.Join(all, ", "))
		}
		checked.States = append(checked.States, string(state))
	}
	if f.ID != "" {
		checked.ID, err = turn.ParseID(f.ID)
	}
	return checked, err
}
