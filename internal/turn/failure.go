package turn

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/writegate/writegate/internal/jsonvalue"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// Failure is the recorded, permanent failure of a step.
type Failure struct {
	Step, Text string
	causes     []error
	// beside are the steps at which other branches of the same Each failed.
	beside []string
}

func (f *Failure) Error() string { return fmt.Sprintf("step %q: %s", store.Readable(f.Step), f.Text) }

// Unwrap returns the errors that were recorded with the text.
func (f *Failure) Unwrap() []error { return f.causes }

// ErrorKind finds some errors in a chain, and makes them again from their record.
type ErrorKind struct {
	// name is stored, so it must never change.
	name    string
	record  func(error) (any, bool)
	restore func(json.RawMessage) []error
}

// NewErrorKind returns a kind whose record is the JSON of an R.
func NewErrorKind[R any](name string, record func(error) (R, bool), restore func(R) []error) ErrorKind {
	return ErrorKind{
		name:   name,
		record: func(err error) (any, bool) { return record(err) },
		restore: func(data json.RawMessage) []error {
			var r R
			if jsonvalue.Decode(data, &r) != nil {
				return nil
			}
			return restore(r)
		},
	}
}

// Sentinels returns the kind of the listed errors, which it knows by their texts.
func Sentinels(name string, list ...error) ErrorKind {
	list = slices.Clone(list)
	return NewErrorKind(name, func(err error) (texts []string, found bool) {
		for _, sentinel := range list {
			if errors.Is(err, sentinel) {
				texts = append(texts, describe(sentinel))
			}
		}
		return texts, texts != nil
	}, func(texts []string) []error {
		return slices.DeleteFunc(slices.Clone(list), func(e error) bool { return !slices.Contains(texts, describe(e)) })
	})
}

// effectErrors are the kinds of the packages that make effects. Those import the
// root, which therefore cannot list them.
var effectErrors = ErrorKinds{Sentinels("attempts", ErrOutOfAttempts)}

// RegisterErrorKind has every turn keep a kind. Call it only from init.
func RegisterErrorKind(k ErrorKind) { effectErrors = append(effectErrors, k) }

// ErrorKinds are the errors that a turn keeps, beside the registered ones. Their record
// takes the place of the result, which no node otherwise reads after a failure.
type ErrorKinds []ErrorKind

// record returns "" if there is nothing to keep but the text.
func (kinds ErrorKinds) record(err error) string {
	records := map[string]json.RawMessage{}
	for _, k := range slices.Concat(kinds, effectErrors) {
		// An Is or As method is application code.
		_ = task.Call(func() error {
			if r, found := k.record(err); found {
				if data, err := Encode(r); err == nil {
					records[k.name] = json.RawMessage(data)
				}
			}
			return nil
		})
	}
	if len(records) == 0 {
		return ""
	}
	data, _ := Encode(records)
	return data
}

// Restore returns the errors of a record. It skips the kinds that it does not know.
func (kinds ErrorKinds) Restore(record string) (causes []error) {
	var records map[string]json.RawMessage
	if json.Unmarshal([]byte(record), &records) != nil {
		return nil
	}
	for _, k := range slices.Concat(kinds, effectErrors) {
		if data, ok := records[k.name]; ok {
			causes = append(causes, k.restore(data)...)
		}
	}
	return causes
}
