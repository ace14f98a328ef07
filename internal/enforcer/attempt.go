package enforcer

import (
	"cmp"
	"fmt"
	"slices"

	"agentwall/events"
	"agentwall/internal/enforcer/pins"
	"agentwall/internal/report/packet"
	"agentwall/loader"
	"agentwall/policy"
)

// The reasons that come from the wall's state rather than from its policy.
const (
	reasonTableFull     policy.Reason = "table_full"
	reasonDNSFailure    policy.Reason = "dns_failure"
	reasonInbound       policy.Reason = "inbound"
	reasonOutsideCaller policy.Reason = "outside_caller"
)

const expiredDetail = "the client kept the address past its TTL and the grace period; a longer --pin-grace allows that"

// An attempt is a report of the kernel's, with what the wall knew of its address at the time. The kernel says only what
// it did. The methods of an attempt say why, and what would allow it, from these fields and the rules alone.
type attempt struct {
	loader.Report
	origin      pins.Origin
	pinned      []string // for a datagram, every name that is pinned to the real address
	own         bool     // the real address is one of the host's
	nameExpired bool     // the reported server name was pinned to the address, and that has run out
}

// describe returns the attempt as an event and as a question to the policy.
func (a attempt) describe() (events.Event, policy.Dial) {
	dial := policy.Dial{Proto: a.Proto, Host: a.origin.Name, Addr: a.origin.Real, Port: a.Dest.Port()}
	if dial.Addr.IsLoopback() && a.Name == "" && a.Outcome != loader.Passed {
		dial.Host = "" // many names share it, and the rule to add is a localhost one
	}
	return events.Event{Proto: protoName(a.Proto), Host: dial.Host, Addr: dial.Addr, Port: dial.Port, Count: a.Count}, dial
}

// whyDenied explains an attempt that the kernel blocked. The decision is Quiet if it deserves no event.
func (a attempt) whyDenied(p *policy.Policy) (events.Event, policy.Decision) {
	switch a.Outcome {
	case loader.Denied, loader.Revoked:
		return a.whyNoGrant(p)
	case loader.Inbound:
		return a.whyInbound(p)
	default:
		return a.whyBadHello(p)
	}
}

func (a attempt) whyNoGrant(p *policy.Policy) (events.Event, policy.Decision) {
	e, dial := a.describe()
	if a.Proto == policy.UDP && a.fallsBackToTCP(p, dial) {
		return e, policy.Decision{Quiet: true}
	}
	if a.Name != "" {
		dial.Host, dial.TLS, e.Host = a.Name, true, a.Name
	}
	if info, ok := packet.Decode(a.Packet); ok && a.Proto != policy.TCP {
		e.Proto, e.Detail = cmp.Or(e.Proto, info.Proto), info.Detail
	}
	if a.Outcome == loader.Revoked {
		e.Detail = "an open connection, cut by a change of policy"
	}
	if a.origin.Expired && a.opens(p, dial) {
		e.Detail = expiredDetail
		return e, policy.Decision{Reason: policy.PinExpired}
	}
	return e, blocked(decideUnspoken(p, dial))
}

func (a attempt) whyInbound(p *policy.Policy) (events.Event, policy.Decision) {
	e, dial := a.describe()
	e.Host, e.Detail = "", "a connection from this address to a port that listens inside the wall"
	decision := p.Connect(policy.Dial{Proto: policy.TCP, Addr: dial.Addr, Inbound: true})
	if decision.Reason == "" || decision.Reason == policy.NotAllowed {
		decision.Reason = reasonInbound
	}
	return e, blocked(decision)
}

func (a attempt) whyBadHello(p *policy.Policy) (events.Event, policy.Decision) {
	e, dial := a.describe()
	e.Proto = "tls"
	switch a.Outcome {
	case loader.WrongName:
		switch {
		case a.Name == "":
			e.Detail = "a TLS hello with no server name"
		case dial.Host == "":
			e.Detail = "this server name is not pinned to the address"
		default:
			e.Detail = fmt.Sprintf("the address was looked up for %s", dial.Host)
		}
		dial.Host, dial.TLS, e.Host = a.Name, true, cmp.Or(a.Name, e.Host)
		if a.nameExpired && a.opens(p, dial) {
			e.Detail = expiredDetail
			return e, policy.Decision{Reason: policy.PinExpired}
		}
	case loader.TwoNames:
		e.Detail = "a TLS hello with two server names"
	case loader.LongHello:
		e.Detail = "a TLS hello too long to judge"
	default:
		e.Detail = "bytes that are not TLS"
	}
	decision := blocked(p.Connect(dial))
	if decision.Reason != policy.Ceiling {
		decision.Reason = policy.ServerName
	}
	return e, decision
}

