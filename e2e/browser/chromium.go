// Package browser drives the product's pages in a headless Chromium.
package browser

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
)

// One browser serves the whole test binary, since starting it is the slow part.
var shared struct {
	once sync.Once
	ctx  context.Context
	err  error
	stop func()
}

// Stop ends the browser, if a test started it. TestMain calls it.
func Stop() {
	if shared.stop != nil {
		shared.stop()
	}
}

func chromium(t testing.TB) context.Context {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("needs chromium on PATH; scripts/test installs it")
	}
	shared.once.Do(func() {
		var profile string
		if profile, shared.err = newProfile(); shared.err != nil {
			return
		}
		allocator, release := chromedp.NewExecAllocator(context.Background(), append(options(path), chromedp.UserDataDir(profile))...)
		ctx, cancel := chromedp.NewContext(allocator)
		shared.ctx, shared.stop = ctx, func() { cancel(); release(); _ = os.RemoveAll(profile) }
		shared.err = chromedp.Do(ctx)
	})
	if shared.err != nil {
		t.Fatalf("starting %s: %v", path, shared.err)
	}
	return shared.ctx
}

// newProfile makes a profile that accepts third-party cookies, which not every build does by default.
func newProfile() (dir string, err error) {
	if dir, err = os.MkdirTemp("", "writegate-chromium"); err != nil {
		return "", err
	}
	if err := os.Mkdir(filepath.Join(dir, "Default"), 0o700); err != nil {
		return "", err
	}
	return dir, os.WriteFile(filepath.Join(dir, "Default", "Preferences"), []byte(`{"profile":{"cookie_controls_mode":0}}`), 0o600)
}

func options(path string) []chromedp.ExecAllocatorOption {
	return append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.Headless, chromedp.DisableGPU, chromedp.NoFirstRun,
		// A first start on a loaded machine can outlast the default of 20 seconds.
		chromedp.WSURLReadTimeout(2*patience),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true),
		// Chromium does not start as root with its sandbox on.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		// Whatever a page links to, the browser reaches only loopback.
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
	)
}
