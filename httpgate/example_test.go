package httpgate_test

import (
	"context"
	"crypto/subtle"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/sqlite"
	"github.com/writegate/writegate/webhook"
)

// Input comes from the path and the body. A refusal is application/problem+json.
func ExampleHandle() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	type Note struct {
		Book string `json:"-" path:"book"`
		Text string `json:"text"`
	}
	add := must(writegate.Define(gate, writegate.Spec[Note, string]{
		Name:      "note.add",
		Authorize: writegate.Anyone[Note],
		Execute: func(_ context.Context, _ *writegate.Call, n Note) (string, error) {
			return n.Text + " in " + n.Book, nil
		},
	}))
	mux := http.NewServeMux()
	mux.Handle("POST /books/{book}/notes", httpgate.Handle(add).WithStatus(http.StatusCreated).
		WithAuthenticator(func(*http.Request) (writegate.Identity, error) {
			return writegate.Identity{Actor: writegate.User("ada"), Tenant: "acme"}, nil // Check your API key here.
		}))

	w := post(mux, "/books/diary/notes", `{"text":"hello"}`, nil)
	fmt.Print(w.Code, " ", w.Body)
	w = post(mux, "/books/diary/notes", `{"txet":"hello"}`, nil)
	fmt.Println(w.Code, problemCode(w))
	// Output:
	// 201 "hello in diary"
	// 400 input_invalid
}

// A JWT names the actor and the tenant. Such a caller needs no Origin and no CSRF token.
func ExampleHandler_WithAuthenticator_jwt() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	key := []byte("read this key from your settings")
	type Claims struct {
		jwt.RegisteredClaims
		Tenant string `json:"tenant"`
	}
	parser := jwt.NewParser(jwt.WithValidMethods([]string{"HS256"}), jwt.WithAudience("notes"), jwt.WithExpirationRequired())
	bearer := func(r *http.Request) (writegate.Identity, error) {
		token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
		if !ok {
			return writegate.Identity{}, nil // The session cookie is tried next.
		}
		var claims Claims
		if _, err := parser.ParseWithClaims(token, &claims, func(*jwt.Token) (any, error) { return key, nil }); err != nil {
			return writegate.Identity{}, err
		}
		return writegate.Identity{Actor: writegate.User(claims.Subject), Tenant: claims.Tenant}, nil
	}
	greet := must(writegate.Define(gate, writegate.Spec[struct{}, string]{
		Name:      "greet",
		Authorize: writegate.Anyone[struct{}],
		Execute: func(_ context.Context, c *writegate.Call, _ struct{}) (string, error) {
			return c.Actor().ID + " of " + c.Tenant(), nil
		},
	}))
	handler := httpgate.Handle(greet).WithAuthenticator(bearer)

	expiringIn := func(d time.Duration) map[string]string {
		claims := Claims{jwt.RegisteredClaims{Subject: "ada", Audience: []string{"notes"}, ExpiresAt: jwt.NewNumericDate(time.Now().Add(d))}, "acme"}
		return map[string]string{"Authorization": "Bearer " + must(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(key))}
	}
	w := post(handler, "/", `{}`, expiringIn(time.Hour))
	fmt.Print(w.Code, " ", w.Body)
	w = post(handler, "/", `{}`, expiringIn(-time.Hour))
	fmt.Println(w.Code, problemCode(w))
	// Output:
	// 200 "ada of acme"
	// 401 authentication_required
}

// A provider's webhook is authenticated by its signature, and its id is the
// idempotency key, so a redelivery is answered without a second write.
func ExampleHandler_WithAuthenticator_signedWebhook() {
	gate, stop := startGate(writegate.Config{})
	defer stop()

	type Payment struct {
		Tenant string `json:"tenant"`
		Cents  int    `json:"cents"`
	}
	record := must(writegate.Define(gate, writegate.Spec[Payment, bool]{
		Name:        "payment.record",
		Tenant:      func(_ context.Context, _ *writegate.Call, p Payment) (string, error) { return p.Tenant, nil },
		Authorize:   writegate.Anyone[Payment],
		Idempotency: &writegate.Idempotency[Payment]{Required: true, TTL: 7 * 24 * time.Hour}, // As long as the provider retries.
		Execute: func(_ context.Context, c *writegate.Call, p Payment) (bool, error) {
			fmt.Println(c.Tenant(), "paid", p.Cents)
			return true, nil
		},
	}))
	secret := webhook.NewSecret() // The provider gives you this secret.
	handler := httpgate.Handle(record).
		WithAuthenticator(must(webhook.Authenticator(webhook.Sender{Name: "payments", Secrets: []string{secret}})))

	// What the provider does. Members that Payment lacks are ignored.
	body, now := `{"tenant":"acme","cents":500,"currency":"EUR"}`, time.Now()
	signed := map[string]string{
		"Webhook-Id": "msg_1", "Webhook-Timestamp": strconv.FormatInt(now.Unix(), 10),
		"Webhook-Signature": must(must(standardwebhooks.NewWebhook(secret)).Sign("msg_1", now, []byte(body))),
	}
	fmt.Println(post(handler, "/", body, signed).Code)
	fmt.Println("replayed:", post(handler, "/", body, signed).Header().Get("Idempotent-Replayed"))
	fmt.Println("altered:", problemCode(post(handler, "/", `{"tenant":"acme","cents":9000}`, signed)))
	// Output:
	// acme paid 500
	// 200
	// replayed: true
	// altered: authentication_required
}

