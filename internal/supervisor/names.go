package supervisor

import (
	"fmt"
	"net/netip"
	"time"

	"agentwall/events"
	"agentwall/internal/enforcer/dnswatch"
	"agentwall/policy"
)

// nameJudge decides for the DNS watcher.
type nameJudge struct{ *wall }

func (j nameJudge) Admit(q dnswatch.Query) dnswatch.Admission {
	p, name := j.policy(), q.Name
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
	if j.start.AskNew && !decision.Audit && p.Audited().Lookup(name).Audit {
		if standIn, err := j.pins.AddUnlisted(name, q.From.PID); err == nil {
			return dnswatch.Admission{Local: []netip.Addr{standIn}}
		}
	}
	if !q.Again || !decision.Audit {
		j.reportDenial(events.Event{Proto: "dns", Host: name}, q.From, decision)
	}
	return dnswatch.Admission{Resolve: decision.Audit}
}

func (j nameJudge) Allowed(name string) bool {
	decision := j.policy().Lookup(name)
	return decision.Action != policy.Deny && !decision.Audit
}

func (j nameJudge) Pin(name string, addrs []netip.Addr, ttl time.Duration, from events.Process) ([]netip.Addr, error) {
	shown, refused, err := j.pins.Add(name, addrs, ttl, from.PID)
	if err != nil {
		j.reportDenial(events.Event{Proto: "dns", Host: name, Detail: err.Error()}, from, policy.Decision{Reason: reasonTableFull})
		return nil, err
	}
	// While the client has an address to use, those that it was not shown are no attempt of its own.
	if len(shown) == 0 && len(refused) > 0 {
		j.reportDenial(events.Event{Proto: "dns", Host: name, Addr: refused[0].Addr}, from, refused[0].Decision)
	}
	// A learnt policy has to stand alone, also for a name that the present one allows and that is only looked up.
	if j.start.Learn && len(shown) > 0 && j.Allowed(name) {
		j.report(events.Event{Type: events.Allow, Proto: "dns", Host: name, Hint: nothingAllowed().Lookup(name).Hint}, from)
	}
	return shown, nil
}

func (j nameJudge) Hosts(hosts map[string][]netip.Addr) {
	if err := j.pins.SetHosts(hosts); err != nil {
		j.end(ending{cause: fmt.Errorf("follow a change of /etc/hosts: %w", err)})
	}
}
