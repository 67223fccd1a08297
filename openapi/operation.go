package openapi

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/input"
)

// operation is an action on one route.
type operation struct {
	access.Route
	action access.Action
	// spec is the action's Spec, whose type cannot be named here.
	spec reflect.Value
	// safe is set for GET and HEAD.
	safe bool
}

func (o operation) setting(path string) reflect.Value {
	v := o.spec
	for name := range strings.SplitSeq(path, ".") {
		if v = reflect.Indirect(v); v.IsValid() {
			v = v.FieldByName(name)
		}
	}
	return v
}

// has reports whether a field of the Spec, such as "Breaker.Off", is set.
func (o operation) has(path string) bool {
	v := o.setting(path)
	return v.IsValid() && !v.IsZero()
}

func (o operation) keyed() bool {
	return o.has("Idempotency") && (o.has("Idempotency.Scope") || !o.action.AuthNone)
}

func (o operation) authenticates() bool { return o.Authenticator && !o.action.AuthNone }
func (o operation) needsCaller() bool   { return !o.action.AuthNone && !o.action.AuthOptional }

func (b *builder) add(r route) error {
	served, ok := access.RouteOf(r.handler)
	if !ok {
		return fmt.Errorf("its handler is a %T; add the one from httpgate.Handle, before any middleware wraps it", r.handler)
	}
	method, path, values, err := parsePattern(r.pattern)
	if err != nil {
		return err
	}
	action := access.ActionOf(served.Action)
	o := operation{served, action, reflect.ValueOf(action.Spec), method == "get" || method == "head"}
	shape := pathValue.ReplaceAllString(path, "{}")
	switch other, taken := b.spellings[shape]; {
	case o.safe && !o.has("Transaction.ReadOnly"):
		return fmt.Errorf("action %q is a write, which refuses GET and HEAD", action.Name)
	case taken && other != path:
		return fmt.Errorf("OpenAPI needs its path values to be named as in %s", other)
	case b.paths[path][method] != nil:
		return errors.New("it was added twice")
	case !taken:
		b.spellings[shape], b.paths[path] = path, object{}
	}
	parameters, err := b.parameters(o, values)
	if err != nil {
		return err
	}
	responses, err := b.refusals(o, r.own)
	if err != nil {
		return err
	}
	b.addSuccess(o, responses)
	id := unused(action.Name, b.ids)
	described := object{"operationId": id, "parameters": parameters, "security": b.security(o), "responses": responses}
	if content := b.body(o); content != nil {
		described["requestBody"] = object{"content": content, "description": fmt.Sprintf("At most %d bytes.", o.setting("MaxBody").Int())}
	}
	b.ids[id], b.paths[path][method] = true, described
	return b.schemas.takeMistakes()
}

var (
	pattern = regexp.MustCompile(`^\s*(?i:(get|head|post|put|patch|delete))\s+[^/\s]*(/.*?)\s*$`)
	// pathValue also matches ServeMux's {rest...} and chi's {id:[0-9]{4}}.
	pathValue  = regexp.MustCompile(`\{([^{}:.]+)(?:[^{}]|\{[^{}]*\})*\}`)
	colonValue = regexp.MustCompile(`/[:*](\w+)`)
)

func parsePattern(text string) (method, path string, values []string, err error) {
	parts := pattern.FindStringSubmatch(text)
	if parts == nil {
		return "", "", nil, errors.New(`write it as a method and a path, such as "POST /notes/{id}"`)
	}
	path = colonValue.ReplaceAllString(strings.TrimSuffix(parts[2], "{$}"), "/{$1}")
	for _, value := range pathValue.FindAllStringSubmatch(path, -1) {
		values = append(values, value[1])
	}
	return strings.ToLower(parts[1]), pathValue.ReplaceAllString(path, "{$1}"), values, nil
}

