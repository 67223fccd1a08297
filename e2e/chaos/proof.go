package main

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/internal/testkit/pgtest"
)

// breakage is a broken build, the fault that exposes it, and the checks that must notice.
type breakage struct {
	name  string
	nodes int
	// provoke is nil for the build that a failover exposes.
	provoke func(s *site, tenant string)
	checks  []string
}

func breakages() []breakage {
	return []breakage{
		{fencing, 2, overtakeHolder, []string{linearizable, tokensRise}},
		{completion, 1, retryAfterKill, []string{onceForKey}},
		{intent, 1, resumeAfterKill, []string{effectsOnce}},
		{standbyWait, 1, nil, []string{noneLost, emittedOnce, revocationsHold}},
		{taking, 1, receiveUnread, []string{messagesOnce}},
		{branchPaths, 1, replayBranches, []string{branchesOnce}},
		{childLink, 1, outliveParent, []string{childrenOnce}},
		{aborting, 1, cancelAfterCharge, []string{abortsOnce}},
		{tickWait, 1, holdTick, []string{ticksOnce}},
	}
}

// prove reports whether the checks catch the broken build. One round is enough,
// unless a starved node loses a claim that it was meant to keep.
func (b breakage) prove(h *harness, shared func() *pgtest.Server) bool {
	c := service.Config{Timeout: 10 * service.ClaimLife, Breakage: b.name, AwaitStore: true}
	var s *site
	if b.provoke != nil {
		s = postgresSite(h, "without "+b.name, shared().NewDB(h), h.copies(b.nodes), c)
	} else {
		own := newCluster(h, "without "+b.name, b.nodes, c)
		s, b.provoke = own.site, own.loseAcknowledged
	}
	s.start(b.nodes)
	defer func() {
		for _, p := range s.nodes {
			p.kill()
		}
	}()
	for round := 1; round <= 5; round++ {
		b.provoke(s, fmt.Sprint("tenant-", round))
		seen := s.gather()
		s.save(seen)
		found := seen.violations(checks())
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

// under sends a write to the node once the fault has set its trap.
func (s *site) under(w write, node int, set func() bool, fault func(*process)) {
	var striking sync.WaitGroup
	striking.Go(func() { fault(s.nodes[node]) })
	service.Eventually(patience, set)
	s.insist(w, node)
	striking.Wait()
}

// overtakeHolder has a second node take the lease of one whose COMMIT is under way.
func overtakeHolder(s *site, tenant string) {
	var rival sync.WaitGroup
	s.under(s.newWrite(tenant, service.LeaseOnly), 0, s.nodes[0].back.trap.set, func(p *process) {
		p.pauseAtCommit(patience, func() {
			rival.Go(func() { s.insist(s.newWrite(tenant, service.LeaseOnly), 1) })
			// The rival has read the old revision once it waits for the holder's row.
			service.Eventually(20*time.Second, func() bool { return s.backends("wait_event_type = 'Lock'") > 0 })
		})
	})
	rival.Wait()
}

// loseAcknowledged asks for a write and a revocation with the standby down, cancels the
// commits' waits until both are acknowledged and the event is out, and then fails over.
func (c *cluster) loseAcknowledged(s *site, tenant string) {
	var l service.Login
	service.Eventually(patience, func() bool {
		var e exchange
		l, e = s.login(0)
		return e.Code == succeeded
	})
	w, revoked := s.newWrite(tenant, service.LeaseOnly), false
	told := func() (delivered bool) {
		if !w.acknowledged() {
			w.Attempts = append(w.Attempts, s.send(w, 0))
		}
		revoked = revoked || s.revoke(0, &l, false)
		s.note(func(h *history) {
			delivered = slices.ContainsFunc(h.Events, func(m writegate.Message) bool { return m.Tenant == tenant })
		})
		return w.acknowledged() && revoked && delivered
	}
	c.failOver(func() {
		asked := make(chan struct{})
		go func() {
			defer close(asked)
			service.Eventually(patience/8, told)
		}()
		for !within(100*time.Millisecond, asked) {
			c.primary.CancelWaits(c.h)
		}
	}, false)
	s.record(w)
	s.revisitRevoked()
}

func retryAfterKill(s *site, tenant string) {
	s.under(s.newWrite(tenant, service.LeaseOnly), 0, s.nodes[0].back.trap.set, func(p *process) {
		if p.killAfterCommit(patience) {
			p.start()
		}
	})
}

func resumeAfterKill(s *site, tenant string) {
	w := s.newWrite(tenant, service.LeaseOnly)
	w.Change.Announce = true
	s.under(w, 0, s.arrivals.set, func(p *process) {
		if p.killDuringSend(patience) {
			p.start()
		}
	})
}
