package enforcer

import (
	"context"
	"net/netip"
	"strings"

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
	return g.callerOf(g.reporter.processes.of(sender.Process), asked), true
}

func (g gateway) Policy() *policy.Policy { return g.policy() }

func (g gateway) Trial() *policy.Policy { return g.Rules().trial }

func (g gateway) LookUp(ctx context.Context, name string) (opened []netip.Addr) {
	if strings.HasSuffix("."+name, ".localhost") || g.policy().Lookup(name).Action == policy.Deny {
		return nil // the first never moves, and has no pins
	}
	ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
	defer cancel()
	addrs, ttl, err := names(g).addresses(ctx, name)
	if err != nil {
		return nil
	}
	shown, _ := names(g).Pin(name, addrs, ttl, events.Process{}) // it reports its own failure
	for _, addr := range shown {
		opened = append(opened, g.pins.Origin(addr, 0).Real)
	}
	return opened
}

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
	if e.Type == events.Allow && e.Proto == "http" && g.config.Start.Record {
		g.traffic.AddRequest(e)
	}
	if e.Type != events.Allow || g.config.Start.LogAllowed {
		g.reporter.add(e, events.Process{PID: e.PID, Comm: e.Comm})
	}
}
