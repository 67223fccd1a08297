package sqlite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/writegate/writegate/internal/store"
)

// What follows from a turn's end is in the triggers of 0002_turn_links.sql.

func (s *sqliteStore) Deliver(ctx context.Context, tx store.Tx, tenant, key string, m store.NewTurn) (id string, err error) {
	err = s.writeTurns(ctx, tx, func(c *conn) error {
		var listening bool
		var unread int
		found, err := c.get(`select turn, listening, (select count(*) from writegate_conversation_messages where tenant = ?1 and name = ?2 and key = ?3)
			from writegate_conversations where tenant = ?1 and name = ?2 and key = ?3`, []any{tenant, m.Name, key}, &id, &listening, &unread)
		switch {
		case err != nil:
			return err
		case unread >= store.MaxUnread:
			return store.ErrInboxFull
		case !found:
			id = m.ID
			return startConversation(c, tenant, key, m)
		}
		err = c.exec(`insert into writegate_conversation_messages (tenant, name, key, id, version, has_on_abort, keep, created_at, trace, input)
			values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`, tenant, m.Name, key, m.ID, m.Version, m.HasOnAbort, m.Keep.Microseconds(), c.now, m.Trace, m.Input)
		if err != nil || !listening {
			return err
		}
		return wakeListener(c, tenant, id)
	})
	return id, err
}

func startConversation(c *conn, tenant, key string, t store.NewTurn) error {
	if _, err := insertTurns(c, tenant, []store.NewTurn{t}); err != nil {
		return err
	}
	return cmp.Or(
		c.exec(`insert into writegate_turn_links (turn, conversation) values (?1, ?2) on conflict do update set conversation = ?2`, t.ID, key),
		c.exec(`insert into writegate_conversations (tenant, name, key, turn) values (?, ?, ?, ?)`, tenant, t.Name, key, t.ID),
	)
}

func wakeListener(c *conn, tenant, id string) error {
	t, err := findTurn(c, tenant, id)
	if err := cmp.Or(err, c.exec(`update writegate_conversations set listening = 0 where turn = ?`, id)); err != nil {
		return err
	}
	if t.state == store.TurnRunning {
		return c.exec(`update writegate_turn_links set missed_wake = 1 where turn = ?`, id)
	}
	return t.wake(c)
}

func (s *sqliteStore) CurrentTurn(_ context.Context, given store.Tx, name, key string) (id string, err error) {
	const query = `select turn from writegate_conversations c cross join writegate_turns t on t.id = c.turn
		where c.tenant = ? and c.name = ? and c.key = ? and t.version > 0`
	t := given.(*tx)
	err = t.guard.Do(func() error {
		_, err := t.conn.get(query, []any{store.StoredTenant(t.conn.tenant), name, key}, &id)
		return err
	})
	return id, t.Explain(err)
}

func (s *sqliteStore) ReceiveMessage(ctx context.Context, r store.StepRecord, take int64) (m store.Message, err error) {
	err = s.data.write(ctx, func(c *conn) error {
		t, err := claimedTurn(c, r.Fence)
		if err != nil {
			return err
		}
		if m, err = t.oldestMessage(c, r.Step.Name); err != nil || m.Number != 0 && m.Number != take {
			return err
		}
		step := r.Step
		if m.Number != 0 {
			step.State, step.Result, step.Timed = store.StepDone, m.Data, false
		}
		return cmp.Or(
			putStep(c, t.id, step),
			c.exec(`delete from writegate_conversation_messages where seq = ?`, m.Number),
			// Another branch may still be listening.
			c.exec(`update writegate_conversations set listening = ? or listening and ? where turn = ?`,
				step.State == store.StepOpen, store.ScopeOf(step.Name) != "", t.id),
		)
	})
	return m, err
}

// oldestMessage leaves one that came after the step's deadline, which must not depend on
// how busy the workers are.
func (t turnRow) oldestMessage(c *conn, step string) (m store.Message, err error) {
	state, deadline := store.StepOpen, int64(math.MaxInt64)
	_, err = c.get(`select state, coalesce(due_at, ?) from writegate_turn_steps where turn = ? and name = ?`, []any{deadline, t.id, step}, &state, &deadline)
	if err != nil || state != store.StepOpen {
		return m, cmp.Or(err, store.ErrStale)
	}
	found, err := c.get(`select coalesce(m.seq, 0), coalesce(m.input, '') from writegate_conversations c left join writegate_conversation_messages m
		on m.seq = (select min(seq) from writegate_conversation_messages where tenant = c.tenant and name = c.name and key = c.key) and m.created_at <= ?
		where c.turn = ?`, []any{deadline, t.id}, &m.Number, &m.Data)
	if err == nil && !found {
		err = fmt.Errorf("%w: Deliver did not start this turn", store.ErrTurnState)
	}
	return m, err
}

func (t turnRow) link(c *conn) error {
	return c.exec(`insert into writegate_turn_links (turn) values (?) on conflict do nothing`, t.id)
}

