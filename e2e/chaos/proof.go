package main

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate/internal/pgtest"
)

// breakage is a broken build, the fault that exposes it, and the checks that must notice.
type breakage struct {
	name    string
	nodes   int
	provoke func(s *site, tenant string)
	checks  []string
}

func breakages() []breakage {
	return []breakage{
		{fencing, 2, overtakeHolder, []string{linearizable, tokensRise}},
		{completion, 1, retryAfterKill, []string{onceForKey}},
		{intent, 1, resumeAfterKill, []string{effectsOnce}},
	}
}

// prove reports whether the checks catch the broken build. One round is enough,
// unless a starved node loses a claim that it was meant to keep.
func (b breakage) prove(h *harness, db *pgtest.DB) bool {
	s := postgresSite(h, "without "+b.name, db, b.nodes, nodeConfig{Timeout: 10 * claimLife, Breakage: b.name})
	defer func() {
		for _, p := range s.nodes {
			p.kill()
		}
	}()
	for round := 1; round <= 5; round++ {
		b.provoke(s, fmt.Sprint("tenant-", round))
		seen := s.gather()
		s.save(seen)
		found := seen.violations()
		if !slices.ContainsFunc(b.checks, func(name string) bool { return found[name] == nil }) {
			report := fmt.Sprintf("caught the build %s in round %d\n", s.name, round)
			for _, name := range b.checks {
				report += fmt.Sprintf("\t%s: %s\n", name, found[name][0])
			}
			fmt.Print(report)
			return true
		}
	}
	fmt.Printf("NOT CAUGHT: the build %s\n", s.name)
	return false
}

// insist sends a write to one node until it succeeds.
func (s *site) insist(w write, node int) {
	eventually(patience, func() bool {
		w.Attempts = append(w.Attempts, s.send(w, node))
		return w.Attempts[len(w.Attempts)-1].final()
	})
	s.record(w)
}

// under sends a write to the first node once the fault has set its trap.
func (s *site) under(w write, set func() bool, fault func(*process)) {
	var striking sync.WaitGroup
	striking.Go(func() { fault(s.nodes[0]) })
	eventually(patience, set)
	s.insist(w, 0)
	striking.Wait()
}

// overtakeHolder has a second node take the lease of one whose COMMIT is under way.
func overtakeHolder(s *site, tenant string) {
	var rival sync.WaitGroup
	s.under(s.newWrite(tenant, leaseOnly), s.nodes[0].back.trap.set, func(p *process) {
		p.pauseAtCommit(patience, func() {
			rival.Go(func() { s.insist(s.newWrite(tenant, leaseOnly), 1) })
			// The rival has read the old revision once it waits for the holder's row.
			eventually(20*time.Second, func() bool { return s.backends("wait_event_type = 'Lock'") > 0 })
		})
	})
	rival.Wait()
}

func retryAfterKill(s *site, tenant string) {
	s.under(s.newWrite(tenant, leaseOnly), s.nodes[0].back.trap.set, func(p *process) {
		if p.killAfterCommit(patience) {
			p.start()
		}
	})
}

func resumeAfterKill(s *site, tenant string) {
	w := s.newWrite(tenant, leaseOnly)
	w.Change.Announce = true
	s.under(w, s.arrivals.set, func(p *process) {
		if p.killDuringSend(patience) {
			p.start()
		}
	})
}
