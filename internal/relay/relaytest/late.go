package relaytest

import (
	"context"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/rig"
)

// Uncommitted is Emit on PostgreSQL, for an event that has its id but commits only later.
func Uncommitted(t testing.TB, s rig.Site, channel string, number int) (commit func()) {
	t.Helper()
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, s.OwnerURL)
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, conn.Close(ctx)) })
	tx, err := conn.Begin(ctx)
	rig.Must(t, err)
	_, err = tx.Exec(ctx, `INSERT INTO writegate.outbox (public_id, tenant, channel, name, data) VALUES (gen_random_uuid(), 'acme', $1, 'said', $2)`,
		channel, strconv.Itoa(number))
	rig.Must(t, err)
	return func() { rig.Must(t, tx.Commit(ctx)) }
}
