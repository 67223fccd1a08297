package demo

import (
	"context"
	"crypto/rand"
	"net/http"
	"strings"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/discord"
)

var guildsTable = table{"guilds", `
	guild_id      text NOT NULL PRIMARY KEY,
	name          text NOT NULL,
	prefix        text NOT NULL DEFAULT '!',
	welcome       text NOT NULL DEFAULT '',
	revision      bigint NOT NULL DEFAULT 0,
	fencing_token bigint NOT NULL DEFAULT 0`}

var managersTable = table{"managers", `
	guild_id text NOT NULL REFERENCES demo.guilds (guild_id),
	actor    text NOT NULL,
	PRIMARY KEY (guild_id, actor)`}

type newGuild struct {
	Name string `json:"name"`
}

type created struct {
	ID string `json:"id"`
}

func (a *App) mountGuilds() error {
	return mount(a, "POST /api/guilds", http.StatusCreated, writegate.Spec[newGuild, created]{
		Name:      "guild.create",
		Scope:     writegate.NoTenant,
		Parse:     func(_ context.Context, _ *writegate.Call, in *newGuild) error { return parseName("name", &in.Name) },
		Authorize: writegate.Anyone[newGuild],
		Execute: func(ctx context.Context, c *writegate.Call, in newGuild) (created, error) {
			return a.insertGuild(ctx, c, in.Name, c.Actor())
		},
	})
}

// insertGuild makes the tenant and its first rows in one commit.
func (a *App) insertGuild(ctx context.Context, c *writegate.Call, name string, manager writegate.Actor) (created, error) {
	id := strings.ToLower(rand.Text())
	if err := c.EnterTenant(ctx, id); err != nil {
		return created{}, err
	}
	_, err := c.Tx().ExecContext(ctx, a.sql(`INSERT INTO demo.guilds (guild_id, name) VALUES (current_tenant(), $1)`), name)
	if err != nil {
		return created{}, err
	}
	_, err = c.Tx().ExecContext(ctx, a.sql(`INSERT INTO demo.managers (guild_id, actor) VALUES (current_tenant(), $1)`), manager.String())
	return created{id}, err
}

// inGuild is embedded in the input of every route below /api/guilds/{guildID}.
type inGuild struct {
	GuildID string `json:"-" path:"guildID"`
}

func (g inGuild) guild() string { return g.GuildID }

type guildInput interface{ guild() string }

func guildOf[In guildInput](_ context.Context, _ *writegate.Call, in In) (string, error) {
	return in.guild(), nil
}

func guildResource[In guildInput](in In) writegate.Resource {
	return writegate.Resource{Type: "guild", ID: in.guild()}
}

func canManage[In any](a *App) func(context.Context, *writegate.Call, In) error {
	return func(ctx context.Context, c *writegate.Call, _ In) error { return a.requireManager(ctx, c) }
}

// managerErrors are those of requireManager.
var managerErrors = []error{
	discord.CodeMissingPermission,
	&writegate.Error{Code: discord.CodeUnavailable, Status: http.StatusServiceUnavailable, Retryable: true},
}

// requireManager answers the same for another's guild as for one that does not exist.
func (a *App) requireManager(ctx context.Context, c *writegate.Call) error {
	if a.isServer(c) {
		_, err := a.requireManageServer(ctx, c)
		return err
	}
	var manages bool
	err := c.Read(ctx, func(ctx context.Context, db writegate.DB) error {
		query := a.sql(`SELECT EXISTS (SELECT 1 FROM demo.managers WHERE guild_id = current_tenant() AND actor = $1)`)
		return db.Tx().QueryRowContext(ctx, query, c.Actor().String()).Scan(&manages)
	})
	if err == nil && !manages {
		return writegate.Deny(discord.CodeMissingPermission)
	}
	return err
}

// guildRead describes a read for a guild's managers. It opens no transaction, since
// the cache and the turns have their own.
func guildRead[In guildInput, Out any](a *App, name string, read func(context.Context, *writegate.Call, In) (Out, error)) writegate.Spec[In, Out] {
	return writegate.Spec[In, Out]{
		Name:        name,
		Tenant:      guildOf[In],
		Resource:    guildResource[In],
		Authorize:   canManage[In](a),
		Transaction: writegate.Transaction[In, Out]{ReadOnly: true, None: true},
		Execute:     read,
	}
}
