package writegate

import (
	"context"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/driver"
)

// SessionStatus describes a live session. It holds no secret.
type SessionStatus struct {
	ID     string `json:"id"`
	Locale string `json:"locale,omitempty"`
	// IssuedAt is when the session got its current token: at login, or by rotation.
	IssuedAt time.Time `json:"issued_at"`
	// IdleUntil is when it ends unless it is used, and ExpiresAt when it ends anyway.
	IdleUntil time.Time `json:"idle_until"`
	ExpiresAt time.Time `json:"expires_at"`
}

// ListSessions returns an actor's live sessions, newest first. It authorizes nothing.
func (g *Gate) ListSessions(ctx context.Context, actor Actor) (list []SessionStatus, err error) {
	if err := checkNamedActor(actor); err != nil {
		return nil, err
	}
	found, err := g.store.ListSessions(ctx, driver.Actor(actor))
	for _, s := range found {
		list = append(list, SessionStatus{s.ID, s.Locale, s.Issued.UTC(), s.IdleUntil.UTC(), s.Expires.UTC()})
	}
	return list, coded(err)
}

// SessionEnd is an operator's order to log someone out.
type SessionEnd struct {
	Actor Actor
	// ID picks one of the actor's sessions. Without it, all end.
	ID string
	// By and RequestID are for the audit row, as in Maintenance.
	By        Actor
	RequestID string
}

// EndSessions revokes sessions as an operator: unlike RevokeSessions it is audited,
// as "writegate.sessions.end". It returns how many were live, or not_found if ID is
// not one of those.
func (g *Gate) EndSessions(ctx context.Context, e SessionEnd) (ended int, err error) {
	if err := e.By.check(); err != nil {
		return 0, err
	}
	live, err := g.ListSessions(ctx, e.Actor)
	changes := map[string]any{}
	switch {
	case err != nil:
	case e.ID == "":
		ended, err = len(live), g.RevokeSessions(ctx, e.Actor)
	case slices.ContainsFunc(live, func(s SessionStatus) bool { return s.ID == e.ID }):
		changes["id"] = e.ID
		ended, err = 1, g.RevokeSession(ctx, e.ID)
	default:
		err = fail(CodeNotFound, nil)
	}
	if err != nil {
		return 0, err
	}
	changes["ended"] = ended
	g.auditOperator(ctx, author{e.By, e.RequestID}, "writegate.sessions.end", Resource{"actor", e.Actor.String()}, changes)
	return ended, nil
}

// checkNamedActor refuses an anonymous actor too.
func checkNamedActor(a Actor) error {
	if err := checkName("actor", a.ID, maxName); err != nil {
		return classify(err)
	}
	if a.check() != nil {
		return classify(Invalid("actor", "needs a kind without a colon, as in user:42"))
	}
	return nil
}
