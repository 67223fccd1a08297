package postgres

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/writegate/writegate/internal/store"
)

// tenantLoad implements store.TenantLoad. It copies the rows into temporary tables first. So
// the whole file is checked before any row is locked, and tables that refer to each other
// can be filled by one statement.
type tenantLoad struct {
	*tenantRows
	// staged is by Table.Into.
	staged map[string]stagedTable
	rows   int64
}

type stagedTable struct {
	name    string
	columns []string
}

func (s *pgStore) LoadTenant(ctx context.Context, tenant string, fn func(store.TenantLoad) error) error {
	return s.inTenant(ctx, beginControl, tenant, func(r *tenantRows) error {
		// The second of two imports must find the first one's rows.
		var b pgx.Batch
		b.Queue(s.sql(`SELECT pg_advisory_xact_lock(hashtextextended('writegate import @schema@ ' || $1::text, 0))`), tenant)
		if err := r.send(ctx, &b); err != nil {
			return err
		}
		return fn(&tenantLoad{tenantRows: r, staged: map[string]stagedTable{}})
	})
}

// run is for statements that are not worth preparing.
func (l *tenantLoad) run(ctx context.Context, script string) error {
	return l.explain(ctx, l.conn.PgConn().Exec(ctx, script).Close())
}

// explain leaves out the server's detail, which quotes the row.
func (l *tenantLoad) explain(ctx context.Context, err error) error {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && (e.Code == "23505" || e.Code == "23P01") {
		return fmt.Errorf("%w: %s.%s already has a row with the same value of the key %s", store.ErrCollision, e.SchemaName, e.TableName, e.ConstraintName)
	}
	return failure(ctx, l.conn, err)
}

func (l *tenantLoad) Load(ctx context.Context, t store.Table, next func() ([]any, error)) error {
	stage, columns := fmt.Sprintf("pg_temp.writegate_import_%d", len(l.staged)), columnList(t.Columns)
	l.staged[t.Into] = stagedTable{stage, t.Columns}
	create := `CREATE TEMPORARY TABLE ` + stage + ` ON COMMIT DROP AS SELECT ` + columns + ` FROM ` + t.From + ` WITH NO DATA`
	if t.Order != "" {
		create += `; ALTER TABLE ` + stage + ` ADD ` + t.Order + ` bigint GENERATED ALWAYS AS IDENTITY`
	}
	if err := l.run(ctx, create); err != nil {
		return err
	}
	source := &copyText{next: next}
	tag, err := l.conn.PgConn().CopyFrom(ctx, source, `COPY `+stage+` (`+columns+`) FROM STDIN`)
	l.rows += tag.RowsAffected()
	return cmp.Or(source.err, l.explain(ctx, err))
}

// copyText gives rows in the text format of COPY.
type copyText struct {
	next func() ([]any, error)
	text bytes.Buffer
	done bool
	err  error
}

