package decode

import (
	"cmp"
	"encoding"
	"fmt"
	"reflect"
	"strings"
)

// bindings say which field takes which named value.
type bindings struct {
	form, query map[string][]int
	path        []pathField
}

type pathField struct {
	name  string
	index []int
}

func bind(t reflect.Type) (b bindings, mistakes []error) {
	b = bindings{form: map[string][]int{}, query: map[string][]int{}}
	if t = pointee(t); t.Kind() != reflect.Struct {
		return b, nil
	}
	for _, f := range reflect.VisibleFields(t) {
		path, query := f.Tag.Get("path"), f.Tag.Get("query")
		switch tagged := path != "" || query != ""; {
		case tagged && !settable(t, f):
			mistakes = append(mistakes, fmt.Errorf("field %s has a path or query tag, so it must be exported", f.Name))
		case path != "" && !isScalar(f.Type), query != "" && !isScalar(f.Type) && !isList(f.Type):
			mistakes = append(mistakes, fmt.Errorf("field %s has a path or query tag, but a %s cannot be read from text", f.Name, f.Type))
		case query != "" && b.query[query] != nil:
			mistakes = append(mistakes, fmt.Errorf("field %s repeats the query name %q", f.Name, query))
		case settable(t, f):
			b.add(t, f, path, query)
		}
	}
	return b, mistakes
}

func (b *bindings) add(t reflect.Type, f reflect.StructField, path, query string) {
	if path != "" {
		b.path = append(b.path, pathField{path, f.Index})
	}
	if query != "" {
		b.query[query] = f.Index
	}
	// A form reaches no field that JSON would not: "-" also hides the fields of
	// an embedded struct.
	for i := 1; i < len(f.Index); i++ {
		if t.FieldByIndex(f.Index[:i]).Tag.Get("json") != "" {
			return
		}
	}
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	if name != "-" && (name != "" || !f.Anonymous) {
		b.form[cmp.Or(name, f.Name)] = f.Index
	}
}

// settable is false behind an unexported embedded pointer, which reflection
// cannot allocate.
func settable(t reflect.Type, f reflect.StructField) bool {
	for i := 1; i < len(f.Index); i++ {
		if outer := t.FieldByIndex(f.Index[:i]); !outer.IsExported() && outer.Type.Kind() == reflect.Pointer {
			return false
		}
	}
	return f.IsExported()
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

func isScalar(t reflect.Type) bool {
	t = pointee(t)
	zero := reflect.Zero(t)
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) ||
		t.Kind() == reflect.String || t.Kind() == reflect.Bool || zero.CanInt() || zero.CanUint() || zero.CanFloat()
}

func isList(t reflect.Type) bool {
	t = pointee(t)
	return t.Kind() == reflect.Slice && !isScalar(t) && isScalar(t.Elem())
}
