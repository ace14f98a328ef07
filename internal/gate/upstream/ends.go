package upstream

import (
	"net/netip"

	"agentwall/internal/gate/socket"
)

// Ends returns the addresses of the connection's two sockets.
func (c *Conn) Ends() (local, remote netip.AddrPort) {
	return socket.AddrPort(c.tcp.LocalAddr()), socket.AddrPort(c.tcp.RemoteAddr())
}
