package browser_test

import (
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/e2e/browser"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/admintest"
	"github.com/writegate/writegate/operator"
)

// operate returns an application in trouble, an owner's tab on its first screen, and
// the address of the operator page.
func operate(t *testing.T) (*admintest.Host, *browser.Tab, string) {
	h := admintest.NewHost(t, testkit.SQLite(t))
	return h, browser.Open(t, h.URL+"/enter?user=owner"), h.URL + admintest.Prefix + "/"
}

func TestAnOwnerResolvesADoubt(t *testing.T) {
	h, tab, _ := operate(t)
	tab.WaitText("h1", "Nothing needs attention")
	tab.Screenshots("admin-calm")
	id, parked := h.Turn(t, "in_doubt", "acme", "2041"), h.Turn(t, "parked", "globex", "2042")
	h.Event(t, "acme", "2043")
	h.Mend()
	tab.Reload()
	tab.Screenshots("admin-overview")
	tab.Follow("#doubts .button")
	tab.WaitText("#decide .attempts", "the connection closed before the reply")
	tab.WaitText("#decide", "may get it twice")
	tab.Click(`[value="resend"]`)
	tab.Fill("#turn-change-note", "Not in the mail log.")
	tab.Screenshots("admin-doubt")
	tab.Press(kb.Enter)
	tab.WaitText("[role=status]", "Sending again: “mail the customer”.")
	h.Await(t, id, "done")
	tab.Reload()
	testkit.Equal(t, "sends", h.Sends("2041"), 2)
	tab.Follow(`#facts a[href^="audit"]`)
	tab.WaitText("#rows", "writegate.turn.resend")

	tab.Follow(".brand")
	tab.Follow(`.notice a[href^="turns"]`)
	tab.Screenshots("admin-turns")
	tab.Click(`[value="retry"]`)
	tab.Click("#turns-change-all")
	tab.Follow("#apply")
	h.Await(t, parked, "done")

	tab.Follow(".brand")
	tab.Follow(`.notice a[href^="events"]`)
	tab.Screenshots("admin-events")
	tab.Follow(`#events [value="retry"]`)
	testkit.Eventually(t, "the event is delivered", func() bool { return h.Delivered.Load() == 1 })
	tab.Follow(`.tabs a[href="audit"]`)
	tab.Click("#rows summary")
	tab.Screenshots("admin-audit")
}

func TestMaintenanceGoesOnAndOffAcrossALogin(t *testing.T) {
	h, tab, page := operate(t)
	tab.Go(page + "maintenance")
	tab.Fill("#maintenance-start-reason", "Moving the database")
	tab.Follow("#start")
	tab.WaitText("#state", "Maintenance is on")
	tab.Screenshots("admin-maintenance")

	tab.Go(page + "sessions")
	tab.Screenshots("admin-sessions")
	tab.Expect("status of 401")
	tab.Follow("#end-all")
	tab.WaitText("main", "Your session was ended")
	tab.Screenshots("admin-login")
	tab.Follow("#login")
	tab.Follow(`.notice a[href="maintenance"]`)
	tab.Follow("#end")
	tab.WaitText("#state", "Maintenance is off")
	testkit.Equal(t, "rows", h.ActionsBy(t, writegate.User("owner")), []string{"writegate.policy.set", "writegate.sessions.end", "writegate.policy.clear"})
}

func TestARefusedBlockKeepsItsInput(t *testing.T) {
	h, tab, page := operate(t)
	testkit.Must(t, operator.New(h.Gate).Block(t.Context(), operator.Block{Tenant: "globex", Reason: "Unpaid since March"}))
	tab.Go(page + "blocks")
	tab.Fill("#blocks-add-subject", "mallory")
	tab.Fill("#blocks-add-reason", "Sends spam")
	tab.Fill("#blocks-add-for", "a week")
	tab.Expect("status of 400")
	tab.Follow("#block")
	tab.WaitText("#blocks-add-for-help", "such as 30m")
	tab.WaitFor(`document.activeElement.id === "blocks-add-for"`)
	testkit.Equal(t, "fields", []string{tab.Value("#blocks-add-subject"), tab.Value("#blocks-add-reason"), tab.Value("#blocks-add-for")},
		[]string{"mallory", "Sends spam", "a week"})
	tab.Screenshots("admin-blocks")
	tab.Fill("#blocks-add-for", "168h")
	tab.Follow("#block")
	tab.Reload()
	tab.WaitText("#blocks", "mallory")
	testkit.Equal(t, "rows after a reload", len(h.ActionsBy(t, writegate.User("owner"))), 1)
}

