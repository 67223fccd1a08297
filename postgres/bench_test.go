package postgres

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/writegate/writegate/internal/driver"
	"github.com/writegate/writegate/internal/pgtest"
)

// BenchmarkProtectedRead compares a point read under the policy with the same
// read, filtered by hand, of an unprotected copy: 1,000,000 rows, 10,000 tenants.
// The two alternate in one transaction, so that noise falls on both, and each is
// timed alone, without the BEGIN and ROLLBACK that would hide the difference.
func BenchmarkProtectedRead(b *testing.B) {
	for _, c := range []struct{ kind, format string }{{"text", "%d"}, {"bigint", "%d"}, {"uuid", "00000000-0000-0000-0000-%012d"}} {
		b.Run(c.kind, func(b *testing.B) {
			db, s := fresh(b)
			value := "n / 100"
			if c.kind == "uuid" {
				value = "lpad((n / 100)::text, 32, '0')"
			}
			for _, table := range []string{"protected", "plain"} {
				pgtest.Exec(b, db.OwnerURL, fmt.Sprintf(`CREATE TABLE %s AS SELECT (%s)::%s AS tenant_id, n %% 100 AS id, md5(n::text) AS body
					FROM generate_series(0, 999999) n; ALTER TABLE %[1]s ADD PRIMARY KEY (tenant_id, id)`, table, value, c.kind))
				pgtest.Exec(b, db.OwnerURL, "VACUUM ANALYZE "+table)
			}
			pgtest.Exec(b, db.OwnerURL, PolicySQL(Table{Name: "protected"})+"GRANT SELECT ON plain TO "+db.App)
			random := rand.New(rand.NewPCG(1, 2))
			var spent [2]time.Duration
			for b.Loop() {
				tenant, id, first := fmt.Sprintf(c.format, random.IntN(10000)), random.IntN(100), random.IntN(2)
				tx, err := s.Begin(b.Context(), driver.TxOptions{Tenant: tenant, ReadOnly: true})
				must(b, err)
				for _, which := range []int{first, 1 - first} {
					spent[which] += timeRead(b, pgxOf(tx), which == 0, tenant, id)
				}
				tx.Rollback(b.Context())
			}
			b.ReportMetric(float64(spent[0])/float64(b.N), "protected-ns")
			b.ReportMetric(float64(spent[1])/float64(b.N), "by-hand-ns")
			b.ReportMetric(float64(spent[0])/float64(spent[1]), "ratio")
		})
	}
}

func timeRead(b *testing.B, p pgx.Tx, protected bool, tenant string, id int) time.Duration {
	query, args := "SELECT body FROM plain WHERE id = $1 AND tenant_id = $2", []any{id, tenant}
	if protected {
		query, args = "SELECT body FROM protected WHERE id = $1", args[:1]
	}
	start := time.Now()
	must(b, p.QueryRow(b.Context(), query, args...).Scan(new(string)))
	return time.Since(start)
}
