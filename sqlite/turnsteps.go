package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/writegate/writegate/internal/store"
)

func (s *sqliteStore) LoadSteps(ctx context.Context, tenant, turn string) (steps []store.Step, err error) {
	err = s.data.read(ctx, func(c *conn) error {
		if _, err := findTurn(c, tenant, turn); errors.Is(err, store.ErrNoTurn) {
			return nil
		} else if err != nil {
			return err
		}
		attempts, err := loadAttempts(c, turn)
		if err != nil {
			return err
		}
		const query = `select name, kind, state, result, error, key, stray = 2, created_at, due_at from writegate_turn_steps where turn = ? order by rowid`
		return c.each(query, []any{turn}, func(rows *sql.Rows) error {
			var s store.Step
			var at, due sql.NullInt64
			err := rows.Scan(&s.Name, &s.Kind, &s.State, &s.Result, &s.Error, &s.Key, &s.Excused, &at, &due)
			if s.At, s.Timed, s.Attempts = instant(at), due.Valid, attempts[s.Name]; s.Timed {
				s.Due, s.Left = instant(due), c.until(due.Int64)
			}
			steps = append(steps, s)
			return err
		})
	})
	return steps, err
}

func loadAttempts(c *conn, turn string) (map[string][]store.Attempt, error) {
	const query = `select step, number, outcome, error, waived, created_at, until from writegate_turn_attempts where turn = ? order by step, number`
	attempts := map[string][]store.Attempt{}
	return attempts, c.each(query, []any{turn}, func(rows *sql.Rows) error {
		var (
			a     store.Attempt
			step  string
			at    sql.NullInt64
			until int64
		)
		err := rows.Scan(&step, &a.Number, &a.Outcome, &a.Error, &a.Waived, &at, &until)
		a.At, a.Age, a.Left = instant(at), -c.until(at.Int64), c.until(until)
		attempts[step] = append(attempts[step], a)
		return err
	})
}

func (s *sqliteStore) LastSettled(ctx context.Context, tenant, turn string, steps []string) (last time.Time, err error) {
	err = s.data.read(ctx, func(c *conn) error {
		if _, err := findTurn(c, tenant, turn); err != nil {
			return err
		}
		for _, name := range steps {
			var step store.Step
			var at, due sql.NullInt64
			_, err := c.get(`select kind, state, created_at, due_at from writegate_turn_steps where turn = ? and name = ?`,
				[]any{turn, name}, &step.Kind, &step.State, &at, &due)
			if err != nil {
				return err
			}
			if step.At, step.Due = instant(at), instant(due); step.SettledAt().After(last) {
				last = step.SettledAt()
			}
		}
		return nil
	})
	return last, err
}

func (s *sqliteStore) SaveStep(ctx context.Context, r store.StepRecord) error {
	// Not fn's error, which would roll the signal back.
	var stale error
	err := s.data.write(ctx, func(c *conn) error {
		if _, err := claimedTurn(c, r.Fence); err != nil {
			return err
		}
		if taken, err := takeSignal(c, r.Fence.Turn, r.Step); taken || err != nil {
			stale = store.ErrStale
			return err
		}
		return putStep(c, r.Fence.Turn, r.Step)
	})
	return cmp.Or(err, stale)
}

// takeSignal settles a branch's new Await with a signal that came before it.
func takeSignal(c *conn, turn string, s store.Step) (bool, error) {
	if s.Kind != store.AwaitStep || store.ScopeOf(s.Name) == "" {
		return false, nil
	}
	names := store.SignalNames(s.Name)
	n, err := c.change(`insert into writegate_turn_steps (turn, name, kind, state, key, created_at)
		select turn, ?2, kind, state, name, ?3 from writegate_turn_steps where turn = ?1 and name in (?4, ?5) and kind = 'await' and state = 'done'
		order by length(name) desc limit 1 on conflict do nothing`, turn, s.Name, c.now, names[0], names[1])
	return n > 0, err
}

func saveStep(c *conn, r store.StepRecord) error {
	if _, err := claimedTurn(c, r.Fence); err != nil {
		return err
	}
	return putStep(c, r.Fence.Turn, r.Step)
}

// putStep adds a step, or replaces an open one of its kind. For the times see store.Step.SettledAt.
func putStep(c *conn, turn string, s store.Step) error {
	n, err := c.change(`
		insert into writegate_turn_steps (turn, name, kind, state, result, error, key, created_at, due_at) values (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
		on conflict (turn, name) do update set state = ?4, result = ?5, error = ?6,
			due_at = iif(?4 = 'open', due_at, ?8), created_at = iif(?3 = 'await' and ?4 = 'done', ?8, created_at)
		where state = 'open' and kind = ?3`,
		turn, s.Name, s.Kind, s.State, s.Result, s.Error, s.Key, c.now, sql.NullInt64{Int64: c.after(s.Left), Valid: s.Timed})
	if err == nil && n == 0 {
		return store.ErrStale
	}
	return err
}

// BeginStep needs to evict nobody: a former worker's transaction is the write
// lock, and the turn could not have been claimed while it was open.
func (s *sqliteStore) BeginStep(ctx context.Context, f store.Fence) (store.Tx, error) {
	if f.Tenant == store.NoTenant {
		return s.Begin(ctx, store.TxOptions{})
	}
	return s.Begin(ctx, store.TxOptions{Tenant: f.Tenant})
}

func (s *sqliteStore) RecordIntent(ctx context.Context, f store.Fence, i store.Intent) error {
	return s.data.writeDurably(ctx, func(c *conn) error {
		open := store.Step{Name: i.Step, Kind: store.EffectStep, State: store.StepOpen, Key: i.Key}
		if err := saveStep(c, store.StepRecord{Fence: f, Step: open}); err != nil {
			return err
		}
		n, err := c.change(`insert into writegate_turn_attempts (turn, step, number, claim, created_at, until) values (?, ?, ?, ?, ?, ?) on conflict do nothing`,
			f.Turn, i.Step, i.Number, f.Claim, c.now, c.after(i.Limit))
		if err == nil && n == 0 {
			return store.ErrStale
		}
		return err
	})
}

func (s *sqliteStore) RecordOutcome(ctx context.Context, f store.Fence, o store.Outcome) error {
	// Not fn's error, which would roll back the note on the attempt.
	var stale error
	if err := s.data.write(ctx, func(c *conn) error {
		t, err := findTurn(c, f.Tenant, f.Turn)
		if err != nil {
			return err
		}
		n, err := c.change(`update writegate_turn_attempts set outcome = ?1, error = ?2, until = iif(?1 = 'not_sent', ?3, until)
			where turn = ?4 and step = ?5 and number = ?6 and claim = ?7 and outcome in ('unreported', ?1)`,
			o.Outcome, o.Error, c.after(o.Pause), f.Turn, o.Step, o.Number, f.Claim)
		if err != nil || n == 0 {
			stale = store.ErrStale
			return err
		}
		if o.Outcome == store.Sent {
			if err = putStep(c, f.Turn, o.Settled()); errors.Is(err, store.ErrStale) {
				stale = err
			} else if err != nil {
				return err
			}
		}
		if t.state == store.TurnRunning {
			return nil
		}
		switch stop, err := t.stopAt(c, o.Step); {
		case err != nil:
			return err
		case stop.State == store.TurnWaiting, stop.State == store.TurnInDoubt:
			return t.wake(c)
		}
		return t.wakeAt(c, o.Step)
	}); err != nil {
		return err
	}
	return stale
}
