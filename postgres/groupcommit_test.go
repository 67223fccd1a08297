package postgres

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/writegate/writegate/internal/store"
)

func TestRecordsShareACommitButNotTheirFaults(t *testing.T) {
	db, opened := fresh(t)
	s := opened.(*pgStore)
	start := func(tenant string) store.Fence {
		_, claimed, err := s.StartClaimed(t.Context(), tenant, someTurn()[0], time.Hour)
		must(t, err)
		return claimed.Fence
	}
	a, b := start("a"), start("b")
	step := func(name string) store.Step {
		return store.Step{Name: name, Kind: store.PlainStep, State: store.StepDone}
	}
	// beside saves a step of b while another record is waiting to be taken along.
	beside := func(name string, f store.Fence, other store.Step) *record {
		r := &record{done: make(chan struct{}), add: func(p *trip) { texts(p.fence(f), stepFields(other)).add(saveStepSQL) }}
		s.groups.waiting = []*record{r}
		must(t, s.SaveStep(t.Context(), store.StepRecord{Fence: b, Step: step(name)}))
		return r
	}

	r := beside("one", a, step("one"))
	wantEqual(t, "the other's answer", r.err == nil && r.answer == "", true)
	var commits, steps int
	must(t, s.owner.QueryRow(t.Context(), `SELECT count(DISTINCT xmin::text), count(DISTINCT tenant) FROM writegate.turn_steps`).Scan(&commits, &steps))
	wantEqual(t, "commits and tenants", [2]int{commits, steps}, [2]int{1, 2})

	wantEqual(t, "a refusal", beside("two", a, step("one")).answer, "stale")
	wantEqual(t, "another tenant's turn", beside("three", store.Fence{Tenant: "b", Turn: a.Turn, Claim: a.Claim}, step("three")).answer, "lost")

	r = beside("four", a, step("\x00"))
	wantEqual(t, "a rejected record goes alone", r.alone && errors.Is(r.err, store.ErrRejected), true)

	action, err := newPool(t, db.OwnerURL).Begin(t.Context())
	must(t, err)
	defer action.Rollback(context.Background())
	run(t, action, `SELECT FROM writegate.turns WHERE tenant = 'a' FOR UPDATE`)
	wantEqual(t, "a locked turn goes alone", beside("five", a, step("five")).alone, true)

	saved, err := s.LoadSteps(t.Context(), "b", b.Turn)
	must(t, err)
	wantEqual(t, "steps of b", len(saved), 5)
}
