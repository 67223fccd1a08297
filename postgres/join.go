package postgres

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
	"github.com/writegate/writegate/internal/txguard"
)

// Join runs fn in a tenant, in a savepoint of the application's own transaction, which may
// be of any driver but must be on the gate's database. The turns, messages, schedules and
// stored events that fn makes share that transaction's fate. Direct and Live events and
// AfterCommit are refused. fn's DB is a *writegate.Call, and refuses statements once fn has ended.
//
// Join puts the tenant setting back, and never commits. After an error or a panic fn's work is
// undone and tx can go on, unless the driver has given up its connection. Where that work cannot
// be undone, Join rolls tx back. fn's error is returned as it is.
//
// It refuses a blocked tenant, and checks no caller. In production it also refuses a role that
// the policies do not bind, unless ctx is from WithoutRLS.
func Join(ctx context.Context, gate *writegate.Gate, tx *sql.Tx, tenant string, fn func(context.Context, writegate.DB) error) error {
	if tx == nil {
		return errJoinArguments
	}
	return join(ctx, gate, outerSQL(tx), tenant, fn)
}

// JoinPgx is Join for a pgx.Tx. Both db.Tx() and Tx(db) work in fn.
func JoinPgx(ctx context.Context, gate *writegate.Gate, tx pgx.Tx, tenant string, fn func(context.Context, writegate.DB) error) error {
	if tx == nil {
		return errJoinArguments
	}
	return join(ctx, gate, outerPgx(tx), tenant, fn)
}

var errJoinArguments = errors.New("postgres: Join needs a gate, a transaction and a function")

func join(ctx context.Context, gate *writegate.Gate, o outer, tenant string, fn func(context.Context, writegate.DB) error) error {
	if gate == nil || fn == nil {
		return errJoinArguments
	}
	leave, given := ctx.(*withoutRLS)
	options := store.JoinOptions{Outer: o, Tenant: tenant, WithoutRLS: given && !leave.used.Swap(true)}
	return access.Of(gate).Join(ctx, options, func(ctx context.Context, db store.Holder) error { return fn(ctx, db.(writegate.DB)) })
}

// WithoutRLS lets one call of Join or JoinPgx run on a role that the policies do not bind: a
// superuser, one with BYPASSRLS, or an owner. fn's own SQL then reaches every tenant, and
// must filter by itself.
//
// Pass the result straight to that call. It counts once, and not through a context that is
// derived from it, so that it cannot reach other calls by accident.
func WithoutRLS(ctx context.Context) context.Context { return &withoutRLS{Context: ctx} }

type withoutRLS struct {
	context.Context
	used atomic.Bool
}

// joined is a savepoint in the application's transaction.
type joined struct {
	rollBack func(context.Context) error
	// tenant and searchPath are the settings from before.
	tenant, searchPath string
	ended              bool
}

const (
	// One name serves nested joins too, since it means the newest savepoint that has it.
	beginJoinSQL = `SAVEPOINT writegate_join`
	keepJoinSQL  = `RELEASE SAVEPOINT writegate_join`
	undoJoinSQL  = `ROLLBACK TO SAVEPOINT writegate_join`

	// databaseSQL tells a database from its copies, which have the same id under another
	// name or on another server.
	databaseSQL = `(SELECT concat_ws(' ', id, current_database(), extract(epoch FROM pg_postmaster_start_time())) FROM @schema@.relay)`

	// unboundSQL goes by current_user, so SET LOCAL ROLE can bind a transaction.
	unboundSQL = `(SELECT CASE WHEN rolsuper THEN 'is a superuser' WHEN rolbypassrls THEN 'has BYPASSRLS'
		WHEN EXISTS (SELECT FROM pg_policy p WHERE p.polname = 'writegate_owner' AND (
			EXISTS (SELECT FROM unnest(p.polroles) r WHERE r <> 0 AND pg_has_role(r, 'USAGE'))
			OR (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = p.polrelid)))
		THEN 'has the rights of the owner of a protected table' END FROM pg_roles WHERE rolname = current_user)`

	// The subquery reads the settings before the outer one changes them.
	enterJoinSQL = `SELECT old.*, set_config('writegate.tenant', $1::text, true) ||
		set_config('search_path', concat_ws(', ', nullif(path, ''), '@schema@'), true)
	FROM (SELECT coalesce(current_setting('writegate.tenant', true), ''), current_setting('search_path') AS path,
		coalesce(` + databaseSQL + `, ''), coalesce(@schema@.tenant_block($1::text)::text, 'null'), current_user::text,
		coalesce(CASE WHEN NOT $2::boolean THEN ` + unboundSQL + ` END, '') OFFSET 0) old`

	// PostgreSQL cannot unset a setting. An empty one means no tenant, too.
	leaveJoinSQL = `SELECT set_config('writegate.tenant', $1::text, true), set_config('search_path', $2::text, true)`

	// undoTimeout bounds the clean-up of a join whose context may have ended.
	undoTimeout = 10 * time.Second
)

