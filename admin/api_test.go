package admin_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/internal/notation"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/admintest"
	"github.com/writegate/writegate/operator"
)

func TestAChangeIsAuditedOnceUnderItsOperator(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		v := visit(t, h, "owner")
		for _, replayed := range []string{"", "true"} {
			a := v.Send(t, "POST", "api/maintenance.start", `{"reason":"upgrade","for":"1h"}`, "Idempotency-Key", "k", "X-Request-Id", "r1")
			testkit.Equal(t, "replayed", a.Want(t, 200, "").Header.Get("Idempotent-Replayed"), replayed)
		}
		m := fetch[operator.Maintenance](v, "maintenance")
		testkit.Equal(t, "reason, end", []any{m.Reason, time.Until(m.Until).Round(time.Hour)}, []any{"upgrade", time.Hour})
		for _, name := range reads {
			if name != "turn" {
				shows(t, v.Get(t, name), 200, "<h1>")
			}
		}
		v.changes("1", "maintenance.end", "")
		testkit.Equal(t, "on", v.Get(t, "api/maintenance").Field("on"), "false")
		testkit.Equal(t, "the owner's rows", h.ActionsBy(t, owner), []string{"writegate.policy.set", "writegate.policy.clear"})
		testkit.Equal(t, "all rows", s.Count(t, s.Table("audit")), 2)
		testkit.Equal(t, "the request's rows", len(fetch[operator.AuditPage](v, "audit?request_id=r1").Rows), 1)
	})
}

func TestBlocksAreAddedListedAndLifted(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		v := visit(t, admintest.NewHost(t, s), "owner")
		list := func() (all []string) {
			for cursor := ""; ; {
				page := fetch[struct {
					Blocks []notation.ListedBlock
					Next   string
				}](v, "blocks?limit=3&cursor="+cursor)
				for _, b := range page.Blocks {
					all = append(all, b.Kind+" "+b.Subject)
				}
				if cursor = page.Next; cursor == "" {
					return all
				}
			}
		}
		for kind, subject := range map[string]string{"user": " a:b ", "actor": "api_key:7", "tenant": "acme", "network": "192.0.2.9/24"} {
			v.changes("1", "blocks.add", fmt.Sprintf(`{"kind":%q,"subject":%q,"reason":"spam"}`, kind, subject))
		}
		testkit.Equal(t, "blocks", list(), []string{"actor api_key:7", "user a:b", "network 192.0.2.0/24", "tenant acme"})
		for _, b := range list() {
			kind, subject, _ := strings.Cut(b, " ")
			v.changes("1", "blocks.remove", fmt.Sprintf(`{"kind":%q,"subject":%q}`, kind, subject))
		}
		for body, message := range map[string]string{
			`{"kind":"user","subject":"owner","reason":"x"}`:         "is you",
			`{"kind":"user","subject":"ada"}`:                        `"reason","code":"field_required","message":"is required"`,
			`{"kind":"tenant","subject":"(none)","reason":"x"}`:      `"subject","code":"field_reserved"`,
			`{"kind":"actor","subject":":7","reason":"x"}`:           "needs a kind",
			`{"kind":"planet","subject":"x","reason":"x"}`:           "must be user",
			`{"kind":"user","subject":"a","reason":"x","for":"-1h"}`: "such as 30m",
		} {
			shows(t, v.change("blocks.add", body), 400, message)
		}
		testkit.Equal(t, "blocks", list(), nil)
		v.Get(t, "api/blocks?cursor=AAAA").Want(t, 400, "input_invalid")
	})
}

func TestSessionsEndSinglyOrTogether(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		v, first, second, third := visit(t, h, "owner"), visit(t, h, "ada"), visit(t, h, "ada"), visit(t, h, "ada")
		live := fetch[struct{ Sessions []operator.Session }](v, "sessions?actor=ada").Sessions
		v.change("sessions.end", `{"actor":"bob","id":"`+live[0].ID+`"}`).Want(t, 404, "not_found")
		v.changes("1", "sessions.end", `{"actor":"ada","id":"`+live[0].ID+`"}`)
		third.Get(t, "api/overview").Want(t, 401, "session_revoked")
		second.Get(t, "api/overview").Want(t, 403, "owner_required")
		v.changes("2", "sessions.end", `{"actor":"user:ada"}`)
		shows(t, first.Get(t, ""), 401, "Your session was ended", `id="login"`)
		testkit.Equal(t, "rows", h.ActionsBy(t, owner), []string{"writegate.sessions.end", "writegate.sessions.end"})
	})
}

