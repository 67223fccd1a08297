package writegate

import (
	"errors"
	"slices"

	"github.com/writegate/writegate/internal/turn"
)

// maxRecordedDetails bounds the JSON of the Details that are kept with a step's failure.
const maxRecordedDetails = 64 << 10

// gateErrors keep a step's *Error, its codes, and how a child has ended.
var gateErrors = turn.ErrorKinds{
	turn.Sentinels("child", ErrTurnCancelled, ErrTurnFailed),
	turn.NewErrorKind("error", recordError, func(e *Error) []error { return []error{e} }),
	turn.NewErrorKind("codes", func(err error) ([]Code, bool) {
		codes := codesIn(err)
		return codes, codes != nil
	}, func(codes []Code) (list []error) {
		for _, code := range codes {
			list = append(list, code)
		}
		return list
	}),
}

func recordError(err error) (*Error, bool) {
	e, ok := errors.AsType[*Error](err)
	if !ok || e == nil {
		return nil, false
	}
	c := *e
	c.Fields = fieldsIn(err)
	if data, err := turn.Encode(c.Details); err != nil || len(data) > maxRecordedDetails {
		c.Details = nil // They must not cost the rest.
	}
	return &c, true
}

// codesIn returns every Code that errors.Is finds in err.
func codesIn(err error) (codes []Code) {
	switch err := err.(type) { //nolint:errorlint // This is the walk through the chain.
	case Code:
		return []Code{err}
	case *Error:
		if err != nil {
			codes = append([]Code{err.Code}, codesIn(err.Cause)...)
		}
	case interface{ Unwrap() error }:
		return codesIn(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			codes = append(codes, codesIn(inner)...)
		}
	}
	return slices.Compact(codes)
}

// failedTurn is ErrTurnFailed with the errors that the turn recorded.
type failedTurn struct {
	text   string
	causes []error
}

func (f *failedTurn) Error() string   { return ErrTurnFailed.Error() + ": " + f.text }
func (f *failedTurn) Unwrap() []error { return append([]error{ErrTurnFailed}, f.causes...) }
