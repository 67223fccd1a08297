// Package openapi describes mounted actions as an OpenAPI 3.1 document.
//
//	api := openapi.New(openapi.Config{Title: "Guilds", Version: "1"})
//	mux.Handle(api.Add("PATCH /guilds/{guildID}/settings", httpgate.Handle(update)))
//	mux.Handle("GET /openapi.json", api)
package openapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"sync"

	"github.com/writegate/writegate/httpgate"
)

// Config describes the API as a whole. Every field is optional.
type Config struct {
	Title, Version, Description string
	// BaseURL goes before each path. Default: the root of the host that serves the document.
	BaseURL string
	// Credentials is the Security Scheme Object of the routes that have an authenticator.
	// Default: {"type":"http","scheme":"bearer"}.
	Credentials json.RawMessage
	// Schemas replaces the JSON Schema of some types. One that encodes itself as JSON is
	// otherwise described as any value.
	Schemas map[reflect.Type]json.RawMessage
}

// Document is a list of routes, and an http.Handler that serves their description to
// anyone. It is safe for concurrent use.
type Document struct {
	config Config

	mu     sync.Mutex
	routes []route
	// encode remembers its result, until a route is added.
	encode func() ([]byte, error)
}

type route struct {
	pattern string
	handler http.Handler
	own     []error
}

type object = map[string]any

// New returns a document without routes.
func New(config Config) *Document {
	config.Schemas = maps.Clone(config.Schemas)
	return &Document{config: config}
}

// Add describes a handler from httpgate.Handle, and returns its first two arguments for
// http.ServeMux.Handle. The pattern is a method and a path, whose values are written as
// {id} or :id. Mistakes are reported by [Document.JSON].
//
// own lists the errors that the action's callbacks give, as they return them: a
// writegate.Code, or a *writegate.Error with its Status. Those of its guards are known.
func (d *Document) Add(pattern string, handler http.Handler, own ...error) (string, http.Handler) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.routes, d.encode = append(d.routes, route{pattern, handler, slices.Clone(own)}), nil
	return pattern, handler
}

// JSON returns the document, or the mistakes of all its routes. The same routes in the
// same order give the same bytes.
func (d *Document) JSON() ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.encode == nil {
		d.encode = sync.OnceValues(d.build)
	}
	text, err := d.encode()
	return slices.Clone(text), err
}

// ServeHTTP answers with the document. If that has mistakes, it logs them and answers 500.
func (d *Document) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	text, err := d.JSON()
	if err != nil {
		slog.ErrorContext(r.Context(), "openapi: the document cannot be built", "error", err)
		httpgate.Problem(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-cache")
	_, _ = w.Write(text) // A client that has gone can be told nothing.
}

// builder collects what a document's operations share.
type builder struct {
	config  Config
	schemas *schemas
	paths   map[string]object
	// spellings has each path, under its form without the names of its values.
	spellings        map[string]string
	ids              map[string]bool
	schemes, headers object
}

func (d *Document) build() ([]byte, error) {
	c := d.config
	b := &builder{c, newSchemas(c.Schemas), map[string]object{}, map[string]string{}, map[string]bool{}, object{}, object{}}
	b.schemas.named["Problem"], b.schemas.named["FieldError"] = json.RawMessage(problemSchema), json.RawMessage(fieldErrorSchema)
	var mistakes []error
	for _, r := range d.routes {
		if err := b.add(r); err != nil {
			mistakes = append(mistakes, fmt.Errorf("openapi: route %q: %w", r.pattern, err))
		}
	}
	if err := errors.Join(mistakes...); err != nil {
		return nil, err
	}
	info := object{"title": cmp.Or(c.Title, "API"), "version": cmp.Or(c.Version, "0")}
	if c.Description != "" {
		info["description"] = c.Description
	}
	text, err := json.MarshalIndent(object{
		"openapi": "3.1.0", "info": info, "servers": []object{{"url": cmp.Or(c.BaseURL, "/")}}, "paths": b.paths,
		"components": object{"schemas": b.schemas.named, "securitySchemes": b.schemes, "headers": b.headers},
	}, "", "  ")
	if err != nil {
		return nil, fmt.Errorf("openapi: Config.Credentials and Config.Schemas must be JSON: %w", err)
	}
	return append(text, '\n'), nil
}

// unused returns name, with a number if that is taken.
func unused[V any](name string, taken map[string]V) string {
	for i, free := 2, name; ; i++ {
		if _, ok := taken[free]; !ok {
			return free
		}
		free = fmt.Sprint(name, i)
	}
}
