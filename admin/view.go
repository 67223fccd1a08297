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
	"strconv"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/page"
)

//go:embed templates assets
var files embed.FS

func newSite() *page.Site {
	return page.New(files, page.OwnOrigin, template.FuncMap{
		"key": rand.Text, "when": when, "span": span, "indent": indent, "words": words, "tone": tone, "pick": pick,
		"list": func(items ...any) []any { return items },
	})
}

// doneParameter tells a page how many things the form before it has changed.
const doneParameter = "changed"

// view is what every template gets.
type view struct {
	Page, LoginURL, CSRFToken string
	// Data is the read action's answer, and Filter its input.
	Data   any
	Filter *form
	// Refused is the form that has just failed, and Done reports on one that has not.
	Refused *form
	Done    string
}

func newView(s *server, page string, query url.Values, refused *form) *view {
	v := &view{Page: page, LoginURL: s.config.LoginURL, Filter: &form{name: "filter", values: query}, Refused: refused}
	if n, err := strconv.Atoi(query.Get(doneParameter)); err == nil {
		v.Done = done(n)
	}
	query.Del(doneParameter)
	maps.DeleteFunc(query, func(_ string, values []string) bool { return slices.Equal(values, []string{""}) })
	return v
}

func done(changed int) string {
	switch {
	case changed < 1:
		return "Nothing matched any more, so nothing was changed."
	case changed == 1:
		return "Done."
	}
	return "Done: " + strconv.Itoa(changed) + " were changed."
}

func (v *view) hasFilter() bool {
	return slices.Contains([]string{"audit", "events", "schedules", "sessions", "turns"}, v.Page)
}

// Form returns the named form as it was refused, or else blank.
func (v *view) Form(name string) *form {
	if v.Refused != nil && v.Refused.name == name {
		return v.Refused
	}
	return &form{name: name}
}

// Post returns the address of a change's form on this page.
func (v *view) Post(name string) string { return address(name, v.Filter.values) }

// Next returns the address of this page at a cursor.
func (v *view) Next(cursor string) string {
	query := maps.Clone(v.Filter.values)
	query.Set("cursor", cursor)
	return address(v.Page, query)
}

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
type field struct{ ID, Name, Label, Hint, Value, Error string }

// Value returns what a field held.
func (f *form) Value(name string) string { return f.values.Get(name) }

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
		if value := f.Value(name); value != "" && name != input.CSRFField && name != input.KeyField {
			typed[name] = value
		}
	}
	return typed
}

func when(t time.Time) string { return t.UTC().Format(time.DateTime) }

func span(d time.Duration) string { return d.Round(time.Second).String() }

func indent(data json.RawMessage) string {
	var out bytes.Buffer
	_ = json.Indent(&out, data, "", "  ") // The gate has encoded it.
	return out.String()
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
