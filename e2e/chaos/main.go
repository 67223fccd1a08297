// Command chaos runs real nodes under faults, records what their clients and
// receivers saw, and checks that history against the gate's promises. Run it with
// scripts/chaos, or with scripts/check-upgrade for nodes of two versions.
// docs/chaos.md describes both.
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

	"github.com/writegate/writegate/e2e/chaos/agents"
	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/internal/testkit/pgtest"
)

func main() {
	if os.Getenv(service.Variable) != "" {
		os.Exit(service.Main(agents.Define, broken))
	}
	seed := flag.Uint64("seed", uint64(rand.Uint32()), "fixes the schedule of faults")
	duration := flag.Duration("duration", time.Minute, "how long the faults go on")
	release := flag.String("release-node", "", "checks an upgrade instead, from this build of e2e/upgrade")
	flag.Parse()
	if flag.NArg() > 0 || *duration <= 0 {
		fmt.Fprintln(os.Stderr, "usage: scripts/chaos [--seed N] [--duration D], where D is positive, such as 30m")
		os.Exit(2)
	}

	h := newHarness()
	interrupted, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(interrupted, func() { h.Fatal("interrupted") })
	var passed bool
	if *release != "" {
		passed = checkUpgrade(h, *seed, *release)
	} else {
		passed = checkFaults(h, *seed, *duration)
	}
	if !passed {
		fmt.Printf("FAILED with seed %d; the histories and the nodes' logs are in %s\n", *seed, h.dir)
		h.exit(1)
	}
	h.must(os.RemoveAll(h.dir))
	fmt.Println("passed")
	h.exit(0)
}

func checkFaults(h *harness, seed uint64, duration time.Duration) bool {
	fmt.Printf("seed %d, %v of faults\n", seed, duration)

	// The broken builds have servers of their own, which the faults do not reach.
	caught := make([]bool, len(breakages()))
	shared := sync.OnceValue(func() *pgtest.Server { return pgtest.StartServer(h) })
	var proofs sync.WaitGroup
	for i, b := range breakages() {
		proofs.Go(func() { caught[i] = b.prove(h, shared) })
	}
	sound := runFaults(h, seed, duration)
	proofs.Wait()
	return sound && !slices.Contains(caught, false)
}
