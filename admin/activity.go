package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/internal/store"
)

// busiest is the length of the lists of actions and tenants.
const busiest = 8

// period names one of store.Spans.
type period struct {
	Name, Label string
	length      time.Duration
}

func periods() []period {
	return []period{{"1h", "hour", time.Hour}, {"1d", "day", 24 * time.Hour}, {"1w", "week", 7 * 24 * time.Hour}}
}

type activityQuery struct {
	Since  string `json:"-" query:"since"`
	Tenant string `json:"-" query:"tenant"`
}

type activity struct {
	Period string `json:"period"`
	Tenant string `json:"tenant,omitempty"`
	// Since is the start of the first step. The last one is under way.
	Since time.Time     `json:"since"`
	Step  time.Duration `json:"step_ns"`
	// Reached is set while the audit rows from then on are not counted yet.
	Reached time.Time `json:"reached,omitzero"`
	Writes  series    `json:"writes"`
	// Refusals and Failures have a series for each code, the commonest first.
	Refusals []series `json:"refusals"`
	Failures []series `json:"failures"`
	// Turns has the states of those that began since. With TurnsCut, only of the newest.
	Turns    map[string]int64   `json:"turns"`
	TurnsCut bool               `json:"turns_cut"`
	Actions  []store.NamedCount `json:"actions"`
	Tenants  []store.NamedCount `json:"tenants"`

	now time.Time
}

// series counts like audit rows, step by step.
type series struct {
	Outcome string  `json:"outcome"`
	Code    string  `json:"code,omitempty"`
	Total   int64   `json:"total"`
	Counts  []int64 `json:"counts"`
}

func (s *server) activity(ctx context.Context, _ *writegate.Call, in activityQuery) (activity, error) {
	length, _ := notation.Duration(cmp.Or(in.Since, "1h"))
	i := slices.IndexFunc(periods(), func(p period) bool { return p.length == length })
	q := store.ActivityQuery{Tenant: strings.TrimSpace(in.Tenant), Top: busiest}
	switch {
	case i < 0:
		return activity{}, writegate.Invalid("since", "must be 1h, 1d or 1w")
	case q.Tenant != "" && input.NameFault(q.Tenant, input.MaxName) != "":
		return activity{}, writegate.Invalid("tenant", "is no tenant's name")
	}
	now, err := s.now(ctx)
	if err != nil {
		return activity{}, err
	}
	q.Span, q.Now = store.Spans()[i], now
	found, err := s.parts.Store.ReadActivity(ctx, q)
	if err != nil {
		return activity{}, s.parts.Coded(err)
	}
	a := activity{
		Period: periods()[i].Name, Tenant: q.Tenant, Since: time.Unix(q.Since(q.Now), 0).UTC(), Step: time.Duration(q.Step) * time.Second,
		Reached: found.Reached.UTC(), Tenants: orEmpty(found.Tenants), Turns: map[string]int64{}, now: now,
	}
	a.addCounts(q.Span, found.Counts)
	var turns int64
	for _, state := range store.TurnStates() {
		a.Turns[state] = 0
	}
	for _, state := range found.Turns {
		a.Turns[state.Name], turns = state.Count, turns+state.Count
	}
	a.TurnsCut = turns == store.MaxRecentTurns
	return a, nil
}

func (a *activity) addCounts(span store.Span, counts []store.ActivityCount) {
	a.Writes = series{Outcome: "committed", Counts: make([]int64, span.Steps)}
	all, actions := map[[2]string]*series{{"committed", ""}: &a.Writes}, map[string]int64{}
	for _, c := range counts {
		key := [2]string{c.Outcome, c.Code}
		if all[key] == nil {
			all[key] = &series{Outcome: c.Outcome, Code: c.Code, Counts: make([]int64, span.Steps)}
		}
		// The next step may have begun since now was read.
		all[key].Counts[min((c.Start-a.Since.Unix())/span.Step, span.Steps-1)] += c.Count
		all[key].Total += c.Count
		actions[c.Action] += c.Count
	}
	a.Refusals, a.Failures, a.Actions = []series{}, []series{}, []store.NamedCount{}
	for _, s := range all {
		switch s.Outcome {
		case "denied":
			a.Refusals = append(a.Refusals, *s)
		case "failed", "unknown":
			a.Failures = append(a.Failures, *s)
		}
	}
	commonest := func(a, b series) int { return cmp.Or(cmp.Compare(b.Total, a.Total), cmp.Compare(a.Code, b.Code)) }
	slices.SortFunc(a.Refusals, commonest)
	slices.SortFunc(a.Failures, commonest)
	for name, n := range actions {
		a.Actions = append(a.Actions, store.NamedCount{Name: name, Count: n})
	}
	slices.SortFunc(a.Actions, func(a, b store.NamedCount) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name))
	})
	a.Actions = a.Actions[:min(len(a.Actions), busiest)]
}
