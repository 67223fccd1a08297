package discord

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/secret"
	"github.com/writegate/writegate/internal/store"
)

// Why a login can fail through nobody's fault on the server.
var (
	ErrDeclined = errors.New("discord: the user declined the login")
	// ErrExpired covers a callback that comes late or for the second time.
	ErrExpired = errors.New("discord: the login has expired or was already used")
	// ErrForged covers a browser that has not kept the cookie of its login.
	ErrForged = errors.New("discord: the login was not started in this browser")
)

const (
	stateLife = 10 * time.Minute
	// stateMemory is how long a used state and the browser's cookie are kept. It
	// leaves room for clocks that differ, and for telling "expired" from "forged".
	stateMemory = time.Hour
	maxReturn   = 512
)

// state is a login under way. It travels through Discord, sealed to the browser's
// cookie, so starting a login stores nothing and any node can finish it.
type state struct {
	// Verifier is for PKCE, and names this login.
	Verifier string `json:"v"`
	Return   string `json:"r"`
	Expires  int64  `json:"e"`
}

// Start returns the handler that sends a browser to Discord. Its query parameter
// return_to may name a path on this site to come back to; anything else means "/".
func (l *Login) Start() http.Handler {
	return l.handler(func(w http.ResponseWriter, r *http.Request) error {
		// An existing cookie stays, so that logins in two tabs both work.
		browser := l.browser(r)
		if browser == "" {
			browser = rand.Text()
		}
		s := state{oauth2.GenerateVerifier(), safeReturn(r.URL.Query().Get("return_to")), time.Now().Add(stateLife).Unix()}
		sealed, err := l.states.Seal(browser, s)
		if err != nil {
			return err
		}
		http.SetCookie(w, &http.Cookie{
			Name: l.cookieName(), Value: browser, Path: "/", MaxAge: int(stateMemory.Seconds()),
			HttpOnly: true, Secure: l.secure, SameSite: http.SameSiteLaxMode,
		})
		redirect(w, l.tokens.oauth.config.AuthCodeURL(base64.RawURLEncoding.EncodeToString(sealed), oauth2.S256ChallengeOption(s.Verifier)))
		return nil
	})
}

// Callback returns the handler for RedirectURL. It stores the user's tokens, replaces
// the browser's session with a new one and sends it back to where it began.
func (l *Login) Callback() http.Handler {
	return l.handler(func(w http.ResponseWriter, r *http.Request) error {
		s, err := l.redeem(r)
		if err != nil {
			return err
		}
		session, err := l.finish(r, s)
		if err != nil {
			return err
		}
		http.SetCookie(w, session.Cookie)
		redirect(w, s.Return)
		return nil
	})
}

// redeem checks the callback's state, and uses it up.
func (l *Login) redeem(r *http.Request) (state, error) {
	query, browser := r.URL.Query(), l.browser(r)
	sealed, err := base64.RawURLEncoding.DecodeString(query.Get("state"))
	opened := l.states.Open(browser, sealed)
	s := opened.Value
	switch {
	case err != nil || !opened.Found:
		return s, ErrForged
	case query.Get("error") == "access_denied":
		return s, ErrDeclined
	case query.Has("error"):
		return s, unavailable(errors.New("discord: the consent page answered with the error " + oauthCode.FindString(query.Get("error"))))
	case query.Get("code") == "":
		return s, ErrForged
	case time.Now().Unix() > s.Expires:
		return s, ErrExpired
	}
	mark, err := l.used.Create(r.Context(), s.Verifier, struct{}{}, stateMemory)
	if err != nil {
		return s, storeUnavailable(err)
	}
	if !mark.Found {
		return s, ErrExpired
	}
	return s, nil
}

func (l *Login) finish(r *http.Request, s state) (none writegate.Session, _ error) {
	ctx := r.Context()
	g, err := l.tokens.oauth.exchange(ctx, r.URL.Query().Get("code"), s.Verifier)
	if errors.Is(err, errInvalidGrant) {
		return none, ErrExpired
	}
	if err != nil {
		return none, unavailable(err)
	}
	user, err := l.api.currentUser(ctx, request{caller: "login " + s.Verifier, authorization: "Bearer " + g.Access})
	if err != nil {
		return none, unavailable(err)
	}
	if l.onLogin != nil {
		if err := l.onLogin(ctx, user.User); err != nil {
			return none, err
		}
	}
	if err := l.tokens.save(ctx, user.ID, g, func(secret.VaultEntry[grant]) bool { return true }); err != nil {
		return none, storeUnavailable(err)
	}
	// The new cookie replaces the old one, whose session no logout could end any more.
	// It goes first, so that it does not push another browser's over the cap.
	if err := l.revokeCookie(ctx, r.Header); err != nil {
		return none, storeUnavailable(err)
	}
	actor := writegate.User(user.ID)
	session, err := l.gate.CreateSession(ctx, actor, user.Locale)
	if err == nil {
		l.auditLogin(r, "writegate.discord.login", store.Actor(actor))
	}
	return session, err
}

func (l *Login) handler(serve func(http.ResponseWriter, *http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The callback's URL holds the code.
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("Referrer-Policy", "no-referrer")
		// Not HEAD either: a link checker's would use up the state.
		if r.Method != http.MethodGet {
			w.Header().Set("Allow", http.MethodGet)
			http.Error(w, "Use GET.", http.StatusMethodNotAllowed)
		} else if err := serve(w, r); err != nil {
			l.fail(w, r, err)
		}
	})
}

func (l *Login) cookieName() string {
	if l.secure {
		return "__Host-writegate_login"
	}
	return "writegate_login"
}

var browserShape = regexp.MustCompile(`^[A-Z2-7]{26,64}$`)

// browser returns the random value that Start gave this browser, or "".
func (l *Login) browser(r *http.Request) string {
	cookie, err := r.Cookie(l.cookieName())
	if err != nil {
		return ""
	}
	return browserShape.FindString(cookie.Value)
}

// redirect sends the location as it is. http.Redirect cleans paths, which could
// make another of one that was checked.
func redirect(w http.ResponseWriter, location string) {
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusSeeOther)
}

// safeReturn keeps only a path on this site. Browsers read a backslash as a slash
// and skip tabs and line breaks, so each could make "//host" of a path.
func safeReturn(target string) string {
	u, err := url.Parse(target)
	if err != nil || len(target) > maxReturn || !input.IsLine(target) || strings.Contains(target, `\`) ||
		!strings.HasPrefix(target, "/") || strings.HasPrefix(target, "//") || strings.HasPrefix(u.Path, "//") {
		return "/"
	}
	return u.String()
}
