package writegate

import (
	"context"

	"github.com/writegate/writegate/internal/turn"
)

// Each calls fn for every item, up to limit at a time, and returns the results in the
// items' order. A limit under 1 sets none. Each call is a branch, and must use the *Turn
// that it is given. Its step names are its own, and it runs on every replay as Run does.
//
// A branch that sleeps, awaits, backs off or is in doubt leaves its place to the next, and
// every branch runs whatever becomes of the others. If any has stopped so, Each returns
// ErrSuspended or ErrInDoubt; otherwise the error of the lowest index, and no results.
//
// The items must have the same JSON on every replay, or the turn parks.
func Each[In, Out any](ctx context.Context, t *Turn, name string, items []In, limit int,
	fn func(context.Context, *Turn, In) (Out, error),
) ([]Out, error) {
	results := make([]Out, len(items))
	if err := t.run.Each(ctx, name, turn.Branches{
		Count: len(items), Limit: limit,
		Item: func(i int) any { return &items[i] },
		Run: func(ctx context.Context, branch *turn.Run, i int) (err error) {
			results[i], err = fn(ctx, &Turn{gate: t.gate, run: branch}, items[i])
			return err
		},
	}); err != nil {
		return nil, err
	}
	return results, nil
}

// Path returns the name under which operators see this branch's step of that name, such
// as "tools[2]/approve". A signal of that name reaches this branch's Await alone.
func (t *Turn) Path(name string) string { return t.run.Path(name) }
