package tenancy

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/writegate/writegate/internal/store"
)

// layout is a catalog in which each table has its condition.
type layout struct {
	store.Catalog
	// groups has parents before their children.
	groups []store.TableGroup
	// followers are the gate's tables whose rows go with their turn, by From.
	followers map[string]bool
	// rivals are the foreign keys of tables whose rows can belong to a tenant through more than one.
	rivals []store.Reference
}

func readLayout(ctx context.Context, db store.TenantRows) (*layout, error) {
	catalog, err := db.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	l := &layout{Catalog: catalog, followers: map[string]bool{}}
	if err := l.followOwners(); err != nil {
		return nil, err
	}
	l.sort()
	return l, nil
}

func (l *layout) index(from string) int {
	return slices.IndexFunc(l.Tables, func(t store.Table) bool { return t.From == from })
}

// refersTo selects the rows whose foreign key leads to one of the tenant's.
func refersTo(r store.Reference, parent store.Table) string {
	return fmt.Sprintf("(%s) IN (SELECT %s FROM %s WHERE %s)", r.Columns, r.ParentColumns, parent.From, parent.Where)
}

// followOwners gives a table without a tenant column its condition, level by level.
func (l *layout) followOwners() error {
	for {
		found := l.nextLevel()
		if len(found) == 0 {
			break
		}
		for _, i := range slices.Sorted(maps.Keys(found)) {
			var conditions []string
			for _, r := range found[i] {
				conditions = append(conditions, refersTo(r, l.Tables[l.index(r.Parent)]))
			}
			t := &l.Tables[i]
			t.Where, l.followers[t.From] = "("+strings.Join(conditions, " OR ")+")", t.Gate
			if len(conditions) > 1 {
				l.rivals = append(l.rivals, found[i]...)
			}
		}
	}
	if i := slices.IndexFunc(l.Tables, func(t store.Table) bool { return t.Where == "" }); i >= 0 {
		return fmt.Errorf("the table %s has neither a tenant column nor a foreign key that leads to one", l.Tables[i].Name)
	}
	return nil
}

// nextLevel returns, by table, the foreign keys to tables that have their conditions. A table
// whose rows may lack all those parents waits for its others, unless they wait for it.
func (l *layout) nextLevel() map[int][]store.Reference {
	found, hasMore := map[int][]store.Reference{}, map[int]bool{}
	for _, r := range l.References {
		switch child, parent := l.index(r.Child), l.index(r.Parent); {
		case !r.Owns || child < 0 || parent < 0 || child == parent || l.Tables[child].Where != "":
		case l.Tables[parent].Where == "":
			hasMore[child] = true
		default:
			found[child] = append(found[child], r)
		}
	}
	ready := maps.Clone(found)
	maps.DeleteFunc(ready, func(i int, keys []store.Reference) bool {
		return hasMore[i] && !slices.ContainsFunc(keys, func(r store.Reference) bool { return r.Required })
	})
	if len(ready) == 0 {
		return found
	}
	return ready
}

// sort finds the strongly connected components, by Tarjan's method, which yields each after those that it refers to.
func (l *layout) sort() {
	parents := make([][]int, len(l.Tables))
	for _, r := range l.References {
		if child, parent := l.index(r.Child), l.index(r.Parent); child >= 0 && parent >= 0 {
			parents[child] = append(parents[child], parent)
		}
	}
	// depth is a table's place on the stack, from 1, and beyond any such once it is in a group.
	depth, done := make([]int, len(l.Tables)), len(l.Tables)+1
	var stack []int
	var visit func(int) int
	visit = func(i int) (lowest int) {
		if depth[i] > 0 {
			return depth[i]
		}
		stack = append(stack, i)
		depth[i], lowest = len(stack), len(stack)
		for _, parent := range parents[i] {
			lowest = min(lowest, visit(parent))
		}
		if lowest < depth[i] {
			return lowest
		}
		members := stack[lowest-1:]
		g := store.TableGroup{Cyclic: len(members) > 1 || slices.Contains(parents[i], i)}
		for _, member := range members {
			g.Tables, depth[member] = append(g.Tables, l.Tables[member]), done
		}
		l.groups, stack = append(l.groups, g), stack[:lowest-1]
		return done
	}
	for i := range l.Tables {
		visit(i)
	}
}

