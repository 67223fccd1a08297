package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/limit"
)

// The answers that are particular to turns. A write under a claim that is no
// longer held fails with ErrOwnershipLost.
var (
	ErrNoTurn    = errors.New("there is no such turn")
	ErrTurnState = errors.New("the turn's state does not allow this")
	ErrStale     = errors.New("the step was settled by someone else")
	ErrOutdated  = fmt.Errorf("%w: that is not the effect's latest attempt", ErrTurnState)
)

// MaxSteps bounds the steps of one turn, and MaxResults the bytes of their
// results, early signals included.
const (
	MaxSteps   = 10_000
	MaxResults = 64 << 20
)

// Turns is the part of the contract that keeps turns. Tenants are never empty
// here: a turn without one belongs to NoTenant.
//
// A step is open or settled, and whoever settles it first wins: the worker, a
// signal, an operator, or a former worker whose send came back late.
type Turns interface {
	TurnLinks

	// StartTurns stores turns in order, in tx or, if that is nil, on their own. It
	// returns the id of the last, or of the turn that already has its start key.
	StartTurns(ctx context.Context, tx Tx, tenant string, turns []NewTurn) (id string, err error)
	// StartClaimed is StartTurns on its own for one turn without a delay or an order key,
	// which it claims in the same commit. Without a claim the turn is left to ClaimTurns.
	StartClaimed(ctx context.Context, tenant string, t NewTurn, life time.Duration) (id string, claimed *ClaimedTurn, err error)
	// SignalTurn settles a step of kind AwaitStep, which need not exist yet, in tx
	// or on its own. If that step is settled or its time has passed, only a repeat
	// with the same data is no ErrTurnState. It also settles the branches' steps of that
	// kind which have one of their SignalNames in it, now or when they are saved.
	SignalTurn(ctx context.Context, tx Tx, s Signal) error

	// ClaimTurns frees the turns whose claims have run out, and claims due ones,
	// taking the tenants in rotation. It needs the owner.
	ClaimTurns(ctx context.Context, a TurnAsk) (TurnClaims, error)
	// RenewTurns extends claims and reports which are still held. It must not wait
	// for connections or locks that application code holds.
	RenewTurns(ctx context.Context, fences []Fence, life time.Duration) (held []bool, err error)
	// ReleaseTurn ends a claim. It waits for a commit in flight under that claim. For a
	// cancelled run it fails, but the turn no longer waits for that run.
	ReleaseTurn(ctx context.Context, f Fence, r Release) error
	// NoteSlowSteps replaces what is known of these claims' slow steps; an empty Step says
	// that there is none. Like RenewTurns it must not wait for application code.
	NoteSlowSteps(ctx context.Context, steps []SlowStep) error
	// SlowSteps returns those of the running turns that match.
	SlowSteps(ctx context.Context, f TurnFilter) ([]SlowStep, error)

	// LoadStops returns the stops of a turn's last release, by name.
	LoadStops(ctx context.Context, tenant, turn string) ([]Stop, error)
	// LastSettled returns the latest SettledAt of these steps.
	LastSettled(ctx context.Context, tenant, turn string, steps []string) (time.Time, error)
	// LoadSteps returns a turn's steps, oldest first.
	LoadSteps(ctx context.Context, tenant, turn string) ([]Step, error)
	// SaveStep adds a step or settles an open one, or fails with ErrStale.
	SaveStep(ctx context.Context, r StepRecord) error
	// BeginStep opens a transaction in the turn's tenant, for Records.Step.
	BeginStep(ctx context.Context, f Fence) (Tx, error)
	// RecordIntent durably adds an attempt to an effect. It fails with ErrStale if
	// the effect is settled or the number is taken.
	RecordIntent(ctx context.Context, f Fence, i Intent) error
	// RecordOutcome completes an attempt that this claim made, even if the claim is
	// lost, and wakes a turn that has stopped at the effect. It fails with ErrStale,
	// having noted the attempt, if the effect was sent but is settled already.
	RecordOutcome(ctx context.Context, f Fence, o Outcome) error
	// ConfirmEffect settles the open effect with that key as sent, in tx or on its own, or
	// fails with ErrNoTurn. For a settled one the result counts only if a run finds, or
	// has found, the recorded one Unread.
	ConfirmEffect(ctx context.Context, tx Tx, tenant, key, result string) error

	// ListTurns leaves out inputs and results, unless the filter has an ID.
	ListTurns(ctx context.Context, f TurnFilter, p TurnPage) ([]Turn, error)
	CountTurns(ctx context.Context, f TurnFilter) ([]TurnCount, error)
	ChangeTurn(ctx context.Context, c TurnChange) error
	// SweepTurns deletes, in batches, the finished turns that are past their
	// retention, with their steps and attempts. Without the owner it does nothing.
	SweepTurns(ctx context.Context) error
}

