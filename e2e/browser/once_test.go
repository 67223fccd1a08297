package browser_test

import (
	"strings"
	"testing"

	"github.com/writegate/writegate/e2e/browser"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/internal/testkit/demotest"
)

// loseAnswers lets the page's writes arrive, and gives it a proxy's error in place of their answers.
func loseAnswers(tab *browser.Tab) {
	browser.Eval[bool](tab, `{
		const send = fetch;
		window.fetch = async (request, options) => {
			const response = await send(request, options);
			return request.method === "POST" ? new Response("Bad gateway", { status: 502, headers: { "Retry-After": "60" } }) : response;
		};
		true
	}`)
}

func TestTheDashboardWritesOnce(t *testing.T) {
	t.Parallel()
	d := demotest.NewSite(t).Start(t)
	tab := browser.Open(t, d.URL)
	tab.Expect("status of 422")
	tab.Expect("status of 403")
	tab.Fill("[name=user]", "ada")
	tab.Follow("#login button")

	// The second click comes after the answers, and before the next page.
	browser.Eval[bool](tab, `{
		const send = fetch, button = document.querySelector("#create button");
		window.fetch = (request, options) => {
			if (request.url.endsWith("/api/guilds")) sessionStorage.creations = Number(sessionStorage.creations ?? 0) + 1;
			return send(request, options);
		};
		navigation.addEventListener("navigate", () => { setTimeout(() => button.click()); }, { once: true });
		true
	}`)
	tab.Fill("[name=name]", "Gophers")
	tab.Click("#create button")
	tab.WaitText("#live", "Live")
	testkit.Equal(t, "the guilds after a double click", browser.Eval[string](tab, "sessionStorage.creations"), "1")

	// The user types on while the answer is under way.
	browser.Eval[bool](tab, `{
		const send = fetch;
		window.fetch = (request, options) => {
			if (request.method === "PATCH") document.querySelector("[name=welcome]").value = "More";
			return send(request, options);
		};
		true
	}`)
	savePrefix(tab, "?")
	tab.WaitText("#settings .outcome", "not saved yet")

	announce := func(text, outcome string) {
		t.Helper()
		tab.Fill("[name=text]", text)
		tab.Click("#send")
		tab.WaitText("#announce .outcome", outcome)
	}
	loseAnswers(tab)
	announce("First", "not known whether")
	tab.Reload()
	tab.WaitText("#announce .outcome", "your last attempt")
	announce("First", "earlier attempt had gone through")

	loseAnswers(tab)
	announce("Second", "not known whether")
	tab.Reload()
	announce("Second, edited", "earlier attempt did arrive")

	login := func(user string) {
		browser.Eval[bool](tab, `fetch("/dev/login", { method: "POST", body: new URLSearchParams({ user: "`+user+`" }) }).then(r => r.ok)`)
	}
	login("bob")
	announce("As Bob", "Someone else has logged in")
	login("ada")
	announce("Third", "Accepted")
	list := d.Login(t, "ada").Get(t, "/api"+strings.TrimPrefix(tab.URL(), d.URL)+"/announcements").Body
	testkit.Equal(t, "the announcements", strings.Count(list, `"text"`), 3)
}
