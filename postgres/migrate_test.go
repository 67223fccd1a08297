package postgres

import (
	"context"
	"database/sql"
	"io/fs"
	"strings"
	"sync"
	"testing"

	"github.com/pressly/goose/v3"

	"github.com/writegate/writegate/internal/pgtest"
)

func TestOpenNamesTheRemedyForTheSchema(t *testing.T) {
	t.Parallel()
	db, cfg := bothRoles(pgtest.New(t))
	wantText(t, openError(t, cfg), "is behind, with 0 of", "writegate migrate")
	wantEqual(t, "Open made the schema", pgtest.Value[bool](t, db.AdminURL, `SELECT to_regnamespace('writegate') IS NOT NULL`), false)

	pgtest.Exec(t, db.OwnerURL, migrationTexts(t, "")[0])
	wantText(t, openError(t, cfg), "is behind, with 1 of", "writegate migrate")

	must(t, Migrate(t.Context(), Config{OwnerURL: db.OwnerURL}))
	wantText(t, openError(t, cfg), "lacks access", "grant_access('"+db.App+"')")

	must(t, Migrate(t.Context(), cfg))
	pgtest.Exec(t, db.OwnerURL, "REVOKE INSERT ON writegate.audit FROM "+db.App)
	wantText(t, openError(t, cfg), "lacks INSERT on audit", "writegate migrate")

	must(t, Migrate(t.Context(), cfg))
	pgtest.Exec(t, db.OwnerURL, "INSERT INTO writegate.migrations VALUES (9999)")
	must(t, openError(t, cfg))
}

func TestNodesMigrateAtOnce(t *testing.T) {
	t.Parallel()
	db, cfg := bothRoles(pgtest.New(t))
	pgtest.Exec(t, db.OwnerURL, "ALTER DATABASE "+db.Name+" SET default_transaction_isolation = 'serializable'")
	cfg.Migrate = true
	var nodes sync.WaitGroup
	for range 5 {
		nodes.Go(func() {
			if err := openError(t, cfg); err != nil {
				t.Error(err)
			}
		})
	}
	nodes.Wait()
}

func TestMigrateInASchemaMadeByAnAdministrator(t *testing.T) {
	t.Parallel()
	db, cfg := bothRoles(pgtest.New(t))
	pgtest.Exec(t, db.AdminURL, "REVOKE CREATE ON DATABASE "+db.Name+" FROM "+db.Owner)
	wantText(t, Migrate(t.Context(), cfg), "CREATE on the database")
	pgtest.Exec(t, db.AdminURL, "CREATE SCHEMA writegate AUTHORIZATION "+db.Owner)
	must(t, Migrate(t.Context(), cfg))
}

func TestOtherToolsApplyTheMigrations(t *testing.T) {
	t.Parallel()
	db, cfg := bothRoles(pgtest.New(t))
	tools := map[string]func(schema string){
		// psql and golang-migrate send a file as it is.
		"as_text": func(schema string) {
			for _, text := range migrationTexts(t, schema) {
				pgtest.Exec(t, db.OwnerURL, text)
				pgtest.Exec(t, db.OwnerURL, text)
			}
		},
		"by_goose": func(schema string) {
			conn, err := sql.Open("pgx", db.OwnerURL)
			must(t, err)
			defer conn.Close()
			files, err := Migrations(schema)
			must(t, err)
			provider, err := goose.NewProvider(goose.DialectPostgres, conn, files)
			must(t, err)
			_, err = provider.Up(context.Background())
			must(t, err)
		},
	}
	for schema, apply := range tools {
		apply(schema)
		pgtest.Exec(t, db.OwnerURL, "SELECT "+schema+".grant_access('"+db.App+"')")
		cfg.Schema = schema
		must(t, openError(t, cfg))
	}
}

func TestALaterMigrationGrantsToRememberedRoles(t *testing.T) {
	t.Parallel()
	db, cfg := bothRoles(pgtest.New(t))
	texts := migrationTexts(t, "")
	pgtest.Exec(t, db.OwnerURL, texts[0]+"SELECT writegate.grant_access('"+db.App+"');")
	pgtest.Exec(t, db.OwnerURL, strings.Join(texts[1:], ""))
	must(t, openError(t, cfg))
}

func migrationTexts(t *testing.T, schema string) (texts []string) {
	files, err := Migrations(schema)
	must(t, err)
	names, err := fs.Glob(files, "[0-9][0-9][0-9][0-9]_*.up.sql")
	must(t, err)
	for _, name := range names {
		text, err := fs.ReadFile(files, name)
		must(t, err)
		texts = append(texts, string(text))
	}
	return texts
}
