package sqlite

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

func (s *sqliteStore) CanRelay() bool { return true }

// listenEvery is how often Listen looks at the files. A look reads three pages, and takes no lock.
const listenEvery = 15 * time.Millisecond

// Announce does nothing: the other processes see the change in the file.
func (s *sqliteStore) Announce(context.Context, string) error { return nil }

func (s *sqliteStore) Listen(ctx context.Context, hear func(hint string)) error {
	for seen, seenLive := int64(-1), int64(-1); task.Sleep(ctx, listenEvery); {
		var tick int64
		var unnumbered bool
		if err := s.data.read(ctx, func(c *conn) error {
			_, err := c.get(`select tick, exists (select 1 from writegate_outbox) from writegate_relay`, nil, &tick, &unnumbered)
			return err
		}); err != nil {
			return err
		}
		if unnumbered {
			hear(store.HintCommitted)
		}
		if tick != seen {
			seen = tick
			hear(store.HintNumbered)
		}
		live, _, err := s.ReadLiveTicks(ctx, 0, 0)
		if err != nil {
			return err
		}
		if live != seenLive {
			seenLive = live
			hear(store.HintLive)
		}
	}
	return ctx.Err()
}

// bookkeep is a write of the relay's. It does not wait for the disk: after a power
// cut the same rows get the same positions again, and a delivery is at worst repeated.
func (s *sqliteStore) bookkeep(ctx context.Context, fn func(*conn) error) error {
	return s.data.writer.run(ctx, syncNormal, fn)
}

// ifAny is bookkeep, unless the query has no row. With nothing to do there is no
// need to queue behind an action.
func (s *sqliteStore) ifAny(ctx context.Context, query string, args []any, fn func(*conn) error) error {
	var found bool
	err := s.data.read(ctx, func(c *conn) error {
		_, err := c.get(`select exists (`+query+`)`, args, &found)
		return err
	})
	if err != nil || !found {
		return err
	}
	return s.bookkeep(ctx, fn)
}

// gather returns a query's rows. fields names the columns' places.
func gather[T any](c *conn, query string, args []any, fields func(*T) []any) (list []T, err error) {
	err = c.each(query, args, func(rows *sql.Rows) error {
		list = append(list, *new(T))
		return rows.Scan(fields(&list[len(list)-1])...)
	})
	return list, err
}

// asJSON lets one statement take a list. Its values always encode.
func asJSON[T any](list []T) string {
	if len(list) == 0 {
		return "[]"
	}
	data, _ := json.Marshal(list)
	return string(data)
}

func (s *sqliteStore) NumberEvents(ctx context.Context, most store.Batch) (rows int, more bool, err error) {
	err = s.ifAny(ctx, `select 1 from writegate_outbox`, nil, func(c *conn) error {
		var last int64
		var size int
		err := c.each(`select id, octet_length(data) from writegate_outbox order by id limit ?`, []any{most.Events + 1}, func(r *sql.Rows) error {
			if more = rows == most.Events || size >= most.Bytes; more {
				return nil
			}
			var n int
			err := r.Scan(&last, &n)
			rows, size = rows+1, size+n
			return err
		})
		if err != nil || rows == 0 {
			return err
		}
		return number(c, last)
	})
	return rows, more, err
}

// number moves the outbox's rows up to an id. "cross join" fixes the order of a join.
func number(c *conn, last int64) error {
	const spans = `
		select o.tenant, o.channel, coalesce(c.head, (select channel_floor from writegate_relay)) as before, n, oldest
		from (select tenant, channel, count(*) as n, min(created_at) as oldest from writegate_outbox
			where id <= ?1 and channel != '' group by tenant, channel) o
		left join writegate_channels c on c.tenant = o.tenant and c.channel = o.channel`
	type span struct {
		store.Mark
		count, oldest int64
	}
	list, err := gather(c, spans, []any{last}, func(s *span) []any { return []any{&s.Tenant, &s.Name, &s.Position, &s.count, &s.oldest} })
	if err != nil {
		return err
	}
	keys, rows := make([]int64, len(list)), make([][]any, len(list))
	for i, s := range list {
		keys[i], rows[i] = s.Key(), []any{s.Tenant, s.Name, s.Position, s.Position + s.count, s.oldest}
	}
	encoded := asJSON(rows)
	for _, step := range []struct {
		query string
		args  []any
	}{
		{`insert into writegate_channels select value ->> 0, value ->> 1, value ->> 2, value ->> 2, value ->> 3, value ->> 4, ?2
			from jsonb_each(?1) where true
			on conflict do update set head = excluded.head, oldest_at = coalesce(oldest_at, excluded.oldest_at), used_at = ?2`, []any{encoded, c.now}},
		{`insert into writegate_deliveries (tenant, channel, sink, position, head, due_at)
			select value ->> 0, value ->> 1, name, value ->> 2, value ->> 3, ?2 from writegate_sinks cross join jsonb_each(?1) where true
			on conflict do update set head = excluded.head`, []any{encoded, c.now}},
		{`insert into writegate_events
			select o.tenant, o.channel, c.head + 1 - back, public_id, name, created_at, trace, data
			from (select id, row_number() over (partition by tenant, channel order by id desc) as back
				from writegate_outbox where id <= ? and channel != '') n
			cross join writegate_outbox o on o.id = n.id
			cross join writegate_channels c on c.tenant = o.tenant and c.channel = o.channel`, []any{last}},
		{`update writegate_relay set tick = tick + 1`, nil},
		{`insert into writegate_ticks select tick, ?, (select json_group_array(distinct value)
			from writegate_outbox o, json_each(o.data) where o.id <= ? and o.channel = '') from writegate_relay`, []any{asJSON(keys), last}},
		{`delete from writegate_outbox where id <= ?`, []any{last}},
	} {
		if err := c.exec(step.query, step.args...); err != nil {
			return err
		}
	}
	return nil
}

