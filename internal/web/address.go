package web

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// ClientAddress walks X-Forwarded-For from the right, for as long as each hop is
// trusted. What lies further left was written by the client and proves nothing.
func ClientAddress(peer netip.Addr, forwardedFor []string, trusted []netip.Prefix) netip.Addr {
	client := PlainAddress(peer)
	for _, line := range slices.Backward(forwardedFor) {
		for line != "" {
			if !slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(client) }) {
				return client
			}
			comma := strings.LastIndexByte(line, ',')
			hop := ParseAddress(strings.TrimSpace(line[comma+1:]))
			if !hop.IsValid() {
				return client
			}
			client, line = hop, line[:max(comma, 0)]
		}
	}
	return client
}

// ParseAddress reads an address with or without a port. It returns the zero address
// for anything else.
func ParseAddress(s string) netip.Addr {
	if withPort, err := netip.ParseAddrPort(s); err == nil {
		return PlainAddress(withPort.Addr())
	}
	addr, _ := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(s, "["), "]"))
	return PlainAddress(addr)
}

// PlainAddress drops the spellings that would let one address slip past a range.
func PlainAddress(addr netip.Addr) netip.Addr { return addr.WithZone("").Unmap() }

// PlainRange spells a range so that it contains plain addresses.
func PlainRange(p netip.Prefix) netip.Prefix {
	if p.Addr().Is4In6() && p.Bits() >= 96 {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
	}
	return p.Masked()
}

// Subscriber names who is behind an address. One IPv6 subscriber has a whole
// /64, and could otherwise take a fresh quota with each request.
func Subscriber(addr netip.Addr) string {
	switch {
	case addr.Is6():
		return netip.PrefixFrom(addr, 64).Masked().String()
	case addr.Is4():
		return addr.String()
	}
	return ""
}

// AddressOf returns a request's client, as blocks and audit rows see it.
func AddressOf(r *http.Request, trusted []netip.Prefix) netip.Addr {
	return PlainAddress(ClientAddress(ParseAddress(r.RemoteAddr), r.Header.Values("X-Forwarded-For"), trusted))
}
