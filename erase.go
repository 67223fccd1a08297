package writegate

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/jsonvalue"
)

// The compiler copies generic code for each pair of types. So the pipeline knows
// an action's In and Out only as anyIn and anyOut, and is compiled once.

// anyIn holds one call's In.
type anyIn interface {
	decodeBody(w *webRequest) error
	decodePath(w *webRequest) error
	hashes() ([][]byte, error)
}

type typedIn[In any] struct {
	value   In
	decoder *input.Decoder[In]
}

func (i *typedIn[In]) decodeBody(w *webRequest) error {
	decoder := i.decoder
	if w.message.ID != "" {
		decoder = decoder.IgnoringUnknown()
	}
	if err := decoder.Body(&i.value, w.format, w.body); err != nil {
		return err
	}
	return i.decoder.Query(&i.value, strings.Clone(w.Query))
}

func (i *typedIn[In]) decodePath(w *webRequest) error { return i.decoder.Path(&i.value, w.PathValue) }
func (i *typedIn[In]) hashes() ([][]byte, error)      { return i.decoder.Hashes(&i.value) }

func asIn[In any](in anyIn) *In { return &in.(*typedIn[In]).value }

// anyOut holds one attempt's Out.
type anyOut interface {
	encode() ([]byte, error)
	decode(stored []byte) error
	// isPlain says that whatever an Out writes decodes again.
	isPlain() bool
	// get returns the Out.
	get() any
}

type typedOut[Out any] struct {
	value Out
	// stored is the JSON under the idempotency key, if there is any.
	stored []byte
	// call made the value. It is nil for a replay.
	call *Call
}

func (o *typedOut[Out]) encode() (_ []byte, err error) {
	o.stored, err = json.Marshal(o.value)
	return o.stored, err
}

func (o *typedOut[Out]) decode(stored []byte) error {
	o.stored = stored
	return jsonvalue.Decode(stored, &o.value)
}

func (o *typedOut[Out]) isPlain() bool { return jsonvalue.IsPlain[Out]() }
func (o *typedOut[Out]) get() any      { return o.value }

func asOut[Out any](out anyOut) Out { return out.(*typedOut[Out]).value }

// spec is a Spec whose types are erased.
type spec Spec[anyIn, anyOut]

// erase returns a copy that shares no memory with s.
func erase[In, Out any](s *Spec[In, Out]) spec {
	t := s.Transaction
	e := spec{
		Name: s.Name, Timeout: s.Timeout, LateLimit: s.LateLimit, MaxBody: s.MaxBody, Authentication: s.Authentication, CSRF: s.CSRF,
		Scope: s.Scope, AllowTenantOrigins: s.AllowTenantOrigins, Operator: s.Operator, DuringMaintenance: s.DuringMaintenance,
		WhileBlocked: s.WhileBlocked, Retry: s.Retry,
		Parse: eraseFiller(s.Parse), Tenant: eraseQuery(s.Tenant), Resource: eraseGetter(s.Resource), Authorize: eraseCheck(s.Authorize),
		Breaker: Breaker[anyIn]{s.Breaker.Off, s.Breaker.Faults, s.Breaker.Pause, s.Breaker.Name, eraseKey(s.Breaker.Key), s.Breaker.IsFault},
		Transaction: Transaction[anyIn, anyOut]{
			t.Isolation, t.ReadOnly, t.None,
			eraseCheck(t.Before), eraseHook(t.BeforeCommit), eraseHook(t.AfterCommit), eraseRollback(t.AfterRollback),
		},
		Execute: eraseExecute(s.Execute), Invalidate: eraseList(s.Invalidate), Events: eraseList(s.Events),
		Audit: Audit[anyIn, anyOut]{s.Audit.Off, s.Audit.Delegated, eraseChanges(s.Audit.Changes), s.Audit.FailClosed},
	}
	if r := s.RateLimit; r != nil {
		e.RateLimit = &RateLimit[anyIn]{r.Limit, r.Window, eraseKey(r.Key), eraseKey(r.Cost)}
	}
	if i := s.Idempotency; i != nil {
		e.Idempotency = &Idempotency[anyIn]{i.Required, i.TTL, i.Life, eraseKey(i.Scope), i.OmitResult}
	}
	if r := s.Revision; r != nil {
		e.Revision = &Revision[anyIn]{eraseGetter(r.Expected), eraseQuery(r.Current), eraseGetter(r.Resource)}
	}
	if l := s.Lease; l != nil {
		e.Lease = &Lease[anyIn]{eraseKey(l.Key), l.TTL, l.RenewEvery, l.Wait}
	}
	return e
}

func eraseEnvelope[In any](e Envelope[In]) *webRequest {
	return &webRequest{Envelope: Envelope[anyIn]{e.Method, e.Header, e.Peer, e.PathValue, e.Query, e.Body, e.Authenticate, eraseFiller(e.Decode)}}
}

// There is one function below for each shape of callback. Each keeps nil as nil.

func eraseFiller[In, From any](f func(context.Context, From, *In) error) func(context.Context, From, *anyIn) error {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, from From, in *anyIn) error { return f(ctx, from, asIn[In](*in)) }
}

func eraseGetter[In, T any](f func(In) T) func(anyIn) T {
	if f == nil {
		return nil
	}
	return func(in anyIn) T { return f(*asIn[In](in)) }
}

func eraseKey[In, T any](f func(*Call, In) T) func(*Call, anyIn) T {
	if f == nil {
		return nil
	}
	return func(c *Call, in anyIn) T { return f(c, *asIn[In](in)) }
}

func eraseCheck[In any](f func(context.Context, *Call, In) error) func(context.Context, *Call, anyIn) error {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, c *Call, in anyIn) error { return f(ctx, c, *asIn[In](in)) }
}

func eraseQuery[In, T any](f func(context.Context, *Call, In) (T, error)) func(context.Context, *Call, anyIn) (T, error) {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, c *Call, in anyIn) (T, error) { return f(ctx, c, *asIn[In](in)) }
}

func eraseExecute[In, Out any](f func(context.Context, *Call, In) (Out, error)) func(context.Context, *Call, anyIn) (anyOut, error) {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, c *Call, in anyIn) (anyOut, error) {
		out, err := f(ctx, c, *asIn[In](in))
		return &typedOut[Out]{value: out, call: c}, err
	}
}

func eraseHook[In, Out any](f func(context.Context, *Call, In, Out) error) func(context.Context, *Call, anyIn, anyOut) error {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, c *Call, in anyIn, out anyOut) error {
		return f(ctx, c, *asIn[In](in), asOut[Out](out))
	}
}

func eraseRollback[In any](f func(context.Context, *Call, In, error)) func(context.Context, *Call, anyIn, error) {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, c *Call, in anyIn, err error) { f(ctx, c, *asIn[In](in), err) }
}

func eraseList[In, Out, T any](f func(In, Out) []T) func(anyIn, anyOut) []T {
	if f == nil {
		return nil
	}
	return func(in anyIn, out anyOut) []T { return f(*asIn[In](in), asOut[Out](out)) }
}

func eraseChanges[In, Out any](f func(In, Out) (any, error)) func(anyIn, anyOut) (any, error) {
	if f == nil {
		return nil
	}
	return func(in anyIn, out anyOut) (any, error) { return f(*asIn[In](in), asOut[Out](out)) }
}
