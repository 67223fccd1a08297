package writegate

import (
	"context"
	"time"
)

// Effect is one thing done in the outside world, such as a mail or a chat
// message. Perform sends it, and never repeats or drops it on a guess.
type Effect[R any] struct {
	// Send makes one attempt. An unmarked error means "may have been sent"; mark
	// the others with NotSent or Permanent. It must stop when its context ends.
	Send func(context.Context, Attempt) (R, error)
	// Check, if set, asks the receiver whether an attempt of unknown outcome arrived.
	Check func(context.Context, Attempt) (result R, found bool, err error)
	// CheckIsFinal says that "not found" means that it will never arrive.
	CheckIsFinal bool
	// DedupeWindow is how long, from the first attempt, the receiver ignores a
	// repeat with the same key. Zero means that it does not.
	DedupeWindow time.Duration
	// Timeout bounds one attempt. Default 30 seconds.
	Timeout time.Duration
	// OnDoubt decides when neither the window nor the check can.
	OnDoubt DoubtPolicy
	// FailAfterAttempts has Perform return a recorded error, ErrOutOfAttempts, when all of
	// TurnSpec.Attempts have certainly sent nothing. Otherwise that parks the turn. An attempt
	// that may have been sent is still left to OnDoubt.
	FailAfterAttempts bool
	// Payload is what Send sends, for package gatetest to show. It is optional, and
	// is neither stored nor logged.
	Payload any
}

// Attempt describes one try to send an effect.
type Attempt struct {
	// Key is a UUID that is the same for every attempt, also after a restart.
	Key string
	// ShortKey is the same key in at most 25 letters and digits.
	ShortKey string
	// Number counts from 1.
	Number int
}

// DoubtPolicy says what to do with an effect that may or may not have been sent.
type DoubtPolicy int

const (
	// Park stops the turn until an operator resolves the effect.
	Park DoubtPolicy = iota
	// Resend risks a duplicate.
	Resend
	// Skip risks a loss.
	Skip
)

// SendError marks an attempt that certainly did not reach its receiver. It
// describes that attempt alone, and never erases the doubt of an earlier one.
type SendError struct {
	Err error
	// Permanent says that another try would fail too.
	Permanent bool
	// RetryAfter is the least pause before the next try.
	RetryAfter time.Duration
}

func (e *SendError) Error() string { return e.Err.Error() }

// Unwrap returns the marked error.
func (e *SendError) Unwrap() error { return e.Err }

// NotSent marks an attempt that certainly sent nothing, and may be tried again.
func NotSent(err error) error { return mark(SendError{Err: err}) }

// Permanent marks an attempt that certainly sent nothing, or a step that failed,
// where another try would fail too.
func Permanent(err error) error { return mark(SendError{Err: err, Permanent: true}) }

func mark(e SendError) error {
	if e.Err == nil {
		return nil
	}
	return &e
}
