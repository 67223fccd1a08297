package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// Ids follow the order of commits, since there is one writer. So no row can appear below the position.
const uncounted = ` from writegate_audit where id > (select counted from writegate_activity_position)`

// withFresh sums up the next ?3 rows. ?1 and ?2 are the results of store.SpanBounds.
const withFresh = `
	with spans as materialized (select value as step, ?2 ->> key as since from json_each(?1)),
	minutes as materialized (
		select created_at / 60000000 * 60 as minute, tenant, action, outcome, code, count(*) as n
		from (select created_at, tenant, action, outcome, code` + uncounted + ` order by id limit ?3) group by 1, 2, 3, 4, 5),
	fresh as (select step, minute / step * step as start, tenant, action, outcome, code, n from spans, minutes where minute >= since)`

const addCount = ` on conflict do update set n = n + excluded.n`

func (s *sqliteStore) CountAudit(ctx context.Context, now time.Time) (err error) {
	if now.IsZero() {
		if now, err = s.Now(ctx); err != nil {
			return err
		}
	}
	steps, since, earliest := store.SpanBounds(now)
	for i := range steps {
		if err := s.dropActivity(ctx, steps[i], since[i]); err != nil {
			return err
		}
	}
	var counted, newest, first int64
	err = s.data.read(ctx, func(c *conn) error {
		_, err := c.get(`select counted, (select coalesce(max(id), 0) from writegate_audit) from writegate_activity_position`, nil, &counted, &newest)
		return err
	})
	if err == nil && counted == 0 && newest > 0 { // The log may go back much further than the spans. An import puts its rows out of order.
		first, err = s.SeekAudit(ctx, "", earliest.Add(-time.Minute))
	}
	for err == nil && counted < newest {
		err = s.bookkeep(ctx, func(c *conn) error {
			args := []any{asJSON(steps), asJSON(since), sweepBatch}
			if err := cmp.Or(
				c.exec(`update writegate_activity_position set counted = max(counted, ?) where not exists (select 1 from writegate_audit_imports)`, first-1),
				c.exec(withFresh+`insert into writegate_activity select * from fresh
					union all select step, start, '', action, outcome, code, sum(n) from fresh where true group by 1, 2, 4, 5, 6`+addCount, args...),
				c.exec(withFresh+`insert into writegate_activity_totals select step, tenant, n from fresh where true`+addCount, args...),
			); err != nil {
				return err
			}
			_, err := c.get(`update writegate_activity_position
				set counted = coalesce((select max(id) from (select id`+uncounted+` order by id limit ?1)), max(counted, ?2)) returning counted`,
				[]any{sweepBatch, newest}, &counted)
			return err
		})
	}
	return err
}

// dropActivity deletes the steps before since, and takes them off their tenants' totals.
func (s *sqliteStore) dropActivity(ctx context.Context, step, since int64) (err error) {
	const (
		key = `start, tenant, action, outcome, code`
		old = ` from writegate_activity where step = ?1 and start < ?2 order by ` + key + ` limit ?3`
	)
	args := []any{step, since, sweepBatch}
	for more := true; more && err == nil; {
		more = false
		err = s.ifAny(ctx, `select 1`+old, args, func(c *conn) error {
			more = true
			return cmp.Or(
				c.exec(`insert into writegate_activity_totals select ?1, tenant, -n from (select tenant, n`+old+`) where tenant != ''`+addCount, args...),
				c.exec(`delete from writegate_activity_totals where step = ?1 and n <= 0 and tenant in (select tenant`+old+`)`, args...),
				c.exec(`delete from writegate_activity where (step, `+key+`) in (select step, `+key+old+`)`, args...),
			)
		})
	}
	return err
}

// eraseActivity also takes a tenant's sums off those over all tenants, or its rows would count twice if it came back.
func eraseActivity(c *conn, tenant string) error {
	return cmp.Or(
		c.exec(`insert into writegate_activity select step, start, '', action, outcome, code, -n from writegate_activity where tenant = ?`+addCount, tenant),
		c.exec(`delete from writegate_activity where tenant = ? or tenant = '' and n <= 0`, tenant),
		c.exec(`delete from writegate_activity_totals where tenant = ?`, tenant),
	)
}

// These take the step, the span's start, a tenant or a limit, and store.MaxUncounted.
const (
	withLatest = `
		with recursive latest as (
			select * from (select created_at / 1000000 / ?1 * ?1 as start, tenant, action, outcome, code` + uncounted + ` order by id limit ?4)
			where start >= ?2)`
	activityCounts = withLatest + `, wanted (start) as (select ?2 union all select start + ?1 from wanted limit ?5 + 1)
		select start, action, outcome, code, n from wanted cross join writegate_activity using (start) where step = ?1 and tenant = ?3
		union all select start, action, outcome, code, count(*) from latest where ?3 in ('', tenant) group by 1, 2, 3, 4`
	busiestTenants = withLatest + `
		select tenant, sum(n) from (
			select tenant, n from writegate_activity_totals where step = ?1
			union all select tenant, -n from writegate_activity where step = ?1 and start < ?2 and tenant != ''
			union all select tenant, 1 from latest
		) group by tenant having sum(n) > 0 order by 2 desc, 1 limit ?3`
)

func (s *sqliteStore) ReadActivity(ctx context.Context, q store.ActivityQuery) (a store.Activity, err error) {
	since := q.Since(q.Now)
	turns, args := turnsWhere(store.TurnFilter{Tenant: q.Tenant})
	err = s.data.read(ctx, func(c *conn) error {
		var errs [4]error
		a.Counts, errs[0] = gather(c, activityCounts, []any{q.Step, since, q.Tenant, store.MaxUncounted, q.Steps}, (*store.ActivityCount).Fields)
		if q.Tenant == "" {
			a.Tenants, errs[1] = gather(c, busiestTenants, []any{q.Step, since, q.Top, store.MaxUncounted}, (*store.NamedCount).Fields)
		}
		var reached sql.NullInt64
		_, errs[2] = c.get(`select created_at`+uncounted+` order by id limit 1 offset ?`, []any{store.MaxUncounted}, &reached)
		a.Reached = instant(reached)
		a.Turns, errs[3] = gather(c, `select state, count(*) from (select state, created_at`+turns+` order by seq desc limit ?) where created_at >= ? group by state`,
			append(args, store.MaxRecentTurns, time.Unix(since, 0).UnixMicro()), (*store.NamedCount).Fields)
		return cmp.Or(errs[:]...)
	})
	return a, err
}
