// Package breaker keeps circuit breakers by name, in bounded memory.
package breaker

import (
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/sony/gobreaker/v2"

	"github.com/writegate/writegate/internal/sweep"
)

const (
	// maxBreakers bounds memory; past it the least recently used is forgotten.
	maxBreakers = 10_000
	// idlePauses is how many of its pauses an unused breaker is remembered for.
	idlePauses = 10
)

// Result is what a call says about the health of a dependency.
type Result int

// The results. Neutral changes no count, but frees the probe's slot.
const (
	Healthy Result = iota
	Fault
	Neutral
)

// Settings say when a breaker opens, and for how long.
type Settings struct {
	// Group is what Census counts the breaker under.
	Group  string
	Faults int
	Pause  time.Duration
}

// Set holds only the breakers that have seen a fault since their last success:
// any other behaves like a new one, so there is nothing to remember.
type Set struct {
	mu     sync.Mutex
	ailing *simplelru.LRU[string, *entry]
}

type entry struct {
	group    string
	circuit  *gobreaker.TwoStepCircuitBreaker[struct{}]
	opened   time.Time
	forgetAt time.Time
}

var errFault, errNeutral = errors.New("fault"), errors.New("neutral")

// NewSet returns an empty set.
func NewSet() *Set {
	ailing, _ := simplelru.NewLRU[string, *entry](maxBreakers, nil) // Fails only for a size below 1.
	return &Set{ailing: ailing}
}

// Allow asks whether a call may run. If so, the caller reports its result to
// done, once. If not, done is nil and wait is what remains of the pause.
func (s *Set) Allow(name string, settings Settings) (done func(Result), wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, ok := s.ailing.Get(name)
	if !ok || e.circuit.State() == gobreaker.StateClosed {
		return func(r Result) { s.record(name, settings, r) }, 0
	}
	e.forgetAt = time.Now().Add(idlePauses * settings.Pause)
	probed, err := e.circuit.Allow()
	if err != nil {
		return nil, max(settings.Pause-time.Since(e.opened), 0)
	}
	return func(r Result) {
		s.mu.Lock()
		defer s.mu.Unlock()
		probed(r.err())
		// During a slow probe, this breaker may have been forgotten and another opened.
		if current, _ := s.ailing.Peek(name); r == Healthy && current == e {
			s.ailing.Remove(name)
		}
	}, 0
}

// record counts a call that began while the circuit was closed.
func (s *Set) record(name string, settings Settings, r Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, known := s.ailing.Peek(name)
	switch {
	case r == Neutral, known && e.circuit.State() != gobreaker.StateClosed:
		return
	case r == Healthy:
		s.ailing.Remove(name)
		return
	case !known:
		e = newEntry(settings)
		s.ailing.Add(name, e)
	}
	e.forgetAt = time.Now().Add(idlePauses * settings.Pause)
	if done, err := e.circuit.Allow(); err == nil {
		done(errFault)
	}
}

func newEntry(settings Settings) *entry {
	e := &entry{group: settings.Group}
	e.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     settings.Pause,
		ReadyToTrip: func(c gobreaker.Counts) bool { return int(c.ConsecutiveFailures) >= settings.Faults },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNeutral) },
		OnStateChange: func(_ string, _, to gobreaker.State) {
			if to == gobreaker.StateOpen {
				e.opened = time.Now()
			}
		},
	})
	return e
}

func (r Result) err() error {
	switch r {
	case Fault:
		return errFault
	case Neutral:
		return errNeutral
	default:
		return nil
	}
}

// Sweep forgets the breakers that nobody has asked about for a long time.
func (s *Set) Sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.ailing = sweep.LRU(s.ailing, maxBreakers, func(e *entry) bool { return now.After(e.forgetAt) })
}

// Clear closes and forgets all breakers.
func (s *Set) Clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ailing.Purge()
}

// Count is how many breakers are not closed.
type Count struct{ Open, HalfOpen int }

// Census counts by group. A group whose breakers are all closed is left out.
func (s *Set) Census() map[string]Count {
	s.mu.Lock()
	defer s.mu.Unlock()
	groups := map[string]Count{}
	for _, e := range s.ailing.Values() {
		count := groups[e.group]
		switch e.circuit.State() {
		case gobreaker.StateClosed:
			continue
		case gobreaker.StateOpen:
			count.Open++
		default:
			count.HalfOpen++
		}
		groups[e.group] = count
	}
	return groups
}
