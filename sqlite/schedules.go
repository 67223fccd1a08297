package sqlite

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/store"
)

func scheduleNow(c *conn) (now int64, err error) {
	_, err = c.get(`select (? - epoch_at) / 1000 from writegate_schedule_clock`, []any{c.now}, &now)
	return now, err
}

func (s *sqliteStore) SetSchedule(ctx context.Context, tx store.Tx, n store.NewSchedule) error {
	return s.writeTurns(ctx, tx, func(c *conn) error {
		now, err := scheduleNow(c)
		if err != nil {
			return err
		}
		return c.exec(`
			insert into writegate_schedules (tenant, name, key, cron, zone, catch_up, input, stamp, next_tick, due)
			values (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?9)
			on conflict (tenant, name, key) do update set cron = ?4, zone = ?5, catch_up = ?6, input = ?7, stamp = ?8, problem = '',
				next_tick = iif((cron, zone) = (?4, ?5), next_tick, ?9), due = iif((cron, zone) = (?4, ?5), next_tick, ?9)
			where (cron, zone, catch_up, input) != (?4, ?5, ?6, ?7)`,
			n.Tenant, n.Name, n.Key, n.Cron, n.Zone, n.CatchUp, n.Input, rand.Text(), n.First(now))
	})
}

func (s *sqliteStore) RemoveSchedule(ctx context.Context, tx store.Tx, id store.ScheduleID) (found bool, err error) {
	err = s.writeUnfrozen(ctx, tx, id.Tenant, func(c *conn) error {
		n, err := c.change(`delete from writegate_schedules where tenant = ? and name = ? and key = ?`, id.Tenant, id.Name, id.Key)
		found = n > 0
		return err
	})
	return found, err
}

// selectSchedules reads the schedules, called s, that the clauses select. Their parameters begin at ?2.
func selectSchedules(c *conn, clauses string, args ...any) ([]store.Schedule, error) {
	return gather(c, `select s.tenant, s.name, s.key, cron, zone, catch_up, stamp, next_tick, due, missed, problem, last_turn, coalesce(t.state, ''),
		coalesce((t.created_at - epoch_at) / 1000, 0), coalesce((t.finished_at - epoch_at) / 1000, 0), (?1 - epoch_at) / 1000
		from writegate_schedules s cross join writegate_schedule_clock left join writegate_turns t on t.id = last_turn `+clauses,
		append([]any{c.now}, args...), (*store.Schedule).Fields)
}

func (s *sqliteStore) ListSchedules(ctx context.Context, q store.ScheduleQuery) (list []store.Schedule, err error) {
	where, args := `where (s.tenant, s.name, s.key) > (?2, ?3, ?4) and ?5 in ('', s.name)`, []any{q.After.Tenant, q.After.Name, q.After.Key, q.Name, q.Limit}
	if q.Tenant != "" {
		where, args = where+` and s.tenant in (?7, ?8)`, append(args, q.Tenant, store.TenantOf(q.Tenant))
	}
	err = s.data.read(ctx, func(c *conn) (err error) {
		list, err = selectSchedules(c, where+` order by s.tenant, s.name, s.key limit ?6`, args...)
		return err
	})
	return list, err
}

// AnnounceSchedulers does not wait for the disk: what a power cut loses is announced again.
func (s *sqliteStore) AnnounceSchedulers(ctx context.Context, list []store.Scheduler, life time.Duration) error {
	return s.data.writer.run(ctx, syncNormal, func(c *conn) error {
		now, err := scheduleNow(c)
		if err != nil {
			return err
		}
		if err := c.exec(`delete from writegate_schedulers where expires <= ?`, now); err != nil {
			return err
		}
		for _, a := range list {
			if err := c.exec(`insert into writegate_schedulers values (?1, ?2, ?3, ?4, ?5, ?6, ?7) on conflict do update set expires = ?7`,
				a.Name, a.Version, a.Cron, a.Zone, a.CatchUp, a.Since, now+life.Milliseconds()); err != nil {
				return err
			}
		}
		return nil
	})
}

// byDue is the schedules of the name ?2, without the service's, the earliest first.
const byDue = ` from writegate_schedules indexed by writegate_schedules_due where name = ?2 and tenant != '' and` + ofActiveTenant