// The states of a turn.
const (
	TurnPending   = "pending"
	TurnRunning   = "running"
	TurnWaiting   = "waiting"
	TurnInDoubt   = "in_doubt"
	TurnParked    = "parked"
	TurnDone      = "done"
	TurnFailed    = "failed"
	TurnCancelled = "cancelled"
)

// TurnStates lists the states.
func TurnStates() []string {
	return []string{TurnPending, TurnRunning, TurnWaiting, TurnInDoubt, TurnParked, TurnDone, TurnFailed, TurnCancelled}
}

// The reasons for which a turn is parked.
const (
	ParkedAttempts = "attempts"
	ParkedCrashes  = "crashes"
	ParkedDiverged = "diverged"
	ParkedCode     = "code"
	// ParkedAbort is a permanent failure of OnAbort.
	ParkedAbort = "abort"
)

// Definition names the code that runs a turn.
type Definition struct {
	Name    string
	Version int
}

// NewTurn is a turn to store.
type NewTurn struct {
	Definition
	// ID is a random UUID, and Input is JSON.
	ID, Input string
	// StartKey is unique for a tenant and name, unless it is empty.
	StartKey, OrderKey string
	// Delay is the time until it is due, and Keep its retention once finished.
	Delay, Keep time.Duration
	// Trace is the trace context of whoever started it, or empty. A store only keeps it.
	Trace string
	// Priority orders the tenant's ready turns; see HeadStart.
	Priority   int
	HasOnAbort bool
	// Renew takes the start key from a turn that has failed or was cancelled. Without it
	// OnDead, if set, is told of such a turn.
	Renew  bool
	OnDead func(id string)
}

// Turn is a stored turn.
type Turn struct {
	Definition
	Tenant, ID string
	// Seq grows with each turn that is stored.
	Seq                int64
	StartKey, OrderKey string
	State, Reason      string
	// Step is where the last run stopped.
	Step, Error   string
	Input, Result string
	// Runs counts claims. Failures and Crashes count runs in a row that settled nothing.
	Runs, Failures, Crashes int
	// DueAt is zero unless the turn will run by itself.
	CreatedAt, DueAt, FinishedAt time.Time
	Priority                     int
	// Conversation is a key, and Parent an id.
	Conversation, Parent string
	// While Ending is set, State, Step and Error are those of OnAbort.
	Ending Ending
}

// Fields returns the places of all but the times, in the order that stores select them.
func (t *Turn) Fields() []any {
	return []any{
		&t.Tenant, &t.ID, &t.Seq, &t.Name, &t.Version, &t.StartKey, &t.OrderKey, &t.State, &t.Reason, &t.Step, &t.Error,
		&t.Input, &t.Result, &t.Runs, &t.Failures, &t.Crashes, &t.Priority, &t.Conversation, &t.Parent,
		&t.Ending.State, &t.Ending.Step, &t.Ending.Error, &t.Ending.Result, &t.Ending.Stopping,
	}
}

// Signal is a value, as JSON, for the step of that name.
type Signal struct{ Tenant, Turn, Name, Data string }

// Fence identifies a claim on a turn.
type Fence struct {
	Tenant, Turn, Claim string
	// First, if set, says that the turn has had no claim before.
	First bool
}

