package writegate

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/input"
)

// Define checks a Spec and returns its action. It reports all mistakes together.
// Changing the Spec afterwards has no effect.
func Define[In, Out any](g *Gate, s Spec[In, Out]) (*Action[In, Out], error) {
	decoder, tagMistakes := input.NewDecoder[In]()
	a := &action{gate: g, spec: erase(&s), newOutput: func() anyOut { return new(typedOut[Out]) }}
	if err := a.check(tagMistakes); err != nil {
		return nil, err
	}
	a.spec.setDefaults()
	a.spec.LateLimit = cmp.Or(a.spec.LateLimit, g.config.LateLimit)
	a.room, a.breakerGroup = g.newRoom(), a.spec.breakerGroup()
	g.rooms.Store(a.spec.Name, a.room)
	a.register(s.Authorize)
	return &Action[In, Out]{a, decoder}, nil
}

// check claims the action's name, unless it finds a mistake.
func (a *action) check(tagMistakes []error) error {
	g, s := a.gate, &a.spec
	if g == nil {
		return errors.New("writegate: Define needs a gate from New")
	}
	m := &mistakes{subject: fmt.Sprintf("action %q", s.Name)}
	s.checkBasics(m)
	s.checkAdmission(m)
	if _, takesCosts := g.config.Limiter.(CostLimiter); s.RateLimit != nil && g.config.Limiter != nil && !takesCosts {
		m.addIf(s.RateLimit.Cost != nil, "RateLimit.Cost", "is set, but Config.Limiter would ignore it; give that a TakeN method, as CostLimiter has")
	}
	s.checkExclusion(m)
	s.checkBounds(m)
	s.checkTransaction(m)
	s.checkAudit(m)
	for _, err := range tagMistakes {
		m.add("input", "%v", err)
	}
	if err := g.checkIsolation(); err != nil && s.Scope == InTenant {
		m.add("Scope", "is InTenant, but %v", err)
	}
	m.addIf(len(m.list) == 0 && !g.takeName("action", s.Name), "Name", "is already defined on this gate")
	return m.err()
}

func (s *spec) checkBasics(m *mistakes) {
	blank := func(reason string) bool { return strings.TrimSpace(reason) == "" }
	m.addIf(!declaredName.MatchString(s.Name), "Name", declaredNameRule)
	m.addIf(s.Authorize == nil, "Authorize", "is missing; use writegate.Anyone to allow every caller on purpose")
	m.addIf(s.Execute == nil, "Execute", "is missing")
	m.addIf(s.MaxBody < 0, "MaxBody", "is negative")
	m.addIf(!s.Authentication.required() && blank(s.Authentication.reason), "Authentication", "is relaxed without a reason")
	m.addIf(!s.Authentication.required() && s.Operator, "Authentication", "must be required for an Operator action")
	m.addIf(s.CSRF.off && blank(s.CSRF.reason), "CSRF", "is off without a reason")
	m.addIf(s.Scope != InTenant && s.Scope != NoTenant, "Scope", "must be InTenant or NoTenant")
	m.addIf(s.Scope == NoTenant && s.Tenant != nil, "Tenant", "is set, but Scope is NoTenant; use Call.EnterTenant")
	m.addIf(s.AllowTenantOrigins && s.Scope != NoTenant, "AllowTenantOrigins", "is only for NoTenant; a tenant's origin reaches its own tenant without it")
	m.addIf(s.AllowTenantOrigins && s.Operator, "AllowTenantOrigins", "is set, but an Operator action is never open to a tenant's origin")
}

func (s *spec) checkAdmission(m *mistakes) {
	if r := s.RateLimit; r != nil {
		m.addIf(r.Limit < 1 || r.Limit > 1_000_000_000, "RateLimit.Limit", "must be from 1 to 1,000,000,000")
		m.addIf(r.Window == 0, "RateLimit.Window", "is missing")
		m.duration("RateLimit.Window", r.Window)
	}
	if i := s.Idempotency; i != nil {
		m.duration("Idempotency.TTL", i.TTL)
		m.duration("Idempotency.Life", i.Life)
		m.addIf(i.Scope == nil && !s.Authentication.required(), "Idempotency.Scope",
			"is missing, so anonymous callers could replay one another's results")
	}
}

