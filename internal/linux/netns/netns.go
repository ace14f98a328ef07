// Package netns opens and joins the network namespace of another process, such as a container's.
package netns

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"
)

const largestFile = 32 << 20

// A Network is a network namespace, with the files by which its programs resolve names.
type Network struct {
	Namespace         *os.File
	ResolvConf, Hosts []byte
}

// Open opens a network namespace by a path such as /proc/PID/ns/net or /run/netns/NAME.
func Open(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if kind, err := unix.IoctlRetInt(int(f.Fd()), unix.NS_GET_NSTYPE); err != nil || kind != unix.CLONE_NEWNET {
		f.Close()
		return nil, fmt.Errorf("%s is not a network namespace", path)
	}
	return f, nil
}

// Join moves every thread of this process into a namespace. Sockets that are open stay where they were made.
func Join(namespace *os.File) error {
	_, _, errno := psx.Syscall3(unix.SYS_SETNS, namespace.Fd(), unix.CLONE_NEWNET, 0)
	runtime.KeepAlive(namespace)
	if errno != 0 {
		return fmt.Errorf("join the network namespace: %w", errno)
	}
	return nil
}

// ReadIn is Read for a file as a process with that root directory, such as /proc/PID/root, sees it. That process may
// be hostile, so no link leads out of its root.
func ReadIn(root, name string) ([]byte, error) {
	dir, err := unix.Open(root, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open %s: %s", root, err.Error()) // not wrapped: a process that has gone is no missing file
	}
	defer unix.Close(dir)
	return read(dir, name, unix.RESOLVE_IN_ROOT|unix.RESOLVE_NO_MAGICLINKS)
}

// Read returns one of a resolver's files. It opens nothing but a regular file.
func Read(path string) ([]byte, error) { return read(unix.AT_FDCWD, path, 0) }

func read(dir int, name string, resolve uint64) ([]byte, error) {
	fd, err := unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: resolve})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG || st.Size > largestFile {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", name, largestFile>>20)
	}
	f, err := os.Open(fmt.Sprint("/proc/self/fd/", fd))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, st.Size))
}
