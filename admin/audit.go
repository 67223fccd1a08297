package admin

import (
	"context"
	"slices"
	"strings"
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
	Code      string `json:"-" query:"code"`
	RequestID string `json:"-" query:"request_id"`
	Since     string `json:"-" query:"since"`
	Until     string `json:"-" query:"until"`
	Thorough  bool   `json:"-" query:"thorough"`
	paging
}

func (s *server) searchAudit(ctx context.Context, _ *writegate.Call, in auditQuery) (operator.AuditPage, error) {
	q, err := notation.Audit{
		Tenant: in.Tenant, Actor: in.Actor, Action: in.Action, Resource: in.Resource,
		Outcome: in.Outcome, Code: in.Code, RequestID: in.RequestID, Since: in.Since, Until: in.Until,
	}.Search(time.Now())
	if err != nil {
		return operator.AuditPage{}, err
	}
	if q.Cursor, q.Limit = in.Cursor, in.limit(); in.Thorough {
		q.Patience = patience
	}
	return s.desk.SearchAudit(ctx, q)
}

// actionNames lists this node's actions, and then the gate's own rows.
func (s *server) actionNames() (names []string) {
	for _, a := range s.parts.Outline().Actions {
		if !strings.HasPrefix(a.Name, "writegate.admin.") {
			names = append(names, a.Name)
		}
	}
	for own := range strings.FieldsSeq(`admin.logout discord.login events.discard events.remove_sink events.retry login policy.clear policy.set
		schedule.remove sessions.end tenant.erase tenant.export tenant.freeze tenant.import tenant.thaw
		turn.cancel turn.proceed turn.resend turn.retry turn.sent turn.skip`) {
		names = append(names, "writegate."+own)
	}
	return names
}

// similar returns a few names that a search without results may have meant: those that
// hold the typed text, or else its first word.
func similar(names []string, typed string) []string {
	if typed = strings.TrimSpace(typed); typed == "" || slices.Contains(names, typed) {
		return nil
	}
	first, _, _ := strings.Cut(typed, ".")
	for _, part := range []string{typed, first} {
		found := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.Contains(strings.ToLower(name), strings.ToLower(part)) })
		if len(found) > 0 {
			return found[:min(len(found), 8)]
		}
	}
	return nil
}
