package postgres

import (
	"strings"
	"testing"
)

func FuzzOnlyAClauseThatNamesTheTenantConfines(f *testing.F) {
	f.Add(`(tenant = ( SELECT writegate.current_tenant() AS current_tenant))`)
	f.Add(`((("a)""")::text = NULLIF(current_setting('writegate.tenant'::text, true), ''::text)) AND (id > 0))`)
	f.Add(`((a = ')') OR (b = 'é`)
	f.Fuzz(func(t *testing.T, text string) {
		c := readClause(text, "writegate")
		if c.column != "" && !strings.Contains(text, "writegate.current_tenant") && !strings.Contains(text, "writegate.tenant") {
			t.Fatalf("%q is taken to confine %s", text, c.column)
		}
		if c := readClause("(("+text+") OR true)", "writegate"); c.column != "" && outline("("+text+")") == "("+strings.Repeat("_", len(text))+")" && !strings.ContainsAny(text, `'"`) {
			t.Fatalf("%q OR true is taken to confine %s", text, c.column)
		}
	})
}
