package openapi_test

import (
	"context"
	"encoding/json"
	"math/big"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/openapi"
)

type (
	tree struct {
		Children []tree `json:"children"`
		Next     *tree  `json:"next"`
	}
	nested      map[string]nested
	page[T any] struct{ Items []T }
	Left        struct{ Tie, Shadowed, Left int }
	Right       struct{ Tie, Right int }

	everything struct {
		Left
		*Right
		Shadowed string
		Hidden   int             `json:"-"`
		Limit    int             `json:"-" query:"limit"`
		Small    uint8           `json:"small,omitempty"`
		ID       int64           `json:"id,string"`
		MaybeID  *int64          `json:"maybe_id,string"`
		At       time.Time       `json:"at,omitzero"`
		Wait     time.Duration   `json:"wait"`
		Raw      json.RawMessage `json:"raw"`
		Number   json.Number     `json:"number"`
		Big      *big.Int        `json:"big"`
		Address  netip.Addr      `json:"address"`
		Bytes    []byte          `json:"bytes"`
		Digest   [2]byte         `json:"digest"`
		Pair     [2]int          `json:"pair"`
		ByID     map[int]bool    `json:"by_id"`
		Any      any             `json:"any"`
		Nested   nested          `json:"nested"`
		Page     page[tree]      `json:"page"`
	}
)

func TestSchemasAgreeWithTheDecoderAndTheEncoder(t *testing.T) {
	t.Parallel()
	echo, err := writegate.Define(testkit.SQLite(t).Gate(t, writegate.Config{}), writegate.Spec[everything, everything]{
		Name: "echo", Timeout: testkit.Patience, Scope: writegate.NoTenant, Authorize: writegate.Anyone[everything],
		Authentication: writegate.AuthNone("a test"), CSRF: writegate.CSRFOff("a test"),
		Execute: func(_ context.Context, _ *writegate.Call, in everything) (everything, error) { return in, nil },
	})
	testkit.Must(t, err)
	api := openapi.New(openapi.Config{})
	_, handler := api.Add("POST /echo", httpgate.Handle(echo))
	doc := validated(t, must(api.JSON()))
	if doc.Components.Schemas["PageTree"] == nil || doc.Components.Schemas["PageTreeInput"] == nil {
		t.Error("the generic type is not named PageTree")
	}
	result := []string{"/echo", "post", "responses", "200", "content", "application/json"}

	for accepted, bodies := range map[bool][]string{
		true: {
			`{}`, `{"Left":1,"Right":2,"Shadowed":"s"}`, `{"small":255}`, `{"id":"-9007199254740993","maybe_id":"1"}`, `{"maybe_id":null}`,
			`{"at":"2027-03-09T14:30:00+03:00"}`, `{"wait":5}`, `{"raw":[{}],"any":{"a":null}}`, `{"number":1.5}`, `{"big":123456789012345678901}`,
			`{"address":"192.0.2.1"}`, `{"bytes":"AQI=","digest":"AQI="}`, `{"pair":[1,2]}`, `{"by_id":{"7":true}}`, `{"nested":{"a":{"b":{}}}}`,
			`{"page":{"Items":[{"children":[{"next":{"next":null}}]}]}}`,
		},
		false: {
			`null`, `[]`, `{"Tie":1}`, `{"Shadowed":1}`, `{"Hidden":1}`, `{"Limit":1}`, `{"left":1}`, `{"small":256}`, `{"id":1}`, `{"id":"x"}`,
			`{"at":"2027-03-09"}`, `{"wait":"5s"}`, `{"address":1}`, `{"bytes":[1]}`, `{"digest":[1,2]}`, `{"pair":[1]}`, `{"by_id":{"x":true}}`,
			`{"nested":{"a":1}}`, `{"page":{"Items":[{"next":{"other":1}}]}}`,
		},
	} {
		for _, body := range bodies {
			w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/echo?limit=3", strings.NewReader(body))
			r.Header.Set("Content-Type", "application/json")
			handler.ServeHTTP(w, r)
			invalid := doc.check(t, []byte(body), "/echo", "post", "requestBody", "content", "application/json")
			if (w.Code == 200) != accepted || (invalid == nil) != accepted {
				t.Errorf("%s: the gate answers %d, and the schema says %v", body, w.Code, invalid)
			} else if accepted {
				testkit.Must(t, doc.check(t, w.Body.Bytes(), result...))
			}
		}
	}
	if doc.check(t, []byte(`{}`), result...) == nil {
		t.Error("no member of the result is required")
	}
}
