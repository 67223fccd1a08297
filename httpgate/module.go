package httpgate

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
)

//go:generate npx --yes --package typescript@5 tsc writegate.js --allowJs --checkJs --strict --target es2022 --declaration --emitDeclarationOnly

var (
	//go:embed writegate.js
	moduleSource string
	//go:embed writegate.d.ts
	moduleTypes string
)

// BrowserModule serves the JavaScript module with which a page calls actions and follows
// streams. At a path that ends in ".ts" it serves the module's TypeScript declarations.
//
//	mux.Handle("GET /writegate.js", httpgate.BrowserModule())
func BrowserModule() http.Handler {
	source, types := file("text/javascript", moduleSource), file("text/plain", moduleTypes)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".ts") {
			types(w, r)
			return
		}
		source(w, r)
	})
}

func file(mediaType, text string) http.HandlerFunc {
	version := fmt.Sprintf(`"%.12x"`, sha256.Sum256([]byte(text)))
	return func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Type", mediaType+"; charset=utf-8")
		h.Set("X-Content-Type-Options", "nosniff")
		// The address stays the same across upgrades, so a browser must ask each time.
		h.Set("Cache-Control", "public, no-cache")
		h.Set("ETag", version)
		// A page on another origin can import a module only through CORS, and this one is public.
		if h.Get("Access-Control-Allow-Origin") == "" {
			h.Set("Access-Control-Allow-Origin", "*")
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
	}
}

// withSameUser tells a page whose CSRF token is stale whether the new session is still
// its user's. Only then may it send again: keys are scoped by actor, so under another
// login its write would be done a second time, in another's name.
func withSameUser(r *http.Request, action any, err error) error {
	refusal, ok := err.(*writegate.Error) //nolint:errorlint // Serve returns no other type.
	if !ok || refusal.Code != writegate.CodeCSRFInvalid {
		return err
	}
	expected, _ := url.PathUnescape(r.Header.Get("X-Expected-User")) // A malformed one is empty.
	if expected == "" {
		return err
	}
	actor, found := access.ActionOf(action).CookieActor(r.Context(), r.Header)
	if !found {
		return err
	}
	return refusal.With("same_user", expected == actor.ID || expected == writegate.Actor(actor).String())
}
