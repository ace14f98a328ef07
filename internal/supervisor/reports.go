package supervisor

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"agentwall/events"
	"agentwall/internal/control"
	"agentwall/internal/enforcer/pins"
	"agentwall/internal/report/packet"
	"agentwall/loader"
	"agentwall/policy"
)

// The reasons that come from the wall's state rather than from its policy.
const (
	reasonTableFull policy.Reason = "table_full"
	reasonInbound   policy.Reason = "inbound"
)

const expiredDetail = "the client kept the address past its TTL and the grace period; a longer --pin-grace allows that"

// onReport turns what the kernel did into an event, asking the policy why and what would allow it.
func (w *wall) onReport(r loader.Report) {
	if w.start.Capture && len(r.Packet) > 0 {
		w.client.send(control.Message{Packet: &control.Packet{Time: time.Now(), Length: r.PacketLen, Data: r.Packet}})
	}
	switch {
	case r.Count == 0:
	case r.Outcome == loader.LostDenials:
		w.log.addLostDenials(r.Count)
		w.countDenials(r.Count)
	case r.Outcome == loader.LostPasses:
		w.log.add(events.Event{Type: events.Lost, Count: r.Count})
	case r.Outcome == loader.SentSpent:
		w.exhaustBudget("sent")
	case r.Outcome == loader.ConnectionsSpent:
		w.exhaustBudget("connections")
	default:
		w.onAttempt(r)
	}
}

func (w *wall) onAttempt(r loader.Report) {
	origin := w.pins.Origin(r.Dest.Addr(), r.PID)
	dial := policy.Dial{Proto: r.Proto, Host: origin.Name, Addr: origin.Real, Port: r.Dest.Port()}
	e := events.Event{Proto: protoName(r.Proto), Host: dial.Host, Addr: dial.Addr, Port: dial.Port, Count: r.Count}
	if origin.Real.IsLoopback() && r.Name == "" && r.Outcome != loader.Passed {
		dial.Host, e.Host = "", "" // many names share it, and the rule to add is a localhost one
	}

	switch r.Outcome {
	case loader.Passed:
		if r.Name != "" {
			dial.Host, dial.TLS, e.Host, e.Proto = r.Name, true, r.Name, "tls"
		}
		w.onPassed(e, r.Process, func(p *policy.Policy) policy.Decision { return p.Connect(dial) })
	case loader.Denied, loader.Revoked:
		w.onDenied(e, r, dial, origin)
	case loader.Inbound:
		e.Host, e.Detail = "", "a connection from this address to a port that listens inside the wall"
		decision := w.policy().Connect(policy.Dial{Proto: policy.TCP, Addr: dial.Addr, Inbound: true})
		if decision.Reason == "" || decision.Reason == policy.NotAllowed {
			decision.Reason = reasonInbound
		}
		w.reportDenial(e, r.Process, blocked(decision))
	default:
		w.onBadHello(e, r, dial)
	}
}

func (w *wall) onDenied(e events.Event, r loader.Report, dial policy.Dial, origin pins.Origin) {
	p := w.policy()
	if r.Proto == policy.UDP && w.fallsBackToTCP(p, dial) {
		return
	}
	if r.Name != "" {
		dial.Host, dial.TLS, e.Host = r.Name, true, r.Name
	}
	if info, ok := packet.Decode(r.Packet); ok && r.Proto != policy.TCP {
		e.Proto, e.Detail = cmp.Or(e.Proto, info.Proto), info.Detail
	}
	if r.Outcome == loader.Revoked {
		e.Detail = "an open connection, cut by a change of policy"
	}

	decision := decideUnheard(p, dial)
	if origin.Expired && w.opens(p, dial) {
		decision = policy.Decision{Reason: policy.PinExpired}
		e.Detail = expiredDetail
	}
	w.reportDenial(e, r.Process, blocked(decision))
}