func (b *builder) parameters(o operation, values []string) ([]object, error) {
	list := []object{}
	for _, name := range values {
		list = append(list, object{"name": name, "in": "path", "required": true, "schema": typed("string")})
	}
	for _, f := range input.Fields(o.In) {
		if name := f.Tag.Get("path"); name != "" {
			i := slices.Index(values, name)
			if i < 0 {
				return nil, fmt.Errorf("it lacks the path value {%s}, which field %s needs", name, f.Name)
			}
			list[i]["schema"] = b.schemas.ofText(f.Type)
		}
		if name := f.Tag.Get("query"); name != "" && !o.Decoder {
			list = append(list, object{"name": name, "in": "query", "schema": b.schemas.ofText(f.Type)})
		}
	}
	if o.keyed() {
		list = append(list, object{
			"name": "Idempotency-Key", "in": "header", "required": o.has("Idempotency.Required"),
			"schema": object{"type": "string", "minLength": 1, "maxLength": input.MaxName},
			"description": fmt.Sprintf("One random key for each intended write. Send it again with every retry: for %v the result is replayed.",
				time.Duration(o.setting("Idempotency.TTL").Int())),
		})
	}
	if !o.safe && !o.action.CSRFOff && (o.action.Cookie != "" || !o.authenticates()) {
		// It is not marked as required, because a browser does not let a script set it.
		list = append(list, object{"name": "Origin", "in": "header", "schema": typed("string"),
			"description": "An origin that the service allows. A browser sends it. Another client must, unless it has credentials other than the cookie."})
	}
	return list, nil
}

func (b *builder) body(o operation) object {
	switch {
	case o.safe:
		return nil
	case o.Decoder:
		return object{"*/*": object{}}
	}
	if schema := b.schemas.ofBody(o.In); schema != nil {
		return object{"application/json": object{"schema": schema}}
	}
	return nil
}

// security lists the ways in, of which a caller needs one.
func (b *builder) security(o operation) []object {
	ways := []object{}
	if o.authenticates() {
		b.schemes["credentials"] = object{"type": "http", "scheme": "bearer"}
		if b.config.Credentials != nil {
			b.schemes["credentials"] = b.config.Credentials
		}
		ways = append(ways, object{"credentials": []string{}})
	}
	if o.action.Cookie != "" {
		b.schemes["session"] = object{"type": "apiKey", "in": "cookie", "name": o.action.Cookie}
		way := object{"session": []string{}}
		if !o.safe {
			b.schemes["csrf"] = object{"type": "apiKey", "in": "header", "name": "X-CSRF-Token", "description": "Answers to a session have it in the same header."}
			way["csrf"] = []string{}
		}
		ways = append(ways, way)
	}
	if o.action.AuthOptional && len(ways) > 0 {
		ways = append(ways, object{})
	}
	return ways
}

func (b *builder) addSuccess(o operation, responses object) {
	if o.Responder {
		responses["default"] = object{"description": "The service writes this route's answers in a form of its own."}
		return
	}
	headers := []string{"X-Request-Id"}
	if o.keyed() {
		headers = append(headers, "Idempotent-Replayed")
	}
	if o.action.Cookie != "" {
		headers = append(headers, "X-CSRF-Token")
	}
	if o.has("RateLimit") {
		headers = append(headers, "RateLimit", "RateLimit-Policy")
	}
	if !o.has("Transaction.ReadOnly") {
		headers = append(headers, "X-Post-Commit-Issues")
	}
	success := object{"description": http.StatusText(o.Status), "headers": b.useHeaders(headers...)}
	if o.Status != http.StatusNoContent {
		success["content"] = object{"application/json": object{"schema": b.schemas.of(o.Out, encoded)}}
	}
	responses[strconv.Itoa(o.Status)] = success
}

var headerMeanings = map[string]string{
	"X-Request-Id":         "Names the call in the service's log and audit rows.",
	"Idempotent-Replayed":  "Is true if an earlier call with this key committed, and this is its result or its refusal.",
	"X-CSRF-Token":         "The session's token.",
	"RateLimit":            "What is left of the rate limit.",
	"RateLimit-Policy":     "The rate limit.",
	"X-Post-Commit-Issues": "The steps that failed after the commit. The write stands.",
	"Retry-After":          "The seconds to wait before a retry.",
}

func (b *builder) useHeaders(names ...string) object {
	used := object{}
	for _, name := range names {
		b.headers[name] = object{"description": headerMeanings[name], "schema": typed("string")}
		used[name] = object{"$ref": "#/components/headers/" + name}
	}
	return used
}
