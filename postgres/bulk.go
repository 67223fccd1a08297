package postgres

import (
	"context"

	"github.com/writegate/writegate/internal/store"
)

// partBytes bounds the events, and the turns, of one round trip. pgx and the server
// each hold several copies of a statement's parameters, and refuse over 1 GiB of them.
const partBytes = 1 << 20

// sendBulk writes events and turns ahead, a part at a time, and returns the records
// with the last part of each. An ordinary write has only that part.
func (t *tx) sendBulk(ctx context.Context, r store.Records) (_ store.Records, err error) {
	r.Events, err = sendParts(r.Events, func(e store.Event) int { return len(e.Data) + len(e.Channel) }, func(part []store.Event) error {
		_, err := t.conn.Exec(ctx, t.store.sql(addEventsSQL), r.Tenant, eventFields(part))
		return err
	})
	if err == nil {
		r.Turns, err = sendParts(r.Turns, turnBytes, func(part []store.NewTurn) error {
			_, err := t.conn.Exec(ctx, t.store.sql(startTurnsSQL), r.Tenant, turnFields(part))
			return err
		})
	}
	return r, err
}

// Without a claim and an audit row, finish only adds the events.
const addEventsSQL = `SELECT @schema@.finish($1::text, NULL, NULL, NULL, NULL, NULL, $1::text, NULL, $2::text[])`

func turnBytes(t store.NewTurn) int { return len(t.Input) }

// sendParts sends all parts of a list but the last, which it returns.
func sendParts[T any](list []T, size func(T) int, send func([]T) error) ([]T, error) {
	first, bytes := 0, 0
	for i, item := range list {
		if bytes >= partBytes {
			if err := send(list[first:i]); err != nil {
				return nil, err
			}
			first, bytes = i, 0
		}
		bytes += size(item)
	}
	return list[first:], nil
}
