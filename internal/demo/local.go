package demo

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/writegate/writegate"
)

// Local is what development has in place of real services. Every field is optional.
type Local struct {
	// Inbox returns what the local receivers have got, newest first.
	Inbox func() []Received
	// LoseReply has the mail server take the next mail to an address, and then hang up.
	LoseReply func(address string)
	// Channel is one that the local Discord has.
	Channel string
	// Owner is a user who may open the operator page.
	Owner string
}

// Received is a mail or a channel message.
type Received struct {
	// Kind is "mail" or "channel".
	Kind string    `json:"kind"`
	To   string    `json:"to"`
	Text string    `json:"text"`
	At   time.Time `json:"at"`
}

type inbox struct {
	Messages []Received `json:"messages"`
}

type unlucky struct {
	Address string `json:"address"`
}

// mountLocal serves what the dashboard's inbox and its "try it" panel need.
func (a *App) mountLocal() (err error) {
	if !a.config.Development {
		return nil
	}
	local := a.config.Local
	if local.Inbox != nil {
		read := forAnyUser("dev.inbox", func(context.Context, *writegate.Call, struct{}) (inbox, error) {
			return inbox{append([]Received{}, local.Inbox()...)}, nil
		})
		read.Transaction.ReadOnly = true
		err = mount(a, "GET /dev/inbox", http.StatusOK, read)
	}
	if local.LoseReply != nil {
		lose := forAnyUser("dev.lose_reply", func(context.Context, *writegate.Call, struct{}) (unlucky, error) {
			const address = "unlucky@example.com"
			local.LoseReply(address)
			return unlucky{address}, nil
		})
		err = errors.Join(err, mount(a, "POST /dev/lose-reply", http.StatusOK, lose))
	}
	foreign := forAnyUser("dev.foreign_guild", func(ctx context.Context, c *writegate.Call, _ struct{}) (created, error) {
		return a.insertGuild(ctx, c, "A stranger's guild", writegate.Actor{Kind: "stranger", ID: "1"})
	})
	return errors.Join(err, mount(a, "POST /dev/foreign-guild", http.StatusCreated, foreign))
}

func forAnyUser[Out any](name string, execute func(context.Context, *writegate.Call, struct{}) (Out, error)) writegate.Spec[struct{}, Out] {
	return writegate.Spec[struct{}, Out]{Name: name, Scope: writegate.NoTenant, Authorize: writegate.Anyone[struct{}], Execute: execute}
}
