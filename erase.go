package writegate

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/writegate/writegate/internal/decode"
	"github.com/writegate/writegate/internal/reqhash"
)

// The compiler copies generic code for each pair of types. So the pipeline knows
// an action's In and Out only as input and output, and is compiled once.

// input holds one call's In.
type input interface {
	decodeBody(w *webRequest) error
	decodePath(w *webRequest) error
	hash() ([]byte, error)
}

type inputOf[In any] struct {
	value   In
	decoder *decode.Decoder[In]
}

func (i *inputOf[In]) decodeBody(w *webRequest) error {
	if err := i.decoder.Body(&i.value, w.format, w.body); err != nil {
		return err
	}
	return i.decoder.Query(&i.value, strings.Clone(w.Query))
}

func (i *inputOf[In]) decodePath(w *webRequest) error { return i.decoder.Path(&i.value, w.PathValue) }
func (i *inputOf[In]) hash() ([]byte, error)          { return reqhash.Sum(&i.value) }

func asIn[In any](in input) *In { return &in.(*inputOf[In]).value }

// output holds one attempt's Out.
type output interface {
	encode() ([]byte, error)
	decode(stored []byte) error
}

type outputOf[Out any] struct{ value Out }

func (o *outputOf[Out]) encode() ([]byte, error)    { return json.Marshal(o.value) }
func (o *outputOf[Out]) decode(stored []byte) error { return json.Unmarshal(stored, &o.value) }

func asOut[Out any](out output) Out { return out.(*outputOf[Out]).value }

// spec is a Spec whose types are erased.
type spec Spec[input, output]

// erase returns a copy that shares no memory with s.
func erase[In, Out any](s *Spec[In, Out]) spec {
	t := s.Transaction
	e := spec{
		Name: s.Name, Timeout: s.Timeout, MaxBody: s.MaxBody, Authentication: s.Authentication, CSRF: s.CSRF,
		Scope: s.Scope, Operator: s.Operator, DuringMaintenance: s.DuringMaintenance, Retry: s.Retry,
		Parse: eraseFiller(s.Parse), Tenant: eraseQuery(s.Tenant), Resource: eraseGetter(s.Resource), Authorize: eraseCheck(s.Authorize),
		Breaker: Breaker[input]{s.Breaker.Off, s.Breaker.Faults, s.Breaker.Pause, s.Breaker.Name, eraseKey(s.Breaker.Key)},
		Transaction: Transaction[input, output]{
			t.Isolation, t.ReadOnly, t.None,
			eraseCheck(t.Before), eraseHook(t.BeforeCommit), eraseHook(t.AfterCommit), eraseRollback(t.AfterRollback),
		},
		Execute: eraseExecute(s.Execute), Invalidate: eraseList(s.Invalidate), Events: eraseList(s.Events),
		Audit: Audit[input, output]{s.Audit.Off, s.Audit.Delegated, eraseChanges(s.Audit.Changes), s.Audit.FailClosed},
	}
	if r := s.RateLimit; r != nil {
		e.RateLimit = &RateLimit[input]{r.Limit, r.Window, eraseKey(r.Key)}
	}
	if i := s.Idempotency; i != nil {
		e.Idempotency = &Idempotency[input]{i.Required, i.TTL, i.Life, eraseKey(i.Scope), i.OmitResult}
	}
	if r := s.Revision; r != nil {
		e.Revision = &Revision[input]{eraseGetter(r.Expected), eraseQuery(r.Current), eraseGetter(r.Resource)}
	}
	if l := s.Lease; l != nil {
		e.Lease = &Lease[input]{eraseKey(l.Key), l.TTL, l.RenewEvery, l.Wait}
	}
	return e
}

func eraseEnvelope[In any](e Envelope[In]) *webRequest {
	return &webRequest{Envelope: Envelope[input]{e.Method, e.Header, e.Peer, e.PathValue, e.Query, e.Body, e.Authenticate, eraseFiller(e.Decode)}}
}

// There is one function below for each shape of callback. Each keeps nil as nil.

func eraseFiller[In, From any](f func(context.Context, From, *In) error) func(context.Context, From, *input) error {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, from From, in *input) error { return f(ctx, from, asIn[In](*in)) }
}

func eraseGetter[In, T any](f func(In) T) func(input) T {
	if f == nil {
		return nil
	}
	return func(in input) T { return f(*asIn[In](in)) }
}

func eraseKey[In any](f func(*Call, In) string) func(*Call, input) string {
	if f == nil {
		return nil
	}
	return func(c *Call, in input) string { return f(c, *asIn[In](in)) }
}

func eraseCheck[In any](f func(context.Context, *Call, In) error) func(context.Context, *Call, input) error {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, c *Call, in input) error { return f(ctx, c, *asIn[In](in)) }
}

func eraseQuery[In, T any](f func(context.Context, *Call, In) (T, error)) func(context.Context, *Call, input) (T, error) {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, c *Call, in input) (T, error) { return f(ctx, c, *asIn[In](in)) }
}

func eraseExecute[In, Out any](f func(context.Context, *Call, In) (Out, error)) func(context.Context, *Call, input) (output, error) {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, c *Call, in input) (output, error) {
		out, err := f(ctx, c, *asIn[In](in))
		return &outputOf[Out]{out}, err
	}
}

func eraseHook[In, Out any](f func(context.Context, *Call, In, Out) error) func(context.Context, *Call, input, output) error {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, c *Call, in input, out output) error {
		return f(ctx, c, *asIn[In](in), asOut[Out](out))
	}
}

func eraseRollback[In any](f func(context.Context, *Call, In, error)) func(context.Context, *Call, input, error) {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, c *Call, in input, err error) { f(ctx, c, *asIn[In](in), err) }
}

func eraseList[In, Out, T any](f func(In, Out) []T) func(input, output) []T {
	if f == nil {
		return nil
	}
	return func(in input, out output) []T { return f(*asIn[In](in), asOut[Out](out)) }
}

func eraseChanges[In, Out any](f func(In, Out) (any, error)) func(input, output) (any, error) {
	if f == nil {
		return nil
	}
	return func(in input, out output) (any, error) { return f(*asIn[In](in), asOut[Out](out)) }
}
