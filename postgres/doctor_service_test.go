package postgres

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/writegate/writegate/internal/testkit/pgtest"
)

// blog is a service as it is before it meets the gate.
const blog = `
DROP TABLE notes;
CREATE TABLE orgs (id bigserial PRIMARY KEY, slug text UNIQUE, name text);
CREATE TABLE members (org_id bigint NOT NULL REFERENCES orgs, id bigserial, email text, PRIMARY KEY (org_id, id));
CREATE TABLE posts (id bigserial PRIMARY KEY, org_id bigint NOT NULL REFERENCES orgs, body text);
CREATE INDEX posts_search ON posts USING gin (to_tsvector('english', body)) WITH (fastupdate = off);
CREATE TABLE comments (id bigserial PRIMARY KEY, post_id bigint NOT NULL REFERENCES posts, body text);
CREATE TABLE tags (post_id bigint NOT NULL REFERENCES posts, tag text, PRIMARY KEY (post_id, tag));
INSERT INTO orgs (slug) VALUES ('one'), ('two');
INSERT INTO posts (org_id, body) VALUES (1, 'our zebra'), (2, 'their zebra');
INSERT INTO comments (post_id, body) VALUES (1, 'ours'), (2, 'theirs');
INSERT INTO tags VALUES (1, 'ours'), (2, 'theirs');`

// answer runs a query in a transaction that it rolls back, and gives its rows or its error.
func (p patient) answer(url, setUp, query string, args ...any) string {
	tx := p.holding(url, setUp)
	defer tx.Conn().Close(p.Context())
	defer tx.Rollback(p.Context())
	rows, _ := tx.Query(p.Context(), query, args...)
	var lines []string
	for rows.Next() {
		values, err := rows.Values()
		must(p, err)
		lines = append(lines, fmt.Sprint(values...))
	}
	if rows.Err() != nil {
		return "error " + sqlState(rows.Err())
	}
	return strings.Join(lines, "\n")
}

func (p patient) inTenant(tenant, query string, args ...any) string {
	return p.answer(p.db.AppURL, "SET LOCAL writegate.tenant = "+literal(tenant), query, args...)
}

