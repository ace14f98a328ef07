package loader

import (
	"errors"
	"net/netip"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"agentwall/events"
	"agentwall/policy"
)

// A Usage is traffic between one process and one destination. Bytes are those of TCP's or UDP's payload, give or take
// the one that a FIN counts for. Of datagrams only Sent is known. What the hooks redirect to the Services is left out.
type Usage struct {
	Proto policy.Proto
	Dest  netip.AddrPort // zero for traffic to more destinations at once than the kernel has room for
	Name  string         // the TLS server name, where the hooks had to check one
	events.Process
	Connections, Sent, Received uint64
}

// A meter remembers how much of the kernel's counts has been passed on.
type meter struct {
	missing error // why the hook that counts TCP is not attached

	mu       sync.Mutex
	ended    map[wallUsageKey]wallUsage // the kernel's entries, as they were last read
	unplaced wallUsage
	advanced map[wallUsageKey]wallUsage // passed on from open connections, which the kernel will add once they end
}

func (u wallUsage) plus(v wallUsage) wallUsage {
	v.Connections, v.Sent, v.Received = u.Connections+v.Connections, u.Sent+v.Sent, u.Received+v.Received
	return v
}

// beyond returns what u has more than v.
func (u wallUsage) beyond(v wallUsage) wallUsage {
	u.Connections -= min(u.Connections, v.Connections)
	u.Sent -= min(u.Sent, v.Sent)
	u.Received -= min(u.Received, v.Received)
	return u
}

func (u wallUsage) empty() bool { return u.Connections|u.Sent|u.Received == 0 }

// Usage returns the traffic since the last call, that of open connections included. It needs Config.Meter. Call it every
// few seconds, which frees the kernel's entries. With an error, what it returns is part of the traffic.
func (h *Hooks) Usage() ([]Usage, error) {
	m := &h.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	// In this order, a connection that ends meanwhile is missed until the next call, and never seen twice.
	ended := h.endedUsage()
	known, err := h.openUsage()
	for key, usage := range ended {
		known[key] = known[key].plus(usage)
	}
	if m.advanced == nil {
		m.advanced = map[wallUsageKey]wallUsage{}
	}
	var all []Usage
	for key, usage := range known {
		fresh := usage.beyond(m.advanced[key])
		if m.advanced[key] = m.advanced[key].plus(fresh).beyond(ended[key]); m.advanced[key].empty() {
			delete(m.advanced, key)
		}
		if !fresh.empty() {
			all = append(all, Usage{
				Proto: key.Dest.proto(), Dest: key.Dest.addrPort(), Name: h.names.text(key.Name),
				Process:     events.Process{PID: int(key.Pid), Comm: unix.ByteSliceToString(fresh.Comm[:])},
				Connections: fresh.Connections, Sent: fresh.Sent, Received: fresh.Received,
			})
		}
	}
	var unplaced wallUsage
	if h.objects.Unplaced.Get(&unplaced) == nil && unplaced != m.unplaced {
		fresh := unplaced.beyond(m.unplaced)
		all = append(all, Usage{Connections: fresh.Connections, Sent: fresh.Sent, Received: fresh.Received})
		m.unplaced = unplaced
	}
	return all, errors.Join(m.missing, err)
}

// endedUsage returns what datagrams and ended connections have added since the last call.
func (h *Hooks) endedUsage() map[wallUsageKey]wallUsage {
	var (
		key   wallUsageKey
		usage wallUsage
	)
	read, fresh := map[wallUsageKey]wallUsage{}, map[wallUsageKey]wallUsage{}
	for entries := h.objects.AwUsage.Iterate(); entries.Next(&key, &usage); {
		read[key] = usage
	}
	for key, usage := range read {
		before := h.meter.ended[key]
		// Only idle entries go: deleting a busy one would lose what is being added to it.
		if usage == before && h.objects.AwUsage.LookupAndDelete(&key, &usage) == nil {
			delete(read, key)
		}
		fresh[key] = usage.beyond(before)
	}
	h.meter.ended = read
	return fresh
}

// openUsage returns all that the open connections have carried. One whose server name is not yet known has to wait.
func (h *Hooks) openUsage() (map[wallUsageKey]wallUsage, error) {
	open := map[wallUsageKey]wallUsage{}
	var count uint64
	if err := h.objects.MeteredConnections.Get(&count); err != nil || count == 0 {
		return open, err
	}
	connections, err := h.diag.connections(unix.IPPROTO_TCP, h.objects.AwFlows.FD())
	for _, c := range connections {
		if c.flow.Metered == 0 || c.flow.state() != wallFlowStateFLOW_OPEN {
			continue
		}
		var info unix.TCPInfo
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)), c.info)
		key := wallUsageKey{Dest: c.flow.Asked, Pid: c.flow.Pid, Name: c.flow.Name}
		open[key] = open[key].plus(wallUsage{Connections: 1, Sent: max(info.Bytes_acked, 1) - 1, Received: info.Bytes_received, Comm: c.flow.Comm})
	}
	return open, err
}
