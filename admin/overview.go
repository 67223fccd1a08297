package admin

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/operator"
)

// lateAfter is the age at which waiting work needs attention.
const lateAfter = time.Minute

// hangingAfter is how long a step may run before it does. A model's answer can take minutes.
const hangingAfter = 5 * time.Minute

type overview struct {
	// Attention counts the kinds of trouble, so that a monitor can watch one number.
	Attention   int                   `json:"attention"`
	Maintenance maintenance           `json:"maintenance"`
	Turns       operator.TurnCounts   `json:"turns"`
	Events      operator.EventBacklog `json:"events"`
	// InDoubt has the latest few.
	InDoubt        []operator.Turn `json:"in_doubt"`
	ParkedChannels int64           `json:"parked_channels"`
	TurnsLate      bool            `json:"turns_late"`
	StepHangs      bool            `json:"step_hangs"`
	RelayLate      bool            `json:"relay_late"`
	// LateSinks are behind, although nothing of theirs is parked.
	LateSinks []string `json:"late_sinks"`
	// Activity is there only if it was asked for, which spares a monitor.
	Activity *activity `json:"activity,omitempty"`
}

type overviewQuery struct {
	Since string `json:"-" query:"since"`
}

func (s *server) mountOverview() {
	page := read(s, "overview", s.overview)
	s.routes[""] = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if query.Get("since") == "" {
			query.Set("since", periods()[0].Name)
		}
		page.show(w, withQuery(r, query.Encode()), nil)
	})
	s.routes["overview"] = s.routes[""]
	defineRead(s, "activity", s.activity)
	defineRead(s, "shares", s.shares)
}

// Count returns the number of turns in a state.
func (o overview) Count(state writegate.TurnState) int { return o.Turns.ByState[state] }

func (s *server) overview(ctx context.Context, c *writegate.Call, in overviewQuery) (o overview, _ error) {
	if in.Since != "" {
		a, err := s.activity(ctx, c, activityQuery{Since: in.Since})
		if err != nil {
			return o, err
		}
		o.Activity = &a
	}
	var errs [4]error
	o.Maintenance, errs[0] = s.showMaintenance(ctx, c, struct{}{})
	o.Events, errs[1] = s.desk.EventBacklog(ctx)
	// Finished turns are the bulk of the table, and counting them would slow the first screen.
	o.Turns, errs[2] = s.desk.CountTurns(ctx, operator.TurnFilter{AllTenants: true, States: []writegate.TurnState{
		writegate.TurnPending, writegate.TurnRunning, writegate.TurnWaiting, writegate.TurnInDoubt, writegate.TurnParked, writegate.TurnFailed,
	}})
	delete(o.Turns.ByState, writegate.TurnDone)
	delete(o.Turns.ByState, writegate.TurnCancelled)
	o.InDoubt, _, errs[3] = s.desk.ListTurns(ctx, operator.TurnQuery{
		TurnFilter: operator.TurnFilter{AllTenants: true, States: []writegate.TurnState{writegate.TurnInDoubt}}, Limit: 5,
	})
	o.InDoubt = orEmpty(o.InDoubt)
	o.assess()
	return o, errors.Join(errs[:]...)
}

// shares describes only the node that answers.
func (s *server) shares(context.Context, *writegate.Call, struct{}) ([]operator.Share, error) {
	return s.desk.Shares(10), nil
}

func (o *overview) assess() {
	o.TurnsLate, o.RelayLate, o.LateSinks = o.Turns.Backlog > lateAfter, o.Events.Age > lateAfter, []string{}
	o.StepHangs = o.Turns.LongestStep > hangingAfter
	for _, sink := range o.Events.Sinks {
		if o.ParkedChannels += sink.Parked; sink.Parked == 0 && sink.Age > lateAfter {
			o.LateSinks = append(o.LateSinks, sink.Name)
		}
	}
	for _, trouble := range []bool{
		o.Maintenance.On, o.Count(writegate.TurnInDoubt) > 0, o.Count(writegate.TurnParked) > 0,
		o.ParkedChannels > 0, o.TurnsLate, o.StepHangs, o.RelayLate, len(o.LateSinks) > 0,
	} {
		if trouble {
			o.Attention++
		}
	}
}
