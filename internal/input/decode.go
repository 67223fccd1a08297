// Package input reads what callers send. It decodes a request's body, query and path
// into a typed value, and refuses whatever it does not fully understand. It hashes
// that value, and holds the rules for the names and texts that callers choose.
package input

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/writegate/writegate/internal/jsonvalue"
)

// The form fields that stand in for headers, which an HTML form cannot set.
const (
	CSRFField = "csrf_token"
	KeyField  = "idempotency_key"
)

// Reason says what is wrong with a field. The values are the gate's public codes.
type Reason string

// The reasons.
const (
	Unknown   Reason = "field_unknown"
	Repeated  Reason = "field_repeated"
	WrongType Reason = "field_wrong_type"
	BadText   Reason = "field_bad_text"
	TooDeep   Reason = "field_too_deep"
	TooMany   Reason = "field_too_many"
	Malformed Reason = "field_malformed"
	NotPath   Reason = "field_differs_from_path"
	Required  Reason = "field_required"
	TooLong   Reason = "field_too_long"
	Reserved  Reason = "field_reserved"
)

// Error is a mistake of the caller's. Field is empty if it concerns the whole input.
type Error struct {
	Field  string
	Reason Reason
}

func (e *Error) Error() string { return fmt.Sprintf("%s at %q", e.Reason, e.Field) }

func refuse(field string, reason Reason) error { return &Error{Clip(field, 200), reason} }

// ErrMediaType is the answer to a body that is neither JSON nor a form.
var ErrMediaType = errors.New("the body is neither JSON nor a form in UTF-8")

// Format is the encoding of a body.
type Format int

// The formats.
const (
	Other Format = iota
	JSON
	Form
)

// FormatOf reads a Content-Type.
func FormatOf(contentType string) Format {
	if contentType == "application/json" {
		return JSON
	}
	media, params, err := mime.ParseMediaType(contentType)
	charset := strings.ToLower(params["charset"])
	switch {
	case err != nil, charset != "" && charset != "utf-8" && charset != "utf8":
		return Other
	case media == "application/json", strings.HasPrefix(media, "application/") && strings.HasSuffix(media, "+json"):
		return JSON
	case media == "application/x-www-form-urlencoded":
		return Form
	}
	return Other
}

// Decoder fills values of type T.
type Decoder[T any] struct {
	bindings
	hasInterface, ignoreUnknown bool
}

// NewDecoder inspects T and reports every tag that cannot work.
func NewDecoder[T any]() (*Decoder[T], []error) {
	b, mistakes := bind(reflect.TypeFor[T]())
	return &Decoder[T]{bindings: b, hasInterface: jsonvalue.HasInterface[T]()}, mistakes
}

// IgnoringUnknown returns a copy that skips the members of a JSON body that T lacks.
func (d Decoder[T]) IgnoringUnknown() *Decoder[T] {
	d.ignoreUnknown = true
	return &d
}

// Body decodes a body. An empty one leaves *in as it is.
func (d *Decoder[T]) Body(in *T, format Format, body []byte) error {
	switch {
	case len(body) == 0:
		return nil
	case format == JSON:
		return d.decodeJSON(body, in)
	case format == Form && body[0] != '{': // curl -d labels JSON as a form.
		values, err := ParseForm(string(body))
		if err != nil {
			return err
		}
		delete(values, CSRFField)
		delete(values, KeyField)
		return assign(reflect.ValueOf(in).Elem(), d.form, values)
	}
	return ErrMediaType
}

// Query decodes a query string on top of the body.
func (d *Decoder[T]) Query(in *T, query string) error {
	if query == "" {
		return nil
	}
	values, err := ParseForm(query)
	if err != nil {
		return err
	}
	return assign(reflect.ValueOf(in).Elem(), d.query, values)
}

