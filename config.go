package writegate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"time"

	"github.com/writegate/writegate/internal/session"
	"github.com/writegate/writegate/internal/web"
)

// Environment selects how strict start-up is.
type Environment int

// The environments. Production is the zero value, because it is the safe one.
const (
	Production Environment = iota
	Development
)

// minSecret is the shortest secret in production, in bytes.
const minSecret = 32

// defaultMaxCalls is above an ordinary burst, and about a second of work for a
// small server, so that a call that gets in has time to finish.
const defaultMaxCalls = 1024

// Config holds the settings of a gate. Every field is optional.
type Config struct {
	Environment Environment
	// Secrets key the hashes of tokens, requests and addresses. The first is the
	// current one. To rotate, put a new one first, and keep the old one until its
	// sessions and idempotency keys have expired.
	Secrets []string
	// Browser turns on cookie sessions and names the allowed origins.
	Browser *Browser
	// Owners may call Operator actions.
	Owners []Actor
	// TrustedProxies are the peers whose X-Forwarded-For counts.
	TrustedProxies []netip.Prefix

	// Locale is the language for callers who ask for none. Default "en".
	Locale string
	// Messages override the built-in messages or add languages, by language tag
	// and code.
	Messages map[string]map[Code]string
	// RedactKeys are hidden in audit rows, besides the secret-looking ones.
	RedactKeys []string
	// AuditRetention is how long audit rows are kept. Default 400 days. Of several
	// nodes with the owner role, the shortest retention wins.
	AuditRetention time.Duration

	// WithoutRLS accepts, in production, a store that does not keep tenants apart.
	// Every query must then filter on current_tenant().
	WithoutRLS bool
	// LateLimit is how long work may run on past its deadline. Default 5 minutes
	// on PostgreSQL, and 2 seconds on SQLite, where it holds the only write lock.
	// Spec.LateLimit overrides it.
	LateLimit time.Duration
	// DenialsPerMinute is how often one process denies a caller before it answers
	// rate_limited without asking Authorize. Default 60.
	DenialsPerMinute int
	// MaxCalls is how many authorized calls of one action may be in progress in this
	// process, waiting or running; as many again may be on their way through Authorize.
	// One more gets store_unavailable at once. Keep it below what the action can serve
	// within its Timeout. While several tenants call, about a seventh of it is kept for
	// those that have few calls or none. Default 1,024, with that reserve on top.
	MaxCalls int
	// MaxCallsPerTenant is how many of them one tenant may have. With MaxCalls set too,
	// there is no reserve. By default a lone tenant may have all.
	MaxCallsPerTenant int
	// MaxCommitBytes bounds the JSON of all events and turn inputs of one call or
	// TxStep, which stay in memory until its commit. Emit or Start fails at the one that
	// passes it. By default only their numbers and single sizes are limited.
	MaxCommitBytes int64

	// Logger defaults to slog.Default().
	Logger   *slog.Logger
	Observer Observer
	// Limiter, if set, keeps the rate limits instead of the store.
	Limiter Limiter

	Turns  TurnConfig
	Events EventConfig
}

// Browser holds the settings for callers with cookies.
type Browser struct {
	// BaseURL is where users reach the service. Its origin is allowed.
	BaseURL string
	// Origins are further allowed origins, such as "https://app.example.com".
	Origins []string
	// TenantOrigin admits the domains that tenants run. It gets any other origin, in lower case
	// and without a default port, and returns its tenant, or "" to refuse it. An error becomes
	// store_unavailable. It is asked for each request and each recheck of a stream.
	//
	// With it, reads are checked too. A tenant's origin reaches only that tenant, no Operator
	// action, and no NoTenant action without Spec.AllowTenantOrigins.
	TenantOrigin func(ctx context.Context, origin string) (tenant string, err error)
	// SameSite is the session cookie's. Default Lax. Pages on another site need None, with
	// which the cookie is Secure in development too.
	SameSite http.SameSite
	// SessionLife is a session's absolute life. Default 7 days.
	SessionLife time.Duration
	// SessionIdle ends a session that is not used. Default 24 hours.
	SessionIdle time.Duration
	// RotateEvery is the age at which a token is replaced. Default 15 minutes.
	RotateEvery time.Duration
	// RotationGrace is how long a replaced token works after its successor's first
	// use. Default 60 seconds.
	RotationGrace time.Duration
	// MaxSessions is the cap for one actor; a login beyond it ends the oldest. Default 10.
	MaxSessions int
}

// mistakes gathers what is wrong with a declaration, so that one run shows it all.
type mistakes struct {
	subject string
	list    []error
}