// TurnAsk asks for work.
type TurnAsk struct {
	Definitions []Definition
	Life        time.Duration
	// After is the tenant behind which the rotation goes on.
	After string
	// Workers says how many turns each tenant may be given. The store uses it up.
	Workers *limit.Plan
}

// TurnClaims answers a TurnAsk.
type TurnClaims struct {
	Turns []ClaimedTurn
	// More says that the store stopped looking before it had seen everything.
	More bool
}

// ClaimedTurn is a turn to run. Its counters are as in Turn. Its Definition is an Aborting
// one if OnAbort is to run.
type ClaimedTurn struct {
	Fence
	Definition
	Input, Trace, Step      string
	Runs, Failures, Crashes int
	CreatedAt               time.Time
	HasOnAbort              bool
}

// Release says how a run ended.
type Release struct {
	// State is any but running and cancelled. A turn that would wait for a step which
	// has been settled, or for a doubt which has been lifted, becomes pending instead.
	State, Reason string
	// Delay is the time until a pending or waiting turn is due. A waiting turn
	// without one waits for its step alone. A turn in doubt has one for its other branches.
	Delay               time.Duration
	Step, Error, Result string
	Failures            int
	// Strays are the steps that a diverged run did not visit.
	Strays []string
	// Stops, unless nil, replace the turn's. What State says of Step holds for each.
	Stops []Stop
}

// Stop is where one branch of a turn has stopped. Its fields are as in Release.
type Stop struct {
	Step, State, Reason, Error string
	Failures                   int
	// Unread says that the step is an effect whose result the code could not get.
	Unread bool
	// Left is what remains of a pending branch's pause.
	Left time.Duration
}

// SlowStep is the step that a running turn has been in for longest.
type SlowStep struct {
	Fence
	Step string
	For  time.Duration
}

// Finished reports whether a turn in this state has given up its order key.
func Finished(state string) bool {
	return state == TurnDone || state == TurnFailed || state == TurnCancelled
}

// The operations of a TurnChange.
const (
	// OpRetry runs a parked or failed turn again. It reopens the step that failed it,
	// accepts the loss of a result, and waives the attempts of an effect that was not sent.
	OpRetry = "retry"
	// OpProceed excuses the strays of a diverged turn.
	OpProceed = "proceed"
	OpCancel  = "cancel"
	// OpFree stops waiting for a cancelled run, and OpAbandon finishes a turn without the rest of its OnAbort.
	OpFree    = "free"
	OpAbandon = "abandon"
	// OpSent, OpResend and OpSkip resolve the effect at which a turn or a branch is in doubt.
	// OpSent also replaces a result that is Unread.
	OpSent   = "sent"
	OpResend = "resend"
	OpSkip   = "skip"
)

// TurnChange is an intervention. Its audit row commits with it.
type TurnChange struct {
	Tenant, Turn, Op string
	// Step, if set, must be where the turn has stopped or, to resolve it, one of its Stops.
	Step string
	// Result is JSON, or empty, for OpSent.
	Result string
	// Attempt, if set, must be the number of Step's latest attempt, or the change fails with ErrOutdated.
	Attempt int
	Audit   Audit
}

// TurnFilter selects turns. An empty field selects all; for Tenant that needs the owner.
type TurnFilter struct {
	Tenant, ID, Name string
	States           []string
	// Parent selects a turn's children, and needs Tenant.
	Parent string
}

// StateList returns the states as SQL literals, which let a planner use a partial
// index. They come from TurnStates, never from the filter, so the texts are few.
func (f TurnFilter) StateList() string {
	states := slices.DeleteFunc(TurnStates(), func(s string) bool { return !slices.Contains(f.States, s) })
	return "'" + strings.Join(states, "', '") + "'"
}

// TurnPage selects the turns whose Seq lies strictly between two bounds.
type TurnPage struct {
	After, Before int64
	OldestFirst   bool
	Limit         int
}

// TurnCount counts the turns in one state.
type TurnCount struct {
	State string
	Count int
	// Overdue is the longest time that one of them has been due.
	Overdue time.Duration
}
