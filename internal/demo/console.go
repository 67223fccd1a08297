package demo

import "github.com/writegate/writegate/console"

// mountConsole shows the console to everyone in development, and otherwise to owners.
func (a *App) mountConsole() error {
	options := console.Config{DenyCode: "missing_permission"}
	if a.config.Development {
		options.Allow = console.Everyone
	}
	page, err := console.New(a.gate, options)
	if err == nil {
		a.mux.Handle("/console/", page)
	}
	return err
}
