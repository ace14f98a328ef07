package policy

import (
	"slices"
	"strings"
)

const (
	// Looking for a slip costs time in proportion to the name's length, and the agent chooses the name.
	maxSlipName = 64
	// nearMissTries bounds the rules of one host that are tried as a near miss.
	nearMissTries = 8
)

// nearMiss returns an allowed target that the user may have taken for this site: the same host on another port or
// scheme, with or without www., the names below it, or a name one slip away.
func (p *Policy) nearMiss(s site) string {
	own := p.tiers[0]
	v := own.view(s)
	groups := v.addresses
	if s.name != "" {
		groups = slices.Concat(v.names, []*group{
			own.names["www."+s.name], own.names[strings.TrimPrefix(s.name, "www.")], own.names["*."+s.name],
		})
	}
	if text := p.firstOpen(groups); text != "" || s.name == "" || len(s.name) > maxSlipName {
		return text
	}
	return p.firstOpen(own.slips(s.name))
}

// firstOpen returns the first target of the groups that is not cancelled by a deny or a ceiling.
func (p *Policy) firstOpen(groups []*group) string {
	strict := &Policy{slices.Clone(p.tiers)}
	strict.tiers[0].audit = false
	for _, g := range groups {
		if g == nil || g.rules[0].host.kind == hostAny {
			continue
		}
		for _, r := range g.rules[:min(len(g.rules), nearMissTries)] {
			if r.action == Deny {
				continue
			}
			proto, port := r.examplePort()
			if reachOf(strict.views(r.exampleSite()), proto, port).open() {
				return r.String()
			}
		}
	}
	return ""
}

// slips returns the groups for names that differ from name by one character, or by a swap of two.
func (s *set) slips(name string) []*group {
	var groups []*group
	var key []byte
	try := func(before, middle, after string) {
		key = append(append(append(key[:0], before...), middle...), after...)
		if g := s.names[string(key)]; g != nil && string(key) != name {
			groups = append(groups, g)
		}
	}
	const alphabet = nameAlphabet + "."
	for i := range len(name) + 1 {
		for c := range len(alphabet) {
			try(name[:i], alphabet[c:c+1], name[i:])
			if i < len(name) {
				try(name[:i], alphabet[c:c+1], name[i+1:])
			}
		}
		if i < len(name) {
			try(name[:i], "", name[i+1:])
		}
		if i+1 < len(name) {
			try(name[:i], name[i+1:i+2]+name[i:i+1], name[i+2:])
		}
	}
	return groups
}
