// Package schedule reads schedules' rules, and starts their ticks as ordinary turns.
//
// Nodes announce the highest version that they have of each turn. Those with the highest
// that is alive read the schedules that are due, and move each on in one commit with its
// tick. A move holds only if the schedule is unchanged, so one node's counts.
package schedule

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

const (
	// life is how long a node's announcement lasts. It is not withdrawn at a shutdown, so
	// that a restart hands nothing to older code.
	life       = 30 * time.Second
	renewEvery = life / 3
	// batch bounds the schedules of one commit.
	batch = 100
	// minWait keeps a node from spinning on a schedule that is due but locked.
	minWait = 20 * time.Millisecond
)

// Program is what a scheduler knows of a turn.
type Program struct {
	store.Definition
	Keep       time.Duration
	HasOnAbort bool
	// Service is the rule of the service's schedule, or zero. Input is that of its ticks.
	Service Rule
	Input   string

	defined time.Time
}

func (p Program) turn() store.NewTurn {
	return store.NewTurn{Definition: p.Definition, Keep: p.Keep, Input: p.Input, HasOnAbort: p.HasOnAbort}
}

func (p Program) is(s store.Scheduler) bool {
	return s.Definition == p.Definition && s.ScheduleRule == p.Service.ScheduleRule
}

// Scheduler is one node's part in starting ticks. Only Define may be called concurrently.
type Scheduler struct {
	store store.Schedules
	log   *slog.Logger
	// started tells the node's workers of new turns.
	started func()
	wakeup  task.Wakeup
	// after has, by name, the tenant behind which the rotation goes on.
	after map[string]string

	mu       sync.Mutex
	programs map[string]Program
}

// New returns a scheduler that has no programs. It starts no goroutine.
func New(s store.Schedules, log *slog.Logger, started func()) *Scheduler {
	return &Scheduler{store: s, log: log, started: started, wakeup: task.NewWakeup(), after: map[string]string{}, programs: map[string]Program{}}
}

// Define adds a program, unless there is a higher version of it.
func (s *Scheduler) Define(p Program) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.Version > s.programs[p.Name].Version {
		p.defined = time.Now()
		s.programs[p.Name] = p
		s.wakeup.Wake()
	}
}

// Run starts ticks until ctx ends. It sleeps until the next one that it knows of. No new
// schedule ticks within a second, so it need not poll more often than that.
func (s *Scheduler) Run(ctx context.Context, poll time.Duration) {
	poll = min(max(poll, time.Second), renewEvery)
	timer := time.AfterFunc(poll, s.wakeup.Wake)
	defer timer.Stop()
	task.Loop{Job: "starting schedules' ticks", Log: s.log, Wakeup: s.wakeup, Poll: poll}.Run(ctx, func(ctx context.Context) (bool, error) {
		moved, wait, err := s.Pass(ctx)
		if errors.Is(err, store.ErrNoOwner) {
			return false, nil // The workers report that.
		}
		timer.Reset(max(wait, minWait))
		return moved, err
	})
}

// Pass moves a batch of each name's due schedules on. If it has moved none, wait is the
// time until one is due.
func (s *Scheduler) Pass(ctx context.Context) (moved bool, wait time.Duration, err error) {
	led, poll, err := s.lead(ctx)
	soonest := poll.Now + life.Milliseconds()
	for _, p := range led {
		var due []store.Schedule
		if at, ok := poll.Due[p.Name]; ok {
			if soonest = min(soonest, at); at <= poll.Now {
				var failed error
				due, failed = s.due(ctx, p.Name)
				err = errors.Join(err, failed)
			}
		}
		if own, ok := serviceSchedule(poll, p.Name); ok && p.service {
			if soonest = min(soonest, own.Due); own.Due <= poll.Now {
				due = append(due, own)
			}
		}
		n, failed := s.move(ctx, p.plans(due))
		moved, err = moved || n > 0, errors.Join(err, failed)
	}
	return moved, time.Duration(soonest-poll.Now) * time.Millisecond, err
}

// due adds one schedule of each tenant to a full batch, which may be all one tenant's.
func (s *Scheduler) due(ctx context.Context, name string) ([]store.Schedule, error) {
	oldest, err := s.store.DueSchedules(ctx, store.DueAsk{Name: name, Limit: batch})
	if len(oldest) < batch || err != nil {
		return oldest, err
	}
	each, err := s.store.DueSchedules(ctx, store.DueAsk{Name: name, Limit: batch, EachTenant: true, After: s.after[name]})
	if s.after[name] = ""; len(each) == batch {
		s.after[name] = each[batch-1].Tenant
	}
	// Of two moves of one schedule, the second finds it changed.
	return append(each, oldest...), err
}

