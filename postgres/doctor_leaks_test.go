package postgres

import "testing"

const theirNotes = "SELECT FROM notes WHERE tenant = 'b'"

func mendOnEachRelease(t *testing.T, leaks []leak) {
	onEachRelease(t, func(p patient) { p.changeDeliveries(leaks) })
}

func TestDoctorMendsRolesAndPrivileges(t *testing.T) {
	mendOnEachRelease(t, []leak{
		{build: `RESET ROLE; ALTER ROLE @app SUPERUSER`, want: "failure role @app", probe: theirNotes},
		{build: `RESET ROLE; ALTER ROLE @app BYPASSRLS CREATEROLE REPLICATION`, want: "failure role @app; failure role @app; failure role @app", probe: theirNotes},
		{build: `RESET ROLE; GRANT @owner TO @app`, want: "failure role @app", probe: theirNotes},
		{
			build: `RESET ROLE; CREATE ROLE @db_far BYPASSRLS; CREATE ROLE @db_near NOINHERIT IN ROLE @db_far ROLE @app; GRANT SELECT ON notes TO @db_far`,
			want:  "failure role @app", probe: "SET ROLE @db_far;" + theirNotes,
		},
		{
			build: `RESET ROLE; CREATE TABLE own AS TABLE notes; ALTER TABLE own OWNER TO @app`,
			want:  "failure ownership public.own", probe: "TABLE own",
		},
		{build: `GRANT CREATE ON SCHEMA public TO PUBLIC; GRANT CREATE ON DATABASE @db TO @app`, want: "failure create public; failure create @db", probe: "CREATE TABLE x AS SELECT 1"},
		{build: `GRANT TRUNCATE, TRIGGER, REFERENCES (id) ON notes TO PUBLIC`, want: "failure privilege public.notes", probe: "TRUNCATE notes; SELECT 1"},
		{
			build: `GRANT TRUNCATE ON notes TO @db_near WITH GRANT OPTION; SET ROLE @db_near; GRANT TRUNCATE ON notes TO @app`,
			want:  "failure privilege public.notes", probe: "TRUNCATE notes; SELECT 1",
		},
		{build: `GRANT UPDATE (code) ON writegate.audit TO @app`, want: "failure gate-grants writegate.audit", probe: "UPDATE writegate.audit SET code = ''; SELECT 1"},
		{build: `REVOKE INSERT ON writegate.audit FROM @app`, want: "failure gate-grants writegate"},
		{build: `RESET ROLE; GRANT SELECT ON pg_statistic TO @app`, want: "failure system pg_catalog.pg_statistic", probe: "SELECT FROM pg_statistic"},
		{build: `ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO @app`, want: "warning default-privileges @owner IN SCHEMA public"},
		{
			build: `RESET ROLE; ALTER ROLE @app SET writegate.tenant = 'b'; ALTER DATABASE @db SET writegate.tenant = 'b'`,
			want:  "failure tenant-default writegate.tenant", probe: "RESET writegate.tenant;" + theirNotes,
		},
		{build: `ALTER DATABASE @db SET synchronous_commit = off`, want: "warning durability synchronous_commit"},
		{build: `ALTER DATABASE @db SET standard_conforming_strings = off`, want: "warning string-syntax standard_conforming_strings"},
		{build: `CREATE PUBLICATION feed FOR TABLE notes`, want: "warning publication feed"},
		{build: `RESET ROLE; CREATE PUBLICATION whole FOR ALL TABLES`, want: "warning publication whole", choice: 1},
	})
}