func (s *spec) checkExclusion(m *mistakes) {
	if r := s.Revision; r != nil {
		m.addIf(r.Expected == nil, "Revision.Expected", "is missing")
		m.addIf(r.Current == nil, "Revision.Current", "is missing")
		m.addIf(r.Resource == nil && s.Resource == nil, "Revision.Resource", "is missing, and so is Resource")
	}
	if l := s.Lease; l != nil {
		m.duration("Lease.TTL", l.TTL)
		m.duration("Lease.RenewEvery", l.RenewEvery)
		m.duration("Lease.Wait", l.Wait)
		m.addIf(l.RenewEvery >= cmp.Or(l.TTL, defaultClaimLife), "Lease.RenewEvery", "must be shorter than Lease.TTL")
		m.addIf(l.Key == nil && s.Resource == nil, "Lease.Key", "is missing, and so is Resource")
	}
}

func (s *spec) checkBounds(m *mistakes) {
	m.duration("Timeout", s.Timeout)
	m.duration("LateLimit", s.LateLimit)
	m.duration("Breaker.Pause", s.Breaker.Pause)
	m.addIf(s.Breaker.Faults < 0, "Breaker.Faults", "is negative")
	m.addIf(s.Retry.Attempts < 0, "Retry.Attempts", "is negative")
	m.addIf(s.Retry.Attempts == NoRetry && s.Retry.If != nil, "Retry.If", "is set, but Retry.Attempts is NoRetry")
}

func (s *spec) checkTransaction(m *mistakes) {
	t := s.Transaction
	switch t.Isolation {
	case sql.LevelDefault, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable:
	default:
		m.add("Transaction.Isolation", "is %v; use read committed, repeatable read or serializable", t.Isolation)
	}
	if t.ReadOnly {
		const problem = "needs a write, but Transaction.ReadOnly is set"
		m.addIf(s.Idempotency != nil, "Idempotency", problem)
		m.addIf(s.Lease != nil, "Lease", problem)
		m.addIf(s.Revision != nil, "Revision", problem)
		m.addIf(s.Events != nil, "Events", problem)
		m.addIf(s.Invalidate != nil, "Invalidate", problem)
		m.addIf(s.Audit.Changes != nil, "Audit.Changes", problem)
	}
	if t.None {
		const problem = "needs a transaction, but Transaction.None is set"
		m.addIf(s.Revision != nil, "Revision", problem)
		m.addIf(t.Isolation != sql.LevelDefault, "Transaction.Isolation", problem)
		m.addIf(t.Before != nil, "Transaction.Before", problem)
		m.addIf(t.BeforeCommit != nil, "Transaction.BeforeCommit", problem)
		m.addIf(t.AfterRollback != nil, "Transaction.AfterRollback", problem)
		m.addIf(s.Audit.FailClosed, "Audit.FailClosed", problem)
	}
}

func (s *spec) checkAudit(m *mistakes) {
	a := s.Audit
	m.addIf(a.Off && a.Changes != nil, "Audit.Changes", "is set, but so is Audit.Off")
	m.addIf(a.Delegated && (a.Changes != nil || a.FailClosed), "Audit.Delegated", "leaves no row for Audit.Changes or Audit.FailClosed")
	m.addIf(a.Off && a.FailClosed, "Audit.FailClosed", "is set, but so is Audit.Off")
	m.addIf(a.FailClosed && (s.Idempotency == nil || !s.Idempotency.Required), "Audit.FailClosed", "needs Idempotency.Required")
}

// defaultClaimLife is how long a reservation or lease outlasts its process.
const defaultClaimLife = 10 * time.Second

func (s *spec) setDefaults() {
	s.Timeout = cmp.Or(s.Timeout, 8*time.Second)
	s.MaxBody = cmp.Or(s.MaxBody, 1<<20)
	s.Retry.Attempts = cmp.Or(s.Retry.Attempts, 16)
	s.Breaker.Faults = cmp.Or(s.Breaker.Faults, 5)
	s.Breaker.Pause = cmp.Or(s.Breaker.Pause, 30*time.Second)
	if s.Idempotency == nil && !s.Transaction.ReadOnly {
		s.Idempotency = &Idempotency[anyIn]{}
	}
	if i := s.Idempotency; i != nil {
		i.TTL, i.Life = cmp.Or(i.TTL, 24*time.Hour), cmp.Or(i.Life, defaultClaimLife)
	}
	if l := s.Lease; l != nil {
		l.TTL = cmp.Or(l.TTL, defaultClaimLife)
		l.RenewEvery = cmp.Or(l.RenewEvery, l.TTL/3)
	}
}