func TestDoctorsRemediesLeaveAServiceAsItWas(t *testing.T) {
	onEachRelease(t, func(p patient) {
		p.asAdmin(`CREATE ROLE @db_service; CREATE EXTENSION pg_trgm`)
		p.asOwner(blog + `
			CREATE TABLE users (id serial PRIMARY KEY, org_id bigint, email text NOT NULL, token text UNIQUE, gone boolean DEFAULT false);
			CREATE UNIQUE INDEX users_email ON users (lower(email)) WHERE NOT gone;
			CREATE INDEX users_like ON users USING gin (email gin_trgm_ops);
			CREATE TABLE domains (org_id bigint, host text PRIMARY KEY, made_by int REFERENCES users, checked_by int REFERENCES users, post bigint REFERENCES posts);
			CREATE UNIQUE INDEX posts_by_org ON posts (id, org_id); CREATE UNIQUE INDEX domains_by_org ON domains (org_id, host);
			CREATE INDEX ON users (org_id, id); CREATE INDEX ON users (org_id, token);
			CREATE TABLE visits (org_id bigint, day int) PARTITION BY RANGE (day);
			CREATE TABLE legacy (org_id bigint); ALTER TABLE legacy ENABLE ROW LEVEL SECURITY;
			CREATE POLICY old ON legacy USING (org_id = coalesce(current_setting('app.org', true), '1')::bigint);
			CREATE VIEW hosts AS SELECT host FROM domains;
			CREATE FUNCTION login(text) RETURNS int SECURITY DEFINER RETURN (SELECT id FROM users WHERE token = $1);
			INSERT INTO users (org_id, email, token) VALUES (1, 'A@example.com', 't1'), (NULL, 'staff@example.com', 't2');
			INSERT INTO domains VALUES (1, 'one.example.com', 1); INSERT INTO legacy VALUES (1), (2);
			SELECT writegate.protect(t, 'org_id') FROM unnest('{members,posts,users,domains,visits}'::regclass[]) t;
			CREATE TABLE visits_0 PARTITION OF visits DEFAULT; INSERT INTO visits VALUES (1, 1), (2, 1);
			GRANT ALL ON orgs, comments, tags, legacy, hosts, visits_0 TO @app; GRANT CREATE ON SCHEMA public TO PUBLIC;
			GRANT ALL ON orgs, comments, users, domains, legacy, hosts, visits_0 TO @db_service;
			CREATE POLICY service ON users TO @db_service USING (true); CREATE POLICY service ON domains FOR SELECT TO @db_service USING (true);
			ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC; ALTER TABLE posts FORCE ROW LEVEL SECURITY;
			INSERT INTO writegate.audit OVERRIDING SYSTEM VALUE VALUES ('a', 3, now(), '', '', '', '', '', '', '', '', '', '')`)
		const indexes = `SELECT count(*) FROM pg_index WHERE indrelid::regclass::text IN ('users', 'posts', 'domains')`
		queries := []string{
			`INSERT INTO orgs VALUES (9, 'one', 'new') ON CONFLICT (slug) DO UPDATE SET name = 'new' RETURNING id`,
			`INSERT INTO users VALUES (9, 2, 'a@example.com') ON CONFLICT (lower(email)) WHERE NOT gone DO UPDATE SET gone = false RETURNING id`,
			`INSERT INTO users VALUES (9, 2, 'b@example.com', 't1') ON CONFLICT (token) DO UPDATE SET gone = false RETURNING id`,
			`INSERT INTO domains VALUES (2, 'two.example.com', 2, 1) ON CONFLICT (host) DO NOTHING RETURNING host`,
			`TABLE hosts`, `SELECT login('t2')`, `TABLE legacy`, `TABLE visits_0`, `TABLE comments`, `SELECT count(*) FROM posts`, `CREATE TABLE next ()`, indexes,
		}
		service := func() (answers string) {
			for _, role := range []string{"@owner", "@db_service"} {
				for _, query := range queries {
					answers += p.answer(p.db.AdminURL, "SET LOCAL ROLE "+role, query) + "; "
				}
			}
			return answers
		}
		before := service()
		wantEqual(p, before, strings.HasPrefix(before, "1; 1; 1; two.example.com; one.example.com; 2; 1\n2; "), true)

		_, cfg := bothRoles(p.db)
		findings := examine(p, cfg)
		var runnable []Finding
		remedies := map[string]string{}
		for _, f := range findings {
			remedies[f.Check+" "+f.Object] = f.Remedy
			if ready(f.Remedy) {
				runnable = append(runnable, f)
			} else if !strings.Contains(f.Remedy, "\n-- 2. ") {
				p.Errorf("%s %s gives no choice", f.Check, f.Object)
			}
		}
		wantEqual(p, "ready to run", headingsOf(runnable), "warning owner public.posts; failure sequence writegate.audit_id_seq")
		for range 2 {
			for _, f := range findings {
				p.asAdmin(f.Remedy)
			}
			wantEqual(p, "the service's answers", service(), before)
		}
		for finding, says := range map[string]string{
			"table public.orgs": "The table of tenants", "table public.comments": "Child tables without a tenant column",
			"index posts_search ON public.posts": "Indexes that a policy keeps from being used", "index users_like ON public.users": "Indexes that",
			"key users_email ON public.users": "ON CONFLICT", "rows public.users": "writegate:accept-rows",
			"reader @db_service ON public.domains": "reads and writes",
		} {
			wantEqual(p, finding+" says "+says, strings.Contains(remedies[p.fill(finding)], says), true)
		}

		// Two foreign keys share one index in place of a plain one, and the third has its own already.
		// One key takes over its twin, and the other replaces a plain index.
		count := pgtest.Value[int](p, p.db.OwnerURL, indexes)
		for _, finding := range []string{"foreign-key domains_made_by_fkey", "foreign-key domains_checked_by_fkey", "foreign-key domains_post_fkey", "key domains_pkey"} {
			p.asOwner(chosen(remedies[finding+" ON public.domains"], 0))
		}
		p.asOwner(chosen(remedies["key users_token_key ON public.users"], 0))
		wantEqual(p, "indexes", pgtest.Value[int](p, p.db.OwnerURL, indexes), count-2)
	})
}

