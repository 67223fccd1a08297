package postgres

import (
	"bytes"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/writegate/writegate/internal/txguard"
)

// pgxRows guards pgx's rows. It copies whatever points into the connection's
// buffers, which the next transaction will fill with another tenant's data.
type pgxRows struct {
	owner *pgxTx
	// inner and cursor are nil if the statement was refused or failed at once.
	inner  pgx.Rows
	cursor *txguard.Cursor
	fields []pgconn.FieldDescription
	tag    pgconn.CommandTag
	err    error
	closed bool
}

// rows runs a query. As in pgx, the result is usable even with an error.
func (p *pgxTx) rows(query func() (pgx.Rows, error), texts ...string) (pgx.Rows, error) {
	r := &pgxRows{owner: p}
	r.err = p.do(func() error {
		inner, err := query()
		if err != nil {
			return err
		}
		r.inner, r.fields = inner, slices.Clone(inner.FieldDescriptions())
		r.cursor = p.tx.guard.Track(func() error {
			inner.Close()
			return inner.Err()
		})
		return nil
	}, texts...)
	r.closed = r.cursor == nil
	return r, r.err
}

// use runs fn on the open rows, and closes them if it fails.
func (r *pgxRows) use(fn func() error) error {
	if r.closed {
		if r.err != nil {
			return r.err
		}
		return errors.New("rows is closed")
	}
	if r.err = r.owner.tx.guard.Do(fn); r.err != nil {
		r.Close()
	}
	return r.err
}

func (r *pgxRows) Next() (more bool) {
	err := r.use(func() error {
		more = r.inner.Next()
		return r.inner.Err()
	})
	if !more {
		r.Close()
	}
	return more && err == nil
}

func (r *pgxRows) Scan(dest ...any) error {
	return r.use(func() error { return r.inner.Scan(dest...) })
}

func (r *pgxRows) Values() (values []any, err error) {
	err = r.use(func() error {
		values, err = r.inner.Values()
		return err
	})
	return values, err
}

func (r *pgxRows) RawValues() (values [][]byte) {
	_ = r.use(func() error { // Err reports a refusal.
		for _, v := range r.inner.RawValues() {
			values = append(values, bytes.Clone(v))
		}
		return nil
	})
	return values
}

func (r *pgxRows) Close() {
	if r.closed {
		return
	}
	r.closed = true
	if err := r.cursor.Close(); r.err == nil {
		r.err = err
	}
	r.tag = r.inner.CommandTag()
}

func (r *pgxRows) Err() error                                   { return r.err }
func (r *pgxRows) CommandTag() pgconn.CommandTag                { return r.tag }
func (r *pgxRows) FieldDescriptions() []pgconn.FieldDescription { return r.fields }
func (r *pgxRows) Conn() *pgx.Conn                              { return r.owner.Conn() }

func (r *pgxRows) TypeMap() *pgtype.Map {
	var types *pgtype.Map
	if r.owner.tx.guard.Peek(func() { types = r.owner.tx.bare().TypeMap() }); types != nil {
		return types
	}
	return pgtype.NewMap()
}

// firstRow is a pgx.Row.
type firstRow struct{ rows pgx.Rows }

func (r firstRow) Scan(dest ...any) error {
	defer r.rows.Close()
	for _, d := range dest {
		if _, ok := d.(*pgtype.DriverBytes); ok {
			return errors.New("cannot scan into *pgtype.DriverBytes from QueryRow")
		}
	}
	if r.rows.Next() {
		_ = r.rows.Scan(dest...) // Err reports it, or a later error of the statement.
		r.rows.Close()
	} else if r.rows.Err() == nil {
		return pgx.ErrNoRows
	}
	return r.rows.Err()
}
