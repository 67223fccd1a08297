package admin

import (
	"context"
	"errors"
	"net/http"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/operator"
)

type sessionQuery struct {
	// Actor defaults to the caller.
	Actor string `json:"-" query:"actor"`
}

type sessionList struct {
	Actor    writegate.Actor    `json:"actor"`
	Sessions []operator.Session `json:"sessions"`
	// Current is the caller's own session.
	Current string `json:"current,omitempty"`
}

type sessionEnd struct {
	Actor string `json:"actor"`
	ID    string `json:"id"`
}

func (s *server) mountSessions() {
	on := read(s, "sessions", func(ctx context.Context, c *writegate.Call, in sessionQuery) (sessionList, error) {
		actor := notation.Actor(in.Actor)
		if actor == (writegate.Actor{}) {
			actor = c.Actor()
		}
		list, err := s.desk.ListSessions(ctx, actor)
		return sessionList{actor, orEmpty(list), c.SessionID()}, err
	})
	change(s, "sessions.end", on, func(ctx context.Context, c *writegate.Call, in sessionEnd) (changed, error) {
		n, err := s.desk.For(c).EndSessions(ctx, notation.Actor(in.Actor), in.ID)
		if errors.Is(err, writegate.CodeNotFound) {
			err = &writegate.Error{Code: writegate.CodeNotFound, Status: http.StatusNotFound, Message: "That is no live session of this actor; it may have ended. Nothing was changed."}
		}
		return counted(n, "Ended", "session"), err
	})
}
