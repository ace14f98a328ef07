package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// batch is the kernel's limit on descriptors in one control message (SCM_MAX_FD).
const batch = 253

// A Conn carries Messages over a unix stream socket. Its methods are safe for concurrent use.
//
// A deadline that passes between two messages does no harm. An error in the middle of one ends that direction for good.
type Conn struct {
	sock               *net.UnixConn
	maxBytes, maxFiles atomic.Int64

	sending sync.Mutex
	sendErr error

	receiving  sync.Mutex
	receiveErr error
}

// NewConn takes over sock.
func NewConn(sock *net.UnixConn) *Conn {
	c := &Conn{sock: sock}
	c.SetLimit(MaxBytes, MaxFiles)
	return c
}

// FileConn makes a Conn from a close-on-exec duplicate of f. The caller still closes f.
func FileConn(f *os.File) (*Conn, error) {
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, fmt.Errorf("control connection: %w", err)
	}
	sock, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, errors.New("control connection: not a unix socket")
	}
	return NewConn(sock), nil
}

// Dial connects to the socket at path, or to an abstract one if path starts with "@".
func Dial(path string) (*Conn, error) {
	// A full backlog fails a non-blocking connect at once, so a burst of clients has to try again.
	for wait := time.Millisecond; ; wait *= 2 {
		sock, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path, Net: "unix"})
		if err == nil {
			return NewConn(sock), nil
		}
		if !errors.Is(err, unix.EAGAIN) || wait > 2*time.Second {
			return nil, err
		}
		time.Sleep(wait)
	}
}

// SetLimit bounds each message that Receive accepts from now on.
func (c *Conn) SetLimit(bytes, files int) {
	c.maxBytes.Store(int64(bytes))
	c.maxFiles.Store(int64(files))
}

// SetDeadline sets the deadline of both directions.
func (c *Conn) SetDeadline(t time.Time) error { return c.sock.SetDeadline(t) }

// SetReadDeadline sets the deadline of Receive.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.sock.SetReadDeadline(t) }

// SetWriteDeadline sets the deadline of Send.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.sock.SetWriteDeadline(t) }

// Close interrupts Send and Receive. The peer sees the end once every duplicate of the socket is closed.
func (c *Conn) Close() error { return c.sock.Close() }

// File returns a duplicate of the socket, to hand to another process. A Conn never reads past the message it returns.
func (c *Conn) File() (*os.File, error) { return c.sock.File() }

// Send writes m whole. The caller keeps m.Files, whose flags are left as they are.
func (c *Conn) Send(m Message) error {
	m.Version = m.version()
	body, err := json.Marshal(m)
	if err != nil {
		return fmt.Errorf("encode control message: %w", err)
	}
	if len(body) > MaxBytes || len(m.Files) > MaxFiles {
		return fmt.Errorf("a control message of %d bytes and %d descriptors is over the limit of %d and %d",
			len(body), len(m.Files), MaxBytes, MaxFiles)
	}
	fds, err := descriptors(m.Files)
	if err != nil {
		return err
	}
	defer runtime.KeepAlive(m.Files)

	c.sending.Lock()
	defer c.sending.Unlock()
	if c.sendErr != nil {
		return c.sendErr
	}
	h := newHeader(len(body), len(fds))
	first := net.Buffers{h[:]}
	if len(fds) == 0 {
		first = append(first, body)
	}
	n, err := first.WriteTo(c.sock)
	if err == nil && len(fds) > 0 {
		err = c.sendRest(fds, body)
	}
	if err != nil && n > 0 {
		c.sendErr = err
		_ = c.sock.CloseWrite() // or the peer would wait for the rest
	}
	return err
}

// sendRest writes one zero byte for each batch of descriptors, and then the body.
func (c *Conn) sendRest(fds []int, body []byte) error {
	for some := range slices.Chunk(fds, batch) {
		if _, _, err := c.sock.WriteMsgUnix([]byte{0}, unix.UnixRights(some...), nil); err != nil {
			return err
		}
	}
	_, err := c.sock.Write(body)
	return err
}

// descriptors avoids File.Fd, which may clear O_NONBLOCK for every process that shares the file.
func descriptors(files []*os.File) ([]int, error) {
	fds := make([]int, len(files))
	for i, f := range files {
		raw, err := f.SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) { fds[i] = int(fd) })
		}
		if err != nil {
			return nil, fmt.Errorf("send file %d: %w", i, err)
		}
	}
	return fds, nil
}

