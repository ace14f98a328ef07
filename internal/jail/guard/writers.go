package guard

import (
	"bytes"
	"encoding/binary"
	"path"
	"time"

	"golang.org/x/sys/unix"
)

// A writer is who changed a file. Where several did, the highest counts.
type writer uint8

const (
	unknown writer = iota
	outside
	checkout // a process in the wall that held git's index
	wall
)

// writers tells who has changed what in the marked directories. It asks fanotify, which gives a process the id that it has
// in the reader's PID namespace: for one outside the wall, 0. It goes by a file's name alone, and the caller soon forgets.
type writers struct {
	fd       int // -1 if the kernel has no fanotify
	wanted   func(name string) bool
	byName   map[string]writer
	overflow bool
	indexers [16]int32 // the latest processes to touch an index.lock
	blind    bool      // some directory could not be marked
}

func newWriters(wanted func(name string) bool) *writers {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_NOTIF|unix.FAN_REPORT_DFID_NAME|unix.FAN_NONBLOCK|unix.FAN_CLOEXEC, unix.O_RDONLY)
	if err != nil {
		fd = -1
	}
	return &writers{fd: fd, wanted: wanted, byName: make(map[string]writer), blind: fd < 0}
}

// mark starts to listen to a directory, if it exists.
func (w *writers) mark(dir string) {
	const changes = unix.FAN_CREATE | unix.FAN_DELETE | unix.FAN_MOVE | unix.FAN_MODIFY | unix.FAN_CLOSE_WRITE | unix.FAN_ONDIR | unix.FAN_EVENT_ON_CHILD
	switch unix.FanotifyMark(w.fd, unix.FAN_MARK_ADD|unix.FAN_MARK_ONLYDIR|unix.FAN_MARK_DONT_FOLLOW, changes, unix.AT_FDCWD, dir) {
	case nil, unix.ENOENT, unix.ENOTDIR:
	default:
		w.blind = true
	}
}

// wait returns when there may be news, when stop can be read, or after timeout.
func (w *writers) wait(stop int, timeout time.Duration) {
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(w.fd), Events: unix.POLLIN}, {Fd: int32(stop), Events: unix.POLLIN}}, int(timeout.Milliseconds())+1)
}

// read takes in the events so far, and reports whether any was about a wanted name.
func (w *writers) read() (news bool) {
	var buf [16 << 10]byte
	for range 64 { // a flood must not keep the caller from acting
		size, err := unix.Read(w.fd, buf[:])
		if err != nil || size <= 0 {
			break
		}
		for rest := buf[:size]; len(rest) >= unix.FAN_EVENT_METADATA_LEN; {
			var m unix.FanotifyEventMetadata
			_, _ = binary.Decode(rest, binary.NativeEndian, &m) // there is enough
			news = w.note(m, rest[m.Metadata_len:m.Event_len]) || news
			rest = rest[m.Event_len:]
		}
	}
	return news
}

// note takes one event. info is a struct fanotify_event_info_fid: a header, an fsid and a file handle, and then the name.
func (w *writers) note(m unix.FanotifyEventMetadata, info []byte) bool {
	const handleSizeAt, handleAt = 12, 20
	if m.Mask&unix.FAN_Q_OVERFLOW != 0 || len(info) < handleAt {
		w.overflow = true
		return true
	}
	text, _, _ := bytes.Cut(info[handleAt+binary.NativeEndian.Uint32(info[handleSizeAt:]):], []byte{0})
	name, who := string(text), wall
	switch {
	case m.Pid == 1: // the guard's own work
		return false
	case m.Pid == 0:
		who = outside
	case name == "index.lock" && w.indexers[0] != m.Pid:
		copy(w.indexers[1:], w.indexers[:])
		w.indexers[0] = m.Pid
	}
	for _, pid := range w.indexers {
		if who == wall && pid == m.Pid {
			who = checkout
		}
	}
	if !w.wanted(name) {
		return false
	}
	w.byName[name] = max(w.byName[name], who)
	return true
}

// of returns who changed a file or, failing that, a directory on the way to it.
func (w *writers) of(file string) writer {
	if w.overflow {
		return wall
	}
	for ; file != "/"; file = path.Dir(file) {
		if who := w.byName[path.Base(file)]; who != unknown {
			return who
		}
	}
	return unknown
}

func (w *writers) forget() {
	clear(w.byName)
	w.overflow = false
}
