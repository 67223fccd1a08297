package writegate

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/forwarded"
)

const maxReason = 1000

// Maintenance refuses every action but the owners' Operator actions.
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
	Actor   Actor
	Tenant  string
	Network netip.Prefix
	// Reason is required, and is shown to the blocked caller.
	Reason string
	// Until is zero for no end.
	Until time.Time
}

// StartMaintenance takes effect with the next request on every node. Like the
// other changes of policy it is audited, and needs the owner role on PostgreSQL.
func (g *Gate) StartMaintenance(ctx context.Context, m Maintenance) error {
	return g.setRule(ctx, driver.Rule{Kind: driver.Maintenance, Reason: m.Reason, Until: m.Until, AllowOwners: m.AllowOwners})
}

// EndMaintenance ends maintenance, if it is on.
func (g *Gate) EndMaintenance(ctx context.Context) error {
	return g.clearRule(ctx, driver.Rule{Kind: driver.Maintenance})
}

// Block adds a block, or replaces the one on the same subject.
func (g *Gate) Block(ctx context.Context, b Block) error {
	rule, err := b.rule()
	if err != nil {
		return err
	}
	return g.setRule(ctx, rule)
}

// Unblock lifts the block on b's subject, if there is one.
func (g *Gate) Unblock(ctx context.Context, b Block) error {
	rule, err := b.rule()
	if err != nil {
		return err
	}
	return g.clearRule(ctx, rule)
}

func (b Block) rule() (rule driver.Rule, err error) {
	rule = driver.Rule{Reason: b.Reason, Until: b.Until}
	switch actor, tenant, network := b.Actor.ID != "", b.Tenant != "", b.Network.IsValid(); {
	case actor && !tenant && !network:
		rule.Kind, rule.Subject, err = driver.ActorBlock, b.Actor.String(), b.Actor.check()
	case tenant && !actor && !network:
		rule.Kind, rule.Subject, err = driver.TenantBlock, b.Tenant, checkTenant(b.Tenant)
	case network && !actor && !tenant:
		rule.Kind, rule.Subject = driver.NetworkBlock, forwarded.PlainRange(b.Network).String()
	default:
		err = errors.New("writegate: a Block needs exactly one of Actor, Tenant and Network")
	}
	return rule, err
}

func (g *Gate) setRule(ctx context.Context, rule driver.Rule) error {
	if err := checkReason(rule.Reason); err != nil {
		return err
	}
	if err := g.store.SetRule(ctx, rule); err != nil {
		return coded(err)
	}
	changes := map[string]any{"reason": rule.Reason}
	if !rule.Until.IsZero() {
		changes["until"] = rule.Until.UTC()
	}
	g.auditRule(ctx, "writegate.policy.set", rule, changes)
	return nil
}

func (g *Gate) clearRule(ctx context.Context, rule driver.Rule) error {
	if err := g.store.ClearRule(ctx, rule.Kind, rule.Subject); err != nil {
		return coded(err)
	}
	g.auditRule(ctx, "writegate.policy.clear", rule, map[string]any{})
	return nil
}

// auditRule cannot fail the change, which is already in force. Its time is bounded
// because on SQLite it waits for the action, if any, that made the change.
func (g *Gate) auditRule(ctx context.Context, action string, rule driver.Rule, changes map[string]any) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := g.auditUpkeep(ctx, action, "committed", Resource{string(rule.Kind), rule.Subject}, changes); err != nil {
		g.logIssue(&Call{action: action}, Issue{"audit", err})
	}
}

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
