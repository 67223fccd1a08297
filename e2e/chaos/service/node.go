package service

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

// Variable is the environment variable that holds a node's Config as JSON.
const Variable = "WRITEGATE_CHAOS_NODE"

// Task is what a process does.
type Task int

// The tasks. Install migrates an empty database and adds the service's tables.
const (
	Serve Task = iota
	Migrate
	Install
)

// patience bounds a node's waits.
const patience = 2 * time.Minute

// Config tells a process what to do.
type Config struct {
	Task  Task
	Index int
	// Path is set for SQLite, and the URLs for PostgreSQL.
	Path, OwnerURL, AppURL string
	Receivers              string
	// Timeout is that of actions, sends and the sink.
	Timeout  time.Duration
	Breakage string
	// AwaitStore has the node try again if Open fails.
	AwaitStore bool
}

// Breaker returns the store without the mechanism that Config.Breakage names.
type Breaker func(s writegate.Store, breakage string) writegate.Store

// Main does the task in Variable, and returns the exit status. To serve, it prints its
// address, goes on until SIGTERM, and returns 0 if it then has leaked nothing.
// broken may be nil if no Breakage is set.
func Main(agents Agents, broken Breaker) int {
	go func() {
		// The harness holds the other end, so no node outlives it.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	var c Config
	err := json.Unmarshal([]byte(os.Getenv(Variable)), &c)
	if err == nil && c.Task == Serve {
		err = serveAndAccount(c, agents, broken)
	} else if err == nil {
		err = c.migrate()
	}
	if err != nil {
		slog.Error("the node failed", "error", err)
		fmt.Println(err)
		_ = logGoroutines()
		return 1
	}
	return 0
}

func logGoroutines() error { return pprof.Lookup("goroutine").WriteTo(os.Stderr, 1) }

func serveAndAccount(c Config, agents Agents, broken Breaker) error {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	// The listener has made the runtime open its own files, and will itself be closed.
	goroutines, files := runtime.NumGoroutine(), openFiles()-1
	if err := serve(c, agents, broken, listener, stop); err != nil {
		return err
	}
	if !Eventually(patience/4, func() bool { return runtime.NumGoroutine() <= goroutines && openFiles() <= files }) {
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

func (c Config) open() (store, error) {
	if c.Path != "" {
		return sqlite.Open(context.Background(), c.Path)
	}
	// A small pool soon runs dry if connections leak.
	const size = "&pool_max_conns=6"
	return postgres.Open(context.Background(), postgres.Config{OwnerURL: c.OwnerURL + size, AppURL: c.AppURL + size, Migrate: c.Task != Serve})
}

func (c Config) migrate() error {
	db, err := c.open()
	if err != nil {
		return err
	}
	defer db.Close()
	if c.Task != Install {
		return nil
	}
	setUp := tables + fmt.Sprintf(journal, "integer")
	if c.Path == "" {
		setUp = tables + fmt.Sprintf(journal, "bigint GENERATED ALWAYS AS IDENTITY")
		for _, table := range []string{"settings", "commits", "receipts", "visits", "journal"} {
			setUp += postgres.PolicySQL(postgres.Table{Name: table, TenantColumn: "tenant"})
		}
	}
	gate, err := writegate.New(db, writegate.Config{WithoutRLS: c.Path != ""})
	if err != nil {
		return err
	}
	return gate.System(context.Background(), "create tables", func(ctx context.Context, db writegate.DB) error {
		_, err := db.Tx().ExecContext(ctx, setUp)
		return err
	})
}

func serve(c Config, agents Agents, broken Breaker, listener net.Listener, stop <-chan os.Signal) (err error) {
	var db store
	Eventually(patience, func() bool { db, err = c.open(); return err == nil || !c.AwaitStore })
	if err != nil {
		return err
	}
	var used writegate.Store = db
	if c.Breakage != "" {
		used = broken(db, c.Breakage)
	}
	s := &service{config: c}
	s.gate, err = writegate.New(used, writegate.Config{
		WithoutRLS: c.Path != "", LateLimit: c.Timeout,
		Secrets: []string{"the secret of a throwaway test service"},
		// A token is due for replacement at its first use.
		Browser: &writegate.Browser{BaseURL: Origin, RotateEvery: time.Millisecond},
		Turns:   writegate.TurnConfig{ClaimLife: ClaimLife, Workers: 4, PollEvery: ClaimLife / 2},
		Events: writegate.EventConfig{
			Sinks: map[string]writegate.Sink{"harness": s}, SinkTimeout: c.Timeout, RetryAfter: ClaimLife / 4, PollEvery: ClaimLife / 2,
		},
	})
	if err != nil {
		return err
	}
	mux, err := s.routes(agents)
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

// Eventually reports whether the condition came to hold in time.
func Eventually(limit time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