func TestDoctorMendsTables(t *testing.T) {
	const odd = "\"My.App\".\"it's %s \\ \"\"odd\"\"\nDROP TABLE notes; --\""
	mendOnEachRelease(t, []leak{
		{build: `CREATE TABLE closed AS TABLE notes; CREATE SCHEMA shut; CREATE TABLE shut.t (); GRANT SELECT ON shut.t TO @app`},
		{build: `ALTER TABLE notes DISABLE ROW LEVEL SECURITY`, want: "failure table public.notes", probe: theirNotes},
		{build: `ALTER TABLE notes FORCE ROW LEVEL SECURITY`, want: "warning owner public.notes"},
		{
			build: `CREATE TABLE own (org text); GRANT SELECT ON own TO @app; ALTER TABLE own ENABLE ROW LEVEL SECURITY;
				CREATE POLICY p ON own USING (org = writegate.current_tenant())`,
			want: "failure table public.own",
		},
		{build: `ALTER TABLE writegate.audit DISABLE ROW LEVEL SECURITY`, want: "failure table writegate.audit"},
		{
			build: `ALTER TABLE writegate.revisions DISABLE ROW LEVEL SECURITY; DROP POLICY writegate_tenant ON writegate.revisions;
				COMMENT ON TABLE writegate.revisions IS 'writegate:shared'; INSERT INTO writegate.revisions VALUES ('b', '')`,
			want: "failure table writegate.revisions", probe: "TABLE writegate.revisions",
		},
		{build: `DROP POLICY writegate_tenant ON notes`, want: "warning table public.notes", blocked: "TABLE notes"},
		{build: `CREATE TABLE bare AS SELECT 1 AS n; GRANT SELECT (n) ON bare TO PUBLIC`, want: "failure table public.bare", probe: "SELECT n FROM bare", choice: 1},
		{
			build: `CREATE SCHEMA "My.App"; CREATE TABLE ` + odd + ` AS TABLE notes; RESET ROLE; CREATE ROLE @db_group ROLE @app;
				GRANT USAGE ON SCHEMA "My.App" TO @db_group; GRANT SELECT ON ` + odd + ` TO @db_group`,
			want: "failure table " + odd, probe: "SELECT FROM " + odd + " WHERE tenant = 'b'",
		},
		{
			build: `CREATE TABLE log (tenant text) PARTITION BY LIST (tenant); SELECT writegate.protect('log', 'tenant');
				CREATE TABLE log_b PARTITION OF log DEFAULT; INSERT INTO log VALUES ('b'); GRANT SELECT ON log_b TO @app`,
			want: "failure table public.log_b", probe: "TABLE log_b",
		},
		{
			build: `CREATE TABLE base (tenant text); COMMENT ON TABLE base IS 'writegate:shared'; ALTER TABLE notes INHERIT base; GRANT SELECT ON base TO @app`,
			want:  "failure table public.base", probe: "SELECT FROM base WHERE tenant = 'b'",
		},
		{build: `CREATE MATERIALIZED VIEW kept AS TABLE notes; GRANT SELECT ON kept TO @app`, want: "failure unguardable public.kept", probe: "TABLE kept"},
		{
			build: `RESET ROLE; CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w; CREATE FOREIGN TABLE far () SERVER s; GRANT SELECT ON far TO @app`,
			want:  "failure unguardable public.far",
		},
	})
}

func TestDoctorMendsPolicies(t *testing.T) {
	const (
		named = "failure policy p ON public.notes"
		plant = "INSERT INTO notes VALUES ('b', 9)"
	)
	mendOnEachRelease(t, []leak{
		{build: `CREATE POLICY p ON notes FOR SELECT USING (true)`, want: named, probe: theirNotes},
		{build: `CREATE POLICY p ON notes FOR INSERT TO @app WITH CHECK (true)`, want: named, probe: plant},
		{build: `CREATE POLICY p ON notes USING (tenant = writegate.current_tenant() OR id = 2)`, want: named, probe: theirNotes},
		{build: `CREATE POLICY p ON notes USING (NOT tenant = writegate.current_tenant())`, want: named, probe: theirNotes},
		{build: `CREATE POLICY p ON notes USING (body <> ') AND (tenant = writegate.current_tenant()')`, want: named, probe: theirNotes},
		{build: `CREATE POLICY p ON notes USING (body = writegate.current_tenant())`, want: named, probe: "SET LOCAL writegate.tenant = 'theirs';" + theirNotes},
		{build: `ALTER POLICY writegate_tenant ON notes WITH CHECK (true)`, want: "failure policy writegate_tenant ON public.notes", probe: plant},
		{build: `ALTER POLICY writegate_owner ON notes TO PUBLIC`, want: "failure policy writegate_owner ON public.notes", probe: theirNotes},
		{build: `ALTER POLICY writegate_tenant ON writegate.audit USING (true)`, want: "failure policy writegate_tenant ON writegate.audit"},
		{
			build: `INSERT INTO notes VALUES ('', 3); CREATE POLICY p ON notes USING (tenant = current_setting('writegate.tenant', true))`,
			want:  named, probe: "SET LOCAL writegate.tenant = ''; TABLE notes",
		},
		{
			build: `CREATE TABLE n AS SELECT 7 AS org; GRANT SELECT ON n TO @app; ALTER TABLE n ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
				CREATE POLICY p ON n USING (org = nullif(current_setting('writegate.tenant', true), '')::int)`,
			want: "failure policy p ON public.n; warning owner public.n", probe: "SET LOCAL writegate.tenant = '07'; TABLE n",
		},
		{build: `CREATE POLICY sub ON notes AS RESTRICTIVE USING (EXISTS (SELECT FROM n))`, want: "warning policy sub ON public.notes; warning hidden public.notes", choice: 1},
		{build: `CREATE POLICY fine ON notes USING (id > 0 AND nullif(current_setting('writegate.tenant', true), '') = tenant)`},
		{
			build: `DROP POLICY sub ON notes; CREATE POLICY p ON notes USING (true); CREATE POLICY reads ON notes AS RESTRICTIVE FOR SELECT USING (tenant = writegate.current_tenant())`,
			want:  named, probe: plant,
		},
		{build: `CREATE POLICY p ON notes USING (true); CREATE POLICY fence ON notes AS RESTRICTIVE USING (tenant = writegate.current_tenant())`},
	})
}

