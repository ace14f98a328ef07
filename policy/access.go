package policy

import "slices"

// A reach is what may pass on one port.
type reach struct {
	denied      bool // by a rule
	raw         bool // any bytes; implies http and https
	http, https bool
	gated       bool // a rule needs to read the requests
	gatedTLS    bool // those within TLS too
}

func (r reach) open() bool { return r.http || r.https }

// meet returns what both let pass.
func (r reach) meet(other reach) reach {
	return reach{
		denied:   r.denied || other.denied,
		raw:      r.raw && other.raw,
		http:     r.http && other.http,
		https:    r.https && other.https,
		gated:    r.gated || other.gated,
		gatedTLS: r.gatedTLS || other.gatedTLS,
	}
}

func (r reach) mode() Mode {
	switch {
	case r.denied:
		return Denied
	case r.raw:
		return Open
	case r.https && (r.gatedTLS || r.http):
		return GateTLS
	case r.https:
		return TLS
	case r.http:
		return Gate
	}
	return Closed
}

// An access is a reach, with the rules behind it.
type access struct {
	reach
	rule       *rule // the deny, or the rule that lets any bytes pass
	wanted     bool  // some allow or ask names the denied port
	barred     *rule // would count, but for the class of the address
	plain, tls service
}

// A service is the rules that judge the requests of one scheme on one port.
type service struct {
	counted []*rule // the allows and asks with the most specific host
	denies  []*rule
	limits  []*rule
}

func (s service) all() []*rule { return slices.Concat(s.counted, s.denies, s.limits) }

func (s service) namesOperations() bool {
	names := func(r *rule) bool { return r.operation != "" || r == pushGuard }
	return slices.ContainsFunc(s.counted, names) || slices.ContainsFunc(s.denies, names) || slices.ContainsFunc(s.limits, names)
}

// service returns the rules for a web scheme, and whether the port is open to it.
func (a *access) service(s scheme) (svc service, open bool) {
	if s == schemeHTTPS {
		return a.tls, a.https
	}
	return a.plain, a.http
}

// access is the evaluator: every decision, grant and table entry comes from it. With paths, its services hold
// every rule that can match one of them.
//
// For one tier, protocol and port, the first of these that applies decides:
//
//  1. A deny on the name or the address that needs no request read closes the port, however specific an allow is.
//  2. If the address's own rules pass any bytes, so does the name, unless the name's rules need the gate.
//  3. If the name's rules open the port, they decide. A rule counts only if it may reach the address's class: a
//     wildcard, for one, does not reach a private address.
//  4. If the address would pass any bytes but for rules that need the gate, the address's rules decide.
//  5. Under audit, what is still closed opens, except for an address of the class that nothing reaches, and for UDP
//     where HTTP/3 would be a way round the rules for TCP.
//
// Denies that need a request read close nothing here. They join the service, and win over its allows and asks when a
// request is judged. Of those allows and asks, only the ones with the most specific host count.
func (v *view) access(proto Proto, port uint16, paths []string) access {
	var denies []*rule
	byName, byAddress := make([]*rule, 0, 4), make([]*rule, 0, 4)
	for _, g := range v.names {
		byName = g.at(byName, port, paths)
	}
	for _, g := range v.addresses {
		byAddress = g.at(byAddress, port, paths)
	}
	var closed access
	for _, rules := range [][]*rule{byName, byAddress} {
		for _, r := range rules {
			switch {
			case r.action != Deny:
				closed.wanted = closed.wanted || r.touches(proto, port)
			case r.needsGate():
				denies = append(denies, r)
			case r.scheme == schemeBare || r.touches(proto, port):
				closed.denied, closed.rule = true, firstDeny(closed.rule, r)
			}
		}
	}
	if closed.denied {
		return closed
	}
	if v.guardsPushes() {
		denies = append(denies, pushGuard)
	}

	address := settle(byAddress, denies, proto, port, classPublic)
	a := address
	if v.name != "" {
		// What the address is open to anyway, no class keeps from a name.
		class := v.class
		if address.raw {
			class = classPublic
		}
		a = settle(byName, denies, proto, port, class)
		addressPassesMore := address.raw && !a.raw && !a.gated
		onlyAddressOpens := !a.open() && address.gated && slices.ContainsFunc(byAddress, (*rule).raw)
		if addressPassesMore || onlyAddressOpens {
			a = address
		}
	}
	switch {
	case a.open() || !v.audit:
		return a
	case a.barred != nil && v.class != classNever:
		return settle(byName, denies, proto, port, classPublic)
	case address.gated:
		return address
	case proto == UDP && !v.isLoopback() && v.guardsTLS(port):
		return a
	}
	anything := &rule{action: Allow}
	if v.name != "" && proto == TCP && port == portHTTP {
		anything.target = target{host: host{kind: hostAny}, scheme: schemeHTTP, first: port, last: port}
	}
	return settle([]*rule{anything}, denies, proto, port, classPublic)
}

