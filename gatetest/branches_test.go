package gatetest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/gatetest"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/operator"
)

func TestBranchesAreAnsweredCrashedAndAdvanced(t *testing.T) {
	each(t, gatetest.Config{}, func(t *testing.T, k *gatetest.Kit) {
		k.Answer("call", func(e gatetest.Effect) (any, error) { return e.Path, nil })
		k.Answer("tools[0]/call", func(gatetest.Effect) (any, error) { return "first", nil })
		k.CrashAt("tools[1]/call", gatetest.BeforeRecord)
		call := writegate.Effect[string]{Send: func(context.Context, writegate.Attempt) (string, error) { return "", nil }}
		j := start(k, "agent", func(ctx context.Context, turn *writegate.Turn) (string, error) {
			began := turn.Now()
			got, err := writegate.Each(ctx, turn, "tools", []int{1, 2, 3}, 1, func(ctx context.Context, turn *writegate.Turn, hours int) (string, error) {
				result, _ := writegate.Perform(ctx, turn, "call", call)
				return result, writegate.Sleep(ctx, turn, "rest", time.Duration(hours)*time.Hour)
			})
			return fmt.Sprint(got, turn.Now().Sub(began).Round(time.Hour)), err
		})
		k.Drain()
		testkit.Equal(t, "doubts", j.show().Doubts, []string{"tools[1]/call"})
		testkit.Must(t, k.Gate.ConfirmEffect(t.Context(), "acme", k.Effects()[1].Attempt.Key, "confirmed"))
		k.Advance(3 * time.Hour)
		testkit.Equal(t, "result", string(j.show().Result), `"[first confirmed tools[2]/call] 3h0m0s"`)
		testkit.Equal(t, "effects", len(k.Effects()), 3)
	})
}

func TestOnAbortHasBranchesChildrenPatchesAndATimeOfItsOwn(t *testing.T) {
	each(t, gatetest.Config{}, func(t *testing.T, k *gatetest.Kit) {
		k.CrashAt("abort/undo[1]/refund", gatetest.BeforeRecord)
		send := writegate.Effect[int]{Send: func(context.Context, writegate.Attempt) (int, error) { return 0, nil }}
		double, err := writegate.DefineTurn(k.Gate, writegate.TurnSpec[int, int]{Name: "double", Run: func(ctx context.Context, turn *writegate.Turn, n int) (int, error) {
			return 2 * n, writegate.Sleep(ctx, turn, "rest", time.Hour)
		}})
		testkit.Must(t, err)
		var undone []string
		agent, err := writegate.DefineTurn(k.Gate, writegate.TurnSpec[int, int]{
			Name: "agent",
			Run: func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) {
				_, err := writegate.Each(ctx, turn, "tools", []int{3, 4}, 1, func(ctx context.Context, turn *writegate.Turn, n int) (int, error) {
					return writegate.Step(ctx, turn, "charge", func(context.Context) (int, error) { return n, nil })
				})
				return 0, writegate.Permanent(errors.Join(err, errors.New("no answer")))
			},
			OnAbort: func(ctx context.Context, turn *writegate.Turn, _ int, _ error) (err error) {
				undone, err = writegate.Each(ctx, turn, "undo", []int{0, 1}, 1, func(ctx context.Context, turn *writegate.Turn, i int) (string, error) {
					patched, _ := writegate.Patched(ctx, turn, "with a child")
					charged, _, _ := writegate.Recorded[int](turn, fmt.Sprintf("tools[%d]/charge", i))
					refunded, _ := writegate.Perform(ctx, turn, "refund", send)
					child, _ := double.Spawn(ctx, turn, "spawn", charged, writegate.StartOptions{})
					began := turn.Now()
					doubled, err := double.Join(ctx, turn, "join", child)
					return fmt.Sprint(patched, refunded, doubled, turn.Now().Sub(began).Round(time.Hour)), err
				})
				return err
			},
		})
		testkit.Must(t, err)
		id, err := agent.StartAlone(t.Context(), "acme", 0, writegate.StartOptions{})
		testkit.Must(t, err)
		k.Drain()
		testkit.Must(t, k.Gate.ConfirmEffect(t.Context(), "acme", k.Effects()[1].Attempt.Key, 7))
		k.Advance(time.Hour)
		status, err := agent.Status(t.Context(), "acme", id)
		testkit.Must(t, err)
		testkit.Equal(t, "state, aborting and effects", []any{status.State, status.Aborting, len(k.Effects())}, []any{writegate.TurnFailed, false, 2})
		testkit.Equal(t, "what OnAbort saw", undone, []string{"true 0 6 1h0m0s", "true 7 8 1h0m0s"})
	})
}

func TestAPriorityMovesNeitherATimerNorTheBacklog(t *testing.T) {
	each(t, gatetest.Config{}, func(t *testing.T, k *gatetest.Kit) {
		var woken int
		nap, err := writegate.DefineTurn(k.Gate, writegate.TurnSpec[int, int]{Name: "nap", Run: func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) {
			err := writegate.Sleep(ctx, turn, "rest", 2*time.Hour)
			if err == nil {
				woken++
			}
			return 0, err
		}})
		testkit.Must(t, err)
		for _, priority := range []int{-10_000, 10_000} {
			id, err := nap.StartAlone(t.Context(), "acme", 0, writegate.StartOptions{Priority: priority})
			testkit.Must(t, err)
			status, err := nap.Status(t.Context(), "acme", id)
			testkit.Must(t, err)
			testkit.Equal(t, "the time until it is due", time.Until(status.DueAt).Round(time.Hour), 0)
		}
		counts, err := operator.New(k.Gate).CountTurns(t.Context(), operator.TurnFilter{Tenant: "acme"})
		testkit.Must(t, err)
		testkit.Equal(t, "backlog", counts.Backlog.Round(time.Hour), 0)
		k.Advance(time.Hour)
		testkit.Equal(t, "woken early", woken, 0)
		k.Advance(time.Hour)
		testkit.Equal(t, "woken", woken, 2)
	})
}
