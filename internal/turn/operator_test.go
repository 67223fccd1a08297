package turn_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/rig"
)

// doubting loses the reply to each turn's first send.
func doubting(j *journal) code {
	return performs(wg.Effect[string]{Send: func(_ ctx, a wg.Attempt) (string, error) {
		if j.add("send"); a.Number == 1 {
			return "", errLost
		}
		return "resent", nil
	}})
}

func TestAnOperatorResolvesADoubtFromInsideAnAction(t *testing.T) {
	rig.Each(t, func(t *testing.T, s rig.Site) {
		var j journal
		n := newNode(t, s, setup{}, doubting(&j))
		for want, change := range map[string]wg.TurnChange{
			"": {Do: wg.ResolveSent}, "given": {Do: wg.ResolveSent, Result: json.RawMessage(` "given" `)},
			"resent": {Do: wg.ResolveResend, Step: "mail"}, "skipped": {Do: wg.ResolveSkip},
		} {
			id := n.start("")
			n.reaches(id, wg.TurnInDoubt)
			for _, wrong := range []wg.TurnChange{{Do: wg.RetryTurn}, {Do: wg.ProceedTurn}, {Do: wg.ResolveSkip, Step: "another"}} {
				wrong.By = operator
				is(t, n.ChangeTurn(t.Context(), byID(id), wrong), wg.ErrTurnState)
			}
			rig.Must(t, n.act("resolve."+want, "", func(c ctx, call *wg.Call) error {
				change.By, change.RequestID, change.Note = call.Actor(), "request-1", "asked them"
				return n.ChangeTurn(c, byID(" "+strings.ToUpper(id)+"\r\n"), change)
			}))
			n.yields(id, want)

			rows, _, err := n.Audit(t.Context(), wg.AuditQuery{Tenant: acme})
			rig.Must(t, err)
			row := rows[0]
			rig.Equal(t, "audit row", []string{row.Action, row.Actor.String(), row.Resource.ID, row.RequestID},
				[]string{"writegate.turn." + string(change.Do), "user:operator", id, "request-1"})
			rig.Equal(t, "it names the effect", strings.Contains(string(row.Changes), `"step":"mail"`), true)
		}
		rig.Equal(t, "sends", len(j.all()), 5)
		rig.Equal(t, "audit rows", s.Count(t, s.Table("audit")+" WHERE tenant = 'acme'"), 4)
	})
}

func TestListingCountingAndChangingInBulk(t *testing.T) {
	rig.Each(t, func(t *testing.T, s rig.Site) {
		n := newNode(t, s, setup{}, doubting(&journal{}))
		var ids []string
		for _, tenant := range []string{acme, globex, acme, "", acme} {
			ids = slices.Insert(ids, 0, n.startIn(tenant, "", wg.StartOptions{}))
			n.reaches(ids[0], wg.TurnInDoubt)
		}
		list := func(f wg.TurnFilter) (found []string) {
			for q := (wg.TurnQuery{TurnFilter: f, Limit: 2}); ; {
				page, next, err := n.ListTurns(t.Context(), q)
				rig.Must(t, err)
				for _, status := range page {
					found = append(found, status.ID)
				}
				if q.Cursor = next; next == "" {
					return found
				}
			}
		}
		rig.Equal(t, "all", list(wg.TurnFilter{AllTenants: true}), ids)
		rig.Equal(t, "no tenant", list(wg.TurnFilter{}), ids[1:2])
		rig.Equal(t, "another name", list(wg.TurnFilter{AllTenants: true, Name: "other"}), nil)

		bulk := func(f wg.TurnFilter, op wg.TurnOp, want int) {
			changed, err := n.ChangeTurns(t.Context(), f, wg.TurnChange{Do: op, By: operator})
			rig.Must(t, err)
			rig.Equal(t, "changed", changed, want)
		}
		bulk(wg.TurnFilter{AllTenants: true}, wg.RetryTurn, 0)
		bulk(wg.TurnFilter{AllTenants: true, States: []wg.TurnState{wg.TurnDone}}, wg.CancelTurn, 0)
		bulk(wg.TurnFilter{Tenant: acme}, wg.CancelTurn, 3)
		rig.Equal(t, "in doubt", list(wg.TurnFilter{AllTenants: true, States: []wg.TurnState{wg.TurnInDoubt}}), []string{ids[1], ids[3]})
		counts, err := n.CountTurns(t.Context(), wg.TurnFilter{AllTenants: true})
		rig.Must(t, err)
		rig.Equal(t, "counts", []int{counts.ByState[wg.TurnCancelled], counts.ByState[wg.TurnInDoubt], int(counts.Backlog)}, []int{3, 2, 0})
		bulk(wg.TurnFilter{AllTenants: true}, wg.ResolveSkip, 2)
		n.yields(ids[1], "skipped")
		rig.Equal(t, "audit rows", s.Count(t, s.Table("audit")), 5)
	})
}

func TestOperatorsGetClearRefusalsAndNoSecrets(t *testing.T) {
	t.Parallel()
	n := newNode(t, rig.SQLite(t), setup{idle: true}, echo)
	id := n.start("")
	n.signal(id, "login", map[string]string{"password": "hunter2", "user": "kept"})
	shown := string(n.show(id).Steps[0].Result)
	rig.Equal(t, shown+" is redacted", !strings.Contains(shown, "hunter2") && strings.Contains(shown, "kept"), true)

	for says, change := range map[string]wg.TurnChange{
		"needs the operator": {Do: wg.CancelTurn}, "must be retry": {Do: "drop", By: operator},
		"JSON": {Do: wg.ResolveSent, By: operator, Result: json.RawMessage("{")},
	} {
		rig.Says(t, n.ChangeTurn(t.Context(), byID(id), change), says)
	}
	_ = rig.Code(t, n.ChangeTurn(t.Context(), byID(""), wg.TurnChange{Do: wg.CancelTurn, By: operator}), wg.CodeNotFound)
	for _, q := range []wg.TurnQuery{{Cursor: "?"}, {TurnFilter: wg.TurnFilter{States: []wg.TurnState{"'"}}}} {
		_, _, err := n.ListTurns(t.Context(), q)
		_ = rig.Code(t, err, wg.CodeInputInvalid)
	}
}
