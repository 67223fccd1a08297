package main

import (
	"errors"
	"fmt"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/agents"
	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/operator"
)

// endAgentsOnOld has the old node alone end turns that have messages, an OnAbort or a
// parent, of which its code knows nothing. The agents' checks judge the outcome.
func (u *upgrade) endAgentsOnOld() error {
	held := service.Job{Approval: true}
	start := func(verb string, j service.Job) service.Commit {
		tenant := u.newTenant()
		return service.Commit{Setting: service.Setting{Tenant: tenant}, Request: verb, Turn: u.command(newNode, tenant, verb, j)}
	}
	chat, parent := start(agents.Deliver, held), start(agents.StartParent, held)
	failing, cancelled := start(service.StartJob, service.Job{Approval: true, Fail: true}), start(service.StartJob, held)
	for range 2 {
		u.command(newNode, chat.Tenant, agents.Deliver, service.Job{})
	}
	u.awaitEntries(parent.Tenant, agents.Joined, 2)
	child := parent
	child.Turn = u.heldChild(parent.Tenant)
	if err := u.awaitAll(writegate.TurnWaiting, chat, parent, child, failing, cancelled); err != nil {
		return err
	}

	u.nodes[newNode].stop()
	if err := errors.Join(u.approve(oldNode, chat), u.approve(oldNode, child), u.approve(oldNode, failing),
		want(u.post(oldNode, cancelled.Tenant, "/cancel/"+cancelled.Turn), succeeded, "a cancel")); err != nil {
		return err
	}
	if taken := u.awaitEntries(chat.Tenant, service.Finished, 3); len(taken) != 3 {
		return fmt.Errorf("of 3 messages, the old node answered %+v", taken)
	}
	if err := errors.Join(u.awaitAll(writegate.TurnDone, child), u.awaitAll(writegate.TurnPending, parent)); err != nil {
		return err
	}
	if err := errors.Join(u.leftAborting(failing), u.leftAborting(cancelled)); err != nil {
		return err
	}

	u.nodes[newNode].start()
	u.awaitEntries(failing.Tenant, agents.Aborted, 1)
	return errors.Join(u.awaitAll(writegate.TurnDone, parent), u.awaitAll(writegate.TurnCancelled, cancelled), u.awaitAll(writegate.TurnFailed, failing))
}

func (u *upgrade) awaitAll(state writegate.TurnState, turns ...service.Commit) error {
	for _, c := range turns {
		if _, err := u.awaitTurn(oldNode, c, state); err != nil {
			return err
		}
	}
	return nil
}

// leftAborting has the old node run a job that became due later, with workers to spare, and so pass this turn by.
func (u *upgrade) leftAborting(c service.Commit) error {
	var before operator.Turn
	// The release shows an aborting turn's version as it is stored.
	if !service.Eventually(patience, func() bool { before = u.listed(oldNode, c.Turn); return before.Version < 0 || before.State.Finished() }) || before.Version > 0 {
		return fmt.Errorf("the old node did not leave the turn to its OnAbort: %+v", before)
	}
	later := service.Commit{Setting: service.Setting{Tenant: u.newTenant()}, Request: service.StartJob}
	later.Turn = u.command(oldNode, later.Tenant, service.StartJob, service.Job{})
	if err := u.awaitAll(writegate.TurnDone, later); err != nil {
		return err
	}
	if after := u.listed(oldNode, c.Turn); after.State != writegate.TurnPending || after.Runs != before.Runs {
		return fmt.Errorf("the old node took up an aborting turn: %+v became %+v", before, after)
	}
	return nil
}
