package cli

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/operator"
)

type maintenanceCommand struct {
	format `embed:""`
	signed `embed:""`
	Status maintenanceStatus `cmd:"" default:"1" help:"Show whether maintenance is on."`
	On     maintenanceOn     `cmd:"" help:"Refuse every action, on every node."`
	Edit   maintenanceEdit   `cmd:"" help:"Change some terms of the running maintenance, and keep the others."`
	Off    maintenanceOff    `cmd:"" help:"End maintenance."`
}

type maintenanceStatus struct{}

func (maintenanceStatus) Run(ctx context.Context, in *invocation, parent *maintenanceCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		m, err := desk.ShowMaintenance(ctx)
		if err != nil {
			return err
		}
		return parent.print(in, m)
	})
}

type maintenanceOn struct {
	terms       `embed:""`
	AllowOwners bool `help:"Let WRITEGATE_OWNERS use all actions."`
}

func (c *maintenanceOn) Run(ctx context.Context, in *invocation, parent *maintenanceCommand) error {
	was, err := parent.change(ctx, in, func(*operator.Maintenance) (*operator.Maintenance, error) {
		return &operator.Maintenance{Reason: c.Reason, Until: c.until(), AllowOwners: c.AllowOwners}, nil
	})
	if err == nil && was != nil && (!was.Until.IsZero() && c.For == nil || was.AllowOwners && !c.AllowOwners) {
		printf(in.stderr, "This dropped the end or the owners' access of a running maintenance. `writegate maintenance edit` keeps them.\n")
	}
	return err
}

type maintenanceEdit struct {
	Reason      string `help:"Shown to the callers who are refused."`
	ending      `embed:""`
	AllowOwners *bool `negatable:"" help:"Let WRITEGATE_OWNERS use all actions."`
}

func (c *maintenanceEdit) Run(ctx context.Context, in *invocation, parent *maintenanceCommand) error {
	_, err := parent.change(ctx, in, func(current *operator.Maintenance) (*operator.Maintenance, error) {
		if current == nil {
			return nil, errors.New("maintenance is off; start it with `writegate maintenance on`")
		}
		next := operator.Maintenance{Reason: cmp.Or(c.Reason, current.Reason), Until: current.Until, AllowOwners: *cmp.Or(c.AllowOwners, &current.AllowOwners)}
		if c.For != nil {
			next.Until = c.until()
		}
		return &next, nil
	})
	return err
}

type maintenanceOff struct{}

func (maintenanceOff) Run(ctx context.Context, in *invocation, parent *maintenanceCommand) error {
	was, err := parent.change(ctx, in, func(*operator.Maintenance) (*operator.Maintenance, error) { return nil, nil })
	if err == nil && was == nil {
		printf(in.stderr, "Maintenance was off already, so nothing was changed.\n")
	}
	return err
}

// change prints the new state, and returns the one before.
func (c *maintenanceCommand) change(ctx context.Context, in *invocation, change func(*operator.Maintenance) (*operator.Maintenance, error)) (was *operator.Maintenance, err error) {
	err = in.operate(ctx, func(desk *operator.Desk) error {
		var next *operator.Maintenance
		if err := access.Of(desk.As(c.actor())).ChangeMaintenance(ctx, func(current *operator.Maintenance) (_ *operator.Maintenance, err error) {
			was = current
			next, err = change(current)
			return next, err
		}); err != nil {
			return err
		}
		return c.print(in, next)
	})
	return was, err
}

type maintenanceState struct {
	ruleState
	AllowOwners bool `json:"allow_owners"`
}

func (c *maintenanceCommand) print(in *invocation, m *operator.Maintenance) error {
	var state maintenanceState
	if m != nil {
		state = maintenanceState{ruleState{true, m.Reason, m.Until}, m.AllowOwners}
	}
	if c.JSON {
		return printJSON(in.stdout, state)
	}
	return printTable(in.stdout, "MAINTENANCE UNTIL REASON ALLOW_OWNERS", []maintenanceState{state}, func(s maintenanceState) []string {
		return append(s.cells(), strconv.FormatBool(s.AllowOwners))
	})
}