func (s *pgStore) Join(ctx context.Context, o store.JoinOptions) (store.Tx, *store.Rule, error) {
	// A driver may close its connection over a context that has ended.
	if err := context.Cause(ctx); err != nil {
		return nil, nil, err
	}
	out := o.Outer.(outer)
	if _, err := out.statements.Exec(ctx, beginJoinSQL); err != nil {
		return nil, nil, fmt.Errorf("postgres: Join cannot make its savepoint: %w", err)
	}
	t := &tx{store: s, options: store.TxOptions{Tenant: o.Tenant}, conn: out.statements, joined: &joined{rollBack: out.rollBack}}
	t.guard.Inspect = func(error) error { return t.unsent }
	t.guard.CheckText = func(query string) error {
		if txguard.EndsTransaction(query) {
			return txguard.ErrNotYours
		}
		return nil
	}
	t.handle, t.dispose = s.handles.Lazy(&t.guard, out.conn)
	block, err := t.enterJoin(ctx, o)
	if block != nil || err != nil {
		ctx, cancel := task.Detach(ctx, undoTimeout)
		defer cancel()
		t.undoJoin(ctx)
		return nil, block, err
	}
	return t, nil, nil
}

func (t *tx) enterJoin(ctx context.Context, o store.JoinOptions) (block *store.Rule, err error) {
	s, j := t.store, t.joined
	var database, rule, role, power, ignored string
	err = t.conn.QueryRow(ctx, s.sql(enterJoinSQL), o.Tenant, o.WithoutRLS).Scan(&j.tenant, &j.searchPath, &database, &rule, &role, &power, &ignored)
	switch state := sqlState(err); {
	case state == "3F000", state == "42P01", state == "42883":
		return nil, fmt.Errorf("postgres: Join needs a transaction on the gate's database, and this one has no schema %s with the gate's tables: %w", s.quoted, err)
	case state == "42501":
		return nil, fmt.Errorf("postgres: the role of Join's transaction lacks the gate's grants; as the owner, run SELECT %s.grant_access('ROLE'): %w", s.quoted, err)
	case err != nil:
		return nil, fmt.Errorf("postgres: Join cannot enter the tenant: %w", err)
	}
	if err := s.checkJoinedDatabase(ctx, database); err != nil {
		return nil, err
	}
	if power != "" {
		return nil, fmt.Errorf("postgres: the role %q of Join's transaction %s, so its SQL would reach every tenant, which production refuses; "+
			"use the restricted role, or filter each query and pass a new postgres.WithoutRLS(ctx) straight to this call", role, power)
	}
	err = json.Unmarshal([]byte(rule), &block)
	return block, err
}

// checkJoinedDatabase keeps turns and events from going where this gate never looks. It asks
// again after a restart or a failover, on the reserve: the caller may hold the pool's last connection.
func (s *pgStore) checkJoinedDatabase(ctx context.Context, theirs string) error {
	if s.lastSeen.Load() == theirs {
		return nil
	}
	var ours string
	if err := s.control(ctx, s.reserve.Load(), func(b *pgx.Batch) { b.Queue(s.sql(`SELECT ` + databaseSQL)).QueryRow(into(&ours)) }); err != nil {
		return err
	}
	if s.lastSeen.Store(ours); ours != theirs {
		return errors.New("postgres: Join's transaction is on another database or server than the gate")
	}
	return nil
}

// closeJoin takes the transaction from fn's handles.
func (t *tx) closeJoin() {
	t.guard.End()
	t.dispose()
	t.released.Store(true)
}

// keepJoin leaves the savepoint to undoJoin if it fails.
func (t *tx) keepJoin(ctx context.Context, r store.Records) error {
	t.closeJoin()
	if failed := t.guard.Failure(); failed != nil {
		return failed
	}
	r, err := t.sendBulk(ctx, r)
	send := func(wanted bool, query string, args ...any) {
		if wanted && err == nil {
			_, err = t.conn.Exec(ctx, t.store.sql(query), args...)
		}
	}
	send(len(r.Events) > 0, addEventsSQL, r.Tenant, eventFields(r.Events))
	send(len(r.Turns) > 0, startTurnsSQL, r.Tenant, turnFields(r.Turns))
	send(true, leaveJoinSQL, t.joined.tenant, t.joined.searchPath)
	if sqlState(err) == stateAborted {
		return fmt.Errorf("postgres: a statement in Join failed and its error was ignored, so its work cannot be kept: %w", err)
	}
	if err != nil {
		return err
	}
	// Were this cancelled, nobody would know whether the savepoint is still there, and to undo
	// it could hit that of an enclosing join.
	ctx, cancel := task.Detach(ctx, undoTimeout)
	defer cancel()
	t.joined.ended = true
	if _, err = t.conn.Exec(ctx, keepJoinSQL); err != nil {
		_ = t.joined.rollBack(ctx)
	}
	return err
}

// undoJoin also puts the settings back, since they were made in the savepoint.
func (t *tx) undoJoin(ctx context.Context) {
	if t.closeJoin(); t.joined.ended {
		return
	}
	t.joined.ended = true
	_, err := t.conn.Exec(ctx, undoJoinSQL)
	if err == nil {
		_, err = t.conn.Exec(ctx, keepJoinSQL)
	}
	if err != nil {
		// Otherwise half of fn's work could commit, and the tenant would stay entered.
		_ = t.joined.rollBack(ctx)
	}
}
