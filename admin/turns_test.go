package admin_test

import (
	"context"
	"errors"
	"net/url"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/admintest"
)

func startTurn(t *testing.T, h *admintest.Host, run func(context.Context, *writegate.Turn, int) ([]int, error)) string {
	job, err := writegate.DefineTurn(h.Gate, writegate.TurnSpec[int, []int]{Name: "agent", Run: run})
	testkit.Must(t, err)
	id, err := job.StartAlone(t.Context(), "acme", 0, writegate.StartOptions{})
	testkit.Must(t, err)
	return id
}

func TestThePageResolvesEachBranchAndCorrectsAResult(t *testing.T) {
	t.Parallel()
	h := admintest.NewHost(t, testkit.SQLite(t))
	lost := writegate.Effect[int]{Send: func(context.Context, writegate.Attempt) (int, error) { return 0, errors.New("lost") }}
	id := startTurn(t, h, func(ctx context.Context, turn *writegate.Turn, _ int) ([]int, error) {
		return writegate.Each(ctx, turn, "tools", []int{0, 1}, 2, func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) {
			return writegate.Perform(ctx, turn, "call", lost)
		})
	})
	v, page := visit(t, h, "owner"), "turn?id="+id
	resolve := func(step, result string) {
		form := url.Values{"id": {id}, "do": {"sent"}, "step": {step}, "result": {result}, "csrf_token": {v.CSRFToken}}
		v.submit("turn.change?id="+id, form.Encode()).Want(t, 303, "")
	}
	h.Await(t, id, writegate.TurnInDoubt)
	shows(t, v.Get(t, page), 200, "Did “tools[0]/call” arrive?", "step=tools%5b1%5d%2fcall")
	shows(t, v.Get(t, page+"&step=tools%5b1%5d%2fcall"), 200, "Did “tools[1]/call” arrive?")
	resolve("tools[1]/call", `"no number"`)
	h.Await(t, id, writegate.TurnParked)
	shows(t, v.Get(t, page), 200, "The result of “tools[1]/call” does not fit", "Replace the result", "step=tools%5b0%5d%2fcall")
	resolve("tools[0]/call", "1")
	resolve("tools[1]/call", "2")
	testkit.Equal(t, "result", string(h.Await(t, id, writegate.TurnDone).Result), "[1,2]")
}

func TestAHangingStepNeedsAttention(t *testing.T) {
	t.Parallel()
	site := testkit.SQLite(t)
	h := admintest.NewHost(t, site)
	id := startTurn(t, h, func(ctx context.Context, turn *writegate.Turn, _ int) ([]int, error) {
		return writegate.Step(ctx, turn, "think", func(ctx context.Context) ([]int, error) { <-ctx.Done(); return nil, ctx.Err() })
	})
	v, s := visit(t, h, "owner"), store.Unseal(site.Open(t))
	var slow []store.SlowStep
	testkit.Eventually(t, "the step shows", func() bool {
		slow, _ = s.SlowSteps(t.Context(), store.TurnFilter{})
		return len(slow) == 1
	})
	testkit.Equal(t, "attention", fetch[struct{ Attention int }](v, "overview").Attention, 0)
	slow[0].For = 6 * time.Minute
	testkit.Must(t, s.NoteSlowSteps(t.Context(), slow))
	testkit.Equal(t, "attention", fetch[struct{ Attention int }](v, "overview").Attention, 1)
	shows(t, v.Get(t, ""), 200, "A step has been running for 6m")
	shows(t, v.Get(t, "turns?state=running"), 200, "think", "Running for 6m")
	shows(t, v.Get(t, "turn?id="+id), 200, "think, for 6m")
}

func TestAParkedOnAbortNeedsAttention(t *testing.T) {
	t.Parallel()
	h := admintest.NewHost(t, testkit.SQLite(t))
	job, err := writegate.DefineTurn(h.Gate, writegate.TurnSpec[int, int]{
		Name: "agent",
		Run: func(context.Context, *writegate.Turn, int) (int, error) {
			return 0, writegate.Permanent(errors.New("no answer"))
		},
		OnAbort: func(context.Context, *writegate.Turn, int, error) error {
			return writegate.Permanent(errors.New("no refund"))
		},
	})
	testkit.Must(t, err)
	id, err := job.StartAlone(t.Context(), "acme", 0, writegate.StartOptions{Priority: 7})
	testkit.Must(t, err)
	h.Await(t, id, writegate.TurnParked)
	v := visit(t, h, "owner")
	testkit.Equal(t, "attention", fetch[struct{ Attention int }](v, "overview").Attention, 1)
	shows(t, v.Get(t, "turns?state=parked"), 200, "aborting")
	shows(t, v.Get(t, "turn?id="+id), 200, "Its OnAbort has failed", "no answer", "no refund", "gives up the rest of OnAbort", "<dd>7</dd>")
	v.changes("1", "turn.change", `{"id":"`+id+`","do":"cancel"}`)
	testkit.Equal(t, "aborting", h.Await(t, id, writegate.TurnFailed).Aborting, "")
}
