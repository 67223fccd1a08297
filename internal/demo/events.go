package demo

import (
	"context"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/realtime"
)

// mountEvents serves a guild's changes as SSE, and on the same route as a WebSocket.
func (a *App) mountEvents() error {
	events, err := writegate.DefineStream(a.gate, writegate.StreamSpec[inGuild]{
		Name:    "guild.events",
		Tenant:  guildOf[inGuild],
		Channel: func(g inGuild) string { return guildResource(g).String() },
		Authorize: func(ctx context.Context, c *writegate.Call, _ inGuild, _ string) error {
			return a.requireManager(ctx, c)
		},
		RecheckEvery: 10 * time.Second,
	})
	if err != nil {
		return err
	}
	if a.hub, err = realtime.NewHub(realtime.Config{Heartbeat: 5 * time.Second}); err == nil {
		a.mux.Handle("GET /api/guilds/{guildID}/events", realtime.Handle(a.hub, events))
	}
	return err
}

// CloseStreams ends the streams, which http.Server.Shutdown would wait for.
func (a *App) CloseStreams() { a.hub.Close() }