// Await waits until a message has begun to arrive, and checks and returns its size without consuming any of it.
func (c *Conn) Await() (size int, err error) {
	raw, err := c.sock.SyscallConn()
	if err != nil {
		return 0, err
	}
	var (
		h       header
		n       int
		peekErr error
	)
	err = raw.Read(func(fd uintptr) (done bool) {
		n, _, peekErr = unix.Recvfrom(int(fd), h[:], unix.MSG_PEEK)
		return !errors.Is(peekErr, unix.EAGAIN) && (n <= 0 || n == len(h))
	})
	switch {
	case err != nil:
		return 0, err
	case peekErr != nil:
		return 0, peekErr
	case n == 0:
		return 0, io.EOF
	}
	size, _, err = h.parse(c.maxBytes.Load(), c.maxFiles.Load())
	return size, err
}

// Receive reads the next message. Its files are close-on-exec, and every FileIndex in it is in range. A kind of
// message that this version does not know has no field set.
//
// The error is io.EOF where the peer closed between messages, and a *failure.Error, fit to send back, where the peer's
// protocol is newer.
func (c *Conn) Receive() (Message, error) {
	c.receiving.Lock()
	defer c.receiving.Unlock()
	if c.receiveErr != nil {
		return Message{}, c.receiveErr
	}
	var h header
	if n, err := io.ReadFull(c.sock, h[:]); err != nil {
		if n > 0 {
			c.receiveErr = err
		}
		return Message{}, err
	}
	m, err := c.receiveRest(h)
	c.receiveErr = err
	return m, err
}

func (c *Conn) receiveRest(h header) (m Message, err error) {
	size, count, err := h.parse(c.maxBytes.Load(), c.maxFiles.Load())
	if err != nil {
		return Message{}, err
	}
	var fds []int
	defer func() {
		if err != nil {
			for _, fd := range fds {
				unix.Close(fd)
			}
		}
	}()
	for len(fds) < count {
		some, err := c.receiveBatch(min(batch, count-len(fds)))
		fds = append(fds, some...)
		if err != nil {
			return Message{}, err
		}
	}
	// Descriptors sent with any other byte are dropped by the kernel, since a plain read has no room for them.
	body, err := readBody(c.sock, size)
	if err != nil {
		return Message{}, err
	}
	if m, err = decode(body, count); err != nil {
		return Message{}, err
	}
	for _, fd := range fds {
		m.Files = append(m.Files, os.NewFile(uintptr(fd), "received file"))
	}
	return m, nil
}

// receiveBatch returns whatever descriptors arrived, even with an error.
func (c *Conn) receiveBatch(want int) (fds []int, err error) {
	oob := make([]byte, unix.CmsgSpace(4*want))
	n, oobn, flags, _, err := c.sock.ReadMsgUnix(make([]byte, 1), oob)
	if err != nil {
		return nil, cutShort(err)
	}
	messages, err := unix.ParseSocketControlMessage(oob[:oobn])
	for i := range messages {
		if rights, err := unix.ParseUnixRights(&messages[i]); err == nil {
			fds = append(fds, rights...)
		}
	}
	switch {
	case err != nil:
		return fds, fmt.Errorf("%w: %w", ErrMalformed, err)
	case n == 0:
		return fds, io.ErrUnexpectedEOF
	case flags&unix.MSG_CTRUNC != 0 && len(fds) < want:
		return fds, fmt.Errorf("only %d of %d descriptors fitted; raise the limit on open files", len(fds), want)
	case flags&unix.MSG_CTRUNC != 0 || len(fds) != want:
		return fds, fmt.Errorf("%w: not the %d descriptors that it announced", ErrMalformed, want)
	}
	return fds, nil
}

// Call sends a request and waits for its Reply. A refusal is returned as a *failure.Error.
func (c *Conn) Call(request Message) (*Reply, error) {
	// A peer that refuses us may close before it reads; its reason is still there to be received.
	sendErr := c.Send(request)
	if sendErr != nil && !errors.Is(sendErr, unix.EPIPE) && !errors.Is(sendErr, unix.ECONNRESET) {
		return nil, sendErr
	}
	m, err := c.Receive()
	switch {
	case err != nil:
		return nil, fmt.Errorf("no answer: %w", err)
	case m.Failure != nil:
		return nil, m.Failure
	case m.Reply == nil:
		return nil, fmt.Errorf("%w: not a reply", ErrMalformed)
	}
	return m.Reply, nil
}
