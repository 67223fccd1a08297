package writegate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
)

// One rule, limit.Rule, shares out all that tenants compete for on a node. The stores
// apply it to connections, package turn to workers and package relay to sinks. This file
// sizes the shares, and has that of an action: its room.

var errOverloaded = fmt.Errorf("%w: the action has no room for another call; see Config.MaxCalls and MaxCallsPerTenant", store.ErrUnavailable)

// shareOf returns the rule for a total and a tenant's limit. Whoever sets both has said
// how to share, and gets no reserve besides.
func shareOf(total, perTenant int) limit.Rule {
	if perTenant > 0 {
		return limit.Rule{Size: total, Most: perTenant}
	}
	return limit.Shared(total)
}

// roomRule puts the default's reserve on top, so that one tenant can have all 1,024 calls.
func (c Config) roomRule() limit.Rule {
	if c.MaxCalls > 0 {
		return shareOf(c.MaxCalls, c.MaxCallsPerTenant)
	}
	return withReserveOnTop(defaultMaxCalls)
}

func withReserveOnTop(size int) limit.Rule {
	r := limit.Shared(size)
	r.Size += r.Reserve
	return r
}

func (c TurnConfig) workerRule() limit.Rule {
	r := limit.Shared(cmp.Or(c.Workers, defaultWorkers))
	switch {
	case c.Workers > 0 && c.WorkersPerTenant > 0:
		return shareOf(c.Workers, c.WorkersPerTenant)
	case c.Workers > 0:
		r.Most = max(c.Workers*3/4, 1)
	default:
		r.Most = c.WorkersPerTenant
	}
	return r
}

// room counts one action's calls in progress, waiting ones included, so that an action
// whose handlers are stuck uses up no other's. A call that outlives its deadline stays
// counted, since it still holds memory and perhaps a connection.
//
// A call passes through three counts, so that it takes nothing from a tenant that it has
// only named, and a tenant whose Authorize hangs takes nothing from the others.
type room struct {
	// arrived counts the calls whose tenant is not known yet.
	arrived atomic.Int64
	// named has those in Authorize, by the tenant that they name, and Room the others.
	named limit.Room
	limit.Room
}

func (g *Gate) newRoom() *room {
	return &room{named: limit.NewRoom(withReserveOnTop(g.config.MaxCalls)), Room: limit.NewRoom(g.roomRule)}
}

// place is where a call is counted: under arrived until it has a slot. Its connections count
// against its caller, then against the name of its tenant, and then against that tenant.
type place struct {
	slot                  limit.Slot
	asker                 limit.Asker
	caller, named, tenant limit.Holder
}

// arrive refuses a flood without asking the store, where its tenant is plain already.
func (r *run) arrive() error {
	if r.spec.Scope == NoTenant && r.room.Refuses(r.roomOf("")) ||
		r.spec.Scope == InTenant && r.spec.Tenant == nil && r.web == nil && r.room.Refuses(r.roomOf(r.request.Tenant)) {
		return errOverloaded
	}
	if r.room.arrived.Add(1) > int64(r.gate.config.MaxCalls) {
		r.room.arrived.Add(-1)
		r.room.CountRefusal()
		return errOverloaded
	}
	return nil
}

// roomOf returns whom a tenant's calls count against, and how many they may be.
func (r *run) roomOf(tenant string) (limit.Holder, int) {
	c := &r.gate.config
	if tenant == "" {
		return limit.Holder{Tenant: store.NoTenant}, c.MaxCalls
	}
	return limit.Holder{Tenant: tenant}, min(cmp.Or(c.MaxCallsPerTenant, c.MaxCalls), c.MaxCalls)
}

// enterAsCaller comes before Parse and Tenant.
func (r *run) enterAsCaller(caller string) {
	r.place.caller.Work = caller
	r.place.asker.CountAgainst(&r.place.caller)
}

// enterByName comes before Authorize, and spares a flood the cost of that.
func (r *run) enterByName(context.Context) error {
	tenant, most := r.roomOf(r.call.tenant)
	if r.room.Refuses(tenant, most) {
		return errOverloaded
	}
	slot, ok := r.room.named.Enter(tenant, r.gate.config.MaxCalls)
	if !ok {
		r.room.CountRefusal()
		return errOverloaded
	}
	r.place.named.Work = tenant.Tenant + "\n" // Which is no caller's name.
	r.moveTo(slot, &r.place.named)
	return nil
}

// enterRoom comes after Authorize.
func (r *run) enterRoom() error {
	tenant, most := r.roomOf(r.call.tenant)
	slot, ok := r.room.Enter(tenant, most)
	if !ok {
		return errOverloaded
	}
	r.place.tenant = tenant
	r.moveTo(slot, &r.place.tenant)
	return nil
}

func (r *run) moveTo(slot limit.Slot, h *limit.Holder) {
	r.leaveRoom()
	r.place.slot = slot
	r.place.asker.CountAgainst(h)
}

// leaveRoom must come before the answer, so that a caller's next call finds room.
func (r *run) leaveRoom() {
	if r.place.slot == (limit.Slot{}) {
		r.room.arrived.Add(-1)
	}
	r.place.slot.Release()
}

// flooding reports the refusals that a flood is answered with, which are not audited.
func flooding(e *Error) bool {
	return e.Code == CodeRateLimited || errors.Is(e, errOverloaded) || errors.Is(e, store.ErrFrozen)
}

// asCacheLoad has a load count against its tenant, unless ctx belongs to other work.
func asCacheLoad(ctx context.Context, tenant string) context.Context {
	load := &limit.Asker{Awaited: limit.CacheLoad, Depth: store.Depth(ctx), Outer: limit.AskerOf(ctx)}
	holder := limit.Holder{Tenant: store.StoredTenant(tenant)}
	if load.Outer != nil {
		holder = load.Outer.Holder()
	}
	holder.Work += " loads"
	return limit.For(ctx, load.CountAgainst(&holder))
}

// ownLockWait is how long Wait bears a turn that its caller's own lock keeps from running.
const ownLockWait = time.Second

func (g *Gate) shares() []access.Share {
	shares := []access.Share{
		{Kind: "connections", Usage: g.store.Connections()},
		{Kind: "turn_workers", Usage: g.turns.Workers.Usage()},
		{Kind: "turn_transactions", Usage: g.turns.Transactions.Usage()},
	}
	for name, usage := range g.events.relay.Slots() {
		shares = append(shares, access.Share{Kind: "sink", Name: name, Usage: usage})
	}
	for name, r := range g.rooms.Range {
		shares = append(shares, access.Share{Kind: "calls", Name: name.(string), Usage: r.(*room).Usage()})
	}
	return shares
}