// A plain HTML form, without JavaScript. One action draws it and another takes it.
func ExampleHandler_WithResponder_htmlForm() {
	gate, stop := startGate(browsers)
	defer stop()

	page := template.Must(template.New("").Parse(`{{range .Errors}}<p>{{.Field}} {{.Message}}</p>{{end}}
<form method="post"><input type="hidden" name="csrf_token" value="{{.Token}}">
<input name="name" value="{{.Name}}"></form>`))
	draw := func(w http.ResponseWriter, r *http.Request, status int, meta writegate.Meta, errs []writegate.FieldError) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(status)
		// A refused form keeps what was typed.
		data := map[string]any{"Token": meta.CSRFToken, "Errors": errs, "Name": r.PostFormValue("name")}
		_ = page.Execute(w, data) // The client may have gone.
	}

	type Profile struct {
		Name string `json:"name"` // A form's fields go by the json tags too.
	}
	show := must(writegate.Define(gate, writegate.Spec[struct{}, Profile]{
		Name:        "profile.show",
		Scope:       writegate.NoTenant,
		Authorize:   writegate.Anyone[struct{}],
		Transaction: writegate.Transaction[struct{}, Profile]{ReadOnly: true},
		Execute:     func(context.Context, *writegate.Call, struct{}) (Profile, error) { return Profile{}, nil },
	}))
	save := must(writegate.Define(gate, writegate.Spec[Profile, Profile]{
		Name:  "profile.save",
		Scope: writegate.NoTenant,
		Parse: func(_ context.Context, _ *writegate.Call, p *Profile) error {
			if len(p.Name) < 2 {
				return writegate.Invalid("name", "is too short")
			}
			return nil
		},
		Authorize: writegate.Anyone[Profile],
		Execute:   func(_ context.Context, _ *writegate.Call, p Profile) (Profile, error) { return p, nil },
	}))
	respond := func(w http.ResponseWriter, r *http.Request, res writegate.Result[Profile], err error) {
		switch e, failed := errors.AsType[*writegate.Error](err); {
		case failed && len(e.Fields) > 0:
			draw(w, r, e.Status, res.Meta, e.Fields)
		case failed:
			http.Error(w, e.Message, e.Status)
		case r.Method == http.MethodPost:
			http.Redirect(w, r, "/profile", http.StatusSeeOther)
		default:
			draw(w, r, http.StatusOK, res.Meta, nil)
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /profile", httpgate.Handle(show).WithResponder(respond))
	mux.Handle("POST /profile", httpgate.Handle(save).WithResponder(respond))

	// What a logged-in browser does.
	session := must(gate.CreateSession(context.Background(), writegate.User("ada"), ""))
	visit := func(method string, form url.Values) *httptest.ResponseRecorder {
		r, w := httptest.NewRequest(method, "/profile", strings.NewReader(form.Encode())), httptest.NewRecorder()
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		r.Header.Set("Origin", site)
		r.AddCookie(session.Cookie)
		mux.ServeHTTP(w, r)
		return w
	}
	_, token, _ := strings.Cut(visit(http.MethodGet, nil).Body.String(), `value="`)
	token, _, _ = strings.Cut(token, `"`)

	w := visit(http.MethodPost, url.Values{"csrf_token": {token}, "name": {"A"}})
	lines := strings.Split(w.Body.String(), "\n")
	fmt.Println(w.Code, lines[0], lines[2])
	w = visit(http.MethodPost, url.Values{"csrf_token": {token}, "name": {"Ada"}})
	fmt.Println(w.Code, w.Header().Get("Location"))
	fmt.Println(visit(http.MethodPost, url.Values{"name": {"Ada"}}).Code, "without the token")
	// Output:
	// 400 <p>name is too short</p> <input name="name" value="A"></form>
	// 303 /profile
	// 403 without the token
}

// A login sets the session cookie and gives the CSRF token, which each write must bring.
func Example_session() {
	gate, stop := startGate(browsers)
	defer stop()

	// A session cannot roll back, so neither action has a transaction.
	login := must(writegate.Define(gate, writegate.Spec[struct{}, bool]{
		Name:              "login",
		Scope:             writegate.NoTenant,
		Authentication:    writegate.AuthNone("this is how a caller gets a session"),
		DuringMaintenance: true,
		Authorize:         writegate.Anyone[struct{}],
		Transaction:       writegate.Transaction[struct{}, bool]{None: true},
		Execute: func(ctx context.Context, c *writegate.Call, _ struct{}) (bool, error) {
			_, err := c.Login(ctx, writegate.User("ada")) // Verify the user first.
			return true, err
		},
	}))
	logout := must(writegate.Define(gate, writegate.Spec[struct{}, bool]{
		Name:              "logout",
		Scope:             writegate.NoTenant,
		DuringMaintenance: true,
		Authorize:         writegate.Anyone[struct{}],
		Transaction:       writegate.Transaction[struct{}, bool]{None: true},
		Execute:           func(ctx context.Context, c *writegate.Call, _ struct{}) (bool, error) { return true, c.Logout(ctx) },
	}))

	header := map[string]string{"Origin": site}
	w := post(httpgate.Handle(login), "/", `{}`, header)
	header["Cookie"], _, _ = strings.Cut(w.Header().Get("Set-Cookie"), ";")
	fmt.Println(problemCode(post(httpgate.Handle(logout), "/", `{}`, header)))
	header["X-CSRF-Token"] = w.Header().Get("X-CSRF-Token")
	fmt.Println(post(httpgate.Handle(logout), "/", `{}`, header).Code)
	fmt.Println(problemCode(post(httpgate.Handle(logout), "/", `{}`, header)))
	// Output:
	// csrf_invalid
	// 200
	// session_revoked
}

// An error from Execute rolls everything back. A failed sign-in must still count, so
// Execute marks its refusal with CommitAnd.
func Example_refusalThatCommits() {
	gate, stop := startGate(browsers, `CREATE TABLE codes (user_id text PRIMARY KEY, code text, attempts integer);
		INSERT INTO codes VALUES ('ada', '482913', 0), ('bob', '730164', 0)`)
	defer stop()

	type SignIn struct {
		User string `json:"user"`
		Code string `json:"code"` // A one-time code that was sent to the user.
	}
	signIn := must(writegate.Define(gate, writegate.Spec[SignIn, bool]{
		Name:           "sign_in",
		Scope:          writegate.NoTenant,
		Authentication: writegate.AuthNone("this is how a caller gets a session"),
		Authorize:      writegate.Anyone[SignIn],
		Execute: func(ctx context.Context, c *writegate.Call, in SignIn) (accepted bool, err error) {
			// Counting comes first and locks the row, so parallel guesses count too.
			var code string
			err = c.Tx().QueryRowContext(ctx,
				`UPDATE codes SET attempts = attempts + 1 WHERE user_id = $1 AND attempts < 2 RETURNING code`, in.User).Scan(&code)
			if err != nil && !errors.Is(err, sql.ErrNoRows) {
				return false, err
			}
			if err != nil || subtle.ConstantTimeCompare([]byte(code), []byte(in.Code)) != 1 {
				return false, writegate.CommitAnd(writegate.Deny("wrong_code"))
			}
			_, err = c.Tx().ExecContext(ctx, `DELETE FROM codes WHERE user_id = $1`, in.User)
			return true, err
		},
		Transaction: writegate.Transaction[SignIn, bool]{
			// It takes the result, so it does not run after a refusal.
			AfterCommit: func(ctx context.Context, c *writegate.Call, in SignIn, _ bool) error {
				_, err := c.Login(ctx, writegate.User(in.User))
				return err
			},
		},
	}))
	handler := httpgate.Handle(signIn).WithResponder(func(w http.ResponseWriter, _ *http.Request, res writegate.Result[bool], err error) {
		switch {
		case err != nil:
			httpgate.Problem(w, err)
		case res.Meta.Cookie == nil:
			httpgate.Problem(w, errors.New("no session was made")) // A failure after the commit is only in Meta.Issues.
		default:
			w.WriteHeader(http.StatusNoContent)
		}
	})

	for _, in := range []SignIn{{"ada", "000000"}, {"ada", "111111"}, {"ada", "482913"}, {"bob", "730164"}} {
		w := post(handler, "/", string(must(json.Marshal(in))), map[string]string{"Origin": site})
		fmt.Println(in.User, in.Code, w.Code)
	}
	// Output:
	// ada 000000 403
	// ada 111111 403
	// ada 482913 403
	// bob 730164 204
}

const site = "http://localhost:8080"

var browsers = writegate.Config{Secrets: []string{"read this from your settings"}, Browser: &writegate.Browser{BaseURL: site}}

// post plays a client that sends JSON.
func post(h http.Handler, path, body string, header map[string]string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/json")
	for name, value := range header {
		r.Header.Set(name, value)
	}
	h.ServeHTTP(w, r)
	return w
}

func problemCode(w *httptest.ResponseRecorder) string {
	var problem struct{ Code string }
	check(json.Unmarshal(w.Body.Bytes(), &problem))
	return problem.Code
}

// startGate runs a gate on a temporary SQLite file that has the given tables.
func startGate(config writegate.Config, tables ...string) (gate *writegate.Gate, stop func()) {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "example"))
	store := must(sqlite.Open(ctx, filepath.Join(dir, "app.db")))
	config.Environment, config.WithoutRLS = writegate.Development, true
	gate = must(writegate.New(store, config))
	for _, table := range tables {
		check(gate.System(ctx, "create a table", func(ctx context.Context, db writegate.DB) error {
			_, err := db.Tx().ExecContext(ctx, table)
			return err
		}))
	}
	go func() { check(gate.Run(ctx)) }()
	return gate, func() { check(errors.Join(gate.Shutdown(ctx), store.Close(), os.RemoveAll(dir))) }
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
