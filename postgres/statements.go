package postgres

import (
	"context"
	"database/sql/driver"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/writegate/writegate/internal/txguard"
)

// pgx prepares each of the application's statements once on a connection. If a migration
// then changes the columns of its result, it fails, and so does its transaction.
//
// That counts as a conflict: the store drops its connections, and the gate runs the
// transaction again. Where the gate may not, a statement that takes all of a table's
// columns is described anew each time, at the cost of a round trip.

// outdatedStatement goes by the server's function, since the code stands for any
// feature that is not supported.
func outdatedStatement(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Code == "0A000" && e.Routine == "RevalidateCachedQuery"
}

func (t *tx) mustDescribe(query string) bool {
	if t.joined != nil {
		return false // The connection and its mode are the application's.
	}
	switch t.store.modes[t.options.System] {
	case pgx.QueryExecModeCacheStatement:
		return !t.options.Repeatable && txguard.TakesAllColumns(query)
	case pgx.QueryExecModeCacheDescribe: // Its error would be a protocol violation like any other.
		return txguard.TakesAllColumns(query)
	}
	return false
}

// pgxArgs puts the mode first, so that one which the application names wins.
func (t *tx) pgxArgs(query string, args []any) []any {
	t.noteRewriters(args...)
	if t.mustDescribe(query) {
		return slices.Concat([]any{pgx.QueryExecModeDescribeExec}, args)
	}
	return args
}

// sqlConn does the same for database/sql.
type sqlConn struct {
	*stdlib.Conn
	tx *tx
}

// CheckNamedValue sees each argument before the statement's text is checked.
func (c sqlConn) CheckNamedValue(v *driver.NamedValue) error {
	c.tx.noteRewriters(v.Value)
	return c.Conn.CheckNamedValue(v)
}

func (c sqlConn) args(query string, args []driver.NamedValue) []driver.NamedValue {
	if c.tx.mustDescribe(query) {
		return slices.Concat([]driver.NamedValue{{Value: pgx.QueryExecModeDescribeExec}}, args)
	}
	return args
}

func (c sqlConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.Conn.QueryContext(ctx, query, c.args(query, args))
}

// ExecContext leaves a text without arguments alone. pgx does not prepare it, and it may
// hold several statements.
func (c sqlConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if len(args) > 0 {
		args = c.args(query, args)
	}
	return c.Conn.ExecContext(ctx, query, args)
}
