package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/demo"
)

// drainLimit is under the 30 seconds that Kubernetes waits before it kills.
const drainLimit = 25 * time.Second

// serve runs the server and the gate's background work until ctx ends, and drains both.
func (in *invocation) serve(ctx context.Context, listener net.Listener, app *demo.App, gate *writegate.Gate) error {
	server := &http.Server{
		Handler:           app,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       15 * time.Second,
		WriteTimeout:      30 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(in.log.Handler(), slog.LevelWarn),
	}
	// Streams set their own deadlines, and would hold up the drain.
	server.RegisterOnShutdown(app.CloseStreams)
	// Requests that are draining still need the gate, so only Shutdown ends its work.
	lasting := context.WithoutCancel(ctx)
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.Go(func() error { return gate.Run(lasting) })
	jobs.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	jobs.Go(func() error {
		<-ctx.Done()
		in.log.Info("draining; a second signal ends the process at once")
		patience, cancel := context.WithTimeout(lasting, drainLimit)
		defer cancel()
		if err := errors.Join(server.Shutdown(patience), gate.Shutdown(patience), server.Close()); err != nil {
			return fmt.Errorf("work was still running after %s, and was cancelled: %w", drainLimit, err)
		}
		return nil
	})
	return jobs.Wait()
}
