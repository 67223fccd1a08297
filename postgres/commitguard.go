package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/txguard"
)

// Only the gate commits. Two things see to that: txguard reads each statement's text, and a
// cursor makes the server refuse any COMMIT but the gate's, in case the text was misread.
//
// The cursor costs a tenth of a write, so it is declared only before something that could
// need it. A single SELECT, INSERT, UPDATE, DELETE, MERGE or WITH cannot: PostgreSQL lets no
// function or trigger end a transaction block. And a text without a semicolon is a single
// statement however its quotes are read. Anything else gets the cursor first: other texts,
// savepoints, a rewriter of the application's, and the bare connection. So the cursor is
// older than every savepoint, and no rollback to one can drop it.
const (
	declareGuardSQL = `DECLARE writegate_guard CURSOR WITH HOLD FOR SELECT @schema@.refuse_commit()`
	closeGuardSQL   = `CLOSE writegate_guard`
)

// addGuard declares the cursor with the BEGIN for code that has needed it before, which
// saves a round trip. A stray COMMIT of a read-only transaction saves nothing.
func (t *tx) addGuard(p *trip) {
	_, needed := t.store.needGuard.Load(t.options.Code)
	if t.guarded = needed && !t.options.ReadOnly; t.guarded {
		p.add(declareGuardSQL)
	}
}

// checkText also looks at the status, for a transaction ended through the raw connection.
func (t *tx) checkText(query string) error {
	if txguard.EndsTransaction(query) || t.own.PgConn().TxStatus() == 'I' {
		return txguard.ErrNotYours
	}
	if t.guarded || !t.exposed.Load() && txguard.IsOneQuery(query) {
		return nil
	}
	return t.declareGuard()
}

// declareGuard needs the lock of t.guard. While results are open the connection takes no
// other statement either, and an aborted transaction without a savepoint cannot commit.
func (t *tx) declareGuard() error {
	if pg := t.own.PgConn(); t.guarded || t.options.ReadOnly || pg.IsClosed() || pg.IsBusy() || pg.TxStatus() != 'T' {
		return nil
	}
	t.store.needGuard.Store(t.options.Code, true)
	// If it hangs, ending the transaction breaks the connection under it.
	ctx := context.Background()
	_, err := t.conn.Exec(ctx, t.store.sql(declareGuardSQL))
	t.guarded = err == nil
	return failure(ctx, t.own, err)
}

// noteRewriters is for a statement's arguments, one of which may replace its text.
func (t *tx) noteRewriters(args ...any) {
	for _, arg := range args {
		switch arg.(type) {
		case pgx.NamedArgs, pgx.StrictNamedArgs:
		case pgx.QueryRewriter:
			t.exposed.Store(true)
		}
	}
}