func (m *mistakes) add(field, format string, args ...any) {
	m.list = append(m.list, fmt.Errorf("writegate: %s: %s %s", m.subject, field, fmt.Sprintf(format, args...)))
}

func (m *mistakes) addIf(wrong bool, field, problem string) {
	if wrong {
		m.add(field, "%s", problem)
	}
}

// duration accepts zero, for the default. A tiny value is a bare number that
// was meant as seconds.
func (m *mistakes) duration(field string, d time.Duration) {
	m.addIf(d != 0 && d < time.Millisecond, field, "must be at least a millisecond; write it as, say, 5 * time.Second")
}

func (m *mistakes) err() error { return errors.Join(m.list...) }

// Validate reports every mistake in the settings. New calls it.
func (c Config) Validate() error {
	m := &mistakes{subject: "Config"}
	m.addIf(c.Environment != Production && c.Environment != Development, "Environment", "must be Production or Development")
	for i, secret := range c.Secrets {
		field := fmt.Sprintf("Secrets[%d]", i)
		m.addIf(secret == "", field, "is empty")
		m.addIf(secret != "" && len(secret) < minSecret && c.Environment == Production, field,
			"is under 32 bytes, which production refuses; make one with: openssl rand -base64 32")
	}
	for i, owner := range c.Owners {
		m.addIf(owner.ID == "" || owner.check() != nil, fmt.Sprintf("Owners[%d]", i), `needs a kind and an id, as in writegate.User("42")`)
	}
	for i, p := range c.TrustedProxies {
		m.addIf(!p.IsValid(), fmt.Sprintf("TrustedProxies[%d]", i), "is not an address range")
	}
	m.duration("LateLimit", c.LateLimit)
	m.duration("AuditRetention", c.AuditRetention)
	m.addIf(c.DenialsPerMinute < 0, "DenialsPerMinute", "is negative")
	m.addIf(c.MaxCalls < 0, "MaxCalls", "is negative")
	m.addIf(c.MaxCallsPerTenant < 0, "MaxCallsPerTenant", "is negative")
	m.addIf(c.MaxCommitBytes < 0, "MaxCommitBytes", "is negative")
	c.checkLanguages(m)
	c.Turns.check(m)
	c.Events.check(m)
	if c.Browser != nil {
		m.addIf(len(c.Secrets) == 0, "Secrets", "is empty, but Browser needs a secret for its sessions")
		c.Browser.check(m, c.Environment)
	}
	return m.err()
}

func (c Config) checkLanguages(m *mistakes) {
	for name := range c.Messages {
		if _, err := web.CanonicalLanguage(name); err != nil {
			m.add("Messages", "has %q, which is not a language tag", name)
		}
	}
	if newCatalog(c).fallback == "" {
		m.add("Locale", "is %q, which has no messages; use en or tr, or add it to Messages", c.Locale)
	}
}

func (b *Browser) check(m *mistakes, env Environment) {
	checkOrigin := func(field string, o web.Origin, err error) {
		if err != nil {
			m.add(field, "is not valid: %v", err)
		} else if err := o.Public(); err != nil && env == Production {
			m.add(field, "is refused in production: %v", err)
		}
	}
	base, err := web.OriginOf(b.BaseURL)
	checkOrigin("Browser.BaseURL", base, err)
	for i, s := range b.Origins {
		o, err := web.ParseOrigin(s)
		checkOrigin(fmt.Sprintf("Browser.Origins[%d]", i), o, err)
	}
	m.addIf(b.SameSite != 0 && (b.SameSite < http.SameSiteLaxMode || b.SameSite > http.SameSiteNoneMode), "Browser.SameSite",
		"must be http.SameSiteLaxMode, SameSiteStrictMode or SameSiteNoneMode")
	m.duration("Browser.SessionLife", b.SessionLife)
	m.duration("Browser.SessionIdle", b.SessionIdle)
	m.duration("Browser.RotateEvery", b.RotateEvery)
	m.duration("Browser.RotationGrace", b.RotationGrace)
	m.addIf(b.MaxSessions < 0, "Browser.MaxSessions", "is negative")
}

func (b *Browser) policy() session.Policy {
	return session.Policy{
		Life:        cmp.Or(b.SessionLife, 7*24*time.Hour),
		Idle:        cmp.Or(b.SessionIdle, 24*time.Hour),
		RotateEvery: cmp.Or(b.RotateEvery, 15*time.Minute),
		Grace:       cmp.Or(b.RotationGrace, time.Minute),
		Cap:         cmp.Or(b.MaxSessions, 10),
	}
}
