package join

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/pgtest"
	"github.com/writegate/writegate/operator"
	"github.com/writegate/writegate/postgres"
)

const (
	// awkward has what an array's text form must quote.
	awkward = `a "b" \ {c}, 'NULL' ğ `
	setting = `coalesce(current_setting('writegate.tenant', true), '')`
)

var errBoom = errors.New("boom")

func nothing(context.Context, wg.DB) error { return nil }

func addNote(ctx context.Context, db wg.DB, id int) error {
	_, err := db.Tx().ExecContext(ctx, `INSERT INTO notes (tenant, id) VALUES (current_tenant(), $1)`, id)
	return err
}

func errOf[T any](_ T, err error) error { return err }

type sink chan wg.Message

func (s sink) Publish(_ context.Context, m wg.Message) error { s <- m; return nil }

func production(t *testing.T, s testkit.Site, c wg.Config) *wg.Gate {
	c.Secrets = []string{"3b1f6c0e9a7d4f25b8c2e6a1d0937f4c5e"}
	return testkit.NewGate(t, s.Open(t), c)
}

func TestWorkSharesTheTransactionsFate(t *testing.T) {
	for name, open := range map[string]func(testing.TB) testkit.Site{"direct": testkit.Postgres, "pooled": testkit.Pooled} {
		t.Run(name, func(t *testing.T) {
			eachDriver(t, func(t *testing.T, begin beginner) { sharesFate(t, open(t), begin) })
		})
	}
}

func sharesFate(t *testing.T, s testkit.Site, begin beginner) {
	events := make(sink, 100)
	g := production(t, s, wg.Config{Events: wg.EventConfig{Sinks: map[string]wg.Sink{"test": events}}})
	echo, err := wg.DefineTurn(g, wg.TurnSpec[string, string]{Name: "echo", Run: func(_ context.Context, turn *wg.Turn, in string) (string, error) {
		return turn.Tenant() + in, nil
	}})
	testkit.Must(t, err)
	var plain, keyed, delivered string
	everything := func(ctx context.Context, db wg.DB) (err error) {
		plain, err = echo.Start(ctx, db, awkward, wg.StartOptions{})
		testkit.Must(t, err)
		keyed, err = echo.Start(ctx, db, awkward, wg.StartOptions{StartKey: "NULL"})
		testkit.Must(t, err)
		again, err := echo.Start(ctx, db, "", wg.StartOptions{StartKey: "NULL"})
		testkit.Must(t, err)
		delivered, err = echo.Deliver(ctx, db, awkward, awkward)
		testkit.Must(t, err)
		current, _, err := echo.Current(ctx, db, awkward)
		testkit.Must(t, err)
		testkit.Equal(t, "ids", []string{again, current}, []string{keyed, delivered})
		unwanted, err := echo.Start(ctx, db, "", wg.StartOptions{StartKey: "unwanted"})
		testkit.Must(t, err)
		testkit.Equal(t, "savepoint", db.(*wg.Call).Savepoint(ctx, func(ctx context.Context) error {
			testkit.Must(t, errors.Join(addNote(ctx, db, 2), wg.Emit(db, wg.Event{Name: "lost", Channel: "c"}), errOf(echo.Start(ctx, db, "", wg.StartOptions{}))))
			return errBoom
		}), errBoom)
		return errors.Join(addNote(ctx, db, 1), echo.CancelIn(ctx, db, unwanted), echo.Schedule(ctx, db, "k", "", wg.Schedule{Cron: "@yearly"}),
			errOf(echo.Start(ctx, db, "", wg.StartOptions{})), wg.Emit(db, wg.Event{Name: "added", Channel: "c", Data: 1}))
	}
	counts := func() []int {
		return []int{s.Count(t, "notes"), s.Count(t, "writegate.turns"), s.Count(t, "writegate.schedules"), s.Count(t, "writegate.outbox"), s.Count(t, "writegate.audit")}
	}
	tx := begin(t, s.AppURL)
	testkit.Must(t, tx.join(t.Context(), g, "a", everything))
	testkit.Must(t, tx.rollback())
	tx = begin(t, s.AppURL)
	testkit.Equal(t, "error", tx.join(t.Context(), g, "a", func(ctx context.Context, db wg.DB) error {
		testkit.Must(t, everything(ctx, db))
		return errBoom
	}), errBoom)
	testkit.Must(t, tx.commit())
	tx = begin(t, s.AppURL)
	testkit.Must(t, tx.join(t.Context(), g, "a", everything))
	testkit.Equal(t, "before the commit", counts(), []int{0, 0, 0, 0, 0})
	testkit.Must(t, tx.commit())
	testkit.Equal(t, "after it", counts(), []int{1, 5, 1, 1, 1})

	ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
	stopped := make(chan error)
	go func() { stopped <- g.Run(ctx) }()
	defer func() { cancel(); <-stopped }()
	for _, id := range []string{plain, keyed, delivered} {
		out, err := echo.Wait(ctx, "a", id)
		testkit.Must(t, err)
		testkit.Equal(t, "result", out, "a"+awkward)
	}
	testkit.Equal(t, "event", testkit.Receive(t, "the event", events).Name, "added")

	// Nothing tells the running node of this one.
	tx = begin(t, s.AppURL)
	testkit.Must(t, tx.join(ctx, g, "b", func(ctx context.Context, db wg.DB) (err error) {
		plain, err = echo.Start(ctx, db, "", wg.StartOptions{})
		return errors.Join(err, wg.Emit(db, wg.Event{Name: "later", Channel: "c"}))
	}))
	testkit.Must(t, tx.commit())
	testkit.Must(t, errOf(echo.Wait(ctx, "b", plain)))
	testkit.Equal(t, "tenant", testkit.Receive(t, "the event", events).Tenant, "b")
}

