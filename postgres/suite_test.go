package postgres

import (
	"cmp"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/drivertest"
	"github.com/writegate/writegate/internal/pgtest"
)

func TestContract(t *testing.T) {
	setups := map[string]func(*testing.T) (*pgtest.DB, Config){
		"direct":    func(t *testing.T) (*pgtest.DB, Config) { return bothRoles(pgtest.New(t)) },
		"pgbouncer": func(t *testing.T) (*pgtest.DB, Config) { return bothRoles(pgtest.New(t).Pooled(t)) },
		"newest":    func(t *testing.T) (*pgtest.DB, Config) { return bothRoles(pgtest.Newest(t)) },
		"owner only": func(t *testing.T) (*pgtest.DB, Config) {
			db := pgtest.New(t)
			return db, Config{OwnerURL: db.OwnerURL}
		},
		"own pools and schema": func(t *testing.T) (*pgtest.DB, Config) {
			db := pgtest.New(t)
			pgtest.Exec(t, db.OwnerURL, "ALTER DATABASE "+db.Name+" SET default_transaction_isolation = 'repeatable read'")
			return db, Config{OwnerPool: newPool(t, db.OwnerURL), AppPool: newPool(t, db.AppURL), Schema: "Our Gate"}
		},
	}
	for name, setup := range setups {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			drivertest.Run(t, func(t *testing.T) drivertest.Subject {
				db, cfg := setup(t)
				return subject(t, db, cfg)
			})
		})
	}
}

func subject(t *testing.T, db *pgtest.DB, cfg Config) drivertest.Subject {
	tables := map[string]string{"buckets": "rate_buckets", "keys": "idempotency"}
	return drivertest.Subject{
		Store: withNotes(t, db, cfg),
		Twin:  func(t *testing.T) driver.Store { return mustOpen(t, cfg) },
		Count: func(t *testing.T, table string) int {
			name := pgx.Identifier{cmp.Or(cfg.Schema, defaultSchema), cmp.Or(tables[table], table)}
			return pgtest.Value[int](t, db.AdminURL, "SELECT count(*) FROM "+name.Sanitize())
		},
	}
}

func newPool(t *testing.T, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), url+"&pool_max_conns=6")
	must(t, err)
	t.Cleanup(pool.Close)
	return pool
}
