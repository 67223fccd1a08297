package cli

import (
	"context"
	"strconv"

	"github.com/writegate/writegate/operator"
)

type maintenanceCommand struct {
	format `embed:""`
	signed `embed:""`
	Status maintenanceStatus `cmd:"" default:"1" help:"Show whether maintenance is on."`
	On     maintenanceOn     `cmd:"" help:"Refuse every action, on every node."`
	Off    maintenanceOff    `cmd:"" help:"End maintenance."`
}

type maintenanceStatus struct{}

func (maintenanceStatus) Run(ctx context.Context, in *invocation, parent *maintenanceCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		m, err := desk.ShowMaintenance(ctx)
		if err != nil {
			return err
		}
		state := maintenanceState{}
		if m != nil {
			state = maintenanceState{ruleState{true, m.Reason, m.Until}, m.AllowOwners}
		}
		return parent.print(in, state)
	})
}

type maintenanceOn struct {
	terms       `embed:""`
	AllowOwners bool `help:"Let WRITEGATE_OWNERS use all actions."`
}

func (c *maintenanceOn) Run(ctx context.Context, in *invocation, parent *maintenanceCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		state := maintenanceState{c.state(), c.AllowOwners}
		if err := desk.As(parent.actor()).StartMaintenance(ctx, operator.Maintenance{Reason: state.Reason, Until: state.Until, AllowOwners: c.AllowOwners}); err != nil {
			return err
		}
		return parent.print(in, state)
	})
}

type maintenanceOff struct{}

func (maintenanceOff) Run(ctx context.Context, in *invocation, parent *maintenanceCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		if err := desk.As(parent.actor()).EndMaintenance(ctx); err != nil {
			return err
		}
		return parent.print(in, maintenanceState{})
	})
}

type maintenanceState struct {
	ruleState
	AllowOwners bool `json:"allow_owners"`
}

func (c *maintenanceCommand) print(in *invocation, state maintenanceState) error {
	if c.JSON {
		return printJSON(in.stdout, state)
	}
	return printTable(in.stdout, "MAINTENANCE UNTIL REASON ALLOW_OWNERS", []maintenanceState{state}, func(s maintenanceState) []string {
		return append(s.cells(), strconv.FormatBool(s.AllowOwners))
	})
}
