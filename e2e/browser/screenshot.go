package browser

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

type view struct {
	name, scheme  string
	width, height int64
}

var (
	desktop = view{"light", "light", 1280, 800}
	dark    = view{"dark", "dark", 1280, 800}
	phone   = view{"phone", "light", 375, 740}
)

func (b *Tab) size(v view) {
	b.t.Helper()
	must(b, "setting the view to "+v.name, chromedp.Steps(
		front(),
		chromedp.EmulateViewport(v.width, v.height),
		command(emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: v.scheme}},
		}),
	))
}

// Screenshots shows the page in light, in dark and at a phone's width, and fails
// the test if it scrolls sideways. If WRITEGATE_TEST_SCREENSHOTS names a
// directory, it saves NAME-light.png, NAME-dark.png and NAME-phone.png there.
func (b *Tab) Screenshots(name string) {
	b.t.Helper()
	dir := os.Getenv("WRITEGATE_TEST_SCREENSHOTS")
	for _, v := range []view{phone, dark, desktop} {
		b.size(v)
		if over := Eval[int](b, "document.documentElement.scrollWidth - document.documentElement.clientWidth"); over > 0 {
			b.t.Errorf("%s is %d pixels too wide in the %s view", name, over, v.name)
		}
		if dir == "" {
			continue
		}
		png := must(b, "taking a screenshot", chromedp.FullScreenshot(100))
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, name+"-"+v.name+".png"), png, 0o644)); err != nil {
			b.t.Fatal(err)
		}
	}
}
