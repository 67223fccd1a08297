package writegate

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/web"
)

// A page on one of the service's own origins may call anything. One on a tenant's origin is
// run by that tenant, and has the cookie of a visitor who may belong to others too. So its
// calls are held to that tenant, and their refusals say nothing about another.

// OriginTenant returns the tenant from whose own origin the call came, or "". That tenant
// can read the answer.
func (c *Call) OriginTenant() string { return c.originTenant }

func init() {
	web.AllowedOf = func(of any) *web.Allowed { return of.(interface{ allowed() *web.Allowed }).allowed() }
}

func (g *Gate) allowed() *web.Allowed            { return g.origins }
func (a *Action[In, Out]) allowed() *web.Allowed { return a.erased.gate.origins }

func (r *run) checkOrigin(ctx context.Context) error {
	w, allowed := r.web, r.gate.origins
	origins, needed := w.Header.Values("Origin"), !w.safe() || w.needsOrigin
	switch {
	case !needed && !allowed.HasTenants():
		return nil
	case len(origins) > 1:
		return fail(CodeOriginNotAllowed, nil)
	// Under Referrer-Policy: no-referrer a form names no origin, not even its own.
	case len(origins) == 1 && origins[0] == "null":
		return r.requireOrigin(ctx, web.OwnOrigins(w.Header)...)
	case len(origins) == 1:
		return r.requireOrigin(ctx, origins[0])
	case !needed:
		return r.checkUnnamedOrigin(ctx)
	case r.spec.CSRF.off:
		return nil
	case w.Authenticate != nil && !r.spec.Authentication.none:
		w.noOrigin = true
		return nil
	}
	return fail(CodeOriginNotAllowed, nil)
}

// checkUnnamedOrigin is for a read without an Origin, which a tenant's page has two ways to send.
func (r *run) checkUnnamedOrigin(ctx context.Context) error {
	h := r.web.Header
	// It can embed an answer as an image, script or frame, and learn whether that loaded.
	site := h.Get("Sec-Fetch-Site")
	if (site == "cross-site" || site == "same-site") && h.Get("Sec-Fetch-Dest") != "document" && h.Get("Cookie") != "" {
		page, err := web.OriginOf(h.Get("Referer"))
		if err != nil {
			return fail(CodeOriginNotAllowed, nil)
		}
		return r.requireOrigin(ctx, page.Plain())
	}
	// And it can read whatever its own host answers. A proxy hides the scheme. A host that
	// is nobody's passes, since it may be the service's name behind that proxy.
	_, err := r.findOrigin(ctx, "https://"+h.Get("Host"), "http://"+h.Get("Host"))
	return err
}

func (r *run) requireOrigin(ctx context.Context, candidates ...string) error {
	found, err := r.findOrigin(ctx, candidates...)
	if err == nil && !found {
		return fail(CodeOriginNotAllowed, nil)
	}
	return err
}

// findOrigin reports whether a candidate is allowed. A tenant's holds the call to that tenant.
func (r *run) findOrigin(ctx context.Context, candidates ...string) (found bool, err error) {
	if slices.ContainsFunc(candidates, r.gate.origins.IsOwn) {
		return true, nil
	}
	for _, origin := range candidates {
		tenant, err := r.gate.tenantOfOrigin(ctx, origin)
		switch {
		case err != nil:
			return false, err
		case tenant == "":
			continue
		case r.spec.Operator, r.spec.Scope == NoTenant && !r.spec.AllowTenantOrigins:
			return false, fail(CodeOriginNotAllowed, nil)
		}
		r.call.originTenant, r.web.tenantOrigin = tenant, origin
		r.web.exchange.NoteTenantOrigin()
		return true, nil
	}
	return false, nil
}

func (g *Gate) tenantOfOrigin(ctx context.Context, origin string) (string, error) {
	tenant, err := g.origins.Tenant(ctx, origin)
	if err == nil {
		return tenant, nil
	}
	// Whatever code it has is not for a stranger.
	if err = fmt.Errorf("asking Browser.TenantOrigin: %w", err); task.Panicked(err) {
		return "", fail(CodeInternalError, err)
	}
	return "", fail(CodeStoreUnavailable, err).after(time.Second)
}

// recheckOrigin ends a stream whose origin is no longer its tenant's.
func (c *Call) recheckOrigin(ctx context.Context, origin, tenant string) error {
	if c.originTenant = tenant; tenant == "" {
		return nil
	}
	now, err := c.gate.tenantOfOrigin(ctx, origin)
	if err != nil {
		return err
	}
	return c.checkOriginTenant(now)
}

func (c *Call) checkOriginTenant(tenant string) error {
	if c.originTenant != "" && c.originTenant != tenant {
		return fail(CodeOriginNotAllowed, nil)
	}
	return nil
}

// conceal takes the error of a callback that runs before the tenant is known. To a tenant's origin
// it must look like the refusal for another tenant, or the difference would show what exists there,
// and where the visitor belongs. An outage and the harmless statuses stay as they are.
func (c *Call) conceal(ctx context.Context, err error, harmless ...int) error {
	if err == nil || c.originTenant == "" {
		return err
	}
	switch e := declared(err); {
	case unclassified(err):
		if c.gate.failures.quota.Add("concealed " + c.action) {
			c.gate.log.WarnContext(ctx, "writegate: an error without a code is answered with origin_not_allowed on a tenant's origin",
				"action", c.action, "request_id", c.requestID, "error", input.Clip(err.Error(), 1000))
		}
	case e == nil, e.Status >= http.StatusInternalServerError, slices.Contains(harmless, e.Status):
		return err
	}
	return fail(CodeOriginNotAllowed, nil)
}

// csrfSubject is what the CSRF token that a call is shown stands for. That of a tenant's
// origin is of no use from any other.
func (c *Call) csrfSubject(session string) string {
	if c.originTenant == "" {
		return session
	}
	return session + "\n" + c.originTenant
}
