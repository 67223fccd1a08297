package openapi_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/openapi"
)

type note struct {
	ID   int64  `path:"id"`
	Text string `json:"text"`
}

type spec = writegate.Spec[note, note]

func handle[In any](t *testing.T, gate *writegate.Gate, name string, s writegate.Spec[In, In]) httpgate.Handler[In, In] {
	s.Name, s.Authorize = name, writegate.Anyone[In]
	s.Execute = func(_ context.Context, _ *writegate.Call, in In) (In, error) { return in, nil }
	action, err := writegate.Define(gate, s)
	testkit.Must(t, err)
	return httpgate.Handle(action)
}

func TestEachGuardBringsItsCodesAndItsSecurity(t *testing.T) {
	gate := testkit.SQLite(t).Gate(t, writegate.Config{Secrets: []string{"secret"}, Browser: &writegate.Browser{BaseURL: "http://localhost"}})
	const (
		always  = "input_invalid blocked rate_limited internal_error store_unavailable deadline_exceeded "
		write   = "origin_not_allowed body_too_large unsupported_media_type resource_busy write_conflict outcome_unknown "
		session = "authentication_required session_expired session_revoked "
		key     = "idempotency_in_progress idempotency_conflict ownership_lost "
		usual   = always + write + key + "maintenance circuit_open "
	)
	nobody := func(*http.Request) (writegate.Identity, error) { return writegate.Identity{}, nil }
	for _, c := range []struct {
		method          string
		handler         http.Handler
		own             []error
		codes, security string
	}{
		{"POST", handle(t, gate, "plain", spec{}), nil, usual + session + "csrf_invalid", `[{"csrf":[],"session":[]}]`},
		{"PUT", handle(t, gate, "guarded", spec{Operator: true, Idempotency: &writegate.Idempotency[note]{Required: true}}),
			[]error{writegate.CodeNotFound, writegate.Deny("not_yours")},
			usual + session + "csrf_invalid owner_required idempotency_key_required not_found not_yours", `[{"csrf":[],"session":[]}]`},
		{"POST", handle(t, gate, "program", spec{CSRF: writegate.CSRFOff("keys")}).WithAuthenticator(nobody), nil,
			usual + "authentication_required", `[{"credentials":[]}]`},
		{"POST", handle(t, gate, "login", spec{Authentication: writegate.AuthNone("a login"), DuringMaintenance: true}), nil,
			always + write + "circuit_open", `[]`},
		{"GET", handle(t, gate, "read", spec{
			Authentication: writegate.AuthOptional("public"), Breaker: writegate.Breaker[note]{Off: true},
			Transaction: writegate.Transaction[note, note]{ReadOnly: true, None: true},
		}), nil, always + "maintenance", `[{"session":[]},{}]`},
	} {
		for _, path := range []string{"/notes/{id}", "/notes/:id", "example.com/notes/{id...}", "/notes/{id:[0-9]{4}}"} {
			api := openapi.New(openapi.Config{})
			api.Add(c.method+" "+path, c.handler, c.own...)
			text, err := api.JSON()
			testkit.Must(t, err)
			var doc struct {
				Paths map[string]map[string]struct {
					Security  json.RawMessage
					Responses map[int]struct{ Description string }
				}
			}
			testkit.Must(t, json.Unmarshal(text, &doc))
			operation := doc.Paths["/notes/{id}"][strings.ToLower(c.method)]
			var codes []string
			for status, response := range operation.Responses {
				if status >= 400 {
					codes = append(codes, strings.Split(response.Description, ", ")...)
				}
			}
			testkit.Equal(t, path, slices.Sorted(slices.Values(codes)), slices.Sorted(strings.FieldsSeq(c.codes)))
			testkit.Equal(t, "security", strings.Join(strings.Fields(string(operation.Security)), ""), c.security)
		}
	}
}

func TestAllMistakesAreReported(t *testing.T) {
	gate := testkit.SQLite(t).Gate(t, writegate.Config{})
	save, api := handle(t, gate, "save", spec{}), openapi.New(openapi.Config{})
	api.Add("PUT /notes/{id}", save)
	_, err := api.JSON()
	testkit.Must(t, err)

	api.Add("PUT /notes/{id}", save)
	api.Add("/notes/{id}", save)
	api.Add("GET /notes/{id}", save)
	api.Add("POST /notes/{key}", save)
	api.Add("POST /notes", save)
	api.Add("PATCH /notes/{id}", save, io.EOF)
	api.Add("POST /wrapped", http.NotFoundHandler())
	api.Add("POST /odd", handle(t, gate, "odd", writegate.Spec[struct{ C chan int }, struct{ C chan int }]{}))
	_, err = api.JSON()
	for _, want := range []string{"twice", "a method and a path", "is a write", "named as in", "lacks the path value {id}", "has no code", "middleware", "chan int"} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q is not in %v", want, err)
		}
	}
	w := httptest.NewRecorder()
	api.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
	testkit.Equal(t, "the status", w.Code, 500)
}

func TestAReadCanRefuseAnOriginOnlyWhereTenantsHaveThem(t *testing.T) {
	for _, tenantOf := range []func(context.Context, string) (string, error){nil, func(context.Context, string) (string, error) { return "", nil }} {
		gate := testkit.SQLite(t).Gate(t, writegate.Config{Secrets: []string{"secret"}, Browser: &writegate.Browser{BaseURL: "http://localhost", TenantOrigin: tenantOf}})
		api := openapi.New(openapi.Config{})
		api.Add("GET /notes/{id}", handle(t, gate, "read", spec{Transaction: writegate.Transaction[note, note]{ReadOnly: true}}))
		text, err := api.JSON()
		testkit.Must(t, err)
		testkit.Equal(t, "it is listed", strings.Contains(string(text), "origin_not_allowed"), tenantOf != nil)
	}
}
