package store

import (
	"strings"
	"time"
)

// PathSeparator ends each scope in a step's name. No name that code gives has a control character.
const PathSeparator = "\x1f"

// Readable returns a step's name as people read and type it, such as "tools[2]/call".
func Readable(step string) string { return strings.ReplaceAll(step, PathSeparator, "/") }

// ScopeOf returns all of a step's name but the part that the code gave.
func ScopeOf(step string) string { return step[:strings.LastIndex(step, PathSeparator)+1] }

// SignalNames returns the names of the signals that reach a branch's Await, the preferred one first.
func SignalNames(step string) []string { return []string{Readable(step), step[len(ScopeOf(step)):]} }

// The kinds of step.
const (
	PlainStep  = "step"
	TxStep     = "tx"
	EffectStep = "effect"
	SleepStep  = "sleep"
	AwaitStep  = "await"
	// EachStep records the items of some branches, and PatchStep which way the code took.
	EachStep    = "each"
	PatchStep   = "patch"
	ReceiveStep = "receive"
	SpawnStep   = "spawn"
	JoinStep    = "join"
)

// The states of a step. All but the first are settled.
const (
	StepOpen     = "open"
	StepDone     = "done"
	StepFailed   = "failed"
	StepSkipped  = "skipped"
	StepTimedOut = "timed_out"
	// StepUnstored is an effect that was sent, but whose result could not be stored.
	StepUnstored = "unstored"
)

// Step is the record of a step. That of an effect is its row in the ledger.
type Step struct {
	Name, Kind, State string
	// Result is JSON, or empty.
	Result, Error string
	// Timed says that an open step ends by itself, once Left has passed.
	Timed bool
	Left  time.Duration

	// The store fills in the rest.
	At time.Time
	// Due is the deadline of an open step, and when one that was open was settled.
	Due time.Time
	// Key is an effect's UUID. For a branch's Await it names the signal, which has the result.
	// For a JoinStep it is the child's id.
	Key string
	// Excused says that an operator has let the turn go on without this step.
	Excused  bool
	Attempts []Attempt
}

// SettledAt returns when a settled step was. A signal's time is always in At, because
// the first release left the deadline in Due.
func (s Step) SettledAt() time.Time {
	if s.Due.IsZero() || s.Kind == AwaitStep && s.State == StepDone {
		return s.At
	}
	return s.Due
}

// StepRecord is a step to store under a claim.
type StepRecord struct {
	Fence Fence
	Step  Step
}

// The outcomes of an attempt.
const (
	// Unreported is an attempt that is under way, or whose process died.
	Unreported = "unreported"
	Unknown    = "unknown"
	Sent       = "sent"
	NotSent    = "not_sent"
	// Refused was not sent, and another attempt would fail too.
	Refused = "refused"
)

// Attempt is one try to send an effect.
type Attempt struct {
	Number         int
	Outcome, Error string
	// Waived says that an operator has had the effect tried anew since.
	Waived bool
	At     time.Time
	// Age is the time since the intent. Left is what remains of its time limit or,
	// if it was not sent, of the pause that the receiver asked for.
	Age, Left time.Duration
}

// Doubtful reports whether the attempt may have been sent, and that still matters.
func (a Attempt) Doubtful() bool {
	return !a.Waived && (a.Outcome == Unreported || a.Outcome == Unknown)
}

// Intent announces an attempt.
type Intent struct {
	Step, Key string
	Number    int
	Limit     time.Duration
}

// Outcome reports on an attempt.
type Outcome struct {
	Step           string
	Number         int
	Outcome, Error string
	// Pause is the least time until the next attempt, after NotSent.
	Pause time.Duration
	// Result is JSON, after Sent. If it is empty, the step becomes StepUnstored.
	Result string
}

// Settled returns the step that an attempt which was sent leaves behind.
func (o Outcome) Settled() Step {
	s := Step{Name: o.Step, Kind: EffectStep, State: StepDone, Result: o.Result, Error: o.Error}
	if o.Result == "" {
		s.State = StepUnstored
	}
	return s
}
