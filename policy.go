package writegate

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/forwarded"
)

const maxReason = 1000

// Maintenance refuses every action but the owners' Operator actions, and those
// marked DuringMaintenance.
type Maintenance struct {
	// Reason is required, and is shown to callers.
	Reason string
	// Until is zero for no end.
	Until time.Time
	// AllowOwners lets Config.Owners use all actions.
	AllowOwners bool
	// By is the operator whom the audit row names. Without one it is system:writegate.
	By Actor
	// RequestID is for the audit row, and optional.
	RequestID string
}

// Block refuses an actor, a tenant or an address range. Set exactly one of them.
type Block struct {
	Actor   Actor
	Tenant  string
	Network netip.Prefix
	// Reason is required, and is shown to the blocked caller.
	Reason string
	// Until is zero for no end.
	Until time.Time
	// By and RequestID are for the audit row, as in Maintenance.
	By        Actor
	RequestID string
}

// StartMaintenance takes effect with the next request on every node. Like the
// other changes of policy it is audited, and needs the owner role on PostgreSQL.
// Call them outside a transaction: on SQLite the audit row needs the write lock.
func (g *Gate) StartMaintenance(ctx context.Context, m Maintenance) error {
	return g.setRule(ctx, author{m.By, m.RequestID}, driver.Rule{Kind: driver.Maintenance, Reason: m.Reason, Until: m.Until, AllowOwners: m.AllowOwners})
}

// EndMaintenance ends maintenance, if it is on. Of m it reads By and RequestID.
func (g *Gate) EndMaintenance(ctx context.Context, m Maintenance) error {
	return g.clearRule(ctx, author{m.By, m.RequestID}, driver.Rule{Kind: driver.Maintenance})
}

// Block adds a block, or replaces the one on the same subject.
func (g *Gate) Block(ctx context.Context, b Block) error {
	rule, err := b.rule()
	if err != nil {
		return err
	}
	return g.setRule(ctx, author{b.By, b.RequestID}, rule)
}

// Unblock lifts the block on b's subject, if there is one.
func (g *Gate) Unblock(ctx context.Context, b Block) error {
	rule, err := b.rule()
	if err != nil {
		return err
	}
	return g.clearRule(ctx, author{b.By, b.RequestID}, rule)
}

func (b Block) rule() (rule driver.Rule, err error) {
	rule = driver.Rule{Reason: b.Reason, Until: b.Until}
	switch actor, tenant, network := b.Actor.ID != "", b.Tenant != "", b.Network.IsValid(); {
	case actor && !tenant && !network:
		rule.Kind, rule.Subject, err = driver.ActorBlock, b.Actor.String(), checkNamedActor(b.Actor)
	case tenant && !actor && !network:
		rule.Kind, rule.Subject, err = driver.TenantBlock, b.Tenant, checkOptionalTenant(b.Tenant)
	case network && !actor && !tenant:
		rule.Kind, rule.Subject = driver.NetworkBlock, forwarded.PlainRange(b.Network).String()
	default:
		err = errors.New("writegate: a Block needs exactly one of Actor, Tenant and Network")
	}
	return rule, err
}

func (g *Gate) setRule(ctx context.Context, by author, rule driver.Rule) error {
	if err := cmp.Or(by.actor.check(), checkReason(rule.Reason)); err != nil {
		return err
	}
	if err := g.store.SetRule(ctx, rule); err != nil {
		return coded(err)
	}
	changes := map[string]any{"reason": rule.Reason}
	if !rule.Until.IsZero() {
		changes["until"] = rule.Until.UTC()
	}
	if rule.AllowOwners {
		changes["allow_owners"] = true
	}
	g.auditOperator(ctx, by, "writegate.policy.set", ruleResource(rule), changes)
	return nil
}

func (g *Gate) clearRule(ctx context.Context, by author, rule driver.Rule) error {
	if err := by.actor.check(); err != nil {
		return err
	}
	if err := g.store.ClearRule(ctx, rule.Kind, rule.Subject); err != nil {
		return coded(err)
	}
	g.auditOperator(ctx, by, "writegate.policy.clear", ruleResource(rule), map[string]any{})
	return nil
}

func ruleResource(rule driver.Rule) Resource { return Resource{string(rule.Kind), rule.Subject} }

func checkReason(reason string) error {
	if err := checkName("reason", strings.TrimSpace(reason), maxReason); err != nil {
		return classify(err)
	}
	return nil
}

func ruleError(rule driver.Rule) *Error {
	e := fail(CodeBlocked, nil)
	if rule.Kind == driver.Maintenance {
		e = fail(CodeMaintenance, nil)
	}
	e.Details = map[string]any{"reason": rule.Reason}
	if !rule.Until.IsZero() {
		e.Details["until"] = rule.Until.UTC()
		if e.Retryable {
			e.RetryAfter = max(time.Until(rule.Until), time.Second)
		}
	}
	return e
}
