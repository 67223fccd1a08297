package postgres

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/writegate/writegate/internal/store"
)

// stepFields is a step as the SQL function put_step reads it.
func stepFields(s store.Step) []string {
	var left string
	if s.Timed {
		left = strconv.FormatInt(s.Left.Microseconds(), 10)
	}
	return []string{s.Name, s.Kind, s.State, s.Result, s.Error, s.Key, left}
}

// One statement, so that steps and attempts come from one snapshot: an attempt
// that was sent, beside a step that is still open, would look like a clean ledger. OFFSET
// keeps the planner, which expects few steps, from comparing each with every attempt.
const loadStepsSQL = `
SELECT s.name, s.kind, s.state, s.result, s.error, s.key, s.stray = 2, s.created_at, s.due_at,
	coalesce(a.number, 0), coalesce(a.outcome, ''), coalesce(a.error, ''), coalesce(a.waived, false),
	coalesce(a.created_at, moment), coalesce(a.until, s.due_at, moment), moment
FROM clock_timestamp() moment, @schema@.turn_steps s
LEFT JOIN LATERAL (SELECT * FROM @schema@.turn_attempts WHERE turn = $2::uuid AND tenant = $1::text AND step = s.name OFFSET 0) a ON true
WHERE s.turn = $2::uuid AND s.tenant = $1::text ORDER BY s.created_at, s.name, a.number`

func (s *pgStore) LoadSteps(ctx context.Context, tenant, turn string) (steps []store.Step, err error) {
	var (
		step       store.Step
		a          store.Attempt
		until, now time.Time
		due        pgtype.Timestamptz
	)
	row := []any{
		&step.Name, &step.Kind, &step.State, &step.Result, &step.Error, &step.Key, &step.Excused, &step.At, &due,
		&a.Number, &a.Outcome, &a.Error, &a.Waived, &a.At, &until, &now,
	}
	add := func() error {
		if len(steps) == 0 || steps[len(steps)-1].Name != step.Name {
			step.At, step.Due, step.Timed = step.At.UTC(), due.Time.UTC(), due.Valid
			steps = append(steps, step)
		}
		if last := &steps[len(steps)-1]; a.Number == 0 {
			last.Left = until.Sub(now)
		} else {
			a.At, a.Age, a.Left = a.At.UTC(), now.Sub(a.At), until.Sub(now)
			last.Attempts = append(last.Attempts, a)
		}
		return nil
	}
	err = s.control(ctx, s.actions, func(b *pgx.Batch) {
		queueTenant(b, tenant)
		b.Queue(s.sql(loadStepsSQL), tenant, turn).Query(func(rows pgx.Rows) error {
			_, err := pgx.ForEachRow(rows, row, add)
			return err
		})
	})
	return steps, err
}

const loadStopsSQL = `
SELECT step, state, reason, error, failures, unread, @schema@.in_micros(until - clock_timestamp()) * 1000
FROM @schema@.turn_stops WHERE turn = $2::uuid AND tenant = $1::text ORDER BY step`

func (s *pgStore) LoadStops(ctx context.Context, tenant, turn string) ([]store.Stop, error) {
	return selectTurns(ctx, s, store.TurnFilter{Tenant: tenant}, loadStopsSQL, []any{tenant, turn}, func(row pgx.CollectableRow) (p store.Stop, err error) {
		err = row.Scan(&p.Step, &p.State, &p.Reason, &p.Error, &p.Failures, &p.Unread, (*int64)(&p.Left))
		return p, err
	})
}

const stepTimesSQL = `
SELECT s.* FROM unnest($3::text[]) n, LATERAL (
	SELECT kind, state, created_at, coalesce(due_at, created_at) FROM @schema@.turn_steps WHERE turn = $2::uuid AND tenant = $1::text AND name = n LIMIT 1) s`

func (s *pgStore) LastSettled(ctx context.Context, tenant, turn string, steps []string) (last time.Time, err error) {
	times, err := selectTurns(ctx, s, store.TurnFilter{Tenant: tenant}, stepTimesSQL, []any{tenant, turn, steps}, func(row pgx.CollectableRow) (time.Time, error) {
		var step store.Step
		err := row.Scan(&step.Kind, &step.State, &step.At, &step.Due)
		return step.SettledAt(), err
	})
	return slices.MaxFunc(append(times, last), time.Time.Compare), err
}

const saveStepSQL = `SELECT @schema@.save_step(` + fenceParams + `, $4::text[])`

func (s *pgStore) SaveStep(ctx context.Context, r store.StepRecord) error {
	return refusal(s.record(ctx, len(r.Step.Result), func(p *trip) {
		texts(p.fence(r.Fence), stepFields(r.Step)).add(saveStepSQL)
	}))
}

const beginStepSQL = `SELECT @schema@.begin_step(` + fenceParams + `)`

func (s *pgStore) BeginStep(ctx context.Context, f store.Fence) (store.Tx, error) {
	o := store.TxOptions{Repeatable: true, Code: "a step"}
	if f.Tenant != store.NoTenant {
		o.Tenant = f.Tenant
	}
	return s.beginStep(ctx, f, o)
}

func (s *pgStore) beginStep(ctx context.Context, f store.Fence, o store.TxOptions) (store.Tx, error) {
	return s.open(ctx, o, func(t *tx) (bool, error) {
		t.step = f
		return t.begin(ctx, nil)
	})
}

func (s *pgStore) RecordIntent(ctx context.Context, f store.Fence, i store.Intent) error {
	open := store.Step{Name: i.Step, Kind: store.EffectStep, State: store.StepOpen, Key: i.Key}
	return refusal(s.record(ctx, 0, func(p *trip) {
		texts(p.fence(f), stepFields(open)).number(int64(i.Number)).number(i.Limit.Microseconds()).
			add(`SELECT @schema@.record_intent(` + fenceParams + `, $4::text[], $5::integer, $6::bigint)`)
	}))
}

func (s *pgStore) RecordOutcome(ctx context.Context, f store.Fence, o store.Outcome) error {
	return refusal(s.record(ctx, len(o.Result), func(p *trip) {
		texts(p.fence(f), stepFields(o.Settled())).number(int64(o.Number)).text(o.Outcome).number(o.Pause.Microseconds()).
			add(`SELECT @schema@.record_outcome(` + fenceParams + `, $4::text[], $5::integer, $6::text, $7::bigint)`)
	}))
}
