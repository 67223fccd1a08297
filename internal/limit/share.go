package limit

import (
	"container/list"
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// Rule says how slots are shared out: connections, an action's room, turn workers
// or a sink's channels.
type Rule struct {
	Size int
	// Reserve is how many slots a lone holder leaves free.
	Reserve int
	// Most, unless it is zero, bounds one holder.
	Most int
	// Lends gives the reserve to a tenant that has had the share to itself for aloneAfter.
	Lends bool
}

const aloneAfter = 10 * time.Minute

// Shared keeps about a seventh of size in reserve, and at least one of two or more.
func Shared(size int) Rule {
	return Rule{Size: size, Reserve: min((size+9)/10+size/20, size-1)}
}

// allows reports whether a holder of held slots may take one of those that are free.
// Two thirds of the reserve are only for those who hold nothing, so that many holders
// can hang before a newcomer has to wait. The rest lets a newcomer have more than one.
func (r Rule) allows(free, held int) bool {
	if held == 0 {
		return free > 0
	}
	return (r.Most == 0 || held < r.Most) && free > min(r.Reserve, r.Reserve-r.Reserve/3+held-1)
}

// Holder is whom a slot counts against. The zero value is someone else each time.
type Holder struct {
	Tenant string
	// Work tells apart what must not wait behind the tenant's other work. Without a
	// tenant it names a caller.
	Work string
}

// Share hands out slots by a Rule. Holders that wait are served in rotation, and each
// holder's waiters in order. It remembers only those who hold or wait.
type Share struct {
	mu       sync.Mutex
	rule     Rule
	held     int
	accounts map[Holder]*account
	// peak is the size that accounts has had, since a map never shrinks.
	peak int
	// rotation has the accounts that wait, the next one first.
	rotation list.List
	totals   Totals
	// last is the tenant that came last, and shared when that was another than before.
	last   string
	shared time.Time
	// tenants adds up the accounts of each tenant that holds a slot.
	tenants map[string]int
}

type account struct {
	holder  Holder
	held    int
	waiters list.List
	inTurn  *list.Element
}

// Slot is one unit of a Share. The zero value holds nothing.
type Slot struct {
	share   *Share
	account *account
}

// NewShare returns a share whose slots are all free.
func NewShare(r Rule) *Share {
	return &Share{rule: r, accounts: map[Holder]*account{}, tenants: map[string]int{}}
}

// Take waits for a slot.
func (s *Share) Take(ctx context.Context, h Holder) (Slot, error) {
	slot, w := s.ask(h)
	if w == nil {
		return slot, nil
	}
	select {
	case <-w.granted:
		return slot, nil
	case <-ctx.Done():
		s.withdraw(w)
		return Slot{}, ctx.Err()
	}
}

// Hold counts a slot that a Plan has given out.
func (s *Share) Hold(h Holder) Slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.grant(s.open(h))
}

// HasSpare reports whether under half of the slots are held, and of those that the tenant may hold.
func (s *Share) HasSpare(tenant string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held < (s.rule.Size-s.rule.Reserve)/2 && (s.rule.Most == 0 || s.tenants[tenant] < s.rule.Most/2)
}

// Release frees the slot, and must be called once.
func (slot Slot) Release() {
	if s := slot.share; s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.release(slot.account)
	}
}

type waiter struct {
	account *account
	// place is nil once the slot is granted.
	place   *list.Element
	granted chan struct{}
	since   time.Time
}

// ask returns a slot, which is held once the waiter is granted, or at once if that is nil.
// A newcomer passes no one: whoever the rule allows is served as soon as a slot is free.
func (s *Share) ask(h Holder) (Slot, *waiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.open(h)
	if s.allows(a) {
		return s.grant(a), nil
	}
	w := &waiter{account: a, granted: make(chan struct{}), since: time.Now()}
	if w.place = a.waiters.PushBack(w); a.inTurn == nil {
		a.inTurn = s.rotation.PushBack(a)
	}
	return Slot{s, a}, w
}

// withdraw also gives back a slot that was granted meanwhile.
func (s *Share) withdraw(w *waiter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.place == nil {
		s.release(w.account)
		return
	}
	s.dequeue(w)
	s.closeIfIdle(w.account)
}

// The methods from here on need the lock.

func (s *Share) allows(a *account) bool {
	rule, free := s.rule, s.rule.Size-s.held
	if rule.Lends && free <= rule.Reserve && a.holder.Tenant == s.last && time.Since(s.shared) > aloneAfter {
		rule.Reserve = 0
	}
	return rule.allows(free, a.held)
}

