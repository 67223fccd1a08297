package postgres

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Severity says how bad a finding is.
type Severity string

const (
	// Failure is a way from one tenant to another's rows, a reason for Open to refuse,
	// or damage from a restore that makes writes fail.
	Failure Severity = "failure"
	// Warning is a risk that depends on how the database is used.
	Warning Severity = "warning"
)

// Finding is one thing that Doctor found wrong.
type Finding struct {
	Severity Severity `json:"severity"`
	// Check names the kind of finding, such as "table" or "foreign-key".
	Check string `json:"check"`
	// Object is the name of what is wrong, quoted as in SQL.
	Object string `json:"object"`
	Risk   string `json:"risk"`
	// Remedy is SQL, and running it does no harm. Where mending would change what the
	// database means, such as a key or who may do what, it is only comments: the
	// choices, what each costs, and the statements for each.
	Remedy string `json:"remedy"`
}

// Doctor looks for ways past row-level security in everything that the restricted
// role can reach, and checks the schema's version and the server's settings. It
// also names what would hide a tenant's own rows, or shut out another role. It changes nothing,
// needs only the restricted role, and works where Open refuses. With the owner, it
// also finds rows that no tenant reaches, and sequences that are behind their tables.
// The findings come in the order in which to mend them. An error means that it
// could not look.
//
// To accept a finding, put writegate:shared in the COMMENT of a table or view, or
// writegate:reviewed in that of a key, policy, rule, function, publication or
// sequence, or of a table that is closed to the restricted role on purpose.
// Each finding that can be accepted has the statement for it among its choices.
func Doctor(ctx context.Context, cfg Config) ([]Finding, error) {
	db, err := connect(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer db.close()
	e := &doctorRun{database: db, findings: []Finding{}}
	if err := e.run(ctx); err != nil {
		return nil, fmt.Errorf("postgres: doctor: %w", err)
	}
	return e.findings, nil
}

// Each file but reach.sql is one check: a query over the tables that reach.sql
// defines, which gives the columns of a suspect.
//
//go:embed doctor/*.sql
var doctorFiles embed.FS

// doctorRun is one run of Doctor.
type doctorRun struct {
	*database
	tx       pgx.Tx
	known    doctorFacts
	findings []Finding
}

// doctorFacts is what the checks cannot read from the catalog. It is their $1.
type doctorFacts struct {
	Schema string `json:"schema"`
	// Owner is the gate's owner, if that is known.
	Owner string `json:"owner,omitempty"`
	// Grants holds the rows of the gate's table of that name.
	Grants json.RawMessage `json:"grants,omitempty"`
	// Tenants gives the quoted name of the tenant column by table, where a policy shows it.
	Tenants map[uint32]string `json:"tenants,omitempty"`
	// Children does the same for the column by which a policy ties a table to its parent.
	Children map[uint32]string `json:"children,omitempty"`
}

func (e *doctorRun) run(ctx context.Context) error {
	// Before the transaction, which may take a pool's only connection.
	if err := e.examineSetUp(ctx); err != nil {
		return err
	}
	if err := e.examineWrites(ctx); err != nil {
		return err
	}
	err := e.inspect(ctx, cmp.Or(e.app, e.owner), func() error {
		err := e.examineStrings(ctx)
		if err == nil && e.app != nil {
			err = e.examineRole(ctx)
		}
		if err == nil {
			err = e.examineAccess(ctx)
		}
		if err != nil {
			return err
		}
		return e.check(ctx, "tenant-default", "durability")
	})
	if err != nil || e.owner == nil {
		return err
	}
	if err := e.examineRows(ctx); err != nil {
		return fmt.Errorf("the check rows: %w", err)
	}
	if err := e.examineSequences(ctx); err != nil {
		return fmt.Errorf("the check sequence: %w", err)
	}
	return nil
}

// inspect gives checks a transaction on one of the pools.
func (e *doctorRun) inspect(ctx context.Context, pool *pgxpool.Pool, checks func() error) error {
	options := pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}
	return pgx.BeginTxFunc(ctx, pool, options, func(tx pgx.Tx) error {
		e.tx = tx
		// The path makes the server print every name in full. The planner cannot
		// estimate the checks' own tables, and would join them row by row.
		_, err := tx.Exec(ctx, `SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL quote_all_identifiers = off;
			SET LOCAL jit = off; SET LOCAL enable_nestloop = off`, pgx.QueryExecModeSimpleProtocol)
		if err != nil {
			return err
		}
		return checks()
	})
}

