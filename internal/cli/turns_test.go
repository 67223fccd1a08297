package cli_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"unicode"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/admintest"
	"github.com/writegate/writegate/internal/testkit/demotest"
	"github.com/writegate/writegate/operator"
)

// inTrouble runs the demo, and beside it a node whose turns and events get stuck.
func inTrouble(t *testing.T, site *demotest.Site) *admintest.Trouble {
	site.Start(t)
	store := testkit.Site{Path: site.Path("writegate-data/writegate.db")}
	if site.DB != nil {
		store = testkit.Site{OwnerURL: site.DB.OwnerURL, AppURL: envOf(t, site).AppURL}
	}
	return admintest.NewTrouble(t, store, writegate.Config{})
}

func TestTurnsAreShownAndChanged(t *testing.T) {
	demotest.EachStore(t, func(t *testing.T, site *demotest.Site) {
		tr := inTrouble(t, site)
		sent, resent := tr.Turn(t, "in_doubt", "acme", "sent"), tr.Turn(t, "in_doubt", "globex", "resent")
		retried, cancelled := tr.Turn(t, "parked", "acme", "\u202eretried"), tr.Turn(t, "parked", "globex", "cancelled")

		listed := decoded[struct{ Turns []operator.Turn }](t, site.Run(t, "turns", "--state", "in_doubt", "--tenant", "acme", "--json"))
		same(t, "listed", len(listed.Turns) == 1 && listed.Turns[0].ID == sent, true)
		site.Run(t, "turns", "show", sent).Want(t, 0, "attempt 1", "unknown", "resolve resend "+sent+" --attempt 1")
		site.Run(t, "turns", "resolve", "resend", sent, "--attempt", "2").Want(t, 1, "not the latest attempt")
		for _, args := range [][]string{{"turns"}, {"turns", "show", retried}, {"turns", "show", retried, "--json"}, {"audit"}, {"audit", "--json"}} {
			out := site.Run(t, args...).Want(t, 0, `\u`).Stdout
			same(t, "raw controls", strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), false)
		}
		shown := decoded[operator.TurnDetail](t, site.Run(t, "turns", "show", retried, "--json"))
		same(t, "the error, decoded", shown.Error, tr.Await(t, retried, "parked").Error)

		tr.Mend()
		site.Run(t, "turns", "cancel").Want(t, 2, "--all")
		site.Run(t, "turns", "retry", sent, "nonsense", retried, "--as", "eve").Want(t, 1, "does not allow", `"nonsense"`, "Changed: 1")
		site.Run(t, "turns", "resolve", "sent", sent, "--result", `"seen"`, "--as", "eve").Want(t, 0)
		site.Run(t, "turns", "resolve", "resend", "--all", "--json", "--as", "eve").Want(t, 0, `"changed": 1`)
		site.Run(t, "turns", "cancel", "--all", "--state", "parked", "--note", "obsolete").Want(t, 0, "Changed: 1")
		for id, state := range map[string]writegate.TurnState{sent: "done", resent: "done", retried: "done", cancelled: "cancelled"} {
			tr.Await(t, id, state)
		}
		same(t, "sends", [2]int{tr.Sends("sent"), tr.Sends("resent")}, [2]int{1, 2})
		testkit.Equal(t, "rows", tr.ActionsBy(t, writegate.User("eve")), []string{"writegate.turn.retry", "writegate.turn.sent", "writegate.turn.resend"})
		site.Run(t, "audit", "--resource", "turn:"+cancelled, "--since", "1h").Want(t, 0, "cli:", "obsolete")
		site.Run(t, "audit", "--since", "soon").Want(t, 1, "since must be a time")
	})
}

