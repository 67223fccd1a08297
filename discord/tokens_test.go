package discord_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/discord"
	et "github.com/writegate/writegate/internal/effecttest"
	ld "github.com/writegate/writegate/internal/localdiscord"
	"github.com/writegate/writegate/internal/rig"
)

func (n node) ask(ctx context.Context) error {
	guilds, err := n.Guilds(ctx, userID)
	if err == nil && (len(guilds) != 1 || guilds[0].Name != "Guild") {
		return errors.New("the guild is not listed")
	}
	return err
}

// logInAboutToExpire leaves the user with a token that the next use must refresh.
func (s *site) logInAboutToExpire() {
	s.discord.SetTokenLife(30 * time.Second)
	s.logIn(userID)
	s.discord.SetTokenLife(time.Hour)
}

// holdRefresh starts a call whose refresh Discord has done but not answered yet.
func (s *site) holdRefresh(ctx context.Context, n node) (finish func() error) {
	hold, done, before := make(chan struct{}), make(chan error, 1), s.discord.Requests(ld.Token)
	s.discord.Fail(ld.Token, ld.Fault{Hold: hold})
	go func() { done <- n.ask(ctx) }()
	rig.Eventually(s.T, "the refresh arrives", func() bool { return s.discord.Requests(ld.Token) > before })
	return func() error {
		close(hold)
		return rig.Receive(s.T, "the call", done)
	}
}

func TestTwoNodesRefreshOnce(t *testing.T) {
	rig.Each(t, func(t *testing.T, db rig.Site) {
		s := newSite(t, db)
		nodes := []node{s.node(), s.node()}
		s.logInAboutToExpire()
		for round := range 4 { // For its expiry, then for Discord's 401s.
			errs := make([]error, 12)
			var wg sync.WaitGroup
			for i := range errs {
				wg.Go(func() { errs[i] = nodes[i%2].ask(t.Context()) })
			}
			wg.Wait()
			rig.Must(t, errors.Join(errs...))
			rig.Equal(t, "refreshes", s.discord.Requests(ld.Token)-1, round+1)
			s.discord.ExpireTokens()
		}
	})
}

func TestARefreshIsSavedThoughItsCallerLeft(t *testing.T) {
	rig.Each(t, func(t *testing.T, db rig.Site) {
		s := newSite(t, db)
		a, b := s.node(), s.node()
		s.logInAboutToExpire()
		ctx, cancel := context.WithCancel(t.Context())
		finish := s.holdRefresh(ctx, a)
		cancel()

		waiting, stop := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer stop()
		e, _ := errors.AsType[*writegate.Error](b.ask(waiting))
		rig.Equal(t, "a waiter may retry", e != nil && e.Retryable, true)

		_ = rig.Code(t, finish(), discord.CodeUnavailable)
		rig.Must(t, b.ask(t.Context()))
		rig.Equal(t, "refreshes", s.discord.Requests(ld.Token)-1, 1)
	})
}

func TestASlowRefreshSparesANewerLogin(t *testing.T) {
	for _, refreshWorks := range []bool{true, false} {
		s := newSite(t, rig.SQLite(t))
		n := s.node()
		s.logInAboutToExpire()
		if !refreshWorks {
			s.discord.Deauthorize(userID)
		}
		finish := s.holdRefresh(t.Context(), n)
		s.discord.Deauthorize(userID)
		s.logIn(userID)
		_ = finish() // Its own tokens are dead either way.
		rig.Must(t, n.ask(t.Context()))
	}
}

func TestAFailedRefreshKeepsTheTokens(t *testing.T) {
	s := newSite(t, rig.SQLite(t))
	n := s.node()
	s.logInAboutToExpire()
	s.discord.Fail(ld.Token, ld.Fault{Status: 500})
	_ = rig.Code(t, n.ask(t.Context()), discord.CodeUnavailable)
	s.discord.Fail(ld.Token, ld.RateLimited(10*time.Millisecond))
	rig.Must(t, n.ask(t.Context()))
}

func TestDeadTokensAskForANewLoginAndAreNotTriedAgain(t *testing.T) {
	s := newSite(t, rig.SQLite(t))
	n := s.node()
	s.logIn(userID)
	s.discord.Deauthorize(userID)
	for range 3 {
		_ = rig.Code(t, n.ask(t.Context()), writegate.CodeAuthenticationRequired)
	}
	rig.Equal(t, "requests", []int{s.discord.Requests(ld.UserGuilds), s.discord.Requests(ld.Token) - 1}, []int{1, 1})
	s.logIn(userID)
	rig.Must(t, n.ask(t.Context()))
}

func TestTokensAreEncryptedAndMoveToANewSecret(t *testing.T) {
	rig.Each(t, func(t *testing.T, db rig.Site) {
		s := newSite(t, db)
		old := s.node()
		s.logIn(userID)
		rig.Equal(t, "tokens", len(s.discord.Tokens()), 2)
		et.Hides(t, stored(t, db), s.discord.Tokens()...)

		newOnly := s.nodeWith([]string{"new"})
		_ = rig.Code(t, newOnly.ask(t.Context()), writegate.CodeAuthenticationRequired)
		rig.Must(t, s.nodeWith([]string{"new", secret}).ask(t.Context()))
		rig.Must(t, newOnly.ask(t.Context()))
		_ = rig.Code(t, old.ask(t.Context()), writegate.CodeAuthenticationRequired)

		s.nodeWith([]string{"third"})
		s.logIn(userID) // Over a value that it cannot open.
	})
}

// stored returns the bytes at rest.
func stored(t *testing.T, db rig.Site) (all string) {
	if !db.IsSQLite() {
		return rig.Value[string](t, db, `SELECT string_agg(encode(key || value, 'escape'), '') FROM writegate.vault`)
	}
	files, err := filepath.Glob(db.Path + "-gate*")
	rig.Must(t, err)
	rig.Equal(t, "has files", len(files) > 0, true)
	for _, file := range files {
		if !strings.HasSuffix(file, "-shm") { // Closing that one would drop the locks of this process.
			data, err := os.ReadFile(file)
			rig.Must(t, err)
			all += string(data)
		}
	}
	return all
}

func TestARotationDuringARefreshLosesNothing(t *testing.T) {
	s := newSite(t, rig.SQLite(t))
	before := s.nodeWith([]string{secret, "new"})
	s.logIn(userID)
	s.discord.ExpireTokens()
	finish := s.holdRefresh(t.Context(), before)
	after, done := s.nodeWith([]string{"new", secret}), make(chan error, 1)
	go func() { done <- after.ask(t.Context()) }()
	rig.Eventually(t, "the other node has sealed the old tokens anew and tried them", func() bool { return s.discord.Requests(ld.UserGuilds) == 2 })
	rig.Must(t, finish())
	rig.Must(t, rig.Receive(t, "the other node", done))
}

func TestForget(t *testing.T) {
	s := newSite(t, rig.SQLite(t))
	n := s.node()
	b := s.logIn(userID)
	s.discord.Fail(ld.Revoke, ld.Fault{Status: 500})
	_ = rig.Code(t, n.Forget(t.Context(), userID), discord.CodeUnavailable)
	rig.Must(t, n.Forget(t.Context(), userID))
	b.isLoggedOut()
	rig.Equal(t, "live tokens", len(s.discord.Tokens()), 0)
	_ = rig.Code(t, n.ask(t.Context()), writegate.CodeAuthenticationRequired)
	rig.Equal(t, "requests with a forgotten token", s.discord.Requests(ld.UserGuilds), 0)
}
