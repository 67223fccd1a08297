package compat

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/writegate/writegate/internal/rig"
	"github.com/writegate/writegate/postgres"
)

const (
	module   = "github.com/writegate/writegate"
	baseline = "testdata/api.txt"
)

var addAPI = flag.Bool("add-api", false, "add what is newly exported to "+baseline)

func TestTheAPIAndTheMigrationsMatchTheBaseline(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(baseline)
	rig.Must(t, err)
	promised, current := slices.Collect(strings.Lines(string(text))), slices.Concat(exported(t), checksums(t))
	if gone := missing(promised, current); len(gone) > 0 {
		t.Fatalf("users rely on these, which are changed or gone:\n%s", strings.Join(gone, ""))
	}
	if *addAPI {
		rig.Must(t, os.WriteFile(baseline, []byte(strings.Join(slices.Sorted(slices.Values(current)), "")), 0o644))
	} else if added := missing(current, promised); len(added) > 0 {
		t.Fatalf("these are new; to keep them for good, run this test with -add-api:\n%s", strings.Join(added, ""))
	}
}

func missing(lines, from []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(from, line) })
}

func checksums(t *testing.T) (lines []string) {
	pg, err := postgres.Migrations("")
	rig.Must(t, err)
	for store, files := range map[string]fs.FS{"postgres": pg, "sqlite": os.DirFS("../../sqlite/migrations")} {
		rig.Must(t, fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			text, err := fs.ReadFile(files, path)
			lines = append(lines, fmt.Sprintf("%s: migration %s %x\n", store, path, sha256.Sum256(text)))
			return err
		}))
	}
	return lines
}

// exported has a line for each thing that a program can use in the public packages.
func exported(t *testing.T) (lines []string) {
	list := exec.Command("go", "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Name}} {{.Export}}", "./...")
	list.Dir, list.Env, list.Stderr = "../..", append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	out, err := list.Output()
	rig.Must(t, err)
	var public []string
	archives := map[string]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		path := fields[0]
		archives[path] = fields[2]
		if strings.HasPrefix(path, module) && fields[1] != "main" && !strings.Contains(path, "/internal/") {
			public = append(public, path)
		}
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(archives[path]) })
	for _, path := range public {
		pkg, err := compiled.Import(path)
		rig.Must(t, err)
		for _, name := range pkg.Scope().Names() {
			for _, feature := range features(pkg.Scope().Lookup(name)) {
				lines = append(lines, pkg.Name()+": "+feature+"\n")
			}
		}
	}
	return lines
}

func spell(t types.Type) string { return types.TypeString(t, (*types.Package).Name) }

func features(o types.Object) []string {
	if !o.Exported() {
		return nil
	}
	switch o := o.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("const %s %s = %s", o.Name(), spell(o.Type()), o.Val().ExactString())}
	case *types.Func:
		return []string{"func " + o.Name() + signature(o.Signature())}
	case *types.TypeName:
		return append(shape(o), methods(o)...)
	}
	return []string{"var " + o.Name() + " " + spell(o.Type())}
}

// signature leaves out the names of parameters, on which no program depends.
func signature(s *types.Signature) string {
	list := func(tuple *types.Tuple) string {
		var all []string
		for v := range tuple.Variables() {
			all = append(all, spell(v.Type()))
		}
		return "(" + strings.Join(all, ", ") + ")"
	}
	var text string
	for p := range s.TypeParams().TypeParams() {
		text += "[" + spell(p) + " " + spell(p.Constraint()) + "]"
	}
	if text += list(s.Params()); s.Variadic() {
		text += "..."
	}
	return text + " " + list(s.Results())
}

// shape puts an interface on one line, because a new method breaks its implementations.
func shape(o *types.TypeName) []string {
	head := "type " + spell(o.Type())
	fields, ok := o.Type().Underlying().(*types.Struct)
	if !ok {
		return []string{head + " " + spell(o.Type().Underlying())}
	}
	lines := []string{head + " struct"}
	// Programs compare these two. Other structs may gain a field of any type.
	if name := spell(o.Type()); (name == "writegate.Actor" || name == "writegate.Resource") && types.Comparable(fields) {
		lines = append(lines, head+" is comparable")
	}
	for i := range fields.NumFields() {
		if f := fields.Field(i); f.Exported() {
			lines = append(lines, strings.TrimSpace(fmt.Sprintf("field %s.%s %s %s", o.Name(), f.Name(), spell(f.Type()), fields.Tag(i))))
		}
	}
	return lines
}

func methods(o *types.TypeName) (lines []string) {
	ofValue := types.NewMethodSet(o.Type())
	for m := range types.NewMethodSet(types.NewPointer(o.Type())).Methods() {
		receiver := o.Name()
		if ofValue.Lookup(o.Pkg(), m.Obj().Name()) == nil {
			receiver = "*" + receiver
		}
		if m.Obj().Exported() {
			lines = append(lines, fmt.Sprintf("method (%s) %s%s", receiver, m.Obj().Name(), signature(m.Type().(*types.Signature))))
		}
	}
	return lines
}
