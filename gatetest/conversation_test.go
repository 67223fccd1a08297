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

func TestAStoppedConversationWaitsForItsChildAndItsParkedOnAbort(t *testing.T) {
	each(t, gatetest.Config{}, func(t *testing.T, k *gatetest.Kit) {
		var happened []string
		note := func(ctx context.Context, turn *writegate.Turn, what ...any) error {
			_, err := writegate.Step(ctx, turn, "note", func(context.Context) (int, error) {
				happened = append(happened, fmt.Sprint(what...))
				return 0, nil
			})
			return err
		}
		helper := define(k, writegate.TurnSpec[int, string]{Name: "helper", OnAbort: func(ctx context.Context, turn *writegate.Turn, _ int, _ error) error {
			_ = writegate.Sleep(ctx, turn, "tidy", time.Hour)
			return note(ctx, turn, "helper tidied")
		}}, func(ctx context.Context, turn *writegate.Turn) (string, error) {
			return "", writegate.Sleep(ctx, turn, "work", 24*time.Hour)
		})
		broken := true
		chat := must(writegate.DefineTurn(k.Gate, writegate.TurnSpec[int, int]{
			Name: "chat",
			Run: func(ctx context.Context, turn *writegate.Turn, first int) (int, error) {
				if first > 1 {
					return 0, note(ctx, turn, "turn of ", first)
				}
				_, err := writegate.Each(ctx, turn, "tools", []string{"join", "hear", "deaf"}, 1, func(ctx context.Context, turn *writegate.Turn, job string) (string, error) {
					if job == "join" {
						id, _ := helper.Spawn(ctx, turn, "spawn", 0, writegate.StartOptions{})
						return helper.Join(ctx, turn, "join", id)
					}
					_, _, err := writegate.Receive[int](ctx, turn, "next", 0)
					return "", err
				})
				return 0, err
			},
			OnAbort: func(ctx context.Context, turn *writegate.Turn, _ int, _ error) error {
				heard, _, _ := writegate.Recorded[int](turn, "tools[1]/next")
				_, more, _ := writegate.Recorded[int](turn, "tools[2]/next")
				id, _, _ := writegate.Recorded[string](turn, "tools[0]/spawn")
				if _, err := helper.Join(ctx, turn, "join", id); !errors.Is(err, writegate.ErrTurnCancelled) {
					return err
				}
				if broken {
					return writegate.Permanent(errors.New("no refund"))
				}
				return note(ctx, turn, "heard ", heard, " ", more)
			},
		}))
		var message int
		var first job
		say := action(k, writegate.Spec[struct{}, int]{Name: "say"}, func(ctx context.Context, c *writegate.Call) (int, error) {
			message++
			id, err := chat.Deliver(ctx, c, "room", message)
			if message == 1 {
				first = job{k, id}
			}
			return 0, err
		})
		stop := action(k, writegate.Spec[struct{}, int]{Name: "stop"}, func(ctx context.Context, c *writegate.Call) (int, error) {
			return 0, chat.CancelIn(ctx, c, first.id)
		})
		for _, a := range []*writegate.Action[struct{}, int]{say, say, stop, say} {
			must(a.Do(t.Context(), ada, struct{}{}))
			k.Drain()
		}
		testkit.Equal(t, "while the child aborts", len(happened), 0)
		k.Advance(time.Hour)
		must(say.Do(t.Context(), ada, struct{}{}))
		k.Drain()
		first.is(t, writegate.TurnParked)

		broken = false
		testkit.Must(t, operator.New(k.Gate).As(ada.Actor).ChangeTurn(t.Context(), operator.TurnFilter{Tenant: "acme", ID: first.id}, operator.TurnChange{Do: operator.RetryTurn}))
		k.Drain()
		first.is(t, writegate.TurnCancelled)
		testkit.Equal(t, "what happened", happened, []string{"helper tidied", "heard 2 false", "turn of 3", "turn of 4"})
	})
}

func TestRenewWaitsForTheOnAbortOfItsOrderKey(t *testing.T) {
	each(t, gatetest.Config{}, func(t *testing.T, k *gatetest.Kit) {
		var runs int
		tt := define(k, writegate.TurnSpec[int, string]{Name: "job", OnAbort: func(ctx context.Context, turn *writegate.Turn, _ int, _ error) error {
			return writegate.Sleep(ctx, turn, "tidy", time.Hour)
		}}, func(context.Context, *writegate.Turn) (string, error) {
			if runs++; runs == 1 {
				return "", writegate.Permanent(errors.New("no answer"))
			}
			return "", nil
		})
		start := func(renew bool) job {
			defer k.Drain()
			return job{k, must(tt.StartAlone(t.Context(), "acme", 0, writegate.StartOptions{StartKey: "s", OrderKey: "o", Priority: 5, Renew: renew}))}
		}
		dead, same, renewed, again := start(false), start(false), start(true), start(true)
		testkit.Equal(t, "ids and runs", []any{same.id, again.id, renewed.id == dead.id, runs}, []any{dead.id, renewed.id, false, 1})
		k.Advance(time.Hour)
		dead.is(t, writegate.TurnFailed)
		renewed.is(t, writegate.TurnDone)
	})
}

func TestATxStepThatCancelsItsAncestorCancelsNothing(t *testing.T) {
	each(t, gatetest.Config{}, func(t *testing.T, k *gatetest.Kit) {
		var parent, child job
		var tt *writegate.TurnType[int, string]
		tt = define(k, writegate.TurnSpec[int, string]{Name: "job", Attempts: 2}, func(ctx context.Context, turn *writegate.Turn) (string, error) {
			if turn.ID() != parent.id {
				return writegate.TxStep(ctx, turn, "stop", func(ctx context.Context, db writegate.DB) (string, error) { return "", tt.CancelIn(ctx, db, parent.id) })
			}
			id, _ := tt.Spawn(ctx, turn, "spawn", 0, writegate.StartOptions{})
			child = job{k, id}
			return tt.Join(ctx, turn, "join", id)
		})
		parent = job{k, must(tt.StartAlone(t.Context(), "acme", 0, writegate.StartOptions{}))}
		k.Advance(time.Hour)
		parent.is(t, writegate.TurnWaiting)
		child.is(t, writegate.TurnParked)
		testkit.Says(t, errors.New(child.show().Error), "cannot cancel an ancestor")
	})
}
