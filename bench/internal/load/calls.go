package load

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"agentwall/internal/lab"
)

// The workloads here make blocking system calls themselves. Go's poller would add more time than a wall does.

// A socket is a blocking IPv4 socket.
type socket int

func newSocket(kind int) (socket, error) {
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
	return socket(fd), os.NewSyscallError("socket", err)
}

func sockaddr(addr netip.AddrPort) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: addr.Addr().As4(), Port: int(addr.Port())}
}

func (s socket) Read(p []byte) (int, error) {
	for {
		switch n, err := unix.Read(int(s), p); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			return n, nil
		}
	}
}

func (s socket) Write(p []byte) (int, error) { return unix.Write(int(s), p) }

func (s socket) close() { _ = unix.Close(int(s)) }

// reset closes s and leaves no socket in TIME_WAIT, which would slow the rounds that follow.
func (s socket) reset() {
	_ = unix.SetsockoptLinger(int(s), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	s.close()
}

// connects times socket and connect together, since a wall has a hook in each.
func connects(to route) *task {
	var s socket
	addr := sockaddr(to.firstHop(ConnectPort))
	return &task{units: 1, tidy: func() { s.reset() }, step: func() (err error) {
		if s, err = newSocket(unix.SOCK_STREAM); err != nil {
			return err
		}
		if err = unix.Connect(int(s), addr); err == nil {
			err = to.tunnel(s, ConnectPort)
		}
		if err != nil {
			s.close()
		}
		return err
	}}
}

// batch is how many of the cheapest calls make a step, so that reading the clock does not count.
const batch = 100

func batches(s socket, call func() error) *task {
	return &task{units: batch, close: s.close, step: func() error {
		for range batch {
			if err := call(); err != nil {
				return err
			}
		}
		return nil
	}}
}

// datagrams does not connect its socket, so each send passes every hook that a datagram can.
func datagrams(to route) (*task, error) {
	s, err := newSocket(unix.SOCK_DGRAM)
	if err != nil {
		return nil, err
	}
	addr, payload := sockaddr(netip.AddrPortFrom(to.addr, UDPPort)), make([]byte, 64)
	return batches(s, func() error { return unix.Sendto(int(s), payload, 0, addr) }), nil
}

func deniedConnects(to route, ports int) (*task, error) {
	s, err := newSocket(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	addr, n := sockaddr(netip.AddrPortFrom(to.addr, 0)), 0
	return batches(s, func() error {
		addr.Port = 1024 + n%ports
		n++
		switch err := unix.Connect(int(s), addr); {
		case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
			return nil
		case err != nil:
			return fmt.Errorf("a connect was not denied, but failed: %w", err)
		}
		return errors.New("a connect was not denied")
	}), nil
}

var errNoSuchHost = errors.New("no such host")

func lookups(job Job) *task {
	n := 0
	return &task{units: 1, step: func() error {
		n++
		switch job.Work {
		case DNS:
			return resolves(job.Host)
		case FarDNS:
			return resolves(farName)
		case FirstDNS:
			return resolves(fmt.Sprintf("host%d.%s", n, job.Host))
		}
		if _, err := resolve(fmt.Sprintf("host%d.%s", n, job.Host)); !errors.Is(err, errNoSuchHost) {
			return errors.Join(errors.New("a look-up was not denied"), err)
		}
		return nil
	}}
}

func resolves(name string) error {
	_, err := resolve(name)
	return err
}

// resolve asks for one A record as a C library does: from a connected socket of its own.
func resolve(name string) (netip.Addr, error) {
	reply, err := exchange(new(dns.Msg).SetQuestion(name+".", dns.TypeA))
	if err != nil {
		return netip.Addr{}, fmt.Errorf("look up %s: %w", name, err)
	}
	for _, record := range reply.Answer {
		if a, ok := record.(*dns.A); ok {
			return netip.AddrFrom4([4]byte(a.A.To4())), nil
		}
	}
	return netip.Addr{}, fmt.Errorf("look up %s: %w", name, errNoSuchHost)
}

func exchange(query *dns.Msg) (*dns.Msg, error) {
	wire, err := query.Pack()
	if err != nil {
		return nil, err
	}
	s, err := newSocket(unix.SOCK_DGRAM)
	if err != nil {
		return nil, err
	}
	defer s.close()
	if err := unix.SetsockoptTimeval(int(s), unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 30}); err != nil {
		return nil, err
	}
	if err := unix.Connect(int(s), sockaddr(netip.AddrPortFrom(netip.MustParseAddr(lab.Resolver), 53))); err != nil {
		return nil, err
	}
	if _, err := s.Write(wire); err != nil {
		return nil, err
	}
	wire = make([]byte, dns.MinMsgSize)
	n, err := s.Read(wire)
	if err != nil {
		return nil, err
	}
	reply := new(dns.Msg)
	return reply, reply.Unpack(wire[:n])
}
