package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/admin"
	"github.com/writegate/writegate/internal/access"
	"github.com/writegate/writegate/internal/store"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/admintest"
	"github.com/writegate/writegate/internal/testkit/demotest"
	"github.com/writegate/writegate/mail"
	"github.com/writegate/writegate/operator"
)

// tab is a form as a browser would send it.
type tab struct {
	visitor
	action string
	values url.Values
}

var (
	inputTag  = regexp.MustCompile(`<input [^>]*>`)
	attribute = regexp.MustCompile(`([a-z]+)="([^"]*)"`)
)

// formIn reads the first form on a page that posts to the named change.
func (v visitor) formIn(page demotest.Answer, name string) tab {
	v.t.Helper()
	found := regexp.MustCompile(`(?s)<form [^>]*action="(` + regexp.QuoteMeta(name) + `[^"]*)">(.*?)</form>`).FindStringSubmatch(page.Body)
	if found == nil {
		v.t.Fatalf("no form for %s in %s", name, page.Body)
	}
	f := tab{v, html.UnescapeString(found[1]), url.Values{}}
	for _, tag := range inputTag.FindAllString(found[2], -1) {
		has := map[string]string{"value": "on"}
		for _, a := range attribute.FindAllStringSubmatch(tag, -1) {
			has[a[1]] = html.UnescapeString(a[2])
		}
		if has["type"] != "radio" && has["type"] != "checkbox" || strings.Contains(tag, " checked") {
			f.values.Set(has["name"], has["value"])
		}
	}
	return f
}

func (v visitor) open(page, name string) tab { return v.formIn(v.Get(v.t, page), name) }

// send fills in names and values, and follows a redirect.
func (f tab) send(pairs ...string) demotest.Answer {
	for i := 0; i < len(pairs); i += 2 {
		f.values.Set(pairs[i], pairs[i+1])
	}
	a := f.Send(f.t, "POST", f.action, f.values.Encode(), "Content-Type", "application/x-www-form-urlencoded")
	if to := a.Header.Get("Location"); to != "" {
		return f.Get(f.t, strings.TrimPrefix(to, "./"))
	}
	return a
}

func TestAMailsResultThatDoesNotFitCanBeCorrected(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		id := startTurn(t, h, func(ctx context.Context, turn *writegate.Turn, _ int) ([]int, error) {
			_, err := writegate.Perform(ctx, turn, "mail", writegate.Effect[mail.Receipt]{
				Send: func(context.Context, writegate.Attempt) (mail.Receipt, error) {
					return mail.Receipt{}, errors.New("lost")
				},
			})
			return nil, err
		})
		v, page := visit(t, h, "owner"), "turn?id="+id
		h.Await(t, id, writegate.TurnInDoubt)
		shows(t, v.open(page, "turn.change").send("do", "sent", "result", "42 x"), 400, "must be JSON")
		shows(t, v.open(page, "turn.change").send("do", "sent", "result", `{"id":"42"}`), 200, "Marked as sent: “mail”.")
		testkit.Eventually(t, "the result is replaced", func() bool {
			a := v.Get(t, page)
			// The turn looks at the result again from time to time, and cannot be changed meanwhile.
			return strings.Contains(a.Body, "does not fit") && v.formIn(a, "turn.change").send("do", "sent").Status == 200
		})
		h.Await(t, id, writegate.TurnDone)
	})
}

func TestAnOutdatedDecisionSendsNoThirdCopy(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		v, id := visit(t, h, "owner"), h.Turn(t, writegate.TurnInDoubt, "acme", "1")
		first, second, bulk := v.open("turn?id="+id, "turn.change"), v.open("turn?id="+id, "turn.change"), v.open("turns?state=in_doubt", "turns.change")
		shows(t, first.send("do", "resend"), 200, "Sending again")
		h.Await(t, id, writegate.TurnInDoubt)
		h.Turn(t, writegate.TurnInDoubt, "acme", "newer")

		refused := second.send("do", "resend")
		shows(t, refused, 409, "tried again since you looked")
		shows(t, bulk.send("do", "resend", "all", "on"), 200, "No effect matched any more")
		v.change("turn.change", `{"id":"`+id+`","do":"skip","attempt":1}`).Want(t, 409, "turn_state")
		testkit.Equal(t, "sends", []int{h.Sends("1"), h.Sends("newer")}, []int{2, 1})

		shows(t, v.formIn(refused, "turn.change").send(), 200, "Sending again")
		h.Await(t, id, writegate.TurnInDoubt)
		shows(t, v.open("turns?state=in_doubt", "turns.change").send("do", "skip", "all", "on"), 200, "Skipped 2 effects.")
	})
}

// skewed is a store whose clock is an hour behind the node's.
type skewed struct{ store.Store }

