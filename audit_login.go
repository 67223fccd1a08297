package writegate

import (
	"net/http"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/web"
)

// nameLogin puts whom the call has logged in into its audit row. A caller who was
// someone else before stays the row's actor, so that nobody hides behind another's name.
// It reports false if the row has no room.
func nameLogin(row *store.Audit, actor Actor) bool {
	switch {
	case row.Actor.ID == "" || row.Actor == store.Actor(actor):
		row.Actor = store.Actor(actor)
	case row.ResourceType == "":
		row.ResourceType, row.ResourceID = "actor", actor.String()
	default:
		return false
	}
	return true
}

// addLogin names a login by Execute in the row of its action, which may be nil.
func (r *run) addLogin(row *store.Audit) {
	if actor := r.progress.login.Load(); actor != nil && row != nil && nameLogin(row, *actor) {
		r.progress.login.Store(nil)
	}
}

// auditLogin records a login that the action's own row does not name.
func (r *run) auditLogin() {
	actor := r.progress.login.Load()
	if actor == nil || r.spec.Audit.Off {
		return
	}
	row := r.auditRow("committed", "")
	row.Action, row.ResourceType, row.ResourceID = "writegate.login", "", ""
	nameLogin(&row, *actor)
	r.gate.failures.add(store.NoTenant, row)
}

// auditLoginOutside records a login that no action has made. Like a refusal, it must not
// wait for SQLite's write lock.
func (g *Gate) auditLoginOutside(r *http.Request, action string, actor store.Actor) {
	if !g.life.enter() {
		return
	}
	defer g.life.work.Done()
	g.failures.add(store.NoTenant, store.Audit{
		RequestID: input.RequestID(r.Header.Get("X-Request-Id")), Action: action, Actor: actor,
		Outcome: "committed", AddressHash: g.addressHash(web.AddressOf(r, g.config.TrustedProxies)),
	})
}
