package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// examineSetUp checks the Config against the schema, and learns who the owner is
// and what the gate grants.
func (e *doctorRun) examineSetUp(ctx context.Context) (err error) {
	e.known.Schema = e.name
	if e.app == nil {
		e.report("no-restricted-role", suspect{
			Object: "AppURL", Risk: "without a restricted role everything runs as the owner, and a query that forgets its filter sees every tenant",
			Remedy: advice("Run `writegate init`, and connect with the URL that it writes."),
		})
	}
	if e.owner != nil {
		if e.known.Owner, err = currentRole(ctx, e.owner); err != nil {
			return err
		}
	}
	// Only the verdict has no cause behind it.
	if e.app != nil {
		if err := e.checkSameDatabase(ctx); errors.Unwrap(err) != nil {
			return err
		} else if err != nil {
			e.failSetUp("AppURL", "the two roles are connected to different databases", advice("Give both URLs the same server and database."))
		}
	}
	return e.examineSchema(ctx)
}

func (e *doctorRun) failSetUp(object, risk, remedy string) {
	e.report("schema", suspect{Failure: true, Object: object, Risk: risk, Remedy: remedy})
}

// gateStanding is how one role stands to the gate's schema.
type gateStanding struct {
	Role, Owner string
	Owns, Reads bool
}

const gateStandingSQL = `
SELECT current_user::text, pg_get_userbyid(m.relowner)::text, pg_has_role(m.relowner, 'USAGE'),
	has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(m.oid, 'SELECT') AND has_table_privilege(g.oid, 'SELECT')
FROM pg_namespace n
JOIN pg_class m ON m.relnamespace = n.oid AND m.relname = 'migrations'
JOIN pg_class g ON g.relnamespace = n.oid AND g.relname = 'grants'
WHERE n.nspname = $1::name`

const migrateAdvice = "Run `writegate migrate`, or apply the SQL of `writegate migrate --print` as the owner."

func (e *doctorRun) examineSchema(ctx context.Context) error {
	var reader *pgxpool.Pool
	for _, pool := range []*pgxpool.Pool{e.owner, e.app} {
		if pool == nil {
			continue
		}
		rows, _ := pool.Query(ctx, gateStandingSQL, unprepared, e.name)
		s, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[gateStanding])
		if errors.Is(err, pgx.ErrNoRows) {
			e.failSetUp(e.quoted, "the gate's tables are missing", advice(migrateAdvice))
			return nil
		}
		if err != nil {
			return err
		}
		e.known.Owner = s.Owner
		switch {
		case pool == e.owner && !s.Owns:
			e.failSetUp(e.quoted, fmt.Sprintf("the gate's tables belong to %q, not to %q", s.Owner, s.Role),
				advice("Connect as the owner with the role that ran the migrations."))
		case s.Reads:
			reader = pool
		case reader == nil:
			e.report("schema", suspect{
				Failure: true, Object: e.quoted, Risk: fmt.Sprintf("the role %q has no access to the gate's tables", s.Role),
				Choices: [][]*string{
					choice("Give it the gate's tables. A role that is new to the gate also gets every protected table.",
						fmt.Sprintf("SELECT %s.grant_access(%s);", e.quoted, literal(s.Role))),
					choice("Give it the gate's tables, and only the protected tables that you list. It loses any others.",
						fmt.Sprintf("SELECT %s.grant_access_to(%s, '{}');", e.quoted, literal(s.Role))),
				},
			})
		}
	}
	if reader == nil {
		return nil
	}
	return e.examineVersion(ctx, reader)
}

// examineVersion accepts a schema that is ahead, as Open does.
func (e *doctorRun) examineVersion(ctx context.Context, pool *pgxpool.Pool) error {
	list, err := e.migrations()
	if err != nil {
		return err
	}
	var applied int
	err = pool.QueryRow(ctx, e.sql(`SELECT count(*), (SELECT json_agg(g) FROM @schema@.grants g)
		FROM @schema@.migrations WHERE version <= $1::integer`), unprepared, len(list)).Scan(&applied, &e.known.Grants)
	if err == nil && applied < len(list) {
		e.failSetUp(e.quoted, fmt.Sprintf("the schema is behind, with %d of %d migrations", applied, len(list)), advice(migrateAdvice))
	}
	return err
}
