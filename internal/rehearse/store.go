package rehearse

import (
	"context"
	"time"

	"github.com/writegate/writegate/internal/driver"
)

// store keeps nothing, and gives the verdicts that a call's conditions ask for.
// The embedded Store is nil: the pipeline needs no other method.
type store struct{ driver.Store }

func (store) Traits() driver.Traits { return driver.Traits{RowSecurity: true, LateLimit: ample} }

func (store) CreateSession(context.Context, driver.NewSession) error { return nil }

func (store) RotateSession(context.Context, driver.Rotation) ([]byte, error) { return nil, nil }

func (store) Identify(ctx context.Context, l driver.Lookup) (found driver.Identity, _ error) {
	s := sceneOf(ctx)
	actor := l.Actor
	if len(l.TokenHashes) > 0 {
		actor = driver.Actor(s.caller)
		found.Session = &driver.Session{
			ID: s.session, Actor: actor, TokenHash: l.TokenHashes[0], Remaining: ample,
			Expired: s.has(SessionExpired), Revoked: s.has(SessionRevoked),
		}
	}
	rule := func(applies bool, kind driver.RuleKind) {
		if applies {
			found.Rules = append(found.Rules, driver.Rule{Kind: kind})
		}
	}
	rule(s.has(MaintenanceOn), driver.Maintenance)
	rule(s.has(BlockUser) && actor.ID != "", driver.ActorBlock)
	rule(s.has(BlockNetwork), driver.NetworkBlock)
	return found, nil
}

// Admit keeps the order that driver.Store prescribes.
func (store) Admit(ctx context.Context, ask driver.Ask, begin *driver.TxOptions) (a driver.Admission, _ driver.Tx, _ error) {
	s, keyed := sceneOf(ctx), ask.Claim.Reservation != nil
	switch {
	case s.has(BlockTenant) && ask.Claim.Tenant != driver.NoTenant:
		a.Verdict, a.Block = driver.Blocked, &driver.Rule{Kind: driver.TenantBlock}
	case s.has(KeyReused) && keyed:
		a.Verdict = driver.KeyConflict
	case s.has(KeyReplayed) && keyed:
		a.Verdict = driver.Replay
	case s.has(KeyBusy) && keyed:
		a.Verdict = driver.InProgress
	case s.has(RateExceeded) && ask.Rate != nil:
		a.Verdict, a.Quota = driver.RateLimited, &driver.Quota{Reset: time.Second}
	case s.has(LeaseHeld) && ask.Claim.Lease != nil:
		a.Verdict = driver.LeaseBusy
	case begin != nil:
		return driver.Admission{Verdict: driver.Admitted}, tx{}, nil
	default:
		a.Verdict = driver.Admitted
	}
	return a, nil, nil
}

func (store) Renew(context.Context, driver.Claim) (bool, error) { return true, nil }

func (store) Release(context.Context, driver.Claim) (driver.Released, error) {
	return driver.WasHeld, nil
}

func (store) Begin(context.Context, driver.TxOptions) (driver.Tx, error) { return tx{}, nil }

func (store) AppendAudit(context.Context, string, driver.Audit) error { return nil }

type tx struct{ driver.Tx }

func (tx) Explain(err error) error                      { return err }
func (tx) Commit(context.Context, driver.Records) error { return nil }
func (tx) Rollback(context.Context)                     {}
