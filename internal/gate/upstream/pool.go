// Package upstream is the gate's side towards origins: it dials them, and keeps connections that can be used again.
package upstream

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"agentwall/internal/gate/socket"
)

// A request that crosses with the origin's closing of an idle connection cannot be sent again, so a connection is
// retired before common servers would close it.
const (
	idleHTTP1 = 1500 * time.Millisecond // unless the origin's Keep-Alive header promises more
	idleHTTP2 = 25 * time.Second
	maxUses   = 990 // nginx ends a connection after 1,000 requests, and drops the streams in flight past that

	maxIdle         = 128
	maxResponseHead = 256 << 10
	originWindow    = 2 << 20 // what an HTTP/2 origin may send on one stream ahead of the client
)

// An Origin is what connections can be shared for.
type Origin struct {
	Scheme, Host string
	Port         uint16
	HTTP2        bool // the client speaks it, so the origin may
}

// A Conn is a connection to an origin. It is an http.ClientConn and not a Transport because that never retries.
type Conn struct {
	*http.ClientConn
	origin      Origin
	tcp         *net.TCPConn
	ahead       *socket.ReadAheadConn // nil without TLS
	Addr        netip.Addr
	multiplexed bool

	// Guarded by Pool.mu.
	users, uses int
	expiry      *time.Timer // set while idle
}

// Arrived reports whether more of a response whose body has a plain length can be read without waiting.
func (u *Conn) Arrived() bool { return !u.multiplexed && u.ahead.HasRecord() }

// A Pool keeps connections to Origins for as long as they can safely be used again.
type Pool struct {
	dialer   Dialer
	roots    func() *x509.CertPool
	warming  sync.Once
	sessions tls.ClientSessionCache
	http1    *http.Transport // for either protocol under TLS, too
	h2c      *http.Transport

	mu      sync.Mutex
	conns   map[Origin][]*Conn
	dialing map[Origin]chan struct{} // a dial that may yield a connection for everyone; closed when it ends
	idle    int
}

// dialledKey holds, in a context, the connection that a Transport is to use.
type dialledKey struct{}

// NewPool returns a pool that verifies origins against roots, a PEM bundle.
func NewPool(dialer Dialer, roots []byte) *Pool {
	var both, h2c http.Protocols
	both.SetHTTP1(true)
	both.SetHTTP2(true)
	h2c.SetUnencryptedHTTP2(true)
	return &Pool{
		dialer: dialer,
		roots: sync.OnceValue(func() *x509.CertPool {
			certs := x509.NewCertPool()
			certs.AppendCertsFromPEM(roots)
			return certs
		}),
		sessions: tls.NewLRUClientSessionCache(256),
		http1:    newTransport(both),
		h2c:      newTransport(h2c),
		conns:    make(map[Origin][]*Conn),
		dialing:  make(map[Origin]chan struct{}),
	}
}

func newTransport(protocols http.Protocols) *http.Transport {
	dialled := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return ctx.Value(dialledKey{}).(net.Conn), nil
	}
	return &http.Transport{
		DialContext:            dialled,
		DialTLSContext:         dialled,
		Protocols:              &protocols,
		DisableCompression:     true,
		ExpectContinueTimeout:  time.Second,
		MaxResponseHeaderBytes: maxResponseHead,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: originWindow},
	}
}

// Warm has the roots parsed while the first client is still shaking hands.
func (p *Pool) Warm() { p.warming.Do(func() { go p.roots() }) }

