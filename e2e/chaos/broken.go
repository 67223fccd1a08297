package main

import (
	"context"
	"sync"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/driver"
)

// The mechanisms that a broken build lacks.
const (
	fencing    = "fencing"
	completion = "in-commit completion"
	intent     = "the intent record"
)

// unfence lets a former holder keep its transaction, and commit it.
const unfence = `
CREATE OR REPLACE FUNCTION writegate.evict(p_claim uuid) RETURNS void LANGUAGE plpgsql AS 'BEGIN END';
DO $$ BEGIN
	EXECUTE replace(pg_get_functiondef('writegate.finish'::regproc), 'RAISE ''writegate: the claim', 'RAISE DEBUG ''writegate: the claim');
END $$`

func broken(s writegate.Store, breakage string) writegate.Store {
	switch breakage {
	case completion:
		return driver.NewSeal(lateCompletion{driver.Unseal(s)})
	case intent:
		return driver.NewSeal(&lateIntent{Store: driver.Unseal(s)})
	}
	return s
}

// lateCompletion completes a key in a commit of its own, right after the write's.
type lateCompletion struct{ driver.Store }

func (s lateCompletion) Admit(ctx context.Context, ask driver.Ask, begin *driver.TxOptions) (driver.Admission, driver.Tx, error) {
	a, _, err := s.Store.Admit(ctx, ask, nil)
	if err != nil || a.Verdict != driver.Admitted || begin == nil {
		return a, nil, err
	}
	tx, err := s.Begin(ctx, *begin)
	return a, tx, err
}

func (s lateCompletion) Begin(ctx context.Context, o driver.TxOptions) (driver.Tx, error) {
	key := driver.TxOptions{Tenant: o.Tenant, Claim: o.Claim}
	key.Claim.Lease, o.Claim.Reservation = nil, nil
	tx, err := s.Store.Begin(ctx, o)
	if err != nil || key.Claim.Empty() {
		return tx, err
	}
	return twoCommits{tx, s.Store, key}, nil
}

type twoCommits struct {
	driver.Tx
	store driver.Store
	key   driver.TxOptions
}

func (t twoCommits) Commit(ctx context.Context, r driver.Records) error {
	if err := t.Tx.Commit(ctx, r); err != nil {
		return err
	}
	second, err := t.store.Begin(ctx, t.key)
	if err != nil {
		return err
	}
	return second.Commit(ctx, driver.Records{Tenant: r.Tenant, Result: r.Result})
}

// lateIntent records an attempt only after its send.
type lateIntent struct {
	driver.Store
	intents sync.Map
}

func (s *lateIntent) RecordIntent(_ context.Context, f driver.Fence, i driver.Intent) error {
	s.intents.Store(f, i)
	return nil
}

func (s *lateIntent) RecordOutcome(ctx context.Context, f driver.Fence, o driver.Outcome) error {
	if i, found := s.intents.LoadAndDelete(f); found {
		if err := s.Store.RecordIntent(ctx, f, i.(driver.Intent)); err != nil {
			return err
		}
	}
	return s.Store.RecordOutcome(ctx, f, o)
}
