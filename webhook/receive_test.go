package webhook_test

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	standard "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/webhook"
)

type incoming struct {
	Text string `json:"text"`
}

// receiveAction answers with its caller, its input and how often it has run.
func receiveAction(t *testing.T, g *writegate.Gate) httpgate.Handler[incoming, string] {
	runs := 0
	a, err := writegate.Define(g, writegate.Spec[incoming, string]{
		Name: "receive", Timeout: testkit.Patience, Authorize: writegate.Anyone[incoming],
		Execute: func(_ context.Context, c *writegate.Call, in incoming) (string, error) {
			runs++
			return fmt.Sprint(c.Actor(), " ", c.Tenant(), " ", in.Text, " ", runs), nil
		},
	})
	testkit.Must(t, err)
	return httpgate.Handle(a)
}

func signedHeader(secret, id, body string, age time.Duration) http.Header {
	at := time.Now().Add(-age)
	return http.Header{
		"Content-Type": {"application/json"}, "Webhook-Id": {id}, "Webhook-Timestamp": {strconv.FormatInt(at.Unix(), 10)},
		"Webhook-Signature": {must(must(standard.NewWebhook(secret)).Sign(id, at, []byte(body)))},
	}
}

func withHeader(h http.Header, name, value string) http.Header {
	h = h.Clone()
	h.Set(name, value)
	return h
}

func deliverTo(t *testing.T, h http.Handler, path, body string, header http.Header, status int) string {
	t.Helper()
	r, w := httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header = header
	h.ServeHTTP(w, r)
	testkit.Equal(t, "the status of "+w.Body.String(), w.Code, status)
	return strings.Trim(w.Body.String(), "\"\n")
}

func TestAnIncomingWebhookIsWrittenOnce(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		const body, site = `{"text":"hi","added_later":{"a":1}}`, "https://app.example.com"
		g := s.Gate(t, writegate.Config{Secrets: []string{"secret"}, Browser: &writegate.Browser{BaseURL: site}})
		old, current := webhook.NewSecret(), webhook.NewSecret()
		public, private, err := ed25519.GenerateKey(nil)
		testkit.Must(t, err)
		h := receiveAction(t, g).WithAuthenticator(must(webhook.Authenticator(webhook.Sender{
			Name: "pay", Tenant: "a", Secrets: []string{current + "\r\n", old, "whpk_" + base64.StdEncoding.EncodeToString(public)},
		})))
		good := signedHeader(old, "m1", body, time.Minute)
		signature := good.Get("Webhook-Signature")
		asymmetric := withHeader(good, "Webhook-Signature", "v1,AAAA v1a,!! v1a,"+
			base64.StdEncoding.EncodeToString(ed25519.Sign(private, []byte("m1."+good.Get("Webhook-Timestamp")+"."+body))))
		for _, again := range []http.Header{
			good, asymmetric, signedHeader(current, "m1", body, 0), withHeader(good, "Idempotency-Key", "other"),
			withHeader(good, "Webhook-Signature", "v2,x "+signature),
		} {
			testkit.Equal(t, "answer", deliverTo(t, h, "/", body, again, 200), "webhook:pay a hi 1")
		}
		deliverTo(t, h, "/", `{}`, signedHeader(old, "m1", `{}`, 0), 422)
		deliverTo(t, h, "/", `{}`, good, 401)
		deliverTo(t, h, "/", `{}`, asymmetric, 401)

		session := must(g.CreateSession(t.Context(), writegate.User("ada"), ""))
		for _, bad := range []http.Header{
			signedHeader(webhook.NewSecret(), "m2", body, 0), signedHeader(old, "m2", body, 10*time.Minute), signedHeader(old, "m2", body, -10*time.Minute),
			signedHeader(old, "", body, 0), withHeader(good, "Webhook-Id", "m2"), withHeader(asymmetric, "Webhook-Id", "m2"),
			withHeader(good, "Webhook-Timestamp", "soon"), withHeader(good, "Webhook-Signature", "v1"),
			withHeader(good, "Webhook-Signature", strings.Repeat("v1a,AAAA ", 16)+signature),
			{"Origin": {site}, "Cookie": {session.Cookie.Name + "=" + session.Cookie.Value}, "X-Csrf-Token": {session.CSRFToken}},
		} {
			deliverTo(t, h, "/", body, bad, 401)
		}
		testkit.Equal(t, "the next message", deliverTo(t, h, "/", body, signedHeader(old, "m2", body, 0), 200), "webhook:pay a hi 2")
	})
}

func TestEachTenantHasItsOwnSender(t *testing.T) {
	t.Parallel()
	secrets := map[string][]string{"a": {webhook.NewSecret()}, "b": {webhook.NewSecret()}, "broken": {"whsec_short"}}
	mux := http.NewServeMux()
	mux.Handle("POST /{tenant}", receiveAction(t, testkit.SQLite(t).Gate(t, writegate.Config{})).
		WithAuthenticator(webhook.AuthenticatorFor(func(r *http.Request) (webhook.Sender, error) {
			tenant := r.PathValue("tenant")
			return webhook.Sender{Name: "pay", Tenant: tenant, Secrets: secrets[tenant]}, map[string]error{"down": errors.New("down")}[tenant]
		})))
	signed := signedHeader(secrets["a"][0], "m", `{}`, 0)
	testkit.Equal(t, "a", deliverTo(t, mux, "/a", `{}`, signed, 200), "webhook:pay a  1")
	testkit.Equal(t, "b", deliverTo(t, mux, "/b", `{}`, signedHeader(secrets["b"][0], "m", `{}`, 0), 200), "webhook:pay b  2")
	for path, status := range map[string]int{"/b": 401, "/unknown": 401, "/down": 503, "/broken": 500} {
		deliverTo(t, mux, path, `{}`, signed, status)
	}
}

func TestAWrongSenderIsRefusedWithoutItsSecret(t *testing.T) {
	t.Parallel()
	for says, sender := range map[string]webhook.Sender{
		"Name":          {Secrets: []string{webhook.NewSecret()}},
		"needs Secrets": {Name: "pay"},
		"whsec_":        {Name: "pay", Secrets: []string{"hunter2"}},
		"whpk_":         {Name: "pay", Secrets: []string{"whpk_hunter2="}},
	} {
		_, err := webhook.Authenticator(sender)
		testkit.Says(t, err, says)
		testkit.Equal(t, "the secret shows", strings.Contains(fmt.Sprint(err, sender), "hunter2"), false)
	}
}
