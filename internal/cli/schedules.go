package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/operator"
)

type schedulesCommand struct {
	format `embed:""`
	List   schedulesList   `cmd:"" default:"withargs" help:"List schedules, with their next and last ticks."`
	Remove schedulesRemove `cmd:"" help:"Remove a schedule. The service's comes back while running code has it."`
}

type schedulesList struct {
	Tenant string `help:"Only this tenant; '(none)' for the service's and those without one."`
	Name   string `help:"Only schedules of this turn."`
	paging `embed:""`
}

func (c *schedulesList) Run(ctx context.Context, in *invocation, parent *schedulesCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		f := notation.Turns(c.Tenant, c.Name, "")
		list, next, err := desk.ListSchedules(ctx, operator.ScheduleQuery{Tenant: f.Tenant, AllTenants: f.AllTenants, Name: f.Name, Cursor: c.Cursor, Limit: c.Limit})
		if err != nil {
			return err
		}
		const header = "TENANT NAME KEY CRON ZONE NEXT LAST TURN STATE MISSED PROBLEM"
		return printPage(in, parent.format, "schedules", list, next, header, func(s operator.Schedule) []string {
			if s.Service {
				s.Tenant = "(service)"
			}
			return []string{s.Tenant, s.Name, s.Key, s.Cron, s.Zone, timeCell(s.NextAt), timeCell(s.LastAt), s.LastTurn, string(s.LastState), count(s.Missed), s.Problem}
		})
	})
}

type schedulesRemove struct {
	Name    string `arg:"" help:"The turn's name."`
	Key     string `arg:"" optional:"" help:"The schedule's key."`
	Tenant  string `help:"The schedule's tenant; '(none)' if it has none."`
	Service bool   `help:"The service's own schedule."`
	signed  `embed:""`
}

func (c *schedulesRemove) Validate() error {
	if c.Service == (strings.TrimSpace(c.Tenant) != "") {
		return errors.New("give either --tenant or --service")
	}
	return nil
}

func (c *schedulesRemove) Run(ctx context.Context, in *invocation, parent *schedulesCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		f := notation.Turns(c.Tenant, c.Name, "")
		found, err := desk.As(c.actor()).RemoveSchedule(ctx, operator.ScheduleID{Tenant: f.Tenant, Name: f.Name, Key: c.Key, Service: c.Service})
		switch {
		case err != nil:
			return err
		case !found:
			return errors.New("there is no such schedule; see `writegate schedules list`")
		}
		return parent.printChanged(in, 1, nil)
	})
}
