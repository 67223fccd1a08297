package sqlite

import (
	"cmp"
	"context"
	"slices"

	"github.com/writegate/writegate/internal/store"
)

const selectStops = `select step, state, reason, error, failures, unread, (until - ?1) * 1000 from writegate_turn_stops where turn = ?2`

func stopFields(p *store.Stop) []any {
	return []any{&p.Step, &p.State, &p.Reason, &p.Error, &p.Failures, &p.Unread, &p.Left}
}

func (s *sqliteStore) LoadStops(ctx context.Context, tenant, turn string) (stops []store.Stop, err error) {
	err = s.data.read(ctx, func(c *conn) (err error) {
		stops, err = gather(c, selectStops+` and exists (select 1 from writegate_turns where id = ?2 and tenant = ?3) order by step`,
			[]any{c.now, turn, tenant}, stopFields)
		return err
	})
	return stops, err
}

// stopAt returns the zero value if no branch has stopped at the step.
func (t turnRow) stopAt(c *conn, step string) (stop store.Stop, err error) {
	_, err = c.get(selectStops+` and step = ?3`, []any{c.now, t.id, step}, stopFields(&stop)...)
	return stop, err
}

func (t turnRow) replaceStops(c *conn, stops []store.Stop) error {
	if stops == nil {
		return nil
	}
	if err := c.exec(`delete from writegate_turn_stops where turn = ?`, t.id); err != nil {
		return err
	}
	for _, p := range stops {
		err := c.exec(`insert into writegate_turn_stops values (?, ?, ?, ?, ?, ?, ?, ?)`, t.id, p.Step, p.State, p.Reason, p.Error, p.Failures, p.Unread, c.after(p.Left))
		if err != nil {
			return err
		}
	}
	return nil
}

func (t turnRow) dropStop(c *conn, step string) error {
	return c.exec(`delete from writegate_turn_stops where turn = ? and step = ?`, t.id, step)
}

// unlessOvertaken keeps a turn from waiting for a signal, a message, a confirmation or a late
// outcome that came while it was still running, and so woke nobody.
func unlessOvertaken(c *conn, t turnRow, r store.Release) (store.Release, error) {
	stops := r.Stops
	if r.State == store.TurnWaiting || r.State == store.TurnInDoubt {
		stops = append(slices.Clip(stops), store.Stop{Step: r.Step, State: r.State})
	}
	if slices.ContainsFunc(stops, func(s store.Stop) bool { return s.State == store.TurnWaiting }) && r.State != store.TurnParked {
		if missed, err := c.change(`update writegate_turn_links set missed_wake = 0 where turn = ? and missed_wake`, t.id); missed > 0 || err != nil {
			return store.Release{State: store.TurnPending, Step: r.Step}, err
		}
	}
	for _, stop := range stops {
		if store.Finished(r.State) || r.State == store.TurnParked && stop.State != store.TurnParked {
			continue
		}
		if overtaken, err := t.overtaken(c, stop); overtaken || err != nil {
			return store.Release{State: store.TurnPending, Step: r.Step}, err
		}
	}
	return r, nil
}

// stillOpen finds a step that is open and, if it is an effect, may have been sent.
const stillOpen = `select 1 from writegate_turn_steps where turn = ?1 and name = ?2 and state = 'open' and (kind <> 'effect' or exists (
	select 1 from writegate_turn_attempts where turn = ?1 and step = ?2 and outcome in ('unreported', 'unknown') and not waived))`

func (t turnRow) overtaken(c *conn, stop store.Stop) (bool, error) {
	at := []any{t.id, stop.Step}
	switch {
	case stop.Unread:
		var result string
		found, err := c.get(`select correction from writegate_turn_effects where turn = ? and step = ? and correction is not null`, at, &result)
		if !found || err != nil {
			return false, err
		}
		return true, t.correct(c, stop.Step, result)
	case stop.State == store.TurnWaiting, stop.State == store.TurnInDoubt:
		open, err := c.get(stillOpen, at, new(int))
		return !open, err
	case stop.Reason == "", stop.Reason == store.ParkedAttempts:
		return c.get(`select 1 from writegate_turn_steps where turn = ? and name = ? and kind = 'effect' and state <> 'open'`, at, new(int))
	}
	return false, nil
}

