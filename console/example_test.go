package console_test

import (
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
	"github.com/writegate/writegate/console"
	"github.com/writegate/writegate/sqlite"
)

// The page describes the application's own actions.
func Example() {
	gate, stop := startGate(writegate.Config{})
	defer stop()
	must(writegate.Define(gate, writegate.Spec[string, string]{
		Name:      "note.add",
		Authorize: writegate.Anyone[string],
		Execute:   func(_ context.Context, _ *writegate.Call, text string) (string, error) { return text, nil },
	}))

	mux := http.NewServeMux()
	mux.Handle("/console/", must(console.New(gate, console.Config{Allow: console.Everyone}))) // By default, only owners.

	page := httptest.NewRecorder()
	mux.ServeHTTP(page, httptest.NewRequest("GET", "/console/", nil))
	fmt.Println(page.Code, strings.Contains(page.Body.String(), "note.add"))
	// Output: 200 true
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
