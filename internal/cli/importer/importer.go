// Package importer turns the network settings of Claude Code and sandbox-runtime into a policy.
package importer

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"agentwall/internal/textenc"
	"agentwall/policy"
)

// A Result is a policy, and what could not be put into it.
type Result struct {
	Policy  string   // its closing comments repeat Skipped
	Skipped []string // each names a setting, and says why
}

// settings is either format: sandbox-runtime keeps at the top what Claude Code keeps under "sandbox".
type settings struct {
	Network     *network `json:"network"`
	Permissions *struct {
		Allow []string `json:"allow"`
		Ask   []string `json:"ask"`
		Deny  []string `json:"deny"`
	} `json:"permissions"`
	Sandbox *struct {
		Network *network `json:"network"`
	} `json:"sandbox"`
}

type network struct {
	AllowedDomains   []string `json:"allowedDomains"`
	DeniedDomains    []string `json:"deniedDomains"`
	AllowUnixSockets []string `json:"allowUnixSockets"`
}

// An object is a JSON object whose values are of no interest.
type object map[string]json.RawMessage

// child returns the object under a key, which like encoding/json it matches in any case.
func (o object) child(name string) object {
	var child object
	for key, value := range o {
		if strings.EqualFold(key, name) {
			_ = json.Unmarshal(value, &child) // its type was checked along with the settings
		}
	}
	return child
}

// Import reads the settings file called name. Its error is a *policy.Error.
func Import(name string, data []byte) (Result, error) {
	text := textenc.Decode(data)
	if strings.TrimSpace(text) == "" {
		return Result{}, &policy.Error{File: name, Message: "the file is empty"}
	}
	if strings.ContainsRune(text, 0) {
		return Result{}, &policy.Error{File: name, Message: "the file is not UTF-8 text", Hint: "save the file as UTF-8"}
	}
	var s settings
	var top object
	if err := errors.Join(json.Unmarshal([]byte(text), &s), json.Unmarshal([]byte(text), &top)); err != nil {
		return Result{}, jsonError(name, text, err)
	}
	if s.Network == nil && s.Permissions == nil && s.Sandbox == nil {
		return Result{}, &policy.Error{
			File: name, Message: `the settings have no "permissions", "sandbox" or "network"`,
			Hint: "import reads Claude Code's settings.json, or sandbox-runtime's .srt-settings.json",
		}
	}

	c := converter{seen: map[string]bool{}}
	c.out.WriteString("# Imported by agentwall. Review it, then pass it with --policy.\n")
	c.out.WriteString("# A name with no port is TLS on 443 and HTTP on 80 here. For ssh, add: allow HOST:22\n")
	if s.Permissions != nil || s.Sandbox != nil {
		c.out.WriteString("\n# A wall holds Claude Code itself, and not only its tools.\nuse claude\n")
	}
	if s.Network != nil {
		c.network("network.", s.Network, top.child("network"))
		c.others("", top, "$schema", "network", "permissions", "sandbox")
	}
	if s.Sandbox != nil {
		if s.Sandbox.Network != nil {
			c.network("sandbox.network.", s.Sandbox.Network, top.child("sandbox").child("network"))
		}
		c.others("sandbox.", top.child("sandbox"), "network", "enabled")
	}
	if p := s.Permissions; p != nil {
		c.permissions("permissions.allow", "allow", p.Allow)
		c.permissions("permissions.ask", "ask GET", p.Ask)
		c.permissions("permissions.deny", "deny", p.Deny)
		c.others("permissions.", top.child("permissions"), "allow", "ask", "deny")
	}
	if s.Network == nil {
		c.others("", top, "$schema", "permissions", "sandbox")
	}
	if len(c.skipped) > 0 {
		c.out.WriteString("\n# Not carried over:\n")
	}
	for _, line := range c.skipped {
		c.out.WriteString("#   " + line + "\n")
	}
	return Result{Policy: c.out.String(), Skipped: c.skipped}, nil
}

func jsonError(name, text string, err error) error {
	e := &policy.Error{File: name, Message: err.Error()}
	var offset int64
	if bad, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset, e.Message = bad.Offset, "not valid JSON: "+bad.Error()
		e.Hint = "JSON has no comments, no comma before a closing bracket, and only double quotes"
		if strings.HasPrefix(strings.TrimSpace(text), "```") {
			e.Hint = "remove the Markdown fence around it"
		}
	} else if bad, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[reflect.Kind]string{reflect.Slice: "a list", reflect.String: "a list of strings"}[bad.Type.Kind()]
		if want == "" {
			want = "an object"
		}
		offset, e.Message = bad.Offset, fmt.Sprintf("%s must be %s, but has a JSON %s", strings.TrimSpace("the setting "+bad.Field), want, bad.Value)
	}
	before := text[:min(max(int(offset)-1, 0), len(text))]
	line := 1 + strings.Count(before, "\n")
	column := 1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
	e.File = fmt.Sprintf("%s:%d:%d", name, line, column)
	return e
}

