package openapi_test

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/demotest"
)

func TestMain(m *testing.M) { os.Exit(demotest.Main(m)) }

// document is one that kin-openapi has accepted.
type document struct {
	*openapi3.T
	compiler *jsonschema.Compiler
}

func validated(t *testing.T, text []byte) document {
	t.Helper()
	loaded, err := openapi3.NewLoader().LoadFromData(text)
	testkit.Must(t, err)
	testkit.Must(t, loaded.Validate(t.Context()))
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	testkit.Must(t, err)
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	testkit.Must(t, compiler.AddResource("urn:api", value))
	return document{loaded, compiler}
}

// check validates JSON against the schema at a place below the document's paths.
func (d document) check(t *testing.T, text []byte, place ...string) error {
	t.Helper()
	pointer := "urn:api#/paths"
	for _, name := range place {
		pointer += "/" + strings.NewReplacer("/", "~1", "{", "%7B", "}", "%7D").Replace(name)
	}
	schema, err := d.compiler.Compile(pointer + "/schema")
	testkit.Must(t, err)
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	testkit.Must(t, err)
	return schema.Validate(value)
}
