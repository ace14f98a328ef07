package enforcer

import (
	"context"
	"net/netip"
	"net/url"

	"agentwall/events"
	"agentwall/internal/gate"
	"agentwall/policy"
)

// gateway is the Enforcer as its gate sees it.
type gateway struct{ *Enforcer }

func (g gateway) Caller(local, remote netip.AddrPort) (gate.Caller, bool) {
	sender, ok := g.hooks.Sender(policy.TCP, local, remote, 0)
	if !ok {
		return gate.Caller{}, false
	}
	asked := netip.AddrPortFrom(sender.Asked.Addr().Unmap(), sender.Asked.Port())
	return gate.Caller{Process: g.reporter.processes.of(sender.Process), Asked: asked, Routes: g.pins.Routes(asked, sender.PID)}, true
}

func (g gateway) Policy() *policy.Policy { return g.policy() }

func (g gateway) Accept(ctx context.Context, name, rule string) error {
	if rule != "" {
		if _, err := g.AddRule(rule, true); err != nil {
			return err
		}
	}
	return names(g).resolve(ctx, name)
}

func (g gateway) Spend(limits []policy.Limit) bool { return g.budgets.spendRequest(limits) }

func (g gateway) Report(e events.Event) {
	from := events.Process{PID: e.PID, Comm: e.Comm}
	if e.Type != events.Allow {
		g.reporter.add(e, from)
		return
	}
	if trial := g.Rules().trial; trial != nil {
		if decision := decideEvent(trial, e); decision.Reason == policy.Ceiling {
			decision.Audit = true
			g.reporter.deny(e, from, decision)
			return
		}
	}
	if g.config.Start.Record && e.Proto == "http" {
		g.traffic.AddRequest(e)
	}
	if g.config.Start.LogAllowed {
		g.reporter.add(e, from)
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
