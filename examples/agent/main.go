// Command agent is a chat gateway for several tenants, with a stand-in for the model. Start it with `go run ./examples/agent`.
// It uses SQLite and logs its mail. For PostgreSQL, run `writegate init` and export the two
// variables that it writes; then any number of nodes can run. WRITEGATE_SMTP_URL sends the mail.
package main

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/mail"
	"github.com/writegate/writegate/postgres"
	"github.com/writegate/writegate/realtime"
	"github.com/writegate/writegate/sqlite"
)

// Production also needs Config.Secrets, PostgreSQL, TLS for mail, and your own identify.
const environment = writegate.Development

func main() {
	a := &agent{mail: logMail}
	flag.DurationVar(&a.pause, "pause", 80*time.Millisecond, "the stand-in model's time for a token")
	flag.Parse()
	ctx := context.Background()
	var store writegate.Store
	ddl := schema
	if owner := os.Getenv("WRITEGATE_DATABASE_URL"); owner == "" {
		store = must(sqlite.Open(ctx, "writegate.db"))
	} else {
		store = must(postgres.Open(ctx, postgres.Config{OwnerURL: owner, AppURL: os.Getenv("WRITEGATE_DB_APP_URL")}))
		ddl += `SELECT writegate.protect('accounts', 'tenant'), writegate.protect('messages', 'tenant')`
	}
	listener := must(net.Listen("tcp", cmp.Or(os.Getenv("ADDR"), "127.0.0.1:8080")))
	baseURL := cmp.Or(os.Getenv("WRITEGATE_BASE_URL"), "http://"+listener.Addr().String()) // Only pages from there may write.
	gate := must(writegate.New(store, writegate.Config{Environment: environment, Browser: &writegate.Browser{BaseURL: baseURL}}))
	must(0, gate.System(ctx, "create tables", func(ctx context.Context, db writegate.DB) error {
		_, err := db.Tx().ExecContext(ctx, ddl)
		return err
	}))
	if url := os.Getenv("WRITEGATE_SMTP_URL"); url != "" {
		a.mail = must(mail.New(mail.Config{URL: url, From: "agent@example.com", Environment: environment})).Message
	}
	hub := must(realtime.NewHub(realtime.Config{}))
	server := &http.Server{Handler: a.define(gate, hub), ReadTimeout: 10 * time.Second}
	server.RegisterOnShutdown(hub.Close)
	log.Printf("open %s/", baseURL)
	running, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	go func() { must(0, gate.Run(ctx)) }()
	go func() { log.Print(server.Serve(listener)); stop() }()
	<-running.Done()
	// A mail may take a minute, and one that is cut off is in doubt.
	ctx, cancel := context.WithTimeout(ctx, 90*time.Second)
	defer cancel()
	must(0, errors.Join(server.Shutdown(ctx), gate.Shutdown(ctx), store.Close()))
}

func logMail(m mail.Message) writegate.Effect[mail.Receipt] {
	return writegate.Effect[mail.Receipt]{Payload: m, Send: func(context.Context, writegate.Attempt) (mail.Receipt, error) {
		log.Printf("mail to %q: %q", m.To, m.Text)
		return mail.Receipt{}, nil
	}}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

//go:embed page.html
var page []byte

// identify knows two fixed keys. Check your own sessions or tokens here: the tenant must never come from the input.
func identify(r *http.Request) (writegate.Identity, error) {
	return map[string]writegate.Identity{
		"Bearer acme-key":   {Actor: writegate.User("acme-user"), Tenant: "acme"},
		"Bearer globex-key": {Actor: writegate.User("globex-user"), Tenant: "globex"},
	}[r.Header.Get("Authorization")], nil
}

func (a *agent) define(gate *writegate.Gate, hub *realtime.Hub) http.Handler {
	a.chat = must(writegate.DefineTurn(gate, writegate.TurnSpec[Message, string]{
		Name: "chat", Run: a.answer, OnAbort: refund, Errors: []error{errNoCredits}}))
	a.research = must(writegate.DefineTurn(gate, writegate.TurnSpec[Message, string]{Name: "research", Run: a.investigate}))
	a.digest = must(writegate.DefineTurn(gate, writegate.TurnSpec[none, mail.Receipt]{Name: "digest", Run: a.sendDigest}))
	events := must(writegate.DefineStream(gate, writegate.StreamSpec[none]{Name: "chat.events", Live: true,
		Channel:   func(none) string { return room },
		Authorize: func(context.Context, *writegate.Call, none, string) error { return nil }}))

	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) })
	mux.Handle("GET /writegate.js", httpgate.BrowserModule())
	mux.Handle("GET /events", realtime.Handle(hub, events).WithAuthenticator(identify))
	mux.Handle("GET /chat", action(gate, writegate.Spec[none, Chat]{Name: "chat.read",
		Transaction: writegate.Transaction[none, Chat]{ReadOnly: true},
		Execute:     func(ctx context.Context, c *writegate.Call, _ none) (Chat, error) { return load(ctx, c) }}))
	mux.Handle("POST /messages", action(gate, writegate.Spec[question, none]{Name: "chat.send", Execute: a.send,
		RateLimit: &writegate.RateLimit[question]{Limit: 30, Window: time.Minute}}))
	mux.Handle("POST /approvals/{seq}", action(gate, writegate.Spec[decision, none]{Name: "chat.decide", Execute: decide}))
	mux.Handle("POST /stop", action(gate, writegate.Spec[none, none]{Name: "chat.stop", Execute: a.stop}))
	return mux
}

// action is open to every identified caller, who reaches only their own tenant's rows and turns.
func action[In, Out any](gate *writegate.Gate, s writegate.Spec[In, Out]) http.Handler {
	s.Authorize = writegate.Anyone[In]
	return httpgate.Handle(must(writegate.Define(gate, s))).WithAuthenticator(identify)
}
