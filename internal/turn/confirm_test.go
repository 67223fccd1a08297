package turn_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	wg "github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/turn"
	"github.com/writegate/writegate/operator"
)

func TestAConfirmationSettlesADoubt(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		n := newNode(t, s, setup{}, performs(j.effect(errLost)))
		id, c := n.start(""), t.Context()
		n.reaches(id, wg.TurnInDoubt)
		key := turn.Key(acme, id, "mail")
		for _, unknown := range []string{"", "-1", "zzzzzzzzzzzzzzzzzzzzzzzzz", "a\x00b", id} {
			is(t, n.ConfirmEffect(c, acme, unknown, "x"), wg.CodeNotFound)
		}
		is(t, n.ConfirmEffect(c, globex, key.Key, "x"), wg.CodeNotFound)
		is(t, n.act("undone", acme, func(c ctx, call *wg.Call) error {
			return errors.Join(call.ConfirmEffect(c, key.Key, "undone"), errBounce)
		}), errBounce)
		testkit.Must(t, n.act("callback", acme, func(c ctx, call *wg.Call) error {
			return call.ConfirmEffect(c, " "+strings.ToUpper(key.ShortKey)+"\r\n", "first")
		}))
		testkit.Must(t, n.ConfirmEffect(c, acme, key.Key, "second"))
		n.yields(id, "first")
		testkit.Must(t, n.ConfirmEffect(c, acme, key.Key, "third"))
		j.is(t, "send")
	})
}

func TestAConfirmationBeforeSendReturnsStands(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		answers := map[string]error{"sent": nil, "unknown": errLost, "not sent": wg.NotSent(errLost), "refused": wg.Permanent(errBounce)}
		var n *node
		n = newNode(t, s, setup{idle: true, spec: spec{Backoff: time.Hour}}, func(c ctx, t *wg.Turn, in string) (string, error) {
			return wg.Perform(c, t, "mail", wg.Effect[string]{Send: func(c ctx, a wg.Attempt) (string, error) {
				// The first does not decode, so the second corrects it.
				return "own", errors.Join(n.ConfirmEffect(c, acme, a.Key, 7), n.ConfirmEffect(c, acme, a.ShortKey, "confirmed"), answers[in])
			}})
		})
		n.work()
		for in := range answers {
			n.yields(n.start(in), "confirmed")
		}
	})
}

func TestAResultThatDoesNotFitCanBeCorrected(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		var j journal
		n := newNode(t, s, setup{}, performs(j.effect(errLost, errLost)))
		id := n.start("")
		n.reaches(id, wg.TurnInDoubt)
		testkit.Must(t, n.ConfirmEffect(t.Context(), acme, turn.Key(acme, id, "mail").Key, 7))
		n.parks(id, "code", "does not decode")
		testkit.Must(t, n.ConfirmEffect(t.Context(), acme, turn.Key(acme, id, "mail").Key, "again"))
		n.yields(id, "again")

		id = n.start("")
		n.reaches(id, wg.TurnInDoubt)
		testkit.Must(t, n.resolve(id, "", operator.ResolveSent, "7"))
		testkit.Equal(t, "unread", n.reaches(id, wg.TurnParked).Unread, []string{"mail"})
		is(t, n.resolve(id, "mail", operator.ResolveResend, ""), wg.ErrTurnState)
		testkit.Must(t, n.resolve(id, "", operator.ResolveSent, `"mended"`))
		n.yields(id, "mended")
		j.is(t, "send", "send")
	})
}

func TestAnIntentFromBeforeTheMigrationIsFound(t *testing.T) {
	t.Parallel()
	var j journal
	s := testkit.Postgres(t)
	n := newNode(t, s, setup{}, performs(j.effect(errLost)))
	id := n.start("")
	n.reaches(id, wg.TurnInDoubt)
	s.Exec(t, "DELETE FROM writegate.turn_effects")
	// The test's database is a copy of one that may have been migrated long ago.
	s.Exec(t, "UPDATE writegate.migrations SET applied_at = now()")
	testkit.Must(t, n.ConfirmEffect(t.Context(), acme, turn.Key(acme, id, "mail").ShortKey, "found"))
	n.yields(id, "found")
}

func TestFailAfterAttemptsReturnsAnErrorButHidesNoDoubt(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		n := newNode(t, s, setup{spec: spec{Attempts: 2}}, func(c ctx, t *wg.Turn, first string) (string, error) {
			return wg.Perform(c, t, "hook", wg.Effect[string]{FailAfterAttempts: true, DedupeWindow: time.Hour, Send: func(_ ctx, a wg.Attempt) (string, error) {
				if first == "lost" && a.Number == 1 {
					return "", errLost
				}
				return "", wg.NotSent(errBounce)
			}})
		})
		id := n.start("")
		_, err := n.job.Wait(n.patient(), acme, id)
		is(t, err, wg.ErrOutOfAttempts)
		n.outcomes(id, "not_sent", "not_sent")
		n.reaches(n.start("lost"), wg.TurnInDoubt)
	})
}

func FuzzParseKey(f *testing.F) {
	key := turn.Key(acme, "id", "mail")
	f.Add(key.Key)
	f.Add(key.ShortKey)
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, ok := turn.ParseKey(text); ok {
			again, _ := turn.ParseKey(parsed)
			testkit.Equal(t, "the key of a key", again, parsed)
		}
		made := turn.Key(acme, "id", text)
		parsed, _ := turn.ParseKey(made.ShortKey)
		testkit.Equal(t, "the key of a short key", parsed, made.Key)
	})
}
