package simulate

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/store"
)

const (
	ownOrigin = "https://simulation.invalid"
	// ample is a time that no simulation takes.
	ample = time.Hour
)

// Action is what the console says about an action.
type Action struct {
	Name string `json:"name"`
	// Caller describes the good request that conditions depart from.
	Caller string `json:"caller"`
	Badges []Fact `json:"badges"`
	Facts  []Fact `json:"facts"`
	Plan   Plan   `json:"plan"`
}

// A Describer describes the actions of one gate. It simulates each shape of action
// once, since that takes hundreds of calls. It is not safe for concurrent use.
type Describer struct {
	deny    writegate.Code
	byShape map[string]Action
}

// NewDescriber takes the code that stands for any refusal by an Authorize.
func NewDescriber(deny writegate.Code) *Describer {
	return &Describer{deny, map[string]Action{}}
}

// Describe returns what the console says about a.
func (r *Describer) Describe(host access.Outline, a access.Action) (_ Action, err error) {
	shape := shapeOf(a)
	described, known := r.byShape[shape]
	if !known {
		if described, err = simulate(host, a, r.deny); err != nil {
			return Action{}, err
		}
		r.byShape[shape] = described
	}
	described.Name, described.Badges, described.Facts = a.Name, badges(a), facts(a)
	return described, nil
}

// simulate finds the parts of a description that take calls.
func simulate(host access.Outline, a access.Action, deny writegate.Code) (Action, error) {
	t, err := newSimulator(host, a, deny)
	if err != nil {
		return Action{}, fmt.Errorf("simulating %s: %w", a.Name, err)
	}
	defer t.close()
	var conditions []Condition
	for _, f := range Flags() {
		conditions = append(conditions, f.Condition)
	}
	return Action{Caller: t.describeCaller(a), Plan: remembering(t.run).plan(conditions)}, nil
}

func remembering(try trial) trial {
	known := map[string]Outcome{}
	return func(conditions ...Condition) Outcome {
		key := fmt.Sprint(slices.Sorted(slices.Values(conditions)))
		if _, ok := known[key]; !ok {
			known[key] = try(conditions...)
		}
		return known[key]
	}
}

// A simulator is a gate of its own, which shares no store, log, observer, breaker
// or secret with the application's.
type simulator struct {
	gate *writegate.Gate
	spec spec
	// The two differ only in their breakers, of which one stays closed and one open.
	healthy, tripped *writegate.Action[nothing, nothing]
	// Without cookies, the application's own authenticator identifies the caller.
	browser, cookies bool
	session          writegate.Session
}

func newSimulator(host access.Outline, a access.Action, deny writegate.Code) (t *simulator, err error) {
	c := config(host)
	t = &simulator{spec: scripted(inert(a), allowsAnyone(a), deny), browser: c.Browser != nil}
	t.cookies = host.Sessions && !a.CSRFOff
	if i := t.spec.Idempotency; i != nil && i.Scope == nil && (a.AuthOptional || a.AuthNone) {
		t.spec.Idempotency = nil // Define adds this default, but does not accept it.
	}
	if t.gate, err = writegate.New(store.NewSeal(scenarioStore{}), c); err != nil {
		return nil, err
	}
	if host.Sessions {
		if t.session, err = t.gate.CreateSession(context.Background(), writegate.User("user"), ""); err != nil {
			return nil, err
		}
	}
	if t.healthy, err = t.define("healthy", math.MaxInt); err != nil {
		return nil, err
	}
	if t.tripped, err = t.define("tripped", 1); err != nil {
		return nil, err
	}
	t.run(BreakerOpen, handlerFails)
	return t, nil
}

func config(outline access.Outline) writegate.Config {
	host := outline.Config.(writegate.Config)
	c := writegate.Config{
		Environment: writegate.Development, Locale: host.Locale, Messages: host.Messages, DenialsPerMinute: math.MaxInt32,
		Logger: slog.New(slog.DiscardHandler), Observer: observer{},
	}
	if outline.Sessions {
		c.Secrets = []string{"simulation"}
	}
	if host.Browser != nil {
		c.Browser = &writegate.Browser{BaseURL: ownOrigin}
	}
	if len(host.Owners) > 0 {
		c.Owners = []writegate.Actor{writegate.User("owner")}
	}
	return c
}

func (t *simulator) define(name string, faults int) (*writegate.Action[nothing, nothing], error) {
	s := t.spec
	s.Name, s.Breaker = name, writegate.Breaker[nothing]{Off: s.Breaker.Off, Faults: faults, Pause: ample}
	return writegate.Define(t.gate, s)
}

func (t *simulator) close() {
	_ = t.gate.Shutdown(context.Background()) // Only its context could make it fail.
}

func (t *simulator) run(conditions ...Condition) Outcome {
	ctx, expire := context.WithCancel(context.Background())
	defer expire()
	s := &scenario{conditions: conditions, caller: writegate.User("user"), session: t.session.ID, expire: expire}
	if t.spec.Operator && !s.has(OwnerNo) {
		s.caller = writegate.User("owner")
	}
	action := t.healthy
	if s.has(BreakerOpen) {
		action = t.tripped
	}
	_, _ = action.Serve(context.WithValue(ctx, scenarioKey{}, s), t.envelope(s)) // The report says more.
	return OutcomeOf(s.report)
}

// OutcomeOf returns the outcome that an observer's report describes.
func OutcomeOf(r writegate.Report) Outcome {
	o := Outcome{Stage: r.Stage, Replayed: r.Meta.Replayed}
	if e := r.Err; e != nil {
		o.Code, o.Status, o.Message, o.Retryable = string(e.Code), e.Status, e.Message, e.Retryable
	}
	return o
}

func (t *simulator) describeCaller(a access.Action) string {
	who := "a user"
	if t.spec.Operator {
		who = "an owner"
	}
	switch {
	case a.AuthNone:
		return "an anonymous caller"
	case t.cookies:
		return who + " with a session"
	}
	return who + " whom the application's authenticator identifies"
}
