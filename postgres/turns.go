package postgres

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/writegate/writegate/internal/limit"
	"github.com/writegate/writegate/internal/store"
)

// ask reads the one value of a statement, in the given transaction or else in one
// of its own as the restricted role.
func (s *pgStore) ask(ctx context.Context, given store.Tx, query string, args ...any) (answer string, err error) {
	query = s.sql(query)
	if given == nil {
		err = s.durably(ctx, s.actions, func(b *pgx.Batch) { b.Queue(query, args...).QueryRow(into(&answer)) })
		return answer, err
	}
	t := given.(*tx)
	err = t.guard.Do(func() error { return t.conn.QueryRow(ctx, query, args...).Scan(&answer) }, query)
	return answer, t.Explain(err)
}

// turnLock names a turn by its id, or by its name and start key.
type turnLock struct{ tenant, id, name, startKey string }

// lockTurn notes that the given transaction is about to lock a turn. Without one, it
// refuses to wait for a transaction that is waiting for this very request.
func lockTurn(ctx context.Context, given store.Tx, l turnLock) error {
	if given != nil {
		given.(*tx).lockedTurns.Store(l, true)
		return nil
	}
	for t := range openTxs(ctx) {
		if _, locked := t.lockedTurns.Load(l); locked {
			return store.ErrOwnLock
		}
	}
	return nil
}

// refusal turns the answer of a turn's SQL function into the contract's error.
func refusal(answer string, err error) error {
	switch {
	case err != nil, answer == "":
		return err
	case answer == "lost":
		return store.ErrOwnershipLost
	case answer == "stale":
		return store.ErrStale
	case answer == "outdated":
		return store.ErrOutdated
	case answer == "missing":
		return store.ErrNoTurn
	}
	return fmt.Errorf("%w: %s", store.ErrTurnState, answer)
}

const fenceParams = `$1::text, $2::uuid, $3::uuid`

func fenceArgs(f store.Fence, more ...any) []any {
	return append([]any{f.Tenant, f.Turn, f.Claim}, more...)
}

func (p *trip) fence(f store.Fence) *trip { return p.text(f.Tenant, f.Turn, f.Claim) }

const (
	// startTurnsSQL is for a commit, whose tenant was looked at as it began.
	startTurnsSQL    = `SELECT @schema@.start_turns($1::text, $2::text[])::text`
	startUnfrozenSQL = `SELECT @schema@.start_turns(` + unfrozenTenant + `, $2::text[])::text`
)

func (s *pgStore) StartTurns(ctx context.Context, tx store.Tx, tenant string, turns []store.NewTurn) (string, error) {
	ctx = limit.ForTenant(ctx, tenant)
	last := turns[len(turns)-1]
	if last.StartKey != "" {
		if err := lockTurn(ctx, tx, turnLock{tenant: tenant, name: last.Name, startKey: last.StartKey}); err != nil {
			return "", err
		}
	}
	if tx != nil {
		var err error
		if turns, err = sendParts(turns, turnBytes, func(part []store.NewTurn) error {
			_, err := s.ask(ctx, tx, startTurnsSQL, tenant, turnFields(part))
			return err
		}); err != nil {
			return "", err
		}
	}
	if last.OnDead == nil {
		return s.ask(ctx, tx, startUnfrozenSQL, tenant, turnFields(turns))
	}
	answer, err := s.ask(ctx, tx, `SELECT @schema@.start_keyed(`+unfrozenTenant+`, $2::text[])`, tenant, turnFields(turns))
	id, dead := strings.CutSuffix(answer, " dead")
	if dead {
		last.OnDead(id)
	}
	return id, err
}

// turnFields has a row for each turn, as the SQL function start_turns reads it.
func turnFields(turns []store.NewTurn) pgtype.Array[string] {
	rows := pgtype.Array[string]{Valid: true}
	rows.Dims = []pgtype.ArrayDimension{{Length: int32(len(turns)), LowerBound: 1}, {Length: 12, LowerBound: 1}}
	for _, t := range turns {
		rows.Elements = append(rows.Elements, t.ID, t.Name, strconv.Itoa(t.Version), t.Input, t.StartKey, t.OrderKey,
			strconv.FormatInt(t.Delay.Microseconds(), 10), strconv.FormatInt(t.Keep.Microseconds(), 10), t.Trace,
			strconv.Itoa(t.Priority), strconv.FormatBool(t.HasOnAbort), strconv.FormatBool(t.Renew))
	}
	return rows
}

func (s *pgStore) SignalTurn(ctx context.Context, tx store.Tx, sig store.Signal) error {
	ctx = limit.ForTenant(ctx, sig.Tenant)
	if err := lockTurn(ctx, tx, turnLock{tenant: sig.Tenant, id: sig.Turn}); err != nil {
		return err
	}
	step := store.Step{Name: sig.Name, Kind: store.AwaitStep, State: store.StepDone, Result: sig.Data}
	return refusal(s.ask(ctx, tx, `SELECT @schema@.signal_turn(`+unfrozenTenant+`, $2::uuid, $3::text[], $4::integer, $5::integer)`,
		sig.Tenant, sig.Turn, stepFields(step), store.MaxSteps, store.MaxResults))
}

func (s *pgStore) ConfirmEffect(ctx context.Context, tx store.Tx, tenant, key, result string) error {
	ctx = limit.ForTenant(ctx, tenant)
	id, err := s.ask(ctx, tx, `SELECT @schema@.find_effect(`+unfrozenTenant+`, $2::text)`, tenant, key)
	if err != nil || id == "" {
		return refusal("missing", err)
	}
	if err := lockTurn(ctx, tx, turnLock{tenant: tenant, id: id}); err != nil {
		return err
	}
	return refusal(s.ask(ctx, tx, `SELECT @schema@.confirm_effect(`+unfrozenTenant+`, $2::uuid, $3::text, $4::text)`, tenant, id, key, result))
}

func (s *pgStore) ChangeTurn(ctx context.Context, c store.TurnChange) error {
	ctx = limit.ForTenant(ctx, c.Tenant)
	if c.Op == store.OpCancel {
		return s.CancelTurn(ctx, nil, "", c)
	}
	if err := lockTurn(ctx, nil, turnLock{tenant: c.Tenant, id: c.Turn}); err != nil {
		return err
	}
	return refusal(s.ask(ctx, nil, `SELECT @schema@.change_stops(`+unfrozenTenant+`, $2::uuid, $3::text, $4::text, $5::text, $6::text[], $7::bigint)`,
		c.Tenant, c.Turn, c.Op, c.Step, c.Result, auditFields(&c.Audit), c.Attempt))
}

func (s *pgStore) SweepTurns(ctx context.Context) error {
	if s.owner == nil {
		return nil
	}
	return s.drain(ctx, s.sql(sweep{table: "turns", where: `r.expires_at <= now()`}.query()))
}
