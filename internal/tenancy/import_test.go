package tenancy_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

// edited replaces a text, and makes the last line anew, as docs/moving.md describes it.
func edited(t *testing.T, file []byte, old, replacement string) []byte {
	t.Helper()
	if !bytes.Contains(file, []byte(old)) {
		t.Fatalf("the file lacks %s", old)
	}
	body := strings.Replace(string(file[:bytes.LastIndex(file, []byte(`{"rows"`))]), old, replacement, 1)
	return fmt.Appendf(nil, `%s{"rows":%d,"sha256":"%x"}`, body, strings.Count(body, "\n["), sha256.Sum256([]byte(body)))
}

func zipped(file []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(file)
	_ = w.Close()
	return out.Bytes()
}

func TestAnImportIsWholeOrNothing(t *testing.T) {
	eachPair(t, func(t *testing.T, from, to testkit.Site) {
		ctx, source := t.Context(), newNode(t, from, newWorld())
		addNotes(t, from, acme, 3)
		source.mustAdd(t, acme, "k", "")
		testkit.Must(t, source.desk.Block(ctx, operator.Block{Tenant: acme, Reason: "unpaid"}))
		file := export(t, source.desk, acme, false)
		nameNotes(t, to)
		target := operator.New(to.Gate(t, writegate.Config{Secrets: []string{"another"}}))
		for want, bad := range map[string][]byte{
			"empty":             nil,
			"not an export":     []byte("id,name\n1,acme\n"),
			"UTF-16":            []byte("\xff\xfe{\x00"),
			"has no checksum":   file[:bytes.LastIndex(file, []byte(`{"rows"`))],
			"cut short":         file[:len(file)-200],
			"unexpected EOF":    zipped(file)[:len(zipped(file))-4],
			"does not match":    bytes.Replace(file, []byte("note 2"), []byte("note 9"), 1),
			"damaged":           bytes.Replace(file, []byte(`"body"`), []byte(`"bodx"`), 1),
			"after the end":     append(bytes.Clone(file), file...),
			"version 2":         edited(t, file, `"version":1`, `"version":2`),
			"of one kind":       edited(t, file, `"store":"`, `"store":"my`),
			"valid header":      edited(t, file, `"tenant":"acme"`, `"tenant":"(none)"`),
			"lacks the column":  edited(t, file, `"body"`, `"title"`),
			"sessions":          edited(t, file, `"table":"audit"`, `"table":"sessions"`),
			"only 2 turn out":   edited(t, file, "\n[\"acme\",", "\n[\"globex\","),
			"not a row of its ": edited(t, file, `"the body of note 2",`, ""),
		} {
			err := tryImport(t, target, bad)
			testkit.Says(t, err, want)
			is(t, err, operator.ErrBadFile)
		}

		trigger, condition := `CREATE TRIGGER bump AFTER INSERT ON notes %s BEGIN UPDATE notes SET revision = revision + 1; END`, `WHEN NOT EXISTS (SELECT 1 FROM writegate_frozen WHERE tenant = new.tenant)`
		drop := `DROP TRIGGER bump;`
		if !to.IsSQLite() {
			to.Exec(t, `CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE notes SET revision = revision + 1; RETURN NULL; END'`)
			trigger, condition = `CREATE TRIGGER bump AFTER INSERT ON notes FOR EACH ROW %s EXECUTE FUNCTION bump()`, `WHEN (current_setting('writegate.moving', true) IS DISTINCT FROM 'on')`
			drop = `DROP TRIGGER bump ON notes;`
		}
		to.Exec(t, fmt.Sprintf(trigger, ""))
		testkit.Says(t, tryImport(t, target, file), "notes", "a trigger changes them")
		to.Exec(t, drop+fmt.Sprintf(trigger, condition))
		blocks, _, err := target.ListBlocks(ctx, operator.BlockQuery{})
		testkit.Must(t, err)
		testkit.Equal(t, "what the refusals have left", len(blocks)+to.Count(t, "notes")+to.Count(t, to.Table("audit"))+to.Count(t, to.Table("turns")), 0)

		// As an editor on Windows saves it.
		saved := zipped(append([]byte("\ufeff"), bytes.ReplaceAll(file, []byte("\n"), []byte(" \r\n\r\n"))...))
		report, err := target.ImportTenant(ctx, bytes.NewReader(saved), operator.ImportOptions{})
		testkit.Must(t, err)
		testkit.Says(t, fmt.Errorf("%v", report.Warnings), "not frozen", "secret")
		blocks, _, err = target.ListBlocks(ctx, operator.BlockQuery{})
		testkit.Equal(t, "blocks", []any{blocks, err}, []any{[]operator.Block{{Tenant: acme, Reason: "unpaid"}}, nil})
		is(t, tryImport(t, target, file), operator.ErrTenantExists)
		testkit.Equal(t, "notes", to.Count(t, "notes"), 3)
	})
}

