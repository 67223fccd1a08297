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

// isServer reports whether Discord says who manages the call's guild. The id of a
// guild that was created here is never one of Discord's.
func (a *App) isServer(c *writegate.Call) bool {
	return a.config.Discord != nil && discord.ValidID(c.Tenant())
}

// requireManageServer asks Discord on every call, so a lost role counts at once.
func (a *App) requireManageServer(ctx context.Context, c *writegate.Call) (discord.Guild, error) {
	guild, err := a.config.Discord.RequireGuild(ctx, c, c.Tenant(), discord.ManageGuild)
	_, byName := a.namesInUse.Load(c.Actor().ID)
	if (byName || !discord.ValidID(c.Actor().ID)) && errors.Is(err, writegate.CodeAuthenticationRequired) {
		// A user who logged in by name has no login at Discord that could have ended.
		return guild, writegate.Deny(discord.CodeMissingPermission)
	}
	return guild, err
}
