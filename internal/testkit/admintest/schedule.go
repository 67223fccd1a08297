package admintest

import (
	"context"
	"testing"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
)

// Schedule gives a tenant a schedule of the turn "digest", which no running node defines.
func Schedule(t testing.TB, site testkit.Site, tenant, key string) {
	t.Helper()
	g := site.Gate(t, writegate.Config{})
	digest, err := writegate.DefineTurn(g, writegate.TurnSpec[int, int]{
		Name: "digest", Run: func(context.Context, *writegate.Turn, int) (int, error) { return 0, nil },
	})
	testkit.Must(t, err)
	set, err := writegate.Define(g, writegate.Spec[struct{}, int]{
		Name: "digest.set", Authorize: writegate.Anyone[struct{}],
		Execute: func(ctx context.Context, c *writegate.Call, _ struct{}) (int, error) {
			return 0, digest.Schedule(ctx, c, key, 0, writegate.Schedule{Cron: "30 7 * * *", Zone: "Europe/Berlin"})
		},
	})
	testkit.Must(t, err)
	_, err = set.Do(t.Context(), writegate.Request{Actor: writegate.User("ada"), Tenant: tenant}, struct{}{})
	testkit.Must(t, err)
}
