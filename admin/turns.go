package admin

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/operator"
)

type turnQuery struct {
	Tenant string `json:"-" query:"tenant"`
	Name   string `json:"-" query:"name"`
	State  string `json:"-" query:"state"`
	paging
}

type turnList struct {
	Turns []operator.Turn `json:"turns"`
	Next  string          `json:"next"`
	looked
}

type turnPage struct {
	operator.TurnDetail
	looked
}

// looked is from before the turns were read, for the changes that must spare what is newer.
type looked struct {
	AsOf time.Time `json:"as_of"`
}

// Stamp is AsOf for a form.
func (l looked) Stamp() string { return l.AsOf.Format(time.RFC3339Nano) }

type turnID struct {
	ID string `json:"-" query:"id"`
	// Step picks the effect that the page asks about.
	Step string `json:"-" query:"step"`
}

// decision is what single and bulk changes share.
type decision struct {
	Do   string `json:"do"`
	Note string `json:"note"`
	Step string `json:"step"`
	// AsOf is optional.
	AsOf time.Time `json:"as_of"`
}

func (d decision) change() operator.TurnChange {
	return operator.TurnChange{Do: operator.TurnOp(d.Do), Note: d.Note, Step: d.Step}
}

func (d decision) done(n int) changed {
	words := map[operator.TurnOp][2]string{
		operator.RetryTurn: {"Retrying", "turn"}, operator.CancelTurn: {"Cancelled", "turn"}, operator.ProceedTurn: {"Going on with", "diverged turn"},
		operator.ResolveSent: {"Marked as sent:", "effect"}, operator.ResolveResend: {"Sending again:", "effect"}, operator.ResolveSkip: {"Skipped", "effect"},
	}[operator.TurnOp(d.Do)]
	out := counted(n, words[0], words[1])
	if n == 1 && d.Step != "" && words[1] == "effect" {
		out.Message = words[0] + " “" + d.Step + "”."
	}
	return out
}

type turnChange struct {
	ID string `json:"id"`
	decision
	// Result is JSON as text, so that a form can send it too.
	Result string `json:"result"`
	// Attempt and State are what the operator saw, and optional.
	Attempt int                 `json:"attempt"`
	State   writegate.TurnState `json:"state"`
}

type bulkChange struct {
	Tenant string `json:"tenant"`
	Name   string `json:"name"`
	State  string `json:"state"`
	// All confirms that the change is meant for every match.
	All bool `json:"all"`
	decision
}

func (s *server) mountTurns() {
	list := read(s, "turns", s.listTurns)
	one := read(s, "turn", func(ctx context.Context, _ *writegate.Call, in turnID) (out turnPage, err error) {
		if out.AsOf, err = s.now(ctx); err == nil {
			out.TurnDetail, err = s.desk.ShowTurn(ctx, operator.TurnFilter{AllTenants: true, ID: in.ID})
		}
		return out, err
	})
	change(s, "turn.change", one, s.changeTurn)
	change(s, "turns.change", list, func(ctx context.Context, c *writegate.Call, in bulkChange) (changed, error) {
		if !in.All {
			return changed{}, writegate.Invalid("all", "must be set, to confirm a change to every turn that matches")
		}
		n, err := access.Of(s.desk.For(c)).AsOf(in.AsOf).ChangeTurns(ctx, notation.Turns(in.Tenant, in.Name, in.State), in.change())
		return in.done(n), err
	})
}

func (s *server) listTurns(ctx context.Context, _ *writegate.Call, in turnQuery) (turnList, error) {
	now, err := s.now(ctx)
	if err != nil {
		return turnList{}, err
	}
	list, next, err := s.desk.ListTurns(ctx, operator.TurnQuery{TurnFilter: notation.Turns(in.Tenant, in.Name, in.State), Cursor: in.Cursor, Limit: in.limit()})
	return turnList{orEmpty(list), next, looked{now}}, err
}

func (s *server) changeTurn(ctx context.Context, c *writegate.Call, in turnChange) (changed, error) {
	order, filter := in.change(), operator.TurnFilter{AllTenants: true, ID: in.ID}
	order.Result = json.RawMessage(strings.TrimSpace(in.Result))
	if len(order.Result) > 0 && !json.Valid(order.Result) {
		return changed{}, writegate.Invalid("result", "must be JSON, in which a text stands in double quotes")
	}
	switch {
	case order.Do == operator.ResolveSent, order.Do == operator.ResolveResend, order.Do == operator.ResolveSkip:
		order.Attempt = in.Attempt // The form has it whatever is chosen.
	case order.Do == operator.CancelTurn && in.State == writegate.TurnCancelled:
		// This one means to stop waiting for a step. Once that has stopped, it would give up OnAbort.
		if t, err := s.desk.ShowTurn(ctx, filter); err == nil && t.State != in.State {
			return changed{}, writegate.ErrTurnState
		}
	}
	return in.done(1), access.Of(s.desk.For(c)).AsOf(in.AsOf).ChangeTurn(ctx, filter, order)
}
