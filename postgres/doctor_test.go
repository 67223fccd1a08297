package postgres

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate/internal/testkit/pgtest"
)

// patient is a migrated database with a protected table, notes, in which the
// tenants a and b have one row each.
type patient struct {
	*testing.T
	db *pgtest.DB
}

func onEachRelease(t *testing.T, test func(patient)) {
	t.Parallel()
	for name, open := range map[string]func(testing.TB) *pgtest.DB{"oldest": pgtest.New, "newest": pgtest.Newest} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cfg := bothRoles(open(t))
			withNotes(t, db, cfg)
			pgtest.Exec(t, db.OwnerURL, `INSERT INTO notes VALUES ('a', 1, 'mine'), ('b', 2, 'theirs')`)
			test(patient{t, db})
		})
	}
}

func (p patient) fill(text string) string {
	return strings.NewReplacer("@app", p.db.App, "@owner", p.db.Owner, "@db", p.db.Name).Replace(text)
}

// examine leaves out the settings that the shared servers have on purpose.
func examine(t testing.TB, cfg Config) []Finding {
	t.Helper()
	findings, err := Doctor(t.Context(), cfg)
	must(t, err)
	return slices.DeleteFunc(findings, func(f Finding) bool { return f.Object == "fsync" })
}

// want runs Doctor with the restricted role alone.
func (p patient) want(headings string) []Finding {
	p.Helper()
	findings := examine(p, Config{AppURL: p.db.AppURL})
	wantEqual(p, fmt.Sprint(findings), headingsOf(findings), p.fill(headings))
	return findings
}

func headingsOf(findings []Finding) string {
	var lines []string
	for _, f := range findings {
		lines = append(lines, fmt.Sprint(f.Severity, " ", f.Check, " ", f.Object))
	}
	return strings.Join(lines, "; ")
}

// leaks reports whether tenant a's probe succeeds and touches a row.
func (p patient) leaks(probe string) bool {
	pool := newPool(p.T, p.db.AppURL)
	defer pool.Close()
	tx, err := pool.Begin(p.Context())
	must(p, err)
	defer tx.Rollback(p.Context())
	tag, err := tx.Exec(p.Context(), "SET LOCAL writegate.tenant = 'a';"+p.fill(probe))
	return err == nil && tag.RowsAffected() > 0
}

// leak is built by the superuser, who starts in the owner's role. Its probe must
// touch a row before the remedies and none after them, or the reverse if it is
// one that the other tenant blocks.
type leak struct {
	build, want, probe, blocked string
	// choice is the one to take, counted from 0.
	choice int
}

// chosen is the SQL of one of a remedy's choices, or the remedy if it is ready to run.
func chosen(remedy string, index int) string {
	choices := regexp.MustCompile(`(?m)^-- \d+\. `).Split(remedy, -1)
	if len(choices) == 1 {
		return remedy
	}
	_, sql, _ := strings.Cut(choices[index+1], "\n"+choiceIndent)
	return strings.ReplaceAll(sql, "\n"+choiceIndent, "\n")
}

// ready reports whether a remedy has more than comments.
func ready(remedy string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(remedy, func(r rune) bool { return r == '\n' || r == '\r' }),
		func(line string) bool { return !strings.HasPrefix(line, "--") })
}

func (p patient) changeDeliveries(leaks []leak) {
	for _, l := range leaks {
		pgtest.Exec(p, p.db.AdminURL, p.fill("SET ROLE @owner;"+l.build))
		probe := func(mended bool) {
			if l.probe+l.blocked != "" {
				wantEqual(p, fmt.Sprint(l.probe, l.blocked, ", mended: ", mended), p.leaks(l.probe+l.blocked), mended == (l.probe == ""))
			}
		}
		probe(false)
		for _, f := range p.want(l.want) {
			wantEqual(p, "ready to run: "+f.Remedy, ready(f.Remedy), strings.Contains(f.Remedy, ".unforce("))
			pgtest.Exec(p, p.db.AdminURL, chosen(f.Remedy, l.choice))
		}
		probe(true)
	}
	// What an earlier remedy left would have been among the next leak's findings.
	p.want("")
}

func TestDoctorPassesAFreshDatabase(t *testing.T) {
	onEachRelease(t, func(p patient) {
		pgtest.Exec(p, p.db.OwnerURL, `CREATE DOMAIN guild AS bigint; CREATE DOMAIN key AS uuid;
			CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)`)
		for i, kind := range []string{"text", "varchar(9)", "text COLLATE loose", "bigint", "smallint", "uuid", "guild", "key"} {
			pgtest.Exec(p, p.db.OwnerURL, fmt.Sprintf(`CREATE TABLE t%d ("a = ("" AND 'b" %s, id serial, PRIMARY KEY (id, "a = ("" AND 'b")) PARTITION BY HASH (id);
				CREATE TABLE part%[1]d PARTITION OF t%[1]d FOR VALUES WITH (MODULUS 1, REMAINDER 0);`, i, kind)+
				PolicySQL(Table{Name: fmt.Sprint("t", i), TenantColumn: `a = (" AND 'b`}))
		}
		p.want("")
		_, cfg := bothRoles(p.db)
		wantEqual(p, "with both roles", headingsOf(examine(p, cfg)), "")
		wantEqual(p, "with the owner", headingsOf(examine(p, Config{OwnerURL: p.db.OwnerURL})), "warning no-restricted-role AppURL")
	})
}

