package writegate

import (
	"reflect"
	"testing"
)

// visit calls f for each exported setting and callback under v, after those around it.
func visit(v reflect.Value, path string, f func(path string, v reflect.Value)) {
	f(path, v)
	if v = reflect.Indirect(v); v.Kind() == reflect.Struct {
		for field, value := range v.Fields() {
			if field.IsExported() {
				visit(value, path+"."+field.Name, f)
			}
		}
	}
}

func TestErasingKeepsEachFieldInItsPlace(t *testing.T) {
	set := func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Func:
			v.Set(reflect.MakeFunc(v.Type(), nil))
		case reflect.Bool:
			v.SetBool(true)
		case reflect.String:
			v.SetString("x")
		default:
			v.SetInt(1)
		}
	}
	isLeaf := func(v reflect.Value) bool { return v.Kind() != reflect.Pointer && v.Kind() != reflect.Struct }
	// build returns a Spec with only one field set, and the names of all fields.
	build := func(only string) (s Spec[int, string], paths []string) {
		visit(reflect.ValueOf(&s).Elem(), "Spec", func(path string, v reflect.Value) {
			if v.Kind() == reflect.Pointer {
				v.Set(reflect.New(v.Type().Elem()))
			} else if isLeaf(v) {
				if paths = append(paths, path); path == only {
					set(v)
				}
			}
		})
		return s, paths
	}
	_, paths := build("")
	for _, want := range paths {
		s, _ := build(want)
		var got string
		visit(reflect.ValueOf(erase(&s)), "Spec", func(path string, v reflect.Value) {
			if isLeaf(v) && !v.IsZero() {
				got += path
			}
		})
		if got != want {
			t.Errorf("%s became %q", want, got)
		}
	}
}
