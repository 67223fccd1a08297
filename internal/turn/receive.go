package turn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/writegate/writegate/internal/store"
)

// Receive takes the conversation's next message, and reports whether there was one in time.
// blank returns a new value of into's type.
func (r *Run) Receive(name string, timeout time.Duration, into any, blank func() any) (bool, error) {
	err := r.visit(name, store.ReceiveStep, into, func(s store.Step) error {
		if r.aborting() {
			return r.misuse(s.Name, errors.New("OnAbort cannot use Receive; the unread messages are for the next turn"))
		}
		s.Timed, s.Left = timeout != 0, timeout
		if known := r.record(s.Name); known != nil {
			s.Timed, s.Left = known.Timed, known.Left-time.Since(r.loaded)
		}
		if s.Timed && s.Left <= 0 {
			s.State, s.Timed = store.StepTimedOut, false
		}
		if !s.Timed {
			s.Left = 0
		}
		return r.receive(s, blank)
	})
	return err == nil && r.State(name) == store.StepDone, err
}

// receive looks at a message before it takes it, so that one which does not decode stays unread.
func (r *Run) receive(s store.Step, blank func() any) error {
	// Otherwise the branches would all decode the same message, and all but one start over.
	r.receiving.Lock()
	defer r.receiving.Unlock()
	for take := int64(0); ; {
		var m store.Message
		if err := r.write(s.Name, func(ctx context.Context) (err error) {
			m, err = r.engine.Store.ReceiveMessage(ctx, store.StepRecord{Fence: r.turn.Fence, Step: s}, take)
			return err
		}); err != nil {
			return err
		}
		switch m.Number {
		case 0:
			if r.note(s); s.State == store.StepOpen {
				return r.wait(s.Name, s.Left)
			}
			return nil
		case take:
			s.State, s.Result = store.StepDone, m.Data
			r.note(s)
			return nil
		}
		if err := Decode(m.Data, blank()); err != nil {
			return r.unreadable(s.Name, m.Data, blank(), fmt.Errorf("the message for step %q %w", store.Readable(s.Name), err))
		}
		if !r.hasRoom(len(m.Data)) {
			return r.misuse(s.Name, fmt.Errorf("the message for step %q %w", store.Readable(s.Name), errNoRoom))
		}
		take = m.Number
	}
}

// write is save for a request that the store may refuse, which is a mistake in the code.
func (r *Run) write(step string, request func(context.Context) error) error {
	switch err := r.fenced(request); {
	case errors.Is(err, store.ErrTurnState), errors.Is(err, store.ErrRejected):
		return r.misuse(step, fmt.Errorf("step %q: %w", store.Readable(step), err))
	case err != nil:
		return r.yield(err)
	}
	return nil
}
