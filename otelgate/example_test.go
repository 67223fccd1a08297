package otelgate_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/otelgate"
	"github.com/writegate/writegate/sqlite"
)

func ExampleInstrument() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	store := must(sqlite.Open(ctx, filepath.Join(dir, "app.db")))
	defer store.Close()
	gate := must(writegate.New(store, writegate.Config{WithoutRLS: true}))

	spans := tracetest.NewInMemoryExporter() // A service would use its OTLP exporter.
	stop := must(otelgate.Instrument(gate, otelgate.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans))}))

	greet := must(writegate.Define(gate, writegate.Spec[string, string]{
		Name:      "greet",
		Authorize: writegate.Anyone[string],
		Execute:   func(_ context.Context, _ *writegate.Call, name string) (string, error) { return "hello " + name, nil },
	}))
	must(greet.Do(ctx, writegate.Request{Actor: writegate.User("u1"), Tenant: "acme"}, "world"))
	must(0, stop())

	for _, span := range spans.GetSpans() {
		fmt.Println(span.Name)
	}
	// Output:
	// browser
	// identify
	// permit
	// admit
	// exclude
	// transact
	// action greet
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
