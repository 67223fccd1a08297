package writegate

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/jsonvalue"
	"github.com/writegate/writegate/internal/secret"
	"github.com/writegate/writegate/internal/task"
)

// requestHashes returns the hash to store, then the others that mean the same
// request: those under older secrets, the one from before there was a secret, and
// all of these for the input with its big integers rounded.
func (r *run) requestHashes() ([][]byte, error) {
	sums, err := r.in.hashes()
	if err != nil {
		return nil, err
	}
	hashes := make([][]byte, 0, len(sums)*(len(r.gate.requestKey)+1))
	for _, sum := range sums {
		plain := secret.Sum(r.call.resource.Type, r.call.resource.ID, string(sum))
		for _, hash := range r.gate.requestKey.Sums(plain[:]) {
			hashes = append(hashes, versioned(hash))
		}
		hashes = append(hashes, versioned(plain[:]))
	}
	return hashes, nil
}

func versioned(hash []byte) []byte {
	return append(append(make([]byte, 0, 1+len(hash)), input.HashVersion), hash...)
}

func (r *run) replay(stored []byte) (*commit, error) {
	done := &commit{out: r.newOutput(), replayed: true}
	var err error
	if refusal, ok := bytes.CutPrefix(stored, []byte(refusalPrefix)); ok {
		done.refusal, err = decodeRefusal(refusal)
	} else if len(stored) > 0 {
		err = r.decodeResult(done.out, stored)
	}
	if err != nil {
		return nil, fmt.Errorf("the write was done, but its stored result no longer decodes: %w", err)
	}
	r.progress.note(func(p *progress) { p.report.Meta.Replayed = true })
	return done, nil
}

// decodeResult warns of a result that does not come back whole. httpgate's default answer
// is the stored JSON, so it needs no type that can read what it wrote. Any other caller
// would take a half-decoded value for the result.
func (r *run) decodeResult(out anyOut, stored []byte) error {
	err := out.decode(stored)
	switch {
	case out.isPlain():
	case err != nil:
		r.warnOfLoss(out.get(), []string{jsonvalue.PathOf(err)})
		if r.web != nil && r.web.exchange != nil && r.web.exchange.AnswersFromStored && json.Valid(stored) {
			return nil
		}
	case !encodesAs(out.get(), stored):
		r.warnOfLoss(out.get(), []string{jsonvalue.Whole})
	}
	return err
}

// encodesAs ignores the order of members, which differs between a struct and its map.
func encodesAs(value any, stored []byte) bool {
	var again []byte
	var a, b any
	err := task.Call(func() (err error) { again, err = json.Marshal(value); return err })
	return err == nil && (bytes.Equal(again, stored) ||
		jsonvalue.Decode(again, &a) == nil && jsonvalue.Decode(stored, &b) == nil && reflect.DeepEqual(a, b))
}

func (a *action) warnOfLoss(result any, paths []string) {
	if len(paths) > 0 {
		warner, _ := a.gate.defined.LoadOrStore([2]string{"warner", a.spec.Name}, new(jsonvalue.Warner))
		warner.(*jsonvalue.Warner).Warn(a.gate.log, result, paths, "action", a.spec.Name)
	}
}

// result is the answer to a call that has succeeded.
func (o *typedOut[Out]) result(r *run, meta Meta) Result[Out] {
	// A hook may have changed the value since it was stored, and may still be running.
	hooked := o.call != nil && (r.spec.Transaction.AfterCommit != nil || len(o.call.attempt.pending.callbacks) > 0)
	if !hooked {
		meta.StoredResult = o.stored
	}
	// Only the first call has the value to compare with.
	if r.web == nil && o.stored != nil && o.call != nil && (!hooked || len(meta.Issues) == 0) {
		r.warnOfLoss(&o.value, jsonvalue.Lost(&o.value, o.stored))
	}
	return Result[Out]{o.value, meta}
}
