package postgres

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/writegate/writegate/internal/store"
)

const watchTurnsSQL = `SELECT * FROM @schema@.watch_turns($1::text[], $2::integer[], $3::text, $4::timestamptz, $5::timestamptz)`

const claimTurnsSQL = `
SELECT tenant, id::text, claim::text, name, version, input, trace, runs, failures, crashes, due_at, step, created_at,
	(SELECT has_on_abort FROM @schema@.turn_links l WHERE l.turn = t.id AND l.tenant = t.tenant) IS TRUE
FROM @schema@.claim_turns_from($1::text[], $2::integer[], $3::integer, $4::bigint, $5::text[], $6::timestamptz[], $7::integer[]) t`

func (s *pgStore) ClaimTurns(ctx context.Context, a store.TurnAsk) (store.TurnClaims, error) {
	// Only a success puts it back. After an error, or beside another call, the search begins anew.
	q := s.queues.Swap(nil)
	if !q.serves(a.Definitions) {
		q = newTurnQueues(a.Definitions)
	}
	more, err := s.watchTurns(ctx, q, a)
	if err != nil {
		return store.TurnClaims{}, err
	}
	claims, err := s.claimReady(ctx, q, a)
	if err != nil {
		return store.TurnClaims{}, err
	}
	s.queues.Store(q)
	claims.More = claims.More || more
	return claims, nil
}

func (s *pgStore) StartClaimed(ctx context.Context, tenant string, t store.NewTurn, life time.Duration) (string, *store.ClaimedTurn, error) {
	f := store.Fence{Tenant: tenant, Turn: t.ID, Claim: uuid.NewString()}
	answer, err := s.record(ctx, len(t.Input), func(p *trip) {
		texts(p.fence(f), turnFields([]store.NewTurn{t})).number(life.Microseconds()).
			add(`SELECT CASE WHEN ` + notActive + ` THEN '' ELSE @schema@.start_claimed(` + fenceParams + `, $4::text[], $5::bigint) END`)
	})
	if err != nil {
		return "", nil, err
	}
	if answer == "" {
		id, err := s.StartTurns(ctx, nil, tenant, []store.NewTurn{t})
		return id, nil, err
	}
	id, mark, _ := strings.Cut(answer, " ")
	created, err := strconv.ParseInt(mark, 10, 64)
	if err != nil {
		if mark == "dead" && t.OnDead != nil {
			t.OnDead(id)
		}
		return id, nil, nil //nolint:nilerr // Without a time, nothing was claimed.
	}
	return id, &store.ClaimedTurn{
		Fence: f, Definition: t.Definition, Input: t.Input, Trace: t.Trace, Runs: 1, CreatedAt: time.UnixMicro(created), HasOnAbort: t.HasOnAbort,
	}, nil
}

func definitionArgs(a store.TurnAsk, more ...any) []any {
	var (
		names    []string
		versions []int32
	)
	for _, d := range a.Definitions {
		names, versions = append(names, d.Name), append(versions, int32(d.Version))
	}
	return append([]any{names, versions}, more...)
}

func (s *pgStore) watchTurns(ctx context.Context, q *turnQueues, a store.TurnAsk) (more bool, err error) {
	var (
		tenants []string
		dues    []time.Time
	)
	err = s.control(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(s.sql(watchTurnsSQL), definitionArgs(a, q.seen, q.timersFrom, q.claimsFrom)...).
			QueryRow(into(&q.seen, &q.timersFrom, &q.claimsFrom, &more, &tenants, &dues))
	})
	for i, due := range dues {
		q.arrived(tenants[i], due)
	}
	return more, err
}

func (s *pgStore) claimReady(ctx context.Context, q *turnQueues, a store.TurnAsk) (claims store.TurnClaims, err error) {
	free, waiting := a.Workers.Free(), len(q.ready)
	r := q.rotation(a)
	if len(r.tenants) == 0 {
		return claims, nil
	}
	read := func(rows pgx.Rows) (err error) {
		for err == nil && rows.Next() {
			var t store.ClaimedTurn
			switch raw := rows.RawValues(); {
			case raw[0] == nil:
				claims.More = true
			case raw[1] == nil:
				var from *time.Time
				if err = rows.Scan(&t.Tenant, nil, nil, nil, nil, nil, nil, nil, nil, nil, &from, nil, nil, nil); err == nil {
					q.searched(t.Tenant, from)
				}
			default:
				err = rows.Scan(&t.Tenant, &t.Turn, &t.Claim, &t.Name, &t.Version, &t.Input, &t.Trace, &t.Runs, &t.Failures, &t.Crashes, nil,
					&t.Step, &t.CreatedAt, &t.HasOnAbort)
				claims.Turns = append(claims.Turns, t)
			}
		}
		return cmp.Or(err, rows.Err())
	}
	err = s.control(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(s.sql(claimTurnsSQL), definitionArgs(a, free, a.Life.Microseconds(), r.tenants, r.from, r.room)...).Query(read)
	})
	// What was set aside for a tenant that had fewer turns can now go to the others.
	leftOver := len(q.ready) < waiting || len(r.tenants) == rotationSize && len(claims.Turns) > 0
	claims.More = claims.More || leftOver && len(q.ready) > 0 && len(claims.Turns) < free
	return claims, err
}

