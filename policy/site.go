package policy

import (
	"net/netip"
	"strings"
)

// A site is where an attempt is going: what the client called it, and the address if that is known.
type site struct {
	name    string       // a valid name, unless it is a local one
	local   string       // localhost, or a name below it
	foreign bool         // the client gave a host that is no name, and not this address
	prefix  netip.Prefix // one address, except while a Table is made
	class   class        // of the address, for the name
	// anyLoopback stands for a loopback address that no address rule names.
	anyLoopback bool
}

// siteOf takes any bytes as the host.
func siteOf(hostText string, addr netip.Addr) site {
	var s site
	if addr.IsValid() {
		// A name reaches loopback only through /etc/hosts, which Grants has checked.
		s.class = classify(Answer{Addr: addr, Hosts: true})
		addr = destination(addr)
	}
	name := strings.TrimSuffix(hostText, ".")
	if isASCII(name) {
		name = strings.ToLower(name)
	}
	literal, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(hostText, "["), "]"))
	switch {
	case hostText == "":
	case err == nil && !addr.IsValid():
		addr = destination(literal)
	case err == nil:
		s.foreign = destination(literal) != addr
	case !validName(name):
		s.foreign = true
	case !isLocalName(name):
		s.name = name
	case !addr.IsValid():
		s.local, addr = name, loopback4()
	case addr.IsLoopback():
		s.local = name
	default:
		s.foreign = true
	}
	if addr.IsValid() {
		s.prefix = addressHost(addr).prefix
	}
	return s
}

func (s site) isLoopback() bool { return s.anyLoopback || isLoopback(s.prefix) }

// calls reports whether the client called the site by the host of a web rule that covers it.
func (s site) calls(r *rule) bool {
	switch {
	case r.raw() || r.host.isName():
		return true
	case s.foreign || s.name != "":
		return false
	case r.host.kind == hostAddress:
		return s.local == ""
	case r.host.name != "localhost":
		return s.local == r.host.name
	}
	// The kernel knows server names by their exact spelling.
	return s.local == "" || s.local == "localhost" || r.scheme != schemeHTTPS || r.needsGate()
}

// A view is the rules of one judge that bear on one site.
type view struct {
	site
	audit     bool
	observed  bool // it closes nothing: see Observing
	names     []*group
	addresses []*group
}

func (t tier) sets() []*set {
	if t.trial != nil {
		return []*set{t.set, t.trial}
	}
	return []*set{t.set}
}

func (t tier) view(s site) *view {
	v := &view{site: s, audit: t.audit}
	for _, set := range t.sets() {
		if s.name != "" {
			v.names = set.named(v.names, s.name)
		}
		if s.isLoopback() && set.local != nil {
			v.addresses = append(v.addresses, set.local)
		}
		if s.prefix.IsValid() {
			v.addresses = set.containing(v.addresses, s.prefix)
		}
	}
	return v
}

func (p *Policy) views(s site) []*view {
	views := make([]*view, len(p.tiers))
	for i, t := range p.tiers {
		views[i] = t.view(s)
	}
	for _, t := range p.tiers[0].observed {
		v := t.view(s)
		v.observed = true
		views = append(views, v)
	}
	return views
}