func TestMarkupStaysTextOnTheOperatorPage(t *testing.T) {
	const markup = admintest.Markup
	h, tab, page := operate(t)
	id := h.Turn(t, "in_doubt", markup, markup)
	h.Event(t, markup, markup)
	testkit.Must(t, operator.New(h.Gate).As(writegate.User(markup)).StartMaintenance(t.Context(), operator.Maintenance{Reason: markup}))
	testkit.Must(t, operator.New(h.Gate).Block(t.Context(), operator.Block{Actor: writegate.User(markup), Reason: markup + strings.Repeat("w", 900)}))
	tab.Expect("status of 400")
	for _, path := range []string{"", "turns", "turns?state=in_doubt", "turn?id=" + id, "events", "audit", "blocks", "maintenance", "sessions", "tenant?tenant=" + url.QueryEscape(markup)} {
		tab.Go(page + path)
		if path != "sessions" {
			tab.WaitText("main", markup)
		}
		// Every form that has text fields comes back with them: as a filter, or refused.
		for form := range tab.Count(`form:has(input:not([type]))`) {
			tab.Go(page + path)
			ids := browser.Eval[[]string](tab, `(() => {
				const form = document.querySelectorAll("form:has(input:not([type]))")[`+strconv.Itoa(form)+`];
				form.noValidate = true;
				form.querySelectorAll("details").forEach(d => d.open = true);
				form.querySelector("button").classList.add("go");
				return [...form.querySelectorAll("input:not([type])")].map(i => i.id);
			})()`)
			if ids[0] == "tenant-erase-confirm" {
				continue // The markup is the tenant's name.
			}
			for _, id := range ids {
				tab.Fill("#"+id, markup)
			}
			tab.Follow(".go")
			for _, id := range ids {
				testkit.Equal(t, id, tab.Value("#"+id), markup)
			}
			testkit.Equal(t, "elements from markup after a form on "+path, tab.Count("img"), 0)
		}
		tab.Go(page + path)
		testkit.Equal(t, "elements from markup on "+path, tab.Count("img"), 0)
	}
}

func TestChartsLeadToTheirRowsAndTenants(t *testing.T) {
	site := testkit.SQLite(t)
	admintest.FillAudit(t, site, 2500, 12, 7*24*time.Hour)
	admintest.FillAudit(t, site, 1500, 12, 50*time.Minute)
	h := admintest.NewHost(t, site)
	admintest.Schedule(t, site, "tenant-0", "ada")
	id := h.Conversation(t, "tenant-0")
	tab, page := browser.Open(t, h.URL+"/enter?user=owner"), h.URL+admintest.Prefix+"/"
	tab.Screenshots("admin-charts")
	tab.Follow(`#activity nav a[href*="1w"]`)
	tab.Click("#refusals summary")
	tab.WaitText("#refusals table", "forbidden")
	tab.Click("#refusals summary")
	tab.Screenshots("admin-charts-week")
	tab.Follow("#failures svg a:last-of-type rect")
	tab.WaitText("#rows", "failed")

	tab.Follow(`.tabs a[href="tenant"]`)
	tab.Screenshots("admin-tenants")
	tab.Follow("#busiest-tenants a")
	tab.WaitText("h1", "tenant-0")
	tab.WaitText("#schedules", "digest")
	tab.Fill("#tenant-block-reason", "Unpaid since March")
	tab.Follow("#block")
	tab.WaitText("[role=status]", "The tenant tenant-0 is blocked")
	tab.Screenshots("admin-tenant")
	tab.Reload()
	testkit.Equal(t, "notices after a reload", tab.Count("[role=status]"), 0)
	tab.Follow(`#turns a[href$="` + id + `"]`)
	tab.WaitText("#steps", "still unread")
	tab.Screenshots("admin-timeline")
	tab.Go(page + "schedules")
	tab.Screenshots("admin-schedules")
	tab.Follow(`#schedules a[href^="tenant"]`)
	tab.Fill("#tenant-erase-confirm", "tenant-0")
	tab.Follow("#erase")
	tab.WaitText("[role=status]", "Erased the tenant tenant-0")
}

func TestAnOwnerIsWarnedOfALockOutAndCanLogOut(t *testing.T) {
	_, tab, page := operate(t)
	tab.Go(page + "blocks?utm_source=mail")
	tab.WaitText("#account", "user:owner")
	browser.Eval[string](tab, `document.querySelector("#blocks-add-kind").value = "network"`)
	tab.Fill("#blocks-add-subject", "127.0.0.0/8")
	tab.Fill("#blocks-add-reason", "A flood")
	for _, status := range []string{"409", "403", "401"} {
		tab.Expect("status of " + status)
	}
	tab.Follow("#block")
	tab.WaitText("[role=alert]", "would lock you out")
	tab.Screenshots("admin-own-network")
	tab.Click("#blocks-add-lock_me_out")
	tab.Follow("#block")
	tab.WaitText("h1", "You are blocked")
	tab.Screenshots("admin-blocked")
	tab.Follow("#logout")
	tab.WaitText("[role=status]", "You are logged out")
}
