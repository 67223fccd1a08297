package openapi_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/writegate/writegate/e2e/openapi/democlient"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/demotest"
)

// checker is an HTTP client that holds each answer against the document.
type checker struct {
	t      *testing.T
	client *http.Client
	doc    document
	routes *http.ServeMux
	called map[string]bool
}

func (c *checker) Do(r *http.Request) (*http.Response, error) {
	res, err := c.client.Do(r)
	testkit.Must(c.t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	testkit.Must(c.t, err)
	_, route := c.routes.Handler(r)
	method, path, _ := strings.Cut(route, " ")
	c.called[route] = true
	testkit.Must(c.t, c.doc.check(c.t, body, path, strings.ToLower(method), "responses", strconv.Itoa(res.StatusCode), "content", res.Header.Get("Content-Type")))
	res.Body = io.NopCloser(bytes.NewReader(body))
	return res, nil
}

// must has no t, so that it can take a call's two results.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAGeneratedClientCallsTheDemo(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), demotest.NewSite(t).Start(t)
	served := d.Client().Get(t, "/openapi.json").Body
	if served != string(must(os.ReadFile("democlient/openapi.json"))) {
		t.Error("the demo's document has changed; renew the client as democlient/doc.go says")
	}
	check := &checker{t, d.Client().HTTP, validated(t, []byte(served)), http.NewServeMux(), map[string]bool{}}
	routes := 0
	for path, item := range check.doc.Paths.Map() {
		for method := range item.Operations() {
			check.routes.Handle(method+" "+path, http.NotFoundHandler())
			routes++
		}
	}
	origin, token := d.URL, ""
	c := must(democlient.NewClientWithResponses(d.URL, democlient.WithHTTPClient(check),
		democlient.WithRequestEditorFn(func(_ context.Context, r *http.Request) error {
			r.Header.Set("Origin", origin)
			r.Header.Set("X-CSRF-Token", token)
			return nil
		})))
	create := func(name string) *democlient.GuildCreateResponse {
		return must(c.GuildCreateWithResponse(ctx, nil, democlient.GuildCreateJSONRequestBody{Name: &name}))
	}

	testkit.Equal(t, "a visitor", create("Gophers").ApplicationproblemJSON401.Code, "authentication_required")
	login := must(c.SessionLoginWithResponse(ctx, democlient.SessionLoginJSONRequestBody{User: new("ada")}))
	testkit.Equal(t, "no token", create("Gophers").ApplicationproblemJSON403.Code, "csrf_invalid")
	token, origin = login.JSON200.CsrfToken, "https://other.example"
	testkit.Equal(t, "another origin", create("Gophers").ApplicationproblemJSON403.Code, "origin_not_allowed")
	origin = d.URL
	testkit.Equal(t, "a blank name", (*create(" ").ApplicationproblemJSON400.Fields)[0].Field, "name")
	guild := create("Gophers").JSON201.Id
	// net/http reads up to 256 KiB of a refused body. Past that it hangs up, which can cost the client the answer.
	long := must(c.GuildAnnouncementSendWithResponse(ctx, guild, &democlient.GuildAnnouncementSendParams{IdempotencyKey: "long"},
		democlient.GuildAnnouncementSendJSONRequestBody{Text: new(strings.Repeat("x", 128<<10))}))
	testkit.Equal(t, "a long text", long.ApplicationproblemJSON413.Code, "body_too_large")

	update := func(guild, key, prefix string) *democlient.GuildSettingsUpdateResponse {
		return must(c.GuildSettingsUpdateWithResponse(ctx, guild, &democlient.GuildSettingsUpdateParams{IdempotencyKey: key},
			democlient.GuildSettingsUpdateJSONRequestBody{ExpectedRevision: new(int64(0)), Prefix: &prefix}))
	}
	testkit.Equal(t, "a blank prefix", update(guild, "a", " ").ApplicationproblemJSON400.Code, "input_invalid")
	testkit.Equal(t, "the revision", update(guild, "a", "?").JSON200.Revision, 1)
	testkit.Equal(t, "a retry", update(guild, "a", "?").HTTPResponse.Header.Get("Idempotent-Replayed"), "true")
	testkit.Equal(t, "a used key", update(guild, "a", "$").ApplicationproblemJSON422.Code, "idempotency_conflict")
	testkit.Equal(t, "an old revision", update(guild, "b", "$").ApplicationproblemJSON409.Code, "revision_conflict")
	testkit.Equal(t, "no key", update(guild, "", "$").ApplicationproblemJSON400.Code, "idempotency_key_required")
	foreign := must(c.DevForeignGuildWithResponse(ctx, nil)).JSON201.Id
	testkit.Equal(t, "a stranger's guild", update(foreign, "c", "$").ApplicationproblemJSON403.Code, "missing_permission")
	testkit.Equal(t, "the prefix", must(c.GuildSettingsReadWithResponse(ctx, guild)).JSON200.Prefix, "?")

	id := must(c.GuildAnnouncementSendWithResponse(ctx, guild, &democlient.GuildAnnouncementSendParams{IdempotencyKey: "d"},
		democlient.GuildAnnouncementSendJSONRequestBody{Text: new("Hello"), MailTo: &[]string{"ada@example.com"}})).JSON202.Id
	demotest.Eventually(t, "the announcement is done", func() bool {
		return must(c.GuildAnnouncementReadWithResponse(ctx, guild, id)).JSON200.State == "done"
	})
	testkit.Equal(t, "the list", (*must(c.GuildAnnouncementListWithResponse(ctx, guild)).JSON200.Announcements)[0].Id, id)
	testkit.Equal(t, "the inbox", len(*must(c.DevInboxWithResponse(ctx)).JSON200.Messages), 1)
	testkit.Equal(t, "another's announcement", must(c.GuildAnnouncementReadWithResponse(ctx, create("Other").JSON201.Id, id)).ApplicationproblemJSON404.Code, "not_found")
	testkit.Equal(t, "the address", must(c.DevLoseReplyWithResponse(ctx, nil)).JSON200.Address, "unlucky@example.com")
	testkit.Equal(t, "a bookmark", must(c.BookmarkAddWithResponse(ctx, nil, democlient.BookmarkAddJSONRequestBody{Id: &guild, Name: new("Gophers")})).StatusCode(), 200)
	testkit.Equal(t, "the logout", must(c.SessionLogoutWithResponse(ctx, nil)).StatusCode(), 200)
	testkit.Equal(t, "the operations that were called", len(check.called), routes)

	unlisted := []byte(`{"title":"","status":409,"code":"revision_conflict","detail":"","request_id":"","retryable":false}`)
	if check.doc.check(t, unlisted, "/api/guilds", "post", "responses", "409", "content", "application/problem+json") == nil {
		t.Error("the document lets an action without a revision give revision_conflict")
	}
}
