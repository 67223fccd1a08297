package schedule

import (
	"encoding/binary"
	"time"

	"github.com/google/uuid"

	"github.com/writegate/writegate/internal/store"
)

// In milliseconds.
const (
	// A schedule that has ticks to make up looks for the end of its turn at these intervals.
	minRecheck, maxRecheck = 100, 60_000
	// leftToOthers is how long a node leaves a rule that it cannot read to nodes that can.
	leftToOthers = 2000
)

// plan decides what becomes of a schedule at s.Now. It reports false if this node should
// leave it alone. The move's Tick is the given turn, with an id and an order key.
func plan(s store.Schedule, turn store.NewTurn) (store.ScheduleMove, bool) {
	m := store.ScheduleMove{Schedule: s}
	rule, faults := Parse(s.ScheduleRule)
	if faults != nil {
		m.Problem, m.Due = "a node cannot read it: its "+faults[0].Field+" "+faults[0].Message, s.Now+maxRecheck
		return m, s.Now >= s.Due+leftToOthers
	}
	m.Problem, m.Due = "", s.Next
	if s.Next > s.Now {
		return m, m.Schedule != s
	}
	owed, missed := rule.latest(s.Next, s.Now, s.CatchUp+1)
	newest := owed[len(owed)-1]
	// The newest is only late, unless it fell while the last tick was unfinished.
	if len(owed) > s.CatchUp && (s.Busy() || newest < s.LastEnded) {
		owed, missed = owed[1:], missed+1
	}
	started := s.LastStarted
	if len(owed) > 0 && !s.Busy() {
		turn.ID, turn.OrderKey = tickID(owed[0]), orderKey(s.ScheduleID)
		m.Tick, owed, started = &turn, owed[1:], s.Now
	}
	m.Missed += missed
	if len(owed) > 0 {
		m.Next, m.Due = owed[0], s.Now+min(max((s.Now-started)/4, minRecheck), maxRecheck)
	} else {
		m.Next = rule.Next(newest)
		m.Due = m.Next
	}
	return m, true
}

// orderKey keeps ticks apart where the schedule's row cannot: after an operator's retry
// of an old one, or after the schedule was removed and set again. An application's keys
// are one line, so none equals it.
func orderKey(id store.ScheduleID) string {
	if id.Tenant == store.ServiceTenant {
		return "schedule\n" + id.Name
	}
	return "schedule\n" + id.Name + "\n" + id.Key
}

// tickID returns a UUID of version 8 that ends in the tick's time, and is otherwise random.
// So a run knows that time without asking the store, and no caller can choose it.
func tickID(at int64) string {
	id := uuid.New()
	id[6] = id[6]&0x0f | 0x80
	copy(id[10:], binary.BigEndian.AppendUint64(nil, uint64(at))[2:])
	return id.String()
}

// TickTime returns the time of the tick that a turn runs, or zero for any other turn.
func TickTime(turnID string) time.Time {
	id, err := uuid.Parse(turnID)
	if err != nil || id.Version() != 8 {
		return time.Time{}
	}
	return time.UnixMilli(int64(binary.BigEndian.Uint64(id[8:]) & (1<<48 - 1))).UTC()
}
