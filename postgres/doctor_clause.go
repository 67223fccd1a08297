package postgres

import (
	"cmp"
	"regexp"
	"strings"
)

// clause is what a policy's USING or WITH CHECK proves. It is read from the text
// that the server prints, where every operator has its own parentheses. What is
// not recognised proves nothing.
type clause struct {
	// absent is a clause that the policy lacks, and never the constant false.
	absent, never bool
	// column is compared with the tenant; flaw says what is wrong with the comparison.
	column, flaw string
	subquery     bool
	// partial is a clause that has further conditions, and so leaves out some of the tenant's rows.
	partial bool
}

func (c clause) confines(column string) bool {
	return c.never || c.column != "" && c.column == column && c.flaw == ""
}

const (
	sqlName    = `(?:[a-z_][a-z0-9_]*|(?:"[^"]*")+)`
	rawSetting = `current_setting\('writegate\.tenant'::text(?:, (?:true|false))?\)`
)

var (
	quotedText   = regexp.MustCompile(`'[^']*'|"[^"]*"`)
	columnName   = regexp.MustCompile(`^` + sqlName + `$`)
	bareSetting  = regexp.MustCompile(`^` + rawSetting + `$`)
	emptyIsNull  = regexp.MustCompile(`^NULLIF\(` + rawSetting + `, ''::text\)$`)
	tenantCall   = regexp.MustCompile(`^\.current_tenant(?:_bigint|_uuid)?\(\)$`)
	valueWrapper = regexp.MustCompile(`(?s)^ SELECT (.*) AS ` + sqlName + `$|^(.*) COLLATE "C"$`)
	valueCast    = regexp.MustCompile(`(?s)^(\(.*\))::(text|character varying|bigint|integer|smallint|uuid)$`)
	parentRead   = regexp.MustCompile(`^EXISTS \( SELECT(?: 1)?\s+FROM (` + sqlName + `\.(` + sqlName + `))(?: (` + sqlName + `))?\s+WHERE \((.*) = (.*)\)\)$`)
	qualified    = regexp.MustCompile(`^(` + sqlName + `)\.(` + sqlName + `)$`)
	tableRead    = regexp.MustCompile(`(?s)\( SELECT\b.*\n\s+FROM `)
)

// readClause takes the gate's schema as the server quotes it.
func readClause(text, schema string) clause {
	c := readCondition(text, schema)
	c.absent, c.subquery = text == "", tableRead.MatchString(blankQuotes(text))
	return c
}

// link is a foreign key of one column, to a table with row-level security.
type link struct {
	Parent                  uint32
	ParentName, Key, Column string
}

// readLink finds the link, if the clause asks only that the row it refers to is visible.
func readLink(text string, links []link) (link, bool) {
	m := parentRead.FindStringSubmatch(unwrap(text))
	if m == nil {
		return link{}, false
	}
	parent := cmp.Or(m[3], m[2])
	left, _ := peel(m[4])
	right, _ := peel(m[5])
	theirs, ours := qualified.FindStringSubmatch(left), qualified.FindStringSubmatch(right)
	if theirs == nil || ours == nil {
		return link{}, false
	}
	if ours[1] == parent {
		theirs, ours = ours, theirs
	}
	for _, l := range links {
		if l.ParentName == m[1] && theirs[1] == parent && theirs[2] == l.Key && ours[1] != parent && ours[2] == l.Column {
			return l, true
		}
	}
	return link{}, false
}

func readCondition(text, schema string) clause {
	text = unwrap(text)
	if parts := splitOutside(text, " AND "); len(parts) > 1 {
		var best clause
		var partial bool
		for _, part := range parts {
			c := readCondition(part, schema)
			partial = partial || c.column == "" || c.partial || best.column != "" && best.column != c.column
			if !best.confines(best.column) && (c.never || c.column != "") {
				best = c
			}
		}
		best.partial = partial && best.column != ""
		return best
	}
	if parts := splitOutside(text, " OR "); len(parts) > 1 {
		first := readCondition(parts[0], schema)
		for _, part := range parts[1:] {
			c := readCondition(part, schema)
			first.partial = first.partial && c.partial
			if c.partial = first.partial; c != first {
				return clause{}
			}
		}
		return first
	}
	sides := splitOutside(text, " = ")
	if len(sides) != 2 {
		return clause{never: text == "false"}
	}
	if c := readComparison(sides[0], sides[1], schema); c.column != "" {
		return c
	}
	return readComparison(sides[1], sides[0], schema)
}

func readComparison(column, value, schema string) clause {
	column, columnParsed := peel(column)
	value, valueParsed := peel(value)
	call, inSchema := strings.CutPrefix(value, schema)
	switch {
	case !columnName.MatchString(column):
		return clause{}
	case bareSetting.MatchString(value):
		return clause{column: column, flaw: "reads the setting without NULLIF, though it is '' on a reused connection"}
	case !emptyIsNull.MatchString(value) && (!inSchema || !tenantCall.MatchString(call)):
		return clause{}
	case valueParsed, columnParsed && !strings.Contains(call, "current_tenant_"):
		return clause{column: column, flaw: "casts the tenant, which makes 07 the same as 7"}
	}
	return clause{column: column}
}

// peel takes off what leaves a value the same, and reports a cast that may not.
func peel(text string) (core string, parsed bool) {
	for {
		text = unwrap(text)
		if m := valueWrapper.FindStringSubmatch(text); m != nil {
			text = m[1] + m[2]
		} else if m := valueCast.FindStringSubmatch(text); m != nil {
			text, parsed = m[1], parsed || m[2] != "text" && m[2] != "character varying"
		} else {
			return text, parsed
		}
	}
}

// unwrap takes off parentheses that enclose all of text.
func unwrap(text string) string {
	for len(text) > 1 && text[0] == '(' && outline(text) == "("+strings.Repeat("_", len(text)-2)+")" {
		text = text[1 : len(text)-1]
	}
	return text
}

// splitOutside splits text at the separators outside quotes and parentheses.
func splitOutside(text, separator string) []string {
	parts := strings.Split(outline(text), separator)
	start := 0
	for i, part := range parts {
		parts[i] = text[start : start+len(part)]
		start += len(part) + len(separator)
	}
	return parts
}

// outline blanks each byte inside quotes or parentheses.
func outline(text string) string {
	out, depth := []byte(blankQuotes(text)), 0
	for i, b := range out {
		if b == ')' {
			depth--
		}
		if depth > 0 {
			out[i] = '_'
		}
		if b == '(' {
			depth++
		}
	}
	return string(out)
}

func blankQuotes(text string) string {
	return quotedText.ReplaceAllStringFunc(text, func(quoted string) string { return strings.Repeat("_", len(quoted)) })
}
