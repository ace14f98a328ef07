package enforcer

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"agentwall/events"
	"agentwall/internal/control"
	"agentwall/internal/enforcer/detour"
	"agentwall/internal/enforcer/dnswatch"
	"agentwall/internal/enforcer/pins"
	"agentwall/internal/failure"
	"agentwall/internal/gate"
	"agentwall/internal/gate/proxy"
	"agentwall/internal/gate/refusal"
	"agentwall/internal/gate/trust"
	"agentwall/loader"
	"agentwall/policy"
)

const reasonProxyUDP policy.Reason = "proxy_udp"

// planDetour settles which proxy the wall uses, if any. It needs the watcher, and comes before the first rules.
func (e *Enforcer) planDetour() (err error) {
	start := e.config.Start
	if start.Network != nil && e.config.Proxy != nil && redirectable(e.config.Proxy.URL) {
		return &failure.Error{
			Message: "the daemon names its proxy, and a container's own resolver could lead that name and its credentials anywhere",
			Hint:    "give the daemon the proxy's address, or an https:// proxy",
		}
	}
	e.detour, err = detour.New(detour.Config{
		User: start.Proxy, Daemon: e.config.Proxy, Roots: start.Roots, Ceiling: func() *policy.Policy { return e.Rules().binding() },
		Resolve: e.watcher.Resolve, Own: e.ownAddrs.has, Outside: e.hooks.AcceptedOutside, Names: e.pins.Names,
	})
	if err != nil {
		return err
	}
	e.reporter.detour = e.detour
	if e.detour.Active() {
		e.watcher.UseProxy(e.detour)
		if len(e.subject.Roots) == 0 { // some programs leave TLS to their proxy
			e.subject.Roots = trust.SystemRoots()
		}
	}
	return nil
}

// redirectable reports whether a resolver alone says which server a proxy is.
func redirectable(url string) bool {
	p, err := proxy.Parse(url)
	if err != nil {
		return false // there is none, or detour.New refuses it
	}
	_, err = netip.ParseAddr(p.Host)
	return err != nil && p.Scheme != "https"
}

// binding returns the ceiling, or nil if there is none or it is only being audited.
func (r *Rules) binding() *policy.Policy {
	if r.ceiling.Audit {
		return nil
	}
	return r.ceiling.Policy
}

// DescribeProxy adds what the user should know of the wall's way out.
func (e *Enforcer) DescribeProxy(started *control.Started) {
	started.Proxy, started.Warnings = e.detour.Official(), append(started.Warnings, e.detour.Warnings...)
}

// kernel is the hooks as the pins see them. It applies the detour to all that they write.
type kernel struct {
	*loader.Hooks
	enforcer *Enforcer
}

func (k kernel) Pin(pin loader.Pin) error { return k.Hooks.Pin(k.enforcer.detour.Pin(pin)) }

func (k kernel) Replace(entries []policy.Entry, all []loader.Pin) error {
	for i, pin := range all {
		all[i] = k.enforcer.detour.Pin(pin)
	}
	return k.Hooks.Replace(k.enforcer.detour.Entries(entries), all)
}

// addresses resolves a name, or returns its stand-in if it goes by the proxy.
func (n names) addresses(ctx context.Context, name string) ([]netip.Addr, time.Duration, error) {
	route := n.detour.Route(name)
	if route == dnswatch.Direct || n.watcher.Lists(name) {
		return n.watcher.Resolve(ctx, name)
	}
	if route == dnswatch.ProxyIfUnknown && !n.detour.HasStandIn(name) {
		ctx, cancel := context.WithTimeout(ctx, dnswatch.ProxyPatience)
		defer cancel()
		if addrs, ttl, err := n.watcher.Resolve(ctx, name); err == nil {
			return addrs, ttl, nil
		}
	}
	addrs, err := n.detour.StandIn(name, n.Spells(name))
	return addrs, dnswatch.StandInTTL, err
}

// withoutBorrowed drops the stand-ins of other names from an answer, since they would lead to those names.
func (n names) withoutBorrowed(name string, addrs []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addrs), func(addr netip.Addr) bool {
		owner, standIn := n.detour.Behind(addr)
		return standIn && owner != name
	})
}

// callerOf describes a connection to the gate.
func (g gateway) callerOf(from events.Process, asked netip.AddrPort) gate.Caller {
	routes := g.pins.Routes(asked, from.PID)
	caller := gate.Caller{Process: from, Asked: asked, Routes: routes}
	if !g.detour.Active() {
		return caller
	}
	addr := g.pins.Origin(asked.Addr(), from.PID).Real
	if name, _ := g.detour.Behind(addr); name != "" {
		caller.Proxied, caller.Routes = name, standInRoutes{routes, name, netip.AddrPortFrom(addr, asked.Port())}
	}
	if g.detour.IsProxy("", addr, asked.Port()) {
		caller.Reach = func(ctx context.Context, host string, port uint16) (gate.Caller, *refusal.Error) {
			return g.reach(ctx, from, host, port)
		}
	}
	return caller
}

