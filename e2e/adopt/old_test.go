package adopt

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/writegate/writegate/internal/testkit"
)

// oldTests were written for old.go. They see the service's answers and its mail, and cannot tell which step runs.
var oldTests = map[string]func(*testing.T, *site){
	"an invoice is made, changed and closed": func(t *testing.T, s *site) {
		ada := s.newOrg(t).loggedIn(t)
		for _, c := range []client{ada, ada.from(baseURL), ada.from(ada.domain())} {
			id, path := c.newInvoice(t)
			c.send(t, "PUT", path, `{"cents":250,"sent_by":"app 1.0"}`).is(t, 200, fmt.Sprintf(`{"id":%d,"cents":250,"closed":false}`, id))
			closed := fmt.Sprintf(`{"id":%d,"cents":250,"closed":true}`, id)
			c.send(t, "POST", path+"/close", "").is(t, 200, closed)
			testkit.Equal(t, "receipt", testkit.Receive(t, "a receipt", s.receipts), invoice{id, 250, true})
			c.send(t, "POST", path+"/close", "").refused(t, 409, "closed")
			c.send(t, "PUT", path, `{"cents":1}`).refused(t, 409, "closed")
			c.send(t, "GET", path+"?cache=no", "").is(t, 200, closed)
		}
	},
	"bad input is refused": func(t *testing.T, s *site) {
		ada := s.newOrg(t).loggedIn(t)
		_, path := ada.newInvoice(t)
		for _, c := range []client{ada, ada.from(ada.domain())} {
			for _, body := range []string{"", "{", `{"cents":0}`, `{"cents":"1"}`} {
				c.send(t, "POST", "/invoices", body).refused(t, 400, "bad_request")
				c.send(t, "PUT", path, body).refused(t, 400, "bad_request")
			}
			c.send(t, "GET", "/invoices/seven", "").refused(t, 400, "bad_request")
		}
		ada.send(t, "POST", "/orgs/"+ada.org+"/login", "{").refused(t, 400, "bad_request")
	},
	"three wrong passwords in a row lock a user": func(t *testing.T, s *site) {
		ada, other := s.newOrg(t), s.newOrg(t)
		ada = ada.from(ada.domain())
		for _, wrong := range []int{2, 3} {
			ada.loggedIn(t)
			for range wrong {
				ada.logIn(t, "ada", "guess").refused(t, 401, "wrong_password")
			}
		}
		ada.logIn(t, "ada", password).refused(t, 403, "locked")
		ada.logIn(t, "nobody", password).refused(t, 401, "wrong_password")
		other.loggedIn(t)
	},
	"an invoice is only for its org": func(t *testing.T, s *site) {
		ada, other := s.newOrg(t).loggedIn(t), s.newOrg(t).loggedIn(t)
		id, path := ada.newInvoice(t)
		visitor, stale := client{site: s}, client{site: s, cookie: "login=stale"}
		for _, r := range [][2]string{{"GET", path}, {"PUT", path}, {"POST", path + "/close"}, {"POST", "/invoices"}} {
			send := func(c client) reply { return c.send(t, r[0], r[1], `{"cents":1}`) }
			send(visitor).refused(t, 401, "not_logged_in")
			send(stale).refused(t, 401, "not_logged_in")
			testkit.Equal(t, "a visitor on the org's domain", send(visitor.from(ada.domain())).readableBy(t, ada.domain()).status, 401)
			send(ada.from(other.domain())).refused(t, 403, "bad_origin")
			send(ada.from("https://stranger.example.com")).readableBy(t, "").refused(t, 403, "bad_origin")
			if r[1] != "/invoices" {
				send(other).refused(t, 404, "not_found")
			}
		}
		ada.from(other.domain()).logIn(t, "ada", password).refused(t, 403, "bad_origin")
		ada.send(t, "GET", path, "").is(t, 200, fmt.Sprintf(`{"id":%d,"cents":100,"closed":false}`, id))
	},
	"an org's page can call": func(t *testing.T, s *site) {
		ada := s.newOrg(t)
		page := ada.from(ada.domain())
		page.logIn(t, "ada", password).readableBy(t, page.origin).is(t, 204, "")
		page = page.loggedIn(t)
		_, path := page.newInvoice(t)
		for _, r := range [][2]string{{"POST", "/invoices"}, {"GET", path}, {"PUT", path}, {"POST", "/invoices/0/close"}} {
			page.preflight(t, r[0], r[1], "content-type")
			page.send(t, r[0], r[1], `{"cents":1}`).readableBy(t, page.origin)
		}
		ada.from("https://stranger.example.com").send(t, "OPTIONS", path, "", "Access-Control-Request-Method", "PUT").readableBy(t, "")
	},
}

