package gate

import (
	"encoding/binary"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http2/hpack"

	"agentwall/events"
	"agentwall/internal/gate/refusal"
	"agentwall/policy"
)

// From RFC 9113.
const (
	frameHeaderSize = 9

	frameHeaders      = 0x1
	frameReset        = 0x3
	frameGoAway       = 0x7
	frameContinuation = 0x9

	flagEndHeaders = 0x4

	codeProtocol    = 0x1
	codeFrameSize   = 0x6
	codeCompression = 0x9

	headerTableSize = 4096
)

// An http2Conn follows the frames that net/http writes, to report the requests that it turns away by itself.
// HTTP2Config.CountError cannot: it names no connection, and is not called for net/http's own 400 and 431 answers.
type http2Conn struct {
	net.Conn
	conn   *conn
	closed chan struct{}
	once   sync.Once

	// expected counts the 400 and 431 responses that are the handler's and have yet to be seen.
	expected atomic.Int64

	started bool
	decoder *hpack.Decoder
	frame   []byte // the part so far of a frame's header and, if it matters, its payload
	skip    int    // what is left of a payload that does not
}

func newHTTP2Conn(c *conn, stream net.Conn) *http2Conn {
	h := &http2Conn{Conn: stream, conn: c, closed: make(chan struct{})}
	h.decoder = hpack.NewDecoder(headerTableSize, h.sawField)
	return h
}

func (h *http2Conn) Close() error {
	defer h.once.Do(func() { close(h.closed) })
	return h.Conn.Close()
}

// expect announces a response of the handler's.
func (h *http2Conn) expect(status int) {
	if status == http.StatusBadRequest || status == http.StatusRequestHeaderFieldsTooLarge {
		h.expected.Add(1)
	}
}

// Write is not called concurrently.
func (h *http2Conn) Write(p []byte) (int, error) {
	if !h.started { // the server writes nothing before it has read the preface
		h.started = true
		h.conn.readWithin(0)
	}
	for rest := p; len(rest) > 0; {
		rest = rest[h.follow(rest):]
	}
	return h.Conn.Write(p)
}

// follow takes some of p, and returns how much.
func (h *http2Conn) follow(p []byte) int {
	if h.skip > 0 {
		n := min(h.skip, len(p))
		h.skip -= n
		return n
	}
	n := min(h.frameSize()-len(h.frame), len(p))
	if h.frame = append(h.frame, p[:n]...); len(h.frame) < frameHeaderSize {
		return n
	}
	kind, payload := h.frame[3], h.frame[frameHeaderSize:]
	switch {
	case kind != frameHeaders && kind != frameContinuation && kind != frameReset && kind != frameGoAway:
		h.skip = h.frameSize() - frameHeaderSize
	case len(h.frame) < h.frameSize():
		return n
	case kind == frameReset:
		h.sawError(binary.BigEndian.Uint32(payload))
	case kind == frameGoAway:
		h.sawError(binary.BigEndian.Uint32(payload[4:]))
	default:
		// net/http neither pads nor prioritises, and what it encoded decodes.
		if _, _ = h.decoder.Write(payload); h.frame[4]&flagEndHeaders != 0 {
			_ = h.decoder.Close()
		}
	}
	h.frame = h.frame[:0]
	return n
}

func (h *http2Conn) frameSize() int {
	if len(h.frame) < frameHeaderSize {
		return frameHeaderSize
	}
	return frameHeaderSize + int(binary.BigEndian.Uint32(h.frame)>>8)
}

func (h *http2Conn) sawField(field hpack.HeaderField) {
	if field.Name != ":status" || field.Value != "400" && field.Value != "431" {
		return
	}
	switch {
	case h.expected.Load() > 0:
		h.expected.Add(-1)
	case field.Value == "431":
		h.report(refusal.HeadTooLarge())
	default:
		h.report(refusal.Ambiguous("the HTTP/2 request has a header that belongs to HTTP/1 connections"))
	}
}

func (h *http2Conn) sawError(code uint32) {
	if code == codeProtocol || code == codeFrameSize || code == codeCompression {
		h.report(refusal.Malformed("the client broke the rules of HTTP/2, or sent far too many headers"))
	}
}

func (h *http2Conn) report(why *refusal.Error) {
	e := h.conn.event(events.Deny, "http", h.conn.serverName)
	e.Detail = why.Detail
	h.conn.gate.reportDecision(e, policy.Decision{Reason: why.Reason})
}
