package cli_test

import (
	"testing"

	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/admintest"
	"github.com/writegate/writegate/internal/testkit/demotest"
)

func TestSchedulesAreListedAndRemoved(t *testing.T) {
	demotest.EachStore(t, func(t *testing.T, site *demotest.Site) {
		site.Start(t)
		store := testkit.Site{Path: site.Path("writegate-data/writegate.db")}
		if site.DB != nil {
			store = testkit.Site{OwnerURL: site.DB.OwnerURL, AppURL: envOf(t, site).AppURL}
		}
		admintest.Schedule(t, store, "acme", "ada")
		site.Run(t, "schedules", "--tenant", "acme").Want(t, 0, "MISSED", "digest", "ada", "30 7 * * *", "Europe/Berlin", "no running node")
		site.Run(t, "schedules", "remove", "digest", "ada").Want(t, 2, "--tenant")
		site.Run(t, "schedules", "remove", "digest", "ada", "--tenant", "globex").Want(t, 1, "no such schedule")
		site.Run(t, "schedules", "remove", "digest", "ada", "--tenant", "acme").Want(t, 0, "Changed: 1")
		site.Run(t, "schedules", "--name", "digest", "--json").Want(t, 0, `"schedules": []`)
	})
}
