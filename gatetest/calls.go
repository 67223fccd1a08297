package gatetest

import (
	"errors"
	"testing"

	"github.com/writegate/writegate"
)

// Do calls an action as req's actor, and returns its result. An error ends the
// test, and so does an issue after the commit, which a caller would easily miss.
func Do[In, Out any](t testing.TB, a *writegate.Action[In, Out], req writegate.Request, in In) Out {
	t.Helper()
	res, err := a.Do(t.Context(), req, in)
	if err != nil {
		t.Fatalf("%s: %v", a.Name(), err)
	}
	for _, issue := range res.Meta.Issues {
		t.Fatalf("%s committed, but then %s failed: %v", a.Name(), issue.Step, issue.Err)
	}
	return res.Value
}

// Refused calls an action as req's actor, and returns its error. Any outcome but
// the wanted code ends the test.
func Refused[In, Out any](t testing.TB, a *writegate.Action[In, Out], req writegate.Request, in In, want writegate.Code) writegate.Error {
	t.Helper()
	_, err := a.Do(t.Context(), req, in)
	e, ok := errors.AsType[*writegate.Error](err)
	if !ok {
		t.Fatalf("%s succeeded, want %s", a.Name(), want)
	}
	if e.Code != want {
		t.Fatalf("%s: got %v, want %s", a.Name(), err, want)
	}
	return *e // A pointer would be an error, which linters want checked.
}