// whyPassed explains an attempt that went through. The decision has Audit set if only auditing let it through, and
// otherwise the narrowest rule that allows it as its Hint.
func (a attempt) whyPassed(rules *Rules) (events.Event, policy.Decision) {
	e, dial := a.describe()
	if a.Name != "" {
		dial.Host, dial.TLS, e.Host, e.Proto = a.Name, true, a.Name, "tls"
	}
	decision := rules.InForce.Connect(dial)
	if rules.trial != nil {
		if trial := rules.trial.Connect(dial); trial.Reason == policy.Ceiling {
			decision, decision.Audit = trial, true
		} else if dial.TLS && a.mode(rules.trial, dial) == policy.GateTLS {
			decision = policy.Decision{Action: policy.Allow, Reason: policy.Ceiling, Rule: trial.Rule, Audit: true}
			e.Detail = "the ceiling needs the gate for this host, and the wall started without its root"
		}
	}
	if !decision.Audit {
		decision.Hint = nothingAllowed().Connect(dial).Hint
	}
	return e, decision
}

// opens reports whether the policy lets a connection be made, whatever it may then carry.
func (a attempt) opens(p *policy.Policy, dial policy.Dial) bool {
	mode := a.mode(p, dial)
	return mode != policy.Closed && mode != policy.Denied
}

// mode returns how the kernel treats a connection to a name under p.
func (a attempt) mode(p *policy.Policy, dial policy.Dial) policy.Mode {
	grants, _ := p.Grants(dial.Host, policy.Answer{Addr: dial.Addr, Own: a.own})
	i := slices.IndexFunc(grants, func(g policy.Grant) bool { return g.Proto == dial.Proto && g.First <= dial.Port && dial.Port <= g.Last })
	if i < 0 {
		return policy.Closed
	}
	return grants[i].Mode
}

// fallsBackToTCP reports whether a datagram is what a client tries first, QUIC, where it may go on to use TLS.
func (a attempt) fallsBackToTCP(p *policy.Policy, dial policy.Dial) bool {
	dial.Proto = policy.TCP
	for _, dial.Host = range append(a.pinned, dial.Host) {
		secure := dial
		secure.TLS = true
		if p.Connect(secure).Action != policy.Deny && (dial.Port == 443 || p.Connect(dial).Action == policy.Deny) {
			return true
		}
	}
	return false
}

// decideUnspoken judges a connection that was refused before it said anything. To a name's usual ports, it was about
// to speak TLS or HTTP, and the hint should allow no more than that.
func decideUnspoken(p *policy.Policy, dial policy.Dial) policy.Decision {
	if dial.Proto == policy.TCP && dial.Host != "" && !dial.TLS {
		switch dial.Port {
		case 443:
			dial.TLS = true
		case 80:
			d := p.Request(policy.Request{Method: "GET", Scheme: "http", Host: dial.Host, Addr: dial.Addr, Path: "/"})
			if d.Reason == policy.NotAllowed {
				d.Hint = "allow http://" + dial.Host
			}
			return d
		}
	}
	return p.Connect(dial)
}

// blocked makes a decision fit an attempt that the kernel denied. The policy can allow it all the same, when it has
// just changed or the name was never looked up; no rule would then help.
func blocked(d policy.Decision) policy.Decision {
	if d.Action != policy.Deny && !d.Audit {
		return policy.Decision{Reason: policy.NotAllowed}
	}
	d.Action, d.Audit = policy.Deny, false
	return d
}

func protoName(proto policy.Proto) string {
	switch proto {
	case policy.TCP:
		return "tcp"
	case policy.UDP:
		return "udp"
	case policy.ICMP:
		return "icmp"
	}
	return ""
}
