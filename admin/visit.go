package admin

import (
	"context"
	"encoding/base64"
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/web"
)

// visit is what a request's page and its action tell each other.
type visit struct {
	address netip.Addr
	// operator is set by the action, which may outlive the request.
	operator atomic.Pointer[writegate.Actor]
}

type visitKey struct{}

func (s *server) withVisit(r *http.Request) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), visitKey{}, &visit{address: web.AddressOf(r, s.host.TrustedProxies)}))
}

func visitOf(ctx context.Context) *visit { return ctx.Value(visitKey{}).(*visit) }

// operatorOf also names someone who is logged in, but was not let as far as the action.
func (s *server) operatorOf(r *http.Request, loggedIn bool) string {
	if actor := visitOf(r.Context()).operator.Load(); actor != nil {
		return actor.String()
	}
	if !loggedIn {
		return ""
	}
	actor, _ := s.cookieActor(r.Context(), r.Header)
	return actor.Subject()
}

// mountLogout is open to whoever has a session: one who is no owner, or is blocked, needs it most.
func (s *server) mountLogout() {
	action, err := writegate.Define(s.gate, writegate.Spec[struct{}, struct{}]{
		Name: "writegate.admin.logout", Scope: writegate.NoTenant, Authorize: writegate.Anyone[struct{}], MaxBody: maxBody,
		DuringMaintenance: true, WhileBlocked: true,
		Transaction: writegate.Transaction[struct{}, struct{}]{None: true}, Breaker: writegate.Breaker[struct{}]{Off: true},
		Execute: func(ctx context.Context, c *writegate.Call, _ struct{}) (struct{}, error) {
			return struct{}{}, c.Logout(ctx)
		},
	})
	if s.mistakes = append(s.mistakes, err); err != nil {
		return
	}
	s.cookieActor = access.ActionOf(action).CookieActor
	s.routes["logout"] = httpgate.Handle(action).WithResponder(func(w http.ResponseWriter, r *http.Request, res writegate.Result[struct{}], err error) {
		switch f := failureOf(err, res.Meta); {
		case r.Method == http.MethodGet:
		case f == nil || f.Status == http.StatusUnauthorized:
			s.leaveNotice(w, "You are logged out.")
		default:
			v := newView(s, "logout", nil, nil)
			v.CSRFToken, v.Filter.Failure = res.Meta.CSRFToken, f
			s.render(w, r, v)
			return
		}
		redirect(w, "./", nil)
	})
}

// noticeCookie carries what a form has done to the next page, which deletes it. In the
// address it would outlast a reload, and any link could claim it. Without a Path it
// holds for the pages' folder, whatever their prefix.
const noticeCookie = "writegate_notice"

func (s *server) leaveNotice(w http.ResponseWriter, text string) {
	s.setNotice(w, base64.RawURLEncoding.EncodeToString([]byte(input.Clip(text, 1000))), 60)
}

func (s *server) takeNotice(w http.ResponseWriter, r *http.Request) string {
	cookie, err := r.Cookie(noticeCookie)
	if err != nil {
		return ""
	}
	s.setNotice(w, "", -1)
	text, _ := base64.RawURLEncoding.DecodeString(cookie.Value) // A damaged one says less.
	return string(text)
}

func (s *server) setNotice(w http.ResponseWriter, value string, seconds int) {
	http.SetCookie(w, &http.Cookie{
		Name: noticeCookie, Value: value, MaxAge: seconds,
		HttpOnly: true, Secure: s.host.Environment == writegate.Production, SameSite: http.SameSiteStrictMode,
	})
}