func TestDoctorNamesWhatHidesATenantsRows(t *testing.T) {
	const own = `DROP TABLE IF EXISTS t; CREATE TABLE t AS TABLE notes; GRANT SELECT, INSERT ON t TO @app; ALTER TABLE t ENABLE ROW LEVEL SECURITY;`
	const owners = `CREATE POLICY writegate_owner ON t TO @owner USING (true);`
	const tenants = ` USING (tenant = writegate.current_tenant()`
	onEachRelease(t, func(p patient) {
		p.changeDeliveries([]leak{
			{build: `CREATE POLICY r ON notes AS RESTRICTIVE FOR DELETE USING (id > 5)`, want: "warning hidden public.notes", blocked: "DELETE FROM notes"},
			{build: own + owners + `CREATE POLICY p ON t FOR SELECT` + tenants + `)`, want: "warning hidden public.t", blocked: "INSERT INTO t VALUES ('a')"},
			{build: own + owners + `CREATE POLICY p ON t` + tenants + ` AND id > 5)`, want: "warning hidden public.t", choice: 1},
			{build: own + `CREATE POLICY p ON t` + tenants + `); ALTER TABLE t FORCE ROW LEVEL SECURITY`, want: "warning owner public.t", choice: 1},
			{build: `REVOKE SELECT ON notes FROM @app`, want: "warning table-grants public.notes", blocked: "TABLE notes"},
			{
				build: `CREATE TABLE plans AS SELECT 1 n; COMMENT ON TABLE plans IS 'writegate:shared';
					CREATE VIEW v WITH (security_invoker) AS SELECT FROM notes, plans; GRANT SELECT ON v TO @app`,
				want: "warning table-grants public.v", blocked: "TABLE v",
			},
			{build: `RESET ROLE; CREATE ROLE @db_jobs; GRANT SELECT, DELETE ON notes TO @db_jobs`, want: "warning reader @db_jobs ON public.notes"},
			{build: `CREATE POLICY fence ON notes AS RESTRICTIVE` + tenants + `)`, want: "warning reader @db_jobs ON public.notes"},
		})
		wantEqual(p, "the job's deletes", p.answer(p.db.AdminURL, "SET LOCAL ROLE @db_jobs", "DELETE FROM notes RETURNING id"), "1\n2")

		_, cfg := bothRoles(p.db)
		p.asOwner(`CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
			CREATE TABLE n1 (org int NOT NULL); CREATE TABLE n2 (org bigint NOT NULL); SELECT writegate.protect('n1', 'org'), writegate.protect('n2', 'org')`)
		for _, c := range []struct{ kind, rows, says string }{
			{"text", `VALUES ('a'), ('')`, "is empty"},
			{"text", `VALUES ('a ')`, "is padded"},
			{"text COLLATE loose", `VALUES ('acme'), ('Acme')`, "only in case"},
			{"varchar(40)", `VALUES (upper('abcdef00-0000-0000-0000-000000000000'))`, "upper case"},
			{"text", `VALUES ('07')`, "cannot equal the integer"},
			{"uuid", `VALUES (gen_random_uuid())`, "cannot equal the integer"},
			{"bigint", `SELECT nullif(n, 50500) FROM generate_series(1, 50500) n; CREATE INDEX ON odd (org)`, "is NULL"},
		} {
			p.asOwner(`DROP TABLE IF EXISTS odd; CREATE TABLE odd (org ` + c.kind + `); SELECT writegate.protect('odd', 'org'); INSERT INTO odd ` + c.rows)
			findings := examine(p, cfg)
			wantEqual(p, c.says, headingsOf(findings), "warning rows public.odd")
			wantEqual(p, findings[0].Risk, strings.Contains(findings[0].Risk, c.says), true)
		}
	})
}

