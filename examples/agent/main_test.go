package main

import (
	"bufio"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/writegate/writegate/internal/fake/localmail"
	"github.com/writegate/writegate/internal/testkit"
)

// asNode makes the test binary run the command.
const asNode = "WRITEGATE_TEST_AGENT_NODE"

func TestMain(m *testing.M) {
	if os.Getenv(asNode) != "" {
		main()
		return
	}
	m.Run()
}

// startNode returns a user of a new process, and a function that ends it with SIGKILL.
func startNode(t *testing.T, pause string, env []string) (user, func()) {
	var log testkit.Log
	cmd := exec.Command(os.Args[0], "-pause", pause)
	cmd.Env, cmd.Stderr = append(env, asNode+"=1", "ADDR=127.0.0.1:0"), &log
	testkit.Must(t, cmd.Start())
	kill := func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(func() {
		if kill(); t.Failed() {
			t.Log(log.String())
		}
	})
	var url string
	address := regexp.MustCompile(`http://127\.0\.0\.1:\d+/`)
	testkit.Eventually(t, "the node listens", func() bool { url = address.FindString(log.String()); return url != "" })
	return user{t, strings.TrimSuffix(url, "/"), "acme"}, kill
}

// tokens subscribes, and returns a function that waits for the next token.
func (u user) tokens() func() string {
	response := u.request("GET", "/events", nil)
	u.t.Cleanup(func() { _ = response.Body.Close() })
	testkit.Equal(u.t, "GET /events", response.StatusCode, http.StatusOK)
	lines := bufio.NewScanner(response.Body)
	return func() string {
		for lines.Scan() {
			var m struct{ Name, Data string }
			if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok && json.Unmarshal([]byte(data), &m) == nil && m.Name == "token" {
				return m.Data
			}
		}
		u.t.Fatal("the stream ended:", lines.Err())
		return ""
	}
}

func TestAKilledAnswerResumesOnAnotherNode(t *testing.T) {
	t.Parallel()
	smtp, err := localmail.Start(localmail.Options{})
	testkit.Must(t, err)
	t.Cleanup(smtp.Close)
	site := testkit.Postgres(t)
	env := []string{"WRITEGATE_DATABASE_URL=" + site.OwnerURL, "WRITEGATE_DB_APP_URL=" + site.AppURL, "WRITEGATE_SMTP_URL=" + smtp.URL}

	first, kill := startNode(t, "0s", env)
	first.say("Mail me about order 7")
	testkit.Eventually(t, "only the approval is left", func() bool { return first.approval() != 0 && len(first.texts("tool")) == 2 })
	kill()

	// This node sends the mail, and its model then hangs after one token.
	second, kill := startNode(t, "1h", env)
	next := second.tokens()
	second.decide(second.approval(), true, http.StatusOK)
	testkit.Equal(t, "the first token", next(), "Order ")
	testkit.Equal(t, "mails before the kill", len(smtp.Inbox()), 1)
	third, _ := startNode(t, "0s", env)
	next = third.tokens()
	kill()

	var streamed string
	for len(streamed) < len(finalAnswer) {
		streamed += next()
	}
	testkit.Equal(t, "tokens after the kill", streamed, finalAnswer)
	testkit.Eventually(t, "the answer is stored", func() bool { return third.texts("assistant") != nil })
	third.settled(19, 1)
	testkit.Equal(t, "tools", third.texts("tool"), []string{"mail: sent", "orders: order 7 has shipped", "research: delivery takes two days"})
	testkit.Equal(t, "mails", len(smtp.Inbox()), 1)
	user{t, third.url, "globex"}.settled(20, 0)
}
