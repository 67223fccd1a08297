package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// patience bounds each step. It is generous, for a loaded machine.
const patience = 45 * time.Second

// A Tab is one page. Its methods take CSS selectors, and end the test if they
// fail. So does an error in the page's console, which is where Chromium reports
// uncaught exceptions and violations of the content security policy.
type Tab struct {
	t   testing.TB
	ctx context.Context
	record
}

// Open loads url in a browser context with no cookies. It skips the test if
// there is no Chromium.
func Open(t testing.TB, url string) *Tab {
	t.Helper()
	return open(chromium(t), t, url, chromedp.WithNewBrowserContext())
}

// OpenInProfile loads url in the browser's one ordinary profile. The private contexts
// of Open refuse third-party cookies.
func OpenInProfile(t testing.TB, url string) *Tab {
	t.Helper()
	return open(chromium(t), t, url)
}

// NewTab loads url in another tab with the same cookies.
func (b *Tab) NewTab(url string) *Tab {
	b.t.Helper()
	return open(b.ctx, b.t, url)
}

func open(parent context.Context, t testing.TB, url string, options ...chromedp.ContextOption) *Tab {
	t.Helper()
	b := &Tab{t: t}
	ctx, cancel := chromedp.NewContext(parent, append(options, chromedp.WithListener(b.hear))...)
	b.ctx = ctx
	t.Cleanup(func() {
		defer cancel()
		b.drain()
		for _, problem := range b.unexpected() {
			t.Errorf("the browser reported: %s", problem)
		}
	})
	// The tab lives as long as the context of its first use, so that has no timeout.
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("opening a tab: %v", err)
	}
	b.size(desktop)
	b.Go(url)
	return b
}

// drain lets the events that the page has already caused arrive.
func (b *Tab) drain() {
	_, _ = run(b, chromedp.Evaluate[chromedp.Void]("0")) // Only the round trip matters.
}

func run[T any](b *Tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func must[T any](b *Tab, what string, action chromedp.Action[T]) T {
	b.t.Helper()
	result, err := run(b, action)
	if err != nil {
		b.fail(what, err)
	}
	return result
}

func (b *Tab) fail(what string, err error) {
	b.t.Helper()
	shown, _ := run(b, chromedp.Evaluate[string](`location.href + "\n" + document.body.innerText`))
	b.t.Fatalf("%s: %v\nthe tab shows %.3000s", what, err, shown)
}

func command[P, R any](c cdp.Command[P, R], params P) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, t *chromedp.Target) error {
		_, err := cdp.Call(ctx, t, c, params)
		return err
	})
}

// front comes before any input, which a hidden tab does not take.
func front() chromedp.Action[chromedp.Void] { return command(page.BringToFront, cdp.Empty{}) }

// Go loads url.
func (b *Tab) Go(url string) {
	b.t.Helper()
	must(b, "loading "+url, chromedp.Navigate(url))
}

// Reload loads the page again.
func (b *Tab) Reload() {
	b.t.Helper()
	must(b, "reloading", chromedp.Reload())
}

// Click waits for an element to be visible, and clicks it with the mouse.
func (b *Tab) Click(selector string) {
	b.t.Helper()
	must(b, "clicking "+selector, chromedp.Steps(front(), chromedp.Click(chromedp.CSS(selector))))
}

// Follow clicks a link or a submit button, and waits for the next page.
func (b *Tab) Follow(selector string) {
	b.t.Helper()
	Eval[bool](b, "window.previousPage = true")
	b.Click(selector)
	b.WaitFor(`!window.previousPage && document.readyState === "complete"`)
}

// Fill focuses a field and replaces its text, as pasting does.
func (b *Tab) Fill(selector, text string) {
	b.t.Helper()
	b.Wait(selector)
	enter := command(input.InsertText, input.InsertTextParams{Text: text})
	if text == "" {
		enter = chromedp.KeyEvent(kb.Backspace)
	}
	choose := fmt.Sprintf("{ const field = %s; field.focus(); field.select() }", element(selector))
	must(b, "filling "+selector, chromedp.Steps(front(), chromedp.Evaluate[chromedp.Void](choose), enter))
}

// Press types keys, such as kb.Enter, into whatever has the focus.
func (b *Tab) Press(keys string) {
	b.t.Helper()
	must(b, fmt.Sprintf("pressing %q", keys), chromedp.Steps(front(), chromedp.KeyEvent(keys)))
}

// Eval returns the value of a JavaScript expression, awaiting a promise.
func Eval[T any](b *Tab, expression string) T {
	b.t.Helper()
	return must(b, "evaluating "+expression, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// WaitFor waits until a JavaScript expression is true, across navigations.
func (b *Tab) WaitFor(expression string) {
	b.t.Helper()
	for limit := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		met, err := run(b, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		if met {
			return
		}
		if time.Now().After(limit) {
			b.fail("still waiting for "+expression+"; last error", err)
		}
	}
}

// Wait waits until an element is visible.
func (b *Tab) Wait(selector string) {
	b.t.Helper()
	b.WaitFor(elements(selector) + ".some(e => e.checkVisibility())")
}

// WaitText waits until a visible element's text contains part.
func (b *Tab) WaitText(selector, part string) {
	b.t.Helper()
	b.WaitFor(fmt.Sprintf("%s.some(e => e.checkVisibility() && e.innerText.includes(%s))", elements(selector), Quote(part)))
}

// Text waits for an element, and returns the text that it shows.
func (b *Tab) Text(selector string) string {
	b.t.Helper()
	b.WaitFor(element(selector))
	return strings.TrimSpace(Eval[string](b, element(selector)+".innerText"))
}

// Value waits for a field, and returns what it holds.
func (b *Tab) Value(selector string) string {
	b.t.Helper()
	b.WaitFor(element(selector))
	return Eval[string](b, element(selector)+".value")
}

// Count returns how many elements match now.
func (b *Tab) Count(selector string) int {
	b.t.Helper()
	return Eval[int](b, elements(selector)+".length")
}

// URL returns the page's address.
func (b *Tab) URL() string {
	b.t.Helper()
	return Eval[string](b, "location.href")
}

// Quote returns text as a JavaScript string literal.
func Quote(text string) string {
	literal, _ := json.Marshal(text) // A string always encodes.
	return string(literal)
}

func element(selector string) string { return "document.querySelector(" + Quote(selector) + ")" }
func elements(selector string) string {
	return "[...document.querySelectorAll(" + Quote(selector) + ")]"
}
