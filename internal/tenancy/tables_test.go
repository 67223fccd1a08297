package tenancy_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

// Each of the gate's tables, on either store, is in one of these three.
var (
	movedTables = strings.Fields(`audit channels conversation_messages conversations deliveries events idempotency outbox results schedules
		turn_attempts turn_claims turn_effects turn_links turn_steps turn_stops turns`)
	// erasedTables are erased with their tenant, and do not move.
	erasedTables = map[string]string{
		"audit_imports": "describes this database's ids", "buckets": "a quota starts afresh", "rate_buckets": "a quota starts afresh",
		"heartbeats": "of running calls", "reservations": "of running calls", "revisions": "only a lock", "leases": "the header has the highest token",
		"live_events": "read within moments or never", "service_ticks": "only the service has any", "turn_arrivals": "a trigger fills it",
		"turn_slow_steps": "of running turns", "frozen": "each side has its own state",
		"activity": "counted anew from the audit rows", "activity_totals": "counted anew from the audit rows",
	}
	sharedTables = map[string]string{
		"fence": "raised", "token_floor": "raised", "relay": "raised", "rules": "the header has the tenant's block",
		"sessions": "a user's", "vault": "a user's", "ticks": "hashes", "live_ticks": "hashes", "sinks": "the service's", "schedulers": "the nodes'",
		"schedule_clock": "the database's", "migrations": "the schema's", "grants": "the schema's", "tenant_tables": "the schema's",
		"limited_roles": "the schema's", "restricted_names": "the schema's", "restricted_roles": "the schema's", "activity_position": "the database's",
		"activity_gaps": "the database's",
	}
)

func gateTables(t *testing.T, s testkit.Site) []string {
	if s.IsSQLite() {
		return strings.Fields(testkit.Value[string](t, s, `SELECT group_concat(substr(name, 11), ' ') FROM sqlite_schema WHERE type = 'table' AND name GLOB 'writegate_*'`))
	}
	return strings.Fields(testkit.Value[string](t, s, `SELECT string_agg(tablename, ' ') FROM pg_tables WHERE schemaname = 'writegate'`))
}

func TestEachOfTheGatesTablesMovesOrIsLeftOutOnPurpose(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		addNotes(t, s, acme, 1)
		var inFile []string
		for line := range bytes.Lines(export(t, deskOf(t, s), acme, false)) {
			var section struct {
				Table string
				Gate  bool
			}
			if json.Unmarshal(line, &section) == nil && section.Gate {
				inFile = append(inFile, section.Table)
			}
		}
		tables := gateTables(t, s)
		if s.IsSQLite() {
			// A running turn without a row in the control file is freed at once.
			tables = append(tables, slices.DeleteFunc(gateTables(t, testkit.Site{Path: s.Path + "-gate"}), func(name string) bool { return name == "turn_claims" })...)
		}
		for _, table := range tables {
			moves, leftOut := slices.Contains(movedTables, table), erasedTables[table]+sharedTables[table] != ""
			if moves == leftOut || moves != slices.Contains(inFile, table) {
				t.Errorf("%s: in the file %v, listed as moved %v, as left out %v; decide what a move and an erasure do with it",
					table, slices.Contains(inFile, table), moves, leftOut)
			}
		}
	})
}

func addNotes(t testing.TB, s testkit.Site, tenant string, n int) {
	s.Exec(t, `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < cast($2 AS integer))
		INSERT INTO notes (tenant, id, body) SELECT cast($1 AS text), i, 'the body of note ' || i FROM n`, tenant, n)
}

