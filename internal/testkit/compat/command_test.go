package compat

import (
	"fmt"
	"go/ast"
	"go/types"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"

	"github.com/writegate/writegate/internal/testkit"
)

// commands has a line for each subcommand, flag and argument. The struct that the command
// gives to kong is private, so kong gets a copy of it, and says what the tags mean.
func commands(t *testing.T, code source) []string {
	for _, pkg := range code {
		for e := range pkg.expressions {
			if call, ok := e.(*ast.CallExpr); ok && (types.ExprString(call.Fun) == "kong.Must" || types.ExprString(call.Fun) == "kong.New") {
				grammar := copyType(t, pkg.expressions[call.Args[0]].Type)
				parser, err := kong.New(reflect.New(grammar.Elem()).Interface())
				testkit.Must(t, err)
				return describeCommand("command: writegate", parser.Model.Node)
			}
		}
	}
	t.Fatal("found no call of kong.Must or kong.New")
	return nil
}

var valueTypes = map[string]reflect.Type{
	"bool": reflect.TypeFor[bool](), "int": reflect.TypeFor[int](), "string": reflect.TypeFor[string](), "time.Duration": reflect.TypeFor[time.Duration](),
}

func copyType(t *testing.T, from types.Type) reflect.Type {
	if known, ok := valueTypes[spell(from)]; ok {
		return known
	}
	switch from := from.Underlying().(type) {
	case *types.Pointer:
		return reflect.PointerTo(copyType(t, from.Elem()))
	case *types.Slice:
		return reflect.SliceOf(copyType(t, from.Elem()))
	case *types.Struct:
		var fields []reflect.StructField
		for i := range from.NumFields() {
			f, tag := from.Field(i), from.Tag(i)
			name := f.Name()
			if f.Embedded() { // reflect cannot embed a private type.
				name, tag = fmt.Sprint("Embedded", i), tag+` embed:""`
			} else if !f.Exported() {
				continue
			}
			fields = append(fields, reflect.StructField{Name: name, Type: copyType(t, f.Type()), Tag: reflect.StructTag(tag)})
		}
		return reflect.StructOf(fields)
	}
	t.Fatalf("the command takes a value of type %s; add it to valueTypes", from)
	return nil
}

// describeCommand gives each alias and choice a line of its own, so that one more breaks no promise.
func describeCommand(path string, node *kong.Node) []string {
	lines := []string{path}
	for _, alias := range node.Aliases {
		lines = append(lines, path+" is also "+alias)
	}
	if node.DefaultCmd != nil {
		lines = append(lines, fmt.Sprintf("%s defaults to %s (%s)", path, node.DefaultCmd.Name, node.DefaultCmd.Tag.Default))
	}
	for _, flag := range node.Flags {
		name := path + " --" + flag.Name
		lines = append(lines, describeValue(name, flag.Value)...)
		if flag.Short != 0 {
			lines = append(lines, name+" is also -"+string(flag.Short))
		}
		for _, alias := range flag.Aliases {
			lines = append(lines, name+" is also --"+alias)
		}
	}
	for i, argument := range node.Positional {
		lines = append(lines, describeValue(fmt.Sprintf("%s argument %d <%s>", path, i+1, argument.Name), argument)...)
	}
	for _, child := range node.Children {
		lines = append(lines, describeCommand(path+" "+child.Name, child)...)
	}
	return lines
}

func describeValue(name string, v *kong.Value) []string {
	line := name + " " + strings.TrimPrefix(v.Target.Type().String(), "*")
	if v.IsBool() { // The type of --help is kong's own.
		line = name + " bool"
	}
	if v.Flag != nil && v.Flag.PlaceHolder == "DURATION" { // Package notation reads those, and more.
		line = name + " time.Duration"
	}
	if v.Required {
		line += " required"
	}
	if v.HasDefault {
		line += fmt.Sprintf(" = %q", v.Default)
	}
	lines := []string{line}
	if v.Enum != "" {
		for _, choice := range v.EnumSlice() {
			lines = append(lines, name+" takes "+choice)
		}
	}
	return lines
}

var variableName = regexp.MustCompile(`^WRITEGATE_[A-Z0-9_]+$`)

// variables has a line for each key of the command's table of variables. A name that is
// left only in a constant or a message does not count.
func variables(code source) (lines []string) {
	for _, pkg := range code {
		for e := range pkg.expressions {
			literal, ok := e.(*ast.CompositeLit)
			if !ok {
				continue
			}
			table, ok := pkg.expressions[e].Type.Underlying().(*types.Map)
			// A map to strings holds values to write, not ways to read them.
			if !ok || spell(table.Elem()) == "string" {
				continue
			}
			for _, entry := range literal.Elts {
				if name, _ := pkg.text(entry.(*ast.KeyValueExpr).Key); variableName.MatchString(name) {
					lines = append(lines, "command: variable "+name)
				}
			}
		}
	}
	return lines
}
