package cli

import (
	"context"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/notation"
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
	return in.operate(ctx, func(gate *writegate.Gate) error {
		list, err := gate.ListSessions(ctx, notation.Actor(c.Actor))
		if err != nil {
			return err
		}
		return printPage(in, parent.format, "sessions", list, "", "ID ISSUED IDLE_UNTIL EXPIRES", func(s writegate.SessionStatus) []string {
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
	return in.operate(ctx, func(gate *writegate.Gate) error {
		n, err := gate.EndSessions(ctx, writegate.SessionEnd{Actor: notation.Actor(c.Actor), ID: c.ID, By: c.operator()})
		return parent.printChanged(in, n, err)
	})
}
