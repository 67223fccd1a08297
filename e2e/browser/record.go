package browser

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
)

// record is what a tab has requested and complained about.
type record struct {
	mu                           sync.Mutex
	requests, problems, expected []string
}

func (r *record) hear(event any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		if !strings.HasPrefix(e.Request.URL, "data:") {
			r.requests = append(r.requests, e.Request.Method+" "+e.Request.URL)
		}
	case *network.EventWebSocketCreated:
		r.requests = append(r.requests, "GET "+e.URL)
	case *runtime.EventExceptionThrown:
		r.problems = append(r.problems, e.ExceptionDetails.Text+" "+describe(e.ExceptionDetails.Exception))
	case *runtime.EventConsoleAPICalled:
		if e.Type == "error" {
			r.problems = append(r.problems, describe(e.Args...))
		}
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" {
			r.problems = append(r.problems, e.Entry.Text+" "+e.Entry.URL)
		}
	}
}

func describe(values ...*runtime.RemoteObject) string {
	var words []string
	for _, v := range values {
		if v != nil {
			words = append(words, cmp.Or(v.Description, string(v.Value)))
		}
	}
	return strings.Join(words, " ")
}

// Expect allows console errors that contain part. Chromium logs one for each
// refused request, such as "status of 409".
func (b *Tab) Expect(part string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expected = append(b.expected, part)
}

func (r *record) unexpected() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.problems), func(problem string) bool {
		return slices.ContainsFunc(r.expected, func(part string) bool { return strings.Contains(problem, part) })
	})
}

// Requests returns every request that the tab has made, as "METHOD URL".
func (b *Tab) Requests() []string {
	b.drain()
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.requests)
}
