package writegate

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/web"
)

// webRequest is an Envelope with what stage 1 has read from it.
type webRequest struct {
	Envelope[anyIn]
	body   []byte
	format input.Format
	// bodyErr is reported after stage 2, so that a foreign origin learns nothing else.
	bodyErr error
	form    url.Values
	// noOrigin: only the application's own authenticator can still let it in.
	noOrigin bool
	// needsOrigin has a GET checked as a write is.
	needsOrigin bool
	// tenantOrigin is the origin for which Browser.TenantOrigin named the call's originTenant.
	tenantOrigin string
	// message is filled in by an authenticator of signed messages.
	message web.Message
	// cleanups remove the files that the authenticator and the decoder have left.
	cleanups web.Cleanups
	// exchange is nil unless httpgate serves the request.
	exchange *web.Exchange
}

// receive is stage 1. It runs in the caller's goroutine, because a request's
// body must not be read once its handler has returned.
func (r *run) receive() {
	r.progress.start = time.Now()
	if r.web != nil {
		r.web.read(r.spec.MaxBody)
		r.request = Request{
			RequestID: r.web.Header.Get("X-Request-Id"),
			Locale:    strings.Join(r.web.Header.Values("Accept-Language"), ","),
			Address:   web.ClientAddress(r.web.Peer, r.web.Header.Values("X-Forwarded-For"), r.gate.config.TrustedProxies),
		}
	}
	r.request.Address = web.PlainAddress(r.request.Address)
	r.request.Locale = r.gate.messages.Match(r.request.Locale)
	r.call = &Call{
		gate: r.gate, progress: &r.progress, action: r.spec.Name,
		requestID: input.RequestID(r.request.RequestID),
		locale:    cmp.Or(r.request.Locale, r.gate.messages.fallback),
	}
	r.progress.report = Report{Action: r.spec.Name, Meta: Meta{RequestID: r.call.requestID, Locale: r.call.locale}}
}

func (w *webRequest) read(limit int64) {
	if w.body, w.bodyErr = readBody(w.Body, w.Header, limit); len(w.body) == 0 {
		return
	}
	if encoding := w.Header.Get("Content-Encoding"); encoding == "" || strings.EqualFold(encoding, "identity") {
		w.format = input.FormatOf(w.Header.Get("Content-Type"))
	}
	if w.format == input.Form {
		w.form, _ = input.ParseForm(string(w.body)) // Stage 4 reports a malformed one.
	}
}

func readBody(body io.Reader, header http.Header, limit int64) ([]byte, error) {
	if body == nil || body == http.NoBody {
		return nil, nil
	}
	tooLarge := func(limit int64) error { return fail(CodeBodyTooLarge, nil).With("limit", limit) }
	if length, _ := strconv.ParseInt(header.Get("Content-Length"), 10, 64); length > limit {
		return nil, tooLarge(limit)
	}
	data, err := io.ReadAll(http.MaxBytesReader(nil, io.NopCloser(body), limit))
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge(over.Limit)
	}
	if err != nil {
		e := invalidField("", Code(input.Malformed))
		e.Cause = err
		return nil, e
	}
	return data, nil
}

// values returns what the request says under a header, or the form field that
// stands in for it.
func (w *webRequest) values(header, field string) []string {
	return slices.Concat(w.Header.Values(header), w.form[field])
}

var methods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}

// checkBrowser is stage 2. Its last check, of the CSRF token, waits for stage 3
// to find the session.
func (r *run) checkBrowser(ctx context.Context) error {
	w := r.web
	if err := context.Cause(ctx); err != nil || w == nil {
		return err
	}
	allowed := methods
	if !r.spec.Transaction.ReadOnly {
		allowed = methods[2:]
	}
	if !slices.Contains(allowed, w.Method) {
		return fail(CodeMethodNotAllowed, nil).With("allow", strings.Join(allowed, ", "))
	}
	if err := r.checkOrigin(ctx); err != nil {
		return err
	}
	if !w.noOrigin {
		w.exchange.PassOrigin()
	}
	return w.bodyErr
}

func (r *run) checkCSRF(session string) error {
	if r.web.safe() {
		return nil
	}
	tokens := r.web.values("X-CSRF-Token", input.CSRFField)
	fits := func(subject string) bool { return r.gate.sessions.CheckCSRF(subject, tokens[0]) }
	if len(tokens) == 0 || !fits(r.call.csrfSubject(session)) && !fits(session) {
		return fail(CodeCSRFInvalid, nil)
	}
	return nil
}

func (w *webRequest) safe() bool {
	return w.Method == http.MethodGet || w.Method == http.MethodHead
}

