package cli

import (
	"context"
	"strconv"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/driver"
)

type maintenanceCommand struct {
	format `embed:""`
	Status maintenanceStatus `cmd:"" default:"1" help:"Show whether maintenance is on."`
	On     maintenanceOn     `cmd:"" help:"Refuse every action, on every node."`
	Off    maintenanceOff    `cmd:"" help:"End maintenance."`
}

type maintenanceStatus struct{}

func (maintenanceStatus) Run(ctx context.Context, in *invocation, parent *maintenanceCommand) error {
	return in.withStore(ctx, func(opened store) error {
		// The only rule that applies to a caller without name or address is maintenance.
		found, err := driver.Unseal(opened).Identify(ctx, driver.Lookup{})
		if err != nil {
			return err
		}
		state := maintenanceState{}
		for _, r := range found.Rules {
			state = maintenanceState{ruleState{true, r.Reason, r.Until}, r.AllowOwners}
		}
		return parent.print(in, state)
	})
}

type maintenanceOn struct {
	terms       `embed:""`
	AllowOwners bool `help:"Let WRITEGATE_OWNERS use all actions."`
}

func (c *maintenanceOn) Run(ctx context.Context, in *invocation, parent *maintenanceCommand) error {
	return in.operate(ctx, func(gate *writegate.Gate) error {
		state := maintenanceState{c.state(), c.AllowOwners}
		if err := gate.StartMaintenance(ctx, writegate.Maintenance{Reason: state.Reason, Until: state.Until, AllowOwners: c.AllowOwners}); err != nil {
			return err
		}
		return parent.print(in, state)
	})
}

type maintenanceOff struct{}

func (maintenanceOff) Run(ctx context.Context, in *invocation, parent *maintenanceCommand) error {
	return in.operate(ctx, func(gate *writegate.Gate) error {
		if err := gate.EndMaintenance(ctx, writegate.Maintenance{}); err != nil {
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
