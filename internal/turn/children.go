package turn

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/writegate/writegate/internal/store"
)

// Spawn starts the child that prepare returns, unless its id is recorded.
func (r *Run) Spawn(name string, prepare func() (store.NewTurn, error)) (id string, err error) {
	err = r.visit(name, store.SpawnStep, &id, func(s store.Step) error {
		child, err := prepare()
		if err != nil {
			return r.misuse(s.Name, fmt.Errorf("step %q: %w", r.Path(name), err))
		}
		if err := r.checkCommits(s.Name); err != nil {
			return err
		}
		s.State, s.Result = store.StepDone, strconv.Quote(child.ID)
		if err := r.write(s.Name, func(ctx context.Context) error {
			return r.engine.Store.SpawnTurn(ctx, store.StepRecord{Fence: r.turn.Fence, Step: s}, child)
		}); err != nil {
			return err
		}
		r.note(s)
		r.engine.Wake()
		return nil
	})
	return id, err
}

// Child names a turn to join.
type Child struct {
	Name, ID string
	// Causes returns the errors of a child that was cancelled, or has failed with that record.
	Causes func(cancelled bool, record string) []error
}

// Join suspends the scope until the child has finished, and decodes its result into into.
func (r *Run) Join(name string, child Child, into any) error {
	path, err := r.enter(name, store.JoinStep)
	if err != nil {
		return err
	}
	defer r.leave()
	id, err := ParseID(child.ID)
	if known := r.record(path); err != nil || known != nil && known.Kind == store.JoinStep && known.Key != id {
		return r.misuse(path, fmt.Errorf("step %q must join the id that Spawn returned, and the same on every replay", r.Path(name)))
	}
	s, loaded, err := r.settled(path, store.JoinStep, func(s store.Step) error {
		s.Key = id
		return r.join(s, child.Name)
	})
	if err != nil {
		return err
	}
	if r.advance(s, loaded); s.State == store.StepFailed {
		return &Failure{Step: s.Name, Text: s.Error, causes: child.Causes(s.Error == store.ChildCancelled, s.Result)}
	}
	// As if loaded, since the child may have run on a node with newer code.
	return r.read(s, into, true)
}

func (r *Run) join(s store.Step, name string) error {
	// The child's end settles an open step, but not one that a retry has opened again.
	if known := r.record(s.Name); known != nil && known.Error == "" {
		return r.wait(s.Name, 0)
	}
	if !r.hasRoom(0) {
		return r.misuse(s.Name, fmt.Errorf("step %q %w", store.Readable(s.Name), errNoRoom))
	}
	var joined store.Step
	if err := r.write(s.Name, func(ctx context.Context) (err error) {
		joined, err = r.engine.Store.JoinTurn(ctx, store.StepRecord{Fence: r.turn.Fence, Step: s}, name)
		if errors.Is(err, store.ErrNoTurn) {
			err = fmt.Errorf("%w: it has no child %q with the id %s", store.ErrTurnState, name, s.Key)
		}
		return err
	}); err != nil {
		return err
	}
	if r.note(joined); joined.State == store.StepOpen {
		return r.wait(s.Name, 0)
	}
	return nil
}
