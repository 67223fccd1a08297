package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/writegate/writegate/internal/store"
)

// A subselect runs once, and its value can be an index key.
const scheduleNow = `(SELECT @schema@.schedule_time(clock_timestamp()))`

// askAsOwner is ask for a statement that needs the owner if it is on its own.
func (s *pgStore) askAsOwner(ctx context.Context, given store.Tx, query string, args ...any) (answer string, err error) {
	if given != nil {
		return s.ask(ctx, given, query, args...)
	}
	err = s.durably(ctx, s.owner, func(b *pgx.Batch) { b.Queue(s.sql(query), args...).QueryRow(into(&answer)) })
	return answer, err
}

func (s *pgStore) SetSchedule(ctx context.Context, tx store.Tx, n store.NewSchedule) error {
	clock, err := s.askAsOwner(ctx, tx, `SELECT `+scheduleNow+`::text`)
	if err != nil {
		return err
	}
	now, err := strconv.ParseInt(clock, 10, 64)
	if err == nil {
		_, err = s.askAsOwner(ctx, tx, `SELECT @schema@.set_schedule($1::text, $2::text, $3::text, $4::text, $5::text, $6::integer, $7::text, $8::bigint)::text`,
			n.Tenant, n.Name, n.Key, n.Cron, n.Zone, n.CatchUp, n.Input, n.First(now))
	}
	return err
}

func (s *pgStore) RemoveSchedule(ctx context.Context, tx store.Tx, id store.ScheduleID) (bool, error) {
	found, err := s.askAsOwner(ctx, tx, `SELECT @schema@.remove_schedule(`+unfrozenTenant+`, $2::text, $3::text)::text`, id.Tenant, id.Name, id.Key)
	return found == "true", err
}

// selectSchedules reads a relation of schedules, in no order, with their last turns. OFFSET
// keeps the planner from joining all turns.
func selectSchedules(relation string) string {
	return `SELECT s.tenant, s.name, s.key, cron, zone, catch_up, stamp::text, next_tick, due, missed, problem,
		coalesce(last_turn::text, ''), coalesce(t.state, ''), coalesce(@schema@.schedule_time(t.created_at), 0),
		coalesce(@schema@.schedule_time(t.finished_at), 0), ` + scheduleNow + `
	FROM (` + relation + `) s LEFT JOIN LATERAL (
		SELECT state, created_at, finished_at FROM @schema@.turns
		WHERE id = s.last_turn AND tenant = coalesce(nullif(s.tenant, ''), '(none)') OFFSET 0) t ON true`
}

func (s *pgStore) readSchedules(ctx context.Context, query string, args ...any) (list []store.Schedule, err error) {
	err = s.control(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(`SELECT set_config('enable_sort', 'off', true), set_config('enable_bitmapscan', 'off', true)`)
		b.Queue(s.sql(query), args...).Query(gather(&list, (*store.Schedule).Fields))
	})
	return list, err
}

func (s *pgStore) ListSchedules(ctx context.Context, q store.ScheduleQuery) ([]store.Schedule, error) {
	where, args := `(tenant, name, key) > ($1::text, $2::text, $3::text) AND $4::text IN ('', name)`, []any{q.After.Tenant, q.After.Name, q.After.Key, q.Name, q.Limit}
	if q.Tenant != "" {
		where, args = where+` AND tenant IN ($6::text, $7::text)`, append(args, q.Tenant, store.TenantOf(q.Tenant))
	}
	const order = ` ORDER BY tenant, name, key`
	return s.readSchedules(ctx, selectSchedules(`SELECT * FROM @schema@.schedules WHERE `+where+order+` LIMIT $5::bigint`)+order, args...)
}

const announceSQL = `
INSERT INTO @schema@.schedulers AS s VALUES ($1::text, $2::integer, $3::text, $4::text, $5::integer, $6::bigint, ` + scheduleNow + ` + $7::bigint)
ON CONFLICT (name, version, cron, zone, catch_up) DO UPDATE
SET expires = excluded.expires, since = CASE WHEN s.expires > excluded.expires - $7::bigint THEN s.since ELSE excluded.since END`

func (s *pgStore) AnnounceSchedulers(ctx context.Context, list []store.Scheduler, life time.Duration) error {
	return s.control(ctx, s.owner, func(b *pgx.Batch) {
		// One that a crash loses is made again.
		b.Queue(`SET LOCAL synchronous_commit = off`)
		for _, a := range list {
			b.Queue(s.sql(announceSQL), a.Name, a.Version, a.Cron, a.Zone, a.CatchUp, a.Since, life.Milliseconds())
		}
		b.Queue(s.sql(sweep{table: "schedulers", where: `r.expires <= ` + scheduleNow}.query()))
	})
}

const soonestSQL = `
SELECT n, due FROM unnest($1::text[]) n, LATERAL (SELECT due FROM @schema@.schedules WHERE name = n AND tenant <> '' AND ` + ofActiveTenant + ` ORDER BY due LIMIT 1) s`

