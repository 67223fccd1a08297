package browser_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/writegate/writegate/e2e/browser"
	"github.com/writegate/writegate/internal/testkit"
)

func TestTheAgentExample(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "agent")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "github.com/writegate/writegate/examples/agent")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	ask := func(t *testing.T, pause, text string) *browser.Tab {
		var log testkit.Log
		node := exec.Command(binary, "-pause", pause)
		node.Dir, node.Env, node.Stderr = t.TempDir(), []string{"ADDR=127.0.0.1:0"}, &log
		testkit.Must(t, node.Start())
		t.Cleanup(func() { _, _ = node.Process.Kill(), node.Wait() })
		var url string
		address := regexp.MustCompile(`http://127\.0\.0\.1:\d+/`)
		testkit.Eventually(t, "the node listens", func() bool { url = address.FindString(log.String()); return url != "" })
		tab := browser.Open(t, url)
		tab.WaitText("#credits", "20 credits")
		tab.Fill("#text", text)
		tab.Click("#send")
		tab.WaitText("#credits", "19 credits")
		return tab
	}

	t.Run("approve", func(t *testing.T) {
		const question = "Mail me about <b>order 7</b>"
		tab := ask(t, "0s", question)
		// Until the other tools have reported, the buttons still move.
		tab.WaitFor("document.querySelectorAll('.tool').length === 2 && !!document.querySelector('.approval button')")
		tab.Screenshots("agent")
		tab.Click(".approval button")
		tab.WaitText("#messages", "the day after tomorrow.")
		tab.WaitText("#messages", "mail: sent")
		testkit.Equal(t, "the question", tab.Text(".user"), question)
		testkit.Equal(t, "markup, buttons, drafts and stops", tab.Count("main b, main button, #draft:not([hidden]), #stop:enabled"), 0)
	})
	t.Run("stop", func(t *testing.T) {
		tab := ask(t, "1h", "Where is order 7?")
		tab.WaitText("#draft", "Let")
		tab.Click("#stop")
		tab.WaitText("#messages", "Stopped. Refunded 1 credit.")
		tab.WaitText("#credits", "20 credits")
		testkit.Equal(t, "drafts and stops", tab.Count("#draft:not([hidden]), #stop:enabled"), 0)
	})
}
