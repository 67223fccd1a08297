package sqlite

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/store"
)

func (s *sqliteStore) RegisterSinks(ctx context.Context, names []string) error {
	const missing = `select value from json_each(?) where value not in (select name from writegate_sinks)`
	args := []any{asJSON(names)}
	return s.ifAny(ctx, missing, args, func(c *conn) error { return c.exec(`insert into writegate_sinks `+missing, args...) })
}

func (s *sqliteStore) DueTenants(ctx context.Context, sink, after string, looks int) (tenants []string, goOn string, err error) {
	const (
		oldest = `select iif(` + ofActiveTenant + `, tenant, '') from writegate_deliveries indexed by writegate_deliveries_due where sink = ? and due_at <= ? order by due_at limit ?`
		next   = `select tenant, due_at <= ? and` + ofActiveTenant + `from writegate_deliveries indexed by writegate_deliveries_of_tenant
			where sink = ? and tenant > ? and due_at is not null order by tenant, due_at limit 1`
	)
	err = s.data.read(ctx, func(c *conn) error {
		due, err := gather(c, oldest, []any{sink, c.now, looks}, func(tenant *string) []any { return []any{tenant} })
		if err != nil || len(due) < looks {
			for _, tenant := range due {
				if tenant != "" && !slices.Contains(tenants, tenant) {
					tenants = append(tenants, tenant)
				}
			}
			return err
		}
		for range looks {
			var isDue bool
			if found, err := c.get(next, []any{c.now, sink, after}, &after, &isDue); err != nil || !found {
				return err
			}
			if isDue {
				tenants = append(tenants, after)
			}
		}
		goOn = after
		return nil
	})
	return tenants, goOn, err
}

func (s *sqliteStore) ClaimDeliveries(ctx context.Context, sink, claim string, room map[string]int, life time.Duration) (list []store.Progress, err error) {
	const lease = `update writegate_deliveries set claim = ?, due_at = ? where (tenant, channel, sink) in (
			select tenant, channel, sink from writegate_deliveries indexed by writegate_deliveries_of_tenant
			where sink = ? and tenant = ? and` + ofActiveTenant + `and due_at <= ? order by due_at limit ?)
		returning tenant, channel, position, attempts`
	err = s.bookkeep(ctx, func(c *conn) error {
		for tenant, most := range room {
			leased, err := gather(c, lease, []any{claim, c.after(life), sink, tenant, c.now, most},
				func(p *store.Progress) []any { return []any{&p.Tenant, &p.Name, &p.Position, &p.Attempts} })
			if list = append(list, leased...); err != nil {
				return err
			}
		}
		return nil
	})
	return list, err
}

