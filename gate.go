package writegate

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/schedule"
	"github.com/writegate/writegate/internal/secret"
	"github.com/writegate/writegate/internal/session"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/trace"
	"github.com/writegate/writegate/internal/turn"
	"github.com/writegate/writegate/internal/web"
)

// Store is a database opened by package sqlite or postgres. No other package can
// implement it.
type Store interface {
	// Close releases the database. A gate never calls it; do so after Gate.Shutdown.
	Close() error
	store.Sealed
}

// Gate runs actions on a store. It is safe for concurrent use.
type Gate struct {
	door
	config   Config
	store    store.Store
	log      *slog.Logger
	messages catalog
	redactor secret.Redactor

	// Without Config.Browser there are no origins and no sessions.
	origins  *web.Allowed
	sessions *session.Manager
	// knownCallers is nil where asking the store costs no round trip.
	knownCallers *session.KnownCallers

	requestKey, addressKey secret.Key

	// rooms has each action's room, by its name.
	rooms    sync.Map
	roomRule limit.Rule
	breakers *limit.Breakers
	denials  *limit.Throttle
	failures *failureLog
	tracer   trace.Slot

	turns     *turn.Engine
	scheduler *schedule.Scheduler
	events    *events

	// systemStarts has the *systemStarts of each open transaction in system mode.
	systemStarts sync.Map

	// defined holds the names that are taken.
	defined sync.Map
	life    *lifecycle
}

// New checks the settings and returns a gate. It starts no goroutine.
func New(s Store, c Config) (*Gate, error) {
	if s == nil {
		return nil, errors.New("writegate: New needs a store from sqlite.Open or postgres.Open")
	}
	if err := c.Validate(); err != nil {
		return nil, err
	}
	g := &Gate{
		store:      store.Unseal(s),
		log:        cmp.Or(c.Logger, slog.Default()),
		messages:   newCatalog(c),
		redactor:   secret.NewRedactor(c.RedactKeys),
		requestKey: secret.NewKey(c.Secrets, "request hash"),
		addressKey: secret.NewKey(c.Secrets, "client address"),
		roomRule:   c.roomRule(),
		origins:    &web.Allowed{},
		breakers:   limit.NewBreakers(),
		life:       newLifecycle(),
	}
	g.config = c.withDefaults(g.store.Traits())
	g.denials = limit.NewThrottle(g.config.DenialsPerMinute, time.Minute)
	g.failures = newFailureLog(g)
	if b := c.Browser; b != nil {
		g.origins = web.NewAllowed(append([]string{b.BaseURL}, b.Origins...), b.TenantOrigin, c.Environment == Production)
		g.sessions = session.NewManager(g.store, c.Secrets, b.policy())
	}
	if g.store.Traits().ChecksCaller {
		g.knownCallers = session.NewKnownCallers()
	}
	g.turns, g.events = newTurns(g), newEvents(g)
	g.scheduler = schedule.New(g.store, g.log, g.turns.Wake)
	g.door = g.newDoor(slices.Clone(c.Secrets))
	if !g.store.Traits().RowSecurity && c.Environment == Development && !c.WithoutRLS {
		g.log.Warn("writegate: this store has no row-level security, so every query must filter on current_tenant(); " +
			"production needs PostgreSQL with a restricted role, or Config.WithoutRLS")
	}
	return g, nil
}

// withDefaults returns a copy with its defaults, which the caller can no longer change.
func (c Config) withDefaults(traits store.Traits) Config {
	c.LateLimit = cmp.Or(c.LateLimit, traits.LateLimit)
	c.DenialsPerMinute = cmp.Or(c.DenialsPerMinute, 60)
	c.MaxCalls = cmp.Or(c.MaxCalls, defaultMaxCalls)
	c.Owners, c.Browser = slices.Clone(c.Owners), clone(c.Browser)
	proxies := make([]netip.Prefix, len(c.TrustedProxies))
	for i, p := range c.TrustedProxies {
		proxies[i] = web.PlainRange(p)
	}
	c.TrustedProxies, c.Secrets = proxies, nil
	return c
}

// Ping reports store_unavailable while the store cannot be reached, and after
// Shutdown has begun. It suits a readiness check.
func (g *Gate) Ping(ctx context.Context) error {
	if g.life.stopping.Err() != nil {
		return classify(errShutDown)
	}
	if err := g.store.Ping(ctx); err != nil {
		return fail(CodeStoreUnavailable, err)
	}
	return nil
}

var errNoRLS = errors.New("this store has no row-level security, which production refuses for work in a tenant; " +
	"give PostgreSQL a restricted role (writegate init), or set Config.WithoutRLS and filter every query on current_tenant()")

// checkIsolation reports whether work may run inside a tenant.
func (g *Gate) checkIsolation() error {
	if g.config.Environment == Production && !g.config.WithoutRLS && !g.store.Traits().RowSecurity {
		return errNoRLS
	}
	return nil
}

// takeName reports whether the name was still free among those of its kind.
func (g *Gate) takeName(kind, name string) bool {
	_, taken := g.defined.LoadOrStore([2]string{kind, name}, true)
	return !taken
}

// storeTimeout bounds the gate's own statements where no caller's deadline does.
const storeTimeout = 5 * time.Second