// correct replaces an effect's result that the code could not get.
func (t turnRow) correct(c *conn, step, result string) error {
	return cmp.Or(
		c.exec(`update writegate_turn_steps set state = 'done', result = ?, error = '' where turn = ? and name = ?`, result, t.id, step),
		c.exec(`update writegate_turn_effects set correction = null where turn = ? and step = ?`, t.id, step),
		t.dropStop(c, step),
	)
}

func (t turnRow) resting() bool { return t.state != store.TurnRunning && !store.Finished(t.state) }

// changeStop corrects a result, or resolves a branch's doubt whatever the other branches are doing.
func (t turnRow) changeStop(c *conn, change store.TurnChange) (done bool, err error) {
	stop, err := t.stopAt(c, change.Step)
	switch op := change.Op; {
	case err != nil:
		return false, err
	case op == store.OpSent && stop.Unread && t.resting():
		return true, cmp.Or(t.correct(c, stop.Step, change.Result), t.ready(c))
	case stop.State != store.TurnInDoubt, store.Finished(t.state), op != store.OpSent && op != store.OpResend && op != store.OpSkip:
		return false, nil
	}
	// The turn may have run since. An attempt that it has begun is not the one in doubt.
	doubt, err := c.get(stillOpen+` and not exists (select 1 from writegate_turn_attempts where turn = ?1 and step = ?2 and created_at > ?3)`,
		[]any{t.id, stop.Step, c.after(stop.Left)}, new(int))
	if !doubt || err != nil {
		return false, err
	}
	return true, cmp.Or(t.resolve(c, stop.Step, change), t.dropStop(c, stop.Step), t.wake(c))
}

func (s *sqliteStore) ConfirmEffect(ctx context.Context, tx store.Tx, tenant, key, result string) error {
	return s.writeUnfrozen(ctx, tx, tenant, func(c *conn) error {
		var id string
		var step store.Step
		var confirmed bool
		if _, err := c.get(`select e.turn, e.confirmed, s.name, s.state, s.result from writegate_turn_effects e
			cross join writegate_turn_steps s on s.turn = e.turn and s.name = e.step where e.key = ?`,
			[]any{key}, &id, &confirmed, &step.Name, &step.State, &step.Result); err != nil {
			return err
		}
		t, err := findTurn(c, tenant, id)
		if err != nil {
			return err
		}
		return t.confirm(c, step, confirmed, result)
	})
}

func (t turnRow) confirm(c *conn, step store.Step, confirmed bool, result string) error {
	const markConfirmed = `update writegate_turn_effects set confirmed = 1 where turn = ? and step = ?`
	stop, err := t.stopAt(c, step.Name)
	switch {
	case err != nil:
		return err
	case step.State == store.StepOpen:
		err = cmp.Or(t.resolve(c, step.Name, store.TurnChange{Op: store.OpSent, Result: result}), c.exec(markConfirmed, t.id, step.Name))
		if t.step == step.Name && t.reason == store.ParkedAttempts {
			return cmp.Or(err, t.ready(c))
		} else if t.step == step.Name || stop.Step != "" {
			return cmp.Or(err, t.wake(c))
		}
		return err
	case step.Result == result:
	case stop.Unread && t.resting():
		return cmp.Or(t.correct(c, step.Name, result), c.exec(markConfirmed, t.id, step.Name), t.ready(c))
	case confirmed, stop.Unread, step.State == store.StepUnstored:
		return c.exec(`update writegate_turn_effects set correction = ? where turn = ? and step = ?`, result, t.id, step.Name)
	}
	return nil
}
