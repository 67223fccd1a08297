package schedule_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/gatetest"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

func TestThreeDaysAreThreeTicks(t *testing.T) {
	eachKit(t, func(t *testing.T, _ testkit.Site, k *gatetest.Kit) {
		var ticks []time.Time
		var ran []string
		define(k.Gate, spec{Version: 2, Run: func(_ ctx, turn *wg.Turn, in string) (string, error) {
			ticks, ran = append(ticks, turn.ScheduledAt()), append(ran, turn.Tenant()+" "+in)
			return "", nil
		}})
		old := define(k.Gate, spec{})
		// Half a day away, so that the test's own time crosses no tick.
		first := time.Now().UTC().Add(12 * time.Hour).Truncate(time.Hour)
		set(t, k.Gate, old, "acme", "digest", wg.Schedule{Cron: fmt.Sprintf("0 %d * * *", first.Hour())})
		k.Advance(72 * time.Hour)
		testkit.Equal(t, "ticks", ticks, []time.Time{first, first.AddDate(0, 0, 1), first.AddDate(0, 0, 2)})
		testkit.Equal(t, "runs", ran, slices.Repeat([]string{"acme digest"}, 3))
		s := list(k.Gate)[0]
		testkit.Equal(t, "listed", []any{s.LastAt, s.NextAt, s.LastState, s.Missed, s.Problem}, []any{ticks[2], first.AddDate(0, 0, 3), wg.TurnState("done"), int64(0), ""})

		testkit.Must(t, act(k.Gate, "globex", func(c ctx, call *wg.Call) error { return old.Unschedule(c, call, "key") }))
		testkit.Equal(t, "schedules after another tenant's Unschedule", len(list(k.Gate)), 1)
		testkit.Must(t, act(k.Gate, "acme", func(c ctx, call *wg.Call) error { return old.Unschedule(c, call, "key") }))
		k.Advance(72 * time.Hour)
		testkit.Equal(t, "ticks in all", len(ticks), 3)
	})
}

func TestSettingAgainKeepsTheNextTickUnlessItsTimesChange(t *testing.T) {
	eachKit(t, func(t *testing.T, _ testkit.Site, k *gatetest.Kit) {
		var got []string
		j := define(k.Gate, spec{Run: func(_ ctx, _ *wg.Turn, in string) (string, error) { got = append(got, in); return "", nil }})
		set(t, k.Gate, j, "acme", "old", hourly)
		k.Advance(40 * time.Minute)
		set(t, k.Gate, j, "acme", "old", hourly)
		set(t, k.Gate, j, "acme", "new", wg.Schedule{Cron: " @every 60m", Zone: "UTC", CatchUp: 1})
		k.Advance(30 * time.Minute)
		testkit.Equal(t, "inputs", got, []string{"new"})
		set(t, k.Gate, j, "acme", "later", wg.Schedule{Cron: "@every 2h"})
		k.Advance(110 * time.Minute)
		testkit.Equal(t, "inputs", got, []string{"new"})
		k.Advance(10 * time.Minute)
		testkit.Equal(t, "inputs", got, []string{"new", "later"})
	})
}

func TestAScheduleSharesItsAttemptsFate(t *testing.T) {
	eachKit(t, func(t *testing.T, _ testkit.Site, k *gatetest.Kit) {
		j, undo := define(k.Gate, spec{}), errors.New("undo")
		testkit.Must(t, act(k.Gate, "acme", func(c ctx, call *wg.Call) error {
			testkit.Must(t, j.Schedule(c, call, "kept", "", hourly))
			testkit.Says(t, call.Savepoint(c, func(c ctx) error {
				return errors.Join(j.Unschedule(c, call, "kept"), j.Schedule(c, call, "undone", "", hourly), undo)
			}), "undo")
			return nil
		}))
		refused := testkit.Code(t, act(k.Gate, "acme", func(c ctx, call *wg.Call) error {
			testkit.Must(t, j.Schedule(c, call, "failed", "", hourly))
			_ = j.Schedule(c, call, "bad", "", wg.Schedule{Cron: "@daily", Zone: "Mars/Base"})
			return nil
		}), wg.CodeInputInvalid)
		testkit.Equal(t, "field", refused.Fields[0].Field, "zone")

		setter := define(k.Gate, spec{Name: "setter", Run: func(c ctx, turn *wg.Turn, _ string) (string, error) {
			return wg.TxStep(c, turn, "set", func(c ctx, db wg.DB) (string, error) { return "", j.Schedule(c, db, "step", "", hourly) })
		}})
		must(setter.StartAlone(t.Context(), "acme", "", wg.StartOptions{}))
		k.Drain()
		var keys []string
		for _, s := range list(k.Gate) {
			keys = append(keys, s.Key)
		}
		testkit.Equal(t, "keys", keys, []string{"kept", "step"})

		_, err := wg.DefineTurn(k.Gate, spec{Name: "bad", Schedule: &wg.Schedule{Cron: "daily", CatchUp: -1}})
		testkit.Says(t, err, "Schedule.Cron", "Schedule.CatchUp")
	})
}

