// Command chaos runs real nodes under faults, records what their clients and
// receivers saw, and checks that history against the gate's promises. Run it with
// scripts/chaos; docs/chaos.md describes it.
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/writegate/writegate/internal/pgtest"
)

func main() {
	if config := os.Getenv(nodeVariable); config != "" {
		os.Exit(runNode(config))
	}
	seed := flag.Uint64("seed", uint64(rand.Uint32()), "fixes the schedule of faults")
	duration := flag.Duration("duration", time.Minute, "how long the faults go on")
	flag.Parse()
	if flag.NArg() > 0 || *duration <= 0 {
		fmt.Fprintln(os.Stderr, "usage: scripts/chaos [--seed N] [--duration D], where D is positive, such as 30m")
		os.Exit(2)
	}

	h := newHarness()
	interrupted, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(interrupted, func() { h.Fatal("interrupted") })
	fmt.Printf("seed %d, %v of faults\n", *seed, *duration)

	// The broken builds have a server of their own, which does not crash under them.
	caught := make([]bool, len(breakages()))
	var proofs sync.WaitGroup
	proofs.Go(func() {
		server := pgtest.StartServer(h)
		for i, b := range breakages() {
			db := server.NewDB(h)
			proofs.Go(func() { caught[i] = b.prove(h, db) })
		}
	})
	sound := storm(h, *seed, *duration)
	proofs.Wait()

	if !sound || slices.Contains(caught, false) {
		fmt.Printf("FAILED with seed %d; the histories and the nodes' logs are in %s\n", *seed, h.dir)
		h.exit(1)
	}
	h.must(os.RemoveAll(h.dir))
	fmt.Println("passed")
	h.exit(0)
}