// The tenant is 7. Names run against the order of the foreign keys.
const postgresSchema = `
CREATE SCHEMA "Odd Place"; CREATE TYPE "Odd Place".mood AS ENUM ('so so', 'glad');
CREATE TABLE plans (id int PRIMARY KEY); INSERT INTO plans VALUES (1);
CREATE TABLE z_orgs (id bigint PRIMARY KEY, plan int REFERENCES plans, chief bigint NOT NULL);
CREATE TABLE y_people (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, org bigint NOT NULL REFERENCES z_orgs, boss bigint REFERENCES y_people ON DELETE RESTRICT);
ALTER TABLE z_orgs ADD FOREIGN KEY (chief) REFERENCES y_people;
CREATE TABLE posts (id serial PRIMARY KEY, org bigint NOT NULL, author bigint REFERENCES y_people, gone int, loud text GENERATED ALWAYS AS (upper(body)) STORED,
	body text, raw bytea, at timestamptz, span interval, ratio float8, price numeric, doc jsonb, list text[], flag bool, place point,
	moods "Odd Place".mood[] DEFAULT '{glad,so so}');
ALTER TABLE posts DROP gone;
CREATE TABLE b_tags (id serial PRIMARY KEY, post int NOT NULL REFERENCES posts, tag text);
CREATE TABLE "Odd Place"."a ""votes""" ("the tag" int REFERENCES b_tags, "%s $1" text);
ALTER TABLE b_tags ENABLE ROW LEVEL SECURITY; CREATE POLICY of_post ON b_tags USING (EXISTS (SELECT FROM posts WHERE posts.id = b_tags.post));
ALTER TABLE "Odd Place"."a ""votes""" ENABLE ROW LEVEL SECURITY;
CREATE POLICY of_tag ON "Odd Place"."a ""votes""" USING (EXISTS (SELECT 1 FROM b_tags t WHERE t.id = "the tag"));
CREATE TABLE logs (org int NOT NULL, day int, post int REFERENCES posts) PARTITION BY RANGE (day);
CREATE TABLE logs_1 PARTITION OF logs FOR VALUES FROM (0) TO (10); CREATE TABLE logs_2 PARTITION OF logs DEFAULT;
CREATE TABLE own_policy (org text); ALTER TABLE own_policy ENABLE ROW LEVEL SECURITY; CREATE POLICY mine ON own_policy USING (org = writegate.current_tenant());
CREATE TABLE heir () INHERITS (notes);
SELECT writegate.protect('z_orgs', 'id'), writegate.protect('y_people', 'org'), writegate.protect('posts', 'org'), writegate.protect('logs', 'org'), writegate.protect('notes', 'tenant');`

const postgresRows = `
WITH orgs AS (INSERT INTO z_orgs VALUES (7, 1, 20001), (8, 1, 5))
INSERT INTO y_people OVERRIDING SYSTEM VALUE VALUES (20001, 7, 20002), (20002, 7, NULL), (5, 8, NULL);
INSERT INTO posts (id, org, author, body, raw, at, span, ratio, price, doc, list, flag, place) VALUES
	(3, 7, 20001, E'tab\t line\n\r \\N \\. "é😀" \u2028', '\x00ff', '2020-02-03 04:05:06.789+02', '-1 day +3 ms', 0.1::float8 + 0.2, 12345678901234567890.120, '{"a": [1]}', '{a,NULL,"b c"}', true, '(1.5,2)'),
	(4, 7, NULL, '', '', 'infinity', NULL, 'NaN', NULL, 'null', '{}', NULL, NULL), (9, 8, 5, 'other', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO b_tags VALUES (1, 3, 'x'), (2, 9, 'other'); INSERT INTO "Odd Place"."a ""votes""" VALUES (1, 'up'), (2, 'other');
INSERT INTO logs VALUES (7, 1, 3), (8, 11, 9), (7, 12, 4); INSERT INTO own_policy VALUES ('7'), ('07');
INSERT INTO notes (tenant, id) VALUES ('7', 1); INSERT INTO heir (tenant, id) VALUES ('7', 2);`

const sqliteSchema = `
CREATE TABLE plans (id integer PRIMARY KEY); INSERT INTO plans VALUES (1);
CREATE TABLE z_orgs (id integer PRIMARY KEY, plan REFERENCES plans, chief NOT NULL REFERENCES y_people);
CREATE TABLE y_people (id integer PRIMARY KEY AUTOINCREMENT, org NOT NULL REFERENCES Z_ORGS, boss REFERENCES y_people ON DELETE RESTRICT);
CREATE TABLE posts (id integer PRIMARY KEY ON CONFLICT REPLACE, org integer NOT NULL, author REFERENCES y_people, loud AS (upper(body)), body text, raw blob, at datetime, ratio real, whatever);
CREATE TABLE b_tags (post REFERENCES posts (id), tag text, PRIMARY KEY (post, tag)) WITHOUT ROWID;
CREATE TABLE "a ""votes""" (post, "the tag", "%s ?1", FOREIGN KEY (post, "the tag") REFERENCES b_tags);
INSERT INTO writegate_tenant_tables VALUES ('Z_orgs', 'id'), ('y_people', NULL), ('posts', 'ORG'), ('b_tags', NULL), ('a "votes"', NULL);`