func (s skewed) Now(ctx context.Context) (time.Time, error) {
	now, err := s.Store.Now(ctx)
	return now.Add(-time.Hour), err
}

func TestPagesGoByTheStoresClock(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		id := admintest.NewHost(t, s).Turn(t, writegate.TurnParked, "acme", "1")
		mux := http.NewServeMux()
		server := httptest.NewServer(mux)
		defer server.Close()
		gate := testkit.NewGate(t, store.NewSeal(skewed{store.Unseal(s.Open(t))}), writegate.Config{
			Environment: writegate.Development, Owners: []writegate.Actor{owner}, Browser: &writegate.Browser{BaseURL: server.URL},
		})
		page, err := admin.New(gate, admin.Config{Authenticate: func(*http.Request) (writegate.Identity, error) { return writegate.Identity{Actor: owner}, nil }})
		testkit.Must(t, err)
		mux.Handle("/", page)
		v := visitor{(&demotest.Demo{URL: server.URL}).Client(), t}
		v.URL += "/"
		for page, form := range map[string]string{"turn?id=" + id: "turn.change", "turns?state=parked": "turns.change"} {
			asOf, err := time.Parse(time.RFC3339, v.open(page, form).values.Get("as_of"))
			testkit.Equal(t, page, []any{time.Since(asOf).Round(time.Hour), err}, []any{time.Hour, nil})
		}
		testkit.Equal(t, "the charts' start", time.Since(fetch[activity](v, "activity").Since).Round(time.Hour), 2*time.Hour)
		v.changes("0", "turns.change", `{"do":"retry","all":true,"as_of":"`+v.Get(t, "api/turns").Field("as_of")+`"}`)
	})
}

func TestAChangeThatTheReleaseAnsweredIsReplayed(t *testing.T) {
	t.Parallel()
	s := testkit.SQLite(t)
	v := visit(t, admintest.NewHost(t, s), "owner")
	type terms struct {
		Reason string `json:"reason"`
		For    string `json:"for"`
	}
	type subject struct {
		Kind    string `json:"kind"`
		Subject string `json:"subject"`
	}
	type decision struct {
		Do   string `json:"do"`
		Note string `json:"note"`
		Step string `json:"step"`
	}
	replays(v, s, "maintenance.end", struct{}{})
	replays(v, s, "maintenance.start", struct {
		terms
		AllowOwners bool `json:"allow_owners"`
	}{terms: terms{Reason: "upgrade"}})
	replays(v, s, "blocks.remove", subject{"user", "ada"})
	replays(v, s, "blocks.add", struct {
		subject
		terms
	}{subject{"user", "ada"}, terms{Reason: "spam"}})
	replays(v, s, "turn.change", struct {
		ID string `json:"id"`
		decision
		Result string `json:"result"`
	}{ID: "1", decision: decision{Do: "resend"}})
	replays(v, s, "turns.change", struct {
		Tenant string `json:"tenant"`
		Name   string `json:"name"`
		State  string `json:"state"`
		All    bool   `json:"all"`
		decision
	}{All: true, decision: decision{Do: "resend"}})
}

// replays has another node answer a change with the release's input, and repeats it through v.
func replays[In any](v visitor, s testkit.Site, name string, in In) {
	type out = map[string]int
	released, err := writegate.Define(s.Gate(v.t, writegate.Config{}), writegate.Spec[In, out]{
		Name: "writegate.admin." + name, Scope: writegate.NoTenant, Authorize: writegate.Anyone[In], Idempotency: &writegate.Idempotency[In]{},
		Execute: func(context.Context, *writegate.Call, In) (out, error) { return out{"changed": 7}, nil },
	})
	testkit.Must(v.t, err)
	_, err = released.Do(v.t.Context(), writegate.Request{Actor: owner, IdempotencyKey: "key"}, in)
	testkit.Must(v.t, err)
	body, err := json.Marshal(in)
	testkit.Must(v.t, err)
	testkit.Equal(v.t, name, v.Send(v.t, "POST", "api/"+name, string(body), "Idempotency-Key", "key").Field("changed"), "7")
}