// recipe is the manual's block of SQL that starts with a comment.
func (p patient) recipe(comment string) string {
	page, err := os.ReadFile("../docs/tenants.md")
	must(p, err)
	_, rest, found := strings.Cut(string(page), "```sql\n-- "+comment)
	wantEqual(p, "the page has "+comment, found, true)
	block, _, _ := strings.Cut(rest, "```")
	return "-- " + strings.ReplaceAll(block, " TO app;", " TO @app;")
}

func TestTheManualsRecipesIsolateAndPassDoctor(t *testing.T) {
	onEachRelease(t, func(p patient) {
		p.asOwner(blog + `SELECT writegate.protect('posts', 'org_id'), writegate.protect('members', 'org_id');
			COMMENT ON CONSTRAINT posts_pkey ON posts IS 'writegate:reviewed';
			INSERT INTO posts (org_id, body) SELECT 1, 'post ' || n FROM generate_series(1, 3000) n;
			INSERT INTO members (org_id, email) SELECT 1, 'M' || n FROM generate_series(1, 3000) n;
			CREATE INDEX by_expression ON members (lower(email)); ANALYZE posts, members`)
		p.want("warning index by_expression ON public.members; warning index posts_search ON public.posts")
		for index, query := range map[string]string{
			"posts_search":  `EXPLAIN SELECT id FROM posts WHERE to_tsvector('english', body) @@ websearch_to_tsquery('english', 'zebra')`,
			"by_expression": `EXPLAIN SELECT id FROM members WHERE lower(email) = 'm7'`,
		} {
			wantEqual(p, "the owner uses "+index, strings.Contains(p.answer(p.db.OwnerURL, "SELECT", query), index), true)
			wantEqual(p, "a tenant uses "+index, strings.Contains(p.inTenant("1", query), index), false)
		}
		for _, comment := range []string{"Protect orgs", "Give comments", "Tie tags", "Find members", "Search posts"} {
			p.asOwner(p.recipe(comment))
		}
		p.asOwner(`DROP INDEX by_expression; ANALYZE members`)
		_, cfg := bothRoles(p.db)
		wantEqual(p, "findings", headingsOf(examine(p, cfg)), "")

		const refused = "error 42501"
		for _, c := range [][3]string{
			{"1", `SELECT slug FROM orgs`, "one"},
			{"", `SELECT org_by_slug('two'), nextval('orgs_id_seq'), (SELECT count(*) FROM orgs)`, "2 3 0"},
			{"3", `INSERT INTO orgs VALUES (3, 'three') RETURNING slug`, "three"},
			{"3", `INSERT INTO orgs VALUES (3, 'two') ON CONFLICT (slug) DO NOTHING RETURNING slug`, ""},
			{"1", `INSERT INTO orgs VALUES (4, 'four')`, refused},
			{"1", `SELECT body FROM comments UNION ALL SELECT tag FROM tags`, "ours\nours"},
			{"", `SELECT body FROM comments UNION ALL SELECT tag FROM tags`, ""},
			{"1", `INSERT INTO comments (post_id) VALUES (1) RETURNING org_id`, "1"},
			{"1", `INSERT INTO comments (post_id, org_id) VALUES (2, 1)`, refused},
			{"1", `UPDATE comments SET post_id = 2`, refused},
			{"1", `INSERT INTO tags VALUES (1, 'new') RETURNING tag`, "new"},
			{"1", `INSERT INTO tags VALUES (2, 'new')`, refused},
			{"1", `UPDATE tags SET post_id = 2`, refused},
			{"2", `SELECT search_posts('zebra')`, "2"},
			{"", `SELECT search_posts('zebra')`, ""},
		} {
			wantEqual(p, c[1], p.inTenant(c[0], c[1]), c[2])
		}
		wantEqual(p, "old code", p.answer(p.db.OwnerURL, "SELECT", `INSERT INTO comments (post_id) VALUES (2) RETURNING org_id, (SELECT count(*) FROM tags)`), "2 2")
		wantEqual(p, "search", p.inTenant("1", p.recipe("In an action"), "zebra"), "our zebra")
		plan := p.inTenant("1", `EXPLAIN SELECT id FROM members WHERE email_lower = lower('M7')`)
		wantEqual(p, plan, strings.Contains(plan, "members_by_email") && !strings.Contains(plan, "Filter"), true)
		// EXPLAIN does not look inside a function, but the transaction's counters do.
		scans := p.answer(p.db.AppURL, "SET LOCAL writegate.tenant = '1'; SELECT search_posts('zebra')", `SELECT pg_stat_get_xact_numscans('posts_search'::regclass) > 0`)
		wantEqual(p, "the function uses the index", scans, "true")

		p.asOwner(`ALTER POLICY of_post ON tags USING (EXISTS (SELECT FROM posts WHERE posts.org_id = tags.post_id))`)
		wantEqual(p, "a wrong link", strings.Contains(headingsOf(examine(p, cfg)), "failure policy of_post ON public.tags"), true)
	})
}

