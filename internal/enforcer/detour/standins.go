package detour

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"sync"
)

// Stand-ins come from the middle of 198.18.0.0/15. Some VPNs answer from its bottom, and synthetic addresses come from
// its top.
const (
	firstStandIn = 198<<24 | 18<<16 | 128<<8
	mostStandIns = 1 << 16
	reserved     = 1 << 12 // for the names that a rule spells out
)

// standIns gives each name one address for the life of the wall. An address that passed to another name would lend it
// the ports of the first.
type standIns struct {
	mu     sync.Mutex
	names  []string
	byName map[string]netip.Addr
}

// StandIn returns the one address that stands for a name. spelled says that the name has rules of its own.
func (d *Detour) StandIn(name string, spelled bool) ([]netip.Addr, error) {
	s := &d.standIns
	s.mu.Lock()
	defer s.mu.Unlock()
	addr, ok := s.byName[name]
	if ok {
		return []netip.Addr{addr}, nil
	}
	if len(s.names) == mostStandIns || len(s.names) >= mostStandIns-reserved && !spelled {
		return nil, errors.New("too many names have gone by the proxy")
	}
	if s.byName == nil {
		s.byName = map[string]netip.Addr{}
	}
	addr = netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, firstStandIn+uint32(len(s.names)))))
	s.names, s.byName[name] = append(s.names, name), addr
	return []netip.Addr{addr}, nil
}

// HasStandIn reports whether a name has gone by the proxy.
func (d *Detour) HasStandIn(name string) bool {
	d.standIns.mu.Lock()
	defer d.standIns.mu.Unlock()
	return d.standIns.byName[name].IsValid()
}

// Behind reports whether an address is set aside for stand-ins, and returns the name that it stands for, if any yet.
func (d *Detour) Behind(addr netip.Addr) (name string, ok bool) {
	if addr = addr.Unmap(); !d.Active() || !addr.Is4() {
		return "", false
	}
	i := binary.BigEndian.Uint32(addr.AsSlice()) - firstStandIn
	d.standIns.mu.Lock()
	defer d.standIns.mu.Unlock()
	if uint64(i) < uint64(len(d.standIns.names)) {
		name = d.standIns.names[i]
	}
	return name, i < mostStandIns
}
