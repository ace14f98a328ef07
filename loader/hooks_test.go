package loader

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"agentwall/policy"
)

func disconnect(fd int) error {
	var unspecified unix.RawSockaddr
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&unspecified)), unsafe.Sizeof(unspecified)); errno != 0 {
		return errno
	}
	return nil
}

func listenUDP(t *testing.T, addr string) (*net.UDPConn, netip.AddrPort) {
	t.Helper()
	conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(addr), 0)))
	must(t, err)
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { conn.Close() })
	return conn, conn.LocalAddr().(*net.UDPAddr).AddrPort()
}

// carries reports whether a byte written to one end arrives at the other.
func carries(from, to net.Conn) bool {
	_, _ = from.Write([]byte{1}) // what counts is what arrives
	n, _ := to.Read(make([]byte, 1))
	return n == 1
}

func TestAddressRules(t *testing.T) {
	r := newBareRig(t)
	allowed, otherPort, denied := listen(t, "192.0.2.1"), listen(t, "192.0.2.1"), listen(t, "192.0.2.130")
	inRange, v6, v6Denied := listen(t, "192.0.2.129"), listen(t, "2001:db8::1"), listen(t, "2001:db8::2")
	r.raise(Config{Sealed: true}, "allow "+allowed.at.String(), "allow 192.0.2.128/25", "deny 192.0.2.130", "allow ::/0", "deny 2001:db8::2")

	for s, want := range map[*server]bool{allowed: true, otherPort: false, denied: false, inRange: true, v6: true, v6Denied: false} {
		for _, to := range []netip.AddrPort{s.at, netip.AddrPortFrom(netip.AddrFrom16(s.at.Addr().As16()), s.at.Port())} {
			conn, err := r.dial(unix.SOCK_STREAM, to)
			if want && (err != nil || !carries(conn, s.accept())) || !want && !errors.Is(err, unix.EPERM) {
				t.Errorf("%v: allowed %v, error %v", to, want, err)
			}
		}
	}
}

func TestTableOfManyBatches(t *testing.T) {
	r := newBareRig(t)
	var rules []string
	const first = 1000
	for port := first; len(rules) < 3*batchSize; port += 2 {
		rules = append(rules, fmt.Sprint("allow 192.0.2.1:", port))
	}
	r.raise(Config{Sealed: true}, rules...)
	addr := netip.MustParseAddr("192.0.2.1")
	fd := r.socket(addr, unix.SOCK_STREAM)
	defer unix.Close(fd)
	for i := range 2*len(rules) + 2 {
		err := unix.Connect(fd, sockaddr(netip.AddrPortFrom(addr, uint16(first+i))))
		must(t, disconnect(fd))
		if allowed := i%2 == 0 && i < 2*len(rules); errors.Is(err, unix.EPERM) == allowed {
			t.Fatalf("port %d: %v", first+i, err)
		}
	}
}

// Random pins, with overlapping ports and some expired, must give what an obvious model does.
func TestPinsAgainstAModel(t *testing.T) {
	r := newRig(t, Config{Sealed: true})
	addr := netip.MustParseAddr("192.0.2.9")
	fd := r.socket(addr, unix.SOCK_DGRAM)
	defer unix.Close(fd)

	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 2))
		r.replace(nil)
		var open [128]bool
		for i := range 1 + random.IntN(6) {
			first := random.IntN(len(open))
			last := min(first+random.IntN(1<<random.IntN(7)), len(open)-1)
			pin := Pin{Name: fmt.Sprint("n", i), Addr: addr, Until: Now()}
			if live := random.IntN(3) > 0; live {
				pin.Until = Now().Add(time.Hour)
				for port := first; port <= last; port++ {
					open[port] = true
				}
			}
			pin.Grants = []policy.Grant{{Proto: policy.UDP, First: uint16(1000 + first), Last: uint16(1000 + last), Mode: policy.Open}}
			must(t, r.Pin(pin))
		}
		for port, want := range open {
			if err := unix.Sendto(fd, []byte{1}, 0, sockaddr(netip.AddrPortFrom(addr, uint16(1000+port)))); (err == nil) != want {
				t.Fatalf("seed %d, port %d: open %v, error %v", seed, 1000+port, want, err)
			}
		}
	}
}

