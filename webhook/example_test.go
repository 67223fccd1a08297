package webhook_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/sqlite"
	"github.com/writegate/writegate/webhook"
)

// A turn sends a signed webhook, and the receiver verifies it. Package httpgate has
// an example that receives one with an action and Authenticator.
func Example() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	secret := webhook.NewSecret() // The receiver gets a copy.
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := must(io.ReadAll(r.Body))
		if err := must(standardwebhooks.NewWebhook(secret)).Verify(body, r.Header); err != nil {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		fmt.Println("verified", string(body))
	}))
	defer receiver.Close()

	endpoint := must(webhook.New(webhook.Config{
		URL:          receiver.URL,
		Secrets:      []string{secret},
		DedupeWindow: time.Hour,             // Only if the receiver ignores a repeated webhook-id.
		Environment:  writegate.Development, // Production refuses plain HTTP and private addresses.
	}))
	notify := must(writegate.DefineTurn(gate, writegate.TurnSpec[string, webhook.Receipt]{
		Name: "invoice.notify",
		Run: func(ctx context.Context, t *writegate.Turn, id string) (webhook.Receipt, error) {
			return writegate.Perform(ctx, t, "hook", endpoint.Message(map[string]string{"type": "invoice.paid", "id": id}))
		},
	}))

	ctx := context.Background()
	id := must(notify.StartAlone(ctx, "acme", "inv_7", writegate.StartOptions{}))
	fmt.Println("status", must(notify.Wait(ctx, "acme", id)).Status)
	// Output:
	// verified {"id":"inv_7","type":"invoice.paid"}
	// status 200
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
