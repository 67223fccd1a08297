// Package outline lets the console see a gate's actions, without the root package
// exporting them. The root imports it, so it cannot name the root's types.
package outline

// Gate is what a rehearsal needs to know about a gate.
type Gate struct {
	// Config is the writegate.Config, without its secrets.
	Config any
	// Actions are sorted by name.
	Actions []Action
}

// Action is a defined action.
type Action struct {
	Name string
	// Spec points to a struct with the fields of the action's writegate.Spec, and its
	// defaults. Its callbacks are wrapped.
	Spec any
	// Authorize is the application's own function.
	Authorize any
	// Zero is the zero result, wrapped as Spec's Execute returns it.
	Zero any
	// The rest is what a Spec keeps in unexported fields.
	AuthOptional, AuthNone, CSRFOff bool
	AuthReason, CSRFReason          string
}
