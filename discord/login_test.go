package discord_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/discord"
	ld "github.com/writegate/writegate/internal/fake/localdiscord"
	"github.com/writegate/writegate/internal/testkit"
	et "github.com/writegate/writegate/internal/testkit/effecttest"
)

func TestALoginCanFinishOnAnotherNodeAndOnlyOnce(t *testing.T) {
	testkit.Each(t, func(t *testing.T, db testkit.Site) {
		s := newSite(t, db)
		s.node()
		b := s.browser()
		callback := b.consent(managerID, "/guilds/100?tab=1")
		b.isLoggedOut()
		s.node()
		res := b.lands(callback, http.StatusSeeOther, "")
		testkit.Equal(t, "headers", []string{res.Header.Get("Location"), res.Header.Get("Cache-Control")}, []string{"/guilds/100?tab=1", "no-store"})
		b.isLoggedInAs(managerID)

		user, err := s.node().User(t.Context(), managerID)
		testkit.Must(t, err)
		testkit.Equal(t, "name", user.Username, "user2")
		b.lands(callback, http.StatusBadRequest, "expired")
		testkit.Equal(t, "exchanges", s.discord.Requests(ld.Token), 1)
	})
}

func TestOneOfManyRacingCallbacksIsRedeemed(t *testing.T) {
	testkit.Each(t, func(t *testing.T, db testkit.Site) {
		s := newSite(t, db)
		nodes, b := []node{s.node(), s.node()}, s.browser()
		callback := b.consent(userID, "")
		var wg sync.WaitGroup
		for i := range 8 {
			r := httptest.NewRequest(http.MethodGet, callback, nil)
			r.AddCookie(b.client.Jar.Cookies(r.URL)[0])
			wg.Go(func() { nodes[i%2].Callback().ServeHTTP(httptest.NewRecorder(), r) })
		}
		wg.Wait()
		testkit.Equal(t, "exchanges", s.discord.Requests(ld.Token), 1)
	})
}

func TestTwoTabsCanLogInAndNeitherLeavesTheSite(t *testing.T) {
	s := newSite(t, testkit.SQLite(t))
	s.node()
	b := s.browser()
	first, second := b.consent(userID, "/a"), b.consent(userID, "//example.com")
	testkit.Equal(t, "first", b.get(first).Header.Get("Location"), "/a")
	testkit.Equal(t, "second", b.get(second).Header.Get("Location"), "/")
}

func TestASecondLoginEndsOnlyThatBrowsersSession(t *testing.T) {
	testkit.Each(t, func(t *testing.T, db testkit.Site) {
		s := newSite(t, db)
		s.node()
		b, elsewhere, copied := s.logIn(userID), s.logIn(userID), s.browser()
		front := b.get(s.url + "/me").Request.URL
		copied.client.Jar.SetCookies(front, b.client.Jar.Cookies(front))

		s.discord.Fail(ld.Token, ld.BadGateway())
		b.lands(b.consent(managerID, ""), http.StatusServiceUnavailable, "try again")
		copied.isLoggedInAs(userID)

		b.lands(b.consent(managerID, ""), http.StatusSeeOther, "")
		b.isLoggedInAs(managerID)
		copied.isLoggedOut()
		elsewhere.isLoggedInAs(userID)
	})
}

func TestAStateWorksOnlyInItsOwnBrowser(t *testing.T) {
	s := newSite(t, testkit.SQLite(t))
	s.node()
	own, fresh, busy := s.browser(), s.browser(), s.browser()
	callback := own.consent(userID, "")
	busy.consent(managerID, "")
	for _, b := range []browser{fresh, busy} {
		b.lands(callback, http.StatusBadRequest, "not started here")
		b.isLoggedOut()
	}
	for _, url := range []string{s.url + "/callback", s.url + "/callback?code=x&state=%3Cscript%3E", strings.Replace(callback, "state=", "state=AAAA", 1)} {
		testkit.Equal(t, "echoed", strings.Contains(own.lands(url, http.StatusBadRequest, "not started here").body, "script"), false)
	}
	testkit.Equal(t, "HEAD", own.read(own.client.Head(callback)).StatusCode, http.StatusMethodNotAllowed)
	testkit.Equal(t, "exchanges", s.discord.Requests(ld.Token), 0)
	own.get(callback)
	own.isLoggedInAs(userID)
}

