package rig

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"agentwall/bench/internal/load"
)

// An Entry is one port of one host. Each arm writes it as a rule, by name or by address.
type Entry struct {
	name, addr, proto string
	port              uint16
}

// An Allowlist is what a wall lets through.
type Allowlist []Entry

func originPort(proto string, port uint16) Entry {
	return Entry{load.AllowedName, load.AllowedAddr, proto, port}
}

// Small allows the ports of every workload.
func Small() Allowlist {
	return Allowlist{
		originPort("tcp", load.HTTPSPort), originPort("tcp", load.ConnectPort),
		originPort("tcp", load.BulkPort), originPort("udp", load.UDPPort),
		{load.AnyName, load.AllowedAddr, "tcp", load.HTTPSPort + 1}, // only looked up
	}
}

// Sized has n rules, of which the last allows load.Connect. The rest are never dialled, and no two are neighbours
// that could be merged into a range.
func Sized(n int) Allowlist {
	list := make(Allowlist, 0, n)
	for i := range n - 1 {
		host := 7 * i
		addr := netip.AddrFrom4([4]byte{10, byte(128 + host>>16), byte(host >> 8), byte(host)})
		list = append(list, Entry{fmt.Sprintf("api.site%d.test", i), addr.String(), "tcp", load.HTTPSPort})
	}
	return append(list, originPort("tcp", load.ConnectPort))
}

func (l Allowlist) tcp() Allowlist {
	return slices.DeleteFunc(slices.Clone(l), func(e Entry) bool { return e.proto != "tcp" })
}

func (l Allowlist) join(separator string, format func(Entry) string) string {
	parts := make([]string, len(l))
	for i, e := range l {
		parts[i] = format(e)
	}
	return strings.Join(parts, separator)
}
