package realtime_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/realtime"
	"github.com/writegate/writegate/sqlite"
)

// A client follows a room by SSE, and hears of each committed write. The same route
// serves WebSocket.
func Example() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	type Room struct {
		ID string `json:"-" path:"room"`
	}
	events := must(writegate.DefineStream(gate, writegate.StreamSpec[Room]{
		Name:      "room.events",
		Channel:   func(r Room) string { return "room:" + r.ID },
		Authorize: func(context.Context, *writegate.Call, Room, string) error { return nil }, // Check membership here.
	}))
	say := must(writegate.Define(gate, writegate.Spec[string, bool]{
		Name:      "room.say",
		Authorize: writegate.Anyone[string],
		Execute: func(_ context.Context, c *writegate.Call, text string) (bool, error) {
			return true, c.Emit(writegate.Event{Name: "said", Channel: "room:lobby", Data: text})
		},
	}))

	hub, mux := must(realtime.NewHub(realtime.Config{})), http.NewServeMux()
	mux.Handle("GET /rooms/{room}/events", realtime.Handle(hub, events).WithAuthenticator(func(*http.Request) (writegate.Identity, error) {
		return writegate.Identity{Actor: writegate.User("bob"), Tenant: "acme"}, nil // Check your token here.
	}))
	site := httptest.NewServer(mux)
	defer site.Close()
	defer hub.Close()

	stream := must(http.Get(site.URL + "/rooms/lobby/events"))
	defer stream.Body.Close()
	must(say.Do(context.Background(), writegate.Request{Actor: writegate.User("ada"), Tenant: "acme"}, "hello"))
	for lines := bufio.NewScanner(stream.Body); lines.Scan(); {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			fmt.Println(data)
			break
		}
	}
	// Output: "hello"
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
