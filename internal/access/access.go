// Package access is the one door from this module's other packages into a gate, so
// that the root package exports none of its parts. The root imports it, so it cannot
// name the root's types.
package access

import (
	"context"
	"log/slog"
	"net/http"
	"reflect"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/schedule"
	"github.com/writegate/writegate/internal/secret"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/stream"
	"github.com/writegate/writegate/internal/trace"
	"github.com/writegate/writegate/internal/turn"
)

// Door is embedded in a public type, and hides a T there.
type Door[T any] struct{ behind T }

// NewDoor hides a value.
func NewDoor[T any](behind T) Door[T] { return Door[T]{behind} }

func (d Door[T]) open() T { return d.behind }

// Of returns the Parts of a *writegate.Gate, the OpenStream of a *writegate.Stream, or the
// further methods of an *operator.Desk.
func Of[T any](public interface{ open() T }) T { return public.open() }

// Parts are those of one gate.
type Parts struct {
	Store    store.Store
	Log      *slog.Logger
	Redactor secret.Redactor
	Turns    *turn.Engine
	Breakers *limit.Breakers
	Tracer   *trace.Slot
	// Scheduler is left to package gatetest if the store is an Interceptor.
	Scheduler *schedule.Scheduler
	// Shares returns what tenants compete for on this node, in no order.
	Shares func() []Share
	// Outline describes the actions that are defined by now.
	Outline func() Outline
	// Coded completes a refusal, or one of the store's errors, to a *writegate.Error.
	// It leaves any other error as it is.
	Coded func(error) error
	// Forget drops what the gate remembers in this process, and would expire by its clock.
	Forget func()
	// AuditLogin records, in the background, a login that no action has made.
	AuditLogin func(r *http.Request, action string, actor store.Actor)
	// Secrets is a function, so that printing a gate does not show them.
	Secrets func() []string
	// RevokeCookie ends the session whose cookie a request has, if any.
	RevokeCookie func(context.Context, http.Header) error
	// Join runs fn in a transaction of the application's. The Holder is a writegate.DB.
	Join func(ctx context.Context, o store.JoinOptions, fn func(context.Context, store.Holder) error) error
}

// Share is the usage of one kind of slot. Name is an action's or a sink's.
type Share struct {
	Kind, Name string
	limit.Usage
}

// OpenStream checks a request's envelope E, and answers with metadata M.
type OpenStream[E, M any] func(ctx context.Context, envelope E, r stream.Request) (*stream.Viewer, M, error)

// Outline is what the console needs to know about a gate.
type Outline struct {
	// Config is the writegate.Config, without its secrets.
	Config any
	// Sessions is false for a gate without Config.Browser or without a secret.
	Sessions bool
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
	// Cookie names the session cookie. It is empty if the action never reads one.
	Cookie string
	// CookieActor looks up whose live session a request's cookie is.
	CookieActor func(context.Context, http.Header) (actor store.Actor, found bool)
}

// ActionOf describes a *writegate.Action, without its Authorize. The root sets it once,
// as it is initialised.
var ActionOf func(action any) Action

// Route is how httpgate serves an action.
type Route struct {
	// Action is the *writegate.Action.
	Action  any
	In, Out reflect.Type
	Status  int
	// These say what the application has replaced.
	Authenticator, Decoder, Responder bool
}

// RouteOf reports false for a handler that is not httpgate's.
func RouteOf(h http.Handler) (r Route, ok bool) {
	if door, ok := h.(interface{ open() Route }); ok {
		r = door.open()
	}
	return r, r.Action != nil
}

// Interceptor is a store that also wants to see what a turn does past the store's
// methods. Only package gatetest has one.
type Interceptor interface {
	// InterceptEffect returns the effect to perform in place of e.
	InterceptEffect(f store.Fence, step string, payload any, e turn.Effect) turn.Effect
	// CommitStep ends the transaction of a TxStep. A wrapped store.Tx would not do:
	// the stores need their own type back.
	CommitStep(ctx context.Context, tx store.Tx, r store.Records) error
}
