package gate

import (
	"net/netip"

	"agentwall/events"
	"agentwall/policy"
)

// reportTrial reports a request that is about to be sent, if a ceiling that is only being audited would stop it, and
// returns whether it would. As in judge, one address that is not denied is enough.
func (x *exchange) reportTrial() bool {
	trial := x.gate.wall.Trial()
	if trial == nil {
		return false
	}
	var d policy.Decision
	for _, addr := range x.addrs {
		if d = trial.Request(x.describe(addr)); d.Action != policy.Deny {
			break
		}
	}
	e := x.event(events.Deny)
	switch {
	case d.Action == policy.Ask && !x.approved:
		d.Reason, e.Detail = policy.Ceiling, "it would be held for approval"
	case d.Action != policy.Deny:
		return false
	}
	d.Audit = true
	x.gate.reportDecision(e, d)
	return true
}

// tryRelay returns a decision with Audit set if a ceiling that is only being audited would deny a relay.
func (c *conn) tryRelay(proto, host string, addr netip.Addr) (d policy.Decision) {
	if trial := c.gate.wall.Trial(); trial != nil {
		d = trial.Connect(policy.Dial{Proto: policy.TCP, Host: host, Addr: addr, Port: c.caller.Asked.Port(), TLS: proto == "tls"})
	}
	d.Audit = d.Reason == policy.Ceiling
	return d
}
