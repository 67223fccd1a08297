package postgres

import (
	"cmp"
	"fmt"
	"strings"
)

// suspect is a finding, unless its object's comment accepts it.
type suspect struct {
	Failure      bool
	Object, Risk string
	// Remedy is advice, or a statement that changes nothing for the service. It takes the place of Choices.
	Remedy string
	// Choices holds pairs: what to do and what that costs, then its SQL if there is any.
	// A pair without the first does not apply.
	Choices [][]*string
	// Target is the object as COMMENT ON names it, or nil if no mark can accept it.
	Target, Comment *string
}

func choice(text, sql string) []*string { return []*string{&text, &sql} }

// markFor gives the word that accepts a check's finding, and what accepting it means.
// Where several checks look at one object, each has a word of its own.
func markFor(check string) (mark, cost string) {
	switch check {
	case "table", "view", "unguardable":
		return "writegate:shared", "Declare that all tenants share it. Each keeps reaching every row that it shows."
	case "key":
		return "writegate:reviewed", "Keep it across tenants, and declare that. Upserts keep working, and a tenant can learn that a value is taken."
	case "create", "default-privileges", "privilege", "owner", "reader", "hidden", "rows":
		return "writegate:accept-" + check, "Declare that this is intended. Nothing changes, and the risk stays."
	}
	return "writegate:reviewed", "Declare that this is intended. Nothing changes, and the risk stays."
}

func (e *doctorRun) report(check string, s suspect) {
	if s.Target != nil {
		mark, cost := markFor(check)
		comment := orEmpty(s.Comment)
		if strings.Contains(comment, mark) {
			return
		}
		s.Choices = append(s.Choices, choice(cost, fmt.Sprintf("COMMENT ON %s IS %s;", *s.Target, literal(strings.TrimSpace(comment+" "+mark)))))
	}
	f := Finding{Warning, check, s.Object, s.Risk, cmp.Or(s.Remedy, listChoices(s.Choices))}
	if s.Failure {
		f.Severity = Failure
	}
	e.findings = append(e.findings, f)
}

// choiceIndent sets a choice's SQL apart from its text.
const choiceIndent = "--      "

func listChoices(choices [][]*string) string {
	text, number := advice("This is yours to decide, so nothing here runs as it stands."), 0
	for _, c := range choices {
		if c[0] == nil {
			continue
		}
		number++
		text += "\n" + advice(fmt.Sprintf("%d. %s", number, *c[0]))
		if sql := orEmpty(c[1]); sql != "" {
			text += "\n" + commentOut(choiceIndent, sql)
		}
	}
	return text
}

func advice(text string) string { return commentOut("-- ", text) }

// commentOut makes an SQL comment of text. A line break in a name must not end it.
func commentOut(prefix, text string) string {
	return prefix + strings.NewReplacer("\n", "\n"+prefix, "\r", "\r"+prefix).Replace(text)
}

func orEmpty(text *string) string { return *cmp.Or(text, new("")) }
