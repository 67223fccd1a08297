package demo

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/writegate/writegate"
)

// No query can see across guilds, so each user's list of them lies in a tenant of
// that user's own. A bookmark grants nothing.
var bookmarksTable = table{"bookmarks", `
	guild_id text NOT NULL,
	target   text NOT NULL,
	name     text NOT NULL,
	PRIMARY KEY (guild_id, target)`}

type bookmark struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

// tenantOf hashes, because a name may be longer than a tenant can be.
func tenantOf(user writegate.Actor) string {
	return fmt.Sprintf("user-%.16x", sha256.Sum256([]byte(user.String())))
}

func (a *App) mountBookmarks() error {
	return mount(a, "POST /api/bookmarks", http.StatusOK, writegate.Spec[bookmark, struct{}]{
		Name: "bookmark.add",
		Parse: func(_ context.Context, _ *writegate.Call, b *bookmark) error {
			return errors.Join(parseName("id", &b.ID), parseName("name", &b.Name))
		},
		Tenant: func(_ context.Context, c *writegate.Call, _ bookmark) (string, error) {
			return tenantOf(c.Actor()), nil
		},
		Authorize: writegate.Anyone[bookmark],
		RateLimit: &writegate.RateLimit[bookmark]{Limit: 20, Window: time.Minute},
		Execute: func(ctx context.Context, c *writegate.Call, b bookmark) (struct{}, error) {
			_, err := c.Tx().ExecContext(ctx, a.sql(`
				INSERT INTO demo.bookmarks (guild_id, target, name) VALUES (current_tenant(), $1, $2) ON CONFLICT DO NOTHING`), b.ID, b.Name)
			return struct{}{}, err
		},
	})
}

func (a *App) bookmarksOf(ctx context.Context, user writegate.Actor) (list []bookmark, err error) {
	err = a.gate.Read(ctx, tenantOf(user), func(ctx context.Context, db writegate.DB) error {
		rows, err := db.Tx().QueryContext(ctx, a.sql(`SELECT target, name FROM demo.bookmarks WHERE guild_id = current_tenant() ORDER BY name LIMIT 1000`))
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var b bookmark
			if err := rows.Scan(&b.ID, &b.Name); err != nil {
				return err
			}
			list = append(list, b)
		}
		return rows.Err()
	})
	return list, err
}
