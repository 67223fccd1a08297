package writegate

import (
	"context"
	"database/sql"
	"time"
)

// Spec describes an action. Name, Authorize and Execute are required; for every
// other field the zero value is the safe choice.
type Spec[In, Out any] struct {
	// Name identifies the action in idempotency keys, audit rows and logs.
	Name string
	// Timeout bounds the whole call. Default 8 seconds.
	Timeout time.Duration
	// LateLimit is how long work may run on past that. Default Config.LateLimit.
	LateLimit time.Duration
	// MaxBody is the largest request body, in bytes. Default 1 MiB.
	MaxBody int64

	Authentication Authentication
	CSRF           CSRF
	Scope          Scope
	// AllowTenantOrigins opens a NoTenant action to the origins of Browser.TenantOrigin. Any
	// tenant can then call it as any of its visitors, and read the answer; see Call.OriginTenant.
	AllowTenantOrigins bool
	// Operator reserves the action for Config.Owners, and lets it run during
	// maintenance. Authorize still runs.
	Operator bool
	// DuringMaintenance lets every caller use the action during maintenance. Set it on
	// login and logout, or an owner without a session could not end maintenance.
	DuringMaintenance bool
	// WhileBlocked lets a caller use the action although the actor or the address is
	// blocked. Set it on logout. A tenant's block still holds.
	WhileBlocked bool

	// Parse validates and normalises the input. It must be deterministic, since the
	// request hash is taken afterwards. A plain error becomes input_invalid, without
	// its text; use Invalid to tell the client more.
	Parse func(context.Context, *Call, *In) error
	// Tenant names the tenant. Default: the one that came with the Request or the Identity.
	Tenant func(context.Context, *Call, In) (string, error)
	// Resource names what is written, for the audit row and as the default revision
	// lock, lease key and event channel.
	Resource func(In) Resource
	// Authorize allows a call by returning nil. It runs on every call, replays
	// included. Use Deny to refuse, and Anyone to allow all on purpose.
	Authorize func(context.Context, *Call, In) error

	RateLimit *RateLimit[In]
	// Idempotency tunes the handling of keys. Without it, a write still honours the
	// key of an identified caller, and ignores that of an anonymous one.
	Idempotency *Idempotency[In]
	Revision    *Revision[In]
	Lease       *Lease[In]
	Retry       Retry
	Breaker     Breaker[In]
	Transaction Transaction[In, Out]

	// Execute does the work. It may run again after a rollback, and that repeats
	// its outside calls whatever the idempotency key. Only I/O that takes the
	// context stops at the deadline.
	Execute func(context.Context, *Call, In) (Out, error)

	// Invalidate names the cache tags that the write makes stale.
	Invalidate func(In, Out) []string
	// Events names the write's events. Call.Emit adds more.
	Events func(In, Out) []Event
	Audit  Audit[In, Out]
}

// Anyone is an Authorize that allows every caller who got that far.
func Anyone[In any](context.Context, *Call, In) error { return nil }

// Authentication says whether an action needs an identified caller. The zero
// value requires one.
type Authentication struct {
	optional, none bool
	reason         string
}

// AuthOptional identifies the caller if it can, and lets anonymous ones in too.
func AuthOptional(reason string) Authentication {
	return Authentication{optional: true, reason: reason}
}

// AuthNone makes Serve treat every caller as anonymous.
func AuthNone(reason string) Authentication { return Authentication{none: true, reason: reason} }

func (a Authentication) required() bool { return !a.optional && !a.none }

// CSRF says whether an action checks CSRF tokens. The zero value does.
type CSRF struct {
	off    bool
	reason string
}

// CSRFOff accepts requests without an Origin or a token. Such an action never
// reads the session cookie, so it must verify its caller in another way.
func CSRFOff(reason string) CSRF { return CSRF{off: true, reason: reason} }

// Scope says whether an action runs inside a tenant.
type Scope int

// The scopes. A NoTenant action sees no tenant's rows until it calls Call.EnterTenant.
const (
	InTenant Scope = iota
	NoTenant
)

// RateLimit lets Limit calls pass in each Window, across all nodes. A window
// opens with its first call. Replays are free, and a rollback refunds nothing.
type RateLimit[In any] struct {
	Limit  int
	Window time.Duration
	// Key names the bucket. It is the whole key, so actions and tenants that return
	// the same one, with the same Limit and Window, share a bucket. Default: the
	// action, the tenant and the actor, or the address of an anonymous caller.
	Key func(*Call, In) string
	// Cost is how many of the Limit a call spends, such as one for each recipient: all of
	// them or none, and at least one. A call that costs more than Limit gets a rate_limited
	// that is not retryable. With Config.Limiter, that must be a CostLimiter.
	Cost func(*Call, In) int
}

// Limiter keeps rate limits outside the store. It is asked once for each call,
// after the idempotency key was reserved. Its error becomes store_unavailable.
type Limiter interface {
	// Take spends one unit of the bucket, if there is one, atomically across nodes.
	Take(ctx context.Context, b Bucket) (allowed bool, state Quota, err error)
}

