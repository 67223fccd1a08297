package store

import (
	"context"
	"database/sql"
	"iter"
	"time"
)

// Transactions is the part of the contract in which application code runs.
type Transactions interface {
	// Begin opens a transaction. It fails with ErrOwnershipLost if the options
	// name a claim that is no longer held.
	Begin(ctx context.Context, o TxOptions) (Tx, error)
	// Join enters a tenant in a savepoint of the application's own transaction. Commit writes
	// the turns and events and releases that, and Rollback undoes it. Both leave the tenant.
	// For a blocked tenant it returns only the block.
	Join(ctx context.Context, o JoinOptions) (tx Tx, block *Rule, err error)
	// HoldsWriteLock reports whether the code of ctx is inside a transaction that keeps
	// all others from writing.
	HoldsWriteLock(ctx context.Context) bool
}

// TxOptions describe a transaction.
type TxOptions struct {
	// Tenant is empty for a transaction that starts outside every tenant.
	Tenant    string
	Isolation sql.IsolationLevel
	ReadOnly  bool
	// System runs the transaction as the owner, across all tenants.
	System bool
	// Claim is checked and completed by Commit.
	Claim Claim
	// Revision, if set, is locked under the claim's tenant until the end.
	Revision []byte
	// Code names the action or turn that runs in it, so that a store can learn what that needs.
	Code string
	// Repeatable says that the gate runs the transaction again after ErrConflict.
	Repeatable bool
	// MaxIdle, if set, lets the database end a transaction whose process hangs.
	MaxIdle time.Duration
}

// JoinOptions describe a part of the application's own transaction.
type JoinOptions struct {
	// Outer is that transaction, in a type that the store knows.
	Outer  any
	Tenant string
	// WithoutRLS accepts a role that the policies do not bind.
	WithoutRLS bool
}

// SystemMode returns the options of a transaction that sees all tenants.
func SystemMode() TxOptions {
	return TxOptions{System: true, Code: "system mode", Claim: Claim{Tenant: NoTenant}}
}

// Tx is a transaction that only the gate can commit. Commit or Rollback ends it
// and its handles; both are safe while application code still uses those.
type Tx interface {
	// SQL returns the application's handle.
	SQL() *sql.Tx
	// Exec runs one of the gate's savepoint statements.
	Exec(ctx context.Context, statement string) error
	// EnterTenant sets the tenant, unless it is blocked.
	EnterTenant(ctx context.Context, tenant string) (block *Rule, err error)
	// Explain wraps an error from application code with what the transaction
	// knows about its cause.
	Explain(err error) error
	// WaitsForLock reports whether its statement is waiting for another transaction.
	WaitsForLock(ctx context.Context) (bool, error)
	// Commit stores the records, completes the claim and commits. Any error other
	// than ErrCommitUnknown means that nothing was saved.
	Commit(ctx context.Context, r Records) error
	// Rollback discards the transaction. Once ctx is done it destroys the
	// connection instead of waiting for it.
	Rollback(ctx context.Context)
}

// Records are the gate's rows, which commit together with the application's.
type Records struct {
	// Tenant owns the audit row, the events and the turns.
	Tenant string
	// Result is stored under the claim's reservation, if it has one.
	Result []byte
	Audit  *Audit
	Events []Event
	// Turns have no start keys.
	Turns []NewTurn
	// Step fails the commit with ErrOwnershipLost unless it can be saved.
	Step *StepRecord
}

// Holder is a value through which application code reaches a transaction.
type Holder interface{ transaction() Tx }

// Hold makes the public type that embeds it a Holder.
type Hold struct{ tx Tx }

// NewHold hides a transaction.
func NewHold(tx Tx) Hold { return Hold{tx} }

func (h Hold) transaction() Tx { return h.tx }

// TxOf reveals the transaction. It panics if there is none: the gate turns that
// into an internal error which names the mistake.
func TxOf(h Holder) Tx {
	tx := h.transaction()
	if tx == nil {
		panic("writegate: there is no transaction in this callback; use Call.Read to query")
	}
	return tx
}

type openTxKey struct{}

type openTx struct {
	tx    Tx
	outer *openTx
}

// WithTx notes that ctx's goroutine is inside tx, so that a store does not have it wait
// for its own connection or lock.
func WithTx(ctx context.Context, tx Tx) context.Context {
	if tx == nil {
		return ctx
	}
	outer, _ := ctx.Value(openTxKey{}).(*openTx)
	return context.WithValue(ctx, openTxKey{}, &openTx{tx, outer})
}

// Depth counts what TxsIn yields.
func Depth(ctx context.Context) (n int) {
	for range TxsIn(ctx) {
		n++
	}
	return n
}

// TxsIn yields what WithTx noted, the innermost first. They may have ended since.
func TxsIn(ctx context.Context) iter.Seq[Tx] {
	return func(yield func(Tx) bool) {
		for open, _ := ctx.Value(openTxKey{}).(*openTx); open != nil && yield(open.tx); {
			open = open.outer
		}
	}
}
