package admin

import (
	"cmp"
	"context"
	"strings"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/operator"
)

// tenantRows is the length of the lists on a tenant's page.
const tenantRows = 8

// tenantPage without a Tenant has only the activity of all, to pick one from.
type tenantPage struct {
	Tenant    string       `json:"tenant"`
	Activity  activity     `json:"activity"`
	Turns     turnList     `json:"turns"`
	Schedules scheduleList `json:"schedules"`
	Block     block        `json:"block,omitzero"`
}

func (s *server) mountTenant() {
	on := read(s, "tenant", s.showTenant)
	change(s, "tenant.block", on, s.addBlock)
	change(s, "tenant.unblock", on, s.removeBlock)
}

func (s *server) showTenant(ctx context.Context, c *writegate.Call, in activityQuery) (t tenantPage, err error) {
	t.Tenant = strings.TrimSpace(in.Tenant)
	if t.Activity, err = s.activity(ctx, c, in); err != nil || t.Tenant == "" {
		return t, err
	}
	var errs [3]error
	subject := operator.Block{Tenant: t.Tenant}
	var found *operator.Block
	found, errs[0] = s.desk.ShowBlock(ctx, subject)
	t.Block = blockOf(subject, found)
	t.Turns, errs[1] = s.listTurns(ctx, c, turnQuery{Tenant: t.Tenant, paging: paging{Limit: tenantRows}})
	t.Schedules, errs[2] = s.listSchedules(ctx, c, scheduleQuery{Tenant: t.Tenant, paging: paging{Limit: tenantRows}})
	return t, cmp.Or(errs[:]...)
}
