package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/writegate/writegate/e2e/chaos/agents"
	"github.com/writegate/writegate/e2e/chaos/service"
)

// anyNode has each attempt go to a random node.
const anyNode = -1

// command sends an action of the agents until it has succeeded, and returns the turn that it names.
// Unlike a write it is never given up, or a schedule would tick and a turn wait for ever.
func (s *site) command(node int, tenant, verb string, j service.Job) string {
	j.Name = fmt.Sprint("job-", s.serial.Add(1))
	body, err := json.Marshal(j)
	s.h.must(err)
	c := command{Tenant: tenant, Verb: verb, Job: j}
	service.Eventually(patience, func() bool {
		to := node
		if to == anyNode {
			to = rand.IntN(len(s.nodes))
		}
		header := http.Header{"X-Tenant": {tenant}, "Idempotency-Key": {j.Name}, "Content-Type": {"application/json"}}
		e := s.ask(to, http.MethodPost, "/agents/"+verb, header, io.MultiReader(bytes.NewReader(body)), &c.Turn)
		c.Attempts = append(c.Attempts, e)
		return e.final() || !e.expected()
	})
	s.note(func(h *history) { h.Commands = append(h.Commands, c) })
	return c.Turn
}

// newTenant keeps one piece of work, with its settings, events and turns, apart from the others.
func (s *site) newTenant() string { return fmt.Sprint("tenant-", s.serial.Add(1)) }

// agentClient uses each kind of agent in turn, each time in a new tenant.
func (s *site) agentClient(ctx context.Context, r *rand.Rand) {
	uses := []func(*rand.Rand, string){s.converse, s.startBranches, s.startParent, s.queueJobs}
	for i := r.IntN(len(uses)); ctx.Err() == nil; i++ {
		uses[i%len(uses)](r, s.newTenant())
		time.Sleep(between(r, 0, 4*pace))
	}
}

// converse has two senders race with each other, with the turns' ends and with a cancel.
func (s *site) converse(r *rand.Rand, tenant string) {
	var senders sync.WaitGroup
	for range 2 {
		own := rand.New(rand.NewPCG(r.Uint64(), 0))
		senders.Go(func() {
			for range 3 {
				s.command(anyNode, tenant, agents.Deliver, service.Job{Fail: own.IntN(4) == 0})
				time.Sleep(between(own, 0, pace))
			}
		})
	}
	time.Sleep(between(r, 0, 2*pace))
	s.command(anyNode, tenant, agents.CancelChat, service.Job{})
	senders.Wait()
}

func (s *site) startBranches(_ *rand.Rand, tenant string) {
	s.command(anyNode, tenant, agents.StartBranches, service.Job{})
}

// startParent starts one that succeeds, fails or is cancelled.
func (s *site) startParent(r *rand.Rand, tenant string) {
	ending := r.IntN(3)
	j := service.Job{Fail: ending == 1, Approval: ending == 2}
	if id := s.command(anyNode, tenant, agents.StartParent, j); j.Approval {
		time.Sleep(between(r, 0, 2*pace))
		s.command(anyNode, tenant, agents.CancelParent, service.Job{Target: id})
	}
}

// queueJobs puts two jobs on an order key, and cancels the first, mostly in its long step.
func (s *site) queueJobs(r *rand.Rand, tenant string) {
	first := s.command(anyNode, tenant, service.StartJob, service.Job{Work: service.ClaimLife / 2, Fail: r.IntN(3) == 0})
	s.command(anyNode, tenant, service.StartJob, service.Job{Work: time.Millisecond})
	time.Sleep(between(r, 0, pace))
	s.command(anyNode, tenant, agents.CancelJob, service.Job{Target: first})
}

// scheduleClient keeps one schedule at a time. Every other one has ticks that outlast their interval.
func (s *site) scheduleClient(ctx context.Context, r *rand.Rand) {
	works := []time.Duration{time.Millisecond, agents.TickEvery * 3 / 2}
	for i := 0; ctx.Err() == nil; i++ {
		tenant := s.newTenant()
		s.command(anyNode, tenant, agents.Schedule, service.Job{Work: works[i%len(works)], Fail: r.IntN(4) == 0})
		within(between(r, 5*agents.TickEvery, 10*agents.TickEvery), ctx.Done())
		s.command(anyNode, tenant, agents.Unschedule, service.Job{})
	}
}

// awaitEntries returns the tenant's entries of that kind once there are n, or else what there is.
func (s *site) awaitEntries(tenant, kind string, n int) (found []service.Entry) {
	service.Eventually(patience, func() bool {
		found = ofKind(groupBy(s.journal(), entryTenant)[tenant], kind)
		return len(found) >= n
	})
	return found
}

func (s *site) journal() []service.Entry {
	return rows(s, "SELECT * FROM journal ORDER BY number", (*service.Entry).Fields)
}
