package demo

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate"
	"github.com/writegate/writegate/httpgate"
	"github.com/writegate/writegate/internal/simulate"
	"github.com/writegate/writegate/internal/testkit"
)

// A goodCall is a request that succeeds for the manager of the new guild {guildID}.
type goodCall struct {
	method, path, body string
	// bearer sends the user's name to the route's authenticator.
	bearer bool
	// skipExecute is for a handler that needs more than a new guild, or that would
	// change the conditions of other calls. Every check before it still runs.
	skipExecute bool
	// ownTenant is for an action that runs in the user's tenant, not in a guild.
	ownTenant bool
}

var goodCalls = map[string]goodCall{
	"session.login":          {method: "POST", path: "/dev/login", body: `{"user":"ada"}`},
	"session.logout":         {method: "POST", path: "/api/logout"},
	"writegate.admin.logout": {method: "POST", path: "/admin/logout"},
	"guild.create":           {method: "POST", path: "/api/guilds", body: `{"name":"Gophers"}`},
	"guild.settings.read":    {method: "GET", path: "/api/guilds/{guildID}/settings"},
	"guild.settings.update":  {method: "PATCH", path: "/api/guilds/{guildID}/settings", body: `{"expected_revision":0,"prefix":"?"}`},

	"guild.announcement.send": {method: "POST", path: "/api/guilds/{guildID}/announcements", body: `{"text":"Hello"}`},
	"guild.announcement.list": {method: "GET", path: "/api/guilds/{guildID}/announcements"},
	"guild.announcement.read": {method: "GET", path: "/api/guilds/{guildID}/announcements/1", skipExecute: true},
	"bookmark.add":            {method: "POST", path: "/api/bookmarks", body: `{"id":"1","name":"Gophers"}`, ownTenant: true},
	"page.home":               {method: "GET", path: "/"},
	"page.guild":              {method: "GET", path: "/guilds/{guildID}"},
	"dev.inbox":               {method: "GET", path: "/dev/inbox"},
	"dev.lose_reply":          {method: "POST", path: "/dev/lose-reply"},
	"dev.foreign_guild":       {method: "POST", path: "/dev/foreign-guild"},

	"other.optional": {method: "POST", path: "/other/optional/{guildID}"},
	"other.operator": {method: "POST", path: "/other/operator/{guildID}"},
	"other.bearer":   {method: "POST", path: "/other/bearer/{guildID}", bearer: true},
}

func goodCallOf(a simulate.Action) (goodCall, bool) {
	call, listed := goodCalls[a.Name]
	if name, ok := strings.CutPrefix(a.Name, "writegate.admin."); ok && !listed {
		method := map[string]string{"read": "GET", "write": "POST"}[a.Badges[0].Name]
		return goodCall{method: method, path: "/admin/api/" + name, skipExecute: true}, true
	}
	return call, listed
}

// mountOthers adds the kinds of action that the demo lacks.
func mountOthers(t *testing.T, a *App) {
	type none = struct{}
	other := func(name string) writegate.Spec[inGuild, none] {
		return writegate.Spec[inGuild, none]{
			Name: "other." + name, Tenant: guildOf[inGuild], Authorize: writegate.Anyone[inGuild],
			RateLimit: &writegate.RateLimit[inGuild]{Limit: 10, Window: time.Hour},
			Execute:   func(context.Context, *writegate.Call, inGuild) (none, error) { return none{}, nil },
		}
	}
	optional, operator, bearer := other("optional"), other("operator"), other("bearer")
	optional.Authentication = writegate.AuthOptional("guests may vote")
	operator.Operator = true
	bearer.CSRF = writegate.CSRFOff("callers send a token")
	action, err := writegate.Define(a.gate, bearer)
	testkit.Must(t, err)
	a.mux.Handle("POST /other/bearer/{guildID}", httpgate.Handle(action).WithAuthenticator(bearerOf))
	testkit.Must(t, mount(a, "POST /other/optional/{guildID}", http.StatusOK, optional))
	testkit.Must(t, mount(a, "POST /other/operator/{guildID}", http.StatusOK, operator))
}