// examineAccess looks for roles that reach too little. Its checks call the gate's
// functions, so they wait until the schema is current and the role has its grants.
func (e *doctorRun) examineAccess(ctx context.Context) error {
	if slices.ContainsFunc(e.findings, func(f Finding) bool { return f.Check == "schema" || f.Check == "role" || f.Check == "gate-grants" }) {
		return nil
	}
	if e.app == nil {
		return e.check(ctx, "owner", "reader")
	}
	return e.check(ctx, "table-grants", "owner", "reader")
}

// examineStrings comes first, because the other checks have backslashes in their strings.
func (e *doctorRun) examineStrings(ctx context.Context) error {
	if err := e.check(ctx, "string-syntax"); err != nil {
		return err
	}
	return e.readStringsPlainly(ctx)
}

func (e *doctorRun) readStringsPlainly(ctx context.Context) error {
	_, err := e.tx.Exec(ctx, `SET LOCAL standard_conforming_strings = on`)
	return err
}

func (e *doctorRun) examineRole(ctx context.Context) error {
	if err := e.check(ctx, "role"); err != nil {
		return err
	}
	// Such a role reaches everything, and a list of everything would bury the cause.
	almighty, err := ask[struct{ Yes bool }](ctx, e, `SELECT EXISTS (SELECT FROM reach, given WHERE rolsuper OR rolname = given.owner)`)
	if err != nil || almighty[0].Yes {
		return err
	}
	if err := e.check(ctx, "gate-grants", "ownership", "create"); err != nil {
		return err
	}
	if err := e.examinePolicies(ctx); err != nil {
		return fmt.Errorf("the check policy: %w", err)
	}
	// A key cannot be replaced while a foreign key uses it, so those come first.
	return e.check(ctx, "table", "view", "rule", "unguardable", "function", "leakproof", "foreign-key", "key",
		"privilege", "system", "default-privileges", "publication", "index")
}

func (e *doctorRun) check(ctx context.Context, names ...string) error {
	for _, name := range names {
		query, err := doctorFiles.ReadFile("doctor/" + name + ".sql")
		if err != nil {
			return err
		}
		suspects, err := ask[suspect](ctx, e, `SELECT failure, object, risk, coalesce(remedy, ''), choices, target, comment
			FROM (`+e.sql(string(query))+`) s (failure, object, risk, remedy, choices, target, comment)`)
		if err != nil {
			return fmt.Errorf("the check %s: %w", name, err)
		}
		for _, s := range suspects {
			e.report(name, s)
		}
	}
	return nil
}

func askFile[Row any](ctx context.Context, e *doctorRun, name string) ([]Row, error) {
	query, err := doctorFiles.ReadFile("doctor/" + name + ".sql")
	if err != nil {
		return nil, err
	}
	return ask[Row](ctx, e, e.sql(string(query)))
}

func ask[Row any](ctx context.Context, e *doctorRun, query string) ([]Row, error) {
	reach, err := doctorFiles.ReadFile("doctor/reach.sql")
	if err != nil {
		return nil, err
	}
	known, err := json.Marshal(e.known)
	if err != nil {
		return nil, err
	}
	rows, _ := e.tx.Query(ctx, string(reach)+"SELECT * FROM ("+query+") found", unprepared, string(known))
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Row])
}
