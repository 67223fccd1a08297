// Package adopt is the service that docs/adopt.md moves to writegate, one endpoint at a time.
//
// old.go is the service as it was, and old_test.go its tests. Neither knows of the gate.
// gate.go is what the moved endpoints share, and steps.go has the moves in their order.
package adopt

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"strconv"

	_ "github.com/lib/pq" // The service's driver.
	"golang.org/x/crypto/bcrypt"
)

const schema = `
CREATE TABLE domains (origin text PRIMARY KEY, org text NOT NULL);
CREATE TABLE users (org text, name text, password_hash bytea NOT NULL, failures int NOT NULL DEFAULT 0, PRIMARY KEY (org, name));
CREATE TABLE logins (token_hash bytea PRIMARY KEY, org text NOT NULL, name text NOT NULL, FOREIGN KEY (org, name) REFERENCES users);
CREATE TABLE invoices (id bigserial PRIMARY KEY, org text NOT NULL, cents bigint NOT NULL, closed boolean NOT NULL DEFAULT false);`

const (
	baseURL     = "https://api.example.com"
	maxFailures = 3
)

type service struct {
	db *sql.DB
	// sendReceipt returns errMailerBusy if it has certainly sent nothing.
	sendReceipt func(context.Context, invoice) error
}

var errMailerBusy = errors.New("the mailer is busy")

type invoice struct {
	ID     int64 `json:"id"`
	Cents  int64 `json:"cents"`
	Closed bool  `json:"closed"`
}

func (i *invoice) scan(row *sql.Row) error { return row.Scan(&i.ID, &i.Cents, &i.Closed) }

type user struct{ org, name string }

// routes has each pattern's handler.
type routes map[string]http.Handler

func (s *service) routes() routes {
	return routes{
		"OPTIONS /":                 s.serve(http.StatusNoContent, preflight),
		"POST /orgs/{org}/login":    s.serve(http.StatusNoContent, s.login),
		"POST /invoices":            s.serve(http.StatusCreated, s.loggedIn(s.create)),
		"GET /invoices/{id}":        s.serve(http.StatusOK, s.loggedIn(s.read)),
		"PUT /invoices/{id}":        s.serve(http.StatusOK, s.loggedIn(s.change)),
		"POST /invoices/{id}/close": s.serve(http.StatusOK, s.loggedIn(s.close)),
	}
}

func (all routes) mux() http.Handler {
	mux := http.NewServeMux()
	for pattern, h := range all {
		mux.Handle(pattern, h)
	}
	return mux
}

// refusal is answered as {"error": code}.
type refusal struct {
	status int
	code   string
}

func (r refusal) Error() string { return r.code }

var (
	errBadRequest    = refusal{http.StatusBadRequest, "bad_request"}
	errNotLoggedIn   = refusal{http.StatusUnauthorized, "not_logged_in"}
	errWrongPassword = refusal{http.StatusUnauthorized, "wrong_password"}
	errBadOrigin     = refusal{http.StatusForbidden, "bad_origin"}
	errLocked        = refusal{http.StatusForbidden, "locked"}
	errNotFound      = refusal{http.StatusNotFound, "not_found"}
	errClosed        = refusal{http.StatusConflict, "closed"}
)

// whenNoRows puts instead in the place of sql.ErrNoRows.
func whenNoRows(err, instead error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return instead
	}
	return err
}

func answer(w http.ResponseWriter, status int, value any, err error) {
	if err != nil {
		r, ok := errors.AsType[refusal](err)
		if !ok {
			log.Print(err)
			r = refusal{http.StatusInternalServerError, "internal_error"}
		}
		status, value = r.status, map[string]string{"error": r.code}
	}
	w.Header().Set("Content-Type", "application/json")
	if w.WriteHeader(status); status != http.StatusNoContent {
		_ = json.NewEncoder(w).Encode(value) // The client has gone.
	}
}

// endpoint gets the org whose domain the request came from, or "".
type endpoint func(w http.ResponseWriter, r *http.Request, originOrg string) (any, error)

// serve is the service's own CORS, and its defence against forged requests.
func (s *service) serve(status int, next endpoint) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Vary", "Origin")
		var org string
		if origin := r.Header.Get("Origin"); origin != "" && origin != baseURL {
			var err error
			if org, err = s.orgOfOrigin(r.Context(), origin); org == "" {
				answer(w, 0, nil, cmp.Or(err, error(errBadOrigin)))
				return
			}
			w.Header().Set("Access-Control-Allow-Origin", origin)
			w.Header().Set("Access-Control-Allow-Credentials", "true")
		}
		value, err := next(w, r, org)
		answer(w, status, value, err)
	})
}