// permit is stage 4.
func (r *run) permit(ctx context.Context) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	// Before Parse and Tenant too, which may query on the caller's behalf.
	caller := r.caller()
	if wait := r.gate.denials.Wait(caller); wait > 0 {
		return fail(CodeRateLimited, nil).after(wait)
	}
	r.enterAsCaller(caller)
	// Where the credentials name the tenant, Parse need not run for another's origin.
	if r.spec.Scope == InTenant && r.spec.Tenant == nil {
		if err := r.call.checkOriginTenant(r.request.Tenant); err != nil {
			return err
		}
	}
	if r.spec.Operator && !r.call.IsOwner() {
		return fail(CodeOwnerRequired, nil)
	}
	for _, step := range []func(context.Context) error{r.decode, r.parse, r.locate, r.enterByName} {
		// Each calls the application, which may ignore the deadline.
		if err := cmp.Or(step(ctx), context.Cause(ctx)); err != nil {
			return err
		}
	}
	return r.spec.Authorize(ctx, r.call, r.in)
}

// caller names who is calling, for quotas. It is empty if nothing is known.
func (r *run) caller() string {
	return cmp.Or(r.call.actor.String(), web.Subscriber(r.request.Address))
}

func (r *run) decode(ctx context.Context) (err error) {
	w := r.web
	if w == nil {
		return nil
	}
	if w.Decode != nil {
		err = orElse(w.Decode(w.cleanups.In(ctx), w.body, &r.in), CodeInputInvalid)
		err = r.call.conceal(ctx, err, aboutInput...)
	} else {
		err = r.in.decodeBody(w)
	}
	if err == nil {
		err = r.in.decodePath(w)
	}
	if mistake, ok := errors.AsType[*input.Error](err); ok {
		return invalidField(mistake.Field, Code(mistake.Reason))
	}
	if errors.Is(err, input.ErrMediaType) {
		return fail(CodeUnsupportedMediaType, nil)
	}
	return err
}

func (r *run) parse(ctx context.Context) error {
	if r.spec.Parse == nil {
		return nil
	}
	return r.call.conceal(ctx, orElse(r.spec.Parse(ctx, r.call, &r.in), CodeInputInvalid), aboutInput...)
}

// aboutInput are the statuses of refusals that tell a page only about its own request.
var aboutInput = []int{
	http.StatusBadRequest, http.StatusUnauthorized, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity,
}

func (r *run) locate(ctx context.Context) (err error) {
	var tenant string
	if r.spec.Scope == InTenant {
		if tenant = r.request.Tenant; r.spec.Tenant != nil {
			if tenant, err = r.spec.Tenant(ctx, r.call, r.in); err != nil {
				return r.call.conceal(ctx, err)
			}
		}
		if err := cmp.Or(r.call.checkOriginTenant(tenant), checkTenant(tenant)); err != nil {
			return err
		}
	}
	if r.web != nil {
		r.web.exchange.PassTenant()
	}
	var resource Resource
	if r.spec.Resource != nil {
		resource = r.spec.Resource(r.in)
	}
	if err := resource.check(); err != nil {
		return err
	}
	r.call.tenant, r.call.resource = strings.Clone(tenant), resource
	r.progress.note(func(p *progress) { p.report.Tenant, p.report.Resource = r.call.tenant, resource })
	return nil
}

const keyHeader = "Idempotency-Key"

func (r *run) idempotencyKey() (string, error) {
	key := r.request.IdempotencyKey
	if r.web != nil && r.web.message.ID != "" {
		key = r.web.message.ID // No header counts, since the signature covers none.
	} else if r.web != nil {
		for i, value := range r.web.values(keyHeader, input.KeyField) {
			value, ok := unquoteKey(value)
			if !ok {
				return "", invalidField(keyHeader, Code(input.Malformed))
			}
			if i > 0 && value != key {
				return "", invalidField(keyHeader, Code(input.Repeated))
			}
			key = value
		}
	}
	if key == "" {
		return "", nil
	}
	err := checkName(keyHeader, key, input.MaxName)
	// Or a tenant's origin could replay a result that was made for another.
	if r.spec.Scope == NoTenant && r.call.originTenant != "" {
		key += "\n" + r.call.originTenant
	}
	return key, err
}

// unquoteKey reads a key as the IETF draft quotes it, or bare as Stripe has it.
func unquoteKey(value string) (string, bool) {
	if value = strings.TrimSpace(value); !strings.HasPrefix(value, `"`) {
		return value, true
	}
	// A Structured Field string has only two of Go's escapes.
	if strings.Contains(strings.NewReplacer(`\\`, "", `\"`, "").Replace(value), `\`) {
		return "", false
	}
	key, err := strconv.Unquote(value)
	return key, err == nil && !strings.ContainsRune(key, '\uFFFD')
}