// decideUnheard judges a connection that was refused before it said anything. To a name's usual ports, it was about
// to speak TLS or HTTP, and the hint should allow no more than that.
func decideUnheard(p *policy.Policy, dial policy.Dial) policy.Decision {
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

// opens reports whether the policy lets a connection be made, whatever it may then carry.
func (w *wall) opens(p *policy.Policy, dial policy.Dial) bool {
	grants, _ := p.Grants(dial.Host, policy.Answer{Addr: dial.Addr, Own: w.ownAddrs.has(dial.Addr)})
	for _, g := range grants {
		if g.Mode != policy.Denied && g.Proto == dial.Proto && g.First <= dial.Port && dial.Port <= g.Last {
			return true
		}
	}
	return false
}

// fallsBackToTCP reports whether a datagram is what a client tries first, QUIC, where it may go on to use TLS.
func (w *wall) fallsBackToTCP(p *policy.Policy, dial policy.Dial) bool {
	dial.Proto = policy.TCP
	for _, dial.Host = range append(w.pins.Names(dial.Addr), dial.Host) {
		secure := dial
		secure.TLS = true
		if p.Connect(secure).Action != policy.Deny && (dial.Port == 443 || p.Connect(dial).Action == policy.Deny) {
			return true
		}
	}
	return false
}

func (w *wall) onBadHello(e events.Event, r loader.Report, dial policy.Dial) {
	e.Proto = "tls"
	switch r.Outcome {
	case loader.WrongName:
		if e.Detail = "a TLS hello with no server name"; r.Name != "" {
			e.Detail = "this server name is not pinned to the address"
			if dial.Host != "" {
				e.Detail = fmt.Sprintf("the address was looked up for %s", dial.Host)
			}
		}
		dial.Host, dial.TLS, e.Host = r.Name, true, cmp.Or(r.Name, e.Host)
	case loader.TwoNames:
		e.Detail = "a TLS hello with two server names"
	case loader.LongHello:
		e.Detail = "a TLS hello too long to judge"
	default:
		e.Detail = "bytes that are not TLS"
	}
	decision := blocked(w.policy().Connect(dial))
	if decision.Reason != policy.Ceiling {
		decision.Reason = policy.ServerName
	}
	if r.Outcome == loader.WrongName && w.pins.Expired(r.Dest.Addr(), r.Name) && w.opens(w.policy(), dial) {
		decision, e.Detail = policy.Decision{Reason: policy.PinExpired}, expiredDetail
	}
	w.reportDenial(e, r.Process, decision)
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

// onPassed reports an attempt that went through, as what an audit would have denied or else as allowed.
func (w *wall) onPassed(e events.Event, from events.Process, decide func(*policy.Policy) policy.Decision) {
	rules := w.rules.Load()
	decision := decide(rules.inForce)
	if rules.trial != nil {
		if trial := decide(rules.trial); trial.Reason == policy.Ceiling {
			decision, decision.Audit = trial, true
		}
	}
	if decision.Audit {
		w.reportDenial(e, from, decision)
	} else if w.start.LogAllowed {
		e.Type, e.Rule, e.Hint = events.Allow, decision.Rule, decide(nothingAllowed()).Hint
		w.report(e, from)
	}
}

func (w *wall) reportDenial(e events.Event, from events.Process, d policy.Decision) {
	if d.Quiet {
		return
	}
	e.Type, e.Reason, e.Audit = events.Deny, string(d.Reason), d.Audit
	e.Hint, e.NearMiss, e.Rule = d.Hint, d.NearMiss, d.Rule
	w.report(e, from)
}

// report is the way into the log for every event about an attempt.
func (w *wall) report(e events.Event, from events.Process) {
	from = w.processes.of(from)
	e.PID, e.Comm, e.Count = from.PID, from.Comm, max(e.Count, 1)
	e.Host = strings.ToValidUTF8(e.Host, "\uFFFD")
	w.log.add(e)
	if e.Type == events.Deny && !e.Audit {
		w.countDenials(e.Count)
	}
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
