package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// counter is a row of sequence.sql: a column that a sequence fills.
type counter struct {
	Gates            bool
	Sequence, Column string
	Comment          *string
	// Behind is the query that compares the two.
	Behind, Remedy string
}

// examineSequences needs the owner, because it reads the rows of every tenant.
func (e *doctorRun) examineSequences(ctx context.Context) error {
	var counters []counter
	err := e.inspect(ctx, e.owner, func() (err error) {
		counters, err = askFile[counter](ctx, e, "sequence")
		return err
	})
	if err != nil {
		return err
	}
	for _, c := range counters {
		s := suspect{Object: c.Sequence, Remedy: c.Remedy}
		if !c.Gates {
			s.Remedy, s.Choices = "", [][]*string{choice("Move it past the rows. The values between are never given out, so if you chose "+
				"a far value yourself, few may be left.", c.Remedy)}
			s.Target, s.Comment = new("SEQUENCE "+c.Sequence), c.Comment
		}
		behind, err := probe[bool](ctx, e, c.Behind, 10*time.Second)
		switch {
		case gaveUp(ctx, err):
			s.Risk = fmt.Sprintf("%s was too large or too busy to read, so the sequence may be behind it", c.Column)
		case err != nil:
			return err
		case behind:
			// An application may have chosen a high value itself, which the gate never does.
			s.Failure = c.Gates
			s.Risk = fmt.Sprintf("it is behind %s, as after logical replication, so new rows get values that are taken or out of order", c.Column)
		default:
			continue
		}
		e.report("sequence", s)
	}
	return nil
}

// probe reads a table as the owner. It limits its time, because a column that leads no index is read in full.
func probe[T any](ctx context.Context, e *doctorRun, query string, limit time.Duration) (answer T, err error) {
	err = pgx.BeginTxFunc(ctx, e.owner, pgx.TxOptions{IsoLevel: pgx.ReadCommitted, AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error {
		settings := fmt.Sprintf(`SET LOCAL statement_timeout = %d; SET LOCAL lock_timeout = '500ms'; SET LOCAL jit = off;
			SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL standard_conforming_strings = on`, limit.Milliseconds())
		if _, err := tx.Exec(ctx, settings, pgx.QueryExecModeSimpleProtocol); err != nil {
			return err
		}
		return tx.QueryRow(ctx, query, unprepared).Scan(&answer)
	})
	return answer, err
}

// gaveUp reports whether a probe met one of its own limits.
func gaveUp(ctx context.Context, err error) bool {
	return ctx.Err() == nil && (sqlState(err) == "57014" || sqlState(err) == "55P03")
}