func TestALimitedRoleKeepsToItsList(t *testing.T) {
	onEachRelease(t, func(p patient) {
		granted := func(p patient, role string) string {
			return pgtest.Value[string](p, p.db.AdminURL, `SELECT coalesce(string_agg(relname, ' ' ORDER BY relname), '') FROM pg_class
				WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p', 'S')
					AND CASE relkind WHEN 'S' THEN has_sequence_privilege($1::name, oid, 'USAGE') ELSE has_table_privilege($1::name, oid, 'SELECT') END`, p.fill(role))
		}
		const protect = `SELECT writegate.protect(t, 'tenant') FROM unnest('{log,pay,later}'::regclass[]) t;`
		p.asOwner(`CREATE TABLE log (tenant text, n serial) PARTITION BY LIST (tenant); CREATE TABLE pay (tenant text, n serial);
			SELECT writegate.protect('pay', 'tenant'); SELECT writegate.grant_access_to('@app', '{notes,log}')`)
		wantEqual(p, "at first", granted(p, "@app"), "notes")
		p.asOwner(`CREATE TABLE later (tenant text); CREATE TABLE log_a PARTITION OF log DEFAULT;` + protect)
		p.migrate()
		const listed = "log log_a log_n_seq notes"
		wantEqual(p, "later", granted(p, "@app"), listed)
		p.want("")
		for _, list := range []string{"NULL", "'{NULL}'", "'{pay_n_seq}'"} {
			wantEqual(p, list, p.answer(p.db.OwnerURL, "SELECT", p.fill("SELECT writegate.grant_access_to('@app', "+list+")")), "error 42809")
		}
		p.asAdmin(`CREATE ROLE @db_old; SELECT writegate.grant_access_to('@db_old', '{pay}'); ALTER ROLE @db_old RENAME TO @db_new;` + protect)
		wantEqual(p, "a renamed role", granted(p, "@db_new"), "pay pay_n_seq")
	})
}

func TestALimitedRolesListSurvivesARestore(t *testing.T) {
	t.Parallel()
	db, cfg := bothRoles(pgtest.New(t))
	withNotes(t, db, cfg)
	source := patient{t, db}
	source.asOwner(`CREATE TABLE pay (tenant text); SELECT writegate.protect('pay', 'tenant'); SELECT writegate.grant_access_to('@app', '{notes}')`)
	target := pgtest.New(t)
	p := source.restoreInto(target, strings.NewReplacer(db.Owner, target.Owner, db.App, target.App), "--no-acl")
	p.migrate()
	p.want("failure table-grants public.notes")
	p.asOwner(`SELECT writegate.protect('pay', 'tenant'), writegate.protect('notes', 'tenant')`)
	p.want("")
	wantEqual(t, "a table that was left out", p.inTenant("a", "TABLE pay"), "error 42501")
}
