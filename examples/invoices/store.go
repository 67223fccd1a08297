package main

import (
	"context"
	"os"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/postgres"
	"github.com/writegate/writegate/sqlite"
)

const schema = `CREATE TABLE IF NOT EXISTS invoices (
	tenant_id text NOT NULL,
	number    text NOT NULL,
	email     text NOT NULL,
	cents     bigint NOT NULL,
	paid      boolean NOT NULL DEFAULT false,
	PRIMARY KEY (tenant_id, number)
);`

// openStore also returns the SQL that sets up the service's table there.
func openStore(ctx context.Context) (writegate.Store, string, error) {
	owner, app := os.Getenv("WRITEGATE_DATABASE_URL"), os.Getenv("WRITEGATE_DB_APP_URL")
	if owner == "" && app == "" {
		store, err := sqlite.Open(ctx, "writegate.db")
		return store, schema, err
	}
	store, err := postgres.Open(ctx, postgres.Config{OwnerURL: owner, AppURL: app})
	return store, schema + postgres.PolicySQL(postgres.Table{Name: "invoices"}), err
}

func createTables(ctx context.Context, gate *writegate.Gate, ddl string) error {
	return gate.System(ctx, "create tables", func(ctx context.Context, db writegate.DB) error {
		_, err := db.Tx().ExecContext(ctx, ddl)
		return err
	})
}
