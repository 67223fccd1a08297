package gatetest_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/gatetest"
	"github.com/writegate/writegate/internal/testkit"
)

func TestBranchesAreAnsweredCrashedAndAdvanced(t *testing.T) {
	each(t, gatetest.Config{}, func(t *testing.T, k *gatetest.Kit) {
		k.Answer("call", func(e gatetest.Effect) (any, error) { return e.Path, nil })
		k.Answer("tools[0]/call", func(gatetest.Effect) (any, error) { return "first", nil })
		k.CrashAt("tools[1]/call", gatetest.BeforeRecord)
		call := writegate.Effect[string]{Send: func(context.Context, writegate.Attempt) (string, error) { return "", nil }}
		j := start(k, "agent", func(ctx context.Context, turn *writegate.Turn) (string, error) {
			began := turn.Now()
			got, err := writegate.Each(ctx, turn, "tools", []time.Duration{1, 2, 3}, 1, func(ctx context.Context, turn *writegate.Turn, hours time.Duration) (string, error) {
				result, _ := writegate.Perform(ctx, turn, "call", call)
				return result, writegate.Sleep(ctx, turn, "rest", hours*time.Hour)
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
