package jail

import (
	"fmt"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The child of a fork has one thread of a runtime that expects many, so it may not allocate, grow its stack or handle a
// signal. It runs a script that was written beforehand.

// A step is one system call. If it fails the child gives up, unless what is empty.
type step struct {
	what string
	trap uintptr
	args [5]uintptr
}

type script struct {
	steps      []step
	candidates []uintptr // the paths that the command's name may stand for
	shellArgv  []uintptr
	argv, env  uintptr
	shell      uintptr
	// channel is the child's end of a socket to init. A byte on it lets the child exec, and a childError is the answer if
	// it could not.
	channel    uintptr
	childError childError
	pins       runtime.Pinner
}

// A childError says which step failed; one past the last is exec.
type childError struct {
	Step, Errno uint32
}

// address returns p as a system call's argument, valid until the script's pins are released.
func address[T any](s *script, p *T) uintptr {
	if p != nil {
		s.pins.Pin(p)
	}
	return uintptr(unsafe.Pointer(p))
}

func (s *script) text(t string) uintptr { return address(s, &append([]byte(t), 0)[0]) }

// vector returns a list of addresses with a null after it.
func (s *script) vector(list []uintptr) uintptr {
	return address(s, &append(list[:len(list):len(list)], 0)[0])
}

func (s *script) add(what string, trap uintptr, args ...uintptr) {
	next := step{what: what, trap: trap}
	copy(next.args[:], args)
	s.steps = append(s.steps, next)
}

// cloneArgs is struct clone_args as far as set_tid_size.
type cloneArgs struct {
	_          [4]uint64 // flags, pidfd, child_tid, parent_tid
	exitSignal uint64
	_          [3]uint64 // stack, stack_size, tls
	setTID     uint64
	setTIDSize uint64
}

// fork runs the script in a child that has the same id in init's PID namespace as in the supervisor's: the first free
// one that it finds from pid on. The calling thread must be locked.
func (s *script) fork(pid int) (int, error) {
	const (
		lowest = 301 // where the kernel, too, starts again
		stride = 7   // faster than a burst of other processes
		tries  = 1 << 14
	)
	ids := new([2]int32)
	args := address(s, &cloneArgs{exitSignal: uint64(unix.SIGCHLD), setTID: uint64(address(s, ids)), setTIDSize: 2})
	var all, former unix.Sigset_t
	all.Val[0] = ^uint64(0)
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &former); err != nil {
		return 0, err
	}
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &former, nil) }()

	var errno syscall.Errno
	for range tries {
		ids[0], ids[1] = int32(pid), int32(pid)
		switch errno = s.clone(args); {
		case errno == 0:
			return pid, nil
		case errno == unix.EEXIST:
			pid += stride
		case errno == unix.EINVAL && pid > lowest: // beyond pid_max
			pid = lowest
		default:
			return 0, fmt.Errorf("fork the command: %w", errno)
		}
	}
	return 0, fmt.Errorf("find a free process id: %w", errno)
}

// clone returns only in the parent.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) clone(args uintptr) syscall.Errno {
	pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE3, args, unsafe.Sizeof(cloneArgs{}), 0, 0, 0, 0)
	if errno != 0 || pid != 0 {
		return errno
	}
	s.childError.Errno = uint32(s.run())
	_, _, _ = syscall.RawSyscall6(unix.SYS_WRITE, s.channel, uintptr(unsafe.Pointer(&s.childError)), unsafe.Sizeof(s.childError), 0, 0, 0)
	for {
		_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 127, 0, 0, 0, 0, 0)
	}
}

// run takes the steps, waits to be released, and then tries the candidates as execvp(3) does.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *script) run() syscall.Errno {
	for i := range s.steps {
		st := &s.steps[i]
		_, _, errno := syscall.RawSyscall6(st.trap, st.args[0], st.args[1], st.args[2], st.args[3], st.args[4], 0)
		if errno != 0 && st.what != "" {
			return errno
		}
		s.childError.Step++
	}
	if n, _, _ := syscall.RawSyscall6(unix.SYS_READ, s.channel, uintptr(unsafe.Pointer(&s.childError.Errno)), 1, 0, 0, 0); n != 1 {
		return unix.ECANCELED
	}
	result := unix.ENOENT
	for _, path := range s.candidates {
		_, _, errno := syscall.RawSyscall6(unix.SYS_EXECVE, path, s.argv, s.env, 0, 0, 0)
		switch errno {
		case unix.ENOEXEC:
			s.shellArgv[1] = path
			_, _, _ = syscall.RawSyscall6(unix.SYS_EXECVE, s.shell, uintptr(unsafe.Pointer(&s.shellArgv[0])), s.env, 0, 0, 0)
			return errno
		case unix.EACCES:
			// As in a shell, a directory of PATH that cannot be searched does not make a missing command a forbidden one.
			_, _, unseen := syscall.RawSyscall6(unix.SYS_FACCESSAT, ^uintptr(-unix.AT_FDCWD-1), path, unix.F_OK, 0, 0, 0)
			if unseen == 0 || len(s.candidates) == 1 {
				result = errno
			}
		case unix.ENOENT, unix.ENOTDIR, unix.ESTALE, unix.ENODEV, unix.ETIMEDOUT:
		default:
			return errno
		}
	}
	return result
}