func TestExpiryNeverCutsButReplaceDoes(t *testing.T) {
	r := newRig(t, Config{Sealed: true})
	s := listen(t, "192.0.2.1")
	pin := s.pin("a.test", policy.Open)
	must(t, r.Pin(pin))
	idle, idleEnd := r.mustDial(unix.SOCK_STREAM, s.at), s.accept()
	busy, busyEnd := r.mustDial(unix.SOCK_STREAM, s.at), s.accept()

	pin.Until = Now()
	r.replace([]Pin{pin})
	if _, err := r.dial(unix.SOCK_STREAM, s.at); !errors.Is(err, unix.EPERM) {
		t.Errorf("a new connection after expiry: %v", err)
	}
	if cut, err := r.Cut(); cut != 0 || err != nil || !carries(busy, busyEnd) {
		t.Fatalf("expiry cut %d connections (%v), or stopped one", cut, err)
	}
	if used, err := r.InUse(); !used[s.at.Addr()] {
		t.Errorf("in use: %v, %v", used, err)
	}

	r.replace(nil)
	if carries(busy, busyEnd) {
		t.Error("a byte left after Replace")
	}
	if cut, err := r.Cut(); cut != 1 || err != nil {
		t.Errorf("cut %d connections (%v), want the idle one", cut, err)
	}
	for _, conn := range []net.Conn{idle, idleEnd} {
		if _, err := conn.Read(make([]byte, 1)); err == nil || os.IsTimeout(err) {
			t.Errorf("the idle connection: %v", err)
		}
	}
}

func TestReplaceCutsOneNameOnASharedAddress(t *testing.T) {
	r := newRig(t, Config{Sealed: true})
	s := listen(t, "192.0.2.1")
	greet := func(name string) (client, server net.Conn) {
		must(t, r.Pin(s.pin(name, policy.TLS)))
		client, server = r.mustDial(unix.SOCK_STREAM, s.at), s.accept()
		hello := records(clientHello(0, serverNames(name)), 16384)
		_, err := client.Write(hello)
		must(t, err)
		_, err = io.ReadFull(server, hello)
		must(t, err)
		return client, server
	}
	kept, keptEnd := greet("kept.test")
	busy, busyEnd := greet("gone.test")
	greet("gone.test")

	r.replace([]Pin{s.pin("kept.test", policy.TLS)})
	if carries(busy, busyEnd) {
		t.Error("a byte left for the name that was taken away")
	}
	if cut, err := r.Cut(); cut != 1 || err != nil || !carries(kept, keptEnd) {
		t.Errorf("cut %d connections (%v), want only the idle one to gone.test", cut, err)
	}
}

func TestFailedReplaceChangesNothing(t *testing.T) {
	r := newBareRig(t)
	before, after := listen(t, "192.0.2.1"), listen(t, "192.0.2.2")
	r.raise(Config{Sealed: true}, "allow 192.0.2.1")
	bad := Pin{Name: "a.test", Addr: after.at.Addr(), Grants: []policy.Grant{{Mode: policy.Open}}}
	if r.Replace(nil, []Pin{after.pin("a.test", policy.Open), bad}) == nil {
		t.Fatal("a pin with no protocol was accepted")
	}
	r.mustDial(unix.SOCK_STREAM, before.at)
	if _, err := r.dial(unix.SOCK_STREAM, after.at); !errors.Is(err, unix.EPERM) {
		t.Errorf("half of the change took effect: %v", err)
	}
}

