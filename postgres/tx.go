package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/txguard"
)

// sideTimeout bounds the statements that a failing transaction runs on another connection.
const sideTimeout = 2 * time.Second

// statements is what a *pgx.Conn and a pgx.Tx have in common.
type statements interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
	SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults
	CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, src pgx.CopyFromSource) (int64, error)
	Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error)
}

// tx implements store.Tx.
type tx struct {
	store   *pgStore
	options store.TxOptions
	held    *stdlib.Conn
	// conn takes the statements. It is own, or else the transaction that was joined.
	conn   statements
	own    *pgx.Conn
	joined *joined
	slot   limit.Slot
	// backend is the server's process, also behind a pooler.
	backend int64
	guard   txguard.Guard
	handle  func() *sql.Tx
	dispose func()

	// aborted is the error that has aborted the transaction, until a rollback to a
	// savepoint mends it.
	aborted atomic.Pointer[pgconn.PgError]
	// unsent is a savepoint statement's failure to reach the server. The guard's
	// lock protects it.
	unsent     error
	savepoints atomic.Int64

	// heldKey is set if the transaction holds its key on the short path. The guard's lock
	// protects reserving, which says that reserveSoon has run.
	heldKey   *heldKey
	reserving bool
	// guarded: the commit guard is declared. exposed: application code can send text that is
	// not checked. The guard's lock protects the first.
	guarded bool
	// step is the claim under which it runs a TxStep, if it does.
	step    store.Fence
	exposed atomic.Bool

	// lockedTurns has the turns and start keys whose rows the transaction has locked.
	lockedTurns sync.Map

	// mu keeps destroy away from a connection that is back in the pool.
	mu        sync.Mutex
	released  atomic.Bool
	destroyed bool
}

func newTx(s *pgStore, held *stdlib.Conn, slot limit.Slot, o store.TxOptions) *tx {
	t := &tx{store: s, options: o, held: held, conn: held.Conn(), own: held.Conn(), slot: slot}
	t.guard.CheckText, t.guard.Inspect = t.checkText, t.inspect
	t.handle, t.dispose = t.store.handles.Lazy(&t.guard, sqlConn{held, t})
	return t
}

func (t *tx) SQL() *sql.Tx { return t.handle() }

