package pins

import (
	"net/netip"
	"slices"
	"strings"
	"sync"

	"agentwall/policy"
)

// Routes says where one connection to the gate may be sent on to. It is safe for concurrent use.
type Routes struct {
	table *Table
	asked netip.AddrPort
	pid   int

	mu        sync.Mutex
	lastHost  string
	lastRoute []netip.Addr
	fullNames map[string]string
}

// Routes returns the routes of a connection that pid made to asked.
func (t *Table) Routes(asked netip.AddrPort, pid int) *Routes {
	return &Routes{table: t, asked: asked, pid: pid}
}

// To returns the real addresses to try, in order, for a Host header or server name, or none if that host is not
// pinned to the address that was dialled. The host may be that address itself, without brackets, or localhost.
//
// The expiry of a pin never cuts an open connection, so the last answer stands when there is no new one.
func (r *Routes) To(host string) []netip.Addr {
	route := r.find(host)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(route) > 0 {
		r.lastHost, r.lastRoute = host, route
	} else if host == r.lastHost {
		return r.lastRoute
	}
	return route
}

func (r *Routes) find(host string) []netip.Addr {
	t, asked := r.table, r.asked.Addr()
	if addr, err := netip.ParseAddr(host); err == nil {
		origin := t.Origin(asked, r.pid)
		if addr.Unmap() != asked || origin.Unlisted || origin.Real != asked {
			return nil
		}
		return []netip.Addr{asked}
	}
	if asked.IsLoopback() && (host == "localhost" || strings.HasSuffix(host, ".localhost")) {
		// The client's connect has succeeded, so it will not try the other family itself.
		other := netip.IPv6Loopback()
		if asked.Is6() {
			other = netip.AddrFrom4([4]byte{127, 0, 0, 1})
		}
		return []netip.Addr{asked, other}
	}
	host = r.Known(host)
	route := t.Route(asked, host)
	// The client may hold a synthetic address for a name that has since been allowed, or whose addresses have expired.
	if len(route) == 0 && host != "" && (r.Unlisted() == host && t.config.Resolve(host) || t.pinListed(host, asked, r.pid)) {
		route = t.Route(asked, host)
	}
	return route
}

// Unlisted returns the name that the dialled address stands for, if it came from AddUnlisted, and otherwise "".
func (r *Routes) Unlisted() string {
	if origin := r.table.Origin(r.asked.Addr(), r.pid); origin.Unlisted {
		return origin.Name
	}
	return ""
}

// Raw returns the addresses to relay to if p lets any bytes reach the dialled address, and otherwise none.
func (r *Routes) Raw(p *policy.Policy) (route []netip.Addr) {
	asked := r.asked.Addr()
	for _, host := range append(r.table.Names(asked), "") {
		addrs := r.table.Route(asked, host)
		if host == "" {
			addrs = r.find(asked.String())
		}
		for _, addr := range addrs {
			if d := p.Connect(policy.Dial{Proto: policy.TCP, Host: host, Addr: addr, Port: r.asked.Port()}); d.Action == policy.Allow {
				route = append(route, addr)
			}
		}
		if len(route) > 0 {
			break
		}
	}
	return route
}

// Route returns the real addresses of a name that is pinned to addr, the one behind addr first. The others let the
// gate fall back, as the client would have if its own connect had failed.
func (t *Table) Route(addr netip.Addr, name string) (route []netip.Addr) {
	const most = 8
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.sites[addr]
	if s == nil || s.pins[name] == nil {
		return nil
	}
	if s.real.IsValid() {
		route = append(route, s.real)
	}
	now := t.config.Now()
	for _, p := range slices.Backward(t.byName[name]) {
		if len(route) < most && !p.unlisted() && now < p.until && !slices.Contains(route, p.site.real) {
			route = append(route, p.site.real)
		}
	}
	return route
}
