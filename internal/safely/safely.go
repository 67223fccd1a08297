// Package safely runs application code so that it always yields an error value.
package safely

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// Panic is a recovered panic.
type Panic struct {
	Text  string
	Stack []byte
}

func (p *Panic) Error() string { return "panic: " + p.Text }

// Panicked reports whether err comes from a panic.
func Panicked(err error) bool {
	_, ok := errors.AsType[*Panic](err)
	return ok
}

// Call returns fn's error, or its panic as one.
func Call(fn func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = &Panic{fmt.Sprint(v), debug.Stack()}
		}
	}()
	return usable(fn())
}

// usable replaces an error whose methods panic, as those of a nil pointer do.
// Whoever looked into it later would do so where nothing recovers.
func usable(err error) (checked error) {
	if err == nil {
		return nil
	}
	defer func() {
		if v := recover(); v != nil {
			checked = &Panic{fmt.Sprintf("the callback's error, of type %T, is or wraps one that panics, such as a nil pointer: %v", err, v), debug.Stack()}
		}
	}()
	_, _ = errors.Is(err, errUnmatched), err.Error()
	return err
}

// errUnmatched makes errors.Is walk a whole chain.
var errUnmatched = errors.New("unmatched")

// Then calls fn and hands its error to next, even if fn ends the goroutine, as
// a failed assertion in a test does.
func Then(fn func() error, next func(error)) {
	var err error = &Panic{Text: "the callback ended its goroutine"}
	defer func() { next(err) }()
	err = Call(fn)
}

// Go runs fn in a goroutine of its own, which nobody has to wait for.
func Go(fn func() error) <-chan error {
	done := make(chan error, 1)
	go Then(fn, func(err error) { done <- err })
	return done
}
