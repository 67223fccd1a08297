package operator

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/web"
)

// Maintenance refuses every action but the owners' Operator actions, and those
// marked DuringMaintenance.
type Maintenance struct {
	// Reason is required, and is shown to callers.
	Reason string
	// Until is zero for no end.
	Until time.Time
	// AllowOwners lets Config.Owners use all actions.
	AllowOwners bool
}

// Block refuses an actor, a tenant or an address range. Set exactly one of them.
type Block struct {
	Actor   writegate.Actor
	Tenant  string
	Network netip.Prefix
	// Reason is required, and is shown to the blocked caller.
	Reason string
	// Until is zero for no end.
	Until time.Time
}

// StartMaintenance takes effect with the next request on every node. It replaces all the
// terms of a running one.
func (d *Desk) StartMaintenance(ctx context.Context, m Maintenance) error {
	return d.setRule(ctx, m.rule())
}

// EndMaintenance ends maintenance. If that is off, nothing is audited.
func (d *Desk) EndMaintenance(ctx context.Context) error {
	return extras{d}.ChangeMaintenance(ctx, func(*Maintenance) (*Maintenance, error) { return nil, nil })
}

// ChangeMaintenance replaces the maintenance in force by what change makes of it; nil stands
// for none. If someone else changes it meanwhile, change is called again. Its error, or
// the same terms, leave all as it is, without an audit row.
func (x extras) ChangeMaintenance(ctx context.Context, change func(current *Maintenance) (*Maintenance, error)) error {
	return x.desk.changeRule(ctx, store.Rule{Kind: store.Maintenance}, func(found *store.Rule) (*store.Rule, error) {
		next, err := change(convert(found, maintenanceOf))
		return convert(next, Maintenance.rule), err
	})
}

func (m Maintenance) rule() store.Rule {
	return store.Rule{Kind: store.Maintenance, Reason: m.Reason, Until: m.Until, AllowOwners: m.AllowOwners}
}

// Block adds a block, or replaces the one on the same subject.
func (d *Desk) Block(ctx context.Context, b Block) error {
	rule, err := b.rule()
	if err != nil {
		return d.gate.Coded(err)
	}
	return d.setRule(ctx, rule)
}

// Unblock lifts the block on b's subject. If there is none, nothing is audited.
func (d *Desk) Unblock(ctx context.Context, b Block) error {
	return extras{d}.ChangeBlock(ctx, b, func(*Block) (*Block, error) { return nil, nil })
}

// ChangeBlock is ChangeMaintenance for the block on b's subject. Only the Reason and
// Until of what change returns count.
func (x extras) ChangeBlock(ctx context.Context, b Block, change func(current *Block) (*Block, error)) error {
	rule, err := b.rule()
	if err != nil {
		return x.desk.gate.Coded(err)
	}
	return x.desk.changeRule(ctx, rule, func(found *store.Rule) (*store.Rule, error) {
		next, err := change(convert(found, blockOf))
		return convert(next, func(b Block) store.Rule {
			return store.Rule{Kind: rule.Kind, Subject: rule.Subject, Reason: b.Reason, Until: b.Until}
		}), err
	})
}

// convert keeps nil.
func convert[From, To any](from *From, fn func(From) To) *To {
	if from == nil {
		return nil
	}
	return new(fn(*from))
}

func (b Block) rule() (rule store.Rule, err error) {
	rule = store.Rule{Reason: b.Reason, Until: b.Until}
	switch actor, tenant, network := b.Actor.ID != "", b.Tenant != "", b.Network.IsValid(); {
	case actor && !tenant && !network:
		rule.Kind, rule.Subject, err = store.ActorBlock, b.Actor.String(), checkActor("actor", b.Actor)
	case tenant && !actor && !network:
		rule.Kind, rule.Subject, err = store.TenantBlock, b.Tenant, checkOptionalTenant(b.Tenant)
	case network && !actor && !tenant:
		rule.Kind, rule.Subject = store.NetworkBlock, web.PlainRange(b.Network).String()
	default:
		err = errors.New("operator: a Block needs exactly one of Actor, Tenant and Network")
	}
	return rule, err
}

func checkReason(rule store.Rule) error {
	return refuse("reason", input.NameFault(strings.TrimSpace(rule.Reason), input.MaxReason))
}

func (d *Desk) setRule(ctx context.Context, rule store.Rule) error {
	if err := cmp.Or(d.checkAuthor(), checkReason(rule)); err != nil {
		return d.gate.Coded(err)
	}
	if err := d.gate.Store.SetRule(ctx, rule); err != nil {
		return d.gate.Coded(err)
	}
	d.auditRule(ctx, rule)
	return nil
}

// changeRule takes only the kind and subject from named.
func (d *Desk) changeRule(ctx context.Context, named store.Rule, change func(*store.Rule) (*store.Rule, error)) (err error) {
	defer func() { err = d.gate.Coded(err) }()
	if err := d.checkAuthor(); err != nil {
		return err
	}
	var next *store.Rule
	for replaced := false; !replaced; {
		found, err := d.gate.Store.FindRule(ctx, named.Kind, named.Subject)
		if err != nil {
			return err
		}
		if next, err = change(found); err == nil && next != nil {
			err = checkReason(*next)
		}
		if err != nil || store.SameRule(found, next) {
			return err
		}
		if replaced, err = d.gate.Store.ReplaceRule(ctx, found, next); err != nil {
			return err
		}
	}
	if next == nil {
		d.audit(ctx, "writegate.policy.clear", ruleResource(named), map[string]any{})
	} else {
		d.auditRule(ctx, *next)
	}
	return nil
}

func (d *Desk) auditRule(ctx context.Context, rule store.Rule) {
	changes := map[string]any{"reason": rule.Reason}
	if !rule.Until.IsZero() {
		changes["until"] = rule.Until.UTC()
	}
	if rule.AllowOwners {
		changes["allow_owners"] = true
	}
	d.audit(ctx, "writegate.policy.set", ruleResource(rule), changes)
}

func ruleResource(rule store.Rule) writegate.Resource {
	return writegate.Resource{Type: string(rule.Kind), ID: rule.Subject}
}
