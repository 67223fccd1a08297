package store

import (
	"context"
	"time"
)

// Schedules is the part of the contract that keeps schedules. All but a call with a
// transaction need the owner.
//
// A calendar needs instants, so here they do cross the contract, as Unix milliseconds
// by the store's clock. Age moves that clock forward and leaves them alone, so a daily
// schedule goes on from day to day.
type Schedules interface {
	// SetSchedule adds or replaces a schedule, in tx or on its own. It keeps the next
	// tick unless Cron or Zone differ.
	SetSchedule(ctx context.Context, tx Tx, s NewSchedule) error
	// RemoveSchedule reports whether there was one. It works in tx or on its own.
	RemoveSchedule(ctx context.Context, tx Tx, id ScheduleID) (bool, error)
	// ListSchedules returns a page in the order of the ids.
	ListSchedules(ctx context.Context, q ScheduleQuery) ([]Schedule, error)

	// AnnounceSchedulers keeps them alive for that long. One that is alive keeps its Since.
	AnnounceSchedulers(ctx context.Context, list []Scheduler, life time.Duration) error
	// PollSchedules takes no lock, and costs the same however many schedules there are.
	PollSchedules(ctx context.Context, names []string) (SchedulePoll, error)
	// DueSchedules leaves out the service's.
	DueSchedules(ctx context.Context, a DueAsk) ([]Schedule, error)
	// MoveSchedules makes the moves in one commit, and counts them. It passes by a
	// schedule that is locked, or has changed since it was read.
	MoveSchedules(ctx context.Context, moves []ScheduleMove) (int, error)

	// IsServiceTick reports whether MoveSchedules made the turn for the service's
	// schedule, with just this definition and input.
	IsServiceTick(ctx context.Context, turn string, d Definition, input string) (bool, error)
	// BeginSystemStep is BeginStep in system mode.
	BeginSystemStep(ctx context.Context, f Fence) (Tx, error)
	// StartTurnsAcross stores the turns of many tenants, by tenant, in a transaction in system mode.
	StartTurnsAcross(ctx context.Context, tx Tx, turns map[string][]NewTurn) error
}

// ServiceTenant is the tenant of the service's own schedules. No transaction can be
// in it, so row-level security keeps the restricted role from them.
const ServiceTenant = ""

// ScheduleID identifies a schedule.
type ScheduleID struct{ Tenant, Name, Key string }

// ScheduleRule says when a schedule ticks.
type ScheduleRule struct {
	Cron, Zone string
	CatchUp    int
}

// NewSchedule is a schedule to store.
type NewSchedule struct {
	ScheduleID
	ScheduleRule
	// Input is JSON, or empty for the service.
	Input string
	// First returns the first tick after now.
	First func(now int64) int64
}

// Schedule is a stored schedule.
type Schedule struct {
	ScheduleID
	ScheduleRule
	// Stamp is drawn anew with each change.
	Stamp string
	// Next is the oldest tick that was neither started nor given up, and Due the time
	// at which a node should next look at the schedule.
	Next, Due int64
	// Missed counts the ticks that were given up.
	Missed  int64
	Problem string
	// LastTurn is the turn of the latest tick. The rest is zero if that has been swept.
	LastTurn, LastState    string
	LastStarted, LastEnded int64
	// Now is when it was read.
	Now int64
}

// Fields returns their places, in the order that stores select them.
func (s *Schedule) Fields() []any {
	return []any{
		&s.Tenant, &s.Name, &s.Key, &s.Cron, &s.Zone, &s.CatchUp, &s.Stamp, &s.Next, &s.Due, &s.Missed, &s.Problem,
		&s.LastTurn, &s.LastState, &s.LastStarted, &s.LastEnded, &s.Now,
	}
}

// Busy reports whether the latest tick is unfinished.
func (s *Schedule) Busy() bool { return s.LastState != "" && !Finished(s.LastState) }

// ScheduleQuery selects schedules. An empty Tenant or Name selects all, and NoTenant
// selects the service's too.
type ScheduleQuery struct {
	Tenant, Name string
	After        ScheduleID
	Limit        int
}

// Scheduler stands for the nodes whose highest version of a turn is this one, and has
// this rule for the service. That is zero if it has none.
type Scheduler struct {
	Definition
	ScheduleRule
	// Since is when the first of them defined it. The store sets Until.
	Since, Until int64
}

// Fields returns their places, in the order that stores select them.
func (s *Scheduler) Fields() []any {
	return []any{&s.Name, &s.Version, &s.Cron, &s.Zone, &s.CatchUp, &s.Since, &s.Until}
}

// SchedulePoll is what a node needs to know to find its work.
type SchedulePoll struct {
	Now int64
	// Schedulers are all that are alive, and Service all the service's schedules.
	Schedulers []Scheduler
	Service    []Schedule
	// Due has the earliest Due among the other schedules of each name that was asked for.
	Due map[string]int64
}

// DueAsk asks for schedules of one name, the longest overdue first.
type DueAsk struct {
	Name  string
	Limit int
	// EachTenant asks instead for the first of each tenant behind After, by tenant.
	EachTenant bool
	After      string
}

// ScheduleMove replaces Next, Due, Missed and Problem of the schedule with that id and Stamp.
type ScheduleMove struct {
	Schedule
	// Tick, if set, starts and becomes the LastTurn. It gets the schedule's input, unless
	// that is the service's.
	Tick *NewTurn
}
