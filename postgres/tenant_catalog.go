package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/store"
)

// stayingTables are the gate's tables whose rows are erased with their tenant, but do not move.
var stayingTables = []string{
	"activity", "activity_totals", "audit_imports", "heartbeats", "leases", "live_events", "rate_buckets", "revisions", "service_ticks", "turn_arrivals", "turn_slow_steps",
}

// relationSQL names the table c in a query: a partitioned one with its partitions, and any other without its children.
const relationSQL = `concat(CASE c.relkind WHEN 'r' THEN 'ONLY ' END, c.oid::regclass)`

// tenantTablesSQL lists the tables with policies. Gate is true only for those that have the column tenant.
const tenantTablesSQL = `
SELECT json_build_object('ID', c.oid::bigint, 'Gate', gate, 'From', ` + relationSQL + `, 'Into', c.oid::regclass::text,
	'Name', CASE WHEN gate THEN c.relname ELSE c.oid::regclass::text END,
	'Ancestors', ARRAY(SELECT relid::oid::bigint FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid),
	'Columns', ARRAY(SELECT attname FROM pg_attribute
		WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND (attidentity = '' OR NOT gate) ORDER BY attnum),
	'Order', (SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = c.oid AND attidentity <> '' AND gate),
	'TenantColumn', CASE WHEN gate THEN 'tenant' WHEN c.oid IN (SELECT @schema@.protected_tables()) THEN (
		SELECT min(quote_ident(a.attname)) FROM pg_policy p
		JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refclassid = 'pg_class'::regclass AND d.refobjid = c.oid
		JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid
		WHERE p.polrelid = c.oid AND p.polname = 'writegate_tenant' HAVING count(DISTINCT a.attname) = 1) END,
	'Protected', c.oid IN (SELECT @schema@.protected_tables()),
	'Clauses', ARRAY(SELECT pg_get_expr(polqual, polrelid) FROM pg_policy WHERE polrelid = c.oid AND polqual IS NOT NULL AND NOT gate
		ORDER BY polcmd NOT IN ('*', 'd'), polcmd = 'r', polname),
	'Shared', strpos(obj_description(c.oid, 'pg_class'), 'writegate:shared') > 0,
	'Hidden', row_security_active(c.oid) AND (
		NOT EXISTS (SELECT FROM unnest(@schema@.owner_policy_roles(c.oid)) r WHERE r = 0 OR pg_has_role(r, 'USAGE'))
		OR EXISTS (SELECT FROM pg_policy p, unnest(p.polroles) r WHERE p.polrelid = c.oid AND NOT p.polpermissive AND (r = 0 OR pg_has_role(r, 'USAGE')))))
FROM pg_class c, LATERAL (SELECT c.oid IN (SELECT @schema@.gate_tables())) own (gate)
WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND CASE WHEN gate
	THEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'tenant')
	ELSE EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid) END
ORDER BY gate, c.oid::regclass::text COLLATE "C"`

const referencesSQL = `
SELECT json_build_object('ChildID', k.conrelid::bigint, 'ParentID', k.confrelid::bigint, 'ChildName', c.oid::regclass::text, 'Child', ` + relationSQL + `,
	'ParentName', k.confrelid::regclass::text, 'Clears', k.confdeltype IN ('n', 'd'), 'Cascades', k.confdeltype = 'c', 'Required', bool_and(ours.attnotnull),
	'Columns', string_agg(quote_ident(ours.attname), ', ' ORDER BY place), 'ParentColumns', string_agg(quote_ident(theirs.attname), ', ' ORDER BY place))
FROM pg_constraint k JOIN pg_class c ON c.oid = k.conrelid, unnest(k.conkey, k.confkey) WITH ORDINALITY pair (our, their, place), pg_attribute ours, pg_attribute theirs
WHERE k.contype = 'f' AND k.conparentid = 0 AND has_table_privilege(c.oid, 'SELECT')
	AND (ours.attrelid, ours.attnum) = (k.conrelid, our) AND (theirs.attrelid, theirs.attnum) = (k.confrelid, their)
GROUP BY k.oid, c.oid ORDER BY c.oid::regclass::text COLLATE "C", k.conname`

type tableRow struct {
	store.Table
	ID        uint32
	Ancestors []uint32
	// TenantColumn is quoted.
	TenantColumn string
	// Clauses begins with those that let a tenant delete: it may read rows that are another's.
	Clauses []string
	// Hidden says that the policies may keep rows from this connection.
	Protected, Shared, Hidden bool
	// owned says that it belongs to the tenant through a foreign key.
	owned bool
}

func (t *tableRow) ofTenants() bool { return t != nil && (t.TenantColumn != "" || t.owned) }

// gap describes the rows that a policy gives to a tenant, and that a move or an erasure passes by.
func (t *tableRow) gap(gateSchema string) string {
	for _, text := range t.Clauses {
		switch column := readClause(text, gateSchema).column; {
		case t.Shared:
		case column != "" && column != t.TenantColumn:
			return fmt.Sprintf("this covers the rows of %s by their %s, and not those that a policy shows the tenant by their %s", t.Name, t.TenantColumn, column)
		case !t.ofTenants() && (strings.Contains(text, "current_tenant") || strings.Contains(text, "writegate.tenant")):
			return fmt.Sprintf("this does not cover %s, whose policy uses the tenant in a form that is not recognised; protect it, or mark it writegate:shared", t.Name)
		}
	}
	return ""
}

