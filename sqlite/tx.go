package sqlite

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/txguard"
)

// evictionPoll is how often an open transaction checks that it still holds its
// claim. Polling also notices a takeover by another process.
const evictionPoll = 50 * time.Millisecond

// tx implements store.Tx. Whoever ends its guard owns the connection, and must
// free it.
type tx struct {
	store *sqliteStore
	pool  *pool
	conn  *conn
	claim store.Claim
	guard txguard.Guard

	handle  func() *sql.Tx
	dispose func()

	// Aborting life interrupts the running statement and rolls back.
	life  context.Context
	abort context.CancelCauseFunc
	// freed is done once the connection is back in its pool.
	freed     context.Context
	markFreed context.CancelFunc
}

func (s *sqliteStore) Join(context.Context, store.JoinOptions) (store.Tx, *store.Rule, error) {
	return nil, nil, errors.New("writegate: Join needs a gate whose store is PostgreSQL")
}

// Begin needs no isolation level and no revision lock, as writers run one at a
// time, and no idle limit, as there is no server to outlast a hung process.
func (s *sqliteStore) Begin(ctx context.Context, o store.TxOptions) (store.Tx, error) {
	return s.begin(ctx, o, 0)
}

func (s *sqliteStore) HoldsWriteLock(ctx context.Context) bool {
	for range s.data.writer.openTxs(ctx) {
		return true
	}
	return false
}

// begin takes the time until which nobody can have taken the claim over, if known.
func (s *sqliteStore) begin(ctx context.Context, o store.TxOptions, safeUntil int64) (store.Tx, error) {
	p, mode := s.data.writer, s.data.sync
	if o.ReadOnly {
		p, mode = s.readOnly, ""
	}
	c, err := p.begin(ctx, mode, false)
	if err != nil {
		return nil, err
	}
	if err = s.checkClaim(ctx, c, o.Claim, safeUntil); err == nil && !o.ReadOnly && o.Tenant != "" {
		err = classify(refuseFrozen(c, o.Tenant))
	}
	if err != nil {
		p.put(c)
		return nil, err
	}
	if !o.System {
		c.tenant = o.Tenant
	}
	t := &tx{store: s, pool: p, conn: c, claim: o.Claim}
	t.life, t.abort = context.WithCancelCause(s.life)
	t.freed, t.markFreed = context.WithCancel(context.Background())
	t.guard.CheckText = func(string) error { return context.Cause(t.life) }
	t.guard.Inspect = t.inspect
	t.handle, t.dispose = s.handles.Lazy(&t.guard, interruptible{c.raw, t.life})
	go t.watch()
	return t, nil
}

// checkClaim runs after the wait for the write lock. During that wait the claim
// may have been taken over, or its former holder may have committed after all.
func (s *sqliteStore) checkClaim(ctx context.Context, c *conn, claim store.Claim, safeUntil int64) error {
	// Every other writer waits while this one asks.
	if c.now >= safeUntil {
		if err := s.checkOwner(ctx, claim); err != nil {
			return err
		}
	}
	if claim.Reservation == nil {
		return nil
	}
	stored, err := findResult(c, claim)
	if err == nil && stored.live {
		return store.ErrOwnershipLost
	}
	return classify(err)
}

// watch rolls back a transaction that was aborted, and aborts one that has lost
// its claim, so that its write lock does not hold up the successor.
func (t *tx) watch() {
	for t.life.Err() == nil {
		var poll <-chan time.Time
		if !t.claim.Empty() {
			poll = time.After(evictionPoll)
		}
		select {
		case <-t.life.Done():
		case <-poll:
			if err := t.store.checkOwner(t.life, t.claim); errors.Is(err, store.ErrOwnershipLost) {
				t.abort(err)
			}
		}
	}
	if t.guard.End() {
		t.free()
	}
	if t.store.life.Err() != nil {
		t.dispose()
	}
}

func (t *tx) free() {
	t.abort(txguard.ErrEnded)
	t.pool.put(t.conn)
	t.markFreed()
}

func (t *tx) SQL() *sql.Tx { return t.handle() }

// Exec ignores the context: a savepoint's rows must be discarded even when a
// cancellation is why its scope failed.
func (t *tx) Exec(_ context.Context, statement string) error {
	return t.Explain(t.guard.Do(func() error { return t.conn.script(statement) }, statement))
}

func (t *tx) EnterTenant(ctx context.Context, tenant string) (block *store.Rule, err error) {
	err = t.store.control.read(ctx, func(c *conn) (err error) {
		block, err = tenantBlock(c, tenant)
		return err
	})
	if err != nil || block != nil {
		return block, err
	}
	return nil, t.Explain(t.guard.Do(func() error {
		t.conn.tenant = tenant
		return nil
	}))
}

// WaitsForLock is never so: a transaction gets its only lock as it begins.
func (t *tx) WaitsForLock(context.Context) (bool, error) { return false, nil }

func (t *tx) Explain(err error) error {
	if err == nil {
		return nil
	}
	if reason := t.failure(); reason != nil {
		err = because(reason, err)
	}
	return classify(err)
}

// failure is what, other than the gate, has ended or failed the transaction.
func (t *tx) failure() error {
	for _, reason := range []error{t.guard.Failure(), context.Cause(t.life)} {
		if reason != nil && !errors.Is(reason, txguard.ErrEnded) {
			return reason
		}
	}
	return nil
}

// Rollback leaves the work to watch, which may have to wait for Rows.Next.
func (t *tx) Rollback(ctx context.Context) {
	t.abort(txguard.ErrEnded)
	// Any earlier, the guard would take the disposal for the application's rollback.
	context.AfterFunc(t.freed, t.dispose)
	select {
	case <-t.freed.Done():
	case <-ctx.Done():
	}
}
