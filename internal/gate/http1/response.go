package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// ErrNoResponse means that the connection ended in good order before the first byte of a response.
var ErrNoResponse = errors.New("it closed the connection without an answer")

// A ResponseReader reads responses with net/http, and notes how their heads were spelt.
type ResponseReader struct {
	*bufio.Reader
	tap *tap
}

// NewResponseReader returns a reader of responses whose heads have at most about limit bytes.
func NewResponseReader(from io.Reader, limit int) *ResponseReader {
	t := &tap{from: from, limit: limit}
	return &ResponseReader{bufio.NewReader(t), t}
}

// Next reads the head of a response to a request with that method.
func (r *ResponseReader) Next(method string) (*http.Response, Spelling, error) {
	if _, err := r.Peek(1); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, nil, ErrNoResponse
	} else if err != nil {
		return nil, nil, err
	}
	start, _ := r.Peek(r.Buffered())
	r.tap.seen, r.tap.on = append(r.tap.seen[:0], start...), true
	response, err := http.ReadResponse(r.Reader, &http.Request{Method: method})
	if r.tap.on = false; err != nil {
		return nil, nil, err
	}
	var spelling Spelling
	_, fields, _ := bytes.Cut(r.tap.seen[:len(r.tap.seen)-r.Buffered()], []byte("\n"))
	for line := range strings.Lines(string(fields)) {
		if name, _, ok := strings.Cut(line, ":"); ok && IsToken(name) {
			spelling = append(spelling, name)
		}
	}
	if !slices.ContainsFunc(spelling, func(name string) bool { return strings.EqualFold(name, "Cache-Control") }) {
		delete(response.Header, "Cache-Control") // net/http derives one from Pragma
	}
	return response, spelling, nil
}

// A tap keeps what is read while it is on.
type tap struct {
	from  io.Reader
	limit int
	on    bool
	seen  []byte
}

func (t *tap) Read(p []byte) (int, error) {
	if t.on && len(t.seen) > t.limit {
		return 0, errors.New("the head of its response is too large")
	}
	n, err := t.from.Read(p)
	if t.on {
		t.seen = append(t.seen, p[:n]...)
	}
	return n, err
}