func TestMissedTicksAreMadeUpToCatchUp(t *testing.T) {
	eachKit(t, func(t *testing.T, s testkit.Site, k *gatetest.Kit) {
		first, hours := map[string]time.Time{}, map[string][]int{}
		j := define(k.Gate, spec{Run: func(c ctx, turn *wg.Turn, _ string) (string, error) {
			if first[turn.Tenant()].IsZero() {
				first[turn.Tenant()] = turn.ScheduledAt()
			}
			hour := 1 + int(turn.ScheduledAt().Sub(first[turn.Tenant()]).Hours())
			if hour == 1 {
				if err := wg.Sleep(c, turn, "slow", 4*time.Hour+30*time.Minute); err != nil {
					return "", err
				}
			}
			hours[turn.Tenant()] = append(hours[turn.Tenant()], hour)
			return "", nil
		}})
		set(t, k.Gate, j, "none", "", hourly)
		set(t, k.Gate, j, "two", "", wg.Schedule{Cron: "@every 1h", CatchUp: 2})
		k.Advance(6*time.Hour + 10*time.Minute)
		testkit.Equal(t, "after a slow tick", hours, map[string][]int{"none": {1, 6}, "two": {1, 4, 5, 6}})

		clear(hours)
		age(t, s, 10*time.Hour)
		k.Drain()
		testkit.Equal(t, "after downtime", hours, map[string][]int{"none": {16}, "two": {14, 15, 16}})
		all := list(k.Gate)
		testkit.Equal(t, "missed", []int64{all[0].Missed, all[1].Missed}, []int64{13, 9})
	})
}

func TestRunningNodesStartEachTickOnce(t *testing.T) {
	run := func(t *testing.T, s testkit.Site) {
		var mu sync.Mutex
		seen := map[string]int{}
		var g *wg.Gate
		var j job
		for range 3 {
			g = s.Gate(t, wg.Config{})
			j = define(g, spec{Schedule: &wg.Schedule{Cron: "@every 1s", CatchUp: 100}, Run: func(_ ctx, turn *wg.Turn, _ string) (string, error) {
				mu.Lock()
				defer mu.Unlock()
				seen[turn.Tenant()]++
				return turn.Tenant() + turn.ScheduledAt().String(), nil
			}})
			go func(g *wg.Gate) { _ = g.Run(context.Background()) }(g)
		}
		set(t, g, j, "acme", "", wg.Schedule{Cron: "@every 1s", CatchUp: 100})
		testkit.Eventually(t, "both schedules have ticked three times", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return seen[""] >= 3 && seen["acme"] >= 3
		})
		testkit.Equal(t, "repeated ticks", testkit.Value[int](t, s, `SELECT count(*) - count(DISTINCT result) FROM `+s.Table("turns")+` WHERE state = 'done'`), 0)
	}
	testkit.Each(t, run)
	t.Run("pgbouncer", func(t *testing.T) { t.Parallel(); run(t, testkit.Pooled(t)) })
}

