package writegate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// Code names a kind of failure, and never changes. A Code is itself an error:
// return one from a callback, or test for one with errors.Is.
type Code string

func (c Code) Error() string { return string(c) }

// The gate's own codes. The manual lists each with its status.
const (
	CodeInputInvalid           Code = "input_invalid"
	CodeIdempotencyKeyRequired Code = "idempotency_key_required"
	CodeAuthenticationRequired Code = "authentication_required"
	CodeSessionExpired         Code = "session_expired"
	CodeSessionRevoked         Code = "session_revoked"
	CodeOriginNotAllowed       Code = "origin_not_allowed"
	CodeCSRFInvalid            Code = "csrf_invalid"
	CodeBlocked                Code = "blocked"
	CodeOwnerRequired          Code = "owner_required"
	CodeNotFound               Code = "not_found"
	CodeMethodNotAllowed       Code = "method_not_allowed"
	CodeBodyTooLarge           Code = "body_too_large"
	CodeUnsupportedMediaType   Code = "unsupported_media_type"
	CodeRevisionConflict       Code = "revision_conflict"
	CodeIdempotencyInProgress  Code = "idempotency_in_progress"
	CodeResourceBusy           Code = "resource_busy"
	CodeOwnershipLost          Code = "ownership_lost"
	CodeWriteConflict          Code = "write_conflict"
	CodeIdempotencyConflict    Code = "idempotency_conflict"
	CodeRateLimited            Code = "rate_limited"
	CodeInternalError          Code = "internal_error"
	CodeMaintenance            Code = "maintenance"
	CodeCircuitOpen            Code = "circuit_open"
	CodeStoreUnavailable       Code = "store_unavailable"
	CodeDeadlineExceeded       Code = "deadline_exceeded"
	CodeOutcomeUnknown         Code = "outcome_unknown"
)

// traits returns a code's status and whether the same request may succeed later.
func (c Code) traits() (status int, retryable bool) {
	switch c {
	case CodeInputInvalid, CodeIdempotencyKeyRequired:
		return http.StatusBadRequest, false
	case CodeAuthenticationRequired, CodeSessionExpired, CodeSessionRevoked:
		return http.StatusUnauthorized, false
	case CodeNotFound:
		return http.StatusNotFound, false
	case CodeMethodNotAllowed:
		return http.StatusMethodNotAllowed, false
	case CodeBodyTooLarge:
		return http.StatusRequestEntityTooLarge, false
	case CodeUnsupportedMediaType:
		return http.StatusUnsupportedMediaType, false
	case CodeRevisionConflict:
		return http.StatusConflict, false
	case CodeIdempotencyInProgress, CodeResourceBusy, CodeOwnershipLost, CodeWriteConflict:
		return http.StatusConflict, true
	case CodeIdempotencyConflict:
		return http.StatusUnprocessableEntity, false
	case CodeRateLimited:
		return http.StatusTooManyRequests, true
	case CodeInternalError, "":
		return http.StatusInternalServerError, false
	case CodeMaintenance, CodeCircuitOpen, CodeStoreUnavailable:
		return http.StatusServiceUnavailable, true
	case CodeDeadlineExceeded, CodeOutcomeUnknown:
		return http.StatusGatewayTimeout, false
	}
	return http.StatusForbidden, false
}

// Error is every failure of an action. Callbacks may return one of their own,
// also wrapped or shared between calls: the gate answers with a copy.
type Error struct {
	Code Code
	// Status is the HTTP status. Zero means the code's own, or 403 for a code of
	// the application's.
	Status int
	// Message is for the client. The gate fills it in, in the caller's language.
	Message string
	// Details go to the client as JSON.
	Details map[string]any
	Fields  []FieldError
	// Retryable says that the same request may succeed later, and RetryAfter when.
	Retryable  bool
	RetryAfter time.Duration
	// Cause is for errors.Is, errors.As and the log. It never reaches a client.
	Cause error `json:"-"`

	settled func(context.Context) error
}

// FieldError says what is wrong with one field of the input.
type FieldError struct {
	// Field is a name or a dotted path. It is empty for the input as a whole.
	Field string `json:"field"`
	// Code, if set, selects a message from Config.Messages.
	Code    Code   `json:"code,omitempty"`
	Message string `json:"message"`
}

// Deny refuses a call with 403 and the given code. It works in Authorize, and in
// Execute for a check that must be atomic with the write.
func Deny(code Code) *Error { return &Error{Code: code, Status: http.StatusForbidden} }

// Invalid refuses an input because of one field. Join several with errors.Join.
func Invalid(field, message string) *Error {
	return &Error{Code: CodeInputInvalid, Fields: []FieldError{{Field: field, Message: message}}}
}

// With returns a copy of e with one more detail for the client.
func (e *Error) With(key string, value any) *Error {
	c := *e
	c.Details = make(map[string]any, len(e.Details)+1)
	maps.Copy(c.Details, e.Details)
	c.Details[key] = value
	return &c
}

// Error includes the cause, so it is for logs. Show clients the Message.
func (e *Error) Error() string {
	if e.Cause != nil {
		if inner, ok := errors.AsType[*Error](e.Cause); ok && inner.Code == e.Code {
			return e.Cause.Error()
		}
	}
	s := string(e.Code)
	for _, f := range e.Fields {
		s += " (" + f.Field + ": " + f.Message + ")"
	}
	if e.Cause != nil && e.Cause.Error() != s {
		s += ": " + e.Cause.Error()
	}
	return s
}

