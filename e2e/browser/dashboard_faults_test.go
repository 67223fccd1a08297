package browser_test

import (
	"path"
	"strings"
	"testing"

	"github.com/writegate/writegate/e2e/browser"
	"github.com/writegate/writegate/internal/fake/localmail"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/demotest"
)

func TestTheListSaysWhoWaitsAndWhyOneFailed(t *testing.T) {
	t.Parallel()
	server, err := localmail.Start(localmail.Options{})
	testkit.Must(t, err)
	t.Cleanup(server.Close)
	server.Refuse("gone@example.com", 550)
	server.FailFor("unsure@example.com", localmail.LoseReply)
	d := demotest.NewSite(t, "WRITEGATE_SMTP_URL="+server.URL).Start(t)
	tab := openGuild(t, d, "ada", "Gophers")
	tab.Fill("[name=text]", strings.Repeat("A line.\n", 8)+"The end.")
	tab.Fill("[name=mail_to]", "gone@example.com, unsure@example.com, last@example.com")
	tab.Click("#send")

	tab.WaitText(".steps li:nth-child(3) .reason", "may have arrived")
	tab.WaitText(".steps li:nth-child(2) .reason", "refused gone@example.com: 550")
	tab.WaitText(".steps li:nth-child(4)", "last@example.com")
	testkit.Equal(t, "the last one", tab.Text(".steps li:nth-child(4) .badge"), "waiting")
	testkit.Equal(t, "the text is cut off", browser.Eval[bool](tab, `(text => text.scrollHeight > text.clientHeight)(document.querySelector("#announcements .text"))`), false)
	tab.Screenshots("dashboard-announcement")

	id := browser.Eval[string](tab, `document.querySelector("#announcements a").search.slice("?id=".length)`)
	d.Login(t, "owner").Send(t, "POST", "/admin/api/turn.change", `{"id":"`+id+`","do":"cancel"}`, "Idempotency-Key", "k").Want(t, 200, "")
	tab.Reload()
	tab.WaitText("#announcements li > .reason", "cancelled")
	testkit.Equal(t, "the last one", tab.Text(".steps li:nth-child(4) .badge"), "not sent")
}

func TestTheSettingsSayOnlyWhatIsSo(t *testing.T) {
	t.Parallel()
	tab := openGuild(t, demotest.NewSite(t).Start(t), "ada", "Gophers")
	tab.Expect("status of 400")
	savePrefix(tab, "  ")
	tab.WaitText("[name=prefix] + .error", "blank")
	savePrefix(tab, "?")
	tab.WaitText("#settings .outcome", "Saved.")
	tab.Fill("[name=welcome]", "Not saved")
	testkit.Equal(t, "the outcome beside an edit", tab.Text("#settings .outcome"), "")
}

func TestAMistypedAddressLeadsSomewhere(t *testing.T) {
	t.Parallel()
	d := demotest.NewSite(t).Start(t)
	tab := openGuild(t, d, "ada", "Gophers")
	guild := tab.URL()
	for _, typed := range []string{guild + "/", d.URL + "//guilds/" + path.Base(guild) + "/"} {
		tab.Go(typed)
		tab.WaitText("h1", "Gophers")
		testkit.Equal(t, "the address", tab.URL(), guild)
	}
	tab.Expect("status of 404")
	tab.Go(d.URL + "/guilds")
	tab.WaitText("#problem", "There is no page")
	tab.Follow("#problem a")
	tab.WaitText("#guilds", "Gophers")
}
