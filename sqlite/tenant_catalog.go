package sqlite

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/writegate/writegate/internal/store"
)

const gatePrefix = "writegate_"

// stayingTables are the gate's tables in the data file whose rows are erased with their
// tenant, but do not move. So are all those in the control file.
var stayingTables = []string{"activity", "activity_totals", "audit_imports", "service_ticks"}

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// columnList puts prefix before each column.
func columnList(prefix string, columns []string) string {
	quoted := make([]string, len(columns))
	for i, column := range columns {
		quoted[i] = prefix + quote(column)
	}
	return strings.Join(quoted, ", ")
}

func gatherTexts(c *conn, query string, args ...any) ([]string, error) {
	return gather(c, query, args, func(text *string) []any { return []any{text} })
}

const (
	// tenantColumnTables lists the gate's tables in a file that have a column for the tenant.
	tenantColumnTables = `select t.name from sqlite_schema t where t.type = 'table' and t.name glob 'writegate_*' and t.name != 'writegate_frozen'
		and exists (select 1 from pragma_table_info(t.name) where name = 'tenant')`
	// tenantTables gives the application's tables, and then the gate's: with a tenant, or with a turn.
	tenantTables = `
		select coalesce(t.name, n.name), coalesce(n.tenant_column, ''), false as gate, t.name is not null, coalesce(t.wr, false)
		from writegate_tenant_tables n left join pragma_table_list t
			on n.name = t.name and t.schema = 'main' and t.type in ('table', 'virtual') and t.name not glob 'writegate_*'
		union all
		select t.name, iif(t.name in (` + tenantColumnTables + `), 'tenant', ''), true, true, t.wr from pragma_table_list t
		where t.schema = 'main' and t.name glob 'writegate_*' and (t.name in (` + tenantColumnTables + `)
			or exists (select 1 from pragma_foreign_key_list(t.name) where "table" = 'writegate_turns'))
		order by gate, 1`
	// A foreign key that names no columns leads to the primary key.
	foreignKeys = `
		select t.name, p.name, k.on_delete like 'SET %', min((select "notnull" from pragma_table_xinfo(t.name) where name = k."from" collate nocase)),
			group_concat(format('"%w"', k."from") order by k.seq),
			group_concat(format('"%w"', coalesce(k."to", (select name from pragma_table_info(p.name) where pk = k.seq + 1))) order by k.seq)
		from sqlite_schema t, pragma_foreign_key_list(t.name) k, sqlite_schema p
		where t.type = 'table' and p.type = 'table' and p.name = k."table" collate nocase group by t.name, k.id order by t.name, k.id`
)

// namedTable is a row of tenantTables.
type namedTable struct {
	name, tenantColumn         string
	gate, exists, withoutRowid bool
}

func (r *tenantRows) Catalog(context.Context) (catalog store.Catalog, err error) {
	catalog.Store = "sqlite"
	named, err := gather(r.conn, tenantTables, nil, func(n *namedTable) []any {
		return []any{&n.name, &n.tenantColumn, &n.gate, &n.exists, &n.withoutRowid}
	})
	if err != nil {
		return catalog, err
	}
	for _, n := range named {
		t, err := describe(r.conn, n)
		if err != nil {
			return catalog, err
		}
		catalog.Tables = append(catalog.Tables, t)
	}
	catalog.References, err = gather(r.conn, foreignKeys, nil, func(k *store.Reference) []any {
		return []any{&k.ChildName, &k.Parent, &k.Clears, &k.Required, &k.Columns, &k.ParentColumns}
	})
	for i := range catalog.References {
		k := &catalog.References[i]
		k.Child, k.Parent, k.Owns = quote(k.ChildName), quote(k.Parent), true
	}
	// A trigger adds a row for each step of an effect, which Load then replaces.
	catalog.References = append(catalog.References, store.Reference{Child: quote(effectsTable), Parent: quote("writegate_turn_steps")})
	return catalog, err
}

const effectsTable = "writegate_turn_effects"

func describe(c *conn, n namedTable) (t store.Table, err error) {
	if !n.exists {
		return t, fmt.Errorf("sqlite: writegate_tenant_tables names %q, which is none of the application's tables", n.name)
	}
	t = store.Table{Name: n.name, Gate: n.gate, From: quote(n.name), Into: quote(n.name), Order: "_rowid_", Key: "_rowid_"}
	// The gate's serial numbers are its keys of the type integer that stand alone.
	if t.Columns, err = gatherTexts(c, `select name from pragma_table_info(?1)
		where not (?2 and pk = 1 and type = 'INTEGER' and (select max(pk) from pragma_table_info(?1)) = 1) order by cid`, n.name, n.gate); err != nil {
		return t, err
	}
	// A full-text table has no key but its rowid, by which it is usually joined to the rows that it indexes.
	fullText, err := c.get(`select 1 from sqlite_schema where name = ? and sql like 'create virtual table%using%fts%(%'`, []any{n.name}, new(int))
	if err != nil {
		return t, err
	}
	if fullText {
		t.Columns = append(t.Columns, "rowid")
	}
	if n.withoutRowid {
		key, err := gatherTexts(c, `select name from pragma_table_info(?) where pk > 0 order by pk`, n.name)
		if err != nil {
			return t, err
		}
		t.Order, t.Key = "", columnList("", key)
	}
	if n.gate {
		t.Name = strings.TrimPrefix(n.name, gatePrefix)
		t.Stays = slices.Contains(stayingTables, t.Name)
	}
	if n.tenantColumn == "" {
		return t, nil
	}
	// SQLite would take the name of a missing column for a string.
	found, err := c.get(`select 1 from pragma_table_xinfo(?) where name = ? collate nocase`, []any{n.name, n.tenantColumn}, new(int))
	if err == nil && !found {
		err = fmt.Errorf("sqlite: writegate_tenant_tables names the column %q, which the table %q lacks", n.tenantColumn, n.name)
	}
	match := `= ?1`
	if !n.gate {
		match = `in (?1, cast(?1 as integer), cast(?1 as blob))` // A column keeps these as they were bound, unless its type converts them.
	}
	// The first half can use an index. But to it 07 may be 7, and ACME acme.
	t.Where = fmt.Sprintf(`%s %s and cast(%[1]s as text) = ?1 collate binary`, quote(n.tenantColumn), match)
	return t, err
}
