package writegate

import (
	"cmp"
	"context"

	"github.com/writegate/writegate/internal/store"
)

// EnterTenant moves a NoTenant action into a tenant, so that a sign-up creates the
// tenant and its first rows in one commit. Its audit row and events then belong
// there. It checks the tenant's block and authorizes nothing. It works once in each
// attempt, and not in a savepoint. If it fails, so does the action. A call from a
// tenant's origin can enter only that tenant.
func (c *Call) EnterTenant(ctx context.Context, tenant string) error {
	a := c.attempt
	if a.open() == nil {
		return misuse("EnterTenant needs an open transaction")
	}
	if err := a.change(func() error { return c.mayEnter(tenant) }); err != nil {
		return err
	}
	block, err := store.TxOf(c).EnterTenant(ctx, tenant)
	if block != nil {
		err = ruleError(*block)
	}
	return a.change(func() error {
		if err == nil {
			a.pending.tenant = tenant
		}
		return err
	})
}

func (c *Call) mayEnter(tenant string) error {
	switch {
	case c.attempt.pending.tenant != "":
		return misuse("EnterTenant works once, and only in a NoTenant action")
	case c.attempt.pending.tenantUsedBy != "":
		return misuse("%s was called before EnterTenant; call it afterwards", c.attempt.pending.tenantUsedBy)
	case c.attempt.depth > 0:
		return misuse("EnterTenant does not work in a savepoint, whose rollback would leave the tenant again")
	}
	if err := c.gate.checkIsolation(); err != nil {
		return misuse("EnterTenant: %v", err)
	}
	return cmp.Or(c.checkOriginTenant(tenant), checkTenant(tenant))
}
