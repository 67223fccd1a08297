package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// policyRow is a row of policy.sql.
type policyRow struct {
	Table           uint32
	Object, Command string
	Permissive      bool
	Roles           []int64
	Using, Check    string
	Comment         *string
	// Exposed is true if the role reaches the table, and it is not marked as shared.
	Exposed bool
	// Guard is the statement that protects the table anew, if its tenant column is known.
	GateSchema, Guard string
	// Ours is true for the two policies that Guard makes.
	Ours         bool
	TableName    string
	TableComment *string
	Enabled      bool
	// Privileges are the role's on the table. Inherited is false if the policy applies only after SET ROLE.
	Privileges []string
	Inherited  bool
	Links      []link
}

// policy is a policy that applies to the restricted role, with its two clauses read.
type policy struct {
	policyRow
	using, check clause
}

// examinePolicies learns each table's tenant column from its policies, and
// reports those that admit more.
func (e *doctorRun) examinePolicies(ctx context.Context) error {
	rows, err := askFile[policyRow](ctx, e, "policy")
	if err != nil {
		return err
	}
	e.known.Tenants = map[uint32]string{}
	tables := map[uint32][]policy{}
	var order []uint32
	for _, row := range rows {
		p := policy{row, readClause(row.Using, row.GateSchema), readClause(cmp.Or(row.Check, row.Using), row.GateSchema)}
		if tables[p.Table] == nil {
			order = append(order, p.Table)
		}
		tables[p.Table] = append(tables[p.Table], p)
		if column := cmp.Or(e.known.Tenants[p.Table], p.using.column, p.check.column); column != "" {
			e.known.Tenants[p.Table] = column
		}
	}
	e.followParents(order, tables)
	for _, table := range order {
		if !tables[table][0].Exposed {
			continue
		}
		column := cmp.Or(e.known.Tenants[table], e.known.Children[table])
		for _, p := range tables[table] {
			e.checkPolicy(p, tables[table], column)
		}
		e.checkHidden(tables[table], column)
	}
	return nil
}

// followParents finds the tables without a tenant column whose policy asks for a row
// of a parent that is itself tied to the tenant. The link then stands for the tenant.
func (e *doctorRun) followParents(order []uint32, tables map[uint32][]policy) {
	e.known.Children = map[uint32]string{}
	for known := -1; known < len(e.known.Children); {
		known = len(e.known.Children)
		for _, table := range order {
			follow := func(c *clause, text string, links []link) {
				l, ok := readLink(text, links)
				if ok && e.known.Tenants[table] == "" && cmp.Or(e.known.Tenants[l.Parent], e.known.Children[l.Parent]) != "" {
					*c = clause{column: l.Column}
					e.known.Children[table] = cmp.Or(e.known.Children[table], l.Column)
				}
			}
			for i := range tables[table] {
				p := &tables[table][i]
				follow(&p.using, p.Using, p.Links)
				follow(&p.check, cmp.Or(p.Check, p.Using), p.Links)
			}
		}
	}
}

// checkHidden reports the commands for which a table's policies keep a tenant from its own rows.
func (e *doctorRun) checkHidden(policies []policy, column string) {
	table := policies[0]
	// The check "table" reports these.
	if !table.Enabled || !slices.ContainsFunc(policies, func(p policy) bool { return p.Permissive }) {
		return
	}
	var missing, narrow []string
	for _, command := range []struct{ word, letter string }{{"SELECT", "r"}, {"INSERT", "a"}, {"UPDATE", "w"}, {"DELETE", "d"}} {
		if !slices.Contains(table.Privileges, command.word) {
			continue
		}
		var admitted bool
		var partial []string
		for _, p := range policies {
			if !p.Inherited || p.Command != "*" && p.Command != command.letter {
				continue
			}
			switch hides := p.hides(command.word, column); {
			case p.Permissive && !hides:
				admitted = true
			case !hides:
			case strings.Contains(orEmpty(p.Comment), "writegate:reviewed"):
				admitted = admitted || p.Permissive
			case p.Permissive:
				partial = append(partial, p.Object)
			default:
				narrow = append(narrow, p.Object)
			}
		}
		if !admitted && partial == nil {
			missing = append(missing, command.word)
		} else if !admitted {
			narrow = append(narrow, partial...)
		}
	}
	s := suspect{Object: table.TableName, Target: new("TABLE " + table.TableName), Comment: table.TableComment}
	var risks []string
	if missing != nil {
		risks = append(risks, "no policy admits the restricted role's "+strings.Join(missing, ", ")+", which therefore fails or finds no rows")
		s.Choices = append(s.Choices, choice("Protect it. A tenant can then read and write all of its own rows.", table.Guard))
	}
	slices.Sort(narrow)
	for _, name := range slices.Compact(narrow) {
		risks = append(risks, "the policy "+name+" asks for more than the tenant, so it can keep a tenant from its own rows")
		s.Choices = append(s.Choices, choice("Drop that policy, or limit it to other roles. Its rule then stops holding, and the table needs protect if it has no other.",
			"DROP POLICY "+name+";"))
	}
	if s.Risk = strings.Join(risks, "; "); s.Risk != "" {
		e.report("hidden", s)
	}
}