// CostLimiter is a Limiter that can serve a RateLimit.Cost.
type CostLimiter interface {
	Limiter
	// TakeN spends n units of the bucket if it has that many, and otherwise none. n is
	// from 1 to the bucket's Limit.
	TakeN(ctx context.Context, b Bucket, n int) (allowed bool, state Quota, err error)
}

// Bucket is one rate limit of one caller.
type Bucket struct {
	// Key is a hash, which holds no tenant, actor or address in the clear.
	Key    []byte
	Limit  int
	Window time.Duration
}

// Idempotency makes one key commit at most one write. Keys are scoped by tenant,
// action and actor.
type Idempotency[In any] struct {
	// Required refuses a call without a key.
	Required bool
	// TTL is how long the result is replayed. Default 24 hours.
	TTL time.Duration
	// Life is how long the key stays reserved for a process that has died. It is
	// renewed while the work runs. Default 10 seconds.
	Life time.Duration
	// Scope replaces the actor in the key's scope. An action that anonymous callers
	// can reach must have one.
	Scope func(*Call, In) string
	// OmitResult stores only that the write was done, for a result that holds a
	// secret. A replay then answers with the zero value.
	OmitResult bool
}

// Revision refuses a write that was based on an old read.
type Revision[In any] struct {
	Expected func(In) int64
	// Current runs in the transaction, on every attempt, before any hook.
	Current func(context.Context, *Call, In) (int64, error)
	// Resource names what has the revision. Default: Spec.Resource.
	Resource func(In) Resource
}

// Lease lets one call at a time work on a key, across all nodes. A holder that
// loses its lease has its context cancelled, and cannot commit.
type Lease[In any] struct {
	// Key names the lease within the tenant, for all actions. Default: Spec.Resource, as "type:id".
	Key func(*Call, In) string
	// TTL is how long the lease outlasts a process that has died. Default 10 seconds.
	TTL time.Duration
	// RenewEvery must be shorter than TTL. Default: a third of it.
	RenewEvery time.Duration
	// Wait is how long to wait for a held lease before resource_busy. Default: not at all.
	Wait time.Duration
}

// NoRetry is the Retry.Attempts that turns retries off.
const NoRetry = 1

// Retry says when a failed attempt runs again. Serialization failures and
// deadlocks do by default. No retry outlives the call's deadline, key or lease.
type Retry struct {
	// Attempts counts the first one too. Default 16.
	Attempts int
	// If declares further errors retryable.
	If func(error) bool
}

// Breaker stops calling a handler whose dependency keeps failing. Timeouts,
// unclassified errors and the application's 5xx errors are faults; refusals,
// conflicts, cancellations, rejected data and waiting for the store's connections or
// locks are not. It is kept per process.
//
// By default each tenant has its own for each action. Once three tenants have failed in
// a row, with Faults faults among them, it opens for the others too, except for those
// whose own last call succeeded. With a Name or a Key, tenants are not told apart.
type Breaker[In any] struct {
	Off bool
	// Faults in a row open the breaker. Default 5.
	Faults int
	// Pause is how long it stays open before one probe passes. Default 30 seconds.
	Pause time.Duration
	// Name shares one breaker between actions and tenants.
	Name string
	// Key splits the action's or the Name's breaker, for example by mail server.
	Key func(*Call, In) string
	// IsFault, if set, decides which of the handler's errors count. It gets the call's *Error,
	// which wraps the handler's, or context.DeadlineExceeded for a timeout. It is not asked
	// about panics, cancellations, conflicts or trouble with the store.
	IsFault func(error) bool
}

// Transaction shapes an action's transaction and hooks into it.
type Transaction[In, Out any] struct {
	// Isolation defaults to PostgreSQL's own default, which is READ COMMITTED unless
	// the database sets another. SQLite is always serializable.
	Isolation sql.IsolationLevel
	// ReadOnly makes the action a read, which GET and HEAD may reach.
	ReadOnly bool
	// None runs Execute without a transaction, for a slow outside call. The gate's
	// records are stored afterwards, so the work is unfenced, and runs at least once
	// across a crash.
	None bool

	// Before and BeforeCommit run in the transaction, around Execute. An error rolls it back.
	Before       func(context.Context, *Call, In) error
	BeforeCommit func(context.Context, *Call, In, Out) error
	// AfterCommit runs after the commit. Its error is only a post-commit issue.
	AfterCommit func(context.Context, *Call, In, Out) error
	// AfterRollback runs once, if an attempt began and the action has certainly not committed.
	AfterRollback func(context.Context, *Call, In, error)
}

// Audit shapes an action's audit rows. Every write has one, which commits with it.
type Audit[In, Out any] struct {
	// Off records neither writes, nor denials, nor failures.
	Off bool
	// Delegated leaves the row of a success to Execute, which calls a function that
	// writes its own, such as operator.Desk.Block. Denials and failures are still recorded.
	Delegated bool
	// Changes returns what to record, as a value that encodes to at most 64 KiB of
	// JSON. Secret-looking keys are redacted, but record little.
	Changes func(In, Out) (any, error)
	// FailClosed rolls the write back if its changes cannot be recorded. It needs
	// a transaction and Idempotency.Required.
	FailClosed bool
}
