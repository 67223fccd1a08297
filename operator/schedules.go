package operator

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/schedule"
	"github.com/writegate/writegate/internal/store"
)

// ScheduleID names a schedule.
type ScheduleID struct {
	// Tenant is empty for a schedule that belongs to none.
	Tenant string `json:"tenant"`
	Name   string `json:"name"`
	Key    string `json:"key"`
	// Service marks that of a TurnSpec, which has neither tenant nor key.
	Service bool `json:"service"`
}

// Schedule describes a schedule.
type Schedule struct {
	ScheduleID
	Cron    string `json:"cron"`
	Zone    string `json:"zone"`
	CatchUp int    `json:"catch_up"`
	// NextAt is in the past while a tick is late, or waits to be made up.
	NextAt time.Time `json:"next_at"`
	// LastAt is the latest tick that was started, and LastTurn its turn. LastState is
	// empty once that turn is no longer kept.
	LastAt    time.Time           `json:"last_at,omitzero"`
	LastTurn  string              `json:"last_turn,omitempty"`
	LastState writegate.TurnState `json:"last_state,omitempty"`
	// Missed counts the ticks that will never run. For five fields, one gap adds about 1,000 at most.
	Missed int64 `json:"missed"`
	// Problem says why it does not tick.
	Problem string `json:"problem,omitempty"`
}

// ScheduleQuery selects a page of schedules.
type ScheduleQuery struct {
	// Tenant is empty for the service's schedules, and those that belong to no tenant.
	Tenant string
	// AllTenants takes the place of Tenant.
	AllTenants bool
	// The rest are optional. Limit is 100 by default, and at most 1,000.
	Name, Cursor string
	Limit        int
}

// ListSchedules returns a page by tenant, name and key, the service's first, and the
// cursor of the next page, if there is one. On PostgreSQL it needs the owner role.
func (d *Desk) ListSchedules(ctx context.Context, q ScheduleQuery) (list []Schedule, next string, err error) {
	defer func() { err = d.gate.Coded(err) }()
	if q.AllTenants && q.Tenant != "" {
		return nil, "", errors.New("operator: a ScheduleQuery has both Tenant and AllTenants; keep one")
	}
	f, err := TurnFilter{Tenant: q.Tenant, AllTenants: q.AllTenants, Name: q.Name}.checked()
	if err != nil {
		return nil, "", err
	}
	limit := pageLimit(q.Limit)
	query := store.ScheduleQuery{Tenant: f.Tenant, Name: f.Name, Limit: limit + 1}
	if q.Cursor != "" {
		raw, err := base64.RawURLEncoding.DecodeString(q.Cursor)
		if after := &query.After; err != nil || json.Unmarshal(raw, after) != nil || !input.IsText(after.Tenant+after.Name+after.Key) {
			return nil, "", writegate.Invalid("cursor", "is not from this list")
		}
	}
	rows, err := d.gate.Store.ListSchedules(ctx, query)
	if err != nil {
		return nil, "", err
	}
	poll, err := d.gate.Store.PollSchedules(ctx, nil)
	if err != nil {
		return nil, "", err
	}
	if len(rows) > limit {
		rows = rows[:limit]
		raw, _ := json.Marshal(rows[limit-1].ScheduleID) // Strings always encode.
		next = base64.RawURLEncoding.EncodeToString(raw)
	}
	for _, s := range rows {
		list = append(list, Schedule{
			ScheduleID: ScheduleID{store.TenantOf(s.Tenant), s.Name, s.Key, s.Tenant == store.ServiceTenant},
			Cron:       s.Cron, Zone: s.Zone, CatchUp: s.CatchUp, NextAt: time.UnixMilli(s.Next).UTC(), Missed: s.Missed, Problem: problemOf(s, poll.Schedulers),
			LastAt: schedule.TickTime(s.LastTurn), LastTurn: s.LastTurn, LastState: writegate.TurnState(s.LastState),
		})
	}
	return list, next, nil
}

func problemOf(s store.Schedule, alive []store.Scheduler) string {
	switch {
	case !slices.ContainsFunc(alive, func(a store.Scheduler) bool { return a.Name == s.Name }):
		return "no running node defines this turn"
	case s.LastState == store.TurnParked, s.LastState == store.TurnInDoubt:
		return "its last tick waits for an operator, and holds up the later ones"
	}
	return s.Problem
}

// RemoveSchedule removes a schedule, such as one whose tenant or code is gone, and reports
// whether there was one. The service's comes back while running code has it. On
// PostgreSQL it needs the owner role.
func (d *Desk) RemoveSchedule(ctx context.Context, id ScheduleID) (found bool, err error) {
	defer func() { err = d.gate.Coded(err) }()
	if err := cmp.Or(d.checkAuthor(), checkOptionalTenant(id.Tenant), checkOptional("name", id.Name, input.MaxName), checkOptional("key", id.Key, input.MaxName)); err != nil {
		return false, err
	}
	stored := store.ScheduleID{Tenant: store.StoredTenant(id.Tenant), Name: id.Name, Key: id.Key}
	switch {
	case id.Name == "":
		return false, writegate.Invalid("name", "is required")
	case id.Service && id.Tenant+id.Key != "":
		return false, writegate.Invalid("service", "has neither tenant nor key")
	case id.Service:
		stored.Tenant = store.ServiceTenant
	}
	if found, err = d.gate.Store.RemoveSchedule(ctx, nil, stored); found && err == nil {
		d.audit(ctx, "writegate.schedule.remove", writegate.Resource{Type: "schedule", ID: id.Name},
			map[string]any{"tenant": id.Tenant, "schedule": id.Key, "service": id.Service})
	}
	return found, err
}
