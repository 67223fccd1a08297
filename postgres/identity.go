package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/store"
)

// A revoked session and a replaced token each tell of a commit.
var identifySQL = `
SELECT coalesce((session).id, ''), coalesce((session).actor_kind, ''), coalesce((session).actor_id, ''),
	coalesce((session).locale, ''), (session).token_hash, (session).salt, (session).revoked_at IS NOT NULL,
	expired IS TRUE, replaced IS TRUE, in_grace IS TRUE, coalesce(remaining, 0), coalesce(token_age, 0), in_force,
	` + awaitStandbyIf(`((session).revoked_at IS NOT NULL OR replaced)`) + `
FROM @schema@.identify($1::bytea[], $2::bigint, $3::bigint, $4::bigint, $5::text, $6::text::inet)`

func (s *pgStore) Identify(ctx context.Context, l store.Lookup) (store.Identity, error) {
	var (
		id             store.Identity
		found          store.Session
		remaining, age int64
	)
	err := s.control(ctx, s.actions, func(b *pgx.Batch) {
		b.Queue(s.sql(identifySQL), lookupArgs(l)...).QueryRow(into(
			&found.ID, &found.Actor.Kind, &found.Actor.ID, &found.Locale, &found.TokenHash, &found.Salt,
			&found.Revoked, &found.Expired, &found.Replaced, &found.InGrace, &remaining, &age, &id.Rules, nil))
	})
	if err != nil {
		return store.Identity{}, err
	}
	if found.TokenHash != nil {
		found.Remaining, found.TokenAge = micros(remaining), micros(age)
		id.Session = &found
	}
	return id, nil
}

func lookupArgs(l store.Lookup) []any {
	var address string
	if l.Address.IsValid() {
		address = l.Address.Unmap().WithZone("").String()
	}
	return []any{
		l.TokenHashes, l.Idle.Microseconds(), l.TouchSlack().Microseconds(), l.Grace.Microseconds(),
		orNull(l.Actor.Subject()), orNull(address),
	}
}

func micros(n int64) time.Duration { return time.Duration(n) * time.Microsecond }

// queueActorLock makes the changes to one actor's sessions take turns: parallel
// logins cannot see each other's rows, and would all fit under the cap.
func queueActorLock(b *pgx.Batch, a store.Actor) {
	b.Queue(`SELECT pg_advisory_xact_lock(hashtextextended('writegate sessions ' || $1::text, 0))`, a.Subject())
}

const createSessionSQL = `
INSERT INTO @schema@.sessions (id, actor_kind, actor_id, locale, token_hash, created_at, issued_at, idle_until, expires_at)
SELECT $1::text, $2::text, $3::text, $4::text, $5::bytea, moment, moment,
	moment + @schema@.micros($6::bigint), moment + @schema@.micros($7::bigint)
FROM clock_timestamp() moment`

const capSessionsSQL = `
UPDATE @schema@.sessions SET revoked_at = clock_timestamp() WHERE id IN (
	SELECT id FROM @schema@.sessions s
	WHERE actor_kind = $1::text AND actor_id = $2::text AND id <> $3::text AND @schema@.is_live(s)
	ORDER BY created_at DESC OFFSET $4::bigint)`

func (s *pgStore) CreateSession(ctx context.Context, n store.NewSession) error {
	return s.durably(ctx, s.actions, func(b *pgx.Batch) {
		queueActorLock(b, n.Actor)
		b.Queue(s.sql(createSessionSQL), n.ID, n.Actor.Kind, n.Actor.ID, n.Locale, n.TokenHash,
			n.Idle.Microseconds(), n.Life.Microseconds())
		if n.Cap > 0 {
			b.Queue(s.sql(capSessionsSQL), n.Actor.Kind, n.Actor.ID, n.ID, n.Cap-1)
		}
	})
}

const rotateSQL = `
UPDATE @schema@.sessions s
SET previous_hash = token_hash, token_hash = $3::bytea, salt = $4::bytea, issued_at = clock_timestamp(), first_used_at = NULL
WHERE id = $1::text AND token_hash = $2::bytea AND @schema@.is_live(s)`

