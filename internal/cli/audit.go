package cli

import (
	"context"
	"errors"

	"github.com/writegate/writegate"
)

type auditCommand struct {
	Tenant string `arg:"" optional:"" help:"The tenant. Without one: logins, policy changes and system mode."`
	Limit  int    `default:"50" help:"Rows on a page, at most 1000."`
	Cursor string `help:"Continue after an earlier page."`
	format `embed:""`
}

type auditPage struct {
	Rows []writegate.AuditRow `json:"rows"`
	Next string               `json:"next"`
}

func (c *auditCommand) Validate() error {
	if c.Limit < 1 || c.Limit > 1000 {
		return errors.New("--limit must be from 1 to 1000")
	}
	return nil
}

func (c *auditCommand) Run(ctx context.Context, in *invocation) error {
	return in.operate(ctx, func(gate *writegate.Gate) error {
		rows, next, err := gate.Audit(ctx, writegate.AuditQuery{Tenant: c.Tenant, Cursor: c.Cursor, Limit: c.Limit})
		if err != nil {
			return err
		}
		if c.JSON {
			return printJSON(in.stdout, auditPage{orEmpty(rows), next})
		}
		if next != "" {
			defer printf(in.stderr, "For older rows, add --cursor=%s\n", next)
		}
		return printTable(in.stdout, "TIME ACTION ACTOR RESOURCE OUTCOME CODE REQUEST CHANGES", rows, func(r writegate.AuditRow) []string {
			return []string{timeCell(r.At), r.Action, r.Actor.String(), r.Resource.String(), r.Outcome, string(r.Code), r.RequestID, string(r.Changes)}
		})
	})
}
