package writegate

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// DB is a transaction that the gate opened and will end. A *Call is one too, so
// a function that takes a DB works in actions and in reads. For pgx, pass it to
// postgres.Tx.
type DB interface {
	Tx() *sql.Tx
	store.Holder
}

type db struct{ hold }

func (d db) Tx() *sql.Tx { return store.TxOf(d).SQL() }

// Read runs fn in a read-only transaction that sees one tenant's rows, or none
// if tenant is empty. It checks neither the caller nor blocks.
func (g *Gate) Read(ctx context.Context, tenant string, fn func(context.Context, DB) error) error {
	if err := checkOptionalTenant(tenant); err != nil {
		return err
	}
	if err := g.checkIsolation(); err != nil && tenant != "" {
		return fmt.Errorf("writegate: Read: %w", err)
	}
	return coded(g.read(ctx, tenant, fn))
}

func checkOptionalTenant(tenant string) error {
	if err := checkTenant(tenant); err != nil && tenant != "" {
		return classify(err)
	}
	return nil
}

func (g *Gate) read(ctx context.Context, tenant string, fn func(context.Context, DB) error) error {
	return g.transact(limit.ForTenant(ctx, store.StoredTenant(tenant)), store.TxOptions{Tenant: tenant, ReadOnly: true}, fn)
}

var errSystemInRequest = errors.New("writegate: System is for schedulers and upkeep, and refuses the context of an action or an HTTP request")

// System runs fn in a transaction that sees all tenants, and commits if it
// returns nil. It is for schedulers and upkeep: it needs a reason, is audited
// first, runs as the owner role, and refuses the context of an action or of a
// net/http server's request. Shutdown waits for one that began before it.
func (g *Gate) System(ctx context.Context, reason string, fn func(context.Context, DB) error) error {
	if ctx.Value(inAction{}) != nil || ctx.Value(http.ServerContextKey) != nil {
		return errSystemInRequest
	}
	if err := checkName("reason", strings.TrimSpace(reason), input.MaxReason); err != nil {
		return classify(err)
	}
	// One that begins later is the application's own last work, such as a final clean-up.
	if g.life.enter() {
		defer g.life.work.Done()
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(g.life.aborted, cancel)()
	}
	// On its own: fn may read everything and then roll back.
	if err := g.auditSystem(ctx, "", map[string]string{"reason": reason}); err != nil {
		return coded(err)
	}
	defer g.turns.Wake()
	return coded(g.transact(ctx, store.SystemMode(), func(ctx context.Context, db DB) error {
		return g.allowStartIn(ctx, db, func() error { return fn(ctx, db) })
	}))
}

// transact runs fn outside any action. The transaction ends with ctx, so that a
// callback that hangs keeps no connection.
func (g *Gate) transact(ctx context.Context, o store.TxOptions, fn func(context.Context, DB) error) error {
	tx, err := g.store.Begin(ctx, o)
	if err != nil {
		return err
	}
	a := &attempt{tx: tx}
	defer a.rollback(ctx, storeTimeout)
	defer context.AfterFunc(ctx, func() { a.rollback(ctx, storeTimeout) })()
	if err := fn(store.WithTx(ctx, tx), db{store.NewHold(tx)}); err != nil {
		if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
			return fmt.Errorf("%w: %w", cause, err)
		}
		return a.explain(err)
	}
	if o.ReadOnly {
		return nil
	}
	if a.take() == nil {
		return context.Cause(ctx)
	}
	ctx, cancel := task.Detach(ctx, storeTimeout)
	defer cancel()
	return tx.Commit(ctx, store.Records{Tenant: store.StoredTenant(o.Tenant)})
}

func (g *Gate) auditSystem(ctx context.Context, requestID string, why map[string]string) error {
	changes, err := g.encodeChanges(why)
	if err != nil {
		return err
	}
	return g.store.AppendAudit(ctx, store.NoTenant, store.Audit{
		RequestID: input.RequestID(requestID), Action: "writegate.system", Actor: store.System(), Outcome: "started", Changes: changes,
	})
}
