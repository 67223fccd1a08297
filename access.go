package writegate

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/turn"
)

// door lets this module's other packages in, without exporting a way.
type door = access.Door[access.Parts]

func (g *Gate) newDoor(secrets []string) door {
	return access.NewDoor(access.Parts{
		Store: g.store, Log: g.log, Redactor: g.redactor, Turns: g.turns, Outline: g.outline, Coded: completed,
		Forget: g.forget, Tracer: &g.tracer, Breakers: g.breakers, Shares: g.shares,
		Secrets: func() []string { return secrets }, RevokeCookie: g.revokeCookie, Scheduler: g.scheduler, Join: g.join,
		AuditLogin: g.auditLoginOutside,
	})
}

// cookieSession returns nil unless the request has the cookie of a live session.
func (g *Gate) cookieSession(ctx context.Context, header http.Header) (*store.Session, error) {
	token := g.sessionToken(header)
	if token == "" {
		return nil, nil
	}
	found, err := g.store.Identify(ctx, g.sessions.Lookup(token, netip.Addr{}))
	if err != nil || deadSession(found.Session) != "" {
		return nil, coded(err)
	}
	return found.Session, nil
}

func (g *Gate) revokeCookie(ctx context.Context, header http.Header) error {
	s, err := g.cookieSession(ctx, header)
	if s == nil {
		return err
	}
	return g.RevokeSession(ctx, s.ID)
}

func (g *Gate) cookieActor(ctx context.Context, header http.Header) (actor store.Actor, found bool) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	s, _ := g.cookieSession(ctx, header) // The refusal stands without the answer.
	if s == nil {
		return actor, false
	}
	return s.Actor, true
}

// completed also gives a refusal its status, and its fields their messages.
func completed(err error) error {
	e := declared(err)
	if e == nil {
		return coded(err)
	}
	for i, f := range e.Fields {
		e.Fields[i].Message = cmp.Or(f.Message, builtinMessages[f.Code].en)
	}
	if len(e.Fields) > 0 {
		e.Cause = nil // It is the same refusal, without the messages.
	}
	return e
}

// register shows the action to the console.
func (a *action) register(authorize any) {
	// A stream adds checks of its own around its action, which a simulation would miss.
	if _, ok := a.newOutput().(*typedOut[permitted]); ok {
		return
	}
	described := a.describe()
	described.Authorize = authorize
	a.gate.defined.Store([2]string{"action", a.spec.Name}, described)
}

func init() {
	access.ActionOf = func(action any) access.Action { return action.(interface{ describe() access.Action }).describe() }
}

func (a *Action[In, Out]) describe() access.Action { return a.erased.describe() }

func (a *action) describe() access.Action {
	auth, csrf := a.spec.Authentication, a.spec.CSRF
	described := access.Action{
		Name: a.spec.Name, Spec: &a.spec, Zero: a.newOutput(), CookieActor: a.gate.cookieActor,
		AuthOptional: auth.optional, AuthNone: auth.none, AuthReason: auth.reason,
		CSRFOff: csrf.off, CSRFReason: csrf.reason,
	}
	if a.gate.sessions != nil && !auth.none && !csrf.off {
		described.Cookie = a.gate.cookieName()
	}
	return described
}

func (g *Gate) outline() access.Outline {
	var actions []access.Action
	for _, value := range g.defined.Range {
		if action, ok := value.(access.Action); ok {
			actions = append(actions, action)
		}
	}
	slices.SortFunc(actions, func(a, b access.Action) int { return strings.Compare(a.Name, b.Name) })
	config := g.config
	config.Messages = g.messages.custom // The application may have changed its own map since.
	return access.Outline{Config: config, Sessions: g.sessions != nil, Actions: actions}
}

// intercepted lets package gatetest stand in for an effect's receiver.
func (t *Turn) intercepted(step string, payload any, e turn.Effect) turn.Effect {
	if interceptor, ok := t.gate.store.(access.Interceptor); ok {
		return interceptor.InterceptEffect(t.run.Fence(), step, payload, e)
	}
	return e
}

// commit lets package gatetest crash a TxStep.
func (t *Turn) commit(ctx context.Context, tx store.Tx, r store.Records) error {
	// A client must get an answer's last tokens before the event that completes it.
	t.gate.events.live.Precede(ctx, r.Tenant, r.Events)
	if interceptor, ok := t.gate.store.(access.Interceptor); ok {
		return interceptor.CommitStep(ctx, tx, r)
	}
	return tx.Commit(ctx, r)
}

// forget follows a move of the store's time, which this process's clock cannot make.
func (g *Gate) forget() {
	g.breakers.Clear()
	g.denials.Clear()
	g.failures.quota.Clear()
	g.events.history.InvalidateAll()
	if g.knownCallers != nil {
		g.knownCallers.Clear()
	}
}
