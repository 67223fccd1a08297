package admin

import (
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/operator"
)

// moment is a line of a turn's timeline: a step, or with only a Title something else that happened.
type moment struct {
	Title, Class string
	At, end      time.Time
	Step         *operator.TurnStep
	// Child is nil if the step has none, or that is no longer kept.
	Child *operator.Turn
	// After is the time since the turn began. Offset and Size are percentages of its life.
	After, Took  time.Duration
	Offset, Size float64
}

// timeline orders what happened to a turn by time.
func timeline(t operator.TurnDetail, now time.Time) []moment {
	orNow := func(at time.Time) time.Time {
		if at.IsZero() {
			return now
		}
		return at
	}
	end := orNow(t.FinishedAt)
	children := map[string]*operator.Turn{}
	for i, child := range t.Children {
		children[child.ID] = &t.Children[i]
	}
	var all []moment
	for i, s := range t.Steps {
		m := moment{Title: strings.TrimPrefix(s.Name, s.Branch+"/"), Class: tone(s.State), At: s.At, end: s.SettledAt, Step: &t.Steps[i], Child: children[s.Child]}
		switch {
		case s.Kind == store.SpawnStep && m.Child != nil:
			m.Class, m.end = tone(string(m.Child.State)), orNow(m.Child.FinishedAt)
		case s.SettledAt.IsZero():
			m.end = end
		}
		all = append(all, m)
	}
	for _, at := range t.Inbox {
		all = append(all, moment{Title: "A message came, and is still unread", Class: "info", At: at})
	}
	slices.SortStableFunc(all, func(a, b moment) int { return a.At.Compare(b.At) })
	all = slices.Insert(all, 0, moment{Title: "Started", At: t.CreatedAt})
	if t.RunningStep != "" {
		all = append(all, moment{Title: "Running " + t.RunningStep, Class: "info", At: end.Add(-t.RunningFor), end: end})
	}
	if !t.FinishedAt.IsZero() {
		all = append(all, moment{Title: "Finished: " + string(t.State), Class: tone(string(t.State)), At: t.FinishedAt})
	}
	place(all, t.CreatedAt)
	return all
}

// place fits the moments between start and the end of the last that has ended. A step that is
// still open runs to the edge, or a long wait would squeeze all the others. An instant gets
// the least width that shows.
func place(all []moment, start time.Time) {
	const least = 1.5
	life := time.Millisecond
	for i := range all {
		m := &all[i]
		if m.After = max(m.At.Sub(start), 0); m.end.After(m.At) {
			m.Took = m.end.Sub(m.At)
		}
		if m.Step != nil && m.Step.SettledAt.IsZero() {
			life = max(life, m.After+m.After/4)
		} else {
			life = max(life, m.After+m.Took)
		}
	}
	for i := range all {
		m := &all[i]
		m.Size = max(percent(min(m.Took, life-m.After), life), least)
		m.Offset = min(percent(m.After, life), 100-m.Size)
	}
}

// kindOf says what a step is, in the manual's words.
func kindOf(s *operator.TurnStep) string {
	names := map[string]string{
		store.TxStep: "transaction", store.AwaitStep: "signal", store.EachStep: "branches",
		store.ReceiveStep: "message", store.SpawnStep: "starts a child", store.JoinStep: "waits for a child",
	}
	if name, ok := names[s.Kind]; ok {
		return name
	}
	return s.Kind
}

// lastAttempt returns the number of a step's latest attempt, or 0.
func lastAttempt(t operator.TurnDetail, step string) int {
	for _, s := range t.Steps {
		if s.Name == step && len(s.Attempts) > 0 {
			return s.Attempts[len(s.Attempts)-1].Number
		}
	}
	return 0
}
