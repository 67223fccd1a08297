package writegate

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/secret"
	"github.com/writegate/writegate/internal/session"
	"github.com/writegate/writegate/internal/store"
)

// identify is stage 3.
func (r *run) identify(ctx context.Context) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	token, err := r.credentials(ctx)
	if err != nil {
		return err
	}
	if token == "" {
		actor := r.request.Actor
		if err := cmp.Or(actor.check(), r.checkAuthenticated(actor, CodeAuthenticationRequired)); err != nil {
			return err
		}
		r.setActor(actor)
	}
	if r.assumeKnown(token) {
		return nil
	}
	return r.lookUp(ctx, token)
}

// lookUp asks the store about the caller, who has either a token or an actor.
func (r *run) lookUp(ctx context.Context, token string) error {
	r.progress.note(func(p *progress) { p.identifying = true })
	found, err := r.gate.store.Identify(ctx, r.lookup(token))
	if err != nil {
		return err
	}
	r.progress.note(func(p *progress) { p.identifying = false })
	r.remember(token, found)
	if token != "" {
		return r.identifySession(ctx, token, found)
	}
	return r.checkRules(found.Rules)
}

func (r *run) lookup(token string) store.Lookup {
	if token != "" {
		return r.gate.sessions.Lookup(token, r.request.Address)
	}
	return store.Lookup{Actor: store.Actor(r.call.actor), Address: r.request.Address}
}

// credentials asks the application's authenticator, and returns the session
// token if it is the cookie's turn.
func (r *run) credentials(ctx context.Context) (token string, err error) {
	w := r.web
	if w == nil || r.spec.Authentication.none {
		return "", nil
	}
	if w.Authenticate != nil {
		identity, err := w.authenticate(ctx, r.call)
		if err != nil {
			return "", r.call.conceal(ctx, err, http.StatusUnauthorized)
		}
		if identity.Actor.ID != "" {
			w.exchange.PassOrigin() // Credentials stand in for a missing origin.
			r.request.Actor, r.request.Tenant = identity.Actor, identity.Tenant
			return "", nil
		}
	}
	if !r.spec.CSRF.off {
		token = r.gate.sessionToken(w.Header)
	}
	// An API client that forgot its credentials should hear that, not about origins.
	if w.noOrigin && (token != "" || r.spec.Authentication.optional) {
		return "", fail(CodeOriginNotAllowed, nil)
	}
	return token, nil
}

// authenticate logs a plain error, since an outage that is answered with 401 logs
// users out and shows nowhere else. Anyone can cause one, so the lines are rationed.
func (w *webRequest) authenticate(ctx context.Context, c *Call) (Identity, error) {
	identity, err := w.Authenticate(w.message.In(w.cleanups.In(ctx)), w.body)
	if unclassified(err) && c.gate.failures.quota.Add("authenticator "+c.action) {
		c.gate.log.WarnContext(ctx, "writegate: an authenticator's error has no code, and is answered with 401; "+
			"wrap CodeStoreUnavailable for an outage, or CodeAuthenticationRequired for bad credentials",
			"action", c.action, "request_id", c.requestID,
			"error", secret.WithoutRequest(input.Clip(err.Error(), 1000), w.Header, w.Query, w.body))
	}
	return identity, orElse(err, CodeAuthenticationRequired)
}

func (r *run) identifySession(ctx context.Context, token string, found store.Identity) error {
	s := found.Session
	if reason := deadSession(s); reason != "" {
		r.call.clearCookie()
		if err := r.checkAuthenticated(Actor{}, reason); err != nil {
			return err
		}
		return r.checkRules(slices.DeleteFunc(found.Rules, func(rule store.Rule) bool { return rule.Kind == store.ActorBlock }))
	}
	r.useSession(s)
	r.noteSession()
	if err := cmp.Or(r.checkCSRF(s.ID), r.checkRules(found.Rules)); err != nil {
		return err
	}
	r.rotate(ctx, s, token)
	return nil
}

func (r *run) useSession(s *store.Session) {
	r.call.session, r.call.actor = s.ID, Actor(s.Actor)
	r.call.locale = cmp.Or(r.request.Locale, r.gate.messages.Match(s.Locale), r.call.locale)
}

// noteSession lets the answer show a session that the store has confirmed.
func (r *run) noteSession() {
	c, csrf := r.call, r.gate.sessions.CSRFToken(r.call.csrfSubject(r.call.session))
	r.progress.note(func(p *progress) {
		p.report.Actor, p.report.Meta.Locale, p.report.Meta.CSRFToken = c.actor, c.locale, csrf
	})
}

func deadSession(s *store.Session) Code {
	switch {
	case s == nil:
		return CodeAuthenticationRequired
	case s.Revoked:
		return CodeSessionRevoked
	case s.Expired, s.Replaced && !s.InGrace:
		return CodeSessionExpired
	}
	return ""
}

// rotate cannot fail the request: the old token still works.
func (r *run) rotate(ctx context.Context, s *store.Session, token string) {
	ctx, cancel := context.WithTimeout(ctx, r.spec.Timeout/4)
	defer cancel()
	successor, err := r.gate.sessions.Successor(ctx, s, token)
	if err != nil {
		r.gate.log.WarnContext(ctx, "writegate: a session was not rotated", "request_id", r.call.requestID, "error", err)
	}
	if successor != "" {
		cookie := r.gate.sessionCookie(successor, s.Remaining)
		r.progress.note(func(p *progress) { p.report.Meta.Cookie = cookie })
	}
}

