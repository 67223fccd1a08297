package drivertest

import (
	"net/netip"
	"slices"
	"time"

	"github.com/writegate/writegate/internal/driver"
)

func ruleCases() []testCase {
	return []testCase{
		{"a rule is set, replaced and cleared", ruleLifecycle},
		{"a rule applies only to its subject", ruleSubjects},
		{"a rule stops at its end", ruleEnds},
		{"a network rule covers exactly its range", ruleRanges},
		{"a tenant's block comes before every other check", tenantBlock},
	}
}

func (n *node) block(kind driver.RuleKind, subject string, until time.Time) {
	n.Helper()
	n.ok(n.store.SetRule(n.ctx, driver.Rule{Kind: kind, Subject: subject, Reason: "abuse", Until: until}))
}

// rules wants the rules with these subjects, in sorted order.
func (n *node) rules(what string, l driver.Lookup, want ...string) {
	n.Helper()
	var got []string
	for _, r := range n.identify(l).Rules {
		got = append(got, r.Subject)
	}
	slices.Sort(got)
	equal(n, "rules for "+what, got, want)
}

func ruleLifecycle(n *node) {
	other := n.twin()
	n.rules("anyone", driver.Lookup{})
	for _, want := range []driver.Rule{
		{Kind: driver.Maintenance, Reason: "bakım; it's 'brief'", Until: time.Now().Add(long).Truncate(time.Second).UTC(), AllowOwners: true},
		{Kind: driver.Maintenance, Reason: "no end"},
	} {
		n.ok(n.store.SetRule(n.ctx, want))
		got := other.identify(driver.Lookup{}).Rules
		equal(n, "number of rules", len(got), 1)
		got[0].Until = got[0].Until.UTC()
		equal(n, "rule", got[0], want)
	}
	for range 2 {
		n.ok(n.store.ClearRule(n.ctx, driver.Maintenance, ""))
		other.rules("anyone", driver.Lookup{})
	}
}

func ruleSubjects(n *node) {
	n.block(driver.ActorBlock, "user:1", time.Time{})
	n.block(driver.TenantBlock, "user:2", time.Time{})
	n.login(user("1"), "token")
	n.rules("the actor", driver.Lookup{Actor: user("1")}, "user:1")
	n.rules("its session", driver.Lookup{TokenHashes: hashes("token"), Idle: long}, "user:1")
	n.rules("another kind", driver.Lookup{Actor: driver.Actor{Kind: "key", ID: "1"}})
	n.rules("a tenant's namesake", driver.Lookup{Actor: user("2")})
	n.rules("an anonymous caller", driver.Lookup{})

	n.block(driver.Maintenance, "", time.Time{})
	n.block(driver.NetworkBlock, "192.0.2.0/24", time.Time{})
	n.ok(n.store.ClearRule(n.ctx, driver.TenantBlock, "user:1"))
	n.rules("all three", driver.Lookup{Actor: user("1"), Address: netip.MustParseAddr("192.0.2.1")}, "", "192.0.2.0/24", "user:1")
}

func ruleEnds(n *node) {
	caller := driver.Lookup{Actor: user("1"), Address: netip.MustParseAddr("192.0.2.1")}
	blockAll := func(life time.Duration) {
		for kind, subject := range map[driver.RuleKind]string{
			driver.Maintenance: "", driver.ActorBlock: "user:1", driver.NetworkBlock: "192.0.2.0/24", driver.TenantBlock: acme,
		} {
			n.block(kind, subject, time.Now().Add(life))
		}
	}
	blockAll(long)
	n.rules("the caller", caller, "", "192.0.2.0/24", "user:1")
	n.admit(claim("", "", 0), nil, driver.Blocked)

	blockAll(short)
	n.eventually("the rules end", func() bool { return len(n.identify(caller).Rules) == 0 })
	n.takeOver(claim("", "", 0))
}

func ruleRanges(n *node) {
	const wide, narrow, host, six = "198.51.100.0/24", "198.51.100.64/27", "203.0.113.7/32", "2001:db8:80::/41"
	for _, subject := range []string{wide, narrow, host, six} {
		n.block(driver.NetworkBlock, subject, time.Time{})
	}
	from := func(address string, want ...string) {
		n.Helper()
		n.rules(address, driver.Lookup{Address: netip.MustParseAddr(address)}, want...)
	}
	from("198.51.99.255")
	from("198.51.100.0", wide)
	from("198.51.100.63", wide)
	from("198.51.100.64", wide, narrow)
	from("198.51.100.95", wide, narrow)
	from("198.51.100.96", wide)
	from("198.51.100.255", wide)
	from("198.51.101.0")
	from("203.0.113.7", host)
	from("203.0.113.8")
	from("2001:db8:7f:ffff:ffff:ffff:ffff:ffff")
	from("2001:db8:80::", six)
	from("2001:db8:ff:ffff:ffff:ffff:ffff:ffff", six)
	from("2001:db8:100::")
	from("c633:6440::") // It starts with the bytes of the narrow range.

	n.ok(n.store.ClearRule(n.ctx, driver.NetworkBlock, wide))
	n.block(driver.NetworkBlock, "0.0.0.0/0", time.Time{})
	from("198.51.100.64", "0.0.0.0/0", narrow)
	from("2001:db8::1")
	n.rules("an unknown address", driver.Lookup{})
}

func tenantBlock(n *node) {
	n.complete(n.hold("done", "", long), "result")
	n.block(driver.TenantBlock, acme, time.Time{})
	for _, key := range []string{"done", "new"} {
		a := n.admit(claim(key, "lease", long), rate("bucket", 1, long), driver.Blocked)
		equal(n, "block", []string{string(a.Block.Kind), a.Block.Subject, a.Block.Reason}, []string{"tenant", acme, "abuse"})
		equal(n, "length of the result", len(a.Result), 0)
	}
	n.admit(driver.Claim{ID: claim("", "", 0).ID, Tenant: globex}, nil, driver.Admitted)

	// The refusals took no key, lease or quota.
	n.ok(n.store.ClearRule(n.ctx, driver.TenantBlock, acme))
	n.admit(claim("new", "lease", long), rate("bucket", 1, long), driver.Admitted)
}
