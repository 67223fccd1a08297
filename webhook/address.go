package webhook

import (
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
)

var errNotPublic = errors.New("its address is not public")

var (
	// special are the ranges that are not on the public internet, beyond the private
	// and local ones that netip knows.
	special = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),       // this network
		netip.MustParsePrefix("100.64.0.0/10"),   // carrier NAT
		netip.MustParsePrefix("192.0.0.0/24"),    // protocol assignments
		netip.MustParsePrefix("192.0.2.0/24"),    // documentation
		netip.MustParsePrefix("192.88.99.0/24"),  // 6to4 relays
		netip.MustParsePrefix("198.18.0.0/15"),   // benchmarks
		netip.MustParsePrefix("198.51.100.0/24"), // documentation
		netip.MustParsePrefix("203.0.113.0/24"),  // documentation
		netip.MustParsePrefix("240.0.0.0/4"),     // reserved
		netip.MustParsePrefix("2001::/23"),       // protocol assignments, Teredo among them
		netip.MustParsePrefix("2001:db8::/32"),   // documentation
		netip.MustParsePrefix("2002::/16"),       // 6to4, which wraps any IPv4 address
		netip.MustParsePrefix("3fff::/20"),       // documentation
	}
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
)

// public reports whether addr is on the public internet.
func public(addr netip.Addr) bool {
	addr = addr.Unmap()
	if nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && (addr.Is4() || globalIPv6.Contains(addr)) &&
		!slices.ContainsFunc(special, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// refusePrivate runs for each address after the name is resolved and before it is
// dialled, so a name that changes its answer gains nothing.
func refusePrivate(_, address string, _ syscall.RawConn) error {
	if to, err := netip.ParseAddrPort(address); err != nil || !public(to.Addr()) {
		return errNotPublic
	}
	return nil
}

// checkLiteral refuses at once what refusePrivate would at every send.
func checkLiteral(endpoint string) error {
	u, err := url.Parse(endpoint)
	if err != nil {
		return errNotPublic
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil && !public(addr) {
		return errNotPublic
	}
	return nil
}