// standInRoutes lead to one name alone. The stand-in is no address, so a rule for addresses opens nothing on its own.
type standInRoutes struct {
	*pins.Routes
	name string
	to   netip.AddrPort
}

func (r standInRoutes) To(host string) []netip.Addr {
	if _, err := netip.ParseAddr(host); err == nil || !slices.Contains(r.Routes.To(host), r.to.Addr()) {
		return nil
	}
	return []netip.Addr{r.to.Addr()}
}

func (r standInRoutes) Raw(p *policy.Policy) []netip.Addr {
	if p.Connect(policy.Dial{Proto: policy.TCP, Host: r.name, Addr: r.to.Addr(), Port: r.to.Port()}).Action != policy.Allow {
		return nil
	}
	return []netip.Addr{r.to.Addr()}
}

// reach does for a program that asks its proxy for a host what the watcher and the hooks do for one that looks the host
// up and connects. The gate then judges the connection like any other.
func (g gateway) reach(ctx context.Context, from events.Process, host string, port uint16) (gate.Caller, *refusal.Error) {
	dial := policy.Dial{Proto: policy.TCP, Host: host, Port: port}
	if addr, err := netip.ParseAddr(host); err == nil {
		dial.Addr = addr
		dial.Host, _ = g.detour.Behind(addr) // a SOCKS client may have looked the name up itself
	} else if strings.HasSuffix("."+host, ".localhost") {
		dial.Addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	deny := func(d policy.Decision, detail string) (gate.Caller, *refusal.Error) {
		g.reporter.deny(events.Event{Proto: "tcp", Host: dial.Host, Addr: dial.Addr, Port: port, Detail: detail}, from, d)
		return gate.Caller{}, &refusal.Error{Status: http.StatusForbidden, Reason: d.Reason, Detail: cmp.Or(detail, policyForbids)}
	}
	const portDNS = 53
	if port == portDNS || g.detour.IsProxy(dial.Host, dial.Addr, port) {
		return deny(policy.Decision{Reason: refusal.ReasonTunnel}, "a tunnel to a name server or to the proxy would go round the wall")
	}

	if !dial.Addr.IsValid() {
		var why *refusal.Error
		if dial.Addr, why = (names(g)).lookUpFor(ctx, from, host); why != nil {
			return gate.Caller{}, why
		}
	}
	origin := g.pins.Origin(dial.Addr, from.PID)
	if dial.Host != "" && !origin.Unlisted && !dial.Addr.IsLoopback() {
		named := dial
		named.Addr = origin.Real
		if !(attempt{own: g.ownAddrs.has(origin.Real)}).opens(g.policy(), named) {
			return deny(blocked(decideUnspoken(g.policy(), named)), "")
		}
	}
	caller := g.callerOf(from, netip.AddrPortFrom(dial.Addr, port))
	caller.Reach = nil
	return caller, nil
}

const policyForbids = "the network policy does not allow it"

// lookUpFor answers for a name as the watcher would, but that the name goes by the proxy unless it is listed as direct.
func (n names) lookUpFor(ctx context.Context, from events.Process, name string) (netip.Addr, *refusal.Error) {
	admission := n.admit(dnswatch.Query{Name: name, From: from})
	if len(admission.Local) > 0 {
		return admission.Local[0], nil
	}
	if !admission.Resolve {
		return netip.Addr{}, &refusal.Error{Status: http.StatusForbidden, Reason: n.policy().Lookup(name).Reason, Detail: policyForbids}
	}
	if n.detour.Route(name) != dnswatch.Direct && !n.detour.Mentions(name) {
		_, _ = n.detour.StandIn(name, n.Spells(name)) // addresses meets the same error
	}
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	addrs, ttl, err := n.addresses(ctx, name)
	if err == nil {
		if addrs, err = n.Pin(name, addrs, ttl, from); err == nil && len(addrs) == 0 {
			err = errors.New("the policy allows none of its addresses")
		}
	}
	if err != nil {
		return netip.Addr{}, &refusal.Error{Status: http.StatusBadGateway, Reason: reasonDNSFailure, Detail: err.Error()}
	}
	return addrs[0], nil
}

// fitToProxy keeps an event true where there is a proxy. A stand-in means nothing to a reader, no rule would let UDP
// through a proxy, and a rule for the proxy itself would open all that it can reach.
func fitToProxy(e *events.Event, d *detour.Detour) {
	switch {
	case e.Type != events.Deny && e.Type != events.Allow:
	case e.Proto == "udp" && e.Reason == string(policy.NotAllowed) && !e.Audit && e.Addr.IsValid() && d.Carries(e.Addr, e.Port, e.Host):
		e.Reason, e.Hint, e.Detail = string(reasonProxyUDP), "", "it needs a rule, and a direct route by --no-proxy"
	case e.Hint != "" && d.IsProxy(e.Host, e.Addr, e.Port):
		e.Hint, e.Detail = "", cmp.Or(e.Detail, "this is a proxy, which --proxy has the wall use on the command's behalf")
	}
	if name, _ := d.Behind(e.Addr); name != "" {
		e.Host, e.Addr = cmp.Or(e.Host, name), netip.Addr{}
	}
}
