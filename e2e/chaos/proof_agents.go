package main

import (
	"github.com/writegate/writegate/e2e/chaos/agents"
	"github.com/writegate/writegate/e2e/chaos/service"
)

// These expose the agents' broken builds. Each holds a turn with a signal, so none depends on speed.

// approveTurn insists only while a retry can help: a sound build may have ended the turn.
func (s *site) approveTurn(tenant, turn string) {
	service.Eventually(patience/8, func() bool { return s.post(0, tenant, "/approve/"+turn).Code == succeeded })
}

// heldChild returns the id of the tenant's child that waits for approval, once that has run.
func (s *site) heldChild(tenant string) (id string) {
	for _, e := range s.awaitEntries(tenant, service.Charged, 1+len(agents.Children(service.Job{Approval: true}))) {
		if e.Name == agents.HeldChild {
			id = e.Turn
		}
	}
	return id
}

func receiveUnread(s *site, tenant string) {
	turn := s.command(0, tenant, agents.Deliver, service.Job{Approval: true})
	s.command(0, tenant, agents.Deliver, service.Job{})
	s.approveTurn(tenant, turn)
}

func replayBranches(s *site, tenant string) {
	s.command(0, tenant, agents.StartBranches, service.Job{})
}

func outliveParent(s *site, tenant string) {
	s.command(0, tenant, agents.StartParent, service.Job{Fail: true})
	// The failing child's OnAbort is the first, and the parent's the second.
	s.awaitEntries(tenant, agents.Aborted, 2)
	s.approveTurn(tenant, s.heldChild(tenant))
}

func cancelAfterCharge(s *site, tenant string) {
	turn := s.command(0, tenant, service.StartJob, service.Job{Approval: true})
	s.awaitEntries(tenant, service.Charged, 1)
	s.command(0, tenant, agents.CancelJob, service.Job{Target: turn})
}

func holdTick(s *site, tenant string) {
	s.command(0, tenant, agents.Schedule, service.Job{Approval: true})
	s.awaitEntries(tenant, agents.Ticked, 2)
	s.command(0, tenant, agents.Unschedule, service.Job{})
	for _, t := range s.allTurns() {
		if t.Tenant == tenant {
			s.approveTurn(tenant, t.ID)
		}
	}
}
