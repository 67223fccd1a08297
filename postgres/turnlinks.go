package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/store"
)

func (s *pgStore) Deliver(ctx context.Context, tx store.Tx, tenant, key string, t store.NewTurn) (string, error) {
	id, err := s.ask(ctx, tx, `SELECT @schema@.deliver_message($1::text, $2::text, $3::text[], $4::integer)`,
		tenant, key, turnFields([]store.NewTurn{t}), store.MaxUnread)
	switch {
	case err != nil:
		return "", err
	case id == "":
		return "", store.ErrInboxFull
	}
	return id, lockTurn(ctx, tx, turnLock{tenant: tenant, id: id})
}

func (s *pgStore) CurrentTurn(ctx context.Context, tx store.Tx, name, key string) (string, error) {
	return s.ask(ctx, tx, `SELECT @schema@.current_turn($1::text, $2::text)`, name, key)
}

// askStep calls a function that takes a claim, a step and one more argument, and whose
// first result is a refusal.
func (s *pgStore) askStep(ctx context.Context, query string, r store.StepRecord, arg any, results ...any) error {
	var answer string
	err := s.durably(ctx, s.actions, func(b *pgx.Batch) {
		b.Queue(s.sql(query), fenceArgs(r.Fence, stepFields(r.Step), arg)...).QueryRow(into(append([]any{&answer}, results...)...))
	})
	return refusal(answer, err)
}

func (s *pgStore) ReceiveMessage(ctx context.Context, r store.StepRecord, take int64) (m store.Message, err error) {
	err = s.askStep(ctx, `SELECT * FROM @schema@.receive_message(`+fenceParams+`, $4::text[], $5::bigint)`, r, take, &m.Number, &m.Data)
	return m, err
}

func (s *pgStore) SpawnTurn(ctx context.Context, r store.StepRecord, child store.NewTurn) error {
	return refusal(s.ask(ctx, nil, `SELECT @schema@.spawn_turn(`+fenceParams+`, $4::text[], $5::text[], $6::integer)`,
		fenceArgs(r.Fence, stepFields(r.Step), turnFields([]store.NewTurn{child}), store.MaxAncestors)...))
}

func (s *pgStore) JoinTurn(ctx context.Context, r store.StepRecord, name string) (store.Step, error) {
	step := r.Step
	err := s.askStep(ctx, `SELECT * FROM @schema@.join_turn(`+fenceParams+`, $4::text[], $5::text)`, r, name, &step.State, &step.Result, &step.Error)
	return step, err
}

func (s *pgStore) CancelTurn(ctx context.Context, tx store.Tx, name string, c store.TurnChange) error {
	if err := lockTurn(ctx, tx, turnLock{tenant: c.Tenant, id: c.Turn}); err != nil {
		return err
	}
	return refusal(s.ask(ctx, tx, `SELECT @schema@.cancel_turn(`+unfrozenTenant+`, $2::uuid, $3::text, $4::text, $5::text[], $6::boolean)`,
		c.Tenant, c.Turn, name, c.Step, auditFields(&c.Audit), tx != nil))
}

func (s *pgStore) RequireOnAbort(ctx context.Context, f store.Fence) error {
	return refusal(s.ask(ctx, nil, `SELECT @schema@.require_on_abort(`+fenceParams+`)`, fenceArgs(f)...))
}

func (s *pgStore) ClaimsHeld(ctx context.Context, fences []store.Fence) (held []bool, err error) {
	var tenants, turns, claims []string
	for _, f := range fences {
		tenants, turns, claims = append(tenants, f.Tenant), append(turns, f.Turn), append(claims, f.Claim)
	}
	err = s.control(ctx, s.reserve.Load(), func(b *pgx.Batch) {
		b.Queue(s.sql(`SELECT @schema@.claims_held($1::text[], $2::text[]::uuid[], $3::text[]::uuid[])`), tenants, turns, claims).QueryRow(into(&held))
	})
	return held, err
}