func TestSyntheticAddress(t *testing.T) {
	r := newRig(t, Config{Sealed: true})
	s := listen(t, "192.0.2.1")
	datagrams, udpAt := listenUDP(t, "192.0.2.1")
	synthetic := netip.MustParseAddr("192.0.2.200")
	pin := s.pin("a.test", policy.Open)
	pin.Addr, pin.Real = synthetic, s.at.Addr()
	pin.Grants = append(pin.Grants, policy.Grant{Proto: policy.UDP, First: udpAt.Port(), Last: udpAt.Port(), Mode: policy.Open})
	must(t, r.Pin(pin))

	asked := netip.AddrPortFrom(synthetic, s.at.Port())
	if conn := r.mustDial(unix.SOCK_STREAM, asked); !carries(conn, s.accept()) || conn.RemoteAddr().String() != asked.String() {
		t.Errorf("connected to %v", conn.RemoteAddr())
	}

	client, asked := r.wrap(r.socket(synthetic, unix.SOCK_DGRAM)).(*net.UDPConn), netip.AddrPortFrom(synthetic, udpAt.Port())
	for range 2 {
		_, err := client.WriteToUDPAddrPort([]byte{1}, asked)
		must(t, err)
		_, from, err := datagrams.ReadFromUDPAddrPort(make([]byte, 1))
		must(t, err)
		_, err = datagrams.WriteToUDPAddrPort([]byte{1}, from)
		must(t, err)
		if _, from, err = client.ReadFromUDPAddrPort(make([]byte, 1)); from != asked {
			t.Errorf("the answer came from %v (%v)", from, err)
		}
	}
}

func TestEachDatagramToOneAddressIsJudged(t *testing.T) {
	for _, addr := range []string{"192.0.2.1", "2001:db8::1"} {
		t.Run(addr, func(t *testing.T) {
			r := newRig(t, Config{Sealed: true}, "allow "+addr)
			server, at := listenUDP(t, addr)
			fd := r.socket(at.Addr(), unix.SOCK_DGRAM)
			defer unix.Close(fd)
			send := func(b byte) error { return unix.Sendto(fd, []byte{b}, 0, sockaddr(at)) }

			must(t, send(1))
			r.replace(nil)
			if err := send(2); !errors.Is(err, unix.EPERM) {
				t.Errorf("once the rule has gone: %v", err)
			}
			r.await(at)
			r.replace(nil, "allow "+addr)
			must(t, send(3))
			for _, want := range []byte{1, 3} {
				got := make([]byte, 1)
				if _, err := server.Read(got); got[0] != want {
					t.Errorf("datagram %d arrived (%v), want %d", got[0], err, want)
				}
			}
		})
	}
}

func TestQueriesReachTheWatcher(t *testing.T) {
	r := newRig(t, Config{Sealed: true})
	for _, watcher := range r.Services().WatcherUDP {
		go func() {
			for query := make([]byte, 2); ; {
				_, from, err := watcher.ReadFromUDPAddrPort(query)
				if err != nil {
					return
				}
				_, ok := r.Sender(policy.UDP, watcher.LocalAddr().(*net.UDPAddr).AddrPort(), from, uint16(query[0])<<8|uint16(query[1]))
				_, _ = watcher.WriteToUDPAddrPort([]byte{query[1], bit(ok)}, from)
			}
		}()
	}
	ask := func(conn net.Conn, servers ...netip.AddrPort) (vouched bool) {
		for i, server := range servers {
			_, err := conn.(*net.UDPConn).WriteToUDPAddrPort([]byte{7, byte(i)}, server)
			must(t, err)
		}
		for range servers {
			answer := make([]byte, 2)
			_, from, err := conn.(*net.UDPConn).ReadFromUDPAddrPort(answer)
			if want := servers[answer[0]]; err != nil || from.Addr().Unmap() != want.Addr().Unmap() || from.Port() != want.Port() {
				t.Errorf("the answer to %v came from %v (%v)", want, from, err)
			}
			vouched = answer[1] == 1
		}
		return vouched
	}
	one, two, six := netip.MustParseAddrPort("192.0.2.53:53"), netip.MustParseAddrPort("127.0.0.53:53"), netip.MustParseAddrPort("[2001:db8::53]:53")
	if !ask(r.wrap(r.socket(one.Addr(), unix.SOCK_DGRAM)), one, two) || !ask(r.wrap(r.socket(six.Addr(), unix.SOCK_DGRAM)), six, one) {
		t.Error("a query from the wall was not vouched for")
	}
	outsider, _ := listenUDP(t, "127.0.0.1")
	if ask(outsider, r.Services().WatcherUDP[0].LocalAddr().(*net.UDPAddr).AddrPort()) {
		t.Error("a query from outside was vouched for")
	}
}

