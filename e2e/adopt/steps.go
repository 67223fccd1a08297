package adopt

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"net/http"
	"strconv"
	"time"

	"golang.org/x/crypto/bcrypt"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/postgres"
)

// step is one release of the service. The owner applies its migration first.
type step struct {
	name      string
	move      func(*gated) error
	migration string
}

// steps follow the gate's own migrations.
var steps = []step{
	{name: "preflights", move: movePreflights},
	{name: "join", move: joinClose},
	{name: "create", move: moveCreate, migration: `
SELECT writegate.protect('invoices', 'org');
COMMENT ON CONSTRAINT invoices_pkey ON invoices IS 'No caller chooses an id. writegate:reviewed';`},
	{name: "change", move: moveChange},
	{name: "read", move: moveRead},
	{name: "login", move: moveLogin, migration: `
SELECT writegate.protect('users', 'org'), writegate.protect('logins', 'org');
COMMENT ON CONSTRAINT logins_pkey ON logins IS 'A token is random. writegate:reviewed';`},
	{name: "close", move: moveClose},
}

// movePreflights lets tenants' pages send Idempotency-Key. The old routes still check each request's origin.
func movePreflights(g *gated) error {
	g.routes["OPTIONS /"] = httpgate.CORS(g.gate, g.routes["OPTIONS /"])
	return nil
}

// joinClose leaves the endpoint its own transaction, and starts the receipt in it.
func joinClose(g *gated) (err error) {
	g.receipt, err = writegate.DefineTurn(g.gate, writegate.TurnSpec[invoice, bool]{Name: "receipt", Run: g.mailReceipt})
	g.routes["POST /invoices/{id}/close"] = g.serve(http.StatusOK, g.loggedIn(g.closeAndJoin))
	return err
}

func (g *gated) closeAndJoin(r *http.Request, u user) (invoice, error) {
	return g.edit(r, u, func(tx *sql.Tx, inv *invoice) error {
		if err := markClosed(r.Context(), tx, inv); err != nil {
			return err
		}
		// tx is the owner's, which no policy binds. The function has no SQL of its own to filter.
		return postgres.Join(postgres.WithoutRLS(r.Context()), g.gate, tx, u.org, func(ctx context.Context, db writegate.DB) error {
			_, err := g.receipt.Start(ctx, db, *inv, writegate.StartOptions{})
			return err
		})
	})
}

func (g *gated) mailReceipt(ctx context.Context, t *writegate.Turn, inv invoice) (bool, error) {
	return writegate.Perform(ctx, t, "mail", writegate.Effect[bool]{Send: func(ctx context.Context, _ writegate.Attempt) (bool, error) {
		err := g.sendReceipt(ctx, inv)
		if errors.Is(err, errMailerBusy) {
			return false, writegate.NotSent(err)
		}
		return err == nil, err
	}})
}

type amount struct {
	Cents int64 `json:"cents"`
}

func (a amount) check() error {
	if a.Cents <= 0 {
		return writegate.Invalid("cents", "must be positive")
	}
	return nil
}

type invoiceID struct {
	ID int64 `path:"id" json:"-"`
}

func resourceOf(id int64) writegate.Resource {
	return writegate.Resource{Type: "invoice", ID: strconv.FormatInt(id, 10)}
}

func moveCreate(g *gated) error {
	return mount(g, "POST /invoices", answerAsBefore[invoice](http.StatusCreated), writegate.Spec[amount, invoice]{
		Name:      "invoice.create",
		Parse:     func(_ context.Context, _ *writegate.Call, in *amount) error { return in.check() },
		Authorize: writegate.Anyone[amount], // Any member of the tenant.
		Execute: func(ctx context.Context, call *writegate.Call, in amount) (inv invoice, err error) {
			row := call.Tx().QueryRowContext(ctx, `INSERT INTO invoices (org, cents) VALUES (current_tenant(), $1) RETURNING id, cents, closed`, in.Cents)
			if err := inv.scan(row); err != nil {
				return inv, err
			}
			return inv, call.SetResource(resourceOf(inv.ID))
		},
	})
}

// lockOpen has no filter: the policy hides other tenants' invoices.
func lockOpen(ctx context.Context, db writegate.DB, id int64) (inv invoice, err error) {
	err = inv.scan(db.Tx().QueryRowContext(ctx, `SELECT id, cents, closed FROM invoices WHERE id = $1 FOR UPDATE`, id))
	if inv.Closed {
		return inv, errClosed.coded()
	}
	return inv, whenNoRows(err, writegate.CodeNotFound)
}

type newAmount struct {
	invoiceID
	amount
}

