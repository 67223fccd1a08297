package sqlite

import (
	"context"
	"database/sql"

	"github.com/writegate/writegate/internal/store"
)

// WriteLive also deletes more expired rows than it adds. A busy minute's rows would
// otherwise grow the file, and keep logins waiting while they are swept.
func (s *sqliteStore) WriteLive(ctx context.Context, rows []store.LiveRow) error {
	return s.control.write(ctx, func(c *conn) error {
		for _, r := range rows {
			const insert = `insert into writegate_live_events (tenant, channel, expires_at, events) values (?, ?, ?, ?)`
			if err := c.exec(insert, r.Tenant, r.Name, c.after(store.LiveLife), r.Text); err != nil {
				return err
			}
		}
		return c.exec(`delete from writegate_live_events where tick in (select tick from writegate_live_events where expires_at <= ? limit ?)`,
			c.now, 2*len(rows))
	})
}

func (s *sqliteStore) ReadLiveTicks(ctx context.Context, after int64, limit int) (head int64, ticks []store.LiveTick, err error) {
	err = s.control.read(ctx, func(c *conn) error {
		_, err := c.get(`select seq from sqlite_sequence where name = 'writegate_live_events'`, nil, &head)
		if err != nil || head <= after || limit == 0 {
			return err
		}
		const query = `select tick, tenant, channel, octet_length(events) from writegate_live_events where tick > ? order by tick limit ?`
		return c.each(query, []any{max(after, head-store.KeptLiveTicks), limit}, func(rows *sql.Rows) error {
			var t store.LiveTick
			var channel store.Channel
			err := rows.Scan(&t.Tick, &channel.Tenant, &channel.Name, &t.Bytes)
			t.Channels = []int64{channel.Key()}
			ticks = append(ticks, t)
			return err
		})
	})
	return head, ticks, err
}

func (s *sqliteStore) ReadLive(ctx context.Context, channels []store.Channel, after, to int64) (rows []store.LiveRow, err error) {
	const query = `select tenant, channel, tick, events from writegate_live_events
		where tick > ? and tick <= ? and (tenant, channel) in (select value ->> 'Tenant', value ->> 'Name' from json_each(?)) order by tick`
	err = s.control.read(ctx, func(c *conn) (err error) {
		rows, err = gather(c, query, []any{after, to, asJSON(channels)}, func(r *store.LiveRow) []any { return []any{&r.Tenant, &r.Name, &r.Tick, &r.Text} })
		return err
	})
	return rows, err
}
