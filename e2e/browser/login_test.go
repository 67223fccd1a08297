package browser_test

import (
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate/discord"
	"github.com/writegate/writegate/e2e/browser"
	"github.com/writegate/writegate/internal/demo"
	"github.com/writegate/writegate/internal/fake/localdiscord"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/demotest"
)

func TestLoginThroughTheLocalDiscord(t *testing.T) {
	t.Parallel()
	d := demotest.NewSite(t).Start(t)
	tab := browser.Open(t, d.URL+"/?from=a-link")
	tab.Expect("status of 404") // The consent page has no icon.
	tab.Expect("status of 403")
	tab.Expect("status of 400")
	tab.Screenshots("dashboard-login")

	tab.Follow("#discord")
	tab.Follow("#cancel")
	tab.WaitText("h1", "Login cancelled")
	tab.Screenshots("dashboard-login-cancelled")
	tab.Follow("a")

	tab.Follow("#discord")
	consent := tab.URL()
	tab.Follow("#authorize-100000000000000002")
	tab.WaitText("#user", "manager")
	tab.Follow("#guilds a")
	tab.WaitText("h1", "Gopher Hangout")
	savePrefix(tab, "?")
	tab.WaitText("#revision", "Revision 1")
	tab.Fill("[name=text]", "Hello")
	tab.Click("#send")
	tab.WaitText("#inbox", "Hello")
	guild := tab.URL()

	tab.Go(consent)
	tab.Follow("#authorize-100000000000000002")
	tab.WaitText("h1", "This login has expired")

	tab.Go(d.URL)
	tab.Follow("#logout button")
	tab.Expect("status of 401")
	tab.Go(guild)
	tab.Follow("#discord")
	tab.Follow("#authorize-100000000000000003")
	tab.WaitText("h1", "You do not manage this guild")
	tab.Screenshots("dashboard-refused")
}

func TestLosingTheRoleClosesTheStreamAndRefusesWrites(t *testing.T) {
	t.Parallel()
	server, err := localdiscord.Start()
	testkit.Must(t, err)
	t.Cleanup(server.Close)
	server.Limit(localdiscord.UserGuilds, 1, 20*time.Millisecond) // The test above has Discord's own window.
	everyone := []int{int(discord.ViewChannel), int(discord.SendMessages)}
	for _, id := range []string{"10", "20"} {
		roles := []localdiscord.Role{{ID: "5", Bits: []int{int(discord.ManageGuild)}}}
		server.PutGuild(localdiscord.Guild{ID: id, Name: markup, OwnerID: "2", Everyone: everyone, Roles: roles})
		server.PutChannel(localdiscord.Channel{ID: id + "1", GuildID: id})
		server.PutMember(id, localdiscord.Member{UserID: localdiscord.BotID})
		server.PutMember(id, localdiscord.Member{UserID: "1"})
	}
	server.PutUser("1", markup)
	server.PutMember("10", localdiscord.Member{UserID: "1", Roles: []string{"5"}})
	d := demotest.NewSite(t,
		"WRITEGATE_DISCORD_API_URL="+server.APIURL, "WRITEGATE_DISCORD_BOT_TOKEN="+server.BotToken,
		"WRITEGATE_DISCORD_CLIENT_ID="+server.ClientID, "WRITEGATE_DISCORD_CLIENT_SECRET="+server.ClientSecret,
	).Start(t)
	server.AllowRedirect(d.URL + demo.CallbackPath)

	tab := browser.Open(t, d.URL)
	tab.Expect("status of 404")
	tab.Expect("status of 403")
	tab.Follow("#discord")
	tab.Follow("#authorize-1")
	testkit.Equal(t, "the guilds listed", tab.Count("#guilds a"), 1)
	wantOnlyText(t, tab, "#user", "#guilds a")
	tab.Follow("#guilds a")
	tab.WaitText("#live", "Live")

	tab.Fill("[name=text]", "Hello")
	tab.Fill("[name=channel_id]", "201")
	tab.Click("#send")
	tab.Wait("#announce .outcome.bad")
	tab.Fill("[name=channel_id]", "101")
	tab.Click("#send")
	tab.WaitText("#announcements li > p .badge", "done")
	if posted := server.Inbox(); len(posted) != 1 || posted[0].ChannelID != "101" {
		t.Errorf("want one message, in the guild's own channel; got %+v", posted)
	}

	server.PutMember("10", localdiscord.Member{UserID: "1"})
	savePrefix(tab, "?")
	if got := tab.Text("#settings .outcome.bad"); !strings.Contains(got, "permission") {
		t.Errorf("the form says %q", got)
	}
	tab.WaitText("#refused", "You no longer manage this guild.")
	testkit.Equal(t, "the stream", tab.Text("#live"), "Disconnected")
	testkit.Equal(t, "what was typed", tab.Value("[name=prefix]"), "?")
	tab.Screenshots("dashboard-role-lost")

	server.Deauthorize("1")
	tab.Expect("status of 401")
	tab.Click("#save")
	tab.WaitText("#settings .outcome", "Log in again")
	tab.WaitText("#refused", "Log in again")
	tab.Reload()
	tab.WaitText(".notice", "Your Discord login has ended")
	tab.Go(d.URL)
	tab.WaitText(".notice", "log in with Discord again")
}

func TestAnEndedLoginKeepsTheEditAndLeadsBack(t *testing.T) {
	t.Parallel()
	tab := openGuild(t, demotest.NewSite(t).Start(t), "ada", "Gophers")
	tab.Expect("status of 401")
	tab.Fill("[name=welcome]", "Not saved yet")
	browser.Eval[bool](tab, `import("/assets/api.js").then(api => api.request("POST", "/api/logout")).then(answer => answer.outcome === "done")`)
	tab.WaitText("#refused", "Your login has ended.")

	other := tab.NewTab(tab.URL())
	other.Expect("status of 401")
	other.WaitText(".notice", "Log in")
	other.Fill("[name=user]", "ada")
	other.Follow("#login button")
	other.WaitText("h1", "Gophers")

	tab.Expect("status of 403") // The first save has the old session's CSRF token.
	tab.Click("h1")
	tab.WaitText("#live", "Live")
	tab.Click("#save")
	tab.WaitText("#settings .outcome", "Saved.")
	other.Click("h1")
	waitValue(other, "welcome", "Not saved yet")
}