const sqliteRows = `
INSERT INTO z_orgs VALUES (7, 1, 20001), (8, 1, 5); INSERT INTO y_people VALUES (20001, 7, 20002), (20002, 7, NULL), (5, 8, NULL);
INSERT INTO posts VALUES (3, 7, 20001, 'a' || char(0, 10) || '"é😀"', x'00ff', '2020-02-03 04:05:06.70', 0.1 + 0.2, 9223372036854775807),
	(4, 7, NULL, cast(x'ff41' AS text), x'', '', 9e999, 1.0), (9, 8, 5, 'other', NULL, NULL, NULL, NULL);
INSERT INTO b_tags VALUES (3, 'x'), (9, 'other'); INSERT INTO "a ""votes""" VALUES (3, 'x', 'up'), (9, 'other', 'other');`

func TestTheApplicationsTablesMoveAndAreErased(t *testing.T) {
	eachPair(t, func(t *testing.T, from, to testkit.Site) {
		schema, rows, posts := postgresSchema, postgresRows, `SELECT string_agg(p::text, ' ' ORDER BY id) FROM posts p WHERE org = 7`
		// Of each table: the tenant's rows, and the others.
		counts := map[string][2]int{"z_orgs": {1, 1}, "y_people": {2, 1}, "posts": {2, 1}, "b_tags": {1, 1}}
		if from.IsSQLite() {
			schema, rows, counts[`"a ""votes"""`] = sqliteSchema, sqliteRows, [2]int{1, 1}
			posts = `SELECT group_concat(typeof(body) || hex(body) || quote(raw) || quote(at) || quote(ratio) || quote(whatever) ORDER BY id) FROM posts WHERE org = 7`
		} else {
			counts[`"Odd Place"."a ""votes"""`], counts["logs"], counts["own_policy"], counts["ONLY notes"], counts["heir"] = [2]int{1, 1}, [2]int{2, 1}, [2]int{1, 1}, [2]int{1, 0}, [2]int{1, 0}
			from.OwnerURL += "&options=-cDateStyle%3DGerman%20-cextra_float_digits%3D-5%20-cIntervalStyle%3Dsql_standard"
		}
		from.Exec(t, schema+rows)
		to.Exec(t, schema)
		source, target := deskOf(t, from), deskOf(t, to)
		_, err := source.ExportTenant(t.Context(), "07x", io.Discard, operator.ExportOptions{})
		testkit.Says(t, err, "no rows")
		file := export(t, source, "7", true)

		to.Exec(t, `INSERT INTO posts (id, org, body) VALUES (4, 8, 'theirs')`)
		err = tryImport(t, target, file)
		is(t, err, operator.ErrCollision)
		testkit.Says(t, err, "posts")
		testkit.Equal(t, "rows after a collision", []int{to.Count(t, "z_orgs"), to.Count(t, "posts WHERE body = 'theirs'")}, []int{0, 1})
		to.Exec(t, `DELETE FROM posts; DELETE FROM plans`)
		testkit.Says(t, tryImport(t, target, file), "rejected")
		to.Exec(t, `INSERT INTO plans VALUES (1)`)

		testkit.Must(t, tryImport(t, target, file))
		testkit.Equal(t, "posts", testkit.Value[string](t, to, posts), testkit.Value[string](t, from, posts))

		from.Exec(t, `CREATE TABLE stars (post int REFERENCES posts ON DELETE CASCADE); INSERT INTO stars VALUES (3), (9); UPDATE posts SET author = 20001 WHERE id = 9`)
		report, err := source.ExportTenant(t.Context(), "7", io.Discard, operator.ExportOptions{})
		testkit.Equal(t, "warnings", []any{len(report.Warnings), err}, []any{2, nil})
		testkit.Says(t, erase(t, source, "7"), "stars refer to the tenant's in", "posts refer to the tenant's in")
		from.Exec(t, `DELETE FROM stars WHERE post = 3; UPDATE posts SET author = 5 WHERE id = 9`)
		testkit.Must(t, erase(t, source, "7"))
		for table, want := range counts {
			testkit.Equal(t, "rows of "+table+" at the target and the source", [2]int{to.Count(t, table), from.Count(t, table)}, want)
		}
		testkit.Equal(t, "the next ids", []int{
			testkit.Value[int](t, to, `INSERT INTO y_people (org) VALUES (7) RETURNING id`), testkit.Value[int](t, to, `INSERT INTO posts (org) VALUES (7) RETURNING id`),
		}, []int{20003, 5})
	})
}

