package writegate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/stream"
	"github.com/writegate/writegate/internal/web"
)

// StreamSpec describes who may watch which of a tenant's channels. Name and
// Authorize are required. The fields that a Spec has too mean the same here.
type StreamSpec[In any] struct {
	Name               string
	Authentication     Authentication
	Scope              Scope
	AllowTenantOrigins bool
	Parse              func(context.Context, *Call, *In) error
	Tenant             func(context.Context, *Call, In) (string, error)
	// RateLimit counts new streams.
	RateLimit *RateLimit[In]

	// Channel names the stream's only channel. Without it, the client names channels.
	Channel func(In) string
	// Authorize allows one channel by returning nil. It runs for each subscription,
	// and again at intervals, when a refusal closes the stream.
	Authorize func(ctx context.Context, call *Call, in In, channel string) error
	// RecheckEvery is the longest time between two runs of the application's
	// authenticator, Browser.TenantOrigin, the policy and Authorize. Default 30
	// seconds. The session is checked every second.
	RecheckEvery time.Duration

	// Live adds the live events of its channels: those of Turn.Publish, and those
	// emitted as Live.
	Live bool
}

// streamDoor lets package realtime in, without exporting a way.
type streamDoor[In any] = access.Door[access.OpenStream[Envelope[In], Meta]]

// Stream is a checked StreamSpec. Package realtime serves it.
type Stream[In any] struct {
	streamDoor[In]
	spec StreamSpec[In]
	// action runs the checks, so that streams and actions have one set of rules.
	action *Action[In, permitted]
}

// permitted is what the checks of a stream have found.
type permitted struct {
	actor                         Actor
	session, tenant, originTenant string
}

// DefineStream checks a StreamSpec and returns its stream. Streams and actions
// share their names.
func DefineStream[In any](g *Gate, s StreamSpec[In]) (*Stream[In], error) {
	m := &mistakes{subject: fmt.Sprintf("stream %q", s.Name)}
	m.addIf(s.Authorize == nil, "Authorize", "is missing")
	m.duration("RecheckEvery", s.RecheckEvery)
	if err := m.err(); err != nil {
		return nil, err
	}
	action, err := Define(g, Spec[In, permitted]{
		Name: s.Name, Authentication: s.Authentication, Scope: s.Scope, Parse: s.Parse, Tenant: s.Tenant, RateLimit: s.RateLimit,
		AllowTenantOrigins: s.AllowTenantOrigins,
		Authorize:          Anyone[In], // Each use puts in its own, which knows the channels.
		Breaker:            Breaker[In]{Off: true},
		Transaction:        Transaction[In, permitted]{ReadOnly: true, None: true},
		Execute: func(_ context.Context, c *Call, _ In) (permitted, error) {
			return permitted{c.actor, c.session, c.tenant, c.originTenant}, nil
		},
	})
	if err != nil {
		return nil, err
	}
	st := &Stream[In]{spec: s, action: action}
	st.streamDoor = access.NewDoor[access.OpenStream[Envelope[In], Meta]](st.open)
	return st, nil
}

func (s *Stream[In]) authorize(ctx context.Context, c *Call, in In, channels []string) error {
	for _, channel := range channels {
		if err := checkName("channel", channel, input.MaxChannel); err != nil {
			return err
		}
		if s.spec.Channel != nil && channel != s.spec.Channel(in) {
			return Deny(codeDenied)
		}
		if err := s.spec.Authorize(ctx, c, in, channel); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stream[In]) open(ctx context.Context, e Envelope[In], req stream.Request) (*stream.Viewer, Meta, error) {
	action, channels := *s.action.erased, slices.Compact(slices.Sorted(slices.Values(req.Channels)))
	action.spec.Authorize = eraseCheck(func(ctx context.Context, c *Call, in In) error {
		switch {
		case len(channels) > 0:
		case s.spec.Channel == nil:
			return invalidField("channel", codeRequired)
		default:
			channels = []string{s.spec.Channel(in)}
		}
		return s.authorize(ctx, c, in, channels)
	})
	r := &run{action: &action, web: eraseEnvelope(e), in: &typedIn[In]{decoder: s.action.decoder}}
	// A handshake is a GET, but no browser keeps a foreign page from a WebSocket.
	r.web.needsOrigin = req.NeedOrigin || len(e.Header.Values("Origin")) > 0
	r.web.exchange = web.TakeExchange(ctx)
	res, err := s.action.finish(ctx, r)
	if err != nil {
		return nil, res.Meta, err
	}
	p := res.Value
	again := Request{Actor: p.actor, Tenant: r.request.Tenant, Address: r.request.Address, RequestID: res.Meta.RequestID, Locale: res.Meta.Locale}
	viewer, err := action.gate.events.hub.Open(ctx, stream.Grant{
		Tenant: store.StoredTenant(p.tenant), Session: p.session, Caller: cmp.Or(p.actor.String(), web.Subscriber(again.Address)),
		Permit: s.recheck(p, *asIn[In](r.in), again, r.web), RecheckEvery: cmp.Or(s.spec.RecheckEvery, 30*time.Second), Live: s.spec.Live,
	}, channels, req.Cursor)
	return viewer, res.Meta, err
}

// recheck does without the cookie, whose token may have been rotated since.
func (s *Stream[In]) recheck(p permitted, in In, req Request, w *webRequest) func(context.Context, []string) error {
	return func(ctx context.Context, channels []string) error {
		action := *s.action.erased
		action.spec.RateLimit = nil
		// The input is parsed already. This restores the caller instead.
		action.spec.Parse = func(ctx context.Context, c *Call, _ *anyIn) error {
			if err := c.recheckOrigin(ctx, w.tenantOrigin, p.originTenant); err != nil {
				return err
			}
			if c.session = p.session; p.session != "" || p.actor.ID == "" {
				return nil
			}
			identity, err := w.authenticate(ctx, c)
			if err == nil && identity != (Identity{Actor: req.Actor, Tenant: req.Tenant}) {
				return fail(CodeAuthenticationRequired, errors.New("the credentials no longer name the same caller"))
			}
			return err
		}
		action.spec.Authorize = func(ctx context.Context, c *Call, _ anyIn) error {
			if c.tenant != p.tenant {
				return Deny(codeDenied)
			}
			return s.authorize(ctx, c, in, channels)
		}
		_, err := (&run{action: &action, request: req, in: &typedIn[In]{value: in}}).pipeline(ctx)
		return err
	}
}
