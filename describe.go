package writegate

import (
	"slices"
	"strings"

	"github.com/writegate/writegate/internal/outline"
)

func init() {
	outline.Of = func(gate any) outline.Gate { return gate.(*Gate).outline() }
}

// register shows the action to the console.
func (a *Action[In, Out]) register() *Action[In, Out] {
	// A stream adds checks of its own around its action, which a rehearsal would miss.
	if _, ok := any((*Out)(nil)).(interface{ opensStream() }); ok {
		return a
	}
	auth, csrf := a.spec.Authentication, a.spec.CSRF
	a.gate.defined.Store([2]string{"action", a.spec.Name}, outline.Action{
		Name: a.spec.Name, Spec: &a.spec,
		AuthOptional: auth.optional, AuthNone: auth.none, AuthReason: auth.reason,
		CSRFOff: csrf.off, CSRFReason: csrf.reason,
	})
	return a
}

func (*permitted[In]) opensStream() {}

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
