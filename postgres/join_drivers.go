package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/writegate/writegate/internal/txguard"
)

// outer is the application's transaction, as a join needs it. Everything goes through that
// value and never to its connection, which may serve someone else once it has ended.
type outer struct {
	// statements takes the store's statements, and conn those of db.Tx().
	statements statements
	conn       txguard.Conn
	rollBack   func(context.Context) error
}

func outerSQL(tx *sql.Tx) outer {
	return outer{sqlStatements{tx: tx}, sqlTxConn{tx: tx}, func(context.Context) error { return tx.Rollback() }}
}

func outerPgx(tx pgx.Tx) outer { return outer{tx, pgxTxConn{tx: tx}, tx.Rollback} }

// sqlStatements has only Exec and QueryRow. The other methods serve Tx, which refuses it.
type sqlStatements struct {
	statements
	tx *sql.Tx
}

func (s sqlStatements) Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error) {
	_, err := s.tx.ExecContext(ctx, query, plainArgs(args)...)
	return pgconn.CommandTag{}, err
}

func (s sqlStatements) QueryRow(ctx context.Context, query string, args ...any) pgx.Row {
	return s.tx.QueryRowContext(ctx, query, plainArgs(args)...)
}

// plainArgs has arrays sent as text, which every driver can do. It must be a string: pgx would
// parse the text of a driver.Valuer, and send its rows as one flat list.
func plainArgs(args []any) []any {
	plain := slices.Clone(args)
	for i, arg := range args {
		switch arg.(type) {
		case []string, pgtype.Array[string]:
			// It fails only for a type that it does not know, and gives nil for NULL.
			text, _ := pgtype.NewMap().Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, arg, nil)
			if plain[i] = nil; text != nil {
				plain[i] = string(text)
			}
		}
	}
	return plain
}

// anyValue leaves the conversion of arguments to the application's driver.
type anyValue struct{}

func (anyValue) CheckNamedValue(*driver.NamedValue) error { return nil }

func valuesOf(args []driver.NamedValue) []any {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg.Value
	}
	return values
}

type sqlTxConn struct {
	anyValue
	tx *sql.Tx
}

func (c sqlTxConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.tx.ExecContext(ctx, query, valuesOf(args)...)
}

func (c sqlTxConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := c.tx.QueryContext(ctx, query, valuesOf(args)...) //nolint:rowserrcheck // Next reports it.
	if err != nil {
		return nil, err
	}
	types, err := rows.ColumnTypes()
	if err != nil {
		_ = rows.Close() //nolint:sqlclosecheck // Otherwise they are the caller's to close.
		return nil, err
	}
	return sqlTxRows{rows, types}, nil
}

type sqlTxRows struct {
	rows  *sql.Rows
	types []*sql.ColumnType
}

func (r sqlTxRows) Columns() []string {
	names := make([]string, len(r.types))
	for i, t := range r.types {
		names[i] = t.Name()
	}
	return names
}

func (r sqlTxRows) Next(dest []driver.Value) error {
	if !r.rows.Next() {
		return endOfRows(r.rows.Err())
	}
	places := make([]any, len(dest))
	for i := range dest {
		places[i] = (*any)(&dest[i])
	}
	return r.rows.Scan(places...)
}

func (r sqlTxRows) Close() error                            { return r.rows.Close() }
func (r sqlTxRows) ColumnTypeDatabaseTypeName(i int) string { return r.types[i].DatabaseTypeName() }
func (r sqlTxRows) ColumnTypeLength(i int) (int64, bool)    { return r.types[i].Length() }
func (r sqlTxRows) ColumnTypeNullable(i int) (bool, bool)   { return r.types[i].Nullable() }
func (r sqlTxRows) ColumnTypeScanType(i int) reflect.Type   { return r.types[i].ScanType() }

func (r sqlTxRows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	return r.types[i].DecimalSize()
}

func endOfRows(err error) error {
	if err == nil {
		return io.EOF
	}
	return err
}

// pgxTxConn stands in for package stdlib, which cannot wrap a transaction that is open already.
type pgxTxConn struct {
	anyValue
	tx pgx.Tx
}

func (c pgxTxConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	tag, err := c.tx.Exec(ctx, query, valuesOf(args)...)
	return driver.RowsAffected(tag.RowsAffected()), err
}

func (c pgxTxConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := c.tx.Query(ctx, query, append([]any{pgx.QueryResultFormats{pgx.TextFormatCode}}, valuesOf(args)...)...)
	if err != nil {
		return nil, err
	}
	// In some of pgx's modes the columns are known only with the first row.
	r := &pgxTxRows{rows: rows, types: pgtype.NewMap(), ahead: true, more: rows.Next()}
	r.fields = append(r.fields, rows.FieldDescriptions()...)
	return r, rows.Err()
}

type pgxTxRows struct {
	rows   pgx.Rows
	types  *pgtype.Map
	fields []pgconn.FieldDescription
	// ahead says that the first row has been fetched, but not handed over.
	ahead, more bool
}

func (r *pgxTxRows) Columns() []string {
	names := make([]string, len(r.fields))
	for i, f := range r.fields {
		names[i] = f.Name
	}
	return names
}

func (r *pgxTxRows) Next(dest []driver.Value) (err error) {
	if !r.ahead {
		r.more = r.rows.Next()
	}
	if r.ahead = false; !r.more {
		return endOfRows(r.rows.Err())
	}
	for i, raw := range r.rows.RawValues() {
		switch t, known := r.types.TypeForOID(r.fields[i].DataTypeOID); {
		case raw == nil:
			dest[i] = nil
		case !known:
			dest[i] = string(raw)
		default:
			if dest[i], err = t.Codec.DecodeDatabaseSQLValue(r.types, t.OID, r.fields[i].Format, raw); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *pgxTxRows) Close() error {
	r.rows.Close()
	return r.rows.Err()
}

func (r *pgxTxRows) ColumnTypeDatabaseTypeName(i int) string {
	if t, known := r.types.TypeForOID(r.fields[i].DataTypeOID); known {
		return strings.ToUpper(t.Name)
	}
	return ""
}
