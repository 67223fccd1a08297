package demo

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/discord"
)

// page is what the templates show.
type page struct {
	// User is empty for a visitor who is not logged in.
	User string
	// UserID stays the actor's id where User becomes a name.
	UserID string
	// Created are the guilds made here, and Managed those at Discord.
	Created, Managed []bookmark
	// DiscordErr says why Managed is not known.
	DiscordErr error

	Guild    bookmark
	Settings settings
	// Unlisted has the browser bookmark the guild.
	Unlisted bool
}

// MustRelogin reports that Discord no longer accepts the user's login.
func (p page) MustRelogin() bool {
	return errors.Is(p.DiscordErr, writegate.CodeAuthenticationRequired)
}

// mountDashboard serves each page as a read action, so it is guarded like the API.
func (a *App) mountDashboard() error {
	a.mountAssets()
	return errors.Join(
		mountPage(a, "GET /{$}", "home.html", writegate.Spec[struct{}, page]{
			Name:              "page.home",
			Authentication:    writegate.AuthOptional("a visitor gets the login form"),
			Scope:             writegate.NoTenant,
			DuringMaintenance: true,
			Authorize:         writegate.Anyone[struct{}],
			Transaction:       writegate.Transaction[struct{}, page]{ReadOnly: true, None: true},
			Execute:           a.homePage,
		}),
		mountPage(a, "GET /guilds/{guildID}", "guild.html", a.guildPageSpec()),
	)
}

func (a *App) homePage(ctx context.Context, c *writegate.Call, _ struct{}) (p page, err error) {
	if p.User, p.UserID = c.Actor().ID, c.Actor().ID; p.User == "" {
		return p, nil
	}
	if a.config.Discord != nil && discord.ValidID(p.User) {
		p.DiscordErr = a.askDiscord(ctx, &p)
	}
	p.Created, err = a.bookmarksOf(ctx, c.Actor())
	return p, err
}

func (a *App) askDiscord(ctx context.Context, p *page) error {
	userID := p.User
	if err := a.askName(ctx, p); err != nil {
		return err
	}
	guilds, err := a.config.Discord.Guilds(ctx, userID)
	for _, g := range guilds {
		if g.Permissions.Has(discord.ManageGuild) {
			p.Managed = append(p.Managed, bookmark{g.ID, g.Name})
		}
	}
	return err
}

// askName replaces the user's id with their name at Discord.
func (a *App) askName(ctx context.Context, p *page) error {
	user, err := a.config.Discord.User(ctx, p.User)
	if err == nil {
		p.User = cmp.Or(user.GlobalName, user.Username, user.ID)
	}
	return err
}

// guildVisit carries a Discord server from Authorize to Execute. To ask for its name
// again would wait a second for Discord's limit.
type guildVisit struct {
	inGuild
	server *discord.Guild
}

func (a *App) guildPageSpec() writegate.Spec[guildVisit, page] {
	spec := guildRead(a, "page.guild", a.guildPage)
	spec.Parse = func(_ context.Context, _ *writegate.Call, in *guildVisit) error {
		in.server = new(discord.Guild)
		return nil
	}
	spec.Authorize = func(ctx context.Context, c *writegate.Call, in guildVisit) (err error) {
		if !a.isServer(c) {
			return a.requireManager(ctx, c)
		}
		*in.server, err = a.requireManageServer(ctx, c)
		return err
	}
	return spec
}

func (a *App) guildPage(ctx context.Context, c *writegate.Call, in guildVisit) (p page, err error) {
	p = page{User: c.Actor().ID, UserID: c.Actor().ID, Guild: bookmark{in.GuildID, in.server.Name}}
	if a.config.Discord != nil && discord.ValidID(p.User) {
		_ = a.askName(ctx, &p) // Failing that, the page shows the id.
	}
	if !a.isServer(c) {
		err = a.nameCreatedGuild(ctx, c, &p)
	}
	if err == nil {
		p.Settings, err = a.cache.Get(ctx, c.Tenant(), in.GuildID)
	}
	return p, err
}

func (a *App) nameCreatedGuild(ctx context.Context, c *writegate.Call, p *page) error {
	known, err := a.bookmarksOf(ctx, c.Actor())
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(known, func(g bookmark) bool { return g.ID == p.Guild.ID }); i >= 0 {
		p.Guild = known[i]
		return nil
	}
	p.Unlisted = true
	return c.Read(ctx, func(ctx context.Context, db writegate.DB) error {
		return db.Tx().QueryRowContext(ctx, a.sql(`SELECT name FROM demo.guilds WHERE guild_id = current_tenant()`)).Scan(&p.Guild.Name)
	})
}
