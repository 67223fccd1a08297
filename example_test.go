package writegate_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/sqlite"
)

// The examples share one file, because the documentation shows a complete program
// only if its helpers are in the example's own file.

// An action is declared once. Do calls it for a caller whom you have authenticated.
func ExampleDefine() {
	gate, stop := startGate(writegate.Config{}, `CREATE TABLE notes (id integer PRIMARY KEY, tenant text, text text)`)
	defer stop()

	add := must(writegate.Define(gate, writegate.Spec[string, int64]{
		Name: "note.add",
		Parse: func(_ context.Context, _ *writegate.Call, text *string) error {
			if *text = strings.TrimSpace(*text); *text == "" {
				return writegate.Invalid("text", "must not be empty")
			}
			return nil
		},
		Authorize: func(_ context.Context, c *writegate.Call, _ string) error {
			if c.Actor() != writegate.User("ada") {
				return writegate.Deny("not_an_editor")
			}
			return nil
		},
		Execute: func(ctx context.Context, c *writegate.Call, text string) (id int64, err error) {
			err = c.Tx().QueryRowContext(ctx, `INSERT INTO notes (tenant, text) VALUES (current_tenant(), $1) RETURNING id`, text).Scan(&id)
			return id, err
		},
	}))

	ctx := context.Background()
	fmt.Println("note", must(add.Do(ctx, ada, "hello")).Value)
	_, err := add.Do(ctx, ada, " ")
	fmt.Println(err)
	_, err = add.Do(ctx, writegate.Request{Actor: writegate.User("bob"), Tenant: "acme"}, "hello")
	if e, ok := errors.AsType[*writegate.Error](err); ok {
		fmt.Println(e.Status, e.Code)
	}
	// Output:
	// note 1
	// input_invalid (text: must not be empty)
	// 403 not_an_editor
}

// A queue consumer passes the message's id as the key, so a redelivery writes nothing.
func ExampleIdempotency() {
	gate, stop := startGate(writegate.Config{}, `CREATE TABLE payments (id integer PRIMARY KEY, tenant text, cents integer)`)
	defer stop()

	pay := must(writegate.Define(gate, writegate.Spec[int, int64]{
		Name:        "payment.add",
		Authorize:   writegate.Anyone[int],
		Idempotency: &writegate.Idempotency[int]{Required: true},
		Execute: func(ctx context.Context, c *writegate.Call, cents int) (id int64, err error) {
			err = c.Tx().QueryRowContext(ctx, `INSERT INTO payments (tenant, cents) VALUES (current_tenant(), $1) RETURNING id`, cents).Scan(&id)
			return id, err
		},
	}))

	ctx := context.Background()
	req := writegate.Request{Actor: writegate.Actor{Kind: "queue", ID: "billing"}, Tenant: "acme", IdempotencyKey: "message-7"}
	for range 2 {
		res := must(pay.Do(ctx, req, 500))
		fmt.Println("payment", res.Value, "replayed:", res.Meta.Replayed)
	}
	_, err := pay.Do(ctx, req, 900)
	fmt.Println(err)
	// Output:
	// payment 1 replayed: false
	// payment 1 replayed: true
	// idempotency_conflict
}

func ExampleRateLimit() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	invite := must(writegate.Define(gate, writegate.Spec[string, string]{
		Name:      "member.invite",
		Authorize: writegate.Anyone[string],
		RateLimit: &writegate.RateLimit[string]{
			Limit: 2, Window: time.Hour,
			// One bucket for the tenant. By default each actor has their own.
			Key: func(c *writegate.Call, _ string) string { return "invites:" + c.Tenant() },
		},
		Execute: func(_ context.Context, _ *writegate.Call, name string) (string, error) { return name, nil },
	}))

	for _, name := range []string{"bob", "cy", "di"} {
		res, err := invite.Do(context.Background(), ada, name)
		fmt.Println(name, res.Meta.RateLimit.Remaining, err)
	}
	// Output:
	// bob 1 <nil>
	// cy 0 <nil>
	// di 0 rate_limited
}

