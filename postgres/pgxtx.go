package postgres

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
)

// Tx returns the transaction behind db.Tx() as a pgx.Tx. It panics if there is no
// transaction, if the store is not PostgreSQL, or in Join; use JoinPgx there.
//
// Begin makes a savepoint. Commit and Rollback on the transaction itself fail the
// action, and every statement is refused once the transaction has ended. Conn is
// the bare connection, without these guards: do not keep it. LargeObjects panics,
// because large objects have no row-level security; the lo_ functions remain
// available in SQL. PostgreSQL itself refuses CopyFrom on a protected table.
func Tx(db writegate.DB) pgx.Tx {
	t, ok := store.TxOf(db).(*tx)
	if !ok {
		panic("postgres: Tx needs a gate whose store is PostgreSQL")
	}
	if _, ok := t.conn.(sqlStatements); ok {
		panic("postgres: Tx does not work in Join, whose *sql.Tx hides its driver; use db.Tx(), or JoinPgx")
	}
	return &pgxTx{tx: t}
}

// pgxTx is the transaction, or a savepoint in it, as pgx's callers expect it.
type pgxTx struct {
	tx        *tx
	savepoint string
	closed    atomic.Bool
}

func (p *pgxTx) do(fn func() error, queries ...string) error {
	if p.closed.Load() {
		return pgx.ErrTxClosed
	}
	return p.tx.guard.Do(fn, queries...)
}

func (p *pgxTx) Begin(ctx context.Context) (pgx.Tx, error) {
	name := "writegate_pgx_" + strconv.FormatInt(p.tx.savepoints.Add(1), 10)
	if _, err := p.Exec(ctx, "SAVEPOINT "+name); err != nil {
		return nil, err
	}
	return &pgxTx{tx: p.tx, savepoint: name}, nil
}

func (p *pgxTx) Commit(ctx context.Context) error {
	return p.leave(ctx, "RELEASE SAVEPOINT "+p.savepoint)
}

func (p *pgxTx) Rollback(ctx context.Context) error {
	return p.leave(ctx, "ROLLBACK TO SAVEPOINT "+p.savepoint+"; RELEASE SAVEPOINT "+p.savepoint)
}

func (p *pgxTx) leave(ctx context.Context, statement string) error {
	if p.savepoint == "" {
		return p.tx.guard.Refuse()
	}
	if p.closed.Swap(true) {
		return pgx.ErrTxClosed
	}
	return p.tx.Exec(ctx, statement)
}

func (p *pgxTx) Exec(ctx context.Context, sql string, args ...any) (tag pgconn.CommandTag, err error) {
	if len(args) > 0 { // As in sqlConn.ExecContext.
		args = p.tx.pgxArgs(sql, args)
	}
	err = p.do(func() error {
		tag, err = p.tx.conn.Exec(ctx, sql, args...)
		return err
	}, sql)
	return tag, err
}

func (p *pgxTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return p.rows(func() (pgx.Rows, error) { return p.tx.conn.Query(ctx, sql, p.tx.pgxArgs(sql, args)...) }, sql)
}

func (p *pgxTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, _ := p.Query(ctx, sql, args...) // The rows carry the error.
	return firstRow{rows}
}

func (p *pgxTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, src pgx.CopyFromSource) (n int64, err error) {
	err = p.do(func() error {
		n, err = p.tx.conn.CopyFrom(ctx, table, columns, src)
		return err
	}, "COPY")
	return n, err
}

func (p *pgxTx) Prepare(ctx context.Context, name, sql string) (d *pgconn.StatementDescription, err error) {
	err = p.do(func() error {
		d, err = p.tx.conn.Prepare(ctx, name, sql)
		return err
	}, sql)
	return d, err
}

func (p *pgxTx) LargeObjects() pgx.LargeObjects {
	panic("postgres: LargeObjects is not available in the gate's transaction; call the lo_ functions in SQL")
}

// Conn is nil after the end, when the connection may be serving another tenant.
func (p *pgxTx) Conn() (conn *pgx.Conn) {
	p.tx.exposed.Store(true)
	_ = p.tx.guard.Do(func() error { return nil }) // It declares the commit guard, or fails the transaction.
	p.tx.guard.Peek(func() { conn = p.tx.bare() })
	return conn
}

func (t *tx) bare() *pgx.Conn {
	if outer, ok := t.conn.(pgx.Tx); ok {
		return outer.Conn()
	}
	return t.own
}