// Once the supervisor is gone the hooks still hold, and whoever binds its ports gets nothing.
func TestHooksOutliveTheirOwner(t *testing.T) {
	r := newBareRig(t)
	allowed, denied, gated := listen(t, "192.0.2.1"), listen(t, "192.0.2.2"), listen(t, "192.0.2.3")
	r.raise(Config{Sealed: true}, "allow 192.0.2.1")
	must(t, r.Pin(gated.pin("a.test", policy.Gate)))
	r.mustDial(unix.SOCK_STREAM, gated.at)
	gate := r.Services().Gate[0].Addr().String()
	r.drain()
	r.Close()

	impostor, err := net.Listen("tcp", gate)
	must(t, err)
	defer impostor.Close()
	r.mustDial(unix.SOCK_STREAM, allowed.at)
	for _, to := range []netip.AddrPort{denied.at, gated.at} {
		if _, err := r.dial(unix.SOCK_STREAM, to); err == nil {
			t.Errorf("connected to %v", to)
		}
	}
	must(t, Detach(r.cgroup))
	r.mustDial(unix.SOCK_STREAM, denied.at)
}

func TestAttachJudgesOlderSocketsAndTakesOver(t *testing.T) {
	r := newBareRig(t)
	allowed, denied := listen(t, "192.0.2.1"), listen(t, "192.0.2.2")
	kept, keptEnd := r.mustDial(unix.SOCK_STREAM, allowed.at), allowed.accept()
	stopped, stoppedEnd := r.mustDial(unix.SOCK_STREAM, denied.at), denied.accept()
	r.raise(Config{}, "allow "+allowed.at.String())
	must(t, stoppedEnd.SetDeadline(time.Now().Add(200*time.Millisecond)))
	if !carries(kept, keptEnd) || carries(stopped, stoppedEnd) {
		t.Error("the older connections were not judged by their destinations")
	}
	r.raise(Config{}, "allow 192.0.2.2")
	r.mustDial(unix.SOCK_STREAM, denied.at)
}

func TestLoopbackListeners(t *testing.T) {
	r := newRig(t, Config{Sealed: true}, "allow 0.0.0.0/0", "allow ::/0")
	for _, loopback := range []string{"127.0.0.1", "::1"} {
		host := listen(t, loopback)
		unspecified := netip.IPv6Unspecified()
		if host.at.Addr().Is4() {
			unspecified = netip.IPv4Unspecified()
		}
		for _, to := range []netip.AddrPort{host.at, netip.AddrPortFrom(unspecified, host.at.Port())} {
			if _, err := r.dial(unix.SOCK_STREAM, to); !errors.Is(err, unix.EPERM) {
				t.Errorf("the host's listener as %v: %v", to, err)
			}
		}
		host.listener.Close()
		if _, err := r.dial(unix.SOCK_STREAM, host.at); !errors.Is(err, unix.ECONNREFUSED) {
			t.Errorf("a closed port: %v", err)
		}

		fd := r.socket(unspecified, unix.SOCK_STREAM)
		must(t, errors.Join(unix.Bind(fd, sockaddr(host.at)), unix.Listen(fd, 8)))
		outside, err := net.Dial("tcp", host.at.String())
		must(t, err)
		must(t, outside.SetDeadline(time.Now().Add(patience)))
		for _, client := range []net.Conn{outside, r.mustDial(unix.SOCK_STREAM, host.at)} {
			accepted, _, err := unix.Accept(fd)
			must(t, err)
			if end := r.wrap(accepted); !carries(client, end) || !carries(end, client) {
				t.Errorf("the wall's own listener on %s does not work", loopback)
			}
			client.Close()
		}
		unix.Close(fd)

		// The host's UDP socket may be answered, and not addressed out of the blue.
		hostUDP, hostAt := listenUDP(t, loopback)
		own := r.wrap(r.socket(unspecified, unix.SOCK_DGRAM)).(*net.UDPConn)
		if _, err := own.WriteToUDPAddrPort([]byte{1}, hostAt); !errors.Is(err, unix.EPERM) {
			t.Errorf("a datagram to the host: %v", err)
		}
		var port int
		must(t, withDescriptor(own, func(fd int) error {
			name, err := unix.Getsockname(fd)
			if v4, ok := name.(*unix.SockaddrInet4); ok {
				port = v4.Port
			} else if v6, ok := name.(*unix.SockaddrInet6); ok {
				port = v6.Port
			}
			return err
		}))
		_, err = hostUDP.WriteToUDPAddrPort([]byte{1}, netip.AddrPortFrom(hostAt.Addr(), uint16(port)))
		must(t, err)
		_, from, err := own.ReadFromUDPAddrPort(make([]byte, 1))
		must(t, err)
		_, err = own.WriteToUDPAddrPort([]byte{1}, from)
		must(t, err)
	}
}

