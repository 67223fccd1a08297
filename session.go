package writegate

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/store"
)

// Session is a new login.
type Session struct {
	// ID names the session for RevokeSession. It is no secret.
	ID string
	// Cookie must go to the browser.
	Cookie *http.Cookie `json:"-"`
	// CSRFToken must come back with each write, in the X-CSRF-Token header or the
	// csrf_token field.
	CSRFToken string `json:"-"`
}

// String leaves out the tokens.
func (s Session) String() string { return "session " + s.ID }

// CreateSession logs an actor in, whom the application has verified. Beyond the
// cap it ends the actor's oldest session. locale may be empty.
func (g *Gate) CreateSession(ctx context.Context, actor Actor, locale string) (Session, error) {
	if g.sessions == nil {
		return Session{}, errors.New("writegate: sessions need Config.Browser and Config.Secrets")
	}
	if err := actor.checkNamed(); err != nil {
		return Session{}, err
	}
	id, token, life, err := g.sessions.Create(ctx, store.Actor(actor), g.messages.Match(locale))
	if err != nil {
		return Session{}, coded(err)
	}
	return Session{id, g.sessionCookie(token, life), g.sessions.CSRFToken(id)}, nil
}

// RevokeSession ends a session, from the next request on, on every node. An
// unknown id is no error.
func (g *Gate) RevokeSession(ctx context.Context, id string) error {
	parsed, err := uuid.Parse(id)
	if err != nil {
		return nil //nolint:nilerr // No session has this id.
	}
	return coded(g.store.RevokeSession(ctx, parsed.String()))
}

// RevokeSessions ends all sessions of an actor.
func (g *Gate) RevokeSessions(ctx context.Context, actor Actor) error {
	if err := actor.checkNamed(); err != nil {
		return err
	}
	return coded(g.store.RevokeSessions(ctx, store.Actor(actor)))
}

// Login creates a session, and puts its cookie and CSRF token in the answer. A
// session cannot roll back, so call it in an action with Transaction.None, or
// after the commit. The audit log names the actor: in the action's row, or in a row
// "writegate.login" if that is already written.
func (c *Call) Login(ctx context.Context, actor Actor) (Session, error) {
	if c.attempt.open() != nil {
		return Session{}, misuse("Login does not work in a transaction; set Transaction.None, or call it after the commit")
	}
	s, err := c.gate.CreateSession(ctx, actor, c.locale)
	if err != nil {
		return s, err
	}
	s.CSRFToken = c.gate.sessions.CSRFToken(c.csrfSubject(s.ID))
	c.progress.note(func(p *progress) { p.report.Meta.Cookie, p.report.Meta.CSRFToken = s.Cookie, s.CSRFToken })
	c.progress.login.Store(&actor)
	// The new cookie replaces the old one, whose session nobody could end any more.
	return s, c.gate.RevokeSession(ctx, c.session)
}

// Logout revokes the caller's session, and has the answer clear its cookie. Like
// Login, it does not work in a transaction.
func (c *Call) Logout(ctx context.Context) error {
	if c.attempt.open() != nil {
		return misuse("Logout does not work in a transaction; set Transaction.None, or call it after the commit")
	}
	if c.session == "" {
		return nil
	}
	if err := c.gate.RevokeSession(ctx, c.session); err != nil {
		return err
	}
	c.clearCookie()
	return nil
}

func (c *Call) clearCookie() {
	cookie := c.gate.sessionCookie("", 0)
	cookie.MaxAge = -1
	c.progress.note(func(p *progress) { p.report.Meta.Cookie, p.report.Meta.CSRFToken = cookie, "" })
}

func (g *Gate) cookieName() string {
	if g.config.Environment == Production {
		return "__Host-writegate_session"
	}
	return "writegate_session"
}

func (g *Gate) sessionCookie(token string, life time.Duration) *http.Cookie {
	sameSite := cmp.Or(g.config.Browser.SameSite, http.SameSiteLaxMode)
	return &http.Cookie{
		Name: g.cookieName(), Value: token, Path: "/", MaxAge: int((life + time.Second - 1) / time.Second),
		HttpOnly: true, Secure: g.config.Environment == Production || sameSite == http.SameSiteNoneMode, SameSite: sameSite,
	}
}

func (g *Gate) sessionToken(header http.Header) string {
	cookie, err := (&http.Request{Header: header}).Cookie(g.cookieName())
	if err != nil || g.sessions == nil {
		return ""
	}
	return strings.Clone(cookie.Value)
}