func (s *sqliteStore) PollSchedules(ctx context.Context, names []string) (p store.SchedulePoll, err error) {
	p.Due = map[string]int64{}
	err = s.data.read(ctx, func(c *conn) (err error) {
		if p.Now, err = scheduleNow(c); err != nil {
			return err
		}
		for _, name := range names {
			var due int64
			found, err := c.get(`select due`+byDue+`order by due limit ?1`, []any{1, name}, &due)
			if err != nil {
				return err
			}
			if found {
				p.Due[name] = due
			}
		}
		if p.Service, err = selectSchedules(c, `where s.tenant = ''`); err != nil {
			return err
		}
		p.Schedulers, err = gather(c, `select name, version, cron, zone, catch_up, since, expires from writegate_schedulers where expires > ?`,
			[]any{p.Now}, (*store.Scheduler).Fields)
		return err
	})
	return p, err
}

func (s *sqliteStore) DueSchedules(ctx context.Context, a store.DueAsk) (list []store.Schedule, err error) {
	err = s.data.read(ctx, func(c *conn) error {
		now, err := scheduleNow(c)
		if err != nil {
			return err
		}
		if !a.EachTenant {
			list, err = selectSchedules(c, `where s.rowid in (select rowid`+byDue+`and due <= ?3 order by due limit ?4)`, a.Name, now, a.Limit)
			return err
		}
		for after := a.After; len(list) < a.Limit; after = list[len(list)-1].Tenant {
			first, err := selectSchedules(c, `where s.rowid = (select rowid from writegate_schedules indexed by writegate_schedules_of_tenant
				where name = ?2 and tenant > ?3 and`+ofActiveTenant+`and due <= ?4 order by tenant, due limit 1)`, a.Name, after, now)
			if err != nil || len(first) == 0 {
				return err
			}
			list = append(list, first...)
		}
		return nil
	})
	return list, err
}

func (s *sqliteStore) MoveSchedules(ctx context.Context, moves []store.ScheduleMove) (n int, err error) {
	err = s.data.write(ctx, func(c *conn) error {
		for _, m := range moves {
			moved, err := moveSchedule(c, m)
			if err != nil {
				return err
			}
			if moved {
				n++
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return n, nil
}

func moveSchedule(c *conn, m store.ScheduleMove) (moved bool, err error) {
	if m.Tick != nil {
		m.LastTurn = m.Tick.ID
	}
	var input string
	moved, err = c.get(`update writegate_schedules set stamp = ?, next_tick = ?, due = ?, missed = ?, problem = ?, last_turn = ?
		where tenant = ? and name = ? and key = ? and stamp = ? and`+ofActiveTenant+`returning input`,
		[]any{rand.Text(), m.Next, m.Due, m.Missed, m.Problem, m.LastTurn, m.Tenant, m.Name, m.Key, m.Stamp}, &input)
	if err != nil || !moved || m.Tick == nil {
		return moved, err
	}
	tick := *m.Tick
	if m.Tenant != store.ServiceTenant {
		tick.Input = input
	}
	if _, err = insertTurns(c, store.StoredTenant(m.Tenant), []store.NewTurn{tick}); err == nil && m.Tenant == store.ServiceTenant {
		err = c.exec(`insert into writegate_service_ticks values (?, ?, ?, ?)`, tick.ID, tick.Name, tick.Version, tick.Input)
	}
	return true, err
}

func (s *sqliteStore) IsServiceTick(ctx context.Context, turn string, d store.Definition, input string) (proved bool, err error) {
	err = s.data.read(ctx, func(c *conn) (err error) {
		proved, err = c.get(`select 1 from writegate_service_ticks where turn = ? and name = ? and version = ? and input = ?`,
			[]any{turn, d.Name, d.Version, input}, new(int))
		return err
	})
	return proved, err
}

func (s *sqliteStore) BeginSystemStep(ctx context.Context, _ store.Fence) (store.Tx, error) {
	return s.Begin(ctx, store.SystemMode())
}

func (s *sqliteStore) StartTurnsAcross(ctx context.Context, tx store.Tx, turns map[string][]store.NewTurn) error {
	return s.writeTurns(ctx, tx, func(c *conn) error {
		for _, tenant := range slices.Sorted(maps.Keys(turns)) {
			if err := refuseFrozen(c, tenant); err != nil {
				return err
			}
			if _, err := insertTurns(c, tenant, turns[tenant]); err != nil {
				return err
			}
		}
		return nil
	})
}