func TestTheTransactionGoesOnAsItWas(t *testing.T) {
	eachDriver(t, func(t *testing.T, begin beginner) {
		s := testkit.Postgres(t)
		g := production(t, s, wg.Config{Events: wg.EventConfig{Sinks: map[string]wg.Sink{"test": make(sink)}}})
		tx := begin(t, s.AppURL)
		path := tx.value(t, `current_setting('search_path')`)
		var cancel context.CancelFunc
		exec := func(query string) work {
			return func(ctx context.Context, db wg.DB) error { _, _ = db.Tx().ExecContext(ctx, query); return nil }
		}
		emit := func(d wg.Delivery) work {
			return func(_ context.Context, db wg.DB) error {
				_ = wg.Emit(db, wg.Event{Name: "e", Channel: "c", Delivery: d})
				return nil
			}
		}
		for _, before := range []string{"", "mine"} {
			if before != "" {
				tx.value(t, `set_config('writegate.tenant', 'mine', true)`)
			}
			for _, c := range []struct {
				says string
				fn   work
			}{
				{"boom", func(context.Context, wg.DB) error { return errBoom }},
				{"panicked", func(context.Context, wg.DB) error { panic("no") }},
				{"canceled", func(context.Context, wg.DB) error { cancel(); return nil }},
				{"duplicate key", func(ctx context.Context, db wg.DB) error { return addNote(ctx, db, 1) }},
				{"error was ignored", exec(`SELECT 1/0`)},
				{"may commit", exec(`COMMIT`)},
				{"may commit", func(_ context.Context, db wg.DB) error { _ = db.Tx().Commit(); return nil }},
				{"does not see the commit", emit(wg.Direct)},
				{"does not see the commit", emit(wg.Live)},
				{"does not see the commit", func(_ context.Context, db wg.DB) error { db.(*wg.Call).AfterCommit(nil); return nil }},
				{"CommitAnd", func(context.Context, wg.DB) error { return wg.CommitAnd(wg.Deny("no")) }},
				{"boom", func(_ context.Context, db wg.DB) error {
					return errors.Join(errOf(db.Tx().QueryContext(t.Context(), `SELECT generate_series(1, 5000)`)), errBoom) // The rows are left open.
				}},
			} {
				var ctx context.Context
				ctx, cancel = context.WithCancel(t.Context())
				func() {
					defer func() { testkit.Equal(t, "panic", recover() != nil, c.says == "panicked") }()
					testkit.Says(t, tx.join(ctx, g, "a", func(ctx context.Context, db wg.DB) error {
						testkit.Must(t, addNote(t.Context(), db, 1))
						return c.fn(ctx, db)
					}), c.says)
				}()
				cancel()
				testkit.Equal(t, "the setting after "+c.says, tx.value(t, setting), before)
			}
			var kept wg.DB
			testkit.Must(t, tx.join(t.Context(), g, "a", func(ctx context.Context, db wg.DB) error {
				kept = db
				testkit.Equal(t, "inner error", tx.join(ctx, g, "b", func(context.Context, wg.DB) error { return errBoom }), errBoom)
				testkit.Must(t, postgres.Join(ctx, g, db.Tx(), "b", func(context.Context, wg.DB) error {
					testkit.Equal(t, "inner tenant", tx.value(t, setting), "b")
					return nil
				}))
				testkit.Equal(t, "outer tenant", tx.value(t, setting), "a")
				return nil
			}))
			testkit.Equal(t, "settings", []string{tx.value(t, setting), tx.value(t, `current_setting('search_path')`)}, []string{before, path})
			testkit.Says(t, addNote(t.Context(), kept, 3), "transaction has")
			testkit.Says(t, wg.Emit(kept, wg.Event{Name: "e", Channel: "c"}), "has ended")
		}
		testkit.Must(t, tx.commit())
		testkit.Equal(t, "rows", s.Count(t, "notes")+s.Count(t, "writegate.outbox"), 0)
		testkit.Says(t, tx.join(t.Context(), g, "a", nothing), "savepoint")
	})
}

