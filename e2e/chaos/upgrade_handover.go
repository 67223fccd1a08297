package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/service"
	"github.com/writegate/writegate/operator"
)

// stored is what the old node leaves from before the migration.
type stored struct {
	// write's turn waits for approval, and the sink refuses its event.
	write   write
	commit  service.Commit
	login   service.Login
	objects []string
}

func (u *upgrade) store() (err error) {
	s := &u.stored
	s.objects = u.objects()
	s.write = u.announcement(u.newTenant(), true)
	u.refused.Store(route{service.Sink, s.write.Tenant}, true)
	first := u.persist(&s.write, oldNode)
	if err := want(first.exchange, succeeded, "a write"); err != nil {
		return err
	}
	s.commit = first.Result
	if s.login, err = u.newSession(oldNode); err != nil {
		return err
	}
	_, err = u.awaitTurn(oldNode, s.commit, writegate.TurnWaiting)
	return err
}

func (u *upgrade) takeUpStored() error {
	s := u.stored
	u.nodes[oldNode].stop()
	u.refused.Delete(route{service.Sink, s.write.Tenant})
	_, replayErr := u.commit(s.write, newNode)
	_, sessionErr := u.useSession(newNode, s.login)
	if err := errors.Join(replayErr, sessionErr, u.approve(newNode, s.commit)); err != nil {
		return err
	}
	// A starved node may leave it in doubt, and this step cannot be repeated. handOver insists on done.
	if _, err := u.awaitTurn(newNode, s.commit, writegate.TurnDone, writegate.TurnInDoubt); err != nil {
		return err
	}
	if err := u.awaitEvents(s.write.Tenant, 1); err != nil {
		return err
	}
	u.nodes[oldNode].start()
	return nil
}

// handOver kills one version in the middle of its work, while the other is down. So
// only the other can finish it, from what the first has stored.
func (u *upgrade) handOver(from, to int) error {
	u.nodes[to].stop()
	tenant, release := u.newTenant(), make(chan struct{})
	u.refused.Store(route{service.Sink, tenant}, true)
	waiting, err := u.commit(u.announcement(tenant, true), from)
	if err != nil {
		return err
	}
	if _, err := u.awaitTurn(from, waiting, writegate.TurnWaiting); err != nil {
		return err
	}
	sending := map[string]service.Commit{}
	for _, receiver := range []string{service.DedupingStep, service.PlainStep} {
		if err := u.hold(route{receiver, tenant}, release, func() (err error) {
			sending[receiver], err = u.commit(u.announcement(tenant, false), from)
			return err
		}); err != nil {
			return err
		}
	}
	held, answer, err := u.holdWrite(tenant, service.LeaseOnly, from, release)
	if err != nil {
		return err
	}
	u.nodes[from].kill()
	close(release)
	held.Attempts = append(held.Attempts, answer())

	u.refused.Delete(route{service.Sink, tenant})
	u.nodes[to].start()
	last, err := u.commit(held, to)
	if err := errors.Join(err, u.approve(to, waiting)); err != nil {
		return err
	}
	// The deduping receiver can be sent its effect again. The plain one cannot.
	var odd error
	for c, due := range map[service.Commit]writegate.TurnState{
		waiting: writegate.TurnDone, sending[service.DedupingStep]: writegate.TurnDone, sending[service.PlainStep]: writegate.TurnInDoubt,
	} {
		state, err := u.awaitTurn(to, c, writegate.TurnDone, writegate.TurnInDoubt)
		if err != nil {
			return err
		}
		if state != due || due == writegate.TurnDone && !u.sentPlain(c, to) {
			odd = fmt.Errorf("%w: the %s node was to leave the turn of %s %s, and it is %s", errMaybeStarved, version(to), c.Request, due, state)
		}
	}
	if err := u.awaitEvents(tenant, int(last.Revision)); err != nil {
		return err
	}
	u.nodes[from].start()
	return odd
}

func (u *upgrade) announcement(tenant string, approval bool) write {
	w := u.newWrite(tenant, service.LeaseOnly)
	w.Change.Announce, w.Change.Approval = true, approval
	return w
}

func (u *upgrade) approve(node int, c service.Commit) error {
	return want(u.post(node, c.Tenant, "/approve/"+c.Turn), succeeded, "a signal")
}

// awaitTurn waits until the node lists the commit's turn in one of the states.
func (u *upgrade) awaitTurn(node int, c service.Commit, states ...writegate.TurnState) (writegate.TurnState, error) {
	var turn operator.Turn
	service.Eventually(patience, func() bool {
		turn = u.listed(node, c.Turn)
		return slices.Contains(states, turn.State) || turn.State == writegate.TurnParked || turn.State == writegate.TurnFailed
	})
	if !slices.Contains(states, turn.State) {
		return "", fmt.Errorf("the %s node lists the turn of %s not as %v, but as %+v", version(node), c.Request, states, turn)
	}
	return turn.State, nil
}

// listed returns the zero value if the node does not list the turn.
func (u *upgrade) listed(node int, id string) (turn operator.Turn) {
	var turns []operator.Turn
	u.inspect(node, "/turns", &turns)
	if i := slices.IndexFunc(turns, func(t operator.Turn) bool { return t.ID == id }); i >= 0 {
		turn = turns[i]
	}
	return turn
}

func (u *upgrade) sentPlain(c service.Commit, node int) (sent bool) {
	u.note(func(h *history) {
		sent = slices.ContainsFunc(h.Plain, func(l service.Letter) bool { return l.Request == c.Request && l.Node == node })
	})
	return sent
}

func (u *upgrade) awaitEvents(tenant string, n int) error {
	return u.awaitWork(func(h *history) []count {
		return []count{{"events of " + tenant, countIf(h.distinctEvents(), func(e event) bool { return e.Tenant == tenant }), n}}
	})
}
