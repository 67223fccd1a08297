package session

import (
	"net/netip"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/keyring"
)

// maxRegulars bounds memory at about 20 MB.
const maxRegulars = 50_000

// Regulars are the callers whom the store found in good standing last time. That
// is a guess at its next answer, and never a substitute for it.
type Regulars struct{ seen *lru.Cache[Visitor, regular] }

type regular struct {
	session *driver.Session
	until   time.Time
}

// Visitor is a caller at an address. It is a hash, so no token is kept.
type Visitor [32]byte

// VisitorOf takes a token, or the actor of a caller who has none.
func VisitorOf(token string, actor driver.Actor, address netip.Addr) Visitor {
	if token != "" {
		actor = driver.Actor{}
	}
	return Visitor(keyring.Digest(token, actor.Subject(), string(address.AsSlice())))
}

// NewRegulars returns an empty memory.
func NewRegulars() *Regulars {
	seen, _ := lru.New[Visitor, regular](maxRegulars) // Fails only for a size below 1.
	return &Regulars{seen}
}

// Add remembers a visitor for a while, with its session if it has one.
func (r *Regulars) Add(v Visitor, s *driver.Session, d time.Duration) {
	if s != nil {
		s = &driver.Session{ID: s.ID, Actor: s.Actor, Locale: s.Locale}
	}
	r.seen.Add(v, regular{s, time.Now().Add(d)})
}

// Get returns what was remembered.
func (r *Regulars) Get(v Visitor) (s *driver.Session, ok bool) {
	found, ok := r.seen.Get(v)
	return found.session, ok && time.Now().Before(found.until)
}

// Remove forgets a visitor.
func (r *Regulars) Remove(v Visitor) { r.seen.Remove(v) }

// Clear forgets all visitors.
func (r *Regulars) Clear() { r.seen.Purge() }
