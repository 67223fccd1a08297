package tenancy

import (
	"context"
	"fmt"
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
		found := map[int][]string{}
		for _, r := range l.References {
			child, parent := l.index(r.Child), l.index(r.Parent)
			if r.Owns && child >= 0 && parent >= 0 && l.Tables[child].Where == "" && l.Tables[parent].Where != "" {
				found[child] = append(found[child], refersTo(r, l.Tables[parent]))
			}
		}
		if len(found) == 0 {
			break
		}
		for i, conditions := range found {
			t := &l.Tables[i]
			t.Where, l.followers[t.From] = "("+strings.Join(conditions, " OR ")+")", t.Gate
		}
	}
	if i := slices.IndexFunc(l.Tables, func(t store.Table) bool { return t.Where == "" }); i >= 0 {
		return fmt.Errorf("the table %s has neither a tenant column nor a foreign key that leads to one", l.Tables[i].Name)
	}
	return nil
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

// lacksApplication returns a warning if only the gate's tables are known.
func (l *layout) lacksApplication() []string {
	switch {
	case slices.ContainsFunc(l.Tables, func(t store.Table) bool { return !t.Gate }):
		return nil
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
