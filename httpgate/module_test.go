package httpgate_test

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/writegate/writegate/httpgate"
)

func TestTheBrowserModuleIsRevalidated(t *testing.T) {
	get := func(path, version string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest("GET", path, nil)
		r.Header.Set("If-None-Match", version)
		httpgate.BrowserModule().ServeHTTP(w, r)
		return w
	}
	for path, want := range map[string]string{"/gate.js": "export function newKey() {", "/gate.d.ts": "export function newKey(): string;"} {
		first := get(path, `"old"`)
		if again := get(path, first.Header().Get("ETag")); !strings.Contains(first.Body.String(), want) || again.Code != 304 {
			t.Errorf("%s: got %d, then %d; want %q, then 304", path, first.Code, again.Code, want)
		}
	}
}