// site is the running service, with a stand-in for its mailer.
type site struct {
	url        string
	db         *sql.DB
	receipts   chan invoice
	mailerBusy atomic.Bool
}

// mail is busy once, if told to.
func (s *site) mail(_ context.Context, inv invoice) error {
	if s.mailerBusy.Swap(false) {
		return errMailerBusy
	}
	s.receipts <- inv
	return nil
}

const password = "correct horse"

// newOrg adds an org with a domain and the user ada.
func (s *site) newOrg(t *testing.T) client {
	c := client{site: s, org: strings.ToLower(rand.Text())}
	hashed, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	testkit.Must(t, err)
	_, err = s.db.ExecContext(t.Context(), `WITH d AS (INSERT INTO domains VALUES ($1, $2)) INSERT INTO users VALUES ($2, 'ada', $3)`, c.domain(), c.org, hashed)
	testkit.Must(t, err)
	return c
}

// client is a script, or with an origin a page.
type client struct {
	site                *site
	org, origin, cookie string
}

func (c client) domain() string { return "https://" + c.org + ".example.net" }

func (c client) from(origin string) client {
	c.origin = origin
	return c
}

func (c client) logIn(t *testing.T, name, password string) reply {
	t.Helper()
	return c.send(t, "POST", "/orgs/"+c.org+"/login", fmt.Sprintf(`{"name":%q,"password":%q}`, name, password))
}

func (c client) loggedIn(t *testing.T) client {
	t.Helper()
	r := c.logIn(t, "ada", password)
	r.is(t, 204, "")
	c.cookie, _, _ = strings.Cut(r.header.Get("Set-Cookie"), ";")
	return c
}

func (c client) newInvoice(t *testing.T, headers ...string) (id int64, path string) {
	t.Helper()
	var made invoice
	r := c.send(t, "POST", "/invoices", `{"cents":100}`, headers...)
	testkit.Must(t, json.Unmarshal([]byte(r.body), &made))
	r.is(t, 201, fmt.Sprintf(`{"id":%d,"cents":100,"closed":false}`, made.ID))
	return made.ID, fmt.Sprint("/invoices/", made.ID)
}

func (c client) preflight(t *testing.T, method, path, header string) {
	t.Helper()
	c.cookie = ""
	r := c.send(t, "OPTIONS", path, "", "Access-Control-Request-Method", method, "Access-Control-Request-Headers", header)
	r.readableBy(t, c.origin).is(t, 204, "")
	testkit.Equal(t, method+" is granted", strings.Contains(r.header.Get("Access-Control-Allow-Methods"), method), true)
	testkit.Equal(t, header+" is granted", strings.Contains(r.header.Get("Access-Control-Allow-Headers"), header), true)
}

func (c client) send(t *testing.T, method, path, body string, headers ...string) reply {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, c.site.url+path, strings.NewReader(body))
	testkit.Must(t, err)
	headers = append(headers, "Content-Type", "application/json", "Origin", c.origin, "Cookie", c.cookie)
	for i := 0; i < len(headers); i += 2 {
		if headers[i+1] != "" {
			req.Header.Set(headers[i], headers[i+1])
		}
	}
	res, err := http.DefaultClient.Do(req)
	testkit.Must(t, err)
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	testkit.Must(t, err)
	return reply{res.StatusCode, res.Header, strings.TrimSpace(string(text))}
}

type reply struct {
	status int
	header http.Header
	body   string
}

func (r reply) is(t *testing.T, status int, body string) {
	t.Helper()
	testkit.Equal(t, "the answer", []any{r.status, r.body}, []any{status, body})
}

func (r reply) refused(t *testing.T, status int, code string) {
	t.Helper()
	r.is(t, status, `{"error":"`+code+`"}`)
}

func (r reply) readableBy(t *testing.T, origin string) reply {
	t.Helper()
	testkit.Equal(t, "who may read "+r.body, strings.Join(r.header.Values("Access-Control-Allow-Origin"), " "), origin)
	testkit.Equal(t, "with cookies", r.header.Get("Access-Control-Allow-Credentials") == "true", origin != "")
	return r
}