// forLog leaves out the cause of a refusal, which tends to quote the input.
func (e *Error) forLog() string {
	if e.Status < http.StatusInternalServerError {
		return string(e.Code)
	}
	return e.Error()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Cause }

// Is matches the error's Code.
func (e *Error) Is(target error) bool { return target == error(e.Code) }

// Settled waits for work that was still running when its call ended with
// deadline_exceeded. It returns nil if the work committed, the work's own *Error
// if not or after CommitAnd, or ctx's error. For a call that left no work behind it returns e.
func (e *Error) Settled(ctx context.Context) error {
	if e.settled == nil {
		return e
	}
	return e.settled(ctx)
}

// ErrorOf returns the answer to an error that did not come out of an action, such as
// a Code, an Invalid or the error of RevokeSession: a copy with its status, and with
// the gate's messages in English where it has none. The error of an ended context is
// deadline_exceeded, any other without a code is internal_error, and nil stays nil.
func ErrorOf(err error) *Error {
	if err == nil {
		return nil
	}
	e := classify(err)
	if e.Code == CodeInternalError && declared(err) == nil && interrupted(err) {
		e = fail(CodeDeadlineExceeded, err)
	}
	e.Message = cmp.Or(e.Message, builtinMessages[e.Code].en, builtinMessages[e.genericCode()].en)
	for i, f := range e.Fields {
		e.Fields[i].Message = cmp.Or(f.Message, builtinMessages[f.Code].en)
	}
	return e
}

// errMisuse marks a mistake in the application's code, which says nothing about
// the health of a dependency.
var errMisuse = errors.New("writegate")

func misuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errMisuse, fmt.Sprintf(format, args...))
}

func fail(code Code, cause error) *Error {
	status, retryable := code.traits()
	return &Error{Code: code, Status: status, Retryable: retryable, Cause: cause}
}

func (e *Error) after(wait time.Duration) *Error {
	e.RetryAfter = wait
	return e
}

func invalidField(field string, reason Code) *Error {
	return &Error{Code: CodeInputInvalid, Fields: []FieldError{{Field: field, Code: reason, Message: builtinMessages[reason].en}}}
}

// declared returns the gate's own copy of the Error or Code in err, or nil.
func declared(err error) *Error {
	e, ok := errors.AsType[*Error](err)
	if !ok || e == nil {
		if code, ok := errors.AsType[Code](err); ok {
			return fail(code, err)
		}
		return nil
	}
	c := *e
	c.Cause, c.Fields = err, slices.Clone(fieldsIn(err))
	if c.Code == "" {
		c.Code = CodeInternalError
	}
	if c.Status < 400 || c.Status > 599 {
		status, retryable := c.Code.traits()
		c.Status, c.Retryable = status, c.Retryable || retryable
	}
	return &c
}

// fieldsIn gathers the field errors of joined errors.
func fieldsIn(err error) (fields []FieldError) {
	switch err := err.(type) { //nolint:errorlint // This is the walk through the chain.
	case *Error:
		if err != nil {
			return err.Fields
		}
	case interface{ Unwrap() error }:
		return fieldsIn(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			fields = append(fields, fieldsIn(inner)...)
		}
	}
	return fields
}

// classify turns any error into the gate's own.
func classify(err error) *Error {
	if e := declared(err); e != nil {
		return e
	}
	switch {
	case errors.Is(err, store.ErrCommitUnknown):
		return fail(CodeOutcomeUnknown, err)
	case errors.Is(err, store.ErrOwnershipLost):
		return fail(CodeOwnershipLost, err)
	case errors.Is(err, store.ErrConflict):
		return fail(CodeWriteConflict, err)
	case errors.Is(err, store.ErrFrozen):
		return frozenError(err)
	case errors.Is(err, store.ErrLocked):
		return fail(CodeResourceBusy, err).after(time.Second)
	case storeFailed(err):
		return fail(CodeStoreUnavailable, err).after(time.Second)
	}
	return fail(CodeInternalError, err)
}

// storeFailed reports whether the store could not do its part for now. That says
// nothing about the caller, the input or an outside dependency.
func storeFailed(err error) bool {
	return errors.Is(err, store.ErrUnavailable) || errors.Is(err, store.ErrLocked) || errors.Is(err, store.ErrTimedOut) || errors.Is(err, store.ErrFrozen)
}

// frozenError invites a retry, which may then reach the database that the tenant has moved to.
func frozenError(cause error) *Error {
	return fail(CodeMaintenance, cause).after(time.Second).With("reason", store.ErrFrozen.Error())
}

// orElse gives a code to an error that the application gave none.
func orElse(err error, code Code) error {
	if unclassified(err) {
		return fail(code, err)
	}
	return err
}

func unclassified(err error) bool {
	return err != nil && declared(err) == nil && !storeFailed(err) && !interrupted(err)
}

func interrupted(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// coded gives the store's errors their codes, and leaves any other error as it is.
func coded(err error) error {
	switch {
	case storeFailed(err), errors.Is(err, store.ErrConflict), errors.Is(err, store.ErrCommitUnknown):
		return classify(err)
	case declared(err) != nil:
		return err
	case errors.Is(err, store.ErrNoTurn):
		return fail(CodeNotFound, err)
	case errors.Is(err, store.ErrTurnState):
		return &Error{Code: CodeWriteConflict, Status: http.StatusConflict, Cause: err}
	}
	return err
}