// Get returns a connection to one of addrs with room reserved for one request, and whether it has been used before.
// The caller hands it back with Put.
func (p *Pool) Get(ctx context.Context, o Origin, addrs []netip.Addr) (u *Conn, reused bool, err error) {
	for waited := false; ; waited = true {
		p.mu.Lock()
		if u := p.reserve(o, addrs); u != nil {
			p.mu.Unlock()
			return u, true, nil
		}
		dialing := p.dialing[o]
		if dialing == nil || waited {
			break
		}
		p.mu.Unlock()
		select {
		case <-dialing:
		case <-ctx.Done():
			return nil, false, context.Cause(ctx)
		}
	}
	if o.HTTP2 && p.dialing[o] == nil && !slices.ContainsFunc(p.conns[o], func(u *Conn) bool { return !u.multiplexed }) {
		done := make(chan struct{})
		p.dialing[o] = done
		defer func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.dialing, o)
			close(done)
		}()
	}
	p.mu.Unlock()

	if u, err = p.dial(ctx, o, addrs); err != nil {
		return nil, false, err
	}
	if err := u.Reserve(); err != nil {
		u.Close()
		return nil, false, fmt.Errorf("it closed the connection at once: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	u.users, u.uses = 1, 1
	p.conns[o] = append(p.conns[o], u)
	return u, false, nil
}

// reserve takes the newest connection that is alive and has room. The caller holds p.mu.
func (p *Pool) reserve(o Origin, addrs []netip.Addr) *Conn {
	for _, u := range slices.Backward(p.conns[o]) {
		busy := u.users > 0 && !u.multiplexed
		if busy || u.uses >= maxUses || !slices.Contains(addrs, u.Addr) || socket.HungUp(u.tcp) || u.Reserve() != nil {
			continue
		}
		p.wake(u)
		u.users++
		u.uses++
		return u
	}
	return nil
}

// Put hands a connection back. promise is the response's Keep-Alive header, if there was one.
func (p *Pool) Put(u *Conn, promise string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if u.users--; u.users > 0 {
		return
	}
	if u.Available() == 0 || u.uses >= maxUses || p.idle >= maxIdle {
		p.drop(u)
		return
	}
	keep, uses := idleHTTP2, u.uses
	if !u.multiplexed {
		keep = keepAlive(promise)
	}
	p.idle++
	u.expiry = time.AfterFunc(keep, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if u.expiry != nil && u.uses == uses {
			p.drop(u)
		}
	})
}

// keepAlive returns how long an HTTP/1 connection may stay idle, given the origin's Keep-Alive header.
func keepAlive(header string) time.Duration {
	for parameter := range strings.SplitSeq(header, ",") {
		if value, ok := strings.CutPrefix(strings.TrimSpace(parameter), "timeout="); ok {
			if seconds, err := strconv.ParseUint(value, 10, 16); err == nil {
				return min(time.Duration(seconds)*time.Second*3/4, idleHTTP2)
			}
		}
	}
	return idleHTTP1
}

// wake takes a connection out of the idle state. The caller holds p.mu.
func (p *Pool) wake(u *Conn) {
	if u.expiry != nil {
		u.expiry.Stop()
		u.expiry = nil
		p.idle--
	}
}

// drop forgets and closes a connection that has no user. The caller holds p.mu.
func (p *Pool) drop(u *Conn) {
	p.wake(u)
	rest := slices.DeleteFunc(p.conns[u.origin], func(other *Conn) bool { return other == u })
	if p.conns[u.origin] = rest; len(rest) == 0 {
		delete(p.conns, u.origin)
	}
	go func() { // closing TLS writes to the peer, which may not be reading
		u.Close()
		u.tcp.Close()
	}()
}

// CloseIdle closes the connections that no request is using.
func (p *Pool) CloseIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conns := range p.conns {
		for _, u := range slices.Clone(conns) {
			if u.users == 0 {
				p.drop(u)
			}
		}
	}
}

// dial connects to the origin. An address whose handshake fails gives way to the others.
func (p *Pool) dial(ctx context.Context, o Origin, addrs []netip.Addr) (*Conn, error) {
	var first error
	for {
		tcp, addr, err := p.dialer(ctx, Destination{o.Host, o.Port, addrs})
		if err == nil {
			u := &Conn{origin: o, tcp: tcp, Addr: addr}
			if err = p.handshake(ctx, u); err == nil {
				return u, nil
			}
			tcp.Close()
			rest := slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool { return a == u.Addr })
			if len(rest) > 0 && len(rest) < len(addrs) {
				if addrs = rest; first == nil {
					first = err
				}
				continue
			}
		}
		if first != nil {
			err = first
		}
		return nil, err
	}
}

func (p *Pool) handshake(ctx context.Context, u *Conn) (err error) {
	o, stream, transport := u.origin, net.Conn(u.tcp), p.http1
	if o.Scheme == "https" {
		config := &tls.Config{ServerName: o.Host, RootCAs: p.roots(), ClientSessionCache: p.sessions, NextProtos: []string{"http/1.1"}}
		if o.HTTP2 {
			config.NextProtos = []string{"h2", "http/1.1"}
		}
		u.ahead = &socket.ReadAheadConn{Conn: u.tcp}
		client := tls.Client(u.ahead, config)
		limited, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		if err := client.HandshakeContext(limited); err != nil {
			return fmt.Errorf("TLS handshake: %w", err)
		}
		stream, u.multiplexed = client, client.ConnectionState().NegotiatedProtocol == "h2"
	} else if o.HTTP2 {
		transport, u.multiplexed = p.h2c, true
	}
	address := netip.AddrPortFrom(u.Addr, o.Port).String()
	u.ClientConn, err = transport.NewClientConn(context.WithValue(ctx, dialledKey{}, stream), o.Scheme, address)
	return err
}