func moveChange(g *gated) error {
	return mount(g, "PUT /invoices/{id}", answerAsBefore[invoice](http.StatusOK), writegate.Spec[newAmount, invoice]{
		Name:      "invoice.change",
		Parse:     func(_ context.Context, _ *writegate.Call, in *newAmount) error { return in.check() },
		Resource:  func(in newAmount) writegate.Resource { return resourceOf(in.ID) },
		Authorize: writegate.Anyone[newAmount],
		Execute:   changeAmount,
	})
}

func changeAmount(ctx context.Context, call *writegate.Call, in newAmount) (after invoice, err error) {
	before, err := lockOpen(ctx, call, in.ID)
	if err != nil {
		return after, err
	}
	row := call.Tx().QueryRowContext(ctx, `UPDATE invoices SET cents = $2 WHERE id = $1 RETURNING id, cents, closed`, in.ID, in.Cents)
	if err := after.scan(row); err != nil {
		return after, err
	}
	return after, call.RecordChange("cents", before.Cents, after.Cents)
}

func moveRead(g *gated) error {
	return mount(g, "GET /invoices/{id}", answerAsBefore[invoice](http.StatusOK), writegate.Spec[invoiceID, invoice]{
		Name:        "invoice.read",
		Authorize:   writegate.Anyone[invoiceID],
		Transaction: writegate.Transaction[invoiceID, invoice]{ReadOnly: true},
		Execute: func(ctx context.Context, call *writegate.Call, in invoiceID) (inv invoice, err error) {
			err = inv.scan(call.Tx().QueryRowContext(ctx, `SELECT id, cents, closed FROM invoices WHERE id = $1`, in.ID))
			return inv, whenNoRows(err, writegate.CodeNotFound)
		},
	})
}

type credentials struct {
	Org      string `path:"org" json:"-"`
	Name     string `json:"name"`
	Password string `json:"password"`
}

func moveLogin(g *gated) error {
	respond := func(w http.ResponseWriter, r *http.Request, res writegate.Result[string], err error) {
		if err == nil {
			setLoginCookie(w, res.Value)
		}
		answerAsBefore[string](http.StatusNoContent)(w, r, res, err)
	}
	return mount(g, "POST /orgs/{org}/login", respond, writegate.Spec[credentials, string]{
		Name:              "user.login",
		Authentication:    writegate.AuthNone("this is the login"),
		CSRF:              writegate.CSRFOff("scripts log in without an Origin"),
		DuringMaintenance: true,
		Tenant:            func(_ context.Context, _ *writegate.Call, in credentials) (string, error) { return in.Org, nil },
		Authorize:         writegate.Anyone[credentials],
		RateLimit:         &writegate.RateLimit[credentials]{Limit: 60, Window: time.Minute},
		Execute:           logIn,
	})
}

func logIn(ctx context.Context, call *writegate.Call, in credentials) (token string, err error) {
	var passwordHash []byte
	var failures int
	err = call.Tx().QueryRowContext(ctx, `SELECT password_hash, failures FROM users WHERE name = $1 FOR UPDATE`, in.Name).Scan(&passwordHash, &failures)
	if err != nil {
		return "", whenNoRows(err, errWrongPassword.coded())
	}
	if err := call.SetResource(writegate.Resource{Type: "user", ID: in.Name}); err != nil {
		return "", err
	}
	if failures >= maxFailures {
		return "", errLocked.coded()
	}
	if bcrypt.CompareHashAndPassword(passwordHash, []byte(in.Password)) != nil {
		return "", countFailure(ctx, call, in.Name)
	}
	token = rand.Text()
	_, err = call.Tx().ExecContext(ctx, `WITH reset AS (UPDATE users SET failures = 0 WHERE name = $2)
		INSERT INTO logins VALUES ($1, current_tenant(), $2)`, hash(token), in.Name)
	return token, err
}

func countFailure(ctx context.Context, call *writegate.Call, name string) error {
	if _, err := call.Tx().ExecContext(ctx, `UPDATE users SET failures = failures + 1 WHERE name = $1`, name); err != nil {
		return err
	}
	return writegate.CommitAnd(errWrongPassword.coded())
}

func moveClose(g *gated) error {
	return mount(g, "POST /invoices/{id}/close", answerAsBefore[invoice](http.StatusOK), writegate.Spec[invoiceID, invoice]{
		Name:      "invoice.close",
		Resource:  func(in invoiceID) writegate.Resource { return resourceOf(in.ID) },
		Authorize: writegate.Anyone[invoiceID],
		Execute: func(ctx context.Context, call *writegate.Call, in invoiceID) (invoice, error) {
			inv, err := lockOpen(ctx, call, in.ID)
			if err == nil {
				err = markClosed(ctx, call.Tx(), &inv)
			}
			if err == nil {
				_, err = g.receipt.Start(ctx, call, inv, writegate.StartOptions{})
			}
			return inv, err
		},
	})
}