func TestAnAgentsBranchesChildrenAndAbortAreShown(t *testing.T) {
	demotest.EachStore(t, func(t *testing.T, site *demotest.Site) {
		tr := inTrouble(t, site)
		lost := writegate.Effect[int]{Send: func(context.Context, writegate.Attempt) (int, error) { return 0, errors.New("lost") }}
		helper, err := writegate.DefineTurn(tr.Gate, writegate.TurnSpec[int, int]{Name: "helper", Run: func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) {
			return writegate.Step(ctx, turn, "think", func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, ctx.Err() })
		}})
		testkit.Must(t, err)
		agent, err := writegate.DefineTurn(tr.Gate, writegate.TurnSpec[int, int]{
			Name: "agent",
			Run: func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) {
				_, _ = helper.Spawn(ctx, turn, "spawn", 0, writegate.StartOptions{Priority: 7})
				_, _ = writegate.Each(ctx, turn, "tools", []int{0, 1}, 0, func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) {
					return writegate.Perform(ctx, turn, "call", lost)
				})
				return 0, writegate.Permanent(errors.New("no answer"))
			},
			OnAbort: func(context.Context, *writegate.Turn, int, error) error {
				return writegate.Permanent(errors.New("no refund"))
			},
		})
		testkit.Must(t, err)
		say, err := writegate.Define(tr.Gate, writegate.Spec[struct{}, string]{
			Name: "say", Authorize: writegate.Anyone[struct{}], Timeout: testkit.Patience,
			Execute: func(ctx context.Context, c *writegate.Call, _ struct{}) (string, error) {
				return agent.Deliver(ctx, c, "room 1", 0)
			},
		})
		testkit.Must(t, err)
		said, err := say.Do(t.Context(), writegate.Request{Actor: writegate.User("ada"), Tenant: "acme"}, struct{}{})
		testkit.Must(t, err)
		id := said.Value

		tr.Await(t, id, writegate.TurnInDoubt)
		site.Run(t, "turns", "show", id).Want(t, 0, "Conversation: room 1", `--step with one of ["tools[0]/call" "tools[1]/call"]`)
		var child []operator.Turn
		testkit.Eventually(t, "the child's step shows", func() bool {
			child, _, _ = operator.New(tr.Gate).ListTurns(t.Context(), operator.TurnQuery{TurnFilter: operator.TurnFilter{Tenant: "acme", Name: "helper"}})
			return len(child) == 1 && child[0].RunningStep != ""
		})
		site.Run(t, "turns", "show", child[0].ID).Want(t, 0, "think (for ", "Parent: "+id, "Priority: 7")

		site.Run(t, "turns", "resolve", "sent", id, "--step", "tools[1]/call", "--result", `"no number"`).Want(t, 0)
		tr.Await(t, id, writegate.TurnParked)
		site.Run(t, "turns", "show", id).Want(t, 0, `cannot use the result of ["tools[1]/call"]`, `--step with one of ["tools[0]/call"]`)
		site.Run(t, "turns", "resolve", "skip", id, "--step", "tools[0]/call").Want(t, 0)
		site.Run(t, "turns", "resolve", "sent", id, "--step", "tools[1]/call", "--result", "2").Want(t, 0)
		tr.Await(t, id, writegate.TurnParked)
		site.Run(t, "turns", "show", id).Want(t, 0, "parked (aborting)", "no refund", "Aborting: failed", "Cause: no answer")
		site.Run(t, "turns", "cancel", id).Want(t, 0, "Changed: 1")
		tr.Await(t, id, writegate.TurnFailed)
		tr.Await(t, child[0].ID, writegate.TurnCancelled)
	})
}

func TestEventsAreShownAndChanged(t *testing.T) {
	demotest.EachStore(t, func(t *testing.T, site *demotest.Site) {
		tr := inTrouble(t, site)
		lost, kept := tr.Event(t, "acme", "1"), tr.Event(t, "globex", "2")
		same(t, "parked", decoded[operator.EventBacklog](t, site.Run(t, "events", "--json")).Sinks[0].Parked, 2)
		site.Run(t, "events").Want(t, 0, "search")
		site.Run(t, "events", "list", "--parked").Want(t, 0, lost, kept, "can never take")
		tr.Mend()
		site.Run(t, "events", "discard").Want(t, 2, "--all")
		site.Run(t, "events", "discard", lost, "--as", "eve").Want(t, 0, "Changed: 1")
		site.Run(t, "events", "retry", lost).Want(t, 1, "no event with this id")
		site.Run(t, "events", "retry", "--all", "--as", "eve").Want(t, 0, "Changed: 1")
		testkit.Eventually(t, "the event is delivered", func() bool { return tr.Delivered.Load() == 1 })
		site.Run(t, "events", "remove-sink", "search", "--as", "eve").Want(t, 0)
		testkit.Equal(t, "rows", tr.ActionsBy(t, writegate.User("eve")), []string{"writegate.events.discard", "writegate.events.retry", "writegate.events.remove_sink"})
	})
}

func TestBlocksAndSessionsAreListed(t *testing.T) {
	demotest.EachStore(t, func(t *testing.T, site *demotest.Site) {
		ada := site.Start(t).Login(t, "ada")
		site.Run(t, "block", "add", "tenant", "acme", "--reason", "unpaid", "--as", "eve").Want(t, 0)
		site.Run(t, "block", "list").Want(t, 0, "acme", "unpaid")
		live := decoded[struct{ Sessions []operator.Session }](t, site.Run(t, "sessions", "list", "ada", "--json")).Sessions
		site.Run(t, "sessions", "end", "ada", "--id", live[0].ID, "--as", "eve").Want(t, 0, "Changed: 1")
		ada.Send(t, "POST", "/api/guilds", `{"name":"Gophers"}`).Want(t, 401, "session_revoked")
		site.Run(t, "audit", "(none)", "--actor", "eve").Want(t, 0, "writegate.policy.set", "writegate.sessions.end")
	})
}
