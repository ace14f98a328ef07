package upstream

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"sync/atomic"

	"agentwall/internal/gate/http1"
)

const originWindow = 2 << 20 // what an origin may send on one stream ahead of the client

// The error codes of RFC 9113 with which an origin hands a request back.
const (
	codeRefusedStream = 0x7
	codeHTTP1Required = 0xd
)

var errHTTP1Required = fmt.Errorf("%w over HTTP/2", ErrUnprocessed)

// An http2Conn is an http.ClientConn and not a Transport, which would decide for itself what to send again.
type http2Conn struct {
	*http.ClientConn
	settled chan struct{} // closed when the origin's first SETTINGS are in force, or the connection has ended
}

func newHTTP2Conn(ctx context.Context, stream net.Conn) (c *http2Conn, err error) {
	c = &http2Conn{settled: make(chan struct{})}
	under := &http2Stream{Conn: stream, settle: sync.OnceFunc(func() { close(c.settled) })}
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true) // any TLS is the stream's affair
	transport := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return under, nil },
		Protocols:              &protocols,
		DisableCompression:     true,
		ExpectContinueTimeout:  continueWait,
		MaxResponseHeaderBytes: maxResponseHead,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: originWindow},
	}
	c.ClientConn, err = transport.NewClientConn(ctx, "http", stream.RemoteAddr().String())
	return c, err
}

// reserve makes room for a request other than the first. Before the SETTINGS, net/http only guesses at the limit.
func (c *http2Conn) reserve() bool {
	select {
	case <-c.settled:
		return c.Reserve() == nil
	default:
		return false
	}
}

func (c *http2Conn) roundTrip(ctx context.Context, r *Request) (*Response, error) {
	out := &http.Request{Method: r.Method, URL: r.URL, Host: r.URL.Host, Header: r.Header.Clone()}
	if out.Header["User-Agent"] == nil {
		out.Header.Set("User-Agent", "") // or net/http adds its own
	}
	if r.Body != nil {
		out.Body, out.ContentLength, out.Trailer = r.Body, r.Length, r.Trailer
	}
	var written atomic.Bool
	response, err := c.RoundTrip(out.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		WroteHeaderField: func(string, []string) { written.Store(true) },
		Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
			if status != http.StatusContinue {
				r.Inform(status, http.Header(header))
			}
			return nil
		},
	})))
	if err != nil {
		return nil, explainHTTP2(err, written.Load())
	}
	http1.RemoveHopHeaders(response.Header)
	return &Response{Response: response}, nil
}

// explainHTTP2 marks the failures that RFC 9113, section 8.7, calls safe to retry, and the demand for HTTP/1.1.
func explainHTTP2(err error, written bool) error {
	// net/http has no value for a stream that lies past the last one of a GOAWAY. Should its wording change, such a
	// request counts as one that may have been processed.
	text := err.Error()
	goAway := strings.HasPrefix(text, "http2: Transport received ") && strings.Contains(text, "GOAWAY")
	reset, _ := errors.AsType[streamError](err)
	switch {
	case reset.Code == codeHTTP1Required, goAway && strings.HasSuffix(text, "HTTP_1_1_REQUIRED"):
		return errHTTP1Required
	case reset.Code == codeRefusedStream, goAway, !written:
		return fmt.Errorf("%w: %w", ErrUnprocessed, err)
	}
	return err
}

// A streamError has the fields of net/http's error for a reset stream, which converts itself to any such type.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (e streamError) Error() string {
	return fmt.Sprintf("stream %d reset with code %d", e.StreamID, e.Code)
}

// An http2Stream lies under net/http, to learn when it has acted on the origin's first frame, which is SETTINGS.
type http2Stream struct {
	net.Conn
	settle func()
	length []byte // the first three bytes, which give that frame's length
	read   int64
}

func (s *http2Stream) Read(p []byte) (int, error) {
	const frameHeader = 9
	if len(s.length) == 3 && s.read >= frameHeader+int64(s.length[0])<<16+int64(binary.BigEndian.Uint16(s.length[1:])) {
		s.settle() // net/http reads on only when it has dealt with every whole frame
	}
	n, err := s.Conn.Read(p)
	s.length = append(s.length, p[:min(n, 3-len(s.length))]...)
	s.read += int64(n)
	return n, err
}

// Write leaves a failure for Read to find, after any GOAWAY that came before it and says which requests were processed.
func (s *http2Stream) Write(p []byte) (int, error) {
	_, _ = s.Conn.Write(p)
	return len(p), nil
}

func (s *http2Stream) Close() error {
	defer s.settle()
	return s.Conn.Close()
}
