package demo

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/writegate/writegate"
)

type settings struct {
	GuildID  string `json:"guild_id"`
	Prefix   string `json:"prefix"`
	Welcome  string `json:"welcome"`
	Revision int64  `json:"revision"`
}

// A patch leaves alone what is nil.
type patch struct {
	inGuild
	ExpectedRevision *int64  `json:"expected_revision"`
	Prefix           *string `json:"prefix"`
	Welcome          *string `json:"welcome"`
}

func (a *App) mountSettings() (err error) {
	a.cache, err = writegate.DefineCache(a.gate, writegate.CacheSpec[settings]{
		Name:   "guild.settings",
		Tags:   func(guild string) []string { return []string{"guild:" + guild} },
		Load:   a.loadSettings,
		Shared: true,
	})
	read := guildRead(a, "guild.settings.read", func(ctx context.Context, c *writegate.Call, in inGuild) (settings, error) {
		return a.cache.Get(ctx, c.Tenant(), in.GuildID)
	})
	update := writegate.Spec[patch, settings]{
		Name:        "guild.settings.update",
		Timeout:     5 * time.Second,
		Parse:       parsePatch,
		Tenant:      guildOf[patch],
		Resource:    guildResource[patch],
		Authorize:   canManage[patch](a),
		RateLimit:   &writegate.RateLimit[patch]{Limit: 20, Window: time.Minute},
		Idempotency: &writegate.Idempotency[patch]{Required: true, TTL: 10 * time.Minute},
		Revision:    &writegate.Revision[patch]{Expected: func(p patch) int64 { return *p.ExpectedRevision }, Current: a.currentRevision},
		Lease:       &writegate.Lease[patch]{TTL: 8 * time.Second, RenewEvery: 2 * time.Second, Wait: 250 * time.Millisecond},
		Transaction: writegate.Transaction[patch, settings]{Isolation: sql.LevelSerializable},
		Execute:     a.saveSettings,
		Invalidate:  func(p patch, _ settings) []string { return []string{"guild:" + p.GuildID} },
		Events: func(_ patch, s settings) []writegate.Event {
			return []writegate.Event{{Name: "guild.settings.updated", Data: s}}
		},
		Audit: writegate.Audit[patch, settings]{Changes: revisionOnly},
	}
	return errors.Join(
		err,
		mount(a, "GET /api/guilds/{guildID}/settings", http.StatusOK, read, managerErrors...),
		mount(a, "PATCH /api/guilds/{guildID}/settings", http.StatusOK, update, managerErrors...),
	)
}

func parsePatch(_ context.Context, _ *writegate.Call, p *patch) (err error) {
	if p.ExpectedRevision == nil || *p.ExpectedRevision < 0 {
		err = writegate.Invalid("expected_revision", "It must be the revision that you last read: 0 or more.")
	}
	if p.Prefix != nil && *p.Prefix != "" && strings.TrimSpace(*p.Prefix) == "" {
		return errors.Join(err, writegate.Invalid("prefix", "It must not be blank."))
	}
	return errors.Join(err, checkLength("prefix", p.Prefix, 1, 5), checkLength("welcome", p.Welcome, 0, 2000))
}

// The filter on current_tenant() is for SQLite. On PostgreSQL the policy adds it anyway.
func (a *App) loadSettings(ctx context.Context, db writegate.DB, guild string) (settings, error) {
	s, err := scanSettings(db.Tx().QueryRowContext(ctx, a.sql(`
		SELECT guild_id, prefix, welcome, revision FROM demo.guilds WHERE guild_id = current_tenant()`)))
	if errors.Is(err, sql.ErrNoRows) { // A Discord guild gets its row with its first change.
		return settings{GuildID: guild, Prefix: "!"}, nil
	}
	return s, err
}

func (a *App) currentRevision(ctx context.Context, c *writegate.Call, _ patch) (int64, error) {
	s, err := a.loadSettings(ctx, c, c.Tenant())
	return s.Revision, err
}

// saveSettings shows how to fence a write: keep the last token, and accept only a
// greater one. The gate fences its own commit; a write to another system needs this.
func (a *App) saveSettings(ctx context.Context, c *writegate.Call, p patch) (settings, error) {
	s, err := scanSettings(c.Tx().QueryRowContext(ctx, a.sql(`
		INSERT INTO demo.guilds AS g (guild_id, name, prefix, welcome, revision, fencing_token)
		VALUES (current_tenant(), '', coalesce($1, '!'), coalesce($2, ''), 1, $3)
		ON CONFLICT (guild_id) DO UPDATE
		SET prefix = coalesce($1, g.prefix), welcome = coalesce($2, g.welcome), revision = g.revision + 1, fencing_token = $3
		WHERE g.fencing_token < $3
		RETURNING guild_id, prefix, welcome, revision`), p.Prefix, p.Welcome, c.FencingToken()))
	if errors.Is(err, sql.ErrNoRows) {
		return s, writegate.CodeOwnershipLost
	}
	return s, err
}

func scanSettings(row *sql.Row) (s settings, err error) {
	err = row.Scan(&s.GuildID, &s.Prefix, &s.Welcome, &s.Revision)
	return s, err
}

func revisionOnly(_ patch, s settings) (any, error) {
	return map[string]int64{"revision": s.Revision}, nil
}
