package drivertest

import "github.com/writegate/writegate/internal/driver"

func rateCases() []testCase {
	return []testCase{
		{"a bucket counts down, and opens again after its window", rateWindow},
		{"exactly the limit of racing requests pass", rateRace},
		{"quota is spent after the key's check and before its reservation", rateOrder},
	}
}

func rateWindow(n *node) {
	for i, want := range []driver.Verdict{driver.Admitted, driver.Admitted, driver.RateLimited, driver.RateLimited} {
		quota := n.admit(claim("", "", 0), rate("bucket", 2, long), want).Quota
		equal(n, "remaining", quota.Remaining, max(1-i, 0))
		n.nearlyLong("reset", quota.Reset)
	}
	equal(n, "quota without a bucket", n.admit(claim("", "", 0), nil, driver.Admitted).Quota, nil)

	// Refusals must not push the window's end, or polling would never pass.
	n.admit(claim("", "", 0), rate("brief", 1, short), driver.Admitted)
	n.eventually("the window opens again", func() bool {
		return n.ask(claim("", "", 0), rate("brief", 1, short)).Verdict == driver.Admitted
	})
}

func rateRace(n *node) {
	got := n.raceAdmit(100, func() driver.Ask { return driver.Ask{Claim: claim("", "", 0), Rate: rate("bucket", 20, long)} })
	equal(n, "verdicts", got, map[driver.Verdict]int{driver.Admitted: 20, driver.RateLimited: 80})
}

func rateOrder(n *node) {
	bucket := rate("bucket", 2, long)
	first := claim("first", "", long)
	n.admit(first, bucket, driver.Admitted)
	n.admit(claim("first", "", long), bucket, driver.InProgress)
	n.admit(withHashes(claim("first", "", long), "another request"), bucket, driver.KeyConflict)
	n.complete(first, "result")
	n.admit(claim("first", "", long), bucket, driver.Replay)

	// Those three spent nothing, and a failure refunds nothing.
	failed := claim("failed", "", long)
	n.admit(failed, bucket, driver.Admitted)
	n.begin(under(failed)).Rollback(n.ctx)
	n.release(failed, driver.WasHeld)
	n.admit(claim("refused", "lease", long), bucket, driver.RateLimited)

	n.admit(claim("first", "", long), bucket, driver.Replay)
	n.hold("refused", "lease", long)
}