var copyEscapes = strings.NewReplacer(`\`, `\\`, "\t", `\t`, "\n", `\n`, "\r", `\r`)

func (c *copyText) Read(p []byte) (int, error) {
	for !c.done && c.err == nil && c.text.Len() < len(p) {
		c.err = c.addRow()
	}
	switch {
	case c.err != nil:
		return 0, c.err
	case c.text.Len() == 0:
		return 0, io.EOF
	}
	return c.text.Read(p)
}

func (c *copyText) addRow() error {
	row, err := c.next()
	if c.done = row == nil; c.done || err != nil {
		return err
	}
	for i, value := range row {
		if i > 0 {
			c.text.WriteByte('\t')
		}
		switch v := value.(type) {
		case nil:
			c.text.WriteString(`\N`)
		case string:
			_, _ = copyEscapes.WriteString(&c.text, v)
		default:
			return fmt.Errorf("%w: for PostgreSQL each value is a string or null", store.ErrRejected)
		}
	}
	return c.text.WriteByte('\n')
}

// raiseSequencesSQL finds those of identity columns, and those in a column's default.
const raiseSequencesSQL = `
SELECT @schema@.raise_sequence(counter, $2::text::regclass, a.attname)
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid, LATERAL (
	SELECT pg_get_serial_sequence($1::text, a.attname)::regclass WHERE a.attidentity <> ''
	UNION
	SELECT s.seqrelid FROM pg_attrdef f JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid AND d.refclassid = 'pg_class'::regclass
	JOIN pg_sequence s ON s.seqrelid = d.refobjid WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum) used (counter)
WHERE a.attrelid = $1::text::regclass AND a.attname = ANY ($3::text[])
	AND coalesce(nullif(t.typbasetype, 0), t.oid) = ANY ('{int2,int4,int8,numeric}'::regtype[])`

// manyRows is the size from which a nested loop that was planned for a few rows would not end.
const manyRows = 10_000

// Place raises the sequences first: another tenant that drew one of these ids meanwhile
// would wait for this commit, and then fail.
func (l *tenantLoad) Place(ctx context.Context, groups []store.TableGroup) error {
	var b pgx.Batch
	// The plans that check foreign keys may be from when their tables were empty.
	script := []string{`DISCARD PLANS`}
	b.Queue(l.store.sql(`DELETE FROM @schema@.idempotency WHERE tenant = $1::text AND NOT completed`), l.tenant)
	for _, g := range groups {
		var inserts []string
		for _, t := range g.Tables {
			stage, ok := l.staged[t.Into]
			if !ok {
				continue
			}
			b.Queue(l.store.sql(raiseSequencesSQL), t.Into, stage.name, stage.columns)
			insert := fmt.Sprintf(`INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %[2]s FROM %s`, t.Into, columnList(stage.columns), stage.name)
			if t.Order != "" {
				insert += ` ORDER BY ` + t.Order
			}
			inserts = append(inserts, insert)
		}
		if len(inserts) > 1 {
			for i, insert := range inserts {
				inserts[i] = fmt.Sprintf(`added%d AS (%s)`, i, insert)
			}
			inserts = []string{`WITH ` + strings.Join(inserts, ", ") + ` SELECT`}
		}
		script = append(script, inserts...)
	}
	if script = append(script, `SET CONSTRAINTS ALL IMMEDIATE`); l.rows > manyRows {
		script = append(script, `SET LOCAL enable_nestloop = off`) // The statistics know none of these rows.
	}
	if err := l.send(ctx, &b); err != nil {
		return err
	}
	return l.run(ctx, strings.Join(script, ";\n"))
}

const noteAuditImportSQL = `
INSERT INTO @schema@.audit_imports SELECT tenant, max(id), min(at), clock_timestamp() FROM @schema@.audit WHERE tenant = $1::text GROUP BY tenant
ON CONFLICT (tenant) DO UPDATE SET last_id = excluded.last_id, oldest_at = excluded.oldest_at, imported_at = excluded.imported_at`

// Commit takes the locks that all tenants share in the flight of its COMMIT.
func (l *tenantLoad) Commit(ctx context.Context, f store.TenantFacts, row store.Audit) error {
	var b pgx.Batch
	s := l.store
	b.Queue(mustFlush)
	b.Queue(s.sql(noteAuditImportSQL), l.tenant)
	b.Queue(s.sql(appendAuditSQL), store.NoTenant, auditFields(&row))
	if block := f.Block; block != nil {
		b.Queue(s.sql(setRuleSQL), string(block.Kind), block.Subject, (*string)(nil), block.Reason, orNull(block.Until), false)
	}
	// A lease that still has its row does not look at the floor.
	b.Queue(s.sql(`UPDATE @schema@.leases SET token = $2::bigint WHERE tenant = $1::text AND token < $2::bigint`), l.tenant, f.TokenFloor)
	b.Queue(s.sql(`UPDATE @schema@.token_floor SET token = $1::bigint WHERE token < $1::bigint`), f.TokenFloor)
	s.queueSkipTicks(&b, f.ChannelFloor)
	b.Queue("COMMIT")
	err := s.firstTrip(ctx, l.conn, func() error { return l.conn.SendBatch(ctx, &b).Close() })
	if err != nil && !savedNothing(err, true) {
		return fmt.Errorf("%w; import again, which is refused if the tenant has arrived: %w", store.ErrCommitUnknown, err)
	}
	return err
}