func TestATableWithSeveralParentsFollowsEachOfThem(t *testing.T) {
	eachPair(t, func(t *testing.T, from, to testkit.Site) {
		schema := `CREATE TABLE posts (id int PRIMARY KEY, org text); CREATE TABLE replies (id int PRIMARY KEY, post int NOT NULL REFERENCES posts);
			CREATE TABLE files (post int REFERENCES posts, reply int REFERENCES replies);`
		if from.IsSQLite() {
			schema += `INSERT INTO writegate_tenant_tables VALUES ('posts', 'org'), ('replies', NULL), ('files', NULL);`
		} else {
			schema += `SELECT writegate.protect('posts', 'org');
				CREATE POLICY of_post ON replies USING (EXISTS (SELECT FROM posts WHERE posts.id = replies.post));
				CREATE POLICY of_post ON files USING (EXISTS (SELECT FROM posts WHERE posts.id = files.post));
				CREATE POLICY of_reply ON files USING (EXISTS (SELECT FROM replies WHERE replies.id = files.reply));`
		}
		to.Exec(t, schema+`INSERT INTO posts VALUES (3, NULL)`)
		from.Exec(t, schema+`INSERT INTO posts VALUES (1, 'acme'), (2, 'globex'), (3, NULL); INSERT INTO replies VALUES (1, 1), (2, 2);
			INSERT INTO files VALUES (1, NULL), (NULL, 1), (1, 1), (3, 1), (2, NULL), (NULL, 2)`)
		source := deskOf(t, from)
		testkit.Must(t, tryImport(t, deskOf(t, to), export(t, source, acme, false)))

		from.Exec(t, `INSERT INTO files VALUES (1, 2)`)
		report, err := source.ExportTenant(t.Context(), acme, io.Discard, operator.ExportOptions{})
		testkit.Must(t, err)
		testkit.Says(t, fmt.Errorf("%v", report.Warnings), "files", "replies also to another")
		testkit.Says(t, erase(t, source, acme), "files", "replies also to another")
		from.Exec(t, `UPDATE files SET post = 2 WHERE reply = 2`)
		testkit.Must(t, erase(t, source, acme))
		testkit.Equal(t, "files at the target and the source", []int{to.Count(t, "files"), from.Count(t, "files")}, []int{4, 3})
	})
}

func TestARowBelongsToTheTenantThatMayDeleteIt(t *testing.T) {
	t.Parallel()
	s := testkit.Postgres(t)
	s.Exec(t, `CREATE TABLE letters (sender text, recipient text); INSERT INTO letters VALUES ('acme', 'globex'), ('globex', 'acme');
		CREATE POLICY received ON letters FOR SELECT USING (recipient = writegate.current_tenant());
		CREATE POLICY sent ON letters USING (sender = writegate.current_tenant());
		CREATE TABLE themes (org text); CREATE POLICY own_or_common ON themes USING (org = writegate.current_tenant() OR org IS NULL);
		CREATE TABLE plans (id int); CREATE POLICY any_tenant ON plans USING (writegate.current_tenant() IS NOT NULL); COMMENT ON TABLE plans IS 'writegate:shared'`)
	report, err := deskOf(t, s).EraseTenant(t.Context(), acme, operator.EraseOptions{})
	testkit.Equal(t, "warnings", []any{len(report.Warnings), err}, []any{2, nil})
	testkit.Says(t, fmt.Errorf("%v", report.Warnings), "by their recipient", "does not cover public.themes")
	testkit.Equal(t, "whose letter is left", testkit.Value[string](t, s, `SELECT string_agg(sender, ' ') FROM letters`), globex)
}

