package realtime_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
)

func TestATenantsOriginWatchesOnlyItsTenantWhileItIsTheirs(t *testing.T) {
	each(t, func(t *testing.T, s testkit.Site, dial dialer) {
		const domain = "https://acme.example"
		var tenant atomic.Value
		n := newServer(t, s, options{recheck: 50 * time.Millisecond, browser: writegate.Browser{
			TenantOrigin: func(_ context.Context, origin string) (string, error) {
				return map[string]string{domain: tenant.Load().(string)}[origin], nil
			},
		}})
		user, _ := n.login(t, "u")
		from := func(origin string) http.Header { return http.Header{"Cookie": user["Cookie"], "Origin": {origin}} }
		for _, next := range []string{"", "other"} {
			tenant.Store("acme")
			dial(t, n.url+"/other/news", from(domain)).refusedWith(403, "origin_not_allowed")
			dial(t, n.url+"/acme/news", from("https://nobody.example")).refusedWith(403, "origin_not_allowed")
			c, checks := dial(t, n.url+"/acme/news", from(domain)).subscribed(), n.checks.Load()
			testkit.Eventually(t, "it has passed a recheck", func() bool { return n.checks.Load() > checks })
			tenant.Store(next)
			c.closedWith("origin_not_allowed", 4403)
		}
	})
}
