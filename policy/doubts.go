package policy

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// presetWarnings names the lines that undo what a preset is for.
func (t tier) presetWarnings() []Warning {
	var presets []string
	opening := map[string][]*rule{} // each preset's rules that allow a host
	for _, r := range t.rules {
		if r.preset && r.action != Deny && r.host.isExact() {
			if opening[r.origin.file] == nil {
				presets = append(presets, r.origin.file)
			}
			opening[r.origin.file] = append(opening[r.origin.file], r)
		}
	}
	var warnings []Warning
	for _, preset := range presets {
		var named []*rule
		denies := map[*rule]int{}
		for _, r := range opening[preset] {
			deny, _ := t.rivals(r)
			if denies[deny]++; deny != nil && denies[deny] == len(opening[preset]) && len(opening[preset]) > 1 {
				warnings = append(warnings, warnf(deny.origin, "%q cancels %s: it denies every host that the preset allows", deny.text, preset))
			}
			if wide, effect := t.undoes(r); wide != nil && wide.origin.file != preset && !slices.Contains(named, wide) {
				named = append(named, wide)
				warnings = append(warnings, warnf(wide.origin, "%q cancels the limits of %s on %s: %s", wide.text, preset, r.host, effect))
			}
		}
	}
	return warnings
}

// undoes returns a rule that lets pass what r, a preset's rule for some requests only, is there to keep out.
func (t tier) undoes(r *rule) (wide *rule, effect string) {
	if !r.needsGate() {
		return nil, ""
	}
	if _, whole := t.rivals(r); whole != nil {
		return whole, "every request passes, writes too"
	}
	const ssh = 22
	if a := t.view(r.exampleSite()).access(TCP, ssh, nil); a.raw && r.host.name == "github.com" {
		return a.rule, "a push over ssh passes"
	}
	return nil, ""
}

// fileNameWarnings questions each deny whose target is a valid name, and far more likely a file's.
func (t tier) fileNameWarnings() (warnings []Warning) {
	for _, r := range t.rules {
		if r.action == Deny && r.scheme == schemeBare && r.host.isName() && r.host.looksLikeFile() {
			warnings = append(warnings, warnf(r.origin, "%q denies a domain, not a file; to keep a file from the command, write: hide %s", r.text, r.host))
		}
	}
	return warnings
}

func (h host) looksLikeFile() bool {
	name := h.String()
	if h.kind == hostTree && !strings.Contains(h.name, ".") {
		_, public := publicsuffix.PublicSuffix(h.name)
		private := slices.Contains([]string{
			"corp", "example", "home", "i2p", "internal", "intranet", "invalid", "lan", "local", "localdomain", "onion", "private", "test",
		}, h.name)
		return !public && !private || h.name == "aws"
	}
	return strings.HasPrefix(name, ".env.") || strings.HasPrefix(name, "id_") ||
		slices.Contains([]string{".env", ".json", ".key", ".pem", ".p12", ".toml", ".txt", ".yaml", ".yml", ".tfvars", ".tfstate"}, path.Ext(name))
}
