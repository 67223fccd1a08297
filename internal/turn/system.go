package turn

import "github.com/writegate/writegate/internal/store"

// Origin returns the code and the input that this run began with, whatever has been
// done to the turn's row since.
func (r *Run) Origin() (store.Definition, string) { return r.program.Definition, r.turn.Input }

// Forbid parks the turn at a step that it may not take.
func (r *Run) Forbid(name string, cause error) error { return r.misuse(r.prefix+name, cause) }
