package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/postgres"
	"github.com/writegate/writegate/sqlite"
)

// nodeVariable makes this program a node, and holds its nodeConfig as JSON.
const nodeVariable = "WRITEGATE_CHAOS_NODE"

type nodeConfig struct {
	Index int
	// Path is set for SQLite, and the URLs for PostgreSQL.
	Path, OwnerURL, AppURL string
	Receivers              string
	// Timeout is that of actions, sends and the sink.
	Timeout  time.Duration
	Breakage string
}

// runNode prints its address, serves until SIGTERM, and exits with 0 if it then
// has leaked nothing.
func runNode(config string) int {
	go func() {
		// The harness holds the other end, so no node outlives it.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	var c nodeConfig
	err := json.Unmarshal([]byte(config), &c)
	if err == nil {
		err = serveAndAccount(c)
	}
	if err != nil {
		slog.Error("the node failed", "error", err)
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
		return 1
	}
	return 0
}

func serveAndAccount(c nodeConfig) error {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	// The listener has made the runtime open its own files, and will itself be closed.
	goroutines, files := runtime.NumGoroutine(), openFiles()-1
	if err := serve(c, listener, stop); err != nil {
		return err
	}
	if !eventually(patience/4, func() bool { return runtime.NumGoroutine() <= goroutines && openFiles() <= files }) {
		return fmt.Errorf("leaked %d goroutines and %d connections or files", runtime.NumGoroutine()-goroutines, openFiles()-files)
	}
	return nil
}

func openFiles() int {
	entries, err := os.ReadDir("/dev/fd")
	if err != nil {
		panic(err)
	}
	return len(entries)
}

type store interface {
	writegate.Store
	io.Closer
}

func (c nodeConfig) open() (store, error) {
	if c.Path != "" {
		return sqlite.Open(context.Background(), c.Path)
	}
	// A small pool soon runs dry if connections leak.
	const size = "&pool_max_conns=6"
	return postgres.Open(context.Background(), postgres.Config{OwnerURL: c.OwnerURL + size, AppURL: c.AppURL + size})
}

func serve(c nodeConfig, listener net.Listener, stop <-chan os.Signal) (err error) {
	var db store
	if !eventually(patience, func() bool { db, err = c.open(); return err == nil }) {
		return err
	}
	s := &service{config: c}
	s.gate, err = writegate.New(broken(db, c.Breakage), writegate.Config{
		WithoutRLS: c.Path != "", LateLimit: c.Timeout,
		Turns: writegate.TurnConfig{ClaimLife: claimLife, Workers: 4, PollEvery: claimLife / 2},
		Events: writegate.EventConfig{
			Sinks: map[string]writegate.Sink{"harness": s}, SinkTimeout: c.Timeout, RetryAfter: claimLife / 4, PollEvery: claimLife / 2,
		},
	})
	if err != nil {
		return err
	}
	mux, err := s.routes()
	if err != nil {
		return err
	}
	server := &http.Server{Handler: mux, ReadTimeout: patience}
	failed := make(chan error, 2)
	go func() { failed <- server.Serve(listener) }()
	go func() { failed <- s.gate.Run(context.Background()) }()
	fmt.Println(listener.Addr())

	select {
	case err := <-failed:
		return errors.Join(errors.New("it stopped by itself"), err)
	case <-stop:
	}
	// Closing a pool waits for every connection that is still taken.
	closed := make(chan error, 1)
	go func() { closed <- errors.Join(s.gate.Shutdown(context.Background()), server.Close(), db.Close()) }()
	select {
	case err := <-closed:
		return err
	case <-time.After(patience / 2):
		return errors.New("work or a connection was never given back")
	}
}
