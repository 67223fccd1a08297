package gatetest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/gatetest"
	"github.com/writegate/writegate/internal/testkit"
)

func published(k *gatetest.Kit) (list []string) {
	for _, e := range k.Published() {
		list = append(list, fmt.Sprintf("%s %s %s %s %d", e.Tenant, e.Channel, e.Data, e.Step, e.Seq))
	}
	return list
}

func TestAStepThatStartsAgainPublishesUnderAGreaterAttempt(t *testing.T) {
	each(t, gatetest.Config{}, func(t *testing.T, k *gatetest.Kit) {
		token := func(channel string) writegate.Event { return writegate.Event{Name: "token", Channel: channel, Data: 1} }
		var outside, direct, invalid error
		j := start(k, "chat", func(ctx context.Context, turn *writegate.Turn) (string, error) {
			outside = turn.Publish(ctx, token("a"))
			return writegate.TxStep(ctx, turn, "answer", func(ctx context.Context, _ writegate.DB) (string, error) {
				direct = turn.Publish(ctx, writegate.Event{Name: "token", Channel: "a", Delivery: writegate.Direct})
				invalid = turn.Publish(ctx, token("a"), token(""))
				return "", errors.Join(turn.Publish(ctx, token("a"), token("b")), turn.Publish(ctx, token("a")),
					turn.Emit(writegate.Event{Name: "done", Channel: "a", Data: 2, Delivery: writegate.Live}))
			})
		})
		k.CrashAt("answer", gatetest.BeforeRecord)
		k.Drain()
		j.is(t, writegate.TurnDone)
		testkit.Says(t, outside, "only inside a step")
		testkit.Says(t, direct, "never reaches a stream")
		testkit.Says(t, invalid, "needs a Channel")
		try := []string{"acme a 1 answer 1", "acme b 1 answer 1", "acme a 1 answer 2"}
		testkit.Equal(t, "published", published(k), append(append(try, try...), "acme a 2  0"))
		if e := k.Published(); e[0].Turn != j.id || e[0].Attempt != e[2].Attempt || e[3].Attempt <= e[2].Attempt {
			t.Errorf("got %+v, want the turn's id and two attempts in order", e)
		}
	})
}

func TestLiveFollowsOnlyACommit(t *testing.T) {
	each(t, gatetest.Config{}, func(t *testing.T, k *gatetest.Kit) {
		var refusal error
		spec := writegate.Spec[struct{}, int]{Name: "type", Timeout: testkit.Patience, Idempotency: &writegate.Idempotency[struct{}]{}}
		typing := action(k, spec, func(ctx context.Context, c *writegate.Call) (int, error) {
			emit := func(data string) error {
				return c.Emit(writegate.Event{Name: "typing", Channel: "a", Data: data, Delivery: writegate.Live})
			}
			_ = c.Savepoint(ctx, func(context.Context) error { return errors.Join(emit("undone"), errors.New("no")) })
			if err := emit("kept"); err != nil {
				return 0, err
			}
			return 0, refusal
		})
		keyed := ada
		keyed.IdempotencyKey = "once"
		gatetest.Do(t, typing, keyed, struct{}{})
		gatetest.Do(t, typing, keyed, struct{}{})
		refusal = writegate.Deny("no")
		gatetest.Refused(t, typing, ada, struct{}{}, "no")
		testkit.Equal(t, "published", published(k), []string{`acme a "kept"  0`})
	})
}

func TestEachStepAndSendCountsItsOwnEvents(t *testing.T) {
	each(t, gatetest.Config{SendEffects: true}, func(t *testing.T, k *gatetest.Kit) {
		token := writegate.Event{Name: "token", Channel: "a", Data: 1}
		speak := func(ctx context.Context, turn *writegate.Turn) error {
			_, _ = writegate.Step(ctx, turn, "think", func(ctx context.Context) (int, error) { return 0, turn.Publish(ctx, token) })
			_, err := writegate.Perform(ctx, turn, "ask", writegate.Effect[int]{
				Send: func(ctx context.Context, _ writegate.Attempt) (int, error) { return 0, turn.Publish(ctx, token) },
			})
			return err
		}
		var between error
		j := start(k, "chat", func(ctx context.Context, outer *writegate.Turn) (string, error) {
			_ = speak(ctx, outer)
			_, err := writegate.Each(ctx, outer, "tools", []int{0}, 1, func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) {
				between = outer.Publish(ctx, token)
				return 0, speak(ctx, turn)
			})
			return "", err
		})
		k.Drain()
		j.is(t, writegate.TurnDone)
		testkit.Equal(t, "published", published(k), []string{"acme a 1 think 1", "acme a 1 ask 1", "acme a 1 tools[0]/think 1", "acme a 1 tools[0]/ask 1"})
		testkit.Says(t, between, "only inside a step")
	})
}