// Path sets the path values. It comes last, and refuses a body or query that
// named another value, which a caller could otherwise believe had been used.
func (d *Decoder[T]) Path(in *T, lookup func(name string) string) error {
	for _, p := range d.path {
		raw := ""
		if lookup != nil {
			// Some routers reuse the string's memory, and the work can outlive the request.
			raw = strings.Clone(lookup(p.name))
		}
		if raw == "" {
			return fmt.Errorf("the route gives no path value %q", p.name)
		}
		field := fieldAt(reflect.ValueOf(in).Elem(), p.index)
		value := reflect.New(field.Type()).Elem()
		if reason := setValues(value, []string{raw}); reason != "" {
			return refuse(p.name, reason)
		}
		if !field.IsZero() && !reflect.DeepEqual(field.Interface(), value.Interface()) {
			return refuse(p.name, NotPath)
		}
		field.Set(value)
	}
	return nil
}

// MaxDepth is the deepest nesting of a JSON body.
const MaxDepth = 64

var (
	// To this library, encoding/json's Number is a string like any other.
	numbers = json.UnmarshalFunc(func(b []byte, n *stdjson.Number) error { return stdjson.Unmarshal(b, n) })
	options = json.JoinOptions(json.RejectUnknownMembers(true), jsonv1.FormatDurationAsNano(true), json.WithUnmarshalers(numbers))
	// exactOptions are slower, so only a body that may need them gets them.
	exactOptions = json.JoinOptions(options, json.WithUnmarshalers(json.JoinUnmarshalers(numbers, json.UnmarshalFromFunc(keepDigits))))
)

// keepDigits decodes a number into an empty interface as jsonvalue.Decode does.
func keepDigits(d *jsontext.Decoder, into any) error {
	v := reflect.ValueOf(into).Elem()
	if v.Kind() != reflect.Interface || v.NumMethod() > 0 || d.PeekKind() != '0' {
		return errors.ErrUnsupported
	}
	number, err := d.ReadValue()
	if err != nil {
		return err
	}
	return jsonvalue.Decode(number, into)
}

func (d *Decoder[T]) decodeJSON(body []byte, in *T) error {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	if err := scan(body); err != nil {
		return err
	}
	if jsontext.Value(body).Kind() == 'n' && reflect.TypeFor[T]().Kind() != reflect.Interface {
		return refuse("", WrongType)
	}
	chosen := options
	if d.hasInterface && jsonvalue.MayHaveBig(body) {
		chosen = exactOptions
	}
	if d.ignoreUnknown {
		chosen = json.JoinOptions(chosen, json.RejectUnknownMembers(false))
	}
	err := json.Unmarshal(body, in, chosen)
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		if errors.Is(err, json.ErrUnknownName) {
			return refuseAt(semantic.JSONPointer, Unknown)
		}
		return refuseAt(semantic.JSONPointer, WrongType)
	}
	return syntaxError(err, body)
}

// scan checks what Unmarshal would let through: depth, and NUL in strings,
// which PostgreSQL cannot store.
func scan(body []byte) error {
	mayHaveNUL := bytes.Contains(body, []byte(`\u0000`))
	if !mayHaveNUL && bytes.Count(body, []byte("{"))+bytes.Count(body, []byte("[")) <= MaxDepth && jsontext.Value(body).IsValid() {
		return nil
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body))
	for {
		token, err := decoder.ReadToken()
		switch {
		case err != nil:
			return syntaxError(err, body)
		case decoder.StackDepth() > MaxDepth:
			return refuseAt(decoder.StackPointer(), TooDeep)
		case mayHaveNUL && token.Kind() == '"' && !IsText(token.String()):
			return refuseAt(decoder.StackPointer(), BadText)
		case decoder.StackDepth() == 0:
			if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
				return refuse("", Malformed)
			}
			return nil
		}
	}
}

func syntaxError(err error, body []byte) error {
	syntactic, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case err == nil:
		return nil
	case !ok:
		return refuse("", Malformed)
	case errors.Is(err, jsontext.ErrDuplicateName):
		return refuseAt(syntactic.JSONPointer, Repeated)
	case !IsText(string(body)), jsontext.Value(body).IsValid(jsontext.AllowInvalidUTF8(true)):
		return refuseAt(syntactic.JSONPointer, BadText)
	}
	return refuseAt(syntactic.JSONPointer, Malformed)
}

func refuseAt(p jsontext.Pointer, reason Reason) error {
	return refuse(strings.Join(slices.Collect(p.Tokens()), "."), reason)
}
