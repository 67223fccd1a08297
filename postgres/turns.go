package postgres

import (
	"context"
	"fmt"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/writegate/writegate/internal/driver"
)

// ask reads the one value of a statement, in the given transaction or else in one
// of its own as the restricted role.
func (s *store) ask(ctx context.Context, given driver.Tx, query string, args ...any) (answer string, err error) {
	query = s.sql(query)
	if given == nil {
		err = s.control(ctx, s.actions, func(b *pgx.Batch) { b.Queue(query, args...).QueryRow(into(&answer)) })
		return answer, err
	}
	t := given.(*tx)
	err = t.guard.Do(func() error { return t.conn.QueryRow(ctx, query, args...).Scan(&answer) }, query)
	return answer, t.Explain(err)
}

// refusal turns the answer of a turn's SQL function into the contract's error.
func refusal(answer string, err error) error {
	switch {
	case err != nil, answer == "":
		return err
	case answer == "lost":
		return driver.ErrOwnershipLost
	case answer == "stale":
		return driver.ErrStale
	case answer == "missing":
		return driver.ErrNoTurn
	}
	return fmt.Errorf("%w: %s", driver.ErrTurnState, answer)
}

const fenceParams = `$1::text, $2::uuid, $3::uuid`

func fenceArgs(f driver.Fence, more ...any) []any {
	return append([]any{f.Tenant, f.Turn, f.Claim}, more...)
}

const startTurnsSQL = `SELECT @schema@.start_turns($1::text, $2::text[])::text`

func (s *store) StartTurns(ctx context.Context, tx driver.Tx, tenant string, turns []driver.NewTurn) (string, error) {
	return s.ask(ctx, tx, startTurnsSQL, tenant, turnFields(turns))
}

// turnFields has a row for each turn, as the SQL function start_turns reads it.
func turnFields(turns []driver.NewTurn) pgtype.Array[string] {
	rows := pgtype.Array[string]{Valid: true}
	rows.Dims = []pgtype.ArrayDimension{{Length: int32(len(turns)), LowerBound: 1}, {Length: 9, LowerBound: 1}}
	for _, t := range turns {
		rows.Elements = append(rows.Elements, t.ID, t.Name, strconv.Itoa(t.Version), t.Input, t.StartKey, t.OrderKey,
			strconv.FormatInt(t.Delay.Microseconds(), 10), strconv.FormatInt(t.Keep.Microseconds(), 10), t.Trace)
	}
	return rows
}

// queueTurnRecords adds what a commit has for turns to its flight.
func (s *store) queueTurnRecords(b *pgx.Batch, r driver.Records) {
	if len(r.Turns) > 0 {
		b.Queue(s.sql(startTurnsSQL), r.Tenant, turnFields(r.Turns))
	}
	if r.Step != nil {
		b.Queue(s.sql(`SELECT @schema@.commit_step(`+fenceParams+`, $4::text[])`), fenceArgs(r.Step.Fence, stepFields(r.Step.Step))...)
	}
}

func (s *store) SignalTurn(ctx context.Context, tx driver.Tx, sig driver.Signal) error {
	step := driver.Step{Name: sig.Name, Kind: driver.AwaitStep, State: driver.StepDone, Result: sig.Data}
	return refusal(s.ask(ctx, tx, `SELECT @schema@.signal_turn($1::text, $2::uuid, $3::text[], $4::integer, $5::integer)`,
		sig.Tenant, sig.Turn, stepFields(step), driver.MaxSteps, driver.MaxResults))
}

func (s *store) ChangeTurn(ctx context.Context, c driver.TurnChange) error {
	return refusal(s.ask(ctx, nil, `SELECT @schema@.change_turn($1::text, $2::uuid, $3::text, $4::text, $5::text, $6::text[])`,
		c.Tenant, c.Turn, c.Op, c.Step, c.Result, auditFields(&c.Audit)))
}

func (s *store) SweepTurns(ctx context.Context) error {
	if s.owner == nil {
		return nil
	}
	return s.drain(ctx, s.sql(sweep{table: "turns", where: `r.expires_at <= now()`}.query()))
}