func (s *Share) open(h Holder) *account {
	if h.Tenant != s.last && h.Tenant != "" {
		if s.last != "" {
			s.shared = time.Now()
		}
		s.last = h.Tenant
	}
	a := s.accounts[h]
	if a == nil {
		if a = (&account{holder: h}); h != (Holder{}) {
			s.accounts[h] = a
			s.peak = max(s.peak, len(s.accounts))
		}
	}
	return a
}

func (s *Share) closeIfIdle(a *account) {
	if a.held > 0 || a.inTurn != nil {
		return
	}
	if delete(s.accounts, a.holder); len(s.accounts) == 0 && s.peak > 64 {
		s.accounts, s.peak = map[Holder]*account{}, 0
	}
}

func (s *Share) grant(a *account) Slot {
	if a.held++; a.holder.Tenant != "" {
		s.tenants[a.holder.Tenant]++
	}
	s.held++
	return Slot{s, a}
}

func (s *Share) dequeue(w *waiter) {
	a := w.account
	a.waiters.Remove(w.place)
	w.place = nil
	s.totals.Waited += time.Since(w.since)
	if a.waiters.Len() == 0 {
		s.rotation.Remove(a.inTurn)
		a.inTurn = nil
	}
}

// release passes only accounts that hold a slot, so its cost is bounded by the rule's
// size however many wait.
func (s *Share) release(freed *account) {
	freed.held--
	if tenant := freed.holder.Tenant; s.tenants[tenant] > 1 {
		s.tenants[tenant]--
	} else {
		delete(s.tenants, tenant)
	}
	s.held--
	for turn := s.rotation.Front(); turn != nil && s.held < s.rule.Size; {
		a := turn.Value.(*account)
		if !s.allows(a) {
			turn = turn.Next()
			continue
		}
		w := a.waiters.Front().Value.(*waiter)
		s.rotation.MoveToBack(turn)
		s.dequeue(w)
		s.grant(a)
		close(w.granted)
		turn = s.rotation.Front()
	}
	s.closeIfIdle(freed)
}

// Totals count since the share was made.
type Totals struct {
	Refusals int64
	Waited   time.Duration
}

// Count is what is held and awaited now.
type Count struct{ Held, Waiting int }

// Usage is a share at one moment.
type Usage struct {
	Size int
	Count
	Totals
	// Tenants leaves out the holders without one.
	Tenants map[string]Count
}

// Usage returns a copy.
func (s *Share) Usage() Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := Usage{Size: s.rule.Size, Count: Count{Held: s.held}, Totals: s.totals, Tenants: map[string]Count{}}
	for turn := s.rotation.Front(); turn != nil; turn = turn.Next() {
		u.Waiting += turn.Value.(*account).waiters.Len()
	}
	for h, a := range s.accounts {
		if c := u.Tenants[h.Tenant]; h.Tenant != "" {
			u.Tenants[h.Tenant] = Count{c.Held + a.held, c.Waiting + a.waiters.Len()}
		}
	}
	return u
}

// Plan is a copy of a share, for work that waits in the store and not in this process.
// Whoever claims that work asks the plan, and then has the share hold what it got.
type Plan struct {
	rule Rule
	free int
	held map[string]int
}

// Plan returns the share as it is now.
func (s *Share) Plan() *Plan {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &Plan{s.rule, s.rule.Size - s.held, maps.Clone(s.tenants)}
}

// Free counts the slots that nobody holds, the reserve included.
func (p *Plan) Free() int { return p.free }

// Holders counts the tenants that hold a slot.
func (p *Plan) Holders() int { return len(p.held) }

// Allows reports whether the tenant may have another slot.
func (p *Plan) Allows(tenant string) bool { return p.rule.allows(p.free, p.held[tenant]) }

// Add gives the tenant a slot.
func (p *Plan) Add(tenant string) {
	p.held[tenant]++
	p.free--
}

// Divide gives out all that the rule allows, a slot for each tenant in each round, and
// returns each tenant's number. Any part of that is within the rule too.
func (p *Plan) Divide(tenants []string) []int {
	got, open := make([]int, len(tenants)), make([]int, len(tenants))
	for i := range open {
		open[i] = i
	}
	for len(open) > 0 {
		open = slices.DeleteFunc(open, func(i int) bool {
			if !p.Allows(tenants[i]) {
				return true
			}
			p.Add(tenants[i])
			got[i]++
			return false
		})
	}
	return got
}
