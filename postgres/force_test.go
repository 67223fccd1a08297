package postgres

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/testkit/pgtest"
)

// firstVersion is a patient that has only the first migration, which forces every policy.
func firstVersion(t *testing.T, db *pgtest.DB) patient {
	s, err := newSchema("")
	must(t, err)
	list, err := s.migrations()
	must(t, err)
	p := patient{t, db}
	pgtest.Exec(t, db.OwnerURL, list[0].text)
	p.asOwner(`SELECT writegate.grant_access('@app');` + notesSQL("") + `INSERT INTO notes VALUES ('a', 1), ('b', 2)`)
	return p
}

func (p patient) asOwner(sql string) {
	p.Helper()
	pgtest.Exec(p, p.db.OwnerURL, p.fill(sql))
}

func (p patient) asAdmin(sql string) {
	p.Helper()
	pgtest.Exec(p, p.db.AdminURL, p.fill(sql))
}

// seenBy counts the rows that a role sees without a tenant.
func (p patient) seenBy(role, table string) (n int) {
	p.Helper()
	tx := p.holding(p.db.AdminURL, "SET LOCAL ROLE "+role)
	defer tx.Rollback(p.Context())
	must(p, tx.QueryRow(p.Context(), "SELECT count(*) FROM "+table).Scan(&n))
	return n
}

// holding runs sql in a transaction that stays open.
func (p patient) holding(url, sql string) pgx.Tx {
	p.Helper()
	conn, err := pgx.Connect(p.Context(), url)
	must(p, err)
	p.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	tx, err := conn.Begin(p.Context())
	must(p, err)
	run(p, tx, p.fill(sql))
	return tx
}

func (p patient) migrate() {
	p.Helper()
	_, cfg := bothRoles(p.db)
	must(p, Migrate(p.Context(), cfg))
}

func (p patient) forced() string {
	return pgtest.Value[string](p, p.db.AdminURL, `SELECT coalesce(string_agg(relname, ' ' ORDER BY relname), '') FROM pg_class WHERE relforcerowsecurity`)
}

func (p patient) mend(findings []Finding) {
	p.Helper()
	for _, f := range findings {
		pgtest.Exec(p, p.db.OwnerURL, chosen(f.Remedy, 0))
	}
}

// reassign hands everything to a new owner, which has the old one's password.
func (p patient) reassign() patient {
	config, err := pgx.ParseConfig(p.db.OwnerURL)
	must(p, err)
	p.asAdmin("CREATE ROLE @db_heir LOGIN PASSWORD " + literal(config.Password) + "; REASSIGN OWNED BY @owner TO @db_heir")
	db := *p.db
	db.Owner = db.Name + "_heir"
	db.OwnerURL = strings.Replace(db.OwnerURL, p.db.Owner, db.Owner, 1)
	return patient{p.T, &db}
}

const addRevision = `INSERT INTO writegate.revisions VALUES ('a', '')`

func TestAfterMigratingTheOwnerCopiesInAndCanBeReplaced(t *testing.T) {
	t.Parallel()
	p := firstVersion(t, pgtest.New(t).Pooled(t))
	p.asOwner(addRevision)
	copyIn := func() error {
		_, err := newPool(t, p.db.OwnerURL).CopyFrom(t.Context(), pgx.Identifier{"notes"}, []string{"tenant", "id"}, pgx.CopyFromRows([][]any{{"b", 3}}))
		return err
	}
	wantText(t, copyIn(), "not supported with row-level security")
	p.migrate()
	wantEqual(t, "forced", p.forced(), "")
	must(t, copyIn())

	heir := p.reassign()
	for _, cleanUp := range []string{"SELECT", "DROP OWNED BY @owner"} {
		p.asAdmin(cleanUp)
		wantEqual(t, "the heir's notes", p.seenBy(heir.db.Owner, "notes"), 3)
		wantEqual(t, "the heir's rows of the gate", p.seenBy(heir.db.Owner, "writegate.revisions"), 1)
		heir.want("")
	}
	s := mustOpen(t, Config{OwnerURL: strings.Replace(p.db.AdminURL, "?", "?role="+heir.db.Owner+"&", 1), AppURL: p.db.AppURL})
	wantEqual(t, "a tenant's notes", countAs(t, s, "a", "notes"), 1)
}

