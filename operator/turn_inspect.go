package operator

import (
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
)

// TurnQuery selects a page of turns.
type TurnQuery struct {
	TurnFilter
	// Cursor is empty for the first page.
	Cursor string
	// Limit defaults to 100, and is at most 1,000.
	Limit int
}

// ListTurns returns a page of turns, newest first, and the cursor of the next page,
// which is empty after the last. No turn needs to be defined.
func (d *Desk) ListTurns(ctx context.Context, q TurnQuery) (list []Turn, next string, err error) {
	before, ok := readCursor(q.Cursor)
	if !ok {
		return nil, "", d.gate.Coded(badCursor())
	}
	f, err := q.checked()
	if err != nil {
		return nil, "", d.gate.Coded(err)
	}
	limit := pageLimit(q.Limit)
	found, err := d.gate.Store.ListTurns(ctx, f, store.TurnPage{Before: before, Limit: limit + 1})
	if err != nil {
		return nil, "", d.gate.Coded(err)
	}
	if len(found) > limit {
		found = found[:limit]
		next = writeCursor(found[limit-1].Seq)
	}
	list, err = d.describeTurns(ctx, f, found...)
	return list, next, err
}

// TurnCounts sums up turns.
type TurnCounts struct {
	// ByState has every state.
	ByState map[writegate.TurnState]int `json:"by_state"`
	// Backlog is the longest that a turn has been due without running. It keeps
	// growing if no worker defines that turn's name and version.
	Backlog time.Duration `json:"backlog_ns"`
	// LongestStep is the longest that a running turn has been in one step.
	LongestStep time.Duration `json:"longest_step_ns"`
}

// CountTurns counts the turns that match, by state.
func (d *Desk) CountTurns(ctx context.Context, filter TurnFilter) (TurnCounts, error) {
	f, err := filter.checked()
	if err != nil {
		return TurnCounts{}, d.gate.Coded(err)
	}
	found, err := d.gate.Store.CountTurns(ctx, f)
	if err != nil {
		return TurnCounts{}, d.gate.Coded(err)
	}
	counts := TurnCounts{ByState: map[writegate.TurnState]int{}}
	for _, state := range store.TurnStates() {
		counts.ByState[writegate.TurnState(state)] = 0
	}
	for _, c := range found {
		counts.ByState[writegate.TurnState(c.State)], counts.Backlog = c.Count, max(counts.Backlog, c.Overdue)
	}
	if counts.ByState[writegate.TurnRunning] == 0 {
		return counts, nil
	}
	slow, err := d.gate.Store.SlowSteps(ctx, f)
	for _, s := range slow {
		counts.LongestStep = max(counts.LongestStep, s.For)
	}
	return counts, d.gate.Coded(err)
}

// TurnDetail is a turn with its steps. Its values are redacted as audit rows are.
type TurnDetail struct {
	Turn
	Input  json.RawMessage `json:"input"`
	Result json.RawMessage `json:"result,omitempty"`
	Steps  []TurnStep      `json:"steps"`
	// Doubts are the effects that can be resolved now. A turn with branches may have several,
	// and have them while it runs or is parked.
	Doubts []string `json:"doubts,omitempty"`
	// Unread are the effects that were sent, but whose results the turn's code cannot get.
	// ResolveSent gives one another result.
	Unread []string `json:"unread,omitempty"`
	// Children are the first 1,000 that are still kept.
	Children []Turn `json:"children,omitempty"`
	// Inbox says when each message came that the turn has not received yet.
	Inbox []time.Time `json:"inbox,omitempty"`
}

// TurnStep is the record of a step.
type TurnStep struct {
	// Name is a path in a branch, such as "tools[2]/call", and in OnAbort, such as "abort/refund".
	Name string `json:"name"`
	// Kind is "step", "tx", "effect", "sleep", "await", "each", "patch", "receive", "spawn" or "join".
	Kind string `json:"kind"`
	// State is "open", "done", "failed" or "timed_out". An effect can also be
	// "in_doubt", "skipped", or "unstored" if it was sent and its result is lost.
	State  string          `json:"state"`
	At     time.Time       `json:"at"`
	Result json.RawMessage `json:"result,omitempty"`
	Error  string          `json:"error,omitempty"`
	// Branch is the start of Name that is a path, such as "tools[2]".
	Branch string `json:"branch,omitempty"`
	// SettledAt is later than At for a step that was open for a time, and zero while it is.
	SettledAt time.Time `json:"settled_at,omitzero"`
	// Child is the id of the turn that the step has spawned, or joins.
	Child string `json:"child,omitempty"`
	// Key is the Attempt.Key of an effect, by which its receiver may know it.
	Key      string        `json:"key,omitempty"`
	Attempts []TurnAttempt `json:"attempts,omitempty"`
}