func TestAnExportIsOneSnapshot(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newNode(t, s, newWorld())
		n.mustAdd(t, acme, "first", "")
		var file bytes.Buffer
		report, err := n.desk.ExportTenant(t.Context(), acme, &file, operator.ExportOptions{Progress: func(p operator.TenantProgress) { n.mustAdd(t, acme, p.Subject, "") }})
		testkit.Must(t, err)
		// A note, a result, an audit row, an event and a turn.
		testkit.Equal(t, "rows, and writes", []int64{report.Rows, n.counter(t, acme, callCounter)}, []int64{5, 6})
	})
}

func addAudit(t testing.TB, s testkit.Site, tenant string, n int, age time.Duration) {
	column, at := "at", any(time.Now().Add(-age))
	if s.IsSQLite() {
		column, at = "created_at", time.Now().Add(-age).UnixMicro()
	}
	s.Exec(t, `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < cast($2 AS integer))
		INSERT INTO `+s.Table("audit")+` (tenant, `+column+`, request_id, action, actor_kind, actor_id, resource_type, resource_id, outcome, code, changes, address_hash)
		SELECT cast($1 AS text), $3, 'r' || i, cast($1 AS text), 'user', 'ada', '', '', 'committed', '', '', '' FROM n`, tenant, n, at)
}

func TestASearchByTimeFindsItsWayPastImportedAuditRows(t *testing.T) {
	eachPair(t, func(t *testing.T, from, to testkit.Site) {
		addAudit(t, from, acme, 2100, 48*time.Hour)
		addAudit(t, to, globex, 2200, time.Hour)
		target := deskOf(t, to)
		testkit.Must(t, tryImport(t, target, export(t, deskOf(t, from), acme, false)))
		for want, q := range map[string]operator.AuditSearch{
			"r2200": {Action: globex, Since: time.Now().Add(-2 * time.Hour)},
			"r2100": {Tenant: acme, Until: time.Now().Add(-24 * time.Hour)},
		} {
			q.Limit, q.Patience = 1, time.Minute
			page, err := target.SearchAudit(t.Context(), q)
			testkit.Equal(t, "rows", []any{len(page.Rows), err}, []any{1, nil})
			testkit.Equal(t, "the newest", page.Rows[0].RequestID, want)
		}
	})
}

// BenchmarkMove reports each step's time, and the most live heap that its progress has seen.
func BenchmarkMove(b *testing.B) {
	for name, open := range map[string]func(testing.TB) testkit.Site{"postgres": testkit.Postgres, "sqlite": testkit.SQLite} {
		for _, rows := range []int{100_000, 1_000_000} {
			b.Run(fmt.Sprint(name, "/", rows), func(b *testing.B) {
				ctx, from, to := b.Context(), open(b), open(b)
				source, target, path := deskOf(b, from), deskOf(b, to), filepath.Join(b.TempDir(), "acme.jsonl")
				addNotes(b, from, acme, rows)
				measure := func(step string, do func(func(operator.TenantProgress)) (operator.TenantReport, error)) {
					var m runtime.MemStats
					most, began := uint64(0), time.Now()
					report, err := do(func(operator.TenantProgress) {
						runtime.GC()
						runtime.ReadMemStats(&m)
						most = max(most, m.HeapAlloc)
					})
					testkit.Equal(b, step, []any{report.Rows, err}, []any{int64(rows), nil})
					b.ReportMetric(time.Since(began).Seconds(), step+"-s")
					b.ReportMetric(float64(most)/(1<<20), step+"-MiB")
				}
				for b.Loop() {
					file, err := os.Create(path)
					testkit.Must(b, err)
					measure("export", func(p func(operator.TenantProgress)) (operator.TenantReport, error) {
						return source.ExportTenant(ctx, acme, file, operator.ExportOptions{Progress: p})
					})
					_, err = file.Seek(0, 0)
					testkit.Must(b, err)
					measure("import", func(p func(operator.TenantProgress)) (operator.TenantReport, error) {
						return target.ImportTenant(ctx, file, operator.ImportOptions{Progress: p})
					})
					measure("erase", func(p func(operator.TenantProgress)) (operator.TenantReport, error) {
						return target.EraseTenant(ctx, acme, operator.EraseOptions{Progress: p})
					})
					testkit.Must(b, file.Close())
				}
			})
		}
	}
}
