package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/writegate/writegate/internal/store"
)

const commitStepSQL = `SELECT @schema@.commit_step(` + fenceParams + `, $4::text[])`

func (t *tx) Commit(ctx context.Context, r store.Records) error {
	if t.joined != nil {
		return t.keepJoin(ctx, r)
	}
	err := t.end(ctx, func() error {
		if err := t.fitToCommit(); err != nil {
			return err
		}
		rest, err := t.sendBulk(ctx, r)
		if err != nil {
			return t.store.failure(ctx, t.own, err)
		}
		if err = t.commit(ctx, rest, t.heldKey.beginCommit()); err != nil && !errors.Is(err, store.ErrCommitUnknown) {
			t.heldKey.commitFailed()
		}
		return err
	})
	// After end, so that this transaction holds none of the claim's rows.
	if !errors.Is(err, store.ErrCommitUnknown) && (errors.Is(err, store.ErrUnavailable) || errors.Is(err, store.ErrConflict)) {
		return t.blameTakeover(err)
	}
	return err
}

func (t *tx) fitToCommit() error {
	if failed := t.guard.Failure(); failed != nil {
		return failed
	}
	if failed := t.inspect(nil); failed != nil {
		return failed
	}
	if t.own.PgConn().TxStatus() != 'E' {
		return nil
	}
	err := errors.New("postgres: a statement failed and its error was ignored, so the transaction cannot commit")
	if e := t.aborted.Load(); e != nil {
		return wrap(err, t.classify(e))
	}
	return err
}

// commit sends the gate's records and COMMIT in one round trip.
func (t *tx) commit(ctx context.Context, r store.Records, row rowState) error {
	// The end of ctx destroys the connection, so pgx need not watch it too.
	p := t.store.newTrip(context.Background(), t.own, t.options.System)
	if !t.options.Claim.Empty() || r.Audit != nil || len(r.Events) > 0 {
		t.addRecords(p, r, row)
	} else if !t.options.ReadOnly {
		// The handler may have written nothing, because it found its work done already.
		p.add(awaitStandbySQL)
	}
	if len(r.Turns) > 0 {
		texts(p.text(r.Tenant), turnFields(r.Turns)).add(startTurnsSQL)
	}
	if s := r.Step; s != nil {
		texts(p.fence(s.Fence), stepFields(s.Step)).add(commitStepSQL)
	}
	if t.guarded {
		p.add(closeGuardSQL)
	}
	if p.add("COMMIT"); p.err == nil {
		p.err = ctx.Err()
	}

	unanswered, tag, err := p.send(nil)
	if unanswered == 0 {
		err = nil // Once COMMIT has answered, losing the rest of the reply changes nothing.
	}
	switch {
	case err == nil && tag.String() != "COMMIT":
		return pgx.ErrTxCommitRollback
	case err == nil && !waitCancelled(t.own):
		return nil
	case err == nil:
		err = errWaitCancelled
	case row == noRow && t.store.keyTaken(err):
		return takenOver{err}
	case t.options.ReadOnly, savedNothing(err, unanswered == 1):
		return t.store.failure(ctx, t.own, err)
	case ctx.Err() == nil:
		t.store.learnFrom(err, t.own.IsClosed())
	}
	return fmt.Errorf("%w: %w", store.ErrCommitUnknown, err)
}

// keyTaken reports whether a key's row was written by someone else first.
func (s *pgStore) keyTaken(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.Code == "23505" && e.SchemaName == s.name && e.TableName == "idempotency"
}

// savedNothing reports whether an error proves that COMMIT did not succeed. Class
// 08 may be a pooler's word about a server that it lost, and a FATAL at COMMIT
// may come after the commit record.
func savedNothing(err error, atCommit bool) bool {
	if _, ok := errors.AsType[notSent](err); ok {
		return true
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return !strings.HasPrefix(e.Code, "08") && (!atCommit || e.SeverityUnlocalized == "ERROR")
	}
	return !atCommit && pgconn.SafeToRetry(err)
}

// eventFields has a row for each event. It spells out the dimensions, since pgx
// cannot encode a [][]string without asking the server for its type.
func eventFields(events []store.Event) pgtype.Array[string] {
	if len(events) == 0 {
		return pgtype.Array[string]{}
	}
	rows := pgtype.Array[string]{Valid: true}
	rows.Dims = []pgtype.ArrayDimension{{Length: int32(len(events)), LowerBound: 1}, {Length: 5, LowerBound: 1}}
	for _, e := range events {
		rows.Elements = append(rows.Elements, e.ID, e.Channel, e.Name, e.Data, e.Trace)
	}
	return rows
}