func TestACodeWorksOnlyWithItsOwnState(t *testing.T) {
	s := newSite(t, testkit.SQLite(t))
	s.node()
	b := s.browser()
	code, _, _ := strings.Cut(s.browser().consent(managerID, ""), "&state=")
	_, state, _ := strings.Cut(b.consent(userID, ""), "&state=")
	b.lands(code+"&state="+state, http.StatusBadRequest, "expired")
	b.isLoggedOut()
}

func TestFailedLoginsEndOnAClearPage(t *testing.T) {
	s := newSite(t, testkit.SQLite(t))
	s.node(func(c *discord.LoginConfig) {
		c.OnLogin = func(_ context.Context, u discord.User) error {
			return map[string]error{userID: writegate.Deny("not_invited"), ownerID: errors.New("private cause")}[u.ID]
		}
	})
	b := s.browser()
	b.lands(b.consent("", ""), http.StatusForbidden, "Login cancelled")
	b.lands(b.consent(userID, ""), http.StatusForbidden, "Login refused")
	et.Hides(t, b.lands(b.consent(ownerID, ""), http.StatusInternalServerError, "went wrong").body, "private cause")
	for _, route := range []ld.Route{ld.Token, ld.CurrentUser} {
		s.discord.Fail(route, ld.BadGateway())
		b.lands(b.consent(managerID, ""), http.StatusServiceUnavailable, "try again")
	}
	s.node(func(c *discord.LoginConfig) { c.ClientSecret = "wrong-secret" })
	b.lands(b.consent(managerID, ""), http.StatusServiceUnavailable, "try again")
	b.isLoggedOut()
	testkit.Says(t, errors.New(s.log.String()), "private cause", "502", "invalid_client")
	et.Hides(t, s.log.String(), append(s.discord.Tokens(), s.discord.ClientSecret, "wrong-secret")...)
}

func TestTheApplicationCanAnswerAFailedLogin(t *testing.T) {
	s := newSite(t, testkit.SQLite(t))
	s.node(func(c *discord.LoginConfig) {
		c.OnError = func(w http.ResponseWriter, _ *http.Request, err error) { http.Error(w, err.Error(), http.StatusTeapot) }
	})
	b := s.browser()
	b.lands(b.consent("", ""), http.StatusTeapot, discord.ErrDeclined.Error())
}

// Neither NewLogin nor Start connects.
func TestLoginInProduction(t *testing.T) {
	store := testkit.SQLite(t).Open(t)
	gate := testkit.NewGate(t, store, writegate.Config{})
	_, err := discord.NewLogin(gate, discord.LoginConfig{RedirectURL: "http://example.com/cb", APIURL: "https://localhost/api/v10"})
	testkit.Says(t, err, "RedirectURL is refused", "APIURL is refused", "Config.Browser", "Config.Secrets", "ClientID", "ClientSecret")
	_, err = discord.NewLogin(nil, discord.LoginConfig{})
	testkit.Says(t, err, "needs a gate")

	gate = testkit.NewGate(t, store, writegate.Config{Secrets: []string{secret}, Browser: &writegate.Browser{BaseURL: "https://example.com"}})
	login, err := discord.NewLogin(gate, discord.LoginConfig{ClientID: "9", ClientSecret: "hunter2", RedirectURL: "https://example.com/cb"})
	testkit.Must(t, err)
	et.Hides(t, fmt.Sprintf("%+v %+v", gate, login), secret, "hunter2")
	w := httptest.NewRecorder()
	login.Start().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/login", nil))
	testkit.Says(t, errors.New(w.Header().Get("Location")), "https://discord.com/oauth2/authorize?", "scope=identify+guilds", "code_challenge_method=S256")
	testkit.Says(t, errors.New(w.Header().Get("Set-Cookie")), "__Host-writegate_login=", "Path=/;", "HttpOnly", "Secure", "SameSite=Lax")
	et.Hides(t, w.Header().Get("Location"), "hunter2")
}
