package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
)

// A connection keeps its plans, and the best one for an empty table reads all of it.
// Forbidding that makes a scan that cannot be avoided look worth compiling.
const useIndexesSQL = `SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)`

// control runs the statements that queue adds, as one transaction in one round
// trip. Their callbacks read the results.
//
// Give every parameter a cast and every duration in microseconds: behind
// PgBouncer, pgx cannot ask the server for types.
func (s *pgStore) control(ctx context.Context, pool *pgxpool.Pool, queue func(*pgx.Batch)) error {
	return s.briefly(ctx, pool, func(conn *pgx.Conn) error {
		var b pgx.Batch
		queueControl(&b, func(b *pgx.Batch) {
			b.Queue(useIndexesSQL)
			queue(b)
		})
		return s.firstTrip(ctx, conn, func() error { return conn.SendBatch(ctx, &b).Close() })
	})
}

// readIn is control as the restricted role in a tenant or, if that is empty, as the owner across all.
func (s *pgStore) readIn(ctx context.Context, tenant string, queue func(*pgx.Batch)) error {
	if tenant == "" {
		return s.control(ctx, s.owner, queue)
	}
	return s.control(limit.ForTenant(ctx, tenant), s.actions, func(b *pgx.Batch) {
		queueTenant(b, tenant)
		queue(b)
	})
}

// briefly lends a connection to the gate's own statements.
func (s *pgStore) briefly(ctx context.Context, pool *pgxpool.Pool, use func(*pgx.Conn) error) error {
	if pool == nil {
		return store.ErrNoOwner
	}
	pool, slot, err := s.awaitTurn(ctx, pool, true)
	if err != nil {
		return err
	}
	defer slot.Release()
	held, err := acquire(ctx, s, pool, pool.Acquire)
	if err != nil {
		return err
	}
	defer held.Release()
	defer rollBack(ctx, held.Conn())
	return use(held.Conn())
}

// firstTrip is the first round trip on a connection from a pool.
func (s *pgStore) firstTrip(ctx context.Context, conn *pgx.Conn, send func() error) error {
	if err := watchWaits(conn); err != nil {
		return err
	}
	if err := send(); err != nil {
		return s.failure(ctx, conn, err)
	}
	if waitCancelled(conn) {
		return wrap(store.ErrUnavailable, errWaitCancelled)
	}
	return nil
}

// sendFirst is firstTrip for a trip.
func (s *pgStore) sendFirst(p *trip, read func(statement int, row columns)) error {
	return s.firstTrip(p.ctx, p.conn, func() error {
		_, _, err := p.send(read)
		return err
	})
}

// beginControl names the isolation level, because the gate's statements rely on
// seeing what they waited for, and the database's default may be higher.
const beginControl = "BEGIN ISOLATION LEVEL READ COMMITTED"

func queueControl(b *pgx.Batch, queue func(*pgx.Batch)) {
	b.Queue(beginControl)
	queue(b)
	b.Queue("COMMIT")
}

// exec is durably for one statement without a result.
func (s *pgStore) exec(ctx context.Context, pool *pgxpool.Pool, query string, args ...any) error {
	return s.durably(ctx, pool, func(b *pgx.Batch) { b.Queue(s.sql(query), args...) })
}

// rollBack ends any open transaction. If it fails, the pool sees that one is
// still open and destroys the connection.
func rollBack(ctx context.Context, conn *pgx.Conn) {
	if !conn.IsClosed() && conn.PgConn().TxStatus() != 'I' {
		_, _ = conn.Exec(ctx, "ROLLBACK")
	}
}

// into reads a statement's one row.
func into(dest ...any) func(pgx.Row) error {
	return func(row pgx.Row) error { return row.Scan(dest...) }
}

func queueTenant(b *pgx.Batch, tenant string) {
	b.Queue(`SELECT set_config('writegate.tenant', $1::text, true)`, tenant)
}

// orNull turns a zero value into NULL.
func orNull[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}

const (
	// The migrations raise these three.
	stateOwnershipLost = "WG001"
	stateCommitRefused = "WG002"
	stateFrozen        = "WG003"

	stateReadOnly    = "25006"
	stateAborted     = "25P02"
	stateNoStatement = "26000"
	stateDiskFull    = "53100"
	stateNoSlots     = "53300"
)

// serverError is the server's error as pgx has it, and as other drivers do under Join.
type serverError interface {
	error
	SQLState() string
}

func sqlState(err error) string {
	if e, ok := errors.AsType[serverError](err); ok {
		return e.SQLState()
	}
	return ""
}

// classify wraps the server's error in the contract's word for it, if it has one.
func classify(err error) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err
	}
	in := func(class string) bool { return strings.HasPrefix(e.Code, class) }
	switch {
	case e.Code == stateOwnershipLost:
		return wrap(store.ErrOwnershipLost, err)
	case e.Code == stateFrozen:
		return store.ErrFrozen
	case e.Code == "40001", e.Code == "40P01", outdatedStatement(e):
		return wrap(store.ErrConflict, err)
	case e.Code == "55P03":
		return wrap(store.ErrLocked, err)
	case e.Code == "57014":
		return wrap(store.ErrTimedOut, err)
	// A policy's refusal shares its code with a missing grant, and its text is translated.
	case in("22"), in("23"), e.Code == "42501" && e.Routine == "ExecWithCheckOptions":
		return wrap(store.ErrRejected, err)
	case in("08"), in("57P0"), e.Code == stateNoSlots, e.Code == stateDiskFull, e.Code == stateReadOnly:
		return wrap(store.ErrUnavailable, err)
	case e.Code == "42P05", e.Code == stateNoStatement:
		return fmt.Errorf("%w; behind PgBouncer, add default_query_exec_mode=exec to the URL", err)
	}
	return err
}

// wrap adds a cause to err, unless it is nil or there already.
func wrap(cause, err error) error {
	if cause == nil || errors.Is(err, cause) {
		return err
	}
	return fmt.Errorf("%w: %w", cause, err)
}

func cancelled(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// failure explains an error from one of the store's own round trips. A caller that
// gave up closes the connection too, and that is no fault of the store.
func failure(ctx context.Context, conn *pgx.Conn, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return wrap(ctx.Err(), err)
	case conn == nil, conn.IsClosed():
		return wrap(store.ErrUnavailable, err)
	}
	return classify(err)
}
