// Package backstage lets this module's other packages reach the parts of a gate,
// without the root package exporting them.
package backstage

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/writegate/writegate/internal/breaker"
	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/outline"
	"github.com/writegate/writegate/internal/redact"
	"github.com/writegate/writegate/internal/turn"
	"github.com/writegate/writegate/internal/watch"
)

// Parts are those of one gate.
type Parts struct {
	Store    driver.Store
	Log      *slog.Logger
	Redactor redact.Redactor
	Turns    *turn.Engine
	Breakers *breaker.Set
	Watch    *watch.Slot
	// Outline describes the actions that are defined by now.
	Outline func() outline.Gate
	// Coded completes a refusal, or one of the store's errors, to a *writegate.Error.
	// It leaves any other error as it is.
	Coded func(error) error
	// Forget drops what the gate remembers in this process, and would expire by its clock.
	Forget func()
	// Secrets is a function, so that printing a gate does not show them.
	Secrets func() []string
	// RevokeCookie ends the session whose cookie a request has, if any.
	RevokeCookie func(context.Context, http.Header) error
}

// Door is embedded in writegate.Gate.
type Door struct{ behind Parts }

// NewDoor hides the parts.
func NewDoor(p Parts) Door { return Door{p} }

func (d *Door) open() Parts { return d.behind }

// Of returns the parts of a *writegate.Gate.
func Of(gate interface{ open() Parts }) Parts { return gate.open() }
