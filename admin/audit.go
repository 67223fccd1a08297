package admin

import (
	"context"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/operator"
)

// patience is how long a thorough search goes on to fill its page.
const patience = 3 * time.Second

type auditQuery struct {
	Tenant    string `json:"-" query:"tenant"`
	Actor     string `json:"-" query:"actor"`
	Action    string `json:"-" query:"action"`
	Resource  string `json:"-" query:"resource"`
	Outcome   string `json:"-" query:"outcome"`
	RequestID string `json:"-" query:"request_id"`
	Since     string `json:"-" query:"since"`
	Until     string `json:"-" query:"until"`
	Thorough  bool   `json:"-" query:"thorough"`
	paging
}

func (s *server) searchAudit(ctx context.Context, _ *writegate.Call, in auditQuery) (operator.AuditPage, error) {
	q, err := notation.Audit{
		Tenant: in.Tenant, Actor: in.Actor, Action: in.Action, Resource: in.Resource,
		Outcome: in.Outcome, RequestID: in.RequestID, Since: in.Since, Until: in.Until,
	}.Search(time.Now())
	if err != nil {
		return operator.AuditPage{}, err
	}
	if q.Cursor, q.Limit = in.Cursor, in.limit(); in.Thorough {
		q.Patience = patience
	}
	return s.desk.SearchAudit(ctx, q)
}
