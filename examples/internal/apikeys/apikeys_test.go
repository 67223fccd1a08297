package apikeys_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/examples/internal/apikeys"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/testkit"
)

func TestAKeyWorksInItsTenantUntilItIsRevoked(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		const site = "https://app.example.com"
		if s.Exec(t, apikeys.Table); !s.IsSQLite() {
			s.Exec(t, `SELECT writegate.protect('api_keys', 'tenant')`)
		}
		var log testkit.Log
		gate := s.Gate(t, writegate.Config{Secrets: []string{"secret"}, Browser: &writegate.Browser{BaseURL: site}, Logger: log.Logger()})
		mux := http.NewServeMux()
		testkit.Must(t, apikeys.Mount(mux, gate, func(_ context.Context, c *writegate.Call) error {
			if c.Tenant() == "closed" {
				return writegate.Deny("not_an_admin")
			}
			return nil
		}))
		who, err := writegate.Define(gate, writegate.Spec[struct{}, string]{
			Name: "who", Timeout: testkit.Patience, Authorize: writegate.Anyone[struct{}],
			Execute: func(_ context.Context, c *writegate.Call, _ struct{}) (string, error) {
				return c.Actor().String() + " in " + c.Tenant(), nil
			},
		})
		testkit.Must(t, err)
		mux.Handle("POST /who", httpgate.Handle(who).WithAuthenticator(apikeys.Authenticator(gate)))
		session, err := gate.CreateSession(t.Context(), writegate.User("ada"), "")
		testkit.Must(t, err)

		send := func(method, path string, header http.Header, status int) string {
			t.Helper()
			r, w := httptest.NewRequestWithContext(t.Context(), method, path, nil), httptest.NewRecorder()
			r.Header = header
			mux.ServeHTTP(w, r)
			testkit.Equal(t, "the status of "+w.Body.String(), w.Code, status)
			return strings.TrimSpace(w.Body.String())
		}
		bearer := func(key string) http.Header { return http.Header{"Authorization": {"bearer  " + key}} }
		admin := http.Header{
			"Origin": {site}, "Cookie": {session.Cookie.Name + "=" + session.Cookie.Value}, "X-Csrf-Token": {session.CSRFToken}, "Idempotency-Key": {"k"},
		}
		var key apikeys.Key
		testkit.Must(t, json.Unmarshal([]byte(send("POST", "/tenants/a.b/keys", admin, 201)), &key))
		_, secret, _ := strings.Cut(key.Key, ".")
		testkit.Equal(t, "the caller", send("POST", "/who", bearer(key.Key), 200), `"api_key:`+key.ID+` in a.b"`)
		testkit.Equal(t, "the audited id", s.Count(t, s.Table("audit")+" WHERE resource_id = '"+key.ID+"'"), 1)
		kept := send("POST", "/tenants/a.b/keys", admin, 201) + testkit.Value[string](t, s, "SELECT hash FROM api_keys")
		testkit.Equal(t, "keys", s.Count(t, "api_keys"), 1)

		in := func(tenant string) string { return base64.RawURLEncoding.EncodeToString([]byte(tenant)) + "." + secret }
		for _, bad := range []string{"", ".", "not base64!", secret, key.Key + "A", in("other"), in("a\nb"), in("(none)"), in("\xff")} {
			send("POST", "/who", bearer(bad), 401)
		}
		send("POST", "/who", http.Header{}, 401)
		send("POST", "/tenants/closed/keys", admin, 403)
		withKey := bearer(key.Key)
		withKey.Set("Origin", site)
		send("POST", "/tenants/a.b/keys", withKey, 401)

		send("DELETE", "/tenants/other/keys/"+key.ID, admin, 404)
		send("DELETE", "/tenants/a.b/keys/"+key.ID, admin, 204)
		send("POST", "/who", bearer(key.Key), 401)
		s.Exec(t, `DROP TABLE api_keys`)
		send("POST", "/who", bearer(key.Key), 503)
		testkit.Equal(t, "a replay, the table or the log has the key", strings.Contains(kept+log.String(), secret), false)
	})
}
