package demo

import (
	"context"
	"net/http"

	"github.com/writegate/writegate"
)

type login struct {
	User string `json:"user"`
}

type loggedIn struct {
	User      string `json:"user"`
	CSRFToken string `json:"csrf_token"`
}

// mountLogin lets anyone be anyone, so production does not have the route.
func (a *App) mountLogin() error {
	if !a.config.Development {
		return nil
	}
	return mount(a, "POST /dev/login", http.StatusOK, writegate.Spec[login, loggedIn]{
		Name:              "session.login",
		Authentication:    writegate.AuthNone("this is where a caller gets a session"),
		CSRF:              writegate.CSRFOff("there is no session yet, and the route exists only in development"),
		Scope:             writegate.NoTenant,
		DuringMaintenance: true,
		Parse:             func(_ context.Context, _ *writegate.Call, in *login) error { return parseName("user", &in.User) },
		Authorize:         writegate.Anyone[login],
		Transaction:       writegate.Transaction[login, loggedIn]{None: true},
		Execute: func(ctx context.Context, c *writegate.Call, in login) (loggedIn, error) {
			a.namesInUse.Store(in.User, true)
			session, err := c.Login(ctx, writegate.User(in.User))
			return loggedIn{in.User, session.CSRFToken}, err
		},
	})
}

func (a *App) mountLogout() error {
	return mount(a, "POST /api/logout", http.StatusOK, writegate.Spec[struct{}, struct{}]{
		Name:              "session.logout",
		Scope:             writegate.NoTenant,
		DuringMaintenance: true,
		WhileBlocked:      true,
		Authorize:         writegate.Anyone[struct{}],
		Transaction:       writegate.Transaction[struct{}, struct{}]{None: true},
		Execute: func(ctx context.Context, c *writegate.Call, _ struct{}) (struct{}, error) {
			return struct{}{}, c.Logout(ctx)
		},
	})
}
