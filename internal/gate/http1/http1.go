// Package http1 reads and writes HTTP/1. The server in net/http forgives ambiguous framing, adds a header, and answers
// bad requests without telling its handler, where the gate must refuse and report. Its writers respell a head.
package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"net/textproto"
	"strings"

	"golang.org/x/net/http/httpguts"

	"agentwall/internal/gate/refusal"
)

// The limits on a head or a trailer, in any version of HTTP.
const (
	MaxHead   = 64 << 10
	MaxFields = 512
)

// A Head is a request up to its body, as the client sent it.
type Head struct {
	Method, Target string
	Old            bool // HTTP/1.0
	Header         http.Header
	Spelling       Spelling
	Length         int64       // of the body; -1 if it is chunked
	Trailer        http.Header // the announced fields, which get their values when the body ends
}

// A headReader reads the lines of a head or a trailer, up to MaxHead bytes in all.
type headReader struct {
	in       *bufio.Reader
	read     int
	spelling Spelling
}

func (h *headReader) line() (string, error) {
	var line []byte
	for {
		part, err := h.in.ReadSlice('\n')
		if h.read += len(part); h.read > MaxHead {
			return "", refusal.HeadTooLarge()
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			line = append(line, part...)
			continue
		}
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return "", err
		}
		if line != nil {
			part = append(line, part...)
		}
		text, ok := bytes.CutSuffix(part, []byte("\r\n"))
		if !ok {
			return "", refusal.Ambiguous("a line ends without a carriage return")
		}
		return string(text), nil
	}
}

func (h *headReader) fields() (http.Header, error) {
	header := make(http.Header)
	for count := 0; ; count++ {
		line, err := h.line()
		if line == "" || err != nil {
			return header, err
		}
		if count == MaxFields {
			return header, refusal.HeadTooLarge()
		}
		name, value, ok := strings.Cut(line, ":")
		if !ok || !IsToken(name) || !httpguts.ValidHeaderFieldValue(value) {
			return header, refusal.Malformed("a header is folded, or holds a character that it may not")
		}
		header.Add(name, textproto.TrimString(value))
		h.spelling = append(h.spelling, name)
	}
}

// ReadHead reads a request's head. On a *refusal.Error it returns what it had read; any other error is the connection's.
func ReadHead(in *bufio.Reader) (r *Head, err error) {
	r = new(Head)
	head := headReader{in: in}
	var line string
	for line == "" {
		if line, err = head.line(); err != nil {
			return r, err
		}
	}
	parts := strings.SplitN(line, " ", 3)
	if len(parts) != 3 || parts[2] != "HTTP/1.1" && parts[2] != "HTTP/1.0" {
		return r, refusal.Malformed("the request line is not that of HTTP/1.1")
	}
	r.Method, r.Target, r.Old = parts[0], parts[1], parts[2] == "HTTP/1.0"
	if r.Header, err = head.fields(); err != nil {
		return r, err
	}
	r.Spelling = head.spelling
	if len(r.Header["Host"]) > 1 {
		return r, refusal.Malformed("the request has several Host headers")
	}
	if why := r.frame(); why != nil {
		return r, why
	}
	if r.Length < 0 && badChunks(in) {
		return r, badChunk()
	}
	return r, nil
}

// frame works out where the body ends.
func (r *Head) frame() (why *refusal.Error) {
	codings, lengths := r.Header["Transfer-Encoding"], r.Header["Content-Length"]
	switch {
	case codings == nil:
		r.Length, why = ContentLength(lengths)
		return why
	case lengths != nil:
		return refusal.Ambiguous("the request has both Content-Length and Transfer-Encoding")
	case r.Old || len(codings) > 1 || len(codings[0]) != len("chunked") || !strings.EqualFold(codings[0], "chunked"):
		return refusal.Ambiguous("the only transfer coding is chunked, once, in HTTP/1.1")
	}
	r.Length = -1
	for _, name := range Tokens(r.Header["Trailer"]) {
		if r.Trailer == nil {
			r.Trailer = make(http.Header)
		}
		r.Trailer[http.CanonicalHeaderKey(name)] = nil
	}
	return nil
}

func badChunk() *refusal.Error { return refusal.Ambiguous("the chunked body is malformed") }

// badChunks looks at the chunks that came with the head, so that a bad one stops the head from going upstream too.
func badChunks(in *bufio.Reader) bool {
	arrived, _ := in.Peek(in.Buffered())
	_, err := io.Copy(io.Discard, httputil.NewChunkedReader(bytes.NewReader(arrived)))
	return err != nil && !errors.Is(err, io.ErrUnexpectedEOF)
}

// Body returns a reader of the body that follows in in, that ends with io.EOF only if the body was whole.
func (r *Head) Body(in *bufio.Reader) io.Reader {
	if r.Length < 0 {
		return &chunkedBody{in: in, chunks: httputil.NewChunkedReader(in), trailer: r.Trailer}
	}
	return &sizedBody{in: in, left: r.Length}
}

type sizedBody struct {
	in   io.Reader
	left int64
}

func (b *sizedBody) Read(p []byte) (int, error) {
	n, err := b.in.Read(p[:min(int64(len(p)), b.left)])
	if b.left -= int64(n); b.left == 0 {
		return n, io.EOF
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

type chunkedBody struct {
	in      *bufio.Reader
	chunks  io.Reader
	trailer http.Header
}

func (b *chunkedBody) Read(p []byte) (int, error) {
	n, err := b.chunks.Read(p)
	switch {
	case err == nil || isConnectionError(err):
		return n, err
	case !errors.Is(err, io.EOF):
		return n, badChunk()
	}
	fields, err := (&headReader{in: b.in}).fields()
	if err != nil {
		return n, err
	}
	for name := range b.trailer { // a field that was not announced was not checked, and is dropped
		b.trailer[name] = fields[name]
	}
	return n, io.EOF
}

func isConnectionError(err error) bool {
	var network interface{ Timeout() bool }
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, &network)
}
