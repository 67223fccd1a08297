package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
)

func serve(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'none'; img-src data:")
		fmt.Fprint(w, `<!doctype html><link rel="icon" href="data:,"><form><input name="q" value="old"><button>Go</button></form>`)
		if r.URL.Path == "/inline" {
			fmt.Fprint(w, `<script>document.title = "ran"</script>`)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestOnlyTabsOfOneContextShareCookies(t *testing.T) {
	url := serve(t)
	first := Open(t, url)
	Eval[string](first, `document.cookie = "a=1"`)
	if got := Eval[string](first.NewTab(url), "document.cookie"); got != "a=1" {
		t.Errorf("a second tab has the cookies %q", got)
	}
	if got := Eval[string](Open(t, url), "document.cookie"); got != "" {
		t.Errorf("a fresh context has the cookies %q", got)
	}
	first.Fill("input", "")
	if got := first.Value("input"); got != "" {
		t.Errorf("the emptied field holds %q", got)
	}
	first.Fill("input", "new")
	first.Follow("button")
	if got, want := first.Requests(), []string{"GET " + url + "/", "GET " + url + "/?q=new"}; !slices.Equal(got, want) {
		t.Errorf("requests: %q, want %q", got, want)
	}
}

func TestViolationsAndErrorsAreNoticed(t *testing.T) {
	tab := Open(t, serve(t)+"/inline")
	Eval[bool](tab, `new Promise(done => {
		console.error("logged")
		setTimeout(() => { setTimeout(done, 0, true); throw new Error("thrown") })
	})`)
	tab.drain()
	for i, part := range []string{"Content Security Policy", "logged", "thrown"} {
		if got := tab.unexpected(); len(got) != 3-i {
			t.Errorf("before expecting %q, the problems are %q", part, got)
		}
		tab.Expect(part)
	}
}
