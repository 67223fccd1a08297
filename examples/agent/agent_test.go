package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/writegate/writegate/gatetest"
	"github.com/writegate/writegate/internal/testkit"
	"github.com/writegate/writegate/mail"
	"github.com/writegate/writegate/realtime"
)

const finalAnswer = "Order 7 left the warehouse this morning. Parcels on its route take two days, so expect it the day after tomorrow."

// user calls the gateway over HTTP, as the page does.
type user struct {
	t           *testing.T
	url, tenant string
}

func (u user) request(method, path string, body any) *http.Response {
	u.t.Helper()
	var content io.Reader
	if body != nil {
		encoded, err := json.Marshal(body)
		testkit.Must(u.t, err)
		content = strings.NewReader(string(encoded))
	}
	r, err := http.NewRequestWithContext(u.t.Context(), method, u.url+path, content)
	testkit.Must(u.t, err)
	r.Header.Set("Authorization", "Bearer "+u.tenant+"-key")
	r.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: testkit.Patience}).Do(r)
	testkit.Must(u.t, err)
	return response
}

func (u user) post(path string, body any, want int) {
	u.t.Helper()
	response := u.request("POST", path, body)
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); response.StatusCode != want {
		u.t.Fatalf("POST %s: got %d %s, want %d", path, response.StatusCode, text, want)
	}
}

func (u user) say(text string) { u.t.Helper(); u.post("/messages", question{text}, http.StatusOK) }
func (u user) stop()           { u.t.Helper(); u.post("/stop", none{}, http.StatusOK) }

func (u user) decide(seq int64, approve bool, want int) {
	u.t.Helper()
	u.post(fmt.Sprint("/approvals/", seq), decision{Approve: approve}, want)
}

func (u user) chat() (c Chat) {
	u.t.Helper()
	response := u.request("GET", "/chat", nil)
	defer response.Body.Close()
	testkit.Equal(u.t, "GET /chat", response.StatusCode, http.StatusOK)
	testkit.Must(u.t, json.NewDecoder(response.Body).Decode(&c))
	return c
}

// texts leaves out the greeting, and sorts, since tools finish in any order.
func (u user) texts(role string) (list []string) {
	u.t.Helper()
	for _, m := range u.chat().Messages[1:] {
		if m.Role == role {
			list = append(list, m.Text)
		}
	}
	slices.Sort(list)
	return list
}

// approval returns the number of the one that is open, or 0.
func (u user) approval() int64 {
	u.t.Helper()
	for _, m := range u.chat().Messages {
		if m.Role == "approval" && m.Pending {
			return m.Seq
		}
	}
	return 0
}

// settled wants nothing to be pending, with that balance and that many answers.
func (u user) settled(credits, answers int) {
	u.t.Helper()
	c := u.chat()
	if c.Credits != credits || slices.ContainsFunc(c.Messages, func(m Message) bool { return m.Pending }) {
		u.t.Fatalf("got %+v, want %d credits and nothing pending", c, credits)
	}
	if got := u.texts("assistant"); !slices.Equal(got, slices.Repeat([]string{finalAnswer}, answers)) {
		u.t.Fatalf("got the answers %q, want %d", got, answers)
	}
}

func newGateway(t *testing.T) (kit *gatetest.Kit, acme, globex user) {
	t.Parallel()
	kit = gatetest.New(t, gatetest.Config{})
	kit.Exec(schema)
	hub, err := realtime.NewHub(realtime.Config{})
	testkit.Must(t, err)
	server := httptest.NewServer((&agent{mail: logMail}).define(kit.Gate, hub))
	t.Cleanup(func() { hub.Close(); server.Close() })
	return kit, user{t, server.URL, "acme"}, user{t, server.URL, "globex"}
}

func mails(kit *gatetest.Kit) (list []string) {
	for _, e := range kit.Effects() {
		m := e.Payload.(mail.Message)
		list = append(list, m.To[0]+": "+m.Text)
	}
	return list
}

