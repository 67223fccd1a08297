package demo

import (
	"context"
	"errors"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/discord"
)

// CallbackPath follows the base URL in the redirect to register at Discord.
const CallbackPath = "/auth/discord/callback"

func (a *App) mountDiscord() {
	if login := a.config.Discord; login != nil {
		a.mux.Handle("GET /auth/discord", login.Start())
		a.mux.Handle("GET "+CallbackPath, login.Callback())
	}
}

// requireManageServer asks Discord on every call, so a lost role counts at once.
func (a *App) requireManageServer(ctx context.Context, c *writegate.Call) error {
	err := a.config.Discord.Require(ctx, c, c.Tenant(), discord.ManageGuild)
	if a.config.Development && errors.Is(err, writegate.CodeAuthenticationRequired) {
		// A user who logged in by name has no account at Discord.
		return writegate.Deny(discord.CodeMissingPermission)
	}
	return err
}