func TestEachWayToResolveADoubt(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		v, ids := visit(t, h, "owner"), map[string]string{}
		for _, do := range []string{"sent", "resend", "skip"} {
			ids[do] = h.Turn(t, writegate.TurnInDoubt, "acme", do)
		}
		testkit.Equal(t, "attention", v.Get(t, "api/overview").Field("attention"), "1")
		testkit.Equal(t, "attempt", fetch[operator.TurnDetail](v, "turn?id="+ids["sent"]).Steps[1].Attempts[0].Outcome, "unknown")
		h.Mend()
		for _, want := range []struct {
			do, given, result string
			sends             int
		}{{"sent", `"seen"`, `"seen"`, 1}, {"resend", "", `"queued"`, 2}, {"skip", "", `""`, 1}} {
			body := fmt.Sprintf(`{"id":%q,"do":%q,"result":%q}`, ids[want.do], want.do, want.given)
			v.changes("1", "turn.change", body)
			turn := h.Await(t, ids[want.do], writegate.TurnDone)
			v.change("turn.change", body).Want(t, 409, "turn_state")
			testkit.Equal(t, want.do, []any{string(turn.Result), h.Sends(want.do)}, []any{want.result, want.sends})
		}
		testkit.Equal(t, "rows", h.ActionsBy(t, owner), []string{"writegate.turn.sent", "writegate.turn.resend", "writegate.turn.skip"})
		testkit.Equal(t, "attention", v.Get(t, "api/overview").Field("attention"), "0")
		v.change("turn.change", `{"do":"cancel"}`).Want(t, 404, "not_found")
	})
}

func TestABulkChangeKeepsToItsFilter(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		v := visit(t, h, "owner")
		one, two := h.Turn(t, writegate.TurnParked, "acme", "1"), h.Turn(t, writegate.TurnParked, "acme", "2")
		other, doubt := h.Turn(t, writegate.TurnParked, "globex", "3"), h.Turn(t, writegate.TurnInDoubt, "acme", "4")
		testkit.Equal(t, "listed", len(fetch[struct{ Turns []operator.Turn }](v, "turns?state=parked&tenant=acme").Turns), 2)
		h.Mend()
		v.change("turns.change", `{"do":"cancel"}`).Want(t, 400, "input_invalid")
		v.changes("2", "turns.change", `{"do":"retry","tenant":"acme","all":true}`)
		v.changes("1", "turns.change", `{"do":"cancel","state":"parked","all":true}`)
		for id, state := range map[string]writegate.TurnState{one: "done", two: "done", other: "cancelled", doubt: "in_doubt"} {
			h.Await(t, id, state)
			shows(t, v.Get(t, "turn?id="+id), 200, id)
		}
	})
}

func TestParkedEventsAreRetriedOrDiscarded(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		v, lost := visit(t, h, "owner"), h.Event(t, "acme", "1")
		h.Event(t, "acme", "2")
		h.Event(t, "globex", "3")
		testkit.Equal(t, "parked", v.Get(t, "api/overview").Field("parked_channels"), "3")
		testkit.Equal(t, "listed", len(fetch[struct{ Deliveries []operator.Delivery }](v, "events?parked=true&tenant=acme").Deliveries), 2)
		h.Mend()
		v.change("events.change", `{"do":"discard"}`).Want(t, 400, "input_invalid")
		v.changes("1", "events.change", `{"do":"discard","event_id":"`+lost+`"}`)
		v.changes("2", "events.change", `{"do":"retry","all":true}`)
		testkit.Eventually(t, "nothing is owed", func() bool { return v.Get(t, "api/events").Field("deliveries") == "[]" })
		testkit.Equal(t, "delivered", h.Delivered.Load(), 2)
		testkit.Equal(t, "rows", h.ActionsBy(t, owner), []string{"writegate.events.discard", "writegate.events.retry"})
	})
}

func TestAFormRedirectsOrComesBackAsTyped(t *testing.T) {
	t.Parallel()
	v := visit(t, admintest.NewHost(t, testkit.SQLite(t)), "owner")
	testkit.Equal(t, "redirect", v.submit("sessions.end?actor=ada", "actor=ada").Want(t, 303, "").Header.Get("Location"), "sessions?actor=ada")
	shows(t, v.Get(t, "sessions?actor=ada"), 200, "nothing was changed")
	shows(t, v.submit("blocks.add", "kind=network&subject=here&reason=a+%22flood%22"), 400,
		`value="here"`, `value="a &#34;flood&#34;"`, `value="network" selected`, "Subject is not an address")
	shows(t, v.Get(t, "audit?since=soon&actor=ada"), 400, `value="soon"`, `value="ada"`, "Since must be a time")
	shows(t, v.Get(t, "turn?id=none"), 404, "not found")
	shows(t, v.submit("blocks.add", "reason="+strings.Repeat("x", 70_000)), 413, "too large")
	v.CSRFToken = "stale"
	shows(t, v.submit("maintenance.start", "reason=upgrade"), 403, `value="upgrade"`, "before your latest login")
}