// A statement of its own, so that it sees the rotation which rotateSQL waited for.
const winningSaltSQL = `
SELECT (SELECT salt FROM @schema@.sessions s WHERE id = $1::text AND previous_hash = $2::bytea AND @schema@.is_live(s))`

func (s *pgStore) RotateSession(ctx context.Context, r store.Rotation) ([]byte, error) {
	var salt []byte
	err := s.durably(ctx, s.actions, func(b *pgx.Batch) {
		b.Queue(s.sql(rotateSQL), r.ID, r.From, r.To, r.Salt)
		b.Queue(s.sql(winningSaltSQL), r.ID, r.From).QueryRow(into(&salt))
	})
	if err != nil {
		return nil, err
	}
	return salt, nil
}

const revokeSQL = `UPDATE @schema@.sessions SET revoked_at = clock_timestamp() WHERE revoked_at IS NULL AND `

func (s *pgStore) RevokeSession(ctx context.Context, id string) error {
	return s.exec(ctx, s.actions, revokeSQL+`id = $1::text`, id)
}

func (s *pgStore) RevokeSessions(ctx context.Context, a store.Actor) error {
	return s.durably(ctx, s.actions, func(b *pgx.Batch) {
		queueActorLock(b, a)
		b.Queue(s.sql(revokeSQL+`actor_kind = $1::text AND actor_id = $2::text`), a.Kind, a.ID)
	})
}

const setRuleSQL = `
INSERT INTO @schema@.rules (kind, subject, network, reason, until, allow_owners)
VALUES ($1::text, $2::text, $3::text::cidr, $4::text, $5::timestamptz, $6::boolean)
ON CONFLICT (kind, subject) DO UPDATE
SET reason = excluded.reason, until = excluded.until, allow_owners = excluded.allow_owners`

func (s *pgStore) SetRule(ctx context.Context, r store.Rule) error {
	return s.exec(ctx, s.owner, setRuleSQL, ruleArgs(r)...)
}

func ruleArgs(r store.Rule) []any {
	var (
		network *string
		until   *time.Time
	)
	if r.Kind == store.NetworkBlock {
		network = &r.Subject
	}
	if !r.Until.IsZero() {
		until = &r.Until
	}
	return []any{string(r.Kind), r.Subject, network, r.Reason, until, r.AllowOwners}
}

const ruleInForce = ` kind = $1::text AND subject = $2::text AND coalesce(until > clock_timestamp(), true)`

// FindRule waits for the standby, since its caller may answer that nothing needed to change.
func (s *pgStore) FindRule(ctx context.Context, kind store.RuleKind, subject string) (rule *store.Rule, err error) {
	err = s.durably(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(s.sql(`SELECT (SELECT @schema@.rule_json(r) FROM @schema@.rules r WHERE`+ruleInForce+`)`), string(kind), subject).QueryRow(into(&rule))
	})
	return rule, err
}

func (s *pgStore) ReplaceRule(ctx context.Context, found, next *store.Rule) (replaced bool, err error) {
	const unchanged = ruleInForce + ` AND (reason, until, allow_owners) IS NOT DISTINCT FROM ($3::text, $4::timestamptz, $5::boolean)`
	terms := func(r *store.Rule) []any { return ruleArgs(*r)[3:] }
	var query string
	var args []any
	if found == nil {
		query, args = setRuleSQL+` WHERE rules.until <= clock_timestamp()`, ruleArgs(*next)
	} else {
		query, args = `DELETE FROM @schema@.rules WHERE`+unchanged, append([]any{string(found.Kind), found.Subject}, terms(found)...)
		if next != nil {
			query = `UPDATE @schema@.rules SET reason = $6::text, until = $7::timestamptz, allow_owners = $8::boolean WHERE` + unchanged
			args = append(args, terms(next)...)
		}
	}
	err = s.durably(ctx, s.owner, func(b *pgx.Batch) {
		b.Queue(s.sql(`WITH changed AS (`+query+` RETURNING 1) SELECT EXISTS (SELECT FROM changed)`), args...).QueryRow(into(&replaced))
	})
	return replaced, err
}

func (s *pgStore) ClearRule(ctx context.Context, kind store.RuleKind, subject string) error {
	return s.exec(ctx, s.owner, `DELETE FROM @schema@.rules WHERE kind = $1::text AND subject = $2::text`, string(kind), subject)
}