func (t *tx) inspect(err error) error {
	pg := t.own.PgConn()
	if pg.IsClosed() || err != nil && sqlState(err) != "" {
		t.reserveSoon()
	}
	switch {
	case pg.IsClosed() && cancelled(err):
		return fmt.Errorf("postgres: a cancelled statement ended the transaction: %w", err)
	case pg.IsClosed() && err != nil:
		return wrap(store.ErrUnavailable, err)
	case pg.IsClosed():
		return wrap(store.ErrUnavailable, pgconn.ErrConnClosed)
	case pg.TxStatus() == 'I', sqlState(err) == stateCommitRefused:
		return txguard.ErrNotYours
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code != stateAborted {
		t.aborted.Store(e)
		if e.Code != stateReadOnly || !t.options.ReadOnly {
			t.store.learnFrom(e, false)
		}
	} else if pg.TxStatus() == 'T' && !pg.IsBusy() {
		t.aborted.Store(nil)
	}
	if t.unsent == nil && t.exposed.Load() {
		return t.declareGuard()
	}
	return t.unsent
}

// Exec fails the transaction if the statement never arrives: work that should
// have been rolled back to a savepoint would otherwise commit.
func (t *tx) Exec(ctx context.Context, statement string) error {
	return t.guard.Do(func() error {
		_, err := t.conn.Exec(ctx, statement)
		if err != nil && sqlState(err) == "" {
			t.unsent = fmt.Errorf("postgres: %s: %w", statement, err)
		}
		return err
	}, statement)
}

const enterTenantSQL = `
SELECT block, CASE WHEN block IS NULL THEN set_config('writegate.tenant', $1::text, true) END
FROM @schema@.tenant_block($1::text) block`

func (t *tx) EnterTenant(ctx context.Context, tenant string) (block *store.Rule, err error) {
	err = t.guard.Do(func() error {
		return t.conn.QueryRow(ctx, t.store.sql(enterTenantSQL), tenant).Scan(&block, nil)
	})
	return block, t.Explain(err)
}

func (t *tx) Explain(err error) error {
	// Around Join, the application's code expects its driver's errors.
	if err == nil || t.joined != nil {
		return err
	}
	err = t.classify(err)
	// The handler may have replaced the error, or have only "transaction is aborted".
	if e := t.aborted.Load(); e != nil && !errors.Is(err, e) {
		err = errors.Join(err, t.classify(e))
	}
	failed := t.guard.Failure()
	err = wrap(failed, err)
	if errors.Is(failed, store.ErrUnavailable) {
		return t.blameTakeover(err)
	}
	return err
}

// classify knows that a write in a read-only transaction is the handler's
// mistake, and no sign of a standby.
func (t *tx) classify(err error) error {
	if t.options.ReadOnly && sqlState(err) == stateReadOnly {
		return err
	}
	return classify(err)
}

// blameTakeover finds out whether a broken connection or a serialization failure
// was a rival's doing. The store is then neither down nor worth another attempt.
func (t *tx) blameTakeover(err error) error {
	ctx, cancel := context.WithTimeout(context.Background(), sideTimeout)
	defer cancel()
	s, c := t.store, t.options.Claim
	if open, failed := s.reserveKey(ctx, c); !open || failed != nil {
		return err
	}
	fate, _ := s.settle(ctx, c, func(b *pgx.Batch) *pgx.QueuedQuery {
		return b.Queue(s.sql(`SELECT `+fateCall+`, NULL::text`), claimArgs(c)...)
	})
	if fate != store.WasLost {
		return err
	}
	return takenOver{err}
}

// takenOver keeps its cause, but no longer counts as an outage or a conflict.
type takenOver struct{ cause error }

func (e takenOver) Error() string      { return store.ErrOwnershipLost.Error() }
func (e takenOver) As(target any) bool { return errors.As(e.cause, target) }

func (e takenOver) Is(target error) bool {
	switch target {
	case store.ErrOwnershipLost:
		return true
	case store.ErrUnavailable, store.ErrConflict:
		return false
	}
	return errors.Is(e.cause, target)
}

func (t *tx) Rollback(ctx context.Context) {
	if t.joined != nil {
		t.undoJoin(ctx)
		return
	}
	_ = t.end(ctx, func() error { return nil })
}

// end takes the connection from application code, runs last, rolls back whatever
// is still open and gives the connection up.
func (t *tx) end(ctx context.Context, last func() error) error {
	// Before End, which waits for a statement in progress.
	defer context.AfterFunc(ctx, t.destroy)()
	if !t.guard.End() {
		return txguard.ErrEnded
	}
	defer t.release()
	err := last()
	rollBack(ctx, t.own)
	return err
}

// destroy breaks the connection under whoever is using it. The cancel request
// goes first: a backend does not notice a closed socket while it works, and
// PgBouncer drops the request of a client that has left.
func (t *tx) destroy() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.released.Load() || t.destroyed {
		return
	}
	t.destroyed = true
	ctx, cancel := context.WithTimeout(context.Background(), sideTimeout)
	defer cancel()
	_ = t.own.PgConn().CancelRequest(ctx)
	_ = t.own.PgConn().Conn().Close()
}

func (t *tx) release() {
	t.dispose()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.released.Store(true)
	if !t.destroyed && errors.Is(t.guard.Failure(), store.ErrUnavailable) {
		t.store.learnFrom(nil, true)
	}
	if t.heldKey != nil && !t.destroyed && !t.own.IsClosed() && t.own.PgConn().TxStatus() == 'I' {
		t.heldKey.ended.Store(true)
	}
	if t.destroyed {
		// pgx may not have touched the closed socket yet, and would pool it.
		_ = t.own.Close(context.Background())
	}
	_ = t.held.Close()
	t.slot.Release()
}
