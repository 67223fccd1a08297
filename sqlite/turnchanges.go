package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/writegate/writegate/internal/store"
)

func (s *sqliteStore) ReleaseTurn(ctx context.Context, f store.Fence, r store.Release) error {
	// Not fn's error, which would roll the end of the cancelled run back.
	var lost error
	err := s.data.write(ctx, func(c *conn) error {
		switch t, err := claimedTurn(c, f); {
		case t.claim == stoppingMark+f.Claim:
			lost = err
			return t.endCancelledRun(c)
		case err != nil:
			return err
		default:
			return t.release(c, r)
		}
	})
	return cmp.Or(err, lost)
}

func (t turnRow) release(c *conn, r store.Release) (err error) {
	if err := t.replaceStops(c, r.Stops); err != nil {
		return err
	}
	if t.aborting && store.Finished(r.State) {
		return t.endAbort(c)
	}
	if r, err = unlessOvertaken(c, t, r); err != nil {
		return err
	}
	var lane sql.NullString
	switch timed := r.Delay > 0; {
	case timed && (r.State == store.TurnPending || r.State == store.TurnWaiting || r.State == store.TurnInDoubt):
		lane = sql.NullString{String: "timer", Valid: true}
	case r.State == store.TurnPending:
		lane = sql.NullString{String: "ready", Valid: true}
	}
	err = c.exec(`update writegate_turns set claim = null, crashes = 0, state = ?1, lane = ?2, due_at = iif(?2 is null, null, ?3),
		reason = ?4, step = ?5, error = ?6, result = ?7, failures = ?8 where id = ?9`,
		r.State, lane, c.after(r.Delay), r.Reason, r.Step, r.Error, r.Result, r.Failures, t.id)
	switch {
	case err != nil:
		return err
	case store.Finished(r.State):
		return t.finish(c)
	}
	return markStrays(c, t, r.Strays)
}

func markStrays(c *conn, t turnRow, strays []string) error {
	for _, name := range strays {
		if err := c.exec(`update writegate_turn_steps set stray = 1 where turn = ? and name = ?`, t.id, name); err != nil {
			return err
		}
	}
	return nil
}

func (s *sqliteStore) ChangeTurn(ctx context.Context, change store.TurnChange) error {
	return s.writeUnfrozen(ctx, nil, change.Tenant, func(c *conn) error {
		t, err := findTurn(c, change.Tenant, change.Turn)
		if err != nil {
			return err
		}
		if err := t.checkAttempt(c, change); err != nil {
			return err
		}
		if done, err := t.changeStop(c, change); err != nil {
			return err
		} else if done {
			return insertAudit(c, t.tenant, change.Audit)
		}
		if change.Step != "" && change.Step != t.step {
			return fmt.Errorf("%w: it has not stopped at that step", store.ErrTurnState)
		}
		switch stopping := strings.HasPrefix(t.claim, stoppingMark); {
		case change.Op == store.OpCancel:
			err = t.cancel(c)
		case change.Op == store.OpFree && stopping:
			err = t.endCancelledRun(c)
		case change.Op == store.OpAbandon && t.aborting && !stopping:
			err = t.endAbort(c)
		default:
			if err = t.mend(c, change); err == nil {
				err = t.ready(c)
			}
		}
		if err != nil {
			return err
		}
		return insertAudit(c, t.tenant, change.Audit)
	})
}

func (t turnRow) checkAttempt(c *conn, change store.TurnChange) error {
	if change.Attempt == 0 {
		return nil
	}
	var latest int
	_, err := c.get(`select coalesce(max(number), 0) from writegate_turn_attempts where turn = ? and step = ?`, []any{t.id, change.Step}, &latest)
	if err == nil && latest != change.Attempt {
		return store.ErrOutdated
	}
	return err
}

func (t turnRow) cancel(c *conn) error {
	if store.Finished(t.state) || t.aborting {
		return t.refuse()
	}
	// Only a turn with a link waits for its cancelled run.
	if t.claim != "" && t.orderKey != "" {
		if err := t.link(c); err != nil {
			return err
		}
	}
	err := c.exec(`update writegate_turns set state = 'cancelled', lane = null, due_at = null, claim = null, reason = '' where id = ?`, t.id)
	if err != nil {
		return err
	}
	return t.finish(c)
}

// mend changes the steps, so that the next run gets past what stopped the last.
func (t turnRow) mend(c *conn, change store.TurnChange) error {
	switch op := change.Op; {
	case op == store.OpRetry && (t.state == store.TurnParked || t.state == store.TurnFailed):
		return t.retry(c)
	case op == store.OpProceed && t.reason == store.ParkedDiverged:
		return c.exec(`update writegate_turn_steps set stray = 2 where turn = ? and stray = 1`, t.id)
	case t.state == store.TurnInDoubt:
		return t.resolve(c, t.step, change)
	}
	return t.refuse()
}

func (t turnRow) retry(c *conn) error {
	if t.state == store.TurnFailed {
		if onlyAbort, err := t.retryFailed(c); onlyAbort || err != nil {
			return err
		}
	}
	err := c.exec(`update writegate_turn_steps set stray = 0 where turn = ? and stray = 1`, t.id)
	if err != nil {
		return err
	}
	stops, err := gather(c, `delete from writegate_turn_stops where turn = ? and state = ? returning step, reason`, []any{t.id, t.state},
		func(p *store.Stop) []any { return []any{&p.Step, &p.Reason} })
	if err != nil {
		return err
	}
	for _, stop := range append(stops, store.Stop{Step: t.step, Reason: t.reason}) {
		failed := t.state == store.TurnFailed || stop.Reason == store.ParkedAbort
		err := c.exec(`update writegate_turn_steps set state = iif(state = 'failed', 'open', 'done')
			where turn = ? and name = ? and state = iif(?, 'failed', 'unstored')`, t.id, stop.Step, failed)
		// An effect runs out of attempts, or fails, only while none of them is in doubt.
		if err == nil && (stop.Reason == store.ParkedAttempts || failed) {
			err = t.waive(c, stop.Step)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// resolve carries out a decision about an effect in doubt.
func (t turnRow) resolve(c *conn, step string, change store.TurnChange) error {
	switch change.Op {
	case store.OpResend:
		return t.waive(c, step)
	case store.OpSent:
		return putStep(c, t.id, store.Step{Name: step, Kind: store.EffectStep, State: store.StepDone, Result: change.Result})
	case store.OpSkip:
		return putStep(c, t.id, store.Step{Name: step, Kind: store.EffectStep, State: store.StepSkipped})
	}
	return t.refuse()
}

func (t turnRow) waive(c *conn, step string) error {
	return c.exec(`update writegate_turn_attempts set waived = 1 where turn = ? and step = ?`, t.id, step)
}