func (r *run) checkAuthenticated(actor Actor, reason Code) error {
	if actor.ID == "" && r.spec.Authentication.required() {
		return fail(reason, nil)
	}
	return nil
}

func (r *run) setActor(actor Actor) {
	if actor.ID == "" {
		return
	}
	r.call.actor = Actor{strings.Clone(actor.Kind), strings.Clone(actor.ID)}
	r.progress.note(func(p *progress) { p.report.Actor = r.call.actor })
}

// checkRules puts blocks before maintenance, which would invite a blocked caller to retry.
func (r *run) checkRules(rules []store.Rule) (refusal error) {
	if r.spec.WhileBlocked {
		rules = slices.DeleteFunc(slices.Clone(rules), func(rule store.Rule) bool { return rule.Kind != store.Maintenance })
	}
	for _, rule := range rules {
		if rule.Kind != store.Maintenance {
			return r.call.blocked(rule)
		}
		if !r.spec.DuringMaintenance && (!r.call.IsOwner() || !rule.AllowOwners && !r.spec.Operator) {
			refusal = ruleError(rule)
		}
	}
	return refusal
}

// blocked keeps a block's reason from a tenant's origin. It may tell of what the visitor did
// in another tenant, and is not for that page's visitors either.
func (c *Call) blocked(rule store.Rule) *Error {
	if c.originTenant != "" {
		rule.Reason = ""
	}
	return ruleError(rule)
}

func ruleError(rule store.Rule) *Error {
	if rule.Kind == store.Freeze {
		return frozenError(store.ErrFrozen)
	}
	e := fail(CodeBlocked, nil)
	if rule.Kind == store.Maintenance {
		e = fail(CodeMaintenance, nil)
	}
	e.Details = map[string]any{"reason": rule.Reason}
	if !rule.Until.IsZero() {
		e.Details["until"] = rule.Until.UTC()
		if e.Retryable {
			e.RetryAfter = max(time.Until(rule.Until), time.Second)
		}
	}
	return e
}

// assumption saves stage 3 its round trip. A caller who was in good standing
// last time goes on to stage 4, and the store confirms that with the admission.
// No handler runs and no answer leaves before it has.
type assumption struct {
	token string
	// before is the call as stage 3 found it.
	before Call
}

func (r *run) knownAs(token string) session.Caller {
	return session.CallerOf(token, store.Actor(r.call.actor), r.request.Address)
}

func (r *run) remember(token string, found store.Identity) {
	known, s := r.gate.knownCallers, found.Session
	switch {
	case known == nil:
	case len(found.Rules) > 0, token != "" && deadSession(s) != "":
		known.Remove(r.knownAs(token))
	case token == "":
		known.Add(r.knownAs(token), nil, time.Hour)
	default:
		known.Add(r.knownAs(token), s, r.gate.sessions.UntilRotation(s, token))
	}
}

// assumeKnown reports whether the look-up can wait.
func (r *run) assumeKnown(token string) bool {
	// With a dead session such an action would have to start again, anonymously.
	if r.gate.knownCallers == nil || token != "" && r.spec.Authentication.optional {
		return false
	}
	s, ok := r.gate.knownCallers.Get(r.knownAs(token))
	if !ok || s != nil && r.checkCSRF(s.ID) != nil {
		return false
	}
	r.assumed = &assumption{token, *r.call}
	if s != nil {
		r.useSession(s)
	}
	return true
}

// withCallerConfirmed runs the admission. If the caller is only assumed, it sends the
// look-up along. Should the store have news of the caller, it has admitted nothing:
// the look-up is then done in full, and the admission repeated.
func (r *run) withCallerConfirmed(ctx context.Context, admit func(*store.Lookup) (store.Admission, error)) (store.Admission, error) {
	if r.assumed == nil {
		return admit(nil)
	}
	token := r.assumed.token
	r.progress.note(func(p *progress) { p.identifying = true })
	a, err := admit(new(r.lookup(token)))
	if a.Verdict == "" {
		return a, err
	}
	r.progress.note(func(p *progress) { p.identifying = false })
	if a.Verdict != store.Unclear {
		if r.assumed = nil; token != "" {
			r.noteSession()
		}
		return a, err
	}
	if err := cmp.Or(err, r.confirm(ctx)); err != nil {
		return a, err
	}
	return admit(nil)
}

// confirm does the look-up that was put off. If it refuses the caller, the call
// is again what stage 3 would have left.
func (r *run) confirm(ctx context.Context) error {
	assumed, located := r.assumed, r.call
	r.assumed, r.call = nil, &assumed.before
	if err := r.lookUp(ctx, assumed.token); err != nil {
		r.progress.note(func(p *progress) { p.report.Stage, p.report.Tenant, p.report.Resource = "identify", "", Resource{} })
		return err
	}
	r.call = located
	return nil
}

// confirmRefusal keeps a caller who is no longer welcome from learning what
// stage 4 thought of the request.
func (r *run) confirmRefusal(ctx context.Context, refusal error) error {
	switch {
	case r.assumed == nil:
		return refusal
	case ctx.Err() == nil && !errors.Is(refusal, store.ErrUnavailable):
		return cmp.Or(r.confirm(ctx), refusal)
	}
	r.call = &r.assumed.before
	// Whatever the application added to the error stays here too.
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return fail(CodeStoreUnavailable, errors.New(refusal.Error())).after(time.Second)
}
