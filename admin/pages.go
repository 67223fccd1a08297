package admin

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/web"
)

// A pageRoute shows what one read action answers.
type pageRoute struct {
	name string
	// show takes the form that was just refused, if any.
	show func(w http.ResponseWriter, r *http.Request, refused *form)
}

func (p pageRoute) route() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.show(w, r, nil) })
}

// read defines a read action, and the page that has its name and template. The page drops
// parameters that the action lacks, since links gather them on their way. The API refuses
// them, since there a misspelt filter would go unnoticed.
func read[In, Out any](s *server, name string, fn execute[In, Out]) pageRoute {
	handler, known := defineRead(s, name, fn), web.Tags(reflect.TypeFor[In](), "query")
	p := pageRoute{name, func(w http.ResponseWriter, r *http.Request, refused *form) {
		query := r.URL.Query()
		maps.DeleteFunc(query, func(name string, _ []string) bool { return !slices.Contains(known, name) })
		v := newView(s, name, query, refused)
		handler.WithResponder(func(w http.ResponseWriter, _ *http.Request, res writegate.Result[Out], err error) {
			v.Data, v.CSRFToken = res.Value, res.Meta.CSRFToken
			v.Filter.Failure = failureOf(err, res.Meta)
			s.render(w, r, v)
		}).ServeHTTP(w, withQuery(r, v.Filter.values.Encode()))
	}}
	s.routes[name] = p.route()
	return p
}

// change defines a change, and the route for its form. The form's address carries
// the query of the page that holds it, to which a success redirects.
func change[In any](s *server, name string, on pageRoute, fn execute[In, changed]) {
	handler := define(s, name, writegate.Spec[In, changed]{
		Idempotency: &writegate.Idempotency[In]{Required: true},
		Audit:       writegate.Audit[In, changed]{Delegated: true},
	}, fn)
	s.routes[name] = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		back := r.URL.Query()
		if r.Method == http.MethodGet { // The address of a refused form, opened again.
			redirect(w, on.name, back)
			return
		}
		var body bytes.Buffer
		post := withQuery(r, "")
		post.Body = io.NopCloser(io.TeeReader(r.Body, &body))
		handler.WithResponder(func(w http.ResponseWriter, _ *http.Request, res writegate.Result[changed], err error) {
			if err == nil {
				s.leaveNotice(w, res.Value.Message)
				redirect(w, on.name, back)
				return
			}
			typed, _ := input.ParseForm(body.String()) // The action has reported a malformed one.
			s.refuse(w, r, on, &form{name: name, values: typed, Failure: failureOf(err, res.Meta)}, res.Meta.CSRFToken)
		}).ServeHTTP(w, post)
	})
}

// refuse shows a form again, on its page as that is now.
func (s *server) refuse(w http.ResponseWriter, r *http.Request, on pageRoute, refused *form, csrfToken string) {
	if refused.Failure.NeedsLogin() {
		v := newView(s, on.name, r.URL.Query(), refused)
		v.Filter.Failure, v.CSRFToken = refused.Failure, csrfToken
		s.render(w, r, v)
		return
	}
	get := r.Clone(r.Context())
	get.Method, get.Body = http.MethodGet, http.NoBody
	on.show(w, get, refused)
}

func (s *server) render(w http.ResponseWriter, r *http.Request, v *view) {
	v.Operator, v.Done = s.operatorOf(r, v.CSRFToken != ""), s.takeNotice(w, r)
	template, status := v.Page+".html", http.StatusOK
	if v.Refused != nil {
		status = v.Refused.Failure.Status
	}
	if f := v.Filter.Failure; f != nil {
		// Only an owner gets as far as a mistake in a filter.
		if status = f.Status; f.Code != writegate.CodeInputInvalid || !v.hasFilter() {
			template = "failure.html"
		}
	}
	if err := s.site.Render(w, status, template, v); err != nil {
		slog.Error("writegate: the operator page cannot be built", "page", v.Page, "error", err)
	}
}

func withQuery(r *http.Request, query string) *http.Request {
	r = r.Clone(r.Context())
	r.URL.RawQuery = query
	return r
}

// redirect leaves the address relative. http.Redirect would resolve it against the
// path, which has lost its prefix.
func redirect(w http.ResponseWriter, page string, query url.Values) {
	w.Header().Set("Location", address(page, query))
	w.WriteHeader(http.StatusSeeOther)
}

func address(page string, query url.Values) string {
	return (&url.URL{Path: page, RawQuery: query.Encode()}).String()
}

// failure is an action's error, for a template.
type failure struct {
	*writegate.Error
	RequestID string
}

func failureOf(err error, meta writegate.Meta) *failure {
	e, ok := errors.AsType[*writegate.Error](err)
	if !ok {
		return nil
	}
	// The gate's messages for these are meant for programmers.
	switch e = new(*e); e.Code {
	case writegate.CodeCSRFInvalid:
		e.Message = "That form was from before your latest login, so nothing was changed. Send it again."
	case writegate.CodeIdempotencyConflict:
		e.Message = "That form had been sent before with other values, so nothing was changed. Send it again."
	}
	return &failure{e, meta.RequestID}
}

// NeedsLogin reports whether logging in, perhaps as someone else, would help. During
// maintenance, anyone but an owner hears of that first.
func (f *failure) NeedsLogin() bool {
	return f.Status == http.StatusUnauthorized || f.Code == writegate.CodeOwnerRequired || f.Code == writegate.CodeMaintenance
}