func TestWorkThatCannotBeUndoneNeverCommits(t *testing.T) {
	eachDriver(t, func(t *testing.T, begin beginner) {
		s := testkit.Postgres(t)
		tx := begin(t, s.AppURL)
		testkit.Says(t, tx.join(t.Context(), production(t, s, wg.Config{}), "a", func(ctx context.Context, db wg.DB) error {
			return errors.Join(addNote(ctx, db, 1), errOf(db.Tx().ExecContext(ctx, `RELEASE SAVEPOINT writegate_join`)), errBoom)
		}), "boom")
		testkit.Equal(t, "commit fails", tx.commit() != nil, true)
		testkit.Equal(t, "notes", s.Count(t, "notes"), 0)
	})
}

func TestTheHandleReadsOrdinaryValues(t *testing.T) {
	eachDriver(t, func(t *testing.T, begin beginner) {
		s := testkit.Postgres(t)
		type row struct {
			N            int64
			F            float64
			B            bool
			Bytes, JSON  []byte
			Text, Amount string
			Null         sql.NullString
			At           time.Time
		}
		want := row{7, 1.5, true, []byte{0, 255}, []byte(`{"a": 1}`), awkward, "1.10", sql.NullString{}, time.Unix(1e9, 0).UTC()}
		testkit.Must(t, begin(t, s.AppURL).join(t.Context(), production(t, s, wg.Config{}), "a", func(ctx context.Context, db wg.DB) error {
			var r row
			err := db.Tx().QueryRowContext(ctx, `SELECT $1::int, 1.5::float8, true, $2::bytea, '{"a":1}'::jsonb, $3::text, 1.10, $4::text, $5::timestamptz`,
				7, want.Bytes, awkward, want.Null, want.At).Scan(&r.N, &r.F, &r.B, &r.Bytes, &r.JSON, &r.Text, &r.Amount, &r.Null, &r.At)
			r.At = r.At.UTC()
			testkit.Equal(t, "no row", db.Tx().QueryRowContext(ctx, `SELECT id FROM notes`).Scan(&r.N), sql.ErrNoRows)
			testkit.Must(t, err)
			testkit.Equal(t, "row", r, want)
			return nil
		}))
	})
}

