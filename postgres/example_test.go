package postgres_test

import (
	"fmt"

	"github.com/writegate/writegate/postgres"
)

// Put the statement in a migration of your own, after the table's CREATE.
func ExamplePolicySQL() {
	fmt.Println(postgres.PolicySQL(postgres.Table{Name: "invoices", TenantColumn: "org_id"}))
	// Output: SELECT "writegate".protect('"invoices"', 'org_id');
}