func TestAnOutdatedCancelSparesOnAbort(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		job, err := writegate.DefineTurn(h.Gate, writegate.TurnSpec[int, int]{
			Name: "agent",
			Run: func(ctx context.Context, turn *writegate.Turn, _ int) (int, error) {
				return 0, writegate.Sleep(ctx, turn, "wait", time.Hour)
			},
			OnAbort: func(ctx context.Context, turn *writegate.Turn, _ int, _ error) error {
				return writegate.Sleep(ctx, turn, "refund", time.Hour)
			},
		})
		testkit.Must(t, err)
		id, err := job.StartAlone(t.Context(), "acme", 0, writegate.StartOptions{})
		testkit.Must(t, err)
		h.Await(t, id, writegate.TurnWaiting)
		v, page := visit(t, h, "owner"), "turn?id="+id
		first, second := v.open(page, "turn.change"), v.open(page, "turn.change")
		shows(t, first.send("do", "cancel"), 200, "Cancelled 1 turn.")
		h.Await(t, id, writegate.TurnWaiting)
		refused := second.send("do", "cancel")
		shows(t, refused, 409, "gives up the rest of OnAbort")
		shows(t, v.formIn(refused, "turn.change").send(), 200)
		h.Await(t, id, writegate.TurnCancelled)
	})
}

func TestASubjectPastedFromTheAuditLogIsUnderstoodOrRefused(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		h.Event(t, "acme", "1")
		testkit.Must(t, operator.New(h.Gate).As(writegate.Actor{Kind: "api_key", ID: "7"}).Block(t.Context(), operator.Block{Tenant: "x", Reason: "x"}))
		v, ada := visit(t, h, "owner"), visit(t, h, "ada")
		add := func(kind, subject string) demotest.Answer {
			return v.open("blocks", "blocks.add").send("kind", kind, "subject", subject, "reason", "spam")
		}
		shows(t, add("user", "user:ada"), 200, "The user ada is blocked")
		ada.Get(t, "api/overview").Want(t, 403, "blocked")
		shows(t, add("actor", "actor:user:ada"), 409, "The user ada is blocked, with no end: “spam”.")
		shows(t, add("user", "user:owner"), 400, "is you")
		shows(t, add("user", "api_key:7"), 400, "choose the kind actor")
		shows(t, add("tenant", "tenant:acme"), 400, "leave out")
		shows(t, add("user", "adda"), 200, "check the spelling")
	})
}

func TestAFormShowsTheTermsAndAStaleOneIsRefused(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		v, desk := visit(t, h, "owner"), operator.New(h.Gate)
		beforeStart := v.open("maintenance", "maintenance.start")
		v.changes("1", "maintenance.start", `{"reason":"upgrade","for":"2d","allow_owners":true}`)
		want, err := desk.ShowMaintenance(t.Context())
		testkit.Must(t, err)
		edit, stale, end := v.open("maintenance", "maintenance.start"), v.open("maintenance", "maintenance.start"), v.open("maintenance", "maintenance.end")
		shows(t, v.open("maintenance", "maintenance.start").send(), 200, "nothing was changed")
		shows(t, edit.send("reason", "longer upgrade"), 200, "Maintenance is on, until")
		shows(t, beforeStart.send("reason", "mine"), 409)
		shows(t, end.send(), 409, "longer upgrade")
		refused := stale.send("reason", "older")
		shows(t, refused, 409, "longer upgrade", `value="older"`)
		got, err := desk.ShowMaintenance(t.Context())
		want.Reason = "longer upgrade"
		testkit.Equal(t, "maintenance", []any{got, err}, []any{want, nil})
		shows(t, v.formIn(refused, "maintenance.start").send(), 200, "“older”")

		v.changes("1", "blocks.add", `{"kind":"tenant","subject":"acme","reason":"unpaid","for":"1w"}`)
		before, err := access.Of(desk).ShowBlock(t.Context(), operator.Block{Tenant: "acme"})
		testkit.Must(t, err)
		lift, onTenant := v.open("blocks", "blocks.remove"), v.open("tenant?tenant=acme", "tenant.block")
		shows(t, v.open("blocks?kind=tenant&subject=acme", "blocks.add").send("reason", "fraud"), 200, "until "+before.Until.UTC().Format(time.DateTime)+": “fraud”")
		shows(t, lift.send(), 409, "fraud")
		shows(t, onTenant.send(), 409, "fraud")
		shows(t, v.open("tenant?tenant=acme", "tenant.unblock").send(), 200, "The block on the tenant acme is lifted.")
	})
}

func TestChangesToOneRuleDoNotOverwriteEachOther(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		desk := operator.New(s.Gate(t, writegate.Config{}))
		testkit.Must(t, desk.StartMaintenance(t.Context(), operator.Maintenance{Reason: "over", Until: time.Now().Add(-time.Hour)}))
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() {
				if err := access.Of(desk).ChangeMaintenance(t.Context(), func(m *operator.Maintenance) (*operator.Maintenance, error) {
					if m == nil {
						m = &operator.Maintenance{}
					}
					m.Reason += "x"
					return m, nil
				}); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		m, err := desk.ShowMaintenance(t.Context())
		testkit.Must(t, err)
		testkit.Equal(t, "reason", m.Reason, "xxxxxxxx")
	})
}

