package operator_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/operator"
	"github.com/writegate/writegate/sqlite"
)

// Maintenance and blocks hold from the next call, on every node.
func ExampleDesk_Block() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	ping := must(writegate.Define(gate, writegate.Spec[struct{}, bool]{
		Name:      "ping",
		Authorize: writegate.Anyone[struct{}],
		Execute:   func(context.Context, *writegate.Call, struct{}) (bool, error) { return true, nil },
	}))
	ctx := context.Background()
	try := func(tenant string) {
		_, err := ping.Do(ctx, writegate.Request{Actor: writegate.User("ada"), Tenant: tenant}, struct{}{})
		fmt.Println(tenant, err)
	}

	desk := operator.New(gate).As(writegate.User("root"))
	check(desk.Block(ctx, operator.Block{Tenant: "acme", Reason: "unpaid", Until: time.Now().Add(time.Hour)}))
	try("acme")
	try("globex")
	check(desk.StartMaintenance(ctx, operator.Maintenance{Reason: "upgrading"}))
	try("globex")
	// Output:
	// acme blocked
	// globex <nil>
	// globex maintenance
}

// Each write has an audit row in its commit. Secret-looking keys are redacted.
func ExampleDesk_ListAudit() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	type Login struct {
		Host     string `json:"host"`
		Password string `json:"password"`
	}
	connect := must(writegate.Define(gate, writegate.Spec[Login, bool]{
		Name:      "relay.connect",
		Authorize: writegate.Anyone[Login],
		Execute:   func(context.Context, *writegate.Call, Login) (bool, error) { return true, nil },
		Audit:     writegate.Audit[Login, bool]{Changes: func(l Login, _ bool) (any, error) { return l, nil }},
	}))
	ctx := context.Background()
	must(connect.Do(ctx, writegate.Request{Actor: writegate.User("ada"), Tenant: "acme"}, Login{"mail.example.com", "s3cret"}))

	rows, _, err := operator.New(gate).ListAudit(ctx, operator.AuditQuery{Tenant: "acme"})
	check(err)
	for _, row := range rows {
		fmt.Println(row.Actor, row.Action, row.Outcome, string(row.Changes))
	}
	// Output: user:ada relay.connect committed {"host":"mail.example.com","password":"[redacted]"}
}

// An effect whose reply was lost is in doubt, until an operator says what became of it.
func ExampleDesk_ChangeTurn() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	fax := must(writegate.DefineTurn(gate, writegate.TurnSpec[string, string]{
		Name: "fax",
		Run: func(ctx context.Context, t *writegate.Turn, _ string) (string, error) {
			return writegate.Perform(ctx, t, "send", writegate.Effect[string]{
				Send: func(context.Context, writegate.Attempt) (string, error) { return "", errors.New("the line went dead") },
			})
		},
	}))
	ctx := context.Background()
	id := must(fax.StartAlone(ctx, "acme", "the contract", writegate.StartOptions{}))
	for must(fax.Status(ctx, "acme", id)).State != writegate.TurnInDoubt {
		time.Sleep(10 * time.Millisecond)
	}

	desk, which := operator.New(gate).As(writegate.User("root")), operator.TurnFilter{Tenant: "acme", ID: id}
	turn := must(desk.ShowTurn(ctx, which))
	fmt.Println(turn.Error)
	check(desk.ChangeTurn(ctx, which, operator.TurnChange{
		Do: operator.ResolveSent, Step: turn.Step, Result: json.RawMessage(`"2 pages"`), Note: "they confirmed by phone",
	}))
	fmt.Println(must(fax.Wait(ctx, "acme", id)))
	// Output:
	// attempt 1 may have been sent: the line went dead
	// 2 pages
}

// startGate runs a gate on a temporary SQLite file.
func startGate(config writegate.Config) (gate *writegate.Gate, stop func()) {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "example"))
	store := must(sqlite.Open(ctx, filepath.Join(dir, "app.db")))
	config.Environment, config.WithoutRLS = writegate.Development, true
	gate = must(writegate.New(store, config))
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