func TestDoctorMendsWhatRunsAsAnother(t *testing.T) {
	const wipe = "UPDATE notes SET body = ''"
	mendOnEachRelease(t, []leak{
		{build: `CREATE VIEW v AS TABLE notes; GRANT SELECT ON v TO @app`, want: "failure view public.v", probe: "SELECT FROM v WHERE tenant = 'b'"},
		{
			build: `CREATE VIEW deep AS TABLE notes; CREATE VIEW top AS TABLE deep; GRANT SELECT ON top TO @app`,
			want:  "failure view public.deep", probe: "SELECT FROM top WHERE tenant = 'b'",
		},
		{
			build: `CREATE SCHEMA shut; CREATE VIEW shut.v AS TABLE notes; CREATE VIEW front WITH (security_invoker = on) AS TABLE shut.v; GRANT SELECT ON shut.v, front TO @app`,
			want:  "failure view shut.v", probe: "SELECT FROM front WHERE tenant = 'b'",
		},
		{
			build: `CREATE RULE r AS ON INSERT TO v DO INSTEAD UPDATE notes SET body = '' WHERE id = 2 RETURNING notes.*; GRANT INSERT ON v TO @app`,
			want:  "failure rule r ON public.v", probe: "WITH w AS (INSERT INTO v VALUES ('a', 5) RETURNING tenant) SELECT FROM w WHERE tenant = 'b'",
		},
		{
			build: `CREATE FUNCTION "All"(int) RETURNS SETOF notes LANGUAGE sql SECURITY DEFINER AS 'TABLE notes'`,
			want:  `failure function public."All"(integer)`, probe: `SELECT FROM "All"(1) WHERE tenant = 'b'`,
		},
		{
			build: `CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS 'BEGIN NEW.body = (SELECT body FROM notes WHERE id = 2); RETURN NEW; END';
				REVOKE ALL ON FUNCTION spy FROM PUBLIC; CREATE TRIGGER spy BEFORE UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION spy()`,
			want: "failure function public.spy()", probe: wipe + "; SELECT FROM notes WHERE body = 'theirs'",
		},
		{
			build: `RESET ROLE; CREATE FUNCTION as_b() RETURNS SETOF notes LANGUAGE sql SET writegate.tenant = 'b' AS 'TABLE notes'`,
			want:  "failure function public.as_b()", probe: "SELECT FROM as_b() WHERE tenant = 'b'",
		},
		{build: `CREATE FUNCTION private() RETURNS int SECURITY DEFINER RETURN 1; REVOKE ALL ON FUNCTION private FROM PUBLIC`},
		{build: `RESET ROLE; CREATE FUNCTION peek(text) RETURNS boolean LEAKPROOF RETURN true`, want: "warning leakproof public.peek(text)"},
	})
}

func TestDoctorMendsKeys(t *testing.T) {
	const protect = "; SELECT writegate.protect('t', 'tenant');"
	const table = "DROP TABLE IF EXISTS t; CREATE TABLE t "
	mendOnEachRelease(t, []leak{
		{
			build: table + `(tenant text, mail text, UNIQUE (mail) INCLUDE (tenant))` + protect + `INSERT INTO t VALUES ('b', 'x')`,
			want:  "failure key t_mail_tenant_key ON public.t", blocked: "INSERT INTO t VALUES ('a', 'x')",
		},
		{
			build: table + `(tenant text, mail text); CREATE UNIQUE INDEX "a USING (b" ON t (lower(mail)) WHERE mail <> ''` + protect + `INSERT INTO t VALUES ('b', 'x')`,
			want:  `failure key "a USING (b" ON public.t; warning index "a USING (b" ON public.t`, blocked: "INSERT INTO t VALUES ('a', 'X')",
		},
		{
			build: table + `(tenant text, span int4range, EXCLUDE USING gist (span WITH &&))` + protect + `INSERT INTO t VALUES ('b', '[1,5)')`,
			want:  "failure key t_span_excl ON public.t", blocked: "INSERT INTO t VALUES ('a', '[2,3)')",
		},
		{
			build: table + `(tenant text, n int) PARTITION BY HASH (n); CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0); CREATE UNIQUE INDEX i ON t (n)` + protect,
			want:  "failure key i ON public.t",
		},
		{
			build: table + `(tenant text, id serial PRIMARY KEY, up int REFERENCES t ON DELETE SET NULL DEFERRABLE)` + protect + `INSERT INTO t VALUES ('b', 7)`,
			want:  "failure foreign-key t_up_fkey ON public.t; warning key t_pkey ON public.t", probe: "INSERT INTO t VALUES ('a', 8, 7)",
		},
		{want: "warning key t_pkey ON public.t", blocked: "INSERT INTO t VALUES ('a', 7)"},
		{
			build: `CREATE TABLE plans (id int PRIMARY KEY); COMMENT ON TABLE plans IS 'writegate:shared'; GRANT DELETE ON plans TO @app;` +
				table + `(tenant text, plan int REFERENCES plans ON DELETE CASCADE)` + protect + `INSERT INTO plans VALUES (1); INSERT INTO t VALUES ('b', 1)`,
			want: "failure foreign-key t_plan_fkey ON public.t", probe: "DELETE FROM plans",
		},
		{build: table + `(tenant text, note bigint, FOREIGN KEY (tenant, note) REFERENCES notes ON DELETE CASCADE)` + protect},
	})
}
