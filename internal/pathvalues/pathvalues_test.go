package pathvalues

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"

	"github.com/writegate/writegate/internal/rig"
)

func TestPathNamesIncludeEmbeddedFields(t *testing.T) {
	type Org struct {
		*Org
		ID string `path:"org"`
	}
	type Note struct {
		ID string `path:"note"`
	}
	type input struct {
		*Org
		Note
		Other Note
	}
	rig.Equal(t, "names", pathNames(reflect.TypeFor[*input]()), []string{"org", "note"})
	rig.Equal(t, "names of a list", pathNames(reflect.TypeFor[[]input]()), nil)
}

func TestPathValuesAreDecodedOnce(t *testing.T) {
	for _, c := range []struct {
		escaping            Escaping
		target, given, want string
	}{
		{Unescaped, "/a%2F%2520", "a/%20", "a/%20"},
		{EscapedIfRawPath, "/a%2F%2520", "a%2F%2520", "a/%20"},
		{EscapedIfRawPath, "/a%2520", "a%20", "a%20"},
		{Escaped, "/a+%2520", "a+%2520", "a+%20"},
		{Escaped, "/100%25", "100%", ""},
	} {
		r := httptest.NewRequest(http.MethodGet, c.target, nil)
		r.SetPathValue("id", c.given)
		for _, lookup := range []func(string) string{nil, func(string) string { return c.given }} {
			got := Source{[]string{"id", "id"}, lookup, c.escaping}.SetOn(r)
			rig.Equal(t, c.target, got.PathValue("id"), c.want)
			rig.Equal(t, "the router's own value", r.PathValue("id"), c.given)
		}
	}
}
