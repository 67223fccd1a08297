package cli_test

import (
	"strings"
	"testing"

	"github.com/writegate/writegate/internal/testkit/demotest"
	"github.com/writegate/writegate/internal/testkit/pgtest"
)

// recipe returns the shell block of docs/operating.md that starts with a comment.
func recipe(t *testing.T, comment string) string {
	for _, block := range recipes(t, "Backing up PostgreSQL") {
		if strings.HasPrefix(block, "# "+comment) {
			return block
		}
	}
	t.Fatalf("the page has no block that starts with %q", comment)
	return ""
}

func TestTheManualsRecipesRestorePostgreSQL(t *testing.T) {
	t.Parallel()
	folder := demotest.NewSite(t)
	at := func(db *pgtest.DB) *demotest.Site {
		return folder.With("WRITEGATE_DATABASE_URL="+db.OwnerURL, "WRITEGATE_DB_APP_URL="+db.AppURL, "WRITEGATE_SECRET="+longSecret)
	}
	source := pgtest.New(t)
	ada := at(source).Start(t).Login(t, "ada")
	guild := ada.CreateGuild(t)
	const change = `{"expected_revision":0}`
	ada.Patch(t, guild, "k", change).Want(t, 200, "")
	pgtest.Exec(t, source.OwnerURL, "REVOKE DELETE ON writegate_demo.guilds FROM "+source.App)
	at(source).Shell(t, recipe(t, "Back up")).Want(t, 0)

	works := func(db *pgtest.DB) {
		back := ada.At(at(db).Start(t))
		same(t, "replayed", back.Patch(t, guild, "k", change).Want(t, 200, "").Header.Get("Idempotent-Replayed"), "true")
		back.Patch(t, guild, "next", `{"expected_revision":1}`).Want(t, 200, "")
		same(t, "may delete", pgtest.Value[bool](t, db.AppURL, `SELECT has_table_privilege('writegate_demo.guilds', 'DELETE')`), false)
		demotest.Eventually(t, "the owner relays the events", func() bool {
			return pgtest.Value[bool](t, db.AdminURL, `SELECT NOT EXISTS (SELECT FROM writegate.outbox)`)
		})
	}

	twin := *pgtest.New(t)
	pgtest.Exec(t, twin.AdminURL, "ALTER DATABASE "+twin.Name+" OWNER TO "+source.Owner)
	moved := strings.NewReplacer("/"+source.Name+"?", "/"+twin.Name+"?")
	twin.OwnerURL, twin.AppURL = moved.Replace(source.OwnerURL), moved.Replace(source.AppURL)
	at(&twin).Shell(t, recipe(t, "Restore with the same roles")).Want(t, 0, "No failures")
	works(&twin)

	// This server has neither of the backup's roles.
	other := pgtest.StartServer(t).NewDB(t)
	named := at(other).Shell(t, recipe(t, "Restore with other roles")).Want(t, 1, "failure [table-grants] writegate_demo.guilds")
	same(t, "migrate and doctor both name it", strings.Count(named.Stdout, "[table-grants] writegate_demo.guilds\n"), 2)
	for _, f := range decoded[diagnosis](t, at(other).Run(t, "doctor", "--json")).Findings {
		if f.Check == "table-grants" {
			grants := strings.ReplaceAll(f.Remedy, "--      GRANT", "GRANT")
			pgtest.Exec(t, other.OwnerURL, strings.Replace(grants, ", DELETE ON writegate_demo.guilds ", " ON writegate_demo.guilds ", 1))
		}
	}
	at(other).Run(t, "doctor").Want(t, 0, "No failures")
	works(other)
}

func TestTheManualsRecipeTakesForceOffWithPsql(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	site := demotest.NewSite(t, "WRITEGATE_DATABASE_URL="+db.OwnerURL)
	site.Run(t, "migrate").Want(t, 0)
	pgtest.Exec(t, db.OwnerURL, `ALTER TABLE writegate.audit FORCE ROW LEVEL SECURITY; ALTER TABLE writegate.turns FORCE ROW LEVEL SECURITY`)
	site.Shell(t, recipe(t, "Back up")).Want(t, 1, "row-level security")
	site.Shell(t, recipe(t, "Take FORCE off")).Want(t, 0)
	site.Shell(t, recipe(t, "Back up")).Want(t, 0)
}