func (s *service) orgOfOrigin(ctx context.Context, origin string) (org string, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT org FROM domains WHERE origin = $1`, origin).Scan(&org)
	return org, whenNoRows(err, nil)
}

func preflight(w http.ResponseWriter, _ *http.Request, _ string) (any, error) {
	w.Header().Set("Access-Control-Allow-Methods", "GET, POST, PUT")
	w.Header().Set("Access-Control-Allow-Headers", "content-type")
	return nil, nil
}

func (s *service) loggedIn(next func(*http.Request, user) (invoice, error)) endpoint {
	return func(_ http.ResponseWriter, r *http.Request, originOrg string) (any, error) {
		u, err := s.userOf(r)
		if err != nil {
			return nil, err
		}
		if originOrg != "" && originOrg != u.org {
			return nil, errBadOrigin
		}
		return next(r, u)
	}
}

func (s *service) userOf(r *http.Request) (u user, err error) {
	cookie, err := r.Cookie("login")
	if err != nil {
		return u, errNotLoggedIn
	}
	err = s.db.QueryRowContext(r.Context(), `SELECT org, name FROM logins WHERE token_hash = $1`, hash(cookie.Value)).Scan(&u.org, &u.name)
	return u, whenNoRows(err, errNotLoggedIn)
}

func hash(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

func setLoginCookie(w http.ResponseWriter, token string) {
	http.SetCookie(w, &http.Cookie{Name: "login", Value: token, Path: "/", HttpOnly: true, Secure: true, SameSite: http.SameSiteNoneMode})
}

func (s *service) login(w http.ResponseWriter, r *http.Request, originOrg string) (any, error) {
	var in struct{ Name, Password string }
	ctx, org := r.Context(), r.PathValue("org")
	if originOrg != "" && originOrg != org {
		return nil, errBadOrigin
	}
	if json.NewDecoder(r.Body).Decode(&in) != nil {
		return nil, errBadRequest
	}
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback()
	var passwordHash []byte
	var failures int
	err = tx.QueryRowContext(ctx, `SELECT password_hash, failures FROM users WHERE org = $1 AND name = $2 FOR UPDATE`, org, in.Name).Scan(&passwordHash, &failures)
	switch {
	case err != nil:
		return nil, whenNoRows(err, errWrongPassword)
	case failures >= maxFailures:
		return nil, errLocked
	case bcrypt.CompareHashAndPassword(passwordHash, []byte(in.Password)) != nil:
		_, err := tx.ExecContext(ctx, `UPDATE users SET failures = failures + 1 WHERE org = $1 AND name = $2`, org, in.Name)
		return nil, cmp.Or(err, tx.Commit(), error(errWrongPassword))
	}
	token := rand.Text()
	_, err = tx.ExecContext(ctx, `WITH reset AS (UPDATE users SET failures = 0 WHERE org = $2 AND name = $3)
		INSERT INTO logins VALUES ($1, $2, $3)`, hash(token), org, in.Name)
	if err = cmp.Or(err, tx.Commit()); err == nil {
		setLoginCookie(w, token)
	}
	return nil, err
}

func centsOf(r *http.Request) (int64, error) {
	var in struct{ Cents int64 }
	if json.NewDecoder(r.Body).Decode(&in) != nil || in.Cents <= 0 {
		return 0, errBadRequest
	}
	return in.Cents, nil
}

func (s *service) create(r *http.Request, u user) (inv invoice, err error) {
	cents, err := centsOf(r)
	if err == nil {
		err = inv.scan(s.db.QueryRowContext(r.Context(), `INSERT INTO invoices (org, cents) VALUES ($1, $2) RETURNING id, cents, closed`, u.org, cents))
	}
	return inv, err
}

func (s *service) read(r *http.Request, u user) (inv invoice, err error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		return inv, errBadRequest
	}
	err = inv.scan(s.db.QueryRowContext(r.Context(), `SELECT id, cents, closed FROM invoices WHERE org = $1 AND id = $2`, u.org, id))
	return inv, whenNoRows(err, errNotFound)
}

// edit runs fn in a transaction in which the request's invoice is open and locked.
func (s *service) edit(r *http.Request, u user, fn func(*sql.Tx, *invoice) error) (inv invoice, err error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		return inv, errBadRequest
	}
	tx, err := s.db.BeginTx(r.Context(), nil)
	if err != nil {
		return inv, err
	}
	defer tx.Rollback()
	if err := inv.scan(tx.QueryRowContext(r.Context(), `SELECT id, cents, closed FROM invoices WHERE org = $1 AND id = $2 FOR UPDATE`, u.org, id)); err != nil {
		return inv, whenNoRows(err, errNotFound)
	}
	if inv.Closed {
		return inv, errClosed
	}
	if err := fn(tx, &inv); err != nil {
		return inv, err
	}
	return inv, tx.Commit()
}

func (s *service) change(r *http.Request, u user) (invoice, error) {
	cents, err := centsOf(r)
	if err != nil {
		return invoice{}, err
	}
	return s.edit(r, u, func(tx *sql.Tx, inv *invoice) error {
		return inv.scan(tx.QueryRowContext(r.Context(), `UPDATE invoices SET cents = $2 WHERE id = $1 RETURNING id, cents, closed`, inv.ID, cents))
	})
}

func markClosed(ctx context.Context, tx *sql.Tx, inv *invoice) error {
	return inv.scan(tx.QueryRowContext(ctx, `UPDATE invoices SET closed = true WHERE id = $1 RETURNING id, cents, closed`, inv.ID))
}

// close loses the receipt if the mailer is busy, or the process dies after the commit.
func (s *service) close(r *http.Request, u user) (invoice, error) {
	inv, err := s.edit(r, u, func(tx *sql.Tx, inv *invoice) error { return markClosed(r.Context(), tx, inv) })
	if err != nil {
		return inv, err
	}
	if err := s.sendReceipt(r.Context(), inv); err != nil {
		log.Print(err)
	}
	return inv, nil
}
