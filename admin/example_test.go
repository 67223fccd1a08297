package admin_test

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
	"github.com/writegate/writegate/admin"
	"github.com/writegate/writegate/console"
	"github.com/writegate/writegate/sqlite"
)

// The operator's page and the verification console open only to Config.Owners.
func Example() {
	gate, stop := startGate(writegate.Config{
		Secrets: []string{"read this from your settings"},
		Browser: &writegate.Browser{BaseURL: "http://localhost:8080"},
		Owners:  []writegate.Actor{writegate.User("root")},
	})
	defer stop()

	mux := http.NewServeMux()
	mux.Handle("/admin/", http.StripPrefix("/admin", must(admin.New(gate, admin.Config{LoginURL: "/login"}))))
	mux.Handle("/console/", must(console.New(gate, console.Config{})))

	for _, user := range []string{"root", "ada"} {
		session := must(gate.CreateSession(context.Background(), writegate.User(user), ""))
		for _, path := range []string{"/admin/", "/console/"} {
			r, w := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
			r.AddCookie(session.Cookie)
			mux.ServeHTTP(w, r)
			fmt.Println(user, path, w.Code)
		}
	}
	// Output:
	// root /admin/ 200
	// root /console/ 200
	// ada /admin/ 403
	// ada /console/ 403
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
