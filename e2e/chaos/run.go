package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/e2e/chaos/service"
)

// overtime is how long a run may go on to make up for what a slow machine left undone.
const overtime = 3 * time.Minute

// faultRun is the sound build's run.
type faultRun struct {
	sites []*site
	nodes []*process
	kinds []fault
	*overlap
}

// runFaults runs the sound build under faults, and reports whether all was well.
func runFaults(h *harness, seed uint64, duration time.Duration) bool {
	config := service.Config{Timeout: 2 * service.ClaimLife, AwaitStore: true}
	c := newCluster(h, "PostgreSQL", postgresNodes, config)
	c.pool(c.site.nodes[pooledNode])
	pg, lite := c.site.start(postgresNodes), sqliteSite(h, h.copies(1), config).start(1)
	run := faultRun{[]*site{pg, lite}, slices.Concat(pg.nodes, lite.nodes), faults(c), newOverlap()}

	ctx, stop := context.WithCancel(context.Background())
	var clients sync.WaitGroup
	for i, client := range slices.Concat(
		slices.Repeat([]func(context.Context, *rand.Rand){pg.client}, 6),
		[]func(context.Context, *rand.Rand){lite.client, lite.client, pg.browser, pg.browser, lite.browser},
		[]func(context.Context, *rand.Rand){pg.agentClient, pg.agentClient, lite.agentClient, pg.scheduleClient, lite.scheduleClient},
	) {
		clients.Go(func() { client(ctx, rand.New(rand.NewPCG(seed, uint64(i+1)))) })
	}
	began := time.Now()
	run.follow(seed, duration)
	stop()
	clients.Wait()
	fmt.Printf("the faults went on for %v\n", time.Since(began).Round(time.Second))

	sound := true
	for _, s := range run.sites {
		s.revisitRevoked()
		sound = s.judge(slices.Concat(checks(), faultChecks()), (*history).work) && sound
	}
	run.printFaults()
	for _, lack := range run.lacking() {
		sound = false
		fmt.Println("TOO LITTLE HAPPENED:", lack)
	}
	return sound
}

// follow strikes as the schedule says. In overtime it keeps to the kinds and sites that are still missing.
func (r faultRun) follow(seed uint64, duration time.Duration) {
	var striking sync.WaitGroup
	defer striking.Wait()
	began := time.Now()
	for next := range schedule(seed, r.kinds) {
		late := time.Since(began) - duration
		if late > overtime || late > 0 && len(r.lacking()) == 0 {
			return
		}
		p := r.nodes[next.node]
		if late > 0 && r.faultCounts()[next.name] > 0 && p.site.hadFault() {
			time.Sleep(faultEvery / time.Duration(len(r.kinds)))
			continue
		}
		time.Sleep(next.wait)
		affected := []*process{p}
		if next.has(needsServers) {
			affected = p.site.nodes
		}
		r.begin(next.fault, affected)
		striking.Go(func() {
			if from := p.site.h.now(); next.strike(p, next.length) {
				p.site.note(func(h *history) {
					h.Faults = append(h.Faults, struck{next.name, p.config.Index, span{from, p.site.h.now()}})
				})
			}
			r.end(next.fault, affected, (*process).timeRecovery)
		})
	}
}

func (s *site) hadFault() (had bool) {
	s.note(func(h *history) { had = len(h.Faults) > 0 })
	return had
}

func (r faultRun) faultCounts() map[string]int {
	counts := map[string]int{}
	for _, s := range r.sites {
		s.note(func(h *history) {
			for _, f := range h.Faults {
				counts[f.Kind]++
			}
		})
	}
	return counts
}

// lacking lists what must still happen for a pass to mean something.
func (r faultRun) lacking() (list []string) {
	counts := r.faultCounts()
	for _, f := range r.kinds {
		if counts[f.name] == 0 {
			list = append(list, fmt.Sprintf("no fault of the kind %q", f.name))
		}
	}
	for _, s := range r.sites {
		s.note(func(h *history) {
			for _, lack := range lacking(h.work()) {
				list = append(list, s.name+": "+lack)
			}
		})
	}
	return list
}
