package schedule_test

import (
	"errors"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/gatetest"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

// countNotes is a turn that reads all tenants' rows.
func countNotes(c ctx, turn *wg.Turn, _ string) (string, error) {
	return wg.SystemStep(c, turn, "count", func(c ctx, db wg.DB) (n string, err error) {
		err = db.Tx().QueryRowContext(c, `SELECT count(*) FROM notes`).Scan(&n)
		return n, err
	})
}

const forbidden = ` WHERE state = 'parked' AND reason = 'code' AND error LIKE 'SystemStep works only%'`

func TestATickFansOutOnceAcrossCrashes(t *testing.T) {
	run := func(t *testing.T, s testkit.Site, k *gatetest.Kit) {
		s.Exec(t, `INSERT INTO notes (tenant, id) VALUES ('acme', 1), ('globex', 1)`)
		var got []string
		digest := define(k.Gate, spec{Name: "digest", Run: func(_ ctx, turn *wg.Turn, in string) (string, error) {
			got = append(got, turn.Tenant()+" "+in)
			testkit.Equal(t, "it is no tick", turn.ScheduledAt(), time.Time{})
			return "", nil
		}})
		define(k.Gate, spec{Schedule: &hourly, Run: func(c ctx, turn *wg.Turn, _ string) (string, error) {
			return wg.SystemStep(c, turn, "fan out", func(c ctx, db wg.DB) (string, error) {
				rows := must(db.Tx().QueryContext(c, `SELECT tenant FROM notes`))
				defer rows.Close()
				for rows.Next() {
					var tenant string
					testkit.Must(t, rows.Scan(&tenant))
					must(digest.StartIn(c, db, tenant, "daily", wg.StartOptions{}))
				}
				_, err := db.Tx().ExecContext(c, `UPDATE notes SET revision = revision + 1`)
				return "", errors.Join(rows.Err(), err, turn.Emit(wg.Event{Name: "fanned", Channel: "all"}))
			})
		}})
		k.CrashAt("fan out", gatetest.BeforeRecord)
		k.CrashAt("fan out", gatetest.AfterRecord)
		k.Advance(time.Hour)
		testkit.Equal(t, "digests", len(got), 2)
		testkit.Equal(t, "tenants", s.Count(t, s.Table("turns")+` WHERE name = 'digest' AND tenant IN ('acme', 'globex') AND state = 'done'`), 2)
		testkit.Equal(t, "rows written once", s.Count(t, `notes WHERE revision = 1`), 2)
		testkit.Equal(t, "audit rows, one for the attempt that rolled back", s.Count(t, s.Table("audit")+` WHERE action = 'writegate.system'`), 2)
	}
	eachKit(t, run)
	t.Run("pgbouncer", func(t *testing.T) { t.Parallel(); s := testkit.Pooled(t); run(t, s, kit(t, s)) })
}

func TestOnlyTheServicesTickGetsSystemMode(t *testing.T) {
	eachKit(t, func(t *testing.T, s testkit.Site, k *gatetest.Kit) {
		var j job
		j = define(k.Gate, spec{Schedule: &hourly, Run: func(c ctx, turn *wg.Turn, in string) (string, error) {
			if _, err := wg.TxStep(c, turn, "more", func(c ctx, db wg.DB) (string, error) {
				switch in {
				case "alone":
					return "", j.Schedule(c, db, "", "tick without a tenant", hourly)
				case "":
					return j.Start(c, db, "started by the tick", wg.StartOptions{})
				}
				return "", nil
			}); err != nil {
				return "", err
			}
			return countNotes(c, turn, in)
		}})
		must(j.StartAlone(t.Context(), "", "alone", wg.StartOptions{}))
		set(t, k.Gate, j, "acme", "a tenant's tick", hourly)
		k.Advance(61 * time.Minute)
		testkit.Equal(t, "parked", s.Count(t, s.Table("turns")+forbidden), 4)
		testkit.Equal(t, "done", s.Count(t, s.Table("turns")+` WHERE state = 'done' AND input = '""'`), 1)
		testkit.Equal(t, "audit rows", s.Count(t, s.Table("audit")+` WHERE action = 'writegate.system'`), 1)
	})
}

func TestTheRestrictedRoleCannotMakeOrBendAServiceTick(t *testing.T) {
	t.Parallel()
	s := testkit.Postgres(t)
	k := kit(t, s)
	for _, name := range []string{"input", "renamed", "untouched"} {
		define(k.Gate, spec{Name: name, Schedule: &hourly, Run: countNotes})
	}
	define(k.Gate, spec{Name: "other", Run: countNotes})
	k.Drain()
	age(t, s, time.Hour)
	pass(t, k.Gate)
	exec := func(tenant, query string) error {
		return act(k.Gate, "acme", func(c ctx, call *wg.Call) error {
			must(call.Tx().ExecContext(c, `SELECT set_config('writegate.tenant', $1, true)`, tenant))
			_, err := call.Tx().ExecContext(c, query)
			return err
		})
	}
	testkit.Says(t, exec("(none)", `INSERT INTO writegate.service_ticks SELECT id, tenant, 'other', 1, input FROM writegate.turns`), "permission denied")
	testkit.Says(t, exec("(none)", `UPDATE writegate.turns SET id = gen_random_uuid()`), "foreign key")
	testkit.Says(t, exec("", `SELECT writegate.set_schedule('', 'other', '', '@every 1s', 'UTC', 0, '', 0)`), "row-level security")
	testkit.Must(t, exec("", `DELETE FROM writegate.schedules`))
	testkit.Equal(t, "schedules", len(list(k.Gate)), 3)
	testkit.Must(t, exec("(none)", `UPDATE writegate.turns SET input = '"changed"' WHERE name = 'input'`))
	testkit.Must(t, exec("(none)", `UPDATE writegate.turns SET name = 'other' WHERE name = 'renamed'`))
	k.Drain()
	testkit.Equal(t, "parked", s.Count(t, "writegate.turns"+forbidden), 2)
	testkit.Equal(t, "done", s.Count(t, `writegate.turns WHERE name = 'untouched' AND state = 'done'`), 1)

	k.Advance(time.Minute)
	s.Exec(t, `UPDATE writegate.turns SET expires_at = now() WHERE state = 'done'`)
	k.Advance(time.Minute)
	testkit.Equal(t, "proofs after a sweep", s.Count(t, "writegate.service_ticks"), 2)
}

func TestStartInCommitsWithSystemMode(t *testing.T) {
	eachKit(t, func(t *testing.T, s testkit.Site, k *gatetest.Kit) {
		var got []string
		j := define(k.Gate, spec{Run: func(_ ctx, _ *wg.Turn, in string) (string, error) { got = append(got, in); return "", nil }})
		start := func(c ctx, db wg.DB) error {
			_, err := j.StartIn(c, db, "acme", "never", wg.StartOptions{})
			return err
		}
		testkit.Says(t, act(k.Gate, "acme", func(c ctx, call *wg.Call) error { return start(c, call) }), "only in system mode")
		testkit.Says(t, k.Gate.Read(t.Context(), "acme", start), "only in system mode")
		testkit.Says(t, k.Gate.System(t.Context(), "undone", func(c ctx, db wg.DB) error {
			must(j.StartIn(c, db, "acme", "never", wg.StartOptions{StartKey: "once"}))
			return errors.Join(start(c, db), errors.New("undo"))
		}), "undo")

		var kept wg.DB
		testkit.Must(t, k.Gate.System(t.Context(), "fan out", func(c ctx, db wg.DB) error {
			kept = db
			plain, keyed := wg.StartOptions{OrderKey: "o"}, wg.StartOptions{OrderKey: "o", StartKey: "once"}
			must(j.StartIn(c, db, "acme", "first", plain))
			id := must(j.StartIn(c, db, "acme", "second", keyed))
			testkit.Equal(t, "the id of a repeat", must(j.StartIn(c, db, "acme", "never", keyed)), id)
			must(j.StartIn(c, db, "acme", "third", plain))
			_, err := j.StartIn(c, db, "(none)", "never", plain)
			testkit.Code(t, err, wg.CodeInputInvalid)
			return nil
		}))
		testkit.Says(t, start(t.Context(), kept), "only in system mode")
		k.Drain()
		testkit.Equal(t, "turns", got, []string{"first", "second", "third"})
		testkit.Equal(t, "in the tenant", s.Count(t, s.Table("turns")+` WHERE tenant = 'acme'`), 3)
	})
}

func TestSystemStepGoesByItsPathInBranchesAndOnAbort(t *testing.T) {
	eachKit(t, func(t *testing.T, s testkit.Site, k *gatetest.Kit) {
		var aborts int
		var j job
		j = define(k.Gate, spec{
			Schedule: &hourly,
			Run: func(c ctx, turn *wg.Turn, in string) (string, error) {
				if _, err := wg.Each(c, turn, "parts", []string{"a", "b"}, 0, countNotes); err != nil {
					return "", err
				}
				child, _ := j.Spawn(c, turn, "spawn", "child", wg.StartOptions{})
				return j.Join(c, turn, "join", child)
			},
			OnAbort: func(c ctx, turn *wg.Turn, in string, _ error) error {
				if in == "child" {
					return nil
				}
				_, _ = countNotes(c, turn, in)
				err := wg.Sleep(c, turn, "rest", 150*time.Minute)
				if err == nil {
					aborts++
				}
				return err
			},
		})
		k.Advance(time.Hour)
		desk := operator.New(k.Gate)
		child := must(desk.ShowTurn(t.Context(), operator.TurnFilter{AllTenants: true, ID: parkedTurn(t, desk)}))
		testkit.Equal(t, "where the child parks", child.Step, "parts[0]/count")

		testkit.Must(t, j.Cancel(t.Context(), "", child.Parent))
		k.Advance(160 * time.Minute)
		testkit.Equal(t, "OnAborts, missed ticks and cancelled turns",
			[]int{aborts, int(list(k.Gate)[0].Missed), s.Count(t, s.Table("turns")+` WHERE state = 'cancelled'`)}, []int{1, 2, 2})
		for _, path := range []string{"parts[0]/count", "parts[1]/count", "abort/count"} {
			testkit.Equal(t, "audit rows of "+path, s.Count(t, s.Table("audit")+` WHERE action = 'writegate.system' AND changes LIKE '%"`+path+`"%'`), 1)
		}
	})
}

func parkedTurn(t *testing.T, desk *operator.Desk) string {
	t.Helper()
	parked, _, err := desk.ListTurns(t.Context(), operator.TurnQuery{TurnFilter: operator.TurnFilter{AllTenants: true, States: []wg.TurnState{wg.TurnParked}}})
	testkit.Must(t, err)
	testkit.Equal(t, "parked turns", len(parked), 1)
	return parked[0].ID
}

func TestStartInRenewsAndSharesTheFateOfASavepoint(t *testing.T) {
	eachKit(t, func(t *testing.T, _ testkit.Site, k *gatetest.Kit) {
		var got []string
		j := define(k.Gate, spec{Name: "digest", Run: func(_ ctx, _ *wg.Turn, in string) (string, error) { got = append(got, in); return "", nil }})
		plain, renew := wg.StartOptions{OrderKey: "o"}, wg.StartOptions{OrderKey: "o", StartKey: "once", Renew: true}
		dead := must(j.StartAlone(t.Context(), "acme", "dead", renew))
		testkit.Must(t, j.Cancel(t.Context(), "acme", dead))
		define(k.Gate, spec{Schedule: &hourly, Run: func(c ctx, turn *wg.Turn, _ string) (string, error) {
			return wg.SystemStep(c, turn, "fan out", func(c ctx, db wg.DB) (string, error) {
				must(j.StartIn(c, db, "acme", "first", plain))
				_ = db.(*wg.Call).Savepoint(c, func(c ctx) error {
					must(j.StartIn(c, db, "acme", "never", plain))
					must(j.StartIn(c, db, "acme", "never", renew))
					return errors.New("undo")
				})
				must(j.StartIn(c, db, "acme", "renewed", renew))
				return j.StartIn(c, db, "acme", "last", plain)
			})
		}})
		k.Advance(time.Hour)
		testkit.Equal(t, "turns", got, []string{"first", "renewed", "last"})
	})
}
