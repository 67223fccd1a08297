package otelgate

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/writegate/writegate/internal/watch"
)

const (
	keyAction  attribute.Key = "writegate.action"
	keyBreaker attribute.Key = "writegate.breaker"
	keyOutcome attribute.Key = "writegate.outcome"
	keyRequest attribute.Key = "writegate.request_id"
	keySink    attribute.Key = "writegate.sink"
	keyStage   attribute.Key = "writegate.stage"
	keyState   attribute.Key = "writegate.state"
	keyStep    attribute.Key = "writegate.step"
	keyTenant  attribute.Key = "writegate.tenant"
	keyTurn    attribute.Key = "writegate.turn"
	keyTurnID  attribute.Key = "writegate.turn_id"
)

// maxLinks is the most that OpenTelemetry's SDK keeps by default.
const maxLinks = 128

// traceparent is all that is stored of a trace. Baggage could hold anything.
const traceparent = "traceparent"

type watcher struct {
	tracer trace.Tracer
	counts *counts
}

func (w *watcher) Begin(ctx context.Context, work watch.Work) (context.Context, func(watch.Result)) {
	start := time.Now()
	ctx, options := continued(ctx, work)
	ctx, span := w.tracer.Start(ctx, spanName(work), options...)
	return ctx, func(r watch.Result) {
		if span.IsRecording() {
			span.SetAttributes(attributes(work, r)...)
			if r.Fault {
				span.SetStatus(codes.Error, r.Outcome)
			}
		}
		w.counts.record(ctx, work, r, time.Since(start))
		span.End()
	}
}

func (w *watcher) Carry(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparent]
}

func (w *watcher) Adopt(into, from context.Context) context.Context {
	return trace.ContextWithSpan(into, trace.SpanFromContext(from))
}

// continued makes background work the child of its first sampled origin, with links to
// the others: under an unsampled parent a batch would be missing from all their traces.
// Without an origin it begins a trace, since a span around Gate.Run would never end.
func continued(ctx context.Context, work watch.Work) (context.Context, []trace.SpanStartOption) {
	if work.Kind != watch.Run && work.Kind != watch.Delivery {
		return ctx, nil
	}
	var sampled, unsampled []trace.Link
	for _, stored := range slices.Compact(work.Origins) {
		origin := trace.LinkFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceparent: stored}))
		if origin.SpanContext.IsSampled() {
			sampled = append(sampled, origin)
		} else if origin.SpanContext.IsValid() {
			unsampled = append(unsampled, origin)
		}
	}
	origins := slices.Concat(sampled, unsampled)
	origins = origins[:min(len(origins), 1+maxLinks)]
	consumer := trace.WithSpanKind(trace.SpanKindConsumer)
	if len(origins) == 0 {
		return ctx, []trace.SpanStartOption{consumer, trace.WithNewRoot()}
	}
	return trace.ContextWithRemoteSpanContext(ctx, origins[0].SpanContext), []trace.SpanStartOption{consumer, trace.WithLinks(origins[1:]...)}
}

// spanName leaves out a step's name, which may hold an index or an id.
func spanName(work watch.Work) string {
	switch work.Kind {
	case watch.Stage:
		return work.Name
	case watch.Call, watch.Run, watch.Delivery:
		return string(work.Kind) + " " + work.Name
	}
	return string(work.Kind)
}

// subject names the work with an attribute of few values.
func subject(work watch.Work) attribute.KeyValue {
	switch work.Kind {
	case watch.Stage:
		return keyStage.String(work.Name)
	case watch.Run, watch.Step, watch.Send:
		return keyTurn.String(work.Name)
	case watch.Delivery:
		return keySink.String(work.Name)
	}
	return keyAction.String(work.Name)
}

func attributes(work watch.Work, r watch.Result) []attribute.KeyValue {
	name, id := subject(work), keyRequest
	if name.Key == keyTurn {
		id = keyTurnID
	}
	return slices.DeleteFunc([]attribute.KeyValue{
		name, id.String(work.ID), keyTenant.String(cmp.Or(r.Tenant, work.Tenant)), keyStep.String(work.Step),
		keyStage.String(r.Stage), keyOutcome.String(r.Outcome),
	}, func(a attribute.KeyValue) bool { return a.Value.AsString() == "" })
}