// hides reports whether p leaves out some of a tenant's rows from a command. A permissive
// policy that is not tied to the tenant is reported as a leak instead.
func (p policy) hides(command, column string) bool {
	hides := func(c clause, text string) bool {
		if c.absent || text == "true" {
			return c.absent && p.Permissive
		}
		return c.never || c.partial || !p.Permissive && (c.column == "" || c.column != column)
	}
	return command != "INSERT" && hides(p.using, p.Using) ||
		(command == "INSERT" || command == "UPDATE") && hides(p.check, cmp.Or(p.Check, p.Using))
}

func (e *doctorRun) checkPolicy(p policy, siblings []policy, column string) {
	s := suspect{Object: p.Object, Target: new("POLICY " + p.Object), Comment: p.Comment}
	if flaw := p.flaw(siblings, column); flaw != "" {
		s.Failure, s.Risk = true, flaw
		drop := "DROP POLICY " + p.Object + ";"
		soundLeft := slices.ContainsFunc(siblings, func(q policy) bool { return q.Permissive && q.flaw(nil, column) == "" })
		if (p.Ours || !soundLeft) && p.Guard != "" {
			drop += "\n" + p.Guard
		}
		s.Choices = [][]*string{
			choice("Drop it. Every role loses the rows that only this policy shows it, so a service that relies on it is locked out.", drop),
			choice("Limit it, with ALTER POLICY and TO, to the roles that need it. Actions then reach only what the other policies show.", ""),
		}
	} else if p.using.subquery || p.check.subquery {
		s.Risk = "its subquery can read rows that another transaction has just changed, and admit what is no longer allowed"
		s.Choices = [][]*string{choice("Lock the rows that it reads, with FOR SHARE. Their writers then wait for its readers.", "")}
	} else {
		return
	}
	e.report("policy", s)
}

// flaw says how p lets in another tenant's rows, or is empty.
func (p policy) flaw(siblings []policy, column string) string {
	if !p.Permissive {
		return ""
	}
	for _, part := range []struct {
		name, effect string
		of           func(policy) clause
	}{
		{"USING", "reach", func(q policy) clause { return q.using }},
		{"WITH CHECK", "write", func(q policy) clause { return q.check }},
	} {
		c := part.of(p)
		narrowed := slices.ContainsFunc(siblings, func(q policy) bool { return q.narrows(p) && part.of(q).confines(column) })
		if !c.absent && !c.confines(column) && !narrowed {
			return fmt.Sprintf("its %s %s, and permissive policies are ORed, so a query can %s rows that are not its tenant's",
				part.name, cmp.Or(c.flaw, "does not tie rows to the tenant"), part.effect)
		}
	}
	return ""
}

// narrows reports whether p is ANDed in wherever q applies. Role 0 is PUBLIC.
func (p policy) narrows(q policy) bool {
	spared := func(role int64) bool { return !slices.Contains(p.Roles, role) }
	return !p.Permissive && (p.Command == "*" || p.Command == q.Command) && (!spared(0) || !slices.ContainsFunc(q.Roles, spared))
}
