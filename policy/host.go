package policy

import (
	"net/netip"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

type hostKind uint8

const (
	hostAddress hostKind = iota // an address or a range
	hostLocal                   // the loopback addresses
	hostName                    // a name, perhaps with * within its labels
	hostBelow                   // *.name
	hostTree                    // .name
	hostAny                     // *
)

// A host is the part of a target that says where.
type host struct {
	name   string // with no leading "*." or "."
	prefix netip.Prefix
	kind   hostKind
}

func (h host) isName() bool  { return h.kind >= hostName }
func (h host) isRange() bool { return h.prefix.IsValid() && !h.prefix.IsSingleIP() }
func (h host) isExact() bool { return h.kind == hostName && !strings.Contains(h.name, "*") }

func (h host) String() string {
	switch {
	case h.isRange():
		return h.prefix.String()
	case h.kind == hostAddress:
		return h.prefix.Addr().String()
	case h.kind == hostBelow:
		return "*." + h.name
	case h.kind == hostTree:
		return "." + h.name
	case h.kind == hostAny:
		return "*"
	}
	return h.name
}

func (h host) inURL() string {
	if h.prefix.Addr().Is6() {
		return "[" + h.String() + "]"
	}
	return h.String()
}

// rank orders the hosts that match one name, or one address, by how specific they are.
func (h host) rank() int {
	switch {
	case h.isRange():
		return h.prefix.Bits()
	case !h.isName() || h.isExact():
		return 1 << 30
	case h.kind == hostAny:
		return 0
	}
	rank := (len(h.name) - strings.Count(h.name, "*")) << 1
	if suffix := h.suffix(); suffix != "" {
		rank += (strings.Count(suffix, ".") + 1) << 10
	}
	if h.kind == hostName {
		rank++
	}
	return rank
}

// suffix returns the labels that follow the last wildcard.
func (h host) suffix() string {
	star := strings.LastIndexByte(h.name, '*')
	if star < 0 {
		return h.name
	}
	_, suffix, _ := strings.Cut(h.name[star:], ".")
	return suffix
}

// matches reports whether a name pattern takes in a valid name.
func (h host) matches(name string) bool {
	if h.kind == hostAny {
		return true
	}
	extra := strings.Count(name, ".") - strings.Count(h.name, ".")
	if !h.isName() || extra < 0 || h.kind == hostName && extra > 0 || h.kind == hostBelow && extra == 0 {
		return false
	}
	for range extra {
		_, name, _ = strings.Cut(name, ".")
	}
	return matchGlob(h.name, name, '.')
}

// example returns one name or address that the host takes in.
func (h host) example() string {
	if h.kind == hostAddress {
		return h.prefix.Addr().String()
	}
	return strings.ReplaceAll(strings.TrimPrefix(h.String(), "."), "*", "x")
}

func parseHost(text string) (host, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		switch {
		case addr.Zone() != "":
			return host{}, errorf("an address takes no zone").try("write %s", addr.WithZone(""))
		case unwrap(addr).IsUnspecified():
			return host{}, errorf("%s is not a destination", addr).try("write localhost for this machine, or 0.0.0.0/0 and ::/0 for every address")
		}
		return addressHost(unwrap(addr)), nil
	}
	if text == "*" {
		return host{kind: hostAny}, nil
	}
	h := host{kind: hostName, name: strings.TrimSuffix(text, ".")}
	if rest, ok := strings.CutPrefix(h.name, "**."); ok {
		rest = strings.Trim(quote(rest), `"`)
		return h, errorf("**. means different things in different tools").try("write *.%s for the names below it, or .%s for the apex too", rest, rest)
	}
	if rest, ok := strings.CutPrefix(h.name, "*."); ok {
		h.kind, h.name = hostBelow, rest
	} else if rest, ok := strings.CutPrefix(h.name, "."); ok {
		h.kind, h.name = hostTree, rest
	}
	h.name = toASCII(h.name)
	bad := func(hint string) error {
		return errorf("%s is not a host name or an address", quote(text)).try("%s", hint)
	}
	switch {
	case strings.Contains(h.name, "**"):
		return h, bad("* stays within a label; *.example.com is every name below example.com")
	case strings.Trim(h.name, "0123456789.*-") == "" && strings.ContainsAny(h.name, "0123456789"):
		return h, bad("write an address in full, as 192.0.2.7, or a range as 192.0.2.0/24")
	case strings.ContainsAny(h.name, `"'`):
		return h, bad("leave out the quotes")
	case strings.Contains(h.name, ";"):
		return h, bad("separate targets with commas or blanks")
	case !validName(strings.ReplaceAll(h.name, "*", "x")):
		return h, bad("a name is labels of up to 63 letters, digits, - and _, joined by dots")
	}
	if isLocalName(h.name) {
		if !h.isExact() {
			h.name = "localhost"
		}
		h.kind = hostLocal
	}
	return h, nil
}

// toASCII lowers a name's case and turns its international labels into punycode. It leaves alone a label
// that it cannot convert, for validName to refuse.
func toASCII(name string) string {
	if isASCII(name) {
		return strings.ToLower(name)
	}
	labels := strings.Split(name, ".")
	for i, label := range labels {
		if isASCII(label) {
			labels[i] = strings.ToLower(label)
		} else if ascii, err := idna.Lookup.ToASCII(label); err == nil {
			labels[i] = ascii
		}
	}
	return strings.Join(labels, ".")
}

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(c rune) bool { return c >= utf8.RuneSelf })
}

const nameAlphabet = "abcdefghijklmnopqrstuvwxyz0123456789-_"

// validName reports whether name is a host name in lower case, with no trailing dot. A name that ends in a
// number is not: resolvers read it as an address.
func validName(name string) bool {
	if len(name) > 253 || strings.HasPrefix(name, "-") {
		return false
	}
	var label string
	for label = range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > 63 || strings.TrimLeft(label, nameAlphabet) != "" {
			return false
		}
	}
	return strings.TrimLeft(label, "0123456789") != ""
}

func isLocalName(name string) bool {
	return name == "localhost" || strings.HasSuffix(name, ".localhost")
}
