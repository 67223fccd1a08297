package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/writegate/writegate/internal/testkit/demotest"
	"github.com/writegate/writegate/operator"
)

func TestATenantsWholeLifeBesideARunningDemo(t *testing.T) {
	demotest.EachStore(t, func(t *testing.T, site *demotest.Site) {
		ada := site.Start(t).Login(t, "ada")
		guild := ada.CreateGuild(t)
		path, file, change := demotest.SettingsPath(guild), site.Path("my guild.jsonl.gz"), `{"expected_revision":0}`
		ada.Patch(t, guild, "k", change).Want(t, 200, "")

		site.Run(t, "tenant", "export", "nobody", "--file", file, "--freeze").Want(t, 1, "has no rows")
		site.Run(t, "tenant", "export", guild, "--file", site.Path("missing/f"), "--freeze").Want(t, 1, "cannot write")
		ada.Get(t, path).Want(t, 200, "")
		site.Run(t, "tenant", "export", guild, "--file", file, "--freeze").Want(t, 0, "exporting", "writegate.audit", "is frozen here")
		site.Run(t, "tenant", "export", guild, "--file", file).Want(t, 1, "exists already")
		files, err := filepath.Glob(file + "*")
		check(t, err)
		info, err := os.Stat(file)
		check(t, err)
		same(t, "files, and the mode", [2]int{len(files), int(info.Mode())}, [2]int{1, 0o600})
		ada.Get(t, path).Want(t, 503, "maintenance")
		site.Run(t, "tenant", "status").Want(t, 0, guild, "frozen")
		site.Run(t, "tenant", "thaw", guild).Want(t, 0, "active")
		ada.Get(t, path).Want(t, 200, "")

		site.Run(t, "tenant", "import", "--file", file).Want(t, 1, "exists already")
		site.Run(t, "tenant", "erase", guild).Want(t, 2, "--yes")
		site.Run(t, "tenant", "erase", guild, "--yes").Want(t, 0, "Erased")
		ada.Get(t, path).Want(t, 403, "missing_permission")
		// That refusal's audit row does not make the tenant exist.
		demotest.Eventually(t, "the refusal is audited", func() bool { return strings.Contains(site.Run(t, "audit", guild).Stdout, "denied") })
		report := decoded[operator.TenantReport](t, site.Run(t, "tenant", "import", "--file", file, "--json").Want(t, 0))
		same(t, "the tenant, and warnings", [2]any{report.Tenant, len(report.Warnings)}, [2]any{guild, 0})
		// Only a replay gets past the revision.
		ada.Patch(t, guild, "k", change).Want(t, 200, "")
		ada.Patch(t, guild, "other", change).Want(t, 409, "revision_conflict")
	})
}

func TestAnImportWarnsOfAnotherDevelopmentSecret(t *testing.T) {
	t.Parallel()
	from, to := demotest.NewSite(t), demotest.NewSite(t)
	guild, file := from.Start(t).Login(t, "ada").CreateGuild(t), from.Path("guild.jsonl")
	to.Start(t)
	from.Run(t, "tenant", "export", guild, "--file", file, "--freeze").Want(t, 0)
	to.Run(t, "tenant", "import", "--file", file).Want(t, 0, "the source's secret")
}
