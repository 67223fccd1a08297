package tenancy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"slices"

	"github.com/writegate/writegate/internal/store"
)

// Import adds the tenant of a file in one commit. audit is called once the job has its counts.
func (j *Job) Import(ctx context.Context, from io.Reader, audit func() (store.Audit, error)) error {
	r, err := newReader(from)
	if err != nil {
		return err
	}
	j.Tenant = r.Tenant
	err = j.Store.LoadTenant(ctx, j.Tenant, func(db store.TenantLoad) error {
		if err := j.load(ctx, r, db); err != nil {
			return err
		}
		row, err := audit()
		if err != nil {
			return err
		}
		facts := store.TenantFacts{TokenFloor: r.TokenFloor, ChannelFloor: r.ChannelFloor}
		if b := r.Block; b != nil {
			facts.Block = &store.Rule{Kind: store.TenantBlock, Subject: j.Tenant, Reason: b.Reason, Until: b.Until}
		}
		return db.Commit(ctx, facts, row)
	})
	if err == nil {
		return nil
	}
	j.Tables, j.Rows, j.Warnings = nil, 0, nil
	// What the database has refused may be the damage that the checksum is about to show.
	if errors.Is(err, ErrBadFile) || errors.Is(err, store.ErrRejected) || errors.Is(err, store.ErrCollision) || r.err != nil {
		return cmp.Or(r.check(), err)
	}
	return err
}

func (j *Job) load(ctx context.Context, r *reader, db store.TenantLoad) error {
	l, err := readLayout(ctx, db)
	if err != nil {
		return err
	}
	if err := j.checkTarget(ctx, r.header, db, l); err != nil {
		return err
	}
	tables, seed := l.moving(), maphash.MakeSeed()
	loaded, seen := make([]digest, len(tables)), make([]bool, len(tables))
	var text []byte
	// The audit rows of calls that were refused here stay, beside the file's.
	expectPresent := func(i int) error {
		if seen[i] = true; !isAudit(tables[i]) {
			return nil
		}
		return db.Each(ctx, tables[i], func(row []any) error {
			text = loaded[i].add(seed, text, row)
			return nil
		})
	}
	for {
		s, err := r.nextSection()
		if err != nil {
			return err
		}
		if s == nil {
			break
		}
		if !r.atRow() {
			continue // This database need not have a table that is empty.
		}
		i, err := match(tables, *s)
		if err != nil {
			return err
		}
		name := label(s.Table, s.Gate)
		if seen[i] {
			return fmt.Errorf("%w: it has the table %s twice", ErrBadFile, name)
		}
		tables[i].Columns = s.Columns
		if err := expectPresent(i); err != nil {
			return err
		}
		if err := db.Load(ctx, tables[i], func() ([]any, error) {
			row, err := r.nextRow()
			if row != nil {
				text = loaded[i].add(seed, text, row)
				j.count("importing", name, 1)
			}
			return row, cmp.Or(err, ctx.Err())
		}); err != nil {
			return fmt.Errorf("importing %s: %w", name, err)
		}
	}
	if i := slices.IndexFunc(tables, isAudit); !seen[i] {
		if err := expectPresent(i); err != nil {
			return err
		}
	}
	j.report("checking", "", j.Rows)
	if err := db.Place(ctx, l.groups); err != nil {
		return err
	}
	return j.readBack(ctx, db, tables, seed, loaded)
}

func (j *Job) checkTarget(ctx context.Context, h header, db store.TenantRows, l *layout) error {
	if h.Store != l.Store {
		return fmt.Errorf("%w: it comes from %q and this store is %q, and a tenant moves only between stores of one kind", ErrBadFile, h.Store, l.Store)
	}
	facts, err := db.Facts(ctx)
	if err != nil {
		return err
	}
	if facts.State == store.Erasing {
		return ErrErasing
	}
	if table, err := l.firstWithRows(ctx, db, true); err != nil || table != "" {
		return cmp.Or(err, fmt.Errorf("%w: %q has rows in %s", ErrExists, j.Tenant, table))
	}
	if !h.Frozen {
		j.Warnings = append(j.Warnings, "the tenant was not frozen for this export, so its turns and deliveries may also have run at the source")
	}
	if key := j.secretKey(); len(key) > 0 && len(h.SecretCheck) > 0 && !key.Verify([]byte(j.Tenant), h.SecretCheck) {
		j.Warnings = append(j.Warnings, "the source's secret is not among this side's, so a retry gets idempotency_conflict until it is added as an old secret")
	}
	if facts.State != store.Active {
		j.Warnings = append(j.Warnings, "the tenant was frozen here before, and stays so until it is thawed")
	}
	return nil
}

// match finds the table of a section. No name from a file reaches a statement unless the catalog has it.
func match(tables []store.Table, s section) (int, error) {
	i := slices.IndexFunc(tables, func(t store.Table) bool { return t.Name == s.Table && t.Gate == s.Gate })
	if i < 0 {
		return 0, fmt.Errorf("%w: it has rows of %q, which this database lacks, or does not know as a table of tenants' rows", ErrBadFile, label(s.Table, s.Gate))
	}
	for _, column := range s.Columns {
		if !slices.Contains(tables[i].Columns, column) {
			return 0, fmt.Errorf("%w: this database's %s lacks the column %q; migrate it first", ErrBadFile, label(s.Table, s.Gate), column)
		}
	}
	return i, nil
}

// digest sums up rows, in any order.
type digest struct {
	rows int64
	sum  uint64
}

// add returns its buffer, for the next call.
func (d *digest) add(seed maphash.Seed, text []byte, row []any) []byte {
	text = appendRow(text[:0], row)
	d.rows, d.sum = d.rows+1, d.sum+maphash.Bytes(seed, text)
	return text
}

// readBack requires that the tenant now has just the file's rows. That catches a row of
// another tenant in the file, a trigger that counts a row twice, a column that rounds,
// and a call that has written for the tenant meanwhile.
func (j *Job) readBack(ctx context.Context, db store.TenantRows, tables []store.Table, seed maphash.Seed, want []digest) error {
	var text []byte
	var checked int64
	for i, t := range tables {
		name, got := label(t.Name, t.Gate), digest{}
		t.Order = ""
		if err := db.Each(ctx, t, func(row []any) error {
			text = got.add(seed, text, row)
			if checked++; checked%progressEvery == 0 {
				j.report("checking", name, checked)
			}
			return ctx.Err()
		}); err != nil {
			return fmt.Errorf("checking %s: %w", name, err)
		}
		switch {
		case got.rows < want[i].rows:
			return fmt.Errorf("%w: of its %d rows of %s, only %d turn out to be the tenant's", ErrBadFile, want[i].rows, name, got.rows)
		case got.rows > want[i].rows:
			return fmt.Errorf("the tenant would have %d rows of %s, and the file has %d: a trigger or a call has added some", got.rows, name, want[i].rows)
		case got != want[i]:
			return fmt.Errorf("the rows of %s would differ from the file's: a trigger changes them, or a column has another type here", name)
		}
	}
	return nil
}
