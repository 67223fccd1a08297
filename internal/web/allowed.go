package web

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/writegate/writegate/internal/task"
)

// Anyone can make up an origin, and each costs the application a query. So those that were
// no tenant's last time take turns, and cannot use up its connections.
const (
	maxNewLookUps = 4
	maxNewWaiting = 256

	maxKnownOrigins = 50_000
	maxHostLength   = 254
	lookUpTimeout   = 5 * time.Second
)

var errTooManyNew = errors.New("too many unknown origins are being looked up")

// AllowedOf returns the origins of a *writegate.Gate or a *writegate.Action. The root
// sets it once, as it is initialised.
var AllowedOf func(gateOrAction any) *Allowed

// Allowed are the origins that may call a gate: the service's own, and its tenants'.
// The zero value allows none.
type Allowed struct {
	// own are spelled as browsers do, which saves parsing.
	own map[string]bool

	tenantOf   func(context.Context, string) (string, error)
	production bool
	// known only lets an origin skip the queue. No answer is kept, so a change holds at once.
	known   *lru.Cache[Origin, struct{}]
	slots   chan struct{}
	waiting atomic.Int64
}

// NewAllowed takes valid URLs. tenantOf may be nil.
func NewAllowed(own []string, tenantOf func(context.Context, string) (string, error), production bool) *Allowed {
	known, _ := lru.New[Origin, struct{}](maxKnownOrigins) // Fails only for a size below 1.
	a := &Allowed{own: map[string]bool{}, tenantOf: tenantOf, production: production, known: known, slots: make(chan struct{}, maxNewLookUps)}
	for _, s := range own {
		o, _ := OriginOf(s)
		a.own[o.Plain()] = true
	}
	return a
}

// IsOwn reports whether an Origin header names one of the service's own.
func (a *Allowed) IsOwn(header string) bool {
	if a.own[header] {
		return true
	}
	o, err := ParseOrigin(header)
	return err == nil && a.own[o.Plain()]
}

// HasTenants reports whether tenants can have origins.
func (a *Allowed) HasTenants() bool { return a.tenantOf != nil }

// Tenant returns the tenant whose origin an Origin header names, or "". A panic is an error.
func (a *Allowed) Tenant(ctx context.Context, header string) (tenant string, err error) {
	o, malformed := ParseOrigin(header)
	if !a.HasTenants() || malformed != nil || len(o.host) > maxHostLength || a.production && o.Public() != nil {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	if _, known := a.known.Get(o); !known {
		if err := a.takeSlot(ctx); err != nil {
			return "", err
		}
		defer func() { <-a.slots }()
	}
	err = task.Call(func() (err error) {
		tenant, err = a.tenantOf(ctx, o.Plain())
		return err
	})
	switch {
	case err != nil:
		return "", err
	case tenant == "":
		a.known.Remove(o)
	default:
		a.known.Add(o, struct{}{})
	}
	return tenant, nil
}

func (a *Allowed) takeSlot(ctx context.Context) error {
	defer a.waiting.Add(-1)
	if a.waiting.Add(1) > maxNewWaiting {
		return errTooManyNew
	}
	select {
	case a.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return errTooManyNew
	}
}