// A lease lets one call at a time work on a resource, on all nodes.
func ExampleLease() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	began, finish := make(chan struct{}), make(chan struct{})
	rebuild := must(writegate.Define(gate, writegate.Spec[string, bool]{
		Name:      "index.rebuild",
		Resource:  func(id string) writegate.Resource { return writegate.Resource{Type: "index", ID: id} },
		Authorize: writegate.Anyone[string],
		Lease:     &writegate.Lease[string]{},
		// Slow outside work should hold no transaction.
		Transaction: writegate.Transaction[string, bool]{None: true},
		Execute: func(context.Context, *writegate.Call, string) (bool, error) {
			close(began)
			<-finish
			return true, nil
		},
	}))

	ctx := context.Background()
	go func() {
		defer close(finish)
		<-began
		_, err := rebuild.Do(ctx, ada, "products")
		fmt.Println("second:", err)
	}()
	_, err := rebuild.Do(ctx, ada, "products")
	fmt.Println("first:", err)
	// Output:
	// second: resource_busy
	// first: <nil>
}

// Of two edits that are based on one revision, the second is refused.
func ExampleRevision() {
	gate, stop := startGate(writegate.Config{},
		`CREATE TABLE pages (tenant text, id text, title text, revision integer); INSERT INTO pages VALUES ('acme', 'home', 'Home', 1)`)
	defer stop()

	type Edit struct {
		ID, Title string
		Revision  int64
	}
	edit := must(writegate.Define(gate, writegate.Spec[Edit, int64]{
		Name:      "page.edit",
		Resource:  func(e Edit) writegate.Resource { return writegate.Resource{Type: "page", ID: e.ID} },
		Authorize: writegate.Anyone[Edit],
		Revision: &writegate.Revision[Edit]{
			Expected: func(e Edit) int64 { return e.Revision },
			Current: func(ctx context.Context, c *writegate.Call, e Edit) (revision int64, err error) {
				err = c.Tx().QueryRowContext(ctx, `SELECT revision FROM pages WHERE tenant = current_tenant() AND id = $1`, e.ID).Scan(&revision)
				if errors.Is(err, sql.ErrNoRows) {
					return 0, writegate.CodeNotFound
				}
				return revision, err
			},
		},
		Execute: func(ctx context.Context, c *writegate.Call, e Edit) (int64, error) {
			_, err := c.Tx().ExecContext(ctx,
				`UPDATE pages SET title = $1, revision = revision + 1 WHERE tenant = current_tenant() AND id = $2`, e.Title, e.ID)
			return e.Revision + 1, err
		},
	}))

	ctx := context.Background()
	fmt.Println("revision", must(edit.Do(ctx, ada, Edit{"home", "Welcome", 1})).Value)
	_, err := edit.Do(ctx, ada, Edit{"home", "Hello", 1})
	fmt.Println(err)
	// Output:
	// revision 2
	// revision_conflict
}

// A batch skips the entries that fail, and keeps nothing of them.
func ExampleCall_Savepoint() {
	gate, stop := startGate(writegate.Config{}, `CREATE TABLE tags (tenant text, name text, PRIMARY KEY (tenant, name))`)
	defer stop()

	load := must(writegate.Define(gate, writegate.Spec[[]string, []string]{
		Name:      "tags.import",
		Authorize: writegate.Anyone[[]string],
		Execute: func(ctx context.Context, c *writegate.Call, names []string) (skipped []string, _ error) {
			for _, name := range names {
				if err := c.Savepoint(ctx, func(ctx context.Context) error {
					c.AfterCommit(func(context.Context) error {
						fmt.Println("imported", name)
						return nil
					})
					_, err := c.Tx().ExecContext(ctx, `INSERT INTO tags VALUES (current_tenant(), $1)`, name)
					return err
				}); err != nil {
					skipped = append(skipped, name)
				}
			}
			return skipped, nil
		},
	}))

	fmt.Println("skipped", must(load.Do(context.Background(), ada, []string{"red", "red", "blue"})).Value)
	// Output:
	// imported red
	// imported blue
	// skipped [red]
}

