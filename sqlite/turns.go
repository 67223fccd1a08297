package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// writeTurns runs fn in the given transaction, or else as write does.
func (s *sqliteStore) writeTurns(ctx context.Context, given store.Tx, fn func(*conn) error) error {
	if given != nil {
		return given.(*tx).include(fn)
	}
	return s.data.write(ctx, fn)
}

// include runs fn as one atomic part of the transaction.
func (t *tx) include(fn func(*conn) error) error {
	const begin = `savepoint writegate_turns`
	return t.Explain(t.guard.Do(func() error {
		t.conn.now = time.Now().UnixMicro()
		if err := t.conn.exec(begin); err != nil {
			return err
		}
		err := fn(t.conn)
		if err != nil {
			err = errors.Join(err, t.conn.exec(`rollback to writegate_turns`))
		}
		return errors.Join(err, t.conn.exec(`release writegate_turns`))
	}, begin))
}

func (s *sqliteStore) StartTurns(ctx context.Context, tx store.Tx, tenant string, turns []store.NewTurn) (id string, err error) {
	err = s.writeUnfrozen(ctx, tx, tenant, func(c *conn) (err error) {
		id, err = insertTurns(c, tenant, turns)
		return err
	})
	return id, err
}

func insertTurns(c *conn, tenant string, turns []store.NewTurn) (id string, err error) {
	for _, t := range turns {
		if id, err = insertTurn(c, tenant, t); err != nil {
			return "", err
		}
	}
	return id, nil
}

func insertTurn(c *conn, tenant string, t store.NewTurn) (id string, err error) {
	if t.StartKey != "" {
		var dead bool
		found, err := c.get(`select id, state in ('failed', 'cancelled') or version < 0 from writegate_turns where tenant = ? and name = ? and start_key = ?`,
			[]any{tenant, t.Name, t.StartKey}, &id, &dead)
		if dead && t.Renew {
			found, err = false, c.exec(`update writegate_turns set start_key = null where id = ?`, id)
		} else if dead && t.OnDead != nil {
			t.OnDead(id)
		}
		if found || err != nil {
			return id, err
		}
	}
	lane, due := "timer", c.after(t.Delay)
	if due <= c.now {
		lane, due = "ready", due-int64(t.Priority)*store.HeadStart.Microseconds()
	}
	err = c.exec(`insert into writegate_turns (id, tenant, name, version, start_key, order_key, input, keep, created_at, due_at, lane, trace)
		values (?, ?, ?, ?, nullif(?, ''), nullif(?, ''), ?, ?, ?, ?, ?, ?)`,
		t.ID, tenant, t.Name, t.Version, t.StartKey, t.OrderKey, t.Input, t.Keep.Microseconds(), c.now, due, lane, t.Trace)
	if err == nil && (t.Priority != 0 || t.HasOnAbort) {
		err = c.exec(`insert into writegate_turn_links (turn, priority, has_on_abort) values (?, ?, ?)`, t.ID, t.Priority, t.HasOnAbort)
	}
	return t.ID, err
}

// insertTurnRecords adds what a commit has for turns.
func insertTurnRecords(c *conn, r store.Records) error {
	if _, err := insertTurns(c, r.Tenant, r.Turns); err != nil || r.Step == nil {
		return err
	}
	err := saveStep(c, *r.Step)
	if errors.Is(err, store.ErrStale) {
		return store.ErrOwnershipLost
	}
	return err
}

// turnRow is what the writes need to know about a turn.
type turnRow struct {
	tenant, id, name                           string
	state, reason, step, orderKey, claim, lane string
	aborting                                   bool
}

func findTurn(c *conn, tenant, id string) (turnRow, error) {
	t := turnRow{tenant: tenant, id: id}
	found, err := c.get(`select state, reason, step, coalesce(order_key, ''), coalesce(claim, ''), coalesce(lane, ''), name, version < 0
		from writegate_turns where id = ? and tenant = ?`,
		[]any{id, tenant}, &t.state, &t.reason, &t.step, &t.orderKey, &t.claim, &t.lane, &t.name, &t.aborting)
	if err == nil && !found {
		err = store.ErrNoTurn
	}
	return t, err
}

// claimedTurn is the fence.
func claimedTurn(c *conn, f store.Fence) (turnRow, error) {
	t, err := findTurn(c, f.Tenant, f.Turn)
	if errors.Is(err, store.ErrNoTurn) || err == nil && t.claim != f.Claim {
		err = store.ErrOwnershipLost
	}
	return t, err
}

