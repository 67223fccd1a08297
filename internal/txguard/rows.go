package txguard

import (
	"database/sql/driver"
	"reflect"
)

// rows guards a driver's rows, with the column details that ORMs ask for.
type rows struct {
	guard   *Guard
	inner   driver.Rows
	cursor  *Cursor
	columns []string
}

func (r *rows) Columns() []string { return r.columns }
func (r *rows) Close() error      { return r.cursor.Close() }

func (r *rows) Next(dest []driver.Value) error {
	return r.guard.Do(func() error { return r.inner.Next(dest) })
}

// describe calls fn if the driver's rows offer the optional interface I.
func describe[I driver.Rows](r *rows, fn func(I)) {
	if inner, ok := r.inner.(I); ok {
		r.guard.Peek(func() { fn(inner) })
	}
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) (name string) {
	describe(r, func(d driver.RowsColumnTypeDatabaseTypeName) { name = d.ColumnTypeDatabaseTypeName(i) })
	return name
}

func (r *rows) ColumnTypeLength(i int) (length int64, ok bool) {
	describe(r, func(d driver.RowsColumnTypeLength) { length, ok = d.ColumnTypeLength(i) })
	return length, ok
}

func (r *rows) ColumnTypeNullable(i int) (nullable, ok bool) {
	describe(r, func(d driver.RowsColumnTypeNullable) { nullable, ok = d.ColumnTypeNullable(i) })
	return nullable, ok
}

func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	describe(r, func(d driver.RowsColumnTypePrecisionScale) { precision, scale, ok = d.ColumnTypePrecisionScale(i) })
	return precision, scale, ok
}

func (r *rows) ColumnTypeScanType(i int) reflect.Type {
	t := reflect.TypeFor[any]()
	describe(r, func(d driver.RowsColumnTypeScanType) { t = d.ColumnTypeScanType(i) })
	return t
}
