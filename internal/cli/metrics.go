package cli

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/otelgate"
)

// measure returns a page of the gate's metrics, for Prometheus.
func measure(gate *writegate.Gate) (page http.Handler, stop func() error, err error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, nil, err
	}
	stop, err = otelgate.Instrument(gate, otelgate.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(reader))})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}), stop, err
}

// serveMetrics serves the page on an address of its own, which need not be public.
func (in *invocation) serveMetrics(addr string, page http.Handler) (stop func() error, err error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("cannot listen: %w; name a free address with --metrics-addr", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", page)
	server := &http.Server{Handler: mux, ReadTimeout: 5 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			in.log.Error("metrics are no longer served", "error", err)
		}
	}()
	printf(in.stdout, "Metrics are at %s/metrics\n", localURL(listener.Addr().(*net.TCPAddr).AddrPort()))
	return server.Close, nil
}
