package web

import (
	"context"
	"sync/atomic"
)

// Exchange is what httpgate and the gate tell each other about one request, beyond
// the public Envelope and Result.
type Exchange struct {
	// AnswersFromStored says that a replay is answered with the stored JSON, so that
	// nobody reads the decoded value.
	AnswersFromStored bool

	taken, originPassed, tenantOrigin, tenantPassed atomic.Bool
}

type exchangeKey struct{}

// In returns the context to give to Serve.
func (e *Exchange) In(ctx context.Context) context.Context {
	return context.WithValue(ctx, exchangeKey{}, e)
}

// TakeExchange returns the context's Exchange, or nil. Only the first call gets it,
// since a nested action inherits the context but answers someone else.
func TakeExchange(ctx context.Context) *Exchange {
	if e, ok := ctx.Value(exchangeKey{}).(*Exchange); ok && !e.taken.Swap(true) {
		return e
	}
	return nil
}

// PassOrigin notes that no foreign page has sent the request. e may be nil.
func (e *Exchange) PassOrigin() {
	if e != nil {
		e.originPassed.Store(true)
	}
}

// NoteTenantOrigin notes that the request is from a tenant's origin, to which the action is open. e may be nil.
func (e *Exchange) NoteTenantOrigin() {
	if e != nil {
		e.tenantOrigin.Store(true)
	}
}

// PassTenant notes that the request's origin may reach the tenant that it names. e may be nil.
func (e *Exchange) PassTenant() {
	if e != nil {
		e.tenantPassed.Store(true)
	}
}

// TenantPassed is false also if the call ended before its tenant was known.
func (e *Exchange) TenantPassed() bool { return e.tenantPassed.Load() }

// OriginPassed is false also if the call ended before its origin was checked.
func (e *Exchange) OriginPassed() bool { return e.originPassed.Load() }