func (s *Scheduler) move(ctx context.Context, moves []store.ScheduleMove) (int, error) {
	if len(moves) == 0 {
		return 0, nil
	}
	if i := slices.IndexFunc(moves, func(m store.ScheduleMove) bool { return m.Problem != "" }); i >= 0 {
		s.log.WarnContext(ctx, "writegate: a schedule cannot tick", "turn", moves[i].Name, "tenant", moves[i].Tenant, "problem", moves[i].Problem)
	}
	n, err := s.store.MoveSchedules(ctx, moves)
	if n > 0 {
		s.started()
	}
	return n, err
}

// leader is a program whose version is the highest alive.
type leader struct {
	Program
	// service says that its rule for the service is the one in force too.
	service bool
}

func (p leader) plans(due []store.Schedule) (moves []store.ScheduleMove) {
	for _, s := range due {
		if m, ok := plan(s, p.turn()); ok {
			moves = append(moves, m)
		}
	}
	return moves
}

// lead announces the node's programs, returns those that it may start ticks of, and
// brings the service's schedules in line with them.
func (s *Scheduler) lead(ctx context.Context) (led []leader, poll store.SchedulePoll, err error) {
	s.mu.Lock()
	programs := maps.Clone(s.programs)
	s.mu.Unlock()
	// Sorted, so that nodes lock their announcements in one order.
	names := slices.Sorted(maps.Keys(programs))
	if len(names) == 0 {
		return nil, poll, nil
	}
	if poll, err = s.store.PollSchedules(ctx, names); err != nil {
		return nil, poll, err
	}
	var stale []store.Scheduler
	for _, name := range names {
		p := programs[name]
		if i := slices.IndexFunc(poll.Schedulers, p.is); i < 0 || poll.Schedulers[i].Until-poll.Now <= (life-renewEvery).Milliseconds() {
			stale = append(stale, store.Scheduler{Definition: p.Definition, ScheduleRule: p.Service.ScheduleRule, Since: poll.Now - time.Since(p.defined).Milliseconds()})
		}
	}
	if stale != nil {
		if err = s.store.AnnounceSchedulers(ctx, stale, life); err == nil {
			poll, err = s.store.PollSchedules(ctx, names)
		}
		if err != nil {
			return nil, poll, err
		}
	}
	first := leaders(poll.Schedulers)
	for _, name := range names {
		p := leader{programs[name], programs[name].is(first[name])}
		if p.Version < first[name].Version {
			continue
		}
		if own, _ := serviceSchedule(poll, name); p.service && own.ScheduleRule != p.Service.ScheduleRule {
			// What was read of it is out of date now.
			p.service, err = false, errors.Join(err, s.setService(ctx, p.Program))
		}
		led = append(led, p)
	}
	return led, poll, err
}

// leaders picks for each name the highest version and, of its rules, the one that came
// last. A node that restarts changes neither, so a rolling deploy switches once.
func leaders(alive []store.Scheduler) map[string]store.Scheduler {
	first := map[string]store.Scheduler{}
	for _, a := range alive {
		b := first[a.Name]
		if cmp.Or(cmp.Compare(a.Version, b.Version), cmp.Compare(a.Since, b.Since),
			cmp.Compare(a.Cron, b.Cron), cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.CatchUp, b.CatchUp)) > 0 {
			first[a.Name] = a
		}
	}
	return first
}

func serviceSchedule(poll store.SchedulePoll, name string) (store.Schedule, bool) {
	if i := slices.IndexFunc(poll.Service, func(s store.Schedule) bool { return s.Name == name }); i >= 0 {
		return poll.Service[i], true
	}
	return store.Schedule{}, false
}

func (s *Scheduler) setService(ctx context.Context, p Program) (err error) {
	id := store.ScheduleID{Tenant: store.ServiceTenant, Name: p.Name}
	if p.Service.Cron == "" {
		_, err = s.store.RemoveSchedule(ctx, nil, id)
		return err
	}
	return s.store.SetSchedule(ctx, nil, store.NewSchedule{ScheduleID: id, ScheduleRule: p.Service.ScheduleRule, First: p.Service.Next})
}

// TickAll is Pass for a test. It looks at every schedule, so that a tick is made up as
// soon as the one before has ended. If it has started none, wait is the time until it would.
func (s *Scheduler) TickAll(ctx context.Context) (started bool, wait time.Duration, err error) {
	wait = math.MaxInt64
	led, _, err := s.lead(ctx)
	if err != nil || len(led) == 0 {
		return false, wait, err
	}
	all, err := s.store.ListSchedules(ctx, store.ScheduleQuery{Limit: math.MaxInt32})
	var moves []store.ScheduleMove
	for _, one := range all {
		i := slices.IndexFunc(led, func(p leader) bool { return p.Name == one.Name })
		if i < 0 {
			continue
		}
		m, ok := plan(one, led[i].turn())
		if ok {
			moves, started = append(moves, m), started || m.Tick != nil
		}
		if m.Problem == "" && !one.Busy() {
			wait = min(wait, time.Duration(max(m.Next-m.Now, 0))*time.Millisecond)
		}
	}
	if err == nil {
		_, err = s.move(ctx, moves)
	}
	return started, wait, err
}
