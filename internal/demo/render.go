package demo

import (
	"embed"
	"errors"
	"html/template"
	"log/slog"
	"net/http"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
)

//go:embed templates assets
var files embed.FS

var templates = template.Must(template.ParseFS(files, "templates/*.html"))

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; " +
	"form-action 'none'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

type view struct {
	page
	Config          Config
	Path, CSRFToken string
	Problem         *writegate.Error
}

func (a *App) mountAssets() {
	module := httpgate.BrowserModule()
	a.mux.Handle("GET /writegate.js", module)
	a.mux.Handle("GET /writegate.d.ts", module)
	a.mux.HandleFunc("GET /assets/{name}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache")
		http.FileServerFS(files).ServeHTTP(w, r)
	})
}

// mountPage is mount for an action that answers with a template.
func mountPage[In any](a *App, route, name string, spec writegate.Spec[In, page]) error {
	action, err := writegate.Define(a.gate, spec)
	if err != nil {
		return err
	}
	a.mux.Handle(route, httpgate.Handle(action).WithResponder(func(w http.ResponseWriter, r *http.Request, res writegate.Result[page], err error) {
		v := view{page: res.Value, Config: a.config, Path: r.URL.EscapedPath(), CSRFToken: res.Meta.CSRFToken}
		switch {
		case !errors.As(err, &v.Problem):
			render(w, http.StatusOK, name, v)
		case v.Problem.Code == writegate.CodeInputInvalid && r.URL.RawQuery != "":
			// Other sites add tracking parameters to links, and actions refuse what they do not know.
			http.Redirect(w, r, v.Path, http.StatusSeeOther)
		case v.Problem.Status == http.StatusUnauthorized:
			render(w, v.Problem.Status, "home.html", v)
		default:
			render(w, v.Problem.Status, "problem.html", v)
		}
	}))
	return nil
}

func render(w http.ResponseWriter, status int, name string, v view) {
	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	w.WriteHeader(status)
	if err := templates.ExecuteTemplate(w, name, v); err != nil {
		slog.Warn("a page was cut short", "template", name, "error", err)
	}
}