func TestEgressBackstop(t *testing.T) {
	r := newRig(t, Config{Sealed: true}, "allow 192.0.2.1", "allow 2001:db8::1")
	for addr, want := range map[string]error{"192.0.2.1": nil, "192.0.2.2": unix.EPERM} {
		_, at := listenUDP(t, addr)
		// Connecting is only a probe. Control messages take a connected socket through the sendmsg hook.
		conn := r.mustDial(unix.SOCK_DGRAM, at).(*net.UDPConn)
		_, plain := conn.Write([]byte{1})
		withControl := withDescriptor(conn, func(fd int) error {
			return unix.Sendmsg(fd, []byte{1}, unix.PktInfo4(&unix.Inet4Pktinfo{}), nil, 0)
		})
		raw, err := r.trySocket(unix.AF_INET, unix.SOCK_RAW, 253)
		must(t, err)
		for _, err := range []error{plain, withControl, unix.Sendto(raw, []byte{1}, 0, sockaddr(at))} {
			if !errors.Is(err, want) {
				t.Errorf("%s: %v, want %v", addr, err, want)
			}
		}
		unix.Close(raw)
	}

	// A routing header could send an allowed socket's packets by way of any address.
	_, at := listenUDP(t, "2001:db8::1")
	fd := r.socket(at.Addr(), unix.SOCK_DGRAM)
	defer unix.Close(fd)
	must(t, unix.Sendto(fd, []byte{1}, 0, sockaddr(at)))
	header := append(append([]byte{0, 4, 4, 1, 1, 0, 0, 0}, make([]byte, 16)...), netip.MustParseAddr("2001:db8::2").AsSlice()...)
	must(t, unix.SetsockoptString(fd, unix.IPPROTO_IPV6, unix.IPV6_RTHDR, string(header)))
	if err := unix.Sendto(fd, []byte{1}, 0, sockaddr(at)); !errors.Is(err, unix.EPERM) {
		t.Errorf("with a routing header: %v", err)
	}
}

