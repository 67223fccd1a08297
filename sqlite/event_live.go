package sqlite

import (
	"context"
	"slices"

	"github.com/writegate/writegate/internal/store"
)

// WriteLive also deletes more expired rows than it adds. A busy minute's rows would
// otherwise grow the file, and keep logins waiting while they are swept.
func (s *sqliteStore) WriteLive(ctx context.Context, rows []store.LiveRow) error {
	return s.control.write(ctx, func(c *conn) error {
		for _, r := range rows {
			const insert = `insert into writegate_live_events (key, tenant, channel, expires_at, events) values (?, ?, ?, ?, ?)`
			if err := c.exec(insert, r.Key(), r.Tenant, r.Name, c.after(store.LiveLife), r.Text); err != nil {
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
		ticks, err = gather(c, `select tick, key, octet_length(events) from writegate_live_events where tick > ? order by tick limit ?`,
			[]any{max(after, head-store.KeptLiveTicks), limit}, func(t *store.LiveTick) []any {
				t.Channels = make([]int64, 1)
				return []any{&t.Tick, &t.Channels[0], &t.Bytes}
			})
		return err
	})
	return head, ticks, err
}

func (s *sqliteStore) ReadLive(ctx context.Context, channels []store.Channel, after, to int64) (rows []store.LiveRow, err error) {
	keys, asked := make([]int64, len(channels)), map[store.Channel]bool{}
	for i, c := range channels {
		keys[i], asked[c] = c.Key(), true
	}
	err = s.control.read(ctx, func(c *conn) (err error) {
		const query = `select tenant, channel, tick, events from writegate_live_events
			where tick > ? and tick <= ? and key in (select value from json_each(?)) order by tick`
		rows, err = gather(c, query, []any{after, to, asJSON(keys)}, func(r *store.LiveRow) []any { return []any{&r.Tenant, &r.Name, &r.Tick, &r.Text} })
		return err
	})
	// Two channels may share a key.
	return slices.DeleteFunc(rows, func(r store.LiveRow) bool { return !asked[r.Channel] }), err
}
