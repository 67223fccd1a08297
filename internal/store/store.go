// Package store is the contract between the gate and its stores.
//
// Each method is one atomic operation. Lifetimes cross the contract as
// durations, never as instants, so only the store's clock decides what has
// expired. Package storetest is the contract in executable form.
package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/writegate/writegate/internal/limit"
)

// NoTenant is the tenant under which the gate keeps records that belong to
// none. The gate refuses it as the name of a real tenant.
const NoTenant = "(none)"

// StoredTenant returns the tenant under which the gate keeps a tenant's records.
func StoredTenant(tenant string) string { return cmp.Or(tenant, NoTenant) }

// TenantOf undoes StoredTenant.
func TenantOf(stored string) string {
	if stored == NoTenant {
		return ""
	}
	return stored
}

// A store wraps its errors in these, so that the gate can decide without
// knowing the database.
var (
	ErrUnavailable   = errors.New("the store is unavailable")
	ErrConflict      = errors.New("the transaction conflicted with another")
	ErrLocked        = errors.New("the database gave up waiting for a lock")
	ErrTimedOut      = errors.New("the database cancelled a statement")
	ErrRejected      = errors.New("the database rejected the data")
	ErrOwnershipLost = errors.New("the reservation or lease now belongs to another call")
	ErrCommitUnknown = errors.New("the reply to COMMIT was lost")
	ErrNoOwner       = errors.New("this needs the owner role, and the store was opened without it")
	ErrOwnLock       = errors.New("this would wait for a lock that the calling transaction holds; do it after the commit, or use Transaction.None")
)

// Store is what the gate needs from a database. Each subject has a file of its own.
type Store interface {
	Identities
	Admissions
	Transactions
	AuditLog
	Activities
	Turns
	Schedules
	Events
	Vault
	Tenants

	Traits() Traits
	// Connections says who holds and awaits the connections that actions use. A request
	// counts against the limit.Asker of its context.
	Connections() limit.Usage
	Ping(ctx context.Context) error
	// Now reads the clock that stamps the store's records.
	Now(ctx context.Context) (time.Time, error)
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
	// Parallel is how many transactions are worth running at once.
	Parallel int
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

// Ager is a store whose time a test can move.
type Ager interface {
	// Age moves every time in the gate's tables back by d, as if d had passed. It is
	// not atomic, and needs the owner. It returns the store's clock from before the move.
	Age(ctx context.Context, d time.Duration) (now time.Time, err error)
}
