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
		Secrets: func() []string { return secrets }, RevokeCookie: g.revokeCookie, Scheduler: g.scheduler,
	})
}

func (g *Gate) revokeCookie(ctx context.Context, header http.Header) error {
	token := g.sessionToken(header)
	if token == "" {
		return nil
	}
	found, err := g.store.Identify(ctx, g.sessions.Lookup(token, netip.Addr{}))
	if err != nil || deadSession(found.Session) != "" {
		return coded(err)
	}
	return g.RevokeSession(ctx, found.Session.ID)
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
	zero := a.newOutput()
	// A stream adds checks of its own around its action, which a simulation would miss.
	if _, ok := zero.(*typedOut[permitted]); ok {
		return
	}
	auth, csrf := a.spec.Authentication, a.spec.CSRF
	a.gate.defined.Store([2]string{"action", a.spec.Name}, access.Action{
		Name: a.spec.Name, Spec: &a.spec, Authorize: authorize, Zero: zero,
		AuthOptional: auth.optional, AuthNone: auth.none, AuthReason: auth.reason,
		CSRFOff: csrf.off, CSRFReason: csrf.reason,
	})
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
	return access.Outline{Config: config, Actions: actions}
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
