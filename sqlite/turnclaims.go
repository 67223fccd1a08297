package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"maps"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/store"
)

// claimLooks and claimTimers bound how long one claim keeps other writers waiting.
const (
	claimLooks  = 200
	claimTimers = 1000
)

func (s *sqliteStore) ClaimTurns(ctx context.Context, a store.TurnAsk) (claims store.TurnClaims, err error) {
	// An idle poll takes no lock.
	var due, orphans bool
	err = s.data.read(ctx, func(c *conn) (err error) {
		if due, err = anyDue(c, a); err != nil {
			return err
		}
		dead, err := deadClaims(c, func(fn func(*conn) error) error { return s.control.read(ctx, fn) })
		orphans = len(dead) > 0
		return err
	})
	if err != nil || !due && !orphans {
		return claims, err
	}
	// A power cut may lose a claim, but none under which something was recorded.
	err = s.data.writer.run(ctx, syncNormal, func(c *conn) (err error) {
		if orphans {
			if err := s.freeOrphans(ctx, c); err != nil {
				return err
			}
		}
		if claims, err = claimTurns(c, a); err != nil || len(claims.Turns) == 0 {
			return err
		}
		// Before the commit, so that nobody sees a running turn whose claim has no life.
		return s.control.write(ctx, func(c *conn) error { return beginLives(c, claims.Turns, a.Life) })
	})
	if err != nil {
		return store.TurnClaims{}, err
	}
	return claims, nil
}

func (s *sqliteStore) StartClaimed(ctx context.Context, tenant string, t store.NewTurn, life time.Duration) (id string, claimed *store.ClaimedTurn, err error) {
	var got store.ClaimedTurn
	err = s.writeUnfrozen(ctx, nil, tenant, func(c *conn) (err error) {
		if id, err = insertTurn(c, tenant, t); err != nil || id != t.ID {
			return err
		}
		if state, err := tenantState(c, tenant); err != nil || state != store.Active {
			return err
		}
		n := candidate{tenant: tenant}
		if _, err := c.get(`select seq from writegate_turns where id = ?`, []any{id}, &n.seq); err != nil {
			return err
		}
		if got, _, err = n.claim(c); err != nil {
			return err
		}
		return s.control.write(ctx, func(c *conn) error { return beginLives(c, []store.ClaimedTurn{got}, life) })
	})
	if err != nil || got.Claim == "" {
		return id, nil, err
	}
	return id, &got, nil
}

const dueTimers = `select seq from writegate_turns indexed by writegate_turns_timer where lane = 'timer' and due_at <= ?1 order by due_at limit ?2`

func anyDue(c *conn, a store.TurnAsk) (bool, error) {
	if due, err := c.get(dueTimers, []any{c.now, 1}, new(int64)); due || err != nil {
		return due, err
	}
	next, err := nextReady(c, a.Definitions, "")
	return next != nil, err
}

// deadClaims returns the ids of the running turns whose claims have run out, by claim.
func deadClaims(c *conn, control func(func(*conn) error) error) (map[string]string, error) {
	dead := map[string]string{}
	err := c.each(`select claim, id from writegate_turns where state = 'running'`, nil, func(rows *sql.Rows) error {
		var claim, id string
		err := rows.Scan(&claim, &id)
		dead[strings.TrimPrefix(claim, stoppingMark)] = id
		return err
	})
	if err != nil || len(dead) == 0 {
		return nil, err
	}
	return dead, control(func(c *conn) error {
		for claim := range maps.Keys(dead) {
			live, err := c.get(`select 1 from writegate_turn_claims where claim = ? and expires_at > ?`, []any{claim, c.now}, new(int))
			if err != nil {
				return err
			}
			if live {
				delete(dead, claim)
			}
		}
		return nil
	})
}

// freeOrphans deletes the expired lives as it reads them, so that a late renewal
// cannot tell a worker that it holds what is being taken from it.
func (s *sqliteStore) freeOrphans(ctx context.Context, c *conn) error {
	dead, err := deadClaims(c, func(fn func(*conn) error) error {
		return s.control.write(ctx, func(c *conn) error { return cmp.Or(endLives(c), fn(c)) })
	})
	if err != nil {
		return err
	}
	for _, id := range dead {
		err := c.exec(`update writegate_turns set state = 'pending', lane = 'ready', claim = null, crashes = iif(settled > progress, 1, crashes + 1), progress = settled
			from (select count(*) as settled from writegate_turn_steps where turn = ?1 and state <> 'open') where id = ?1`, id)
		if err != nil {
			return err
		}
	}
	return nil
}

func endLives(c *conn) error {
	return c.exec(`delete from writegate_turn_claims where expires_at <= ?`, c.now)
}

func beginLives(c *conn, turns []store.ClaimedTurn, life time.Duration) error {
	for _, t := range turns {
		if err := c.exec(`insert into writegate_turn_claims values (?, ?)`, t.Claim, c.after(life)); err != nil {
			return err
		}
	}
	return endLives(c)
}

