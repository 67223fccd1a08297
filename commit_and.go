package writegate

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/jsonvalue"
)

// CommitAnd marks a refusal whose write is to commit, as when a failed login is counted.
// Return it from Execute, with a 4xx error that is not retryable. Anywhere else, with
// another error, or joined with one, it is an internal_error and nothing commits.
//
// Events, turns, Call.Invalidate and Call.AfterCommit go ahead. The hooks that take the
// result do not run. The call is audited as a refusal, and its key replays the refusal.
// The caller's error has no mark, so an action that passes it on rolls back.
// CommitAnd(nil) is nil.
func CommitAnd(err error) error {
	if err == nil {
		return nil
	}
	return &marked{err}
}

type marked struct{ error }

func (m *marked) Unwrap() error { return m.error }

// unmarked hides the marks in an error, which cannot be cut out of the application's wrappers.
type unmarked struct{ error }

func (u unmarked) Is(target error) bool { return errors.Is(u.error, target) }

func (u unmarked) As(target any) bool {
	_, wantsMark := target.(**marked)
	return !wantsMark && errors.As(u.error, target)
}

func hasMark(err error) bool {
	_, found := errors.AsType[*marked](err)
	return found
}

// asksToCommit reports whether all that err says is marked. An error that was joined
// with the refusal may be that of the very write which is to commit.
func asksToCommit(err error) bool {
	switch err := err.(type) { //nolint:errorlint // This is the walk through the chain.
	case *marked:
		return true
	case *Error:
		return err != nil && asksToCommit(err.Cause)
	case interface{ Unwrap() error }:
		return asksToCommit(err.Unwrap())
	case interface{ Unwrap() []error }:
		all := err.Unwrap()
		return len(all) > 0 && !slices.ContainsFunc(all, func(inner error) bool { return !asksToCommit(inner) })
	}
	return false
}

// rejectMark is for an error that rolls back. To answer with its refusal would hide
// that the write, which was meant to commit, is lost.
func rejectMark(err error) error {
	if hasMark(err) {
		return misuse("CommitAnd works only as the error of an action's Execute, and not joined with another error")
	}
	return err
}

// recordRefusal is record for an Execute that has returned CommitAnd.
func (r *run) recordRefusal(call *Call, keyed bool, refusal error, done *commit) (err error) {
	e := declared(refusal)
	if e == nil || e.Status >= http.StatusInternalServerError || e.Retryable {
		return misuse("CommitAnd needs a 4xx error that is not retryable, such as Deny or Invalid gives, but got %s", classify(refusal).Code)
	}
	if e.Cause = (unmarked{refusal}); r.spec.Transaction.ReadOnly {
		return e
	}
	if done.pending, err = call.attempt.seal(); err != nil {
		return err
	}
	done.refusal, done.records = e, done.rows()
	if keyed {
		if done.records.Result = encodeRefusal(e, r.spec.Idempotency.OmitResult); len(done.records.Result) > maxResult {
			return misuse("the refusal is over 4 MiB as JSON; return less, or set Idempotency.OmitResult")
		}
	}
	return r.auditWrite(done)
}

// refusalPrefix keeps a stored refusal from being JSON. A node of the first release
// decodes whatever is stored, with or without OmitResult, and so answers with an
// internal_error. An empty or a JSON value would be a success to it.
const refusalPrefix = "!refusal "

// storedRefusal has its messages as the application gave them. A replay translates them.
type storedRefusal struct {
	Code       Code            `json:"code"`
	Status     int             `json:"status"`
	Message    string          `json:"message,omitempty"`
	Details    json.RawMessage `json:"details,omitempty"`
	Fields     []FieldError    `json:"fields,omitempty"`
	RetryAfter time.Duration   `json:"retry_after,omitempty"`
}

func encodeRefusal(e *Error, omitText bool) []byte {
	s := storedRefusal{Code: e.Code, Status: e.Status, RetryAfter: e.RetryAfter}
	if !omitText {
		s.Message, s.Fields = e.Message, e.Fields
	}
	if !omitText && len(e.Details) > 0 {
		s.Details, _ = json.Marshal(e.Details) // As in an answer, details that cannot be encoded are left out.
	}
	data, _ := json.Marshal(s) // What remains is strings, numbers and valid JSON.
	return append([]byte(refusalPrefix), data...)
}

func decodeRefusal(data []byte) (*Error, error) {
	var s storedRefusal
	err := json.Unmarshal(data, &s)
	e := &Error{Code: s.Code, Status: s.Status, Message: s.Message, Fields: s.Fields, RetryAfter: s.RetryAfter}
	if err == nil && s.Details != nil {
		err = jsonvalue.Decode(s.Details, &e.Details)
	}
	return e, err
}