func TestARollingDeploySwitchesOnce(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		node := func(version int, own *wg.Schedule) (*wg.Gate, job) {
			g := s.Gate(t, wg.Config{})
			return g, define(g, spec{Version: version, Schedule: own})
		}
		ticks := func(version int) int { return s.Count(t, fmt.Sprint(s.Table("turns"), " WHERE version = ", version)) }
		old, j := node(1, &wg.Schedule{Cron: "@every 100h"})
		pass(t, old)
		// Its rule sorts first, so it can lead only by being newer.
		changed, _ := node(1, &wg.Schedule{Cron: "@every 1000h"})
		pass(t, changed)
		want := list(old)
		testkit.Equal(t, "the rule", want[0].Cron, "@every 1000h")
		restarted, _ := node(1, &wg.Schedule{Cron: "@every 100h"})
		pass(t, old, restarted, changed)
		testkit.Equal(t, "beside older nodes", list(old), want)

		set(t, old, j, "acme", "", hourly)
		age(t, s, time.Hour)
		newer, _ := node(2, nil)
		set(t, old, j, "globex", "", hourly)
		pass(t, newer, old)
		testkit.Equal(t, "the service's schedule is gone", list(old)[0].Service, false)
		s.Exec(t, `UPDATE `+s.Table("schedules")+` SET next_tick = next_tick - 3600000, due = 0 WHERE tenant = 'globex'`)
		pass(t, old, newer)
		testkit.Equal(t, "ticks by version", []int{ticks(1), ticks(2)}, []int{0, 2})

		set(t, old, j, "initech", "", hourly)
		age(t, s, time.Hour)
		pass(t, old)
		testkit.Equal(t, "ticks after a rollback", ticks(1), 1)
		testkit.Equal(t, "the rule after it", list(old)[0].Cron, "@every 100h")
	})
}

func TestOneTenantsSchedulesHoldUpNoOthers(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		g := s.Gate(t, wg.Config{})
		j := define(g, spec{})
		fill(t, s, 1000, `'busy'`, 1)
		for _, tenant := range []string{"acme", "broken", "zeta"} {
			set(t, g, j, tenant, "", hourly)
		}
		set(t, g, define(s.Gate(t, wg.Config{}), spec{Name: "gone"}), "acme", "", hourly)
		s.Exec(t, `UPDATE `+s.Table("schedules")+` SET zone = 'Mars/Base' WHERE tenant = 'broken'`)
		age(t, s, 61*time.Minute)
		_, _, err := access.Of(g).Scheduler.Pass(t.Context())
		testkit.Must(t, err)
		testkit.Equal(t, "others' ticks in the first pass", s.Count(t, s.Table("turns")+` WHERE tenant <> 'busy'`), 2)
		testkit.Equal(t, "its own", s.Count(t, s.Table("turns")+` WHERE tenant = 'busy'`), 100)

		page, next, err := operator.New(g).ListSchedules(t.Context(), operator.ScheduleQuery{AllTenants: true, Limit: 2})
		testkit.Equal(t, "problems", []string{must(page, err)[0].Problem, page[1].Problem}, []string{"no running node defines this turn", ""})
		page, _, err = operator.New(g).ListSchedules(t.Context(), operator.ScheduleQuery{AllTenants: true, Cursor: next})
		testkit.Says(t, errors.New(must(page, err)[0].Problem), "IANA")
	})
}

func TestAnOpenActionHoldsUpOnlyItsOwnSchedule(t *testing.T) {
	t.Parallel()
	s := testkit.Postgres(t)
	g := s.Gate(t, wg.Config{})
	j := define(g, spec{})
	set(t, g, j, "acme", "", hourly)
	set(t, g, j, "globex", "", hourly)
	age(t, s, time.Hour)
	testkit.Must(t, act(g, "acme", func(c ctx, call *wg.Call) error {
		err := j.Unschedule(c, call, "key")
		pass(t, g)
		return err
	}))
	pass(t, g)
	testkit.Equal(t, "ticks", testkit.Value[string](t, s, `SELECT string_agg(tenant, ' ') FROM writegate.turns`), "globex")
}

// fill adds n hourly schedules of "job". tenant is SQL, in which i is the row's number.
func fill(t testing.TB, s testkit.Site, n int, tenant string, due int64) {
	s.Exec(t, fmt.Sprintf(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
		INSERT INTO %s (tenant, name, key, cron, zone, catch_up, input, stamp, next_tick, due)
		SELECT %s, 'job', 'k' || i, '@every 1h', 'UTC', 0, '""', '00000000-0000-0000-0000-000000000000', %d, %[4]d FROM n`, n, s.Table("schedules"), tenant, due))
}
