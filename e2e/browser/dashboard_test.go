package browser_test

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/writegate/writegate/e2e/browser"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/demotest"
)

const markup = `"'></textarea></title><img src=x onerror=alert(1)>&amp;`

// openGuild logs in and creates a guild, by keyboard.
func openGuild(t *testing.T, d *demotest.Demo, user, guild string) *browser.Tab {
	t.Helper()
	tab := browser.Open(t, d.URL)
	tab.Fill("[name=user]", user)
	tab.Press(kb.Enter)
	tab.WaitFor(`document.querySelector("#create") && document.readyState === "complete"`)
	tab.Fill("[name=name]", guild)
	tab.Press(kb.Enter)
	tab.WaitText("#live", "Live")
	return tab
}

func savePrefix(tab *browser.Tab, prefix string) {
	tab.Fill("[name=prefix]", prefix)
	tab.Click("#save")
}

func waitValue(tab *browser.Tab, field, value string) {
	tab.WaitFor(fmt.Sprintf(`document.querySelector("[name=%s]").value === %s`, field, browser.Quote(value)))
}

func wantOnlyText(t *testing.T, tab *browser.Tab, selectors ...string) {
	t.Helper()
	for _, selector := range selectors {
		tab.WaitText(selector, markup)
	}
	testkit.Equal(t, "the images", tab.Count("img"), 0)
}

func TestTwoTabsFollowEachOtherAndKeepWhatWasTyped(t *testing.T) {
	t.Parallel()
	d := demotest.NewSite(t).Start(t)
	one := openGuild(t, d, "ada", "Gophers")
	// A second browser, so that both tabs are in view.
	two := browser.Open(t, d.URL)
	two.Fill("[name=user]", "ada")
	two.Follow("#login button")
	two.Screenshots("dashboard-guilds")
	two.Follow("#guilds a")
	two.WaitText("#live", "Live")
	two.Expect("status of 409")

	two.Fill("[name=welcome]", "Mine")
	savePrefix(one, "?")
	waitValue(two, "prefix", "?")
	testkit.Equal(t, "the edit, after another field changed", two.Value("[name=welcome]"), "Mine")

	one.WaitText("#settings .outcome", "Saved.")
	one.Fill("[name=welcome]", "Theirs")
	one.Click("#save")
	two.WaitText("#conflict dd", "Theirs")
	two.Click("#save")
	two.WaitText("#settings .outcome", "Not saved")
	testkit.Equal(t, "the edit, after the conflict", two.Value("[name=welcome]"), "Mine")
	two.Screenshots("dashboard-conflict")

	one.Fill("[name=welcome]", "Dropped")
	two.Click("#keep-mine")
	one.WaitText("#conflict dd", "Mine")
	one.Click("#take-theirs")
	waitValue(one, "welcome", "Mine")
	one.WaitText("#revision", "Revision 3")
}

func TestAPageCatchesUpThoughItsFirstReadFails(t *testing.T) {
	t.Parallel()
	d := demotest.NewSite(t).Start(t)
	tab := openGuild(t, d, "ada", "Gophers")
	// The page opens a new stream, and the read after it fails.
	browser.Eval[bool](tab, `{
		const send = fetch;
		window.fetch = (request, options) => {
			if (!request.url?.endsWith("/settings") || window.failed) return send(request, options);
			window.failed = true;
			return Promise.resolve(new Response("", { status: 404 }));
		};
		document.getElementById("live").textContent = "Connecting";
		document.dispatchEvent(new Event("visibilitychange"));
	}`)
	tab.WaitText("#live", "Live")
	testkit.Equal(t, "a read failed", browser.Eval[bool](tab, "window.failed"), true)
}

func TestAFailedFormKeepsItsInputAndMarkupStaysText(t *testing.T) {
	t.Parallel()
	d := demotest.NewSite(t).Start(t)
	tab := openGuild(t, d, markup, markup)
	tab.Expect("status of 400")
	tab.Fill("[name=welcome]", "\n"+markup)
	savePrefix(tab, markup)
	tab.WaitText("[name=prefix][aria-invalid]:focus + .error", "1 to 5 characters")
	for _, field := range []string{"text", "channel_id", "mail_to"} {
		tab.Fill("[name="+field+"]", strings.ReplaceAll(markup, ";", ""))
	}
	tab.Click("#send")
	tab.WaitText("[name=channel_id] + .error", "number")
	tab.WaitText("[name=mail_to] + .error", "<img src=x")
	wantOnlyText(t, tab, "h1", "#user")
	tab.Screenshots("dashboard-mistakes")

	savePrefix(tab, `"><b>`)
	tab.WaitText("#settings .outcome", "Saved.")
	tab.Fill("[name=text]", markup)
	tab.Fill("[name=channel_id]", " 42 ")
	tab.Fill("[name=mail_to]", `"<img src=x>, Ada" <ada@example.com>;`+"\n")
	tab.Click("#send")
	tab.WaitText("#inbox", "ada@example.com")
	tab.WaitText(".steps", "<img src=x>, Ada")

	tab.Reload()
	testkit.Equal(t, "the prefix", tab.Value("[name=prefix]"), `"><b>`)
	testkit.Equal(t, "the welcome", tab.Value("[name=welcome]"), "\n"+markup)
	tab.WaitText("#live", "Live")
	tab.Fill("[name=welcome]", "Mine")
	d.Login(t, markup).Patch(t, path.Base(tab.URL()), "k", `{"expected_revision":1,"welcome":`+browser.Quote(markup+"!")+`}`).Want(t, 200, "")
	wantOnlyText(t, tab, "#announcements", "#inbox", "#conflict dd")
	tab.Go(d.URL)
	wantOnlyText(t, tab, "#guilds a")
}

func TestEachTrialShowsItsPromise(t *testing.T) {
	t.Parallel()
	d := demotest.NewSite(t).Start(t)
	tab := openGuild(t, d, "ada", "Gopher Hangout")
	tab.Expect("status of 409")
	tab.Expect("status of 403")
	tab.Fill("[name=welcome]", "Welcome! Read the rules, then say hello.")
	tab.Click("#save")
	tab.WaitText("#settings .outcome", "Saved.")
	tab.Fill("[name=text]", "Game night moves to Friday at eight.")
	tab.Fill("[name=mail_to]", "mods@example.com")
	tab.Click("#send")
	tab.WaitText("#announcements li > p .badge", "done")

	for _, trial := range [][2]string{
		{"#twice", "200 · replayed · revision 2"}, {"#race", "409"}, {"#trespass", "403 · missing_permission"}, {"#lose", "in_doubt"},
	} {
		tab.Click(trial[0] + " button")
		tab.Wait(trial[0] + " .outcome.ok")
		tab.WaitText(trial[0]+" .answers", trial[1])
	}
	tab.WaitText("#revision", "Revision 3")
	testkit.Equal(t, "the prefix, after the trials", tab.Value("[name=prefix]"), "!")
	tab.WaitText(".steps", "in doubt")
	tab.Screenshots("dashboard-guild")

	guild := path.Base(tab.URL())
	tab.Follow("#resolve button")
	_, id, _ := strings.Cut(tab.URL(), "id=")
	tab.Click("[name=do][value=sent]")
	tab.Follow("#apply")
	ada := d.Login(t, "ada")
	ada.AwaitState(t, guild, id, "done")
	testkit.Equal(t, "the mails whose reply was lost", strings.Count(ada.Get(t, "/dev/inbox").Body, "unlucky@"), 1)
}