func (s *pgStore) PollSchedules(ctx context.Context, names []string) (p store.SchedulePoll, err error) {
	p.Due = map[string]int64{}
	err = s.control(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(s.sql(`SELECT ` + scheduleNow + `, set_config('enable_sort', 'off', true)`)).QueryRow(into(&p.Now, nil))
		b.Queue(s.sql(`SELECT name, version, cron, zone, catch_up, since, expires FROM @schema@.schedulers WHERE expires > ` + scheduleNow)).
			Query(gather(&p.Schedulers, (*store.Scheduler).Fields))
		b.Queue(s.sql(selectSchedules(`SELECT * FROM @schema@.schedules WHERE tenant = ''`))).Query(gather(&p.Service, (*store.Schedule).Fields))
		b.Queue(s.sql(soonestSQL), names).Query(func(rows pgx.Rows) error {
			var name string
			var due int64
			_, err := pgx.ForEachRow(rows, []any{&name, &due}, func() error {
				p.Due[name] = due
				return nil
			})
			return err
		})
	})
	return p, err
}

func (s *pgStore) DueSchedules(ctx context.Context, a store.DueAsk) ([]store.Schedule, error) {
	const due = `SELECT * FROM @schema@.schedules WHERE name = $1::text AND ` + ofActiveTenant + ` AND due <= ` + scheduleNow
	if !a.EachTenant {
		return s.readSchedules(ctx, selectSchedules(due+` AND tenant <> '' ORDER BY due LIMIT $2::bigint`), a.Name, a.Limit)
	}
	const firstBehind = `(` + due + ` AND due >= 0 AND tenant > %s ORDER BY tenant, due LIMIT 1)`
	hops := `WITH RECURSIVE hop AS (` + fmt.Sprintf(firstBehind, `$3::text`) +
		` UNION ALL SELECT next.* FROM hop, LATERAL ` + fmt.Sprintf(firstBehind, `hop.tenant`) + ` next) SELECT * FROM hop LIMIT $2::bigint`
	return s.readSchedules(ctx, selectSchedules(hops)+` ORDER BY tenant`, a.Name, a.Limit, a.After)
}

const moveScheduleSQL = `SELECT CASE WHEN ` + notActive + ` THEN false
ELSE @schema@.move_schedule($1::text, $2::text, $3::text, $4::uuid, $5::bigint, $6::bigint, $7::bigint, $8::text, $9::text[]) END`

func (s *pgStore) MoveSchedules(ctx context.Context, moves []store.ScheduleMove) (n int, err error) {
	err = s.control(ctx, s.owner, func(b *pgx.Batch) {
		for _, m := range moves {
			var tick pgtype.Array[string]
			if m.Tick != nil {
				tick = turnFields([]store.NewTurn{*m.Tick})
			}
			b.Queue(s.sql(moveScheduleSQL), m.Tenant, m.Name, m.Key, m.Stamp, m.Next, m.Due, m.Missed, m.Problem, tick).QueryRow(func(row pgx.Row) error {
				var moved bool
				err := row.Scan(&moved)
				if moved {
					n++
				}
				return err
			})
		}
	})
	if err != nil {
		return 0, err
	}
	return n, nil
}

func (s *pgStore) IsServiceTick(ctx context.Context, turn string, d store.Definition, input string) (proved bool, err error) {
	const query = `SELECT EXISTS (SELECT FROM @schema@.service_ticks WHERE turn = $1::uuid AND name = $2::text AND version = $3::integer AND input = $4::text)`
	err = s.control(ctx, s.owner, func(b *pgx.Batch) { b.Queue(s.sql(query), turn, d.Name, d.Version, input).QueryRow(into(&proved)) })
	return proved, err
}

func (s *pgStore) BeginSystemStep(ctx context.Context, f store.Fence) (store.Tx, error) {
	o := store.SystemMode()
	o.Repeatable = true
	return s.beginStep(ctx, f, o)
}

// tenantsPerTrip bounds the statements of one round trip of StartTurnsAcross.
const tenantsPerTrip = 1000

func (s *pgStore) StartTurnsAcross(ctx context.Context, given store.Tx, turns map[string][]store.NewTurn) error {
	t, query := given.(*tx), s.sql(startUnfrozenSQL)
	for tenants := range slices.Chunk(slices.Sorted(maps.Keys(turns)), tenantsPerTrip) {
		var b pgx.Batch
		for _, tenant := range tenants {
			queue := func(part []store.NewTurn) error {
				b.Queue(query, tenant, turnFields(part))
				return nil
			}
			last, _ := sendParts(turns[tenant], turnBytes, queue)
			_ = queue(last)
		}
		if err := t.guard.Do(func() error { return t.conn.SendBatch(ctx, &b).Close() }, query); err != nil {
			return t.Explain(err)
		}
	}
	return nil
}