// TurnAttempt is the record of one try to send an effect.
type TurnAttempt struct {
	Number int       `json:"number"`
	At     time.Time `json:"at"`
	// Outcome is "sent", "not_sent", "refused", "unknown", or "unreported" while it is
	// under way and if its process died.
	Outcome string `json:"outcome"`
	Error   string `json:"error,omitempty"`
}

// ShowTurn returns the turn whose ID the filter has, or fails with not_found.
func (d *Desk) ShowTurn(ctx context.Context, f TurnFilter) (TurnDetail, error) {
	t, err := d.findTurn(ctx, f)
	if err != nil {
		return TurnDetail{}, d.gate.Coded(err)
	}
	steps, err := d.gate.Store.LoadSteps(ctx, t.Tenant, t.ID)
	if err != nil {
		return TurnDetail{}, d.gate.Coded(err)
	}
	stops, err := d.gate.Store.LoadStops(ctx, t.Tenant, t.ID)
	if err != nil {
		return TurnDetail{}, d.gate.Coded(err)
	}
	stopped := map[string]store.Stop{t.Step: {State: t.State}}
	for _, stop := range stops {
		stopped[stop.Step] = stop
	}
	described, err := d.describeTurns(ctx, store.TurnFilter{Tenant: t.Tenant, ID: t.ID}, t)
	if err != nil {
		return TurnDetail{}, err
	}
	detail := TurnDetail{Turn: described[0], Input: d.redacted(t.Input), Result: d.redacted(t.Result), Steps: []TurnStep{}}
	for _, s := range steps {
		step := d.stepOf(s)
		stop := stopped[s.Name]
		doubtful := s.State == store.StepOpen && slices.ContainsFunc(s.Attempts, store.Attempt.Doubtful)
		if doubtful && (t.State != store.TurnRunning || stop.State == store.TurnInDoubt) {
			step.State = store.TurnInDoubt
		}
		switch {
		case store.Finished(t.State):
		case doubtful && stop.State == store.TurnInDoubt:
			detail.Doubts = append(detail.Doubts, step.Name)
		case stop.Unread:
			detail.Unread = append(detail.Unread, step.Name)
		}
		detail.Steps = append(detail.Steps, step)
	}
	// Branches record their steps in any order.
	slices.Sort(detail.Doubts)
	slices.Sort(detail.Unread)
	return detail, d.gate.Coded(d.addLinks(ctx, t, &detail))
}

func (d *Desk) stepOf(s store.Step) TurnStep {
	step := TurnStep{
		Name: store.Readable(s.Name), Kind: s.Kind, State: s.State, At: s.At, Result: d.redacted(s.Result), Error: s.Error,
		Branch: store.Readable(strings.TrimSuffix(store.ScopeOf(s.Name), store.PathSeparator)),
	}
	if s.State != store.StepOpen {
		step.SettledAt = s.SettledAt()
	}
	switch s.Kind {
	case store.EffectStep:
		step.Key = s.Key
	case store.SpawnStep:
		step.Child = strings.Trim(s.Result, `"`)
	case store.JoinStep:
		step.Child = s.Key
	}
	for _, a := range s.Attempts {
		step.Attempts = append(step.Attempts, TurnAttempt{a.Number, a.At, a.Outcome, a.Error})
	}
	return step
}

func (d *Desk) addLinks(ctx context.Context, t store.Turn, detail *TurnDetail) (err error) {
	if t.Conversation != "" {
		if detail.Inbox, err = d.gate.Store.ListUnread(ctx, t); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(detail.Steps, func(s TurnStep) bool { return s.Child != "" }) {
		return nil
	}
	children, err := d.gate.Store.ListTurns(ctx, store.TurnFilter{Tenant: t.Tenant, Parent: t.ID}, store.TurnPage{Before: math.MaxInt64, OldestFirst: true, Limit: 1000})
	for _, child := range children {
		detail.Children = append(detail.Children, turnOf(child))
	}
	return err
}

// redacted leaves out a value that it cannot redact.
func (d *Desk) redacted(data string) json.RawMessage {
	if data == "" {
		return nil
	}
	shown, err := d.gate.Redactor.JSON(json.RawMessage(data))
	if err != nil {
		return nil
	}
	return shown
}
