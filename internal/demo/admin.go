package demo

import (
	"net/http"

	"github.com/writegate/writegate/admin"
)

// mountAdmin serves the operator page. The dashboard is where an owner logs in.
func (a *App) mountAdmin() error {
	operator, err := admin.New(a.gate, admin.Config{LoginURL: "/"})
	if err == nil {
		a.mux.Handle("/admin/", http.StripPrefix("/admin", operator))
	}
	return err
}
