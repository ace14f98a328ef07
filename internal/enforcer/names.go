package enforcer

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"agentwall/events"
	"agentwall/internal/enforcer/dnswatch"
	"agentwall/policy"
)

const resolveTimeout = 10 * time.Second

// names is the Enforcer as its DNS watcher sees it.
type names struct{ *Enforcer }

func (n names) Admit(q dnswatch.Query) dnswatch.Admission {
	if shown := n.detour.Shown(q.Name); shown != nil && !n.Allowed(q.Name) {
		return dnswatch.Admission{Local: shown} // a proxy's name, at which the gate answers
	}
	return n.admit(q)
}

func (n names) admit(q dnswatch.Query) dnswatch.Admission {
	p, name := n.policy(), q.Name
	decision := p.Lookup(name)
	if q.Alias != "" {
		if alias := p.Lookup(q.Alias); alias.Reason == policy.DeniedByRule {
			decision, name = alias, q.Alias
		}
	}
	if decision.Action != policy.Deny && !decision.Audit {
		return dnswatch.Admission{Resolve: true}
	}
	if q.Quiet {
		return dnswatch.Admission{}
	}

	// Auditing lets through just what no rule and no ceiling forbids, which is what the operator may be asked about.
	if n.config.Start.AskNew && !decision.Audit && p.Audited().Lookup(name).Audit {
		if synthetic, err := n.pins.AddUnlisted(name, q.From.PID); err == nil {
			return dnswatch.Admission{Local: []netip.Addr{synthetic}}
		}
	}
	if !q.Again || !decision.Audit {
		n.reporter.deny(events.Event{Proto: "dns", Host: name}, q.From, decision)
	}
	return dnswatch.Admission{Resolve: decision.Audit}
}

func (n names) Allowed(name string) bool {
	if !n.policy().Mentions(name) {
		return false // without the cost of a hint
	}
	decision := n.policy().Lookup(name)
	return decision.Action != policy.Deny && !decision.Audit
}

func (n names) Spells(name string) bool { return n.policy().Spells(name) }
func (n names) Own() []netip.Addr       { return n.ownAddrs.all() }

func (n names) Outage(name string, from events.Process, cause error) {
	n.reporter.add(events.Event{Type: events.Warning, Reason: string(reasonDNSFailure), Proto: "dns", Host: name, Detail: cause.Error()}, from)
}

func (n names) Pin(name string, addrs []netip.Addr, ttl time.Duration, from events.Process) ([]netip.Addr, error) {
	shown, refused, err := n.pins.Add(name, n.withoutBorrowed(name, addrs), ttl, from.PID)
	if err != nil {
		n.reporter.deny(events.Event{Proto: "dns", Host: name, Detail: err.Error()}, from, policy.Decision{Reason: reasonTableFull})
		return nil, err
	}
	// While the client has an address to use, those that it was not shown are no attempt of its own.
	if len(shown) == 0 && len(refused) > 0 {
		n.reporter.deny(events.Event{Proto: "dns", Host: name, Addr: refused[0].Addr}, from, refused[0].Decision)
	}
	// A learnt policy has to stand alone, also for a name that the present one allows and that is only looked up.
	if n.config.Start.Learn && len(shown) > 0 && n.Allowed(name) {
		n.reporter.add(events.Event{Type: events.Allow, Proto: "dns", Host: name, Hint: nothingAllowed().Lookup(name).Hint}, from)
	}
	return shown, nil
}

func (n names) Hosts(hosts *dnswatch.Hosts) {
	if err := n.pins.SetHosts(hosts); err != nil {
		n.config.End(Ending{Cause: fmt.Errorf("follow a change of /etc/hosts: %w", err)})
	}
}

// resolve pins a name that the client has not looked up upstream itself.
func (n names) resolve(ctx context.Context, name string) error {
	addrs, ttl, err := n.addresses(ctx, name)
	if err != nil {
		return err
	}
	_, err = n.Pin(name, addrs, ttl, events.Process{})
	return err
}

// resolveAllowed pins a name if a rule covers it, and reports whether it did.
func (n names) resolveAllowed(name string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), resolveTimeout)
	defer cancel()
	return n.Allowed(name) && n.resolve(ctx, name) == nil
}