func TestDoctorReportsWhatOpenRefuses(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t).Pooled(t)
	cfg := Config{OwnerURL: db.OwnerURL, AppURL: db.AppURL, Schema: "My Gate", Migrate: true}
	says := func(cfg Config, risk string) string {
		t.Helper()
		findings := examine(t, cfg)
		if len(findings) != 1 || findings[0].Severity != Failure || !strings.Contains(findings[0].Risk, risk) {
			t.Fatalf("got %v, want one failure that says %q", findings, risk)
		}
		return chosen(findings[0].Remedy, 0)
	}
	says(cfg, "tables are missing")
	wantEqual(t, "Doctor migrated", pgtest.Value[bool](t, db.AdminURL, `SELECT to_regnamespace('"My Gate"') IS NOT NULL`), false)
	must(t, Migrate(t.Context(), Config{OwnerURL: db.OwnerURL, Schema: cfg.Schema}))
	says(cfg, "lacks")
	pgtest.Exec(t, db.OwnerURL, says(Config{AppURL: db.AppURL, Schema: cfg.Schema}, "no access"))
	wantEqual(t, "mended", headingsOf(examine(t, cfg)), "")
	says(Config{AppURL: db.OwnerURL, Schema: cfg.Schema}, "is the owner")
	pgtest.Exec(t, db.OwnerURL, `DELETE FROM "My Gate".migrations WHERE version = 1`)
	says(cfg, "is behind")
}

func TestDoctorAsksOnceForEachCheck(t *testing.T) {
	t.Parallel()
	db, _ := fresh(t)
	proxy := pgtest.NewProxy(t, db.AppURL)
	examine(t, Config{AppURL: proxy.URL})
	few := proxy.RoundTrips()
	// In batches, because one transaction cannot hold the locks of them all.
	for batch := range 10 {
		pgtest.Exec(t, db.OwnerURL, fmt.Sprintf(`DO $$ BEGIN FOR i IN %d..%d LOOP
			EXECUTE format('CREATE TABLE t%%s (tenant_id bigint); GRANT SELECT, INSERT ON t%%1$s TO %s;
				ALTER TABLE t%%1$s ENABLE ROW LEVEL SECURITY; CREATE POLICY writegate_owner ON t%%1$s TO CURRENT_USER USING (true);
				CREATE POLICY p ON t%%1$s USING (tenant_id = writegate.current_tenant_bigint())', i);
		END LOOP; END $$`, batch*200, batch*200+199, db.App))
	}
	pgtest.Exec(t, db.OwnerURL, "ALTER TABLE t0 DISABLE ROW LEVEL SECURITY")
	proxy.Reset()
	start := time.Now()
	wantEqual(t, "findings", headingsOf(examine(t, Config{AppURL: proxy.URL})), "failure table public.t0")
	t.Logf("2,000 tables: %d round trips in %v", proxy.RoundTrips(), time.Since(start))
	// The pool may add a ping on a slow machine.
	if many := proxy.RoundTrips(); many > few+3 {
		t.Fatalf("2,000 tables took %d round trips, and one took %d", many, few)
	}
}

func TestDoctorsMarksAcceptAFindingAndKeepTheComment(t *testing.T) {
	onEachRelease(t, func(p patient) {
		pgtest.Exec(p, p.db.OwnerURL, p.fill(`CREATE TABLE plans (); COMMENT ON TABLE plans IS 'It''s ours.';
			CREATE VIEW totals AS SELECT count(*) FROM notes; CREATE MATERIALIZED VIEW kept AS SELECT 1; GRANT SELECT ON plans, totals, kept TO @app;
			CREATE FUNCTION f() RETURNS int SECURITY DEFINER RETURN 1; CREATE UNIQUE INDEX i ON notes (body); ALTER TABLE notes ADD UNIQUE (id);
			CREATE POLICY wide ON notes USING (true); CREATE RULE r AS ON DELETE TO notes DO ALSO NOTIFY x`))
		findings := examine(p, Config{AppURL: p.db.AppURL})
		wantEqual(p, headingsOf(findings), len(findings), 8)
		for _, f := range findings {
			pgtest.Exec(p, p.db.OwnerURL, f.Remedy[strings.Index(f.Remedy, "COMMENT ON"):])
		}
		p.want("")
		wantEqual(p, "comment", pgtest.Value[string](p, p.db.OwnerURL, `SELECT obj_description('plans'::regclass)`), "It's ours. writegate:shared")
	})
}
