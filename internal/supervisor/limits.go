package supervisor

import "golang.org/x/sys/unix"

// wantedFiles has room for a gate at its limits: 4,096 clients, their origins, and as many held bodies.
const wantedFiles = 1 << 16

// liftLimits frees the supervisor of the resource limits that its caller meant for the command, which gets them from
// the caller itself. The daemon's limits are meant for supervisors, so under it only that on open files is raised.
func liftLimits(underDaemon bool) {
	raise(unix.RLIMIT_NOFILE, wantedFiles)
	if !underDaemon {
		for _, resource := range []int{unix.RLIMIT_CPU, unix.RLIMIT_FSIZE, unix.RLIMIT_DATA, unix.RLIMIT_AS, unix.RLIMIT_NPROC} {
			raise(resource, unix.RLIM_INFINITY)
		}
	}
}

// growFileTable has the kernel make room for more descriptors than a start needs. The table begins with 64, and in a
// process with threads whoever outgrows it waits for an RCU grace period, often 10 ms.
func growFileTable() {
	if fd, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, 255); err == nil {
		unix.Close(fd)
	}
}

// raise goes as far as the hard limit where root lacks CAP_SYS_RESOURCE, as in many containers.
func raise(resource int, wanted uint64) {
	var now unix.Rlimit
	if unix.Getrlimit(resource, &now) != nil || now.Cur >= wanted {
		return
	}
	if unix.Setrlimit(resource, &unix.Rlimit{Cur: wanted, Max: max(wanted, now.Max)}) != nil {
		_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: now.Max, Max: now.Max}) // the gate makes do with what there is
	}
}