func (t turnRow) refuse() error {
	if t.aborting {
		return fmt.Errorf("%w: it has failed or was cancelled", store.ErrTurnState)
	}
	return fmt.Errorf("%w: it is %s", store.ErrTurnState, t.state)
}

// wake makes the turn ready if it waits, is in doubt or backs off.
func (t turnRow) wake(c *conn) error {
	if t.state != store.TurnWaiting && t.state != store.TurnInDoubt && t.lane != "timer" {
		return nil
	}
	return t.ready(c)
}

// wakeAt makes the turn ready if it has stopped to wait for this step.
func (t turnRow) wakeAt(c *conn, step string) error {
	if t.step != step || t.state != store.TurnWaiting && t.state != store.TurnInDoubt {
		return nil
	}
	return t.ready(c)
}

func (t turnRow) ready(c *conn) error {
	return c.exec(`update writegate_turns set state = 'pending', lane = 'ready', due_at = ?, reason = '', error = '',
		failures = 0, crashes = 0, finished_at = null, expires_at = null where id = ?`, c.now, t.id)
}

// finish starts the turn's retention, and passes its order key on.
func (t turnRow) finish(c *conn) error {
	err := c.exec(`update writegate_turns set holds_key = 0, finished_at = ?1, expires_at = ?1 + keep where id = ?2`, c.now, t.id)
	if err != nil || t.orderKey == "" {
		return err
	}
	return c.exec(`update writegate_turns set lane = 'ready' where lane = 'behind' and seq = (`+oldestOfKey+`)`, t.tenant, t.orderKey)
}

const oldestOfKey = `select min(seq) from writegate_turns indexed by writegate_turns_order where tenant = ?1 and order_key = ?2 and finished_at is null`

func (s *sqliteStore) SignalTurn(ctx context.Context, tx store.Tx, sig store.Signal) error {
	return s.writeUnfrozen(ctx, tx, sig.Tenant, func(c *conn) error {
		t, err := findTurn(c, sig.Tenant, sig.Turn)
		if err != nil {
			return err
		}
		var repeat, late, missed, forOnAbort bool
		var others, size int
		_, err = c.get(`select count(*) filter (where name = ?2 and kind = 'await' and result = ?3) > 0,
			count(*) filter (where name = ?2 and state = 'open' and due_at <= ?4) > 0,
			count(*) filter (where name <> ?2), coalesce(sum(octet_length(result)), 0),
			coalesce(min(state <> 'open' or coalesce(due_at <= ?4, false)) filter (
				where kind = 'await' and (replace(name, char(31), '/') = ?2 or substr(name, -length(?2) - 1) = char(31) || ?2)), false),
			count(*) filter (where kind = 'await' and state = 'open' and instr(name, ?5) = 1
				and (replace(name, char(31), '/') = ?2 or substr(name, -length(?2) - 1) = char(31) || ?2)) > 0
			from writegate_turn_steps where turn = ?1`, []any{t.id, sig.Name, sig.Data, c.now, store.AbortScope}, &repeat, &late, &others, &size, &missed, &forOnAbort)
		switch {
		case err != nil, repeat:
			return err
		case store.Finished(t.state), t.aborting && !forOnAbort:
			return t.refuse()
		case others >= store.MaxSteps:
			return fmt.Errorf("%w: it has too many steps", store.ErrTurnState)
		case size+len(sig.Data) > store.MaxResults:
			return fmt.Errorf("%w: the signal takes its results over the limit of 64 MiB", store.ErrTurnState)
		case late:
			// No worker has noticed yet, but a deadline must not depend on how busy they are.
			return fmt.Errorf("%w: that step has timed out", store.ErrTurnState)
		}
		if !missed {
			// A trigger passes it on to the branches.
			err = putStep(c, t.id, store.Step{Name: sig.Name, Kind: store.AwaitStep, State: store.StepDone, Result: sig.Data})
		}
		switch {
		case missed, errors.Is(err, store.ErrStale):
			return fmt.Errorf("%w: that step has had another signal, has timed out, or is no Await", store.ErrTurnState)
		case err != nil:
			return err
		}
		return t.wakeAt(c, sig.Name)
	})
}

func (s *sqliteStore) SweepTurns(ctx context.Context) error {
	return expiring{s.data, "writegate_turns", "seq", 0}.sweep(ctx)
}

// instant reads a time that may be NULL.
func instant(micros sql.NullInt64) (t time.Time) {
	if micros.Valid {
		t = time.UnixMicro(micros.Int64).UTC()
	}
	return t
}