// claimTurns takes one turn from each tenant in rotation.
func claimTurns(c *conn, a store.TurnAsk) (claims store.TurnClaims, err error) {
	woken, err := c.change(`update writegate_turns set state = 'pending', lane = 'ready' where seq in (`+dueTimers+`)`, c.now, claimTimers)
	if err != nil {
		return claims, err
	}
	// barren is true while a lap that began at the first tenant has changed nothing.
	after, barren := a.After, a.After == ""
	for looks := 0; a.Workers.Free() > 0; looks++ {
		next, err := nextReady(c, a.Definitions, after)
		switch {
		case err != nil:
			return claims, err
		case next == nil && barren:
			claims.More = woken == claimTimers
			return claims, nil
		case next == nil:
			after, barren = "", true
			continue
		case looks >= claimLooks+a.Workers.Holders() && !barren:
			claims.More = true
			return claims, nil
		}
		if after = next.tenant; !a.Workers.Allows(after) {
			continue
		}
		barren = false
		t, ok, err := next.claim(c)
		if err != nil {
			return claims, err
		}
		if ok {
			a.Workers.Add(after)
			claims.Turns = append(claims.Turns, t)
		}
	}
	return claims, nil
}

// candidate is a turn in the lane 'ready'.
type candidate struct {
	tenant, orderKey string
	due, seq         int64
	holdsKey, frozen bool
}

// nextReady returns the turn that has been due longest in the next active tenant that has one.
func nextReady(c *conn, definitions []store.Definition, after string) (first *candidate, err error) {
	for _, d := range definitions {
		var n candidate
		found, err := c.get(`select tenant, coalesce(order_key, ''), due_at, seq, holds_key, not`+ofActiveTenant+`from writegate_turns indexed by writegate_turns_ready
			where lane = 'ready' and name = ? and version = ? and tenant > ? order by tenant, due_at, seq limit 1`,
			[]any{d.Name, d.Version, after}, &n.tenant, &n.orderKey, &n.due, &n.seq, &n.holdsKey, &n.frozen)
		if err != nil {
			return nil, err
		}
		if found && (first == nil || cmp.Or(cmp.Compare(n.tenant, first.tenant), cmp.Compare(n.due, first.due), cmp.Compare(n.seq, first.seq)) < 0) {
			first = &n
		}
	}
	if first != nil && first.frozen {
		return nextReady(c, definitions, first.tenant)
	}
	return first, nil
}

// claim takes the turn, or else puts it behind its order key.
func (n *candidate) claim(c *conn) (t store.ClaimedTurn, ok bool, err error) {
	if n.orderKey != "" && !n.holdsKey {
		queued, err := c.change(`update writegate_turns set lane = 'behind' where seq = ?3 and (?3 > (`+oldestOfKey+`)
			or exists (select 1 from writegate_turns indexed by writegate_turns_holder where tenant = ?1 and order_key = ?2 and holds_key))`,
			n.tenant, n.orderKey, n.seq)
		if err != nil || queued > 0 {
			return t, false, err
		}
	}
	t.Tenant, t.Claim = n.tenant, uuid.NewString()
	var created sql.NullInt64
	ok, err = c.get(`update writegate_turns set state = 'running', lane = null, claim = ?, holds_key = order_key is not null, runs = runs + 1
		where seq = ? returning id, name, version, input, trace, runs, failures, crashes, step, created_at,
			exists (select 1 from writegate_turn_links where turn = id and has_on_abort)`,
		[]any{t.Claim, n.seq}, &t.Turn, &t.Name, &t.Version, &t.Input, &t.Trace, &t.Runs, &t.Failures, &t.Crashes, &t.Step, &created, &t.HasOnAbort)
	t.CreatedAt = instant(created)
	return t, ok, err
}

func (s *sqliteStore) RenewTurns(ctx context.Context, fences []store.Fence, life time.Duration) ([]bool, error) {
	held := make([]bool, len(fences))
	err := s.control.write(ctx, func(c *conn) error {
		for i, f := range fences {
			n, err := c.change(`update writegate_turn_claims set expires_at = ? where claim = ?`, c.after(life), f.Claim)
			if held[i] = n > 0; err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	// A release or a cancellation leaves the life to run out.
	owned, err := s.ClaimsHeld(ctx, fences)
	for i := range held {
		held[i] = held[i] && owned[i]
	}
	return held, err
}

func (s *sqliteStore) NoteSlowSteps(ctx context.Context, steps []store.SlowStep) error {
	return s.control.write(ctx, func(c *conn) error {
		for _, step := range steps {
			err := c.exec(`replace into writegate_turn_slow_steps select claim, ?, ?, ? from writegate_turn_claims where claim = ?`,
				step.Turn, step.Step, c.after(-step.For), step.Claim)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *sqliteStore) SlowSteps(ctx context.Context, f store.TurnFilter) (steps []store.SlowStep, err error) {
	var noted []store.SlowStep
	if err := s.control.read(ctx, func(c *conn) (err error) {
		noted, err = gather(c, `select claim, turn, step, (? - started_at) * 1000 from writegate_turn_slow_steps where step <> ''`, []any{c.now},
			func(step *store.SlowStep) []any { return []any{&step.Claim, &step.Turn, &step.Step, &step.For} })
		return err
	}); err != nil {
		return nil, err
	}
	where, args := turnsWhere(f)
	err = s.data.read(ctx, func(c *conn) error {
		for _, step := range noted {
			running, err := c.get(`select tenant`+where+` and id = ? and ltrim(claim, ?) = ?`, append(args, step.Turn, stoppingMark, step.Claim), &step.Tenant)
			if err != nil {
				return err
			}
			if running {
				steps = append(steps, step)
			}
		}
		return nil
	})
	return steps, err
}
