package main

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/chaos/agents"
	"github.com/writegate/writegate/internal/store"
)

// The mechanisms that a broken build lacks.
const (
	fencing     = "fencing"
	completion  = "in-commit completion"
	intent      = "the intent record"
	standbyWait = "the wait for the standby"
	taking      = "taking a message with its Receive"
	branchPaths = "the branches' own records"
	childLink   = "a child's link to its parent"
	aborting    = "the phase of aborting"
	tickWait    = "the wait for the last tick"
)

// unfence lets a former holder keep its transaction, and commit it.
const unfence = `
CREATE OR REPLACE FUNCTION writegate.evict(p_claim uuid) RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
CREATE OR REPLACE FUNCTION writegate.lose_claim() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'`

// skipStandby lets the store tell of a commit that it has only read, and that the standby may lack.
const skipStandby = `CREATE OR REPLACE FUNCTION writegate.await_standby() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN false; END'`

// skipAborting finishes a turn as soon as it has failed or is cancelled.
const skipAborting = `CREATE OR REPLACE FUNCTION writegate.end_turn(p_tenant text, p_turn uuid, p_state text, p_descendant boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql AS 'BEGIN PERFORM writegate.finish_turn(p_tenant, p_turn, p_state); END'`

// brokenSQL has the builds that are broken in the database.
var brokenSQL = map[string]string{fencing: unfence, standbyWait: skipStandby, aborting: skipAborting}

func broken(s writegate.Store, breakage string) writegate.Store {
	switch breakage {
	case completion:
		return store.NewSeal(lateCompletion{store.Unseal(s)})
	case intent:
		return store.NewSeal(&lateIntent{Store: store.Unseal(s)})
	case taking:
		return store.NewSeal(unreadMessages{store.Unseal(s)})
	case branchPaths:
		return store.NewSeal(sharedResults{store.Unseal(s)})
	case childLink:
		return store.NewSeal(unlinkedChild{store.Unseal(s)})
	case tickWait:
		return store.NewSeal(forgottenTick{store.Unseal(s)})
	}
	return s
}

// lateCompletion completes a key in a commit of its own, right after the write's.
type lateCompletion struct{ store.Store }

func (s lateCompletion) Admit(ctx context.Context, ask store.Ask, begin *store.TxOptions) (store.Admission, store.Tx, error) {
	a, _, err := s.Store.Admit(ctx, ask, nil)
	if err != nil || a.Verdict != store.Admitted || begin == nil {
		return a, nil, err
	}
	tx, err := s.Begin(ctx, *begin)
	return a, tx, err
}

func (s lateCompletion) Begin(ctx context.Context, o store.TxOptions) (store.Tx, error) {
	key := store.TxOptions{Tenant: o.Tenant, Claim: o.Claim}
	key.Claim.Lease, o.Claim.Reservation = nil, nil
	tx, err := s.Store.Begin(ctx, o)
	if err != nil || key.Claim.Empty() {
		return tx, err
	}
	return twoCommits{tx, s.Store, key}, nil
}

type twoCommits struct {
	store.Tx
	store store.Store
	key   store.TxOptions
}

func (t twoCommits) Commit(ctx context.Context, r store.Records) error {
	if err := t.Tx.Commit(ctx, r); err != nil {
		return err
	}
	second, err := t.store.Begin(ctx, t.key)
	if err != nil {
		return err
	}
	return second.Commit(ctx, store.Records{Tenant: r.Tenant, Result: r.Result})
}

// lateIntent records an attempt only after its send.
type lateIntent struct {
	store.Store
	intents sync.Map
}

func (s *lateIntent) RecordIntent(_ context.Context, f store.Fence, i store.Intent) error {
	s.intents.Store(f, i)
	return nil
}

func (s *lateIntent) RecordOutcome(ctx context.Context, f store.Fence, o store.Outcome) error {
	if i, found := s.intents.LoadAndDelete(f); found {
		if err := s.Store.RecordIntent(ctx, f, i.(store.Intent)); err != nil {
			return err
		}
	}
	return s.Store.RecordOutcome(ctx, f, o)
}

// unreadMessages records a Receive, and leaves its message unread.
type unreadMessages struct{ store.Store }

func (s unreadMessages) ReceiveMessage(ctx context.Context, r store.StepRecord, take int64) (store.Message, error) {
	m, err := s.Store.ReceiveMessage(ctx, r, 0)
	if err != nil || m.Number == 0 || m.Number != take {
		return m, err
	}
	r.Step.State, r.Step.Result, r.Step.Timed, r.Step.Left = store.StepDone, m.Data, false, 0
	return m, s.SaveStep(ctx, r)
}

// sharedResults finds an effect's result by its name, whatever its branch.
type sharedResults struct{ store.Store }

func (s sharedResults) LoadSteps(ctx context.Context, tenant, turn string) ([]store.Step, error) {
	steps, err := s.Store.LoadSteps(ctx, tenant, turn)
	first := map[string]string{}
	for i, step := range steps {
		if step.Kind == store.EffectStep && step.State == store.StepDone {
			name := strings.TrimPrefix(step.Name, store.ScopeOf(step.Name))
			first[name] = cmp.Or(first[name], step.Result)
			steps[i].Result = first[name]
		}
	}
	return steps, err
}

// unlinkedChild starts the held child as a turn without a parent. The others are joined, which needs the link.
type unlinkedChild struct{ store.Store }

func (s unlinkedChild) SpawnTurn(ctx context.Context, r store.StepRecord, child store.NewTurn) error {
	if !strings.HasSuffix(r.Step.Name, agents.HeldChild) {
		return s.Store.SpawnTurn(ctx, r, child)
	}
	if err := s.SaveStep(ctx, r); err != nil {
		return err
	}
	_, err := s.StartTurns(ctx, nil, r.Fence.Tenant, []store.NewTurn{child})
	return err
}

// forgottenTick takes out both of the guards that keep ticks apart: it does not tell the
// scheduler of the last tick, and starts each without its order key.
type forgottenTick struct{ store.Store }

func (s forgottenTick) DueSchedules(ctx context.Context, a store.DueAsk) ([]store.Schedule, error) {
	due, err := s.Store.DueSchedules(ctx, a)
	for i := range due {
		due[i].LastState, due[i].LastStarted, due[i].LastEnded = "", 0, 0
	}
	return due, err
}

func (s forgottenTick) MoveSchedules(ctx context.Context, moves []store.ScheduleMove) (int, error) {
	for _, m := range moves {
		if m.Tick != nil {
			m.Tick.OrderKey = ""
		}
	}
	return s.Store.MoveSchedules(ctx, moves)
}