func (s *sqliteStore) SettleDeliveries(ctx context.Context, sink string, list []store.Settlement) error {
	const mine = ` where tenant = ?1 and channel = ?2 and sink = ?3 and claim = ?4`
	return s.bookkeep(ctx, func(c *conn) error {
		for _, d := range list {
			done, err := c.change(`delete from writegate_deliveries`+mine+` and head <= ?5`, d.Tenant, d.Name, sink, d.Claim, d.Position)
			if err == nil && done == 0 {
				err = c.exec(`update writegate_deliveries set position = ?5, attempts = ?6, parked = ?7, error = ?8, due_at = ?9, claim = null`+mine,
					d.Tenant, d.Name, sink, d.Claim, d.Position, d.Attempts, d.Parked, d.Error, sql.NullInt64{Int64: c.after(d.Pause), Valid: d.Pause >= 0})
			}
			if err == nil {
				err = c.exec(resumePruning+` and trimmed < ?`, d.Tenant, d.Name, d.Position)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// isNext holds for the event e that the delivery d is waiting on.
const isNext = ` e.tenant = d.tenant and e.channel = d.channel and e.position = d.position + 1 `

const deliveryFilter = ` ?1 in ('', d.sink) and ?2 in ('', d.tenant) and ?3 in ('', d.channel) and (d.parked or not ?4)
	and (?5 = '' or ?5 = (select public_id from writegate_events e where` + isNext + `)) `

func filterArgs(f store.DeliveryFilter, more ...any) []any {
	return append([]any{f.Sink, f.Tenant, f.Channel, f.OnlyParked, f.EventID}, more...)
}

func (s *sqliteStore) ListDeliveries(ctx context.Context, f store.DeliveryFilter, after store.Delivery, limit int) (list []store.Delivery, err error) {
	const query = `
		select d.tenant, d.channel, sink, d.position, head - d.position, attempts, parked, error, due_at, public_id, name, created_at
		from writegate_deliveries d cross join writegate_events e on` + isNext + `
		where` + deliveryFilter + `and (d.tenant, d.channel, sink) > (?6, ?7, ?8) order by d.tenant, d.channel, sink limit ?9`
	err = s.data.read(ctx, func(c *conn) error {
		return c.each(query, filterArgs(f, after.Tenant, after.Name, after.Sink, limit), func(rows *sql.Rows) error {
			var d store.Delivery
			var due sql.NullInt64
			var since int64
			err := rows.Scan(&d.Tenant, &d.Name, &d.Sink, &d.Position, &d.Waiting, &d.Attempts, &d.Parked, &d.Error, &due, &d.EventID, &d.EventName, &since)
			if d.Since = time.UnixMicro(since); due.Valid {
				d.Due = time.UnixMicro(due.Int64)
			}
			list = append(list, d)
			return err
		})
	})
	return list, err
}

func (s *sqliteStore) ChangeDeliveries(ctx context.Context, how store.DeliveryChange, f store.DeliveryFilter, row store.Audit) (int, error) {
	var n int64
	err := s.data.write(ctx, func(c *conn) (err error) {
		if n, err = changeDeliveries(c, how, f); err != nil {
			return err
		}
		return insertAudit(c, store.NoTenant, row)
	})
	return int(n), err
}

// mend leaves a lease its end, so that the next try cannot overlap one in flight.
func changeDeliveries(c *conn, how store.DeliveryChange, f store.DeliveryFilter) (int64, error) {
	if how == store.RemoveSink {
		if err := c.exec(resumeAllPruning); err != nil {
			return 0, err
		}
		if err := c.exec(`delete from writegate_sinks where name = ?`, f.Sink); err != nil {
			return 0, err
		}
		return c.change(`delete from writegate_deliveries where sink = ?`, f.Sink)
	}
	n, err := c.change(`update writegate_deliveries as d set position = position + ?6, attempts = 0, parked = 0, error = '',
		due_at = iif(claim is null, ?7, due_at), claim = iif(?6, null, claim) where`+deliveryFilter, filterArgs(f, how == store.DiscardDelivery, c.now)...)
	if err == nil && how == store.DiscardDelivery {
		err = c.exec(resumeAllPruning+`and ?1 in ('', tenant) and ?2 in ('', channel)`, f.Tenant, f.Channel)
	}
	if err != nil {
		return 0, err
	}
	return n, c.exec(`delete from writegate_deliveries where position >= head`)
}

func (s *sqliteStore) EventBacklog(ctx context.Context) (l store.EventBacklog, err error) {
	const sinks = `
		select s.name, coalesce(sum(head - d.position), 0), count(sink), coalesce(sum(parked), 0), coalesce(? - min(created_at), 0) * 1000
		from writegate_sinks s left join writegate_deliveries d on d.sink = s.name left join writegate_events e on` + isNext + `
		group by s.name order by s.name`
	err = s.data.read(ctx, func(c *conn) (err error) {
		_, err = c.get(`select count(*), coalesce(? - min(created_at), 0) * 1000 from writegate_outbox`, []any{c.now}, &l.Unnumbered, &l.Age)
		if err == nil {
			l.Sinks, err = gather(c, sinks, []any{c.now}, func(k *store.SinkBacklog) []any { return []any{&k.Name, &k.Events, &k.Channels, &k.Parked, &k.Age} })
		}
		return err
	})
	return l, err
}
