package browser_test

import (
	"net/url"
	"strconv"
	"strings"
	"testing"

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