func TestPgxHelpers(t *testing.T) {
	t.Parallel()
	s := testkit.Postgres(t)
	g, tx := production(t, s, wg.Config{}), beginPgx(t, s.AppURL)
	var kept pgx.Tx
	testkit.Must(t, tx.join(t.Context(), g, "a", func(ctx context.Context, db wg.DB) error {
		kept = postgres.Tx(db)
		return pgx.BeginFunc(ctx, kept, func(inner pgx.Tx) error {
			var b pgx.Batch
			b.Queue(`INSERT INTO notes (tenant, id) VALUES (current_tenant(), $1)`, 1)
			testkit.Must(t, inner.SendBatch(ctx, &b).Close())
			rows, _ := inner.Query(ctx, `SELECT tenant FROM notes`)
			tenants, err := pgx.CollectRows(rows, pgx.RowTo[string])
			testkit.Equal(t, "tenants", tenants, []string{"a"})
			return err
		})
	}))
	testkit.Says(t, errOf(kept.Exec(t.Context(), `SELECT 1`)), "has ended")
	testkit.Must(t, tx.commit())
	testkit.Equal(t, "notes", s.Count(t, "notes"), 1)

	defer func() { testkit.Says(t, errors.New(recover().(string)), "JoinPgx") }()
	_ = beginPQ(t, s.AppURL).join(t.Context(), g, "a", func(_ context.Context, db wg.DB) error { postgres.Tx(db); return nil })
}

func TestProductionRefusesARoleThatIsNotBound(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	s := testkit.On(t, db)
	s.Exec(t, `INSERT INTO notes (tenant, id) VALUES ('a', 1), ('b', 1)`)
	g, ctx := production(t, s, wg.Config{WithoutRLS: true}), t.Context()
	sees := func(want int) work {
		return func(ctx context.Context, db wg.DB) error {
			var n int
			err := db.Tx().QueryRowContext(ctx, `SELECT count(*) FROM notes`).Scan(&n)
			testkit.Equal(t, "notes in sight", n, want)
			return err
		}
	}
	bound := beginPQ(t, s.AppURL)
	testkit.Must(t, bound.join(ctx, g, "a", sees(1)))
	app := bound.value(t, "quote_ident(current_user)")
	admin := beginPQ(t, s.AdminURL)
	admin.value(t, `set_config('role', '`+app+`', true)`)
	testkit.Must(t, errors.Join(admin.join(ctx, g, "a", sees(1)), admin.rollback(), bound.rollback()))

	pgtest.Exec(t, s.AdminURL, `ALTER ROLE `+app+` BYPASSRLS`)
	for url, why := range map[string]string{s.AdminURL: "superuser", s.OwnerURL: "owner", s.AppURL: "BYPASSRLS"} {
		for _, begin := range []beginner{beginPQ, beginPgx} {
			tx, allowed := begin(t, url), postgres.WithoutRLS(ctx)
			testkit.Says(t, tx.join(ctx, g, "a", nothing), why, "WithoutRLS")
			testkit.Says(t, tx.join(context.WithoutCancel(allowed), g, "a", nothing), why)
			testkit.Must(t, tx.join(allowed, g, "a", func(ctx context.Context, db wg.DB) error {
				testkit.Says(t, tx.join(ctx, g, "b", nothing), why)
				return sees(2)(ctx, db)
			}))
			testkit.Says(t, tx.join(allowed, g, "a", nothing), why)
			testkit.Equal(t, "the setting", tx.value(t, setting), "")
		}
	}
	pgtest.Exec(t, s.AdminURL, `ALTER ROLE `+app+` NOBYPASSRLS`)
	testkit.Must(t, beginPQ(t, s.OwnerURL).join(ctx, s.Gate(t, wg.Config{}), "a", sees(2)))

	s.Exec(t, `REVOKE USAGE ON SCHEMA writegate FROM `+app)
	testkit.Says(t, beginPQ(t, s.AppURL).join(ctx, g, "a", nothing), "grant_access")
}

