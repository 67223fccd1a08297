package openapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"
)

// direction matters because a type has two forms: results are encoded by encoding/json,
// and inputs are decoded by the stricter rules of its version 2.
type direction bool

const (
	encoded direction = false
	decoded direction = true

	schemaPath = "#/components/schemas/"
)

type form struct {
	t reflect.Type
	d direction
}

// schemas makes JSON Schemas of Go types. A result's admits all that the encoder can
// write, and an input's only what the decoder reads.
type schemas struct {
	given    map[reflect.Type]json.RawMessage
	names    map[form]string
	named    object
	mistakes []error
}

func newSchemas(given map[reflect.Type]json.RawMessage) *schemas {
	return &schemas{given: given, names: map[form]string{}, named: object{}}
}

func (s *schemas) takeMistakes() error {
	err := errors.Join(s.mistakes...)
	s.mistakes = nil
	return err
}

func typed(name string) object { return object{"type": name} }

func orNull(schema object) object {
	switch kind := schema["type"].(type) {
	case string:
		schema["type"] = []string{kind, "null"}
	case nil:
		if len(schema) > 0 {
			return object{"anyOf": []object{schema, typed("null")}}
		}
	}
	return schema
}

func (s *schemas) of(t reflect.Type, d direction) object {
	if given, ok := s.given[t]; ok {
		return s.refer(form{t, encoded}, func() any { return given })
	}
	if schema, ok := ownForm(t, d); ok {
		return schema
	}
	// Only a named type can contain itself, so the references end every cycle.
	if t.Name() != "" && slices.Contains([]reflect.Kind{reflect.Struct, reflect.Slice, reflect.Array, reflect.Map, reflect.Pointer}, t.Kind()) {
		return s.refer(form{t, d}, func() any { return s.ofKind(t, d) })
	}
	return s.ofKind(t, d)
}

func (s *schemas) refer(f form, build func() any) object {
	name, ok := s.names[f]
	if !ok {
		name = unused(nameOf(f), s.named)
		s.names[f], s.named[name] = name, nil
		s.named[name] = build()
	}
	return object{"$ref": schemaPath + name}
}

var (
	packagePath = regexp.MustCompile(`[^\[\]*,; ]*\.|·\d+`)
	word        = regexp.MustCompile(`[A-Za-z0-9]+`)
)

// nameOf turns page[example.com/notes.Note] into PageNote.
func nameOf(f form) string {
	var name string
	for _, w := range word.FindAllString(strings.ReplaceAll(packagePath.ReplaceAllString(f.t.Name(), ""), "[]", " list "), -1) {
		name += strings.ToUpper(w[:1]) + w[1:]
	}
	if name = cmp.Or(name, "Value"); f.d == decoded && !strings.HasSuffix(name, "Input") {
		name += "Input"
	}
	return name
}

func hasMethod(t reflect.Type, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { _, ok := t.MethodByName(name); return ok })
}

// ownForm describes a type that chooses its own JSON.
func ownForm(t reflect.Type, d direction) (schema object, ok bool) {
	pointer := reflect.PointerTo(t)
	switch {
	case t == reflect.TypeFor[time.Time]():
		return object{"type": "string", "format": "date-time"}, true
	case t == reflect.TypeFor[json.Number]():
		return typed("number"), true
	case d == decoded && hasMethod(pointer, "UnmarshalJSON", "UnmarshalJSONFrom"), d == encoded && hasMethod(pointer, "MarshalJSON"):
		return object{}, true
	case d == decoded && hasMethod(pointer, "UnmarshalText"), d == encoded && hasMethod(pointer, "MarshalText") && hasMethod(t, "MarshalText"):
		return typed("string"), true
	case d == encoded && hasMethod(pointer, "MarshalText"):
		return object{}, true // The encoder calls a pointer's method only where the value has an address.
	}
	return nil, false
}

