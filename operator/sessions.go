package operator

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
)

// Session describes a live session. It holds no secret.
type Session struct {
	ID     string `json:"id"`
	Locale string `json:"locale,omitempty"`
	// IssuedAt is when the session got its current token: at login, or by rotation.
	IssuedAt time.Time `json:"issued_at"`
	// IdleUntil is when it ends unless it is used, and ExpiresAt when it ends anyway.
	IdleUntil time.Time `json:"idle_until"`
	ExpiresAt time.Time `json:"expires_at"`
}

// ListSessions returns an actor's live sessions, newest first.
func (d *Desk) ListSessions(ctx context.Context, actor writegate.Actor) (list []Session, err error) {
	if err := checkActor("actor", actor); err != nil {
		return nil, d.gate.Coded(err)
	}
	found, err := d.gate.Store.ListSessions(ctx, store.Actor(actor))
	for _, s := range found {
		list = append(list, Session{s.ID, s.Locale, s.Issued.UTC(), s.IdleUntil.UTC(), s.Expires.UTC()})
	}
	return list, d.gate.Coded(err)
}

// EndSessions revokes the actor's session with the given id, or all of them if id is
// empty. Unlike Gate.RevokeSessions it is audited, if any was live. It returns how many were live, or
// not_found if id is not one of those.
func (d *Desk) EndSessions(ctx context.Context, actor writegate.Actor, id string) (ended int, err error) {
	live, err := d.ListSessions(ctx, actor)
	changes := map[string]any{}
	switch err = cmp.Or(d.checkAuthor(), err); {
	case err != nil:
	case id == "":
		ended, err = len(live), d.gate.Store.RevokeSessions(ctx, store.Actor(actor))
	case slices.ContainsFunc(live, func(s Session) bool { return s.ID == id }):
		changes["id"] = id
		ended, err = 1, d.gate.Store.RevokeSession(ctx, id)
	default:
		err = writegate.CodeNotFound
	}
	if err != nil || ended == 0 {
		return 0, d.gate.Coded(err)
	}
	changes["ended"] = ended
	d.audit(ctx, "writegate.sessions.end", writegate.Resource{Type: "actor", ID: actor.String()}, changes)
	return ended, nil
}
