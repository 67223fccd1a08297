package simulate

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/writegate/writegate"
)

// handlerFails is no flag. It is how the breaker gets opened.
const handlerFails Condition = "handler fails"

// A scenario is one simulated call. It travels in the context.
type scenario struct {
	conditions []Condition
	caller     writegate.Actor
	session    string
	// expire ends the call's context, which the gate treats as it does a timeout.
	// A real one could pass too early on a busy machine.
	expire func()
	report writegate.Report
}

type scenarioKey struct{}

func scenarioOf(ctx context.Context) *scenario { return ctx.Value(scenarioKey{}).(*scenario) }

func (s *scenario) has(anyOf ...Condition) bool {
	return slices.ContainsFunc(anyOf, func(c Condition) bool { return slices.Contains(s.conditions, c) })
}

type observer struct{}

func (observer) Observe(ctx context.Context, r writegate.Report) {
	if !r.Late {
		scenarioOf(ctx).report = r
	}
}

// scripted gives an inert Spec the callbacks that follow a scenario.
func scripted(s spec, anyone bool, deny writegate.Code) spec {
	if s.Scope == writegate.InTenant {
		s.Tenant = func(context.Context, *writegate.Call, nothing) (string, error) { return "tenant", nil }
	}
	s.Resource = func(nothing) writegate.Resource { return writegate.Resource{Type: "type", ID: "id"} }
	s.Authorize = func(ctx context.Context, _ *writegate.Call, _ nothing) error {
		if scenarioOf(ctx).has(PermissionDeny) && !anyone {
			return writegate.Deny(deny)
		}
		return nil
	}
	s.Execute = execute
	s.Timeout = ample
	if i := s.Idempotency; i != nil {
		i.Life = ample
		if i.Scope != nil {
			i.Scope = func(*writegate.Call, nothing) string { return "scope" }
		}
	}
	if s.Lease != nil {
		s.Lease = &writegate.Lease[nothing]{TTL: ample}
	}
	if s.Revision != nil {
		s.Revision.Current = func(ctx context.Context, _ *writegate.Call, _ nothing) (int64, error) {
			if scenarioOf(ctx).has(RevisionStale) {
				return 1, nil
			}
			return 0, nil
		}
	}
	return s
}

func execute(ctx context.Context, _ *writegate.Call, _ nothing) (nothing, error) {
	switch s := scenarioOf(ctx); {
	case s.has(handlerFails):
		return nothing{}, errors.New("a dependency failed")
	case s.has(TimeoutPassed):
		s.expire()
		<-ctx.Done()
	}
	return nothing{}, ctx.Err()
}

// envelope is a good request, but for the scenario's conditions.
func (t *simulator) envelope(s *scenario) writegate.Envelope[nothing] {
	e := writegate.Envelope[nothing]{Method: http.MethodPost, Header: http.Header{}}
	switch {
	case s.has(MethodOptions):
		e.Method = http.MethodOptions
	case s.has(MethodGet), t.spec.Transaction.ReadOnly && !s.has(MethodPost):
		e.Method = http.MethodGet
	}
	switch {
	case s.has(OriginDeny):
		e.Header.Set("Origin", "https://foreign.invalid")
	case !s.has(OriginMissing) && t.browser:
		e.Header.Set("Origin", ownOrigin)
	}
	if s.has(BodyLarge) {
		e.Body = strings.NewReader("")
		e.Header.Set("Content-Length", strconv.FormatInt(t.spec.MaxBody+1, 10))
	}
	if s.has(InputInvalid) {
		e.Query = "unknown=1"
	}
	if !s.has(KeyMissing) {
		e.Header.Set("Idempotency-Key", "key")
	}
	t.addCredentials(&e, s)
	return e
}

func (t *simulator) addCredentials(e *writegate.Envelope[nothing], s *scenario) {
	if !t.cookies {
		e.Authenticate = func(context.Context, []byte) (id writegate.Identity, _ error) {
			if !s.has(SessionMissing, SessionExpired, SessionRevoked) {
				id.Actor = s.caller
			}
			return id, nil
		}
	}
	if t.session.Cookie != nil && !s.has(SessionMissing) {
		e.Header.Set("Cookie", t.session.Cookie.Name+"="+t.session.Cookie.Value)
	}
	switch {
	case s.has(CSRFInvalid):
		e.Header.Set("X-CSRF-Token", "invalid")
	case !s.has(CSRFMissing):
		e.Header.Set("X-CSRF-Token", t.session.CSRFToken)
	}
}
