package turn

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/writegate/writegate/internal/input"
	"github.com/writegate/writegate/internal/jsonvalue"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/task"
)

// The limits, in bytes.
const (
	maxValue    = 1 << 20
	maxStepName = 512
	maxError    = 2000
	// MaxPath bounds a step's name with its scopes, which must fit in an index.
	MaxPath = 2000
)

// deployPatience is how long a turn is left to other nodes, whose newer code may know
// a member that this node's does not.
const deployPatience = 15 * time.Minute

const deployTimerName = "writegate: waiting for newer code since run "

// Values is what the runs of one program share about its values.
type Values struct {
	Errors ErrorKinds
	Losses jsonvalue.Warner
}

// Encode returns a value as JSON that every store can hold.
func Encode(value any) (string, error) {
	var data string
	err := task.Call(func() (err error) {
		data, err = input.Encode(value)
		return err
	})
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot be encoded as JSON: %w", err)
	case len(data) > maxValue:
		return "", fmt.Errorf("is %d bytes as JSON, over the limit of 1 MiB", len(data))
	case !input.IsText(data):
		return "", errors.New("is not valid UTF-8 as JSON")
	}
	return data, nil
}

// Decode reads a stored value, and leaves into alone if there is none. It refuses
// a member that the type lacks: after a field was renamed, the code would
// otherwise go on with a zero in its place.
func Decode(data string, into any) error {
	if data == "" {
		return nil
	}
	if err := task.Call(func() error { return jsonvalue.DecodeStrict([]byte(data), into) }); err != nil {
		return fmt.Errorf("does not decode into %s: %w", strings.TrimPrefix(fmt.Sprintf("%T", into), "*"), err)
	}
	return nil
}

// encodeChecked is Encode that warns of what a later run will not get back.
func (r *Run) encodeChecked(step string, value any) (string, error) {
	data, err := Encode(value)
	if err == nil {
		r.values.Losses.Warn(r.engine.Log, value, jsonvalue.Lost(value, data), "turn", r.turn.Name, "step", step)
	}
	return data, err
}

// unreadable ends a run at a value that an earlier run or another node has stored, and
// that Decode refuses. If it only has more members than the type, newer code may have
// written it, and the turn is handed back without being charged an attempt.
func (r *Run) unreadable(step, data string, into any, cause error) error {
	if task.Call(func() error { return jsonvalue.Decode([]byte(data), into) }) != nil || r.full() {
		return r.misuse(step, cause)
	}
	timer := r.deployTimer()
	if timer.Left <= 0 {
		// This run stays off the timer, so that an operator's retry starts a new one.
		return r.misuse(step, fmt.Errorf("%w; no node could read it for %v", cause, deployPatience))
	}
	if err := r.save(timer); err != nil {
		return err
	}
	pause := max(min(r.program.Backoff, time.Minute), (deployPatience-timer.Left)/4)
	return r.end(store.Release{State: store.TurnPending, Step: step, Delay: min(task.Backoff(1, pause, pause), timer.Left)},
		fmt.Errorf("%w; the turn is left to a node with newer code", cause))
}

// deployTimer returns the open sleep that keeps the time of the wait for newer code, by
// the store's clock. Its result is the last run that waited. If another run has come
// between, a node may have understood the value, and a new timer starts.
func (r *Run) deployTimer() store.Step {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer != nil {
		return *r.timer
	}
	lastRun := func(n int) string { return fmt.Sprintf(`{"last_run":%d}`, n) }
	timer := store.Step{
		Name: fmt.Sprint(deployTimerName, r.turn.Runs), Kind: store.SleepStep, State: store.StepOpen,
		Result: lastRun(r.turn.Runs), Timed: true, Left: deployPatience,
	}
	for name, s := range r.steps {
		if strings.HasPrefix(name, deployTimerName) && s.Result == lastRun(r.turn.Runs-1) {
			timer.Name, timer.Left = name, s.Left-time.Since(r.loaded)
		}
	}
	r.timer = &timer
	return timer
}

// CheckName vets the name of a step or a signal.
func CheckName(name string) error {
	if name == "" || len(name) > maxStepName || !input.IsLine(name) {
		return fmt.Errorf("the step name %q must be one line of 1 to 512 bytes", input.Clip(name, 80))
	}
	return nil
}

// describe returns an error as text for operators. Formatting survives an Error
// method that panics.
func describe(err error) string { return input.Clip(fmt.Sprint(err), maxError) }
