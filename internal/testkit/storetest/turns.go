package storetest

import (
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
)

// RunTurns is Run for the part of the contract that keeps turns. It needs no Count.
func RunTurns(t *testing.T, open func(t *testing.T) Subject) {
	t.Helper()
	for _, c := range turnCases() {
		t.Run(c.name, func(t *testing.T) { c.run(newNode(t, open(t))) })
	}
}

func turnCases() []testCase {
	return []testCase{
		{"racing workers claim each turn once", turnsAreClaimedOnce},
		{"a turn's former worker can record only its outcome", formerWorkerIsFenced},
		{"racing finishes and cancellations pass an order key on", orderKeyIsPassedOn},
		{"a long queue behind one order key hides no other turn", queueHidesNothing},
		{"a turn keeps the trace of its first start", turnKeepsItsTrace},
		{"a turn that is claimed as it starts is like any other", turnStartsClaimed},
	}
}

func job() store.Definition { return store.Definition{Name: "job", Version: 1} }

func (n *node) startTurns(count int, orderKey string) (ids []string) {
	n.Helper()
	var turns []store.NewTurn
	for i := range count {
		ids = append(ids, uuid.NewString())
		turns = append(turns, store.NewTurn{Definition: job(), ID: ids[i], Input: "1", OrderKey: orderKey, Keep: long})
	}
	_, err := n.store.StartTurns(n.ctx, nil, acme, turns)
	n.ok(err)
	return ids
}

func askFor(most int, life time.Duration) store.TurnAsk {
	return store.TurnAsk{Definitions: []store.Definition{job()}, Workers: limit.NewShare(limit.Rule{Size: most}).Plan(), Life: life}
}

// claimTurn polls until there is a turn, and wants it to be the only one.
func (n *node) claimTurn(want string, life time.Duration) store.ClaimedTurn {
	n.Helper()
	var got store.TurnClaims
	n.eventually("a turn is claimed", func() bool {
		var err error
		got, err = n.store.ClaimTurns(n.ctx, askFor(5, life))
		n.ok(err)
		return len(got.Turns) > 0
	})
	equal(n, "claims", len(got.Turns), 1)
	equal(n, "claimed turn", got.Turns[0].Turn, want)
	return got.Turns[0]
}

func turnsAreClaimedOnce(n *node) {
	want := n.startTurns(30, "")
	var got []string
	for len(got) < len(want) {
		for _, claims := range race(n, 8, func(s store.Store, _ int) (store.TurnClaims, error) { return s.ClaimTurns(n.ctx, askFor(3, long)) }) {
			for _, t := range claims.Turns {
				got = append(got, t.Turn)
			}
		}
	}
	slices.Sort(got)
	slices.Sort(want)
	equal(n, "claimed turns", got, want)
}

func formerWorkerIsFenced(n *node) {
	id := n.startTurns(1, "")[0]
	former := n.claimTurn(id, short).Fence
	n.ok(n.store.RecordIntent(n.ctx, former, store.Intent{Step: "mail", Number: 1, Limit: long}))
	current := n.twin().claimTurn(id, long)
	equal(n, "crashes", current.Crashes, 1)

	held, err := n.store.RenewTurns(n.ctx, []store.Fence{former, current.Fence}, long)
	n.ok(err)
	equal(n, "held", held, []bool{false, true})
	step := store.StepRecord{Fence: former, Step: store.Step{Name: "save", Kind: store.TxStep, State: store.StepDone}}
	second := store.Intent{Step: "mail", Number: 2, Limit: long}
	n.fails("step", n.store.SaveStep(n.ctx, step), store.ErrOwnershipLost)
	n.fails("intent", n.store.RecordIntent(n.ctx, former, second), store.ErrOwnershipLost)
	n.fails("release", n.store.ReleaseTurn(n.ctx, former, store.Release{State: store.TurnDone}), store.ErrOwnershipLost)
	tx, err := n.store.BeginStep(n.ctx, former)
	n.ok(err)
	n.exec(tx, insertNote, 1)
	n.fails("commit", tx.Commit(n.ctx, store.Records{Tenant: acme, Step: &step}), store.ErrOwnershipLost)
	n.saved()

	// The successor has read the ledger by now, and acts on what is no longer true.
	n.ok(n.store.RecordOutcome(n.ctx, former, store.Outcome{Step: "mail", Number: 1, Outcome: store.Sent, Result: "1"}))
	n.fails("a repeat", n.store.RecordIntent(n.ctx, current.Fence, second), store.ErrStale)
	n.ok(n.store.ReleaseTurn(n.ctx, current.Fence, store.Release{State: store.TurnInDoubt, Step: "mail"}))
	n.claimTurn(id, long)
}

func orderKeyIsPassedOn(n *node) {
	ids := n.startTurns(11, "one")
	for i := 0; i < 10; i += 2 {
		holder := n.claimTurn(ids[i], long)
		race(n, 2, func(s store.Store, racer int) (struct{}, error) {
			if racer == 0 {
				return struct{}{}, s.ReleaseTurn(n.ctx, holder.Fence, store.Release{State: store.TurnDone})
			}
			return struct{}{}, s.ChangeTurn(n.ctx, store.TurnChange{Tenant: acme, Turn: ids[i+1], Op: store.OpCancel})
		})
	}
	n.claimTurn(ids[10], long)
}

func queueHidesNothing(n *node) {
	n.claimTurn(n.startTurns(500, "one")[0], long)
	n.claimTurn(n.startTurns(1, "")[0], long)
}

func turnStartsClaimed(n *node) {
	var dead string
	start := func(life time.Duration, renew bool) (string, *store.ClaimedTurn) {
		id, claimed, err := n.store.StartClaimed(n.ctx, acme, store.NewTurn{
			Definition: job(), ID: uuid.NewString(), Input: "1", StartKey: "key", Keep: long, Trace: "trace", Priority: 3, HasOnAbort: true,
			Renew: renew, OnDead: func(id string) { dead = id },
		}, life)
		n.ok(err)
		return id, claimed
	}
	id, first := start(short, false)
	again, claimed := start(long, false)
	equal(n, "a repeat", []any{again, claimed == nil}, []any{id, true})

	second := n.twin().claimTurn(id, long)
	equal(n, "the same start", first.CreatedAt.Equal(second.CreatedAt), true)
	first.Claim, first.CreatedAt, first.Runs, first.Crashes = second.Claim, second.CreatedAt, first.Runs+1, first.Crashes+1
	equal(n, "the claim after a crash", second, *first)

	n.ok(n.store.ReleaseTurn(n.ctx, second.Fence, store.Release{State: store.TurnFailed}))
	again, claimed = start(long, false)
	equal(n, "a repeat after the failure", []any{again, dead, claimed == nil}, []any{id, id, true})
	renewed, _ := start(short, true)
	n.claimTurn(renewed, long)
}

func turnKeepsItsTrace(n *node) {
	id := uuid.NewString()
	for _, t := range []store.NewTurn{{ID: id, Trace: "first"}, {ID: uuid.NewString(), Trace: "second"}} {
		t.Definition, t.Input, t.StartKey, t.Keep = job(), "1", "key", long
		_, err := n.store.StartTurns(n.ctx, nil, acme, []store.NewTurn{t})
		n.ok(err)
	}
	equal(n, "trace", n.twin().claimTurn(id, long).Trace, "first")
}