// moving returns the tables that move, parents first.
func (l *layout) moving() (tables []store.Table) {
	for _, g := range l.groups {
		tables = append(tables, g.Tables...)
	}
	return slices.DeleteFunc(tables, func(t store.Table) bool { return t.Stays })
}

// firstWithRows names a table in which the tenant has rows, if there is one. With
// onlyMoving it passes by those that an export leaves out, and the audit rows of refused
// calls, which anyone can cause under any name.
func (l *layout) firstWithRows(ctx context.Context, db store.TenantRows, onlyMoving bool) (string, error) {
	for _, t := range l.Tables {
		where := t.Where
		if onlyMoving {
			where = t.Moving()
		}
		if onlyMoving && isAudit(t) {
			where += " AND outcome NOT IN ('denied', 'failed')"
		}
		if l.followers[t.From] || onlyMoving && t.Stays {
			continue
		}
		if found, err := db.Any(ctx, t.From, where); found || err != nil {
			return label(t.Name, t.Gate), err
		}
	}
	return "", nil
}

func isAudit(t store.Table) bool { return t.Gate && t.Name == "audit" }

// outsiders describes the rows that refer to the tenant's and are not its own. An export
// lacks them, and erasing would fail on them, or change or delete them.
func (l *layout) outsiders(ctx context.Context, db store.TenantRows) (list []string, err error) {
	for _, r := range l.References {
		child, parent := l.index(r.Child), l.index(r.Parent)
		if parent < 0 || l.Tables[parent].Gate || child < 0 && r.Clears {
			continue
		}
		where := refersTo(r, l.Tables[parent])
		if child >= 0 {
			if l.Tables[child].Where == "("+where+")" {
				continue
			}
			where += " AND (" + l.Tables[child].Where + ") IS NOT TRUE"
		}
		found, err := db.Any(ctx, r.Child, where)
		if err != nil {
			return nil, err
		}
		if found {
			list = append(list, fmt.Sprintf("rows of %s refer to the tenant's in %s, but do not belong to it", r.ChildName, l.Tables[parent].Name))
		}
	}
	return slices.Compact(list), nil
}

// disputed describes the rows that are the tenant's by one foreign key, and another's by a
// second. An export has them, and erasing would take them from the other tenant.
func (l *layout) disputed(ctx context.Context, db store.TenantRows) (list []string, err error) {
	for _, r := range l.rivals {
		child, parent := l.Tables[l.index(r.Child)], l.Tables[l.index(r.Parent)]
		others := parent
		others.Where = "(" + parent.Where + ") IS FALSE" // A parent without a tenant is nobody's.
		found, err := db.Any(ctx, child.From, child.Where+" AND ("+refersTo(r, parent)+") IS FALSE AND "+refersTo(r, others))
		if err != nil {
			return nil, err
		}
		if found {
			list = append(list, fmt.Sprintf("rows of %s belong to the tenant, but through %s also to another", child.Name, parent.Name))
		}
	}
	return slices.Compact(list), nil
}

// gaps warns of the application's rows that the catalog does not cover.
func (l *layout) gaps() []string {
	switch {
	case len(l.Gaps) > 0, slices.ContainsFunc(l.Tables, func(t store.Table) bool { return !t.Gate }):
		return l.Gaps
	case l.Store == "sqlite":
		return []string{"this covers only the gate's records, since writegate_tenant_tables names none of the application's tables"}
	}
	return []string{"this covers only the gate's records, since none of the application's tables is protected"}
}

// label names a table for people.
func label(name string, gate bool) string {
	if gate {
		return "writegate." + name
	}
	return name
}
