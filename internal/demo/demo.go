// Package demo is a Discord guild dashboard, in which each guild is a tenant. It
// uses only the public API, and each feature is one file that can be copied.
package demo

import (
	"context"
	"errors"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/discord"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/mail"
	"github.com/writegate/writegate/openapi"
	"github.com/writegate/writegate/realtime"
)

// Config describes the demo's surroundings.
type Config struct {
	// Development turns on login by name.
	Development bool
	// Postgres is false for SQLite.
	Postgres bool
	// Schema is the gate's schema on PostgreSQL. The default is "writegate".
	Schema string
	// Migrate creates missing tables, which on PostgreSQL takes the owner role.
	Migrate bool

	// BaseURL is where users reach the demo.
	BaseURL string
	// Mail, Bot and Discord are nil where that service is not set up.
	Mail    *mail.Sender
	Bot     *discord.Bot
	Discord *discord.Login
	// Metrics, if set, is served to anyone.
	Metrics http.Handler
	// Local is ignored in production.
	Local Local
}

// App is the demo's routes.
type App struct {
	gate    *writegate.Gate
	config  Config
	mux     *http.ServeMux
	api     *openapi.Document
	dialect *strings.Replacer
	hub     *realtime.Hub
	cache   *writegate.Cache[settings]
	// checkChannel is nil without a bot.
	checkChannel *writegate.Action[string, struct{}]
	// namesInUse has those who logged in by name, which may look like an id of Discord's.
	namesInUse sync.Map
}

// New prepares the demo's tables and defines its actions on gate.
func New(ctx context.Context, gate *writegate.Gate, config Config) (*App, error) {
	a := &App{gate: gate, config: config, mux: http.NewServeMux(), dialect: newDialect(config)}
	if err := a.prepareTables(ctx, guildsTable, managersTable, bookmarksTable); err != nil {
		return nil, err
	}
	a.api = openapi.New(openapi.Config{Title: "Guild dashboard", Version: "1"})
	a.mux.Handle("GET /openapi.json", a.api)
	a.mountHealth()
	a.mountDiscord()
	return a, errors.Join(
		a.mountLogin(), a.mountLogout(), a.mountGuilds(), a.mountSettings(), a.mountEvents(),
		a.mountAnnouncements(), a.mountProgress(), a.mountLocal(), a.mountBookmarks(), a.mountDashboard(),
		a.mountAdmin(), a.mountConsole(),
	)
}

func (a *App) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if a.serves(r) || r.Method != http.MethodGet {
		a.mux.ServeHTTP(w, r)
		return
	}
	// Clean drops a trailing slash, and leaves no leading pair that a browser would read as a host.
	clean := r.Clone(r.Context())
	clean.URL.Path, clean.URL.RawPath = path.Clean(r.URL.Path), ""
	switch {
	case a.serves(clean):
		http.Redirect(w, r, clean.URL.RequestURI(), http.StatusPermanentRedirect)
	case strings.Contains(r.Header.Get("Accept"), "text/html"):
		problem := &writegate.Error{Code: writegate.CodeNotFound, Status: http.StatusNotFound, Message: "There is no page at this address."}
		render(w, problem.Status, "problem.html", view{Config: a.config, Problem: problem})
	default:
		a.mux.ServeHTTP(w, r)
	}
}

func (a *App) serves(r *http.Request) bool {
	_, route := a.mux.Handler(r)
	return route != ""
}

// mount defines an action, serves it on a route with the status of its success, and
// describes it, with the errors that its own code gives.
func mount[In, Out any](a *App, route string, status int, spec writegate.Spec[In, Out], own ...error) error {
	action, err := writegate.Define(a.gate, spec)
	if err == nil {
		a.mux.Handle(a.api.Add(route, httpgate.Handle(action).WithStatus(status), own...))
	}
	return err
}