func TestWhatChangesNothingSaysSoAndIsNotAudited(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		v, desk := visit(t, h, "owner"), operator.New(h.Gate)
		for name, body := range map[string]string{
			"maintenance.end": "", "blocks.remove": `{"kind":"user","subject":"ada"}`, "sessions.end": `{"actor":"ada"}`,
			"events.change": `{"do":"retry","all":true}`, "turns.change": `{"do":"retry","all":true}`, "schedules.remove": `{"name":"digest"}`,
		} {
			v.changes("0", name, body)
		}
		testkit.Must(t, errors.Join(desk.EndMaintenance(t.Context()), desk.Unblock(t.Context(), operator.Block{Tenant: "acme"})))
		testkit.Equal(t, "audit rows", s.Count(t, s.Table("audit")), 0)
	})
}

func TestBlockingYourOwnNetworkWarnsAndYouCanStillLogOut(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		h := admintest.NewHost(t, s)
		v := visit(t, h, "owner")
		warned := v.open("blocks", "blocks.add").send("kind", "network", "subject", "::ffff:127.0.0.0/104", "reason", "flood")
		shows(t, warned, 409, "would lock you out")
		blocked := v.formIn(warned, "blocks.add").send("kind", "network", "lock_me_out", "on")
		shows(t, blocked, 403, "You are blocked", "The network 127.0.0.0/8 is blocked", "user:owner")
		shows(t, v.formIn(blocked, "logout").send(), 401, "You are logged out.")
		live, err := operator.New(h.Gate).ListSessions(t.Context(), owner)
		testkit.Equal(t, "sessions", []any{len(live), err}, []any{0, nil})
	})
}

func TestALoginNamesItsUserWhoCanLogOutWhileBlocked(t *testing.T) {
	demotest.EachStore(t, func(t *testing.T, site *demotest.Site) {
		demo := site.Start(t)
		ada := demo.Login(t, "ada")
		site.Run(t, "audit", "--actor", "ada", "--since", "2d").Want(t, 0, "session.login")
		settings := demotest.SettingsPath(ada.CreateGuild(t))
		site.Run(t, "block", "add", "user", "user:ada", "--reason", "spam", "--for", "2d").Want(t, 0)
		ada.Send(t, "POST", "/api/logout", "").Want(t, 200, "")
		ada.Get(t, settings).Want(t, 401, "authentication_required")
		demo.Login(t, "ada").Get(t, settings).Want(t, 403, "blocked")
	})
}

func TestTheAuditLogIsSearchedAsPeopleType(t *testing.T) {
	testkit.Each(t, func(t *testing.T, s testkit.Site) {
		v := visit(t, admintest.NewHost(t, s), "owner")
		v.changes("1", "blocks.add", `{"kind":"user","subject":"ada","reason":"a<b & \\u003c"}`)
		at := fetch[operator.AuditPage](v, "audit").Rows[0].At
		day, minute := at.Format(time.DateOnly), at.Format("2006-01-02T15:04")
		for _, query := range []string{"since=2d", "since=" + day + "&until=" + day, "until=" + day, "since=" + minute + "&until=" + minute} {
			shows(t, v.Get(t, "audit?"+query), 200, `a&lt;b &amp; \\u003c`, `<option value="invoice.create">`)
		}
		shows(t, v.Get(t, "audit?action=Invoice"), 200, "Did you mean", `href="audit?action=invoice.create"`)
	})
}

func TestAPageTakesLinksAsTheyComeAndTellsOfAChangeOnce(t *testing.T) {
	t.Parallel()
	h := admintest.NewHost(t, testkit.SQLite(t))
	v, id := visit(t, h, "owner"), h.Turn(t, writegate.TurnParked, "acme", "1")
	for _, name := range append(reads, "") {
		shows(t, v.Get(t, name+"?utm_source=mail&id="+id), 200, "<strong>user:owner</strong>", `id="logout"`, `<a href="/" id="home">`)
	}
	v.Get(t, "api/turns?tenannt=acme").Want(t, 400, "input_invalid")
	testkit.Equal(t, "redirect", v.Send(t, "GET", "turns/?state=done", "", "Accept", "text/html").Header.Get("Location"), "../turns?state=done")
	shows(t, v.Send(t, "GET", "nowhere", "", "Accept", "text/html"), 404, "Go to the overview")

	shows(t, v.open("maintenance", "maintenance.start").send("reason", "upgrade"), 200, `role="status">Maintenance is on, with no end: “upgrade”.`)
	testkit.Equal(t, "notices after a reload", strings.Count(v.Get(t, "maintenance?changed=1").Body, `role="status"`), 0)

	ada := visit(t, h, "ada")
	shows(t, ada.Get(t, ""), 503, "user:ada")
	shows(t, ada.open("", "logout").send(), 401, "You are logged out.")
}
