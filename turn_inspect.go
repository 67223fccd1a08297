package writegate

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/decode"
	"github.com/writegate/writegate/internal/driver"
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
// which is empty after the last. Like the other operator functions it authorizes
// nothing, and needs no turn to be defined.
func (g *Gate) ListTurns(ctx context.Context, q TurnQuery) (list []TurnStatus, next string, err error) {
	before, ok := readCursor(q.Cursor)
	if !ok {
		return nil, "", classify(invalidField("cursor", Code(decode.Malformed)))
	}
	f, err := g.turnFilter(q.TurnFilter, false)
	if err != nil {
		return nil, "", err
	}
	limit := 100
	if q.Limit > 0 {
		limit = min(q.Limit, 1000)
	}
	found, err := g.store.ListTurns(ctx, f, driver.TurnPage{Before: before, Limit: limit + 1})
	if err != nil {
		return nil, "", coded(err)
	}
	if len(found) > limit {
		found = found[:limit]
		next = base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint64(nil, uint64(found[limit-1].Seq)))
	}
	for _, t := range found {
		list = append(list, statusOf(t))
	}
	return list, next, nil
}

// TurnCounts sums up turns.
type TurnCounts struct {
	// ByState has every state.
	ByState map[TurnState]int `json:"by_state"`
	// Backlog is the longest that a turn has been due without running. It keeps
	// growing if no worker defines that turn's name and version.
	Backlog time.Duration `json:"backlog_ns"`
}

// CountTurns counts the turns that match, by state.
func (g *Gate) CountTurns(ctx context.Context, filter TurnFilter) (TurnCounts, error) {
	f, err := g.turnFilter(filter, false)
	if err != nil {
		return TurnCounts{}, err
	}
	found, err := g.store.CountTurns(ctx, f)
	if err != nil {
		return TurnCounts{}, coded(err)
	}
	counts := TurnCounts{ByState: map[TurnState]int{}}
	for _, state := range driver.TurnStates() {
		counts.ByState[TurnState(state)] = 0
	}
	for _, c := range found {
		counts.ByState[TurnState(c.State)], counts.Backlog = c.Count, max(counts.Backlog, c.Overdue)
	}
	return counts, nil
}

// TurnDetail is a turn with its steps. Its values are redacted as audit rows are.
type TurnDetail struct {
	TurnStatus
	Input  json.RawMessage `json:"input"`
	Result json.RawMessage `json:"result,omitempty"`
	Steps  []TurnStep      `json:"steps"`
}

// TurnStep is the record of a step.
type TurnStep struct {
	Name string `json:"name"`
	// Kind is "step", "tx", "effect", "sleep" or "await".
	Kind string `json:"kind"`
	// State is "open", "done", "failed" or "timed_out". An effect can also be
	// "in_doubt", "skipped", or "unstored" if it was sent and its result is lost.
	State  string          `json:"state"`
	At     time.Time       `json:"at"`
	Result json.RawMessage `json:"result,omitempty"`
	Error  string          `json:"error,omitempty"`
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
func (g *Gate) ShowTurn(ctx context.Context, f TurnFilter) (TurnDetail, error) {
	t, err := g.findTurn(ctx, f)
	if err != nil {
		return TurnDetail{}, err
	}
	steps, err := g.store.LoadSteps(ctx, t.Tenant, t.ID)
	if err != nil {
		return TurnDetail{}, coded(err)
	}
	d := TurnDetail{TurnStatus: statusOf(t), Input: g.redacted(t.Input), Result: g.redacted(t.Result), Steps: []TurnStep{}}
	for _, s := range steps {
		step := TurnStep{Name: s.Name, Kind: s.Kind, State: s.State, At: s.At, Result: g.redacted(s.Result), Error: s.Error, Key: s.Key}
		if s.State == driver.StepOpen && t.State != driver.TurnRunning && slices.ContainsFunc(s.Attempts, driver.Attempt.Doubtful) {
			step.State = driver.TurnInDoubt
		}
		for _, a := range s.Attempts {
			step.Attempts = append(step.Attempts, TurnAttempt{a.Number, a.At, a.Outcome, a.Error})
		}
		d.Steps = append(d.Steps, step)
	}
	return d, nil
}

// redacted leaves out a value that it cannot redact.
func (g *Gate) redacted(data string) json.RawMessage {
	if data == "" {
		return nil
	}
	shown, err := g.redactor.JSON(json.RawMessage(data))
	if err != nil {
		return nil
	}
	return shown
}