// A source route would put a denied host in the header of a packet whose socket is connected to an allowed one.
func TestIPOptionsAreDropped(t *testing.T) {
	const noOperations = "\x01\x01\x01\x01"
	r := newBareRig(t)
	server := listen(t, "192.0.2.1")
	_, datagrams := listenUDP(t, "192.0.2.1")
	for _, walled := range []bool{false, true} {
		if walled {
			r.raise(Config{Sealed: true}, "allow 192.0.2.1")
		}
		for _, options := range []string{noOperations, "\x01\x83\x07\x04\xc0\x00\x02\x02"} {
			stream, end := r.mustDial(unix.SOCK_STREAM, server.at), server.accept()
			datagram := r.mustDial(unix.SOCK_DGRAM, datagrams)
			for _, conn := range []net.Conn{stream, datagram} {
				must(t, withDescriptor(conn.(syscall.Conn), func(fd int) error {
					return unix.SetsockoptString(fd, unix.IPPROTO_IP, unix.IP_OPTIONS, options)
				}))
			}
			if _, err := datagram.Write([]byte{1}); errors.Is(err, unix.EPERM) != walled {
				t.Errorf("walled %v, options %q: a datagram gave %v", walled, options, err)
			}
			if walled {
				must(t, end.SetDeadline(time.Now().Add(200*time.Millisecond)))
			}
			// Hosts ignore source routes by default, so only the harmless options have a control.
			if (walled || options == noOperations) && carries(stream, end) == walled {
				t.Errorf("walled %v, options %q: a segment got the wrong verdict", walled, options)
			}
		}
	}
}

func TestEveryAttemptIsCounted(t *testing.T) {
	const flood, scan = 20_000, 5000
	r := newRig(t, Config{Sealed: true})
	addr := netip.MustParseAddr("192.0.2.1")
	var senders sync.WaitGroup
	send := func(count int, port func(int) int) {
		fd := r.socket(addr, unix.SOCK_DGRAM)
		senders.Go(func() {
			defer unix.Close(fd)
			for i := range count {
				_ = unix.Sendto(fd, nil, 0, sockaddr(netip.AddrPortFrom(addr, uint16(port(i)))))
			}
		})
	}
	send(flood/2, func(int) int { return 1 })
	send(flood/2, func(int) int { return 1 })
	send(1, func(int) int { return 2 })
	senders.Wait()
	send(scan, func(i int) int { return 1000 + i })
	senders.Wait()

	counts, lines := map[uint16]uint64{}, 0
	for _, report := range r.drained() {
		if report.Dest.Port() == 1 {
			lines++
		}
		if port := report.Dest.Port(); port == 1 || port == 2 {
			counts[port] += report.Count
		} else {
			counts[1000] += report.Count // reported or lost
		}
	}
	if counts[1] != flood || counts[2] != 1 || counts[1000] != scan || lines > 1000 {
		t.Errorf("counted %v, the flood in %d reports", counts, lines)
	}
}

func TestKernelBudgets(t *testing.T) {
	t.Run("connections", func(t *testing.T) {
		r := newRig(t, Config{Sealed: true}, "allow 192.0.2.1")
		s := listen(t, "192.0.2.1")
		must(t, r.SetBudgets(NoLimit, 3))
		first, firstEnd := r.mustDial(unix.SOCK_STREAM, s.at), s.accept()
		r.mustDial(unix.SOCK_STREAM, s.at)
		r.mustDial(unix.SOCK_STREAM, s.at)
		if _, err := r.dial(unix.SOCK_STREAM, s.at); err == nil || r.await(netip.AddrPort{}).Outcome != ConnectionsSpent {
			t.Errorf("the fourth connection: %v", err)
		}
		must(t, firstEnd.SetDeadline(time.Now().Add(200*time.Millisecond)))
		if carries(first, firstEnd) {
			t.Error("a byte left a wall that is shut")
		}
	})
	t.Run("sent", func(t *testing.T) {
		r := newRig(t, Config{Sealed: true}, "allow 192.0.2.1")
		s := listen(t, "192.0.2.1")
		must(t, r.SetBudgets(100_000, NoLimit))
		conn, end := r.mustDial(unix.SOCK_STREAM, s.at), s.accept()
		go conn.Write(make([]byte, 100_000)) //nolint:errcheck // the read below fails if this does
		_, err := io.ReadFull(end, make([]byte, 100_000))
		must(t, err)
		must(t, end.SetDeadline(time.Now().Add(200*time.Millisecond)))
		if carries(conn, end) || r.await(netip.AddrPort{}).Outcome != SentSpent {
			t.Error("the byte after the budget left")
		}
	})
}
