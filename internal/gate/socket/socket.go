// Package socket is what the gate does with a TCP socket beyond reading and writing it.
package socket

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// CloseWrite tells the peer that nothing more will be sent, if the stream can.
func CloseWrite(stream io.Writer) {
	if half, ok := stream.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // the peer is gone, which the next read shows
	}
}

// polled reports whether poll(2) has one of these events, or an error, for a socket.
func polled(fd uintptr, events int16) bool {
	fds := []unix.PollFd{{Fd: int32(fd), Events: events}}
	for {
		if n, err := unix.Poll(fds, 0); err != unix.EINTR {
			return n > 0
		}
	}
}

// control calls f with the socket's descriptor, unless it has been closed.
func control(tcp *net.TCPConn, f func(fd int)) {
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

// Readable reports whether a read would return at once, with data, an end or an error.
func Readable(tcp *net.TCPConn) bool {
	readable := true
	control(tcp, func(fd int) { readable = polled(uintptr(fd), unix.POLLIN|unix.POLLRDHUP) })
	return readable
}

// PeerReadAll reports whether a peer that is closing had read all that was sent to it. One that closes a socket with
// data in it sends a reset, and one that closes it before the data arrives never acknowledges that.
func PeerReadAll(tcp *net.TCPConn) bool {
	_ = tcp.SetReadDeadline(time.Now().Add(time.Second)) // under TLS, the goodbye comes before the close
	if _, err := tcp.Read(make([]byte, 1)); IsFailure(err) {
		return false
	}
	unacknowledged := 1
	control(tcp, func(fd int) { unacknowledged, _ = unix.IoctlGetInt(fd, unix.SIOCOUTQ) })
	return unacknowledged == 0
}

// IsFailure reports whether err says that a connection was reset, cut or given up.
func IsFailure(err error) bool {
	return errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ETIMEDOUT) || errors.Is(err, net.ErrClosed)
}

// await blocks until the socket has one of these events, without reading from it. It returns false if a read
// deadline, or Close, came first.
func await(tcp *net.TCPConn, events int16) bool {
	raw, err := tcp.SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool { return polled(fd, events) }) == nil
}

// A Watch waits in the background for an event on a socket. Nothing else may read the socket until it is stopped.
type Watch struct {
	tcp   *net.TCPConn
	Fired chan struct{} // closed on the event
	Done  chan struct{} // closed when the watch has ended, either way
}

// StartWatch waits for one of the events of poll(2), and then closes fired.
func StartWatch(tcp *net.TCPConn, events int16, fired chan struct{}) *Watch {
	w := &Watch{tcp: tcp, Fired: fired, Done: make(chan struct{})}
	go func() {
		defer close(w.Done)
		if await(tcp, events) {
			close(w.Fired)
		}
	}()
	return w
}

// Stop ends the watch, and leaves the socket with no read deadline.
func (w *Watch) Stop() {
	_ = w.tcp.SetReadDeadline(time.Unix(1, 0))
	<-w.Done
	_ = w.tcp.SetReadDeadline(time.Time{})
}

// AddrPort returns a TCP address, with an IPv4-mapped one as IPv4.
func AddrPort(addr net.Addr) netip.AddrPort {
	tcp, _ := addr.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}
