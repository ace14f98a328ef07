package enforcer

import (
	"bytes"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"agentwall/events"
)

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
