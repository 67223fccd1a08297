package doctest

import (
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/pgtest"
	"github.com/writegate/writegate/postgres"
)

const root = "../../.."

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testkit.Must(t, err)
	return string(data)
}

// block returns the page's code block that starts with prefix.
func block(t *testing.T, page, prefix string) string {
	t.Helper()
	found := regexp.MustCompile("(?s)```\\w+\n(" + prefix + ".*?)```").FindStringSubmatch(read(t, root+"/"+page))
	if found == nil {
		t.Fatalf("%s has no block that starts with %q", page, prefix)
	}
	return found[1]
}

func sh(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// build makes the page's program, as ./app, in a module of its own.
func build(t *testing.T, page string) (dir string) {
	checkout, err := filepath.Abs(root)
	testkit.Must(t, err)
	home := t.TempDir()
	dir = filepath.Join(home, "app")
	testkit.Must(t, os.Mkdir(dir, 0o700))
	testkit.Must(t, os.Symlink(checkout, filepath.Join(home, "writegate")))
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte(block(t, page, "package main")), 0o600))
	sh(t, dir, "go mod init example.com/app\n"+block(t, "README.md", "go mod edit")+"go build -o app .")
	return dir
}

// serve runs the program until the test ends, and returns a function that has a script call it.
func serve(t *testing.T, dir string, env ...string) (call func(script string) string) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	addr := free.Addr().String()
	testkit.Must(t, free.Close())
	server := exec.CommandContext(t.Context(), "./app")
	server.Dir, server.Env, server.Stderr = dir, append(env, "ADDR="+addr), t.Output()
	testkit.Must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The context has killed it.
	testkit.Eventually(t, "the program listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return func(script string) string {
		return sh(t, t.TempDir(), "export no_proxy=127.0.0.1\n"+strings.Replace(script, "127.0.0.1:8080", addr, 1))
	}
}

func TestTheREADMEsProgramReplays(t *testing.T) {
	call := serve(t, build(t, "README.md"))
	for _, replayed := range []bool{false, true} {
		out := call(block(t, "README.md", "curl"))
		if !strings.Contains(out, `{"id":1,"text":"hello"}`) || strings.Contains(out, "Idempotent-Replayed: true") != replayed {
			t.Fatalf("want note 1, replayed %v, got:\n%s", replayed, out)
		}
	}
}

func TestTheLoginPagesProgramRunsAndDeploys(t *testing.T) {
	dir, curl := build(t, "docs/login.md"), block(t, "docs/login.md", "URL=")
	// The welcome note may come after the user's.
	answers := regexp.MustCompile(`^\{\}\s.*"wrong_login".*\s\{\}\s[12]\s\{\}\s.*"authentication_required".*\s$`)
	try := func(t *testing.T, call func(string) string, curl string) {
		if out := call(curl); !answers.MatchString(out) {
			t.Fatalf("the answers are:\n%s", out)
		}
		if out := call(strings.ReplaceAll(curl, "name=ada", "name=eve")); !strings.Contains(out, "is taken") || strings.Contains(out, "{}") {
			t.Fatalf("a stranger who names the team gets:\n%s", out)
		}
	}
	t.Run("sqlite", func(t *testing.T) { try(t, serve(t, dir), curl) })
	t.Run("postgres", func(t *testing.T) {
		db := pgtest.New(t)
		// As "writegate init" leaves it.
		migrated, err := postgres.Open(t.Context(), postgres.Config{OwnerURL: db.OwnerURL, AppURL: db.AppURL, Migrate: true})
		testkit.Must(t, err)
		testkit.Must(t, migrated.Close())
		const origin = "https://notes.example.com"
		try(t, serve(t, dir, "WRITEGATE_DATABASE_URL="+db.OwnerURL, "WRITEGATE_DB_APP_URL="+db.AppURL,
			"WRITEGATE_SECRET="+rand.Text()+rand.Text(), "WRITEGATE_BASE_URL="+origin), strings.Replace(curl, "ORIGIN=$URL", "ORIGIN="+origin, 1))
		testkit.Eventually(t, "the turn has left its note", func() bool {
			return pgtest.Value[string](t, db.OwnerURL, `SELECT string_agg(text, ' and ' ORDER BY text COLLATE "C") FROM notes`) == "Welcome, ada and hello"
		})
	})
}
