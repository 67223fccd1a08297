package main

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const stepwiseTables = `
	CREATE TABLE stepwise.sessions (token_hash bytea PRIMARY KEY, actor text NOT NULL, idle_until timestamptz NOT NULL) WITH (fillfactor = 70);
	INSERT INTO stepwise.sessions SELECT sha256(('u' || i)::bytea), 'u' || i, now() + interval '1 day' FROM generate_series(0, %d) i;
	CREATE TABLE stepwise.rules (kind text, subject text, PRIMARY KEY (kind, subject));
	CREATE TABLE stepwise.buckets (key text PRIMARY KEY, used bigint NOT NULL, resets_at timestamptz NOT NULL) WITH (fillfactor = 70);
	CREATE TABLE stepwise.leases (key text PRIMARY KEY, owner uuid, token bigint NOT NULL, held_until timestamptz NOT NULL) WITH (fillfactor = 70);
	-- The guards run outside the tenant's transaction.
	ALTER TABLE stepwise.results DISABLE ROW LEVEL SECURITY;
	GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA stepwise TO %s_app`

// step is a statement that passes by touching or returning exactly one row.
type step struct {
	query string
	args  []any
}

func stepOf(query string, args ...any) step { return step{query, args} }

func inTurn(ctx context.Context, exec func(context.Context, string, ...any) (pgconn.CommandTag, error), steps ...step) error {
	for _, s := range steps {
		tag, err := exec(ctx, s.query, s.args...)
		if err != nil {
			return err
		}
		if tag.RowsAffected() != 1 {
			return fmt.Errorf("refused by: %s", s.query)
		}
	}
	return nil
}

// stepwise has the gate's guards as separate middleware would: each is its own
// statement, and those outside the transaction commit by themselves.
func stepwise(d *database) *contender {
	tables := recordTables(d, "stepwise")
	d.exec(fmt.Sprintf(stepwiseTables, maxClients, d.name))
	c := d.enter("stepwise", appRole, poolSize, tables...)
	c.call = func(ctx context.Context, r request) error {
		conn, err := c.pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
		owner := uuid.NewString()
		if err := inTurn(ctx, conn.Exec, guards(r, owner)...); err != nil {
			return err
		}
		if err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return writeStepwise(ctx, tx, r, owner) }); err != nil {
			return err
		}
		return inTurn(ctx, conn.Exec, stepOf(`UPDATE stepwise.leases SET owner = NULL WHERE key = $1 AND owner = $2`, r.tenant, owner))
	}
	return c
}

func guards(r request, owner string) []step {
	user := userName(r.client)
	token, hash := sha256.Sum256([]byte(user)), sha256.Sum256([]byte(body))
	return []step{
		stepOf(`SELECT actor FROM stepwise.sessions WHERE token_hash = $1 AND idle_until > now()`, token[:]),
		stepOf(`UPDATE stepwise.sessions SET idle_until = now() + interval '1 day' WHERE token_hash = $1`, token[:]),
		stepOf(`SELECT WHERE NOT EXISTS (SELECT FROM stepwise.rules WHERE kind = 'maintenance' OR kind = 'actor' AND subject = $1)`, user),
		stepOf(`SELECT WHERE NOT EXISTS (SELECT FROM stepwise.rules WHERE kind = 'tenant' AND subject = $1)`, r.tenant),
		stepOf(`SELECT WHERE NOT EXISTS (SELECT FROM stepwise.results WHERE tenant_id = $1 AND key = $2)`, r.tenant, r.key),
		stepOf(`INSERT INTO stepwise.buckets AS b VALUES ($1, 1, now() + interval '1 minute') ON CONFLICT (key) DO UPDATE SET
			used = CASE WHEN b.resets_at > now() THEN b.used + 1 ELSE 1 END,
			resets_at = CASE WHEN b.resets_at > now() THEN b.resets_at ELSE excluded.resets_at END
			WHERE b.used < $2 OR b.resets_at <= now()`, r.tenant+" "+user, ampleQuota),
		stepOf(`INSERT INTO stepwise.results (tenant_id, key, hash, owner) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
			r.tenant, r.key, hash[:], owner),
		stepOf(`INSERT INTO stepwise.leases AS l VALUES ($1, $2, 1, now() + interval '10 seconds') ON CONFLICT (key) DO UPDATE SET
			owner = excluded.owner, token = l.token + 1, held_until = excluded.held_until
			WHERE l.owner IS NULL OR l.held_until <= now()`, r.tenant, owner),
	}
}

func writeStepwise(ctx context.Context, tx pgx.Tx, r request, owner string) error {
	if err := inTurn(ctx, tx.Exec, stepOf(setTenant, r.tenant)); err != nil {
		return err
	}
	var revision int64
	if err := tx.QueryRow(ctx, updateItem, body, r.tenant, "stepwise").Scan(&revision); err != nil {
		return err
	}
	result := resultJSON(revision)
	return inTurn(ctx, tx.Exec,
		stepOf(`UPDATE stepwise.results SET result = $4 WHERE tenant_id = $1 AND key = $2 AND owner = $3`, r.tenant, r.key, owner, result),
		stepOf(`INSERT INTO stepwise`+intoAudit, r.tenant, uuid.NewString(), userName(r.client), result),
		stepOf(`INSERT INTO stepwise`+intoOutbox, r.tenant, uuid.NewString(), result),
	)
}
