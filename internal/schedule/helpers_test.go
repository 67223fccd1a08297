package schedule_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/gatetest"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

type (
	ctx  = context.Context
	spec = wg.TurnSpec[string, string]
	job  = *wg.TurnType[string, string]
)

var hourly = wg.Schedule{Cron: "@every 1h"}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func eachKit(t *testing.T, test func(*testing.T, testkit.Site, *gatetest.Kit)) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) { test(t, s, kit(t, s)) })
}

func kit(t *testing.T, s testkit.Site) *gatetest.Kit {
	return gatetest.New(t, gatetest.Config{Store: s.Open(t)})
}

// define names the turn "job" and gives it empty code, unless the spec has its own.
func define(g *wg.Gate, s spec) job {
	if s.Name == "" {
		s.Name = "job"
	}
	if s.Run == nil {
		s.Run = func(ctx, *wg.Turn, string) (string, error) { return "", nil }
	}
	return must(wg.DefineTurn(g, s))
}

// act runs fn as an action of the tenant.
func act(g *wg.Gate, tenant string, fn func(ctx, *wg.Call) error) error {
	action := must(wg.Define(g, wg.Spec[struct{}, int]{
		Name: fmt.Sprint("act", len(access.Of(g).Outline().Actions)), Authorize: wg.Anyone[struct{}], Timeout: 5 * time.Minute,
		Execute: func(c ctx, call *wg.Call, _ struct{}) (int, error) { return 0, fn(c, call) },
	}))
	_, err := action.Do(context.Background(), wg.Request{Actor: wg.User("ada"), Tenant: tenant}, struct{}{})
	return err
}

func set(t testing.TB, g *wg.Gate, j job, tenant, in string, s wg.Schedule) {
	t.Helper()
	testkit.Must(t, act(g, tenant, func(c ctx, call *wg.Call) error { return j.Schedule(c, call, "key", in, s) }))
}

func list(g *wg.Gate) []operator.Schedule {
	all, _, err := operator.New(g).ListSchedules(context.Background(), operator.ScheduleQuery{AllTenants: true})
	return must(all, err)
}

// age lets time pass while no node runs.
func age(t testing.TB, s testkit.Site, d time.Duration) {
	must(store.Unseal(s.Open(t)).(store.Ager).Age(t.Context(), d))
}

// pass has each node look for ticks, twice over, and runs no turn.
func pass(t testing.TB, nodes ...*wg.Gate) {
	t.Helper()
	for range 2 {
		for _, g := range nodes {
			_, _, err := access.Of(g).Scheduler.Pass(t.Context())
			testkit.Must(t, err)
		}
	}
}
