package cli

import (
	"context"
	"time"

	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/operator"
)

// auditPatience is how long a search goes on to fill its page.
const auditPatience = 20 * time.Second

type auditCommand struct {
	Tenant    string `arg:"" optional:"" help:"Only this tenant; '(none)' for logins, policy changes and system mode."`
	Actor     string `help:"A user's id, or kind:id."`
	Action    string `help:"An action's whole name."`
	Resource  string `help:"A type, or type:id."`
	Outcome   string `help:"committed, denied, failed, unknown or started."`
	Code      string `help:"The code of a refusal or a failure."`
	RequestID string `help:"From X-Request-Id or a log line."`
	Since     string `placeholder:"TIME" help:"Such as '2026-01-31 14:00' (UTC), or how long ago, such as 2h or 2d."`
	Until     string `placeholder:"TIME" help:"Like --since. A day without a time is included."`
	paging    `embed:""`
	format    `embed:""`
}

func (c *auditCommand) Run(ctx context.Context, in *invocation) error {
	return in.operate(ctx, func(desk *operator.Desk) error {
		q, err := notation.Audit{
			Tenant: c.Tenant, Actor: c.Actor, Action: c.Action, Resource: c.Resource,
			Outcome: c.Outcome, Code: c.Code, RequestID: c.RequestID, Since: c.Since, Until: c.Until,
		}.Search(time.Now())
		if err != nil {
			return err
		}
		q.Cursor, q.Limit, q.Patience = c.Cursor, c.Limit, auditPatience
		page, err := desk.SearchAudit(ctx, q)
		if err != nil {
			return err
		}
		const header = "TIME TENANT ACTION ACTOR RESOURCE OUTCOME CODE REQUEST CHANGES"
		return printPage(in, c.format, "rows", page.Rows, page.Next, header, func(r operator.AuditRow) []string {
			return []string{timeCell(r.At), r.Tenant, r.Action, r.Actor.String(), r.Resource.String(), r.Outcome, string(r.Code), r.RequestID, notation.JSON(r.Changes)}
		})
	})
}
