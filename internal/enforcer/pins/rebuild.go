package pins

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"agentwall/loader"
	"agentwall/policy"
)

// Sizes count entries in the kernel, of about 200 bytes each.
const (
	firstSweep = 1 << 13
	maxSize    = 1 << 17
	// A sweep leaves each name at least this many of its latest addresses.
	keptPerName = 1024
)

func (p *pin) size() (entries int) {
	for _, g := range p.grants {
		if g.First == g.Last {
			entries += 2
		} else {
			entries += 24 // a range takes several prefixes
		}
	}
	return entries
}

// Apply judges every pin afresh and puts the policy in force, whole or not at all.
func (t *Table) Apply(p *policy.Policy) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.rebuild(p, t.all())
}

// SetHosts pins the allowed names of /etc/hosts for as long as they stand there.
func (t *Table) SetHosts(listed map[string][]netip.Addr) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.listed, t.hosts = listed, map[netip.Addr]string{}
	for name, addrs := range listed {
		for _, addr := range addrs {
			if first, ok := t.hosts[addr]; !addr.IsLoopback() && (!ok || name < first) {
				t.hosts[addr] = name
			}
		}
	}
	if t.policy == nil {
		return nil
	}
	return t.rebuild(t.policy, t.all())
}

// rebuild replaces the kernel's table and ours with what policy p makes of these pins and of /etc/hosts.
func (t *Table) rebuild(p *policy.Policy, pins []*pin) error {
	next := &Table{sites: map[netip.Addr]*site{}, byName: map[string][]*pin{}}
	var kernel []loader.Pin
	keep := func(old pin, addr, actual netip.Addr) {
		s := next.sites[addr]
		if s == nil {
			s = &site{addr: addr, real: actual}
		}
		if s.real != actual {
			return
		}
		if listed := s.pins[old.name]; listed != nil {
			listed.pid, listed.at = old.pid, old.at
			return
		}
		if old.site = s; !old.unlisted() {
			old.grants, _ = t.grants(p, old.name, actual, old.fromHosts)
		}
		if len(old.grants) > 0 {
			next.index(&old)
			kernel = append(kernel, old.forKernel())
		}
	}

	for name, addrs := range t.listed {
		for _, addr := range addrs {
			keep(pin{name: name, until: loader.Forever, fromHosts: true}, addr, addr)
		}
	}
	now := t.config.Now()
	for _, old := range pins {
		carried := *old
		if carried.until == loader.Forever && carried.fromHosts {
			carried.until = now // unless it is still listed; its open connections go on
		}
		keep(carried, old.site.addr, old.site.real)
	}

	if err := t.config.Kernel.Replace(p.Table(), kernel); err != nil {
		return err
	}
	t.policy, t.sites, t.byName, t.size = p, next.sites, next.byName, next.size
	return nil
}

// makeRoom sweeps each time that the table has doubled. Until then expired pins stay, and explain their denials.
func (t *Table) makeRoom() error {
	if now := t.config.Now(); t.size >= t.sweepAt && (t.size < maxSize || now > t.lastSweep.Add(time.Second)) {
		t.lastSweep = now
		if err := t.sweep(now); err != nil && t.size >= maxSize {
			return err
		}
		t.sweepAt = min(max(2*t.size, firstSweep), maxSize)
	}
	if t.size >= maxSize {
		return ErrFull
	}
	return nil
}

func (t *Table) sweep(now loader.Instant) error {
	inUse, err := t.config.Kernel.InUse()
	if err != nil {
		return err
	}
	var kept []*pin
	total := 0
	for _, pins := range t.byName {
		total += len(pins)
		slices.SortFunc(pins, func(a, b *pin) int { return cmp.Compare(b.at, a.at) })
		for i, p := range pins {
			if inUse[p.site.addr] || now < p.until && i < keptPerName {
				kept = append(kept, p)
			}
		}
	}
	if len(kept) == total {
		return nil
	}
	return t.rebuild(t.policy, kept)
}
