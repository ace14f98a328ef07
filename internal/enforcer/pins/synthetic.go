package pins

import "net/netip"

// A browser sends the requests for one name down an HTTP/2 connection that it has open to another, if the two share
// an address and a certificate. So a name that needs the TLS gate and one that does not are never shown one address:
// whichever comes second gets a synthetic address, from the ranges set aside for benchmarks.

// synthetics hands out synthetic addresses from the top down, since some VPNs answer from the bottom of the IPv4 range.
// It uses none again before it has used all.
type synthetics struct {
	last4, last6 netip.Addr
}

func (s *synthetics) allocate(is4 bool, taken map[netip.Addr]*site) (netip.Addr, error) {
	last, space, top := &s.last4, "198.18.0.0/15", "198.19.255.255"
	if !is4 {
		last, space, top = &s.last6, "2001:2::/48", "2001:2:0:ffff::ffff:ffff"
	}
	prefix := netip.MustParsePrefix(space)
	for range len(taken) + 1 {
		if !prefix.Contains(last.Prev()) {
			*last = netip.MustParseAddr(top)
		}
		if *last = last.Prev(); taken[*last] == nil {
			return *last, nil
		}
	}
	return netip.Addr{}, ErrFull
}

// siteFor chooses the address under which a pin for actual is shown.
func (t *Table) siteFor(p *pin, actual netip.Addr) (*site, error) {
	fits := func(s *site) bool {
		if t.config.Apart && s.pins[p.name] == nil {
			return false
		}
		return s.real == actual && (p.gated() && s.ungated == 0 || !p.gated() && s.gated == 0)
	}
	direct := t.sites[actual]
	if direct == nil {
		return &site{addr: actual, real: actual}, nil
	}
	// The C library reads /etc/hosts for itself, so a name from there can have no synthetic address.
	if fits(direct) || p.fromHosts && direct.real == actual {
		return direct, nil
	}
	for _, earlier := range t.byName[p.name] {
		if fits(earlier.site) {
			return earlier.site, nil
		}
	}
	if !t.config.Apart {
		for _, s := range t.sites {
			if fits(s) {
				return s, nil
			}
		}
	}
	addr, err := t.synthetics.allocate(actual.Is4(), t.sites)
	return &site{addr: addr, real: actual}, err
}
