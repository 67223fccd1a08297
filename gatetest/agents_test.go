package gatetest_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/gatetest"
	"github.com/writegate/writegate/internal/testkit"
)

// debounce is the recipe of docs/agents.md.
func debounce(ctx context.Context, t *writegate.Turn, first string) ([]string, error) {
	batch := []string{first}
	for len(batch) < 100 {
		next, ok, err := writegate.Receive[string](ctx, t, fmt.Sprint("more ", len(batch)), time.Minute)
		if err != nil || !ok {
			return batch, err
		}
		batch = append(batch, next)
	}
	return batch, nil
}

func TestADebouncedConversationWithAChildSurvivesEveryCrash(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		kit := gatetest.New(t, gatetest.Config{Store: s.Open(t)})
		answer, err := writegate.DefineTurn(kit.Gate, writegate.TurnSpec[string, string]{
			Name: "answer",
			Run: func(ctx context.Context, t *writegate.Turn, text string) (string, error) {
				return writegate.Perform(ctx, t, "send", writegate.Effect[string]{Payload: text, Send: func(context.Context, writegate.Attempt) (string, error) { return "", nil }})
			},
		})
		testkit.Must(t, err)
		chat, err := writegate.DefineTurn(kit.Gate, writegate.TurnSpec[string, string]{
			Name: "chat",
			Run: func(ctx context.Context, t *writegate.Turn, first string) (string, error) {
				batch, err := debounce(ctx, t, first)
				if err != nil {
					return "", err
				}
				id, err := answer.Spawn(ctx, t, "spawn", strings.Join(batch, " "), writegate.StartOptions{})
				if err != nil {
					return "", err
				}
				return answer.Join(ctx, t, "join", id)
			},
		})
		testkit.Must(t, err)
		say, err := writegate.Define(kit.Gate, writegate.Spec[string, string]{
			Name: "say", Authorize: writegate.Anyone[string],
			Execute: func(ctx context.Context, c *writegate.Call, text string) (string, error) {
				return chat.Deliver(ctx, c, "room", text)
			},
		})
		testkit.Must(t, err)
		for _, step := range []string{"more 1", "more 3", "spawn", "join"} {
			kit.CrashAt(step, gatetest.BeforeRecord)
			kit.CrashAt(step, gatetest.AfterRecord)
		}
		for i, seconds := range []int{40, 40, 70, 70} {
			gatetest.Do(t, say, writegate.Request{Actor: writegate.User("ada"), Tenant: "acme"}, fmt.Sprint(i))
			kit.Advance(time.Duration(seconds) * time.Second)
		}
		var sent []any
		for _, e := range kit.Effects() {
			sent = append(sent, e.Payload)
		}
		testkit.Equal(t, "answers", sent, []any{"0 1 2", "3"})
	})
}
