package admin

import (
	"bytes"
	"crypto/rand"
	"embed"
	"encoding/json"
	"html/template"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/internal/page"
)

//go:embed templates assets
var files embed.FS

func newSite() *page.Site {
	return page.New(files, page.OwnOrigin, template.FuncMap{
		"key": rand.Text, "when": when, "span": span, "indent": indent, "words": words, "tone": tone, "pick": pick,
		"whenSet": whenSet, "brief": brief, "number": number, "periods": periods, "sameWord": sameWord,
		"timeline": timeline, "kindOf": kindOf, "lastAttempt": lastAttempt, "similar": similar,
		"list": func(items ...any) []any { return items },
	})
}

// view is what every template gets.
type view struct {
	Page, LoginURL, HomeURL, CSRFToken, Operator string
	server                                       *server
	// Data is the read action's answer, and Filter its input.
	Data   any
	Filter *form
	// Refused is the form that has just failed, and Done reports on one that has not.
	Refused *form
	Done    string
}

func newView(s *server, page string, query url.Values, refused *form) *view {
	v := &view{
		Page: page, LoginURL: s.config.LoginURL, HomeURL: s.config.HomeURL,
		server: s, Filter: &form{name: "filter", values: query}, Refused: refused,
	}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return slices.Equal(values, []string{""}) })
	return v
}

func (v *view) hasFilter() bool {
	return slices.Contains([]string{"audit", "events", "schedules", "sessions", "tenant", "turns"}, v.Page)
}

// Form returns the named form as it was refused, or else with the given names and values.
func (v *view) Form(name string, pairs ...string) *form {
	if v.Refused != nil && v.Refused.name == name {
		return v.Refused
	}
	f := &form{name: name, values: url.Values{}}
	for pair := range slices.Chunk(pairs, 2) {
		f.values.Set(pair[0], pair[1])
	}
	return f
}

// Post returns the address of a change's form on this page.
func (v *view) Post(name string) string { return address(name, v.Filter.values) }

// Next returns the address of this page at a cursor.
func (v *view) Next(cursor string) string { return v.With("cursor", cursor) }

// With returns the address of this page with one parameter changed.
func (v *view) With(name, value string) string {
	query := maps.Clone(v.Filter.values)
	query.Set(name, value)
	return address(v.Page, query)
}

// Actions lists the names that audit rows are likely to have.
func (v *view) Actions() []string { return v.server.actionNames() }

// Further is Next for an audit search, which then takes its time to fill the page.
func (v *view) Further(cursor string) string {
	if v.Filter.values.Has("thorough") {
		return v.Next(cursor)
	}
	return v.Next(cursor) + "&thorough=true"
}

// form is what was typed, and why it was refused.
type form struct {
	name    string
	values  url.Values
	Failure *failure
}

// field is one input of a form.
type field struct{ ID, Name, Label, Hint, Value, Error, List string }

// Suggesting has the input offer a datalist's options.
func (f field) Suggesting(list string) field {
	f.List = list
	return f
}

// Checked reads a checkbox.
func (f field) Checked() bool {
	return !slices.Contains([]string{"", "false", "0", "off"}, strings.ToLower(f.Value))
}

// Value returns what a field held.
func (f *form) Value(name string) string { return f.values.Get(name) }

// Version returns the one that the form has shown, or that its refusal has told of.
func (f *form) Version() string {
	if f.Failure != nil {
		if version, ok := f.Failure.Details["version"].(string); ok {
			return version
		}
	}
	return f.Value("version")
}

// RefusedAs reports whether the form was refused with this code.
func (f *form) RefusedAs(code string) bool { return f.Failure != nil && string(f.Failure.Code) == code }

// Field describes an input.
func (f *form) Field(name, label, hint string) field {
	described := field{ID: strings.ReplaceAll(f.name, ".", "-") + "-" + name, Name: name, Label: label, Hint: hint, Value: f.Value(name)}
	if f.Failure != nil {
		for _, e := range f.Failure.Fields {
			if e.Field == name {
				described.Error = label + " " + e.Message + "."
			}
		}
	}
	return described
}

// Typed returns the fields that were filled in.
func (f *form) Typed() map[string]string {
	typed := map[string]string{}
	for name := range f.values {
		if value := f.Value(name); value != "" && !slices.Contains([]string{input.CSRFField, input.KeyField, "version", "as_of"}, name) {
			typed[name] = value
		}
	}
	return typed
}

func when(t time.Time) string { return t.UTC().Format(time.DateTime) }

func whenSet(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return when(t)
}

// brief keeps about three digits.
func brief(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return span(d)
}

func sameWord(a, b string) bool { return strings.EqualFold(a, strings.TrimSpace(b)) }

func span(d time.Duration) string { return d.Round(time.Second).String() }

func indent(data json.RawMessage) string {
	var out bytes.Buffer
	_ = json.Indent(&out, data, "", "  ") // The gate has encoded it.
	return notation.JSON(out.Bytes())
}

// pick returns the first of the wanted names that the list has, or "".
func pick(list []string, wanted ...string) string {
	for _, name := range wanted {
		if slices.Contains(list, name) {
			return name
		}
	}
	return ""
}

// words turns a code such as "in_doubt" into words.
func words(code string) string { return strings.ReplaceAll(code, "_", " ") }

// tone colours a state or an outcome.
func tone(code string) string {
	switch code {
	case "done", "sent", "committed":
		return "ok"
	case "in_doubt", "unknown", "unreported", "unstored", "denied", "timed_out":
		return "warn"
	case "parked", "failed", "refused":
		return "bad"
	case "running", "started":
		return "info"
	}
	return ""
}
