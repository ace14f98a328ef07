package supervisor

import (
	"context"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"agentwall/events"
	"agentwall/internal/gate"
	"agentwall/policy"
)

const resolveTimeout = 10 * time.Second

// gateWall is the wall as its gate sees it.
type gateWall struct{ *wall }

func (g gateWall) Caller(local, remote netip.AddrPort) (gate.Caller, bool) {
	sender, ok := g.hooks.Sender(policy.TCP, local, remote, 0)
	return gate.Caller{Process: g.processes.of(sender.Process), Asked: sender.Asked}, ok
}

func (g gateWall) Policy() *policy.Policy { return g.policy() }

func (g gateWall) Route(c gate.Caller, host string) []netip.Addr {
	asked := c.Asked.Addr()
	if addr, err := netip.ParseAddr(host); err == nil {
		origin := g.pins.Origin(asked, c.PID)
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
	route := g.pins.Route(asked, host)
	// The client may hold a stand-in for a name that has since been allowed, or whose addresses have expired.
	if name, ok := g.Unlisted(c); ok && name == host && len(route) == 0 && nameJudge(g).Allowed(host) {
		ctx, cancel := context.WithTimeout(context.Background(), resolveTimeout)
		defer cancel()
		if g.resolve(ctx, host) == nil {
			route = g.pins.Route(asked, host)
		}
	}
	return route
}

func (g gateWall) Unlisted(c gate.Caller) (string, bool) {
	if origin := g.pins.Origin(c.Asked.Addr(), c.PID); origin.Unlisted {
		return origin.Name, true
	}
	return "", false
}

func (g gateWall) Accept(ctx context.Context, name, rule string) error {
	if _, err := g.addRule(rule, true); err != nil {
		return err
	}
	return g.resolve(ctx, name)
}

// resolve pins a name that the client has not looked up upstream itself.
func (g gateWall) resolve(ctx context.Context, name string) error {
	addrs, ttl, err := g.watcher.Resolve(ctx, name)
	if err != nil {
		return err
	}
	_, err = nameJudge(g).Pin(name, addrs, ttl, events.Process{})
	return err
}

func (g gateWall) Raw(c gate.Caller) (route []netip.Addr) {
	p, asked := g.policy(), c.Asked.Addr()
	for _, host := range append(g.pins.Names(asked), "") {
		addrs := g.pins.Route(asked, host)
		if host == "" {
			addrs = g.Route(c, asked.String())
		}
		for _, addr := range addrs {
			if d := p.Connect(policy.Dial{Proto: policy.TCP, Host: host, Addr: addr, Port: c.Asked.Port()}); d.Action == policy.Allow {
				route = append(route, addr)
			}
		}
		if len(route) > 0 {
			break
		}
	}
	return route
}

func (g gateWall) Spend(limits []policy.Limit) bool { return g.spendRequest(limits) }

func (g gateWall) Report(e events.Event) {
	from := events.Process{PID: e.PID, Comm: e.Comm}
	if e.Type != events.Allow {
		g.report(e, from)
		return
	}
	if trial := g.rules.Load().trial; trial != nil {
		if decision := decideEvent(trial, e); decision.Reason == policy.Ceiling {
			decision.Audit = true
			g.reportDenial(e, from, decision)
			return
		}
	}
	if g.start.LogAllowed {
		g.report(e, from)
	}
}

// decideEvent judges what an event of the gate's describes. The values of its query are gone by then.
func decideEvent(p *policy.Policy, e events.Event) policy.Decision {
	target, err := url.Parse(e.URL)
	if e.Proto != "http" || err != nil {
		return p.Connect(policy.Dial{Proto: policy.TCP, Host: e.Host, Addr: e.Addr, Port: e.Port, TLS: e.Proto == "tls"})
	}
	return p.Request(policy.Request{
		Method: e.Method, Scheme: target.Scheme, Host: target.Hostname(), Addr: e.Addr, Port: e.Port,
		Path: target.EscapedPath(), Query: target.RawQuery, HasQuery: target.RawQuery != "",
	})
}
