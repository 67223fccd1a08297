package writegate

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// Savepoint runs fn in a nested scope, to any depth. The rows, events and
// callbacks that fn makes are kept for the enclosing scope if it returns nil.
// Otherwise they are discarded, its error is returned, and the enclosing scope
// may go on. They are also kept if it returns CommitAnd, which Execute can then pass
// on. Savepoints of one call must not run in parallel.
func (c *Call) Savepoint(ctx context.Context, fn func(context.Context) error) (err error) {
	tx := c.attempt.open()
	if tx == nil {
		return misuse("Savepoint needs an open transaction")
	}
	s := &savepoint{attempt: c.attempt, tx: tx}
	if err := s.begin(ctx); err != nil {
		return err
	}
	// A panic must undo the scope too, in case the handler recovers and commits.
	err = &task.Panic{}
	defer func() {
		if asksToCommit(err) {
			err = cmp.Or(s.end(ctx, nil), err)
		} else {
			err = s.end(ctx, err)
		}
	}()
	return fn(ctx)
}

type savepoint struct {
	attempt *attempt
	tx      store.Tx
	name    string
	before  pending
}

func (s *savepoint) begin(ctx context.Context) error {
	a := s.attempt
	if err := a.change(func() error {
		a.serial++
		// Lists only grow, so their old lengths are all that an undo needs.
		s.name, s.before = "writegate_"+strconv.Itoa(a.serial), a.pending
		return nil
	}); err != nil {
		return err
	}
	if err := s.tx.Exec(ctx, "SAVEPOINT "+s.name); err != nil {
		return err
	}
	return a.change(func() error {
		a.depth++
		return nil
	})
}

// end runs even if the scope's own context is what failed it.
func (s *savepoint) end(ctx context.Context, err error) error {
	ctx, cancel := task.Detach(ctx, storeTimeout)
	defer cancel()
	if err == nil {
		// This fails on PostgreSQL if fn swallowed a statement's error.
		err = s.tx.Exec(ctx, "RELEASE SAVEPOINT "+s.name)
	}
	var undoErr error
	if err != nil {
		if undoErr = s.tx.Exec(ctx, "ROLLBACK TO SAVEPOINT "+s.name); undoErr == nil {
			undoErr = s.tx.Exec(ctx, "RELEASE SAVEPOINT "+s.name)
		}
	}
	a := s.attempt
	if ended := a.change(func() error {
		if a.depth--; err != nil {
			a.pending = s.before
		}
		return undoErr
	}); ended != nil {
		return errors.Join(err, ended)
	}
	return err
}