// docs/tenants.md gives such a policy to a service role that is not the owner.
func TestProductionRefusesARoleWithAnOpenPolicy(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	s := testkit.On(t, db)
	g, role := production(t, s, wg.Config{}), db.Name+"_service"
	pgtest.Exec(t, s.AdminURL, `CREATE ROLE `+role+`_group; CREATE ROLE `+role+` IN ROLE `+role+`_group`)
	s.Exec(t, `SELECT writegate.grant_access('`+role+`'); CREATE TABLE plans (id int)`)
	for policy, refused := range map[string]bool{
		`ON notes TO ROLE USING (true)`:                                                                                true,
		`ON notes FOR SELECT TO ROLE_group USING (id > 0)`:                                                             true,
		`ON notes TO ROLE USING (tenant = writegate.current_tenant()) WITH CHECK (true)`:                               true,
		`ON notes TO ROLE USING (tenant = writegate.current_tenant())`:                                                 false,
		`ON notes AS RESTRICTIVE TO ROLE USING (id > 0)`:                                                               false,
		`ON plans TO ROLE USING (true)`:                                                                                false,
		`ON notes FOR SELECT TO ROLE USING (id = 0); COMMENT ON POLICY own ON notes IS 'A sample. writegate:reviewed'`: false,
	} {
		s.Exec(t, `DROP POLICY IF EXISTS own ON notes; DROP POLICY IF EXISTS own ON plans; CREATE POLICY own `+strings.ReplaceAll(policy, "ROLE", role))
		tx := beginPQ(t, s.AdminURL)
		tx.value(t, `set_config('role', '`+role+`', true)`)
		if err := tx.join(t.Context(), g, "a", nothing); refused {
			testkit.Says(t, err, "the policy own on notes", "WithoutRLS")
		} else {
			testkit.Must(t, err)
		}
		testkit.Must(t, errors.Join(tx.join(postgres.WithoutRLS(t.Context()), g, "a", nothing), tx.rollback()))
		tx = beginPQ(t, s.AppURL)
		testkit.Must(t, errors.Join(tx.join(t.Context(), g, "a", nothing), tx.rollback()))
	}
}

func TestWrongPlacesAreRefused(t *testing.T) {
	eachDriver(t, func(t *testing.T, begin beginner) {
		s, ctx := testkit.Postgres(t), t.Context()
		g := production(t, s, wg.Config{})
		testkit.Must(t, operator.New(g).FreezeTenant(ctx, "moving", operator.FreezeOptions{}))
		tx := begin(t, s.AppURL)
		never := func(context.Context, wg.DB) error { t.Error("it ran"); return nil }
		testkit.Must(t, operator.New(g).Block(ctx, operator.Block{Tenant: "a", Reason: "unpaid"}))
		testkit.Code(t, tx.join(ctx, g, "a", never), wg.CodeBlocked)
		testkit.Code(t, tx.join(ctx, g, "moving", never), wg.CodeMaintenance)
		testkit.Code(t, tx.join(ctx, g, "", never), wg.CodeInputInvalid)
		testkit.Code(t, tx.join(ctx, g, "(none)", never), wg.CodeInputInvalid)
		testkit.Says(t, tx.join(ctx, testkit.SQLite(t).Gate(t, wg.Config{}), "b", never), "PostgreSQL")
		testkit.Equal(t, "the setting", tx.value(t, setting), "")

		other := testkit.Postgres(t)
		tx = begin(t, other.AppURL)
		testkit.Says(t, tx.join(ctx, g, "b", never), "another database")
		testkit.Must(t, tx.commit())
		other.Exec(t, `ALTER SCHEMA writegate RENAME TO elsewhere`)
		tx = begin(t, other.AppURL)
		testkit.Says(t, tx.join(ctx, g, "b", never), `no schema "writegate"`)
		testkit.Must(t, tx.commit())
	})
}