func (s *sqliteStore) ReadTicks(ctx context.Context, after int64) (t store.Ticks, err error) {
	err = s.data.read(ctx, func(c *conn) error {
		var oldest int64
		_, err := c.get(`select id, tick, coalesce((select created_at from writegate_outbox order by id limit 1), ?) from writegate_relay`,
			[]any{c.now}, &t.Database, &t.To, &oldest)
		if err != nil {
			return err
		}
		t.From, t.Lag = min(max(after, t.To-store.KeptTicks, 0), t.To), c.until(oldest).Abs()
		key := func(k *int64) []any { return []any{k} }
		if t.Channels, err = gather(c, `select distinct value from writegate_ticks, json_each(channels) where tick > ?`, []any{t.From}, key); err != nil {
			return err
		}
		t.Tags, err = gather(c, `select distinct value from writegate_ticks, json_each(tags) where tick > ?`, []any{t.From}, key)
		return err
	})
	return t, err
}

func (s *sqliteStore) ReadChannels(ctx context.Context, from []store.Mark, most store.Batch) ([]store.Page, error) {
	pages := make([]store.Page, len(from))
	return pages, s.data.read(ctx, func(c *conn) error {
		for i, m := range from {
			if err := readPage(c, m, most, &pages[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

var errPageFull = errors.New("the page is full")

// readPage takes two statements. In a join, SQLite would sort the events with their data
// before it returned the first, however few of them fit on the page.
func readPage(c *conn, m store.Mark, most store.Batch, p *store.Page) error {
	_, err := c.get(`select coalesce(base, channel_floor), coalesce(trimmed, channel_floor), coalesce(head, channel_floor)
		from writegate_relay left join writegate_channels on tenant = ? and channel = ?`, []any{m.Tenant, m.Name}, &p.Base, &p.Trimmed, &p.Head)
	if err != nil || m.Position >= p.Head {
		return err
	}
	const query = `select position, public_id, name, data, trace from writegate_events
		where tenant = ? and channel = ? and position > ? and position <= ? order by position`
	size := 0
	err = c.each(query, []any{m.Tenant, m.Name, m.Position, max(m.Position, p.Trimmed) + int64(most.Events)}, func(rows *sql.Rows) error {
		e := store.Numbered{Event: store.Event{Channel: m.Name}}
		if err := rows.Scan(&e.Position, &e.ID, &e.Name, &e.Data, &e.Trace); err != nil {
			return err
		}
		if p.Events, size = append(p.Events, e), size+len(e.Data); size >= most.Bytes {
			return errPageFull
		}
		return nil
	})
	if errors.Is(err, errPageFull) {
		return nil
	}
	return err
}

func (s *sqliteStore) EndedSessions(ctx context.Context, ids []string) (map[string]bool, error) {
	const query = `select value, revoked_at is not null from json_each(?) asked left join writegate_sessions s on s.id = asked.value
		where s.id is null or revoked_at is not null or expires_at <= ?`
	ended := map[string]bool{}
	return ended, s.control.read(ctx, func(c *conn) error {
		return c.each(query, []any{asJSON(ids), c.now}, func(rows *sql.Rows) error {
			var id string
			var revoked bool
			err := rows.Scan(&id, &revoked)
			ended[id] = revoked
			return err
		})
	})
}
