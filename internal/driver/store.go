// Package driver is the contract between the gate and its stores.
//
// Each method is one atomic operation. Lifetimes cross the contract as
// durations, never as instants, so only the store's clock decides what has
// expired. Package drivertest is the contract in executable form.
package driver

import (
	"context"
	"errors"
	"time"
)

// NoTenant is the tenant under which the gate keeps records that belong to
// none. The gate refuses it as the name of a real tenant.
const NoTenant = "(none)"

// A store wraps its errors in these, so that the gate can decide without
// knowing the database.
var (
	ErrUnavailable   = errors.New("the store is unavailable")
	ErrConflict      = errors.New("the transaction conflicted with another")
	ErrRejected      = errors.New("the database rejected the data")
	ErrOwnershipLost = errors.New("the reservation or lease now belongs to another call")
	ErrCommitUnknown = errors.New("the reply to COMMIT was lost")
	ErrNoOwner       = errors.New("this needs the owner role, and the store was opened without it")
)

// Store is what the gate needs from a database.
type Store interface {
	EventStore

	OperatorStore
	Turns
	Vault
	Traits() Traits
	Ping(ctx context.Context) error

	// Identify finds a session, records its use, and returns the rules that
	// apply to the caller.
	Identify(ctx context.Context, l Lookup) (Identity, error)
	// CreateSession stores a session and revokes the actor's oldest beyond the cap.
	CreateSession(ctx context.Context, s NewSession) error
	// RotateSession replaces a live session's token, unless a parallel request
	// already has. It returns the salt of whichever rotation won, or nil.
	RotateSession(ctx context.Context, r Rotation) (salt []byte, err error)
	RevokeSession(ctx context.Context, id string) error
	RevokeSessions(ctx context.Context, actor Actor) error

	SetRule(ctx context.Context, r Rule) error
	ClearRule(ctx context.Context, kind RuleKind, subject string) error

	// Admit checks, in order: the tenant's block, the idempotency record, the
	// rate quota, the reservation and the lease. It may be repeated for a claim.
	// If the verdict is Admitted and begin is not nil, it also opens that
	// transaction, which lets a store do both in one round trip.
	Admit(ctx context.Context, a Ask, begin *TxOptions) (Admission, Tx, error)
	// Renew extends a claim's life and reports whether all of it is still held.
	// It must not wait for connections or locks that running actions hold.
	Renew(ctx context.Context, c Claim) (held bool, err error)
	// Release gives up what remains of a claim. It waits for a commit in flight,
	// and no commit under the claim can succeed after it.
	Release(ctx context.Context, c Claim) (Released, error)

	// Begin opens a transaction. It fails with ErrOwnershipLost if the options
	// name a claim that is no longer held.
	Begin(ctx context.Context, o TxOptions) (Tx, error)

	AppendAudit(ctx context.Context, tenant string, row Audit) error
	// ListAudit returns a tenant's rows with an id below before, newest first.
	ListAudit(ctx context.Context, tenant string, before int64, limit int) ([]Audit, error)

	// Sweep deletes expired records in batches.
	Sweep(ctx context.Context) error
}

// Traits are the ways in which stores differ.
type Traits struct {
	// RowSecurity is true if the database keeps tenants apart.
	RowSecurity bool
	// LateLimit is the default time that work may run on past its deadline.
	LateLimit time.Duration
	// ChecksCaller is true if Admit heeds Ask.Caller, which saves a round trip.
	ChecksCaller bool
}

// Sealed is a store that users can pass along, but neither call nor implement.
type Sealed interface{ unseal() Store }

// Seal makes the public type that embeds it a Sealed.
type Seal struct{ store Store }

// NewSeal hides a store.
func NewSeal(s Store) Seal { return Seal{s} }

func (s Seal) unseal() Store { return s.store }

// Close does nothing, since a bare Seal wraps a store that someone else has opened.
// The public stores have a Close of their own.
func (Seal) Close() error { return nil }

// Unseal reveals the store.
func Unseal(s Sealed) Store { return s.unseal() }