func (s *sqliteStore) SpawnTurn(ctx context.Context, r store.StepRecord, child store.NewTurn) error {
	return s.data.write(ctx, func(c *conn) error {
		t, err := claimedTurn(c, r.Fence)
		if err != nil {
			return err
		}
		var keys string
		var depth int
		var held bool
		if err := t.link(c); err != nil {
			return err
		}
		_, err = c.get(`select keys, json_array_length(keys), ?3 <> '' and ?3 in (select value from json_each(keys))
			from (select json_insert(ancestor_keys, '$[#]', ?2) as keys from writegate_turn_links where turn = ?1)`,
			[]any{t.id, t.orderKey, child.OrderKey}, &keys, &depth, &held)
		switch {
		case err != nil:
			return err
		case held:
			return fmt.Errorf("%w: an ancestor has that OrderKey, so the child would wait for it", store.ErrTurnState)
		case depth > store.MaxAncestors:
			return fmt.Errorf("%w: a turn may have at most %d ancestors", store.ErrTurnState, store.MaxAncestors)
		}
		if err := putStep(c, t.id, r.Step); err != nil {
			return err
		}
		if _, err := insertTurns(c, t.tenant, []store.NewTurn{child}); err != nil {
			return err
		}
		return c.exec(`insert into writegate_turn_links (turn, parent, ancestor_keys) values (?1, ?2, ?3)
			on conflict do update set parent = ?2, ancestor_keys = ?3`, child.ID, t.id, keys)
	})
}

func (s *sqliteStore) JoinTurn(ctx context.Context, r store.StepRecord, name string) (store.Step, error) {
	step := r.Step
	err := s.data.write(ctx, func(c *conn) error {
		t, err := claimedTurn(c, r.Fence)
		if err != nil {
			return err
		}
		var child store.Turn
		found, err := c.get(`select t.state, t.result, t.error from writegate_turns t cross join writegate_turn_links l on l.turn = t.id
			where t.id = ? and t.name = ? and l.parent = ?`, []any{step.Key, name, t.id}, &child.State, &child.Result, &child.Error)
		if err != nil || !found {
			return cmp.Or(err, store.ErrNoTurn)
		}
		switch child.State {
		case store.TurnDone:
			step.State, step.Result = store.StepDone, child.Result
		case store.TurnFailed:
			step.State, step.Result, step.Error = store.StepFailed, child.Result, "the child has failed: "+child.Error
		case store.TurnCancelled:
			step.State, step.Error = store.StepFailed, store.ChildCancelled
		default:
			err = c.exec(`update writegate_turn_links set joins = json_insert(joins, '$[#]', ?) where turn = ?`, step.Name, step.Key)
		}
		return cmp.Or(err, putStep(c, t.id, step))
	})
	return step, err
}

func (s *sqliteStore) CancelTurn(ctx context.Context, tx store.Tx, name string, change store.TurnChange) error {
	return s.writeUnfrozen(ctx, tx, change.Tenant, func(c *conn) error {
		t, err := findTurn(c, change.Tenant, change.Turn)
		if err != nil || t.name != name {
			return cmp.Or(err, store.ErrNoTurn)
		}
		if err := t.cancel(c); err != nil {
			return err
		}
		return insertAudit(c, t.tenant, change.Audit)
	})
}

func (s *sqliteStore) RequireOnAbort(ctx context.Context, f store.Fence) error {
	return s.data.write(ctx, func(c *conn) error {
		if _, err := claimedTurn(c, f); err != nil {
			return err
		}
		return c.exec(`insert into writegate_turn_links (turn, has_on_abort) values (?, 1) on conflict do update set has_on_abort = 1`, f.Turn)
	})
}

func (s *sqliteStore) ClaimsHeld(ctx context.Context, fences []store.Fence) ([]bool, error) {
	held := make([]bool, len(fences))
	return held, s.data.read(ctx, func(c *conn) error {
		for i, f := range fences {
			state, err := tenantState(c, f.Tenant)
			if err == nil {
				_, err = claimedTurn(c, f)
			}
			if held[i] = err == nil && state == store.Active; err != nil && !errors.Is(err, store.ErrOwnershipLost) {
				return err
			}
		}
		return nil
	})
}

// stoppingMark goes in front of the claim of a cancelled run that has not ended yet.
const stoppingMark = "-"

func (t turnRow) endCancelledRun(c *conn) error {
	return c.exec(`update writegate_turns set state = 'pending', lane = 'ready', claim = null where id = ?`, t.id)
}

// endAbort finishes an aborting turn as its Run ended.
func (t turnRow) endAbort(c *conn) error {
	err := c.exec(`update writegate_turns set version = -version, state = l.ending, step = l.step, error = l.error, result = l.result,
		lane = null, due_at = null, claim = null, reason = '' from writegate_turn_links l where id = ?1 and l.turn = ?1`, t.id)
	if err != nil {
		return err
	}
	return t.finish(c)
}

// retryFailed reports whether only the OnAbort of a failed turn is to run again.
func (t turnRow) retryFailed(c *conn) (onlyAbort bool, err error) {
	var movedOn bool
	_, err = c.get(`select ending is not null, exists (select 1 from writegate_conversations where tenant = ? and name = ? and key = conversation)
		from writegate_turn_links where turn = ?`, []any{t.tenant, t.name, t.id}, &onlyAbort, &movedOn)
	switch {
	case onlyAbort:
		err = c.exec(`update writegate_turns set version = -version, step = '', result = '', finished_at = null where id = ?`, t.id)
	case movedOn:
		err = fmt.Errorf("%w: its conversation has another turn by now", store.ErrTurnState)
	}
	return onlyAbort, err
}