type referenceRow struct {
	store.Reference
	ChildID, ParentID uint32
	ParentName        string
	Cascades          bool
}

// Catalog takes for a table of tenants' rows what Doctor does: one whose policy compares a
// column with the tenant, or asks for a row of such a table.
func (r *tenantRows) Catalog(ctx context.Context) (store.Catalog, error) {
	var (
		tables     []tableRow
		references []referenceRow
		gateSchema string
		b          pgx.Batch
	)
	// Names and clauses are printed in full. The application's triggers need their own path back.
	b.Queue(`SAVEPOINT catalog`)
	b.Queue(`SELECT set_config('search_path', 'pg_catalog, pg_temp', true), set_config('quote_all_identifiers', 'off', true)`)
	b.Queue(`SELECT quote_ident($1::text)`, r.store.name).QueryRow(into(&gateSchema))
	b.Queue(r.store.sql(tenantTablesSQL)).Query(gather(&tables, func(t *tableRow) []any { return []any{t} }))
	b.Queue(referencesSQL).Query(gather(&references, func(k *referenceRow) []any { return []any{k} }))
	b.Queue(`ROLLBACK TO catalog`)
	b.Queue(`RELEASE catalog`)
	if err := r.send(ctx, &b); err != nil {
		return store.Catalog{}, err
	}
	byID := map[uint32]*tableRow{}
	for i := range tables {
		t := &tables[i]
		byID[t.ID] = t
		for _, text := range t.Clauses {
			t.TenantColumn = cmp.Or(t.TenantColumn, readClause(text, gateSchema).column)
		}
	}
	markOwners(byID, references)
	// A partition goes with its table.
	whole := func(id uint32) *tableRow {
		t := byID[id]
		if t != nil {
			for _, ancestor := range t.Ancestors {
				if byID[ancestor].ofTenants() {
					t = byID[ancestor]
				}
			}
		}
		return t
	}
	catalog := store.Catalog{Store: "postgres"}
	for _, k := range references {
		if child := whole(k.ChildID); child.ofTenants() {
			k.Child = child.From
		}
		if parent := whole(k.ParentID); parent.ofTenants() {
			k.Parent = parent.From
			catalog.References = append(catalog.References, k.Reference)
		}
	}
	for i, t := range tables {
		if gap := tables[i].gap(gateSchema); gap != "" && whole(t.ID).ID == t.ID {
			catalog.Gaps = append(catalog.Gaps, gap)
		}
	}
	tables = slices.DeleteFunc(slices.Clone(tables), func(t tableRow) bool { return whole(t.ID).ID != t.ID || !t.ofTenants() && !t.Protected })
	err := r.describe(ctx, &catalog, tables)
	return catalog, err
}

// markOwners finds the foreign keys through which rows belong to a tenant, at any depth.
func markOwners(tables map[uint32]*tableRow, references []referenceRow) {
	for more := true; more; {
		more = false
		for i, k := range references {
			child := tables[k.ChildID]
			if child == nil || k.Owns || !tables[k.ParentID].ofTenants() {
				continue
			}
			asksForParent := func(text string) bool {
				_, ok := readLink(text, []link{{ParentName: k.ParentName, Key: k.ParentColumns, Column: k.Columns}})
				return ok
			}
			// The gate's have a tenant column, but their indexes begin with the turn.
			if child.Gate && k.Cascades || child.TenantColumn == "" && slices.ContainsFunc(child.Clauses, asksForParent) {
				references[i].Owns, child.owned, more = true, true, true
			}
		}
	}
}

// describe adds the tables to the catalog, with their conditions.
func (r *tenantRows) describe(ctx context.Context, catalog *store.Catalog, tables []tableRow) error {
	var b pgx.Batch
	catalog.Tables = make([]store.Table, len(tables))
	for i, row := range tables {
		if row.Hidden {
			return fmt.Errorf("postgres: the policies of %s bind the owner too, and may hide some of the tenant's rows; "+
				"take FORCE ROW LEVEL SECURITY off it for this, or connect as its owner or as a role with BYPASSRLS", row.Into)
		}
		t := &catalog.Tables[i]
		*t = row.Table
		t.Stays = t.Gate && slices.Contains(stayingTables, t.Name)
		switch {
		case row.owned, row.TenantColumn == "":
		case !t.Gate:
			b.Queue(r.store.sql(`SELECT @schema@.tenant_condition($1::text::regclass, (parse_ident($2::text))[1]::name)`), t.Into, row.TenantColumn).QueryRow(into(&t.Where))
		case t.Name == "turns":
			t.Where = "tenant = " + literal(r.tenant) + " AND seq > 0" // As the index turns_tenant needs it.
		case t.Name == "idempotency":
			t.Where, t.Moves = "tenant = "+literal(r.tenant), "completed"
		default:
			t.Where = "tenant = " + literal(r.tenant)
		}
	}
	return r.send(ctx, &b)
}
