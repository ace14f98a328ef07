package enforcer

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agentwall/events"
)

// ownAddrs knows the host's own addresses. The zero value is ready.
type ownAddrs struct {
	mu    sync.Mutex
	read  time.Time
	addrs map[netip.Addr]bool // nil if they could not be read
}

// has says yes when it cannot tell, which is the stricter answer.
func (o *ownAddrs) has(addr netip.Addr) bool {
	if addr.IsLoopback() || addr.IsMulticast() || addr.IsUnspecified() {
		return false // classes of their own, and all that most hosts files hold: spare the start-up a look
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.addrs == nil || time.Since(o.read) > time.Second {
		list, err := net.InterfaceAddrs()
		if err != nil {
			return true
		}
		o.read, o.addrs = time.Now(), map[netip.Addr]bool{}
		for _, entry := range list {
			if prefix, err := netip.ParsePrefix(entry.String()); err == nil {
				o.addrs[prefix.Addr()] = true
			}
		}
	}
	return o.addrs[addr]
}

// processNames turns the kernel's name for a thread, such as "libuv-worker", into that of its process. The zero
// value is ready.
type processNames struct {
	once    sync.Once
	visible bool // our pids are the kernel's

	mu    sync.Mutex
	known map[events.Process]string // for the counts that arrive after a process has gone
}

func (n *processNames) of(thread events.Process) events.Process {
	const initialPIDNamespace = 0xEFFFFFFC // its inode number, which is fixed
	n.once.Do(func() {
		var namespace unix.Stat_t
		n.visible = unix.Stat("/proc/self/ns/pid", &namespace) == nil && namespace.Ino == initialPIDNamespace
	})
	if !n.visible || thread.PID == 0 {
		return thread
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	name, ok := n.known[thread]
	if !ok {
		name = thread.Comm
		if comm, err := os.ReadFile("/proc/" + strconv.Itoa(thread.PID) + "/comm"); err == nil {
			name = string(bytes.TrimSuffix(comm, []byte("\n")))
		}
		if len(n.known) == 0 || len(n.known) >= 1024 {
			n.known = map[events.Process]string{}
		}
		n.known[thread] = name
	}
	return events.Process{PID: thread.PID, Comm: name}
}
