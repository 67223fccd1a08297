package writegate

import (
	"cmp"
	"context"
	"time"

	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/schedule"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/turn"
)

// Schedule says when a turn is started. Each of those times is a tick.
type Schedule struct {
	// Cron is five fields, such as "30 7 * * mon-fri", a name such as "@daily", or
	// "@every 90s", from one second up. Zone is an IANA time zone; default UTC. A daily
	// time ticks once also on the days when the clocks change.
	Cron, Zone string
	// CatchUp is how many missed ticks are made up: the latest ones, oldest first. A tick
	// is missed if it falls while an earlier one is unfinished, or if no node has started
	// it by the time of the next. At most 1,000.
	CatchUp int
}

// Schedule has the turn run with that input at each tick, by its highest version. It
// takes the Call or DB of an action or a TxStep, and shares the fate of that attempt
// and savepoint. The schedule belongs to the tenant of db, so it comes after EnterTenant. It replaces
// that tenant's one of this name and key. Its next tick stays unless Cron or Zone differ.
//
// A bad key or Schedule is refused as invalid input. If Schedule fails, so does the action.
func (tt *TurnType[In, Out]) Schedule(ctx context.Context, db DB, key string, in In, s Schedule) error {
	return tt.changeSchedule(db, "Schedule", key, func(tx store.Tx, id store.ScheduleID) error {
		rule, faults := schedule.Parse(store.ScheduleRule(s))
		if faults != nil {
			return classify(Invalid(faults[0].Field, faults[0].Message))
		}
		row, err := tt.row(ctx, in, StartOptions{})
		if err != nil {
			return err
		}
		return tt.gate.store.SetSchedule(ctx, tx, store.NewSchedule{ScheduleID: id, ScheduleRule: rule.ScheduleRule, Input: row.Input, First: rule.Next})
	})
}

// Unschedule undoes Schedule, under the same terms. A tick that has been started runs on.
// It is no error if there is no such schedule.
func (tt *TurnType[In, Out]) Unschedule(ctx context.Context, db DB, key string) error {
	return tt.changeSchedule(db, "Unschedule", key, func(tx store.Tx, id store.ScheduleID) error {
		_, err := tt.gate.store.RemoveSchedule(ctx, tx, id)
		return err
	})
}

func (tt *TurnType[In, Out]) changeSchedule(db DB, verb, key string, write func(store.Tx, store.ScheduleID) error) error {
	return writeInTenant(db, verb, func(tx store.Tx, tenant string) error {
		if err := checkOptionalName("key", key); err != nil {
			return err
		}
		return write(tx, store.ScheduleID{Tenant: tenant, Name: tt.definition.Name, Key: key})
	})
}

// ScheduledAt returns the time of the tick that this turn runs, in UTC, however late it
// runs. It is zero for a turn that no schedule started.
func (t *Turn) ScheduledAt() time.Time { return schedule.TickTime(t.ID()) }

// scheduled checks the spec's Schedule, and returns what the scheduler needs to know.
func (s TurnSpec[In, Out]) scheduled(m *mistakes, d store.Definition) schedule.Program {
	p := schedule.Program{Definition: d, Keep: cmp.Or(s.Keep, defaultKeep), HasOnAbort: s.OnAbort != nil}
	if s.Schedule == nil {
		return p
	}
	var faults []schedule.Fault
	p.Service, faults = schedule.Parse(store.ScheduleRule(*s.Schedule))
	for _, f := range faults {
		m.add("Schedule."+map[string]string{"cron": "Cron", "zone": "Zone", "catch_up": "CatchUp"}[f.Field], "%s", f.Message)
	}
	var err error
	if p.Input, err = turn.Encode(new(In)); err == nil {
		err = turn.Decode(p.Input, new(In))
	}
	if err != nil {
		m.add("Schedule", "needs a zero input, which %v", err)
	}
	return p
}

func (g *Gate) startTicks(ctx context.Context) error {
	if _, tested := g.store.(access.Interceptor); !tested && !g.config.Turns.StartOnly {
		g.scheduler.Run(ctx, g.config.Turns.PollEvery)
	}
	return nil
}
