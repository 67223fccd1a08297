package webhook_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/gatetest"
	"github.com/writegate/writegate/internal/testkit"
	et "github.com/writegate/writegate/internal/testkit/effecttest"
	"github.com/writegate/writegate/webhook"
)

func TestATurnRepeatsALostWebhookOnlyForAReceiverThatDedupes(t *testing.T) {
	testkit.Each(t, func(t *testing.T, db testkit.Site) {
		for window, want := range map[time.Duration][]any{0: {writegate.TurnInDoubt, 1}, time.Hour: {writegate.TurnDone, 2}} {
			ids := make(chan string, 10)
			e, _ := serve(t, trusting(webhook.Config{DedupeWindow: window}), func(_ http.ResponseWriter, r *http.Request) {
				if ids <- r.Header.Get("webhook-id"); len(ids) == 1 {
					panic(http.ErrAbortHandler)
				}
			})
			state, _ := et.Perform(t, db, func(int) writegate.Effect[webhook.Receipt] { return e.Message("hi") })
			testkit.Equal(t, "state and requests", []any{state, len(ids)}, want)
			if window > 0 {
				testkit.Equal(t, "the repeat's id", <-ids, <-ids)
			}
		}
	})
}

func TestPerformReturnsErrGoneOnEveryRun(t *testing.T) {
	testkit.Each(t, func(t *testing.T, db testkit.Site) {
		e, requests := serve(t, trusting(webhook.Config{}), func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGone) })
		k := gatetest.New(t, gatetest.Config{Store: db.Open(t), SendEffects: true})
		var gone []bool
		job, err := writegate.DefineTurn(k.Gate, writegate.TurnSpec[int, int]{
			Name: "notify", Run: func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) {
				_, err := writegate.Perform(ctx, turn, "post", e.Message("hi"))
				gone = append(gone, errors.Is(err, webhook.ErrGone))
				return 0, writegate.Sleep(ctx, turn, "rest", time.Hour)
			},
		})
		testkit.Must(t, err)
		_, err = job.StartAlone(t.Context(), "acme", 0, writegate.StartOptions{})
		testkit.Must(t, err)
		k.Advance(time.Hour)
		testkit.Equal(t, "gone, and requests", []any{gone, requests.Load()}, []any{[]bool{true, true}, int32(1)})
	})
}

func TestAReceiverThatKeepsRefusingParksTheTurnUnlessItMayFail(t *testing.T) {
	testkit.Each(t, func(t *testing.T, db testkit.Site) {
		k := gatetest.New(t, gatetest.Config{Store: db.Open(t), SendEffects: true})
		for fails, want := range map[bool]writegate.TurnState{false: writegate.TurnParked, true: writegate.TurnDone} {
			e, requests := serve(t, trusting(webhook.Config{FailAfterAttempts: fails}), func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotFound) })
			var gaveUp bool
			job, err := writegate.DefineTurn(k.Gate, writegate.TurnSpec[int, int]{
				Name: string(want), Attempts: 3, Run: func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) {
					_, err := writegate.Perform(ctx, turn, "post", e.Message("hi"))
					gaveUp = errors.Is(err, writegate.ErrOutOfAttempts)
					return 0, nil
				},
			})
			testkit.Must(t, err)
			id, err := job.StartAlone(t.Context(), "acme", 0, writegate.StartOptions{})
			testkit.Must(t, err)
			k.Advance(time.Hour)
			status, err := job.Status(t.Context(), "acme", id)
			testkit.Must(t, err)
			testkit.Equal(t, "state, ErrOutOfAttempts and requests", []any{status.State, gaveUp, requests.Load()}, []any{want, fails, int32(3)})
		}
	})
}
