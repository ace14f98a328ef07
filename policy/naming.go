package policy

import "slices"

// Spells reports whether a name has rules of its own, as opposed to a wildcard's, in the policy and in each ceiling
// that is enforced. The name is in lower case, with no trailing dot. It takes far less time than Lookup.
func (p *Policy) Spells(name string) bool {
	spelled := false
	for _, t := range p.tiers {
		if t.names[name] != nil {
			spelled = true
		} else if !t.audit {
			return false
		}
	}
	return spelled
}

// Mentions reports whether any rule's host matches a name, spelled as for Spells, whatever that rule says of it.
func (p *Policy) Mentions(name string) bool {
	return slices.ContainsFunc(p.tiers, func(t tier) bool { return len(t.named(nil, name)) > 0 })
}
