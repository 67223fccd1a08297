package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/store"
)

func (s *pgStore) WriteLive(ctx context.Context, rows []store.LiveRow) error {
	var tenants, names, texts []string
	var keys []int64
	for _, r := range rows {
		tenants, names, texts, keys = append(tenants, r.Tenant), append(names, r.Name), append(texts, r.Text), append(keys, r.Key())
	}
	return s.control(ctx, s.observing(), func(b *pgx.Batch) {
		b.Queue(s.sql(`SELECT @schema@.write_live($1::text[], $2::text[], $3::text[], $4::bigint[], $5::bigint)`),
			tenants, names, texts, keys, store.LiveLife.Microseconds())
	})
}

const (
	liveHeadSQL  = `SELECT coalesce(max(tick), 0) FROM @schema@.live_ticks`
	liveTicksSQL = `SELECT tick, channels, bytes FROM @schema@.live_ticks
		WHERE tick > greatest($1::bigint, (` + liveHeadSQL + `) - $2::bigint) ORDER BY tick LIMIT $3::integer`
)

// ReadLiveTicks reads the head last, so that no tick is above it.
func (s *pgStore) ReadLiveTicks(ctx context.Context, after int64, limit int) (head int64, ticks []store.LiveTick, err error) {
	err = s.control(ctx, s.observing(), func(b *pgx.Batch) {
		b.Queue(s.sql(liveTicksSQL), after, store.KeptLiveTicks, limit).
			Query(gather(&ticks, func(t *store.LiveTick) []any { return []any{&t.Tick, &t.Channels, &t.Bytes} }))
		b.Queue(s.sql(liveHeadSQL)).QueryRow(into(&head))
	})
	return head, ticks, err
}

func (s *pgStore) ReadLive(ctx context.Context, channels []store.Channel, after, to int64) (list []store.LiveRow, err error) {
	tenants, names := make([]string, len(channels)), make([]string, len(channels))
	for i, c := range channels {
		tenants[i], names[i] = c.Tenant, c.Name
	}
	err = s.control(ctx, s.observing(), func(b *pgx.Batch) {
		const query = `SELECT * FROM @schema@.read_live($1::text[], $2::text[], $3::bigint, $4::bigint)`
		b.Queue(s.sql(query), tenants, names, after, to).Query(func(rows pgx.Rows) error {
			var i int
			var r store.LiveRow
			_, err := pgx.ForEachRow(rows, []any{&i, &r.Tick, &r.Text}, func() error {
				r.Channel = channels[i]
				list = append(list, r)
				return nil
			})
			return err
		})
	})
	return list, err
}
