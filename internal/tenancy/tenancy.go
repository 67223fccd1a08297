// Package tenancy freezes, exports, imports and erases a whole tenant. It orders the
// steps and the tables, and owns the file's format. The stores own the statements.
package tenancy

import (
	"context"
	"errors"
	"time"

	"github.com/writegate/writegate/internal/secret"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// The refusals.
var (
	ErrBadFile  = errors.New("the file cannot be imported")
	ErrExists   = errors.New("the tenant exists already")
	ErrErasing  = errors.New("the tenant is half erased, and can only be erased to the end")
	ErrNoTenant = errors.New("the tenant has no rows")
	errThawed   = errors.New("someone has thawed the tenant meanwhile")
)

// progressEvery is the number of rows between two reports.
const progressEvery = 10_000

// Job is one piece of work on a tenant.
type Job struct {
	Store store.Tenants
	// Tenant is empty for an import, which takes it from the file.
	Tenant  string
	Secrets []string
	// Progress may be nil.
	Progress func(Progress)

	// Tables, Rows and Warnings are what the job has done and found.
	Tables   []TableRows
	Rows     int64
	Warnings []string
}

// Progress says how far a job has got.
type Progress struct {
	Stage, Subject string
	Count          int64
}

// TableRows counts a tenant's rows in one table.
type TableRows struct {
	Table string
	Rows  int64
}

func (j *Job) report(stage, subject string, count int64) {
	if j.Progress != nil {
		j.Progress(Progress{stage, subject, count})
	}
}

// count adds rows of a table to the job's.
func (j *Job) count(stage, table string, rows int64) {
	if rows == 0 {
		return
	}
	at := len(j.Tables) - 1
	for at >= 0 && j.Tables[at].Table != table {
		at--
	}
	if at < 0 {
		at, j.Tables = len(j.Tables), append(j.Tables, TableRows{Table: table})
	}
	before := j.Rows
	j.Tables[at].Rows, j.Rows = j.Tables[at].Rows+rows, j.Rows+rows
	if j.Tables[at].Rows == rows || j.Rows/progressEvery > before/progressEvery {
		j.report(stage, table, j.Rows)
	}
}

func (j *Job) secretKey() secret.Key { return secret.NewKey(j.Secrets, "tenant export") }

// State returns the tenant's state.
func (j *Job) State(ctx context.Context) (store.TenantState, error) {
	first, err := j.Store.TenantStates(ctx, j.Tenant, 1)
	if err != nil || len(first) == 0 || first[0].Tenant != j.Tenant {
		return store.Active, err
	}
	return first[0].State, nil
}

func (j *Job) change(ctx context.Context, to store.TenantState, row *store.Audit, from ...store.TenantState) (was store.TenantState, err error) {
	return j.Store.SetTenantState(ctx, store.StateChange{Tenant: j.Tenant, From: from, To: to, Audit: row})
}

// Freeze returns once nothing can change the tenant's records. It may be repeated, and
// the audit row is written only by the call that finds the tenant active.
func (j *Job) Freeze(ctx context.Context, row *store.Audit) error {
	if store.Depth(ctx) > 0 {
		return store.ErrOwnLock // It would wait for the caller's transaction.
	}
	was, err := j.change(ctx, store.Freezing, row, store.Active)
	if err != nil {
		return err
	}
	if was == store.Erasing {
		return ErrErasing
	}
	if was != store.Frozen {
		if err := j.awaitWork(ctx); err != nil {
			return err
		}
		switch was, err := j.change(ctx, store.Frozen, nil, store.Freezing); {
		case err != nil:
			return err
		case was == store.Active:
			return errThawed
		}
	}
	// Also if it was frozen: whoever did that may not have waited to the end.
	return j.awaitTransactions(ctx)
}

// awaitWork begins with the transactions, since one of them may be about to commit a claim.
func (j *Job) awaitWork(ctx context.Context) error {
	if err := j.awaitTransactions(ctx); err != nil {
		return err
	}
	return j.await(ctx, func() (string, int, error) {
		// The work of a thawed tenant need never end.
		if state, err := j.State(ctx); err != nil || state != store.Freezing {
			return "", 0, err
		}
		return j.Store.WorkUnderWay(ctx, j.Tenant)
	})
}

func (j *Job) awaitTransactions(ctx context.Context) error {
	var open []string
	return j.await(ctx, func() (_ string, _ int, err error) {
		open, err = j.Store.OpenTransactions(ctx, open)
		return "transactions", len(open), err
	})
}

func (j *Job) await(ctx context.Context, left func() (kind string, count int, err error)) error {
	for try := 1; ; try++ {
		kind, count, err := left()
		if err != nil || count == 0 {
			return err
		}
		if j.report("waiting", kind, int64(count)); !task.Sleep(ctx, task.Backoff(try, 5*time.Millisecond, 500*time.Millisecond)) {
			return ctx.Err()
		}
	}
}

// Thaw makes the tenant active, unless it is half erased.
func (j *Job) Thaw(ctx context.Context, row store.Audit) error {
	was, err := j.change(ctx, store.Active, &row, store.Freezing, store.Frozen)
	if err == nil && was == store.Erasing {
		return ErrErasing
	}
	return err
}

// read runs fn on a snapshot.
func (j *Job) read(ctx context.Context, fn func(store.TenantRows, *layout, store.TenantFacts) error) error {
	return j.Store.ReadTenant(ctx, j.Tenant, func(db store.TenantRows) error {
		l, err := readLayout(ctx, db)
		if err != nil {
			return err
		}
		facts, err := db.Facts(ctx)
		if err != nil {
			return err
		}
		return fn(db, l, facts)
	})
}