func (s *schemas) ofKind(t reflect.Type, d direction) object {
	// The decoder takes null anywhere, but it means something only for a pointer.
	nilable := func(schema object) object {
		if d == encoded {
			return orNull(schema)
		}
		return schema
	}
	switch t.Kind() {
	case reflect.Pointer:
		return orNull(s.of(t.Elem(), d))
	case reflect.Interface:
		return object{}
	case reflect.Struct:
		return s.ofMembers(membersOf(t, d), d)
	case reflect.Map:
		schema := object{"type": "object", "additionalProperties": s.of(t.Elem(), d)}
		if _, own := ownForm(t.Key(), d); !own && scalar(t.Key())["type"] == "integer" {
			schema["propertyNames"] = object{"pattern": integerText}
		}
		return nilable(schema)
	case reflect.Slice:
		if _, own := ownForm(t.Elem(), d); t.Elem() == reflect.TypeFor[byte]() || d == encoded && t.Elem().Kind() == reflect.Uint8 && !own {
			return nilable(base64())
		}
		return nilable(object{"type": "array", "items": s.of(t.Elem(), d)})
	case reflect.Array:
		if d == decoded && t.Elem() == reflect.TypeFor[byte]() {
			return base64()
		}
		return object{"type": "array", "items": s.of(t.Elem(), d), "minItems": t.Len(), "maxItems": t.Len()}
	}
	schema := scalar(t)
	if schema == nil {
		s.mistakes = append(s.mistakes, fmt.Errorf(`a %s has no JSON form; tag its field with json:"-"`, t))
	}
	return schema
}

const integerText = `^-?[0-9]+$`

// base64 has the format too, which is older than contentEncoding and what generators read.
func base64() object { return object{"type": "string", "contentEncoding": "base64", "format": "byte"} }

// scalar returns nil for a type that is no string, boolean or number.
func scalar(t reflect.Type) object {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return typed("string")
	case t.Kind() == reflect.Bool:
		return typed("boolean")
	case t.Kind() == reflect.Float32:
		return object{"type": "number", "format": "float"}
	case t.Kind() == reflect.Float64:
		return object{"type": "number", "format": "double"}
	case zero.CanInt() && t.Bits() == 64:
		return object{"type": "integer", "format": "int64"}
	case zero.CanInt():
		return object{"type": "integer", "format": "int32", "minimum": int64(-1) << (t.Bits() - 1), "maximum": int64(1)<<(t.Bits()-1) - 1}
	case zero.CanUint() && t.Bits() == 64:
		return object{"type": "integer", "format": "uint64", "minimum": 0}
	case zero.CanUint():
		return object{"type": "integer", "format": "int64", "minimum": 0, "maximum": int64(1)<<t.Bits() - 1}
	}
	return nil
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// ofText describes a path value or a query parameter. Define has checked its type.
func (s *schemas) ofText(t reflect.Type) object {
	switch t = pointee(t); {
	case s.given[t] != nil, t == reflect.TypeFor[time.Time](), t == reflect.TypeFor[json.Number]():
		return s.of(t, decoded)
	case hasMethod(reflect.PointerTo(t), "UnmarshalText"):
		return typed("string")
	case t.Kind() == reflect.Slice:
		return object{"type": "array", "items": s.ofText(t.Elem())}
	}
	return scalar(t)
}

// ofBody leaves out what the path and the query give. It returns nil if nothing remains.
func (s *schemas) ofBody(t reflect.Type) object {
	t = pointee(t) // A body of null is refused.
	if _, own := ownForm(t, decoded); own || s.given[t] != nil || t.Kind() != reflect.Struct {
		return s.of(t, decoded)
	}
	all := membersOf(t, decoded)
	inBody := maps.Clone(all)
	maps.DeleteFunc(inBody, func(_ string, m member) bool {
		return m.Tag.Get("path") != "" || m.Tag.Get("query") != "" && !m.tagged
	})
	switch len(inBody) {
	case 0:
		return nil
	case len(all):
		return s.of(t, decoded)
	}
	return s.ofMembers(inBody, decoded)
}

func (s *schemas) ofMembers(members map[string]member, d direction) object {
	properties, required := object{}, []string{}
	schema := object{"type": "object", "properties": properties}
	// A result stays open, so that a new field breaks no client.
	if d == decoded {
		schema["additionalProperties"] = false
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		m := members[name]
		if name == otherMembers {
			schema["additionalProperties"] = true
			continue
		}
		properties[name] = s.ofMember(m, d)
		if d == encoded && !m.mayBeOmitted() {
			required = append(required, name)
		}
	}
	if len(required) > 0 {
		schema["required"] = required
	}
	return schema
}

// ofMember applies the option ",string", which the decoder has for numbers only.
func (s *schemas) ofMember(m member, d direction) object {
	t := m.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	_, own := ownForm(t, d)
	kind := scalar(t)["type"]
	quotable := !own && (kind == "integer" || kind == "number" || kind != nil && d == encoded) || t == reflect.TypeFor[json.Number]() && d == encoded
	if !m.has("string") || !quotable {
		return s.of(m.Type, d)
	}
	schema := typed("string")
	if kind == "integer" {
		schema["pattern"] = integerText
	}
	if t != m.Type {
		return orNull(schema)
	}
	return schema
}
