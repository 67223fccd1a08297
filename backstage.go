package writegate

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/writegate/writegate/internal/backstage"
	"github.com/writegate/writegate/internal/outline"
)

// door lets this module's other packages in, without exporting a way.
type door = backstage.Door

func (g *Gate) newDoor(secrets []string) door {
	return backstage.NewDoor(backstage.Parts{
		Store: g.store, Log: g.log, Redactor: g.redactor, Turns: g.turns.engine, Outline: g.outline, Coded: completed,
		Forget: g.forget, Watch: &g.watch, Breakers: g.breakers,
		Secrets: func() []string { return secrets }, RevokeCookie: g.revokeCookie,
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
	// A stream adds checks of its own around its action, which a rehearsal would miss.
	if _, ok := zero.(*outputOf[permitted]); ok {
		return
	}
	auth, csrf := a.spec.Authentication, a.spec.CSRF
	a.gate.defined.Store([2]string{"action", a.spec.Name}, outline.Action{
		Name: a.spec.Name, Spec: &a.spec, Authorize: authorize, Zero: zero,
		AuthOptional: auth.optional, AuthNone: auth.none, AuthReason: auth.reason,
		CSRFOff: csrf.off, CSRFReason: csrf.reason,
	})
}

func (g *Gate) outline() outline.Gate {
	var actions []outline.Action
	for _, value := range g.defined.Range {
		if action, ok := value.(outline.Action); ok {
			actions = append(actions, action)
		}
	}
	slices.SortFunc(actions, func(a, b outline.Action) int { return strings.Compare(a.Name, b.Name) })
	config := g.config
	config.Messages = g.messages.custom // The application may have changed its own map since.
	return outline.Gate{Config: config, Actions: actions}
}
