package loader

import (
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"agentwall/policy"
)

// A Pin opens an address to what one name may do there.
type Pin struct {
	Name string
	// Addr is what clients dial. Where it is a synthetic address, Real is what they then reach; otherwise Real is zero.
	Addr, Real netip.Addr
	Grants     []policy.Grant
	// Until ends the pin for new connections. It never cuts one that is open.
	Until Instant
}

// Pin adds a pin, or makes it last longer. Only Replace takes one away.
func (h *Hooks) Pin(pin Pin) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.writePin(h.table, pin)
}

// Replace puts a policy's table and a set of pins in force, whole or not at all. Nothing more leaves on a
// connection that they do not allow; Cut ends those that are idle.
func (h *Hooks) Replace(entries []policy.Entry, pins []Pin) error {
	h.mu.Lock()
	defer h.mu.Unlock()

	// The generation after a failed attempt is a new one, in case some of that attempt could not be erased.
	h.generations++
	next := newTable(h.generations)
	err := h.writeEntries(next, entries)
	for i := 0; err == nil && i < len(pins); i++ {
		err = h.writePin(next, pins[i])
	}
	if err == nil {
		err = h.objects.Generation.Set(next.generation) // the switch
	}
	if err != nil {
		h.erase(next)
		return err
	}

	old := h.table
	h.table = next
	if len(old.fixed)+len(old.pinned) > 0 {
		awaitPrograms()
		h.erase(old)
		h.names.prune(h.objects.AwNames, next)
	}
	return nil
}

// awaitPrograms returns once no hook can still be reading the last generation.
func awaitPrograms() {
	const membarrierGlobal = 1 // waits for an RCU grace period
	if _, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, membarrierGlobal, 0, 0); errno != 0 {
		time.Sleep(100 * time.Millisecond)
	}
}

// erase ignores errors: an entry of a generation that is not in force costs memory and nothing else.
func (h *Hooks) erase(t *table) {
	for _, key := range t.keys() {
		_ = h.objects.AwGrants.Delete(&key)
	}
}

func (h *Hooks) write(e entry) error {
	if err := h.objects.AwGrants.Put(&e.key, &e.grant); err != nil {
		return fmt.Errorf("write to the kernel's table: %w", err)
	}
	return nil
}

// batchSize is about how many entries one system call writes, in order.
const batchSize = 1024

func (h *Hooks) writeEntries(t *table, entries []policy.Entry) error {
	t.fixed = make([]wallGrantKey, 0, len(entries)+1)
	var grants []wallGrant // for the last keys of t.fixed, which have yet to be written
	flush := func() error {
		_, err := h.objects.AwGrants.BatchUpdate(t.fixed[len(t.fixed)-len(grants):], grants, nil)
		if grants = grants[:0]; err != nil {
			return fmt.Errorf("write to the kernel's table: %w", err)
		}
		return nil
	}
	write := func(key wallGrantKey, grant policy.Grant) error {
		if len(grants) >= batchSize {
			if err := flush(); err != nil {
				return err
			}
		}
		for key := range withPorts(key, grant) {
			t.fixed, grants = append(t.fixed, key), append(grants, newGrant(grant.Mode, Forever))
		}
		return nil
	}

	// IPv4 lives at ::ffff:0:0/96 here, where no IPv6 range may reach it. A rule for 0.0.0.0/0 overwrites this.
	if err := write(t.key(wallTableTABLE_RULES, netip.PrefixFrom(netip.IPv4Unspecified(), 0)), policy.Grant{}); err != nil {
		return err
	}
	for _, e := range entries {
		which, prefix := wallTableTABLE_RULES, e.Prefix
		if e.Localhost {
			which, prefix = wallTableTABLE_LOCALHOST, netip.Prefix{}
		} else if !prefix.IsValid() || e.Proto != 0 && !prefix.IsSingleIP() {
			return fmt.Errorf("the table's entry for %v must be a range of addresses, or one address with ports", prefix)
		}
		if err := write(t.key(which, prefix), e.Grant); err != nil {
			return err
		}
		for _, name := range e.Names {
			table, err := h.names.table(h.objects.AwNames, name)
			if err != nil {
				return err
			}
			if err := write(t.key(table, prefix), e.Grant); err != nil {
				return err
			}
		}
	}
	return flush()
}

func (h *Hooks) writePin(t *table, pin Pin) error {
	extend := func(which wallTable, addr netip.Addr, ports policy.Grant, grant wallGrant) error {
		address := t.key(which, single(addr))
		for key := range withPorts(address, ports) {
			if err := t.extend(address, key, grant, h.write); err != nil {
				return err
			}
		}
		return nil
	}

	for _, ports := range pin.Grants {
		if ports.Proto == 0 {
			return fmt.Errorf("a pin for %s must name its protocol", pin.Name)
		}
		grant := newGrant(ports.Mode, pin.Until)
		if h.config.ReportPassed && ports.Mode == policy.Open && ports.Proto == policy.TCP {
			grant.TlsUntil = grant.OpenUntil // has the server name read, for the report
		}
		// The name goes first, so that no connection is let in ahead of it.
		if grant.TlsUntil != 0 {
			table, err := h.names.table(h.objects.AwNames, pin.Name)
			if err != nil {
				return err
			}
			if err := extend(table, pin.Addr, ports, newGrant(policy.TLS, pin.Until)); err != nil {
				return err
			}
		}
		if pin.Real.IsValid() {
			// A datagram is judged again after it has been mapped back.
			if ports.Proto == policy.UDP {
				if err := extend(wallTableTABLE_PINS, pin.Real, ports, grant); err != nil {
					return err
				}
			}
			grant.Synthetic, grant.Real = 1, toAddr(pin.Real)
		}
		if err := extend(wallTableTABLE_PINS, pin.Addr, ports, grant); err != nil {
			return err
		}
	}
	return nil
}