func TestAnApprovedMailIsSentOnce(t *testing.T) {
	kit, acme, globex := newGateway(t)
	acme.say("Mail me about order 7")
	kit.Drain()
	testkit.Equal(t, "tools that did not wait", acme.texts("tool"), []string{"orders: order 7 has shipped", "research: delivery takes two days"})
	testkit.Equal(t, "mail before the approval", mails(kit), nil)

	seq := acme.approval()
	globex.decide(seq, true, http.StatusNotFound)
	globex.stop()
	acme.decide(seq, true, http.StatusOK)
	acme.decide(seq, false, http.StatusNotFound)
	kit.CrashAt("mail", gatetest.AfterRecord)
	kit.Drain()

	testkit.Equal(t, "mail", mails(kit), []string{"acme@example.com: You asked: Mail me about order 7"})
	acme.settled(19, 1)
	globex.settled(20, 0)
	var streamed strings.Builder
	for _, e := range kit.Published() {
		var token string
		testkit.Must(t, json.Unmarshal(e.Data, &token))
		streamed.WriteString(token)
	}
	testkit.Equal(t, "tokens", streamed.String(), "Let me look."+finalAnswer)
}

func TestNoMailGoesWithoutApproval(t *testing.T) {
	kit, acme, globex := newGateway(t)
	acme.say("mail it")
	globex.say("mail it")
	kit.Drain()
	acme.decide(acme.approval(), false, http.StatusOK)
	kit.Advance(25 * time.Hour) // The other approval runs out.
	for _, u := range []user{acme, globex} {
		u.settled(19, 1)
		testkit.Equal(t, "the tool's result", u.texts("tool")[0], "mail: not approved")
	}
	if sent := mails(kit); slices.ContainsFunc(sent, func(m string) bool { return strings.Contains(m, "You asked") }) {
		t.Fatalf("sent %q", sent)
	}
}

func TestAStopRefundsAndTheNextMessageIsAnswered(t *testing.T) {
	kit, acme, _ := newGateway(t)
	acme.say("mail it")
	kit.Drain()
	seq := acme.approval()
	acme.say("Where is order 7?")
	acme.stop()
	acme.decide(seq, true, http.StatusNotFound)
	kit.CrashAt("abort/end", gatetest.AfterRecord)
	kit.Drain()
	testkit.Equal(t, "notes", acme.texts("note"), []string{"Charged 1 credit.", "Charged 1 credit.", "Stopped. Refunded 1 credit."})
	testkit.Equal(t, "mail", mails(kit), nil)
	acme.settled(19, 1)

	acme.say("never mind")
	acme.stop() // Before the charge, so there is nothing to give back.
	kit.Drain()
	acme.settled(19, 1)
}

func TestAnEmptyBalanceGetsNoAnswer(t *testing.T) {
	kit, acme, _ := newGateway(t)
	kit.Exec(`UPDATE accounts SET credits = 1`)
	acme.say("one")
	acme.say("two")
	kit.Drain()
	acme.settled(0, 1)
	testkit.Equal(t, "notes", acme.texts("note"), []string{"Charged 1 credit.", "You have no credits left."})
}

func TestBadMessagesAreRefused(t *testing.T) {
	_, acme, _ := newGateway(t)
	for _, text := range []string{" \r\n", strings.Repeat("é", 4001)} {
		acme.post("/messages", question{text}, http.StatusBadRequest)
	}
	user{t, acme.url, "nobody"}.post("/messages", question{"hello"}, http.StatusUnauthorized)
	testkit.Equal(t, "messages", acme.texts("user"), nil)
}

func TestTheDigestComesDaily(t *testing.T) {
	kit, acme, _ := newGateway(t)
	acme.say("one")
	acme.say("two")
	// Three days have three ticks, but near a change of the clocks they may have one more or less.
	kit.Advance(72 * time.Hour)
	sent := mails(kit)
	if n := len(sent); n < 2 || n > 4 {
		t.Fatalf("three days brought %q", sent)
	}
	testkit.Equal(t, "the last digest", sent[len(sent)-1], "acme@example.com: Credits left: 18")
}
