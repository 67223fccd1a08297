package admin_test

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/admintest"
	"github.com/writegate/writegate/internal/testkit/demotest"
)

func TestMain(m *testing.M) { os.Exit(demotest.Main(m)) }

var (
	owner = writegate.User("owner")
	reads = []string{"overview", "maintenance", "blocks", "sessions", "audit", "turns", "turn", "events", "schedules", "tenant"}
	edits = []string{
		"maintenance.start", "maintenance.end", "blocks.add", "blocks.remove", "sessions.end", "turn.change", "turns.change", "events.change",
		"schedules.remove", "tenant.block", "tenant.unblock", "tenant.erase",
	}
)

// visitor calls the operator page's paths.
type visitor struct {
	*demotest.Client
	t *testing.T
}

// visit logs a user in, or nobody if the name is empty. It follows no redirect.
func visit(t *testing.T, h *admintest.Host, user string) visitor {
	c := (&demotest.Demo{URL: h.URL}).Client()
	if user != "" {
		c.CSRFToken = c.Get(t, "/enter?user="+user).Header.Get("X-CSRF-Token")
	}
	c.URL += admintest.Prefix + "/"
	c.HTTP.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return visitor{c, t}
}

func (v visitor) change(name, body string) demotest.Answer {
	return v.Send(v.t, "POST", "api/"+name, body, "Idempotency-Key", rand.Text())
}

func (v visitor) changes(want, name, body string) {
	v.t.Helper()
	testkit.Equal(v.t, "changed by "+name, v.change(name, body).Want(v.t, 200, "").Field("changed"), want)
}

func (v visitor) submit(path, form string) demotest.Answer {
	return v.Send(v.t, "POST", path, form+"&idempotency_key="+rand.Text(), "Content-Type", "application/x-www-form-urlencoded")
}

func fetch[T any](v visitor, path string) (value T) {
	v.t.Helper()
	testkit.Must(v.t, json.Unmarshal([]byte(v.Get(v.t, "api/"+path).Want(v.t, 200, "").Body), &value))
	return value
}

func shows(t *testing.T, a demotest.Answer, status int, parts ...string) {
	t.Helper()
	a.Want(t, status, a.Field("code"))
	for _, part := range parts {
		if !strings.Contains(a.Body, part) {
			t.Errorf("want %q in %s", part, a.Body)
		}
	}
}
