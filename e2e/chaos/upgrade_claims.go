package main

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/service"
)

func (u *upgrade) reuseKey(from, to int) error {
	w := u.newWrite(u.newTenant(), service.LeaseOnly)
	if _, err := u.commit(w, from); err != nil {
		return err
	}
	w.Change.Expected++
	return want(u.send(w, to).exchange, writegate.CodeIdempotencyConflict, "a used key with another input")
}

// replayRefusals sends the old node the keys of calls that ended in CommitAnd.
func (u *upgrade) replayRefusals() (err error) {
	tenant := u.newTenant()
	for path := range service.Refusing {
		expect := func(node int, key string, code writegate.Code) {
			e := u.ask(node, http.MethodPost, path, http.Header{"X-Tenant": {tenant}, "Idempotency-Key": {key}}, nil, new(string))
			err = errors.Join(err, want(e, code, "the key "+key+" at "+path))
		}
		expect(newNode, "refused", writegate.CodeNotFound)
		expect(oldNode, "refused", writegate.CodeInternalError)
		expect(newNode, "refused", writegate.CodeNotFound)
		expect(oldNode, "unused", succeeded)
	}
	return err
}

// hold calls cause, and returns when the next request on the route has been kept.
// Its sender gets no answer until release is closed.
func (u *upgrade) hold(r route, release <-chan struct{}, cause func() error) error {
	arrived := make(chan struct{})
	go u.arrivals.catch(patience, func(a arrival) bool { return a.route == r }, func(a arrival) {
		a.keep()
		close(arrived)
		<-release
	})
	service.Eventually(patience, u.arrivals.set)
	if err := cause(); err != nil {
		return err
	}
	if !within(patience, arrived) {
		return fmt.Errorf("nothing arrived at %s", r.receiver)
	}
	return nil
}

// holdWrite returns a write that is open on the node until release is closed, and a
// function that waits for its answer.
func (u *upgrade) holdWrite(tenant, guards string, node int, release <-chan struct{}) (w write, answer func() attempt, err error) {
	w = u.newWrite(tenant, guards)
	w.Change.Hold = true
	answered := make(chan attempt, 1)
	err = u.hold(route{service.HoldPoint, tenant}, release, func() error {
		go func(w write) { answered <- u.send(w, node) }(w)
		return nil
	})
	return w, func() attempt { return <-answered }, err
}

// holdClaim keeps a write open for two lives of its claim, so that the other version
// must also see the renewals.
func (u *upgrade) holdClaim(from, to int) error {
	tenant, release := u.newTenant(), make(chan struct{})
	held, answer, err := u.holdWrite(tenant, service.LeaseOnly, from, release)
	if err != nil {
		return err
	}
	rival := u.newWrite(tenant, service.LeaseOnly)
	var breach error
	for began := time.Now(); breach == nil && time.Since(began) < 2*service.ClaimLife; {
		same, other := u.send(held, to), u.send(rival, to)
		held.Attempts, rival.Attempts = append(held.Attempts, same), append(rival.Attempts, other)
		breach = errors.Join(want(same.exchange, writegate.CodeIdempotencyInProgress, "a held key"),
			want(other.exchange, writegate.CodeResourceBusy, "a held lease"))
	}
	close(release)
	first := answer()
	held.Attempts = append(held.Attempts, first)
	for _, w := range []write{held, rival} {
		if _, err := u.commit(w, to); err != nil {
			return err
		}
	}
	if breach = errors.Join(breach, want(first.exchange, succeeded, "the holder")); breach != nil {
		return fmt.Errorf("%w: %w", errMaybeStarved, breach)
	}
	return nil
}

// holdKey is holdClaim for a key alone, which a new node at first holds only by locks.
func (u *upgrade) holdKey(from, to int) error {
	release := make(chan struct{})
	held, answer, err := u.holdWrite(u.newTenant(), service.KeyOnly, from, release)
	if err != nil {
		return err
	}
	other := held
	other.Change.Expected++
	var breach error
	for began := time.Now(); breach == nil && time.Since(began) < 3*service.ClaimLife/2; {
		same := u.send(held, to)
		held.Attempts = append(held.Attempts, same)
		breach = errors.Join(want(same.exchange, writegate.CodeIdempotencyInProgress, "a held key"),
			want(u.send(other, to).exchange, writegate.CodeIdempotencyConflict, "a held key with another input"))
	}
	close(release)
	first := answer()
	held.Attempts = append(held.Attempts, first)
	if _, err := u.commit(held, to); err != nil {
		return err
	}
	if breach = errors.Join(breach, want(first.exchange, succeeded, "the holder")); breach != nil {
		return fmt.Errorf("%w: %w", errMaybeStarved, breach)
	}
	return nil
}

// overtake has one version take the lease while the other's COMMIT is on the wire. If that
// COMMIT then succeeds, the history has a lost update.
func (u *upgrade) overtake(from, to int) error {
	tenant, err := u.newTenant(), errors.New("the holder's COMMIT was not seen on the wire")
	u.under(u.newWrite(tenant, service.LeaseOnly), from, u.nodes[from].back.trap.set, func(p *process) {
		p.pauseAtCommit(patience, func() { _, err = u.commit(u.newWrite(tenant, service.LeaseOnly), to) })
	})
	return err
}

// loseCommitReply has one version find out what became of its own write, which the other must then replay.
func (u *upgrade) loseCommitReply(from, to int) error {
	p, lost := u.nodes[from], make(chan bool)
	go func() { lost <- p.back.catch(service.ChangedEvent, patience, func(f flight) { loseReply(f, 0) }) }()
	service.Eventually(patience, p.back.trap.set)
	w := u.newWrite(u.newTenant(), service.LeaseOnly)
	u.persist(&w, from)
	if !<-lost {
		return errors.New("the write's COMMIT was not seen on the wire")
	}
	if _, err := u.commit(w, to); err != nil {
		return err
	}
	if err := want(w.Attempts[0].exchange, succeeded, "a write that had committed"); err != nil {
		return fmt.Errorf("%w: %w", errMaybeStarved, err)
	}
	return nil
}