// A converter writes the policy.
type converter struct {
	out     strings.Builder
	section string
	seen    map[string]bool
	skipped []string
}

// printable keeps text from the settings on one short line.
func printable(text string) string {
	if len(text) > 100 {
		text = text[:100] + "..."
	}
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

func (c *converter) skip(what, why string) {
	c.skipped = append(c.skipped, what+": "+why)
}

// rule adds the rule for one entry, provided that the entry is one target and nothing more.
func (c *converter) rule(section, keyword, entry string) {
	entry = strings.TrimSpace(entry)
	what := fmt.Sprintf(`%s "%s"`, section, printable(entry))
	if strings.Contains(entry, "@") && !strings.HasPrefix(entry, "unix:") {
		c.skip(section, "an entry with a user name or password")
		return
	}
	if entry == "" || strings.ContainsAny(entry, ",#$") || strings.ContainsFunc(entry, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }) {
		c.skip(what, "not one host")
		return
	}
	// The home is not known until a run, so the rule keeps its ~.
	p, err := policy.Load(policy.Flag(keyword, entry), policy.Environment([]string{"HOME=/"}))
	if bad, ok := errors.AsType[*policy.Error](err); ok {
		c.skip(what, bad.Message)
		return
	}
	line := p.Lines()[0]
	if strings.HasPrefix(entry, "unix:~") {
		line = keyword + " " + entry
	}
	if c.seen[line] {
		return
	}
	if c.section != section {
		c.section = section
		c.out.WriteString("\n# " + section + "\n")
	}
	c.seen[line] = true
	c.out.WriteString(line + "\n")
}

func (c *converter) network(prefix string, n *network, all object) {
	for _, entry := range n.AllowedDomains {
		c.rule(prefix+"allowedDomains", "allow", entry)
	}
	for _, entry := range n.DeniedDomains {
		c.rule(prefix+"deniedDomains", "deny", entry)
	}
	escape := strings.NewReplacer("%", "%25", " ", "%20", ",", "%2C", "#", "%23", "$", "%24")
	for _, entry := range n.AllowUnixSockets {
		c.rule(prefix+"allowUnixSockets", "allow", "unix:"+escape.Replace(strings.TrimSpace(entry)))
	}
	c.others(prefix, all, "allowedDomains", "deniedDomains", "allowUnixSockets")
}

// permissions carries over the WebFetch rules. Of the others it shows only the tool, since a command may hold a token.
func (c *converter) permissions(section, keyword string, entries []string) {
	others := map[string]int{}
	for _, entry := range entries {
		tool, argument, _ := strings.Cut(strings.TrimSuffix(strings.TrimSpace(entry), ")"), "(")
		kind, domain, _ := strings.Cut(argument, ":")
		switch tool, domain = strings.TrimSpace(tool), strings.TrimSpace(domain); {
		case !strings.EqualFold(tool, "WebFetch"):
			others[printable(tool)]++
		case argument == "" || argument == "*" || domain == "*":
			c.skip(section+" WebFetch", "it is about every host for one tool, and a rule holds for every program in the wall")
		case !strings.EqualFold(strings.TrimSpace(kind), "domain"):
			c.skip(section+" WebFetch", "an entry is not of the form WebFetch(domain:HOST)")
		default:
			c.rule(section, keyword, domain)
		}
	}
	for _, tool := range slices.Sorted(maps.Keys(others)) {
		c.skip(fmt.Sprintf("%s %s (%d)", section, tool, others[tool]), "a wall judges hosts, not tools or files")
	}
}

// others names the settings of an object that are in use and were not read. It never shows their values.
func (c *converter) others(prefix string, all object, read ...string) {
	for _, key := range slices.Sorted(maps.Keys(all)) {
		value := strings.Join(strings.Fields(string(all[key])), "")
		if slices.ContainsFunc(read, func(name string) bool { return strings.EqualFold(name, key) }) ||
			slices.Contains([]string{"false", "null", "[]", "{}"}, value) {
			continue
		}
		c.skip(prefix+printable(key), whyNot(key))
	}
}

func whyNot(key string) string {
	switch strings.ToLower(key) {
	case "filesystem", "additionaldirectories":
		return "a wall guards the network, not files"
	case "allowlocalbinding":
		return "listeners inside a wall always work; for one outside, add: allow localhost:PORT"
	case "allowallunixsockets":
		return "name each socket: allow unix:PATH"
	case "httpproxyport", "socksproxyport", "mitmproxy", "parentproxy":
		return "a wall needs no proxy, and an allowed proxy is a way round it"
	case "excludedcommands", "allowunsandboxedcommands":
		return "no command steps outside a wall, so allow the hosts that it needs"
	case "allowmanageddomainsonly":
		return "an administrator sets a ceiling instead"
	}
	return "a policy has no such setting"
}
