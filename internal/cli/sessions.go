package cli

import (
	"context"

	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/operator"
)

type sessionsCommand struct {
	format `embed:""`
	List   sessionsList `cmd:"" help:"List an actor's live sessions."`
	End    sessionsEnd  `cmd:"" help:"End one or all of an actor's sessions, on every node."`
}

type sessionsList struct {
	Actor string `arg:"" help:"A user's id, or kind:id."`
}

func (c *sessionsList) Run(ctx context.Context, in *invocation, parent *sessionsCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		list, err := desk.ListSessions(ctx, notation.Actor(c.Actor))
		if err != nil {
			return err
		}
		return printPage(in, parent.format, "sessions", list, "", "ID ISSUED IDLE_UNTIL EXPIRES", func(s operator.Session) []string {
			return []string{s.ID, timeCell(s.IssuedAt), timeCell(s.IdleUntil), timeCell(s.ExpiresAt)}
		})
	})
}

type sessionsEnd struct {
	Actor  string `arg:"" help:"A user's id, or kind:id."`
	ID     string `help:"Only this session."`
	signed `embed:""`
}

func (c *sessionsEnd) Run(ctx context.Context, in *invocation, parent *sessionsCommand) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		n, err := desk.As(c.actor()).EndSessions(ctx, notation.Actor(c.Actor), c.ID)
		return parent.printChanged(in, n, err)
	})
}
