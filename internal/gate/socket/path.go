package socket

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// A Path is the way from this machine to the peer of a connection. When the machine joins another network, TCP goes on
// sending from the old address for a quarter of an hour, so the routing table has to be asked. That sends no packet.
type Path struct {
	tcp     *net.TCPConn
	source  netip.Addr // what the routing table gave at first
	checked time.Time
	moved   bool
}

// PathOf returns the path of a connection that has just been made. It is not safe for concurrent use.
func PathOf(tcp *net.TCPConn) Path {
	return Path{tcp: tcp, source: sourceFor(tcp), checked: time.Now()}
}

// sourceFor returns the address from which a new connection to the same peer would come, or none if there is no route.
func sourceFor(tcp *net.TCPConn) netip.Addr {
	udp, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(AddrPort(tcp.RemoteAddr())))
	if err != nil {
		return netip.Addr{}
	}
	defer udp.Close()
	return udp.LocalAddr().(*net.UDPAddr).AddrPort().Addr()
}

// Moved reports whether a new connection would come from another address. With no route at all, it is better to wait.
func (p *Path) Moved() bool {
	const askEvery = 5 * time.Millisecond // a busy connection does not pay for each request
	if time.Since(p.checked) > askEvery {
		now := sourceFor(p.tcp)
		p.moved, p.checked = p.source.IsValid() && now.IsValid() && now != p.source, time.Now()
	}
	return p.moved
}

// Stalled reports whether the same data has been sent again and again, with no answer.
func (p *Path) Stalled() (stalled bool) {
	control(p.tcp, func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		stalled = err == nil && info.Retransmits >= 3
	})
	return stalled
}

// Lost reports whether the machine has moved, and left the connection behind.
func (p *Path) Lost() bool { return p.Moved() && (p.Stalled() || !isLocal(p.source)) }

func isLocal(addr netip.Addr) bool {
	udp, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
	if err == nil {
		udp.Close()
	}
	return !errors.Is(err, unix.EADDRNOTAVAIL)
}