const renewTurnSQL = `
UPDATE @schema@.turn_claims SET held_until = clock_timestamp() + @schema@.micros($4::bigint)
WHERE claim = $3::uuid AND tenant = $1::text AND turn = $2::uuid`

func (s *pgStore) RenewTurns(ctx context.Context, fences []store.Fence, life time.Duration) ([]bool, error) {
	held := make([]bool, len(fences))
	return held, s.control(ctx, s.reserve.Load(), func(b *pgx.Batch) {
		// Like the claim itself, so that a stalled standby does not take the reserve.
		b.Queue(`SET LOCAL synchronous_commit = off`)
		for i, f := range fences {
			queueTenant(b, f.Tenant)
			b.Queue(s.sql(renewTurnSQL), fenceArgs(f, life.Microseconds())...).Exec(func(tag pgconn.CommandTag) error {
				held[i] = tag.RowsAffected() > 0
				return nil
			})
		}
	})
}

const (
	releaseParams   = fenceParams + `, $4::text, $5::text, $6::bigint, $7::text, $8::text, $9::text, $10::integer, $11::text[]`
	releaseTurnSQL  = `SELECT @schema@.release_turn(` + releaseParams + `)`
	releaseStopsSQL = `SELECT @schema@.release_stops(` + releaseParams + `, $12::text[])`
)

func (s *pgStore) ReleaseTurn(ctx context.Context, f store.Fence, r store.Release) error {
	params := func(p *trip) *trip {
		return texts(p.fence(f).text(r.State, r.Reason).number(r.Delay.Microseconds()).text(r.Step, r.Error, r.Result).number(int64(r.Failures)), r.Strays)
	}
	if r.Stops == nil {
		return refusal(s.record(ctx, len(r.Result), func(p *trip) { params(p).add(releaseTurnSQL) }))
	}
	stops := pgtype.Array[string]{Valid: true, Dims: []pgtype.ArrayDimension{{Length: int32(len(r.Stops)), LowerBound: 1}, {Length: 7, LowerBound: 1}}}
	for _, p := range r.Stops {
		stops.Elements = append(stops.Elements, p.Step, p.State, p.Reason, p.Error,
			strconv.Itoa(p.Failures), strconv.FormatBool(p.Unread), strconv.FormatInt(p.Left.Microseconds(), 10))
	}
	if len(r.Stops) == 0 {
		stops.Dims = []pgtype.ArrayDimension{}
	}
	return refusal(s.record(ctx, len(r.Result)+len(r.Stops)<<10, func(p *trip) { texts(params(p), stops).add(releaseStopsSQL) }))
}

// A claim that is gone writes nothing, so that it cannot hide its successor's step.
const noteSlowStepSQL = `
INSERT INTO @schema@.turn_slow_steps SELECT turn, tenant, claim, $4::text, clock_timestamp() - @schema@.micros($5::bigint)
FROM @schema@.turn_claims WHERE claim = $3::uuid AND tenant = $1::text AND turn = $2::uuid
ON CONFLICT (turn, tenant) DO UPDATE SET claim = excluded.claim, step = excluded.step, started_at = excluded.started_at`

func (s *pgStore) NoteSlowSteps(ctx context.Context, steps []store.SlowStep) error {
	return s.control(ctx, s.reserve.Load(), func(b *pgx.Batch) {
		b.Queue(`SET LOCAL synchronous_commit = off`)
		for _, step := range steps {
			queueTenant(b, step.Tenant)
			b.Queue(s.sql(noteSlowStepSQL), fenceArgs(step.Fence, step.Step, step.For.Microseconds())...)
		}
	})
}

func (s *pgStore) SlowSteps(ctx context.Context, f store.TurnFilter) ([]store.SlowStep, error) {
	where, args := turnsWhere(f)
	// The limits make it go from the claims, which are few.
	query := `SELECT c.tenant, c.turn::text, s.step, @schema@.in_micros(clock_timestamp() - s.started_at) * 1000 FROM @schema@.turn_claims c,
		LATERAL (SELECT * FROM @schema@.turn_slow_steps WHERE turn = c.turn AND tenant = c.tenant AND claim = c.claim AND step <> '' LIMIT 1) s,
		LATERAL (SELECT` + where + ` AND id = s.turn AND tenant = s.tenant LIMIT 1) t`
	return selectTurns(ctx, s, f, query, args, func(row pgx.CollectableRow) (step store.SlowStep, err error) {
		err = row.Scan(&step.Tenant, &step.Turn, &step.Step, (*int64)(&step.For))
		return step, err
	})
}