func TestForceStaysWhereItHidesRows(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(testing.TB) *pgtest.DB{"oldest": pgtest.New, "newest": pgtest.Newest} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := firstVersion(t, open(t))
			p.asAdmin(`CREATE ROLE @db_group ROLE @owner; CREATE ROLE @db_staff IN ROLE @owner`)
			const onlyA = " USING (tenant_id = 'a')"
			changes := map[string]string{
				"dropped":  "DROP POLICY writegate_owner ON @t",
				"narrowed": "ALTER POLICY writegate_owner ON @t" + onlyA,
				"checked":  "ALTER POLICY writegate_owner ON @t WITH CHECK (false)",
				"moved":    "ALTER POLICY writegate_owner ON @t TO @db_staff",
				"everyone": "CREATE POLICY r ON @t AS RESTRICTIVE" + onlyA,
				"grouped":  "CREATE POLICY r ON @t AS RESTRICTIVE TO @db_group" + onlyA,
				"staff":    "CREATE POLICY r ON @t AS RESTRICTIVE TO @db_staff" + onlyA,
				"tenants":  "CREATE POLICY r ON @t AS RESTRICTIVE TO @app" + onlyA,
			}
			var counts []string
			for table, change := range changes {
				p.asOwner(strings.ReplaceAll(`CREATE TABLE @t AS SELECT unnest('{a,b}'::text[]) tenant_id; SELECT writegate.protect('@t', 'tenant_id');`+change, "@t", table))
				counts = append(counts, "TABLE "+table)
			}
			seen := func() (rows [3]int) {
				for i, role := range []string{"@owner", "@db_staff", "@app"} {
					rows[i] = p.seenBy(role, "("+strings.Join(counts, " UNION ALL ")+") everything")
				}
				return rows
			}
			before := seen()
			p.migrate()
			wantEqual(t, "rows", seen(), before)
			wantEqual(t, "forced", p.forced(), "checked dropped everyone grouped moved narrowed staff")
			findings := p.want("warning hidden public.everyone; warning hidden public.tenants; warning owner public." +
				strings.ReplaceAll(p.forced(), " ", "; warning owner public."))[2:]

			// As the first version did, protect makes a restrictive policy bind the owner.
			p.asOwner(`CREATE TABLE later AS TABLE tenants; CREATE POLICY r ON later AS RESTRICTIVE` + onlyA + `; SELECT writegate.protect('later', 'tenant_id')`)
			wantEqual(t, "later", p.seenBy("@owner", "later"), 1)
			p.mend(findings)
			p.asOwner(`SELECT writegate.protect('everyone', 'tenant_id')`)
			wantEqual(t, "forced after the remedies", p.forced(), "later")
		})
	}
}

func TestMigrateLeavesABusyTableForTheNextTime(t *testing.T) {
	t.Parallel()
	p := firstVersion(t, pgtest.New(t))
	busy := p.holding(p.db.AppURL, "TABLE writegate.turns; LOCK notes")
	p.migrate()
	wantEqual(t, "forced", p.forced(), "notes turns")
	_, cfg := bothRoles(p.db)
	s := mustOpen(t, cfg)
	must(t, busy.Rollback(t.Context()))
	wantEqual(t, "notes", countAs(t, s, "a", "notes"), 1)
	findings := p.want("warning owner public.notes; warning owner writegate.turns")
	p.mend(findings[:1])
	wantEqual(t, "forced after one remedy", p.forced(), "turns")
	p.migrate()
	wantEqual(t, "forced at last", p.forced(), "")
}

func TestTheMigrationFilesLeaveForceAndWaitForNoReader(t *testing.T) {
	t.Parallel()
	p := firstVersion(t, pgtest.New(t))
	tables := pgtest.Value[string](t, p.db.OwnerURL, `SELECT string_agg(t::text, ', ') FROM writegate.gate_tables() t`)
	p.holding(p.db.OwnerURL, "DELETE FROM notes; LOCK "+tables+" IN ACCESS SHARE MODE")
	pgtest.Exec(t, p.db.OwnerURL, "SET lock_timeout = '5s';"+migrationText(t))
	wantEqual(t, "notes is forced", strings.Contains(p.forced(), "notes"), true)
	_, cfg := bothRoles(p.db)
	wantEqual(t, "notes", countAs(t, mustOpen(t, cfg), "a", "notes"), 1)
}

func TestAnOwnerThatWasReplacedUnderForceIsTold(t *testing.T) {
	t.Parallel()
	p := firstVersion(t, pgtest.New(t))
	p.asOwner(addRevision)
	p = p.reassign()
	p.migrate()
	wantEqual(t, "notes before the remedies", p.seenBy("@owner", "notes"), 0)
	_, cfg := bothRoles(p.db)
	wantText(t, openError(t, cfg), "sees no rows of writegate.", "writegate doctor")
	findings := examine(t, cfg)
	wantEqual(t, headingsOf(findings), strings.HasPrefix(headingsOf(findings), "warning owner public.notes; failure owner writegate.audit;"), true)
	p.mend(findings)
	must(t, openError(t, cfg))
	wantEqual(t, "notes", p.seenBy("@owner", "notes"), 2)
	wantEqual(t, "the gate's rows", p.seenBy("@owner", "writegate.revisions"), 1)
	p.want("")
}
