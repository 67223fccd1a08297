package join

import (
	"context"
	"database/sql"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/postgres"
)

type work = func(context.Context, wg.DB) error

// own is a transaction of the service's.
type own struct {
	join             func(ctx context.Context, g *wg.Gate, tenant string, fn work) error
	scan             func(query string, into ...any) error
	commit, rollback func() error
}

func (o own) value(t *testing.T, expression string) (value string) {
	t.Helper()
	testkit.Must(t, o.scan("SELECT ("+expression+")::text", &value))
	return value
}

type beginner func(t *testing.T, url string) own

func eachDriver(t *testing.T, test func(*testing.T, beginner)) {
	t.Parallel()
	for name, begin := range map[string]beginner{"pq": beginPQ, "stdlib": beginSQL("pgx"), "pgx": beginPgx} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, begin)
		})
	}
}

// beginPQ leaves out pgx's parameters. binary_parameters is what lib/pq needs behind PgBouncer.
func beginPQ(t *testing.T, address string) own {
	u, err := url.Parse(address)
	testkit.Must(t, err)
	pooled := u.Query().Has("default_query_exec_mode")
	if u.RawQuery = "sslmode=disable"; pooled {
		u.RawQuery += "&binary_parameters=yes"
	}
	return beginSQL("postgres")(t, u.String())
}

func beginSQL(driver string) beginner {
	return func(t *testing.T, url string) own {
		db, err := sql.Open(driver, url)
		testkit.Must(t, err)
		tx, err := db.BeginTx(context.Background(), nil)
		testkit.Must(t, err)
		t.Cleanup(func() { _ = tx.Rollback(); _ = db.Close() })
		return own{
			join: func(ctx context.Context, g *wg.Gate, tenant string, fn work) error {
				return postgres.Join(ctx, g, tx, tenant, fn)
			},
			scan:   func(query string, into ...any) error { return tx.QueryRowContext(t.Context(), query).Scan(into...) },
			commit: tx.Commit, rollback: tx.Rollback,
		}
	}
}

func beginPgx(t *testing.T, url string) own {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, url)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = conn.Close(ctx) })
	tx, err := conn.Begin(ctx)
	testkit.Must(t, err)
	return own{
		join: func(ctx context.Context, g *wg.Gate, tenant string, fn work) error {
			return postgres.JoinPgx(ctx, g, tx, tenant, fn)
		},
		scan:   func(query string, into ...any) error { return tx.QueryRow(ctx, query).Scan(into...) },
		commit: func() error { return tx.Commit(ctx) }, rollback: func() error { return tx.Rollback(ctx) },
	}
}