// Hooks run around Execute, and after the transaction has ended.
func ExampleTransaction() {
	gate, stop := startGate(writegate.Config{}, `CREATE TABLE accounts (tenant text, balance integer); INSERT INTO accounts VALUES ('acme', 100)`)
	defer stop()

	withdraw := must(writegate.Define(gate, writegate.Spec[int, int]{
		Name:      "account.withdraw",
		Authorize: writegate.Anyone[int],
		Execute: func(ctx context.Context, c *writegate.Call, amount int) (balance int, err error) {
			err = c.Tx().QueryRowContext(ctx,
				`UPDATE accounts SET balance = balance - $1 WHERE tenant = current_tenant() RETURNING balance`, amount).Scan(&balance)
			return balance, err
		},
		Transaction: writegate.Transaction[int, int]{
			BeforeCommit: func(_ context.Context, _ *writegate.Call, _, balance int) error {
				if balance < 0 {
					return writegate.Deny("overdrawn")
				}
				return nil
			},
			AfterCommit: func(_ context.Context, _ *writegate.Call, _, balance int) error {
				fmt.Println("committed, leaving", balance)
				return nil
			},
			AfterRollback: func(_ context.Context, _ *writegate.Call, amount int, err error) {
				fmt.Println("rolled back", amount, "as", err)
			},
		},
	}))

	for _, amount := range []int{150, 30} {
		_, _ = withdraw.Do(context.Background(), ada, amount) // The hooks tell the outcome.
	}
	// Output:
	// rolled back 150 as overdrawn
	// committed, leaving 70
}

// A declared error is retried, and a dependency that keeps failing is left alone.
func ExampleBreaker() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	errDown := errors.New("the rates service is down")
	quote := must(writegate.Define(gate, writegate.Spec[string, int]{
		Name:        "rate.quote",
		Authorize:   writegate.Anyone[string],
		Retry:       writegate.Retry{Attempts: 2, If: func(err error) bool { return errors.Is(err, errDown) }},
		Breaker:     writegate.Breaker[string]{Faults: 1, Pause: time.Minute},
		Transaction: writegate.Transaction[string, int]{ReadOnly: true, None: true},
		Execute: func(_ context.Context, _ *writegate.Call, currency string) (int, error) {
			fmt.Println("asking for", currency)
			return 0, errDown
		},
	}))

	for range 2 {
		_, err := quote.Do(context.Background(), ada, "EUR")
		fmt.Println(err)
	}
	// Output:
	// asking for EUR
	// asking for EUR
	// internal_error: the rates service is down
	// circuit_open
}

// A sign-up begins outside every tenant, and creates one in its commit.
func ExampleCall_EnterTenant() {
	gate, stop := startGate(writegate.Config{},
		`CREATE TABLE organisations (id integer PRIMARY KEY, name text)`, `CREATE TABLE members (tenant text, user_id text)`)
	defer stop()

	signUp := must(writegate.Define(gate, writegate.Spec[string, string]{
		Name:      "organisation.create",
		Scope:     writegate.NoTenant,
		Authorize: writegate.Anyone[string],
		Execute: func(ctx context.Context, c *writegate.Call, name string) (tenant string, err error) {
			if err := c.Tx().QueryRowContext(ctx, `INSERT INTO organisations (name) VALUES ($1) RETURNING id`, name).Scan(&tenant); err != nil {
				return "", err
			}
			if err := c.EnterTenant(ctx, tenant); err != nil {
				return "", err
			}
			_, err = c.Tx().ExecContext(ctx, `INSERT INTO members VALUES (current_tenant(), $1)`, c.Actor().ID)
			return tenant, err
		},
	}))

	ctx := context.Background()
	tenant := must(signUp.Do(ctx, writegate.Request{Actor: writegate.User("ada")}, "Acme")).Value
	var member string
	check(gate.Read(ctx, tenant, func(ctx context.Context, db writegate.DB) error {
		return db.Tx().QueryRowContext(ctx, `SELECT user_id FROM members WHERE tenant = current_tenant()`).Scan(&member)
	}))
	fmt.Println("tenant", tenant, "has", member)
	// Output: tenant 1 has ada
}

