package otelgate

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/operator"
)

// queryTimeout is under the 10 seconds that Prometheus gives a scrape.
const queryTimeout = 5 * time.Second

// gauges are the instruments that are read at each collection.
type gauges struct {
	gate access.Parts
	desk *operator.Desk
	// ailed has the breakers that were ever seen open, which report 0 from then on.
	ailed sync.Map

	breakers, turns, doubts, turnAge, stepAge metric.Float64Observable
	unnumbered, relayAge, owed, parked, age   metric.Float64Observable
	held, waiting, waited, refused            metric.Float64Observable
}

func registerGauges(meter metric.Meter, gate *writegate.Gate, backlog bool) (metric.Registration, error) {
	var all []metric.Observable
	var errs []error
	gauge := func(name, unit, description string) metric.Float64Observable {
		g, err := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, g), append(errs, err)
		return g
	}
	counter := func(name, unit, description string) metric.Float64Observable {
		c, err := meter.Float64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, c), append(errs, err)
		return c
	}
	g := &gauges{
		gate: access.Of(gate), desk: operator.New(gate),
		breakers:   gauge("writegate.breakers", "{breaker}", "This node's breakers that are not closed."),
		turns:      gauge("writegate.turns", "{turn}", "Turns that are not finished."),
		doubts:     gauge("writegate.effects.in_doubt", "{effect}", "Effects that wait for an operator."),
		turnAge:    gauge("writegate.turn.backlog.age", "s", "The longest that a turn has been due without running."),
		stepAge:    gauge("writegate.turn.step.age", "s", "The longest that a running turn has been in one step."),
		unnumbered: gauge("writegate.outbox.backlog", "{event}", "Events that the relay has not taken."),
		relayAge:   gauge("writegate.outbox.backlog.age", "s", "The age of the oldest of them."),
		owed:       gauge("writegate.sink.backlog", "{event}", "Events that a sink is owed."),
		age:        gauge("writegate.sink.backlog.age", "s", "The age of the oldest of them."),
		parked:     gauge("writegate.sink.parked", "{channel}", "Channels whose first event is parked."),
		held:       gauge("writegate.share.held", "{slot}", "This node's connections, calls, workers and sink slots in use."),
		waiting:    gauge("writegate.share.waiting", "{request}", "Requests that wait for one of them."),
		waited:     counter("writegate.share.wait.time", "s", "The time that they have waited."),
		refused:    counter("writegate.share.refusals", "{call}", "Calls that found no room."),
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		g.observeBreakers(o)
		g.observeShares(o)
		if backlog {
			g.observeBacklog(ctx, o)
		}
		return nil
	}, all...)
}

func (g *gauges) observeBreakers(o metric.Observer) {
	groups := g.gate.Breakers.CountOpen()
	for group := range groups {
		g.ailed.Store(group, true)
	}
	for key := range g.ailed.Range {
		group := key.(string)
		o.ObserveFloat64(g.breakers, float64(groups[group].Open), metric.WithAttributes(keyBreaker.String(group), keyState.String("open")))
		o.ObserveFloat64(g.breakers, float64(groups[group].HalfOpen), metric.WithAttributes(keyBreaker.String(group), keyState.String("half_open")))
	}
}

// observeShares names no tenant, so the series do not grow with them.
func (g *gauges) observeShares(o metric.Observer) {
	for _, s := range g.gate.Shares() {
		attributes := []attribute.KeyValue{attribute.String("writegate.share", s.Kind)}
		switch s.Kind {
		case "calls":
			attributes = append(attributes, keyAction.String(s.Name))
			o.ObserveFloat64(g.refused, float64(s.Refusals), metric.WithAttributes(attributes...))
		case "sink":
			attributes = append(attributes, keySink.String(s.Name))
		case "connections", "turn_transactions":
			o.ObserveFloat64(g.waiting, float64(s.Waiting), metric.WithAttributes(attributes...))
			o.ObserveFloat64(g.waited, s.Waited.Seconds(), metric.WithAttributes(attributes...))
		}
		o.ObserveFloat64(g.held, float64(s.Held), metric.WithAttributes(attributes...))
	}
}

// observeBacklog only logs a failure. Returned, it would make a periodic reader drop
// all other metrics too, just when they are needed.
func (g *gauges) observeBacklog(ctx context.Context, o metric.Observer) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	err := errors.Join(g.observeTurns(ctx, o), g.observeEvents(ctx, o))
	if err != nil && !errors.Is(err, store.ErrNoOwner) {
		g.gate.Log.WarnContext(ctx, "writegate: cannot measure the backlog", "error", err)
	}
}

func (g *gauges) observeTurns(ctx context.Context, o metric.Observer) error {
	// Finished turns are many, and counting them would tell nothing.
	unfinished := []writegate.TurnState{
		writegate.TurnPending, writegate.TurnRunning, writegate.TurnWaiting, writegate.TurnParked, writegate.TurnInDoubt,
	}
	counts, err := g.desk.CountTurns(ctx, operator.TurnFilter{AllTenants: true, States: unfinished})
	if err != nil {
		return err
	}
	for _, state := range unfinished {
		o.ObserveFloat64(g.turns, float64(counts.ByState[state]), metric.WithAttributes(keyState.String(string(state))))
	}
	o.ObserveFloat64(g.doubts, float64(counts.ByState[writegate.TurnInDoubt]))
	o.ObserveFloat64(g.turnAge, counts.Backlog.Seconds())
	o.ObserveFloat64(g.stepAge, counts.LongestStep.Seconds())
	return nil
}

func (g *gauges) observeEvents(ctx context.Context, o metric.Observer) error {
	b, err := g.desk.EventBacklog(ctx)
	if err != nil {
		return err
	}
	o.ObserveFloat64(g.unnumbered, float64(b.Unnumbered))
	o.ObserveFloat64(g.relayAge, b.Age.Seconds())
	for _, s := range b.Sinks {
		sink := metric.WithAttributes(keySink.String(s.Name))
		o.ObserveFloat64(g.owed, float64(s.Events), sink)
		o.ObserveFloat64(g.age, s.Age.Seconds(), sink)
		o.ObserveFloat64(g.parked, float64(s.Parked), sink)
	}
	return nil
}
