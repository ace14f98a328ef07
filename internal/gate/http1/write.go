package http1

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"agentwall/internal/gate/socket"
)

// A Spelling is the names of a head's fields, in the order and the letter case in which they were sent.
type Spelling []string

// Write writes header as it was spelt, then the fields that have been added to it, and then the empty line.
func (s Spelling) Write(out *bytes.Buffer, header http.Header) {
	rest := maps.Clone(header)
	for _, name := range s {
		key := http.CanonicalHeaderKey(name)
		values := rest[key]
		if len(values) == 0 || !IsToken(name) || strings.ContainsAny(values[0], "\r\n") {
			continue
		}
		out.WriteString(name)
		out.WriteString(": ")
		out.WriteString(values[0])
		out.WriteString("\r\n")
		if rest[key] = values[1:]; len(values) == 1 {
			delete(rest, key)
		}
	}
	if len(rest) > 0 {
		_ = rest.Write(out) // a Buffer takes every write
	}
	out.WriteString("\r\n")
}

func (r *Head) chunked() bool { return r.Length < 0 || r.Length > 0 && len(r.Trailer) > 0 }

// Format returns the head as a request to host in HTTP/1.1. The fields that frame the body come from Length and
// Trailer, whatever Header says.
func (r *Head) Format(host string) *bytes.Buffer {
	header, spelling := make(http.Header, len(r.Header)+2), r.Spelling
	maps.Copy(header, r.Header)
	header["Host"] = []string{host}
	delete(header, "Transfer-Encoding")
	switch stated, why := ContentLength(header["Content-Length"]); {
	case r.chunked():
		delete(header, "Content-Length")
		header["Transfer-Encoding"] = []string{"chunked"}
		if len(r.Trailer) > 0 {
			header.Set("Trailer", strings.Join(slices.Sorted(maps.Keys(r.Trailer)), ", "))
		}
	case why != nil || stated != r.Length,
		spelling == nil && (r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch):
		header.Set("Content-Length", strconv.FormatInt(r.Length, 10))
	}
	if spelling == nil { // the request came in HTTP/2
		spelling = Spelling{"Host"}
	}
	out := bytes.NewBuffer(make([]byte, 0, 512))
	out.WriteString(r.Method + " " + r.Target + " HTTP/1.1\r\n")
	spelling.Write(out, header)
	return out
}

// A BodyError is a failure to read the body that is being written.
type BodyError struct{ Err error }

func (e *BodyError) Error() string { return "read the request's body: " + e.Err.Error() }
func (e *BodyError) Unwrap() error { return e.Err }

// WriteBody writes a body in the framing that Format announced, each part as soon as it has been read.
func (r *Head) WriteBody(w io.Writer, body io.Reader) error {
	if !r.chunked() {
		body = &sizedBody{in: body, left: r.Length}
	}
	buffer := socket.GetBuffer()
	defer socket.PutBuffer(buffer)
	for {
		n, err := body.Read(buffer[ChunkRoom : len(buffer)-ChunkRoom])
		if n > 0 {
			part := buffer[ChunkRoom : ChunkRoom+n]
			if r.chunked() {
				part = Chunk(buffer[:], n)
			}
			if _, err := w.Write(part); err != nil {
				return err
			}
		}
		switch {
		case err == nil:
		case !errors.Is(err, io.EOF):
			return &BodyError{err}
		case r.chunked():
			_, err = w.Write(LastChunk(r.Trailer))
			return err
		default:
			return nil
		}
	}
}

// ChunkRoom is the space that Chunk needs before and after the data.
const ChunkRoom = 16

// Chunk frames the n bytes at buffer[ChunkRoom:] where they lie.
func Chunk(buffer []byte, n int) []byte {
	size := strconv.FormatInt(int64(n), 16) + "\r\n"
	start, end := ChunkRoom-len(size), ChunkRoom+n
	copy(buffer[start:], size)
	return buffer[start : end+copy(buffer[end:], "\r\n")]
}

// LastChunk returns the end of a chunked body.
func LastChunk(trailer http.Header) []byte {
	out := bytes.NewBufferString("0\r\n")
	Spelling(nil).Write(out, trailer)
	return out.Bytes()
}