// A read sees one tenant. On PostgreSQL it does so without the filter too.
func ExampleGate_Read() {
	gate, stop := startGate(writegate.Config{},
		`CREATE TABLE notes (tenant text, text text); INSERT INTO notes VALUES ('acme', 'a'), ('acme', 'b'), ('globex', 'c')`)
	defer stop()

	for _, tenant := range []string{"acme", "globex"} {
		var n int
		check(gate.Read(context.Background(), tenant, func(ctx context.Context, db writegate.DB) error {
			return db.Tx().QueryRowContext(ctx, `SELECT count(*) FROM notes WHERE tenant = current_tenant()`).Scan(&n)
		}))
		fmt.Println(tenant, n)
	}
	// Output:
	// acme 2
	// globex 1
}

// An event commits with its write, and then reaches each sink at least once.
func ExampleEvent() {
	search := make(channelSink)
	gate, stop := startGate(writegate.Config{Events: writegate.EventConfig{Sinks: map[string]writegate.Sink{"search": search}}})
	defer stop()

	publish := must(writegate.Define(gate, writegate.Spec[string, string]{
		Name:      "page.publish",
		Resource:  func(id string) writegate.Resource { return writegate.Resource{Type: "page", ID: id} },
		Authorize: writegate.Anyone[string],
		Execute:   func(_ context.Context, _ *writegate.Call, id string) (string, error) { return "/" + id, nil },
		Events: func(_, path string) []writegate.Event {
			return []writegate.Event{{Name: "page.published", Data: map[string]string{"path": path}}}
		},
	}))

	must(publish.Do(context.Background(), ada, "home"))
	m := <-search
	fmt.Println(m.Tenant, m.Channel, m.Name, string(m.Data))
	// Output: acme page:home page.published {"path":"/home"}
}

// A write makes the values with its tags stale.
func ExampleDefineCache() {
	gate, stop := startGate(writegate.Config{}, `CREATE TABLE settings (tenant text, key text, value text); INSERT INTO settings VALUES ('acme', 'theme', 'light')`)
	defer stop()

	settings := must(writegate.DefineCache(gate, writegate.CacheSpec[string]{
		Name: "settings",
		Tags: func(key string) []string { return []string{"setting:" + key} },
		Load: func(ctx context.Context, db writegate.DB, key string) (value string, err error) {
			err = db.Tx().QueryRowContext(ctx, `SELECT value FROM settings WHERE tenant = current_tenant() AND key = $1`, key).Scan(&value)
			return value, err
		},
	}))
	type Setting struct{ Key, Value string }
	set := must(writegate.Define(gate, writegate.Spec[Setting, Setting]{
		Name:      "setting.set",
		Authorize: writegate.Anyone[Setting],
		Execute: func(ctx context.Context, c *writegate.Call, s Setting) (Setting, error) {
			_, err := c.Tx().ExecContext(ctx, `UPDATE settings SET value = $1 WHERE tenant = current_tenant() AND key = $2`, s.Value, s.Key)
			return s, err
		},
		Invalidate: func(s, _ Setting) []string { return []string{"setting:" + s.Key} },
	}))

	ctx := context.Background()
	fmt.Println(must(settings.Get(ctx, "acme", "theme")))
	must(set.Do(ctx, ada, Setting{"theme", "dark"}))
	fmt.Println(must(settings.Get(ctx, "acme", "theme")))
	// Output:
	// light
	// dark
}

// An action starts a turn in its commit. After the sleep the turn runs again from
// the top, and skips the step that it has finished.
func ExampleDefineTurn() {
	gate, stop := startGate(writegate.Config{}, `CREATE TABLE reports (id integer PRIMARY KEY, tenant text, text text)`)
	defer stop()

	write := must(writegate.DefineTurn(gate, writegate.TurnSpec[string, int64]{
		Name: "report.write",
		Run: func(ctx context.Context, t *writegate.Turn, topic string) (int64, error) {
			text, err := writegate.Step(ctx, t, "draft", func(context.Context) (string, error) {
				fmt.Println("drafting")
				return "All about " + topic, nil
			})
			if err != nil {
				return 0, err
			}
			if err := writegate.Sleep(ctx, t, "pause", 10*time.Millisecond); err != nil {
				return 0, err
			}
			return writegate.TxStep(ctx, t, "save", func(ctx context.Context, db writegate.DB) (id int64, err error) {
				err = db.Tx().QueryRowContext(ctx, `INSERT INTO reports (tenant, text) VALUES (current_tenant(), $1) RETURNING id`, text).Scan(&id)
				return id, err
			})
		},
	}))
	request := must(writegate.Define(gate, writegate.Spec[string, string]{
		Name:      "report.request",
		Authorize: writegate.Anyone[string],
		Execute: func(ctx context.Context, c *writegate.Call, topic string) (string, error) {
			return write.Start(ctx, c, topic, writegate.StartOptions{})
		},
	}))

	ctx := context.Background()
	id := must(request.Do(ctx, ada, "sales")).Value
	fmt.Println("report", must(write.Wait(ctx, "acme", id)))
	// Output:
	// drafting
	// report 1
}

