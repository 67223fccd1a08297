package postgres

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/writegate/writegate/internal/store"
)

// precheck is a control transaction that travels in the same round trip as a BEGIN,
// and decides whether that transaction is wanted.
type precheck interface {
	// add adds its one statement, and returns the index.
	add(*trip) int
	read(columns)
	passed() bool
}

func addPrecheck(p *trip, first precheck) (at int) {
	p.add(beginControl)
	at = first.add(p)
	p.add("COMMIT")
	return at
}

// stillHeld is the precheck of a claim's further transactions. It is outside them, where
// reading the claim takes no predicate locks.
type stillHeld struct {
	claim store.Claim
	held  bool
}

func (h *stillHeld) add(p *trip) int {
	return p.claim(h.claim).add(`SELECT ` + tellOpen + fateCall + ` = 'held'` + tellClose)
}

func (h *stillHeld) read(row columns) { h.held = string(row[0]) == "true" }
func (h *stillHeld) passed() bool     { return h.held }

// A refused call must not queue for the revision lock, so a precheck tells its
// answer to the statement behind it. The setting has to outlive a COMMIT. It is
// read only in the round trip that wrote it, so a pooler may leak it without harm.
const (
	tellOpen  = `set_config('writegate.passed', (`
	tellClose = `)::text, false)`
	told      = `current_setting('writegate.passed')::boolean`
)

const (
	// The longer search path lets application SQL call current_tenant().
	enterSQL = `SELECT pg_backend_pid(), set_config('writegate.tenant', $1::text, true),
		set_config('search_path', concat_ws(', ', nullif(current_setting('search_path'), ''), '@schema@'), true), ` + hearWarnings
	// firstStepSQL is begin_step where there is no former worker.
	firstStepSQL = enterSQL + `, set_config('application_name', $2::text, true)`
	// idleSQL and tagSQL are set_up where there is nothing to lock, which saves calling PL/pgSQL.
	idleSQL  = enterSQL + `, set_config('idle_in_transaction_session_timeout', $2::text, true), set_config('client_connection_check_interval', $3::text, true)`
	tagSQL   = idleSQL + `, set_config('application_name', $4::text, true)`
	setUpSQL = enterSQL + `, @schema@.set_up($2::uuid, $3::bigint, $4::text,
		CASE WHEN $5::boolean THEN $6::bytea WHEN ` + told + ` THEN $6::bytea END)`
	// frozenColumn stops a call that was admitted before its tenant was frozen. It comes last.
	frozenColumn = `, ` + isFrozen
)

func (s *pgStore) Begin(ctx context.Context, o store.TxOptions) (store.Tx, error) {
	var first precheck
	if !o.Claim.Empty() {
		if _, err := s.reserveKey(ctx, o.Claim); err != nil {
			return nil, err
		}
		first = &stillHeld{claim: o.Claim}
	}
	tx, err := s.open(ctx, o, func(t *tx) (bool, error) { return t.begin(ctx, first) })
	if tx == nil && err == nil {
		return nil, store.ErrOwnershipLost
	}
	return tx, err
}

// open takes a connection, on which begin starts the transaction. It returns none, and no
// error, if begin finds that it is not wanted.
func (s *pgStore) open(ctx context.Context, o store.TxOptions, begin func(*tx) (wanted bool, err error)) (store.Tx, error) {
	pool := s.actions
	if o.System {
		if pool = s.owner; pool == nil {
			return nil, store.ErrNoOwner
		}
	}
	pool, slot, err := s.awaitTurn(ctx, pool, false)
	if err != nil {
		return nil, err
	}
	acquired, err := acquire(ctx, s, pool, s.connectors[pool].Connect)
	if err != nil {
		slot.Release()
		return nil, err
	}
	t := newTx(s, acquired.(*stdlib.Conn), slot, o)
	wanted, err := begin(t)
	if wanted && err == nil {
		return t, nil
	}
	rollBack(ctx, t.own)
	t.release()
	return nil, err
}

// begin takes one round trip, with the precheck if there is one.
func (t *tx) begin(ctx context.Context, first precheck) (wanted bool, err error) {
	o := &t.options
	begin, err := beginSQL(o)
	if err != nil {
		return false, err
	}
	p, checkAt := t.store.newTrip(ctx, t.own, o.System), -1
	if t.own.PgConn().TxStatus() != 'I' {
		p.add("ROLLBACK") // What the short path has left.
	}
	if first != nil {
		checkAt = addPrecheck(p, first)
	}
	enterAt, asked, frozen := p.add(begin)+1, true, false
	switch idle := idleMillis(o); {
	case t.step.First:
		p.text(o.Tenant, "writegate "+t.step.Claim).add(firstStepSQL)
	case o.Revision == nil && o.Claim.Empty() && idle <= 0:
		p.text(o.Tenant).add(enterSQL)
		asked = false // It is a read, system mode, or a step, which its claim stops.
	case o.Revision == nil && o.Claim.Empty():
		t.idleParams(p).add(idleSQL + frozenColumn)
	case o.Revision == nil && idle > 0:
		t.idleParams(p).text("writegate " + o.Claim.ID).add(tagSQL + frozenColumn) // As the SQL function claim_tag.
	default:
		if p.text(o.Tenant); o.Claim.Empty() {
			p.null()
		} else {
			p.text(o.Claim.ID)
		}
		p.number(idle).text(cmp.Or(o.Claim.Tenant, o.Tenant, store.NoTenant)).boolean(first == nil || o.Revision == nil).bytes(o.Revision).add(setUpSQL + frozenColumn)
	}
	if t.step.Claim != "" && !t.step.First {
		p.fence(t.step).add(beginStepSQL)
	}
	t.addGuard(p)
	err = t.store.sendFirst(p, func(statement int, row columns) {
		switch statement {
		case checkAt:
			first.read(row)
		case enterAt:
			t.backend, frozen = row.number(0), asked && row.boolean(len(row)-1)
		}
	})
	if wanted = err == nil && (first == nil || first.passed()); wanted && frozen {
		return false, store.ErrFrozen
	}
	return wanted, err
}

func (t *tx) idleParams(p *trip) *trip {
	return p.text(t.options.Tenant).number(idleMillis(&t.options)).text(t.store.checkClientEvery)
}

func idleMillis(o *store.TxOptions) int64 {
	return min((o.MaxIdle + time.Millisecond - 1).Milliseconds(), math.MaxInt32)
}

func beginSQL(o *store.TxOptions) (string, error) {
	var begin string
	switch o.Isolation {
	case sql.LevelDefault:
		begin = "BEGIN"
	case sql.LevelReadUncommitted, sql.LevelReadCommitted:
		begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
	case sql.LevelRepeatableRead, sql.LevelSnapshot:
		begin = "BEGIN ISOLATION LEVEL REPEATABLE READ"
	case sql.LevelSerializable:
		begin = "BEGIN ISOLATION LEVEL SERIALIZABLE"
	default:
		return "", fmt.Errorf("postgres: there is no isolation level %v", o.Isolation)
	}
	if o.ReadOnly {
		begin += " READ ONLY"
	}
	return begin, nil
}
