package gate

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"sync"
	"time"

	"agentwall/internal/gate/http1"
	"agentwall/internal/gate/refusal"
	"agentwall/internal/gate/socket"
	"agentwall/internal/gate/upstream"
)

const (
	maxStreams   = 250     // on one connection
	clientWindow = 1 << 20 // what a client may send on one stream ahead of the origin; four times that on all
)

// An http2Server is net/http's, fed with connections whose TLS, if any, the gate has already terminated.
type http2Server struct {
	ctx   context.Context
	conns chan net.Conn
}

type http2ConnKey struct{}

func (g *Gate) startHTTP2() *http2Server {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{
		Handler:                      http.HandlerFunc(serveStream),
		Protocols:                    &protocols,
		DisableGeneralOptionsHandler: true,
		MaxHeaderBytes:               2 * http1.MaxHead, // so that most oversized heads reach the handler, for a full answer
		IdleTimeout:                  idleTimeout,
		ErrorLog:                     slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          maxStreams,
			MaxReadFrameSize:              socket.BufferSize,
			MaxReceiveBufferPerStream:     clientWindow,
			MaxReceiveBufferPerConnection: 4*clientWindow - 1,
		},
		ConnContext: func(_ context.Context, nc net.Conn) context.Context {
			h := nc.(*http2Conn)
			return context.WithValue(h.conn.ctx, http2ConnKey{}, h)
		},
	}
	s := &http2Server{ctx: g.ctx, conns: make(chan net.Conn)}
	go func() { _ = server.Serve(s) }() // ends with the gate
	return s
}

func (s *http2Server) Accept() (net.Conn, error) {
	select {
	case nc := <-s.conns:
		return nc, nil
	case <-s.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (*http2Server) Close() error   { return nil }
func (*http2Server) Addr() net.Addr { return new(net.TCPAddr) }

// serveHTTP2 returns when the connection has ended.
func (c *conn) serveHTTP2(stream net.Conn) {
	c.link = c.gate.origins.NewLink(true)
	defer c.link.Close()
	h := newHTTP2Conn(c, stream)
	c.readWithin(c.gate.headTimeout) // for the preface; h lifts it
	select {
	case c.gate.http2().conns <- h:
	case <-c.ctx.Done():
	}
	select {
	case <-h.closed:
	case <-c.ctx.Done():
	}
}

func serveStream(w http.ResponseWriter, hr *http.Request) {
	h := hr.Context().Value(http2ConnKey{}).(*http2Conn)
	if !h.conn.gate.begin() {
		panic(http.ErrAbortHandler)
	}
	defer h.conn.gate.running.Done()
	r := &request{
		method: hr.Method, target: hr.RequestURI, authority: hr.Host, header: hr.Header,
		length: hr.ContentLength, trailer: hr.Trailer, http2: true,
	}
	if r.length != 0 {
		r.body = hr.Body
	}
	client := &http2Client{conn: h, w: w, control: http.NewResponseController(w), gone: hr.Context().Done()}
	h.conn.serve(hr.Context(), client, r, checkHTTP2(r))
	client.mu.Lock()
	defer client.mu.Unlock()
	client.answered, client.finished = true, true
	if client.aborted {
		panic(http.ErrAbortHandler) // net/http's way to reset a stream
	}
}

// checkHTTP2 refuses what net/http lets through.
func checkHTTP2(r *request) *refusal.Error {
	size, count := len(r.target), 0
	for name, values := range r.header {
		for _, value := range values {
			size, count = size+len(name)+len(value)+len(": \r\n"), count+1
		}
	}
	if size > http1.MaxHead || count > http1.MaxFields {
		return refusal.HeadTooLarge()
	}
	if hosts := r.header["Host"]; len(hosts) > 1 || len(hosts) == 1 && hosts[0] != r.authority {
		return refusal.Misdirected("the Host header differs from :authority")
	}
	length, why := http1.ContentLength(r.header["Content-Length"])
	if why == nil && r.length >= 0 && length != r.length {
		return refusal.Ambiguous("Content-Length announces a body that does not follow")
	}
	return why
}

// An http2Client is the client's side of one exchange over HTTP/2.
type http2Client struct {
	conn    *http2Conn
	w       http.ResponseWriter
	control *http.ResponseController
	gone    <-chan struct{}

	mu       sync.Mutex // inform and abort come from other goroutines, and w is invalid once finished
	answered bool
	aborted  bool
	finished bool
}

func (h *http2Client) left() <-chan struct{} { return h.gone }

func (*http2Client) hangUp() bool { return false }

func (h *http2Client) abort() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.finished {
		h.aborted = true
		_ = h.control.SetWriteDeadline(time.Unix(1, 0)) // resets the stream, which ends blocked reads and writes
	}
}

func (h *http2Client) inform(status int, header http.Header) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.answered {
		maps.Copy(h.w.Header(), header)
		h.w.WriteHeader(status)
		clear(h.w.Header())
	}
}

func (h *http2Client) begin(response *upstream.Response) error {
	h.mu.Lock()
	h.answered = true
	h.mu.Unlock()
	header := h.w.Header()
	// A nil value stops net/http from making one up.
	header["Content-Type"], header["Content-Length"], header["Date"] = nil, nil, nil
	maps.Copy(header, response.Header)
	for name := range response.Trailer {
		header.Add("Trailer", name)
	}
	if response.Close && response.Request == nil { // the gate's own wish; an origin's ends only one connection of many
		header.Set("Connection", "close") // net/http makes it a GOAWAY
	}
	h.conn.expect(response.StatusCode)
	h.w.WriteHeader(response.StatusCode)
	if response.ContentLength == 0 || response.Arrived() {
		return nil // the head ends the stream, as gRPC's errors require, or leaves with the body
	}
	return h.control.Flush()
}

func (h *http2Client) write(buffer []byte, n int) error {
	if err := h.conn.conn.batch.Gather(h.w, buffer[framingRoom:framingRoom+n]); err != nil {
		return err
	}
	return h.control.Flush()
}

func (h *http2Client) end(trailer http.Header) error {
	for name, values := range trailer {
		delete(h.w.Header(), name)
		h.w.Header()[http.TrailerPrefix+name] = values
	}
	return nil
}

func (*http2Client) upgrade(*upstream.Response) (bufferedConn, error) {
	return bufferedConn{}, errors.New("it switched protocols unasked")
}