// A turn waits for an approval, which commits with its action's audit row.
func ExampleAwait() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	refund := must(writegate.DefineTurn(gate, writegate.TurnSpec[int, string]{
		Name: "refund",
		Run: func(ctx context.Context, t *writegate.Turn, cents int) (string, error) {
			by, ok, err := writegate.Await[string](ctx, t, "approval", 72*time.Hour)
			if err != nil {
				return "", err
			}
			if !ok {
				return "nobody approved", nil
			}
			return fmt.Sprint(by, " approved ", cents), nil
		},
	}))
	approve := must(writegate.Define(gate, writegate.Spec[string, bool]{
		Name:      "refund.approve",
		Authorize: writegate.Anyone[string],
		Execute: func(ctx context.Context, c *writegate.Call, id string) (bool, error) {
			return true, c.SignalTurn(ctx, id, "approval", c.Actor().ID)
		},
	}))

	ctx := context.Background()
	id := must(refund.StartAlone(ctx, "acme", 500, writegate.StartOptions{StartKey: "order-7"}))
	must(approve.Do(ctx, ada, id))
	fmt.Println(must(refund.Wait(ctx, "acme", id)))
	// Output: ada approved 500
}

// An effect of your own, for a provider that dedupes on a key. The first reply is
// lost, so the charge is repeated with the same key.
func ExampleEffect() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	charges := map[string]int{} // The provider's books, by key.
	charge := func(cents int) writegate.Effect[string] {
		return writegate.Effect[string]{
			DedupeWindow: 24 * time.Hour,
			Payload:      cents,
			Send: func(_ context.Context, a writegate.Attempt) (string, error) {
				if cents <= 0 {
					return "", writegate.Permanent(errors.New("nothing to charge"))
				}
				fmt.Println("attempt", a.Number)
				if charges[a.Key] = cents; a.Number == 1 {
					return "", errors.New("connection reset") // Unmarked: it may have been sent.
				}
				return "ch_1", nil
			},
		}
	}
	bill := must(writegate.DefineTurn(gate, writegate.TurnSpec[int, string]{
		Name:    "bill",
		Backoff: 10 * time.Millisecond,
		Run: func(ctx context.Context, t *writegate.Turn, cents int) (string, error) {
			return writegate.Perform(ctx, t, "charge", charge(cents))
		},
	}))

	ctx := context.Background()
	id := must(bill.StartAlone(ctx, "acme", 500, writegate.StartOptions{}))
	receipt := must(bill.Wait(ctx, "acme", id))
	fmt.Println(receipt, "is", len(charges), "charge")
	// Output:
	// attempt 1
	// attempt 2
	// ch_1 is 1 charge
}

var ada = writegate.Request{Actor: writegate.User("ada"), Tenant: "acme"}

type channelSink chan writegate.Message

func (s channelSink) Publish(ctx context.Context, m writegate.Message) error {
	select {
	case s <- m:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// startGate runs a gate on a temporary SQLite file that has the given tables.
func startGate(config writegate.Config, tables ...string) (gate *writegate.Gate, stop func()) {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "example"))
	store := must(sqlite.Open(ctx, filepath.Join(dir, "app.db")))
	config.Environment, config.WithoutRLS = writegate.Development, true
	gate = must(writegate.New(store, config))
	for _, table := range tables {
		check(gate.System(ctx, "create a table", func(ctx context.Context, db writegate.DB) error {
			_, err := db.Tx().ExecContext(ctx, table)
			return err
		}))
	}
	go func() { check(gate.Run(ctx)) }()
	return gate, func() { check(errors.Join(gate.Shutdown(ctx), store.Close(), os.RemoveAll(dir))) }
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
