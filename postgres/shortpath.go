package postgres

import (
	"bytes"
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// The short path admits a call inside its own transaction, which then holds the key by
// advisory locks; migrations/0002_operations/2_1_key_locks.sql has those. It decides only
// what is usual, and leaves the rest to the SQL function admit_call.

// longestLife keeps a lock's end well within what lock_clock can tell.
const longestLife = 24 * time.Hour

// mayGoShort leaves out what must outlast a rollback, which quota and leases do, and what
// the short path cannot show right. Above READ COMMITTED the snapshot is older than the
// lock, so a result could be missed. A wait for the revision's lock would come before the
// answer that starts the renewals. Outside a tenant, the policy hides the key's row.
func (s *pgStore) mayGoShort(a store.Ask, o *store.TxOptions) bool {
	r := a.Claim.Reservation
	return a.Rate == nil && a.Claim.Lease == nil && !a.Repeated && o.Revision == nil && !o.System &&
		(o.Isolation == sql.LevelReadCommitted || o.Isolation == sql.LevelDefault && !s.defaultIsStrict.Load()) &&
		(r == nil || a.Claim.Tenant == o.Tenant && s.mayEndBackends && r.Life <= longestLife && r.Note.Load() == nil)
}

const (
	// A connection keeps its plans, and the best one for an empty table reads all of it. The
	// statement behind this one is planned under the setting, and then puts the session's default back.
	forbidScans = `, set_config('enable_seqscan', 'off', true)`
	allowScans  = `set_config('enable_seqscan', NULL, true)`

	// The key's lock comes last, so that whoever sees it sees the other two.
	lockKeySQL = `, CASE WHEN pg_try_advisory_xact_lock_shared($4::integer, @schema@.lock_clock($5::bigint))
		AND pg_try_advisory_xact_lock_shared($6::bigint) THEN pg_try_advisory_xact_lock($7::bigint) END`

	// $1 is the claim's tenant, $2 the address and $3 the actor, or else the token's hash.
	noRuleFor = `(NOT EXISTS (SELECT FROM @schema@.rules) OR NOT @schema@.any_rule($1::text, $2::inet, `
	// The usual session is live under its current token, and has no use to record.
	usualSession = `EXISTS (SELECT FROM @schema@.sessions s WHERE s.token_hash = $3::bytea AND s.revoked_at IS NULL
		AND (s.previous_hash IS NULL OR s.first_used_at IS NOT NULL) AND s.expires_at > now()
		AND s.idle_until > now() + $4::interval AND ` + noRuleFor + `s.actor_kind || ':' || s.actor_id)))`
	usualActor = noRuleFor + `$3::text)) AND $4::interval IS NOT NULL`

	checkOpen = `SELECT ` + allowScans + `, current_setting('transaction_isolation'), current_setting('transaction_read_only')::boolean, `
	// With a synchronous standby a replay must wait for it, which takes a commit.
	checkKey = `, i.completed AND i.keep_until > now() AND current_setting('synchronous_standby_names') = '', i.hash, i.result
		FROM (SELECT) one LEFT JOIN @schema@.idempotency i ON i.tenant = $1::text AND i.key = $5::bytea`
)

// checkSQL has a text for each shape, by session and by key. A parameter that may be NULL
// would have the statement planned anew on every call.
var checkSQL = map[[2]bool]string{
	{true, true}: checkOpen + usualSession + checkKey, {true, false}: checkOpen + usualSession,
	{false, true}: checkOpen + usualActor + checkKey, {false, false}: checkOpen + usualActor,
}

// admitShort returns no verdict, and an open transaction, where admit_call must decide.
//
// It sends BEGIN and two statements. The second reads the key's row with a snapshot from
// after the lock, and so sees the result of whoever held that before.
func (t *tx) admitShort(ctx context.Context, a store.Ask) (adm store.Admission, err error) {
	o, r, caller, asked := &t.options, a.Claim.Reservation, deref(a.Caller), time.Now()
	begin, err := beginSQL(o)
	if err != nil {
		return adm, err
	}
	p := t.store.newTrip(ctx, t.own, false)
	enterAt := p.add(begin) + 1
	if t.idleParams(p); r != nil {
		p.number(keyMark(r.Hashes[0])).number(r.Life.Milliseconds() + 1).number(claimLock(a.Claim)).number(t.store.keyLock(a.Claim))
		p.add(idleSQL + forbidScans + lockKeySQL)
	} else {
		p.add(idleSQL + forbidScans + `, true`)
	}
	if p.text(a.Claim.Tenant).address(caller.Address); len(caller.TokenHashes) > 0 {
		p.bytes(caller.TokenHashes[0])
	} else {
		p.text(caller.Actor.Subject())
	}
	if p.interval(caller.Idle - caller.TouchSlack()); r != nil {
		p.bytes(r.Key)
	}
	p.add(checkSQL[[2]bool{len(caller.TokenHashes) > 0, r != nil}])
	t.addGuard(p)

	var locked bool
	err = t.store.sendFirst(p, func(statement int, row columns) {
		if statement == enterAt {
			t.backend, locked = row.number(0), row.boolean(len(row)-1)
		} else {
			adm = t.shortVerdict(locked, row)
		}
	})
	// After an error too: the server may have given the locks, and its reply be lost.
	if r != nil && (err != nil || adm.Verdict == store.Admitted) {
		t.heldKey = newHeldKey(r, asked)
	}
	return adm, err
}

// shortVerdict reads the row of checkSQL.
func (t *tx) shortVerdict(locked bool, row columns) store.Admission {
	const isolation, readOnly, usualCaller, settled, hash, result = 1, 2, 3, 4, 5, 6
	switch r := t.options.Claim.Reservation; {
	case string(row[isolation]) != "read committed":
		t.store.defaultIsStrict.Store(true)
	case !row.boolean(usualCaller), row.boolean(readOnly) && !t.options.ReadOnly:
	case r == nil, row[hash] == nil && locked:
		return store.Admission{Verdict: store.Admitted}
	case !row.boolean(settled):
	case slices.ContainsFunc(r.Hashes, func(mine []byte) bool { return bytes.Equal(mine, row[hash]) }):
		return store.Admission{Verdict: store.Replay, Result: bytes.Clone(row[result])}
	default:
		return store.Admission{Verdict: store.KeyConflict}
	}
	return store.Admission{}
}
