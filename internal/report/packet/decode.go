// Package packet makes sense of the packets that the egress hook drops, and records them as pcap.
package packet

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	_ "agentwall/internal/report/packet/notables" // so use only DecodeFromBytes and constants of layers
)

// Info says where a packet was going, and what it was.
type Info struct {
	Proto string         // tcp, udp, icmp, or ip for any other
	Dst   netip.AddrPort // port 0 where there is none, or it was cut off
	// Detail is a few words such as "SYN-ACK", "QUIC" or "ICMP echo request", or none. It never quotes the packet.
	Detail string
}

// Decode reads an IPv4 or IPv6 packet, which may be cut short anywhere. It reports false if the IP header is
// incomplete or malformed.
func Decode(data []byte) (Info, bool) {
	if len(data) == 0 {
		return Info{}, false
	}
	var (
		ip datagram
		ok bool
	)
	switch data[0] >> 4 {
	case 4:
		ip, ok = decodeIPv4(data)
	case 6:
		ip, ok = decodeIPv6(data)
	}
	if !ok {
		return Info{}, false
	}

	info := Info{Proto: "ip"}
	var port uint16
	switch ip.protocol {
	case layers.IPProtocolTCP:
		info.Proto = "tcp"
		port, info.Detail = destinationPort(ip.payload), describeTCP(ip.payload)
	case layers.IPProtocolUDP:
		info.Proto = "udp"
		port, info.Detail = destinationPort(ip.payload), describeUDP(ip.payload)
	case layers.IPProtocolICMPv4, layers.IPProtocolICMPv6:
		info.Proto, info.Detail = "icmp", describeICMP(ip)
	default:
		info.Detail = fmt.Sprintf("IP protocol %d", uint8(ip.protocol))
	}
	if ip.fragment {
		info.Detail = "fragment"
	}
	info.Dst = netip.AddrPortFrom(ip.dst, port)
	return info, true
}

type datagram struct {
	dst      netip.Addr
	protocol layers.IPProtocol
	payload  []byte
	fragment bool // a later one, which has no transport header
}

// decode fills layer from data. gopacket's decoders panic on some malformed options, and count on their caller to recover.
func decode(layer interface {
	DecodeFromBytes([]byte, gopacket.DecodeFeedback) error
}, data []byte) (ok bool) {
	defer func() { _ = recover() }()
	// With no spare capacity, a decoder cannot slice its way past the end.
	return layer.DecodeFromBytes(data[:len(data):len(data)], gopacket.NilDecodeFeedback) == nil
}

func decodeIPv4(data []byte) (datagram, bool) {
	var ip layers.IPv4
	if !decode(&ip, data) {
		return datagram{}, false
	}
	dst, ok := netip.AddrFromSlice(ip.DstIP)
	if ip.FragOffset != 0 {
		return datagram{dst: dst, protocol: ip.Protocol, fragment: true}, ok
	}
	return datagram{dst: dst, protocol: ip.Protocol, payload: ip.Payload}, ok
}

func decodeIPv6(data []byte) (datagram, bool) {
	const headerSize = 40
	// The fixed header is decoded even where gopacket then objects to what follows: a cut-off option, or the zero
	// length of a large offloaded segment.
	var ip layers.IPv6
	decode(&ip, data)
	dst, ok := netip.AddrFromSlice(ip.DstIP)
	if !ok {
		return datagram{}, false
	}
	d := datagram{dst: dst, protocol: ip.NextHeader, payload: data[headerSize:]}
	for {
		switch d.protocol {
		case layers.IPProtocolIPv6HopByHop, layers.IPProtocolIPv6Routing, layers.IPProtocolIPv6Destination:
			var extension layers.IPv6ExtensionSkipper
			if !decode(&extension, d.payload) {
				return d, true
			}
			d.protocol, d.payload = extension.NextHeader, extension.Payload
		case layers.IPProtocolIPv6Fragment:
			if len(d.payload) < 8 {
				return d, true
			}
			next := layers.IPProtocol(d.payload[0])
			if binary.BigEndian.Uint16(d.payload[2:])>>3 != 0 {
				return datagram{dst: dst, protocol: next, fragment: true}, true
			}
			d.protocol, d.payload = next, d.payload[8:]
		default:
			return d, true
		}
	}
}

// destinationPort needs only the first bytes of a TCP or UDP header, where gopacket wants all of it.
func destinationPort(header []byte) uint16 {
	if len(header) < 4 {
		return 0
	}
	return binary.BigEndian.Uint16(header[2:])
}

func describeTCP(segment []byte) string {
	var tcp layers.TCP
	whole := decode(&tcp, segment) // the flags are set even if the options are cut off
	switch body := tcp.Payload; {
	case tcp.SYN && tcp.ACK:
		return "SYN-ACK"
	case tcp.SYN:
		return "SYN"
	case tcp.RST:
		return "RST"
	case len(body) >= 6 && body[0] == 22 && body[1] == 3 && body[5] == 1:
		return "TLS ClientHello"
	case len(body) > 0:
		return "TCP data"
	case tcp.FIN:
		return "FIN"
	case tcp.ACK && whole:
		return "ACK"
	}
	return ""
}

func describeUDP(message []byte) string {
	var udp layers.UDP
	if !decode(&udp, message) {
		return ""
	}
	switch {
	case isQUIC(udp.Payload):
		return "QUIC"
	case udp.DstPort == 53:
		return "DNS"
	case udp.DstPort == 5353:
		return "mDNS"
	case udp.DstPort == 123:
		return "NTP"
	case len(udp.Payload) >= 8 && binary.BigEndian.Uint32(udp.Payload[4:]) == 0x2112a442:
		return "STUN"
	}
	return ""
}

// isQUIC recognises the long header, with which every connection opens, of versions 1 and 2 and of the drafts.
func isQUIC(payload []byte) bool {
	if len(payload) < 5 || payload[0]&0x80 == 0 {
		return false
	}
	version := binary.BigEndian.Uint32(payload[1:])
	return version == 1 || version == 0x6b3343cf || version>>8 == 0xff0000
}

func describeICMP(ip datagram) string {
	if len(ip.payload) == 0 {
		return "ICMP"
	}
	kind := ip.payload[0]
	request, reply, unreachable := uint8(layers.ICMPv4TypeEchoRequest), uint8(layers.ICMPv4TypeEchoReply), uint8(layers.ICMPv4TypeDestinationUnreachable)
	if ip.protocol == layers.IPProtocolICMPv6 {
		request, reply, unreachable = layers.ICMPv6TypeEchoRequest, layers.ICMPv6TypeEchoReply, layers.ICMPv6TypeDestinationUnreachable
	}
	switch kind {
	case request:
		return "ICMP echo request"
	case reply:
		return "ICMP echo reply"
	case unreachable:
		return "ICMP destination unreachable"
	}
	return fmt.Sprintf("ICMP type %d", kind)
}
