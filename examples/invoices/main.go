// Command invoices keeps the invoices of several tenants, and mails a receipt for
// each payment. docs/start.md walks through it.
//
//	go run ./examples/invoices
package main

import (
	"cmp"
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/mail"
)

// Production also needs Config.Secrets, row-level security and TLS for mail.
const environment = writegate.Development

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	store, ddl, err := openStore(ctx)
	if err != nil {
		return err
	}
	defer store.Close()
	gate, err := writegate.New(store, writegate.Config{Environment: environment})
	if err != nil {
		return err
	}
	if err := createTables(ctx, gate, ddl); err != nil {
		return err
	}
	smtp := cmp.Or(os.Getenv("WRITEGATE_SMTP_URL"), "smtp://127.0.0.1:1025")
	sender, err := mail.New(mail.Config{URL: smtp, From: "billing@example.com", Environment: environment})
	if err != nil {
		return err
	}
	s, err := define(gate, sender)
	if err != nil {
		return err
	}
	addr := cmp.Or(os.Getenv("ADDR"), "127.0.0.1:8080")
	return serve(ctx, gate, &http.Server{Addr: addr, Handler: s.routes(), ReadTimeout: 10 * time.Second})
}

// serve runs the server and the gate's background work, until a signal comes or either fails.
func serve(ctx context.Context, gate *writegate.Gate, server *http.Server) (err error) {
	signalled, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	failed := make(chan error, 2)
	go func() { failed <- gate.Run(ctx) }()
	go func() { failed <- server.ListenAndServe() }()
	select {
	case <-signalled.Done():
	case err = <-failed:
	}
	stop() // A second signal ends the process at once.

	// A mail may take a minute, and one that is cut off is in doubt.
	ctx, cancel := context.WithTimeout(ctx, 90*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(ctx), gate.Shutdown(ctx))
}
