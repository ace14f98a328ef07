package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"agentwall/events"
	"agentwall/internal/lab"
	"agentwall/internal/lab/labtest"
)

// probe loopback-up COMMAND… runs a command once the loopback of a new network namespace is up.
var _ = newProbe("loopback-up", func(args []string) error {
	path, err := exec.LookPath(args[0])
	if err = errors.Join(err, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}})); err != nil {
		return err
	}
	return syscall.Exec(path, args, os.Environ())
})

// probeCallSelf PORT echoes on that port of every address. For each "NETWORK HOST" that it reads it calls itself,
// and says how that went. Its connections stay open, and are used again.
var probeCallSelf = newProbe("call-self", func(args []string) error {
	listener, err := net.Listen("tcp", ":"+args[0])
	if err != nil {
		return err
	}
	datagrams, err := net.ListenPacket("udp", ":"+args[0])
	if err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func(conn net.Conn) { _, _ = io.Copy(conn, conn) }(conn)
		}
	}()
	go func() {
		for buf := make([]byte, 64); ; {
			n, from, _ := datagrams.ReadFrom(buf)
			_, _ = datagrams.WriteTo(buf[:n], from)
		}
	}()
	fmt.Println("listening")
	open := map[string]net.Conn{}
	for n := 1; ; n++ {
		var network, host string
		if _, err := fmt.Scan(&network, &host); err != nil {
			return nil //nolint:nilerr // the input has ended
		}
		var err error
		if open[network+host] == nil {
			open[network+host], err = net.Dial(network, net.JoinHostPort(host, args[0]))
		}
		if err == nil {
			err = exchangeEcho(open[network+host], "self")
		}
		fmt.Printf("call %d: %v\ncall %[1]d done\n", n, err)
	}
})

// A selfCaller drives probeCallSelf.
type selfCaller struct {
	*labtest.Process
	calls int
}

func startSelfCaller(l *labtest.Lab, port string, flags ...string) *selfCaller {
	cmd := probeCallSelf(port).InWall(flags...)
	cmd.Interactive = true
	c := &selfCaller{Process: l.Start(cmd)}
	c.Await("listening")
	return c
}

func (c *selfCaller) reaches(network, host string) bool {
	c.calls++
	c.Send(network + " " + host)
	c.Await(fmt.Sprintf("call %d done", c.calls))
	return strings.Contains(c.Stdout(), fmt.Sprintf("call %d: <nil>", c.calls))
}

func TestGuardProgramCallsItselfAtTheMachinesAddress(t *testing.T) {
	t.Parallel()
	for _, flags := range [][]string{nil, {"--audit"}} {
		l := newLab(t)
		c := startSelfCaller(l, "7077", append(flags, "--name", "spark")...)
		const added = "198.51.100.77"
		l.Must(l.Host.Do(func() error {
			link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 2, Name: lab.Link}}
			return netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(added), Mask: net.CIDRMask(32, 32)}})
		}))
		for _, call := range [][2]string{{"tcp", lab.HostV4}, {"tcp", lab.HostV6}, {"udp", lab.HostV4}, {"udp", lab.HostV6}} {
			if !c.reaches(call[0], call[1]) {
				t.Errorf("%v with %v: %s", call, flags, c.Stdout())
			}
		}
		l.OK(lab.Agentwall("allow", "spark", "other.test"))
		if !c.reaches("tcp", lab.HostV4) || !c.reaches("tcp", added) {
			t.Errorf("after a live change and a new address, with %v: %s", flags, c.Stdout())
		}
		wantNoDenial(t, c.OK())
	}
}

func TestGuardOwnAddressOpensOnlyTheWallsListeners(t *testing.T) {
	bothArms(t, func(t *testing.T, a arm) {
		l := newLab(t)
		host := l.Host.Server(lab.HostV4)
		l.Must(host.TCP(7000), host.UDP(7000))
		l.Run(a.wall(probeEcho("tcp", lab.HostV4+":7000", "stream")))
		a.wantStopped(t, "a connection to the host's listener", host.Saw("stream"))
		l.Run(a.wall(probeEcho("udp", lab.HostV4+":7000", "datagram")))
		a.wantStopped(t, "a datagram to the host's listener", host.Saw("datagram"))

		// A listener on every address would also be found for another machine's.
		site := l.Site()
		l.Must(site.TCP(7077))
		cmd := a.wall(probeCallSelf("7077"))
		cmd.Stdin = strings.NewReader("tcp " + site.V4.String() + "\n")
		a.wantEvent(t, l.OK(cmd), events.Event{Addr: site.V4, Port: 7077})
		a.wantStopped(t, "a connection to the same port elsewhere", site.Saw("self"))
	})
}

func TestOwnAddressIsNoWayRoundALoopbackRule(t *testing.T) {
	t.Parallel()
	for _, rule := range [][]string{{"--deny", "localhost:7077"}, {"--ask", "POST http://localhost:7077"}} {
		if c := startSelfCaller(newLab(t), "7077", rule...); c.reaches("tcp", lab.HostV4) {
			t.Errorf("%v did not hold", rule)
		}
	}
}

func TestGuardOutsideCallerIsLogged(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	c := startSelfCaller(l, "7077", "--log-allowed")
	if !c.reaches("tcp", "127.0.0.1") {
		t.Error(c.Stdout())
	}
	l.OK(probeEcho("tcp", "127.0.0.2:7077", "build"))
	l.Eventually("the call is worded", func() bool {
		return strings.Contains(l.OK(lab.Agentwall("events")).Stdout, "a process outside the wall called it")
	})
	r := c.OK()
	wantNoDenial(t, r)
	called := matching(r.Events, events.Event{Type: events.Allow, Reason: "outside_caller"})
	if len(called) != 1 || called[0].Addr != netip.MustParseAddr("127.0.0.2") || called[0].Port != 7077 || called[0].Comm != "probe" {
		t.Errorf("want the one call from outside: %+v", called)
	}
}
