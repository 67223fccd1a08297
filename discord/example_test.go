package discord_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/discord"
	"github.com/writegate/writegate/sqlite"
)

// A turn posts a message. A server on loopback stands in for Discord.
func ExampleBot_Message() {
	gate, stop := startGate(writegate.Config{})
	defer stop()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println(r.Method, r.URL.Path)
		must(fmt.Fprint(w, `{"id":"900","channel_id":"42"}`))
	}))
	defer api.Close()

	bot := must(discord.NewBot(discord.BotConfig{Token: "token", APIURL: api.URL + "/api/v10", Environment: writegate.Development}))
	defer bot.Close()
	announce := must(writegate.DefineTurn(gate, writegate.TurnSpec[string, discord.Receipt]{
		Name: "announce",
		Run: func(ctx context.Context, t *writegate.Turn, text string) (discord.Receipt, error) {
			return writegate.Perform(ctx, t, "post", bot.Message("42", text))
		},
	}))

	ctx := context.Background()
	id := must(announce.StartAlone(ctx, "guild-1", "Doors open at eight.", writegate.StartOptions{}))
	fmt.Println("message", must(announce.Wait(ctx, "guild-1", id)).ID)
	// Output:
	// POST /api/v10/channels/42/messages
	// message 900
}

// startGate runs a gate on a temporary SQLite file.
func startGate(config writegate.Config) (gate *writegate.Gate, stop func()) {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "example"))
	store := must(sqlite.Open(ctx, filepath.Join(dir, "app.db")))
	config.Environment, config.WithoutRLS = writegate.Development, true
	gate = must(writegate.New(store, config))
	go func() { check(gate.Run(ctx)) }()
	return gate, func() { check(errors.Join(gate.Shutdown(ctx), store.Close(), os.RemoveAll(dir))) }
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
