package demo

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/postgres"
)

// A table has its tenant in the column guild_id. Every key must include that
// column: a key that spans tenants tells one of them what another has stored.
type table struct{ name, columns string }

func (c Config) gateSchema() string { return cmp.Or(c.Schema, "writegate") }
func (c Config) demoSchema() string { return c.gateSchema() + "_demo" }

// newDialect lets one query text serve both stores. On PostgreSQL it names the
// schemas, because the two roles may have different search paths.
func newDialect(c Config) *strings.Replacer {
	if !c.Postgres {
		return strings.NewReplacer("demo.", "demo_")
	}
	return strings.NewReplacer("demo.", quote(c.demoSchema())+".", "current_tenant()", quote(c.gateSchema())+".current_tenant()")
}

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// sql adapts a query, which calls a table demo.NAME, to the store.
func (a *App) sql(query string) string { return a.dialect.Replace(query) }

// prepareTables leaves existing tables alone, so that a starting process locks
// nothing that a running one needs.
func (a *App) prepareTables(ctx context.Context, tables ...table) error {
	for _, t := range tables {
		err := a.gate.Read(ctx, "", func(ctx context.Context, db writegate.DB) error {
			_, err := db.Tx().ExecContext(ctx, a.sql(`SELECT 1 FROM demo.`+t.name+` LIMIT 0`))
			if err == nil && !a.config.Postgres {
				err = db.Tx().QueryRowContext(ctx, a.sql(`SELECT 1 FROM writegate_tenant_tables WHERE name = 'demo.`+t.name+`'`)).Scan(new(int))
			}
			return err
		})
		if err == nil {
			continue
		}
		if !a.config.Migrate {
			return fmt.Errorf("the demo cannot read its table %s: %w; start it once with the owner's URL in WRITEGATE_DATABASE_URL", t.name, err)
		}
		if err := a.createTable(ctx, t); err != nil {
			return fmt.Errorf("the demo cannot create its table %s: %w", t.name, err)
		}
	}
	return nil
}

func (a *App) createTable(ctx context.Context, t table) error {
	create := a.sql(`CREATE TABLE IF NOT EXISTS demo.` + t.name + ` (` + t.columns + `)`)
	statements := []string{create, a.sql(`INSERT OR REPLACE INTO writegate_tenant_tables VALUES ('demo.` + t.name + `', 'guild_id')`)}
	if c := a.config; c.Postgres {
		statements = []string{
			// IF NOT EXISTS alone does not keep two starting processes apart.
			`SELECT pg_advisory_xact_lock(hashtextextended('writegate demo', 0))`,
			`CREATE SCHEMA IF NOT EXISTS ` + quote(c.demoSchema()),
			create,
			postgres.PolicySQL(postgres.Table{Schema: c.demoSchema(), Name: t.name, TenantColumn: "guild_id", GateSchema: c.Schema}),
		}
	}
	return a.gate.System(ctx, "create the demo's table "+t.name, func(ctx context.Context, db writegate.DB) error {
		for _, statement := range statements {
			if _, err := db.Tx().ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
}