func bearerOf(r *http.Request) (writegate.Identity, error) {
	return writegate.Identity{Actor: writegate.User(r.Header.Get("Authorization"))}, nil
}

// consoleActions reads what the page's script reads.
func consoleActions(t *testing.T, a *App) []simulate.Action {
	page := httptest.NewRecorder()
	a.ServeHTTP(page, httptest.NewRequest("GET", "/console/", nil))
	found := regexp.MustCompile(`(?s)id="data">(.*?)</script>`).FindSubmatch(page.Body.Bytes())
	if found == nil {
		t.Fatalf("the console answered %d %s", page.Code, page.Body)
	}
	var data struct{ Actions []simulate.Action }
	testkit.Must(t, json.Unmarshal(found[1], &data))
	return data.Actions
}

func TestConsoleAnswersAsTheRealPipelineDoes(t *testing.T) {
	testkit.Each(t, func(t *testing.T, site testkit.Site) {
		w := newWorld(t, site)
		actions := consoleActions(t, w.node(t, owner).app)
		for name := range goodCalls {
			if !slices.ContainsFunc(actions, func(a simulate.Action) bool { return a.Name == name }) {
				t.Errorf("the console does not list %s", name)
			}
		}
		for _, action := range actions {
			if isOperators(action) && !site.IsSQLite() && !strings.Contains(action.Name, ".maintenance") {
				continue // A read and two writes stand for all of that shape.
			}
			t.Run(action.Name, func(t *testing.T) {
				call, ok := goodCallOf(action)
				if !ok {
					t.Fatal("add a request for this action to goodCalls")
				}
				usual := w.nodeFor(t, action.Name, call, owner)
				for _, conditions := range combinations(action, site.IsSQLite()) {
					t.Run(strings.Join(names(conditions), " "), func(t *testing.T) {
						got, want := action.Plan.Answer(conditions...), w.really(t, usual, action.Name, call, conditions)
						if want.Status == http.StatusGatewayTimeout {
							got.Retryable = want.Retryable // The page explains this one in words.
						}
						testkit.Equal(t, "the console's answer", got, want)
					})
				}
			})
		}
	})
}

func names(conditions []simulate.Condition) []string {
	list := []string{"test"}
	for _, c := range conditions {
		list = append(list, string(c))
	}
	return list
}

func isOperators(a simulate.Action) bool { return strings.HasPrefix(a.Name, "writegate.admin.") }

// combinations has the good call and every flag alone. Except for the operator's
// actions, which all have one shape, it adds each two checks that the console
// shows in a row. Thorough adds each stop that a branch changes, and a few random sets.
func combinations(a simulate.Action, thorough bool) [][]simulate.Condition {
	flags := simulate.Flags()
	all := [][]simulate.Condition{nil}
	add := func(conditions ...simulate.Condition) {
		byFlag := map[string]bool{}
		all = append(all, slices.DeleteFunc(conditions, func(c simulate.Condition) (repeated bool) {
			flag := strings.Fields(string(c))[0]
			repeated, byFlag[flag] = byFlag[flag], true
			return repeated
		}))
	}
	for _, f := range flags {
		add(f.Condition)
	}
	if isOperators(a) {
		return all
	}
	for i := 1; i < len(a.Plan.Stops); i++ {
		add(a.Plan.Stops[i].When, a.Plan.Stops[i-1].When)
	}
	if !thorough {
		return all
	}
	random := rand.New(rand.NewPCG(1, uint64(len(a.Name))))
	pick := func() simulate.Condition { return flags[random.IntN(len(flags))].Condition }
	for _, b := range a.Plan.Branches {
		for _, s := range a.Plan.Stops {
			if b.Plan.Answer(s.When) != s.Outcome {
				add(b.When, s.When)
			}
		}
		for _, s := range b.Plan.Stops {
			if a.Plan.Answer(s.When) != s.Outcome {
				add(b.When, s.When)
			}
		}
	}
	for range 5 {
		add(pick(), pick(), pick())
	}
	return all
}
