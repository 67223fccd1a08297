package mail_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	netmail "net/mail"
	"os"
	"path/filepath"

	"github.com/emersion/go-smtp"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/mail"
	"github.com/writegate/writegate/sqlite"
)

// An action refuses a bad address at once, and leaves the mail to a turn.
func Example() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	// This stands in for your provider's server.
	server := smtp.NewServer(smtp.BackendFunc(func(*smtp.Conn) (smtp.Session, error) { return printingSession{}, nil }))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	sender := must(mail.New(mail.Config{
		URL:         "smtp://" + listener.Addr().String(),
		From:        "Acme <hello@example.com>",
		Environment: writegate.Development, // Production needs TLS.
	}))
	invitation := func(to string) mail.Message {
		return mail.Message{To: []string{to}, Subject: "Join Acme", Text: "Ada has invited you."}
	}
	send := must(writegate.DefineTurn(gate, writegate.TurnSpec[string, mail.Receipt]{
		Name: "invitation.send",
		Run: func(ctx context.Context, t *writegate.Turn, to string) (mail.Receipt, error) {
			return writegate.Perform(ctx, t, "mail", sender.Message(invitation(to)))
		},
	}))
	invite := must(writegate.Define(gate, writegate.Spec[string, string]{
		Name:      "member.invite",
		Parse:     func(_ context.Context, _ *writegate.Call, to *string) error { return invitation(*to).Validate() },
		Authorize: writegate.Anyone[string],
		Execute: func(ctx context.Context, c *writegate.Call, to string) (string, error) {
			return send.Start(ctx, c, to, writegate.StartOptions{})
		},
	}))

	ctx, ada := context.Background(), writegate.Request{Actor: writegate.User("ada"), Tenant: "acme"}
	_, err := invite.Do(ctx, ada, "bob")
	fmt.Println("refused:", errors.Is(err, writegate.CodeInputInvalid))
	id := must(invite.Do(ctx, ada, "bob@example.com")).Value
	must(send.Wait(ctx, "acme", id))
	// Output:
	// refused: true
	// <bob@example.com>: Join Acme
}

type printingSession struct{}

func (printingSession) Mail(string, *smtp.MailOptions) error { return nil }
func (printingSession) Rcpt(string, *smtp.RcptOptions) error { return nil }
func (printingSession) Reset()                               {}
func (printingSession) Logout() error                        { return nil }

func (printingSession) Data(r io.Reader) error {
	m, err := netmail.ReadMessage(r)
	if err == nil {
		fmt.Printf("%s: %s\n", m.Header.Get("To"), m.Header.Get("Subject"))
	}
	return err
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
