// Package upstream is the gate's side towards origins.
//
// Each client connection has a Link, which owns the origin connections that serve it and closes them when the client
// leaves. No origin connection serves two clients, so none can wait behind another or inherit its sign-in.
package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"slices"
	"sync"

	"agentwall/internal/gate/socket"
)

// An Origin is a server as a client names it.
type Origin struct {
	Scheme, Host string
	Port         uint16
	Opaque       bool // a proxy on the way must not read its plain requests
}

// Origins is what the links of one gate have in common. It is safe for concurrent use.
type Origins struct {
	dialer   Dialer
	roots    func() *x509.CertPool
	warming  sync.Once
	sessions tls.ClientSessionCache

	lackHTTP2       originSet
	wantCertificate originSet // remembered, since a resumed session does not ask again
}

// New returns origins that are reached through dialer and verified against roots, a PEM bundle.
func New(dialer Dialer, roots []byte) *Origins {
	return &Origins{
		dialer: dialer,
		roots: sync.OnceValue(func() *x509.CertPool {
			certs := x509.NewCertPool()
			certs.AppendCertsFromPEM(roots)
			return certs
		}),
		sessions: tls.NewLRUClientSessionCache(256),
	}
}

// Warm has the roots parsed while the first client is still shaking hands.
func (s *Origins) Warm() { s.warming.Do(func() { go s.roots() }) }

// LacksHTTP2 reports whether the origin has declined HTTP/2.
func (s *Origins) LacksHTTP2(o Origin) bool { return s.lackHTTP2.has(o) }

// WantsCertificate reports whether the origin has asked for a client certificate, which the gate never has.
func (s *Origins) WantsCertificate(o Origin) bool { return s.wantCertificate.has(o) }

// A HandshakeError says that an origin answered, and that TLS with it failed.
type HandshakeError struct{ Err error }

func (e *HandshakeError) Error() string { return "TLS handshake: " + e.Err.Error() }
func (e *HandshakeError) Unwrap() error { return e.Err }

// connect dials the origin. An address whose handshake fails gives way to the others. The error is the first failure's.
func (s *Origins) connect(ctx context.Context, o Origin, addrs []netip.Addr, http2 bool) (*Conn, error) {
	stream, addr, err := s.dialer(ctx, Destination{o.Host, o.Port, addrs, o.Scheme == "http" && !http2 && !o.Opaque})
	if err != nil {
		return nil, err
	}
	tcp := socketOf(stream)
	c := &Conn{origin: o, Addr: addr, tcp: tcp, path: socket.PathOf(tcp)}
	if err = s.handshake(ctx, c, stream, http2); err == nil {
		return c, nil
	}
	tcp.Close()
	if rest := without(addrs, addr); len(rest) > 0 && len(rest) < len(addrs) {
		if c, next := s.connect(ctx, o, rest, http2); next == nil {
			return c, nil
		}
	}
	return nil, err
}

func without(addrs []netip.Addr, gone ...netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool { return slices.Contains(gone, a) })
}

func (s *Origins) handshake(ctx context.Context, c *Conn, stream net.Conn, http2 bool) (err error) {
	var ahead *socket.ReadAheadConn
	if c.origin.Scheme == "https" {
		ahead = &socket.ReadAheadConn{Conn: stream}
		client := tls.Client(ahead, s.tlsConfig(c.origin, http2))
		limited, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		if err := client.HandshakeContext(limited); err != nil {
			return &HandshakeError{err}
		}
		if stream = client; http2 && client.ConnectionState().NegotiatedProtocol != "h2" {
			s.lackHTTP2.add(c.origin)
			http2 = false
		}
	}
	if http2 {
		c.http2, err = newHTTP2Conn(ctx, stream)
	} else {
		c.http1 = newHTTP1Conn(c.tcp, stream, ahead)
	}
	return err
}

func (s *Origins) tlsConfig(o Origin, http2 bool) *tls.Config {
	config := &tls.Config{
		ServerName: o.Host, RootCAs: s.roots(), ClientSessionCache: s.sessions, NextProtos: []string{"http/1.1"},
		Renegotiation: tls.RenegotiateFreelyAsClient, // crypto/tls insists on the same certificate
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			s.wantCertificate.add(o)
			return new(tls.Certificate), nil // none, which is enough where it is optional
		},
	}
	if http2 {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	return config
}

// An originSet forgets everything when it is full, so it suits what can be learnt again.
type originSet struct {
	mu      sync.Mutex
	members map[Origin]bool
}

func (s *originSet) add(o Origin) {
	const most = 4096
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil || len(s.members) == most {
		s.members = make(map[Origin]bool)
	}
	s.members[o] = true
}

func (s *originSet) has(o Origin) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members[o]
}
