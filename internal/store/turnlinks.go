package store

import (
	"context"
	"errors"
	"time"
)

// ErrInboxFull refuses a message to a turn that has MaxUnread unread ones.
var ErrInboxFull = errors.New("the conversation has 1,000 unread messages")

// The limits of conversations, children and priorities.
const (
	MaxUnread    = 1000
	MaxAncestors = 64
	MaxPriority  = 10_000
)

// HeadStart is how much earlier each step of priority makes a ready turn count as due.
const HeadStart = 30 * 24 * time.Hour

// AbortScope begins the stored names of OnAbort's steps. A branch's label ends in a bracket.
const AbortScope = "abort" + PathSeparator

// ChildCancelled is the error of a JoinStep whose child was cancelled.
const ChildCancelled = "the child was cancelled"

// TurnLinks is the part of Turns that ties a turn to a conversation, a parent or an OnAbort.
//
// A turn that fails or is cancelled has its unfinished children cancelled. It is then
// aborting, which counts as unfinished, while a cancelled run still goes on and until its
// OnAbort is done. Only when it finishes does it pass on its order key and its unread
// messages, and settle the steps that join it.
type TurnLinks interface {
	// Deliver adds the input of t to the unread messages of the key's turn, or else starts t.
	Deliver(ctx context.Context, tx Tx, tenant, key string, t NewTurn) (id string, err error)
	// CurrentTurn reads in the tenant of tx. It returns "" if the key has no turn, or an aborting one.
	CurrentTurn(ctx context.Context, tx Tx, name, key string) (id string, err error)
	// ReceiveMessage returns the oldest unread message that came before the step's deadline.
	// If its number is take, it becomes the step's result. If there is none, the step is
	// saved as it is given, and the number is 0.
	ReceiveMessage(ctx context.Context, r StepRecord, take int64) (Message, error)
	// ListUnread returns when the messages came that wait for this turn, oldest first.
	ListUnread(ctx context.Context, t Turn) ([]time.Time, error)

	// SpawnTurn saves a step and starts a child, or refuses with ErrTurnState.
	SpawnTurn(ctx context.Context, r StepRecord, child NewTurn) error
	// JoinTurn saves an open step whose Key is the id of a child with that name, or fails
	// with ErrNoTurn. It returns the step, which is settled if the child has finished.
	JoinTurn(ctx context.Context, r StepRecord, name string) (Step, error)

	// CancelTurn is ChangeTurn with OpCancel in tx, for a turn of that name.
	CancelTurn(ctx context.Context, tx Tx, name string, c TurnChange) error
	// RequireOnAbort sets NewTurn.HasOnAbort for a turn that was started without it.
	RequireOnAbort(ctx context.Context, f Fence) error
	// ClaimsHeld only reads. Like RenewTurns it must not wait for application code.
	// It denies those of a tenant that is not Active, so that their runs end.
	ClaimsHeld(ctx context.Context, fences []Fence) ([]bool, error)
}

// Message is a conversation's message, as JSON.
type Message struct {
	Number int64
	Data   string
}

// Aborting returns the definition under which the aborting turns of d are claimed.
func (d Definition) Aborting() Definition { return Definition{d.Name, -d.Version} }

// Ending is how the Run of an aborting turn ended. Its fields are as in Turn.
type Ending struct {
	// State is failed or cancelled, and empty for a turn that is not aborting.
	State, Step, Error, Result string
	At                         time.Time
	// Stopping says that the cancelled run has not ended yet.
	Stopping bool
}

// Ended returns an aborting turn as it will be once it has finished, and any other as it is.
func (t Turn) Ended() Turn {
	if e := t.Ending; e.State != "" {
		t.State, t.Step, t.Error, t.Result, t.FinishedAt, t.DueAt = e.State, e.Step, e.Error, e.Result, e.At, time.Time{}
	}
	return t
}

// NeedsOperator reports whether a turn in this state waits for one.
func NeedsOperator(state string) bool { return state == TurnParked || state == TurnInDoubt }