func TestSQLiteMovesFullTextTablesAndColumnsWithoutAType(t *testing.T) {
	t.Parallel()
	from, to := testkit.SQLite(t), testkit.SQLite(t)
	const schema = `CREATE TABLE posts (id integer PRIMARY KEY, org); CREATE VIRTUAL TABLE words USING fts5 (org UNINDEXED, body);
		INSERT INTO writegate_tenant_tables VALUES ('posts', 'org'), ('words', 'org');`
	from.Exec(t, schema+`INSERT INTO posts VALUES (40, '7'), (41, 7), (42, cast('7' AS blob)), (43, '07'), (44, 8);
		INSERT INTO words (rowid, org, body) SELECT id, org, 'post' || id FROM posts`)
	to.Exec(t, schema+`INSERT INTO words (rowid, org, body) VALUES (41, 8, 'theirs')`)
	source, target := deskOf(t, from), deskOf(t, to)
	file := export(t, source, "7", false)
	is(t, tryImport(t, target, file), operator.ErrCollision)
	to.Exec(t, `DELETE FROM words`)
	testkit.Must(t, tryImport(t, target, file))
	testkit.Must(t, erase(t, source, "7"))
	testkit.Equal(t, "the post that a search finds", testkit.Value[int](t, to, `SELECT rowid FROM words WHERE words MATCH 'post41'`), 41)
	testkit.Equal(t, "rows", []int{to.Count(t, "posts"), to.Count(t, "words"), from.Count(t, "posts"), from.Count(t, "words")}, []int{3, 3, 2, 2})
}

func TestSequencesThatShareOutIDsStayApart(t *testing.T) {
	t.Parallel()
	from, to := testkit.Postgres(t), testkit.Postgres(t)
	const table = `CREATE TABLE ids (tenant text, odd int DEFAULT nextval('odd'), low int DEFAULT nextval('low'), down int DEFAULT nextval('down'), ahead int DEFAULT nextval('ahead'));
		SELECT writegate.protect('ids', 'tenant');`
	const sequences = `CREATE SEQUENCE odd INCREMENT 2; CREATE SEQUENCE low MAXVALUE 100; CREATE SEQUENCE down INCREMENT -1; CREATE SEQUENCE ahead START 500;`
	from.Exec(t, sequences+table+`INSERT INTO ids VALUES ('acme', 50000, 7, -30, 3), ('acme', 2, 5000, -1, 4)`)
	to.Exec(t, sequences+table)
	testkit.Must(t, tryImport(t, deskOf(t, to), export(t, deskOf(t, from), acme, false)))
	testkit.Equal(t, "the next values", testkit.Value[string](t, to, `INSERT INTO ids DEFAULT VALUES RETURNING concat_ws(' ', odd, low, down, ahead)`), "50001 8 -31 500")
}

func TestPoliciesThatHideRowsFromTheOwnerRefuseAnExport(t *testing.T) {
	t.Parallel()
	s := testkit.Postgres(t)
	addNotes(t, s, acme, 3)
	s.Exec(t, `CREATE POLICY recent ON notes AS RESTRICTIVE USING (id > 1); ALTER TABLE notes FORCE ROW LEVEL SECURITY`)
	_, err := deskOf(t, s).ExportTenant(t.Context(), acme, io.Discard, operator.ExportOptions{})
	testkit.Says(t, err, "public.notes", "FORCE")
}

func TestSQLiteSaysWhatIsWrongWithTheNamedTables(t *testing.T) {
	t.Parallel()
	s := testkit.SQLite(t)
	desk := deskOf(t, s)
	for row, want := range map[string]string{`'nodes', 'tenant'`: `"nodes"`, `'notes', 'org'`: `"org"`, `'notes', NULL`: "foreign key", `'writegate_sinks', 'name'`: "none of the application's"} {
		s.Exec(t, `DELETE FROM writegate_tenant_tables; INSERT INTO writegate_tenant_tables VALUES (`+row+`)`)
		testkit.Says(t, erase(t, desk, acme), want)
	}
	s.Exec(t, `DELETE FROM writegate_tenant_tables`)
	report, err := desk.EraseTenant(t.Context(), acme, operator.EraseOptions{})
	testkit.Equal(t, "warnings", []any{len(report.Warnings), err}, []any{1, nil})
}
