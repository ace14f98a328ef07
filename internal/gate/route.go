package gate

import (
	"context"
	"net/netip"
	"slices"

	"agentwall/policy"
)

// route is an exchange as its connection's link sees it.
type route struct{ *exchange }

func (r route) Addrs() []netip.Addr { return r.addrs }

func (r route) LookUp(ctx context.Context) []netip.Addr {
	if _, err := netip.ParseAddr(r.host); err == nil || r.conn.caller.Proxied != "" || len(r.conn.caller.Routes.To(r.host)) == 0 {
		return nil // the client did not get here by looking the host up, or the proxy does that
	}
	return r.gate.wall.LookUp(ctx, r.host)
}

func (r route) Permits(addr netip.Addr) bool {
	if slices.Contains(r.addrs, addr) {
		return true
	}
	d := r.policy.Request(r.describe(addr))
	return d.Action != policy.Deny && d.Action == r.decision.Action && slices.Equal(d.Limits, r.decision.Limits)
}
