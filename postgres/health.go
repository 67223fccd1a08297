package postgres

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Ping avoids the pool of the actions: a busy store is not a broken one.
func (s *pgStore) Ping(ctx context.Context) error {
	return writeProbeResult(s.control(ctx, s.reserve.Load(), queueWriteProbe))
}

func (s *pgStore) Now(ctx context.Context) (now time.Time, err error) {
	err = s.control(ctx, cmp.Or(s.owner, s.actions), func(b *pgx.Batch) { b.Queue(`SELECT clock_timestamp()`).QueryRow(into(&now)) })
	return now, err
}

// queueWriteProbe adds statements that fail where a write would, but store nothing.
func queueWriteProbe(b *pgx.Batch) {
	b.Queue(`SELECT current_setting('transaction_read_only')::boolean,
		set_config('work_mem', '64kB', true), set_config('temp_tablespaces', '', true)`).QueryRow(func(row pgx.Row) error {
		var readOnly bool
		if err := row.Scan(&readOnly, nil, nil); err != nil || !readOnly {
			return err
		}
		return &pgconn.PgError{Severity: "ERROR", Code: stateReadOnly, Message: "the server is read-only, as a standby is"}
	})
	// A small write still fits on a full disk, into a page that exists. These rows do not
	// fit into work_mem, so they need a new file beside the database's.
	b.Queue(`SELECT count(*) FROM generate_series(1, 4000)`)
}

// writeProbeResult overlooks temp_file_limit, which says nothing about the disk.
func writeProbeResult(err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == "53400" {
		return nil
	}
	return err
}

// examineWrites is Ping for doctor.
func (e *doctorRun) examineWrites(ctx context.Context) error {
	var b pgx.Batch
	queueControl(&b, queueWriteProbe)
	err := cmp.Or(e.app, e.owner).AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		defer rollBack(ctx, conn.Conn())
		return writeProbeResult(conn.SendBatch(ctx, &b).Close())
	})
	switch sqlState(err) {
	case stateReadOnly:
		e.report("writes", suspect{Failure: true, Object: "the server", Risk: "it is read-only, so every write fails",
			Remedy: advice("Connect to the primary, promote this standby, or turn default_transaction_read_only off.")})
	case stateDiskFull:
		e.report("writes", suspect{Failure: true, Object: "the server", Risk: "its disk is full, so writes fail",
			Remedy: advice("Enlarge the disk, or free space on it. Never delete files in pg_wal.")})
	default:
		return err
	}
	return nil
}
