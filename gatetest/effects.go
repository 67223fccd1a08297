package gatetest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/turn"
	"github.com/writegate/writegate/mail"
)

// Effect is an effect as its receiver got it.
type Effect struct {
	Tenant, TurnID string
	// Step is the name that was given to Perform, and Path that name with its branch,
	// such as "tools[2]/call". Outside a branch Path is empty.
	Step, Path string
	// Payload is that of the writegate.Effect, such as a mail.Message.
	Payload any
	// Attempt is the one that arrived.
	Attempt writegate.Attempt
	// Repeats counts the later attempts that fell within the effect's DedupeWindow.
	Repeats int
}

// Effects returns what has arrived so far, oldest first. An attempt arrives unless
// its error is marked NotSent or Permanent. An effect that is listed twice is a
// duplicate which its receiver would show.
func (k *Kit) Effects() []Effect {
	r := &k.interceptor.receiver
	r.mu.Lock()
	defer r.mu.Unlock()
	list := make([]Effect, len(r.arrivals))
	for i, a := range r.arrivals {
		list[i] = a.Effect
	}
	return list
}

// Answer has fn stand in for the Send of the effects with that step name, from now
// on, also with Config.SendEffects. Its result must have the JSON of the effect's
// result type. An unmarked error is a message that arrived and a reply that was
// lost. Without an Answer, an effect succeeds with the zero result.
//
// A branch's effect also goes by its path, whose Answer comes first.
//
// fn runs on a worker's goroutine, and for several branches at once. Nil removes it.
func (k *Kit) Answer(step string, fn func(Effect) (result any, err error)) {
	r := &k.interceptor.receiver
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answers[step] = fn
}

// receiver plays the outside world. It keeps the promises that an effect makes for
// it: it dedupes within the window, and a check finds what has arrived.
type receiver struct {
	send bool

	mu       sync.Mutex
	answers  map[string]func(Effect) (any, error)
	arrivals []arrival
}

type arrival struct {
	Effect
	at     time.Time
	result any
}

func (s *interceptor) InterceptEffect(f store.Fence, step string, payload any, e turn.Effect) turn.Effect {
	r, send := &s.receiver, e.Send
	answer := r.answerFor(step)
	if answer != nil && e.Check != nil {
		e.Check = r.check
	}
	e.Send = func(ctx context.Context, a turn.Attempt) (result any, err error) {
		got := Effect{Tenant: store.TenantOf(f.Tenant), TurnID: f.Turn, Step: step, Payload: payload, Attempt: writegate.Attempt(a)}
		if scope := store.ScopeOf(step); scope != "" {
			got.Step, got.Path = step[len(scope):], store.Readable(step)
		}
		if answer == nil {
			result, err = send(ctx, a)
		} else if err = validate(payload); err == nil {
			result, err = answer(got)
		}
		if _, refused := errors.AsType[*writegate.SendError](err); !refused {
			r.receive(arrival{got, time.Now(), result}, e.Window)
		}
		return result, err
	}
	return e
}

// answerFor returns nil if the effect is really to be sent.
func (r *receiver) answerFor(step string) func(Effect) (any, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range store.SignalNames(step) {
		if answer := r.answers[name]; answer != nil {
			return answer
		}
	}
	if r.send {
		return nil
	}
	return func(Effect) (any, error) { return nil, nil }
}

// validate refuses what the real Send would, such as a mail to a bad address.
func validate(payload any) error {
	if m, ok := payload.(mail.Message); ok {
		return writegate.Permanent(m.Validate())
	}
	return nil
}

func (r *receiver) receive(a arrival, window time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if first := r.find(a.Attempt.Key); first != nil && a.at.Sub(first.at) < window {
		first.Repeats++
		return
	}
	r.arrivals = append(r.arrivals, a)
}

func (r *receiver) check(_ context.Context, a turn.Attempt) (result any, found bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := r.find(a.Key); got != nil {
		return got.result, true, nil
	}
	return nil, false, nil
}

// find returns the latest arrival with the key, or nil.
func (r *receiver) find(key string) *arrival {
	for i, a := range slices.Backward(r.arrivals) {
		if a.Attempt.Key == key {
			return &r.arrivals[i]
		}
	}
	return nil
}

func (r *receiver) age(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.arrivals {
		r.arrivals[i].at = r.arrivals[i].at.Add(-d)
	}
}
