package store

import (
	"context"
	"time"
)

// Activities is the part of the contract that sums up the audit log. It needs the owner.
//
// A write does nothing for it. CountAudit adds rows to the sums afterwards, by their ids,
// and so also those of a node that knows nothing of sums. A tenant's total over
// each span is kept too, so that finding the busiest reads one row for each tenant.
type Activities interface {
	// CountAudit adds the new audit rows to the sums, each exactly once, and drops the
	// steps that have left their span. It waits for no open transaction, and nodes may call it
	// at the same time. A zero now stands for the store's clock.
	CountAudit(ctx context.Context, now time.Time) error
	// ReadActivity returns the sums, with up to MaxUncounted rows that are not in them yet.
	ReadActivity(ctx context.Context, q ActivityQuery) (Activity, error)
}

// These keep the cost of ReadActivity from growing with the tables.
const (
	MaxUncounted   = 5000
	MaxRecentTurns = 10_000
)

// Span is a length of time, cut into steps that begin at multiples of Step seconds.
type Span struct{ Step, Steps int64 }

// Spans returns an hour, a day and a week.
func Spans() [3]Span { return [3]Span{{60, 60}, {3600, 24}, {6 * 3600, 28}} }

// Since returns the first step's start in Unix seconds, if the last step holds now.
func (s Span) Since(now time.Time) int64 { return (now.Unix()/s.Step - s.Steps + 1) * s.Step }

// SpanBounds returns the Step and the Since of each span, and the earliest Since.
func SpanBounds(now time.Time) (steps, since []int64, earliest time.Time) {
	for _, s := range Spans() {
		steps, since = append(steps, s.Step), append(since, s.Since(now))
	}
	return steps, since, time.Unix(since[len(since)-1], 0)
}

// ActivityQuery selects one of the Spans.
type ActivityQuery struct {
	Span
	Now time.Time
	// Tenant is empty for all. Only then are the Top busiest returned.
	Tenant string
	Top    int
}

// Activity is what happened in a span.
type Activity struct {
	// Counts may have several entries with the same key.
	Counts  []ActivityCount
	Tenants []NamedCount
	// Turns has the states of the turns that began in the span, or of the newest MaxRecentTurns of them.
	Turns []NamedCount
	// Reached is the time of the first audit row that was left out, or zero.
	Reached time.Time
}

// ActivityCount counts like audit rows in the step that begins at Start, in Unix seconds.
type ActivityCount struct {
	Start                 int64
	Action, Outcome, Code string
	Count                 int64
}

// Fields returns their places, in the order that stores select them.
func (c *ActivityCount) Fields() []any {
	return []any{&c.Start, &c.Action, &c.Outcome, &c.Code, &c.Count}
}

// NamedCount is the count of a tenant, an action or a state.
type NamedCount struct {
	Name  string `json:"name"`
	Count int64  `json:"count"`
}

// Fields returns their places, in the order that stores select them.
func (c *NamedCount) Fields() []any { return []any{&c.Name, &c.Count} }
