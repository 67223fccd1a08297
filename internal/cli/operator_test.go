package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/writegate/writegate/internal/testkit/demotest"
	"github.com/writegate/writegate/internal/testkit/pgtest"
	"github.com/writegate/writegate/operator"
)

func TestMaintenanceAndBlocksReachARunningDemo(t *testing.T) {
	demotest.EachStore(t, func(t *testing.T, site *demotest.Site) {
		ada := site.Start(t).Login(t, "ada")
		guild := ada.CreateGuild(t)
		path := demotest.SettingsPath(guild)
		type state struct{ On bool }

		site.Run(t, "maintenance", "on", "--reason", "moving house", "--for", "1h").Want(t, 0)
		ada.Get(t, path).Want(t, 503, "maintenance")
		site.Run(t, "maintenance").Want(t, 0, "moving house")
		same(t, "on", decoded[state](t, site.Run(t, "maintenance", "status", "--json")).On, true)
		site.Run(t, "maintenance", "off").Want(t, 0)
		same(t, "on", decoded[state](t, site.Run(t, "maintenance", "--json")).On, false)

		for kind, subject := range map[string]string{"user": "ada", "actor": "user:ada", "tenant": guild, "network": "127.0.0.0/8"} {
			same(t, kind, decoded[state](t, site.Run(t, "block", "add", kind, subject, "--reason", "spam", "--json")).On, true)
			ada.Get(t, path).Want(t, 403, "blocked")
			site.Run(t, "block", "remove", kind, subject).Want(t, 0, subject, "off")
			ada.Get(t, path).Want(t, 200, "")
		}
		site.Run(t, "audit").Want(t, 0, "writegate.policy.set", "moving house")
		site.Run(t, "block", "add", "network", "here", "--reason", "spam").Want(t, 1, "not an address")
		site.Run(t, "block", "add", "user", "ada", "--reason", " ").Want(t, 1, "the reason is required")
		site.Run(t, "audit", "--cursor", "x").Want(t, 1, "the cursor is malformed")
		site.Run(t, "block", "add", "user", "ada", "--reason", "x", "--for=0s").Want(t, 2, "--for")
		site.Run(t, "block", "add", "user", "eve", "--reason", "a\u202eb").Want(t, 0, `"a\u202eb"`)
	})
}

func TestAuditPagesThroughATenant(t *testing.T) {
	demotest.EachStore(t, func(t *testing.T, site *demotest.Site) {
		ada := site.Start(t).Login(t, "ada")
		guild := ada.CreateGuild(t)
		ada.Patch(t, guild, "k", `{"expected_revision":0}`).Want(t, 200, "")
		type page struct {
			Rows []operator.AuditRow
			Next string
		}
		var cursor string
		for _, want := range []string{"guild.settings.update", "guild.create"} {
			got := decoded[page](t, site.Run(t, "audit", guild, "--json", "--limit=1", "--cursor="+cursor).Want(t, 0))
			if cursor = got.Next; len(got.Rows) != 1 || got.Rows[0].Action != want {
				t.Fatalf("want %s, got %+v", want, got)
			}
		}
		site.Run(t, "audit", guild).Want(t, 0, "user:ada", "guild:"+guild, "committed", `"revision"`)
	})
}

func TestAnOperatorsTypoMakesNoDatabase(t *testing.T) {
	t.Parallel()
	site := demotest.NewSite(t)
	site.Run(t, "maintenance", "on", "--reason", "x", "--data", "typo").Want(t, 1, "there is no database", "--data")
	if _, err := os.Stat(site.Path("typo")); err == nil {
		t.Error("the folder was made")
	}
}

func TestSeveralMigrateAtOnce(t *testing.T) {
	t.Parallel()
	race := func(t *testing.T, site *demotest.Site) {
		var all sync.WaitGroup
		for range 4 {
			all.Go(func() { site.Run(t, "migrate").Want(t, 0, "up to date") })
		}
		all.Wait()
		site.Run(t, "audit").Want(t, 0)
	}
	t.Run("sqlite", func(t *testing.T) { race(t, demotest.NewSite(t)) })
	t.Run("postgres", func(t *testing.T) { race(t, bothRoles(t, pgtest.New(t))) })
}

func bothRoles(t *testing.T, db *pgtest.DB) *demotest.Site {
	return demotest.NewSite(t, "WRITEGATE_DATABASE_URL="+db.OwnerURL, "WRITEGATE_DB_APP_URL="+db.AppURL)
}

func psql(t *testing.T, url, script string) {
	t.Helper()
	cmd := exec.Command(filepath.Join(os.Getenv("WRITEGATE_TEST_POSTGRES_BIN"), "psql"), "-Xq", "-v", "ON_ERROR_STOP=1", url)
	cmd.Stdin = strings.NewReader(script)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("psql: %v\n%s", err, out)
	}
}

func TestPsqlAppliesThePrintedMigrations(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	site := bothRoles(t, db).With("WRITEGATE_DB_SCHEMA=My Gate")
	script := site.Run(t, "migrate", "--print").Want(t, 0).Stdout
	site.Run(t, "audit").Want(t, 1, "writegate migrate")
	psql(t, db.OwnerURL, script)
	psql(t, db.OwnerURL, script)
	site.Run(t, "audit").Want(t, 0)
	site.Start(t).Login(t, "ada").CreateGuild(t)
}

func TestTheCommandEditsMaintenanceAndSaysWhenNothingChanged(t *testing.T) {
	demotest.EachStore(t, func(t *testing.T, site *demotest.Site) {
		site.Run(t, "migrate").Want(t, 0)
		type state struct {
			Reason, Until string
			AllowOwners   bool `json:"allow_owners"`
		}
		site.Run(t, "maintenance", "off").Want(t, 0, "nothing was changed")
		site.Run(t, "block", "remove", "user", "ada").Want(t, 0, "nothing was changed")
		site.Run(t, "maintenance", "edit", "--reason", "x").Want(t, 1, "maintenance is off")
		site.Run(t, "maintenance", "on", "--reason", "upgrade", "--for", "2100-01-01", "--allow-owners").Want(t, 0)
		same(t, "edited", decoded[state](t, site.Run(t, "maintenance", "edit", "--reason", "a<b", "--json")), state{"a<b", "2100-01-01T00:00:00Z", true})
		same(t, "opened", decoded[state](t, site.Run(t, "maintenance", "edit", "--for", "never", "--no-allow-owners", "--json")), state{Reason: "a<b"})
		site.Run(t, "audit", "--since", "2d").Want(t, 0, `"a<b"`)
	})
}