// guardsTLS reports whether HTTP/3 on a UDP port would be a way round the rules for that TCP port.
func (v *view) guardsTLS(port uint16) bool {
	a := v.access(TCP, port, nil)
	return a.gatedTLS || a.denied && a.rule.scheme == schemeHTTPS
}

// firstDeny picks the deny to cite, such that whether a denial is quiet does not depend on the order of rules.
func firstDeny(old, r *rule) *rule {
	if old == nil || r.quiet && !old.quiet {
		return r
	}
	return old
}

// settle weighs the allows and asks for a name, or those for an address, on a port that no deny closes.
func settle(rules, denies []*rule, proto Proto, port uint16, c class) access {
	var a access
	for _, r := range rules {
		switch {
		case r.action == Deny || !r.raw() || !r.touches(proto, port):
		case !c.admits(r):
			a.barred = r
		case a.rule == nil:
			a.rule = r
		}
	}
	if proto == TCP {
		var gated bool
		a.plain, a.http, gated = a.serve(rules, denies, schemeHTTP, port, c)
		a.tls, a.https, a.gatedTLS = a.serve(rules, denies, schemeHTTPS, port, c)
		a.gated = gated || a.gatedTLS
	}
	if a.gated {
		a.rule = nil
	} else if a.rule != nil {
		a.raw, a.http, a.https = true, true, true
	}
	return a
}

// serve finds the rules for one scheme. A rule for any bytes competes with them as one that allows every request.
func (a *access) serve(rules, denies []*rule, s scheme, port uint16, c class) (svc service, open, gated bool) {
	top := -1
	for _, r := range rules {
		if r.action != Deny && r.carries(s, port) {
			top = max(top, r.host.rank())
		}
	}
	var usable, web bool
	for _, r := range rules {
		if r.action == Deny || !r.carries(s, port) {
			continue
		}
		if r.hasMax {
			svc.limits = append(svc.limits, r)
		}
		if r.host.rank() < top {
			continue
		}
		gated = gated || r.needsGate()
		if c.admits(r) {
			usable, web = true, web || !r.raw()
		} else if a.barred = r; r.action != Ask {
			continue
		}
		svc.counted = append(svc.counted, r)
	}
	for _, r := range denies {
		if r.carries(s, port) || r.scheme == schemeBare && web {
			svc.denies = append(svc.denies, r)
		}
	}
	gated = gated || top >= 0 && len(svc.denies)+len(svc.limits) > 0
	return svc, usable && (web || gated), gated
}

// reachOf returns what all the views let pass on a port.
func reachOf(views []*view, proto Proto, port uint16) reach {
	r := views[0].access(proto, port, nil).reach
	for _, v := range views[1:] {
		// An observed view counts only where it leaves the port to the gate, which relays what it need not judge.
		met := r.meet(v.access(proto, port, nil).reach)
		if !v.observed || met.mode() == GateTLS || met.mode() == Gate && r.raw {
			r = met
		}
	}
	return r
}

// edges yields, in no order and perhaps twice, each port at which a verdict of the views may change.
func edges(views ...*view) func(yield func(uint16) bool) {
	return func(yield func(uint16) bool) {
		lists := append(make([][]uint16, 0, 4), baseEdges())
		for _, v := range views {
			for _, g := range slices.Concat(v.names, v.addresses) {
				lists = append(lists, g.edges)
			}
		}
		for _, list := range lists {
			for _, port := range list {
				if !yield(port) {
					return
				}
			}
		}
	}
}
